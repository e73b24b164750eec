import { setTimeout } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { DruidClient } from '../../src/druid/client.ts';
import { getBucket, DAY, FAR_FUTURE, formatTime, HOUR, MINUTE } from '../../src/model/time.ts';
import { ENGINES, formatEvents, H, listHoldCodes, toJsonLines, LiveTable } from '../support/live-table.ts';
import { waitUntil } from '../support/process.ts';

const TODAY = getBucket(H, 'day').start;
const TIERS = [
  { after: '7d', granularity: 'hour' },
  { after: '30d', granularity: 'day' },
];
const METRICS = {
  events: 'count',
  cost: { sum: 'cost', type: 'long' },
  users: { distinct: 'user' },
  costs: { quantiles: 'cost' },
};
const druid = new DruidClient({ url: DRUID_URL, timeout: 30_000 });
const ALWAYS = { start: 0, end: FAR_FUTURE };

function queryRows(hour, count, salt = 0) {
  return Array.from({ length: count }, (_, n) => ({
    ts: formatTime(hour + (n % 60) * MINUTE),
    id: `k${n % 3}`,
    user: `u${(n + salt) % 50}`,
    cost: n + salt,
    tags: ['x', `t${n % 2}`],
    extra: 'e',
  }));
}

/** Lets the controller believe that it is some days later. */
function advanceClocks(table, days) {
  table.shiftClocks(days * DAY);
}

function listRunKinds(status) {
  return status.recentRuns.map((run) => run.kind);
}

