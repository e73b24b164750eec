import type { CompiledQuery, Kysely } from 'kysely';
import { KEYS, type Database, type Kind, type RecordRow, type Records } from './schema.ts';

const COLUMNS = ['id', 'datasource', 'is_open', 'at_ms', 'start_ms', 'end_ms', 'tag', 'doc'] as const;
/** Building a statement costs several times more than running it, so there are only a few sizes. */
const ROW_COUNTS = [512, 128, 32, 8, 7, 6, 5, 4, 3, 2, 1];

export function toRow<K extends Kind>(kind: K, record: Records[K]): RecordRow {
  return { id: record.id, datasource: record.datasource, ...KEYS[kind](record), doc: JSON.stringify(record) };
}

/** `compiled` caches the statements. */
export function* buildUpserts(
  db: Kysely<Database>,
  kind: Kind,
  rows: RecordRow[],
  compiled: Map<string, CompiledQuery>,
): Generator<CompiledQuery> {
  for (let start = 0; start < rows.length;) {
    const rowCount = ROW_COUNTS.find((count) => count <= rows.length - start) ?? 1;
    const query = compiled.getOrInsertComputed(`${kind} upsert ${rowCount}`, () => compileUpsert(db, kind, rowCount));
    const parameters: unknown[] = [];
    for (const row of rows.slice(start, (start += rowCount)))
      for (const column of COLUMNS) parameters.push(row[column]);
    yield { ...query, parameters };
  }
}

function compileUpsert(db: Kysely<Database>, kind: Kind, rowCount: number): CompiledQuery {
  const placeholders = Object.fromEntries(COLUMNS.map((column) => [column, ''])) as unknown as RecordRow;
  return db
    .insertInto(kind)
    .values(Array<RecordRow>(rowCount).fill(placeholders))
    .onConflict((conflict) =>
      conflict
        .column('id')
        .doUpdateSet((eb) => Object.fromEntries(COLUMNS.slice(2).map((name) => [name, eb.ref(`excluded.${name}`)]))),
    )
    .compile();
}
