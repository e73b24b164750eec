import { expect, test } from 'vitest';
import { DAY, formatTime, getBucket, HOUR, MINUTE } from '../../src/model/time.ts';
import { checkSupervisors } from '../../src/onboarding/stream-check.ts';
import { ControllerHarness, createSpec, NOON } from '../support/controller-harness.ts';

const STREAM = { stream: { replaceAfter: '3h' }, source: { ready: { marker: '_SUCCESS' } } };

/** The hour NOON has a streamed row, and a file with another. */
async function createTable(changes = {}, config = {}) {
  const harness = await ControllerHarness.create([createSpec({ ...STREAM, ...changes })], config);
  harness.druid.appendRow('t', { id: 'streamed', time: NOON, stored: NOON });
  harness.put(NOON, 'a.json', 'file');
  harness.put(NOON, '_SUCCESS');
  await harness.runUntilIdle();
  harness.druid.runToCompletion();
  return harness;
}

test.each([
  [{ context: { priority: 80 } }, /context.priority of at most 50/],
  [{ source: {} }, /needs source.ready/],
  [{ source: { ...STREAM.source, snapshot: true } }, /not for a snapshot/],
])("a spec that could harm the stream's rows or tasks is refused (%#)", (changes, reason) => {
  expect(() => createSpec({ ...STREAM, ...changes })).toThrow(reason);
});

test('the SLA starts at replaceAfter, and the replaced hour ages as usual', async () => {
  const harness = await createTable({ metrics: { n: 'count' }, tiers: [{ after: '2d', granularity: 'day' }] });
  harness.time = NOON + 4 * HOUR - MINUTE;
  expect([(await harness.runUntilIdle()).sla, harness.listServedIds()]).toMatchObject([
    { met: 0, missed: 0 },
    ['streamed'],
  ]);
  expect([(await harness.runUntilIdle(MINUTE)).sla, harness.listServedIds()]).toMatchObject([
    { met: 1, missed: 0 },
    ['file'],
  ]);
  await harness.runUntilIdle(3 * DAY);
  expect(harness.druid.listRows('t', 'loaded')).toMatchObject([{ id: 'file', stored: getBucket(NOON, 'day').start }]);
});

test('revocations cost no attempt', async () => {
  const harness = await createTable({}, { tasks: { attempts: 1 } });
  harness.time = NOON + 4 * HOUR;
  for (let count = 0; count < 3; count++) {
    const findTask = () => harness.druid.active.find(({ replace }) => replace);
    for (; !findTask(); await harness.runPass(5000)) harness.druid.runToCompletion();
    harness.druid.advanceTask(findTask());
    const release = harness.druid.lockForStream('t', getBucket(NOON, 'hour'));
    await harness.runPass(5000);
    release();
  }
  const { holds, recentRuns } = await harness.runUntilIdle(MINUTE);
  expect([holds, harness.listServedIds()]).toEqual([[], ['file']]);
  expect(recentRuns.filter(({ state }) => state === 'abandoned')).toHaveLength(3);
});

test.each([
  [{ segmentGranularity: 'HOUR', acceptsLateMs: 3 * HOUR }, 'ok', []],
  [{ segmentGranularity: 'FIFTEEN_MINUTE', acceptsLateMs: 4 * HOUR }, 'warning', []],
  [{ segmentGranularity: 'DAY' }, 'problem', ['stream_mismatch']],
])('a supervisor with %j', async (settings, expectedVerdict, holdCodes) => {
  const harness = await createTable();
  harness.druid.supervisors = [{ id: 's', type: 'kafka', ...settings }];
  expect(Object.values(await checkSupervisors(harness.druid, harness.specs[0]))).toContain(expectedVerdict);
  expect((await harness.runUntilIdle(4 * HOUR)).holds.map(({ code }) => code)).toEqual(holdCodes);
});

test('an hour that is replaced is done, though a younger one became ready with it', async () => {
  const harness = await ControllerHarness.create([createSpec(STREAM)]);
  for (const hour of [NOON - 5 * HOUR, NOON]) {
    harness.put(hour, 'a.json', `file${hour}`);
    harness.put(hour, '_SUCCESS');
  }
  const { id } = await harness.submitRequest('trigger', { hour: formatTime(NOON - 5 * HOUR) });
  expect((await harness.runUntilIdle()).pending.files).toBe(1);
  expect((await harness.ledger.get('requests', id)).state).toBe('queryable');
});

test.each([
  [false, ['kept', 'secret']],
  [true, ['kept', 'x', 'y']],
])('an erasure with other totals kills nothing (the stream writes meanwhile: %s)', async (streams, expectedIds) => {
  const harness = await ControllerHarness.create([createSpec(STREAM)]);
  for (const id of ['kept', 'secret']) harness.druid.appendRow('t', { id, time: NOON, stored: NOON });
  await harness.runUntilIdle();
  const earlierIds = harness.druid.segments.map(({ id }) => id);
  harness.druid.injectFault = () => 'corrupt';
  const { id } = await harness.submitRequest('erase', { where: "id = 'secret'" });
  while (harness.druid.segments.length === earlierIds.length) {
    await harness.runPass(1000);
    harness.druid.runToCompletion();
  }
  for (const late of streams ? ['x', 'y'] : []) harness.druid.appendRow('t', { id: late, time: NOON, stored: NOON });
  await harness.runUntilIdle();
  expect([(await harness.ledger.get('requests', id)).state, harness.listServedIds()]).toEqual(['failed', expectedIds]);
  expect(harness.druid.segments.map((segment) => segment.id)).toEqual(expect.arrayContaining(earlierIds));
});