describe.each(ENGINES)('on %s', (engine) => {
  test('40 days pass through both tiers with late files and a correction, and stay exact', async () => {
    const table = new LiveTable({
      engine,
      dimensions: { id: 'string', tags: 'strings', extra: 'string' },
      metrics: METRICS,
      granularity: 'minute',
      tiers: TIERS,
      compact: 'on',
    });
    const files = new Map();
    const put = (hour, name, rows) => {
      files.set(table.key(hour, name), rows);
      return table.put(hour, name, toJsonLines(rows));
    };
    const expectExact = async () => {
      const rows = [...files.values()].flat();
      const days = [...new Set(rows.map(({ ts }) => ts.slice(0, 10)))].sort().map((day) => {
        const some = rows.filter(({ ts }) => ts.startsWith(day));
        return {
          d: day,
          events: some.length,
          cost: some.reduce((total, { cost }) => total + cost, 0),
          users: new Set(some.map(({ user }) => user)).size,
          top: Math.max(...some.map(({ cost }) => cost)),
        };
      });
      const totals =
        'SUM(events) AS events, SUM(cost) AS cost, APPROX_COUNT_DISTINCT_DS_HLL(users) AS users, APPROX_QUANTILE_DS(costs, 1) AS top';
      expect(
        await table.query(`SELECT TIME_FORMAT(__time, 'yyyy-MM-dd') AS d, ${totals} FROM TABLE GROUP BY 1 ORDER BY 1`),
      ).toEqual(days);
      const tagged = rows.filter(({ tags }) => tags[1] === 't1').length;
      expect(await table.query("SELECT SUM(events) AS n FROM TABLE WHERE MV_TO_STRING(tags, '+') = 'x+t1'")).toEqual([
        { n: tagged },
      ]);
    };
    const dayAt = (ago) => TODAY - ago * DAY;

    // Loaded while all of it is young.
    advanceClocks(table, -41);
    for (let ago = 1; ago <= 40; ago++)
      for (const hour of [3, 15])
        await put(dayAt(ago) + hour * HOUR, 'a.json', queryRows(dayAt(ago) + hour * HOUR, 60, ago));
    await table.run();
    const withExtra = [...files.values()].flat().length;
    table.edit({ dimensions: { id: 'string', tags: 'strings' } });

    advanceClocks(table, -25);
    await put(dayAt(38) + 3 * HOUR, 'late.json', queryRows(dayAt(38) + 3 * HOUR, 7));
    expect(listHoldCodes(await table.run())).toEqual([]);
    await expectExact();

    advanceClocks(table, 0);
    expect(listHoldCodes(await table.run())).toEqual([]);
    await expectExact();
    expect(await table.query("SELECT SUM(events) AS n FROM TABLE WHERE extra = 'e'")).toEqual([{ n: withExtra }]);

    await put(
      dayAt(5) + 3 * HOUR,
      'spans.json',
      [5, 20, 33].flatMap((ago) => queryRows(dayAt(ago) + 3 * HOUR, 4)),
    );
    await put(dayAt(36) + 15 * HOUR, 'a.json', queryRows(dayAt(36) + 15 * HOUR, 11, 500));
    await put(dayAt(45) + 15 * HOUR, 'backfill.json', queryRows(dayAt(45) + 15 * HOUR, 60));
    // The correction's rebuild removes the stored values of `extra`.
    const { holds } = await table.run();
    expect(holds).toMatchObject([{ code: 'spec_change', message: expect.stringContaining('extra are removed') }]);
    const status = await table.confirm();
    expect(status.holds).toEqual([]);
    await expectExact();

    const tiersAt = (ago) =>
      status.chunks
        .filter(({ interval }) => interval.startsWith(formatTime(dayAt(ago)).slice(0, 10)))
        .map(({ tier, segments }) => [tier, segments]);
    for (const ago of [45, 36, 33]) expect(tiersAt(ago)).toEqual([['day rows in day chunks', 1]]);
    expect(tiersAt(20)).toEqual(Array(2).fill(['hour rows in hour chunks', 1]));
    expect(tiersAt(5)).toEqual(Array(2).fill(['fresh', 1]));
    const distinctTimes = async (ago) =>
      (
        await table.query(
          `SELECT DISTINCT __time FROM TABLE WHERE TIME_IN_INTERVAL(__time, '${formatTime(dayAt(ago))}/P1D')`,
        )
      ).length;
    expect([await distinctTimes(5), await distinctTimes(20), await distinctTimes(33)]).toEqual([120, 2, 1]);

    const runs = await table.countRuns();
    await table.run();
    expect(await table.countRuns()).toBe(runs);
  });

  test('compaction merges and clusters rows that are stored as they are, once', async () => {
    const table = new LiveTable({ engine, clusterBy: ['id'] });
    for (const name of ['a', 'b', 'c']) {
      await table.put(H - 5 * HOUR, `${name}.json`, formatEvents(H - 5 * HOUR, 'same', name));
      await table.run();
    }
    table.edit({ compact: 'on' });
    expect((await table.run()).chunks).toMatchObject([{ segments: 1 }]);
    expect(await table.queryIds()).toEqual(['a@-5', 'b@-5', 'c@-5', 'same@-5', 'same@-5', 'same@-5']);
    expect(listRunKinds(await table.run()).filter((kind) => kind === 'compact')).toHaveLength(1);
  });

  test('an added tier waits for confirmation, may follow a zone, and may drop a dimension', async () => {
    const table = new LiveTable({
      engine,
      dimensions: { id: 'string', user: 'string' },
      metrics: { events: 'count' },
      source: { startAt: '2026-11-01T00:00:00Z' },
    });
    for (const time of ['2026-11-10T07:00Z', '2026-11-10T08:00Z', '2026-11-11T07:00Z'])
      await table.put(Date.parse(time), 'a.json', toJsonLines(queryRows(Date.parse(time), 3)));
    await table.run();
    table.edit({ tiers: [{ after: '30d', granularity: 'day', zone: 'America/Los_Angeles', drop: ['user'] }] });
    expect(JSON.parse((await table.cli('plan', '--json')).stdout).tables[0].unconfirmed).toMatchObject({ chunks: 3 });
    const waiting = await table.run();
    expect([listHoldCodes(waiting), listRunKinds(waiting).includes('tier')]).toEqual([['spec_change'], false]);
    expect(listHoldCodes(await table.confirm())).toEqual([]);

    await table.put(
      Date.parse('2026-11-11T02:00Z'),
      'late.json',
      toJsonLines(queryRows(Date.parse('2026-11-11T02:00Z'), 1)),
    );
    await table.put(
      Date.parse('2026-11-10T07:00Z'),
      'a.json',
      toJsonLines(queryRows(Date.parse('2026-11-10T07:00Z'), 2)),
    );
    await table.run();
    expect(await table.query('SELECT __time, SUM(events) AS n FROM TABLE GROUP BY 1')).toEqual([
      { __time: '2026-11-09T08:00:00.000Z', n: 2 },
      { __time: '2026-11-10T08:00:00.000Z', n: 7 },
    ]);
    const stored = await druid.listStoredSchemas(table.name, [ALWAYS]);
    expect(stored.flatMap(({ columns }) => columns.map(({ name }) => name))).not.toContain('user');
  });

  test('a rewrite that changes the totals is undone and held', async () => {
    const table = new LiveTable({ engine, metrics: { events: 'count' }, tiers: TIERS });
    advanceClocks(table, -20);
    await table.put(H - 240 * HOUR, 'a.json', formatEvents(H - 240 * HOUR, 'a', 'a', 'b'));
    await table.run();
    const before = await table.query('SELECT * FROM TABLE');
    const corruptTask = (task) =>
      JSON.parse(JSON.stringify(task).replace('SUM(', 'MAX(').replace('longSum', 'longMax'));
    table.tamper = (runtime) => ({ ...runtime, compile: (job, spec) => corruptTask(runtime.compile(job, spec)) });
    expect((await table.run()).holds).toMatchObject([
      { code: 'totals_mismatch', message: expect.stringContaining('was 3 and became 2') },
    ]);
    expect(await table.query('SELECT * FROM TABLE')).toEqual(before);
    const { pollMs, runMs } = await druid.getCoordinatorPeriods();
    await setTimeout(2 * (pollMs + runMs));
    expect(await table.query('SELECT * FROM TABLE')).toEqual(before);
    advanceClocks(table, 0);
    expect(listHoldCodes(await table.run('retry'))).toEqual([]);
    expect(await table.query('SELECT id, events FROM TABLE')).toEqual([
      { id: 'a', events: 2 },
      { id: 'b', events: 1 },
    ]);
  });
});

