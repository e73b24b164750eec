import type { Kysely } from 'kysely';
import { DEFAULT_MIGRATION_LOCK_TABLE, MIGRATION_LOCK_ID, Migrator, type Migration } from 'kysely/migration';
import { InputError, getErrorMessage } from '../model/errors.ts';
import { upgradeRecords } from './upgrade-0003.ts';
import type { Database, LeaseRow } from './schema.ts';

/** As the first migration made them, so it must not change. */
async function createRecordTable<D>(db: Kysely<D>, table: string): Promise<void> {
  await db.schema
    .createTable(table)
    .addColumn('id', 'text', (column) => column.primaryKey())
    .addColumn('datasource', 'text', (column) => column.notNull())
    .addColumn('is_open', 'integer', (column) => column.notNull())
    .addColumn('at_ms', 'bigint', (column) => column.notNull())
    .addColumn('start_ms', 'bigint', (column) => column.notNull())
    .addColumn('end_ms', 'bigint', (column) => column.notNull())
    .addColumn('tag', 'text', (column) => column.notNull())
    .addColumn('doc', 'text', (column) => column.notNull())
    .execute();
  await db.schema.createIndex(`${table}_open`).on(table).columns(['is_open', 'datasource', 'at_ms']).execute();
  await db.schema.createIndex(`${table}_at`).on(table).columns(['datasource', 'at_ms']).execute();
}

// A released migration is never edited, and so names everything itself.
const migrations: Record<string, Migration> = {
  '0001_records': {
    async up(db: Kysely<{ lease: LeaseRow }>) {
      for (const table of [
        'tables',
        'files',
        'drops',
        'chunks',
        'deliveries',
        'runs',
        'payloads',
        'requests',
        'garbage',
      ]) {
        await createRecordTable(db, table);
      }
      await db.schema.createIndex('files_end').on('files').columns(['datasource', 'end_ms', 'start_ms']).execute();
      await db.schema.createIndex('chunks_end').on('chunks').columns(['datasource', 'end_ms', 'tag']).execute();
      await db.schema
        .createTable('lease')
        .addColumn('id', 'integer', (column) => column.primaryKey())
        .addColumn('holder', 'text')
        .addColumn('epoch', 'integer', (column) => column.notNull())
        .addColumn('beats', 'integer', (column) => column.notNull())
        .addColumn('beat_at_ms', 'bigint', (column) => column.notNull())
        .execute();
      await db.insertInto('lease').values({ id: 1, holder: null, epoch: 0, beats: 0, beat_at_ms: 0 }).execute();
    },
  },
  // Chunks that can never gain from compaction lose the mark that had every plan read them again.
  '0002_chunk_tags': {
    async up(db: Kysely<Database>) {
      await db.schema.createIndex('chunks_tag').on('chunks').columns(['datasource', 'tag', 'end_ms']).execute();
      const marked = db
        .selectFrom('chunks')
        .select(['id', 'tag', 'doc'])
        .where('tag', 'like', '%+')
        .orderBy('id')
        .limit(1000);
      for (let after: string | undefined = ''; after !== undefined;) {
        const rows: { id: string; tag: string; doc: string }[] = await marked.where('id', '>', after).execute();
        for (const { id, tag, doc } of rows) {
          const { segments } = JSON.parse(doc) as { segments: { bytes: number }[] };
          const average = segments.reduce((total, { bytes }) => total + bytes, 0) / segments.length;
          const mark = segments.length < 2 ? '' : average < 200e6 ? '+' : '*';
          if (mark !== '+')
            await db
              .updateTable('chunks')
              .set({ tag: tag.slice(0, -1) + mark })
              .where('id', '=', id)
              .execute();
        }
        after = rows.at(-1)?.id;
      }
    },
  },
  '0003_record_unions': { up: upgradeRecords },
  '0004_file_tags': {
    up: (db: Kysely<Database>) =>
      db.schema.createIndex('files_tag').on('files').columns(['datasource', 'tag']).execute(),
  },
  '0005_health': {
    async up(db: Kysely<Database>) {
      await db.schema.alterTable('leader').addColumn('health', 'text').execute();
      await db.updateTable('deliveries').set({ tag: 'timed' }).where('doc', 'like', '%"deadline":%').execute();
    },
  },
  '0006_erasures_and_keys': {
    async up(db: Kysely<Database>) {
      for (const table of ['erasures', 'api_keys']) await createRecordTable(db, table);
    },
  },
  '0007_verify_results': { up: (db: Kysely<Database>) => createRecordTable(db, 'results') },
};

export async function migrate(db: Kysely<Database>, migrationTableSchema?: string): Promise<void> {
  const provider = { getMigrations: () => Promise.resolve(migrations) };
  const lockOptions = { lockTable: DEFAULT_MIGRATION_LOCK_TABLE, lockRowId: MIGRATION_LOCK_ID };
  try {
    // PostgreSQL's lock ends with this transaction. Migrator would take it only after it has created its own tables.
    await db.transaction().execute(async (tx) => {
      await tx.getExecutor().adapter.acquireMigrationLock(tx, lockOptions);
      const { error } = await new Migrator({ db: tx, provider, migrationTableSchema }).migrateToLatest();
      if (error !== undefined) throw error as Error;
    });
  } catch (error) {
    if (/corrupted migrations/.test(getErrorMessage(error)))
      throw new InputError('The ledger was written by a newer Sluice.');
    throw new Error(`The ledger cannot be opened: ${getErrorMessage(error)}`);
  }
}
