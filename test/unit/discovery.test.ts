import { describe, expect, test } from 'vitest';
import { listPartitions } from '../support/listing.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import { DAY, formatTime, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { FakeS3 } from '../support/fake-s3.ts';
import { ControllerHarness, getPartitionPrefix, toJsonLines, NOON, createSpec } from '../support/controller-harness.ts';

const createHarness = (source = {}) => ControllerHarness.create([createSpec({ source })]);
const listHoldCodes = (status) => status.holds.map(({ code }) => code);

describe('path templates', () => {
  const listed = async (source, keys, range = { start: NOON, end: NOON + HOUR }) => {
    const s3 = new FakeS3({ now: () => 0 }, 2);
    for (const key of keys) s3.put(key, 'x');
    return [...(await listPartitions(s3, createSpec({ source }), range)).values()].flatMap(({ files }) =>
      files.map(({ key }) => key),
    );
  };

  test.each([
    ['e/year={yyyy}/month={MM}/day={dd}/hour={HH}/', 'e/year=2026/month=12/day=10/hour=HH/sub/a'],
    ['{yyyy}{MM}{dd}{HH}', '20261210HH-0001.json'],
    ['e/{dd}-{MM}-{yyyy}/{HH}/', 'e/10-12-2026/HH/a'],
    ['e/region={region}/{type}/{yyyy}/{MM}/{dd}/{HH}/', 'e/region=eu/click/2026/12/10/HH/a'],
    ['e/dt={yyyy}-{MM}-{dd}/t={type}/h={HH}/', 'e/dt=2026-12-10/t=click/h=HH/a'],
    ['e/{yyyy}/{yyyy}{MM}{dd}/{HH}/t={type}/', 'e/2026/20261210/HH/t=a/a'],
  ])('%s finds the files of one hour, and of a month', async (pattern, key) => {
    const keys = ['09', '10', '11', '12', '13', '14'].map((hour) => key.replace('HH', hour));
    expect(await listed({ path: `s3://b/${pattern}` }, keys)).toEqual([keys[3]]);
    expect(await listed({ path: `s3://b/${pattern}` }, keys, { start: NOON - 30 * DAY, end: NOON })).toEqual(
      keys.slice(0, 3),
    );
  });

  test('only data files count, and globs narrow them', async () => {
    const keys = [
      'a.json',
      'sub/b.json',
      'c.csv',
      'tmp/d.json',
      '_SUCCESS',
      '_temporary/0/e.json',
      '.f.json',
      'x_$folder$',
      'dir/',
    ].map((name) => getPartitionPrefix(NOON) + name);
    expect((await listed({}, keys)).sort()).toEqual(keys.slice(0, 4).sort());
    expect(await listed({ include: '*.json', exclude: ['tmp/**'] }, keys)).toEqual(keys.slice(0, 2));
  });

  test('in a zone, one autumn folder holds two hours and a spring one is the next hour', () => {
    const [{ template }] = createSpec({ source: { zone: 'America/Los_Angeles' } }).sources;
    const hours = (key) => Object.values(template.parsePartition(key)).map(formatTime);
    expect(hours('t/2026-11-01/01/a')).toEqual(['2026-11-01T08:00:00Z', '2026-11-01T10:00:00Z']);
    expect(hours('t/2026-03-08/02/a')).toEqual(hours('t/2026-03-08/03/a'));
    expect(template.parsePartition('t/2026-02-30/01/a')).toBeUndefined();
  });
});

