import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { SpecStore } from '../../src/controller/spec-store.ts';
import { DAY, HOUR } from '../../src/model/time.ts';
import { withInputs } from '../../src/spec/link.ts';
import { ControllerHarness, getPartitionPrefix, toJsonLines, NOON, createSpec } from '../support/controller-harness.ts';
import { createTempDirectory } from '../support/process.ts';

const source = { path: 's3://b/t/{yyyy}{MM}{dd}{HH}/', format: 'json', startAt: '2026-12-01' };
const files = { source, time: { column: 'ts' }, dimensions: { id: 'string' } };
const sources = (...more) => ({ ...files, source: undefined, sources: more.map((one) => ({ ...source, ...one })) });
const derived = (sql, more = {}) => ({ from: ['base'], sql, ...more });

function createSpecStore(specs) {
  const folder = createTempDirectory();
  const write = (datasource, spec) =>
    writeFileSync(join(folder, `${datasource}.yaml`), stringify({ datasource, ...spec }));
  for (const [datasource, spec] of Object.entries(specs)) write(datasource, spec);
  return Object.assign(new SpecStore([folder], ['default', 'standby']).reload(), { write });
}

test.each([
  [sources({ name: 'a' }, { name: 'a', include: 'x' }), /sources.1.name is used twice/],
  [sources({ name: 'a' }, { name: 'b' }), /an earlier source takes all/],
  [sources({ name: 'a', map: { idd: 'x' } }), /idd is not a column of the table. Did you mean id/],
  [{ ...files, source: { ...source, path: 's3://b/{yyyy}{MM}{HH}/' } }, /lacks \{dd\}/],
  [{ ...files, source: { ...source, snapshot: true }, retention: { drop: '1d' } }, /cannot age a snapshot/],
  [{ ...files, latest: { key: 'id' }, engine: 'native' }, /latest has no native form/],
  [{ ...files, joins: { c: { table: 'c', on: { id: 'id' } } }, engine: 'native' }, /a join has no native form/],
  [{ ...files, clusters: ['standbi'] }, /which the config lacks. Did you mean standby/],
  [derived('SELECT * FROM base', { engine: 'native' }), /a derived table has no native form/],
  [derived('SELECT * FROM base', { clusters: 'standby' }), /not loaded into the cluster standby/],
  [derived('SELECT * FROM base, other'), /reads other, which is not one of: base/],
  [derived('SELECT * FROM druid.base'), /Name a table plainly/],
  [derived('DELETE FROM base'), /must be one SELECT/],
  [derived('SELECT * FROM base WHERE __time < CURRENT_TIMESTAMP'), /same inputs must give the same rows/],
  [derived("SELECT TIME_FLOOR(__time, 'P1D') AS __time FROM base"), /needs granularity: day/],
  [derived('SELECT FLOOR(base.__time TO MONTH) AS "__time" FROM base', { granularity: 'day' }), /more than a UTC day/],
  [{ from: ['t'], sql: 'SELECT * FROM t' }, /makes a cycle: t reads t/],
  [{ from: ['absent'], sql: 'SELECT * FROM absent' }, /which no valid spec writes/],
])('validate refuses a pipeline that cannot be right (%#)', (spec, reason) => {
  expect(createSpecStore({ base: files, t: spec }).errors).toEqual([expect.stringMatching(reason)]);
});

test('an edit that closes a cycle is refused, and the chain goes on as it was', () => {
  const store = createSpecStore({
    base: files,
    first: derived('SELECT * FROM base'),
    a: { from: ['first'], sql: 'SELECT * FROM first' },
  });
  const before = store.specs;
  store.write('first', { from: ['a'], sql: 'SELECT * FROM a' });
  for (let reloads = 0; reloads < 2; reloads++) {
    expect(store.reload().errors).toEqual([
      expect.stringMatching(/first.yaml:2: from makes a cycle: first reads a reads first/),
    ]);
    expect(store.specs.map((spec, index) => spec === before[index])).toEqual([true, true, true]);
  }
});

