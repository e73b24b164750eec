import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { buildEventsQuery, generateDelivery, withDuckDb } from '../../deploy/local/events.ts';
import { DRUID_URL, LOCAL_ENVIRONMENT, PORTS, S3_URL } from '../../deploy/local/settings.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { startAirflow } from '../support/airflow.ts';
import { LiveTable, STAGING } from '../support/live-table.ts';
import { waitUntil } from '../support/process.ts';
import { COLUMNS, DIMENSIONS, FILE_FORMATS, generateFile } from './event-files.ts';
import { flags } from './figures.ts';

const FORMAT = flags.format?.split('.')[0] ?? 'parquet';
const METRICS = { events: 'count', cost_micros: { sum: 'cost_micros', type: 'long' }, revenue: { sum: 'revenue' } };

export function createEventTable(rollup: boolean, engine = 'auto', sourceKeys = {}) {
  const columns = rollup
    ? { dimensions: DIMENSIONS, metrics: METRICS, granularity: 'fifteen_minute' }
    : { dimensions: COLUMNS };
  const source = { format: FORMAT, lateness: '3h', ready: { marker: '_SUCCESS' }, ...sourceKeys };
  // These deliveries keep no rhythm. One that does is listed this often when it is due.
  const discovery = { poll: '5s' };
  return new LiveTable(
    { ...columns, source, engine, compact: undefined },
    { tasks: { poll: undefined, backoff: undefined }, discovery, ...(flags.staging && STAGING) },
  );
}

/** The statement that a person would write. It checks no row. */
export function buildBarePayload(
  table: LiveTable,
  prefix: string,
  context = {},
  replacedHour?: number,
  format = FORMAT,
) {
  const source = { type: 's3', prefixes: [`s3://drops/${prefix}`], objectGlob: `**.${format}*` };
  const { inputFormat } = FILE_FORMATS[format];
  const signature = Object.entries({ ts: 'string', ...COLUMNS }).map(([name, type]) => ({ name, type }));
  const from = `TABLE(EXTERN(${[source, inputFormat, signature].map((part) => `'${JSON.stringify(part)}'`)}))`;
  const select = table.spec.metrics
    ? `SELECT TIME_FLOOR(TIME_PARSE(ts), 'PT15M') AS __time, ${Object.keys(DIMENSIONS)}, COUNT(*) AS events,
       SUM(cost_micros) AS cost_micros, SUM(revenue) AS revenue FROM ${from} GROUP BY 1, 2, 3, 4, 5, 6`
    : `SELECT TIME_PARSE(ts) AS __time, ${Object.keys(COLUMNS)} FROM ${from}`;
  const at = (hours) =>
    `TIMESTAMP '${formatTime(replacedHour + hours * HOUR)
      .slice(0, 19)
      .replace('T', ' ')}'`;
  // The hour's late rows are given their hours too, without the cost of reading those hours' own files.
  const write =
    replacedHour === undefined
      ? `INSERT INTO ${table.name}`
      : `REPLACE INTO ${table.name} OVERWRITE WHERE __time >= ${at(-3)} AND __time < ${at(1)}`;
  return { query: `${write} ${select} PARTITIONED BY HOUR`, context };
}

/** The task that was created last, once it has ended. */
export async function waitForTask(table, taskCount: number) {
  const tasks = await waitUntil(async () => {
    await setTimeout(200);
    const all = await table.listTasks();
    return all.length >= taskCount && all.every(({ statusCode }) => statusCode !== 'RUNNING') && all;
  }, HOUR);
  expect(tasks.map(({ statusCode }) => statusCode)).toEqual(Array(taskCount).fill('SUCCESS'));
  const [{ id, createdTime, duration }] = tasks.sort((a, b) => b.createdTime.localeCompare(a.createdTime));
  return { id, createdAt: Date.parse(createdTime), duration };
}

