import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { deleteObject, fetchJson, sql } from '../../deploy/local/clients.ts';
import { writeParquet } from '../../deploy/local/events.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { writeAvro } from '../support/avro.ts';
import { expectCases } from '../support/file-cases.ts';
import { ENGINES, expectVerified, formatEvents, H, listHoldCodes, LiveTable, STAGING } from '../support/live-table.ts';
import { waitUntil } from '../support/process.ts';

const dimensions = { id: 'string', v: 'long' };
const [A, B] = ['{"ts":"T","id":"a","v":1}', '{"ts":"T","id":"b","v":2}'];
const ROWS = [
  ['a', 1],
  ['b', 2],
];
const toFirehose = (hour, ...ids) => formatEvents(hour, ...ids).replaceAll('\n', '');

describe.each(ENGINES)('on %s', (engine) => {
  test('JSON in any layout gives its rows, or a hold that names the cause', () =>
    expectCases(
      { engine, dimensions },
      {
        firehose: [A + B, ROWS],
        'firehose-gz': [A + B, ROWS],
        'pretty.json': [JSON.stringify([JSON.parse(A), JSON.parse(B)], null, 2), ROWS],
        'empty.json': ['[]', []],
        'bad.json': [
          `[${A},{"ts":"T","id":["b"],"v":2},7]`,
          /2 bad rows of 3.*(?=.*id holds an object or a list, as in: \{"ts")(?=.*not a JSON object, as in: 7)/,
        ],
        'number.json': [`${A}{"ts":"T","id":"b","v":"x"}`, /v is not a whole number(?=.*id=b)(?=.*ts=\d{4}-.*Z)/],
        'cloudtrail.json': [`{"Records":[${A}]}`, /source.recordPath: \$.Records/],
      },
      STAGING,
    ));

  test("a staged time is the one that Druid's own parser gives", async () => {
    const table = new LiveTable({ engine }, STAGING);
    const formatLocal = (hours) => formatTime(H + hours * HOUR).slice(0, 19);
    const times = [
      ...['', '.1', '.999999999', '.0129']
        .flatMap((fraction) => [`${fraction}Z`, fraction])
        .map((end) => formatLocal(0) + end),
      `${formatLocal(5.5)}+05:30`,
      `${formatLocal(-11).replace('T', ' ')}.25-11:00`,
    ];
    const formatRows = (name, texts) => texts.map((ts, index) => JSON.stringify({ ts, id: `${name}${index}` }));
    await table.put(H, 'original.json', formatRows('a', times).join('\n'));
    await table.put(H, 'converted.json', formatRows('b', times).join(''));
    await table.put(H, 'as-text.json', formatRows('c', [...times, `${formatLocal(1)}+01`]).join(''));
    expect((await table.run()).holds).toEqual([]);
    const offsets = [0, 0, 100, 100, 999, 999, 12, 12, 0, 250];
    const toEntries = (name, some) => some.map((offset, index) => [name + index, H + offset]);
    expect(Object.fromEntries((await table.scanRows()).map(({ id, __time }) => [id, __time]))).toEqual(
      Object.fromEntries([...toEntries('a', offsets), ...toEntries('b', offsets), ...toEntries('c', [...offsets, 0])]),
    );
  });

  test('CSV that Druid cannot split gives its rows, also where that shows only deep in the file', () =>
    expectCases(
      { engine, dimensions, filter: 'v > 0', source: { format: 'csv' } },
      {
        'break.csv': ['ts,id,v\r\nT,"a\r\nb",1\r\n', [['a\r\nb', 1]]],
        'late-break.csv': [`ts,id,v\n${'T,x,0\n'.repeat(5000)}T,"a\nb",1\n`, [['a\nb', 1]]],
        'mac.csv': ['ts,id,v\rT,a,1\rT,b,2\r', ROWS],
        'spark.csv': ['ts,id,v\nT,"a\\"b",1\n', /source.escape/],
        'comment.csv': ['ts,id,v\n# made by hand\nT,a,1\n', /source.comment/],
        'latin1.csv': [Buffer.from('ts,id,v\nT,é,1\n', 'latin1'), /source.encoding/],
      },
      STAGING,
    ));

  test.each([
    [{ recordPath: '$.Records' }, `{"Records":[${A},${B}]}`, ROWS, STAGING],
    [{ format: 'csv', escape: '\\' }, 'ts,id,v\nT,"a\\"b",1\n', [['a"b', 1]], STAGING],
    [{ format: 'csv', encoding: 'windows-1252' }, Buffer.from('ts,id,v\nT,é,1\n', 'latin1'), [['é', 1]], STAGING],
    [{ format: 'tsv', comment: '#' }, '#Version: 1.0\n#Fields: ts id v\nT\ta\t1\n# "x\nT\tb\t2\n', ROWS, {}],
    [{ format: 'logs', lineColumn: false }, 'T INFO id=a v=1\rT INFO id=b v=2\r', ROWS, STAGING],
  ])('the keys %j load their file', (source, body, rows, config) =>
    expectCases(
      { engine, dimensions, source, time: { column: source.format === 'logs' ? 'time' : 'ts' } },
      { file: [body, rows] },
      config,
    ),
  );

  test('Parquet and Avro types that Druid would misread keep their values', async () => {
    const uuid = '0f8fad5b-d9cb-469f-a165-70867728950e';
    const expected = {
      id: uuid,
      clock: '01:02:03.5',
      big: '18446744073709551615',
      wide: '123456789012345678.90',
      stamp: H,
      stamps: [formatTime(H), formatTime(H)].map((text) => text.replace('Z', '.000Z')),
    };
    const columns = {
      id: 'string',
      clock: 'string',
      big: 'string',
      wide: 'string',
      stamp: { type: 'long', from: '$.m.k' },
      stamps: 'strings',
    };
    const micros = { type: 'long', logicalType: 'timestamp-micros' };
    const decimal = (scale) => ({ type: 'bytes', logicalType: 'decimal', precision: 20, scale });
    const toBytes = (integer) => Buffer.from(integer.toString(16).padStart(20, '0'), 'hex');
    const time = BigInt(H) * 1000n;
    const files = {
      parquet:
        await writeParquet(`SELECT make_timestamp(${time}) AS ts, '${uuid}'::UUID AS id, TIME '01:02:03.5' AS clock,
        ${expected.big}::UBIGINT AS big, ${expected.wide}::DECIMAL(20, 2) AS wide, MAP {'k': ts} AS m, [ts, ts] AS stamps`),
      avro: await writeAvro(
        {
          ts: micros,
          id: ['boolean', 'string'],
          clock: { type: 'int', logicalType: 'time-millis' },
          big: decimal(0),
          wide: decimal(2),
          m: { type: 'map', values: micros },
          stamps: { type: 'array', items: micros },
        },
        [
          {
            ts: time,
            id: { string: uuid },
            clock: 3_723_500,
            big: toBytes(2n ** 64n - 1n),
            wide: toBytes(12345678901234567890n),
            m: { k: time },
            stamps: [time, time],
          },
        ],
      ),
    };
    const loadFile = async ([format, body]) => {
      const table = new LiveTable({ engine, dimensions: columns, source: { format } }, STAGING);
      await table.put(H, 'file', body);
      expect([(await table.run()).holds, await table.scanRows()], format).toEqual([[], [{ __time: H, ...expected }]]);
    };
    await Promise.all(Object.entries(files).map(loadFile));
  });
});

test('setting staging clears the hold, and a transcoded file is rejected from, rebuilt, previewed and verified', async () => {
  const table = new LiveTable({ badRows: { max: 1 } });
  const bad = '{"ts":"never","id":"x","unused":1}';
  await table.put(H, 'a', toFirehose(H, 'a', 'b') + bad);
  await table.put(H, 'b.json', formatEvents(H, 'c'));
  expect((await table.run()).holds).toMatchObject([
    { code: 'needs_staging', fix: expect.stringContaining('staging: s3://') },
  ]);

  table.configure({ staging: 's3://absent/staging/' });
  expect(listHoldCodes(await table.run())).toEqual(['staging_refused']);
  table.configure(STAGING);
  expect([listHoldCodes(await table.run()), await table.queryIds()]).toEqual([[], ['a@0', 'b@0', 'c@0']]);
  expect(await sql(`SELECT content FROM ${table.name}_rejects`)).toEqual([{ content: bad }]);

  await table.put(H, 'b.json', toFirehose(H, 'd', 'e'));
  expect([listHoldCodes(await table.run()), await table.queryIds()]).toEqual([[], ['a@0', 'b@0', 'd@0', 'e@0']]);
  await expectVerified(table);
  const { stdout, stderr } = await table.cli('preview', table.name, '--json');
  expect(stderr).toBe('');
  const preview = JSON.parse(stdout);
  expect(preview.rows.map(({ id }) => id)).toEqual(['d', 'e']);
  const { checks } = JSON.parse((await table.cli('doctor', '--json')).stdout);
  expect(checks.find(({ check }) => check === 'staging').detail).toContain('Druid can read it');
  expect(await table.listStagedKeys()).toEqual([]);
});

test('a staged copy that is deleted before its task starts is written again', async () => {
  const table = new LiveTable({}, STAGING);
  await table.run('pause');
  await table.put(H, 'a', toFirehose(H, 'a', 'b'));
  await table.run();
  const keys = await table.listStagedKeys();
  expect(keys).toHaveLength(1);
  await deleteObject(keys[0]);
  await table.run('resume');
  expect([await table.queryIds(), await table.listStagedKeys()]).toEqual([['a@0', 'b@0'], []]);
});

test('Druid reads every member of a gzip file, and a damaged later member is a hold', async () => {
  const table = new LiveTable({ source: { format: 'csv' } });
  const toMembers = (hour) =>
    Array.from({ length: 300 }, (_, member) =>
      gzipSync(
        (member ? '' : 'ts,id\n') +
          Array.from({ length: 20 }, () => `${formatTime(hour)},${crypto.randomUUID()}\n`).join(''),
      ),
    );
  await table.put(H, 'good.csv.gz', Buffer.concat(toMembers(H)));
  const damaged = toMembers(H - HOUR);
  damaged[290][1] = 0;
  await table.put(H - HOUR, 'damaged.csv.gz', Buffer.concat(damaged));
  expect((await table.run()).holds).toMatchObject([{ message: expect.stringContaining('damaged.csv.gz is damaged') }]);
  expect(await table.query('SELECT COUNT(*) AS n FROM TABLE')).toEqual([{ n: 6000 }]);
});

/** The peak resident memory of a process's children, in megabytes. */
function readChildMemory(pid: number) {
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean);
  return Math.max(
    0,
    ...children.map(
      (child) => Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${child}/status`, 'utf8'))?.[1] ?? 0) / 1024,
    ),
  );
}

test('transcoding a large file survives kill -9 within its memory bound, and leaves no staged file', async () => {
  const table = new LiveTable(
    {
      dimensions: { kind: 'string' },
      metrics: { n: 'count', total: { sum: 'v', type: 'long' }, bytes: { sum: 'size', sql: 'LENGTH(pad)' } },
      granularity: 'hour',
      // A task that asks for all slots deadlocks with one that another test's controller submits at the same time.
      maxSlots: 4,
    },
    STAGING,
  );
  // TRANSCODE_MB=1000 gives the figures in docs/performance.md.
  const blockCount = Number(process.env.TRANSCODE_MB ?? 80);
  const ROWS_PER_BLOCK = 4000;
  const formatBlock = () =>
    Buffer.from(
      Array.from({ length: ROWS_PER_BLOCK }, (_, v) =>
        JSON.stringify({ ts: formatTime(H), kind: `k${v % 7}`, v, pad: randomBytes(148).toString('base64') }),
      ).join(''),
    );
  await table.put(H, 'firehose', Buffer.concat(Array.from({ length: blockCount }, formatBlock)));

  const killed = table.start('serve');
  // S3Proxy lists an upload that is under way as an incomplete entry.
  await waitUntil(async () => (await table.listStagedKeys().catch(() => [])).length > 0);
  killed.child.kill('SIGKILL');
  await killed.ended;

  const { child, address } = table.start('serve');
  const url = `${await address()}/v1/status/${table.name}`;
  let peakMb = 0;
  const responseTimes = [];
  await waitUntil(async () => {
    peakMb = Math.max(peakMb, readChildMemory(child.pid));
    const startedAt = performance.now();
    const [status] = (await fetchJson(url)).tables;
    if (status.waits.some(({ message }) => message.includes('transcoding')))
      responseTimes.push(performance.now() - startedAt);
    return status.recentDeliveries[0]?.queryableAt;
  }, 500_000);
  console.log({
    peakMb,
    transcodingResponses: responseTimes.length,
    statusP99Ms: responseTimes.sort((a, b) => a - b)[Math.floor(responseTimes.length * 0.99)],
  });
  expect(await table.query('SELECT SUM(n) AS n, SUM(total) AS total FROM TABLE')).toEqual([
    { n: blockCount * ROWS_PER_BLOCK, total: (blockCount * ROWS_PER_BLOCK * (ROWS_PER_BLOCK - 1)) / 2 },
  ]);
  expect(await table.listStagedKeys()).toEqual([]);
  expect(peakMb).toBeGreaterThan(0);
  expect(peakMb).toBeLessThan(1000);
});
