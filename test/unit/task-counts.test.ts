import { describe, expect, test } from 'vitest';
import { ALL_TIME, formatInterval } from '../../src/model/interval.ts';
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import { BLOCK_MS } from '../../src/plan/blocks.ts';
import { addTaskSample, chooseWorkerLimit } from '../../src/plan/worker-count.ts';
import { ControllerHarness, createSpec, getPartitionPrefix, NOON, toJsonLines } from '../support/controller-harness.ts';

const HOURS = Array.from({ length: 3 * 96 }, (_, index) => (Math.floor(NOON / BLOCK_MS) - 7) * BLOCK_MS + index * HOUR);

/** Loads a file for each hour, and then rewrites each with one row at `getTime(hour)`. */
async function rewriteHistory(hasSystemFields, getTime) {
  const harness = await ControllerHarness.create([createSpec({ source: { startAt: '2026-01-01' } })]);
  harness.druid.hasSystemFields = hasSystemFields;
  for (const hour of HOURS) harness.put(hour, 'f', `old${hour}`);
  await harness.runUntilIdle();
  const backfillTaskCount = harness.druid.knownTasks.size;
  for (const hour of HOURS)
    harness.s3.put(`${getPartitionPrefix(hour)}f`, toJsonLines([{ id: `new${hour}`, time: getTime(hour) }]));
  await harness.runUntilIdle(DAY + HOUR);
  return { harness, backfillTaskCount, status: await harness.runUntilIdle(HOUR) };
}

describe.each([
  [false, 3],
  [true, 1],
])('with systemFields %s, files that are all written again', (hasSystemFields, probeCount) => {
  test(`take ${probeCount} probes, and a rebuild for each task of their backfill`, async () => {
    const { harness, backfillTaskCount } = await rewriteHistory(hasSystemFields, (hour) => hour);
    expect(harness.listServedIds()).toEqual(HOURS.map((hour) => `new${hour}`));
    expect([backfillTaskCount, harness.druid.knownTasks.size]).toEqual([3, 6 + probeCount]);
  });

  test('hold the one whose rows moved by a time zone, and its old rows stay', async () => {
    const shifted = HOURS[30];
    const { harness, status } = await rewriteHistory(
      hasSystemFields,
      (hour) => hour - (hour === shifted ? 5 * HOUR : 0),
    );
    expect(status.holds[0]).toMatchObject({
      code: 'time_zone',
      message: expect.stringContaining(getPartitionPrefix(shifted)),
    });
    expect(harness.listServedIds()).toContain(`old${shifted}`);
    expect(harness.listServedIds()).not.toContain(`new${shifted}`);
  });

  test("hold the one with a row that is too far from its own hour, though in another's", async () => {
    const { status } = await rewriteHistory(hasSystemFields, (hour) => (hour === HOURS[3] ? HOURS[200] : hour));
    expect(status.holds[0]).toMatchObject({
      code: 'bad_rows',
      message: expect.stringContaining(getPartitionPrefix(HOURS[3])),
    });
  });
});

test('a long backfill plans only its newest files, lets no held one stop it, and says what waits', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { startAt: '2025-01-01' } })]);
  const days = Array.from({ length: 200 }, (_, index) => NOON - (300 - index) * DAY);
  for (const day of days.slice(0, 150)) harness.put(day, 'f', `${day}`);
  for (const day of days.slice(150)) harness.s3.put(`${getPartitionPrefix(day)}f`, '<html>');
  await harness.submitRequest('pause');
  await harness.runUntilIdle();
  const { id } = await harness.submitRequest('trigger', { hour: formatTime(days[0]) });
  const { waits } = await harness.runUntilIdle();
  expect(waits).toMatchObject([{ message: expect.stringMatching(/^Later tasks will read 1[23]\d more files/) }]);
  expect((await harness.ledger.get('requests', id)).reasons).toContainEqual({ message: waits[0].message });
  await harness.submitRequest('resume');
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(days.slice(0, 150).map(String));
});

test.each([
  ['each worker adds time', (workerCount) => 20_000 + 8000 * workerCount, 1],
  ['workers share the work', (workerCount) => 60_000 / workerCount, 8],
  ['more than two gain nothing', (workerCount) => 60_000 / Math.min(2, workerCount), 2],
])('where %s, most tasks get the fewest workers that are as quick', (_, getMs, expected) => {
  let samples = [];
  const counts = Array.from({ length: 200 }, (_, index) => {
    const workerCount = chooseWorkerLimit(samples, 1e8, 600_000) ?? 8;
    // The first task meets cold JVMs.
    samples = addTaskSample(samples, { bytes: 1e8, workerCount, ms: getMs(workerCount) * (index === 0 ? 3 : 1) });
    return workerCount;
  });
  expect(counts.filter((count) => count === expected).length).toBeGreaterThan(170);
  expect(chooseWorkerLimit(samples, 1e9, 600_000)).toBeUndefined();
});

test('a task near its SLA is never given fewer workers for a trial', () => {
  expect(chooseWorkerLimit(Array(5).fill({ bytes: 1, workerCount: 8, ms: 200_000 }), 1, 600_000)).toBeUndefined();
});

