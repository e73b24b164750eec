import { expect, test } from 'vitest';
import { fetchJson, putObject } from '../../deploy/local/clients.ts';
import { optionsFromEnvironment } from '../../deploy/local/settings.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { getMin, isEqual } from '../../src/model/util.ts';
import { H } from '../support/live-table.ts';
import { startOwnCluster } from '../support/own-cluster.ts';
import { waitUntil } from '../support/process.ts';
import { buildBarePayload, createEventTable, getPublishTime, submit, waitForTask } from './contestants.ts';
import { FILE_FORMATS, generateFile } from './event-files.ts';
import { flags, printTable } from './figures.ts';

const EVENTS = Number(flags.events ?? 1_000_000);
const REPEATS = Number(flags.copies ?? 3);
const FORMATS = flags.only?.split(',') ?? [
  ...Object.keys(FILE_FORMATS),
  'json.gz',
  'csv.gz',
  'tsv.gz',
  'logs.gz',
  'logs.brackets',
];
const ROLLUPS = flags.rollup ? [flags.rollup === 'on'] : [true, false];

if (process.env.CLUSTER !== 'running') startOwnCluster(optionsFromEnvironment());

/** Loads one file in turn with a bare task and with Sluice. The first turn only warms up. */
async function measureFormat(name: string, bytes: Buffer, rollup: boolean) {
  const [format] = name.split('.');
  const source = { format, ready: { trigger: true } };
  const [bare, sluice] = [0, 1].map(() => createEventTable(rollup, 'auto', source));
  // At a full hour, the chunk of the oldest late rows would get a compaction task.
  sluice.edit({ compact: { after: '1d' } });
  const serve = sluice.start('serve');
  const address = await serve.address();
  const rowCount = rollup ? 'SUM(events)' : 'COUNT(*)';
  const countSql = `SELECT ${rowCount} n FROM TABLE`;
  const turns = [];
  for (let turn = 1; turn <= REPEATS + 1; turn++) {
    const key = sluice.key(H, `${turn}.${name}`);
    await putObject(key, bytes);
    const context = { maxNumTasks: 2 };
    const bareAt = Date.now();
    await submit(buildBarePayload(bare, key, context, undefined, format));
    const bareTask = await waitForTask(bare, turn);
    // Otherwise Sluice's task alone would share the cores with the loading of segments.
    await waitUntil(async () => (await bare.query(countSql).catch(() => []))[0]?.n === turn * EVENTS);
    const triggeredAt = Date.now();
    const { id } = await fetchJson(`${address}/v1/triggers`, { datasource: sluice.name, hour: formatTime(H) });
    const task = await waitForTask(sluice, turn);
    expect((await fetchJson(`${address}/v1/triggers/${id}?wait=2m`)).rowsRead).toBe(EVENTS);
    const { phases } = (await fetchJson(`${address}/v1/status/${sluice.name}`)).tables[0].recentDeliveries[0];
    const totalMs = (await getPublishTime(task.id)) - triggeredAt;
    const bareMs = (await getPublishTime(bareTask.id)) - bareAt;
    if (turn > 1) turns.push({ bare: bareMs / 1000, scan: phases.scan, total: totalMs / 1000 });
  }
  const totals = `SELECT ${rowCount} n, SUM(cost_micros) cost, MAX(__time) t FROM TABLE`;
  await waitUntil(async () => isEqual(await bare.query(totals), await sluice.query(totals)));
  serve.child.kill('SIGTERM');
  await serve.ended;
  // Other load on the machine only ever adds time.
  const bareSeconds = getMin(turns.map((times) => times.bare));
  const [{ scan, total }] = turns.toSorted((a, b) => a.total - b.total);
  const restSeconds = total - scan;
  return [name, rollup ? 'yes' : 'no', bareSeconds, scan, restSeconds, restSeconds / bareSeconds, total / bareSeconds];
}

test('from a trigger to published, for each format', { timeout: 4 * HOUR }, async () => {
  const rows = [['Format', 'Rollup', 'Bare task, s', 'Scan, s', 'The rest, s', 'Rest over bare', 'All over bare']];
  for (const name of FORMATS) {
    const bytes = await generateFile(name, H, EVENTS);
    for (const rollup of ROLLUPS) printTable(name, [rows[rows.push(await measureFormat(name, bytes, rollup)) - 1]]);
  }
  printTable(`The quickest of ${REPEATS} files of ${EVENTS} events${flags.staging ? ', with staging' : ''}`, rows);
});
