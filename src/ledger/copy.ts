import { ROWS_PER_STATEMENT, type Ledger } from './ledger.ts';
import { KINDS, type Kind, type RecordRow } from './schema.ts';

/** Copies the records of some tables or of all, in one transaction of `target`. Returns their number. */
export function copyRecords(
  source: Ledger,
  target: Ledger,
  datasources?: string[],
  kinds: Kind[] = KINDS,
): Promise<number> {
  return target.db.transaction().execute(async (tx) => {
    let recordCount = 0;
    for (const kind of kinds) {
      for (let after: string | undefined = ''; after !== undefined;) {
        let query = source.db
          .selectFrom(kind)
          .selectAll()
          .where('id', '>', after)
          .orderBy('id')
          .limit(ROWS_PER_STATEMENT);
        if (datasources) query = query.where('datasource', 'in', datasources);
        const rows: RecordRow[] = await query.execute();
        await target.upsert(tx, kind, rows);
        recordCount += rows.length;
        after = rows.at(-1)?.id;
      }
    }
    return recordCount;
  });
}
