import type { Task } from '../druid/druid.ts';
import { hasOverlap } from '../model/interval.ts';
import { isFiner } from '../model/layout.ts';
import {
  getWrittenTable,
  holdsLocks,
  isReindex,
  isWriting,
  type RebuildWork,
  type Run,
  type Verdict,
} from '../model/run.ts';
import type { Segment } from '../model/segment.ts';
import { appliesLifecyclePolicy, isAllowedByPolicy, isLayoutCurrent } from '../plan/data-loss.ts';
import { alignToAllLayouts } from '../plan/view.ts';
import type { Context } from './context.ts';
import { getVerifiedTime } from './verified-time.ts';

/** A write to Druid on behalf of a run. */
export type Effect =
  | { kind: 'submit'; task: Task }
  /** Uses up a task id on a task that does nothing. */
  | { kind: 'fence'; taskId: string }
  /** `hasBegun` says that an earlier call has marked some of them already. */
  | { kind: 'mark-unused'; segments: Segment[]; hasBegun?: boolean }
  | { kind: 'roll-back'; written: Segment[]; replaced: Segment[] };

/**
 * Checks an effect against the spec, the clocks and the run's inputs as they are now, which may be long after the
 * planner applied the rules of `plan/data-loss.ts` and `plan/rebuild-checks.ts`.
 */
export async function checkDataLoss(ctx: Context, run: Run, effect: Effect): Promise<Verdict> {
  // These remove no further row, and the ledger can record the run only once they are done.
  if (effect.kind === 'fence' || effect.kind === 'roll-back' || ('hasBegun' in effect && effect.hasBegun))
    return { kind: 'safe', clearance: {} };
  if (ctx.table.hold) return { kind: 'wait', message: ctx.table.hold.message };
  const reason = await findObsoleteReason(ctx, run);
  if (reason) return { kind: 'obsolete', reason };
  const renamesColumns = isReindex(run) && run.baseline?.schema.columns.some(({ storedNames }) => storedNames);
  const reader =
    renamesColumns || appliesLifecyclePolicy(run, ctx.spec.freshLayout) ? await findReader(ctx, run) : undefined;
  if (reader)
    return {
      kind: 'wait',
      message: `Waits for the ${reader.kind} ${reader.id} of ${reader.datasource}, which reads these chunks.`,
    };
  const locksTable = holdsLocks(run) && run.lockedIntervals.length > 0 && getWrittenTable(run) === run.datasource;
  const obstacle = locksTable ? await ctx.strategy.otherWriter?.findObstacle(ctx, run.lockedIntervals) : undefined;
  if (obstacle) return { kind: 'wait', message: obstacle };
  switch (run.kind) {
    case 'erase':
    case 'erase-rejects':
    case 'purge':
      return (await ctx.ledger.get('requests', run.requestId ?? ''))?.operation === 'erase'
        ? { kind: 'safe', clearance: { lossReason: 'erasure' } }
        : { kind: 'obsolete', reason: 'No request covers this erasure.' };
    case 'rebuild':
      return checkRebuild(ctx, run);
    case 'tier':
    case 'drop':
    case 'kill':
      return { kind: 'safe', clearance: { lossReason: 'lifecycle_policy' } };
    case 'append':
    case 'probe':
    case 'rejects':
    case 'compact':
    case 'rename':
    case 'split':
    case 'verify':
      return { kind: 'safe', clearance: {} };
  }
}

/** Says so if the lifecycle policy no longer calls for what the run would coarsen or remove. Calls no service. */
export async function findObsoleteReason(ctx: Context, run: Run): Promise<string | undefined> {
  const { ledger, spec, table } = ctx;
  const verifiedTime = getVerifiedTime(ctx);
  let isAllowed = isAllowedByPolicy(run, table.lifecyclePolicy, verifiedTime);
  if ('writeIntervals' in run && isFiner(spec.freshLayout, run.layout)) {
    const chunks = await ledger.listChunks(
      run.datasource,
      run.lockedIntervals.flatMap((interval) => alignToAllLayouts(interval, spec, table)),
    );
    isAllowed &&= isLayoutCurrent(run, { spec, table, chunks, rules: [], verifiedTime });
  }
  return isAllowed ? undefined : `The spec's tiers and retention no longer call for this ${run.kind}.`;
}

/** A derived table's task was cleared for the rows as they are now, and may not have read them yet. */
async function findReader({ inputLedger }: Context, { datasource, lockedIntervals }: Run): Promise<Run | undefined> {
  return (await inputLedger.listOpen('runs')).find(
    (run) =>
      isWriting(run) &&
      run.inputLayouts?.some((input) => input.datasource === datasource && hasOverlap([input], lockedIntervals)),
  );
}

async function checkRebuild(ctx: Context, run: Run<RebuildWork>): Promise<Verdict> {
  const verdict = await ctx.strategy.checkRebuild(ctx, run);
  const chunks = await ctx.ledger.listChunks(run.datasource, run.lockedIntervals);
  if (verdict.kind !== 'safe' || !chunks.some(({ pendingRebuild }) => pendingRebuild?.requested)) return verdict;
  return { kind: 'safe', clearance: { ...verdict.clearance, lossReason: 'rebuild_requested' } };
}
