import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { DAY, formatTime, getBucket, HOUR } from '../../src/model/time.ts';
import { getHourPath } from '../../src/status/console-paths.ts';
import { checkLayout, getButton, openPage } from '../support/browser.ts';
import { formatEvents, H, LiveTable, toJsonLines } from '../support/live-table.ts';
import { findFreePort, waitUntil } from '../support/process.ts';

const formatMinute = (time: number) => formatTime(time).slice(0, 16).replace('T', ' ');

/** Presses Tab until the element has the focus, and then Enter. */
async function pressByKeyboard(page, locator, key = 'Enter') {
  await locator.waitFor();
  for (let presses = 0; !(await locator.evaluate((element) => element === document.activeElement)); presses++) {
    expect(presses).toBeLessThan(80);
    await page.keyboard.press('Tab');
  }
  await page.keyboard.press(key);
}

test('by keyboard: overview, map, hold, trigger, rebuild after a preview, and a run', async () => {
  const tiers = [
    { after: '1d', granularity: 'hour' },
    { after: '3d', granularity: 'day' },
  ];
  const table = new LiveTable({ metrics: { events: 'count' }, tiers, source: { ready: { marker: '_SUCCESS' } } });
  const deliver = async (hour, name, body) => {
    await table.put(hour, name, body);
    await table.put(hour, '_SUCCESS', name);
  };
  const oldest = getBucket(H - 5 * DAY, 'day').start;
  for (const hour of [oldest, H - 2 * DAY, H - HOUR]) await deliver(hour, 'a.json', formatEvents(hour, 'a'));
  await deliver(H - 2 * HOUR, '<img src=x onerror=alert(1)>.json', toJsonLines([{ ts: 'yesterday', id: 'x' }]));
  const address = await table.start('serve').address();
  const page = await openPage(address);
  const dialog = page.getByRole('dialog');
  const total = async () => (await table.query('SELECT SUM(events) AS n FROM TABLE'))[0]?.n;

  const row = page.getByRole('row', { name: table.name });
  await row.getByText('<img src=x onerror=alert(1)>.json has 1 bad row').waitFor();
  expect(await (await fetch(`${address}/metrics`)).text()).toContain(
    `sluice_holds{code="bad_rows",datasource="${table.name}"} 1`,
  );
  await waitUntil(async () => (await total()) === 3);
  await checkLayout(page, 'overview');
  await pressByKeyboard(page, page.getByRole('region', { name: 'Tables' }).getByRole('link', { name: table.name }));

  const cell = (hour, label) => page.getByRole('gridcell', { name: `${formatMinute(hour)}: ${label}` });
  const cells = [
    cell(H - HOUR, 'complete'),
    cell(H - 2 * HOUR, 'held'),
    cell(H - 2 * DAY, 'hour rows'),
    cell(oldest, 'day rows'),
  ];
  expect(await Promise.all(cells.map((one) => one.textContent()))).toEqual(['✓', '!', 'H', 'D']);
  expect(await page.getByRole('region', { name: 'Holds and waits' }).textContent()).toContain('Upload a repaired file');
  await pressByKeyboard(page, page.getByRole('gridcell', { selected: true }), 'ArrowLeft');
  await cells[0].click();
  await page.keyboard.press('ArrowLeft');
  await page
    .getByRole('status')
    .getByText(`${formatMinute(H - 2 * HOUR)} – ${formatMinute(H - HOUR)}`)
    .waitFor();
  expect(await cells[1].evaluate((element) => element === document.activeElement)).toBe(true);
  await page.getByRole('group', { name: /The slowest of \d+ deliveries/ }).waitFor();
  await checkLayout(page, 'table');

  await table.put(H, 'unmarked.json', formatEvents(H, 'b', 'c'));
  await pressByKeyboard(page, getButton(page, 'Trigger'));
  await dialog.getByLabel('From').fill('soon');
  await page.keyboard.press('Enter');
  await dialog.getByRole('alert').getByText('from: must be an ISO time').waitFor();
  await dialog.getByLabel('From').fill(formatMinute(H));
  await page.keyboard.press('Enter');
  await dialog.getByText('These hours hold 2 rows.').waitFor();
  expect(await total()).toBe(5);
  await page.keyboard.press('Escape');

  await cell(H, 'complete').click();
  await pressByKeyboard(page, getButton(page, 'Rebuild these hours'));
  const runs = await table.countRuns();
  await pressByKeyboard(page, getButton(dialog, 'Preview the plan'));
  await dialog.getByText('SQL', { exact: true }).click();
  await dialog.getByText(`REPLACE INTO "${table.name}"`).waitFor();
  expect(await table.countRuns()).toBe(runs);
  await checkLayout(page, 'rebuild');
  await dialog.getByLabel('Discard the rows').check();
  expect(await getButton(dialog, 'Rebuild').count()).toBe(0);
  await dialog.getByLabel('Discard the rows').uncheck();
  await getButton(dialog, 'Preview the plan').click();
  await pressByKeyboard(page, getButton(dialog, 'Rebuild'));
  await dialog.getByText('These hours hold 2 rows.').waitFor();
  await pressByKeyboard(page, getButton(dialog, 'Close'));
  expect([await table.countRuns(), await total()]).toEqual([runs + 1, 5]);

  await pressByKeyboard(page, page.getByRole('link', { name: 'rebuild' }));
  await page.getByRole('region', { name: 'Files' }).getByText('unmarked.json').waitFor();
  const attempt = page.getByRole('region', { name: 'Attempt 1' });
  expect(await attempt.textContent()).toMatch(/Rows read: 2.*Stage 1.*worker0.*REPLACE INTO/s);
  const link = await attempt.getByRole('link').getAttribute('href');
  const task = await fetchJson(`${DRUID_URL}/druid/indexer/v1/task/${link.split('=')[1]}/status`);
  expect([link.startsWith(DRUID_URL), task.status.dataSource]).toEqual([true, table.name]);
});

