import { Changes } from '../ledger/changes.ts';
import type { PendingRebuild } from '../model/chunk.ts';
import { isLoaded, mayHaveRows, type SourceFile } from '../model/file.ts';
import { computeHash } from '../model/hash.ts';
import { getBoundingInterval, hasOverlap, intersect, isAllTime, overlap, type Interval } from '../model/interval.ts';
import { listForeignIntervals } from '../model/origin.ts';
import type { OperationRequest, RequestRecord } from '../model/request.ts';
import { isWriting, type Run } from '../model/run.ts';
import { alignInterval } from '../model/time.ts';
import { listFilesIn } from '../plan/coverage.ts';
import { compareSegments } from '../runs/audit.ts';
import type { Context } from '../runs/context.ts';
import { invalidateChunks } from '../runs/invalidate.ts';
import { getContributingPartitions, getWritableInterval } from '../spec/spec.ts';
import { createDelivery } from './deliveries.ts';

/** What a requested rebuild replaces, and what it discards for good. */
export interface RebuildScope {
  /** The requested hours, widened to whole chunks. */
  intervals: Interval[];
  /** The files that it reads, including those that are not loaded yet. */
  files: SourceFile[];
  /** Files that have rows in the table, and are no longer in S3. */
  deletedFiles: SourceFile[];
  /** Where the table has rows that Sluice did not write. */
  foreignIntervals: Interval[];
  /** Leaves out `files`: a new or changed file is loaded with or without the rebuild. */
  planHash: string;
}

/** Lists the files that can have rows in the requested hours. Returns the hours to rebuild. */
export async function refreshRebuildRange(ctx: Context, request: OperationRequest): Promise<Interval> {
  const { spec, table } = ctx;
  const requested = request.range ?? getWritableInterval(spec);
  // A day in a time zone is stored in its first hour, so only whole days can be rebuilt without a ledger that says so.
  const zoned = table.lifecyclePolicy.tiers.filter(
    ({ zone, afterMs }) => zone !== 'UTC' && requested.start + afterMs <= ctx.clock.now(),
  );
  const range = getBoundingInterval([
    requested,
    ...zoned.map(({ chunk, zone }) => alignInterval(requested, chunk, zone)),
  ]);
  await ctx.refreshPartitions([getContributingPartitions(spec, range)]);
  return range;
}

/** Writes nothing. */
export async function findRebuildScope(ctx: Context, range: Interval, isForced: boolean): Promise<RebuildScope> {
  const { ledger, spec } = ctx;
  const { changes } = await compareSegments(ctx, [range], { accept: 'foreign' });
  const chunks = changes
    .applyTo('chunks', await ledger.listChunks(spec.datasource, [range]))
    .filter((chunk) => overlap(chunk, range));
  const intervals = intersect([range, ...chunks], [getWritableInterval(spec)]);
  const related = await ctx.strategy.listRebuildFiles(ctx, getBoundingInterval(intervals));
  const files = related.filter(({ deletion }) => !deletion);
  const presentKeys = new Set(files.map(({ key }) => key));
  const deletedFiles = related.filter((file) => file.deletion && mayHaveRows(file) && !presentKeys.has(file.key));
  const foreignIntervals = intersect(chunks.flatMap(listForeignIntervals), intervals);
  const deletedIds = deletedFiles.map(({ id }) => id).sort();
  const planHash = computeHash([spec.datasource, spec.hashes.rows, isForced, intervals, deletedIds, foreignIntervals]);
  return { intervals, files, deletedFiles, foreignIntervals, planHash };
}

/** The run that a rebuild of `range` waits for. */
export async function findWritingRun({ ledger, spec }: Context, range: Interval): Promise<Run | undefined> {
  return (await ledger.listOpen('runs', spec.datasource)).find(
    (run) => isWriting(run) && hasOverlap(run.lockedIntervals, [range]),
  );
}

/** Marks the chunks for a rebuild. The request stays pending while a run writes them. */
export async function requestRebuild(ctx: Context, request: RequestRecord): Promise<void> {
  const { ledger, spec, clock } = ctx;
  const range = await refreshRebuildRange(ctx, request);
  if (await findWritingRun(ctx, range)) return;
  const { planHash, force = false } = request;
  if (planHash !== undefined && planHash !== (await findRebuildScope(ctx, range, force)).planHash) {
    const message = `Nothing was rebuilt, because the spec, the chunks or the deleted files have changed since the preview ${planHash}. Preview it again.`;
    return ctx.commit(
      new Changes().put('requests', { ...request, state: 'failed', closedAt: clock.now(), reasons: [{ message }] }),
    );
  }
  await ctx.strategy.declareReady?.(ctx, range);
  const { changes } = await compareSegments(ctx, [range], { accept: 'foreign' });
  const delivery = { ...createDelivery(ctx, range, 'backfill'), isRewrite: true as const };
  const pendingRebuild: PendingRebuild = {
    reason: `${request.by} asked for a rebuild`,
    deliveries: [delivery.id],
    requested: force ? 'force' : 'plain',
  };
  await invalidateChunks(ctx, changes, [range], pendingRebuild);
  // An edit of the spec may give rows to an hour that had none.
  const loadedHours = (await listFilesIn(ledger, spec, range))
    .filter((file) => isLoaded(file) && !file.deletion)
    .flatMap((file) => (isAllTime(file.sourcePartition) ? (file.rowTimes?.all ?? []) : file.sourcePartition));
  await invalidateChunks(ctx, changes, intersect(loadedHours, [range]), pendingRebuild, true);
  await ctx.commit(
    changes.put('deliveries', delivery).put('requests', { ...request, state: 'running', listedAt: clock.now() }),
  );
}
