import { expect, test } from 'vitest';
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import {
  ControllerHarness,
  createSpec,
  getPartitionPrefix,
  linkSpecs,
  NOON,
  toJsonLines,
} from '../support/controller-harness.ts';

const START = NOON - 2 * HOUR;
const MIDNIGHT = NOON - 12 * HOUR;
const listHoldCodes = ({ holds }) => holds.map(({ code }) => code);

/** An earlier job has written a row at each of `times`, in DAY segments. */
async function takeOver(times: Record<string, number>, spec = {}) {
  const harness = await ControllerHarness.create([createSpec({ source: { startAt: formatTime(START) }, ...spec })]);
  for (const [id, time] of Object.entries(times)) harness.druid.appendRow('t', { id, time, stored: time }, 'day');
  harness.druid.runToCompletion();
  return harness;
}

test.each([
  ['adopt', {}],
  ['adopt', { force: true }],
  ['rebuild', { hour: formatTime(START) }],
])('%s %j holds a day that may be rolled up across startAt, and the fix clears that', async (operation, options) => {
  for (const [startAt, expectedIds] of [
    [MIDNIGHT, ['a', 'b']],
    [MIDNIGHT + DAY, ['a']],
  ]) {
    const harness = await takeOver({ a: MIDNIGHT });
    harness.put(START, 'a.json', 'a');
    harness.put(START + HOUR, 'b.json', 'b');
    expect(listHoldCodes(await harness.runUntilIdle())).toEqual(['unexplained_segments']);
    await harness.submitRequest(operation, options);
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([['start_in_chunk'], ['a']]);

    harness.specs = [createSpec({ source: { startAt: formatTime(startAt) } })];
    await harness.runUntilIdle();
    await harness.submitRequest('adopt');
    const { holds } = await harness.runUntilIdle();
    expect(listHoldCodes({ holds })).toEqual(startAt === MIDNIGHT ? ['files_differ'] : []);
    if (holds.length > 0) await harness.submitRequest('rebuild', { hour: formatTime(START) });
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], expectedIds]);
  }
});

test("a late row does not let a rebuild remove the earlier job's rows of an hour without files", async () => {
  const harness = await takeOver({ old: START - HOUR });
  const rows = [
    { id: 'a', time: START },
    { id: 'late', time: START - 120_000 },
  ];
  harness.s3.put(`${getPartitionPrefix(START)}a.json`, toJsonLines(rows));
  await harness.runUntilIdle();
  harness.specs = [createSpec({ source: { startAt: formatTime(START - HOUR) } })];
  await harness.runUntilIdle();
  await harness.submitRequest('rebuild', { hour: formatTime(START - HOUR) });
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([
    ['sources_gone'],
    ['a', 'old'],
  ]);
});

test('adopt --force loads the files of hours without rows, also on a paused table', async () => {
  const harness = await takeOver({ old: START - HOUR, a: START });
  harness.put(START, 'a.json', 'a', 'missing');
  harness.put(START + HOUR, 'b.json', 'b');
  await harness.submitRequest('pause');
  await harness.runUntilIdle();
  const { id } = await harness.submitRequest('adopt', { force: true });
  await harness.runUntilIdle();
  expect(await harness.ledger.get('requests', id)).toMatchObject({ state: 'done', files: 1 });
  await harness.submitRequest('resume');
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a', 'b', 'old']]);
});

test("files for the earlier job's hours are held when startAt moves back", async () => {
  const harness = await takeOver({ old: START - HOUR });
  harness.put(START - HOUR, 'old.json', 'old');
  await harness.runUntilIdle();
  harness.specs = [createSpec()];
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([['adopted_chunk'], ['old']]);
});

