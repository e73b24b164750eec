import { setImmediate } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { compileTask } from '../../src/compiler/compile.ts';
import { isWindowOpen } from '../../src/tables/windows.ts';
import { UnavailableError } from '../../src/model/errors.ts';
import { getBucket, DAY, formatTime, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { describeJob } from '../support/fake-druid.ts';
import { ControllerHarness, getPartitionPrefix, toJsonLines, NOON, createSpec } from '../support/controller-harness.ts';

const listHoldCodes = (status) => status.holds.map(({ code }) => code);
const listEngines = (run) => run.attempts.map(({ engine }) => engine);
const AT_ONCE = { ready: { quiet: '0s' } };

/** Makes a call fail until the function returned is called. */
function startOutage(target, name, service = 'druid') {
  target[name] = () => {
    throw new UnavailableError(service, `${service} is down`);
  };
  return () => delete target[name];
}

async function runPasses(harness, count, stepMs = SECOND, working = true) {
  for (let n = 0; n < count; n++) {
    if (working) harness.druid.runToCompletion();
    await harness.runPass(stepMs);
  }
}

describe('the SLA', () => {
  test('the Coordinator is told once of a publish whose task lingers, and the delivery stays open', async () => {
    const harness = await ControllerHarness.create([createSpec({ source: AT_ONCE })]);
    const refresh = vi.spyOn(harness.druid, 'refreshMetadata');
    harness.put(NOON, 'a', 'a');
    await runPasses(harness, 15, SECOND, false);
    expect([harness.druid.active.length, refresh.mock.calls]).toEqual([1, []]);
    harness.druid.injectFault = () => 'linger';
    await runPasses(harness, 5);
    expect([harness.druid.active.length, refresh.mock.calls]).toEqual([1, [['t']]]);
    expect((await harness.getStatus()).sla.met).toBe(0);
  });

  test('status names a stopped task that keeps its slot', async () => {
    const harness = await ControllerHarness.create([createSpec({ source: AT_ONCE })]);
    harness.put(NOON, 'a', 'a');
    await runPasses(harness, 15, SECOND, false);
    const [{ id }] = harness.druid.active;
    const slots = vi.spyOn(harness.druid, 'getSlots').mockResolvedValue({ total: 4, running: [id] });
    await harness.druid.shutDownTask(id);
    await runPasses(harness, 40, SECOND, false);
    expect((await harness.getStatus()).waits).toMatchObject([{ message: expect.stringContaining(`${id} has ended`) }]);
    slots.mockRestore();
    expect([(await harness.runUntilIdle()).waits, harness.listServedIds()]).toEqual([[], ['a']]);
  });

  test('the clock and a trigger stop only when the Broker serves the rows', async () => {
    const harness = await ControllerHarness.create();
    harness.put(NOON, 'a', 'a');
    const { id } = await harness.submitRequest('trigger', {
      hour: formatTime(NOON),
      startedAt: formatTime(harness.time - MINUTE),
    });
    for (let n = 0; n < 90; n++) {
      for (const task of harness.druid.active) harness.druid.advanceTask(task);
      await harness.runPass();
    }
    expect((await harness.ledger.get('requests', id)).state).toBe('running');
    const [delivery] = (await harness.runUntilIdle(0)).recentDeliveries;
    expect(await harness.ledger.get('requests', id)).toMatchObject({ state: 'queryable', rows: 1 });
    expect(delivery).toMatchObject({ sla: 'met', seconds: 152, phases: { discover: 61, load: 88 } });
    expect(harness.druid.knownTasks.size).toBe(1);
  });

  test('a miss is counted at the deadline, once, with Druid down and across a restart', async () => {
    const harness = await ControllerHarness.create([createSpec({ source: AT_ONCE })]);
    const ends = ['listUsedSegments', 'getLoadRules', 'getSlots'].map((name) => startOutage(harness.druid, name));
    harness.put(NOON, 'a', 'a');
    await runPasses(harness, 10, MINUTE);
    expect(await harness.getStatus()).toMatchObject({
      state: 'failing',
      sla: { missed: 0, oldestPendingSeconds: 600 },
    });
    await harness.runPass();
    expect((await harness.getStatus()).sla.missed).toBe(1);
    harness.restart();
    for (const end of ends) end();
    expect(await harness.runUntilIdle(MINUTE)).toMatchObject({ state: 'queryable', sla: { met: 0, missed: 1 } });
  });
});

describe('failures', () => {
  async function failing(faults, spec = {}) {
    const harness = await ControllerHarness.create([createSpec(spec)]);
    harness.druid.injectFault = () => faults.shift();
    harness.put(NOON, 'a', 'a');
    return { world: harness, status: await harness.runUntilIdle() };
  }

  test.each([
    [
      ['WorkerFailed', 'WorkerFailed'],
      ['msq', 'msq', 'msq'],
    ],
    [['NotEnoughMemory'], ['msq', 'native']],
    [
      ['UnknownError', 'UnknownError'],
      ['msq', 'msq', 'native'],
    ],
    [['TooManyPartitions'], ['msq', 'msq']],
    [['after-publish'], ['msq']],
  ])('%j takes the tasks %j, and the rows are there once', async (faults, expected) => {
    const { world: harness, status } = await failing(faults);
    expect([listEngines(status.recentRuns[0]), harness.listServedIds()]).toEqual([expected, ['a']]);
  });

  test('after a fallback, a table returns to MSQ by itself', async () => {
    const { world: harness, status } = await failing(['NotEnoughMemory']);
    expect(status.fallback).toBe('MSQ failed with NotEnoughMemory');
    for (const [wait, engine] of [
      [MINUTE, 'native'],
      [20 * MINUTE, 'msq'],
    ]) {
      harness.put(NOON, engine, engine);
      expect(listEngines((await harness.runUntilIdle(wait)).recentRuns[0])).toEqual([engine]);
    }
    expect((await harness.getStatus()).fallback).toBeUndefined();
  });

  test("attempts are bounded, Druid's reason is shown, and retry starts afresh", async () => {
    const { world: harness, status } = await failing(Array(5).fill('NotEnoughMemory'), { engine: 'msq' });
    expect(status.holds).toMatchObject([
      { code: 'attempts_exhausted', message: expect.stringContaining('5 times, last with NotEnoughMemory') },
    ]);
    await harness.submitRequest('retry');
    await harness.runUntilIdle();
    expect(harness.listServedIds()).toEqual(['a']);
  });

  test('failures during an outage use up no attempts', async () => {
    const harness = await ControllerHarness.create([createSpec({ source: AT_ONCE })]);
    harness.put(NOON, 'a', 'a');
    harness.druid.injectFault = () => 'WorkerFailed';
    for (let n = 0; n < 8; n++) {
      await runPasses(harness, 3, 20 * SECOND, false);
      const end = startOutage(harness.druid, 'getTaskStatus');
      await runPasses(harness, 2, 20 * SECOND);
      end();
    }
    harness.druid.injectFault = () => undefined;
    const status = await harness.runUntilIdle();
    expect([listHoldCodes(status), harness.listServedIds()]).toEqual([[], ['a']]);
    expect(status.recentRuns[0].attempts.length).toBeGreaterThan(5);
  });

  test('without reports the status decides, and counts are unknown, not zero', async () => {
    const harness = await ControllerHarness.create();
    harness.druid.hasReports = false;
    harness.s3.put(`${getPartitionPrefix(NOON)}a`, toJsonLines([{ id: 'late', time: NOON - DAY }]));
    const { id } = await harness.submitRequest('trigger', { hour: formatTime(NOON) });
    await harness.runUntilIdle();
    expect(await harness.ledger.get('requests', id)).toMatchObject({ state: 'queryable', rowsRead: null });
    expect(harness.listServedIds()).toEqual(['late']);
  });

  test('failed polls, a restart and a repeated trigger find the one task again', async () => {
    const harness = await ControllerHarness.create();
    harness.put(NOON, 'a', 'a');
    const ask = () => harness.submitRequest('trigger', { hour: formatTime(NOON) }, 'key');
    const { id } = await ask();
    await harness.runPass();
    const end = startOutage(harness.druid, 'getTaskStatus');
    await runPasses(harness, 3, 5 * SECOND);
    end();
    harness.restart();
    expect((await ask()).id).toBe(id);
    await harness.runUntilIdle();
    expect([(await ask()).state, harness.druid.knownTasks.size]).toEqual(['queryable', 1]);
  });

  test('a cluster that turns null into zero loads nothing', async () => {
    const harness = await ControllerHarness.create();
    harness.druid.getFeatures = async () => ({ msq: true, sqlNulls: false });
    harness.put(NOON, 'a', 'a');
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([['null_handling'], []]);
  });

  test('a table whose bucket fails does not stop the others', async () => {
    const harness = await ControllerHarness.create([createSpec({ datasource: 'bad' }), createSpec()]);
    const list = harness.s3.list.bind(harness.s3);
    harness.s3.list = (query) => {
      if (query.prefix.startsWith('bad')) throw new UnavailableError('s3', 'no such bucket');
      return list(query);
    };
    harness.put(NOON, 'a', 'a');
    await runPasses(harness, 15);
    expect([(await harness.getStatus(0)).state, harness.listServedIds()]).toEqual(['failing', ['a']]);
  });
});

describe('capacity', () => {
  test('four tables on four slots: no controller waits for workers, and priority goes first', async () => {
    const names = ['a', 'b', 'c', 'd'];
    const harness = await ControllerHarness.create(
      names.map((datasource, priority) => createSpec({ datasource, priority, source: AT_ONCE })),
    );
    for (const name of names)
      harness.s3.put(`${getPartitionPrefix(NOON, name)}f`, toJsonLines([{ id: name, time: NOON }]));
    await runPasses(harness, 3, SECOND, false);
    expect(harness.druid.active.map(({ dataSource, slots }) => [dataSource, slots]).sort()).toEqual([
      ['c', 2],
      ['d', 2],
    ]);
    expect((await harness.getStatus(0)).waits[0].message).toBe('Waits for 2 free task slots of 4 in the fresh lane.');
    await harness.runUntilIdle();
    expect(names.flatMap((name) => harness.listServedIds(name))).toEqual(names);
  });

  test("a month's backfill goes newest first in slices, resumes after a restart, and lets a fresh delivery pass", async () => {
    const harness = await ControllerHarness.create([createSpec({ source: AT_ONCE })]);
    const first = NOON - 12 * HOUR - 33 * DAY;
    for (let n = 0; n < 720; n++) harness.put(first + n * HOUR, 'a', `${n}`);
    await runPasses(harness, 5);
    expect(harness.listServedIds()).toContain('719');
    const { backfill } = await harness.getStatus();
    expect([backfill.hoursDone > 0, backfill.hoursLeft > 100, backfill.hoursDone + backfill.hoursLeft]).toEqual([
      true,
      true,
      720,
    ]);

    harness.restart();
    await runPasses(harness, 3, SECOND, false);
    harness.put(NOON, 'fresh', 'fresh');
    await harness.runPass(5 * SECOND);
    expect(harness.druid.active.map(({ input }) => input.keys.length).sort()).toEqual([1, 96]);
    expect((await harness.runUntilIdle()).sla).toMatchObject({ met: 1, missed: 0 });
    expect([harness.listServedIds().length, harness.druid.knownTasks.size]).toEqual([721, 9]);
  });

  test('8,000 long keys stay under the payload limit, and no part of their rebuild erases another', async () => {
    const harness = await ControllerHarness.create([createSpec({ source: AT_ONCE })]);
    const sizes = [];
    harness.services.compile = (job, spec) => (
      sizes.push(JSON.stringify(compileTask(job, spec)).length),
      describeJob(job)
    );
    harness.restart();
    const name = (n) => `${'long-'.repeat(40)}${n}.json`;
    for (let n = 0; n < 8000; n++) harness.put(NOON, name(n), `${n}`);
    await harness.runUntilIdle();
    harness.put(NOON, name(0), 'corrected');
    const published = [];
    harness.druid.onChange = () => published.push(harness.druid.listRows('t', 'used').length);
    await harness.runUntilIdle();
    expect([new Set(published), harness.listServedIds().includes('corrected')]).toEqual([new Set([8000]), true]);
    expect(Math.max(...sizes) * 2).toBeLessThan(512 * 1024);
  });
});

describe('ageing', () => {
  async function createFragmentedTable(spec = {}, hours = [NOON]) {
    const harness = await ControllerHarness.create(
      [createSpec({ compact: { after: '3d' }, ...spec, source: { ...AT_ONCE, watch: '10d' } })],
      { slots: 8 },
    );
    for (const name of ['a', 'b']) {
      for (const hour of hours) harness.put(hour, name, name);
      await harness.runUntilIdle(MINUTE);
    }
    harness.time += 4 * DAY;
    return harness;
  }
  const story = (status) =>
    status.recentRuns
      .toReversed()
      .slice(2)
      .map(({ kind, state }) => `${kind} ${state}`);

  test('a late file pushes a running compaction aside, which follows afterwards', async () => {
    const harness = await createFragmentedTable();
    await runPasses(harness, 2, SECOND, false);
    harness.put(NOON, 'late', 'late');
    await runPasses(harness, 2, MINUTE, false);
    const status = await harness.runUntilIdle();
    expect([story(status), listHoldCodes(status), harness.listServedIds()]).toEqual([
      ['compact abandoned', 'append done', 'compact done'],
      [],
      ['a', 'b', 'late'],
    ]);
  });

  test('on two slots, a fresh delivery takes them from a compaction', async () => {
    const harness = await createFragmentedTable();
    harness.druid.capacity = 2;
    await runPasses(harness, 2, SECOND, false);
    harness.put(getBucket(harness.time, 'hour').start, 'fresh', 'fresh');
    await runPasses(harness, 3, 5 * SECOND, false);
    expect(story(await harness.runUntilIdle())).toEqual(['compact abandoned', 'append done', 'compact done']);
  });

  test('a compaction that comes due waits for a late file', async () => {
    const harness = await createFragmentedTable();
    harness.put(NOON, 'late', 'late');
    expect(story(await harness.runUntilIdle())).toEqual(['append done', 'compact done']);
  });

  test('a task that hangs is cancelled at its deadline, and other chunks go on', async () => {
    const harness = await createFragmentedTable({}, [NOON, NOON - DAY]);
    const fates = ['hang'];
    harness.druid.injectFault = () => fates.shift();
    await runPasses(harness, 20);
    expect((await harness.getStatus()).chunks.map(({ segments }) => segments).sort()).toEqual([1, 2]);
    expect((await harness.ledger.get('tables', 't')).maintenanceDueSince).toBeLessThan(harness.time);
    const { chunks, recentRuns } = await harness.runUntilIdle(2 * HOUR);
    expect(chunks.map(({ segments }) => segments)).toEqual([1, 1]);
    expect(recentRuns.flatMap((run) => run.attempts.flatMap(({ error }) => error ?? []))).toEqual([
      expect.stringContaining('Timeout'),
    ]);
  });

  test('maintenance keeps to its window, and a missed window loses nothing', async () => {
    const harness = await createFragmentedTable({
      maintenance: { windows: [{ cron: '0 2 * * *', for: '1h', zone: 'Europe/Berlin' }] },
    });
    for (const wait of [0, DAY]) expect(story(await harness.runUntilIdle(wait))).toEqual([]);
    expect(story(await harness.runUntilIdle(12 * HOUR + 40 * MINUTE))).toEqual(['compact done']);
    expect(isWindowOpen(harness.specs[0], harness.time + HOUR)).toBe(false);
  });

  test('a backfill of old data goes straight into its final tier', async () => {
    const harness = await ControllerHarness.create([
      createSpec({
        metrics: { n: 'count' },
        tiers: [
          { after: '7d', granularity: 'hour' },
          { after: '30d', granularity: 'day' },
        ],
      }),
    ]);
    for (const days of [10, 35]) harness.put(NOON - days * DAY, 'a', 'a');
    const { chunks, recentRuns } = await harness.runUntilIdle();
    expect(chunks.map(({ tier }) => tier)).toEqual(['day rows in day chunks', 'hour rows in hour chunks']);
    expect(recentRuns.map(({ kind }) => kind)).toEqual(['append', 'append']);
  });
});

test('an undo is done only when it has outlasted a metadata poll and a Coordinator run', async () => {
  const harness = await ControllerHarness.create();
  for (const id of ['a', 'b']) {
    harness.put(NOON, `${id}.json`, id);
    await harness.runUntilIdle();
  }
  const earlierIds = harness.druid.segments.map(({ id }) => id);
  harness.druid.getCoordinatorPeriods = async () => ({ pollMs: MINUTE, runMs: MINUTE });
  harness.druid.injectFault = () => 'corrupt';
  await harness.runPass(2 * HOUR);
  const isUndone = () => harness.druid.segments.some(({ id, loaded }) => !earlierIds.includes(id) && loaded === false);
  for (let passCount = 0; !isUndone() || passCount < 30; passCount++) {
    harness.druid.runToCompletion();
    await harness.runPass();
  }

  // The Coordinator acts on a snapshot from before the undo.
  await harness.druid.markUnused('t', earlierIds);
  expect((await harness.runUntilIdle()).holds).toMatchObject([{ code: 'totals_mismatch' }]);
  expect(harness.listServedIds()).toEqual(['a', 'b']);
});

test("a table's slow totals query delays no other table, and its slots stay reserved", async () => {
  const harness = await ControllerHarness.create([createSpec(), createSpec({ datasource: 'other' })], { slots: 3 });
  for (const id of ['a', 'b']) {
    harness.put(NOON, `${id}.json`, id);
    await harness.runUntilIdle();
  }
  const totals = Promise.withResolvers();
  const aggregate = harness.druid.runAggregation.bind(harness.druid);
  harness.druid.runAggregation = (query) => totals.promise.then(() => aggregate(query));
  harness.services.clock.sleep = () => setImmediate();
  await harness.runPass(2 * HOUR);
  harness.s3.put(
    `${getPartitionPrefix(NOON + 2 * HOUR, 'other')}c.json`,
    toJsonLines([{ id: 'c', time: NOON + 2 * HOUR }]),
  );
  for (let passCount = 0; passCount < 10; passCount++) await harness.runPass(2 * SECOND);
  expect((await harness.getStatus(1)).waits).toMatchObject([{ message: expect.stringContaining('free task slots') }]);

  harness.druid.capacity = 4;
  for (let passCount = 0; passCount < 10; passCount++) {
    harness.druid.runToCompletion();
    await harness.runPass(2 * SECOND);
  }
  expect(harness.listServedIds('other')).toEqual(['c']);
  totals.resolve();
  expect((await harness.runUntilIdle()).chunks).toMatchObject([{ segments: 1 }]);
});