/** When an MSQ task has written its segments. One of over 10 s then waits about 4 s for its workers to exit. */
export async function getPublishTime(taskId: string) {
  const { stages } = (await fetchJson(`${DRUID_URL}/druid/indexer/v1/task/${taskId}/reports`)).multiStageQuery.payload;
  return Math.max(...stages.map(({ startTime, duration }) => Date.parse(startTime) + duration));
}

/** The usual Parquet files, or one file of `--format`. */
export async function generateFiles(start: number, eventCount: number) {
  if (!flags.format) return generateDelivery(start, eventCount);
  const sql = `SELECT sum(cost_micros) FROM (${buildEventsQuery(start, eventCount)})`;
  const [[costMicros]] = (await withDuckDb((connection) => connection.runAndReadAll(sql))).getRows();
  const bytes = await generateFile(flags.format, start, eventCount);
  return [{ name: `${start}.${flags.format}`, bytes, rows: eventCount, costMicros: Number(costMicros) }];
}

export function submit(payload) {
  return fetchJson(`${DRUID_URL}/druid/v2/sql/task`, payload);
}

export function startSensorDags() {
  const { AWS_ACCESS_KEY_ID: login, AWS_SECRET_ACCESS_KEY: password, AWS_REGION } = LOCAL_ENVIRONMENT;
  const aws = { conn_type: 'aws', login, password, extra: { endpoint_url: S3_URL, region_name: AWS_REGION } };
  const extra = { msq_endpoint: 'druid/v2/sql/task', schema: 'http' };
  const druid = { conn_type: 'druid', host: '127.0.0.1', port: PORTS.router, schema: 'http', extra };
  return startAirflow([join(import.meta.dirname, 'sensor_dag.py')], {
    AIRFLOW_CONN_AWS_DEFAULT: JSON.stringify(aws),
    AIRFLOW_CONN_DRUID_INGEST_DEFAULT: JSON.stringify(druid),
  });
}

/** Starts a run, and returns a share of the way from its sensor's first poke to its second. */
function sensor(dag: string, pokeMs: number, payload) {
  return async (turn) => {
    const { airflow, table, folder, share, nth } = turn;
    const run = `${table.name}-${nth}`;
    const conf = { marker: `s3://drops/${folder}_SUCCESS`, payload: JSON.stringify(payload(turn)) };
    await airflow.trigger(dag, run, { conf });
    await waitUntil(() => airflow.log(dag, run, 'wait').includes('Poking for key'));
    await setTimeout(share * pokeMs);
  };
}

const WORKERS = { maxNumTasks: 4 };

/** `before` runs just before the marker lands, `landed` just after, and `published` when Druid's task has ended. */
export const CONTESTANTS = {
  airflow: {
    before: sensor('defaults', 60_000, ({ table, hour }) => buildBarePayload(table, table.key(hour, ''), {}, hour)),
  },
  'airflow-tuned': {
    before: sensor('tuned', 5000, ({ table, hour }) => buildBarePayload(table, table.key(hour, ''), WORKERS, hour)),
  },
  'airflow-insert': { before: sensor('tuned', 5000, ({ table, folder }) => buildBarePayload(table, folder, WORKERS)) },
  bare: {
    landed: ({ table, folder, events }) =>
      submit(buildBarePayload(table, folder, { ...WORKERS, ...(!table.spec.metrics && handTuned(events)) })),
    published: ({ table }) =>
      fetchJson(`${DRUID_URL}/druid/coordinator/v1/datasources/${table.name}/loadstatus?forceMetadataRefresh=true`),
  },
  sluice: { engine: 'auto' },
  'sluice-triggered': {
    engine: 'auto',
    landed: async ({ table, hour }) =>
      fetchJson(`${await table.address}/v1/triggers`, { datasource: table.name, hour: formatTime(hour) }),
  },
  'sluice-native': { engine: 'native' },
};

function handTuned(events: number) {
  return { rowsPerSegment: Math.ceil(events / 3) };
}
