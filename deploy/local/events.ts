import { mkdtempDisposableSync, readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import { MINUTE } from '../../src/model/time.ts';

/** Each type's share of a delivery, in percent. */
const EVENT_TYPES = { request: 30, bid: 25, impression: 20, view: 12, click: 7, install: 4, conversion: 2 };
export const QUARTER_MS = 15 * MINUTE;

export interface GeneratedFile {
  name: string;
  bytes: Buffer;
  rows: number;
  costMicros: number;
}

export async function withDuckDb<T>(use: (connection: DuckDBConnection) => Promise<T>): Promise<T> {
  const offline = { autoinstall_known_extensions: 'false', autoload_known_extensions: 'false' };
  const database = await DuckDBInstance.create(':memory:', offline);
  const connection = await database.connect();
  return use(connection).finally(() => {
    connection.closeSync();
    database.closeSync();
  });
}

export async function writeParquet(select: string, copyOptions = ''): Promise<Buffer> {
  using directory = mkdtempDisposableSync(join(tmpdir(), 'sluice-events-'));
  const path = join(directory.path, 'rows.parquet');
  await withDuckDb((connection) =>
    connection.run(`COPY (${select}) TO '${path.replaceAll("'", "''")}' ${copyOptions}`),
  );
  return readFileSync(path);
}

/** A quarter of an hour's events, by default of all types. One in 50 is up to 3 h late. */
export function buildEventsQuery(start: number, rows: number, type?: string): string {
  const draw = (salt: string, limit: number): string => `(hash(i, '${type}${salt}${start}') % ${limit})::BIGINT`;
  const lateness = `CASE WHEN ${draw('late', 50)} = 0 THEN ${draw('by', 180 * MINUTE)} ELSE 0 END`;
  const types = type ? [type] : Object.keys(EVENT_TYPES);
  return `SELECT
    strftime(epoch_ms(${start} + ${draw('ts', QUARTER_MS)} - ${lateness}), '%Y-%m-%dT%H:%M:%S.%gZ') AS ts,
    ['${types.join("', '")}'][1 + ${draw('type', types.length)}] AS event_type,
    'advertiser-' || ${draw('advertiser', 50)} AS advertiser,
    ['us', 'de', 'gb', 'fr', 'br', 'in', 'jp', 'ca'][1 + ${draw('country', 8)}] AS country_code,
    ['web', 'ios', 'android'][1 + ${draw('platform', 3)}] AS platform,
    1 + ${draw('attempt', 20)} // 19 AS attempt,
    'user-' || ${draw('user', 1_000_000)} AS user_id,
    ${draw('cost', 50_000)} AS cost_micros,
    ${draw('revenue', 10_000)} / 100 AS revenue
    FROM range(${rows}) AS numbers(i)`;
}

/** One delivery: a Parquet file for each event type. */
export async function generateDelivery(start: number, events: number): Promise<GeneratedFile[]> {
  const files: GeneratedFile[] = [];
  for (const [type, share] of Object.entries(EVENT_TYPES)) {
    const rows = Math.round((events * share) / 100);
    const select = buildEventsQuery(start, rows, type);
    const total = await withDuckDb((connection) =>
      connection.runAndReadAll(`SELECT sum(cost_micros) FROM (${select})`),
    );
    files.push({
      name: `${type}-${start}.parquet`,
      bytes: await writeParquet(select),
      rows,
      costMicros: Number(total.getRows()[0]?.[0]),
    });
  }
  return files;
}
