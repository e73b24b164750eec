import type { Changes } from '../ledger/changes.ts';
import type { Lease } from '../ledger/lease.ts';
import type { Delivery } from '../model/delivery.ts';
import { getErrorMessage, LostLeadershipError } from '../model/errors.ts';
import type { TableCheck } from '../model/health.ts';
import { ALL_TIME, isAllTime, union } from '../model/interval.ts';
import { isOpen } from '../model/run.ts';
import { SECOND } from '../model/time.ts';
import type { Services } from '../runs/context.ts';
import type { ChangedKey } from '../s3/notifications.ts';
import { listInputTables, type Spec } from '../spec/spec.ts';
import { IMMEDIATELY } from '../tables/listing-schedule.ts';
import { reconcileTable } from '../tables/reconcile.ts';
import { TableWorker, type Activity } from '../tables/table-worker.ts';
import { MetadataRefresher } from './refresher.ts';
import { SlotScheduler } from './slot-scheduler.ts';

const PARALLEL_TABLES = 32;
/** Few enough that a trigger never waits long for the pass before its own. */
const TABLES_PER_PASS = 16;
/** A table that takes longer than this, on a slow bucket or query, goes on in the background. */
const PASS_TIMEOUT_MS = 100;

export interface ControllerOptions {
  lease: Lease;
  specs: () => Spec[];
  onQueryable?: (delivery: Delivery) => void;
}

export class Controller {
  private readonly workers = new Map<string, TableWorker>();
  /** The passes in progress, by datasource. A table has one at a time, also across an edit of its spec. */
  private readonly active = new Map<string, Promise<void>>();
  /** By datasource. An entry outlives its worker, so that the age of the last check stays known. */
  readonly tableChecks = new Map<string, TableCheck>();
  private readonly refresher: MetadataRefresher;
  private readonly seenRequests = new Set<string>();
  private readonly scheduler: SlotScheduler;
  private specs: Spec[] = [];
  private dependents: Spec[] = [];
  private epoch?: number;
  private lastPassAt = -Infinity;
  private readonly services: Services;
  private readonly options: ControllerOptions;

  constructor(services: Services, options: ControllerOptions) {
    this.services = services;
    this.options = options;
    this.refresher = new MetadataRefresher(services);
    this.scheduler = new SlotScheduler(services, this.workers);
  }

  /** One pass. It advances stored state and never waits for a task. Does nothing unless this controller leads. */
  async reconcile(): Promise<void> {
    const { epoch } = this.options.lease;
    if (epoch === undefined) return;
    this.syncWorkers(epoch);
    await this.wakeForRequests();
    await this.waitWithTimeout(this.startDueTables());
    const granted = await this.scheduler.grantSlots();
    await this.waitWithTimeout(granted.flatMap(({ spec }) => this.active.get(spec.datasource) ?? []));
    this.refresher.flush();
  }

  get isLeader(): boolean {
    return this.options.lease.epoch !== undefined;
  }

  /** When a pass next has something to do, unless a request comes first. */
  get nextAt(): number {
    let nextAt = Math.min(this.scheduler.nextAt, this.active.size > 0 ? this.services.clock.now() + 1 : Infinity);
    if (this.active.size >= PARALLEL_TABLES) return nextAt;
    for (const worker of this.workers.values())
      if (worker.nextAt < nextAt && !this.active.has(worker.spec.datasource)) nextAt = worker.nextAt;
    return nextAt;
  }

  get activity(): Activity {
    const activities = [...this.workers.values()].map((worker) =>
      (this.active.has(worker.spec.datasource) || worker.nextAt === IMMEDIATELY) && worker.activity === 'idle'
        ? 'busy'
        : worker.activity,
    );
    return activities.includes('busy') ? 'busy' : activities.includes('stalled') ? 'stalled' : 'idle';
  }

  get errors(): Error[] {
    return [...this.workers.values()].flatMap((worker) => worker.health.errors);
  }

  /** Has the key's source partition listed in the next pass, by each table that reads it. */
  notifyObjectChange({ bucket, key }: ChangedKey): void {
    for (const worker of this.workers.values()) {
      for (const { template } of worker.spec.sources) {
        const sourcePartition =
          template.bucket === bucket && key.startsWith(template.root) && template.parsePartition(key);
        if (sourcePartition) worker.listings.recordEvent(this.services.clock.now());
        if (sourcePartition && template.unit) worker.notifyChange(sourcePartition);
        else if (sourcePartition) worker.notifyKeyChange(key);
      }
    }
  }

  notifyEventOutage(): void {
    for (const worker of this.workers.values()) worker.resumePolling();
  }

  /** Resolves when nothing of an earlier pass is still going on. */
  async drain(): Promise<void> {
    using closed = new DisposableStack();
    closed.use(this.scheduler.close());
    await Promise.all(this.active.values());
  }

