import { computeHash } from './hash.ts';
import type { Hold } from './hold.ts';
import type { Interval } from './interval.ts';
import { HOUR } from './time.ts';

/** The basis of a derived table's hour in which no input has rows. No snapshot changes it. */
export const NO_ROWS = 'none';

export interface WaitingFiles {
  count: number;
  bytes: number;
  firstSeenAt: number;
  /** The earliest start of an SLA clock among them. */
  landedAt: number;
  /** False for a backfill, to which the SLA does not apply. */
  isTimed: boolean;
}

/** What is remembered about a source partition besides its files. */
export interface PartitionRecord extends Interval {
  id: string;
  datasource: string;
  /** The name of one of a spec's `sources`. */
  source?: string;
  /** As in its files. */
  directory?: string;
  /** Of a derived table: what its inputs were when this hour was last found due, and the change that waits now. */
  derived?: { basis?: string; at?: number; changedAt?: number; delivery?: string };
  /** It counts as delivered without data files or, in a derived table, without rows from each input. */
  isDeclaredReady?: true;
  /** Identity of each marker or manifest at the last listing, by directory. */
  markers: Record<string, string>;
  /** Files that are still in S3, and that a rewritten manifest no longer lists. */
  delisted?: { key: string; etag: string }[];
  /** Set while changes wait to become ready. */
  pendingChanges?: {
    message: string;
    /** Files were removed or replaced, so the table's rows for this hour are out of date. */
    isRewrite: boolean;
    /** When time alone will make something ready. */
    readyAt?: number;
    hold?: Hold;
    /** The new files among the changes. */
    waitingFiles?: WaitingFiles;
    /** Of a flat prefix: the keys that wait, if they are few and only additions. */
    addedKeys?: string[];
  };
}

export function getPartitionId(datasource: string, { start }: Interval, source?: string, directory?: string): string {
  return `${datasource}@${start}${source === undefined ? '' : `@${source}`}${directory ? `/${computeHash(directory, 24)}` : ''}`;
}

/** What a table type makes of the changes in its source partitions. */
export interface PartitionRules {
  /** A deleted file with a copy in another partition has moved there. */
  detectsMoves: boolean;
  /** A file that the manifest does not list is not part of the partition, whatever `source.writes` says. */
  isManifestExclusive: boolean;
}

/** A day or more. An hour that the clocks repeat lasts two. */
export function isLongPartition({ start, end }: Interval): boolean {
  return end - start > 2 * HOUR;
}
