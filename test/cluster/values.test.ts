// Values that Druid's versions, readers or engines would each treat in their own way.
import { describe, expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { writeParquet } from '../../deploy/local/events.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import { ENGINES, H, listHoldCodes, toJsonLines, LiveTable } from '../support/live-table.ts';
import { readFixture } from '../support/process.ts';

const ts = formatTime(H);

describe.each(ENGINES)('on %s', (engine) => {
  test('Parquet decimals of each width and scale keep their values in dimensions, expressions and sums', async () => {
    const types = { int32: '9, 2', int64: '18, 9', bytes: '30, 4' };
    const values = [null, -1234567.89, -0.01, 0, 12, 12.34];
    const columns = Object.entries(types).map(([name, type]) => `v::DECIMAL(${type}) AS ${name}`);
    const file = await writeParquet(
      `SELECT '${ts}' AS ts, id, ${columns}, {'x': v::DECIMAL(9, 2)} AS nested, (id * 100)::DECIMAL(9, 0) AS whole,
         (id / 1e9)::DECIMAL(18, 9) AS tiny, id::DECIMAL(9, 2) AS "it's round"
       FROM (VALUES ${values.map((value, id) => `(${id}, ${value})`)}) AS given(id, v)`,
    );
    const dimensions = {
      id: 'long',
      int32: 'double',
      int64: 'double',
      bytes: 'double',
      x: { type: 'double', from: '$.nested.x' },
      doubled: { type: 'double', sql: 'int32 + int64' },
      whole: 'long',
      tiny: 'double',
      rounded: { type: 'long', from: "it's round" },
    };
    const table = new LiveTable({
      engine,
      dimensions,
      metrics: { total: { sum: 'int64' } },
      source: { format: 'parquet' },
    });
    await table.put(H, 'a.parquet', file);
    expect((await table.run()).holds).toEqual([]);
    const rows = await table.query(`SELECT ${Object.keys(dimensions)}, total FROM TABLE`);
    expect(rows.map(Object.values)).toEqual(
      values.map((value, id) => [id, value, value, value, value, value && value * 2, id * 100, id / 1e9, id, value]),
    );
  });

  test('a decimal of few digits that is stored as bytes keeps its value, also in an expression or else is held', async () => {
    const source = { format: 'parquet', startAt: '2026-12-01T00:00:00Z' };
    const table = new LiveTable({ engine, source, dimensions: { id: 'long' }, metrics: { total: { sum: 'price' } } });
    const put = (name) => table.put(Date.parse('2026-12-01T10:00Z'), name, readFixture('files/byte-decimals.parquet'));
    await put('a.parquet');
    await table.run();
    table.edit({ metrics: { total: { sum: 'price', sql: 'price * 3' } } });
    await put('b.parquet');
    expect(listHoldCodes(await table.run())).toEqual(engine === 'msq' ? [] : ['no_engine']);
    expect(
      (await table.query('SELECT id, SUM(total) AS total FROM TABLE GROUP BY 1')).map(({ total }) => total),
    ).toEqual([12345678, -0.01, 1200].map((price) => (engine === 'msq' ? price * 4 : price)));
  });

  test('a decimal keeps every digit as a string or a long', async () => {
    const columns = [
      ['9, 2', '12.30', '-0.01', '0.00'],
      ['18, 9', '123456789.123456789', '-0.000000001', '0.000000000'],
      ['18, 0', '999999999999999999', '-9007199254740993', '42'],
      ['38, 0', '9223372036854775807', '-9007199254740993', '42'],
      ['38, 10', '1234567890123456789012345678.0123456789', '-0.0000000120', '0.0000000000'],
    ].slice(0, engine === 'msq' ? 5 : 3);
    const selected = columns.map(
      ([type, ...values], index) => `([${values.map((value) => `'${value}'`)}][id])::DECIMAL(${type}) AS c${index}`,
    );
    const file = await writeParquet(`SELECT '${ts}' AS ts, id, ${selected} FROM range(1, 5) AS given(id)`);
    const names = columns.map((_, index) => `c${index}`);
    const wholeIndex = engine === 'msq' ? 3 : 2;
    const dimensions = {
      id: 'long',
      ...Object.fromEntries(names.map((name) => [name, 'string'])),
      whole: { type: 'long', from: `c${wholeIndex}` },
    };
    const table = new LiveTable({ engine, dimensions, source: { format: 'parquet' } });
    await table.put(H, 'a.parquet', file);
    expect((await table.run()).holds).toEqual([]);
    const rows = await table.query(`SELECT ${names}, CAST(whole AS VARCHAR) FROM TABLE`);
    expect(rows.map(Object.values)).toEqual(
      [1, 2, 3, 4].map((id) => [...columns, columns[wholeIndex]].map((values) => values[id] ?? null)),
    );
  });

  test('a decimal in bytes at the limit of a precision of 18 keeps its scale, or is held', async () => {
    const source = { format: 'parquet', startAt: '2026-12-01T00:00:00Z' };
    const loadFile = async (dimensions) => {
      const table = new LiveTable({ engine, source, dimensions: { id: 'long', ...dimensions } });
      await table.put(Date.parse('2026-12-01T10:00Z'), 'a.parquet', readFixture('files/decimal-limits.parquet'));
      const holds = listHoldCodes(await table.run());
      return [holds, (await table.query(`SELECT ${Object.keys(dimensions)} FROM TABLE`)).map(Object.values)];
    };
    if (engine === 'native') return expect(await loadFile({ amount: 'double' })).toEqual([['no_engine'], []]);
    const expected = [
      [1e12, '42'],
      [-1e12, '1234567890'],
      [-0.000128, '-9007199254740991'],
      [null, null],
    ];
    expect(await loadFile({ amount: 'double', code: 'string' })).toEqual([[], expected]);
    expect(await loadFile({ amount: 'string' })).toEqual([['bad_rows'], []]);
  });

  test('a JSON list in a field that the filter reads, or in the time, is a bad row', async () => {
    const table = new LiveTable({ engine, filter: "s <> 'x' AND n > 0" });
    const badCases = [{ s: ['a', 'b'] }, { n: [1, 2] }, { ts: [ts, ts] }];
    for (const [index, fields] of badCases.entries()) {
      const hour = H - index * DAY;
      const good = { ts: formatTime(hour), id: 'a', s: 'a', n: 1 };
      await table.put(hour, `${index}.json`, toJsonLines([good, { ...good, ...fields }]));
    }
    const { holds } = await table.run();
    expect(holds.map(({ message }) => /(\d)\.json has 1 bad row/.exec(message)?.[1]).sort()).toEqual(
      Object.keys(badCases),
    );
  });

  test('Parquet instants of each unit keep their values outside the time column', async () => {
    const instant = '2001-02-03 04:05:06.789';
    const units = { millis: 'TIMESTAMP_MS', micros: 'TIMESTAMP', nanos: 'TIMESTAMP_NS', zoned: 'TIMESTAMPTZ' };
    const columns = Object.entries(units).map(([name, type]) => `'${instant}+00'::${type} AS ${name}`);
    const dimensions = Object.fromEntries([...Object.keys(units), 'born'].map((name) => [name, 'long']));
    const table = new LiveTable({ engine, dimensions, source: { format: 'parquet' } });
    await table.put(H, 'a.parquet', await writeParquet(`SELECT '${ts}' AS ts, ${columns}, DATE '1969-12-30' AS born`));
    expect((await table.run()).holds).toEqual([]);
    expect((await table.query(`SELECT ${Object.keys(dimensions)} FROM TABLE`)).map(Object.values)).toEqual([
      [...Array(4).fill(Date.parse(`${instant}Z`)), -2 * DAY],
    ]);
  });

  test('a JSON list of any length in a scalar column is a bad row', async () => {
    const table = new LiveTable({ engine, dimensions: { id: 'string', n: 'long', d: 'double' } });
    const badCases = [
      { id: ['a', 'b'] },
      { n: [1, 2] },
      { d: [1.5, 2] },
      { id: [['a', 'b']] },
      { id: [{ a: 1 }] },
      { n: [7] },
      { d: [] },
    ];
    // A day apart, so that no case shares a probe with another.
    for (const [index, fields] of badCases.entries()) {
      const hour = H - (index + 1) * DAY;
      await table.put(hour, `${index}.json`, toJsonLines([{ ts: formatTime(hour), id: 'a', n: 1, d: 1, ...fields }]));
    }
    const good = toJsonLines([{ ts, id: '["a"]', n: 7, d: null }]);
    await table.put(H, 'good.json', good);
    await table.put(H, 'read-as-lines.json', `\uFEFF\n${good}`);
    const { holds } = await table.run();
    expect(holds.map(({ message }) => /(\d)\.json has 1 bad row/.exec(message)?.[1]).sort()).toEqual(
      Object.keys(badCases),
    );
    expect(await table.query('SELECT id, n, d FROM TABLE')).toEqual(Array(2).fill({ id: '["a"]', n: 7, d: null }));
  });

  test('a number with a line terminator after it is a bad row', async () => {
    const table = new LiveTable({ engine, dimensions: { v: 'double', f: 'float' }, badRows: { max: 10 } });
    const endings = ['\n', '\r\n', '\u0085', '\u2028'];
    const badRows = [...endings.map((ending) => ({ v: `1.5${ending}` })), { f: '1e30\n' }];
    await table.put(H, 'a.json', toJsonLines([{}, ...badRows].map((row) => ({ ts, v: 1, f: 2, ...row }))));
    await table.run();
    expect(await table.query('SELECT v, f FROM TABLE')).toEqual([{ v: 1, f: 2 }]);
  });

  test.each([[undefined], [{ n: 'count' }]])(
    "a multi-value string keeps the file's order and duplicates through compaction (metrics: %j)",
    async (metrics) => {
      const dimensions = { id: 'string', list: 'strings', joined: { type: 'strings', separator: '|' } };
      const table = new LiveTable({ engine, dimensions, metrics });
      const hour = H - 5 * HOUR;
      const lists = { a: ['z', 'a', 'z', 'm'], b: ['y', 'x'], c: ['only'], d: null };
      const readLists = async () =>
        (
          await table.query("SELECT id, MV_TO_STRING(list, '+'), MV_TO_STRING(joined, '+') FROM TABLE GROUP BY 1, 2, 3")
        ).map(Object.values);
      for (const ids of ['ad', 'bc']) {
        const rows = [...ids].map((id) => ({
          ts: formatTime(hour),
          id,
          list: lists[id],
          joined: lists[id]?.join('|'),
        }));
        await table.put(hour, `${ids}.json`, toJsonLines(rows));
        expect(listHoldCodes(await table.run())).toEqual([]);
      }
      const expected = Object.entries(lists).map(([id, list]) => [id, ...Array(2).fill(list?.join('+') ?? null)]);
      expect(await readLists()).toEqual(expected);
      table.edit({ compact: 'on' });
      expect((await table.run()).chunks).toMatchObject([{ segments: 1 }]);
      expect(await readLists()).toEqual(expected);
    },
  );

  test("a spec's context reaches the task", async () => {
    const table = new LiveTable({ engine, context: { tags: { team: 'ads' } } });
    await table.put(H, 'a.json', toJsonLines([{ ts, id: 'a' }]));
    await table.run();
    const [{ id }] = await table.listTasks();
    const { payload } = await fetchJson(`${DRUID_URL}/druid/indexer/v1/task/${id}`);
    expect((payload.sqlQueryContext ?? payload.context).tags).toEqual({ team: 'ads' });
    expect(await table.queryIds()).toEqual(['a@0']);
  });
});

test('an object with a line terminator, under a path that only Druid evaluates, is not loaded as text', async () => {
  const table = new LiveTable({ dimensions: { item: { type: 'string', from: '$.items[-1:]' } } });
  await table.put(H, 'text.json', toJsonLines([{ ts, items: ['a\nb'] }]));
  await table.run();
  await table.put(H, 'object.json', toJsonLines([{ ts, items: [{ k: 'a\nb' }] }]));
  expect((await table.run()).holds).toHaveLength(1);
  expect(await table.query('SELECT item FROM TABLE')).toEqual([{ item: 'a\nb' }]);
});

test('a row larger than an MSQ frame loads, with larger frames or as a native task', async () => {
  const table = new LiveTable();
  await table.put(H, 'a.json', toJsonLines([{ ts, id: 'x'.repeat(1_500_000) }]));
  const { holds, recentRuns } = await table.run();
  expect(holds).toEqual([]);
  expect(recentRuns[0].attempts[0].error).toContain('RowTooLarge');
  expect(await table.query('SELECT STRLEN(id) AS n FROM TABLE')).toEqual([{ n: 1_500_000 }]);
});
