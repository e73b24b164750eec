import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { putObject, sql } from '../../deploy/local/clients.ts';
import { DRUID_URL, S3_URL } from '../../deploy/local/settings.ts';
import { formatTime } from '../../src/model/time.ts';
import { formatEvents, H, toJsonLines, LiveTable, STAGING } from '../support/live-table.ts';
import { createTempDirectory, readFixture, startSluice } from '../support/process.ts';
import { PRODUCER_SAMPLES, SAMPLE_TIME } from '../support/producer-samples.ts';

const TIME = '2026-12-01T10:20:30.123Z';
const TYPED = { id: 'é', price: 12.34, flag: 'true', geo_city: 'Oslo', tags: '["x","y"]' };

function tableWithoutSpec(config = {}) {
  const table = new LiveTable({}, config);
  rmSync(join(table.directory, 'specs/table.yaml'));
  return table;
}

test.each([
  [
    'json',
    '2026/12/01/10/a.json.gz',
    () => gzipSync(toJsonLines([{ n: 5, at: Date.parse(TIME), id: 'é', geo: { city: 'Oslo' }, tags: ['x', 'y'] }])),
    { id: 'é', n: 5, geo_city: 'Oslo', tags: '["x","y"]' },
  ],
  [
    'csv',
    'dt=2026-12-01/hr=10/kind=a/x.csv',
    () => '\uFEFFExport;;\nWhen;id;Zip Code\n01/12/2026 10:20:30;é;007\n',
    { __time: '2026-12-01T10:20:30.000Z', id: 'é', kind: 'a', 'Zip Code': '007' },
  ],
  ['tsv', 'logs-2026120110-1.tsv', () => `ts\tid\tv\n${TIME}\té\t1.5\n`, { id: 'é', v: 1.5 }],
  ['parquet', 'year=2026/month=12/day=01/hour=10/part-0', () => readFixture('files/types.parquet'), TYPED],
  ['avro', '2026-12-01T10/a.avro', () => readFixture('files/types.avro'), TYPED],
  ['orc', '20261201/10/a.orc', () => readFixture('files/types.orc'), TYPED],
])('init, then run, loads a bucket of %s', async (format, key, body, row) => {
  const table = tableWithoutSpec(STAGING);
  await putObject(`${table.name}/${key}`, body());
  expect(await table.cli('init', `s3://drops/${table.name}/`)).toMatchObject({ code: 0 });
  expect(readFileSync(join(table.directory, `specs/${table.name}.yaml`), 'utf8')).toContain(`format: ${format}`);
  expect(await table.cli('run')).toMatchObject({ code: 0 });
  expect(await table.query("SELECT * FROM TABLE WHERE id = 'é'")).toMatchObject([{ __time: TIME, ...row }]);
});

test('init, then run, loads what each producer writes in each layout', async () => {
  const project = tableWithoutSpec(STAGING);
  const samples = Object.entries(PRODUCER_SAMPLES).map(([name, [objects, idColumn]], index) => ({
    name,
    objects,
    idColumn,
    datasource: `${project.name}_${index}`,
  }));
  for (const { name, objects, datasource } of samples) {
    for (const [key, body] of Object.entries(objects)) await putObject(`${datasource}/${key}`, body);
    const out = join(project.directory, `specs/${datasource}.yaml`);
    expect
      .soft(await project.cli('init', `s3://drops/${datasource}/`, '--datasource', datasource, '--out', out), name)
      .toMatchObject({ code: 0 });
  }
  const { code, stdout } = await project.cli('run');
  expect.soft(code, stdout).toBe(0);
  for (const { name, idColumn, datasource } of samples) {
    const rows = await sql(
      `SELECT __time, "${idColumn}" AS id FROM ${datasource} GROUP BY 1, 2 HAVING COUNT(*) = 1`,
    ).catch(String);
    expect.soft(rows, name).toEqual(['a', 'b'].map((id) => ({ __time: SAMPLE_TIME, id })));
  }
});

