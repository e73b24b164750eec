import { setImmediate } from 'node:timers/promises';
import type { ListObjectsV2Output } from '@aws-sdk/client-s3';
import { Controller } from '../../src/controller/controller.ts';
import type { Druid, Task } from '../../src/druid/druid.ts';
import { Lease } from '../../src/ledger/lease.ts';
import type { Ledger } from '../../src/ledger/ledger.ts';
import { getErrorMessage, UnavailableError } from '../../src/model/errors.ts';
import { hasOverlap } from '../../src/model/interval.ts';
import { parseListResponse } from '../../src/s3/list-response.ts';
import type { ObjectStore, Page } from '../../src/s3/object-store.ts';
import type { Deployment } from './deployment.ts';
import type { Service } from './fault-injector.ts';
import type { Write } from './oracle.ts';

class Crash extends Error {}

function parseCorruptListing(response: ListObjectsV2Output): Page {
  try {
    return parseListResponse(response, new Set()).page;
  } catch (error) {
    throw new UnavailableError('s3', getErrorMessage(error));
  }
}

/** One controller process. At each call it may crash, freeze, wait long, or get no response. */
export class Replica {
  readonly controller: Controller;
  isCrashed = false;
  isFrozen = false;
  /** Resumes the calls that are slow, or that the frozen process has reached. */
  private blockedCalls: (() => void)[] = [];
  private readonly timers = new Set<() => void>();
  private pass?: Promise<void>;
  private passStartedAt = 0;
  private wasBlocked = false;
  private readonly lease: Lease;
  private readonly deployment: Deployment;

  constructor(deployment: Deployment) {
    this.deployment = deployment;
    const { ledger, services, context } = deployment;
    const commit: Ledger['commit'] = (...args) => this.call('ledger', 'commit', () => ledger.commit(...args));
    this.lease = new Lease(ledger, services.clock, deployment.name);
    this.controller = new Controller(
      {
        ...services,
        ledger: Object.assign(Object.create(ledger) as Ledger, { commit }),
        druid: this.wrapDruid(context.harness.druid),
        store: this.wrapStore(context.harness.s3),
        clock: { ...services.clock, sleep: (_ms, signal) => this.sleep(signal) },
      },
      {
        lease: this.lease,
        specs: () => context.harness.specs,
        onQueryable: (delivery) => deployment.queryableDeliveries.push(delivery),
      },
    );
  }

  get isBlocked(): boolean {
    return this.blockedCalls.length > 0;
  }

  /** Starts a pass unless one is blocked, and runs until it ends or blocks. */
  async runPass(): Promise<void> {
    if (this.isFrozen || this.isCrashed) return;
    // A table's pass that was blocked may still wait for its slots, with the spec that it began with.
    if (!this.wasBlocked) this.passStartedAt = this.deployment.context.harness.time;
    this.wasBlocked = this.isBlocked;
    await this.lease.renew();
    this.pass ??= this.controller
      .reconcile()
      .catch((error: unknown) => {
        if (!this.isCrashed) throw error;
      })
      .finally(() => (this.pass = undefined));
    await this.waitUntilBlocked();
  }

  async resumeCalls(): Promise<void> {
    this.isFrozen = false;
    for (const resume of this.blockedCalls.splice(0)) resume();
    await this.waitUntilBlocked();
  }

  /** The fakes use only microtasks, so after one macrotask all that can run has run. Then timeouts expire. */
  private async waitUntilBlocked(): Promise<void> {
    for (await setImmediate(); this.timers.size > 0 && !this.isFrozen; await setImmediate())
      for (const expire of [...this.timers]) expire();
  }

