import type { ChunkRecord } from './chunk.ts';
import type { LatencyTotals } from './delivery.ts';
import type { ErasureSummary } from './erasure.ts';
import type { BlockReason, Hold, HoldCode } from './hold.ts';
import { hasOverlap, type Interval } from './interval.ts';
import type { Layout } from './layout.ts';
import type { ColumnVersion, Rename, SpecVersion } from './spec-version.ts';
import type { VerificationMarks } from './verification.ts';

export interface Tier extends Layout {
  afterMs: number;
}

/** The parts of a spec that destroy data as it grows old. */
export interface LifecyclePolicy {
  tiers: Tier[];
  dropAfterMs?: number;
  killAfterMs?: number;
}

export const COUNTERS = [
  'slaMet',
  'slaMissed',
  'rowsRead',
  'rowsWritten',
  'rowsRejected',
  'rowsBeforeStart',
  'rowsStreamedLate',
  'rowsErased',
  'bytesRead',
  'rowsSaved',
  'bytesSaved',
  'fallbacks',
] as const;
export type Counter = (typeof COUNTERS)[number];

/** Of two claims, the higher generation wins, and then the earlier id. */
export interface Owner {
  id: string;
  generation: number;
}

export interface TenantView {
  tenant: string;
  groups?: string;
  allGroups: boolean;
  /** Hidden ones included. */
  columns: ColumnVersion[];
  hidden: string[];
  /** The multi-value ones. */
  lists: string[];
  renames: Rename[];
}

export interface TaskSample {
  bytes: number;
  workerCount: number;
  ms: number;
}

export interface TableRecord {
  id: string;
  datasource: string;
  createdAt: number;
  /** The spec as last seen, by part, to tell what an edit changed. */
  spec: {
    zones?: [sourceName: string, zone: string][];
    engine?: string;
    sla?: { within: number; every?: number };
    hash: string;
    source: string;
    startAt: number;
    type: string;
    renames?: Rename[];
  };
  /** The snapshot that the table holds. */
  snapshot?: { sourcePartition: Interval; rows: number };
  /** The policy in force, which lags behind the spec until a harsher one is confirmed. */
  lifecyclePolicy: LifecyclePolicy;
  /** Of the last policy that an operator confirmed. A new table's comes into force without that. */
  confirmedPolicyHash?: string;
  /** The hashes of the plans that an operator has confirmed since the last edit that changed the rows. */
  acceptedPlans?: string[];
  /** The current versions of the spec, and the earlier ones that chunks were written under. */
  specVersions?: SpecVersion[];
  /** Of the renames for which each chunk's `isRenamePending` has been set. */
  renamesHash?: string;
  /** What tenants are shown. It lags behind the spec while an edit that would hide their rows is held. */
  tenantView?: TenantView;
  /** The segments before `startAt` to which tiers and retention do not apply. */
  unmanagedHistory?: Interval & { segmentCount: number; bytes: number };
  /** An operator has accepted that the files under these paths may be copies of loaded ones. */
  acceptedPathHash?: string;
  /** The bucket that each source's files were loaded from. Their records have only keys. */
  buckets?: [sourceName: string, bucket: string][];
  /** A loaded file whose copy under the edited `source.path` would be in another source partition. */
  unmatchedKey?: string;
  /** This ledger's claim to the table, which each task id carries. */
  owner?: Owner & {
    /** When Druid created the newest task that the last ownership check saw. */
    lastTaskAt?: number;
    /** The claim that outranks this one. */
    rival?: Owner;
  };
  /** Stops the whole table. */
  hold?: Hold;
  /** By source name: the partitions with recently deleted files whose rows are still in the table. */
  pendingDeletions?: Record<string, Interval[]>;
  paused?: true;
  /** MSQ failed in a way that would repeat, and is avoided for a while. */
  fallback?: { reason: string; until: number };
  /** Why the latest task was native, though the spec would use MSQ. */
  fallbackInUse?: string;
  counters: Partial<Record<Counter, number>>;
  /** By `engine/outcome`. */
  tasks: Record<string, number>;
  lastDeliveryAt?: number;
  /** When its latest deliveries within `source.watch` were complete in S3, oldest first. */
  arrivals?: number[];
  /** Its latest fresh appends on MSQ that were large enough for several workers. */
  taskSamples?: TaskSample[];
  lastQueryableAt?: number;
  latency?: LatencyTotals;
  lastSlaMiss?: { at: number; hour: number };
  /** What the last pass found in the way. */
  blockReasons: BlockReason[];
  /** How many holds did not fit into `blockReasons`. */
  omittedHoldCounts?: Partial<Record<HoldCode, number>>;
  maintenanceDueSince?: number;
  verification?: VerificationMarks;
  erasures?: ErasureSummary;
  /** The last call to Druid or S3 that failed, until one works again. */
  error?: string;
  /** Source columns that the spec does not use, each reported once. */
  unusedColumns: string[];
  /** For each field, the kinds of type that files have given it. */
  fieldTypes: [field: string, kinds: string[]][];
  /** Temporary datasources that are still to be deleted. */
  tempDatasources: string[];
  /** Things worth knowing that stop nothing, newest first. */
  notices: { at: number; message: string }[];
}

const MAX_NOTICES = 20;

export function addNotice(table: TableRecord, at: number, message: string): void {
  if (table.notices.some((notice) => notice.message === message)) return;
  table.notices = [{ at, message }, ...table.notices].slice(0, MAX_NOTICES);
}

/** Removes the notices whose cause has ended. */
export function removeNotices(table: TableRecord, text: string): void {
  table.notices = table.notices.filter(({ message }) => !message.includes(text));
}

export function incrementCounter(table: TableRecord, counter: Counter, amount = 1): void {
  table.counters[counter] = (table.counters[counter] ?? 0) + amount;
}

export function isPlanAccepted({ acceptedPlans }: TableRecord, planHash: string): boolean {
  return acceptedPlans?.includes(planHash) ?? false;
}

/** The versions of the spec that a chunk's rows were written under. Undefined stands for one that the ledger lacks. */
export function listChunkVersions(
  table: TableRecord | undefined,
  { specHashes }: ChunkRecord,
): (SpecVersion | undefined)[] {
  return specHashes
    .flatMap((hashes) => hashes.split(' '))
    .map((hash) => table?.specVersions?.find((version) => version.hash === hash));
}

/** A hold of the last pass that concerns `interval`. The table may have been resumed since. */
export function findHold({ blockReasons, paused }: TableRecord, interval: Interval): BlockReason | undefined {
  return blockReasons.find(
    ({ hold, intervals }) => hold && (hold !== 'paused' || paused) && hasOverlap(intervals, [interval]),
  );
}
