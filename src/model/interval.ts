import { findPartitionPoint } from './util.ts';

/** Epoch milliseconds: `start` is inside, `end` is not. */
export interface Interval {
  start: number;
  end: number;
}

/** The one chunk of a snapshot. It stands for Druid's "eternity", whose years JavaScript cannot read. */
export const ALL_TIME: Interval = { start: Date.UTC(1000, 0), end: Date.UTC(9000, 0) };
const ETERNITY = '-146136543-09-08T08:23:32.096Z/146140482-04-24T15:36:27.903Z';

export function isAllTime(interval: Interval): boolean {
  return contains(interval, ALL_TIME);
}

export function formatDruidInterval(interval: Interval): string {
  return isAllTime(interval) ? ETERNITY : formatInterval(interval);
}

export function overlap(a: Interval, b: Interval): boolean {
  return a.start < b.end && b.start < a.end;
}

export function contains(outer: Interval, inner: Interval): boolean {
  return outer.start <= inner.start && inner.end <= outer.end;
}

export function includes(interval: Interval, time: number): boolean {
  return interval.start <= time && time < interval.end;
}

export function hasOverlap(a: Interval[], b: Interval[]): boolean {
  return a.some((left) => b.some((right) => overlap(left, right)));
}

/** Returns a function that lists the items which overlap an interval, by their start. */
export function createIntervalIndex<T extends Interval>(items: T[]): (interval: Interval) => T[] {
  const sorted = items.toSorted((a, b) => a.start - b.start);
  let maxEnd = -Infinity;
  const maxEnds = sorted.map(({ end }) => (maxEnd = Math.max(maxEnd, end)));
  return (interval) =>
    sorted
      .slice(
        findPartitionPoint(maxEnds, (end) => end <= interval.start),
        findPartitionPoint(sorted, ({ start }) => start < interval.end),
      )
      .filter((item) => overlap(item, interval));
}

/** The same times as sorted intervals that neither overlap nor touch. */
export function union(intervals: Interval[]): Interval[] {
  const merged: Interval[] = [];
  for (const { start, end } of intervals.toSorted((a, b) => a.start - b.start)) {
    const last = merged.at(-1);
    if (last && start <= last.end) last.end = Math.max(last.end, end);
    else if (start < end) merged.push({ start, end });
  }
  return merged;
}

export function intersect(a: Interval[], b: Interval[]): Interval[] {
  const [left, right] = [union(a), union(b)];
  const common: Interval[] = [];
  for (let [i, j] = [0, 0], [x, y] = [left[0], right[0]]; x && y; [x, y] = [left[i], right[j]]) {
    const [start, end] = [Math.max(x.start, y.start), Math.min(x.end, y.end)];
    if (start < end) common.push({ start, end });
    if (x.end < y.end) i++;
    else j++;
  }
  return common;
}

export function subtract(from: Interval[], holes: Interval[]): Interval[] {
  const sorted = union(holes);
  const gaps = [...sorted, { start: Infinity }].map(({ start }, index) => ({
    start: sorted[index - 1]?.end ?? -Infinity,
    end: start,
  }));
  return intersect(from, gaps);
}

export function covers(outer: Interval[], inner: Interval[]): boolean {
  return subtract(inner, outer).length === 0;
}

/** The smallest interval around all of them; empty for none. */
export function getBoundingInterval(intervals: Interval[]): Interval {
  let [start, end] = [Infinity, -Infinity];
  for (const interval of intervals) {
    if (interval.start >= interval.end) continue;
    start = Math.min(start, interval.start);
    end = Math.max(end, interval.end);
  }
  return start < end ? { start, end } : { start: 0, end: 0 };
}

export function formatInterval({ start, end }: Interval): string {
  return `${new Date(start).toISOString()}/${new Date(end).toISOString()}`;
}

export function parseInterval(text: string): Interval {
  const [start = NaN, end = NaN] = text.split('/').map(Date.parse);
  return { start: Number.isNaN(start) ? ALL_TIME.start : start, end: Number.isNaN(end) ? ALL_TIME.end : end };
}

/** A short form for people: `2026-12-01T10:00Z/2026-12-01T12:00Z`. */
export function describeIntervals(intervals: Interval[]): string {
  if (intervals.some(isAllTime)) return 'the whole table';
  const texts = union(intervals).map((interval) => formatInterval(interval).replaceAll(':00.000Z', 'Z'));
  return texts.length > 3 ? `${texts.slice(0, 3).join(', ')} and ${texts.length - 3} more` : texts.join(', ');
}

/** Groups the items that overlap, directly or through others. */
export function groupOverlappingIntervals<T extends Interval>(items: T[]): T[][] {
  const groups: T[][] = [];
  let end = -Infinity;
  for (const item of items.toSorted((a, b) => a.start - b.start)) {
    if (item.start < end) groups.at(-1)?.push(item);
    else groups.push([item]);
    end = Math.max(end, item.end);
  }
  return groups;
}