test('a rebuild keeps the adopted hours of its day whose files are gone, unless it is forced', async () => {
  const harness = await takeOver({ gone: START, a: START + HOUR });
  harness.put(START + HOUR, 'a.json', 'a');
  await harness.runUntilIdle();
  await harness.submitRequest('adopt');
  await harness.runUntilIdle();
  await harness.submitRequest('rebuild', { hour: formatTime(START + HOUR) });
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([
    ['sources_gone'],
    ['a', 'gone'],
  ]);
});

test('adopt without a range lets no policy drop history until someone has confirmed it', async () => {
  const harness = await takeOver({ old: NOON - 50 * DAY }, { retention: { drop: '30d' } });
  expect((await harness.runUntilIdle()).unmanaged).toMatchObject({ segments: 1 });
  await harness.submitRequest('adopt');
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([['spec_change'], ['old']]);
  await harness.confirm();
  expect([(await harness.runUntilIdle()).unmanaged, harness.listServedIds()]).toEqual([undefined, []]);
});

test('a derived table keeps what it computed from history that has since left its input', async () => {
  const harness = await takeOver({ old: NOON - 5 * DAY });
  harness.specs = linkSpecs([
    ...harness.specs,
    createSpec({ datasource: 'report', from: ['t'], sql: 'SELECT * FROM t' }),
  ]);
  await harness.runUntilIdle();
  await harness.druid.markUnused('t', [harness.druid.segments[0].id]);
  await harness.runUntilIdle(2 * DAY);
  expect([harness.listServedIds(), harness.listServedIds('report')]).toEqual([[], ['old']]);
});

test('adopt --force ends a files_differ hold, and loads nothing again', async () => {
  const harness = await takeOver({ old: START - HOUR, a: START, b: START + HOUR });
  harness.put(START, 'a.json', 'a');
  harness.put(START + HOUR, 'b.json', 'b', 'missing');
  harness.put(NOON, 'c.json', 'c');
  await harness.runUntilIdle();
  await harness.submitRequest('adopt');
  expect(listHoldCodes(await harness.runUntilIdle())).toEqual(['files_differ']);
  await harness.submitRequest('adopt', { force: true });
  expect([(await harness.runUntilIdle()).holds, harness.listServedIds()]).toEqual([[], ['a', 'b', 'c', 'old']]);
});

test('an adopted hour that equals the late rows of other hours takes further ones without a hold', async () => {
  const harness = await takeOver({ late: START + 1000, a: START + HOUR });
  const putLateFile = (name, rows) => harness.s3.put(getPartitionPrefix(START + HOUR) + name, toJsonLines(rows));
  putLateFile('a.json', [
    { id: 'late', time: START + 1000 },
    { id: 'a', time: START + HOUR },
  ]);
  await harness.runUntilIdle();
  await harness.submitRequest('adopt');
  await harness.runUntilIdle();
  putLateFile('b.json', [{ id: 'later', time: START }]);
  expect([(await harness.runUntilIdle(HOUR)).holds, harness.listServedIds()]).toEqual([[], ['a', 'late', 'later']]);
});

test("a rename leaves the earlier job's chunks alone, also one that erase has recorded", async () => {
  const harness = await takeOver({ kept: MIDNIGHT - DAY, first: MIDNIGHT - DAY });
  const city = { type: 'string', optional: true };
  const settings = { source: { startAt: formatTime(START) }, dimensions: { id: 'string', city } };
  harness.specs = [createSpec(settings)];
  harness.put(START, 'a.json', 'a', 'second');
  await harness.runUntilIdle();
  await harness.submitRequest('erase', { where: "id = 'first'" });
  await harness.runUntilIdle();
  const dimensions = { id: 'string', town: { ...city, renamedFrom: 'city' } };
  harness.specs = [createSpec({ ...settings, dimensions })];
  const { id } = await harness.submitRequest('erase', { where: "id = 'second'" });
  await harness.runUntilIdle();
  expect([(await harness.ledger.get('requests', id)).state, harness.listServedIds()]).toEqual(['done', ['a', 'kept']]);
});
