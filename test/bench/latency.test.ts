import { setTimeout } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { fetchJson, putObject } from '../../deploy/local/clients.ts';
import { QUARTER_MS } from '../../deploy/local/events.ts';
import { DRUID_URL, optionsFromEnvironment } from '../../deploy/local/settings.ts';
import { getBucket, HOUR, MINUTE } from '../../src/model/time.ts';
import { groupBy, sum } from '../../src/model/util.ts';
import { startOwnCluster } from '../support/own-cluster.ts';
import { waitUntil } from '../support/process.ts';
import {
  CONTESTANTS,
  buildBarePayload,
  startSensorDags,
  submit,
  createEventTable,
  generateFiles,
} from './contestants.ts';
import { flags, mean, printTable } from './figures.ts';

const EVENTS = Number(flags.events ?? 5_000_000);
const DELIVERIES = [0, 1, 2, 3];
const PERIOD_MS = process.env.PERIODS === 'fast' ? 1000 : MINUTE;
const ROLLUPS = flags.rollup ? [flags.rollup === 'on'] : [false, true];
/** These have no target, and run only with rollup unless they are named. */
const EXTRAS = ['airflow-insert', 'sluice-native', 'sluice-triggered'];

startOwnCluster({ ...optionsFromEnvironment(), periods: process.env.PERIODS ?? 'default' });

const waitWithLongTimeout = (check) => waitUntil(async () => (await setTimeout(200), check()), HOUR);

function createEntries(withAirflow: boolean) {
  return ROLLUPS.flatMap((rollup) =>
    Object.entries(CONTESTANTS)
      .filter(([name]) => name.startsWith('airflow') === withAirflow)
      .filter(([name]) => flags.only?.split(',').includes(name) ?? (rollup || !EXTRAS.includes(name)))
      .flatMap(([name, contestant]) => {
        // Four phases alone would round a time to 15 s, so those who are compared closely load the hour twice.
        const copies = withAirflow || name === 'sluice-native' ? 1 : Number(flags.copies ?? 2);
        const turns = copies * DELIVERIES.length;
        const phases = Array.from({ length: turns }, (_, nth) => (nth * PERIOD_MS) / turns);
        const shared = { ...contestant, name, rollup, copies, phases, splits: [] };
        return Array.from({ length: copies }, () => ({
          ...shared,
          table: createEventTable(rollup, contestant.engine),
          expected: { events: 0, cost: 0 },
        }));
      }),
  );
}

async function upload({ table, expected }, hour: number, nth: number, files) {
  const folder = table.key(hour, `q${nth}/`);
  for (const { name, bytes } of files) await putObject(folder + name, bytes);
  expected.events += sum(files.map((file) => file.rows));
  expected.cost += sum(files.map((file) => file.costMicros));
  return folder;
}

async function waitUntilQueryable({ table, rollup, expected }) {
  const events = `${rollup ? 'SUM(events)' : 'COUNT(*)'} AS events`;
  await waitWithLongTimeout(
    async () => (await table.query(`SELECT ${events} FROM TABLE`))[0]?.events >= expected.events,
  );
  const at = Date.now();
  expect(await table.query(`SELECT ${events}, SUM(cost_micros) AS cost FROM TABLE`)).toEqual([expected]);
  return at;
}

/** Each table gets an old hour first, so that the JVMs are warm and SQL knows its columns. */
async function seed(entries, hour: number) {
  const files = await generateFiles(hour, Math.min(EVENTS, 200_000));
  for (const entry of entries) {
    const { table, engine } = entry;
    const folder = await upload(entry, hour, 0, files);
    await putObject(`${folder}_SUCCESS`, '');
    if (engine) table.address = table.start('serve').address();
    else await submit(buildBarePayload(table, folder));
    await waitUntilEnded(table, 1);
  }
}

