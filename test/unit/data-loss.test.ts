// Mistakes of an operator or a producer, none of which may lose, double or coarsen rows.
import { describe, expect, test } from 'vitest';
import { buildTotalsQuery, compareTotals } from '../../src/compiler/totals.ts';
import { DAY, formatTime, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { ObjectRefusedError } from '../../src/s3/object-store.ts';
import {
  ControllerHarness,
  getPartitionPrefix,
  toJsonLines,
  linkSpecs,
  NOON,
  createSpec,
} from '../support/controller-harness.ts';

const COUNTED = { metrics: { n: 'count' } };
const DAY_TIER = [{ after: '7d', granularity: 'day' }];

const listHoldCodes = (status) => status.holds.map(({ code }) => code);

/** Each served row as `id@minutes after NOON`. */
function listRows(harness, datasource = 't') {
  return harness.druid
    .listRows(datasource, 'loaded')
    .map(({ id, stored }) => `${id}@${(stored - NOON) / MINUTE}`)
    .sort();
}

function putRows(harness, datasource, hour, name, ids, time = hour) {
  harness.s3.put(getPartitionPrefix(hour, datasource) + name, toJsonLines(ids.map((id) => ({ id, time }))));
}

async function passUntil(harness, isDone) {
  for (let passCount = 0; !(await isDone()); passCount++) {
    expect(passCount).toBeLessThan(100);
    await harness.runPass(2 * SECOND);
  }
}

describe('a derived table whose input has aged', () => {
  async function createHarness(tiers) {
    const harness = await ControllerHarness.create(
      linkSpecs([
        createSpec({ datasource: 'report', from: ['t', 'names'], sql: 'SELECT * FROM t, names' }),
        createSpec({ ...COUNTED, dimensions: { id: 'string', k: { type: 'string', optional: true } }, tiers }),
        createSpec({ datasource: 'names', source: { snapshot: true } }),
      ]),
    );
    harness.put(NOON, 'a.json', 'a');
    putRows(harness, 'names', NOON, 'a.json', ['name'], 0);
    await harness.runUntilIdle();
    await harness.runUntilIdle(10 * DAY);
    expect(listRows(harness, 'report')).toEqual(['a@0']);
    return harness;
  }

  test('keeps its rows when a joined snapshot changes, until a forced rebuild gives up their hours', async () => {
    const harness = await createHarness(DAY_TIER);
    putRows(harness, 'names', NOON + 10 * DAY, 'a.json', ['other'], 0);
    expect((await harness.runUntilIdle()).holds).toMatchObject([
      { code: 'sources_gone', message: expect.stringContaining('t now has only day rows') },
    ]);
    expect(listRows(harness, 'report')).toEqual(['a@0']);

    const day = { from: formatTime(NOON - 12 * HOUR), to: formatTime(NOON + 12 * HOUR) };
    await harness.submitRequest('rebuild', { datasource: 'report', ...day, force: true });
    expect([listHoldCodes(await harness.runUntilIdle()), listRows(harness, 'report')]).toEqual([[], ['a@-720']]);
  });

  test('is not computed without a dropped dimension when a late row comes', async () => {
    const harness = await createHarness([{ after: '7d', drop: ['k'] }]);
    harness.put(NOON, 'late.json', 'late');
    await harness.submitRequest('trigger', { hour: formatTime(NOON) });
    expect([listHoldCodes(await harness.runUntilIdle()), listRows(harness, 'report')]).toEqual([
      ['sources_gone'],
      ['a@0'],
    ]);
  });

  test('is computed again where only the size of the chunks changed', async () => {
    const harness = await createHarness([{ after: '7d', chunk: 'day' }]);
    harness.put(NOON, 'late.json', 'late');
    await harness.submitRequest('trigger', { hour: formatTime(NOON) });
    expect([listHoldCodes(await harness.runUntilIdle()), listRows(harness, 'report')]).toEqual([[], ['a@0', 'late@0']]);
  });
});

describe('a snapshot', () => {
  const createHarness = () =>
    ControllerHarness.create([createSpec({ source: { snapshot: true, ready: { marker: '_SUCCESS' } } })]);
  const putSnapshot = (harness, hour, ...ids) => {
    harness.put(hour, 'a.json', ...ids);
    harness.s3.put(`${getPartitionPrefix(hour)}_SUCCESS`, '');
  };

  test('in a folder dated next year is held, blocks no later one, and leaves no trace when deleted', async () => {
    const harness = await createHarness();
    putSnapshot(harness, NOON - HOUR, 'first');
    putSnapshot(harness, NOON + 365 * DAY, 'future');
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([
      ['snapshot_in_future'],
      ['first'],
    ]);
    putSnapshot(harness, NOON, 'second');
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([
      ['snapshot_in_future'],
      ['second'],
    ]);
    harness.remove(NOON + 365 * DAY, 'a.json');
    expect([listHoldCodes(await harness.runUntilIdle(2 * MINUTE)), harness.listServedIds()]).toEqual([[], ['second']]);
  });

  test('is compared with the rows in Druid after a lost ledger', async () => {
    const harness = await createHarness();
    putSnapshot(harness, NOON - HOUR, ...'abcdef');
    await harness.runUntilIdle();
    await harness.loseLedger();
    await harness.runUntilIdle();
    await harness.submitRequest('adopt');
    await harness.runUntilIdle();
    putSnapshot(harness, NOON, 'x');
    await harness.runUntilIdle();
    await harness.submitRequest('rebuild');
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([
      ['snapshot_shrank'],
      [...'abcdef'],
    ]);
  });
});

describe('two controllers with separate ledgers', () => {
  async function createPair() {
    const [first, second] = [await ControllerHarness.create(), await ControllerHarness.create()];
    const createId = second.services.newId;
    Object.assign(second.services, { druid: first.druid, store: first.s3, newId: () => `z${createId()}` });
    second.restart();
    const pass = async () => {
      for (const harness of [first, second]) await harness.runPass(2 * SECOND);
    };
    const settle = async () => {
      for (let passCount = 0; passCount < 20; passCount++) {
        await pass();
        first.druid.runToCompletion();
      }
    };
    return { first, second, pass, settle };
  }

  test('both append at once: one repairs the tie, and the other holds until confirm hands the table over', async () => {
    const { first, second, pass, settle } = await createPair();
    // The second submission arrives while the first is still on its way, so that neither check sees the other.
    const submit = first.druid.submitTask.bind(first.druid);
    const inTransit = [];
    first.druid.submitTask = async (task) => (inTransit.push(task), { result: 'accepted' });
    first.put(NOON, 'a.json', 'a');
    for (const harness of [first, second]) await harness.submitRequest('trigger', { hour: formatTime(NOON) });
    await pass();
    expect(inTransit).toHaveLength(2);
    first.druid.submitTask = submit;
    for (const task of inTransit) await submit(task);
    await settle();
    first.put(NOON - HOUR, 'b.json', 'b');
    await settle();
    expect([first.listServedIds(), listHoldCodes(await first.getStatus())]).toEqual([['a', 'b'], []]);
    expect(listHoldCodes(await second.getStatus())).toContain('other_ledger');

    await second.confirm();
    await second.submitRequest('rebuild', { from: formatTime(NOON - HOUR), to: formatTime(NOON + HOUR) });
    await settle();
    first.put(NOON + HOUR, 'c.json', 'c');
    await settle();
    expect([first.listServedIds(), listHoldCodes(await second.getStatus())]).toEqual([['a', 'b', 'c'], []]);
    expect(listHoldCodes(await first.getStatus())).toContain('other_ledger');
  });

  test('are not what the tasks of a lost ledger are taken for', async () => {
    const harness = await ControllerHarness.create();
    harness.put(NOON - HOUR, 'a.json', 'a');
    await harness.runUntilIdle();
    await harness.loseLedger();
    harness.put(NOON, 'b.json', 'b');
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([
      ['unexplained_segments'],
      ['a', 'b'],
    ]);
  });
});

test.each(['rebuild', 'adopt'])(
  'the files of an hour that was adopted from a stream wait for %s',
  async (operation) => {
    const harness = await ControllerHarness.create();
    harness.put(NOON, 'streamed', 'a');
    await harness.runUntilIdle();
    harness.remove(NOON, 'streamed');
    await harness.loseLedger();
    await harness.runUntilIdle();
    await harness.submitRequest('adopt');
    await harness.runUntilIdle();
    harness.put(NOON, 'a.json', 'a');
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([['adopted_chunk'], ['a']]);
    await harness.submitRequest(operation, { hour: formatTime(NOON) });
    expect([(await harness.runUntilIdle()).state, harness.listServedIds()]).toEqual(['queryable', ['a']]);
  },
);

describe("the host's clock", () => {
  const spec = createSpec({ ...COUNTED, tiers: DAY_TIER, retention: { drop: '100d', kill: '1d' } });

  test('jumps a year ahead: nothing ages, and files still load', async () => {
    const harness = await ControllerHarness.create([spec]);
    harness.put(NOON, 'a.json', 'a');
    await harness.runUntilIdle();
    harness.skewHostClock(365 * DAY);
    await harness.runUntilIdle();
    harness.put(NOON, 'b.json', 'b');
    expect((await harness.runUntilIdle()).notices).toMatchObject([
      { message: expect.stringContaining("clock and Druid's") },
    ]);
    expect(listRows(harness)).toEqual(['a@0', 'b@0']);
  });

  test.each([HOUR, 365 * DAY])('steps back by %i ms: waiting and new files load', async (stepMs) => {
    const harness = await ControllerHarness.create([spec]);
    await harness.runUntilIdle();
    harness.put(NOON, 'a.json', 'a');
    await harness.runPass(6 * SECOND);
    harness.skewHostClock(-stepMs);
    await harness.runUntilIdle();
    harness.put(NOON, 'b.json', 'b');
    await harness.runUntilIdle();
    expect(listRows(harness)).toEqual(['a@0', 'b@0']);
  });
});

describe('an edit of the spec', () => {
  test('that lengthens retention loads the files that were skipped, and no others again', async () => {
    const harness = await ControllerHarness.create([createSpec({ retention: { drop: '4d' } })]);
    const spanning = [NOON - 2 * DAY, NOON - 6 * DAY].map((time, index) => ({ id: `span${index}`, time }));
    harness.s3.put(`${getPartitionPrefix(NOON - 2 * DAY)}span.json`, toJsonLines(spanning));
    const old = [NOON - 10 * DAY, NOON - 11 * DAY].map((time, index) => ({ id: `old${index}`, time }));
    harness.s3.put(`${getPartitionPrefix(NOON - 10 * DAY)}old.json`, toJsonLines(old));
    await harness.runUntilIdle();
    expect(harness.listServedIds()).toEqual(['span0']);
    harness.specs = [createSpec({ retention: { drop: '400d' } })];
    await harness.runUntilIdle();
    expect(harness.listServedIds()).toEqual(['old0', 'old1', 'span0', 'span1']);
  });

  test('that lengthens retention applies at once, also while another part of it waits for confirm', async () => {
    const harness = await ControllerHarness.create([createSpec({ ...COUNTED, retention: { drop: '4d' } })]);
    harness.put(NOON, 'a.json', 'a');
    await harness.runUntilIdle();
    harness.specs = [createSpec({ ...COUNTED, retention: { drop: '400d' }, tiers: DAY_TIER })];
    expect([listHoldCodes(await harness.runUntilIdle(10 * DAY)), listRows(harness)]).toEqual([
      ['spec_change'],
      ['a@0'],
    ]);
  });

  test("of source.zone, with '{hour}' as the time, loses no row when one file is corrected", async () => {
    const specIn = (zone) => createSpec({ time: { column: '{hour}' }, source: { zone } });
    const harness = await ControllerHarness.create([specIn('UTC')]);
    for (const id of ['a', 'b']) harness.put(NOON, `${id}.json`, id);
    await harness.runUntilIdle();
    harness.specs = [specIn('Europe/Berlin')];
    harness.put(NOON, 'a.json', 'A');
    expect([listHoldCodes(await harness.runUntilIdle()), listRows(harness)]).toEqual([[], ['A@-60', 'b@-60']]);
  });

  test('of granularity coarsens earlier rows only after confirm, through appends and compaction too', async () => {
    const harness = await ControllerHarness.create([createSpec({ ...COUNTED, granularity: 'minute' })]);
    for (const id of ['a', 'b']) putRows(harness, 't', NOON, `${id}.json`, [id], NOON + 5 * MINUTE);
    await harness.runUntilIdle();
    harness.specs = [createSpec({ ...COUNTED, granularity: 'hour' })];
    putRows(harness, 't', NOON, 'c.json', ['c'], NOON + 5 * MINUTE);
    await harness.runUntilIdle();
    expect((await harness.runUntilIdle(3 * HOUR)).chunks).toMatchObject([{ segments: 1 }]);
    putRows(harness, 't', NOON, 'a.json', ['A'], NOON + 5 * MINUTE);
    const status = await harness.runUntilIdle(MINUTE);
    expect([listHoldCodes(status), listRows(harness)]).toEqual([['spec_change'], ['a@5', 'b@5', 'c@0']]);
    await harness.confirm();
    expect([listHoldCodes(await harness.runUntilIdle()), listRows(harness)]).toEqual([[], ['A@0', 'b@0', 'c@0']]);
  });

  test('that removes a tier abandons its run that waits to retry', async () => {
    const harness = await ControllerHarness.create([createSpec({ ...COUNTED, tiers: DAY_TIER })]);
    harness.put(NOON, 'a.json', 'a');
    await harness.runUntilIdle();
    harness.druid.injectFault = () => 'WorkerFailed';
    await harness.runPass(10 * DAY);
    await passUntil(
      harness,
      async () => (harness.druid.runToCompletion(), (await harness.getStatus()).runs[0]?.state === 'queued'),
    );
    harness.druid.injectFault = () => undefined;
    harness.specs = [createSpec(COUNTED)];
    expect((await harness.runUntilIdle()).recentRuns[0]).toMatchObject({ kind: 'tier', state: 'abandoned' });
    expect(listRows(harness)).toEqual(['a@0']);
  });

  test('after the plan was shown is not accepted by its confirmation', async () => {
    const harness = await ControllerHarness.create();
    harness.put(NOON, 'a.json', 'a');
    await harness.runUntilIdle();
    harness.specs = [createSpec({ retention: { drop: '400d' } })];
    await harness.runUntilIdle();
    const { id } = await harness.confirm();
    harness.specs = [createSpec({ retention: { drop: '4d' } })];
    expect([listHoldCodes(await harness.runUntilIdle(10 * DAY)), harness.listServedIds()]).toEqual([
      ['spec_change'],
      ['a'],
    ]);
    expect(await harness.ledger.get('requests', id)).toMatchObject({ state: 'failed' });
  });
});

test('a file that changes as its task begins, and changes back, has its own rows before the trigger answers', async () => {
  const hour = NOON - 5 * DAY;
  const harness = await ControllerHarness.create();
  await harness.runUntilIdle();
  harness.put(hour, 'a.json', 'A');
  const { id } = await harness.submitRequest('trigger', { hour: formatTime(hour) });
  await passUntil(harness, () => harness.druid.active.length > 0);
  harness.put(hour, 'a.json', 'B');
  const [task] = harness.druid.active;
  while (!task.rows) harness.druid.advanceTask(task);
  harness.put(hour, 'a.json', 'A');
  await passUntil(
    harness,
    async () => (harness.druid.runToCompletion(), (await harness.ledger.get('requests', id)).closedAt),
  );
  expect(harness.listServedIds()).toEqual(['A']);
});

describe('a hold clears by itself', () => {
  test('when a held file older than source.watch is repaired', async () => {
    const harness = await ControllerHarness.create();
    putRows(harness, 't', NOON - 20 * DAY, 'a.json', ['a'], NaN);
    expect(listHoldCodes(await harness.runUntilIdle())).toEqual(['bad_rows']);
    harness.put(NOON - 20 * DAY, 'a.json', 'a');
    expect([listHoldCodes(await harness.runUntilIdle(MINUTE)), harness.listServedIds()]).toEqual([[], ['a']]);
  });

  test.each([
    ['s3', 'read', () => Promise.reject(new ObjectRefusedError('AccessDenied: no')), 'file_refused'],
    [
      'druid',
      'submitTask',
      async () => ({ result: 'refused', fault: { code: 'StatementRefused', message: '403 Forbidden: no' } }),
      'statement_refused',
    ],
  ])('when %s authorizes the call again', async (service, method, refuse, code) => {
    const harness = await ControllerHarness.create();
    harness[service][method] = refuse;
    harness.put(NOON, 'a.json', 'a');
    expect(listHoldCodes(await harness.runUntilIdle())).toEqual([code]);
    delete harness[service][method];
    expect([listHoldCodes(await harness.runUntilIdle(MINUTE)), harness.listServedIds()]).toEqual([[], ['a']]);
  });
});

test('sums that cancel out may differ by the rounding of their terms, and by no more', () => {
  const { aggregators: names } = buildTotalsQuery({
    rollup: false,
    columns: [{ name: 'v', type: 'DOUBLE', multiValue: false }],
  });
  const terms = [1e12, 0.1, -1e12, 0.2];
  const aggregate = (values) =>
    Object.fromEntries(
      names.flatMap(({ type, name }) => {
        const results = {
          count: values.length,
          doubleSum: values.reduce((a, b) => a + b),
          doubleMin: Math.min(...values),
          doubleMax: Math.max(...values),
        };
        return name ? [[name, results[type]]] : [];
      }),
    );
  expect(compareTotals(aggregate(terms), aggregate([1e12, -1e12, 0.1, 0.2]))).toEqual([]);
  expect(compareTotals(aggregate(terms), aggregate([1e12, -1e12, 0.1, 0]))).toHaveLength(1);
});

test('the daily audit fetches history in parts, and forgets superseded segments that nothing will kill', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { startAt: '2025-01-01' } })]);
  for (const dayCount of [0, 200, 400]) harness.put(NOON - dayCount * DAY, 'a.json', 'a');
  await harness.runUntilIdle();
  harness.put(NOON, 'a.json', 'A');
  await harness.runUntilIdle();
  expect(await harness.ledger.listOpen('superseded')).toHaveLength(1);
  const usedSegments = harness.druid.listUsedSegments.bind(harness.druid);
  const answers = [];
  harness.druid.listUsedSegments = async (...args) => (answers.push(await usedSegments(...args)), answers.at(-1));
  await harness.runUntilIdle(31 * DAY);
  expect(answers.map(({ length }) => length).filter(Boolean)).toEqual([1, 1, 1]);
  expect(await harness.ledger.listOpen('superseded')).toEqual([]);
});

