import { Changes } from '../../ledger/changes.ts';
import { isWritten, withRevision, type ChunkRecord } from '../../model/chunk.ts';
import { createRowTimes } from '../../model/file.ts';
import { hasOverlap, intersect, subtract } from '../../model/interval.ts';
import { hasForeignRows } from '../../model/origin.ts';
import { getLastAttempt, type RebuildWork, type Run } from '../../model/run.ts';
import type { Segment } from '../../model/segment.ts';
import { buildReplacedChunks, filterReplacingSegments, toEmptyChunk } from '../chunk-records.ts';
import type { Context } from '../context.ts';
import { abandonIfOutdated, discardTempDatasource, endRun, startLoading } from '../lifecycle.ts';
import { loadStagedSegments } from '../prerequisites.ts';
import type { RunHandler } from '../run-handler.ts';
import { auditIfShared, recordIngestion, retryIfUnreliable } from './ingestion.ts';

/** Replaces the rows of whole chunks. Several inputs are staged in a temporary datasource first, one task each. */
export const rebuildHandler: RunHandler<RebuildWork> = {
  async prepare(ctx, run, { isNew, changes }) {
    if (!(await loadStagedSegments(ctx, run))) {
      await endRun(ctx, run, 'abandoned', undefined, 'Its staged rows are gone.');
      return { kind: 'ended' };
    }
    for (const chunk of isNew ? await ctx.ledger.listChunks(run.datasource, run.lockedIntervals) : [])
      changes.put('chunks', {
        ...chunk,
        pendingRebuild: chunk.pendingRebuild && { ...chunk.pendingRebuild, run: run.id },
      });
    return { kind: 'ready', run };
  },

  async handleSuccess(ctx, run, { published }) {
    const { target, before } = getLastAttempt(run);
    if (run.tempDatasource && target === run.tempDatasource.name)
      return recordStagedInput(ctx, run, run.tempDatasource, published);
    if (await retryIfUnreliable(ctx, run, published)) return;
    // The inputs have no rows for these chunks, and Druid 27 cannot REPLACE with nothing.
    if (published.length === 0) {
      discardTempDatasource(ctx, run);
      return ctx.commit(
        new Changes().put('runs', { ...run, tempDatasource: undefined, state: { kind: 'dropping', segments: before } }),
      );
    }

    const written = filterReplacingSegments(published);
    const old = await ctx.ledger.listChunks(run.datasource, run.lockedIntervals);
    const changes = new Changes().remove('chunks', old).putAll('chunks', buildReplacedChunks(run, old, written));
    await recordRebuild(ctx, run, old, published, changes);
    markExpiredChunks(run, old, changes);
    await startLoading(ctx, { ...run, tempDatasource: undefined }, { written, replaced: before }, changes);
    await auditIfShared(ctx, run, published, written);
  },

  async handleDrop(ctx, run, changes) {
    const old = await ctx.ledger.listChunks(run.datasource, run.lockedIntervals);
    const isWithdrawn = run.content.kind === 'files' && run.content.isWithdrawn;
    for (const chunk of old) {
      const empty = { ...toEmptyChunk(chunk, run), ...(isWithdrawn && { specHashes: [] }) };
      // A derived table may have read another writer's rows since the chunk was last empty.
      changes.put('chunks', hasForeignRows(chunk) ? withRevision(empty, run.id) : empty);
    }
    await recordRebuild(ctx, run, old, [], changes);
    markExpiredChunks(run, old, changes);
  },
};

/** A chunk that retention had the run empty is dropped, which derived tables must not take for a change of its rows. */
function markExpiredChunks({ expiredIntervals = [] }: Run<RebuildWork>, old: ChunkRecord[], changes: Changes): void {
  const emptied = intersect(old.filter(isWritten), expiredIntervals);
  for (const chunk of changes.applyTo('chunks', []))
    if (chunk.segments.length === 0 && hasOverlap([chunk], emptied))
      changes.put('chunks', { ...chunk, isDropped: true });
}

async function recordStagedInput(
  ctx: Context,
  run: Run,
  { name, stagedInputCount, segmentCount }: NonNullable<Run['tempDatasource']>,
  published: Segment[],
): Promise<void> {
  if (await abandonIfOutdated(ctx, run)) return;
  const tempDatasource = {
    name,
    stagedInputCount: stagedInputCount + 1,
    segmentCount: segmentCount + published.length,
  };
  if (ctx.spec.latest) ctx.requestMetadataRefresh();
  await ctx.commit(new Changes().put('runs', { ...run, state: { kind: 'queued' }, tempDatasource }));
}

async function recordRebuild(
  ctx: Context,
  run: Run<RebuildWork>,
  old: ChunkRecord[],
  published: Segment[],
  changes: Changes,
): Promise<void> {
  await recordIngestion(ctx, run, published, changes);
  await pruneDeletedFiles(ctx, changes, old);
  ctx.strategy.recordRebuild?.(ctx, run);
  discardTempDatasource(ctx, run);
}

/** After a forced rebuild, files that are gone have no rows left in its chunks, and stop blocking the next one. */
async function pruneDeletedFiles({ ledger, spec }: Context, changes: Changes, chunks: ChunkRecord[]): Promise<void> {
  const forced = chunks.filter((chunk) => chunk.pendingRebuild?.requested === 'force');
  for (const file of changes.applyTo('files', await ledger.listFilesNear(spec.datasource, forced))) {
    const { deletion, rowTimes = createRowTimes([]) } = file;
    const isAffected = hasOverlap(file.rowTimes?.all ?? [file.sourcePartition], forced);
    if (!deletion || rowTimes.isModifiedDuringRead || !isAffected) continue;
    const [all, published] = [subtract(rowTimes.all, forced), subtract(rowTimes.published, forced)];
    if (all.length > 0) changes.put('files', { ...file, rowTimes: { ...rowTimes, all, published } });
    else changes.remove('files', [file]);
  }
}
