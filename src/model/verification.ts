import { covers, subtract, union, type Interval } from './interval.ts';

/**
 * How a stored column enters a digest. The first five are hashed. The others weight that hash or are aggregated by it:
 * `computedDouble` is a dimension whose last digits depend on the order in which a statement added its terms.
 */
export interface DigestColumn {
  name: string;
  role:
    | 'time'
    | 'text'
    | 'list'
    | 'double'
    | 'float'
    | 'count'
    | 'longSum'
    | 'doubleSum'
    | 'computedDouble'
    | 'min'
    | 'max';
  type: 'string' | 'strings' | 'long' | 'double' | 'timestamp';
}

/** Aggregates of a chunk's rows by name, which do not depend on their order or rollup. */
export type Digest = Record<string, string>;

export const VERIFICATION_RESULTS = ['equal', 'differs', 'unchecked'] as const;

export interface Difference {
  /** `rows`, `digest`, or a metric's name. */
  name: string;
  files: string;
  table: string;
}

export interface ChunkResult extends Interval {
  result: (typeof VERIFICATION_RESULTS)[number];
  /** Source rows in the files. */
  rowCount?: number;
  /** Source rows in the table, or stored ones where no metric counts them. */
  tableRowCount?: number;
  differences?: Difference[];
  /** Why it cannot be checked. */
  reason?: string;
}

/** The progress of a `verify` request, which goes from the newest chunk to the oldest, one run at a time. */
export interface Verification {
  /** The chunks that start at this time or later have their results stored. */
  cursor: number;
  chunkCount: number;
  /** The run that checks the chunks from `start` up to the cursor. */
  run?: { id: string; start: number; unchecked: ChunkResult[] };
  /** Since when those chunks have been changing. */
  unstableSince?: number;
  hasFailedRun?: true;
}

/** Some results of a `verify` request. Years of them would make each write of the request megabytes. */
export interface ResultBatch {
  id: string;
  datasource: string;
  requestId: string;
  /** That of the request, by which its batches are found and pruned. */
  createdAt: number;
  results: ChunkResult[];
}

/** What the latest checks of a table's chunks found. */
export interface VerificationMarks {
  equal: Interval[];
  /** One interval for each chunk. */
  differing: Interval[];
  /** Of the last request that ended. */
  uncheckedCount?: number;
  /** When a request last ended without a failed task. */
  completedAt?: number;
  /** When the spec's `verify.cron` last started a check, or was first seen. */
  scheduledAt?: number;
}

interface Marked {
  verification?: VerificationMarks;
}

export function getVerificationMarks(table: Marked): VerificationMarks {
  return (table.verification ??= { equal: [], differing: [] });
}

export function recordChunkResults(table: Marked, results: ChunkResult[]): void {
  const checked = results.filter(({ result }) => result !== 'unchecked');
  const listWith = (expected: ChunkResult['result']): Interval[] =>
    checked.flatMap(({ result, start, end }) => (result === expected ? { start, end } : []));
  const marks = getVerificationMarks(table);
  clearVerificationMarks(table, checked, 'replaced');
  marks.equal = union([...marks.equal, ...listWith('equal')]);
  marks.differing.push(...listWith('differs'));
}

/** New rows have not been checked. Only replacing a chunk's rows repairs a difference. */
export function clearVerificationMarks(
  { verification }: Marked,
  intervals: Interval[],
  change: 'appended' | 'replaced',
): void {
  if (!verification) return;
  verification.equal = subtract(verification.equal, intervals);
  if (change === 'replaced')
    verification.differing = verification.differing.filter((chunk) => !covers(intervals, [chunk]));
}
