import { expect, test } from 'vitest';
import { generateDelivery } from '../../deploy/local/events.ts';
import { HOUR } from '../../src/model/time.ts';
import { H } from '../support/live-table.ts';
import { startOwnCluster } from '../support/own-cluster.ts';
import { createEventTable } from './contestants.ts';
import { flags, measureMs, printTable } from './figures.ts';

const EVENT_COUNT = Number(flags.events ?? 1_000_000);
const TURN_COUNT = 4;

startOwnCluster();

test('loads after 10,000 erased values, against loads of a table without any', { timeout: HOUR }, async () => {
  const tables = [0, 1].map(() => createEventTable(true, 'auto', { ready: { quiet: '50ms' } }));
  for (const table of tables) table.edit({ compact: 'off' });
  const values = Array.from({ length: 10_000 }, (_, index) => `'erased-${index}'`);
  await tables[1].run('erase', { where: `advertiser IN (${values})` });
  const files = await generateDelivery(H, EVENT_COUNT);
  const rows = [['Delivery', 'No erasure, s', '10,000 values, s', 'Ratio']];
  for (let turn = 1; turn <= TURN_COUNT; turn++) {
    const seconds = [];
    for (const table of tables) {
      for (const { name, bytes } of files) await table.put(H, `${turn}/${name}`, bytes);
      seconds.push((await measureMs(() => table.run())) / 1000);
      expect(await table.query('SELECT SUM(events) AS n FROM TABLE')).toEqual([{ n: turn * EVENT_COUNT }]);
    }
    rows.push([`${turn}`, ...seconds, seconds[1] / seconds[0]]);
  }
  printTable(`Deliveries of ${EVENT_COUNT} events with rollup, until queryable`, rows);
});
