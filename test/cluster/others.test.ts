import { copyFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { DAY, formatTime, getBucket, HOUR } from '../../src/model/time.ts';
import { compactByDruid, insertByHand } from '../support/foreign-writer.ts';
import { formatEvents, H, listHoldCodes, LiveTable } from '../support/live-table.ts';
import { waitUntil } from '../support/process.ts';

const getLedgerPath = (table) => join(table.directory, 'sluice.db');

test('after a lost ledger nothing loads twice; adopt and rebuild each clear the hold', async () => {
  const table = new LiveTable();
  for (const hour of [H - HOUR, H]) await table.put(hour, 'a.json', formatEvents(hour, 'a'));
  await table.run();
  rmSync(getLedgerPath(table));
  await table.put(H - 2 * HOUR, 'new.json', formatEvents(H - 2 * HOUR, 'new'));
  expect(listHoldCodes(await table.run())).toEqual(['unexplained_segments']);
  const all = ['a@-1', 'a@0', 'new@-2'];
  expect(await table.queryIds()).toEqual(all);

  expect((await table.cli('adopt', table.name, '--hour', formatTime(H))).stdout).toContain(
    'Recorded 1 chunk. Accepted 1 file as loaded.',
  );
  expect(listHoldCodes(await table.run('rebuild', { hour: formatTime(H - HOUR) }))).toEqual([]);
  expect(await table.queryIds()).toEqual(all);

  await table.put(H, 'b.json', formatEvents(H, 'b'));
  await table.run();
  await table.put(H, 'a.json', formatEvents(H, 'fixed'));
  expect(listHoldCodes(await table.run())).toEqual(['adopted_chunk']);
  await table.run('rebuild', { hour: formatTime(H) });
  expect(await table.queryIds()).toEqual(['a@-1', 'b@0', 'fixed@0', 'new@-2']);
});

test('data before startAt is left alone, and another writer after it is a hold', async () => {
  const table = new LiveTable({ source: { startAt: formatTime(H - HOUR) } });
  await insertByHand(table, H - 2 * HOUR, 'older');
  await table.put(H, 'a.json', formatEvents(H, 'a'));
  expect(listHoldCodes(await table.run())).toEqual([]);
  await insertByHand(table, H, 'theirs');
  await table.put(H, 'a.json', formatEvents(H, 'b'));
  expect(listHoldCodes(await table.run())).toEqual(['unexplained_segments']);
  await waitUntil(async () => (await table.queryIds()).join() === 'a@0,older@-2,theirs@0');
  await table.run('rebuild', { hour: formatTime(H) });
  expect(await table.queryIds()).toEqual(['b@0', 'older@-2']);
});

test("Druid's own compaction to days is an explanation, even to a restored ledger", async () => {
  const table = new LiveTable();
  const day = getBucket(H - 3 * DAY, 'day');
  const [early, late] = [day.start + HOUR, day.start + 20 * HOUR];
  const at = (id, hour) => `${id}@${(hour - H) / HOUR}`;
  await table.put(early, 'a.json', formatEvents(early, 'a'));
  await table.run();
  copyFileSync(getLedgerPath(table), `${getLedgerPath(table)}.backup`);
  await table.put(late, 'b.json', formatEvents(late, 'b'));
  await table.run();
  await compactByDruid(table, day, 'day');

  copyFileSync(`${getLedgerPath(table)}.backup`, getLedgerPath(table));
  expect(listHoldCodes(await table.run())).toEqual([]);
  expect(await table.queryIds()).toEqual([at('a', early), at('b', late)]);

  await compactByDruid(table, day, 'day');
  await table.put(late, 'c.json', formatEvents(late, 'c'));
  expect(listHoldCodes(await table.run())).toEqual([]);
  expect(await table.queryIds()).toEqual([at('a', early), at('b', late), at('c', late)]);
});

test('chunks that a rule drops are skipped, and ones that it never loads do not wait for the Broker', async () => {
  const table = new LiveTable();
  await fetchJson(`${DRUID_URL}/druid/coordinator/v1/rules/${table.name}`, [
    { type: 'loadByPeriod', period: 'P2D', tieredReplicants: { _default_tier: 1 } },
    { type: 'loadByPeriod', period: 'P10D', tieredReplicants: {}, useDefaultTierForNull: false },
    { type: 'dropForever' },
  ]);
  for (const hour of [H, H - 5 * DAY, H - 20 * DAY]) await table.put(hour, 'a.json', formatEvents(hour, 'a'));
  const status = await table.run();
  expect(status).toMatchObject({
    holds: [],
    state: 'queryable',
    notices: [{ message: expect.stringContaining('a drop rule') }],
  });
  expect(status.chunks).toHaveLength(2);
  expect(await table.queryIds()).toEqual(['a@0']);
});

test('an INSERT that publishes and then reports FAILED is not repeated', async () => {
  const table = new LiveTable();
  table.tamper = (runtime) => {
    const getTaskStatus = async (id) => {
      const real = await runtime.druid.getTaskStatus(id);
      return real?.state === 'success' ? { ...real, state: 'failed', error: 'Canceled: by a test' } : real;
    };
    return { ...runtime, druid: Object.assign(Object.create(runtime.druid), { getTaskStatus }) };
  };
  await table.put(H, 'a.json', formatEvents(H, 'a'));
  expect((await table.run()).recentRuns).toMatchObject([{ state: 'done', attempts: [{ outcome: 'failed' }] }]);
  expect(await table.queryIds()).toEqual(['a@0']);
});

test('a file that changes just before Druid reads it ends with its new rows only', async () => {
  const table = new LiveTable({ source: { lateness: '1h' } });
  let changed = false;
  table.tamper = (runtime) => {
    const submitTask = async (task) => {
      if (!changed) await table.put(H, 'a.json', formatEvents(H - HOUR, 'second'));
      changed = true;
      return runtime.druid.submitTask(task);
    };
    return { ...runtime, druid: Object.assign(Object.create(runtime.druid), { submitTask }) };
  };
  await table.put(H, 'a.json', formatEvents(H, 'first'));
  await table.run();
  expect(await table.queryIds()).toEqual(['second@-1']);
});

test('pause, cancel and retry hold work back and let it go on', async () => {
  const table = new LiveTable();
  await table.put(H, 'a.json', formatEvents(H, 'a').repeat(300_000));
  await table.cli('pause', table.name);
  expect(listHoldCodes(await table.run())).toEqual(['paused']);
  const address = await table.start('serve').address();
  await table.cli('resume', table.name);
  // Druid 27's Indexer never ends a task that is shut down while its worker starts.
  await waitUntil(async () => {
    const [{ state, runs }] = (await fetchJson(`${address}/v1/status`)).tables;
    return state === 'queryable' || runs[0]?.attempts[0]?.rowsRead > 0;
  });
  await fetchJson(`${address}/v1/cancel?wait=30s`, { datasource: table.name });
  const state = async () => (await fetchJson(`${address}/v1/status`)).tables[0].state;
  // The task may have published before the cancel reached it.
  await waitUntil(async () => ['held', 'queryable'].includes(await state()));
  await table.cli('retry', table.name);
  await waitUntil(async () => (await state()) === 'queryable');
  expect(await table.query('SELECT COUNT(*) AS n FROM TABLE')).toEqual([{ n: 300_000 }]);
});
