import { groupOverlappingIntervals, covers, intersect, overlap, type Interval } from './interval.ts';

export interface Segment extends Interval {
  id: string;
  version: string;
  partition: number;
  bytes: number;
  tombstone?: true;
  /** Written by one of Druid's own compactions. */
  compacted?: true;
  /** Added to its version by an append, so no REPLACE wrote it. */
  appended?: true;
}

/**
 * The segments that hold rows and are not hidden by newer versions. If `used` is only what overlaps some intervals,
 * they must be given: a larger segment may be hidden elsewhere by segments that are not among them.
 */
export function filterVisibleSegments(used: Segment[], within?: Interval[]): Segment[] {
  return groupOverlappingIntervals(used).flatMap((cluster) =>
    cluster.filter((segment) => {
      const newer = cluster.filter((other) => other.version > segment.version);
      return !segment.tombstone && !covers(newer, within ? intersect([segment], within) : [segment]);
    }),
  );
}

export function subtractSegments(segments: Segment[], others: Segment[]): Segment[] {
  const ids = new Set(others.map((segment) => segment.id));
  return segments.filter((segment) => !ids.has(segment.id));
}

export function filterSegmentsIn(segments: Segment[], intervals: Interval[]): Segment[] {
  return segments.filter((segment) => intervals.some((interval) => overlap(segment, interval)));
}

export function intersectSegments(segments: Segment[], others: Segment[]): Segment[] {
  return subtractSegments(segments, subtractSegments(segments, others));
}

export function listSegmentIds(segments: Segment[]): string[] {
  return segments.map(({ id }) => id);
}