test('a file that changes while a part of a large source partition loads ends up with its new rows', async () => {
  const harness = await ControllerHarness.create();
  const ids = Array.from({ length: 1500 }, (_, index) => `f${1000 + index}`);
  for (const id of ids) harness.put(NOON, id, id);
  while (harness.druid.knownTasks.size === 0) await harness.runPass(6000);
  harness.druid.runToCompletion();
  harness.put(NOON, 'f1500', 'changed');
  await harness.runUntilIdle(100);
  expect(harness.listServedIds()).toEqual(['changed', ...ids.filter((id) => id !== 'f1500')]);
}, 60_000);

test.each([
  [true, 1, 1],
  [false, 10, 4],
])(
  'with chunk: day and systemFields %s, a month takes %i tasks, and a correction rebuilds %i days',
  async (has, taskCount, dayCount) => {
    const harness = await ControllerHarness.create([createSpec({ chunk: 'day', source: { startAt: '2026-01-01' } })]);
    harness.druid.hasSystemFields = has;
    const start = Date.UTC(2026, 7);
    const days = Array.from({ length: 31 }, (_, index) => start + index * DAY);
    for (const day of days) harness.put(day, 'f', `${day}`);
    await harness.runUntilIdle();
    expect(harness.druid.knownTasks.size).toBe(taskCount);
    harness.put(days[9], 'f', 'corrected');
    await harness.runUntilIdle(DAY + HOUR);
    await harness.runUntilIdle();
    const [{ claims }] = [...harness.druid.knownTasks.values()].filter(({ replace }) => replace);
    expect(claims.map(({ start, end }) => (end - start) / DAY)).toEqual([dayCount]);
    expect(harness.listServedIds()).toEqual([...days.toSpliced(9, 1).map(String), 'corrected']);
  },
);

test('a long rewrite checks only its newest chunks, lets no held one stop it, and says what waits', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { startAt: '2025-01-01' } })], {
    tasks: { maxFiles: 10 },
  });
  const days = Array.from({ length: 60 }, (_, index) => NOON - (320 - 5 * index) * DAY);
  for (const day of days) harness.put(day, 'f', `a${day}`);
  await harness.runUntilIdle();
  await harness.submitRequest('pause');
  for (const day of days.slice(0, 40)) harness.put(day, 'f', `b${day}`);
  for (const day of days.slice(40)) harness.s3.put(`${getPartitionPrefix(day)}f`, '<html>');
  harness.time += 2 * DAY;
  const { waits } = await harness.runUntilIdle();
  expect(waits).toContainEqual(
    expect.objectContaining({ message: expect.stringMatching(/^Later tasks will rebuild \d\d more chunks/) }),
  );
  await harness.submitRequest('resume');
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(days.map((day, index) => `${index < 40 ? 'b' : 'a'}${day}`).sort());
});

describe('a new tier for a long history', () => {
  const hours = Array.from({ length: 480 }, (_, index) => NOON - 12 * HOUR - 30 * DAY + index * HOUR);
  const settings = { metrics: { n: 'count' }, compact: 'off' };
  const listChunkSizes = async (harness) =>
    (await harness.ledger.listChunks('t', [ALL_TIME])).map(({ layout }) => layout.chunk);

  async function addTier(changes = {}, prepare?) {
    const harness = await ControllerHarness.create([createSpec(settings)]);
    for (const hour of hours) harness.put(hour, 'f', `${hour}`);
    await harness.runUntilIdle();
    prepare?.(harness);
    harness.specs = [createSpec({ ...settings, tiers: [{ after: '2d', granularity: 'day' }], ...changes })];
    await harness.runUntilIdle();
    await harness.confirm();
    return { harness, status: await harness.runUntilIdle() };
  }

  test('reaches the older chunks while the newest cannot age', async () => {
    const interval = formatInterval({ start: hours[96], end: NOON });
    const { harness } = await addTier({}, ({ druid }) => {
      druid.getLoadRules = async () => [
        { type: 'loadByInterval', interval, tieredReplicants: {}, useDefaultTierForNull: false },
        { type: 'loadForever' },
      ];
    });
    expect(await listChunkSizes(harness)).toEqual([...Array(4).fill('day'), ...Array(384).fill('hour')]);
    expect(harness.listServedIds()).toEqual(hours.map(String));
  });

  test('reports the wait of the oldest chunk while its window is closed', async () => {
    const { harness, status } = await addTier({ maintenance: { windows: [{ cron: '0 2 * * *', for: '1h' }] } });
    expect(status.waits).toMatchObject([{ message: expect.stringMatching(/^Ageing of at least 1\d chunks waits/) }]);
    expect((await harness.ledger.get('tables', 't')).maintenanceDueSince).toBe(hours[0] + 3 * DAY);
  });
});

test("an erasure deletes a day's earlier segments with one task", async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { startAt: '2026-01-01' } })]);
  for (const hour of HOURS.slice(0, 48)) harness.put(hour, 'f', `${hour}`, 'erased');
  await harness.runUntilIdle();
  await harness.submitRequest('erase', { where: "id = 'erased'" });
  await harness.runUntilIdle();
  const runs = await harness.ledger.listLatest('runs', 't', 100);
  expect(runs.filter(({ kind }) => kind === 'purge').map(({ attempts }) => attempts.length)).toEqual([1, 1]);
  expect(harness.druid.segments.flatMap(({ rows }) => rows.map(({ id }) => id)).sort()).toEqual(
    HOURS.slice(0, 48).map(String),
  );
});
