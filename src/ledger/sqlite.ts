import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { DatabaseSync, type SQLInputValue } from 'node:sqlite';
import { SqliteAdapter, SqliteDialect, type Dialect, type SqliteStatement } from 'kysely';
import { InputError, getErrorMessage } from '../model/errors.ts';

const MAX_PREPARED_STATEMENTS = 500;

export function createSqliteDialect(file: string): Dialect {
  const database = openDatabase(file);
  const statements = new Map<string, SqliteStatement>();
  const dialect = new SqliteDialect({
    database: {
      close: () => database.close(),
      prepare(sql) {
        // SQLite rolls back by itself on a full disk. A second rollback would fail, and hide that error.
        if (sql === 'rollback' && !database.isTransaction) return prepareStatement(database, 'select 1');
        if (statements.size >= MAX_PREPARED_STATEMENTS) statements.clear();
        // A deferred transaction that reads first fails at once, instead of waiting, when another process writes.
        return statements.getOrInsertComputed(sql, () =>
          prepareStatement(database, sql === 'begin' ? 'begin immediate' : sql),
        );
      },
    },
  });
  dialect.createAdapter = () => new TransactionalSqliteAdapter();
  return dialect;
}

function openDatabase(file: string): DatabaseSync {
  try {
    if (file !== ':memory:') mkdirSync(dirname(file), { recursive: true });
    const database = new DatabaseSync(file, { timeout: 10_000 });
    // FULL: an intent must survive a power cut, because the task that follows it will.
    database.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL');
    return database;
  } catch (error) {
    throw new InputError(`The ledger ${file} cannot be opened: ${getErrorMessage(error)}`);
  }
}

/** Adapts a node:sqlite statement to the interface that Kysely expects. */
function prepareStatement(database: DatabaseSync, sql: string): SqliteStatement {
  const statement = database.prepare(sql);
  return {
    reader: statement.columns().length > 0,
    all: (parameters) => statement.all(...(parameters as SQLInputValue[])),
    run: (parameters) => statement.run(...(parameters as SQLInputValue[])),
    iterate: (parameters) => statement.iterate(...(parameters as SQLInputValue[])),
  };
}

/** Kysely would run SQLite's migrations outside a transaction, where a crash leaves half of one. */
class TransactionalSqliteAdapter extends SqliteAdapter {
  override get supportsTransactionalDdl(): boolean {
    return true;
  }
}
