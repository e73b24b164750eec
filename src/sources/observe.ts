import {
  getFileId,
  getPublishedIntervals,
  isAwaitingReadiness,
  markForReload,
  type SourceFile,
} from '../model/file.ts';
import type { Interval } from '../model/interval.ts';
import type { PartitionRecord, PartitionRules } from '../model/partition.ts';
import { getSourceTag, type SourceSpec } from '../spec/spec.ts';
import { skipDelistedFiles } from './delisting.ts';
import { DELISTED, EMPTY, type PartitionListing } from './listing.ts';
import { rekeyOriginals, type PathEdit } from './path-edit.ts';
import { findSignalDirectory } from './readiness.ts';
import { createSuccessorFinder, EARLIEST_EXPIRY_MS } from './successors.ts';

export interface PartitionState {
  spec: SourceSpec;
  rules: PartitionRules;
  listing: PartitionListing;
  known: SourceFile[];
  record?: PartitionRecord;
  /** Files that a task may be reading. Their records stay until it is known what it wrote. */
  lockedFileIds: Set<string>;
  pathEdit: PathEdit;
  /** Changes seen up to this time were declared ready by a trigger. */
  triggeredAt?: number;
  /** When the listing before this one began. */
  lastListedAt?: number;
  /** When files of the partition that landed at `landedAt` must be queryable. Undefined for a backfill. */
  getDeadline(landedAt: number): number | undefined;
  now: number;
  /** The present, for comparisons with LastModified. The host's clock may be wrong. */
  storeTime: number;
}

export interface Observation extends PartitionState {
  /** `known` with the listing's additions and deletions. Unchanged records are the same objects. */
  files: SourceFile[];
  /** Hours that hold rows of a file that was read while it changed, and that came back as it was. */
  invalidated: Interval[];
  delisted: PartitionRecord['delisted'];
}

/** Brings a partition's records in line with its listing, without yet deciding anything. Pure. */
export function observePartition(state: PartitionState): Observation {
  const { spec, record, lockedFileIds, lastListedAt = 0, now, storeTime } = state;
  const known = rekeyOriginals(state);
  const { listing, delisted } = skipDelistedFiles(spec, state.rules, state.listing, known, record);
  const markers = record?.markers ?? {};
  const findMarker = (key: string): string | undefined =>
    markers[findSignalDirectory(key, (directory) => directory in markers) ?? ''];
  const listed = new Map(listing.files.map((object) => [object.key, object]));
  const skipReasons = new Map(listing.skipped.map(({ key, reason }) => [key, reason]));
  const deleted = new Set(known.filter(({ key, deletion }) => !deletion && !listed.has(key) && !skipReasons.has(key)));
  const findSuccessor = createSuccessorFinder(spec, [...deleted], listing.files, state);
  const files: SourceFile[] = [];
  const invalidated: Interval[] = [];

  for (const file of known) {
    const object = listed.get(file.key);
    if (object?.etag === file.etag && object.size === file.size) {
      listed.delete(file.key);
      const current =
        file.deletion || file.isInEarlierBucket || object.modifiedAt !== file.modifiedAt
          ? { ...file, ...object, deletion: undefined, isInEarlierBucket: undefined }
          : file;
      const needsReload = file.rowTimes?.isModifiedDuringRead && !lockedFileIds.has(file.id);
      files.push(needsReload ? markForReload(current) : current);
      if (needsReload) invalidated.push(...getPublishedIntervals(file));
    } else if (file.deletion) {
      files.push(file);
    } else if (!isAwaitingReadiness(file)) {
      const skipReason = skipReasons.get(file.key);
      // A file that an edit of the spec or its path left out may still be there: like an expired one, it keeps its rows.
      const isExcluded =
        (skipReason !== undefined && skipReason !== DELISTED) ||
        file.isInEarlierBucket ||
        !spec.template.match(file.key);
      const isRecent = skipReason === EMPTY || (storeTime - file.modifiedAt < EARLIEST_EXPIRY_MS && !isExcluded);
      const successor = !isRecent && deleted.has(file) ? findSuccessor(file) : undefined;
      files.push({ ...file, deletion: { at: now, isRecent, staleMarker: findMarker(file.key), successor } });
    }
  }
  for (const object of listed.values()) {
    const { datasource, sourceName: name } = spec;
    const staleMarker = findMarker(object.key);
    files.push({
      id: getFileId(datasource, object, name),
      datasource,
      source: getSourceTag(spec),
      ...object,
      sourcePartition: listing.sourcePartition,
      directory: listing.directory,
      seenAt: now,
      absentAt: lastListedAt > object.modifiedAt ? lastListedAt : undefined,
      loadState: { kind: 'awaiting-readiness', staleMarker },
    });
  }
  return { ...state, listing, files, invalidated, delisted };
}
