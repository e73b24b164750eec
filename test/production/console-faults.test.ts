// What an SRE sees while something is wrong.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PORTS } from '../../deploy/local/settings.ts';
import { Lease } from '../../src/ledger/lease.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import { systemClock } from '../../src/model/clock.ts';
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import { getHourPath } from '../../src/status/console-paths.ts';
import { checkLayout, openPage } from '../support/browser.ts';
import { formatSpec } from '../support/cli-project.ts';
import { startHttpProxy } from '../support/http-proxy.ts';
import { formatEvents, H, LiveTable, toJsonLines } from '../support/live-table.ts';
import { createDatabase } from '../support/postgres.ts';
import { findFreePort, waitUntil } from '../support/process.ts';
import { startPrometheus } from '../support/prometheus.ts';
import { startTcpProxy } from '../support/tcp-proxy.ts';

const getAlert = (page, text) => page.getByRole('alert').filter({ hasText: text }).first();
const getHeadingBadge = (page, state) => page.locator('.heading .badge').filter({ hasText: state });
const waitForAlert = (prometheus, name, condition = () => true) =>
  waitUntil(async () =>
    (await prometheus.listAlerts()).find((alert) => alert.labels.alertname === name && condition(alert)),
  );

test('outages of Druid, S3 and the ledger show while the table is idle, and end', async () => {
  const [druid, s3] = [await startHttpProxy(PORTS.router), await startHttpProxy(PORTS.s3)];
  const ledger = new URL(await createDatabase());
  const database = await startTcpProxy(Number(ledger.port));
  ledger.port = `${database.port}`;
  const table = new LiveTable(
    {},
    {
      druid: { url: druid.url },
      s3: { endpoint: s3.url, forcePathStyle: true },
      ledger: ledger.href,
      discovery: { poll: '1h', sweep: '1h' },
    },
  );
  await table.put(H, 'a.json', formatEvents(H, 'a'));
  const address = await table.start('serve').address();
  const [page, prometheus] = [await openPage(`${address}/#/tables/${table.name}`), await startPrometheus(address)];
  await waitUntil(async () => (await table.queryIds()).length === 1);
  await getHeadingBadge(page, 'queryable').waitFor();

  druid.intercept = (_, response) => response.destroy();
  // A service that hangs, unlike one that refuses connections.
  s3.intercept = () => true;
  await getAlert(page, /^Druid has been unreachable since 20\d\d-/).waitFor();
  await getAlert(page, /^S3 has been unreachable since 20\d\d-/).waitFor();
  await getHeadingBadge(page, 'unknown').waitFor();
  await checkLayout(page, 'outage');
  expect((await table.cli('status')).stdout).toMatch(/ERROR Druid has been unreachable.*ERROR S3 .*: unknown/s);
  for (const service of ['druid', 's3'])
    await waitForAlert(prometheus, 'SluiceServiceUnreachable', ({ labels }) => labels.service === service);
  druid.intercept = s3.intercept = undefined;
  await getHeadingBadge(page, 'queryable').waitFor();

  const { targetPort } = database;
  database.targetPort = await findFreePort();
  const resumeConnections = database.suspendConnections();
  await getAlert(page, /^The ledger has been unreachable or unwritable since 20\d\d-/).waitFor();
  await getHeadingBadge(page, 'failing').waitFor();
  await waitForAlert(prometheus, 'SluiceServiceUnreachable', ({ labels }) => labels.service === 'ledger');
  database.targetPort = targetPort;
  resumeConnections();
  await getHeadingBadge(page, 'queryable').waitFor();
  expect(await page.getByRole('alert').count()).toBe(0);
});

test('a page says that its spec is rejected and that it is stale', async () => {
  const table = new LiveTable({}, { ledger: await createDatabase() });
  const leader = table.start('serve');
  const page = await openPage(`${await leader.address()}/#/tables/${table.name}`);
  await getHeadingBadge(page, 'queryable').waitFor();
  table.edit({ slaa: {} });
  await getAlert(page, /Its spec is rejected.*slaa is not a known key/).waitFor();

  leader.child.kill('SIGSTOP');
  await getAlert(page, /This page is stale: it was last updated \d+s ago/).waitFor();
  await getHeadingBadge(page, 'unknown').waitFor();
  await checkLayout(page, 'stale');
  leader.child.kill('SIGCONT');
  await getHeadingBadge(page, 'queryable').waitFor();

  // A replica that starts now has no valid version of the spec.
  table.include(new LiveTable());
  const follower = await table.start('serve').address();
  await page.goto(`${follower}/#/tables/${table.name}`);
  await getAlert(page, /is not being loaded, because its spec is rejected.*slaa/).waitFor();
});

