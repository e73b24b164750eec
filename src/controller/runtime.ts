import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { hostname } from 'node:os';
import type { Logger } from 'pino';
import { compileTask } from '../compiler/compile.ts';
import { DruidClient } from '../druid/client.ts';
import { Lease, RENEW_INTERVAL_MS } from '../ledger/lease.ts';
import { Ledger } from '../ledger/ledger.ts';
import { lockSqlite } from '../ledger/sqlite-lock.ts';
import { systemClock } from '../model/clock.ts';
import { getErrorMessage } from '../model/errors.ts';
import { SECOND } from '../model/time.ts';
import { S3Store } from '../s3/s3-store.ts';
import { ScanPool } from '../scan/pool.ts';
import { DEFAULT_CLUSTER, type Config } from '../spec/config-schema.ts';
import { isPostgres } from '../spec/load.ts';
import type { Spec } from '../spec/spec.ts';
import { filterSpecsByCluster, getLedgerLocation, type ClusterServices } from './clusters.ts';
import { Controller } from './controller.ts';
import { deregisterTable, listPendingDeregistrations } from './deregistration.ts';
import { HealthMonitor } from './health-monitor.ts';
import type { SpecFile, SpecStore } from './spec-store.ts';

/** How soon a request that another process added is seen. */
const REQUEST_POLL_MS = 200;
/** Tables that come due within this time share a pass. */
const MIN_SLEEP_MS = 20;
const RELOAD_MS = 2 * SECOND;
const DEREGISTRATION_POLL_MS = SECOND;

/** Makes a loop part of a server, which also tests Druid and S3 while its tables are idle. */
export interface Observer {
  observePass(ms: number): void;
}

export interface Runtime extends ClusterServices, AsyncDisposable {
  druid: DruidClient;
}

/** Sorts by time, and is short enough to read in a task's id. */
function newId(): string {
  return Date.now().toString(36) + randomBytes(5).toString('hex');
}

/** With `readOnly`, a SQLite ledger that does not exist is not created. */
export async function openRuntime(
  whole: Config,
  root: Logger,
  readOnly = false,
  cluster = DEFAULT_CLUSTER,
): Promise<Runtime> {
  const { location, schema } = getLedgerLocation(whole.ledger, cluster);
  const config = {
    ...whole,
    ledger: location,
    druid: cluster === DEFAULT_CLUSTER ? whole.druid : (whole.clusters[cluster] ?? whole.druid),
  };
  const log = cluster === DEFAULT_CLUSTER ? root : root.child({ cluster });
  const absent = readOnly && !isPostgres(location) && !existsSync(location);
  const ledger = await Ledger.open(absent ? ':memory:' : location, schema);
  const [druid, store] = [new DruidClient(config.druid), new S3Store(config.s3)];
  const scanner = new ScanPool(config);
  const dispose = (): Promise<void> => {
    scanner[Symbol.dispose]();
    druid.close();
    store[Symbol.dispose]();
    return ledger.close();
  };
  return {
    cluster,
    config,
    log,
    ledger,
    druid,
    store,
    scanner,
    clock: systemClock,
    compile: compileTask,
    newId,
    [Symbol.asyncDispose]: dispose,
  };
}

/** Keeps a controller going: the lease's heartbeat, the specs' reload, and a pass whenever one is due. */
export class Loop {
  readonly controller: Controller;
  readonly health: HealthMonitor;

  private readonly lease: Lease;
  private sleepController = new AbortController();
  private reloadedAt = -Infinity;
  private deregistrationsPolledAt = -Infinity;
  private reported = '';
  private role = '';
  readonly runtime: Runtime;
  private readonly specs: SpecStore;
  private readonly lock: Disposable | undefined;
  private readonly observer?: Observer;

  private constructor(runtime: Runtime, specs: SpecStore, lock: Disposable | undefined, observer?: Observer) {
    this.runtime = runtime;
    this.specs = specs;
    this.lock = lock;
    this.observer = observer;
    this.lease = new Lease(runtime.ledger, runtime.clock, `${hostname()}:${process.pid}`, lock !== undefined);
    // `files` is replaced at each reload.
    const specsByFiles = new WeakMap<SpecFile[], Spec[]>();
    const listSpecs = (): Spec[] =>
      specsByFiles.getOrInsertComputed(specs.files, () => filterSpecsByCluster(runtime.cluster, specs.specs));
    this.controller = new Controller(runtime, { lease: this.lease, specs: listSpecs });
    this.health = new HealthMonitor(runtime, this.controller.tableChecks, listSpecs);
  }

