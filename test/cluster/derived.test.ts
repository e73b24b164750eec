import { expect, test } from 'vitest';
import { DAY, formatTime, getBucket, HOUR } from '../../src/model/time.ts';
import { expectVerified, formatEvents, H, listHoldCodes, LiveTable, toJsonLines } from '../support/live-table.ts';

test('an optional input, even one that Druid does not know yet, is not waited for, and an empty hour is delivered', async () => {
  const [events, bookings, refunds, report] = [1, 2, 3, 4].map(() => new LiveTable());
  report.include(events, bookings, refunds);
  report.replaceSpec({
    from: [events.name, { table: bookings.name, optional: true }, refunds.name],
    sql: `SELECT e.__time, CONCAT(e.id, COALESCE(b.id, '-'), COALESCE(r.id, '-')) AS id FROM ${events.name} e
      LEFT JOIN ${bookings.name} b ON e.__time = b.__time LEFT JOIN ${refunds.name} r ON e.__time = r.__time`,
  });
  for (const hour of [H - HOUR, H]) await events.put(hour, 'a.json', formatEvents(hour, 'e'));
  await refunds.put(H - HOUR, 'a.json', '');
  expect([(await report.run()).waits.length, await report.queryIds()]).toEqual([1, ['e--@-1']]);
  await bookings.put(H - HOUR, 'a.json', formatEvents(H - HOUR, 'b'));
  await report.run('trigger', { datasource: refunds.name, hour: formatTime(H) });
  expect([(await report.run()).holds, await report.queryIds()]).toEqual([[], ['e--@0', 'eb-@-1']]);
});

test('each hour is joined to the snapshot in force then, also after a tier has merged the hours', async () => {
  const start = getBucket(H - 3 * DAY, 'day').start;
  const events = new LiveTable();
  const vehicles = new LiveTable({
    time: { column: 'bought' },
    dimensions: { id: 'string', company: 'string' },
    source: { snapshot: true, snapshotRetention: '90d', format: 'csv' },
  });
  const report = new LiveTable();
  report.include(events, vehicles);
  report.replaceSpec({
    from: [events.name, { table: vehicles.name, snapshotVersion: 'eventTime' }],
    sql: `SELECT e.__time, v.company, TIME_FORMAT(v.__time, 'yyyy') AS bought FROM ${events.name} e JOIN ${vehicles.name} v ON e.id = v.id`,
    dimensions: { company: 'string', bought: 'string' },
    metrics: { n: 'count' },
    tiers: [{ after: '10d', granularity: 'day' }],
    access: { tenant: 'company' },
  });
  const exportVehicles = (hour, company) =>
    vehicles.put(start + hour * HOUR, 'a.csv', `id,company,bought\nv1,${company},2019-05-01\n`);
  const drive = (hour, name = 'a.json') =>
    events.put(start + hour * HOUR, name, toJsonLines([{ ts: formatTime(start + hour * HOUR), id: 'v1' }]));
  const queryCounts = async () =>
    (await report.query('SELECT company, bought, SUM(n) FROM TABLE GROUP BY 1, 2 ORDER BY 1')).map((row) =>
      Object.values(row).join(),
    );
  await exportVehicles(2, 'a');
  await exportVehicles(4, 'b');
  for (const hour of [1, 3, 4]) await drive(hour);
  const { holds, waits } = await report.run();
  expect([holds, waits, await queryCounts()]).toEqual([[], [], ['a,2019,2', 'b,2019,1']]);

  const runCount = await report.countRuns();
  await exportVehicles(6, 'c');
  await report.run();
  expect(await report.countRuns()).toBe(runCount);
  expect(await vehicles.query(`SELECT company, row_time FROM "${vehicles.name}_history"`)).toEqual(
    ['a', 'b', 'c'].map((company) => ({ company, row_time: Date.parse('2019-05-01') })),
  );

  report.shiftClocks(10 * DAY);
  await report.run();
  await drive(3, 'late.json');
  await drive(7);
  expect([listHoldCodes(await report.run()), await queryCounts()]).toEqual([[], ['a,2019,3', 'b,2019,1', 'c,2019,1']]);
  for (const name of [report.name, `${vehicles.name}_history`]) await expectVerified(report, name);
});

test('a new derived table gets the rows that a tier has moved to the start of each day of a month', async () => {
  const start = getBucket(H - 70 * DAY, 'month').start;
  const events = new LiveTable({ metrics: { n: 'count' }, source: { startAt: formatTime(start - 31 * DAY) } });
  const times = [1, 2, 9].map((day) => start + day * DAY + 13 * HOUR);
  for (const time of times) await events.put(time, 'a.json', toJsonLines([{ ts: formatTime(time), id: `${time}` }]));
  await events.run();
  events.edit({ tiers: [{ after: '1d', granularity: 'day', chunk: 'month', zone: 'Europe/Berlin' }] });
  await events.run();
  await events.confirm();

  const report = new LiveTable();
  report.replaceSpec({ from: [events.name], sql: `SELECT __time, id FROM ${events.name}` });
  events.include(report);
  await events.run();
  expect((await events.getTableStatus(report)).holds).toEqual([]);
  expect(await report.query('SELECT TIMESTAMP_TO_MILLIS(__time) AS t, id FROM TABLE')).toEqual(
    times.map((time) => ({ t: getBucket(time, 'day', 'Europe/Berlin').start, id: `${time}` })),
  );
});