test('retention drops old chunks for good, and kills only what Sluice retired', async () => {
  const table = new LiveTable({ retention: { drop: '20d', kill: '1h' } });
  const [old, corrected, shared] = [H - 19 * DAY, H - HOUR, H];
  for (const hour of [old, corrected, shared]) await table.put(hour, 'a.json', formatEvents(hour, 'first'));
  // Someone else's segment, which they have switched off.
  const source = `'{"type":"inline","data":"1"}', '{"type":"csv","columns":["id"]}', '[{"name":"id","type":"string"}]'`;
  await fetchJson(`${DRUID_URL}/druid/v2/sql/task`, {
    query: `INSERT INTO ${table.name} SELECT MILLIS_TO_TIMESTAMP(${shared}) AS __time, id FROM TABLE(EXTERN(${source})) PARTITIONED BY HOUR`,
  });
  const foreign = await waitUntil(async () => (await druid.listUsedSegments(table.name, [ALWAYS]))[0]);
  await druid.markUnused(table.name, [foreign.id]);
  await table.run();
  for (const hour of [corrected, shared]) {
    await table.put(hour, 'a.json', formatEvents(hour, 'second'));
    await table.run();
  }
  const unusedHours = async () => (await druid.listUnusedSegments(table.name, ALWAYS)).map(({ start }) => start).sort();

  advanceClocks(table, 2);
  await table.run();
  expect(await table.queryIds()).toEqual(['second@-1', 'second@0']);
  // Where a kill task cannot be limited to versions, Sluice's segment has to stay with the other writer's.
  const killsByVersion = (await druid.listUnusedSegments(table.name, ALWAYS, ['none'])).length === 0;
  const kept = killsByVersion ? [shared] : [shared, shared];
  expect(await unusedHours()).toEqual([old, ...kept]);

  advanceClocks(table, 3);
  await table.put(old, 'late.json', formatEvents(old, 'late'));
  const status = await table.run();
  expect(await table.queryIds()).toEqual(['second@-1', 'second@0']);
  expect(await unusedHours()).toEqual(kept);
  expect(await druid.listUnusedSegments(table.name, ALWAYS)).toContainEqual(foreign);
  const notices = status.notices.map(({ message }) => message).join();
  expect(notices).toContain('were not loaded: retention');
  expect(notices.includes('which Sluice did not retire')).toBe(!killsByVersion);
});

test('an edit applies from now on, and a rebuild applies it to history', async () => {
  const table = new LiveTable({ filter: "id <> 'b'" });
  await table.put(H - HOUR, 'a.json', formatEvents(H - HOUR, 'a') + formatEvents(H - 3 * HOUR, 'b'));
  await table.put(H - 3 * HOUR, 'b.json', formatEvents(H - 3 * HOUR, 'b'));
  await table.run();
  table.edit({ filter: undefined, dimensions: { id: { type: 'string', sql: 'UPPER(id)' } } });
  await table.put(H, 'c.json', formatEvents(H, 'c'));
  await table.run();
  expect(await table.queryIds()).toEqual(['C@0', 'a@-1']);
  expect(JSON.parse((await table.cli('plan', '--json')).stdout).tables[0].staleChunks).toMatchObject({
    chunks: 1,
    files: 1,
    filesGone: 0,
  });
  expect((await table.cli('rebuild', table.name, '--from', formatTime(H - 3 * HOUR), '--to', formatTime(H))).code).toBe(
    0,
  );
  expect(await table.queryIds()).toEqual(['A@-1', 'B@-3', 'B@-3', 'C@0']);
});

test('late rows that an edit of the filter admits reach the hours that are rebuilt already, or had no rows', async () => {
  const table = new LiveTable({ filter: "id <> 'b'" });
  const lateRows = [3, 4, 5].map((age) => formatEvents(H - age * HOUR, 'b')).join('');
  await table.put(H - HOUR, 'a.json', formatEvents(H - HOUR, 'a') + lateRows);
  await table.put(H - 3 * HOUR, 'c.json', formatEvents(H - 3 * HOUR, 'c'));
  await table.put(H - 5 * HOUR, 'd.json', formatEvents(H - 5 * HOUR, 'd'));
  await table.run();
  table.edit({ filter: undefined });
  for (const hour of [H - 3 * HOUR, H - HOUR]) {
    const range = ['--from', formatTime(hour), '--to', formatTime(hour + HOUR)];
    expect((await table.cli('rebuild', table.name, ...range)).code).toBe(0);
  }
  // The oldest hour was not rebuilt, and keeps the earlier filter.
  expect(await table.queryIds()).toEqual(['a@-1', 'b@-3', 'b@-4', 'c@-3', 'd@-5']);
});
