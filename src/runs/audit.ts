import { Changes } from '../ledger/changes.ts';
import {
  createChunk,
  findCoarsestLayout,
  inheritRevisions,
  listStoredSpecHashes,
  mergeInputLayouts,
  withPendingRebuild,
  type ChunkRecord,
} from '../model/chunk.ts';
import { isDiscrepancy, type Hold } from '../model/hold.ts';
import {
  covers,
  getBoundingInterval,
  groupOverlappingIntervals,
  hasOverlap,
  subtract,
  union,
  type Interval,
} from '../model/interval.ts';
import { getChunkSize, mergeLayouts, toLayout } from '../model/layout.ts';
import { evaluateLoadRules } from '../model/load-rules.ts';
import { hasForeignRows, mergeOrigins } from '../model/origin.ts';
import { isWriting } from '../model/run.ts';
import { filterVisibleSegments, subtractSegments, type Segment } from '../model/segment.ts';
import { alignInterval, type ChunkSize } from '../model/time.ts';
import { getMax, isEqual, unique } from '../model/util.ts';
import { hashFileSelection, type Spec } from '../spec/spec.ts';
import type { Context } from './context.ts';
import { getDruidTime, getVerifiedTime } from './verified-time.ts';

/** Chunk records and visible segments that overlap each other. */
interface Region extends Interval {
  records: ChunkRecord[];
  segments: Segment[];
}

export interface AuditOptions {
  /** The run that is about to write here. The chunks of other runs are left alone, since theirs are in flux. */
  run?: string;
  /** An operator's word on segments that the ledger cannot explain. */
  accept?: 'adopted' | 'foreign';
}

export interface Audit {
  changes: Changes;
  /** The used segments, hidden ones included. */
  used: Segment[];
  /** Some of it was left out, because another run is writing there. */
  isLocked: boolean;
  /** The records that stand for the regions accepted. */
  accepted: { chunk: ChunkRecord; differsSince: number; filesListedAt: number; unexplained: boolean }[];
}

/** Compares Druid's segments with the ledger's, and says how the ledger must change. The caller commits. */
export async function compareSegments(
  ctx: Context,
  intervals: Interval[],
  { run, accept }: AuditOptions = {},
): Promise<Audit> {
  const { used, records } = await loadEnclosingState(ctx, intervals);
  const rules = await ctx.getLoadRules();
  const now = getDruidTime(ctx);
  const writingRuns = (await ctx.ledger.listOpen('runs', ctx.spec.datasource)).filter(
    (other) => isWriting(other) && other.id !== run,
  );
  const locked = writingRuns.flatMap((other) => other.lockedIntervals);
  const result: Audit = { changes: new Changes(), used, isLocked: false, accepted: [] };

  for (const region of groupIntoRegions(records, filterVisibleSegments(used), ctx.spec.timeUnit)) {
    if (hasOverlap([region], locked)) {
      result.isLocked ||= hasOverlap([region], intervals);
      continue;
    }
    const known = region.records.flatMap((record) => record.segments);
    const [unexpected, missing] = [subtractSegments(region.segments, known), subtractSegments(known, region.segments)];
    const own = region.records.filter((record) => !isPlaceholder(record));
    let next: ChunkRecord[];
    if (unexpected.length + missing.length === 0) {
      next = own.map((record) => (isDiscrepancy(record.hold) ? clearDiscrepancy(record) : record));
    } else if (evaluateLoadRules(rules, region, getVerifiedTime(ctx)) === 'dropped') {
      next =
        region.segments.length > 0
          ? region.records
          : own.map((record) => ({ ...clearDiscrepancy(record), segments: [], isDropped: true }));
    } else if (isCompaction(region, unexpected, missing)) {
      const at = getMax(unexpected.map((segment) => Date.parse(segment.version)));
      const merged = inheritRevisions(mergeRegion(ctx, region, own), own);
      next = [
        {
          ...merged,
          isFragmented: undefined,
          origin:
            merged.origin && hasForeignRows(merged)
              ? {
                  ...merged.origin,
                  unproven: [{ start: merged.start, end: merged.end, until: Math.max(at, merged.origin.at) }],
                }
              : { kind: 'uncertain', at },
        },
      ];
    } else if (
      ctx.strategy.otherWriter &&
      region.end > ctx.spec.startAt &&
      (missing.length === 0 || own.every(isAwaitingReplacement))
    ) {
      if (region.records.length === 0) suspendRetention(ctx, region);
      const merged = { ...mergeRegion(ctx, region, own), adoption: undefined, isDropped: undefined };
      const pendingRebuild = { reason: 'a stream has written it', deliveries: [] };
      next = [withPendingRebuild({ ...merged, origin: { kind: 'foreign', at: now } }, pendingRebuild)];
    } else if (accept) {
      const merged = mergeRegion(ctx, region, own);
      const chunk =
        unexpected.length > 0
          ? { ...merged, origin: { kind: accept, at: now }, adoption: undefined, isDropped: undefined }
          : merged;
      const differsSince = region.records.find((record) => record.differsSince)?.differsSince ?? now;
      const filesListedAt = region.records.map((record) => getFilesListedAt(record, ctx.spec)).find(Boolean) ?? now;
      result.accepted.push({ chunk, differsSince, filesListedAt, unexplained: unexpected.length > 0 });
      next = [chunk];
    } else {
      if (region.records.length === 0) suspendRetention(ctx, region);
      next = holdRegion(ctx, region, unexpected.length > 0 ? UNEXPLAINED : MISSING, now);
      const examples = { unexpected: unexpected[0]?.id, missing: missing[0]?.id };
      if (!isEqual(next, region.records)) ctx.log.debug(examples, "segments differ from the ledger's");
    }
    if (!isEqual(next, region.records)) result.changes.remove('chunks', region.records).putAll('chunks', next);
  }
  return result;
}