test('a snapshot in two clusters has a page for each, and an action reaches only its own', async () => {
  const standby = { url: `http://127.0.0.1:${await findFreePort()}` };
  const table = new LiveTable(
    { time: undefined, clusters: ['default', 'standby'], source: { snapshot: true, ready: { marker: '_SUCCESS' } } },
    { clusters: { standby } },
  );
  await table.put(H, 'a.json', formatEvents(H, 'a'));
  await table.put(H, '_SUCCESS', '');
  const address = await table.start('serve').address();
  const page = await openPage(address);
  const links = page.getByRole('region', { name: 'Tables' }).getByRole('link', { name: table.name });

  await links.filter({ hasText: 'default' }).click();
  await page
    .getByRole('region', { name: 'Snapshot' })
    .getByText(/\bcomplete/)
    .waitFor();
  expect(await table.queryIds()).toEqual(['a@0']);
  await checkLayout(page, 'snapshot');
  await page.goBack();
  await links.filter({ hasText: 'standby' }).click();
  await page.getByRole('alert').first().waitFor();
  await checkLayout(page, 'standby');
  await getButton(page, 'Pause').click();
  await getButton(page.getByRole('dialog'), 'Pause').click();
  await page.keyboard.press('Escape');
  await getButton(page, 'Resume').waitFor();
  const { tables } = await fetchJson(`${address}/v1/status/${table.name}`);
  expect(tables.filter(({ paused }) => paused).map(({ cluster }) => cluster)).toEqual(['standby']);
});

test('with tokens: a live run is cancelled and retried by an operator, and only watched by a reader', async () => {
  const tokens = [
    { name: 'on-call', token: 'jeton-opérateur-鍵-🔑' },
    { name: 'wall', token: 'token-of-a-reader', role: 'read-only' },
  ];
  // Slow for Druid, so that its stages can be watched.
  const filter = "STRLEN(REGEXP_REPLACE(REPEAT(id, 20000), '[0-9]', 'ab')) > 0";
  const table = new LiveTable({ filter }, { http: { port: 0, tokens } });
  await table.put(H, 'a.json', formatEvents(H, ...Array.from({ length: 4000 }, (_, n) => n)));
  const page = await openPage(`${await table.start('serve').address()}/#/tables/${table.name}`);
  const dialog = page.getByRole('dialog');
  const signIn = async (token) => {
    await page.getByLabel('Token').fill(token);
    await page.keyboard.press('Enter');
  };
  for (const token of ['wrong', 'ünknown-鍵', 'x'.repeat(20_000)]) {
    await signIn(token);
    await page.reload();
    await page.getByRole('alert').getByText('not one of http.tokens').waitFor();
  }
  await checkLayout(page, 'sign-in');
  await signIn(tokens[1].token);
  await page.getByRole('link', { name: 'append' }).click();
  await page
    .getByRole('listitem')
    .filter({ hasText: /Stage 1.*running/ })
    .waitFor();
  await page.getByRole('row', { name: /worker0.*running/ }).waitFor();
  expect(await page.getByRole('main').getByRole('button').count()).toBe(0);
  await getButton(page, 'Sign out').click();

  await signIn(tokens[0].token);
  await getButton(page, 'Cancel').click();
  await getButton(dialog, 'Cancel').click();
  await getButton(dialog, 'Close').click();
  await page.getByRole('alert').getByText('was cancelled').waitFor();
  await page.getByRole('alert').getByText('an operator cancelled the run').waitFor();
  await checkLayout(page, 'run');
  expect(await table.queryIds()).toEqual([]);

  await page.getByRole('link', { name: table.name }).click();
  await getButton(page.getByRole('region', { name: 'Holds and waits' }), 'Retry').click();
  await getButton(dialog, 'Retry').click();
  await dialog.getByText('Cleared the holds of 1 file').waitFor();
  await getButton(dialog, 'Close').click();
  await page.getByRole('row', { name: /retry.*done.*on-call/ }).waitFor();
  await waitUntil(async () => (await table.query('SELECT COUNT(*) AS n FROM TABLE'))[0]?.n === 4000);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.getByLabel('Theme').selectOption('dark');
  await waitUntil(async () => (await background()) !== light);
});