test('without a config, init writes one, shows rows and names the next command', async () => {
  const [{ name }, cwd] = [new LiveTable(), createTempDirectory()];
  await putObject(`${name}/dt=2026-12-01/a.csv`, 'id,size\na,1\n');
  const runCli = (...args) => startSluice(args, { cwd, env: { AWS_ENDPOINT_URL_S3: S3_URL } }).ended;
  const { code, stdout, stderr } = await runCli('init', `s3://drops/${name}`, '--druid', DRUID_URL);
  expect([code, stdout, stderr]).toEqual([
    0,
    expect.stringMatching(/2026-12-01T00:00:00.000Z +a +1/),
    expect.stringContaining(`Next: sluice run ${name}`),
  ]);
  expect((await runCli('run')).code).toBe(0);
  expect(await sql(`SELECT id FROM ${name}`)).toEqual([{ id: 'a' }]);
});

test('a native spec with a local input, transforms, discovered dimensions and an auto time converts with --path', async () => {
  const table = tableWithoutSpec();
  const rows = [2, 5, 7].map((n) => ({ at: Date.parse(TIME), name: `n${n}`, n, geo: { city: 'Oslo' } }));
  await putObject(`${table.name}/rows.json`, toJsonLines(rows));
  const dataSchema = {
    dataSource: table.name,
    timestampSpec: { column: 'at' },
    dimensionsSpec: { dimensions: ['label', 'city'], includeAllDimensions: true },
    metricsSpec: [
      { type: 'longSum', name: 'triple', fieldName: 'triple' },
      { type: 'HLLSketchBuild', name: 'users', fieldName: 'n', lgK: 10 },
    ],
    transformSpec: {
      transforms: [
        { name: 'label', expression: "concat('x-', name)" },
        { name: 'triple', expression: 'n * 3' },
      ],
      filter: {
        type: 'or',
        fields: [
          { type: 'selector', dimension: 'label', value: 'x-n2' },
          { type: 'bound', dimension: 'triple', lower: '20', ordering: 'numeric' },
        ],
      },
    },
  };
  const inputFormat = { type: 'json', flattenSpec: { fields: [{ type: 'jq', name: 'city', expr: '.geo.city' }] } };
  const old = join(table.directory, 'old.json');
  writeFileSync(
    old,
    JSON.stringify({
      type: 'index_parallel',
      spec: { dataSchema, ioConfig: { inputSource: { type: 'local' }, inputFormat } },
    }),
  );
  expect(await table.cli('init', '--from', old)).toMatchObject({ code: 2, stderr: expect.stringContaining('--path') });
  expect(await table.cli('init', '--from', old, '--path', `s3://drops/${table.name}/`)).toMatchObject({
    code: 0,
    stderr: expect.not.stringContaining('Not carried over'),
  });
  expect(readFileSync(join(table.directory, `specs/${table.name}.yaml`), 'utf8')).toContain('size: 1024');
  await table.run('trigger', { hour: formatTime(H) });
  expect(await table.query('SELECT __time, label, city, name, triple FROM TABLE')).toEqual(
    [2, 7].map((n) => ({ __time: TIME, label: `x-n${n}`, city: 'Oslo', name: `n${n}`, triple: 3 * n })),
  );
});

