// A rebuild of a year has thousands of chunks and files, too many to compare each with each.
import type { ChunkRecord } from '../model/chunk.ts';
import { isReplacement, type SourceFile } from '../model/file.ts';
import { getBoundingInterval, type Interval } from '../model/interval.ts';
import { DAY } from '../model/time.ts';
import { unique } from '../model/util.ts';
import { getContributingPartitions, getExpectedInterval, type Spec } from '../spec/spec.ts';

const MAX_INDEXED_DAYS = 100;

/** Undefined if there are too many. */
function listDays({ start, end }: Interval): number[] | undefined {
  const [first, last] = [Math.floor(start / DAY), Math.floor((end - 1) / DAY)];
  return last - first < MAX_INDEXED_DAYS
    ? Array.from({ length: last - first + 1 }, (_, day) => first + day)
    : undefined;
}

/** Returns a function that gives at least the files which may have rows in a chunk, in their order in `files`. */
export function createFileIndex(spec: Spec, files: SourceFile[]): (chunk: ChunkRecord) => SourceFile[] {
  /** By day, and for replacements by delivery. A file that spans too many days is under undefined. */
  const indexes = new Map<number | string | undefined, number[]>();
  for (const [index, file] of files.entries()) {
    const span = getBoundingInterval([getExpectedInterval(spec, file.sourcePartition), ...(file.rowTimes?.all ?? [])]);
    for (const key of [...(listDays(span) ?? [undefined]), ...(isReplacement(file) ? [file.delivery] : [])])
      indexes.getOrInsert(key, []).push(index);
  }
  return (chunk) => {
    const days = listDays(chunk.origin ? getContributingPartitions(spec, chunk) : chunk);
    if (!days) return files;
    const keys = [undefined, ...days, ...(chunk.pendingRebuild?.deliveries ?? [])];
    return unique(keys.flatMap((key) => indexes.get(key) ?? []))
      .sort((a, b) => a - b)
      .map((index) => files[index] as SourceFile);
  };
}
