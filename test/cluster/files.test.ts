import { createHash } from 'node:crypto';
import { gzipSync, zstdCompressSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { sql } from '../../deploy/local/clients.ts';
import { writeParquet } from '../../deploy/local/events.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { ENGINES, formatEvents, H, listHoldCodes, toJsonLines, LiveTable } from '../support/live-table.ts';
import { expectCases } from '../support/file-cases.ts';
import { readFixture } from '../support/process.ts';

const FIXTURE_TIME = '2026-12-01T10:20:30.123Z';
const FIXTURE_HOUR = Date.parse('2026-12-01T10:00Z');
const FIXTURE_SOURCE = { startAt: '2026-12-01T00:00:00Z' };
/** More than is read of a file before it is loaded. */
const PADDING = 'x'.repeat(70_000);

describe.each(ENGINES)('on %s', (engine) => {
  const dimensions = { id: 'string', v: 'long' };

  test('CSV as people save it gives the right rows, or a hold that names the cause', () =>
    expectCases(
      { engine, dimensions, source: { format: 'csv' } },
      {
        'excel.csv': ['\uFEFFts,id,v\r\nT,é,1\r\n,,\r\n\r\n', [['é', 1]]],
        'header.csv': ['Report of May\n\n V ; Extra;ID;TS\n2;x;"a;b";T\n', [['a;b', 2]]],
        'padded.csv': ['ts, id, v\nT, a b, 3', [['a b', 3]]],
        'quotes.csv': [
          'ts,id,v\nT,"a\\""b",1\nT,5" x,2\nT,"",\nT,,4.0\nts,id,v\n',
          [
            [null, 4],
            ['', null],
            ['5" x', 2],
            ['a\\"b', 1],
          ],
        ],
        'packed.csv.gz': ['ts,id,v\nT,a,1\n', [['a', 1]]],
        'only-header.csv': ['ts,id,v\n', []],
        'gz-unnamed.csv': ['ts,id,v\nT,a,1\n', /holds gzip data/],
        'text.csv': ['ts,id,v\nT,a,1\nT,b,abc\n', /1 bad row of 2: in 1 row, v is not a whole number.*,b,abc/],
        'comma.csv': ['ts,id,v\nT,a,"1,5"\n', /v is not a whole number \(see source.decimal/],
        'bare-comma.csv': ['ts,id,v\nT,a,1,5\n', /does not have 3 fields/],
        'newline.csv': ['ts,v,id\nT,1,"a\nb"\n', /line break inside a value/],
        'latin1.csv': [Buffer.from('ts,id,v\nT,é,1\n', 'latin1'), /id is not UTF-8/],
        'missing.csv': ['ts,id,w\nT,a,1\n', /has no column v/],
        'time.csv': ['ts,id,v\nyesterday,a,1\n', /ts is not a time/],
      },
    ));

  test('JSON as people save it gives the right rows, or a hold that names the cause', () => {
    const first = `{"ts":"T","id":"a","v":1,"pad":"${PADDING}"}\n`.repeat(3).replaceAll(PADDING, PADDING.slice(40_000));
    const three = [
      ['a', 1],
      ['a', 1],
      ['a', 1],
    ];
    return expectCases(
      { engine, dimensions },
      {
        'marked.json': ['\uFEFF{"ts":"T","ID":"é\\n","v":"7"}\r\n\r\n', [['é\n', 7]]],
        'late-blank.json': [`${first}\n{"ts":"T","id":"{b=1}","v":true}\n`, [...three, ['{b=1}', 1]]],
        'late-broken.json': [`${first}{oops\n`, /not a JSON object, as in: \{oops/],
        'fraction.json': ['{"ts":"T","id":"a","v":1.9}\n', /v is not a whole number/],
        'huge.json': ['{"ts":"T","id":"a","v":9223372036854775808}\n', /v is not a whole number/],
        'object.json': ['{"ts":"T","id":{"a":1},"v":1}\n', /id holds an object or a list/],
        'list.json': ['{"ts":"T","id":["a","b"],"v":1}\n', /id holds an object or a list/],
        'single.json': [`${first}{"ts":"T","id":["a"],"v":1}\n`, /id holds an object or a list/],
        'surrogate.json': [
          '{"ts":"T","id":"😀\\ud800","v":1}\n{"ts":"T","id":"😀","v":1}\n',
          /1 bad row of 2.*lone surrogate/,
        ],
        'nearly-whole.json': ['{"ts":"T","id":"a","v":1.0000000000000000001}\n', /v is not a whole number/],
        'digits.json': [
          '{"ts":"T","x":"1e99","id": 0.12345678901234567890123,"v":-2}\n',
          [['0.12345678901234567890123', -2]],
        ],
        'late-case.json': [`${first}{"TS":"T","Id":"b","V":2}\n`, [...three, ['b', 2]]],
        'late-glued.json': [
          `${first}{"ts":"T","id":"a","v":1}{"ts":"T","id":"b","v":1}\n`,
          /one JSON object on each line/,
        ],
        'array.json': ['[{"ts":"T","id":"a","v":1}]', /one JSON object on each line/],
        'glued.json': [
          '{"ts":"T","id":"a","v":1}\n{"ts":"T","id":"a","v":1}{"ts":"T","id":"b","v":1}\n',
          /one JSON object on each line/,
        ],
        'latin1.json': [Buffer.from('{"ts":"T","id":"é","v":1}\n', 'latin1'), /id is not UTF-8/],
        'never.json': [first.replaceAll('"v":1,', ''), /has no column v/],
        'sparse.json': [
          `${first.replaceAll('"v":1,', '')}{"ts":"T","id":"b","v":2}\n`,
          [...three.map(([id]) => [id, null]), ['b', 2]],
        ],
      },
    );
  });

  test('spec keys settle what is ambiguous', () =>
    expectCases(
      {
        engine,
        dimensions: { v: 'double', id: { type: 'string', optional: true }, tags: { type: 'strings', separator: '|' } },
        source: { format: 'tsv', decimal: ',', thousands: '.', nulls: ['NULL'] },
      },
      {
        'german.tsv': [
          'ts\tv\ttags\nT\t1.234,5\ta|b\nT\tNULL\tc\n',
          [
            [null, null, 'c'],
            [1234.5, null, '["a","b"]'],
          ],
        ],
        'english.tsv': ['ts\tv\ttags\nT\t1.5\ta\n', /v is not a number/],
      },
    ));

  test.each([
    ['seconds', undefined, ['1796120430.123', 1796120430.123]],
    ['nanos', undefined, ['1796120430123456789']],
    ['dd/MM/yyyy HH:mm:ss.SSS', 'Europe/Berlin', ['01/12/2026 11:20:30.123']],
    ['iso', 'America/New_York', ['2026-12-01 05:20:30.123', '2026-12-01T12:20:30.123456+02:00']],
  ])('times as %s', async (format, zone, times) => {
    const table = new LiveTable({ engine, source: FIXTURE_SOURCE, time: { column: '$.at.ts', format, zone } });
    await table.put(FIXTURE_HOUR, 'a.json', toJsonLines(times.map((ts) => ({ at: { ts }, id: 'a' }))));
    await table.run();
    expect(await table.query('SELECT __time FROM TABLE')).toEqual(times.map(() => ({ __time: FIXTURE_TIME })));
  });

  test.each([
    [
      'parquet',
      ['time-int96.parquet', 'time-micros.parquet', 'time-millis.parquet', 'time-nanos.parquet'],
      ['int96', 'micros', 'millis', 'nanos'],
    ],
    ['json', ['rows.json.bz2', 'rows.json.zst'], ['bzip2', 'zstd']],
  ])('%s files of several kinds land at one instant, also when rebuilt', async (format, names, ids) => {
    const table = new LiveTable({ engine, source: { ...FIXTURE_SOURCE, format } });
    for (const name of names) await table.put(FIXTURE_HOUR, name, readFixture(`files/${name}`));
    for (const request of [[], ['rebuild', { hour: formatTime(FIXTURE_HOUR) }]]) {
      expect((await table.run(...request)).holds).toEqual([]);
      expect(await table.query('SELECT id, __time FROM TABLE GROUP BY 1, 2')).toEqual(
        ids.map((id) => ({ id, __time: FIXTURE_TIME })),
      );
    }
  });

  test.each(['types.parquet', 'types-integer-decimal.parquet', 'types.avro', 'types.orc'])(
    'each type of %s keeps its value',
    async (name) => {
      const columns = {
        id: 'string',
        n: 'long',
        price: 'double',
        flag: 'string',
        day: 'string',
        city: { type: 'string', from: '$.geo.city' },
        tags: 'strings',
      };
      const table = new LiveTable({
        engine,
        dimensions: columns,
        source: { ...FIXTURE_SOURCE, format: name.split('.')[1] },
      });
      await table.put(FIXTURE_HOUR, name, readFixture(`files/${name}`));
      expect((await table.run()).holds).toEqual([]);
      expect(
        (await table.query(`SELECT __time, id, CONCAT(n, ''), price, flag, "day", city, tags FROM TABLE`)).map(
          Object.values,
        ),
      ).toEqual([
        [FIXTURE_TIME, null, null, null, null, null, null, null],
        [FIXTURE_TIME, 'é', '9007199254740993', 12.34, 'true', '2026-12-01T00:00:00.000Z', 'Oslo', '["x","y"]'],
      ]);
    },
  );

  test('a CSV of 300 columns loads, and a bad value in the last is named', async () => {
    const names = Array.from({ length: 300 }, (_, n) => `c${n}`);
    const wide = Object.fromEntries(names.map((name, n) => [name, ['string', 'long', 'double'][n % 3]]));
    const table = new LiveTable({ engine, dimensions: wide, source: { format: 'csv' } });
    const csv = (hour, last) => `ts,${names}\n${formatTime(hour)},${names.slice(1).map((_, n) => n)},${last}\n`;
    await table.put(H, 'good.csv', csv(H, 1.5));
    await table.put(H - HOUR, 'bad.csv', csv(H - HOUR, 'x'));
    expect((await table.run()).holds).toMatchObject([{ message: expect.stringContaining('c299 is not a number') }]);
    expect(await table.query('SELECT c0, c298, c299 FROM TABLE')).toEqual([{ c0: '0', c298: 298, c299: 1.5 }]);
  });

  test('with badRows.max, read = loaded + filtered + rejected', async () => {
    const table = new LiveTable({ engine, dimensions, filter: "id <> 'skip'", badRows: { max: 3 } });
    const ts = formatTime(H);
    const bad = [`{"ts":"${ts}","id":"x","v":"abc"}`, '{"ts":"1999-01-01","id":"y","v":1}', '{oops'];
    await table.put(
      H,
      'a.json',
      `${toJsonLines(['a', 'b', 'skip'].map((id) => ({ ts, id, v: 1 })))}${bad.join('\n')}\n`,
    );
    await table.put(H, 'b.json', toJsonLines([{ ts, id: 'c', v: 1 }]));
    const status = await table.run();
    expect(status.notices.map(({ message }) => message).join()).toContain('6 rows read: 2 good, 1 filtered, 3 bad');
    await table.run('rebuild', { hour: ts });
    expect(await table.queryIds()).toEqual(['a@0', 'b@0', 'c@0']);
    const rejects = await sql(`SELECT * FROM ${table.name}_rejects`);
    expect(rejects.map(({ content }) => content).sort()).toEqual(bad.sort());
    expect(new Set(rejects.map(({ reason }) => reason)).size).toBe(3);
    expect(rejects[0].file).toBe(`s3://drops/${table.key(H, 'a.json')}`);
  });

  test('rows that an edit of a type makes bad are rejects after a rebuild, and earlier ones are not stored again', async () => {
    const table = new LiveTable({ engine, dimensions: { id: 'string', v: 'string' }, badRows: { max: 3 } });
    const ts = formatTime(H);
    const rows = [
      { ts, id: 'a', v: '1' },
      { ts, id: 'b', v: 'abc' },
      { ts: '1999-01-01', id: 'c', v: '2' },
    ];
    await table.put(H, 'a.json', toJsonLines(rows));
    await table.run();
    table.edit({ dimensions: { id: 'string', v: 'long' } });
    await table.run('rebuild', { hour: ts });
    expect(await table.queryIds()).toEqual(['a@0']);
    const rejects = await sql(`SELECT content FROM ${table.name}_rejects`);
    expect(rejects.map(({ content }) => JSON.parse(content).id).sort()).toEqual(['b', 'c']);
  });
});

test('one bad file among a thousand is found in few tasks, and its repair clears the hold', async () => {
  const table = new LiveTable();
  for (let n = 0; n < 1000; n++)
    await table.put(H, `${n}.json`, n === 637 ? '{"ts":"never","id":"x"}\n' : formatEvents(H, n));
  const status = await table.run();
  expect(status.holds).toMatchObject([{ code: 'bad_rows', message: expect.stringContaining('/637.json') }]);
  expect(status.chunks).toMatchObject([{ state: 'incomplete', held: true }]);
  expect(await table.queryIds()).toHaveLength(999);
  expect((await table.cli('run')).code).toBe(1);
  expect(await table.countRuns()).toBeLessThan(40);

  await table.put(H, '637.json', formatEvents(H, 637));
  expect(listHoldCodes(await table.run())).toEqual([]);
  expect(new Set(await table.queryIds()).size).toBe(1000);
});

test('a column that changes type is held until that is accepted, and a new column is reported', async () => {
  const table = new LiveTable({ dimensions: { id: 'long' }, source: { format: 'parquet' } });
  await table.put(H, 'a.parquet', await writeParquet(`SELECT '${formatTime(H)}' AS ts, 1 AS id`));
  await table.run();
  await table.put(H, 'b.parquet', await writeParquet(`SELECT '${formatTime(H)}' AS ts, '2' AS id, 0 AS extra`));
  expect([listHoldCodes(await table.run()), await table.queryIds()]).toEqual([['type_changed'], ['1@0']]);
  expect((await table.run('retry')).notices).toMatchObject([
    { message: expect.stringContaining('does not use: extra') },
  ]);
  expect(await table.queryIds()).toEqual(['1@0', '2@0']);
});

test('a file that is damaged past its header is held, and the others load', async () => {
  const table = new LiveTable();
  const packed = gzipSync(formatEvents(H, ...Array.from({ length: 60_000 }, (_, n) => n * 7919)));
  await table.put(H, 'cut.json.gz', packed.subarray(0, packed.length - 5000));
  await table.put(H, 'good.json', formatEvents(H, 'good'));
  expect((await table.run()).holds).toMatchObject([
    { code: 'unreadable_file', message: expect.stringContaining('cut.json.gz') },
  ]);
  expect(await table.queryIds()).toEqual(['good@0']);
});

test('a truncated zstd file is held alone, and its repair clears the hold', async () => {
  const table = new LiveTable({}, { tasks: { attempts: 3 } });
  // Hashes do not compress, so the cut lies beyond the part that is inspected.
  const ids = Array.from({ length: 20_000 }, (_, index) => createHash('sha1').update(`${index}`).digest('hex'));
  const compressed = zstdCompressSync(formatEvents(H, ...ids));
  await table.put(H, 'cut.json.zst', compressed.subarray(0, -5000));
  for (const id of ['a', 'b']) await table.put(H, `${id}.json.zst`, zstdCompressSync(formatEvents(H, id)));
  expect((await table.run()).holds).toMatchObject([{ message: expect.stringContaining('/cut.json.zst') }]);
  expect(await table.queryIds()).toEqual(['a@0', 'b@0']);

  await table.put(H, 'cut.json.zst', zstdCompressSync(formatEvents(H, 'c')));
  expect([listHoldCodes(await table.run()), await table.queryIds()]).toEqual([[], ['a@0', 'b@0', 'c@0']]);
});

test('an ORC file with zstd loads or is held alone, depending on the Druid version', async () => {
  const table = new LiveTable({ source: { ...FIXTURE_SOURCE, format: 'orc' } }, { tasks: { attempts: 3 } });
  for (const name of ['rows-zlib.orc', 'rows-zstd.orc'])
    await table.put(FIXTURE_HOUR, name, readFixture(`files/${name}`));
  const { holds } = await table.run();
  const rows = await table.query('SELECT id FROM TABLE');
  expect({ holds, ids: rows.map(({ id }) => id).sort() }).toMatchObject(
    holds.length === 0
      ? { ids: ['zlib', 'zstd'] }
      : { holds: [{ message: expect.stringContaining('/rows-zstd.orc') }], ids: ['zlib'] },
  );
});
