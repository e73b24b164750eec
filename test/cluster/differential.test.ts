// Seeded random values of every type, written by DuckDB and avsc, must come out of Druid as they went in.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { DuckDBInstance } from '@duckdb/node-api';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { formatTime } from '../../src/model/time.ts';
import { writeAvro } from '../support/avro.ts';
import { ENGINES, H, LiveTable, STAGING } from '../support/live-table.ts';
import { createTempDirectory } from '../support/process.ts';

const SEED = Number(process.env.SEED ?? 18);
const ROW_COUNT = 120;

const text = fc.string({ unit: fc.constantFrom(...'ab Z,;"\'\\{}[]=:#%é€\t😀'), maxLength: 8 });
const long = fc.oneof(fc.integer(), fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }).map(toInteger));
const double = fc
  .oneof(
    fc.double({ noNaN: true, noDefaultInfinity: true }),
    fc.integer().map((cents) => cents / 100),
  )
  .map((number) => number + 0);
const listOf = (item) => fc.array(fc.option(item), { maxLength: 4 });
const nullable = (type) => ['null', type];
const avroList = (items) => ({ type: 'array', items: nullable(items) });

/** For each column: its type in the spec, in DuckDB and in Avro, and its values. */
const COLUMNS = {
  text: ['string', 'VARCHAR', 'string', text],
  integer: ['long', 'BIGINT', 'long', long],
  real: ['double', 'DOUBLE', 'double', double],
  single: ['float', 'FLOAT', 'float', fc.integer({ min: -1e6, max: 1e6 }).map((eighths) => eighths / 8)],
  flag: ['boolean', 'BOOLEAN', 'boolean', fc.boolean()],
  digits: ['string', 'BIGINT', 'long', long],
  tags: ['strings', 'VARCHAR[]', { type: 'array', items: 'string' }, fc.array(text, { minLength: 2, maxLength: 4 })],
  codes: ['strings', 'BIGINT[]', { type: 'array', items: 'long' }, fc.array(long, { minLength: 2, maxLength: 4 })],
  texts: ['string[]', 'VARCHAR[]', avroList('string'), listOf(text)],
  integers: ['long[]', 'BIGINT[]', avroList('long'), listOf(long)],
  reals: ['double[]', 'DOUBLE[]', avroList('double'), listOf(double)],
  nested: [
    'json',
    'STRUCT(a VARCHAR, b BIGINT)',
    {
      type: 'record',
      name: 'Nested',
      fields: [
        { name: 'a', type: 'string' },
        { name: 'b', type: 'long' },
      ],
    },
    fc.record({ a: text, b: long }, { noNullPrototype: true }),
  ],
};
const SCALARS = ['text', 'integer', 'real', 'single', 'flag', 'digits'];

