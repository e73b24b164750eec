import {
  createRowTimes,
  getNominalInterval,
  getPartitionKey,
  getPublishedIntervals,
  isAwaitingReadiness,
  markForReload,
  type SourceFile,
} from '../model/file.ts';
import { includes, subtract, union, type Interval } from '../model/interval.ts';
import type { TableRecord } from '../model/table.ts';
import type { SourceSpec } from '../spec/spec.ts';
import type { Observation } from './observe.ts';

/** A move is a recently deleted file, and a file with the same ETag and size in another partition. */
export interface Moves {
  /** The deleted files that a waiting file is a copy of. Its delivery removes their rows. */
  getOrigins(file: SourceFile): SourceFile[];
  /** Whether a deleted file has a copy that was released already. */
  hasReleasedCopy(file: SourceFile): boolean;
}

/** The ledger's queries that are needed here. */
interface FileQueries {
  listOpen(kind: 'files', datasource: string): Promise<SourceFile[]>;
  listBetween(kind: 'files', datasource: string, range: Interval): Promise<SourceFile[]>;
  listFilesNear(datasource: string, intervals: Interval[]): Promise<SourceFile[]>;
}

export const NO_MOVES: Moves = { getOrigins: () => [], hasReleasedCopy: () => false };

/** An older file may have expired, and an expiry is never a move. */
function isRecentDeletion(file: SourceFile): boolean {
  return file.deletion?.isRecent === true;
}

/** Matches the files of the listed `range` with each other, and with those of the ledger's other partitions. */
export async function findMoves(
  { ledger, table }: { ledger: FileQueries; table: TableRecord },
  { datasource, sourceName }: SourceSpec,
  range: Interval,
  observations: Observation[],
): Promise<Moves> {
  const observed = observations.flatMap(({ files }) => files);
  const stored: SourceFile[][] = [];
  if (observed.some(isAwaitingReadiness)) {
    for (const interval of subtract(table.pendingDeletions?.[sourceName ?? ''] ?? [], [range]))
      stored.push(await ledger.listBetween('files', datasource, interval));
  }
  const emptiedHours = observations.flatMap(getEmptiedHours);
  // A copy is either not loaded yet, or has rows in the same hours.
  if (emptiedHours.length > 0)
    stored.push(await ledger.listOpen('files', datasource), await ledger.listFilesNear(datasource, emptiedHours));

  const unlisted = stored
    .flat()
    .filter((file) => file.source?.name === sourceName && !includes(range, file.sourcePartition.start));
  const files = [...observed, ...unlisted];
  const deleted = files.filter(isRecentDeletion);
  if (deleted.length === 0) return NO_MOVES;
  const findReleased = indexByContent(files.filter((file) => !file.deletion && !isAwaitingReadiness(file)));
  return { getOrigins: indexByContent(deleted), hasReleasedCopy: (file) => findReleased(file).length > 0 };
}

/** The hours of a partition's deleted files, if it has just lost its last file or still waits to remove their rows. */
function getEmptiedHours({ files, record, now }: Observation): Interval[] {
  if (files.some(({ deletion }) => !deletion)) return [];
  const deleted = files.filter(isRecentDeletion);
  const isDue = record?.pendingChanges !== undefined || deleted.some(({ deletion }) => deletion?.at === now);
  return isDue ? union(deleted.flatMap((file) => [file.sourcePartition, ...(file.rowTimes?.all ?? [])])) : [];
}

/** Returns a function that finds the `files` of other partitions that have a file's ETag and size. */
function indexByContent(files: SourceFile[]): (file: SourceFile) => SourceFile[] {
  const formatContent = ({ etag, size }: SourceFile): string => `${size} ${etag}`;
  const index = Map.groupBy(new Map(files.map((file) => [file.id, file])).values(), formatContent);
  return (file) =>
    (index.get(formatContent(file)) ?? []).filter((other) => getPartitionKey(other) !== getPartitionKey(file));
}

/** A copy's rows are expected where its origins had them, so a partition of another hour suggests no wrong zone. */
export function inheritHours(file: SourceFile, origins: SourceFile[]): SourceFile {
  const hours = union(
    origins.flatMap((origin) => (origin.rowTimes ? getPublishedIntervals(origin) : [getNominalInterval(origin)])),
  );
  return { ...markForReload(file), rowTimes: createRowTimes(hours), diagnosis: { needsProbe: true } };
}

/** Stores which partitions of `range` have deletions that a later file may turn into a move. */
export function trackPendingDeletions(
  table: TableRecord,
  { sourceName = '' }: SourceSpec,
  range: Interval,
  files: SourceFile[],
): void {
  const partitions = union([
    ...subtract(table.pendingDeletions?.[sourceName] ?? [], [range]),
    ...files.filter(isRecentDeletion).map(({ sourcePartition }) => sourcePartition),
  ]);
  const entries = Object.entries({ ...table.pendingDeletions, [sourceName]: partitions }).filter(
    ([, intervals]) => intervals.length > 0,
  );
  table.pendingDeletions = entries.length > 0 ? Object.fromEntries(entries) : undefined;
}
