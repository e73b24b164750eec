import type { S3Object, SourceFile, Successor } from '../model/file.ts';
import { isAllTime } from '../model/interval.ts';
import { DAY, HOUR } from '../model/time.ts';
import { getMax, sum } from '../model/util.ts';
import type { SourceSpec } from '../spec/spec.ts';

/** No lifecycle rule can expire an object sooner. */
export const EARLIEST_EXPIRY_MS = DAY;
/** Files written within this time of each other, or of their partition's end, are one delivery and expire together. */
const DELIVERY_SPAN_MS = HOUR;
/** A merged file has fewer headers than its originals. */
const MIN_MERGED_SIZE_RATIO = 0.9;

/**
 * Returns a function that finds, for one of the `deleted` files of a partition, the `present` object that its rows may
 * have been merged into. `lastListedAt` bounds the deletion's time, since an old partition is listed only daily.
 */
export function createSuccessorFinder(
  { source }: SourceSpec,
  deleted: SourceFile[],
  present: S3Object[],
  { storeTime, lastListedAt = storeTime }: { storeTime: number; lastListedAt?: number },
): (file: SourceFile) => Successor | undefined {
  if (deleted.length === 0) return () => undefined;
  const newestFirst = present.toSorted((a, b) => b.modifiedAt - a.modifiedAt);
  const [newest] = newestFirst;
  const deletedBytes = sum(deleted.map(({ size }) => size));
  const lastModifiedAt = getMax(deleted.map(({ modifiedAt }) => modifiedAt));
  const mergedBySize =
    deleted.length > 1
      ? newestFirst.find(
          ({ size, modifiedAt }) => modifiedAt > lastModifiedAt && size >= deletedBytes * MIN_MERGED_SIZE_RATIO,
        )
      : undefined;
  const earliestDeletionAt = Math.max(Math.min(lastListedAt, storeTime), storeTime - DAY);
  return ({ modifiedAt, sourcePartition }) => {
    const isLate =
      newest &&
      newest.modifiedAt > Math.max(modifiedAt, isAllTime(sourcePartition) ? 0 : sourcePartition.end) + DELIVERY_SPAN_MS;
    const successor = isLate ? newest : mergedBySize;
    if (!successor) return undefined;
    // A late file outlives its neighbours under any lifecycle rule, and a standing `overwrite` must not remove their rows.
    const mayBeLifecycle = !isLate || successor.modifiedAt <= earliestDeletionAt - EARLIEST_EXPIRY_MS;
    return { key: successor.key, decidedBy: mayBeLifecycle && source.writes === 'overwrite' ? 'rebuild' : 'writes' };
  };
}
