import { expect, test } from 'vitest';
import { DAY, HOUR, MINUTE } from '../../src/model/time.ts';
import { findTemplateProblem, PathTemplate } from '../../src/spec/template.ts';
import { readHours } from '../../src/status/history.ts';
import { ControllerHarness, createSpec, NOON, toJsonLines } from '../support/controller-harness.ts';

const createHarness = (path, options = {}, source = {}) =>
  ControllerHarness.create([createSpec({ source: { path: `s3://b/t/${path}`, ...source } })], options);
const putRow = (harness, key, id, time = NOON, modifiedAt?) =>
  harness.s3.put(`t/${key}`, toJsonLines([{ id, time }]), modifiedAt);

test.each([
  ['{yyyy}/{mm}/{dd}/', /lacks \{MM\}/],
  ['{YYYY}/', /letter case/],
  ['{yyyy}/{MM}/{dd}/{mm}/', /lacks \{HH\}/],
  ['exports', /must end with \//],
])('the path %s is refused', (path, cause) => expect(findTemplateProblem(`s3://b/${path}`)).toMatch(cause));

test('beside a date, {mm} and {epoch} are the captures that they always were', () => {
  const match = new PathTemplate('s3://b/{yyyy}/{MM}/{dd}/{HH}/{mm}/{epoch}/', 'UTC').match('2026/12/10/12/any/run7/a');
  expect(match).toMatchObject({
    sourcePartition: { start: NOON, end: NOON + HOUR },
    captures: { mm: 'any', epoch: 'run7' },
  });
});

test('a day-first path is swept without listing its history', async () => {
  const harness = await createHarness('{dd}-{MM}-{yyyy}/{HH}/');
  putRow(harness, '02-11-2026/12/a', 'old', NOON - 38 * DAY);
  await harness.runUntilIdle();
  const { list } = harness.s3;
  const prefixes = [];
  harness.s3.list = (query) => (prefixes.push(query.prefix), list.call(harness.s3, query));
  putRow(harness, '09-12-2026/20/a', 'swept', NOON - 16 * HOUR);
  await harness.runUntilIdle(2 * MINUTE);
  expect(harness.listServedIds()).toEqual(['old', 'swept']);
  expect(prefixes.filter((prefix) => !/^t\/(09|10|11)-12-2026\//.test(prefix))).toEqual([]);
});

test("the first file of a day delivers no later hour, and the next day's does", async () => {
  const harness = await createHarness('dt={yyyy}-{MM}-{dd}/');
  const getState = async (hour) =>
    (await readHours(harness.ledger, harness.specs[0], { start: hour, end: hour + HOUR })).state;
  putRow(harness, 'dt=2026-12-10/a', 'a', NOON - HOUR);
  await harness.runUntilIdle();
  expect([await getState(NOON - HOUR), await getState(NOON + 5 * HOUR)]).toEqual(['queryable', 'waiting']);
  harness.time += DAY;
  putRow(harness, 'dt=2026-12-11/a', 'b', NOON + DAY);
  await harness.runUntilIdle();
  expect(await getState(NOON + 5 * HOUR)).toBe('queryable');
});

test.each([
  ['keys that sort by arrival', {}],
  ['S3 events', { events: { queue: 'http://127.0.0.1:1/queue' } }],
])('a large flat prefix is followed by %s, and a correction is not taken for a new file', async (_, options) => {
  const harness = await createHarness('', { ...options, discovery: { poll: '5s', sweep: '1h' } });
  const toKey = (index) => (options.events ? `k${(index * 7919) % 10_007}` : `k${String(index).padStart(5, '0')}`);
  for (let index = 0; index < 2100; index++)
    putRow(harness, toKey(index), `r${index}`, NOON, NOON - 3_000_000 + index * 1000);
  await harness.runUntilIdle();
  const { list } = harness.s3;
  const fullListings = [];
  harness.s3.list = (query) => (query.startAfter ?? fullListings.push(query), list.call(harness.s3, query));
  const notify = (key) => options.events && harness.controller.notifyObjectChange({ bucket: 'b', key: `t/${key}` });

  putRow(harness, toKey(2100), 'added');
  notify(toKey(2100));
  await harness.runUntilIdle();
  expect([harness.listServedIds()[0], harness.listServedIds().length, fullListings]).toEqual(['added', 2101, []]);

  putRow(harness, toKey(2100), 'corrected');
  notify(toKey(2100));
  await harness.runUntilIdle();
  expect([harness.listServedIds()[0], harness.listServedIds().length]).toEqual(['corrected', 2101]);
});

test('an edit that divides the path in another way waits for confirm, unless it still has the loaded files', async () => {
  const harness = await createHarness('{yyyy}-{MM}-{dd}/{HH}/');
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  const editPath = async (path) => {
    harness.specs = [createSpec({ source: { path } })];
    return (await harness.runUntilIdle()).holds.map(({ code }) => code);
  };
  harness.s3.put('copy/a.json', toJsonLines([{ id: 'a', time: NOON }]));
  expect(await editPath('s3://b/copy/')).toEqual(['source_moved']);
  for (const path of ['s3://b/t/{yyyy}-{MM}-{dd}/', 's3://b/t/', 's3://b/t/{yyyy}-{MM}-{dd}/{HH}/'])
    expect([await editPath(path), harness.listServedIds()], path).toEqual([[], ['a']]);
});
