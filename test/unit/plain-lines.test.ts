// The fast path for plain lines must give exactly what the parsers give.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { chooseOptionalWork } from '../../src/scan/optional-work.ts';
import { scanBytes, transcodeBytes } from '../support/scan.ts';

const SPEC = {
  dimensions: { id: 'string', n: 'long', x: 'double', city: { type: 'string', from: '$.geo.city', optional: true } },
};
const CSV_SPEC = { dimensions: { id: 'string', n: 'long', x: 'double' } };
const TIME = '2026-12-01T10:00:00.000Z';
/** A limit on the rows turns the fast path off. */
const WITHOUT_TEMPLATES = { maxRows: 1e9 };

const pickMostly = (usual, ...others) =>
  fc.oneof({ arbitrary: fc.constantFrom(...usual), weight: 6 }, fc.constantFrom(...others));
const toDouble = (row) => (Array.isArray(row) && /^-?[\d.]+(e|$)/i.test(row[3]) ? row.with(3, Number(row[3])) : row);

async function expectSameRows(key, text, spec) {
  const transcode = async (request) => {
    const rows = await transcodeBytes(key, text, spec, { optionalWork: 'transcode', ...request });
    const { fileSchema } = await scanBytes(key, text, spec, {
      hasStaging: true,
      optionalWork: 'transcode',
      ...request,
    });
    return [Array.isArray(rows) ? rows.map(toDouble) : rows, fileSchema];
  };
  expect(await transcode({})).toEqual(await transcode(WITHOUT_TEMPLATES));
}

test('JSON lines', async () => {
  const line = fc
    .tuple(
      pickMostly([`"${TIME}"`], '"2026-12-01 10:00:00"', 'null', '5', '""'),
      pickMostly(
        ['"a"', '"é😀 $1"', '""', 'null'],
        '"\\""',
        '"a\\tb"',
        '"\\u0002t"',
        '"\uFFFD"',
        '7',
        '1.50',
        'true',
        '["a"]',
        '12345678901234567890',
      ),
      pickMostly(['1', '-20', '0', 'null'], '"3"', '1.0', '-0', '1e3', '9007199254740993', '"x"', '01', 'false'),
      pickMostly(['1.5', '2', '-0.25'], '1e-7', '"1.5"', '0.1234567890123456789012', '1e400', '{}'),
      pickMostly(
        ['"geo":{"city":"x"}', '"geo":null'],
        '"geo":{"City":"y","z":1}',
        '"other":[1,"a"]',
        '"é\\"}":{},"other":["],\\\\", null]',
        '"geo": {"z": "\\",", "city": "n"}',
        '"geo":"text"',
        '"id":"twice"',
        '"other":"\\x"',
      ),
      pickMostly(['\n'], '\r\n', ' \n', '\n\n', '}\n'),
    )
    .map(([ts, id, n, x, rest, end]) => `{"ts":${ts},"id":${id},"n":${n},"x":${x},${rest}}${end}`);
  await fc.assert(
    fc.asyncProperty(fc.array(line, { minLength: 2, maxLength: 12 }), (lines) =>
      expectSameRows('a.json', lines.join(''), SPEC),
    ),
    { seed: 1, numRuns: 300 },
  );
});

test('CSV lines', async () => {
  const line = fc
    .tuple(
      pickMostly([TIME, `"${TIME}"`], '2026-12-01 10:00:00', '', 'ts'),
      pickMostly(['a', '"b,c"', '', '""', 'é $1'], '"a""b"', 'a"b', '"a\nb"', 'a\tb', '\uFFFD', '"a"b', ' '),
      pickMostly(['1', '"-20"', ''], '007', '1.0', '""', 'x', '9007199254740993'),
      pickMostly(['1.5', '2'], '.5', 'NaN', '1,2'),
      pickMostly(['\n'], '\r\n', '\n\n', '\n,,,\n', '\nts,id,n,x\n'),
    )
    .map(([ts, id, n, x, end]) => `${ts},${id},${n},${x}${end}`);
  await fc.assert(
    fc.asyncProperty(fc.array(line, { minLength: 2, maxLength: 12 }), (lines) =>
      expectSameRows('a.csv', `ts,id,n,x\n${lines.join('')}`, CSV_SPEC),
    ),
    { seed: 1, numRuns: 300 },
  );
});

const ROW = `${TIME},a,1,1.5\n`;

