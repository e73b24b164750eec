import { getFragmentation, type ChunkRecord, type ChunkTag, type SupersededSegments } from '../model/chunk.ts';
import type { Delivery } from '../model/delivery.ts';
import type { ErasureRecord } from '../model/erasure.ts';
import { hasWorkLeft, type SourceFile } from '../model/file.ts';
import { computeHash } from '../model/hash.ts';
import { getBoundingInterval } from '../model/interval.ts';
import { getLayoutKey } from '../model/layout.ts';
import type { PartitionRecord } from '../model/partition.ts';
import type { RequestRecord } from '../model/request.ts';
import { isOpen, type Run } from '../model/run.ts';
import type { TableRecord } from '../model/table.ts';
import type { ChunkSize, Granularity } from '../model/time.ts';
import type { ResultBatch } from '../model/verification.ts';

/** The request body of an attempt, kept apart from its run because it is large and never changes. */
export interface PayloadRecord {
  id: string;
  datasource: string;
  createdAt: number;
  body: Record<string, unknown>;
  /** Without the erased values. It takes the place of `body` once Druid has that. */
  redactedBody?: Record<string, unknown>;
}

/** A tenant's lasting credential for the gateway. */
export interface ApiKeyRecord {
  id: string;
  /** Empty, since it belongs to no table. */
  datasource: string;
  /** SHA-256, in hexadecimal. */
  secretHash: string;
  scope: { tenant: string; groups?: string[]; tables?: string[] };
  name?: string;
  by: string;
  createdAt: number;
  revoked?: { by: string; at: number };
}

export interface Records {
  tables: TableRecord;
  files: SourceFile;
  partitions: PartitionRecord;
  chunks: ChunkRecord;
  deliveries: Delivery;
  runs: Run;
  payloads: PayloadRecord;
  requests: RequestRecord;
  results: ResultBatch;
  superseded: SupersededSegments;
  erasures: ErasureRecord;
  api_keys: ApiKeyRecord;
}
export type Kind = keyof Records;

/**
 * Each record is one JSON document, beside the few columns by which it is looked up. All kinds have the same columns:
 * `is_open` marks what a pass must see, so that its cost does not grow with history.
 */
export interface Keys {
  is_open: 0 | 1;
  /** The time by which records of the kind are ordered. */
  at_ms: number;
  /** The row times that the record concerns. */
  start_ms: number;
  end_ms: number;
  tag: string;
}

export interface RecordRow extends Keys {
  id: string;
  datasource: string;
  doc: string;
}

export interface LeaseRow {
  id: number;
  holder: string | null;
  /** Rises with each change of holder, and fences off the ones before. */
  epoch: number;
  beats: number;
  beat_at_ms: number;
}

export type Database = Record<Kind, RecordRow> & { leader: LeaseRow & { health: string | null } };

/** Marks the deliveries to which the SLA applies. */
export const TIMED_TAG = 'timed';

function buildKeys(open: unknown, at: number, span = { start: 0, end: 0 }, tag = ''): Keys {
  return { is_open: open ? 1 : 0, at_ms: at, start_ms: span.start, end_ms: span.end, tag };
}

/** Finds the files of a directory without a time, or the versions of a key in a flat prefix. */
export function getFileTag(directoryOrKey: string): string {
  return computeHash(directoryOrKey, 24);
}

const MARKS = { small: '+', large: '*' };

export function parseChunkTag(tag: string): ChunkTag {
  const [chunk, granularity, zone, sourcePartition] = JSON.parse(tag.replace(/[+*]$/, '')) as [
    ChunkSize,
    Granularity,
    string,
    string[],
  ];
  const fragmentation = tag.endsWith(MARKS.small) ? 'small' : tag.endsWith(MARKS.large) ? 'large' : undefined;
  return { layout: { chunk, granularity, zone, droppedDimensions: sourcePartition }, fragmentation };
}

/** `at_ms`, for the kinds whose open records are kept sorted in memory. */
export const ORDER_TIMES: { [K in 'files' | 'chunks' | 'deliveries']: (record: Records[K]) => number } = {
  files: (file) => file.sourcePartition.start,
  chunks: (chunk) => chunk.start,
  deliveries: (delivery) => delivery.readyAt,
};

export const KEYS: { [K in Kind]: (record: Records[K]) => Keys } = {
  tables: (table) => buildKeys(true, table.createdAt),
  files: (file) =>
    buildKeys(
      hasWorkLeft(file),
      ORDER_TIMES.files(file),
      getBoundingInterval([file.sourcePartition, ...(file.rowTimes?.all ?? [])]),
      file.directory === undefined ? '' : getFileTag(file.directory || file.key),
    ),
  partitions: (sourcePartition) => buildKeys(sourcePartition.pendingChanges, sourcePartition.start, sourcePartition),
  chunks: (chunk) => {
    const fragmentation = getFragmentation(chunk);
    const tag =
      chunk.segments.length === 0 ? '' : getLayoutKey(chunk.layout) + (fragmentation ? MARKS[fragmentation] : '');
    return buildKeys(
      chunk.pendingRebuild ?? chunk.hold ?? chunk.adoption ?? chunk.isRenamePending,
      ORDER_TIMES.chunks(chunk),
      chunk,
      tag,
    );
  },
  deliveries: (delivery) =>
    buildKeys(
      delivery.closedAt === undefined,
      ORDER_TIMES.deliveries(delivery),
      delivery.sourcePartition,
      delivery.deadline === undefined ? '' : TIMED_TAG,
    ),
  runs: (run) => buildKeys(isOpen(run), run.createdAt, getBoundingInterval(run.lockedIntervals)),
  payloads: (payload) => buildKeys(false, payload.createdAt),
  requests: (request) => buildKeys(request.closedAt === undefined, request.createdAt, request.range),
  results: (batch) => buildKeys(false, batch.createdAt),
  superseded: (superseded) => buildKeys(!superseded.isClosed, superseded.at, superseded),
  erasures: (erasure) => buildKeys(true, erasure.createdAt),
  api_keys: (key) => buildKeys(true, key.createdAt),
};

export const KINDS = Object.keys(KEYS) as Kind[];
