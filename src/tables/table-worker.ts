import { getRecentFeatures } from '../druid/feature-cache.ts';
import { CachedLedger } from '../ledger/cached.ts';
import type { Changes } from '../ledger/changes.ts';
import type { Delivery } from '../model/delivery.ts';
import { getErrorMessage, LostLeadershipError, UnavailableError } from '../model/errors.ts';
import type { BlockReason } from '../model/hold.ts';
import type { Interval } from '../model/interval.ts';
import type { Rule } from '../model/load-rules.ts';
import { MINUTE } from '../model/time.ts';
import type { Context, PendingQuery, Services } from '../runs/context.ts';
import { TableInspector } from '../scan/inspector.ts';
import { ListingTimes } from '../sources/listing-times.ts';
import { DEFAULT_SWEEP_MS } from '../spec/config-schema.ts';
import type { Spec } from '../spec/spec.ts';
import { Health } from './health.ts';
import { IMMEDIATELY, ListingSchedule } from './listing-schedule.ts';
import { RequestQueue, type StepRunner } from './request-queue.ts';
import type { AuditTimes } from './segment-audit.ts';
import { StagingCleanup } from './staging-cleanup.ts';
import { openContext } from './table-context.ts';

const RULES_FOR_MS = MINUTE;
/** Without a cron schedule, time alone makes only ageing due, which can wait this long. */
const IDLE_REPLAN_MS = 10 * MINUTE;

export interface Leader {
  epoch: number;
  assertLeader(): void;
  requestMetadataRefresh(datasource: string): void;
  onQueryable(delivery: Delivery): void;
  /** Tells the tables derived from this one. */
  onCommit(changes: Changes): void;
}

/** `busy` work ends by itself. `stalled` work could run, but Druid or S3 does not let it. */
export type Activity = 'busy' | 'stalled' | 'idle';

interface PassResult {
  needsReplan: boolean;
  activity: Activity;
  pollAt?: number;
  replanAt?: number;
}

/** What a table keeps in memory between passes: timers, caches and failures. The ledger has everything else. */
export class TableWorker {
  readonly spec: Spec;
  readonly services: Services;
  readonly leader: Leader;
  readonly health: Health;
  readonly requests = new RequestQueue();
  readonly inspector: TableInspector;
  readonly stagingCleanup: StagingCleanup;
  readonly listings: ListingSchedule;
  readonly audits: AuditTimes = { history: -Infinity, held: -Infinity };
  /** Runs whose slots another table's fresh data needs. */
  readonly preempted = new Set<string>();
  /** Maintenance that could not start. */
  deferred: (BlockReason & { until: number })[] = [];
  /** When the table next needs a pass. */
  nextAt = 0;
  activity: Activity = 'busy';
  slaDeadline = Infinity;
  /** The table's records changed after it was last planned. */
  hasChanges = true;
  /** Until when a pass that finds no change need not plan. */
  private idleUntil = -Infinity;
  private plannedAt = -Infinity;
  private isWoken = false;
  private hasScanEnded = false;
  private ctx?: Context;
  private rules?: { at: number; rules: Rule[] };
  private readonly since: number;
  private readonly sharedLedger: Services['ledger'];
  private readonly listingTimes = new ListingTimes();
  private readonly pendingQueries = new Map<string, PendingQuery>();

  constructor(spec: Spec, services: Services, leader: Leader) {
    this.spec = spec;
    this.leader = leader;
    this.services = {
      ...services,
      ledger: new CachedLedger(services.ledger, spec.datasource),
      log: services.log.child({ datasource: spec.datasource }),
    };
    this.since = services.clock.now();
    this.sharedLedger = services.ledger;
    this.inspector = new TableInspector(spec, services, () => {
      this.hasScanEnded = true;
      this.wake();
    });
    this.stagingCleanup = new StagingCleanup(this.inspector);
    this.listings = new ListingSchedule(spec, services.config, this.since);
    this.health = new Health(services.clock, this.services.log);
  }

  get hasPlanned(): boolean {
    return this.plannedAt > -Infinity;
  }

  get isIdle(): boolean {
    return !this.hasChanges && this.health.isHealthy && this.services.clock.now() < this.idleUntil;
  }

  /** Has the next pass list this partition. */
  notifyChange(sourcePartition: Interval): void {
    this.listings.addChangedRange(sourcePartition);
    this.nextAt = IMMEDIATELY;
  }

