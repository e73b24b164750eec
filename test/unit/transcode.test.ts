// The staged rows of each kind of file, including the inputs on which a reading library is silently wrong.
import { gzipSync, zstdCompressSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { writeParquet } from '../../deploy/local/events.ts';
import { writeAvro } from '../support/avro.ts';
import { readFixture } from '../support/process.ts';
import { scanBytes, transcodeBytes } from '../support/scan.ts';

const [A, B] = ['{"ts":"1","id":"a"}', '{"ts":"2","id":"b"}'];
const ROWS = [
  ['1', 'a'],
  ['2', 'b'],
];
const toUtf16 = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le');
/** Longer than the head of a file, and than one chunk of its stream. */
const FILLER = `${A}\n`.repeat(20_000);

async function expectResult(key, content, spec, expected) {
  const result = await transcodeBytes(key, content, spec);
  expect(result).toEqual(expected instanceof RegExp ? expect.stringMatching(expected) : expected);
}

describe('JSON', () => {
  test.each([
    ['objects back to back', A + B, ROWS],
    ['an array', `[${A},${B}]`, ROWS],
    ['an array on each line', `[${A}]\n[]\n[${B}]\n`, ROWS],
    ['an empty array', '[]', []],
    ['pretty-printed objects', [A, B].map((text) => JSON.stringify(JSON.parse(text), null, 2)).join('\r\n'), ROWS],
    ['a comma after each line', `${A},\n${B},\n`, ROWS],
    ['CR line ends', `${A}\r${B}\r`, ROWS],
    ['UTF-16LE', toUtf16(`${A}\n${B}`), ROWS],
    ['UTF-16BE', toUtf16(`${A}\n${B}`).swap16(), ROWS],
    ['gzip under a plain name', gzipSync(`${A}\n${B}`), ROWS],
    ['gzip members with padding after them', Buffer.concat([gzipSync(A), gzipSync(B), Buffer.alloc(9)]), ROWS],
    ['zstd frames', Buffer.concat([zstdCompressSync(A), zstdCompressSync(B)]), ROWS],
    ['a change of letter case', `${A}\n{"TS":"2","Id":"b"}`, ROWS],
    ['a line that is not JSON', `${A}\n{oops\n${B}`, [ROWS[0], 'the line is not a JSON object', ROWS[1]]],
    ['an item that is no object', `[${A},7]`, [ROWS[0], 'the line is not a JSON object']],
    ['a list in a scalar', `${A}\n{"ts":"2","id":["b"]}`, [ROWS[0], 'id holds an object or a list']],
    ['a lone surrogate', `[${A},{"ts":"2","id":"\\ud800"}]`, [ROWS[0], expect.stringContaining('lone surrogate')]],
    ['an array that is cut after a comma', `[\n${A},\n${B},\n`, /not valid JSON at its end/],
    ['objects with commas between them', `${A},${B}`, /not valid JSON/],
    ['a pretty-printed object that is cut', `{\n"a": [\n${A}\n`, /not valid JSON/],
    ['deep nesting', '['.repeat(100_000), /nesting depth/],
    ['a list of records', `{"Records":[${A}]}`, /source.recordPath: \$\.Records/],
    ['a huge list of records', `{"Records":[${`${A},`.repeat(900_000)}${B}]}`, /source.recordPath: \$\.Records/],
  ])('with %s', (_, content, expected) => expectResult('a.json', content, {}, expected));

  test.each([
    [`{"n":1,"data":{"rows":[${A}]}}{"data":{"rows":[]}}\n{"data":{"x":[${A}],"rows":[${B}]},"n":[2]}`, ROWS],
    [`[{"data":{"rows":[${A}]}},{"data":{"rows":${B}}}]`, ROWS],
    [`{"data":{"rows":[${A}]}}{"data":{}}`, [ROWS[0], 'the document has no list at $.data.rows']],
    [A, /no objects at source.recordPath/],
  ])('with source.recordPath: %s', (content, expected) =>
    expectResult('a.json', content, { source: { recordPath: '$.data.rows' } }, expected),
  );

  test.each(['lines', 'an array'])(
    'numbers in %s keep their value, in the spelling that Druid gives them',
    async (layout) => {
      const spellings = {
        '0.12345678901234567890123': '0.12345678901234567890123',
        '123456789012345678901234567890': '123456789012345678901234567890',
        '9007199254740993': '9007199254740993',
        '1.0000000000000000001': '1.0000000000000000001',
        '1e999': '1e999',
        '1e-999': '1e-999',
        '1.10': '1.1',
        '1.0': '1.0',
        '-0.0': '-0.0',
        '1e3': '1000.0',
        '12345678.5': '1.23456785E7',
        '0.0001': '1.0E-4',
      };
      const records = Object.keys(spellings).map((literal) => `{"ts":"1","id": ${literal} }`);
      const rows = await transcodeBytes('a.json', layout === 'lines' ? records.join('\n') : `[${records}]`);
      expect(rows.map(([, id]) => id)).toEqual(Object.values(spellings));
    },
  );

  test.each([
    ['a second object on a line', A + B, { hold: { code: 'needs_staging' } }],
    ['a second object on a line of a damaged file', `{oops\n${A},${B}`, { hold: { code: 'needs_staging' } }],
    [
      'another letter case',
      '{"ts":"2","ID":"b"}',
      { fileSchema: { asLines: true, fields: { id: { otherNames: ['id'] } } } },
    ],
    [
      'a long number',
      '{"ts":"2","id":0.12345678901234567890123}',
      { fileSchema: { fields: { id: { isRounded: true } } } },
    ],
    ['a list of one', '{"ts":"2","id":["a"]}', { fileSchema: { fields: { id: { defects: ['shape'] } } } }],
  ])('without staging, %s is found deep in a file', async (_, line, expected) => {
    expect(await scanBytes('a.json', `${FILLER}${line}\n${FILLER}`)).toMatchObject(expected);
  });

  test('a clean file is not transcoded', async () => {
    expect(await transcodeBytes('a.json.gz', Buffer.concat([gzipSync(FILLER), gzipSync(B)]))).toBe('not transcoded');
  });

  test('a large file has several parts, which hold each row once', async () => {
    const ids = Array.from(
      { length: 60_000 },
      (_, index) => Buffer.from(crypto.getRandomValues(new Uint8Array(600))).toString('base64') + index,
    );
    const content = ids.map((id) => JSON.stringify({ ts: '1', id })).join('');
    expect((await scanBytes('a.json', content, {}, { hasStaging: true })).stagedCopy.keys.length).toBeGreaterThan(1);
    expect((await transcodeBytes('a.json', content)).every(([, id], index) => id === ids[index])).toBe(true);
  });
});

describe.each(['json', 'csv', 'logs'])('compressed %s', (format) => {
  const text = format === 'json' ? FILLER : `ts,id\n${'1,a\n'.repeat(1e6)}`;
  const member = gzipSync(text);
  const changeByte = (index) =>
    Buffer.from(member).fill(
      member.at(index) ^ 1,
      (index + member.length) % member.length,
      ((index + member.length) % member.length) + 1,
    );

  test.each([
    ['a damaged header', changeByte(1)],
    ['a zeroed header', Buffer.from(member).fill(0, 0, 10)],
    ['padding before it', Buffer.concat([Buffer.alloc(300_000), member])],
    ['a wrong checksum', changeByte(-6)],
    ['a cut', member.subarray(0, -9)],
  ])('whose later gzip member has %s is held', async (_, later) => {
    expect((await scanBytes(`a.${format}.gz`, Buffer.concat([member, later]))).hold.message).toMatch(
      /damaged or cut short/,
    );
  });
});

test.each([
  ['truncated zstd', zstdCompressSync(FILLER + B).subarray(0, -3)],
  ['junk after a zstd frame', Buffer.concat([zstdCompressSync(A), Buffer.from(B)])],
  ['truncated bzip2', readFixture('files/rows.json.bz2').subarray(0, -8)],
])('%s is held', (_, content) => expectResult('a.json', content, {}, /damaged or cut short/));

describe('CSV', () => {
  test.each([
    [
      'a line break in a value',
      'ts,id\r\n1,"a\r\n\r\nts,id\n""b"""\r\n2,\r\n3,""',
      {},
      [
        ['1', 'a\r\n\r\nts,id\n"b"'],
        ['2', null],
        ['3', ''],
      ],
    ],
    ['a line break in the header', '"x\ny";ts;id\n0;1;a\n', {}, [['1', 'a']]],
    ['mixed line ends', 'ts,id\r1,a\r\n\n2,b\r', {}, ROWS],
    ['UTF-16 and a title', toUtf16('sep=\t\r\nts\tid\r\n1\ta\r\nts\tid\r\n2\tb\t\r\n\t\r\n'), {}, ROWS],
    [
      'padding',
      'ts, id\r1,  "a, b"\r2, b ',
      {},
      [
        ['1', 'a, b'],
        ['2', 'b '],
      ],
    ],
    ['windows-1252', Buffer.from('ts,id\n1,\x80\xe9', 'latin1'), { encoding: 'cp1252' }, [['1', '€é']]],
    [
      'a long delimiter',
      'ts||id\r1||"a||b"\r2||b|c',
      { delimiter: '||' },
      [
        ['1', 'a||b'],
        ['2', 'b|c'],
      ],
    ],
    [
      'escapes',
      String.raw`ts,id${'\n'}1,"a\",\\"${'\n'}2,"x\ny"${'\n'}3,x\y`,
      { escape: '\\' },
      [
        ['1', 'a",\\'],
        ['2', 'x\\ny'],
        ['3', 'x\\y'],
      ],
    ],
    [
      'escapes without quotes',
      'ts|id\n1|a \\| "b\\\nc\\\\\n2|\\N\n3|\n',
      { escape: '\\', quotes: false },
      [
        ['1', 'a | "b\nc\\'],
        ['2', '\\N'],
        ['3', null],
      ],
    ],
    [
      'comments',
      '#Version: 1 "\r#Fields: ts id\r1\tx#y\r# no\r2\t"a\r#b"',
      { comment: '#' },
      [
        ['1', 'x#y'],
        ['2', 'a\r#b'],
      ],
    ],
    [
      'too many fields and a stray quote',
      'ts,id\r1,a,x\r2,"a"b\r3,5" x\r4',
      {},
      [...Array(2).fill(expect.stringContaining('2 fields')), ['3', '5" x'], expect.stringContaining('2 fields')],
    ],
    ['a quote that is never closed', 'ts,id\r1,"a\r2,b\r', {}, /quote that is not closed/],
    ['a quote that swallows rows', 'ts,id\n1,"a\n2,b\n3,"c"\n', {}, /quote that is not closed/],
    ['escapes that the spec does not name', 'ts,id\n1,"a\\""\n2,"b"\n', {}, /source.escape/],
    ['a #Fields line that the spec does not name', '#Fields: ts id\n1\ta\n', {}, /source.comment/],
  ])('with %s', (_, content, source, expected) => expectResult('a.csv', content, { source }, expected));

  test('as a whole record', () =>
    expectResult('a.csv', 'ts,id\n1,\n', { dimensions: { all: { type: 'json', from: '$' } } }, [
      ['1', '{"ts":"1","id":null}'],
    ]));
});

test.each([
  ["'0f8fad5b-d9cb-469f-a165-70867728950e'::UUID", 'string', '0f8fad5b-d9cb-469f-a165-70867728950e'],
  ["TIME '01:02:03.00045'", 'string', '01:02:03.00045'],
  ['18446744073709551615::UBIGINT', 'string', '18446744073709551615'],
  ['4294967295::UINTEGER', 'long', '4294967295'],
  ["[TIMESTAMP '1969-12-31 23:59:59.5', NULL]", 'strings', ['1969-12-31T23:59:59.500Z', null]],
  [
    '[-0.05::DECIMAL(38, 2), 123456789012345678901234567890.10]',
    'strings',
    ['-0.05', '123456789012345678901234567890.10'],
  ],
  [
    "{'a': [1.0::DOUBLE], 'm': MAP {'k': 9007199254740993}, 'd': DATE '2026-01-02'}",
    'json',
    '{"a":[1.0],"m":{"k":9007199254740993},"d":"2026-01-02T00:00:00.000Z"}',
  ],
  ["MAP {'__proto__': 'v', 'a': NULL}", 'json', '{"__proto__":"v","a":null}'],
  ['[MAP {1: [2]}, MAP {}, NULL]', 'json', '[{"1":[2]},{},null]'],
  ['[123456789012345678.91::DECIMAL(20, 2)]', 'string[]', '["123456789012345678.91"]'],
  ["TIMESTAMP '1969-12-31 23:59:59.9985'", 'string', '-2'],
  ["TIMESTAMP '1969-12-31 23:59:59.999999'", 'string', '-1'],
])('the Parquet value %s is staged exactly', async (expression, type, expected) => {
  const file = await writeParquet(`SELECT '1' AS ts, ${expression} AS c`);
  await expectResult('a.parquet', file, { dimensions: { c: type } }, [['1', expected]]);
});

test('Parquet with a codec that Druid lacks is transcoded, or held with its name', async () => {
  const file = await writeParquet(`SELECT '1' AS ts, 'a' AS id`, '(COMPRESSION brotli)');
  await expectResult('a.parquet', file, {}, [ROWS[0]]);
  expect((await scanBytes('a.parquet', file)).hold.message).toContain('BROTLI');
});

describe('Avro', () => {
  const decimal = { type: 'bytes', logicalType: 'decimal', precision: 30, scale: 2 };
  const fields = { ts: 'string', c: ['null', 'boolean', 'long', decimal, { type: 'int', logicalType: 'date' }] };
  const values = [null, { boolean: true }, { long: 2n ** 63n - 1n }, { bytes: Buffer.from([0xff, 0x85]) }, { int: 1 }];
  const records = values.map((c) => ({ ts: '1', c }));
  const spec = { dimensions: { c: 'string' } };

  test.each(['null', 'deflate', 'zstandard'])('each branch of a union is staged exactly (%s)', async (codec) => {
    const rows = await transcodeBytes('a.avro', await writeAvro(fields, records, codec), spec);
    expect(rows.map(([, cell]) => cell)).toEqual([
      null,
      'true',
      '9223372036854775807',
      '-1.23',
      '1970-01-02T00:00:00.000Z',
    ]);
  });

  test('a map keeps the key __proto__', async () => {
    const c = ['null', { type: 'map', values: 'string' }];
    const file = await writeAvro({ ts: 'string', c }, [
      { ts: '1', c: { map: JSON.parse('{"__proto__":"v","a":"b"}') } },
    ]);
    await expectResult('a.avro', file, { dimensions: { c: 'json' } }, [['1', '{"__proto__":"v","a":"b"}']]);
  });

  test('a truncated file is held', async () => {
    await expectResult('a.avro', (await writeAvro(fields, records)).subarray(0, -20), spec, /cut short/);
  });
});