test('a missing marker counts against the SLA, and the alert, the chart and status link to its hour', async () => {
  const http = { port: await findFreePort() };
  const table = new LiveTable({ sla: { within: '3s' }, source: { ready: { marker: '_SUCCESS' } } }, { http });
  const address = await table.start('serve').address();
  const prometheus = await startPrometheus(address);
  await table.put(H, 'a.json', formatEvents(H, 'a'));
  const { annotations } = await waitForAlert(prometheus, 'SluiceSlaMissed');
  const hourUrl = `${address}/${getHourPath({ datasource: table.name }, H)}`;
  expect(annotations.console_url).toBe(hourUrl);
  const { stdout } = await table.cli('status');
  expect(stdout).toMatch(/1 file pending.*1 missed.*_SUCCESS.*The files landed \d+s ago/s);
  expect(stdout).toContain(hourUrl);

  const page = await openPage(hourUrl);
  const deliveries = page.getByRole('region', { name: 'Deliveries' });
  await deliveries.getByText('so far, waiting for readiness').waitFor();
  await page.getByRole('row', { name: /a.json.*waiting/ }).waitFor();
  await table.put(H, '_SUCCESS', '');
  await getHeadingBadge(page, 'queryable').waitFor();
  expect(await deliveries.textContent()).toMatch(/missed.*waiting for readiness.*in the task.*waiting for the Broker/s);
  expect(await table.queryIds()).toEqual(['a@0']);
  await checkLayout(page, 'hour');
  await page.getByRole('link', { name: table.name }).click();
  await page.getByText('1 missed').waitFor();
  await page.locator('.chart rect.missed').click();
  await deliveries.waitFor();
  expect(page.url()).toBe(hourUrl);
});

test("a hold's alert links to its file and fix, and the failed run names the same cause", async () => {
  const table = new LiveTable({}, { http: { port: await findFreePort() } });
  const prometheus = await startPrometheus(await table.start('serve').address());
  await table.put(H, 'bad.json', toJsonLines([{ ts: 'yesterday', id: 'x' }]));
  const page = await openPage((await waitForAlert(prometheus, 'SluiceHold')).annotations.console_url);
  await page.locator('.linked').getByText('bad.json has 1 bad row').waitFor();
  await page.locator('.linked').getByText('Upload a repaired file').waitFor();
  await page
    .getByRole('row', { name: /append.*failed/ })
    .getByRole('link')
    .click();
  await page.getByRole('region', { name: 'Cause' }).getByText('bad.json has 1 bad row').waitFor();
  expect((await page.getByRole('alert').allTextContents()).join()).not.toMatch(/InsertTimeNull/);
  await checkLayout(page, 'failed-run');
});

test('a listing whose continuation token repeats is an error, not an up-to-date table', async () => {
  const s3 = await startHttpProxy(PORTS.s3);
  const body =
    '<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>same</NextContinuationToken></ListBucketResult>';
  const table = new LiveTable({}, { s3: { endpoint: s3.url, forcePathStyle: true } });
  const page = await openPage(`${await table.start('serve').address()}/#/tables/${table.name}`);
  await getHeadingBadge(page, 'queryable').waitFor();
  s3.intercept = ({ url }, response) => url.includes('list-type') && response.end(body);
  await table.put(H, 'a.json', formatEvents(H, 'a'));
  await getAlert(page, 'NextContinuationToken same repeats').waitFor();
  await getHeadingBadge(page, 'failing').waitFor();
  s3.intercept = undefined;
  await waitUntil(async () => (await table.queryIds()).length === 1);
  await getHeadingBadge(page, 'queryable').waitFor();
});

test('among 1,000 tables, a stopped feed and a table with 250 holds are the first two rows', async () => {
  const source = { startAt: formatTime(H - HOUR) };
  const [held, stopped] = [
    new LiveTable({ source: { format: 'parquet' } }),
    new LiveTable({ datasource: 'zz_stopped', source, sla: { every: '1s', within: '1s' } }),
  ];
  held.configure({ discovery: { poll: '1m' } });
  held.include(stopped);
  for (let index = 0; index < 998; index++) {
    const datasource = `${held.name}_${index}`;
    const path = `s3://drops/${datasource}/{yyyy}-{MM}-{dd}/{HH}/`;
    writeFileSync(
      join(held.directory, `specs/${datasource}.yaml`),
      formatSpec(datasource, { source: { ...source, path, format: 'json' } }),
    );
  }
  for (let index = 0; index < 250; index++) await held.put(H - 20 * DAY, `${index}.parquet`, 'not Parquet');
  const page = await openPage(await held.start('serve').address());
  await page.getByText(/^998 of 1,000 tables/).waitFor({ timeout: 120_000 });
  const rows = page.getByRole('region', { name: 'Tables' }).getByRole('row');
  await rows.nth(2).getByText('250 holds (250 unreadable_file)').waitFor();
  expect(await rows.nth(1).textContent()).toMatch(/^zz_stopped.*overdue.*No delivery has arrived for/);
  expect(await rows.count()).toBe(103);
  await checkLayout(page, 'overview-1000');

  await rows.nth(2).getByRole('link').click();
  await page.getByText('249 more held as unreadable_file').waitFor();
  const today = formatTime(Date.now()).slice(0, 10);
  expect(await page.getByRole('rowheader').first().textContent()).toBe(today);
  await checkLayout(page, 'many-holds');
});

test('a follower says that no replica leads, and that its tables are unknown', async () => {
  const location = await createDatabase();
  const table = new LiveTable({}, { ledger: location });
  await table.run();
  // A leader whose heartbeat goes on with a time long past keeps the follower from taking over.
  await using ledger = await Ledger.open(location);
  const lease = new Lease(ledger, { ...systemClock, now: () => Date.now() - HOUR }, 'other', true);
  await lease.renew();
  const page = await openPage(`${await table.start('serve').address()}/#/tables/${table.name}`);
  await waitUntil(async () => (await lease.renew(), getAlert(page, 'No controller leads').isVisible()));
  await getAlert(page, /It was last checked \d+s ago, and no controller leads/).waitFor();
  await getHeadingBadge(page, 'unknown').waitFor();
});
