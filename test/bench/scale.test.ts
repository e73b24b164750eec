import { expect, test } from 'vitest';
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import { ControllerHarness, createSpec, linkSpecs, NOON } from '../support/controller-harness.ts';
import { flags, printTable } from './figures.ts';

/** By default, the years 2021 to 2025. */
const listPastHours = (count) => Array.from({ length: count }, (_, index) => Date.UTC(2026, 0) - (1 + index) * HOUR);

/** Of the fakes, which scan all that they hold for each request. */
let searchMicros = 0;

function measureSearch(fake, method: string) {
  const search = fake[method].bind(fake);
  fake[method] = (...parameters) => {
    const startedAt = performance.now();
    const result = search(...parameters);
    searchMicros += (performance.now() - startedAt) * 1000;
    return result;
  };
}

const SETTINGS = { source: { startAt: '2020-01-01T00:00:00Z' }, compact: 'off', metrics: { n: 'count' } };

async function createHarness(chunk = 'hour') {
  const harness = await ControllerHarness.create([createSpec({ ...SETTINGS, chunk })], { discovery: {} });
  harness.druid.hasSystemFields = true;
  measureSearch(harness.s3, 'searchKeys');
  measureSearch(harness.druid, 'listSegments');
  measureSearch(harness.druid, 'getSqlColumns');
  return harness;
}

/** The tasks and the CPU time until the controller is idle, without the fakes' tasks and searches. */
async function measureWork(harness, waitMs = 60_000) {
  const taskCount = harness.druid.knownTasks.size;
  let cpuMicros = 0;
  for (let pass = 0; pass < 2 || harness.controller.activity !== 'idle'; pass++) {
    harness.druid.runToCompletion();
    searchMicros = 0;
    const before = process.cpuUsage();
    await harness.runPass(pass === 0 ? waitMs : 2000);
    const { user, system } = process.cpuUsage(before);
    cpuMicros += user + system - searchMicros;
  }
  return [String(harness.druid.knownTasks.size - taskCount), cpuMicros / 1e6];
}

/** Loads a file for each of `hours`. */
async function measureLoad(harness, hours: number[], ids: (index: number) => string[], waitMs?: number) {
  for (const [index, hour] of hours.entries()) harness.put(hour, `f${index}`, ...ids(index));
  const figures = await measureWork(harness, waitMs);
  expect(harness.listServedIds()).toEqual(hours.flatMap((_, index) => ids(index)).sort());
  return figures;
}

async function measureRequest(harness, operation, args: object, expectedState = 'done') {
  const { id } = await harness.submitRequest(operation, args);
  const figures = await measureWork(harness);
  expect((await harness.ledger.get('requests', id)).state).toBe(expectedState);
  return figures;
}

/** Each operation in turn, on all of a table's history. */
async function measureOperations(hourCount: number) {
  const [harness, hours] = [await createHarness(), listPastHours(hourCount)];
  const range = { from: formatTime(hours.at(-1)), to: formatTime(hours[0] + HOUR) };
  const figures = {
    Backfill: await measureLoad(harness, hours, (index) => [`a${index}`]),
    'The same files written again': await measureLoad(harness, hours, (index) => [`b${index}`, 'x'], DAY + HOUR),
    rebuild: await measureRequest(harness, 'rebuild', range, 'queryable'),
    verify: await measureRequest(harness, 'verify', range),
    erase: await measureRequest(harness, 'erase', { where: "id = 'x'" }),
  };

  const tiered = createSpec({ ...SETTINGS, tiers: [{ after: '2d', granularity: 'day' }] });
  harness.specs = [tiered];
  await harness.runPass();
  await harness.confirm();
  figures['A new tier'] = await measureWork(harness);
  expect(await harness.ledger.countChunksByGranularity('t')).toEqual(new Map([['day', hourCount / 24]]));

  harness.specs = linkSpecs([tiered, createSpec({ datasource: 'report', from: ['t'], sql: 'SELECT * FROM t' })]);
  figures['A new derived table'] = await measureWork(harness);
  expect(harness.listServedIds('report')).toHaveLength(hourCount);

  const adopted = await createHarness();
  await measureLoad(adopted, hours, (index) => [`a${index}`]);
  await adopted.loseLedger();
  await adopted.runUntilIdle();
  return { ...figures, adopt: await measureRequest(adopted, 'adopt', {}) };
}

test('tasks and CPU time for many files', { timeout: HOUR }, async () => {
  const [hourCount, fileCount] = [Number(flags.hours ?? 43_824), Number(flags.files ?? 20_000)];
  const measureBackfill = async (hours, chunk?) =>
    measureLoad(await createHarness(chunk), hours, (index) => [`a${index}`]);
  printTable('In memory', [
    ['Work', 'Tasks', 'CPU, s'],
    [`${fileCount} files in one hour`, ...(await measureBackfill(Array(fileCount).fill(NOON)))],
    [`${hourCount} hours`, ...(await measureBackfill(listPastHours(hourCount)))],
    ['The same with chunk: day', ...(await measureBackfill(listPastHours(hourCount), 'day'))],
  ]);
});

test('operations on a history, and on ten times as much', { timeout: HOUR }, async () => {
  const [small, large] = [await measureOperations(720), await measureOperations(7200)];
  printTable('In memory', [
    ['Work', '720 hours: tasks', 'CPU, s', '7,200 hours: tasks', 'CPU, s', 'CPU ratio'],
    ...Object.keys(small).map((work) => [work, ...small[work], ...large[work], large[work][1] / small[work][1]]),
  ]);
});
