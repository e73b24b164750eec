import { pino } from 'pino';
import { stringify } from 'yaml';
import { Controller, type ControllerOptions } from '../../src/controller/controller.ts';
import { HealthMonitor } from '../../src/controller/health-monitor.ts';
import { addRequest, parseOperationRequest } from '../../src/controller/requests.ts';
import { Lease } from '../../src/ledger/lease.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import type { Clock } from '../../src/model/clock.ts';
import type { Operation, RequestRecord } from '../../src/model/request.ts';
import { formatTime, SECOND } from '../../src/model/time.ts';
import type { Services } from '../../src/runs/context.ts';
import { scanFile } from '../../src/scan/scan.ts';
import { configSchema, type Config } from '../../src/spec/config-schema.ts';
import { listTableSpecs, withInputs } from '../../src/spec/link.ts';
import { parseSpec } from '../../src/spec/load.ts';
import type { Spec } from '../../src/spec/spec.ts';
import { YamlFile } from '../../src/spec/yaml-file.ts';
import type { TableStatus } from '../../src/status/status-views.ts';
import { readStatus } from '../../src/status/status.ts';
import { FakeDruid } from './fake-druid.ts';
import { FakeS3 } from './fake-s3.ts';
import { describeJob } from './fake-task.ts';

/** The hour in which every fake world begins, half-way through. */
export const NOON = Date.parse('2026-12-10T12:00:00Z');
const silent = pino({ level: 'silent' });

export function createSpec(changes: Record<string, unknown> = {}): Spec {
  const datasource = (changes.datasource as string | undefined) ?? 't';
  const source = {
    path: `s3://b/${datasource}/{yyyy}-{MM}-{dd}/{HH}/`,
    format: 'json',
    startAt: '2026-11-01T00:00:00Z',
    ...(changes.source as object),
  };
  return parseSpec(
    new YamlFile(
      'spec.yaml',
      stringify(
        changes.from
          ? { datasource, ...changes }
          : {
              datasource,
              time: { column: 'ts' },
              dimensions: { id: 'string' },
              ...changes,
              source: changes.sources ? undefined : source,
            },
      ),
    ),
  );
}

/** Gives each derived table its inputs. */
export function linkSpecs(specs: Spec[]): Spec[] {
  const tables = specs.flatMap(listTableSpecs);
  return tables.map((spec) => {
    const linked = withInputs(spec, (name) => tables.find(({ datasource }) => datasource === name));
    if ('message' in linked) throw new Error(`${spec.datasource}: from ${linked.message}`);
    return linked;
  });
}

export function getPartitionPrefix(hour: number, datasource = 't'): string {
  return `${datasource}/${formatTime(hour).slice(0, 13).replace('T', '/')}/`;
}

/** A row with `field` also has its id under that key. */
export function toJsonLines(rows: { id: string; time: number; field?: string }[]): string {
  return rows
    .map(
      ({ id, time, field }) =>
        `${JSON.stringify({ ts: Number.isNaN(time) ? 'never' : formatTime(time), id, ...(field && { [field]: id }) })}\n`,
    )
    .join('');
}

/** Any other key is part of the config. */
type HarnessOptions = { pageSize?: number; slots?: number } & Record<string, unknown>;

/** The real controller and ledger on a virtual clock, with Druid and S3 in memory. */
export class ControllerHarness {
  time = NOON + 1_800_000;
  readonly clock: Clock = {
    now: () => this.time,
    elapsed: () => this.time,
    // Only a deadline sleeps in a pass, and virtual time never runs out by itself.
    sleep: (_ms, signal) => new Promise<void>((resolve) => signal?.addEventListener('abort', () => resolve())),
  };
  s3: FakeS3;
  druid: FakeDruid;
  services: Services & { cluster: string; config: Config };
  controller!: Controller;
  lease!: Lease;
  health!: HealthMonitor;
  private ids = 0;
  private hostSkewMs = 0;
  ledger: Ledger;
  specs: Spec[];

