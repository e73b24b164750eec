import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { writeParquet } from '../../deploy/local/events.ts';
import { sampleFile } from '../../src/onboarding/samples/sample-file.ts';
import { draftFromMsq } from '../../src/onboarding/convert-msq.ts';
import { draftFromNative } from '../../src/onboarding/convert-native.ts';
import { specText } from '../../src/onboarding/spec-text.ts';
import { checkSpecFile } from '../../src/controller/spec-store.ts';
import { readFixture } from '../support/process.ts';
import { scanBytes } from '../support/scan.ts';

test.each([
  ['a.csv', Buffer.from('\uFEFFts,id\n', 'utf16le'), /UTF-16/],
  ['a.csv', 'ts,id,ID,id\n', /two columns that could be id/],
  ['a.csv', '2026-12-01,a\nts,id\n', /looks like data/],
  ['a.csv', '2026-12-01,a\n', /no header/],
  ['a.csv', `ts,id${',c'.repeat(6000)}\n`, /more than 5000 columns/],
  ['a.csv', 'x'.repeat(5_000_000), /no line breaks/],
  ['a.json', '{"ts":1,"id":1}\r{"ts":1,"id":2}\r', /CR alone/],
  ['a.csv.gz', 'ts,id\n', /named as gzip, but/],
  ['a.csv.gz', gzipSync('ts,id\n').subarray(0, 15), /damaged/],
  ['a.csv.zip', 'PK\x03\x04....', /packed as zip/],
  ['a.json', '{\n  "ts": 1, "id": 1\n}\n', /one JSON object on each line/],
  ['a.json', '{"ts":1,"id":1,"ID":2}\n{"ts":1,"ID":1}\n', /two keys that could be id/],
  ['a.json', readFixture('files/types.parquet'), /is a parquet file/],
  ['a.parquet', '{"ts":1,"id":1}\n', /is not parquet/],
  ...['parquet', 'avro', 'orc'].map((format) => [
    `a.${format}`,
    readFixture(`files/types.${format}`).subarray(0, 200),
    /damaged or cut short/,
  ]),
])('%s is held with its cause (%#)', async (key, content, cause) => {
  expect((await scanBytes(key, content)).hold.message).toMatch(cause);
});

test.each([
  ['types.parquet', 'big'],
  ['types.parquet', 'geo'],
  ['types.avro', 'blob'],
  ['types-snappy.orc', 'tags'],
  ['types-uncompressed.orc', 'absent'],
])('in %s, %s is a hold, also if it is optional and there', async (name, column) => {
  const withColumn = (optional) =>
    scanBytes(name, readFixture(`files/${name}`), { dimensions: { [column]: { type: 'string', optional } } });
  const hold = {
    code: expect.stringMatching(/schema_drift|column_type|needs_staging/),
    message: expect.stringContaining(column),
  };
  expect((await withColumn(false)).hold).toMatchObject(hold);
  expect(await withColumn(true)).toMatchObject(column === 'absent' ? { fileSchema: { fields: { ts: {} } } } : { hold });
});

test.each([
  ["MAP {'k': TIMESTAMP '2026-01-01'}", '$.c.k', /TIMESTAMP in a map/],
  ["MAP {'k': 4000000000::UINTEGER}", '$.c.k', /past the signed range in a map/],
  ["MAP {'k': 1.25::DECIMAL(9, 2)}", '$.c.k', /DECIMAL in a map/],
  ["MAP {'k': {'at': DATE '2026-01-01'}}", '$.c.k.at', /DATE in a map/],
  ["[TIMESTAMP '2026-01-01']", 'c', /a list of TIMESTAMP/],
  ['[18446744073709551615::UBIGINT]', 'c', /a list of an unsigned INT64/],
])('the Parquet value %s, which Druid would misread, is held', async (expression, from, cause) => {
  const file = await writeParquet(`SELECT 'x' AS ts, ${expression} AS c`);
  const dimensions = { c: { type: 'strings', from, optional: true } };
  expect((await scanBytes('a.parquet', file, { dimensions })).hold.message).toMatch(cause);
});

test('init types no wide decimal as a double, and no column that is null throughout', async () => {
  const file = await writeParquet('SELECT 1::DECIMAL(15, 2) AS narrow, 1::DECIMAL(20, 2) AS wide, NULL AS nothing');
  const { columns } = await sampleFile({
    key: 'a',
    size: file.length,
    read: async (start, end) => file.subarray(start, end),
  });
  expect(columns.map(({ type }) => type)).toEqual(['double', 'string', undefined]);
});

test('only the start of a large file is read, and its other columns are reported', async () => {
  expect(await scanBytes('a.csv', `ts,id,extra\n${'1,2,3\n'.repeat(1e6)}`)).toMatchObject({
    unused: ['extra'],
    bytesRead: 64_000,
  });
});

test('a conversion lists what it cannot carry over, copies no secret, and does not run without its filter', () => {
  const inputSource = {
    type: 's3',
    uris: ['s3://b/e/2026/12/01/10/a.json'],
    properties: { secretAccessKey: 'hunter2' },
  };
  const dataSchema = {
    dataSource: 't',
    timestampSpec: { column: 'ts', format: 'posix' },
    dimensionsSpec: { dimensions: ['id', 'up'] },
    metricsSpec: [{ type: 'stringFirst', name: 'users', fieldName: 'u' }],
    transformSpec: { transforms: [{ name: 'up', expression: 'map((x) -> x, id)' }], filter: { type: 'javascript' } },
  };
  const text = specText(
    draftFromNative({ spec: { dataSchema, ioConfig: { inputSource, inputFormat: { type: 'json' } } } }),
  );
  for (const part of [
    'inputSource.properties',
    'The dimension up',
    'The metric users',
    'The filter',
    'path: s3://b/e/{yyyy}/{MM}/{dd}/{HH}',
    'format: seconds',
  ])
    expect(text).toContain(part);
  expect(text).not.toContain('hunter2');
  expect(checkSpecFile('s.yaml', text).error).toContain('filter must not be empty');
  expect(() => draftFromMsq('INSERT INTO t SELECT * FROM other PARTITIONED BY DAY')).toThrow('one EXTERN');
});