export function getFilesListedAt({ filesListed }: ChunkRecord, spec: Spec): number | undefined {
  return filesListed?.selectionHash === hashFileSelection(spec) ? filesListed.at : undefined;
}

const UNEXPLAINED: Hold = {
  code: 'unexplained_segments',
  message:
    'Druid has segments that the ledger does not know: another writer, data from before Sluice, or a lost ledger.',
};
const MISSING: Hold = { code: 'segments_missing', message: 'Segments that Sluice wrote were removed by someone else.' };

/** Widens the intervals until no segment or record reaches out of them. */
async function loadEnclosingState(
  ctx: Context,
  intervals: Interval[],
): Promise<{ used: Segment[]; records: ChunkRecord[] }> {
  const used = await ctx.druid.listUsedSegments(ctx.spec.datasource, intervals);
  const records = await ctx.ledger.listChunks(ctx.spec.datasource, intervals);
  const reach = [...used.filter((segment) => !segment.tombstone), ...records];
  return covers(intervals, reach) ? { used, records } : loadEnclosingState(ctx, union([...intervals, ...reach]));
}

function groupIntoRegions(records: ChunkRecord[], segments: Segment[], unit: ChunkSize): Region[] {
  const items = [
    ...records.map((record) => ({ ...record, record })),
    ...segments.map((segment) => ({ ...alignInterval(segment, unit), segment })),
  ];
  return groupOverlappingIntervals(items).map((cluster) => ({
    ...getBoundingInterval(cluster),
    records: cluster.flatMap((item) => ('record' in item ? item.record : [])),
    segments: cluster.flatMap((item) => ('segment' in item ? item.segment : [])),
  }));
}

/** Stands for hours that have only segments of unknown origin. */
function isPlaceholder(record: ChunkRecord): boolean {
  return record.origin?.kind === 'foreign' && record.segments.length === 0 && isDiscrepancy(record.hold);
}

function isAwaitingReplacement({ origin, pendingRebuild }: ChunkRecord): boolean {
  return origin?.kind === 'foreign' && pendingRebuild !== undefined;
}

function isCompaction({ records }: Region, unexpected: Segment[], missing: Segment[]): boolean {
  const explainedSoFar = records.length > 0 && !records.some((record) => isDiscrepancy(record.hold));
  return (
    explainedSoFar &&
    unexpected.length > 0 &&
    unexpected.every((segment) => segment.compacted) &&
    missing.every((segment) => hasOverlap([segment], unexpected))
  );
}

function clearDiscrepancy(record: ChunkRecord): ChunkRecord {
  return { ...record, hold: undefined, differsSince: undefined, filesListed: undefined };
}

function holdRegion(ctx: Context, region: Region, hold: Hold, now: number): ChunkRecord[] {
  const placeholders = subtract([region], region.records).map((gap): ChunkRecord => ({
    ...createChunk(ctx.spec.datasource, gap, ctx.spec.freshLayout),
    origin: { kind: 'foreign', at: now },
  }));
  return [...region.records, ...placeholders]
    .sort((a, b) => a.start - b.start)
    .map((record) => ({ ...record, hold, differsSince: record.differsSince ?? now }));
}

/** One record for the whole region, with the segments that are there now. */
function mergeRegion({ spec }: Context, region: Region, own: ChunkRecord[]): ChunkRecord {
  const [first] = own;
  if (first?.start === region.start && first.end === region.end)
    return {
      ...clearDiscrepancy(first),
      segments: region.segments,
      pendingRebuild: first.pendingRebuild && { ...first.pendingRebuild, run: undefined },
    };
  const pendingRebuild = own.flatMap((record) => record.pendingRebuild ?? []);
  const merged = createChunk(
    spec.datasource,
    region,
    toLayout({
      // The finest detail of any, so that a rebuild that would coarsen it is noticed.
      ...own.map(({ layout }) => layout).reduce(mergeLayouts, first?.layout ?? spec.freshLayout),
      zone: 'UTC',
      chunk: getChunkSize(region) ?? 'hour',
    }),
  );
  return {
    ...merged,
    coarsestLayout: findCoarsestLayout(own, merged.layout),
    segments: region.segments,
    specHashes: unique(own.flatMap(listStoredSpecHashes)),
    inputLayouts: mergeInputLayouts(own),
    ...mergeOrigins(own, region),
    isRenamePending: own.some(({ isRenamePending }) => isRenamePending) || undefined,
    pendingRebuild: pendingRebuild[0] && {
      ...pendingRebuild[0],
      run: undefined,
      deliveries: unique(pendingRebuild.flatMap(({ deliveries }) => deliveries)),
    },
  };
}

/** A new table's `retention.drop` is in force at once. That must not extend to rows which the table had before. */
function suspendRetention(ctx: Context, { end }: Region): void {
  const { table } = ctx;
  const isExpired = end + (table.lifecyclePolicy.dropAfterMs ?? Infinity) <= getVerifiedTime(ctx);
  if (isExpired && table.lastQueryableAt === undefined)
    table.lifecyclePolicy = { ...table.lifecyclePolicy, dropAfterMs: undefined };
}
