import { Changes } from '../ledger/changes.ts';
import {
  listStoredSpecHashes,
  mergeInputLayouts,
  createChunk,
  findCoarsestLayout,
  inheritRevisions,
  withPendingRebuild,
  type ChunkRecord,
} from '../model/chunk.ts';
import { isLoaded, updateDiagnosis } from '../model/file.ts';
import type { Hold } from '../model/hold.ts';
import { hasOverlap, intersect, overlap, subtract } from '../model/interval.ts';
import { mergeLayouts, splitIntoChunks } from '../model/layout.ts';
import { mergeOrigins } from '../model/origin.ts';
import { isReindex, type Run } from '../model/run.ts';
import {
  filterSegmentsIn,
  filterVisibleSegments,
  intersectSegments,
  subtractSegments,
  type Segment,
} from '../model/segment.ts';
import { unique } from '../model/util.ts';
import type { Context } from './context.ts';
import { loadRunFiles } from './lifecycle.ts';
import { getDruidTime } from './verified-time.ts';

/** A chunk after it was written whole. */
function toReplacedChunk(chunk: ChunkRecord, run: Run, segments: Segment[]): ChunkRecord {
  const pendingRebuild = chunk.pendingRebuild?.run === run.id ? undefined : chunk.pendingRebuild;
  const inputLayouts = run.inputLayouts?.filter((input) => overlap(input, chunk));
  return {
    ...createChunk(run.datasource, chunk, run.layout),
    segments,
    specHashes: [run.specHash],
    pendingRebuild,
    inputLayouts,
  };
}

/** The chunks have new segments that may or may not be this run's. Only a rebuild makes their rows certain. */
export async function markChunksUncertain(
  ctx: Context,
  run: Run,
  { published, used, rewritten = [] }: { published: Segment[]; used: Segment[]; rewritten?: Segment[] },
  hold?: Hold,
): Promise<Changes> {
  const changes = new Changes();
  const visible = filterVisibleSegments(used, run.lockedIntervals);
  const old = await ctx.ledger.listChunks(run.datasource, run.lockedIntervals);
  // A reindex that has published `rewritten` may have changed the chunks' size.
  const base = rewritten.length > 0 ? buildReplacedChunks(run, old, rewritten) : old;
  for (const chunk of listTouchedChunks(run, base, published)) {
    // Compacted segments are left for the audit, which knows what to do when they are larger than the chunk.
    const there = filterSegmentsIn(visible, [chunk]);
    const unexplained = subtractSegments(there, chunk.segments).filter((segment) => !segment.compacted);
    const segments = [...intersectSegments(chunk.segments, there), ...unexplained];
    const origin = { kind: 'uncertain' as const, ...chunk.origin, at: getDruidTime(ctx) };
    const pendingRebuild = { reason: `it is not known what ${run.id} left in it`, deliveries: run.deliveries };
    const specHashes = isReindex(run) ? chunk.specHashes : unique([...chunk.specHashes, run.specHash]);
    // It may have the run's rows, whose detail a rebuild must not lose unnoticed.
    const layout = run.kind === 'append' ? mergeLayouts(chunk.layout, run.layout) : chunk.layout;
    const coarsestLayout = findCoarsestLayout([chunk], layout);
    changes.put('chunks', {
      ...withPendingRebuild({ ...chunk, layout, coarsestLayout, segments, origin, specHashes }, pendingRebuild),
      ...(hold && { hold }),
    });
  }
  const files = (await loadRunFiles(ctx, run)).filter((file) => !isLoaded(file));
  changes.putAll(
    'files',
    files.map((file) => updateDiagnosis(file, { mayBePublished: true })),
  );
  return new Changes().remove('chunks', old).putAll('chunks', base).merge(changes);
}

/** The records of the locked chunks that have new segments, with new records for those that had none. */
export function listTouchedChunks(run: Run, old: ChunkRecord[], published: Segment[]): ChunkRecord[] {
  const touched = intersect(published, run.lockedIntervals);
  const added = splitIntoChunks(subtract(touched, old), run.layout).map((interval) =>
    createChunk(run.datasource, interval, run.layout),
  );
  return [...old.filter((record) => hasOverlap([record], touched)), ...added];
}

/** A REPLACE writes one version only, so a later one is another task's. */
export function filterReplacingSegments(published: Segment[]): Segment[] {
  const candidates = published.filter((segment) => !segment.compacted && !segment.appended);
  return candidates.filter(
    (segment) => !candidates.some((other) => overlap(other, segment) && other.version < segment.version),
  );
}

/** The records of the locked chunks once `written` has replaced all that was in them. */
export function buildReplacedChunks(run: Run, old: ChunkRecord[], written: Segment[]): ChunkRecord[] {
  return splitIntoChunks([...old, ...written], run.layout).map((interval) => {
    const sources = old.filter((chunk) => overlap(chunk, interval));
    const segments = filterSegmentsIn(written, [interval]).filter((segment) => !segment.tombstone);
    const chunk = toReplacedChunk(createChunk(run.datasource, interval, run.layout), run, segments);
    return sources
      .flatMap(({ pendingRebuild }) => (pendingRebuild && pendingRebuild.run !== run.id ? pendingRebuild : []))
      .reduce(withPendingRebuild, isReindex(run) ? inheritProvenance(chunk, sources) : chunk);
  });
}

/** A reindexed chunk has the rows of `sources`, and so their history. */
function inheritProvenance(chunk: ChunkRecord, sources: ChunkRecord[]): ChunkRecord {
  const provenance = {
    coarsestLayout: findCoarsestLayout(sources, chunk.layout),
    specHashes: unique(sources.flatMap(listStoredSpecHashes)),
    inputLayouts: mergeInputLayouts(sources),
    ...mergeOrigins(sources, chunk),
  };
  return inheritRevisions({ ...chunk, ...provenance }, sources);
}

export function toEmptyChunk(chunk: ChunkRecord, run: Run): ChunkRecord {
  return { ...toReplacedChunk(chunk, run, []), layout: chunk.layout, isDropped: chunk.isDropped };
}