test('the token field keeps the focus that it gets as soon as it appears', async () => {
  const tokens = [{ name: 'on-call', token: 'token-of-an-operator' }];
  const table = new LiveTable({}, { http: { port: 0, tokens } });
  const page = await openPage(await table.start('serve').address());
  await page.getByLabel('Token').fill(tokens[0].token);
  await page.getByLabel('Token').press('Enter');
  await getButton(page, 'Sign out').waitFor();
  await page.evaluate(() => {
    const observer = new MutationObserver(() => document.querySelector<HTMLElement>('[type=password]')?.focus());
    observer.observe(document.body, { childList: true, subtree: true });
  });
  await getButton(page, 'Sign out').click();
  await page.waitForFunction(() => document.title.startsWith('Sign in'));
  expect(await page.evaluate(() => document.activeElement.tagName)).toBe('INPUT');
});

test('the Confirm button accepts only the plan that its dialog shows', async () => {
  const table = new LiveTable();
  await table.put(H, 'a.json', formatEvents(H, 'a'));
  await table.put(H - 9 * DAY, 'a.json', formatEvents(H - 9 * DAY, 'b', 'c'));
  const page = await openPage(`${await table.start('serve').address()}/#/tables/${table.name}`);
  await waitUntil(async () => (await table.queryIds()).length === 3);
  const [dialog, holds] = [page.getByRole('dialog'), page.getByRole('region', { name: 'Holds and waits' })];
  table.edit({ retention: { drop: '5d' } });
  await getButton(holds, 'Confirm').click();
  await dialog.getByText('is dropped').waitFor();
  await dialog.getByText(/changes 1 chunk \(2 rows, .* at once/).waitFor();
  await checkLayout(page, 'confirm');
  await getButton(dialog, 'Confirm').click();
  await dialog.getByText('tiers and retention are in force').waitFor();
  await waitUntil(async () => (await table.queryIds()).length === 1);
});

test('a forced rebuild shows the rows that it discards, and a double click sends it once', async () => {
  const table = new LiveTable();
  await table.put(H, 'kept.json', formatEvents(H, 'a'));
  await table.run();
  await table.put(H, 'expired.json', formatEvents(H, 'b', 'c'));
  await table.run();
  // Like a file that a lifecycle rule has deleted, an excluded one keeps its rows.
  table.edit({ source: { exclude: ['expired.json'] } });
  const address = await table.start('serve').address();
  const page = await openPage(`${address}/${getHourPath({ datasource: table.name }, H)}`);
  const dialog = page.getByRole('dialog');
  await page.getByRole('row', { name: /expired.json.*deleted/ }).waitFor();
  await getButton(page, 'Rebuild').click();
  await dialog.getByLabel('Discard the rows').check();
  await getButton(dialog, 'Preview the plan').dblclick();
  await dialog.getByText(/replaces 3 rows in .* with those of 1 file/).waitFor();
  await dialog
    .getByRole('alert')
    .getByText(`${table.key(H, 'expired.json')} (2 rows`)
    .waitFor();
  await checkLayout(page, 'forced-rebuild');

  // The first response is lost, so the button is pressed again.
  await page.route('**/v1/rebuild', (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await getButton(dialog, 'Rebuild').dblclick();
  await dialog.getByText('Sluice does not answer').waitFor();
  await getButton(dialog, 'Rebuild').dblclick();
  await dialog.getByText('These hours hold 1 row.').waitFor();
  const { tables } = await fetchJson(`${address}/v1/status/${table.name}`);
  expect([tables[0].recentRequests.length, await table.queryIds()]).toEqual([1, ['a@0']]);
});

test("another site's page cannot drive a loopback controller", async () => {
  const table = new LiveTable();
  const address = await table.start('serve').address();
  const site = createServer((_, response) => response.end('<!doctype html>')).listen(0, '127.0.0.1');
  await once(site, 'listening');
  onTestFinished(() => site.close().closeAllConnections());
  const page = await openPage(`http://127.0.0.1:${site.address().port}`);
  const answers = [];
  page.on('response', (response) => answers.push(response.status()));
  await page.evaluate(
    async ([url, body]) => {
      for (const mode of ['cors', 'no-cors'])
        await fetch(url, { method: 'POST', mode, body, headers: { 'Content-Type': 'application/json' } }).catch(
          () => 0,
        );
    },
    [`${address}/v1/pause`, JSON.stringify({ datasource: table.name })],
  );
  expect(answers.filter((status) => status < 400)).toEqual([]);
  expect((await fetchJson(`${address}/v1/status/${table.name}`)).tables[0].recentRequests).toEqual([]);
});
