import { Changes } from '../ledger/changes.ts';
import { withPendingRebuild } from '../model/chunk.ts';
import { addSkipped, createRowTimes, recordProgress } from '../model/file.ts';
import { describeIntervals, hasOverlap, type Interval } from '../model/interval.ts';
import type { Proposal, Run } from '../model/run.ts';
import { addNotice } from '../model/table.ts';
import { alignInterval } from '../model/time.ts';
import type { Plan } from '../plan/plan-builder.ts';
import { loadView, type TableView } from '../plan/view.ts';
import type { Context } from '../runs/context.ts';
import { getVerifiedTime } from '../runs/verified-time.ts';
import { recordInspections } from './inspections.ts';
import { isWindowOpen } from './windows.ts';

const MAX_ROUNDS = 6;
/** Two weeks of hours. */
const MIN_CANDIDATE_LIMIT = 336;

export interface Planned {
  view: TableView;
  plan: Plan;
  /** The rounds ran out, so there is more to plan at once. */
  isIncomplete: boolean;
}

/** Plans a table, doing on the way what the plan needs first and what takes no task. `deferred` gets no maintenance. */
export async function prepareAndPlan(ctx: Context, deferred: Interval[] = []): Promise<Planned> {
  for (let round = 1; ; round++) {
    const { view, plan } = await planToMaintenanceHorizon(ctx, deferred);
    const preempted = view.runs.filter((run) => plan.preempt.includes(run.id));
    const preparationCount =
      plan.inspect.length +
      plan.transcode.length +
      plan.skip.length +
      plan.invalidate.size +
      plan.supersede.length +
      preempted.length;
    const isIncomplete = preparationCount > 0 && !ctx.table.hold;
    // A proposal may rest on what the preparation would change.
    if (!isIncomplete || round === MAX_ROUNDS)
      return { view, plan: isIncomplete ? { ...plan, proposals: [] } : plan, isIncomplete };

    const changes = new Changes().putAll(
      'runs',
      preempted.map((run) => ({ ...run, stop: 'preempted' as const })),
    );
    const vanished = await recordInspections(ctx, view, changes, plan.inspect);
    for (const file of plan.transcode)
      changes.put('files', { ...file, inspection: undefined, prefersTranscoding: true });
    skipRows(ctx, changes, plan.skip);
    for (const { chunk, pendingRebuild } of plan.invalidate.values())
      changes.put('chunks', withPendingRebuild(chunk, pendingRebuild));
    for (const file of plan.supersede)
      changes.put('files', {
        ...recordProgress(file, createRowTimes([])),
        hold: undefined,
        rejects: undefined,
      });
    await ctx.commit(changes);
    await ctx.refreshFiles(vanished);
  }
}

/** A new tier can make years of chunks due. More of them are read only if those that were read give no work. */
async function planToMaintenanceHorizon(ctx: Context, deferred: Interval[]): Promise<Omit<Planned, 'isIncomplete'>> {
  for (let limit = MIN_CANDIDATE_LIMIT; ; limit *= 8) {
    const view = await loadTableView(ctx, limit);
    const plan = await ctx.strategy.planRuns(ctx, view);
    plan.proposals = plan.proposals.filter((work) => !isDeferred(work, deferred));
    const hasWork = view.isWindowOpen
      ? plan.proposals.some(({ priorityClass }) => priorityClass === 'maintenance')
      : plan.maintenanceDueSince !== undefined;
    if (hasWork || !view.hasMoreCandidates) return { view, plan };
  }
}

export function isDeferred({ priorityClass, lockedIntervals }: Proposal | Run, deferred: Interval[]): boolean {
  return priorityClass === 'maintenance' && hasOverlap(lockedIntervals, deferred);
}

async function loadTableView(ctx: Context, candidateLimit: number): Promise<TableView> {
  const { ledger, spec, table, config } = ctx;
  const now = ctx.clock.now();
  const verifiedTime = getVerifiedTime(ctx);
  const stored = await loadView(ledger, ctx.strategy, table, verifiedTime, candidateLimit);
  const hasWork = stored.files.length + stored.chunks.length > 0;
  return {
    ...stored,
    spec,
    table,
    rules: hasWork ? await ctx.getLoadRules() : [],
    limits: { ...config.tasks, hasSystemFields: hasWork && (await ctx.getFeatures()).systemFields },
    hasStaging: config.staging !== undefined,
    scanningFileIds: new Set(ctx.inspector.scanningFileIds),
    isWindowOpen: isWindowOpen(spec, now),
    now,
    verifiedTime,
  };
}

function skipRows({ table, clock }: Context, changes: Changes, skips: Plan['skip']): void {
  for (const { file, expired, beforeStart } of skips) {
    const rowTimes = file.rowTimes ?? createRowTimes([alignInterval(file.sourcePartition, 'hour')]);
    changes.put('files', recordProgress(file, addSkipped(rowTimes, [...expired, ...beforeStart])));
  }
  const expired = skips.flatMap(({ file, expired: hours }) => (file.rowTimes ? hours : [file.sourcePartition]));
  if (expired.length > 0) {
    addNotice(
      table,
      clock.now(),
      `Rows of ${describeIntervals(expired)} were not loaded: retention, or a drop rule in Druid, has expired those hours.`,
    );
  }
}
