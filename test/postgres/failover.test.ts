import { sql } from 'kysely';
import { expect, onTestFinished, test } from 'vitest';
import { Changes } from '../../src/ledger/changes.ts';
import { Lease, readLease, TAKEOVER_MS } from '../../src/ledger/lease.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import { LostLeadershipError } from '../../src/model/errors.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { ControllerHarness, NOON } from '../support/controller-harness.ts';
import { formatUrl, runQuery, startPgBouncer, startPostgres } from '../support/postgres-servers.ts';
import { waitUntil } from '../support/process.ts';
import { startTcpProxy } from '../support/tcp-proxy.ts';

const WAIT_TIMEOUT_MS = 60_000;

/** A primary and its standby behind one address, and a leading controller that has loaded the row `a`. */
async function startDeployment(poolMode?: string) {
  const stopAfterTest = (server) => (onTestFinished(server.stop), server);
  const primary = stopAfterTest(await startPostgres());
  const standby = stopAfterTest(await startPostgres(primary.url));
  const proxy = await startTcpProxy(primary.port);
  const { port } = poolMode ? stopAfterTest(await startPgBouncer(proxy.port, poolMode)) : proxy;
  // Migrates with the default timeout, which a loaded machine cannot exceed as easily.
  await (await Ledger.open(primary.url)).close();
  const ledger = await Ledger.open(`${formatUrl(port)}?statement_timeout=1000`);
  onTestFinished(() => ledger.close());

  const harness = await ControllerHarness.create(undefined, {}, ledger);
  // Unlike the default lease of ControllerHarness, this one expires and waits for TAKEOVER_MS.
  harness.restart(undefined, new Lease(ledger, harness.clock, 'leader'));
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  // Fills the pool, so that recovery has several connections to replace.
  await Promise.all(Array.from({ length: 8 }, () => sql`select pg_sleep(0.05)`.execute(ledger.db)));

  const waitForReplication = async () => {
    const [{ lsn }] = await runQuery(primary.url, 'select pg_current_wal_lsn() as lsn');
    const query = `select 1 where pg_last_wal_replay_lsn() >= '${lsn}'`;
    await waitUntil(async () => (await runQuery(standby.url, query)).length, WAIT_TIMEOUT_MS);
  };
  await waitForReplication();
  return {
    primary,
    standby,
    proxy,
    ledger,
    world: harness,
    waitForReplication,
    /** Commits on the primary after this call never reach the standby. */
    promoteStandby: () => runQuery(standby.url, 'select pg_promote()'),
    switchAddress: () => void (proxy.targetPort = standby.port),
  };
}

/** Runs passes as Loop does, continuing after errors, until `isDone`. Returns the error messages. */
async function runUntil(harness, isDone) {
  const errors = [];
  for (let passCount = 0; !(await isDone()); passCount++) {
    expect(passCount, errors.join('\n')).toBeLessThan(60);
    harness.druid.runToCompletion();
    await harness.runPass().catch((error) => errors.push(error.message));
  }
  return errors;
}

/** Returns the error messages of the passes before the recovery. */
async function expectRecovery({ world: harness, standby }) {
  harness.put(NOON, 'b.json', 'b');
  const errors = await runUntil(harness, () => harness.controller.isLeader && harness.listServedIds().includes('b'));
  expect(await harness.runUntilIdle()).toMatchObject({ state: 'queryable', holds: [] });
  expect(harness.listServedIds()).toEqual(['a', 'b']);
  expect(await runQuery(standby.url, 'select holder, epoch from leader')).toEqual([
    { holder: 'leader', epoch: harness.lease.epoch },
  ]);
  expect(await runQuery(standby.url, 'select is_open from files')).toEqual([{ is_open: 0 }, { is_open: 0 }]);
  return errors;
}

const createChanges = (id) => new Changes().put('payloads', { id, datasource: 'other', createdAt: 0, body: {} });

test('the controller recovers after the primary crashes', async () => {
  const deployment = await startDeployment();
  await deployment.primary.stop();
  await expect(deployment.world.runPass()).rejects.toThrow();
  await deployment.promoteStandby();
  deployment.switchAddress();
  await expectRecovery(deployment);
});

test('one timeout replaces all connections to an unresponsive primary', async () => {
  const deployment = await startDeployment();
  deployment.proxy.suspendConnections();
  await deployment.promoteStandby();
  deployment.switchAddress();
  expect(await expectRecovery(deployment)).toEqual([expect.stringContaining('did not respond')]);
});