test('a converted statement and a converted native spec load the rows that they would have', async () => {
  for (const kind of ['msq', 'native']) {
    const table = tableWithoutSpec();
    const ts = formatTime(H);
    await table.put(
      H,
      'a.json',
      toJsonLines([
        { ts, id: 'a', v: 2 },
        { ts, id: 'a', v: 3 },
        { ts, id: 'no', v: 4 },
      ]),
    );
    const source = { type: 's3', prefixes: [`s3://drops/${table.key(H, '')}`] };
    const statement = `REPLACE INTO "${table.name}" OVERWRITE ALL WITH ext AS (SELECT * FROM TABLE(EXTERN('${JSON.stringify(source)}', '{"type":"json"}')) EXTEND (ts VARCHAR, id VARCHAR, v BIGINT))
      SELECT TIME_FLOOR(TIME_PARSE(ts), 'PT1H') AS __time, LOWER(id) AS id, COUNT(*) AS n, SUM(v) AS v FROM ext WHERE id <> 'no' GROUP BY 1, 2 PARTITIONED BY HOUR CLUSTERED BY id`;
    const dataSchema = {
      dataSource: table.name,
      timestampSpec: { column: 'ts', format: 'iso' },
      dimensionsSpec: { dimensions: ['id'] },
      metricsSpec: [
        { type: 'count', name: 'n' },
        { type: 'longSum', name: 'v', fieldName: 'v' },
      ],
      granularitySpec: { segmentGranularity: 'hour', queryGranularity: 'HOUR' },
      transformSpec: { filter: { type: 'not', field: { type: 'selector', dimension: 'id', value: 'no' } } },
    };
    const old = join(table.directory, 'old');
    writeFileSync(
      old,
      kind === 'msq'
        ? statement
        : JSON.stringify({
            type: 'index_parallel',
            spec: { dataSchema, ioConfig: { inputSource: source, inputFormat: { type: 'json' } } },
          }),
    );
    expect(await table.cli('init', '--from', old)).toMatchObject({
      code: 0,
      stderr: expect.not.stringContaining('Not carried over'),
    });
    await table.cli('trigger', table.name, '--hour', ts);
    expect(await table.query('SELECT id, n, v FROM TABLE')).toEqual([{ id: 'a', n: 2, v: 5 }]);
  }
});

test.each([
  ['the sampler', 'UPPER(id)'],
  ['MSQ', "UPPER(STRING_FORMAT('%s', id))"],
])('preview shows good and bad rows through %s, and writes nothing', async (_, expression) => {
  const table = new LiveTable({
    dimensions: { id: { type: 'string', sql: expression } },
    metrics: { n: 'count', v: { sum: 'v' } },
    granularity: 'hour',
    filter: "id <> 'no'",
  });
  const ts = formatTime(H + 5000);
  await table.put(
    H,
    'a.json',
    toJsonLines([
      { ts, id: 'no', v: 1 },
      { ts, id: 'a', v: 1.5 },
      { ts, id: 'b', v: 'x' },
    ]),
  );
  const { code, stdout } = await table.cli('preview', table.name, '--json');
  expect(JSON.parse(stdout)).toMatchObject({
    rows: [{ __time: new Date(H).toISOString(), id: 'A', v: 1.5 }],
    problems: [expect.stringContaining('v is not a number')],
  });
  expect([code, await table.listTasks()]).toEqual([1, []]);
});

test('doctor passes a sound set-up, and names what is wrong with another', async () => {
  const table = new LiveTable();
  await table.put(H, 'a.json', formatEvents(H, 1));
  const results = async () =>
    Object.fromEntries(
      JSON.parse((await table.cli('doctor', '--json')).stdout).checks.map(({ check, result }) => [
        check.replace(`${table.name}: `, ''),
        result,
      ]),
    );
  const sound = await results();
  expect(Object.keys(sound)).toHaveLength(13);
  expect(Object.entries(sound).filter(([, result]) => result !== 'ok')).toEqual([]);
  table.edit({ source: { path: 's3://no-such-bucket/{yyyy}{MM}{dd}{HH}/' } });
  expect(await results()).toMatchObject({ 'S3 from Sluice': 'problem', Druid: 'ok' });
});

test('doctor names a joined table that has not loaded, and does not blame S3', async () => {
  const joined = new LiveTable({ dimensions: { id: 'string', name: 'string' } });
  const table = new LiveTable({
    joins: { known: { table: joined.name, on: { id: 'id' } } },
    dimensions: { id: 'string', name: { type: 'string', sql: 'known.name' } },
  });
  table.include(joined);
  await table.put(H, 'a.json', formatEvents(H, 1));
  const { checks } = JSON.parse((await table.cli('doctor', '--json')).stdout);
  expect(checks.find(({ check }) => check === `${table.name}: S3 from Druid`)).toMatchObject({
    result: 'warning',
    detail: expect.stringContaining(joined.name),
  });
});
