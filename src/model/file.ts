import type { FileSchema, StagedCopy } from './file-schema.ts';
import { computeHash } from './hash.ts';
import type { Hold } from './hold.ts';
import { intersect, isAllTime, subtract, union, type Interval } from './interval.ts';
import { getBucket } from './time.ts';
import { getMax } from './util.ts';

export interface S3Object {
  key: string;
  etag: string;
  size: number;
  modifiedAt: number;
}

/** A later file of the same partition, which may hold the rows of an old file that was deleted. */
export interface Successor {
  key: string;
  /** What can remove the deleted file's rows: `source.writes: overwrite`, or only a forced rebuild. */
  decidedBy: 'writes' | 'rebuild';
}

export type LoadState =
  /** `staleMarker` was there before this file, and so says nothing about it. */
  | { kind: 'awaiting-readiness'; staleMarker?: string; isSlaMissed?: true }
  /** A replacement supersedes files whose rows are still in the table. */
  | { kind: 'ready'; isReplacement: boolean }
  | { kind: 'loaded' };

export interface Deletion {
  at: number;
  /** The file was too new for a lifecycle rule to expire it. */
  isRecent: boolean;
  staleMarker?: string;
  successor?: Successor;
}

/** Hashes of the spec's time and filter definitions. */
export interface ReadConfigHash {
  time: string;
  filter: string;
}

/** What the spec with `specHash` leaves out of the files that one probe read together. */
export interface ProbeGaps {
  specHash: string;
  filteredCount: number;
  /** For each column that the probe counted, the good rows in which it is null. */
  nullCounts: [column: string, rowCount: number][];
  /** The greatest total of absolute values that a long sum has in one chunk. Unset if that is small. */
  sumMagnitude?: number;
}

export const MAX_SUM_MAGNITUDE = 2 ** 63;

/** Where a file's rows lie, in whole hours. What is neither published nor skipped is pending. */
export interface RowTimes {
  /** An upper bound. */
  all: Interval[];
  published: Interval[];
  /** Before `startAt`, or expired. */
  skipped: Interval[];
  /** Unset if `all` is only assumed. */
  readConfigHash?: ReadConfigHash;
  /** The good rows of all the files that one probe read together. */
  probe?: {
    runId: string;
    fileCount: number;
    rowCount: number;
    hourCounts?: [hour: number, rowCount: number][];
    gaps?: ProbeGaps;
  };
  /** The table may hold the rows of another version of the key. */
  isModifiedDuringRead?: true;
}

/** The search for the file that makes a task fail. */
export interface Diagnosis {
  needsProbe?: true;
  /** Tasks that failed on its data, or on that of a file read with it. */
  failureCount?: number;
  /** Only files of one batch are read together. */
  batch?: string;
  /** Druid named another file of a failed task. If that happens again, all are read as lines. */
  wasExonerated?: true;
  /** It is being read a second time, because it may have changed during the first. */
  isReload?: true;
  /** A task whose end is unclear may have published its rows. */
  mayBePublished?: true;
}

/** One version of one key. */
export interface SourceFile extends S3Object {
  id: string;
  datasource: string;
  /** Which of a spec's `sources` it belongs to. */
  source?: { name: string; bucket: string };
  sourcePartition: Interval;
  /** Where `source.path` has no time, `sourcePartition` is all time, and this tells the partitions apart. */
  directory?: string;
  seenAt: number;
  /** A time after `modifiedAt` at which it was not listed yet. A multipart upload's `modifiedAt` is when it began. */
  absentAt?: number;
  deletion?: Deletion;
  /** The source's bucket was edited, and no listing of the new one has shown this key yet. */
  isInEarlierBucket?: true;
  loadState: LoadState;
  /** Independent of `loadState`: a loaded file can be held, and its release appends nothing. */
  hold?: Hold;
  delivery?: string;
  /** When it became ready, if `{loadTime}` is its rows' time. A rebuild must not move them. */
  loadTime?: number;
  /** Unknown until it is loaded or probed, and for an adopted file. */
  rowTimes?: RowTimes;
  /** Kept only while the file has work left. Valid for the spec whose `hashes.readPlan` is `fields`. */
  inspection?: { fields: string; fileSchema: FileSchema; stagedCopy?: StagedCopy };
  diagnosis?: Diagnosis;
  /** Bad rows that `badRows.max` allows. They are stored in the rejects table before the good ones load. */
  rejects?: {
    /** The rows to store, which are those whose reason is not among `storedReasons`. */
    rows: number;
    stored: boolean;
    storedReasons?: string[];
    /** The spec under which they were counted. Under another, other rows may be bad. */
    specHash?: string;
  };
  /** Only the slow, exact reader can take it. */
  needsLineReader?: true;
  /** A probe found a quoted line break past the part that an inspection reads. */
  needsTranscoding?: true;
  /** Its copy can share a task with those of other file schemas or captures. */
  prefersTranscoding?: true;
  /** An operator has accepted that a column of it changed type. */
  isTypeChangeAccepted?: true;
}