describe('readiness', () => {
  test('quiet time starts again with each change', async () => {
    const harness = await createHarness({ ready: { quiet: '20s' } });
    for (const name of ['a', 'b', 'c']) {
      harness.put(NOON, name, name);
      await harness.runPass(15 * SECOND);
    }
    expect(harness.druid.knownTasks.size).toBe(0);
    expect((await harness.runUntilIdle()).recentDeliveries).toMatchObject([{ files: 3 }]);
  });

  test('a marker alone starts nothing, an old one vouches for nothing, and a long wait is a hold', async () => {
    const harness = await createHarness({ ready: { marker: '_SUCCESS' } });
    harness.s3.put(`${getPartitionPrefix(NOON)}_SUCCESS`, '');
    await harness.runUntilIdle();
    // A long upload carries the time at which it began.
    harness.s3.put(`${getPartitionPrefix(NOON)}a`, toJsonLines([{ id: 'a', time: NOON }]), NOON);
    expect(listHoldCodes(await harness.runUntilIdle())).toEqual([]);
    expect(listHoldCodes(await harness.runUntilIdle(HOUR))).toEqual(['not_ready']);
    expect(harness.druid.knownTasks.size).toBe(0);
    harness.s3.put(`${getPartitionPrefix(NOON)}_SUCCESS`, '');
    expect(listHoldCodes(await harness.runUntilIdle(MINUTE))).toEqual([]);
    expect(harness.listServedIds()).toEqual(['a']);
  });

  test('each sub-folder can be ready by itself', async () => {
    const harness = await createHarness({ ready: { marker: '_SUCCESS' } });
    for (const type of ['click', 'view']) harness.put(NOON, `type=${type}/a`, type);
    harness.s3.put(`${getPartitionPrefix(NOON)}type=view/_SUCCESS`, '');
    await harness.runUntilIdle();
    expect(harness.listServedIds()).toEqual(['view']);
  });

  test.each([
    'a\r\nb\n',
    '["a","b"]',
    `{"entries":[{"url":"s3://b/${getPartitionPrefix(NOON)}a"},{"url":"s3://b/${getPartitionPrefix(NOON)}b"}]}`,
  ])('the manifest %j releases its files once all are there', async (text) => {
    const harness = await createHarness({ ready: { manifest: 'manifest' } });
    harness.s3.put(`${getPartitionPrefix(NOON)}manifest`, text);
    for (const name of ['a', 'unlisted']) harness.put(NOON, name, name);
    await harness.runUntilIdle();
    expect(harness.listServedIds()).toEqual([]);
    harness.put(NOON, 'b', 'b');
    expect((await harness.runUntilIdle()).waits).toMatchObject([{ message: expect.stringContaining('unlisted') }]);
    expect(harness.listServedIds()).toEqual(['a', 'b']);
  });
});

describe('what a change means', () => {
  async function loaded(source = {}) {
    const harness = await createHarness({ watch: '10d', ...source });
    for (const name of ['a', 'b']) harness.put(NOON, name, name);
    await harness.runUntilIdle();
    return harness;
  }

  test('new keys load once each, whatever their names and times, and the hour is not read again', async () => {
    const harness = await loaded();
    for (const [name, time] of [
      ['0', harness.time],
      ['c', NOON],
    ])
      harness.s3.put(getPartitionPrefix(NOON) + name, toJsonLines([{ id: name, time: NOON }]), time);
    expect((await harness.runUntilIdle()).recentRuns[0]).toMatchObject({ kind: 'append', files: 2 });
    expect(harness.listServedIds()).toEqual(['0', 'a', 'b', 'c']);
  });

  test('a new ETag is a correction', async () => {
    const harness = await loaded();
    harness.put(NOON, 'a', 'A');
    await harness.runUntilIdle(3 * DAY);
    expect(harness.listServedIds()).toEqual(['A', 'b']);
  });

  test('a young key that goes is a rewrite, after twelve quiet periods', async () => {
    const harness = await loaded();
    harness.remove(NOON, 'a');
    harness.put(NOON, 'c', 'c');
    for (let passes = 0; passes < 11; passes++) await harness.runPass(5 * SECOND);
    expect(harness.druid.knownTasks.size).toBe(1);
    await harness.runUntilIdle();
    expect(harness.listServedIds()).toEqual(['b', 'c']);
  });

  test("Spark's old marker outlives the files that it deletes first", async () => {
    const harness = await createHarness({ ready: { marker: '_SUCCESS' } });
    for (const name of ['a', 'b', '_SUCCESS']) harness.put(NOON, name, name);
    await harness.runUntilIdle();
    harness.remove(NOON, 'a');
    await harness.runUntilIdle(10 * MINUTE);
    expect(harness.listServedIds()).toEqual(['a', 'b']);
  });

  test('an old key that goes has expired: its rows stay, and its chunk cannot be rebuilt', async () => {
    const harness = await loaded({ writes: 'append' });
    harness.remove(NOON, 'a');
    expect(listHoldCodes(await harness.runUntilIdle(2 * DAY))).toEqual([]);
    harness.put(NOON, 'b', 'B');
    expect(listHoldCodes(await harness.runUntilIdle(MINUTE))).toEqual(['sources_gone']);
    expect(harness.listServedIds()).toEqual(['a', 'b']);
    await harness.submitRequest('rebuild', { hour: formatTime(NOON), force: true });
    expect(listHoldCodes(await harness.runUntilIdle())).toEqual([]);
    expect(harness.listServedIds()).toEqual(['B']);
  });

  test('adopt keeps the rows of a chunk that cannot be rebuilt, and lets new files in', async () => {
    const harness = await loaded({ writes: 'append' });
    harness.remove(NOON, 'a');
    await harness.runUntilIdle(2 * DAY);
    harness.put(NOON, 'b', 'B');
    await harness.runUntilIdle(MINUTE);
    await harness.submitRequest('adopt');
    harness.put(NOON, 'c', 'c');
    expect(listHoldCodes(await harness.runUntilIdle(MINUTE))).toEqual([]);
    expect(harness.listServedIds()).toEqual(['a', 'b', 'c']);
  });

  test.each([
    ['append', [], ['a', 'b', 'c']],
    ['overwrite', [], ['b', 'c']],
    [undefined, ['ambiguous_change'], ['a', 'b']],
  ])('an old key gone and a key added later, with writes: %s', async (writes, holds, rows) => {
    const harness = await loaded({ writes });
    harness.remove(NOON, 'a');
    await harness.runUntilIdle(2 * DAY);
    harness.put(NOON, 'c', 'c');
    expect(listHoldCodes(await harness.runUntilIdle(2 * DAY))).toEqual(holds);
    expect(harness.listServedIds()).toEqual(rows);
  });

  test('an empty folder keeps its rows until files return', async () => {
    const harness = await loaded();
    for (const name of ['a', 'b']) harness.remove(NOON, name);
    await harness.runUntilIdle(HOUR);
    expect(harness.listServedIds()).toEqual(['a', 'b']);
    harness.put(NOON, 'c', 'c');
    await harness.runUntilIdle(2 * DAY);
    expect(harness.listServedIds()).toEqual(['c']);
  });

  test('a file that comes a month late is found by the daily listing', async () => {
    const harness = await loaded();
    harness.put(NOON - 30 * DAY, 'late', 'late');
    await harness.runUntilIdle(DAY);
    expect(harness.listServedIds()).toContain('late');
  });

  test("a change of the folders' zone loads nothing again", async () => {
    const harness = await loaded();
    harness.specs = [createSpec({ source: { zone: 'Europe/Berlin' } })];
    await harness.runUntilIdle();
    expect([harness.listServedIds(), harness.druid.knownTasks.size]).toEqual([['a', 'b'], 1]);
  });
});

