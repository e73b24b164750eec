// A backfill and `adopt` go newest first, so a pass need not look at their older records until their turn is near.
import { listRebuildDeliveries, type ChunkRecord } from '../model/chunk.ts';
import type { Delivery } from '../model/delivery.ts';
import { isReady, type SourceFile } from '../model/file.ts';
import { createIntervalIndex, getBoundingInterval, union, type Interval } from '../model/interval.ts';
import { DAY, getBucket } from '../model/time.ts';
import { getContributingPartitions, type Spec } from '../spec/spec.ts';
import { BLOCK_MS } from './blocks.ts';
import { HORIZON_DAYS } from './horizon.ts';

/** The records that a view leaves out. A file's delivery is left out with it. */
export interface Backlog {
  /** Without the files that wait for `adopt`. */
  fileCount: number;
  /** Bounds the source partitions of all the files. */
  interval: Interval;
  /** The hours that `adopt` has yet to compare. */
  unadoptedIntervals: Interval[];
}

interface OpenWork {
  /** Oldest source partition first. */
  files: SourceFile[];
  deliveries: Delivery[];
  chunks: ChunkRecord[];
  backlog?: Backlog;
}

/** It has nothing to report, and no task has failed on it. */
function isUneventful(file: SourceFile): boolean {
  return isReady(file) && !(file.hold ?? file.diagnosis ?? file.rejects);
}

/** It is open only because its comparison has not started. */
function isAwaitingAdoption({ adoption, hold, pendingRebuild, isRenamePending }: ChunkRecord): boolean {
  return adoption?.differences.length === 0 && !(adoption.runId ?? hold ?? pendingRebuild ?? isRenamePending);
}

/** At most the start of the block in which the waiting files before `before` fill the planner's horizon. */
function findCutoff(files: SourceFile[], before: number, isWaiting: (file: SourceFile) => boolean): number {
  const days = new Set<number>();
  const last = files.findLast((file) => {
    const { start } = file.sourcePartition;
    return start < before && isWaiting(file) && days.add(Math.floor(start / DAY)).size > HORIZON_DAYS;
  });
  if (!last) return -Infinity;
  const { start } = last.sourcePartition;
  return Math.min(getBucket(start, 'month').start, Math.floor(start / BLOCK_MS) * BLOCK_MS);
}

export function splitBacklog(spec: Spec, work: OpenWork): OpenWork {
  const { files, deliveries, chunks } = work;
  const active = chunks.filter((chunk) => !isAwaitingAdoption(chunk));
  const unadopted = chunks.filter(isAwaitingAdoption);
  const listUnadopted = createIntervalIndex(union(unadopted));
  const isUnadopted = ({ sourcePartition }: SourceFile): boolean =>
    unadopted.length > 0 && listUnadopted(sourcePartition).length > 0;
  // An inspected file may be in a run, or have a result to act on, unless it was probed for `adopt`.
  const isWaiting = (file: SourceFile): boolean =>
    isUneventful(file) && (file.rowTimes ? isUnadopted(file) : !file.inspection);
  // The files of an active chunk may all be blocked, and its rebuild must see each of them.
  const needed = active.length > 0 ? getContributingPartitions(spec, getBoundingInterval(active)) : undefined;
  const cutoff = findCutoff(files, needed?.start ?? Infinity, isWaiting);
  if (cutoff === -Infinity) return work;
  const urgent = deliveries.filter(({ priorityClass }) => priorityClass !== 'backfill');
  const urgentIds = new Set<string | undefined>(urgent.map(({ id }) => id));
  const kept: SourceFile[] = [];
  const interval = { start: Infinity, end: -Infinity };
  let fileCount = 0;
  for (const file of files) {
    const { start, end } = file.sourcePartition;
    // A rebuild would add a file with later rows to the view, without the chunks that its other rows go to.
    const isRecent = end > cutoff || (file.rowTimes?.all.at(-1)?.end ?? end) > cutoff;
    if (isRecent || !isWaiting(file) || urgentIds.has(file.delivery)) kept.push(file);
    else {
      [interval.start, interval.end] = [Math.min(interval.start, start), Math.max(interval.end, end)];
      if (!file.rowTimes && !isUnadopted(file)) fileCount++;
    }
  }
  if (kept.length === files.length) return work;
  const keptIds = new Set([...kept.map(({ delivery }) => delivery), ...listRebuildDeliveries(active)]);
  const unadoptedIntervals = union(
    unadopted.flatMap(({ end, adoption }) => (end <= cutoff && adoption?.pendingIntervals) || []),
  );
  return {
    files: kept,
    deliveries: deliveries.filter(({ id, sourcePartition }) => sourcePartition.end > cutoff || keptIds.has(id)),
    chunks: chunks.filter(({ end }) => end > cutoff),
    backlog: { fileCount, interval, unadoptedIntervals },
  };
}