  private constructor(ledger: Ledger, specs: Spec[], { pageSize, slots, ...config }: HarnessOptions) {
    this.ledger = ledger;
    this.specs = specs;
    this.s3 = new FakeS3(this.clock, pageSize);
    this.druid = new FakeDruid(this.s3, this.clock, slots);
    const newId = () => `id${String(++this.ids).padStart(6, '0')}`;
    this.services = {
      cluster: 'default',
      ledger,
      druid: this.druid,
      store: this.s3,
      scanner: { scanFile: (request) => scanFile(this.s3, request) },
      clock: { ...this.clock, now: () => this.time + this.hostSkewMs },
      log: silent,
      compile: describeJob,
      newId,
      config: configSchema.parse({
        druid: { url: 'http://127.0.0.1:1' },
        discovery: { poll: '5s', sweep: '1m' },
        ...config,
      }),
    };
    this.restart();
  }

  static async create(
    specs = [createSpec()],
    options: HarnessOptions = {},
    ledger?: Ledger,
  ): Promise<ControllerHarness> {
    return new ControllerHarness(ledger ?? (await Ledger.open(':memory:')), specs, options);
  }

  restart(
    onQueryable?: ControllerOptions['onQueryable'],
    lease = new Lease(this.ledger, this.clock, 'test', true),
  ): void {
    this.lease = lease;
    this.controller = new Controller(this.services, { lease: this.lease, specs: () => this.specs, onQueryable });
    this.health = new HealthMonitor(this.services, this.controller.tableChecks, () => this.specs);
  }

  /** Makes the controller's clock differ from that of S3 and Druid. */
  skewHostClock(skewMs: number): void {
    this.hostSkewMs = skewMs;
  }

  /** Replaces the ledger with an empty one, and restarts the controller. */
  async loseLedger(): Promise<void> {
    this.ledger = this.services.ledger = await Ledger.open(':memory:');
    this.restart();
  }

  /** A file with a row in its own hour for each id. */
  put(hour: number, name: string, ...ids: string[]): void {
    this.s3.put(getPartitionPrefix(hour) + name, toJsonLines(ids.map((id) => ({ id, time: hour }))));
  }

  remove(hour: number, name: string): void {
    this.s3.remove(getPartitionPrefix(hour) + name);
  }

  async runPass(advanceMs = SECOND): Promise<void> {
    this.time += advanceMs;
    await this.lease.renew();
    await this.controller.reconcile();
    if (this.lease.epoch !== undefined) await this.health.publishChecks(this.lease.epoch, true);
  }

  /** Passes, with Druid at work, for at least this long and until there is nothing left to do. */
  async runUntilIdle(atLeastMs = 6 * SECOND): Promise<TableStatus> {
    await this.runPass(atLeastMs);
    for (let passes = 0; this.controller.activity !== 'idle'; passes++) {
      if (passes > 3000) throw new Error(`It does not settle: ${JSON.stringify(await this.getStatus())}`);
      this.druid.runToCompletion();
      await this.runPass(2 * SECOND);
    }
    return this.getStatus();
  }

  async getStatus(index = 0): Promise<TableStatus> {
    const specs = this.specs.slice(index, index + 1);
    const [status] = (await readStatus(this.ledger, { files: [] }, specs, this.time, 20)).tables;
    if (!status) throw new Error(`There is no spec at index ${index}.`);
    return status;
  }

  submitRequest(operation: Operation, args: object = {}, key?: string): Promise<RequestRecord> {
    return addRequest(
      this.services,
      parseOperationRequest(operation, { datasource: 't', ...args }, this.specs, this.time),
      'test',
      key,
    );
  }

  /** Confirms the plan that the table's status shows. */
  async confirm(index = 0): Promise<RequestRecord> {
    const { datasource, holds } = await this.getStatus(index);
    return this.submitRequest('confirm', { datasource, planHash: holds.find((hold) => hold.planHash)?.planHash });
  }

  listServedIds(datasource = 't'): string[] {
    return this.druid
      .listRows(datasource, 'loaded')
      .map((row) => row.id)
      .sort();
  }
}