test('a trigger for an hour whose segments someone marked unused is held', async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  await harness.druid.markUnused('t', [harness.druid.segments[0].id]);
  const { id } = await harness.submitRequest('trigger', { hour: formatTime(NOON) });
  await harness.runUntilIdle();
  expect(await harness.ledger.get('requests', id)).toMatchObject({
    state: 'held',
    reasons: [{ code: 'segments_missing' }],
  });
});

test('rejects are stored once, also when the ledger does not know of them', async () => {
  const harness = await ControllerHarness.create([createSpec({ badRows: { max: 1 } })]);
  const rows = [NOON, NaN].map((time, index) => ({ id: `row${index}`, time }));
  harness.s3.put(`${getPartitionPrefix(NOON)}a.json`, toJsonLines(rows));
  await harness.runUntilIdle();
  await harness.loseLedger();
  await harness.runUntilIdle();
  await harness.submitRequest('rebuild', { hour: formatTime(NOON) });
  expect(listHoldCodes(await harness.runUntilIdle())).toEqual([]);
  expect([harness.listServedIds(), harness.listServedIds('t_rejects')]).toEqual([['row0'], ['row1']]);
});

test("with '{loadTime}' as the time, a rebuild in a later hour keeps each row once", async () => {
  const harness = await ControllerHarness.create([createSpec({ time: { column: '{loadTime}' } })]);
  for (const id of ['a', 'b']) harness.put(NOON, `${id}.json`, id);
  await harness.runUntilIdle();
  await harness.runUntilIdle(3 * HOUR);
  await harness.submitRequest('rebuild', { hour: formatTime(NOON) });
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a', 'b']]);
  harness.put(NOON, 'a.json', 'A');
  await harness.submitRequest('trigger', { hour: formatTime(NOON) });
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['A', 'b']]);
});

