import { describe, expect, test } from 'vitest';
import { DAY, formatTime, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { ControllerHarness, createSpec, linkSpecs, NOON } from '../support/controller-harness.ts';

/** `report` has the rows `a` and `b` of its input `t`, which has each in a segment of its own. */
async function createTables(inputChanges = {}) {
  const harness = await ControllerHarness.create(
    linkSpecs([
      createSpec({ datasource: 'report', from: ['t'], sql: 'SELECT * FROM t' }),
      createSpec({ metrics: { n: 'count' }, compact: 'off', ...inputChanges }),
    ]),
  );
  for (const id of ['a', 'b']) {
    harness.put(NOON, `${id}.json`, id);
    await harness.runUntilIdle();
  }
  return harness;
}

test('an input is not dropped under a task that has yet to read it', async () => {
  const harness = await createTables({ retention: { drop: '1d' } });
  harness.time = NOON + HOUR + DAY - 30 * SECOND;
  await harness.submitRequest('rebuild', { datasource: 'report', hour: formatTime(NOON) });
  while (harness.druid.active.length === 0) await harness.runPass();
  for (let passCount = 0; passCount < 10; passCount++) await harness.runPass(10 * SECOND);
  await harness.runUntilIdle();
  expect([harness.listServedIds(), harness.listServedIds('report')]).toEqual([[], ['a', 'b']]);
});

test("rows stay when one of the input's segments was marked unused", async () => {
  const harness = await createTables();
  await harness.druid.markUnused('t', [harness.druid.segments[0].id]);
  await harness.submitRequest('rebuild', { datasource: 'report', hour: formatTime(NOON) });
  expect([(await harness.runUntilIdle()).holds[0].code, harness.listServedIds('report')]).toEqual([
    'sources_gone',
    ['a', 'b'],
  ]);
});

test('after a lost ledger, rows that an input has moved to the start of their day are not computed twice', async () => {
  const harness = await createTables({ tiers: [{ after: '2d', granularity: 'day' }] });
  await harness.runUntilIdle(5 * DAY);
  await harness.loseLedger();
  await harness.runUntilIdle();
  await harness.submitRequest('adopt');
  await harness.runUntilIdle();
  expect(harness.listServedIds('report')).toEqual(['a', 'b']);
});

test('rows keep their detail when a late file is appended to an aged input whose tier was removed', async () => {
  const dimensions = { id: 'string', k: { type: 'string', optional: true } };
  const harness = await createTables({ dimensions, tiers: [{ after: '2d', drop: ['k'] }] });
  await harness.runUntilIdle(5 * DAY);
  harness.specs = linkSpecs([harness.specs[0], createSpec({ metrics: { n: 'count' }, dimensions })]);
  harness.put(NOON, 'late.json', 'late');
  await harness.submitRequest('trigger', { hour: formatTime(NOON) });
  await harness.runUntilIdle();
  expect((await harness.runUntilIdle(2 * HOUR)).holds).toMatchObject([{ code: 'sources_gone' }]);
  expect(harness.listServedIds('report')).toEqual(['a', 'b']);
});

describe.each([
  { granularity: 'day' },
  { granularity: 'day', chunk: 'month' },
  { granularity: 'day', chunk: 'week' },
  { granularity: 'week' },
  { granularity: 'day', chunk: 'month', zone: 'Europe/Berlin' },
])('an input that ages to %j', (tier) => {
  const IDS = ['a', 'b', 'c'];
  const HOURS = [NOON - 8 * DAY, NOON - DAY, NOON];
  const input = createSpec({
    metrics: { n: 'count' },
    tiers: [{ after: '2d', ...tier }],
  });
  const addReport = (harness, changes = {}) =>
    (harness.specs = linkSpecs([
      createSpec({ datasource: 'report', from: ['t'], sql: 'SELECT * FROM t', ...changes }),
      input,
    ]));

  /** Loads the input in hours, before any tier is due. */
  async function loadInput() {
    const harness = await ControllerHarness.create([createSpec({ metrics: { n: 'count' } })]);
    for (const [index, hour] of HOURS.entries()) harness.put(hour, 'f.json', IDS[index]);
    await harness.runUntilIdle();
    return harness;
  }

  async function ageInput(harness) {
    await harness.runUntilIdle();
    await harness.confirm(harness.specs.length - 1);
    await harness.runUntilIdle(40 * DAY);
    expect([...(await harness.ledger.countChunksByGranularity('t')).keys()]).toEqual([tier.granularity]);
  }

  async function expectAllRows(harness) {
    await harness.runUntilIdle();
    const { holds } = await harness.runUntilIdle(2 * DAY);
    expect([holds, harness.listServedIds('report')]).toEqual([[], IDS]);
  }

  test.each([{}, { chunk: 'day' }])('gives all its rows to a later derived table with %j', async (changes) => {
    const harness = await loadInput();
    harness.specs = [input];
    await ageInput(harness);
    addReport(harness, changes);
    await expectAllRows(harness);
  });

  test.each([{}, { chunk: 'day' }])('gives all its rows to hours that waited meanwhile, with %j', async (changes) => {
    const harness = await loadInput();
    addReport(harness, changes);
    await harness.submitRequest('pause', { datasource: 'report' });
    await ageInput(harness);
    await harness.submitRequest('resume', { datasource: 'report' });
    await expectAllRows(harness);
  });

  test('changes no computed hour, and gives all its rows to a forced rebuild', async () => {
    const harness = await loadInput();
    addReport(harness);
    await harness.submitRequest('pause');
    await expectAllRows(harness);
    const runs = await harness.ledger.listLatest('runs', 'report', 100);
    await harness.submitRequest('resume');
    await ageInput(harness);
    await expectAllRows(harness);
    expect(runs).toEqual(expect.arrayContaining(await harness.ledger.listLatest('runs', 'report', 100)));

    const [from, to] = [NOON - 20 * DAY, NOON + 10 * DAY].map(formatTime);
    const { id } = await harness.submitRequest('rebuild', { datasource: 'report', from, to, force: true });
    await harness.runUntilIdle();
    expect([(await harness.ledger.get('requests', id)).state, harness.listServedIds('report')]).toEqual([
      'queryable',
      IDS,
    ]);
  });
});

test('an hour whose rows move into one that was computed as empty is held, and not left empty', async () => {
  const harness = await createTables({ tiers: [{ after: '6d', granularity: 'day' }] });
  const dayStart = NOON - 36 * HOUR;
  harness.put(dayStart, 'c.json', 'c');
  await harness.runUntilIdle(DAY);
  await harness.submitRequest('erase', { datasource: 'report', where: "id = 'c'" });
  await harness.runUntilIdle();
  await harness.submitRequest('pause', { datasource: 'report' });
  harness.put(NOON - DAY, 'd.json', 'd');
  await harness.runUntilIdle(DAY);
  await harness.runUntilIdle(8 * DAY);
  await harness.submitRequest('resume', { datasource: 'report' });
  expect((await harness.runUntilIdle()).holds).toMatchObject([{ code: 'sources_gone' }]);
});

test('a second tier of the input changes no hour that was computed from the first', async () => {
  const tiers = [
    { after: '2d', granularity: 'day' },
    { after: '60d', granularity: 'month' },
  ];
  const input = createSpec({ metrics: { n: 'count' }, tiers });
  const harness = await ControllerHarness.create([input]);
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  await harness.runUntilIdle(5 * DAY);
  harness.specs = linkSpecs([createSpec({ datasource: 'report', from: ['t'], sql: 'SELECT * FROM t' }), input]);
  await harness.runUntilIdle();
  const { holds } = await harness.runUntilIdle(100 * DAY);
  expect([...(await harness.ledger.countChunksByGranularity('t')).keys()]).toEqual(['month']);
  expect([holds, harness.listServedIds('report')]).toEqual([[], ['a']]);
});

test('an append that Druid compacts before it is recorded is a change of the input', async () => {
  const harness = await createTables();
  harness.put(NOON, 'c.json', 'c');
  while (harness.druid.active.length === 0) await harness.runPass();
  harness.druid.runToCompletion();
  harness.druid.compact('t', { start: NOON, end: NOON + HOUR });
  harness.druid.runToCompletion();
  await harness.runUntilIdle();
  expect(harness.listServedIds('report')).toEqual(['a', 'b', 'c']);
});

test("a forced rebuild of a day's first hour waits for the other hours whose rows it would repeat", async () => {
  const harness = await createTables({ tiers: [{ after: '2d', granularity: 'day' }] });
  const [from, to] = [NOON - 12 * HOUR, NOON + 12 * HOUR].map(formatTime);
  harness.put(NOON - 12 * HOUR, 'c.json', 'c');
  await harness.runUntilIdle(MINUTE);
  await harness.runUntilIdle(5 * DAY);
  await harness.submitRequest('rebuild', { datasource: 'report', hour: from, force: true });
  expect((await harness.runUntilIdle()).holds[0].message).toContain(`--from ${from} --to ${to} --force`);
  await harness.submitRequest('rebuild', { datasource: 'report', from, to, force: true });
  expect([(await harness.runUntilIdle()).holds, harness.listServedIds('report')]).toEqual([[], ['a', 'b', 'c']]);
});

test('rows stay when a rebuild empties an input chunk that has expired', async () => {
  const harness = await createTables({ retention: { drop: '4d' } });
  harness.time += 10 * DAY;
  await harness.submitRequest('rebuild', { hour: formatTime(NOON) });
  await harness.runUntilIdle();
  expect([harness.listServedIds(), harness.listServedIds('report')]).toEqual([[], ['a', 'b']]);
});
