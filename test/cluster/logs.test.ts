import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { formatTime, HOUR, MINUTE } from '../../src/model/time.ts';
import { Examples } from '../support/examples.ts';
import { ENGINES, H, listHoldCodes, LiveTable, STAGING } from '../support/live-table.ts';
import { LOG_DIMENSIONS, plainLogText } from '../support/log-lines.ts';
import { scanBytes } from '../support/scan.ts';

test('the logs equal what DuckDB finds in them, after a late file and a correction', async () => {
  const examples = new Examples(['app_logs']);
  const line = (time, n) =>
    `${formatTime(time + n * MINUTE)} ${['INFO', 'WARN'][n % 2]} [request=r-${n}] paid${n % 3 ? ` user=u${n}` : ''} ms=${n * 7} note="took ${n} user=tries" http={status=${200 + n}, peer=[ip=10.0.0.${n}]}\n`;
  const put = (hour, name, times, more = '') =>
    examples.put(examples.key('app_logs', hour, name), times.map(line).join('') + more);
  const compare = async (rows) => {
    await examples.run();
    const find = (pattern) => `nullif(regexp_extract(line, '${pattern}', 1), '')`;
    const folder = `strptime(regexp_extract(filename, '\\d{4}/\\d\\d/\\d\\d/\\d\\d'), '%Y/%m/%d/%H')`;
    const expected = await examples.queryDuckDb(`
      SELECT coalesce(try_cast(split_part(line, ' ', 1) AS TIMESTAMP), ${folder}), line, ${find(' (INFO|WARN) ')}, ${find('request=(.*?)\\]')},
        ${find('paid user=(\\w+)')}, ${find('ms=(\\d+)')}::INT, ${find('"(.*)"')}, ${find('status=(\\d+)')}::INT, ${find('ip=(.*?)\\]')}
      FROM (SELECT unnest(string_split(content, chr(10))) AS line, filename FROM read_text('@/logs/**')) WHERE line <> ''`);
    expect([
      await examples.druid('SELECT __time, line, level, request, "user", ms, note, status, peer FROM app_logs'),
      expected.length,
    ]).toEqual([expected, rows]);
  };
  await put(H, 'a.log', [H, H, H - HOUR, H], 'java.io.IOException: gone\n\tat Pay.run(Pay.java:3)\n');
  await compare(6);
  await put(H, 'late.log', [H - 9 * HOUR]);
  await put(H, 'a.log', [H, H]);
  await compare(3);
  await examples.verify();
});

const AWKWARD = [
  ['a=1 b=two', '1', 'two', null],
  ['[a=1][b=x y] c=[d=deep]', '1', 'x y', 'deep'],
  ['(a=Ada Lovelace, b=36; c.d=dotted)', 'Ada Lovelace', '36', 'dotted'],
  [String.raw`a="say \"b=no\" \\ \n" b=C:\dir\\x`, String.raw`say "b=no" \ \n`, String.raw`C:\dir\\x`, null],
  ['xa=no /path?a=no "a=no" other={a=no, c=[d=no]} b=[in brackets]', null, 'in brackets', null],
  ['a=f(x,[y]) b=1,2,3 c=Card{e=[d=no], d=é}', 'f(x,[y])', '1,2,3', 'é'],
  ['a=first a=last b={"k": "}"} and more words', 'last', '{"k": "}"}', null],
  ['a="unclosed b=(unclosed', '"unclosed', '(unclosed', null],
  ['a="one\u2028two" b=[one\u0085]', 'one\u2028two', 'one\u0085', null],
];

test.each(ENGINES)('awkward pairs are read rightly on %s', async (engine) => {
  const dimensions = { level: 'string', a: 'string', b: 'string', d: { type: 'string', from: 'c.d' } };
  const table = new LiveTable({ engine, time: undefined, source: { format: 'logs' }, dimensions });
  const stamp = (n) =>
    `[${formatTime(H + n * MINUTE)
      .slice(0, 19)
      .replace('T', ' ')},500]`;
  const lines = AWKWARD.map(([text], n) => `${stamp(n)} [main] ERROR ${text}`);
  await table.put(H, 'a.log', `\uFEFF${lines.join('\r\n')}\r\n\r\n`);
  await table.put(H, 'trace.log', `${lines[0]}\n\tat Main.run\n`);
  const status = await table.run();
  expect([listHoldCodes(status), status.holds[0].message]).toEqual([
    ['bad_rows'],
    expect.stringContaining('source.continuations'),
  ]);
  expect(await table.query('SELECT __time, level, a, b, d, line FROM TABLE')).toEqual(
    AWKWARD.map(([, a, b, d], n) => ({
      __time: new Date(H + n * MINUTE + 500).toISOString(),
      level: 'ERROR',
      a,
      b,
      d,
      line: lines[n],
    })),
  );
});

