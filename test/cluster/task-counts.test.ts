// Files that differ share a task where a statement can tell them apart.
import { describe, expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { isAtLeast } from '../../src/druid/version.ts';
import { DAY, formatTime, getBucket, HOUR } from '../../src/model/time.ts';
import { BLOCK_MS } from '../../src/plan/blocks.ts';
import { ENGINES, expectVerified, formatEvents, H, LiveTable, STAGING } from '../support/live-table.ts';

const hasSystemFields = async () => isAtLeast((await fetchJson(`${DRUID_URL}/status`)).version, 29, '2024.02');
const CONFIGS = { 'with staging': STAGING, 'with systemFields': {} };

describe.each(ENGINES.flatMap((engine) => Object.keys(CONFIGS).map((name) => [engine, name])))(
  'on %s, %s',
  (engine, name) => {
    const createTable = async (spec, skip) => {
      skip(CONFIGS[name] !== STAGING && !(await hasSystemFields()), 'Druid 27 has no systemFields.');
      return new LiveTable({ engine, ...spec }, CONFIGS[name]);
    };

    test('the values of a capture share a task, and an escaped one keeps its value', async ({ skip }) => {
      const table = await createTable({ below: 'shop={shop}/', dimensions: { id: 'string', shop: 'string' } }, skip);
      const shops = ['a', "o'b", '$1 \\d', 'é😀', '007', 'a.b+c'];
      for (const shop of shops) await table.put(H, `shop=${shop}/part.json`, formatEvents(H, shop));
      await table.put(H, 'shop=x%2Fy/part.json', formatEvents(H, 'x/y'));
      await table.run();
      const rows = await table.query('SELECT id, shop FROM TABLE');
      expect(rows.map(({ id, shop }) => [id, shop]).sort()).toEqual(
        [...shops, 'x/y'].map((shop) => [shop, shop]).sort(),
      );
      expect(await table.countRuns()).toBe(2);
      await expectVerified(table);
    });

    test('one bad file among many is found by one probe', async ({ skip }) => {
      const table = await createTable({ source: { format: 'csv' }, dimensions: { id: 'string', v: 'long' } }, skip);
      const ids = [...'abcdefgh'];
      for (const id of ids)
        await table.put(H, `${id}.csv`, `ts,id,v\n${formatTime(H)},${id},${id === 'f' ? 'x' : 1}\n`);
      const { holds } = await table.run();
      expect(holds).toMatchObject([{ code: 'bad_rows', message: expect.stringContaining('f.csv has 1 bad row of 1') }]);
      expect(await table.queryIds()).toEqual(ids.filter((id) => id !== 'f').map((id) => `${id}@0`));
      expect(await table.countRuns()).toBe(3);
    });
  },
);

test('files of several shapes share a task with staging', async () => {
  const table = new LiveTable({ source: { format: 'csv' } }, STAGING);
  const ts = formatTime(H);
  const bodies = [`ts,id\n${ts},0`, `id,ts\n1,${ts}`, `x;id;ts\n;2;${ts}`, `ts,x,y,id\n${ts},,,3`];
  for (const [index, body] of bodies.entries()) await table.put(H, `${index}.csv`, body);
  await table.run();
  expect([await table.queryIds(), await table.countRuns()]).toEqual([['0@0', '1@0', '2@0', '3@0'], 1]);
});

test.each(ENGINES)('seven sources that are delivered together share a task with staging, on %s', async (engine) => {
  const table = new LiveTable({}, STAGING);
  const ts = formatTime(H);
  // Some values equal the name of another source, in the column where that source's rows have theirs.
  const files = {
    s0: [{ format: 'json' }, `{"ts":"${ts}","id":"a","v":1}`],
    s1: [{ format: 'csv', map: { id: 'key' } }, `v,key,ts\n2,b,${ts}`],
    s2: [
      { format: 'csv', filter: "w <> 'x' AND x || y || z <> ''" },
      `ts,id,v,w,x,y,z\n${ts},c,3,s0,s0,s0,s0\n${ts},no,9,x,,,`,
    ],
    s3: [{ format: 'json', time: { column: 't', format: 'millis' } }, `{"t":${H},"id":"d","v":4}`],
    s4: [{ format: 'tsv', map: { v: { value: 5 } } }, `ts\tid\n${ts}\te`],
    s5: [{ format: 'json', map: { v: { sql: 'n * 2' } } }, `{"ts":"${ts}","id":"f\\tf","n":3}`],
    s6: [{ format: 'json' }, `{"ts":"${ts}","id":"","v":null}`],
  };
  const sources = Object.entries(files).map(([name, [keys]]) => ({
    name,
    path: `s3://drops/${table.name}/{yyyy}-{MM}-{dd}/{HH}/${name}/`,
    startAt: ts,
    ready: { trigger: true },
    ...keys,
  }));
  const metrics = { n: 'count', v: { sum: 'v', type: 'long' } };
  table.replaceSpec({ sources, engine, time: { column: 'ts' }, dimensions: { id: 'string' }, metrics, compact: 'off' });
  for (const [name, [, body]] of Object.entries(files)) await table.put(H, `${name}/part`, body);
  await table.run('trigger', { hour: ts });
  const rows = await table.query('SELECT id, n, v FROM TABLE ORDER BY __time');
  const expected = { '': null, a: 1, b: 2, c: 3, d: 4, e: 5, 'f\tf': 6 };
  expect(Object.fromEntries(rows.map(({ id, n, v }) => [id, n === 1 && v]))).toEqual(expected);
  expect(await table.countRuns()).toBe(1);
});

test.for(ENGINES)(
  'with chunk: day, weeks share a task and a correction keeps to its day, on %s',
  async (engine, { skip }) => {
    skip(!(await hasSystemFields()), 'Druid 27 has no systemFields.');
    const table = new LiveTable({ engine, chunk: 'day' });
    const start = getBucket(H - 35 * DAY, 'month').start;
    const hours = [0, 5, 11, 17, 27].map((day) => start + day * DAY + 23 * HOUR);
    for (const [index, hour] of hours.entries()) await table.put(hour, 'f.json', formatEvents(hour, index));
    await table.run();
    expect(await table.countRuns()).toBe(1);
    await table.put(hours[2], 'f.json', formatEvents(hours[2], 'x'));
    const { recentRuns } = await table.run();
    expect(recentRuns.find(({ kind }) => kind === 'rebuild').reason).toContain('comes from 1 file');
    const listIds = async () => (await table.query('SELECT id FROM TABLE')).map(({ id }) => id);
    expect(await listIds()).toEqual(['0', '1', 'x', '3', '4']);

    // A row in another day of the block must be known to be there, or its correction would leave it.
    for (const hour of hours)
      await table.put(hour - HOUR, 'f.json', formatEvents(hour === hours[3] ? hours[1] : hour - HOUR, 'y'));
    await table.run();
    await table.put(hours[3] - HOUR, 'f.json', formatEvents(hours[3] - HOUR, 'z'));
    await table.run();
    expect((await listIds()).sort().join('')).toBe('0134xyyyyz');
  },
);

test.for(ENGINES)(
  'rewritten files of several blocks share a probe, which finds the hours of each, on %s',
  async (engine, { skip }) => {
    skip(!(await hasSystemFields()), 'Druid 27 has no systemFields.');
    const table = new LiveTable({ engine });
    const hours = [3, 2].flatMap((age) =>
      [0, 9, 18, 27].map((hour) => (Math.floor(H / BLOCK_MS) - age) * BLOCK_MS + hour * HOUR),
    );
    const putAll = async (name) => {
      for (const [index, hour] of hours.entries()) await table.put(hour, 'f.json', formatEvents(hour, name + index));
      return (await table.run()).recentRuns;
    };
    await putAll('a');
    expect((await putAll('b')).filter(({ kind }) => kind === 'probe')).toHaveLength(1);
    await table.put(hours[1], 'f.json', formatEvents(hours[1], 'c'));
    expect((await table.run()).recentRuns.find(({ kind }) => kind === 'rebuild').reason).toContain('comes from 1 file');
    const rows = await table.query('SELECT id FROM TABLE');
    expect(rows.map(({ id }) => id).join()).toBe('b0,c,b2,b3,b4,b5,b6,b7');
  },
);