export function compareKeys(a: Pick<S3Object, 'key'>, b: Pick<S3Object, 'key'>): number {
  return a.key < b.key ? -1 : 1;
}

export function getFileId(datasource: string, { key, etag, size }: S3Object, source?: string): string {
  return computeHash([datasource, key, etag, size, ...(source === undefined ? [] : [source])], 24);
}

export function getPartitionKey({
  sourcePartition,
  directory = '',
}: Pick<SourceFile, 'sourcePartition' | 'directory'>): string {
  return `${sourcePartition.start} ${directory}`;
}

/** For messages and rejects. A source partition without a time is represented by the hour in which the file landed. */
export function getNominalInterval({ sourcePartition, modifiedAt }: SourceFile): Interval {
  return isAllTime(sourcePartition) ? getBucket(modifiedAt, 'hour') : sourcePartition;
}

/** Where the SLA clock of files that become ready together starts. */
export function getLandingTime(files: SourceFile[]): number {
  return getMax(files.map((file) => file.absentAt ?? file.modifiedAt));
}

export function isAwaitingReadiness({ loadState }: SourceFile): boolean {
  return loadState.kind === 'awaiting-readiness';
}

export function isReady({ loadState }: SourceFile): boolean {
  return loadState.kind === 'ready';
}

export function isLoaded({ loadState }: SourceFile): boolean {
  return loadState.kind === 'loaded';
}

export function isReplacement({ loadState }: SourceFile): boolean {
  return loadState.kind === 'ready' && loadState.isReplacement;
}

/** Empty while `rowTimes` is unknown, like `getPendingIntervals`. */
export function getPublishedIntervals({ rowTimes }: SourceFile): Interval[] {
  return rowTimes?.published ?? [];
}

export function getPendingIntervals(file: SourceFile): Interval[] {
  return file.rowTimes && !isLoaded(file) ? subtractCompleted(file.rowTimes) : [];
}

function subtractCompleted({ all, published, skipped }: RowTimes): Interval[] {
  return subtract(all, [...published, ...skipped]);
}

export function mayHaveRows(file: SourceFile): boolean {
  if (file.diagnosis?.mayBePublished) return true;
  return isReplacement(file) || (file.rowTimes ? file.rowTimes.published.length > 0 : isLoaded(file));
}

export function hasWorkLeft(file: SourceFile): boolean {
  return !file.deletion && (isReady(file) || file.hold !== undefined);
}

export function createRowTimes(all: Interval[], readConfigHash?: ReadConfigHash): RowTimes {
  return { all, published: [], skipped: [], readConfigHash };
}

export function addPublished(rowTimes: RowTimes, intervals: Interval[]): RowTimes {
  const published = union([...rowTimes.published, ...intersect(rowTimes.all, intervals)]);
  return { ...rowTimes, published, skipped: subtract(rowTimes.skipped, intervals) };
}

/** Skips only what is pending, since a longer retention loads the skipped intervals. */
export function addSkipped(rowTimes: RowTimes, intervals: Interval[]): RowTimes {
  return { ...rowTimes, skipped: union([...rowTimes.skipped, ...intersect(subtractCompleted(rowTimes), intervals)]) };
}

/** Stores `rowTimes`, and marks the file as loaded if nothing is pending. */
export function recordProgress(file: SourceFile, rowTimes: RowTimes): SourceFile {
  const updated = { ...file, rowTimes };
  return subtractCompleted(rowTimes).length > 0 ? updated : markLoaded(updated);
}

export function markLoaded(file: SourceFile): SourceFile {
  return { ...file, loadState: { kind: 'loaded' }, inspection: undefined, diagnosis: undefined };
}

/** Has a file read anew, as a replacement of the rows that it has in the table. */
export function markForReload(file: SourceFile): SourceFile {
  const loadState = { kind: 'ready', isReplacement: true } as const;
  return { ...file, loadState, rowTimes: undefined, inspection: undefined, diagnosis: { isReload: true } };
}

export function updateDiagnosis(file: SourceFile, update: Diagnosis): SourceFile {
  return { ...file, diagnosis: { ...file.diagnosis, ...update } };
}

/** Clears a file's hold, so that it is inspected and tried again. */
export function releaseHold(file: SourceFile): SourceFile {
  const diagnosis = file.diagnosis && { ...file.diagnosis, failureCount: undefined, batch: undefined };
  return { ...file, hold: undefined, inspection: undefined, diagnosis };
}

export function getDirectory(key: string): string {
  return key.slice(0, key.lastIndexOf('/') + 1);
}

export function formatObjectUri(bucket: string, key: string): string {
  return `s3://${bucket}/${key}`;
}
