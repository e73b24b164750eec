// After an edit of source.path, a new key may be a copy of a file that was loaded from the earlier path.
import { getFileId, isAwaitingReadiness, mayHaveRows, type S3Object, type SourceFile } from '../model/file.ts';
import { computeHash } from '../model/hash.ts';
import type { Hold } from '../model/hold.ts';
import type { PartitionRecord } from '../model/partition.ts';
import type { TableRecord } from '../model/table.ts';
import { HOUR } from '../model/time.ts';
import { formatCount, unique } from '../model/util.ts';
import type { SourceSpec, Spec } from '../spec/spec.ts';
import type { Observation, PartitionState } from './observe.ts';

const MATCHING_RULES =
  'A file with the relative key and size of a loaded one will count as its copy, and be reloaded only if its ETag ' +
  'differs. Other files will load as new ones, and source.writes will decide on the rows of loaded files without a copy.';

export interface PathEdit {
  /** Identifies the table's current paths. */
  planHash: string;
  isConfirmed: boolean;
}

export function getPathEdit({ sources }: Spec, confirmedHash: string | undefined): PathEdit {
  const planHash = computeHash(sources.map((source) => [describeBucket(source), source.template.pattern]));
  return { planHash, isConfirmed: planHash === confirmedHash };
}

export function listBuckets({ sources }: Spec): NonNullable<TableRecord['buckets']> {
  return sources.map((source) => [source.sourceName ?? '', describeBucket(source)]);
}

function describeBucket({ template, source }: SourceSpec): string {
  return source.s3?.endpoint ? `${template.bucket} at ${source.s3.endpoint}` : template.bucket;
}

/** Copies are looked for within one source partition, which needs a path that is divided in the same way. */
export function hasNoCounterpart(file: SourceFile, { template }: SourceSpec): boolean {
  if (!mayHaveRows(file) || template.match(file.key)) return false;
  const { start, end } = template.getPartitionAt(file.sourcePartition.start);
  const difference = end - start - (file.sourcePartition.end - file.sourcePartition.start);
  return !template.unit || Math.abs(difference) > HOUR;
}

export function listBucketEdits(
  spec: Spec,
  { buckets }: TableRecord,
): { sourceName: string; from: string; to: string }[] {
  const known = new Map(buckets);
  return listBuckets(spec)
    .map(([sourceName, to]) => ({ sourceName, from: known.get(sourceName) ?? to, to }))
    .filter(({ from, to }) => from !== to);
}

/** The same keys in another bucket may be other files, so nothing is listed or loaded until the edit is confirmed. */
export function findBucketEditHold(spec: Spec, table: TableRecord): Hold | undefined {
  const [edit] = listBucketEdits(spec, table);
  if ((!edit && !table.unmatchedKey) || table.lastDeliveryAt === undefined) return undefined;
  const { planHash, isConfirmed } = getPathEdit(spec, table.acceptedPathHash);
  const message = edit
    ? `The bucket of source.path was edited from ${edit.from} to ${edit.to}. ${MATCHING_RULES}`
    : `source.path was edited, and no longer has loaded files such as ${table.unmatchedKey}. Their rows stay. Unless the new path has the same folders below its fixed part, a copy of such a file would load a second time.`;
  return isConfirmed ? undefined : { code: 'source_moved', message, planHash };
}

/** The files outside `source.path` whose rows are in the table, or are being written. */
function filterDisplaced({ spec, lockedFileIds }: PartitionState, files: SourceFile[]): SourceFile[] {
  return files.filter((file) => (lockedFileIds.has(file.id) || mayHaveRows(file)) && !spec.template.match(file.key));
}

function getFileName(key: string): string {
  return key.slice(key.lastIndexOf('/') + 1);
}

/** The relative key is the part below the template's last directory, and the directories that have captures. */
function hasRelativeKey({ template }: SourceSpec, copy: S3Object, original: SourceFile): boolean {
  const [segments, patterns] = [copy.key.split('/'), template.pattern.split('/').slice(0, -1)];
  const hasCapture = (pattern: string): boolean => template.captures.some((name) => pattern.includes(`{${name}}`));
  return (
    original.key.endsWith(`/${segments.slice(patterns.length).join('/')}`) &&
    patterns.every((pattern, index) => !hasCapture(pattern) || `/${original.key}`.includes(`/${segments[index]}/`))
  );
}

