// What an operation reads and writes at each step must not grow with the table's history.
import { expect, test, vi } from 'vitest';
import { isAllTime } from '../../src/model/interval.ts';
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import { createPartitionedStrategy } from '../../src/tables/types/partitioned.ts';
import { splitBacklog } from '../../src/plan/backlog.ts';
import { loadView } from '../../src/plan/view.ts';
import { runDryPlan } from '../../src/status/dry-run.ts';
import { readRequestView } from '../../src/status/views.ts';
import { ControllerHarness, createSpec, NOON } from '../support/controller-harness.ts';

const DAYS = Array.from({ length: 120 }, (_, index) => NOON - (130 - index) * DAY);

async function loadHistory(config = {}) {
  const spec = createSpec({ source: { startAt: '2026-01-01' }, metrics: { n: 'count' }, compact: 'off' });
  const harness = await ControllerHarness.create([spec], config);
  for (const day of DAYS) harness.put(day, 'f', `${day}`, 'erased');
  await harness.runUntilIdle();
  return harness;
}

async function runPasses(harness, passCount) {
  for (let pass = 0; pass < passCount; pass++) {
    harness.druid.runToCompletion();
    await harness.runPass(2000);
  }
}

test('erase searches the whole table at its start and end, and so finds a row that came meanwhile', async () => {
  const harness = await loadHistory();
  const queries = vi.spyOn(harness.druid, 'runAggregation');
  const { id } = await harness.submitRequest('erase', { where: "id = 'erased'" });
  await runPasses(harness, 20);
  const { waits } = await runDryPlan(harness.services, harness.specs[0], harness.specs);
  expect(waits).toMatchObject([{ message: expect.stringMatching(/to erase .* Rewriting the chunks: [1-9]\d% done/) }]);
  const early = DAYS[0] - DAY;
  const [{ rows, ...segment }] = harness.druid.segments;
  const added = { start: early, end: early + HOUR, id: 'added', used: true, loaded: true };
  harness.druid.segments.push({
    ...segment,
    ...added,
    rows: [{ ...rows[0], id: 'erased', time: early, stored: early }],
  });
  await harness.runUntilIdle();
  const { state, reasons } = await harness.ledger.get('requests', id);
  expect([state, reasons[1].message]).toEqual(['failed', expect.stringContaining(formatTime(early).slice(0, 13))]);
  expect(harness.listServedIds()).toEqual([...DAYS.map(String), 'erased']);
  const searches = queries.mock.calls.filter(
    ([{ datasource, intervals, filter }]) => datasource === 't' && filter && intervals.some(isAllTime),
  );
  expect(searches).toHaveLength(3);
});

test("verify keeps each request's results apart from it, and until the request is pruned", async () => {
  const harness = await loadHistory();
  const { ledger } = harness;
  const listChunks = async ({ id }) =>
    (await readRequestView(ledger, await ledger.get('requests', id))).chunks.map(({ interval }) =>
      interval.slice(0, 13),
    );
  const range = { from: formatTime(DAYS[0]), to: formatTime(NOON) };
  const whole = await harness.submitRequest('verify', range);
  const part = await harness.submitRequest('verify', { ...range, to: formatTime(DAYS[2]) });
  await runPasses(harness, 30);
  await ledger.prune('t', harness.time);
  await harness.runUntilIdle();
  const expected = DAYS.map((day) => formatTime(day).slice(0, 13));
  expect([await listChunks(whole), await listChunks(part)]).toEqual([expected, expected.slice(0, 2)]);
  expect(JSON.stringify(await ledger.get('requests', whole.id)).length).toBeLessThan(600);
  await ledger.prune('t', harness.time);
  expect(await ledger.listLatest('results', 't', 1)).toEqual([]);
});

test('adopt plans only the hours near its comparison, says what waits, and loads the hours that had no rows', async () => {
  const harness = await loadHistory();
  await harness.loseLedger();
  harness.put(DAYS[3] + 5 * HOUR, 'f', 'missing');
  harness.s3.put(`t/${formatTime(DAYS[115]).slice(0, 10)}/12/f`, '<html>');
  await harness.runUntilIdle();
  const { id } = await harness.submitRequest('adopt');
  await runPasses(harness, 20);
  const table = await harness.ledger.get('tables', 't');
  const view = await loadView(harness.ledger, createPartitionedStrategy(harness.specs[0]), table, harness.time, 336);
  expect(Math.max(view.files.length, view.chunks.length)).toBeLessThan(60);
  const wait = table.blockReasons.find(({ message }) => message.startsWith('Waits for adopt'));
  expect(wait.intervals[0]).toEqual({ start: DAYS[0], end: DAYS[0] + HOUR });

  await harness.runUntilIdle();
  expect(await harness.ledger.get('requests', id)).toMatchObject({ state: 'held', files: DAYS.length - 1 });
  expect(harness.listServedIds()).toEqual([...DAYS.flatMap((day) => [`${day}`, 'erased']), 'missing'].sort());
});

test('a probed file that waits for adopt stays in the view while it has rows in a recent chunk', async () => {
  const { ledger, specs } = await loadHistory();
  const [loaded] = await ledger.listLatest('files', 't', 1);
  const hours = DAYS.map((start) => ({ start, end: start + HOUR }));
  const files = hours.map((hour, index) => ({
    ...loaded,
    loadState: { kind: 'ready' },
    key: `${index}`,
    sourcePartition: hour,
    rowTimes: { all: index === 0 ? [hour, hours.at(-1)] : [hour] },
  }));
  const chunks = hours.map((hour) => ({ ...hour, adoption: { differences: [], pendingIntervals: [hour] } }));
  const keys = splitBacklog(specs[0], { files, deliveries: [], chunks }).files.map(({ key }) => key);
  expect(['0', '1', `${DAYS.length - 1}`].map((key) => keys.includes(key))).toEqual([true, false, true]);
});