function waitUntilEnded(table, tasks: number) {
  return waitWithLongTimeout(async () => {
    const states = (await table.listTasks()).map((task) => task.statusCode);
    expect(states).not.toContain('FAILED');
    return states.filter((state) => state === 'SUCCESS').length >= tasks;
  });
}

/** Waits for the next of the Coordinator's phases that this contestant has not had. */
async function nextPhase({ phases }) {
  const waitFor = (phase) => (phase - (Date.now() % PERIOD_MS) + PERIOD_MS) % PERIOD_MS;
  phases.sort((a, b) => waitFor(a) - waitFor(b));
  await setTimeout(waitFor(phases.shift()));
}

/** One task runs at a time. Only a wait for the Coordinator overlaps with another contestant's turn. */
async function race(entries, start?) {
  if (entries.length === 0) return [];
  const hour = getBucket(Date.now(), 'hour').start;
  await seed(entries, hour - 30 * HOUR);
  const deliveries = [];
  for (const nth of DELIVERIES) deliveries.push(await generateFiles(hour + nth * QUARTER_MS, EVENTS));
  const airflow = await start?.();
  for (const dag of airflow ? ['defaults', 'tuned'] : []) await airflow.enable(dag);
  for (const entry of entries) await waitUntilQueryable(entry);

  for (const nth of DELIVERIES) {
    for (const entry of entries) {
      await entry.loading;
      const { table, splits } = entry;
      const folder = await upload(entry, hour, nth, deliveries[nth]);
      const turn = { airflow, table, hour, nth, folder, events: EVENTS, share: (nth + 0.5) / DELIVERIES.length };
      await nextPhase(entry);
      await entry.before?.(turn);
      await putObject(`${folder}_SUCCESS`, '');
      const landedAt = Date.now();
      await entry.landed?.(turn);

      await waitUntilEnded(table, nth + 2);
      const endedAt = Date.now();
      await entry.published?.(turn);
      const submittedAt = Math.max(...(await table.listTasks()).map((task) => Date.parse(task.createdTime)));
      entry.loading = waitUntilQueryable(entry).then((at) => {
        const split = [submittedAt - landedAt, endedAt - submittedAt, at - endedAt].map((ms) => ms / 1000);
        splits.push(split);
        console.log(`${entry.name}${entry.rollup ? ', rollup' : ''}: ${split.map((s) => s.toFixed(1)).join(' + ')} s`);
      });
    }
  }
  await Promise.all(entries.map((entry) => entry.loading));
  await airflow?.stop();
  return entries;
}

async function sumSlotSeconds({ name }) {
  const tasks = await fetchJson(`${DRUID_URL}/druid/indexer/v1/tasks?datasource=${name}`);
  const [{ groupId: seeding }] = tasks.toSorted((a, b) => a.createdTime.localeCompare(b.createdTime));
  return sum(tasks.filter(({ groupId }) => groupId !== seeding).map((task) => task.duration)) / 1000;
}

test('from landing in S3 to queryable', { timeout: 4 * HOUR }, async () => {
  // A forced refresh covers every table, so those who force one go last.
  const entries = [...(await race(createEntries(true), startSensorDags)), ...(await race(createEntries(false)))];
  for (const rollup of ROLLUPS) {
    const some = entries.filter((entry) => entry.rollup === rollup);
    const sluice = mean(some.find(({ name }) => name.startsWith('sluice'))?.splits.map(sum) ?? []);
    const rows = [
      ['Contestant', 'To submit, s', 'Task, s', 'To serve, s', 'Queryable, s', 'Times Sluice', 'Slot-seconds'],
    ];
    for (const [{ name, splits, table }] of groupBy(some, ({ name }) => name)) {
      const parts = splits[0].map((_, part) => mean(splits.map((split) => split[part])));
      rows.push([name, ...parts, sum(parts), sum(parts) / sluice, await sumSlotSeconds(table)]);
    }
    printTable(`Means for deliveries of ${EVENTS} events, ${rollup ? 'with' : 'without'} rollup`, rows);
  }
});
