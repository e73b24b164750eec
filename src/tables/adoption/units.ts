// Divides the hours that `adopt` has yet to decide into the units that are compared, and finds the files of each.
import type { ChunkRecord } from '../../model/chunk.ts';
import { getPublishedIntervals, isAwaitingReadiness, isLoaded, isReady, type SourceFile } from '../../model/file.ts';
import type { Hold } from '../../model/hold.ts';
import { hasOverlap, intersect, overlap, subtract, union, type Interval } from '../../model/interval.ts';
import { getChunkSize, toLayout, type Layout } from '../../model/layout.ts';
import { listForeignIntervals, type Adoption } from '../../model/origin.ts';
import { getCoarser, splitIntoHours } from '../../model/time.ts';
import { findPartitionPoint } from '../../model/util.ts';
import { ChunkTargets } from '../../plan/chunk-targets.ts';
import type { Context } from '../../runs/context.ts';
import { countRowsByHour, createRollupHold, isOnBroker, isRolledUpAcross } from '../../runs/stored-hours.ts';
import { getVerifiedTime } from '../../runs/verified-time.ts';
import { getContributingPartitions, getExpectedInterval, getWritableInterval } from '../../spec/spec.ts';

export type AdoptedChunk = ChunkRecord & { adoption: Adoption };

/** An hour, or a whole chunk whose rows are too coarse for that. */
export interface Unit extends Interval {
  layout: Layout;
  /** The files that the other writer may have loaded there. */
  files: SourceFile[];
  /** Whether any of them is in its own source partition. If not, they have only late rows there. */
  hasOwnFile: boolean;
  /** `empty` has no rows, so its files load. `gone` has no files to be compared with. */
  kind: 'empty' | 'gone' | 'comparable';
  /** Why it cannot be compared. */
  obstacle?: string;
}

/** Undefined while the Broker, or a probe of the files, is awaited. A hold if not even `--force` can decide the chunk. */
export async function listUnits(
  ctx: Context,
  chunk: AdoptedChunk,
  comparedIds: Set<string>,
): Promise<Unit[] | Hold | undefined> {
  const { spec, table, config } = ctx;
  const { pendingIntervals, isForced } = chunk.adoption;
  if (!isForced && (await isAwaitingProbes(ctx, chunk))) return undefined;
  const isServable = await isOnBroker(ctx, chunk);
  const stored = isServable ? await countRowsByHour(ctx, chunk) : undefined;
  const verifiedTime = getVerifiedTime(ctx);
  if (!stored && isServable && verifiedTime < (chunk.origin?.at ?? 0) + config.tasks.loadTimeout) return undefined;
  if (stored && isRolledUpAcross(getWritableInterval(spec).start, chunk, stored)) return createRollupHold(chunk);

  const isWhole = stored?.isFloored ?? true;
  const dueLayout = new ChunkTargets({ spec, table, chunks: [chunk], rules: [], verifiedTime }).getRebuildLayout(chunk);
  const layout = toLayout(
    isWhole && spec.timeUnit !== 'all'
      ? { ...dueLayout, chunk: getChunkSize(chunk) ?? 'month', granularity: getCoarser(dueLayout.granularity, 'day') }
      : { ...dueLayout, chunk: spec.timeUnit, zone: 'UTC' },
  );
  let obstacle = stored ? undefined : 'the Broker does not serve it';
  if (isWhole && chunk.start < getWritableInterval(spec).start)
    obstacle ??= 'it begins before source.startAt, and its rows may be rolled up to days';
  const hoursWithRows = stored && !isWhole ? stored.hours : [chunk];
  const { files, filesByUnit, isMoved } = await createFileFilter(ctx, chunk, hoursWithRows, comparedIds);
  return (isWhole ? pendingIntervals : splitIntoHours(pendingIntervals)).map((interval) => {
    const own = filesByUnit(interval);
    const hasRows = hasOverlap(hoursWithRows, [interval]) || own.some((file) => hasPublishedRows(file, interval));
    const deleted = files.filter((file) => file.deletion && hasPublishedRows(file, interval));
    const isGone = own.length === 0 || !deleted.every(isMoved);
    const held =
      deleted.length > 0 ? 'the edit of source.path waits for confirm' : own.find(({ hold }) => hold)?.hold?.message;
    return {
      ...interval,
      layout,
      files: own,
      hasOwnFile: own.some((file) => spec.timeUnit === 'all' || overlap(file.sourcePartition, interval)),
      kind: !hasRows ? 'empty' : isGone ? 'gone' : 'comparable',
      obstacle: obstacle ?? held,
    };
  });
}

