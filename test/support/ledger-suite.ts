import { randomUUID } from 'node:crypto';
import * as fc from 'fast-check';
import { sql } from 'kysely';
import { expect, onTestFinished, test } from 'vitest';
import { deregisterTable } from '../../src/controller/deregistration.ts';
import { addRequest } from '../../src/controller/requests.ts';
import { CachedLedger } from '../../src/ledger/cached.ts';
import { Changes } from '../../src/ledger/changes.ts';
import { connect } from '../../src/ledger/database.ts';
import { Lease, TAKEOVER_MS } from '../../src/ledger/lease.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import { KINDS } from '../../src/ledger/schema.ts';
import { LostLeadershipError } from '../../src/model/errors.ts';
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import { createProject, formatSpec } from './cli-project.ts';
import { ControllerHarness, getPartitionPrefix, toJsonLines, NOON, createSpec } from './controller-harness.ts';
import { readFixture, waitUntil } from './process.ts';

/** The tests that both databases must pass. `newLocation` gives an empty one. */
export function defineLedgerTests(newLocation: () => Promise<string> | string) {
  test('a ledger of the first release opens whole, and its work goes on', async () => {
    const location = await newLocation();
    const old = await connect(location);
    const dump = readFixture('ledger/0001_records.sql').toString();
    for (const statement of dump.trim().split(';\n')) await sql.raw(statement).execute(old);
    const listIds = (db, tables) =>
      Promise.all(tables.map((table) => db.selectFrom(table).select('id').orderBy('id').execute()));
    const kinds = KINDS.filter((kind) => !['erasures', 'api_keys', 'results'].includes(kind));
    const before = await listIds(
      old,
      kinds.map((kind) => ({ partitions: 'drops', superseded: 'garbage' })[kind] ?? kind),
    );
    await old.destroy();

    const ledger = await Ledger.open(location);
    onTestFinished(() => ledger.close());
    expect(await listIds(ledger.db, kinds)).toEqual(before);
    const loose = await ledger.listChunksByTag('t', ({ fragmentation: looseness }) => looseness !== undefined, 8e15);
    expect(loose.map(({ start }) => start)).toEqual([NOON]);

    const spec = createSpec({ metrics: { n: 'count' }, tiers: [{ after: '7d', granularity: 'day' }] });
    const harness = await ControllerHarness.create([spec], {}, ledger);
    const { time, objects, segments, tasks } = JSON.parse(readFixture('ledger/0001_records.json').toString());
    Object.assign(harness.druid, { segments, knownTasks: new Map(tasks) });
    [harness.time, harness.s3.objects] = [time, new Map(objects)];
    harness.services.newId = randomUUID;
    expect((await ledger.get('tables', 't')).spec.hash).toBe(spec.hashes.rows);
    expect(await harness.runUntilIdle()).toMatchObject({ state: 'queryable', holds: [] });
    expect([harness.listServedIds(), harness.druid.knownTasks.size]).toEqual([
      ['a', 'b', 'c', 'old', 'single'],
      tasks.length,
    ]);
    expect((await harness.runUntilIdle(2 * HOUR)).recentRuns[0]).toMatchObject({ kind: 'compact', state: 'done' });
  });

  const defineLedgerTest = (name, body) =>
    test(name, async () => {
      const location = await newLocation();
      const open = async () => {
        const ledger = await Ledger.open(location);
        onTestFinished(() => ledger.close());
        return ledger;
      };
      await body(await open(), open);
    });
  const drop = (id, start = NOON) => ({ id, datasource: 't', start, end: start + HOUR, markers: { "o'é\0\n": '?' } });

  defineLedgerTest('records survive a reopening, and are found by their times', async (ledger, reopen) => {
    const drops = Array.from({ length: 1200 }, (_, n) => drop(`d${n}`, NOON + n * HOUR));
    await ledger.commit(new Changes().putAll('partitions', drops), 0);
    await ledger.commit(
      new Changes()
        .remove('partitions', [drops[1]])
        .put('partitions', { ...drops[2], pendingChanges: { message: 'x' } }),
      0,
    );
    const again = await reopen();
    expect(
      (await again.listBetween('partitions', 't', { start: NOON, end: NOON + 4 * HOUR })).map(({ id }) => id),
    ).toEqual(['d0', 'd2', 'd3']);
    expect((await again.listOpen('partitions', 't')).map(({ id }) => id)).toEqual(['d2']);
    expect(await again.get('partitions', 'd1199')).toEqual(drops[1199]);
    expect(await again.listBetween('partitions', 'other', { start: 0, end: 2 * NOON })).toEqual([]);
  });

  defineLedgerTest('a commit that fails half-way writes nothing', async (ledger) => {
    await expect(
      ledger.commit(new Changes().put('partitions', drop('a')).put('files', { id: 'broken' }), 0),
    ).rejects.toThrow();
    expect(await ledger.get('partitions', 'a')).toBeUndefined();
  });

  defineLedgerTest('one controller leads, and one that froze is fenced off', async (ledger, reopen) => {
    let time = 0;
    const clock = { now: () => time, elapsed: () => time };
    const [a, b] = [new Lease(ledger, clock, 'a'), new Lease(await reopen(), clock, 'b')];
    for (; time < 3 * TAKEOVER_MS; time += 1000) for (const lease of [a, b]) await lease.renew();
    expect([a.epoch, b.epoch]).toEqual([1, undefined]);

    for (const frozenAt = time; b.epoch === undefined; time += 1000) {
      expect(time - frozenAt).toBeLessThan(15_000);
      await b.renew();
    }
    expect(() => a.assertHeld(1)).toThrow(LostLeadershipError);
    await expect(ledger.commit(new Changes().put('partitions', drop('late')), 1)).rejects.toThrow(LostLeadershipError);
    await a.renew();
    expect([a.epoch, b.epoch]).toEqual([undefined, 2]);

    await b.release();
    await a.renew();
    expect(a.epoch).toBe(3);
  });

  defineLedgerTest('two requests with one key at the same moment are one request', async (ledger) => {
    const harness = await ControllerHarness.create(undefined, {}, ledger);
    const asked = await Promise.all(
      [1, 2, 3].map(() => harness.submitRequest('trigger', { hour: formatTime(NOON) }, 'key')),
    );
    expect(new Set(asked.map(({ id }) => id)).size).toBe(1);
    expect(await ledger.countOpen('requests', 't')).toBe(1);
  });

  defineLedgerTest('the controller loads, corrects, ages and prunes without forgetting its files', async (ledger) => {
    const harness = await ControllerHarness.create(
      [createSpec({ metrics: { n: 'count' }, tiers: [{ after: '30d', granularity: 'day' }] })],
      {},
      ledger,
    );
    harness.put(NOON, 'a.json', 'a');
    harness.put(NOON - HOUR, 'b.json', 'b');
    await harness.runUntilIdle();
    harness.put(NOON, 'a.json', 'A');
    await harness.runUntilIdle();
    expect((await harness.runUntilIdle(35 * DAY)).chunks).toMatchObject([{ tier: 'day rows in day chunks' }]);
    expect(await harness.runUntilIdle(35 * DAY)).toMatchObject({
      recentRuns: [],
      recentDeliveries: [],
      sla: { met: 3 },
    });
    expect(harness.listServedIds()).toEqual(['A', 'b']);
  });

  const readRows = async (ledger, datasource) =>
    (
      await Promise.all(
        KINDS.map((kind) =>
          ledger.db.selectFrom(kind).select('doc').where('datasource', '=', datasource).orderBy('id').execute(),
        ),
      )
    ).flatMap((rows) => rows.map(({ doc }) => JSON.parse(doc)));
  const loadTables = async (ledger, datasources) => {
    const harness = await ControllerHarness.create(
      datasources.map((datasource) => createSpec({ datasource })),
      {},
      ledger,
    );
    for (const id of datasources)
      harness.s3.put(`${getPartitionPrefix(NOON, id)}a.json`, toJsonLines([{ id, time: NOON }]));
    await harness.runUntilIdle();
    return harness;
  };

  defineLedgerTest('deregister needs the lease, no spec and no task, and deletes one table only', async (ledger) => {
    const harness = await loadTables(ledger, ['t', 'other']);
    const deregister = async (files = [], epoch = harness.lease.epoch) => {
      const { id } = await addRequest(harness.services, { operation: 'deregister', datasource: 't' }, 'test');
      await deregisterTable(harness.services, 't', files, epoch);
      const { state, reasons } = await ledger.get('requests', id);
      return `${state}: ${reasons[0].message}`;
    };
    harness.put(NOON, 'b.json', 'b');
    while (harness.druid.active.length === 0) await harness.runPass(6000);
    expect(await deregister()).toMatch(/^failed: Run \w+ of t is unfinished/);
    await harness.runUntilIdle();
    expect(await deregister([{ path: 't.yaml', datasources: ['t'] }])).toMatch(/^failed: t.yaml still names/);
    await expect(deregister([], harness.lease.epoch - 1)).rejects.toThrow(LostLeadershipError);
    expect(await ledger.listLatest('files', 't', 9)).toHaveLength(2);

    const otherRows = await readRows(ledger, 'other');
    await harness.submitRequest('trigger', { hour: formatTime(NOON) });
    expect(await deregister()).toMatch(/^done: Removed t/);
    expect((await readRows(ledger, 't')).map(({ operation, state }) => `${operation} ${state}`)).toEqual([
      'deregister done',
      'trigger failed',
      'deregister done',
    ]);
    expect([await readRows(ledger, 'other'), harness.listServedIds()]).toEqual([otherRows, ['b', 't']]);
  });

  test('sluice deregister works with and without a running controller', async () => {
    const project = await createProject({ ledger: await newLocation() });
    const { writeSpec, removeSpec, runCli } = project;
    const ledger = await project.openLedger();
    await (await loadTables(ledger, ['a', 'b', 'c'])).lease.release();
    const readTables = async () => (await ledger.listOpen('tables')).map(({ id }) => id).sort();
    for (const name of ['b', 'c']) writeSpec(name, formatSpec(name));
    for (const text of [formatSpec('a'), `${formatSpec('a')}filter: [`, '']) {
      writeSpec('a', text);
      expect(await runCli('deregister', 'a')).toMatchObject({ code: 2, stderr: expect.stringContaining('a.yaml') });
    }
    removeSpec('a');
    expect([(await runCli('deregister', 'a')).code, await readTables(), project.calls]).toEqual([0, ['b', 'c'], []]);
    expect(await runCli('deregister', 'a')).toMatchObject({ code: 2, stderr: 'The ledger has no table "a".\n' });

    const serve = await project.startServe();
    await waitUntil(async () => (await ledger.get('tables', 'b')).error);
    removeSpec('b');
    expect((await runCli('deregister', 'b')).code).toBe(0);
    serve.child.kill('SIGTERM');
    expect((await serve.ended).stdout).toContain('Removed b from the ledger');
    expect([await readTables(), await readRows(ledger, 'b')]).toMatchObject([['c'], [{ operation: 'deregister' }]]);
  });

  defineLedgerTest("a table's cached ledger answers as the database does, after any commits", async (ledger) => {
    const cached = new CachedLedger(ledger, 't');
    const span = fc
      .tuple(fc.integer({ min: 0, max: 20 }), fc.constantFrom(1, 1, 1, 2, 24))
      .map(([hour, hours]) => ({ start: NOON + hour * HOUR, end: NOON + (hour + hours) * HOUR }));
    const edit = fc.tuple(
      fc.integer({ min: 10, max: 40 }),
      span,
      fc.constantFrom('ready', 'ready', 'loaded', undefined),
    );
    for (const [edits, range] of await fc.sample(fc.tuple(fc.array(edit), span), { seed: 1, numRuns: 60 })) {
      const changes = new Changes();
      for (const [id, sourcePartition, kind] of edits) {
        const file = { id: `f${id}`, datasource: 't', sourcePartition, loadState: { kind } };
        if (kind) changes.put('files', file);
        else changes.remove('files', [file]);
      }
      await cached.commit(changes, 0);
      const readAll = async (one) => [await one.listOpen('files', 't'), await one.listFilesNear('t', [range])];
      expect(await readAll(cached)).toEqual(await readAll(ledger));
    }
    expect((await cached.listOpen('files', 't')).length).toBeGreaterThan(5);
  });

  defineLedgerTest('a query of two distant hours gives their files once, and none between them', async (ledger) => {
    const getHours = (start, end = start + 1) => ({ start: NOON + start * HOUR, end: NOON + end * HOUR });
    const spans = { first: getHours(0), between: getHours(500), last: getHours(1000), both: getHours(0, 1001) };
    const files = Object.entries(spans).map(([id, sourcePartition]) => ({
      id,
      datasource: 't',
      sourcePartition,
      loadState: { kind: 'ready' },
    }));
    await ledger.commit(new Changes().putAll('files', files), 0);
    const found = await ledger.listFilesNear('t', [spans.first, spans.last]);
    expect(found.map(({ id }) => id).sort()).toEqual(['both', 'first', 'last']);
  });

  defineLedgerTest('a ledger that a newer release has migrated is refused', async (ledger, reopen) => {
    await ledger.db.insertInto('kysely_migration').values({ name: '9999_future', timestamp: '2099-01-01' }).execute();
    await expect(reopen()).rejects.toThrow('newer Sluice');
  });
}
