import { expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { writeParquet } from '../../deploy/local/events.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { getBucket, DAY, formatTime } from '../../src/model/time.ts';
import { Random } from '../simulation/random.ts';
import { H, LiveTable } from '../support/live-table.ts';
import { startOwnCluster } from '../support/own-cluster.ts';
import { SECRET, createTenantClient } from '../support/reports.ts';
import { flags, mean, measureMs, percentile, printTable } from './figures.ts';

const ROWS = Number(flags.events ?? 750_000);
const TENANTS = 20;
const [WARM_UP, ROUNDS] = [150, 300];

startOwnCluster({ periods: 'fast' });

test('a grouped report over a year, through the gateway and straight from Druid', async () => {
  const end = getBucket(H, 'day').start;
  const dimensions = {
    company: 'string',
    team: 'string',
    product: 'string',
    status: 'string',
    email: 'string',
    cents: 'long',
  };
  const source = { format: 'parquet', startAt: formatTime(end - 400 * DAY), lateness: '370d', maxLateness: '400d' };
  const table = new LiveTable(
    { source, dimensions, granularity: 'day', access: { tenant: 'company', groups: 'team', hide: 'email' } },
    { reports: { secret: SECRET, rate: 1_000_000 }, discovery: {} },
  );
  const draw = (salt, limit) => `(hash(i, '${salt}') % ${limit})::BIGINT`;
  const rows = `SELECT epoch_ms(${end} - 1 - ${draw('ts', 365 * DAY)}) AS ts, 'c' || ${draw('company', TENANTS)} AS company, 't' || ${draw('team', 10)} AS team,
    'p' || ${draw('product', 30)} AS product, 's' || ${draw('status', 5)} AS status, i || '@example.com' AS email, ${draw('cents', 10_000)} AS cents FROM range(${ROWS}) AS numbers(i)`;
  await table.put(H, 'year.parquet', await writeParquet(rows));
  await table.run();
  expect(await table.query('SELECT COUNT(*) AS n FROM TABLE')).toEqual([{ n: ROWS }]);

  const address = await table.start('serve').address();
  const clients = await Promise.all(
    Array.from({ length: TENANTS }, (_, n) => createTenantClient(address, { tenant: `c${n}` })),
  );
  const random = new Random(1);
  const times = { direct: [], '/v1/query': [], '/druid/v2/sql': [] };
  for (let round = 0; round < WARM_UP + ROUNDS; round++) {
    const tenant = random.nextInteger(TENANTS);
    const filter = `status <> 's${random.nextInteger(5)}' AND cents > ${random.nextInteger(5000)}`;
    const report = (where) =>
      `SELECT TIME_FLOOR(__time, 'P1M') AS "month", product, COUNT(*) AS orders, SUM(cents) AS cents FROM ${table.name} WHERE ${where} GROUP BY 1, 2 ORDER BY 1, 2`;
    const answers = {};
    const ways = {
      direct: () =>
        fetchJson(`${DRUID_URL}/druid/v2/sql`, {
          query: report(`company = 'c${tenant}' AND ${filter}`),
          resultFormat: 'array',
        }),
      '/v1/query': async () => (await clients[tenant].ask(report(filter))).rows,
      '/druid/v2/sql': async () => (await clients[tenant].askSql(report(filter))).rows,
    };
    // Each goes first in turn, since the later ones find the segments warm.
    for (const way of [0, 1, 2].map((index) => Object.keys(ways)[(round + index) % 3])) {
      const ms = await measureMs(async () => (answers[way] = await ways[way]()));
      if (round >= WARM_UP) times[way].push(ms);
    }
    expect(Object.values(answers)).toEqual(Array(3).fill(answers.direct));
  }
  printTable(`${ROUNDS} reports over a year of ${ROWS} rows`, [
    ['Way', 'Mean, ms', 'Median, ms', 'p95, ms', 'Median, times direct'],
    ...Object.entries(times).map(([way, ms]) => [
      way,
      mean(ms),
      percentile(ms, 0.5),
      percentile(ms, 0.95),
      percentile(ms, 0.5) / percentile(times.direct, 0.5),
    ]),
  ]);
});
