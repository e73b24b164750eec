import { describe, expect, test } from 'vitest';
import { DAY, formatTime, getBucket, HOUR } from '../../src/model/time.ts';
import { expectCases } from '../support/file-cases.ts';
import { ENGINES, expectVerified, H, listHoldCodes, LiveTable, toJsonLines } from '../support/live-table.ts';

describe.each(ENGINES)('on %s', (given) => {
  // On Druid 27, only native tasks store arrays.
  const engine = given === 'msq' ? 'auto' : given;

  test('boolean, json, array and theta columns survive compaction, a rename and a tier', async () => {
    const hour = getBucket(H - 10 * DAY, 'day').start;
    const columns = { flag: 'boolean', geo: 'json', tags: 'string[]', sizes: 'long[]', weights: 'double[]' };
    const metrics = { n: 'count', users: { theta: 'user', size: 1024 } };
    const table = new LiveTable({ engine, dimensions: columns, metrics, granularity: 'minute' });
    const values = {
      flag: true,
      geo: { city: 'Oslo', at: [1, 2] },
      tags: ['b', 'a', 'b'],
      sizes: [2, 1],
      weights: [0.5],
    };
    const other = { flag: 'no', geo: 'nowhere', tags: [], sizes: null, weights: null };
    for (const [index, row] of [values, values, other].entries()) {
      await table.put(
        hour,
        `${index}.json`,
        toJsonLines([{ ts: formatTime(hour + index * 60_000), user: `u${index}`, ...row }]),
      );
      expect((await table.run()).holds).toEqual([]);
    }
    table.edit({
      compact: 'on',
      dimensions: { ...columns, geo: undefined, place: { type: 'json', renamedFrom: 'geo' } },
    });
    expect((await table.run()).holds).toEqual([]);
    table.edit({ tiers: [{ after: '2d', granularity: 'day' }] });
    expect((await table.confirm()).holds).toEqual([]);

    const toStored = ({ geo, ...rest }, flag, n) => ({ ...rest, place: geo, flag, n, __time: hour });
    expect((await table.scanRows()).sort((a, b) => b.n - a.n)).toMatchObject([
      toStored(values, 1, 2),
      toStored({ geo: 'nowhere', tags: [] }, 0, 1),
    ]);
    expect(await table.query('SELECT APPROX_COUNT_DISTINCT_DS_THETA(users, 1024) AS users FROM TABLE')).toEqual([
      { users: 3 },
    ]);
    await expectVerified(table);
  });

  test.each(['json', 'tsv'])('each item of an array in %s keeps its own value', async (format) => {
    const dimensions = { texts: 'string[]', longs: 'long[]', doubles: 'double[]' };
    const table = new LiveTable({ engine, source: { format, ...(format === 'tsv' && { quotes: false }) }, dimensions });
    const cells = ['[1,2.5,9007199254740993,true,null]', '[9007199254740993,1.0,"-3",null]', '[1,2.5e-7,"3"]'];
    const content =
      format === 'tsv'
        ? `ts\ttexts\tlongs\tdoubles\n${[formatTime(H), ...cells].join('\t')}\n`
        : `{"ts":"${formatTime(H)}","texts":${cells[0]},"longs":${cells[1]},"doubles":${cells[2]}}\n`;
    await table.put(H, `a.${format}`, content);
    expect((await table.run()).holds).toEqual([]);
    expect(await table.scanRows()).toMatchObject([
      {
        texts: ['1', '2.5', '9007199254740993', 'true', null],
        longs: [9007199254740993n, 1, -3, null],
        doubles: [1, 2.5e-7, 3],
      },
    ]);
  });

  test('a json column that holds only empty objects can be queried', async ({ skip }) => {
    skip(process.env.DRUID_HOME === undefined, 'Druid 27 stores such a column as text');
    const table = new LiveTable({ engine: given, dimensions: { id: 'string', j: 'json' } });
    await table.put(
      H,
      'a.json',
      toJsonLines([
        { ts: formatTime(H), id: 'a', j: {} },
        { ts: formatTime(H), id: 'b', j: null },
      ]),
    );
    await table.run();
    expect(await table.query('SELECT id, TO_JSON_STRING(j) AS j FROM TABLE')).toEqual([
      { id: 'a', j: '{}' },
      { id: 'b', j: null },
    ]);
  });

  test('from: $ stores fields that the spec does not name', async () => {
    const table = new LiveTable({ engine: given, dimensions: { record: { type: 'json', from: '$' } } });
    const records = [
      { ts: formatTime(H), a: 1 },
      { ts: formatTime(H + 1000), later: { b: ['x'] } },
    ];
    await table.put(H, 'a.json', toJsonLines(records.slice(0, 1)));
    await table.put(H, 'b.json', `\n${toJsonLines(records.slice(1))}`);
    expect((await table.run()).notices).toEqual([]);
    expect((await table.scanRows()).sort((a, b) => a.__time - b.__time).map(({ record }) => record)).toEqual(records);
  });

  test('a value that does not fit its boolean, json or array column is a bad row', () =>
    expectCases(
      {
        engine,
        source: { format: 'tsv', quotes: false },
        dimensions: { b: 'boolean', j: 'json', l: 'long[]', d: { type: 'double[]', separator: '|' } },
      },
      Object.fromEntries(
        [
          ['maybe\t1\t[]\t1', /b is not true, false/],
          ['Y\t{"a":1}{"b":2}\t[]\t1', /j is not JSON/],
          ['Y\t[0.123456789012345678901]\t[]\t1', /j has a number with too many digits/],
          ['Y\t1\t[9223372036854775808]\t1', /l is not a list of whole numbers/],
          ['Y\t1\t[1.5]\t1', /l is not a list of whole numbers/],
          ['Y\t1\t[]\t1,5', /d is not a list of numbers/],
        ].map(([cells, cause], index) => [`${index}.tsv`, [`ts\tb\tj\tl\td\nT\t${cells}\n`, cause]]),
      ),
    ));

  test('a list of numbers has the same strings whichever reader takes it', () =>
    expectCases(
      { engine: given, dimensions: { tags: 'strings' } },
      {
        'plain.json': ['{"ts":"T","tags":[1,2.5,true,"x"]}\n', [['["1","2.5","true","x"]']]],
        'blank.json': ['\n{"ts":"T","tags":[1,2.5,true,"x"]}\n', [['["1","2.5","true","x"]']]],
        'objects.json': ['{"ts":"T","tags":[{"k":1}]}\n', /tags holds an object or a list/],
        'latin1.json': [Buffer.from('{"ts":"T","tags":["a","é"]}\n', 'latin1'), /tags is not UTF-8/],
      },
    ));

  test.each([
    [{ sql: `"date" || ' ' || clock`, format: 'yyyy-MM-dd HH:mm', zone: 'Europe/Berlin' }, '11:20'],
    [{ sql: `TIME_PARSE("date" || 'T' || clock)` }, '10:20'],
  ])('time %j joins two fields', async (time, clock) => {
    const table = new LiveTable({ engine: given, time, source: { format: 'csv', startAt: '2026-12-01T00:00:00Z' } });
    await table.put(Date.parse('2026-12-01T10:00Z'), 'a.csv', `date,clock,id\n2026-12-01,${clock},a\n`);
    await table.run();
    expect(await table.query('SELECT __time FROM TABLE')).toEqual([{ __time: '2026-12-01T10:20:00.000Z' }]);
  });

  test('a long sum that would wrap around is held, and large ones that do not are exact', async () => {
    const metrics = { total: { sum: 'v', type: 'long' } };
    const table = new LiveTable({ engine: given, metrics, granularity: 'minute' });
    const toFile = (hour, ...values) => values.map((v) => `{"ts":"${formatTime(hour)}","id":"a","v":${v}}\n`).join('');
    await table.put(H, 'wraps.json', toFile(H, 2n ** 63n - 1n, 1));
    await table.put(H - HOUR, 'large.json', toFile(H - HOUR, 2n ** 62n, 1));
    expect((await table.run()).holds).toMatchObject([
      { code: 'sum_overflow', message: expect.stringContaining('wraps.json') },
    ]);
    expect(await table.scanRows()).toMatchObject([{ total: 2n ** 62n + 1n }]);
    table.edit({ metrics: { total: { sum: 'v', type: 'double' } } });
    expect(listHoldCodes(await table.run())).toEqual([]);
  });

  test('the folder decides which occurrence of a repeated hour a local time is', async () => {
    const [first, second] = [Date.parse('2026-10-25T00:00Z'), Date.parse('2026-10-25T01:00Z')];
    const source = { startAt: '2026-10-24T00:00:00Z', lateness: '3h' };
    const table = new LiveTable({ engine: given, source, time: { column: 'ts', zone: 'Europe/Berlin' } });
    for (const [id, hour] of Object.entries({ first, second, late: second + HOUR }))
      await table.put(hour, 'a.json', toJsonLines([{ ts: '2026-10-25 02:30:00', id }]));
    const { notices } = await table.run();
    expect(notices).toMatchObject([
      { message: expect.stringMatching(/repeats the local times.*2026-10-25\/02\/a.json/) },
    ]);
    await table.run('rebuild', { from: formatTime(first), to: formatTime(second + HOUR) });
    expect(await table.query('SELECT id, __time FROM TABLE GROUP BY 1, 2')).toEqual([
      { id: 'first', __time: '2026-10-25T00:30:00.000Z' },
      { id: 'late', __time: '2026-10-25T00:30:00.000Z' },
      { id: 'second', __time: '2026-10-25T01:30:00.000Z' },
    ]);
  });
});

test('a compaction whose long sum wraps around is rolled back', async () => {
  const hour = H - 5 * DAY;
  const table = new LiveTable({ metrics: { total: { sum: 'v', type: 'long' } }, granularity: 'minute' });
  for (const name of ['a', 'b']) {
    await table.put(hour, name, `{"ts":"${formatTime(hour)}","id":"a","v":${2n ** 62n}}\n`);
    await table.run();
  }
  table.edit({ compact: 'on' });
  expect(listHoldCodes(await table.run())).toEqual(['totals_mismatch']);
  expect(await table.scanRows()).toMatchObject([{ total: 2n ** 62n }, { total: 2n ** 62n }]);
});

test('a NUL character, which MSQ cannot store, is loaded by a native task', async () => {
  const table = new LiveTable({ engine: 'msq' });
  await table.put(H, 'a.json', toJsonLines([{ ts: formatTime(H), id: 'a\0b' }]));
  expect((await table.run()).holds).toMatchObject([{ message: expect.stringContaining('NUL character') }]);
  table.edit({ engine: 'auto' });
  expect((await table.run()).holds).toEqual([]);
  expect(await table.scanRows()).toMatchObject([{ id: 'a\0b' }]);
});
