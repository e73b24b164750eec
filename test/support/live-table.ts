import { randomBytes } from 'node:crypto';
import { copyFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { expect } from 'vitest';
import { stringify } from 'yaml';
import { deleteObject, fetchJson, putObject } from '../../deploy/local/clients.ts';
import { DRUID_URL, PORTS, S3_URL } from '../../deploy/local/settings.ts';
import { addRequest, parseOperationRequest } from '../../src/controller/requests.ts';
import { Loop, openRuntime } from '../../src/controller/runtime.ts';
import { SpecStore } from '../../src/controller/spec-store.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import { getBucket, formatTime, HOUR, MINUTE } from '../../src/model/time.ts';
import { S3Store } from '../../src/s3/s3-store.ts';
import { getSpecSettings, loadConfig } from '../../src/spec/load.ts';
import { readStatus } from '../../src/status/status.ts';
import { createTempDirectory, startSluice, waitUntil } from './process.ts';

export const ENGINES = ['msq', 'native'];
/** The hour before this one, whose deliveries are fresh. */
export const H = getBucket(Date.now(), 'hour').start - HOUR;

export function toJsonLines(rows: object[]) {
  return rows.map((row) => `${JSON.stringify(row)}\n`).join('');
}

/** A row for each id, a minute apart from the start of the hour. */
export function formatEvents(hour: number, ...ids: (string | number)[]) {
  return toJsonLines(ids.map((id, index) => ({ ts: formatTime(hour + (index % 60) * MINUTE), id: String(id) })));
}

/** No test changes a file back while Druid reads it, so each reader must report the files' sizes. */
export function expectExactByteCounts({ notices }) {
  expect(notices.filter(({ message }) => message.includes('bytes of files'))).toEqual([]);
}

/** The config of a table that transcodes. */
export const STAGING = { staging: 's3://drops/staging/' };

/** A table on the real cluster, with a prefix, a config and a ledger of its own. */
export class LiveTable {
  name = `t_${randomBytes(4).toString('hex')}`;
  directory = createTempDirectory();
  configPath = join(this.directory, 'sluice.yaml');
  /** Changes the runtime before a run, to put a fault in. */
  tamper = (runtime) => runtime;
  spec: Record<string, unknown>;

  constructor(spec: Record<string, unknown> = {}, config: Record<string, unknown> = {}) {
    this.spec = spec;
    mkdirSync(join(this.directory, 'specs'));
    this.configure(config);
    this.edit({});
  }

  configure(config) {
    const defaults = {
      druid: { url: DRUID_URL },
      s3: { endpoint: S3_URL, forcePathStyle: true },
      http: { port: 0 },
      // Once the clock passes a full hour, H is listed only by the sweep.
      discovery: { poll: '300ms', sweep: '2s' },
    };
    writeFileSync(
      this.configPath,
      stringify({ ...defaults, ...config, tasks: { poll: '100ms', backoff: '500ms', ...config.tasks } }),
    );
  }

  edit(changes) {
    this.spec = { ...this.spec, ...changes, source: { ...(this.spec.source as object), ...changes.source } };
    const path = `s3://drops/${this.name}/{yyyy}-{MM}-{dd}/{HH}/${this.spec.below ?? ''}`;
    const source = {
      path,
      format: 'json',
      startAt: formatTime(getBucket(H - 2000 * HOUR, 'month').start),
      ready: { quiet: '50ms' },
      ...(this.spec.source as object),
    };
    const spec = {
      datasource: this.name,
      time: { column: 'ts' },
      dimensions: { id: 'string' },
      compact: 'off',
      ...this.spec,
      source,
      below: undefined,
    };
    writeFileSync(join(this.directory, 'specs/table.yaml'), stringify(spec));
  }

  /** For a table without files. */
  replaceSpec(spec) {
    writeFileSync(join(this.directory, 'specs/table.yaml'), stringify({ datasource: this.name, ...spec }));
  }

  /** Has this table's controller load others too. */
  include(...others: LiveTable[]) {
    for (const other of others)
      copyFileSync(join(other.directory, 'specs/table.yaml'), join(this.directory, `specs/${other.name}.yaml`));
  }

  async getTableStatus({ name }: LiveTable) {
    return JSON.parse((await this.cli('status', name, '--json')).stdout).tables[0];
  }

  /** Lets the controller believe that its own clock and Druid's are this much later. */
  shiftClocks(shiftMs: number) {
    const now = () => Date.now() + shiftMs;
    this.tamper = (runtime) => ({
      ...runtime,
      clock: { ...runtime.clock, now },
      druid: Object.assign(Object.create(runtime.druid), { getTime: now }),
    });
  }

  key(hour: number, name: string) {
    return `${this.name}/${formatTime(hour).slice(0, 13).replace('T', '/')}/${name}`;
  }

  put(hour: number, name: string, body: string | Uint8Array) {
    return putObject(this.key(hour, name), body);
  }

  remove(hour: number, name: string) {
    return deleteObject(this.key(hour, name));
  }

  start(...args: string[]) {
    return startSluice([...args, '--config', this.configPath]);
  }

  cli(...args: string[]) {
    return this.start(...args).ended;
  }

  /** `sluice run` in this process, after an operation if one is given. Returns the table's detailed status. */
  async run(operation?, args = {}) {
    const config = loadConfig(this.configPath);
    await using runtime = await openRuntime(config, pino({ level: process.env.LOG ?? 'silent' }));
    const store = new SpecStore([config.specs], undefined, getSpecSettings(config)).reload();
    if (store.errors.length > 0) throw new Error(store.errors.join('\n'));
    if (operation)
      await addRequest(
        runtime,
        parseOperationRequest(operation, { datasource: this.name, ...args }, store.specs, Date.now()),
        'test',
      );
    const loop = Loop.create(this.tamper({ ...runtime }), store);
    const deadline = AbortSignal.timeout(Number(process.env.RUN_SECONDS ?? 500) * 1000);
    await loop.run(deadline, () => loop.controller.activity === 'idle');
    const [status] = (
      await readStatus(runtime.ledger, store, [store.find(this.name) ?? store.specs[0]], Date.now(), 20)
    ).tables;
    if (deadline.aborted)
      throw new Error(
        `The run did not end: ${JSON.stringify({ ...status, chunks: undefined, recentDeliveries: undefined }, null, 1)}`,
      );
    expectExactByteCounts(status);
    return status;
  }

  /** Runs, then confirms the plan that the first hold shows. */
  async confirm() {
    const { planHash } = (await this.run()).holds.find((hold) => hold.planHash);
    return this.run('confirm', { planHash });
  }

  /** TABLE stands for this table. One that Druid does not know has no rows. */
  async query(text: string, context = {}) {
    try {
      return await fetchJson(`${DRUID_URL}/druid/v2/sql`, {
        query: text.replaceAll('TABLE', `"${this.name}"`),
        context,
      });
    } catch (error) {
      if (error.message.includes(`Object '${this.name}`)) return [];
      throw error;
    }
  }

  /** Each row as `id@hours after H`, sorted. */
  async queryIds() {
    const rows = await this.query('SELECT __time, id FROM TABLE');
    return rows.map((row) => `${row.id}@${Math.floor((Date.parse(row.__time) - H) / HOUR)}`).sort();
  }

  /** The stored rows as the segments have them, with integers past 2^53 as bigints. */
  async scanRows() {
    const query = { queryType: 'scan', dataSource: this.name, intervals: ['0000/9999'] };
    const headers = { 'content-type': 'application/json' };
    const response = await fetch(`${DRUID_URL}/druid/v2`, { method: 'POST', headers, body: JSON.stringify(query) });
    const reviveInteger = (_key, value, { source }) =>
      /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value;
    return JSON.parse(await response.text(), reviveInteger).flatMap(({ events }) => events);
  }

  async listStagedKeys() {
    using store = new S3Store(loadConfig(this.configPath).s3);
    const pages = await Array.fromAsync(store.list({ bucket: 'drops', prefix: `staging/${this.name}/` }));
    return pages.flatMap(({ objects }) => objects.map(({ key }) => key));
  }

  async countRuns() {
    await using ledger = await Ledger.open(loadConfig(this.configPath).ledger);
    return (await ledger.listLatest('runs', this.name, 10_000)).length;
  }

  /** The table's tasks, without their workers. */
  async listTasks() {
    const tasks = await fetchJson(`${DRUID_URL}/druid/indexer/v1/tasks?datasource=${this.name}`);
    return tasks.filter((task) => task.id === task.groupId);
  }
}

export function listHoldCodes(status) {
  return status.holds.map((hold) => hold.code);
}

/** Takes the only worker out of service, so that Druid answers but runs nothing. Returns how to end that. */
export async function stallDruid() {
  const overlord = `${DRUID_URL}/druid/indexer/v1`;
  const set = async (action) => {
    await fetchJson(`${overlord}/worker/127.0.0.1:${PORTS.worker}/${action}`, {});
    await waitUntil(async () => {
      const [{ worker }] = await fetchJson(`${overlord}/workers`);
      return (worker.disabled ?? worker.version === '') === (action === 'disable');
    });
  };
  onTestFinished(() => set('enable'));
  await set('disable');
  return () => set('enable');
}

/** Runs `sluice verify`. Returns its exit code, and the result of each chunk. */
export async function verifyTable(project: LiveTable, name = project.name, ...args: string[]) {
  const { code, stdout, stderr } = await project.cli('verify', name, '--json', ...args);
  expect(stdout, stderr).not.toBe('');
  return { code, chunks: JSON.parse(stdout).chunks };
}

export async function expectVerified(project: LiveTable, name = project.name, ...args: string[]) {
  const { code, chunks } = await verifyTable(project, name, ...args);
  expect([code, chunks.filter(({ result }) => result !== 'equal')], name).toEqual([0, []]);
  expect(chunks.length).toBeGreaterThan(0);
}