function hasPublishedRows(file: SourceFile, interval: Interval): boolean {
  return file.rowTimes
    ? hasOverlap(getPublishedIntervals(file), [interval])
    : isLoaded(file) && overlap(file.sourcePartition, interval);
}

function isEarlyEnough(
  { modifiedAt, seenAt }: SourceFile,
  { modifiedBy, seenBy, hasChanged, isForced }: Adoption,
): boolean {
  return (hasChanged && !isForced) || (modifiedAt <= modifiedBy && seenAt <= seenBy);
}

/** Only a probe shows in which hours a file has rows. */
async function isAwaitingProbes({ ledger, spec, table }: Context, chunk: AdoptedChunk): Promise<boolean> {
  if (spec.timeUnit === 'all') return false;
  const partitions = getContributingPartitions(spec, chunk);
  const held = table.blockReasons.flatMap(({ hold, intervals }) => (hold ? intervals : []));
  const files = await ledger.listOpen('files', spec.datasource);
  // They are ordered by the start of their source partition.
  const [first, end] = [partitions.start, partitions.end].map((time) =>
    findPartitionPoint(files, ({ sourcePartition }) => sourcePartition.start < time),
  );
  return files
    .slice(first, end)
    .some(
      (file) =>
        isReady(file) &&
        !file.hold &&
        (!file.rowTimes || file.rejects?.stored === false) &&
        (overlap(file.sourcePartition, chunk) || !hasOverlap(held, [file.sourcePartition])) &&
        isEarlyEnough(file, chunk.adoption),
    );
}

async function createFileFilter(
  ctx: Context,
  chunk: AdoptedChunk,
  hoursWithRows: Interval[],
  comparedIds: Set<string>,
): Promise<{
  files: SourceFile[];
  filesByUnit: (unit: Interval) => SourceFile[];
  isMoved: (file: SourceFile) => boolean;
}> {
  const { ledger, spec, strategy } = ctx;
  const inputs = await strategy.findChunkInputs(ctx, chunk, 'expected');
  const files = 'files' in inputs ? inputs.files : [];
  const partitions = union(files.map(({ sourcePartition }) => sourcePartition));
  const others = partitions.length > 0 ? await ledger.listChunks(spec.datasource, partitions) : [];
  const foreign = [
    ...subtract(
      others.flatMap((other) => (other.hold?.code === 'unexplained_segments' ? other : listForeignIntervals(other))),
      [chunk],
    ),
    ...intersect(hoursWithRows, listForeignIntervals(chunk)),
  ];
  // They may be copies of loaded files, which `confirm` decides.
  const moved = (await ledger.listOpen('partitions', spec.datasource)).filter(
    ({ pendingChanges }) => pendingChanges?.hold?.code === 'source_moved',
  );
  const isMoved = ({ sourcePartition }: SourceFile): boolean => hasOverlap([sourcePartition], moved);
  // The other writer did not load a file whose own rows it lacks, and so not its late ones either.
  const isUnloaded = ({ rowTimes, sourcePartition }: SourceFile): boolean => {
    const ownHours = intersect(rowTimes?.all ?? [sourcePartition], [sourcePartition]);
    return ownHours.length > 0 && !hasOverlap(ownHours, foreign);
  };
  const mayBeLoaded = (file: SourceFile): boolean =>
    isEarlyEnough(file, chunk.adoption) && !isUnloaded(file) && !(isAwaitingReadiness(file) && isMoved(file));
  const present = files.filter(({ deletion }) => !deletion);
  return {
    files,
    isMoved,
    filesByUnit: (unit) =>
      present.filter((file) => {
        const hasRows = hasOverlap(
          [...(file.rowTimes?.all ?? [getExpectedInterval(spec, file.sourcePartition)]), file.sourcePartition],
          [unit],
        );
        // A result covers each file that its comparison read, whatever has happened to that file's own hour since.
        return hasPublishedRows(file, unit) || (hasRows && (comparedIds.has(file.id) || mayBeLoaded(file)));
      }),
  };
}
