import { randomUUID } from 'node:crypto';
import type { Kysely } from 'kysely';
import { withTimeout } from '../model/clock.ts';
import { getErrorMessage } from '../model/errors.ts';
import { createServiceCheck, type ServiceCheck } from '../model/health.ts';
import { SECOND } from '../model/time.ts';
import type { Database } from './schema.ts';

const PROBE_INTERVAL_MS = 2 * SECOND;
const PROBE_TIMEOUT_MS = 4 * SECOND;
/** Longer than the longest backoff of a failed step, so that a lasting fault is reported without gaps. */
export const FAILURE_TTL_MS = 20 * SECOND;

/** SQLITE_IOERR and SQLITE_FULL; PostgreSQL's disk_full and io_error. */
const STORAGE_CODES: unknown[] = [10, 13, '53100', '58030'];

function isStorageError(error: unknown): boolean {
  const { errcode, code } = Object(error) as { errcode?: number; code?: string };
  // SQLite's extended result codes have the primary code in their lowest byte.
  return STORAGE_CODES.includes(errcode === undefined ? code : errcode & 0xff);
}

/** Tells whether the ledger accepts writes. Reads still succeed when it is full or read-only. */
export class WriteMonitor {
  private storageFailure?: { message: string; expiresAt: number };
  private probe?: { result: Promise<string | undefined>; expiresAt: number };
  private lastCheck?: ServiceCheck;
  private readonly db: Kysely<Database>;

  constructor(db: Kysely<Database>) {
    this.db = db;
  }

  /** On a full disk the probe may still fit where real writes do not, so their failures are remembered. */
  async track<T>(write: Promise<T>): Promise<T> {
    try {
      return await write;
    } catch (error) {
      if (isStorageError(error))
        this.storageFailure = { message: getErrorMessage(error), expiresAt: performance.now() + FAILURE_TTL_MS };
      throw error;
    }
  }

  /** Tests whether writes succeed. */
  async checkWrites(): Promise<ServiceCheck> {
    const message = await this.getWriteError();
    return (this.lastCheck = createServiceCheck({ service: 'ledger' }, this.lastCheck, Date.now(), message));
  }

  /** Concurrent and frequent calls share one probe, also while that hangs. */
  private async getWriteError(): Promise<string | undefined> {
    const now = performance.now();
    if (this.storageFailure && now < this.storageFailure.expiresAt) return this.storageFailure.message;
    if (!this.probe || now >= this.probe.expiresAt) {
      const write = this.runProbe();
      const result = withTimeout(write, PROBE_TIMEOUT_MS).then(() => undefined, getErrorMessage);
      const probe = { result, expiresAt: Infinity };
      void Promise.allSettled([write]).then(() => (probe.expiresAt = performance.now() + PROBE_INTERVAL_MS));
      this.probe = probe;
    }
    return this.probe.result;
  }

  /** No reader ever sees the row, so it needs no lease. A rollback would not reach the disk. */
  private runProbe(): Promise<void> {
    const id = `probe_${randomUUID()}`;
    const row = { id, datasource: '', is_open: 0, at_ms: 0, start_ms: 0, end_ms: 0, tag: '', doc: '{}' } as const;
    return this.db.transaction().execute(async (tx) => {
      await tx.insertInto('payloads').values(row).execute();
      await tx.deleteFrom('payloads').where('id', '=', id).execute();
    });
  }
}
