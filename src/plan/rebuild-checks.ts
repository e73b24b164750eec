// The data-loss rules for replacing a chunk's rows. Each table type combines those that apply to it.
import type { ChunkRecord } from '../model/chunk.ts';
import { getPublishedIntervals, isAwaitingReadiness, isLoaded, isReplacement, type SourceFile } from '../model/file.ts';
import { isFailure, type BlockReason, type Hold } from '../model/hold.ts';
import { describeIntervals, hasOverlap, intersect, subtract } from '../model/interval.ts';
import { hasForeignRows } from '../model/origin.ts';
import type { PartitionRecord } from '../model/partition.ts';
import { formatCount } from '../model/util.ts';
import { hashPathEdit } from '../sources/path-edit.ts';
import { LONG_WAIT_PERIODS } from '../sources/readiness.ts';
import { getSourceSpec, getWritableInterval, type Spec } from '../spec/spec.ts';
import { needsProbe, type PlanBuilder } from './plan-builder.ts';

export type RebuildBlock = Omit<BlockReason, 'deliveries' | 'intervals'> & Partial<Pick<BlockReason, 'intervals'>>;

export function toRebuildBlock({ code, ...details }: Hold): RebuildBlock {
  return { hold: code, ...details };
}

/** Rows that Sluice did not write are replaced only on request. Those before `startAt` are never replaced. */
export function checkChunkOrigin(spec: Spec, chunk: ChunkRecord): RebuildBlock | undefined {
  if (!hasForeignRows(chunk, getWritableInterval(spec)) || chunk.pendingRebuild?.requested) return undefined;
  const message = `It must be rebuilt (${chunk.pendingRebuild?.reason}), but it holds rows that Sluice did not write.`;
  return { hold: 'adopted_chunk', message };
}

/** Hours that were adopted without files would be emptied, unless they have got some since. A late row is no such file. */
export function checkAdoptedHours(chunk: ChunkRecord, files: SourceFile[]): RebuildBlock | undefined {
  const lost = subtract(
    chunk.origin?.intervalsWithoutFiles ?? [],
    files.flatMap(({ rowTimes, sourcePartition }) => intersect(rowTimes?.all ?? [], [sourcePartition])),
  );
  if (lost.length === 0 || !checkEmptyRebuild(chunk)) return undefined;
  return {
    hold: 'sources_gone',
    message: `It holds rows of ${describeIntervals(lost)}, but no file in S3 is for that time, so a rebuild would remove them.`,
  };
}

/** For a chunk whose rebuild would read nothing. */
export function checkEmptyRebuild({ segments, pendingRebuild }: ChunkRecord): RebuildBlock | undefined {
  if (segments.length === 0 || pendingRebuild?.requested === 'force') return undefined;
  return {
    hold: 'sources_gone',
    message: 'It holds rows, but no file in S3 has any for it, so a rebuild would empty it.',
  };
}

/** Each file that has rows in the chunk must exist and be readable. */
export function checkFilesExist(
  builder: PlanBuilder,
  chunk: ChunkRecord,
  files: SourceFile[],
): RebuildBlock | undefined {
  const hasPublishedRows = (file: SourceFile): boolean =>
    isReplacement(file) || isLoaded(file) || hasOverlap(getPublishedIntervals(file), [chunk]);
  // The ledger does not know which files a chunk with an `origin` has.
  const mayHaveBeenLoaded = (file: SourceFile): boolean =>
    hasPublishedRows(file) || (chunk.origin !== undefined && !isUnloadable(file));
  const isForced = chunk.pendingRebuild?.requested === 'force';
  // A file under an earlier source.path is not gone while `confirm` may yet find its copy.
  // Nor is one whose successors are about to become ready, since the table would lack the rows of both meanwhile.
  const isGivenUp = (file: SourceFile): boolean => {
    const { hold, isRewrite, waitingFiles } = findPendingChanges(builder, file) ?? {};
    return isForced && (hold ? hold.code !== 'source_moved' : !(isRewrite && waitingFiles));
  };
  const deleted = files.filter((file) => file.deletion && mayHaveBeenLoaded(file) && !isGivenUp(file));
  if (deleted[0])
    return getPartitionBlockReason(builder, deleted[0]) ?? describeDeletedFiles(builder, deleted[0], deleted.length);
  const mayBeNeeded = (file: SourceFile): boolean => hasForeignRows(chunk) || mayHaveBeenLoaded(file);
  const hold = files.find((file) => !file.deletion && file.hold && mayBeNeeded(file))?.hold;
  return hold && toRebuildBlock(hold);
}

/** Each file must be ready, and probed under the current spec. Requests the missing probes, and those of `unprobed`. */
export function checkFilesProbed(
  builder: PlanBuilder,
  files: SourceFile[],
  unprobed: SourceFile[] = [],
): RebuildBlock | undefined {
  const unready = files.find(isAwaitingReadiness);
  if (unready)
    return (
      getPartitionBlockReason(builder, unready) ?? { message: `The rebuild waits for ${unready.key} to be ready.` }
    );
  const unknown = [...files.filter((file) => needsProbe(file, builder.view.spec)), ...unprobed];
  for (const file of unknown) builder.filesToProbe.add(file);
  if (unknown.length > 0) return { message: 'The rebuild waits for its new files to be probed.' };
  const isInUse = files.some((file) => builder.lockedFileIds.has(file.id) || file.rejects?.stored === false);
  return isInUse ? { message: 'The rebuild waits for another task that reads its files.' } : undefined;
}

/** A file that is held for its content cannot have been loaded by any run of Sluice's. */
export function isUnloadable({ hold }: SourceFile): boolean {
  return hold !== undefined && !isFailure(hold.code);
}

function findPendingChanges({ view }: PlanBuilder, file: SourceFile): PartitionRecord['pendingChanges'] {
  return view.partitions.find(
    ({ start, directory, source }) =>
      start === file.sourcePartition.start && directory === file.directory && source === file.source?.name,
  )?.pendingChanges;
}

/** What a file's directory waits for, if anything. */
function getPartitionBlockReason(builder: PlanBuilder, file: SourceFile): RebuildBlock | undefined {
  const pendingChanges = findPendingChanges(builder, file);
  if (!pendingChanges || (file.deletion && !pendingChanges.isRewrite)) return undefined;
  const { hold } = pendingChanges;
  return {
    hold: hold?.code,
    message: (hold ?? pendingChanges).message,
    planHash: hold?.planHash && hashPathEdit(builder.view.partitions),
  };
}

function describeDeletedFiles({ view: { spec, now } }: PlanBuilder, file: SourceFile, total: number): RebuildBlock {
  const message = `It must be rebuilt, but ${formatCount(total, 'file')} that it needs ${total === 1 ? 'is' : 'are'} gone, such as ${file.key}.`;
  // The directory may be empty because a rewrite is under way.
  const until = file.deletion?.isRecent
    ? file.deletion.at + getSourceSpec(spec, file.source?.name).source.ready.quiet * LONG_WAIT_PERIODS
    : now;
  return until > now ? { message, until } : { hold: 'sources_gone', message };
}
