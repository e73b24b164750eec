// Lets one process control a SQLite ledger. The operating system releases a lock when its process dies.
import { DatabaseSync } from 'node:sqlite';
import { SECOND } from '../model/time.ts';

const SQLITE_BUSY = 5;
/** `isSqliteClaimed` holds the claim's lock for a moment. */
const CLAIM_TIMEOUT_MS = SECOND;
const HANDOVER_TIMEOUT_MS = 15 * SECOND;

/** Undefined if another process still has the lock after `timeoutMs`. */
export function lockSqlite(file: string, timeoutMs = 0): Disposable | undefined {
  const lock = new DatabaseSync(`${file}.lock`, { timeout: timeoutMs });
  try {
    lock.exec('BEGIN EXCLUSIVE');
    return lock;
  } catch (error) {
    lock.close();
    if ((error as { errcode?: number }).errcode === SQLITE_BUSY) return undefined;
    throw error;
  }
}

/**
 * For `serve`: tells a command that controls the ledger only for its request to release the lock, and waits for that.
 * Undefined if another `serve` has the claim.
 */
export function claimSqlite(file: string): Disposable | undefined {
  const claim = lockSqlite(`${file}.lock.claim`, CLAIM_TIMEOUT_MS);
  if (claim) lockSqlite(file, HANDOVER_TIMEOUT_MS)?.[Symbol.dispose]();
  return claim;
}

export function isSqliteClaimed(file: string): boolean {
  using claim = lockSqlite(`${file}.lock.claim`);
  return claim === undefined;
}