describe('a multipart upload, whose LastModified is when it began', () => {
  const upload = (harness, hour, name, beganAt) =>
    harness.s3.put(getPartitionPrefix(hour) + name, toJsonLines([{ id: name, time: hour }]), beganAt);

  test('starts the SLA clock at the last listing that lacked it', async () => {
    const harness = await createHarness();
    await harness.runUntilIdle();
    const beganAt = harness.time;
    await harness.runUntilIdle(20 * MINUTE);
    const lastListedAt = harness.time;
    upload(harness, NOON, 'large', beganAt);
    expect(await harness.runUntilIdle()).toMatchObject({
      sla: { met: 1, missed: 0 },
      recentDeliveries: [{ landedAt: formatTime(lastListedAt) }],
    });
  });

  test('still counts the time in which no controller listed', async () => {
    const harness = await createHarness();
    await harness.runUntilIdle();
    upload(harness, NOON, 'large', harness.time);
    harness.restart();
    expect((await harness.runUntilIdle(20 * MINUTE)).sla).toMatchObject({ met: 0, missed: 1 });
  });

  const loseLedger = async (harness) => {
    harness.ledger = harness.services.ledger = await Ledger.open(':memory:');
    harness.restart();
  };

  test.each([NOON, NOON - 35 * DAY])('is loaded after adopt if it completed after the hold (hour %i)', async (hour) => {
    const harness = await createHarness();
    harness.put(hour, 'a.json', 'a');
    await harness.runUntilIdle();
    const beganAt = harness.time;
    await loseLedger(harness);
    expect(listHoldCodes(await harness.runUntilIdle())).toEqual(['unexplained_segments']);
    upload(harness, hour, 'large', beganAt);
    harness.restart();
    await harness.submitRequest('adopt');
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a', 'large']]);
  });

  test('is not mistaken for a file that the spec excluded when the hold was raised', async () => {
    const harness = await createHarness();
    harness.put(NOON, 'a.json', 'a');
    await harness.runUntilIdle();
    await loseLedger(harness);
    harness.specs = [createSpec({ source: { include: '*.csv' } })];
    await harness.runUntilIdle();
    harness.specs = [createSpec()];
    await harness.submitRequest('adopt');
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a']]);
  });
});