  /** Undefined if another controller has this SQLite ledger. On PostgreSQL there may be many, of which one leads. */
  static create(runtime: Runtime, specs: SpecStore, observer?: Observer): Loop | undefined {
    if (isPostgres(runtime.config.ledger)) return new Loop(runtime, specs, undefined, observer);
    const lock = lockSqlite(runtime.config.ledger);
    return lock && new Loop(runtime, specs, lock, observer);
  }

  wake(): void {
    this.sleepController.abort();
  }

  /** Runs until the signal aborts or `isDone` says so after a pass. Druid's tasks are left running. */
  async run(signal: AbortSignal, isDone: () => Promise<boolean> | boolean = () => false): Promise<void> {
    const { clock, log } = this.runtime;
    const stopped = new AbortController();
    signal.addEventListener('abort', () => this.wake());
    await this.renewLease();
    const heartbeat = this.runHeartbeat(stopped.signal);
    try {
      while (!signal.aborted) {
        this.sleepController = new AbortController();
        this.reloadSpecs();
        const startedAt = clock.elapsed();
        const passed = await this.controller.reconcile().then(
          () => true,
          (error: unknown) => log.error(`The pass failed: ${getErrorMessage(error)}`),
        );
        this.observer?.observePass(clock.elapsed() - startedAt);
        await this.applyDeregistrations().catch((error: unknown) =>
          log.error(`deregister failed: ${getErrorMessage(error)}`),
        );
        if (passed && (await isDone())) break;
        const untilDue = this.controller.isLeader ? this.controller.nextAt - clock.now() : Infinity;
        const sleepMs = untilDue <= 0 ? 0 : Math.min(REQUEST_POLL_MS, Math.max(MIN_SLEEP_MS, untilDue));
        await clock.sleep(passed ? sleepMs : SECOND, this.sleepController.signal);
      }
      await this.controller.drain();
    } finally {
      stopped.abort();
      await heartbeat;
      await this.publishHealth(true);
      await this.lease.release().catch(() => undefined);
      this.lock?.[Symbol.dispose]();
    }
  }

  private async applyDeregistrations(): Promise<void> {
    const { epoch } = this.lease;
    const now = this.runtime.clock.elapsed();
    if (epoch === undefined || now < this.deregistrationsPolledAt + DEREGISTRATION_POLL_MS) return;
    this.deregistrationsPolledAt = now;
    const datasources = await listPendingDeregistrations(this.runtime);
    if (datasources.length === 0) return;
    // A spec may have been removed since the last reload, and its worker must end before its records are deleted.
    const { files } = this.specs.reload();
    await this.controller.reconcile();
    await this.controller.drain();
    for (const datasource of datasources) await deregisterTable(this.runtime, datasource, files, epoch);
  }

  private async runHeartbeat(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      if (this.observer) void this.runtime.ledger.writes.checkWrites();
      if (this.observer && this.controller.isLeader) void this.health.checkServices();
      await this.publishHealth();
      await this.runtime.clock.sleep(RENEW_INTERVAL_MS, signal);
      if (!signal.aborted) await this.renewLease();
    }
  }

  private async publishHealth(isFinal = false): Promise<void> {
    const { epoch } = this.lease;
    if (epoch === undefined) return;
    await this.health
      .publishChecks(epoch, isFinal)
      .catch((error: unknown) =>
        this.runtime.log.debug(`The health record was not written: ${getErrorMessage(error)}`),
      );
  }

  async renewLease(): Promise<void> {
    const { log } = this.runtime;
    await this.lease
      .renew()
      .catch((error: unknown) => log.warn(`The lease could not be renewed: ${getErrorMessage(error)}`));
    const { epoch } = this.lease;
    const role = epoch === undefined ? 'following' : 'leading';
    if (role !== this.role) log.info({ epoch }, role);
    this.role = role;
  }

  private reloadSpecs(): void {
    const { clock, log } = this.runtime;
    // All clusters' loops share the specs.
    if (this.runtime.cluster !== DEFAULT_CLUSTER || clock.elapsed() < this.reloadedAt + RELOAD_MS) return;
    this.reloadedAt = clock.elapsed();
    const before = new Set(this.specs.specs);
    let problems: { error?: string; warning?: string }[];
    try {
      if (!this.specs.reloadIfChanged()) return;
      problems = this.specs.files;
    } catch (error) {
      problems = [{ error: getErrorMessage(error) }];
    }
    for (const { datasource } of this.specs.specs.filter((spec) => !before.has(spec)))
      log.info({ datasource }, 'spec loaded');
    for (const { error, warning } of problems) {
      const text = error ?? warning;
      if (text && !this.reported.includes(text)) log[error ? 'error' : 'warn'](text);
    }
    this.reported = problems.map(({ error, warning }) => error ?? warning).join('\n');
  }
}
