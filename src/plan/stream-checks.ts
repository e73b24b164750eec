// The data-loss rules for replacing a stream's rows with those of files.
import type { Supervisor } from '../druid/druid.ts';
import type { ChunkRecord } from '../model/chunk.ts';
import type { SourceFile } from '../model/file.ts';
import { computeHash } from '../model/hash.ts';
import { describeIntervals, hasOverlap, includes, subtract, type Interval } from '../model/interval.ts';
import { isPlanAccepted } from '../model/table.ts';
import { getBucket, isNested, PERIODS, type Granularity } from '../model/time.ts';
import { formatCount, getMin, groupBy, sum } from '../model/util.ts';
import type { Spec } from '../spec/spec.ts';
import type { PlanBuilder } from './plan-builder.ts';
import type { RebuildBlock } from './rebuild-checks.ts';

/** Source rows by the start of their hour. */
export type HourCounts = [hour: number, rowCount: number][];

/** Sizes that divide an hour, and that a spec has no name for. */
const SUB_HOUR_SIZE = /^(SECOND|\w*MINUTE|PT(1|5|10|15|30)[MS])$/i;

/** A lock on a larger segment would also block the hours in it that are due. */
export function findSegmentMismatch({ freshLayout: { chunk } }: Spec, supervisors: Supervisor[]): string | undefined {
  const fits = (size: string): boolean => {
    const name = Object.entries(PERIODS).find((entry) => entry.includes(size.toLowerCase()) || entry[1] === size)?.[0];
    if (chunk !== 'hour' && /^((SIX|EIGHT)_HOUR|PT[68]H)$/i.test(size)) return true;
    return SUB_HOUR_SIZE.test(size) || (name !== undefined && isNested(name as Granularity, chunk));
  };
  const { id, segmentGranularity } = supervisors.find((one) => !fits(one.segmentGranularity ?? 'SECOND')) ?? {};
  return id && `The supervisor ${id} has segmentGranularity ${segmentGranularity}, which does not fit ${chunk} chunks.`;
}

export function sumCountsIn(counts: HourCounts, interval: Interval): number {
  return sum(counts.map(([hour, rowCount]) => (includes(interval, hour) ? rowCount : 0)));
}

/** What the probes of `files` have counted. Each probe counts once, for all its files. */
export function listProbedCounts(files: SourceFile[]): HourCounts {
  return groupBy(files, ({ rowTimes }) => rowTimes?.probe?.runId).flatMap(
    ([file]) => file.rowTimes?.probe?.hourCounts ?? [],
  );
}

/** The files whose probe has no counts by hour, or has counted a file that is no longer among them. */
export function filterUncountedFiles(files: SourceFile[]): SourceFile[] {
  return groupBy(files, ({ rowTimes }) => rowTimes?.probe?.runId).flatMap((group) => {
    const { hourCounts, fileCount } = group[0].rowTimes?.probe ?? {};
    return hourCounts && fileCount === group.length ? [] : group;
  });
}

/** Late rows from other hours do not count as an hour's files. */
export function checkHoursDelivered(
  chunk: ChunkRecord,
  files: SourceFile[],
  served: HourCounts,
): RebuildBlock | undefined {
  const hours = served.map(([hour]) => getBucket(hour, 'hour'));
  const partitions = files.map(({ sourcePartition }) => sourcePartition);
  const overdue = hasOverlap(partitions, [chunk]) ? subtract(hours, partitions) : [chunk];
  if (overdue.length === 0 || chunk.segments.length === 0) return undefined;
  return { hold: 'hour_overdue', message: "Its files are overdue, so it keeps the stream's rows." };
}

export function checkShrink(
  { view: { spec, table } }: PlanBuilder,
  chunk: ChunkRecord,
  files: SourceFile[],
  served: HourCounts,
): RebuildBlock | undefined {
  const maxShrink = getMin(spec.sources.map(({ source }) => source.maxShrink));
  const probed = listProbedCounts(files);
  // Rows that are rolled up to days cannot be compared hour by hour.
  const units = served.every(([hour]) => hour === getBucket(hour, 'day').start)
    ? [chunk]
    : served.map(([hour]) => getBucket(hour, 'hour'));
  const unit = units.find((one) => sumCountsIn(probed, one) < sumCountsIn(served, one) * (1 - maxShrink));
  const planHash = computeHash([spec.datasource, chunk.start, files.map(({ id }) => id).sort()]);
  if (!unit || isPlanAccepted(table, planHash)) return undefined;
  const message = `The files of ${describeIntervals([unit])} have ${formatCount(sumCountsIn(probed, unit), 'row')}, and the table has ${sumCountsIn(served, unit)}, which is beyond source.maxShrink (${maxShrink}).`;
  return { hold: 'hour_shrank', message, planHash };
}
