import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copyRecords } from '../../src/ledger/copy.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import { lockSqlite } from '../../src/ledger/sqlite-lock.ts';
import { formatTime } from '../../src/model/time.ts';
import { ControllerHarness, NOON } from '../support/controller-harness.ts';
import { defineLedgerTests } from '../support/ledger-suite.ts';
import { createTempDirectory } from '../support/process.ts';

defineLedgerTests(() => join(createTempDirectory(), 'sluice.db'));

test('a SQLite ledger has one controller at a time', () => {
  const file = join(createTempDirectory(), 'sluice.db');
  const lock = lockSqlite(file);
  expect(lockSqlite(file)).toBeUndefined();
  lock[Symbol.dispose]();
  using second = lockSqlite(file);
  expect(second).toBeDefined();
});

test('a restored ledger holds the hours written since its backup, and a rebuild has each row once', async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  await using backup = await Ledger.open(':memory:');
  await copyRecords(harness.ledger, backup);
  harness.put(NOON, 'b.json', 'b');
  await harness.runUntilIdle();

  harness.ledger = harness.services.ledger = backup;
  harness.restart();
  expect((await harness.runUntilIdle()).holds).toMatchObject([{ code: 'unexplained_segments' }]);
  await harness.submitRequest('rebuild', { hour: formatTime(NOON) });
  expect([(await harness.runUntilIdle()).holds, harness.listServedIds()]).toEqual([[], ['a', 'b']]);
});
