// The rows that a table had before `startAt`. Tiers and retention apply to them only after `adopt`.
import type { ChunkRecord } from '../model/chunk.ts';
import { covers, getBoundingInterval, union, type Interval } from '../model/interval.ts';
import { filterVisibleSegments, type Segment } from '../model/segment.ts';
import { DAY } from '../model/time.ts';
import { deduplicateById, sum } from '../model/util.ts';
import type { Context } from '../runs/context.ts';
import { getWritableInterval, type Spec } from '../spec/spec.ts';

/** One call to Druid fetches the segments of at most this much of a table's history. */
export const AUDIT_RANGE_MS = 90 * DAY;

/** Empty for a table that may write at any time. */
export function getEarlierInterval(spec: Spec): Interval {
  return { start: 0, end: Math.max(0, getWritableInterval(spec).start) };
}

/** The visible segments in `range`, fetched from its end. After an empty batch, one call takes the rest. */
export async function listEarlierSegments({ druid }: Context, datasource: string, range: Interval): Promise<Segment[]> {
  const segments: Segment[][] = [];
  for (let { end } = range; end > range.start;) {
    const batch = {
      start: segments.at(-1)?.length === 0 ? range.start : Math.max(range.start, end - AUDIT_RANGE_MS),
      end,
    };
    segments.push(filterVisibleSegments(await druid.listUsedSegments(datasource, [batch]), [batch]));
    end = batch.start;
  }
  return deduplicateById(segments.flat());
}

export async function recordUnmanagedHistory(ctx: Context): Promise<void> {
  const { ledger, spec, table } = ctx;
  const range = getEarlierInterval(spec);
  const segments = (await listEarlierSegments(ctx, spec.datasource, range)).filter(({ end }) => end <= range.end);
  const chunks = segments.length > 0 ? await ledger.listChunks(spec.datasource, [range]) : [];
  const managed = union(chunks.filter(isAdopted));
  const unmanaged = segments.filter((segment) => !covers(managed, [segment]));
  table.unmanagedHistory = unmanaged[0] && {
    ...getBoundingInterval(unmanaged),
    segmentCount: unmanaged.length,
    bytes: sum(unmanaged.map(({ bytes }) => bytes)),
  };
}

function isAdopted({ origin, isDropped }: ChunkRecord): boolean {
  return origin?.kind === 'adopted' || isDropped === true;
}
