import { Changes } from '../ledger/changes.ts';
import type { BlockReason, HoldCode } from '../model/hold.ts';
import { hasAnswer } from '../model/request.ts';
import { getPublication, getRunHold, type Run } from '../model/run.ts';
import { getMax, getMin, groupBy } from '../model/util.ts';
import type { Candidate, Decision } from '../plan/admission.ts';
import { mergeBlockReasons } from '../plan/plan.ts';
import type { Context } from '../runs/context.ts';
import { findBucketEditHold } from '../sources/path-edit.ts';
import { listDeferredWork } from './candidates.ts';
import type { Planned } from './planning.ts';
import { updateRequests } from './request-status.ts';
import { trackDeliveries } from './sla.ts';
import type { TableWorker } from './table-worker.ts';

const MIN_POLL_MS = 100;
/** For each hold code, and for waits, so that many of one kind do not displace the others. */
const MAX_BLOCK_REASONS = 200;

export interface PlanResult {
  /** Undefined if planning failed. */
  planned?: Planned;
  candidates: Candidate[];
  /** Why work that needs no further slot decision has not started. */
  delays: BlockReason[];
}

/** Ends a pass: records the SLA, the block reasons and the requests' results, and schedules the next pass. */
export async function updateStatus(
  table: TableWorker,
  { planned, delays }: PlanResult,
  decisions: Decision<Candidate>[],
): Promise<void> {
  const { ledger, clock, config } = table.services;
  const { datasource } = table.spec;
  const needsReplan = table.hasChanges;
  const refusals = decisions.flatMap((decision) => ('obstacle' in decision ? decision.obstacle : []));
  const runs = await ledger.listOpen('runs', datasource);
  const { paused, hold } = planned?.view.table ?? {};
  const isStopped = ({ state }: Run): boolean =>
    (state.kind === 'queued' && !!(paused ?? hold)) || (state.kind === 'dropping' && !!hold);
  const moving = runs.filter((run) => !getRunHold(run) && !isStopped(run));
  const unheld = decisions.filter((decision) => !('obstacle' in decision && decision.obstacle.hold));

  await table.runStep('sla', async (ctx) => {
    const { finished, open } = await trackDeliveries(ctx);
    for (const delivery of finished) table.leader.onQueryable(delivery);
    table.slaDeadline = getMin(open.flatMap(({ sla, deadline = Infinity }) => (sla ? [] : deadline + 1)));
  });
  const blockReasons = [...refusals, ...delays, ...listDeferredWork(planned, runs)];
  await table.runStep('status', (ctx) => recordStatus(ctx, planned, blockReasons, table.health.problem));
  const active = [...unheld.map(({ candidate }) => candidate.work), ...moving];
  await table.runStep('follow', async (ctx) =>
    updateRequests(ctx, await ledger.listOpen('requests', datasource), ctx.table.blockReasons, active),
  );

  // While a bucket edit is held, no listing is recorded, so the quiet periods would stay due.
  const isListingHeld = planned && findBucketEditHold(table.spec, planned.view.table);
  table.listings.pendingPartitions = isListingHeld ? [] : await ledger.listOpen('partitions', datasource);
  const unanswered = (await ledger.listOpen('requests', datasource)).filter((request) => !hasAnswer(request));
  const now = clock.now();
  const isQueued = refusals.some(({ hold }) => !hold);
  const isWaiting = delays.length > 0 || unanswered.some(({ state }) => state === 'pending' || !isQueued);
  const isProgressing =
    needsReplan ||
    planned?.plan.blockReasons.some(({ until }) => until !== undefined) ||
    moving.some(({ state }) => state.kind !== 'queued' || (state.notBefore ?? 0) > now);
  // A small task ends quickly, so a run is polled more often while its current step is recent.
  const newestStepAt = getMax(moving.map((run) => getPublication(run)?.at ?? run.attempts.at(-1)?.createdAt ?? 0));
  const pollAt = now + Math.min(config.tasks.poll, Math.max(MIN_POLL_MS, (now - newestStepAt) / 8));
  table.endPass({
    replanAt: planned?.plan.replanAt,
    needsReplan,
    activity:
      isProgressing || table.hasScanWork || table.listings.expectsMore
        ? 'busy'
        : isWaiting || isQueued
          ? 'stalled'
          : 'idle',
    pollAt: isProgressing || isWaiting || runs.length > 0 ? pollAt : undefined,
  });
}

async function recordStatus(
  ctx: Context,
  planned: Planned | undefined,
  delays: BlockReason[],
  error: string | undefined,
): Promise<void> {
  const { table } = ctx;
  if (planned) {
    const groups = groupBy(mergeBlockReasons([...planned.plan.blockReasons, ...delays]), ({ hold }) => hold);
    const blockReasons = groups.flatMap((group) => group.slice(0, MAX_BLOCK_REASONS));
    const omitted = groups.flatMap(([{ hold }, ...others]): [HoldCode, number][] =>
      hold && others.length >= MAX_BLOCK_REASONS ? [[hold, others.length + 1 - MAX_BLOCK_REASONS]] : [],
    );
    table.omittedHoldCounts = omitted.length > 0 ? Object.fromEntries(omitted) : undefined;
    for (const { hold, message } of blockReasons) {
      if (hold && !table.blockReasons.some((known) => known.message === message)) ctx.log.warn({ hold }, message);
    }
    table.blockReasons = blockReasons;
    table.maintenanceDueSince = planned.plan.maintenanceDueSince;
  }
  table.error = error;
  await ctx.commit(new Changes());
}
