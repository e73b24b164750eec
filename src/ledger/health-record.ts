import type { HealthRecord } from '../model/health.ts';
import type { Ledger } from './ledger.ts';

/** Undefined until a controller has led. */
export async function readHealthRecord(ledger: Ledger): Promise<HealthRecord | undefined> {
  const { health } = await ledger.db.selectFrom('leader').select('health').executeTakeFirstOrThrow();
  return health === null ? undefined : (JSON.parse(health) as HealthRecord);
}

/** Does nothing unless `epoch` is the lease's. */
export async function writeHealthRecord(ledger: Ledger, record: HealthRecord, epoch: number): Promise<void> {
  await ledger.db
    .updateTable('leader')
    .set({ health: JSON.stringify(record) })
    .where('epoch', '=', epoch)
    .execute();
}
