import { getRecentFeatures } from '../druid/feature-cache.ts';
import { LostLeadershipError, UnavailableError } from '../model/errors.ts';
import {
  admitCandidates,
  findPreemptedRuns,
  type Candidate,
  type Cluster,
  type Decision,
  type SlotReservation,
} from '../plan/admission.ts';
import type { Services } from '../runs/context.ts';
import type { TableWorker } from '../tables/table-worker.ts';

interface SlotRequest extends PromiseWithResolvers<SlotReservation> {
  candidates: Candidate[];
}

/**
 * Shares Druid's slots between tables. One that gets none keeps its place in the queue without planning again, and is
 * woken when its turn has come.
 */
export class SlotScheduler {
  private readonly requests = new Map<TableWorker, SlotRequest>();
  private readonly reservations = new Set<Decision<Candidate>[]>();
  private isClosed = false;
  private readonly queued = new Map<TableWorker, Candidate[]>();
  private decidedAt = -Infinity;
  private readonly services: Services;
  private readonly workers: ReadonlyMap<string, TableWorker>;

  constructor(services: Services, workers: ReadonlyMap<string, TableWorker>) {
    this.services = services;
    this.workers = workers;
  }

  get nextAt(): number {
    if (this.requests.size > 0) return 0;
    const { clock, config } = this.services;
    return this.queued.size > 0 ? clock.now() + this.decidedAt + config.tasks.poll - clock.elapsed() : Infinity;
  }

  /** Resolves at the next `grantSlots`, so that the tables of one pass are ranked together. */
  reserveSlots(worker: TableWorker, candidates: Candidate[]): Promise<SlotReservation> {
    if (this.isClosed) return Promise.reject(new LostLeadershipError());
    const request = { ...Promise.withResolvers<SlotReservation>(), candidates };
    this.requests.set(worker, request);
    return request.promise;
  }

  /** Answers every pending request. Returns the tables that made them. */
  async grantSlots(): Promise<TableWorker[]> {
    const requests = [...this.requests];
    const isCurrent = (worker: TableWorker): boolean => this.workers.get(worker.spec.datasource) === worker;
    const decided = await this.decideRequests(
      new Map(requests.flatMap(([worker, { candidates }]) => (isCurrent(worker) ? [[worker, candidates]] : []))),
    );
    for (const [worker, { resolve, reject }] of requests) {
      const decisions = decided.get(worker) ?? [];
      this.requests.delete(worker);
      if (!isCurrent(worker)) {
        reject(new LostLeadershipError());
        continue;
      }
      this.reservations.add(decisions);
      resolve({ decisions, [Symbol.dispose]: () => this.reservations.delete(decisions) });
    }
    return requests.map(([worker]) => worker);
  }

  /** Until the result is disposed, ends the pass of each table that asks for slots. */
  close(): Disposable {
    this.isClosed = true;
    for (const { reject } of this.requests.values()) reject(new LostLeadershipError());
    this.requests.clear();
    return { [Symbol.dispose]: () => void (this.isClosed = false) };
  }

  private async decideRequests(ready: Map<TableWorker, Candidate[]>): Promise<Map<TableWorker, Decision<Candidate>[]>> {
    const { clock } = this.services;
    for (const worker of this.queued.keys()) {
      const outdated =
        ready.has(worker) || this.workers.get(worker.spec.datasource) !== worker || !worker.health.isHealthy;
      if (outdated) this.queued.delete(worker);
    }
    const requesting = [...ready].filter(([worker, work]) => work.length > 0 && worker.health.mayTry('admission'));
    const decided = new Map(requesting.map(([worker]): [TableWorker, Decision<Candidate>[]] => [worker, []]));
    const isQueueDue = this.queued.size > 0 && clock.elapsed() >= this.decidedAt + this.services.config.tasks.poll;
    if (requesting.length === 0 && !isQueueDue) return decided;
    this.decidedAt = clock.elapsed();
    const cluster = await this.readClusterState([...decided.keys()]);
    if (!cluster) return decided;

    const candidates = [...requesting, ...this.queued].flatMap(([worker, work]) =>
      work.map((one) => ({ ...one, worker })),
    );
    const decisions = admitCandidates(candidates, cluster, clock.now());
    for (const decision of decisions) {
      const { worker } = decision.candidate;
      const own = decided.get(worker);
      if (own) own.push(decision);
      else if (!isQueued(decision)) worker.wake();
    }
    for (const [worker, own] of decided) {
      const waiting = own.filter(isQueued).map(({ candidate }) => candidate);
      if (waiting.length > 0) this.queued.set(worker, waiting);
    }
    for (const run of findPreemptedRuns(decisions, cluster)) this.workers.get(run.datasource)?.preempted.add(run.id);
    return decided;
  }

  private async readClusterState(requesting: TableWorker[]): Promise<Cluster | undefined> {
    const { druid, ledger } = this.services;
    try {
      const features = await getRecentFeatures(this.services);
      const slots = await druid.getSlots();
      // Before the ledger is read, so that a run which is committed meanwhile is never missed.
      const reserved = [...this.reservations]
        .flat()
        .flatMap((decision) =>
          'grant' in decision ? { work: decision.candidate.work, slots: decision.grant.slots } : [],
        );
      const running = (await ledger.listOpen('runs')).filter(
        (run) =>
          run.state.kind === 'running' &&
          run.attempts.at(-1)?.endedAt === undefined &&
          this.workers.has(run.datasource),
      );
      for (const worker of requesting) worker.health.recordSuccess('admission');
      return { slots, features, running, reserved };
    } catch (error) {
      if (!(error instanceof UnavailableError)) throw error;
      for (const worker of [...requesting, ...this.queued.keys()]) worker.health.recordFailure('admission', error);
      for (const worker of this.queued.keys()) worker.wake();
      return undefined;
    }
  }
}

function isQueued(decision: Decision<Candidate>): boolean {
  return 'obstacle' in decision && !decision.obstacle.hold;
}