test.each([
  ['', 'tsv', ['string', 'long', 'double']],
  [`${TIME},"a,b",2,3`, 'csv', ['string', 'long', 'double']],
  [`${TIME},a,1.0,NaN\n`, 'tsv', ['string', undefined, undefined]],
  ...['\n', ',,,\n', 'ts,id,n,x\n', `${TIME},a,1\n`, `${TIME},a"b,1,1\n`, `${TIME},\uFFFD,1,1\n`].map((line) => [
    line,
    undefined,
    [undefined, undefined, undefined],
  ]),
])('a last line %j decides how Druid reads a large CSV file', async (line, plainFormat, plainTypes) => {
  const { fileSchema } = await scanBytes('a.csv', `ts,id,n,x\n${ROW.repeat(20_000)}${line}`, CSV_SPEC, {
    optionalWork: 'check',
  });
  const { id, n, x } = fileSchema.fields;
  expect([fileSchema.delimited.plainFormat, [id, n, x].map(({ plainType }) => plainType)]).toEqual([
    plainFormat,
    plainTypes,
  ]);
});

test.each([
  [{ nulls: ['-1'] }, [undefined, undefined]],
  [{ thousands: '.', decimal: ',' }, ['long', undefined]],
])('no number is plain that means another under %j', async (source, plainTypes) => {
  const { fields } = (await scanBytes('a.csv', `ts,id,n,x\n${TIME},a,-1,1.500\n`, { ...CSV_SPEC, source })).fileSchema;
  expect([fields.n.plainType, fields.x.plainType]).toEqual(plainTypes);
});

test.each([
  ['one large file', 'a.csv.gz', [60e6], 0, true, 'transcode'],
  ['one large file without staging', 'a.csv.gz', [60e6], 0, false, 'check'],
  ['small files', 'a.csv', [1e6, 1e6], 0, true, undefined],
  ['ten large files, which Druid reads side by side', 'a.csv', Array(10).fill(200e6), 0, true, 'check'],
  ['a hundred large files', 'a.csv', Array(100).fill(200e6), 0, true, undefined],
  ['one large file behind a long queue', 'a.csv', [200e6], 10e9, true, undefined],
])('optional work for %s', (_, key, sizes, pendingBytes, hasStaging, expected) => {
  const files = sizes.map((size) => ({ key, size }));
  expect(chooseOptionalWork(files, { format: 'csv' }, { processCount: 2, pendingBytes }, hasStaging)).toBe(expected);
});

const transcodeTimes = async (times, time = {}) => {
  const text = `ts,id\n${times.map((ts) => `${ts},a\n`).join('')}`;
  const rows = await transcodeBytes('a.csv', text, { time: { column: 'ts', ...time } }, { optionalWork: 'transcode' });
  return rows.map(([ts]) => ts);
};

test('a staged time has the milliseconds of its ISO text', async () => {
  const time = fc
    .tuple(
      fc.date({ min: new Date('2002-01-01'), max: new Date('2285-12-31'), noInvalidDate: true }),
      fc.constantFrom('T', ' '),
      fc.stringMatching(/^(\.\d{1,9})?$/),
      fc.constantFrom('', 'Z', '+00:00', '-03:30', '+14:00'),
    )
    .map(
      ([date, separator, fraction, offset]) =>
        date.toISOString().slice(0, 19).replace('T', separator) + fraction + offset,
    );
  const times = await fc.sample(time, { seed: 1, numRuns: 3000 });
  const toMillis = (text) =>
    Temporal.Instant.from(/(Z|:\d\d.*[+-].*)$/.test(text) ? text : `${text}Z`).epochMilliseconds;
  expect(await transcodeTimes([...times, ''])).toEqual([...times.map((text) => String(toMillis(text))), null]);
});

test.each([
  ...[
    '2027-02-29',
    '2026-13-01',
    '2026-00-10',
    '2026-12-00',
    '2026-04-31',
    '2001-12-31',
    '2286-01-01',
    '2026/12/01',
  ].map((day) => [`${day}T10:00:00Z`]),
  ...['24:00:00Z', '10:60:00Z', '23:59:60Z', '10:00Z', '10:00:0', '10:00:00.Z', '10:00:00.0123456789Z', '10:00:00z']
    .concat(['10:00:00+15:00', '10:00:00+01', '10:00:00+0100', '10:00:00Z ', '10:00:00 01:00', '1x:00:00Z'])
    .map((clock) => [`2026-12-01T${clock}`]),
  ['2026-12-01'],
  ['2026-12-01T10:00:00', { zone: 'Europe/Berlin' }],
])('with the time %j, all of a staged file keep their text', async (last, time) => {
  expect(await transcodeTimes([TIME, TIME, last], time)).toEqual([TIME, TIME, last]);
});
