// Credentials that last until they are revoked. The ledger has only a hash of each.
import { hash, randomBytes, timingSafeEqual } from 'node:crypto';
import { z } from 'zod';
import { UnauthorizedError } from '../http/base.ts';
import type { Ledger } from '../ledger/ledger.ts';
import type { ApiKeyRecord } from '../ledger/schema.ts';
import type { Clock } from '../model/clock.ts';
import { NotFoundError } from '../model/errors.ts';
import { formatTime, SECOND } from '../model/time.ts';
import type { Caller } from '../status/views.ts';
import { ticketRequest, type Scope } from './tickets.ts';

/** A replica reads a key from the ledger again after this long, so a revocation takes no longer. */
export const REVOCATION_DELAY_MS = 5 * SECOND;
const KEY = /^sluice_([\da-f]{16})_[\da-f]{64}$/;

export const keyRequest = ticketRequest.omit({ ttl: true }).extend({
  name: z
    .string()
    .max(200)
    .regex(/^\P{Cc}*$/u, 'must be one line of text')
    .optional()
    .describe('What it is for.'),
});
export const keyView = z.object({
  id: z.string(),
  name: z.string().optional(),
  tenant: z.string(),
  groups: z.array(z.string()).optional(),
  tables: z.array(z.string()).optional(),
  by: z.string(),
  createdAt: z.string(),
  revokedBy: z.string().optional(),
  revokedAt: z.string().optional(),
});
export type KeyView = z.infer<typeof keyView>;

type Operator = Pick<Caller, 'name' | 'tables'>;

export function isApiKey(credential: string): boolean {
  return credential.startsWith('sluice_');
}

export class ApiKeys {
  private readonly cache = new Map<string, { readAt: number; record: ApiKeyRecord }>();
  private readonly ledger: Ledger;
  private readonly clock: Clock;

  constructor({ ledger, clock }: { ledger: Ledger; clock: Clock }) {
    this.ledger = ledger;
    this.clock = clock;
  }

  async issueKey(
    { name: by, tables }: Operator,
    { name, ...scope }: z.output<typeof keyRequest>,
  ): Promise<KeyView & { key: string }> {
    const id = randomBytes(8).toString('hex');
    const key = `sluice_${id}_${randomBytes(32).toString('hex')}`;
    const record = {
      id,
      datasource: '',
      secretHash: hash('sha256', key),
      scope: { ...scope, tables },
      name,
      by,
      createdAt: this.clock.now(),
    };
    await this.ledger.putApiKey(record);
    return { ...toKeyView(record), key };
  }

  async listKeys(operator: Operator): Promise<KeyView[]> {
    return (await this.ledger.listOpen('api_keys')).filter((record) => mayManage(operator, record)).map(toKeyView);
  }

  async revokeKey(operator: Operator, idOrKey: string): Promise<KeyView> {
    const id = KEY.exec(idOrKey)?.[1] ?? idOrKey;
    const record = await this.ledger.get('api_keys', id);
    // The text may be a whole key, so it is not repeated.
    if (!record || !mayManage(operator, record)) throw new NotFoundError('No API key has that id.');
    const revoked = { revoked: { by: operator.name, at: this.clock.now() }, ...record };
    await this.ledger.putApiKey(revoked);
    this.cache.delete(id);
    return toKeyView(revoked);
  }

  async verifyKey(key: string): Promise<Scope> {
    const id = KEY.exec(key)?.[1];
    const record = id && (await this.readRecord(id));
    if (!record || !timingSafeEqual(Buffer.from(record.secretHash, 'hex'), hash('sha256', key, 'buffer')))
      throw new UnauthorizedError('The API key is not valid.');
    if (record.revoked) throw new UnauthorizedError('The API key was revoked.');
    return record.scope;
  }

  private async readRecord(id: string): Promise<ApiKeyRecord | undefined> {
    const [cached, readAt] = [this.cache.get(id), this.clock.elapsed()];
    if (cached && readAt < cached.readAt + REVOCATION_DELAY_MS) return cached.record;
    const record = await this.ledger.get('api_keys', id);
    if (record) this.cache.set(id, { readAt, record });
    return record;
  }
}

/** A token for some tables has only the keys that reach no others. */
function mayManage({ tables }: Operator, { scope }: ApiKeyRecord): boolean {
  return !tables || (scope.tables?.every((table) => tables.includes(table)) ?? false);
}

function toKeyView({ id, name, scope, by, createdAt, revoked }: ApiKeyRecord): KeyView {
  return {
    id,
    name,
    ...scope,
    by,
    createdAt: formatTime(createdAt),
    revokedBy: revoked?.by,
    revokedAt: revoked && formatTime(revoked.at),
  };
}
