import { describe, expect, test } from 'vitest';
import { deleteObject, putObject, sql } from '../../deploy/local/clients.ts';
import { DRUID_URL, PORTS } from '../../deploy/local/settings.ts';
import { DruidClient } from '../../src/druid/client.ts';
import { DAY, formatTime, getBucket, HOUR } from '../../src/model/time.ts';
import { ENGINES, expectVerified, formatEvents, H, listHoldCodes, LiveTable } from '../support/live-table.ts';
import { startHttpProxy } from '../support/http-proxy.ts';

const druid = new DruidClient({ url: DRUID_URL, timeout: 30_000 });
const day = getBucket(H - 3 * DAY, 'day').start;
const [yyyy, MM, dd] = formatTime(day).slice(0, 10).split('-');
const [EARLY, LATE] = [day + 3 * HOUR, day + 15 * HOUR];

function createTable(path, spec = {}) {
  const table = new LiveTable();
  const source = {
    path: `s3://drops/${table.name}/${path}`,
    format: 'json',
    startAt: '2020-01-01',
    ready: { quiet: '50ms' },
    ...spec.source,
  };
  table.replaceSpec({ time: { column: 'ts' }, dimensions: { id: 'string' }, compact: 'off', ...spec, source });
  return table;
}

const queryIds = async (table) => (await table.query('SELECT id FROM TABLE')).map(({ id }) => id).sort();

test.each([
  ['dt={yyyy}-{MM}-{dd}/', `dt=${yyyy}-${MM}-${dd}/a`, `dt=${yyyy}-${MM}-${dd}/b`],
  ['{yyyy}/{MM}/', `${yyyy}/${MM}/a`, `${yyyy}/${MM}/b`],
  ['batch={epoch}/', `batch=${EARLY / 1000 + 60}/a`, `batch=${LATE + 60_000}/a`],
  ['', 'first/a', 'second/a'],
  ['', 'a', 'b'],
])(
  'under %j, a correction of %s rebuilds only its own chunk, and a trigger counts the rows',
  async (path, first, second) => {
    const table = createTable(path);
    await putObject(`${table.name}/${first}`, formatEvents(EARLY, 'a'));
    await putObject(`${table.name}/${second}`, formatEvents(LATE, 'b'));
    await table.run();
    await putObject(`${table.name}/${first}`, formatEvents(EARLY, 'c', 'd'));
    const { holds, recentRuns, chunks, recentRequests } = await table.run('trigger', { hour: formatTime(EARLY) });
    expect([holds, await queryIds(table)]).toEqual([[], ['b', 'c', 'd']]);
    expect(recentRuns.filter(({ kind }) => kind === 'rebuild').map(({ claims }) => claims)).toEqual([
      [expect.stringMatching(/T03:00.*T04:00/)],
    ]);
    expect(chunks.map(({ state }) => state)).toEqual(['complete', 'complete']);
    expect(recentRequests).toMatchObject([{ state: 'queryable', rows: 2 }]);
    await expectVerified(table);
  },
);

describe.each(ENGINES)('on %s', (engine) => {
  test('a path without a time takes rows of any year, a rewritten folder, and bad rows', async () => {
    const table = createTable('', {
      engine,
      chunk: 'month',
      badRows: { max: 1 },
      source: { ready: { marker: '_SUCCESS', quiet: '50ms' } },
    });
    const days = Array.from({ length: 70 }, (_, index) => Date.parse('2021-12-01T12:00Z') + index * DAY);
    await putObject(
      `${table.name}/old/a`,
      `${days.map((time) => formatEvents(time, 'old')).join('')}{"ts":"never","id":"x"}\n`,
    );
    await putObject(`${table.name}/old/_SUCCESS`, '');
    await putObject(`${table.name}/new/a`, formatEvents(H, 'a'));
    await table.run();
    expect(await queryIds(table)).toEqual(days.map(() => 'old'));
    expect(await sql(`SELECT COUNT(*) AS n FROM ${table.name}_rejects WHERE __time > TIMESTAMP '2026-01-01'`)).toEqual([
      { n: 1 },
    ]);

    await putObject(`${table.name}/new/_SUCCESS`, '1');
    await table.run();
    await deleteObject(`${table.name}/new/a`);
    await putObject(`${table.name}/new/b`, formatEvents(H, 'b'));
    await putObject(`${table.name}/new/_SUCCESS`, '2');
    expect([listHoldCodes(await table.run()), (await queryIds(table)).slice(0, 2)]).toEqual([[], ['b', 'old']]);
  });

  test('with chunk: day, files append to one segment interval, and keep their exact times', async () => {
    const table = createTable('dt={yyyy}-{MM}-{dd}/', { engine, chunk: 'day' });
    for (const [name, hour] of Object.entries({ a: EARLY, b: LATE })) {
      await putObject(`${table.name}/dt=${yyyy}-${MM}-${dd}/${name}`, formatEvents(hour, name));
      expect((await table.run()).recentRuns.every(({ kind }) => kind === 'append')).toBe(true);
    }
    expect((await table.scanRows()).map(({ __time }) => __time).sort()).toEqual([EARLY, LATE]);
    const segments = await druid.listUsedSegments(table.name, [{ start: day, end: day + DAY }]);
    expect(new Set(segments.map(({ start, end }) => end - start))).toEqual(new Set([DAY]));
  });

  test('source.s3 sends both Sluice and Druid to its endpoint, and no task holds a credential', async () => {
    const { url, userAgents } = await startHttpProxy(PORTS.s3);
    const table = new LiveTable(
      { engine, source: { s3: { endpoint: url, region: 'us-east-1' } } },
      { s3: { endpoint: 'http://127.0.0.1:1' } },
    );
    await table.put(H, 'a.json', formatEvents(H, 'a'));
    expect([(await table.run()).holds, await table.queryIds()]).toEqual([[], ['a@0']]);
    expect([...userAgents].join()).toMatch(/aws-sdk-java/);
    const { stdout } = await table.cli('rebuild', table.name, '--hour', formatTime(H), '--plan', '--json');
    expect([stdout.includes(url), /testkey|testsecret/.test(stdout)]).toEqual([true, false]);
  });
});
