import { existsSync, renameSync } from 'node:fs';
import { listClusterNames, getLedgerLocation } from '../controller/clusters.ts';
import { lockSqlite } from '../ledger/sqlite-lock.ts';
import { copyRecords } from '../ledger/copy.ts';
import { Ledger } from '../ledger/ledger.ts';
import { InputError } from '../model/errors.ts';
import { formatCount } from '../model/util.ts';
import { isPostgres } from '../spec/load.ts';
import { readConfig } from './config.ts';
import { EXIT, type Options } from './program.ts';
import { createLedgerInUseError } from './session.ts';

export async function moveLedger(address: string, options: Options): Promise<number> {
  const config = readConfig(options);
  const present = listClusterNames(config).filter((name) =>
    existsSync(getLedgerLocation(config.ledger, name).location),
  );
  if (isPostgres(config.ledger) || present.length === 0)
    throw new InputError("The config's ledger must be a SQLite file that exists.");
  if (!isPostgres(address))
    throw new InputError('The target must be a postgres:// address. Its password may come from PGPASSWORD.');
  for (const name of present)
    await move(getLedgerLocation(config.ledger, name).location, address, getLedgerLocation(address, name).schema);
  console.log('Now set ledger to the PostgreSQL address.');
  return EXIT.ok;
}

async function move(file: string, address: string, schema?: string): Promise<void> {
  using lock = lockSqlite(file);
  if (!lock) throw createLedgerInUseError(file);
  const copied = await copyLedger(file, address, schema);
  // Two live copies would each load the same files.
  renameSync(file, `${file}.moved`);
  console.log(`Copied ${formatCount(copied, 'record')}, and renamed the file to ${file}.moved.`);
}

/** Returns the number of records copied. */
async function copyLedger(file: string, address: string, schema?: string): Promise<number> {
  await using source = await Ledger.open(file);
  await using target = await Ledger.open(address, schema);
  if ((await target.listOpen('tables')).length > 0) throw new InputError('The target already holds a ledger.');
  return await copyRecords(source, target);
}