function toInteger(value: bigint) {
  return Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

function toJson(value) {
  return JSON.stringify(value, (_key, member) => (typeof member === 'bigint' ? JSON.rawJSON(`${member}`) : member));
}

function toAvro(value, type) {
  if (value === null) return null;
  if (Array.isArray(type)) return { [type[1].name ?? type[1].type ?? type[1]]: toAvro(value, type[1]) };
  if (type.items) return value.map((item) => toAvro(item, type.items));
  if (type.fields)
    return Object.fromEntries(type.fields.map((field) => [field.name, toAvro(value[field.name], field.type)]));
  return type === 'long' ? BigInt(value) : value;
}

function toStored(name, value) {
  if (value === null) return null;
  if (name === 'flag') return Number(value);
  return name === 'digits' ? String(value) : name === 'codes' ? value.map(String) : value;
}

async function writeFiles(names, rows) {
  const directory = createTempDirectory();
  const connection = await (await DuckDBInstance.create()).connect();
  writeFileSync(join(directory, 'rows'), rows.map(toJson).join('\n'));
  const types = names.map((name) => `"${name}": '${COLUMNS[name][1]}'`);
  await connection.run(
    `CREATE TABLE t AS FROM read_json('${join(directory, 'rows')}', columns = {id: 'INT', ${types}})`,
  );
  const copy = async (options, select = 't') => {
    await connection.run(`COPY ${select} TO '${join(directory, 'out')}' (${options})`);
    return readFileSync(join(directory, 'out'));
  };
  const jsonCells = names.map((name) =>
    SCALARS.includes(name) ? `"${name}"` : `to_json("${name}")::VARCHAR AS "${name}"`,
  );
  const avroFields = Object.fromEntries([['id', 'int'], ...names.map((name) => [name, nullable(COLUMNS[name][2])])]);
  const avroRows = rows.map((row) =>
    Object.fromEntries(Object.entries(avroFields).map(([name, type]) => [name, toAvro(row[name], type)])),
  );
  return {
    json: await copy('FORMAT json'),
    array: await copy('FORMAT json, ARRAY true'),
    csv: await copy('FORMAT csv', `(SELECT id, ${jsonCells} FROM t)`),
    parquet: await copy('FORMAT parquet, COMPRESSION zstd'),
    avro: await writeAvro(avroFields, avroRows, 'deflate'),
  };
}

/** A name that misstates the compression has any file transcoded. Blank lines call for the line reader. */
const VARIANTS = {
  'a.json': ({ json }) => json,
  'blank.json': ({ json }) => `\n${json}`,
  'a.csv': ({ csv }) => csv,
  'a.parquet': ({ parquet }) => parquet,
  'a.avro': ({ avro }) => avro,
  'array.json': ({ array }) => array,
  'packed.json': ({ json }) => gzipSync(json),
  'packed.csv': ({ csv }) => gzipSync(csv),
  'b.parquet.gz': ({ parquet }) => parquet,
  'b.avro.gz': ({ avro }) => avro,
};
const DIRECT = ['a.json', 'blank.json', 'a.csv', 'a.parquet', 'a.avro'];
const TRANSCODED = ['array.json', 'packed.json', 'packed.csv', 'b.parquet.gz', 'b.avro.gz'];
const isNotCsv = (file) => !file.endsWith('csv');

describe.each(ENGINES)('on %s', (engine) => {
  test.each([
    ['scalars that Druid reads', SCALARS, DIRECT, {}],
    ['scalars that are transcoded', SCALARS, TRANSCODED, STAGING],
    ['multi-value strings that Druid reads', ['tags', 'codes'], DIRECT.filter(isNotCsv), {}],
    ['multi-value strings that are transcoded', ['tags', 'codes'], TRANSCODED.filter(isNotCsv), STAGING],
    ['arrays that Druid reads', ['texts', 'integers', 'reals'], DIRECT.slice(0, -1), {}],
    ['json that Druid reads', ['nested'], DIRECT.slice(0, -2), {}],
    ['arrays and json that are transcoded', ['texts', 'integers', 'reals', 'nested'], TRANSCODED, STAGING],
  ])('%s keep their values', async (_, names, files, config) => {
    const record = fc.record(Object.fromEntries(names.map((name) => [name, fc.option(COLUMNS[name][3])])));
    const rows = (await fc.sample(record, { seed: SEED, numRuns: ROW_COUNT })).map((row, id) => ({ id, ...row }));
    const written = await writeFiles(names, rows);
    const table = new LiveTable({}, config);
    table.replaceSpec({
      // On Druid 27, only native tasks store arrays.
      engine: engine === 'msq' ? 'auto' : engine,
      compact: 'off',
      time: { column: '{hour}' },
      dimensions: { file: 'string', id: 'long', ...Object.fromEntries(names.map((name) => [name, COLUMNS[name][0]])) },
      sources: files.map((file, index) => ({
        name: `s${index}`,
        path: `s3://drops/${table.name}/{yyyy}-{MM}-{dd}/{HH}/`,
        include: file,
        format: file.split('.')[1],
        startAt: formatTime(H),
        ready: { quiet: '50ms' },
        map: { file: { value: file } },
      })),
    });
    for (const file of files) await table.put(H, file, VARIANTS[file](written));
    const { holds, notices } = await table.run();
    expect([holds, notices.filter(({ message }) => /MSQ failed/.test(message))]).toEqual([[], []]);

    const stored = await table.scanRows();
    for (const file of files) {
      const found = stored.filter((row) => row.file === file).sort((a, b) => a.id - b.id);
      for (const name of names)
        expect
          .soft(
            found.map((row) => row[name] ?? null),
            `${name} of ${file}`,
          )
          .toEqual(rows.map((row) => toStored(name, row[name])));
    }
    expect(await table.listStagedKeys()).toEqual([]);
  });
});
