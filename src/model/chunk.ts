import { computeHash } from './hash.ts';
import { isDiscrepancy, type Hold } from './hold.ts';
import { intersect, type Interval } from './interval.ts';
import type { Adoption, Origin } from './origin.ts';
import { isFiner, type Layout } from './layout.ts';
import type { Segment } from './segment.ts';
import { sum, unique } from './util.ts';

export interface ChunkRecord extends Interval {
  id: string;
  datasource: string;
  layout: Layout;
  /** How some of its rows are stored, if that is coarser than `layout`, as after an append to an aged chunk. */
  coarsestLayout?: Layout;
  /** The visible segments that the ledger can explain. */
  segments: Segment[];
  /** The specs under which its rows were written. */
  specHashes: string[];
  /** Its rows must be replaced by those of its current files. */
  pendingRebuild?: PendingRebuild;
  /** Appended to since it was last written whole. */
  isFragmented?: true;
  origin?: Origin;
  adoption?: Adoption;
  /** It may have a column under a name that the spec's `renamedFrom` has replaced. */
  isRenamePending?: true;
  /** Of a derived table: how its inputs stored the rows that it was computed from. */
  inputLayouts?: InputLayout[];
  /** Removed by `retention`; files are not loaded into it again. */
  isDropped?: true;
  hold?: Hold;
  /** When its segments were first found to differ from the ledger's. */
  differsSince?: number;
  /** The first listing after that, under the spec's file selection. A file first seen later is not in those segments. */
  filesListed?: { at: number; selectionHash: string; segmentsHash?: string; filesHash?: string };
  /** The revisions of the chunks that it was rewritten from. They hold while its segments have this fingerprint. */
  inherited?: { segments: string; revisions: Revision[] };
}

export interface InputLayout extends Interval {
  datasource: string;
  layout: Layout;
}

/** Names the rows of some hours, and stays the same when they are only compacted or aged. */
export interface Revision extends Interval {
  id: string;
}

function hashSegments({ segments }: ChunkRecord): string {
  return computeHash(segments.map(({ id }) => id).sort(), 10);
}

export function listRevisions(chunk: ChunkRecord): Revision[] {
  const id = hashSegments(chunk);
  return chunk.inherited?.segments === id ? chunk.inherited.revisions : [{ start: chunk.start, end: chunk.end, id }];
}

/** A chunk whose rows are those of the earlier ones, in other segments. */
export function inheritRevisions(chunk: ChunkRecord, earlier: ChunkRecord[]): ChunkRecord {
  const revisions = earlier
    .flatMap(listRevisions)
    .flatMap(({ id, ...interval }) => intersect([interval], [chunk]).map((part) => ({ ...part, id })));
  return { ...chunk, inherited: { segments: hashSegments(chunk), revisions } };
}

/** For rows that changed though its recorded segments did not, since Druid had compacted the new ones already. */
export function withRevision(chunk: ChunkRecord, id: string): ChunkRecord {
  return {
    ...chunk,
    inherited: { segments: hashSegments(chunk), revisions: [{ start: chunk.start, end: chunk.end, id }] },
  };
}

export interface PendingRebuild {
  reason: string;
  deliveries: string[];
  /** The rebuild that will clear it. A later change unsets this, so that the chunk is rebuilt again. */
  run?: string;
  /** An operator asked for it; with `force`, even without files that are gone. */
  requested?: 'plain' | 'force';
}

/** The `coarsestLayout` of a chunk with `layout` that keeps the rows of `chunks`. */
export function findCoarsestLayout(chunks: ChunkRecord[], layout: Layout): Layout | undefined {
  const candidates = chunks.flatMap((chunk) =>
    chunk.segments.length > 0 ? { ...(chunk.coarsestLayout ?? chunk.layout), chunk: layout.chunk } : [],
  );
  const coarsest = candidates.reduce((a, b) => (isFiner(a, b) ? b : a), layout);
  return coarsest === layout ? undefined : coarsest;
}

export function mergeInputLayouts(chunks: ChunkRecord[]): InputLayout[] | undefined {
  const layouts = chunks.map(({ inputLayouts }) => inputLayouts).filter((some) => some !== undefined);
  return layouts.length > 0 ? layouts.flat() : undefined;
}

/** Whether a run has written the chunk, be it with no rows, or another writer has. */
export function isWritten({ segments, specHashes, isDropped }: ChunkRecord): boolean {
  return !isDropped && (segments.length > 0 || specHashes.length > 0);
}

/** The specs of the rows that it has. An uncertain chunk may have rows in compacted segments that it does not list yet. */
export function listStoredSpecHashes({ segments, origin, specHashes }: ChunkRecord): string[] {
  return segments.length > 0 || origin ? specHashes : [];
}

export function createChunk(datasource: string, { start, end }: Interval, layout: Layout): ChunkRecord {
  return { id: `${datasource}@${start}`, datasource, start, end, layout, segments: [], specHashes: [] };
}

/** Merging segments that are this large on average gains nothing, unless it sorts them. */
const LARGE_SEGMENT_BYTES = 200e6;

/** Whether a chunk has appended segments that could be merged, and how large they are. */
export function getFragmentation({ isFragmented, segments }: ChunkRecord): 'small' | 'large' | undefined {
  if (!isFragmented || segments.length < 2) return undefined;
  return sum(segments.map(({ bytes }) => bytes)) / segments.length < LARGE_SEGMENT_BYTES ? 'small' : 'large';
}

/** What decides whether a chunk that holds rows will ever be rewritten. The ledger has an index on it. */
export interface ChunkTag {
  layout: Layout;
  fragmentation: ReturnType<typeof getFragmentation>;
}

export function withPendingRebuild(chunk: ChunkRecord, { reason, deliveries, requested }: PendingRebuild): ChunkRecord {
  return {
    ...chunk,
    // A change of files may be the repair that a failed rebuild was waiting for.
    hold: isDiscrepancy(chunk.hold) ? chunk.hold : undefined,
    pendingRebuild: {
      reason,
      deliveries: unique([...(chunk.pendingRebuild?.deliveries ?? []), ...deliveries]),
      requested: requested ?? chunk.pendingRebuild?.requested,
    },
  };
}

/** The deliveries that wait for a rebuild of one of `chunks`. Neighbours often name the same hundred. */
export function listRebuildDeliveries(chunks: ChunkRecord[]): Set<string> {
  const ids = new Set<string>();
  for (const { pendingRebuild } of chunks) for (const id of pendingRebuild?.deliveries ?? []) ids.add(id);
  return ids;
}

/** Segments that Sluice replaced or dropped, and may delete once the grace period is over. */
export interface SupersededSegments extends Interval {
  id: string;
  datasource: string;
  segmentIds: string[];
  at: number;
  /** Why it could not be deleted when it was last looked at. */
  kept?: { at: number; message: string };
  /** No policy will delete it. It remains so that `erase` can tell Sluice's segments from others'. */
  isClosed?: true;
}