  private sleep(signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const expire = (): void => {
        this.timers.delete(expire);
        resolve();
      };
      this.timers.add(expire);
      signal?.addEventListener('abort', expire);
    });
  }

  private wrapDruid(druid: Druid): Druid {
    const wrap =
      <Args extends unknown[], Result>(method: (...args: Args) => Promise<Result>) =>
      (...args: Args) =>
        this.call('druid', method.name, () => method.apply(druid, args));
    return {
      getTime: () => druid.getTime(),
      refreshMetadata: () => Promise.resolve(),
      submitTask: (task) => this.submitTask(druid, task),
      markUnused: (datasource, segmentIds) => this.markUnused(datasource, segmentIds),
      markUsed: wrap(druid.markUsed),
      getSlots: wrap(druid.getSlots),
      getFeatures: wrap(druid.getFeatures),
      getLoadRules: wrap(druid.getLoadRules),
      getTaskStatus: wrap(druid.getTaskStatus),
      getTaskReport: wrap(druid.getTaskReport),
      listTasks: wrap(druid.listTasks),
      shutDownTask: wrap(druid.shutDownTask),
      listLockedIntervals: wrap(druid.listLockedIntervals),
      listSupervisors: wrap(druid.listSupervisors),
      listUsedSegments: wrap(druid.listUsedSegments),
      listUnusedSegments: wrap(druid.listUnusedSegments),
      getCoordinatorPeriods: wrap(druid.getCoordinatorPeriods),
      listServedSegments: wrap(druid.listServedSegments),
      getSqlColumns: wrap(druid.getSqlColumns),
      listStoredSchemas: wrap(druid.listStoredSchemas),
      runAggregation: wrap(druid.runAggregation),
    };
  }

  private wrapStore(store: ObjectStore): ObjectStore {
    return {
      withAccess: (access) => this.wrapStore(store.withAccess(access)),
      read: (...args) => this.call('s3', 'read', () => store.read(...args)),
      head: (...args) => this.call('s3', 'head', () => store.head(...args)),
      write: (...args) => this.call('s3', 'write', () => store.write(...args)),
      delete: (...args) => this.call('s3', 'delete', () => store.delete(...args)),
      list: (query) => this.listPages(store.list(query)[Symbol.asyncIterator]()),
    };
  }

  private async *listPages(pages: AsyncIterator<Page>): AsyncGenerator<Page> {
    for (;;) {
      const next = await this.call('s3', 'list', () => pages.next());
      if (next.done) return;
      const corruptResponse = this.deployment.faults.drawCorruptListing();
      if (corruptResponse) return yield parseCorruptListing(corruptResponse);
      yield next.value;
    }
  }

  private async submitTask(druid: Druid, task: Task): ReturnType<Druid['submitTask']> {
    const { ledger, checker } = this.deployment;
    const taskId = String(task.payload.id);
    const runs = (await ledger.listOpen('runs')).filter(({ attempts }) => attempts.at(-1)?.taskId === taskId);
    const write = this.createWrite(runs, false);
    return this.call('druid', 'submitTask', () => {
      checker.recordSubmission(taskId, write);
      return druid.submitTask(task);
    });
  }

  private async markUnused(datasource: string, segmentIds: string[]): Promise<void> {
    const { ledger, checker, context } = this.deployment;
    const { druid } = context.harness;
    const segments = druid.segments.filter(({ id }) => segmentIds.includes(id));
    const runs = (await ledger.listOpen('runs', datasource)).filter((run) => hasOverlap(run.lockedIntervals, segments));
    const write = this.createWrite(runs, true);
    return this.call('druid', 'markUnused', () =>
      checker.attributeChanges(write, () => druid.markUnused(datasource, segmentIds)),
    );
  }

  private createWrite(runs: Write['runs'], isMarkUnused: boolean): Write {
    return { ledgerName: this.deployment.name, passStartedAt: this.passStartedAt, runs, isMarkUnused };
  }

  private async call<T>(service: Service, method: string, send: () => Promise<T>): Promise<T> {
    await this.injectFault(service, method, send);
    const result = await send();
    await this.injectFault(service, method);
    return result;
  }

  /** With `send`, the request has not been sent yet. */
  private async injectFault(service: Service, method: string, send?: () => Promise<unknown>): Promise<void> {
    const { faults } = this.deployment;
    const fault =
      this.isCrashed || this.isFrozen ? undefined : faults.drawCallFault(service, method, send !== undefined);
    this.isCrashed ||= fault === 'crash';
    this.isFrozen ||= fault === 'freeze';
    if (this.isFrozen || fault === 'slowCall') {
      this.wasBlocked = true;
      await new Promise<void>((resolve) => this.blockedCalls.push(resolve));
    }
    if (this.isCrashed) throw new Crash();
    if (fault === 'lateCall' && send) faults.lateRequests.push(send);
    if (fault === 'lateCall' || fault === 'lostCall')
      throw new UnavailableError(service === 's3' ? 's3' : 'druid', `${method} timed out`);
  }
}