  /** A worker remembers nothing that the ledger lacks, so a new spec, lease or clock simply gets a new one. */
  private syncWorkers(epoch: number): void {
    const { lease, specs, onQueryable } = this.options;
    const expected = specs();
    const now = this.services.clock.now();
    const hasSteppedBack = now < this.lastPassAt - SECOND;
    this.lastPassAt = now;
    if (epoch !== this.epoch || hasSteppedBack) this.stopWorkers();
    else if (expected.length === this.specs.length && expected.every((spec, index) => spec === this.specs[index]))
      return;
    this.specs = [...expected];
    this.dependents = expected.filter(({ inputs }) => inputs.length > 0);
    this.epoch = epoch;
    const current = new Map(expected.map((spec) => [spec.datasource, spec]));
    this.stopWorkers(({ spec }) => current.get(spec.datasource) !== spec);
    for (const [datasource, spec] of current) {
      if (this.workers.has(datasource)) continue;
      const leader = {
        epoch,
        assertLeader: () => lease.assertHeld(epoch),
        requestMetadataRefresh: (name: string) => this.refresher.request(name),
        onQueryable: (delivery: Delivery) => onQueryable?.(delivery),
        onCommit: (changes: Changes) => this.notifyDependents(datasource, changes),
      };
      this.workers.set(datasource, new TableWorker(spec, this.services, leader));
    }
  }

  private stopWorkers(isObsolete: (worker: TableWorker) => boolean = () => true): void {
    for (const worker of [...this.workers.values()].filter(isObsolete)) {
      worker.inspector.stop();
      this.workers.delete(worker.spec.datasource);
    }
  }

  /** Only a hint, like an S3 event: a derived table also looks at its inputs by itself. */
  private notifyDependents(datasource: string, changes: Changes): void {
    const dependents = this.dependents.filter(({ inputs }) => inputs.some((input) => input.datasource === datasource));
    if (dependents.length === 0) return;
    const hours = [
      ...changes.applyTo('chunks', []),
      // A source partition without a time names no hours. The chunks that its files write do.
      ...[
        ...changes.applyTo('partitions', []),
        ...changes.applyTo('deliveries', []).map(({ sourcePartition }) => sourcePartition),
      ].filter((interval) => !isAllTime(interval)),
      ...changes.applyTo('runs', []).flatMap((run) => (isOpen(run) ? [] : run.lockedIntervals)),
    ];
    for (const worker of hours.length > 0
      ? dependents.flatMap(({ datasource: name }) => this.workers.get(name) ?? [])
      : []) {
      // A snapshot in a history table is in force long after its own hour.
      const isSnapshot = listInputTables(worker.spec).some(
        (input) => input.isSnapshot && input.spec.datasource === datasource,
      );
      for (const range of isSnapshot ? [ALL_TIME] : union(hours)) worker.notifyChange(range);
      // Its plan reads the input's records too.
      worker.wake();
    }
  }

  private async wakeForRequests(): Promise<void> {
    const pending = (await this.services.ledger.listOpen('requests')).filter((request) => request.state === 'pending');
    const ids = new Set(pending.map((request) => request.id));
    for (const id of this.seenRequests) if (!ids.has(id)) this.seenRequests.delete(id);
    for (const { id, datasource } of pending) {
      if (this.seenRequests.has(id) || this.active.has(datasource)) continue;
      this.seenRequests.add(id);
      this.workers.get(datasource)?.wake();
    }
  }

  /** Each promise resolves when its table has asked for slots, or has ended its pass. */
  private startDueTables(): Promise<void>[] {
    const now = this.services.clock.now();
    const due = [...this.workers.values()]
      .filter((worker) => worker.nextAt <= now && !this.active.has(worker.spec.datasource))
      .sort((a, b) => a.nextAt - b.nextAt);
    return due.slice(0, Math.min(TABLES_PER_PASS, PARALLEL_TABLES - this.active.size)).map((worker) => {
      const { datasource } = worker.spec;
      const asked = Promise.withResolvers<void>();
      const lastCheck = this.tableChecks.get(datasource);
      if (lastCheck) lastCheck.dueAt = Math.min(lastCheck.dueAt, now);
      const pass = reconcileTable(worker, (candidates) => {
        asked.resolve();
        return this.scheduler.reserveSlots(worker, candidates);
      })
        .then(() => this.recordCheck(worker))
        .catch((error: unknown) => this.recordFailure(worker, error))
        .finally(() => this.active.delete(datasource));
      this.active.set(datasource, pass);
      return Promise.race([pass, asked.promise]);
    });
  }

  private async waitWithTimeout(promises: Promise<void>[]): Promise<void> {
    if (promises.length === 0) return;
    const finished = new AbortController();
    await Promise.race([Promise.all(promises), this.services.clock.sleep(PASS_TIMEOUT_MS, finished.signal)]);
    finished.abort('done');
  }

  private recordCheck({ spec, nextAt }: TableWorker): void {
    const checkedAt = this.services.clock.now();
    this.tableChecks.set(spec.datasource, { checkedAt, dueAt: Math.max(checkedAt, nextAt) });
  }

  private recordFailure(worker: TableWorker, error: unknown): void {
    worker.nextAt = this.services.clock.now() + SECOND;
    if (error instanceof LostLeadershipError) return;
    worker.activity = 'stalled';
    worker.health.recordFailure('pass', new Error(getErrorMessage(error), { cause: error }));
  }
}
