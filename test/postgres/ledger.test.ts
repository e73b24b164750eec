import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client } from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { Ledger } from '../../src/ledger/ledger.ts';
import { createProject, formatSpec } from '../support/cli-project.ts';
import { ControllerHarness, NOON } from '../support/controller-harness.ts';
import { defineLedgerTests } from '../support/ledger-suite.ts';
import { createDatabase } from '../support/postgres.ts';
import { createTempDirectory, startSluice, waitUntil } from '../support/process.ts';

defineLedgerTests(createDatabase);

test('move-ledger carries everything over, so nothing is loaded again', async () => {
  const [folder, target] = [createTempDirectory(), await createDatabase()];
  const before = await ControllerHarness.create(undefined, {}, await Ledger.open(join(folder, 'sluice.db')));
  before.put(NOON, 'a.json', 'a');
  const status = await before.runUntilIdle();
  await before.ledger.close();
  writeFileSync(join(folder, 'sluice.yaml'), 'druid: { url: "http://127.0.0.1:1" }');
  expect(await startSluice(['move-ledger', target], { cwd: folder }).ended).toMatchObject({ code: 0 });
  expect(existsSync(join(folder, 'sluice.db'))).toBe(false);

  before.ledger = before.services.ledger = await Ledger.open(target);
  before.restart();
  expect(await before.runUntilIdle()).toEqual({ ...status, checkedAt: expect.any(String) });
  expect(before.listServedIds()).toEqual(['a']);
  await before.ledger.close();
});

test('each cluster has a ledger of its own in one database', async () => {
  const location = await createDatabase();
  const ledgers = [await Ledger.open(location), await Ledger.open(location, 'sluice_standby')];
  const worlds = await Promise.all(ledgers.map((ledger) => ControllerHarness.create(undefined, {}, ledger)));
  for (const [index, harness] of worlds.entries()) {
    harness.put(NOON, 'a.json', `${index}`);
    expect([(await harness.runUntilIdle()).sla.met, harness.listServedIds()]).toEqual([1, [`${index}`]]);
  }
  for (const ledger of ledgers) {
    expect(await ledger.listLatest('files', 't', 9)).toHaveLength(1);
    await ledger.close();
  }
  await (await Ledger.open(location, 'sluice_standby')).close();
});

test('readyz and status report a read-only database, until it is writable again', async () => {
  const ledger = await createDatabase();
  const database = new URL(ledger).pathname.slice(1);
  const admin = new Client(process.env.POSTGRES_URL);
  await admin.connect();
  onTestFinished(() => admin.end());
  const setReadOnly = async (value) => {
    await admin.query(`ALTER DATABASE ${database} SET default_transaction_read_only = ${value}`);
    await admin.query('SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1', [database]);
  };
  const { writeSpec, startServe, runCli } = await createProject({ ledger });
  writeSpec('t', formatSpec('t'));
  const { url } = await startServe();
  const readReadiness = async () => (await fetch(`${url}/readyz`)).status;
  expect(await readReadiness()).toBe(200);

  await setReadOnly('on');
  await waitUntil(async () => (await readReadiness()) === 503);
  expect((await runCli('status')).stdout).toMatch(
    /^(?:ERROR The ledger has been .*\n)?ERROR The ledger cannot be written: .*read-only.*\nt: failing/,
  );
  await setReadOnly('off');
  await waitUntil(async () => (await readReadiness()) === 200);
  expect((await runCli('status')).stdout).not.toContain('cannot be written');
});