test('an edit of granularity still waits for confirm after Druid has merged old and new chunks', async () => {
  const harness = await ControllerHarness.create([createSpec({ ...COUNTED, granularity: 'minute' })]);
  putRows(harness, 't', NOON, 'a.json', ['a'], NOON + 5 * MINUTE);
  await harness.runUntilIdle();
  harness.specs = [createSpec({ ...COUNTED, granularity: 'hour' })];
  harness.put(NOON - HOUR, 'b.json', 'b');
  await harness.runUntilIdle();
  harness.druid.compact('t', { start: NOON - 12 * HOUR, end: NOON + 12 * HOUR });
  harness.put(NOON - HOUR, 'b.json', 'B');
  expect([listHoldCodes(await harness.runUntilIdle()), listRows(harness)]).toEqual([['spec_change'], ['a@5', 'b@-60']]);
});

test('a chunk that a failed task may have written is not emptied while its file is outside source.path', async () => {
  const createPathSpec = (prefix) => createSpec({ source: { path: `s3://b/${prefix}/{yyyy}-{MM}-{dd}/{HH}/` } });
  const harness = await ControllerHarness.create([createPathSpec('t')]);
  for (const prefix of ['t', 'copy']) putRows(harness, prefix, NOON, 'a.json', ['a']);
  await passUntil(harness, () => harness.druid.active.length > 0);
  harness.druid.runToCompletion();
  harness.druid.knownTasks.clear();
  const rowCounts = new Set();
  harness.druid.onChange = () => rowCounts.add(harness.druid.listRows('t', 'used').length);
  await harness.submitRequest('pause');
  await harness.runUntilIdle();
  harness.specs = [createPathSpec('copy')];
  await harness.submitRequest('resume');
  expect(listHoldCodes(await harness.runUntilIdle())).toContain('source_moved');
  await harness.confirm();
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds(), [...rowCounts]]).toEqual([
    [],
    ['a'],
    [1],
  ]);
});