function findCopies({ spec }: PartitionState, displaced: SourceFile[], objects: S3Object[]): Map<SourceFile, S3Object> {
  const candidates = Map.groupBy(displaced, ({ key, size }) => `${size} ${getFileName(key)}`);
  const copies = new Map<SourceFile, S3Object>();
  for (const copy of objects) {
    const matches = (candidates.get(`${copy.size} ${getFileName(copy.key)}`) ?? []).filter(
      (file) => !copies.has(file) && hasRelativeKey(spec, copy, file),
    );
    const original = matches.find(({ etag }) => etag === copy.etag) ?? matches[0];
    if (original) copies.set(original, copy);
  }
  return copies;
}

/** Once the edit is confirmed: the partition's records, in which each original has the key of its copy. */
export function rekeyOriginals(state: PartitionState): SourceFile[] {
  const { spec, known, listing, lockedFileIds, pathEdit } = state;
  const displaced = pathEdit.isConfirmed ? filterDisplaced(state, known) : [];
  if (displaced.length === 0 || displaced.some(({ id }) => lockedFileIds.has(id))) return known;
  const releasedKeys = new Set(known.flatMap((file) => (isAwaitingReadiness(file) ? [] : file.key)));
  const copies = findCopies(
    state,
    displaced,
    listing.files.filter(({ key }) => !releasedKeys.has(key)),
  );
  // A copy that differs stays a new version of its original, which its marker has covered already.
  const copyKeys = new Set(
    copies.entries().flatMap(([original, { key, etag }]) => (etag === original.etag ? [key] : [])),
  );
  return known
    .filter(({ key }) => !copyKeys.has(key))
    .map((file) => {
      const key = copies.get(file)?.key;
      if (key === undefined) return file;
      const deletion = copyKeys.has(key) ? undefined : file.deletion && { ...file.deletion, staleMarker: undefined };
      return { ...file, key, id: getFileId(spec.datasource, { ...file, key }, spec.sourceName), deletion };
    });
}

/** Why the partition's new files must not load yet. */
export function findPathEditBlocker(observed: Observation): PartitionRecord['pendingChanges'] {
  const { files, lockedFileIds, pathEdit, now } = observed;
  if (!files.some(isAwaitingReadiness)) return undefined;
  const displaced = filterDisplaced(
    observed,
    files.filter(({ deletion }) => deletion),
  );
  if (displaced.length === 0) return undefined;
  const { planHash, isConfirmed } = pathEdit;
  if (!isConfirmed) {
    const copies = findCopies(observed, displaced, files.filter(isAwaitingReadiness));
    const uncopied = displaced
      .filter((file) => copies.get(file)?.etag !== file.etag)
      .map(({ key }) => key)
      .sort();
    const finding =
      uncopied.length > 0
        ? `${formatCount(uncopied.length, 'loaded file')} of this hour, such as ${uncopied[0]}, ${uncopied.length === 1 ? 'has' : 'have'} no identical copy.`
        : 'Each loaded file has an identical copy.';
    const message = `source.path was edited, and the new path has files for hours that were loaded from the earlier one. ${finding} ${MATCHING_RULES}`;
    return {
      message,
      isRewrite: true,
      hold: { code: 'source_moved', message, planHash: computeHash([planHash, uncopied]) },
    };
  }
  if (!displaced.some(({ id }) => lockedFileIds.has(id))) return undefined;
  return { message: 'New files wait for the task that reads the earlier source.path.', isRewrite: true, readyAt: now };
}

/** One confirmation accepts an edit of source.path for all partitions, so its hash covers the holds of all. */
export function hashPathEdit(partitions: PartitionRecord[]): string {
  return computeHash(unique(partitions.flatMap(({ pendingChanges }) => pendingChanges?.hold?.planHash ?? [])).sort());
}