  /** For a source whose path has no time. */
  notifyKeyChange(key: string): void {
    this.listings.addChangedKey(key);
    this.nextAt = IMMEDIATELY;
  }

  /** For when S3's events cannot be read. */
  resumePolling(): void {
    this.listings.distrustEvents();
    this.nextAt = Math.min(this.nextAt, Math.max(0, this.listings.nextAt));
  }

  /** Has the next pass plan, whether or not it finds a change. */
  wake(): void {
    this.isWoken = true;
    this.nextAt = IMMEDIATELY;
  }

  beginPass(): void {
    if (this.isWoken) this.idleUntil = -Infinity;
    this.isWoken = false;
    this.hasScanEnded = false;
    this.ctx = undefined;
  }

  markPlanned(now: number, isIncomplete: boolean): void {
    this.plannedAt = now;
    this.idleUntil = -Infinity;
    this.hasChanges = isIncomplete;
  }

  /** A scan is running, or has ended since this pass began. */
  get hasScanWork(): boolean {
    return this.inspector.scanningFileIds.size > 0 || this.hasScanEnded;
  }

  skipPlanning(): void {
    this.requeue();
  }

  /** `pollAt` is set while something can change without any event, such as a running task. */
  endPass({ needsReplan, activity, pollAt, replanAt = Infinity }: PassResult): void {
    const { clock, config } = this.services;
    const { maintenance, verify, stream } = this.spec;
    const hasSchedule =
      maintenance.windows.length > 0 || verify !== undefined || this.spec.sources.length === 0 || stream !== undefined;
    const replanMs = config.discovery.sweep ?? (hasSchedule ? DEFAULT_SWEEP_MS : IDLE_REPLAN_MS);
    this.hasChanges = needsReplan;
    this.activity = this.health.isHealthy ? activity : 'stalled';
    // The pass that recovers from a failure must reach `updateStatus`, which clears the table's error.
    const isIdle = pollAt === undefined && !this.listings.expectsMore && this.health.isHealthy;
    this.idleUntil = isIdle ? Math.min(this.plannedAt + replanMs, replanAt, this.slaDeadline) : -Infinity;
    // A step that has just failed is still due, and must not make the loop spin.
    if (this.health.isHealthy) this.requeue(pollAt);
    else this.nextAt = clock.now() + config.tasks.poll;
  }

  /** A table with more to do at once goes behind those that were due before, unless it has been woken meanwhile. */
  private requeue(pollAt = Infinity): void {
    const replanAt = this.idleUntil === -Infinity ? Infinity : this.idleUntil;
    const dueAt = Math.min(this.listings.nextAt, this.slaDeadline, replanAt, pollAt);
    this.nextAt = this.isWoken || dueAt === IMMEDIATELY ? IMMEDIATELY : Math.max(dueAt, this.services.clock.now());
  }

  /** After a failure the context is discarded, so that later steps start from what the ledger really holds. */
  readonly runStep: StepRunner = async (step, action) => {
    if (!this.health.mayTry(step)) return false;
    try {
      this.ctx ??= await this.createContext();
      await action(this.ctx);
      this.health.recordSuccess(step);
      return true;
    } catch (error) {
      this.ctx = undefined;
      if (error instanceof LostLeadershipError) throw error;
      this.health.recordFailure(
        step,
        error instanceof UnavailableError ? error : new Error(`${step}: ${getErrorMessage(error)}`, { cause: error }),
      );
      return false;
    }
  };

  private createContext(): Promise<Context> {
    const { druid, clock } = this.services;
    const { datasource } = this.spec;
    return openContext(this.services, this.spec, {
      epoch: this.leader.epoch,
      since: this.since,
      assertLeader: () => this.leader.assertLeader(),
      requestMetadataRefresh: () => this.leader.requestMetadataRefresh(datasource),
      hadOutageSince: (time) => this.health.lastOutageAt >= time,
      inputLedger: this.sharedLedger,
      inspector: this.inspector,
      listingTimes: this.listingTimes,
      pendingQueries: this.pendingQueries,
      onCommit: (changes) => {
        this.hasChanges = true;
        this.leader.onCommit(changes);
      },
      getFeatures: () => getRecentFeatures(this.services),
      getLoadRules: async () => {
        if (!this.rules || clock.now() >= this.rules.at + RULES_FOR_MS)
          this.rules = { rules: await druid.getLoadRules(datasource), at: clock.now() };
        return this.rules.rules;
      },
    });
  }
}
