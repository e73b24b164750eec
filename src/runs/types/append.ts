import { Changes } from '../../ledger/changes.ts';
import { findCoarsestLayout, listStoredSpecHashes, withRevision, type ChunkRecord } from '../../model/chunk.ts';
import { overlap } from '../../model/interval.ts';
import { mergeLayouts } from '../../model/layout.ts';
import { getLastAttempt, type AppendWork, type Run } from '../../model/run.ts';
import { filterSegmentsIn, filterVisibleSegments, subtractSegments, type Segment } from '../../model/segment.ts';
import { unique } from '../../model/util.ts';
import { getWorkerCount } from '../../plan/admission.ts';
import { addTaskSample } from '../../plan/worker-count.ts';
import { listTouchedChunks } from '../chunk-records.ts';
import type { Context } from '../context.ts';
import { startLoading } from '../lifecycle.ts';
import type { RunHandler } from '../run-handler.ts';
import { auditIfShared, recordIngestion, retryIfUnreliable } from './ingestion.ts';

/** Adds the rows of new files to their chunks. */
export const appendHandler: RunHandler<AppendWork> = {
  async handleSuccess(ctx, run, { published }) {
    if (await retryIfUnreliable(ctx, run, published)) return;
    const written = filterAppendedSegments(published, getLastAttempt(run).before);
    const changes = new Changes();
    const old = await ctx.ledger.listChunks(run.datasource, run.lockedIntervals);
    for (const chunk of listTouchedChunks(run, old, published)) {
      const layout = chunk.segments.length > 0 ? mergeLayouts(chunk.layout, run.layout) : run.layout;
      const appended: ChunkRecord = {
        ...chunk,
        layout,
        coarsestLayout: findCoarsestLayout([chunk], layout),
        segments: [...chunk.segments, ...filterSegmentsIn(written, [chunk])],
        isFragmented: true,
        specHashes: unique([...listStoredSpecHashes(chunk), run.specHash]),
      };
      changes.put(
        'chunks',
        appended.segments.length > chunk.segments.length ? appended : withRevision(appended, run.id),
      );
    }
    recordTaskSample(ctx, run);
    await recordIngestion(ctx, run, published, changes);
    await startLoading(ctx, run, { written }, changes);
    await auditIfShared(ctx, run, published, written);
  },
};

function recordTaskSample({ table, clock }: Context, run: Run): void {
  const { engine, slots, createdAt, endedAt = clock.now() } = getLastAttempt(run);
  if (engine !== 'msq' || run.priorityClass !== 'fresh' || getWorkerCount(run) < 2) return;
  table.taskSamples = addTaskSample(table.taskSamples, {
    bytes: run.bytes,
    workerCount: slots - 1,
    ms: endedAt - createdAt,
  });
}

/** An append never starts a new version where there is one. */
function filterAppendedSegments(published: Segment[], before: Segment[]): Segment[] {
  const compacted = published.filter((segment) => segment.compacted);
  return subtractSegments(published, compacted).filter((segment) => {
    const earlier = [...filterVisibleSegments(before, [segment]), ...compacted];
    const versions = earlier.filter((other) => overlap(other, segment)).map(({ version }) => version);
    return versions.length === 0 || versions.includes(segment.version);
  });
}