test('of 80 snapshots, a failure repeats only its own', async () => {
  const names = Array.from({ length: 80 }, (_, n) => `s${n}`);
  const harness = await ControllerHarness.create(
    names.map((datasource) => createSpec({ datasource, source: { snapshot: true } })),
    { slots: 40 },
  );
  for (const name of names)
    harness.s3.put(`${getPartitionPrefix(NOON, name)}a`, toJsonLines([{ id: name, time: NOON - 900 * DAY }]));
  const mishaps = [...Array(100).fill(undefined), 'WorkerFailed'];
  harness.druid.injectFault = () => mishaps.shift();
  await harness.runUntilIdle();
  expect(names.flatMap((name) => harness.listServedIds(name))).toEqual(names);
  expect([mishaps.length, harness.druid.knownTasks.size]).toEqual([0, 2 * 80 + 1]);
});

test('when a held snapshot is deleted, the one before it loads', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { snapshot: true } })]);
  harness.put(NOON - HOUR, 'a', 'good');
  harness.s3.put(`${getPartitionPrefix(NOON)}a`, toJsonLines([{ id: 'bad', time: NaN }]));
  expect([(await harness.runUntilIdle()).state, harness.listServedIds()]).toEqual(['held', []]);
  harness.remove(NOON, 'a');
  await harness.runUntilIdle(HOUR);
  expect(harness.listServedIds()).toEqual(['good']);
});

test('a table of hourly files is not wiped out by making it a snapshot', async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON - HOUR, 'a', 'a');
  harness.put(NOON, 'b', 'b');
  await harness.runUntilIdle();
  harness.specs = [createSpec({ source: { snapshot: true } })];
  for (let passes = 0; passes < 5; passes++) await harness.runPass(10_000);
  harness.druid.runToCompletion();
  expect([(await harness.getStatus()).error, harness.listServedIds()]).toEqual([
    expect.stringContaining('use another datasource'),
    ['a', 'b'],
  ]);
});

test('a source that is taken out keeps its rows, and is not loaded again when it comes back', async () => {
  const entry = (name) => ({ ...source, name, path: `s3://b/${name}/{yyyy}-{MM}-{dd}/{HH}/` });
  const harness = await ControllerHarness.create([
    createSpec({ source: entry('t'), sources: [entry('t'), entry('u')] }),
  ]);
  for (const name of ['t', 'u'])
    harness.s3.put(`${getPartitionPrefix(NOON, name)}a`, toJsonLines([{ id: name, time: NOON }]));
  for (const spec of [harness.specs[0], createSpec(), createSpec({ sources: [entry('u'), entry('t')] })]) {
    harness.specs = [spec];
    expect([(await harness.runUntilIdle()).holds, harness.listServedIds(), harness.druid.knownTasks.size]).toEqual([
      [],
      ['t', 'u'],
      2,
    ]);
  }
});

test('a derived table keeps its rows while its input ages and is dropped, and a rebuild of them is held', async () => {
  const base = createSpec({
    metrics: { n: 'count' },
    tiers: [{ after: '1d', granularity: 'day' }],
    retention: { drop: '3d' },
  });
  const report = withInputs(createSpec({ datasource: 'report', from: ['t'], sql: 'SELECT * FROM t' }), () => base);
  const harness = await ControllerHarness.create([report, base]);
  for (const hour of [NOON - HOUR, NOON]) harness.put(hour, 'a', `${hour}`);
  await harness.runUntilIdle();
  const computed = () =>
    harness.druid
      .listRows('report', 'loaded')
      .map(({ stored }) => stored)
      .sort();
  for (const days of [0, 2, 2]) {
    await harness.runUntilIdle(days * DAY + 6000);
    expect(computed()).toEqual([NOON - HOUR, NOON]);
  }
  expect(harness.listServedIds()).toEqual([]);
  await harness.submitRequest('rebuild', { datasource: 'report', hour: new Date(NOON).toISOString() });
  expect([(await harness.runUntilIdle()).holds.map(({ code }) => code), computed()]).toEqual([
    ['sources_gone'],
    [NOON - HOUR, NOON],
  ]);
});

test('a probe that only MSQ can run is held when Druid keeps no reports', async () => {
  const harness = await ControllerHarness.create([createSpec({ latest: { key: 'id' }, engine: 'msq' })]);
  harness.druid.getTaskReport = async () => undefined;
  harness.put(NOON, 'a', 'a');
  expect((await harness.runUntilIdle()).holds).toMatchObject([
    { code: 'attempts_exhausted', message: expect.stringContaining('no report') },
  ]);
});