test('a drop is checked though Druid has retired one of its segments meanwhile', async () => {
  const harness = await ControllerHarness.create([createSpec({ retention: { drop: '4d' } })]);
  for (const hour of [NOON - HOUR, NOON]) harness.put(hour, 'a.json', `${(hour - NOON) / HOUR}`);
  await harness.runUntilIdle();
  await harness.runPass(10 * DAY);
  await passUntil(harness, async () => (await harness.getStatus()).runs.length > 0);
  harness.druid.compact('t', { start: NOON, end: NOON + HOUR });
  harness.druid.runToCompletion();
  harness.specs = [createSpec({ retention: { drop: '400d' } })];
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(['-1', '0']);
});

test('the command of an ambiguous_change hold clears it, also if the deleted file had late rows', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { writes: 'overwrite', watch: '9d' } })]);
  const rows = [NOON, NOON - HOUR].map((time, index) => ({ id: `row${index}`, time }));
  for (const name of ['original', 'merged']) {
    harness.s3.put(getPartitionPrefix(NOON) + name, toJsonLines(rows));
    await harness.runUntilIdle(MINUTE);
    await harness.runUntilIdle(3 * DAY);
  }
  harness.remove(NOON, 'original');
  const [, from, to] = /--from (\S+) --to (\S+) --force/.exec((await harness.runUntilIdle(MINUTE)).holds[0].message);
  await harness.submitRequest('rebuild', { from, to, force: true });
  await harness.runUntilIdle();
  expect([listHoldCodes(await harness.runUntilIdle(MINUTE)), harness.listServedIds()]).toEqual([[], ['row0', 'row1']]);
});

test('a rebuild that would empty an expired chunk is abandoned when retention is lengthened', async () => {
  const harness = await ControllerHarness.create([createSpec({ retention: { drop: '4d' } })]);
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  harness.time += 10 * DAY;
  await harness.submitRequest('rebuild', { hour: formatTime(NOON) });
  await passUntil(harness, async () => (await harness.getStatus()).runs.length > 0);
  harness.specs = [createSpec({ retention: { drop: '400d' } })];
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(['a']);
});

test("another ledger's append during a slow listing is not taken for the task's own", async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON, 'a.json', 'a');
  await passUntil(harness, () => harness.druid.active.length > 0);
  harness.druid.runToCompletion();
  const [task] = harness.druid.knownTasks.values();
  const listUsedSegments = harness.druid.listUsedSegments.bind(harness.druid);
  harness.druid.listUsedSegments = async (...args) => {
    const payload = { ...task, id: 'sluice_t_other_o0xzz', rows: undefined };
    await harness.druid.submitTask({ engine: 'msq', payload });
    harness.druid.runToCompletion();
    return listUsedSegments(...args);
  };
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(['a']);
});
