import type { SourceFile } from '../model/file.ts';
import { contains } from '../model/interval.ts';
import { DAY, getBucket } from '../model/time.ts';
import { groupBy, sum, type NonEmpty } from '../model/util.ts';
import { getSourceSpec } from '../spec/spec.ts';
import type { PlanBuilder } from './plan-builder.ts';
import type { TableView } from './view.ts';

/** A backfill goes day by day, unless a block of days is so small that starting the tasks would take longer than the work. */
const SMALL_BLOCK_BYTES = 64e6;
/** The Overlord takes no task while it frees a task's locks, one for each hour. For a week's, that lasts seconds. */
export const BLOCK_MS = 4 * DAY;
/**
 * Fewer source partitions than this get a task each. A task does not say which file a row came from, so a correction
 * to a file that was read with other hours must rebuild them all.
 */
export const MIN_COALESCED_PARTITIONS = 4;

/** Splits a task's candidates into small blocks of a backfill, and days of anything else. */
export function splitIntoBlocks<T>(
  builder: PlanBuilder,
  items: T[],
  describeItem: (item: T) => { start: number; files: SourceFile[] },
): NonEmpty<T>[] {
  return groupBy(items, (item) => Math.floor(describeItem(item).start / BLOCK_MS)).flatMap((block) =>
    isSmallBackfill(builder, [...new Set(block.flatMap((item) => describeItem(item).files))])
      ? [block]
      : groupBy(block, (item) => getBucket(describeItem(item).start, 'day').start),
  );
}

function isSmallBackfill(builder: PlanBuilder, files: SourceFile[]): boolean {
  const isSmall = files.length > 0 && sum(files.map(({ size }) => size)) <= SMALL_BLOCK_BYTES;
  return isSmall && builder.getPriorityClass(builder.listOpenDeliveries(files)) === 'backfill';
}

/** Daily chunks have a lock each, so a month of them can be a block. */
function hasMonthBlocks({ spec, limits }: TableView): boolean {
  return spec.freshLayout.chunk === 'day' && limits.hasSystemFields === true;
}

export function getAppendBlockKey(view: TableView, time: number): number {
  return hasMonthBlocks(view) ? getBucket(time, 'month').start : Math.floor(time / BLOCK_MS);
}

/** A block is a month only if its statement can check that each row is of its file's day, which bounds a correction. */
export function splitAppendsIntoBlocks<T extends { file: SourceFile }>(
  builder: PlanBuilder,
  appends: T[],
): NonEmpty<T>[] {
  const { view } = builder;
  const isBoundable = ({ key, source, sourcePartition, rowTimes, inspection }: SourceFile): boolean => {
    const day = getSourceSpec(view.spec, source?.name).template.parseUtcDay(key);
    return !rowTimes && !inspection?.stagedCopy && day !== undefined && contains(day, sourcePartition);
  };
  return groupBy(appends, ({ file }) => getAppendBlockKey(view, file.sourcePartition.start)).flatMap((block) => {
    const files = block.map(({ file }) => file);
    return hasMonthBlocks(view) && files.every(isBoundable) && isSmallBackfill(builder, files)
      ? [block]
      : splitIntoBlocks(builder, block, ({ file }) => describeFile(file));
  });
}

export function describeFile(file: SourceFile): { start: number; files: SourceFile[] } {
  return { start: file.sourcePartition.start, files: [file] };
}
