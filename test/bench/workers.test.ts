import { expect, test } from 'vitest';
import { fetchJson, putObject } from '../../deploy/local/clients.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { sum } from '../../src/model/util.ts';
import { H } from '../support/live-table.ts';
import { startOwnCluster } from '../support/own-cluster.ts';
import { createEventTable, generateFiles, waitForTask } from './contestants.ts';
import { flags, printTable } from './figures.ts';

const EVENTS = Number(flags.events ?? 5_000_000);
const DELIVERY_COUNT = Number(flags.copies ?? 6);

startOwnCluster({ worker: 'middleManager' });

/** A row for each of `deliveryCount` deliveries into a new table. */
async function measureDeliveries(files, deliveryCount: number, maxSlots?: number) {
  const table = createEventTable(true, 'auto', { ready: { trigger: true } });
  // A delivery would preempt a compaction, whose task then fails.
  table.edit({ compact: 'off', maxSlots });
  const serve = table.start('serve');
  const address = await serve.address();
  const rows = [];
  for (let turn = 1; turn <= deliveryCount; turn++) {
    for (const { name, bytes } of files) await putObject(table.key(H, `${turn}/${name}`), bytes);
    const { id } = await fetchJson(`${address}/v1/triggers`, { datasource: table.name, hour: formatTime(H) });
    const { createdAt, duration } = await waitForTask(table, turn);
    expect((await fetchJson(`${address}/v1/triggers/${id}?wait=2m`)).rowsRead).toBe(EVENTS);
    const all = await fetchJson(`${DRUID_URL}/druid/indexer/v1/tasks?datasource=${table.name}`);
    const tasks = all.filter(({ createdTime }) => Date.parse(createdTime) >= createdAt);
    const label = maxSlots ? `maxSlots: ${maxSlots}` : `Delivery ${turn}`;
    rows.push([label, `${tasks.length - 1}`, duration / 1000, sum(tasks.map((task) => task.duration)) / 1000]);
  }
  serve.child.kill('SIGTERM');
  await serve.ended;
  return rows;
}

test('the workers that a table chooses on MiddleManagers, against each fixed number', { timeout: HOUR }, async () => {
  const files = await generateFiles(H, EVENTS);
  const rows = await measureDeliveries(files, DELIVERY_COUNT);
  for (const maxSlots of [2, 3, 4]) rows.push(...(await measureDeliveries(files, 1, maxSlots)));
  printTable(`Deliveries of ${EVENTS} events with rollup`, [['', 'Workers', 'Task, s', 'Slot-seconds'], ...rows]);
});