test.each(ENGINES)('plain lines give the same rows as through the general pattern on %s', async (engine) => {
  const texts = await fc.sample(plainLogText, { seed: 1, numRuns: 500 });
  const plainFile = texts.map((text, index) => `${formatTime(H + index * 1000)}${text}\n`).join('');
  const spec = { engine, time: undefined, source: { format: 'logs' }, dimensions: LOG_DIMENSIONS };
  const load = async (file) => {
    const table = new LiveTable(spec);
    await table.put(H, 'a.log', file);
    await table.run();
    const { fileSchema } = await scanBytes('a.log', file, spec);
    const rows = await table.query('SELECT * FROM TABLE');
    return { isPlain: fileSchema.plainLogs !== undefined, rowCount: rows.length, rows: rows.slice(0, texts.length) };
  };
  const [plain, general] = await Promise.all([
    load(`\uFEFF${plainFile} \r\n`),
    load(`${plainFile}${formatTime(H + 50 * MINUTE)} a=[x]\n`),
  ]);
  expect(general).toMatchObject({ isPlain: false, rowCount: texts.length + 1 });
  expect(plain).toEqual({ isPlain: true, rowCount: texts.length, rows: general.rows });
});

const formatLocalTime = (offsetHours) =>
  formatTime(H + offsetHours * HOUR)
    .slice(0, 19)
    .replace('T', ' ');

test.each(ENGINES)('an offset after a space applies, and a quoted word is no level, on %s', async (engine) => {
  const cases = [
    [-5, ' -0500 INFO', 'INFO'],
    [2, '.000 +02:00 [WARN]', 'WARN'],
    [5.5, ' +0530 IST INFO', 'INFO'],
    [-8, ' GMT-0800: text', null],
    [0, ' UTC:10.0.0.1 ERROR', 'ERROR'],
    [0, 'Z UTC', null],
    [0, ' POST /a', null],
    [0, ' -1234 rows', null],
    [0, ' -10.5 degrees', null],
    [0, ' EST=1', null],
    [0, ' level=info msg="got ERROR here"', 'info'],
    [0, ' level=info after ERROR', 'info'],
    [0, ' msg="got ERROR here" level=info', 'info'],
    [0, ' thread="a b" ERROR set level=debug', 'ERROR'],
  ];
  const ambiguous = [' EST INFO', ' CEST [12] LOG:', ' PM INFO', ' -03 [12] LOG:', ' GMT+2 INFO'];
  const source = { format: 'logs', continuations: true };
  const table = new LiveTable({ engine, time: undefined, source, dimensions: { level: 'string', id: 'long' } });
  const lines = cases.map(([offsetHours, text], id) => `${formatLocalTime(offsetHours)}${text} id=${id}\n`);
  await table.put(H, 'a.log', lines.join(''));
  await table.put(H - HOUR, 'b.log', ambiguous.map((text) => `${formatLocalTime(-1)}${text}\n`).join(''));
  expect((await table.run()).holds).toMatchObject([{ message: expect.stringMatching(/5 bad rows.*time\.zone/) }]);
  const rows = await table.query('SELECT __time, level, id FROM TABLE');
  expect(rows.toSorted((a, b) => a.id - b.id)).toEqual(
    cases.map(([, , level], id) => ({ __time: new Date(H).toISOString(), level, id })),
  );
});

test('time.zone says what a zone name means, and UTC overrides it', async () => {
  const table = new LiveTable({ time: { column: 'time', zone: 'Asia/Tokyo' }, source: { format: 'logs' } });
  await table.put(H, 'a.log', `${formatLocalTime(9)} JST id=a\n${formatLocalTime(0)} UTC id=b\n`);
  await table.run();
  expect(await table.queryIds()).toEqual(['a@0', 'b@0']);
});

test.each([
  ['logs', '', 'id=a\n', 'id=b\rid=c\n', STAGING],
  ['logs', '', 'id=a\n', 'id=b\rid=c\n', {}],
  ['csv', 'id\n', 'a\n', 'b\rc\n', STAGING],
])(
  'a CR alone after the first 64 kB of %s merges no rows (case %#)',
  async (format, header, line, lastLines, config) => {
    const spec = { time: { column: '{hour}' }, source: { format }, badRows: { max: 10 } };
    const table = new LiveTable(spec, config);
    await table.put(H, 'a', header + line.repeat(40_000) + lastLines);
    const holdCodes = listHoldCodes(await table.run());
    const counts = await table.query('SELECT COUNT(*) AS n FROM TABLE GROUP BY id ORDER BY id');
    expect([holdCodes, counts.map(({ n }) => n)]).toEqual(
      config.staging ? [[], [40_000, 1, 1]] : [['needs_staging'], []],
    );
  },
);

test('init proposes the 100 commonest keys, and its spec loads', async () => {
  const table = new LiveTable();
  const pairs = (n) => Array.from({ length: 130 - n * 30 }, (_, key) => `k${key}=${key}`).join(' ');
  await table.put(
    H,
    'a.log',
    [0, 1, 1].map((n) => `${formatTime(H)} INFO ctx=[user=u${n}] line=7 ${pairs(n)}\n  trace\n`).join(''),
  );
  const out = join(table.directory, 'proposed.yaml');
  expect(await table.cli('init', `s3://drops/${table.name}/`, '--out', out)).toMatchObject({ code: 0 });
  const { source, time, dimensions } = parse(readFileSync(out, 'utf8'));
  expect([Object.keys(dimensions).length, dimensions.k97, dimensions.k100]).toEqual([102, 'long', undefined]);
  table.edit({ time, dimensions, source: { ...source, ready: { quiet: '50ms' } } });
  await table.run();
  expect(
    await table.query(
      'SELECT COUNT(*) AS n, SUM(k97) AS k, COUNT(ctx_user) AS users, SUM(line_) AS "lines" FROM TABLE',
    ),
  ).toEqual([{ n: 6, k: 291, users: 3, lines: 21 }]);
});