test('writes that timed out are not committed when their packets are delivered later', async () => {
  const deployment = await startDeployment();
  const { primary, standby, proxy, ledger, world: harness } = deployment;
  await deployment.promoteStandby();
  let resumeConnections, singleWrite;
  const transaction = ledger.db.transaction().execute(async (tx) => {
    // Otherwise the server's timeout would hide a connection that is reused in mid-transaction.
    await sql`set local idle_in_transaction_session_timeout = 0`.execute(tx);
    await tx.deleteFrom('files').execute();
    resumeConnections = proxy.suspendConnections();
    deployment.switchAddress();
    singleWrite = ledger.db
      .deleteFrom('runs')
      .execute()
      .catch((error) => error.message);
    await tx.deleteFrom('chunks').execute();
  });
  await expect(transaction).rejects.toThrow('did not respond');
  expect(await singleWrite).toContain('did not respond');
  resumeConnections();
  await expectRecovery(deployment);
  await ledger.commit(createChanges('next'), harness.lease.epoch);
  const query = "select 1 from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()";
  await waitUntil(async () => (await runQuery(primary.url, query)).length === 0, WAIT_TIMEOUT_MS);
  for (const table of ['files', 'runs']) expect(await runQuery(primary.url, `select id from ${table}`)).toHaveLength(1);
  expect(await runQuery(standby.url, "select id from payloads where id = 'next'")).toHaveLength(1);
});

test.each(['direct', 'session', 'transaction'])(
  'the controller leaves a primary that has become read-only (%s connection)',
  async (mode) => {
    const deployment = await startDeployment(mode === 'direct' ? undefined : mode);
    const { primary, ledger } = deployment;
    await deployment.promoteStandby();
    await runQuery(primary.url, 'alter system set default_transaction_read_only = on');
    await runQuery(primary.url, 'select pg_reload_conf()');
    const query = sql`select 1 where current_setting('transaction_read_only') = 'on'`;
    await waitUntil(async () => (await query.execute(ledger.db)).rows.length, WAIT_TIMEOUT_MS);
    deployment.switchAddress();
    expect(await expectRecovery(deployment)).toContainEqual(expect.stringContaining('read-only transaction'));
  },
);

test.each(['running', 'finished'])(
  'lost commits fence the epoch, and their %s task is not repeated',
  async (taskState) => {
    const deployment = await startDeployment();
    const { primary, ledger, world: harness } = deployment;
    await deployment.promoteStandby();
    harness.put(NOON - HOUR, 'lost.json', 'lost');
    const taskCount = harness.druid.knownTasks.size;
    await runUntil(harness, () => harness.druid.knownTasks.size > taskCount);
    if (taskState === 'finished') await harness.runUntilIdle();
    const { epoch } = harness.lease;
    await primary.stop();
    deployment.switchAddress();
    await waitUntil(() => readLease(ledger).catch(() => false), WAIT_TIMEOUT_MS);

    expect(await readLease(ledger)).toMatchObject({ epoch });
    await expect(ledger.commit(createChanges('stale'), epoch)).rejects.toThrow(LostLeadershipError);
    expect(() => harness.lease.assertHeld(epoch)).toThrow(LostLeadershipError);

    // Druid makes no progress in these passes, so a running task is still running when the controller leads again.
    for (let passCount = 0; passCount < 25; passCount++) await harness.runPass();
    expect([harness.controller.isLeader, harness.druid.knownTasks.size]).toEqual([true, taskCount + 1]);

    harness.put(NOON, 'b.json', 'b');
    await runUntil(harness, () => harness.listServedIds().includes('b'));
    expect((await harness.runUntilIdle()).holds).toMatchObject([{ code: 'unexplained_segments' }]);
    expect(harness.listServedIds()).toEqual(['a', 'b', 'lost']);
    await harness.submitRequest('rebuild', { from: formatTime(NOON - HOUR), to: formatTime(NOON) });
    expect(await harness.runUntilIdle()).toMatchObject({ state: 'queryable', holds: [] });
    expect(harness.listServedIds()).toEqual(['a', 'b', 'lost']);
  },
);

test('an epoch that the standby issues again does not readmit its first holder', async () => {
  const deployment = await startDeployment();
  const { primary, standby, ledger, world: harness } = deployment;
  await harness.lease.release();
  await deployment.waitForReplication();
  await deployment.promoteStandby();
  await harness.runPass();
  const lostEpoch = harness.lease.epoch;
  await primary.stop();
  deployment.switchAddress();
  await waitUntil(() => readLease(ledger).catch(() => false), WAIT_TIMEOUT_MS);

  await using successorLedger = await Ledger.open(standby.url);
  const successor = new Lease(successorLedger, harness.clock, 'successor');
  await successor.renew();
  expect(successor.epoch).toBe(lostEpoch);
  await expect(ledger.commit(createChanges('stale'), lostEpoch)).rejects.toThrow(LostLeadershipError);
  await harness.lease.renew();
  await harness.lease.release();
  expect(await readLease(ledger)).toMatchObject({ holder: 'successor', epoch: lostEpoch });

  harness.time += TAKEOVER_MS;
  await expectRecovery(deployment);
});
