// The forms in which state leaves Sluice. The command line's --json and the API give the same ones.
import { z } from 'zod';
import type { Ledger } from '../ledger/ledger.ts';
import { PHASES, PRIORITY_CLASSES } from '../model/delivery.ts';
import { formatCommand, formatFix, HOLD_CODES, type BlockReason } from '../model/hold.ts';
import { formatInterval, getBoundingInterval } from '../model/interval.ts';
import { REQUEST_STATES, type RequestRecord } from '../model/request.ts';
import type { TableRecord } from '../model/table.ts';
import { alignInterval, formatTime, GRANULARITIES } from '../model/time.ts';
import { VERIFICATION_RESULTS, type ChunkResult } from '../model/verification.ts';
import { listChunkResults } from '../tables/verification/results.ts';

export const time = z.iso.datetime();
export const intervals = z.array(z.string());
export const cluster = z.string().optional().describe('Given unless the table is only in the default cluster.');

export function formatOptionalTime(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : formatTime(ms);
}

const reason = z.object({ code: z.enum(HOLD_CODES).optional(), message: z.string(), fix: z.string().optional() });

const chunkResultView = z.object({
  interval: z.string(),
  result: z.enum(VERIFICATION_RESULTS),
  rows: z.int().optional().describe('Source rows in its inputs.'),
  differences: z.array(z.object({ name: z.string(), files: z.string(), table: z.string() })).optional(),
  reason: z.string().optional().describe('Why it cannot be checked.'),
  fix: z.string().optional(),
});

function toChunkResultView(
  { result, rowCount, differences, reason: cause, ...chunk }: ChunkResult,
  datasource: string,
): z.infer<typeof chunkResultView> {
  // A rebuild that empties a chunk must be forced.
  const fix =
    differences && formatCommand(`sluice rebuild TABLE RANGE${rowCount === 0 ? ' --force' : ''}`, datasource, chunk);
  return { interval: formatInterval(chunk), result, rows: rowCount, differences, reason: cause, fix };
}

export const requestView = z.object({
  id: z.string(),
  state: z.enum(REQUEST_STATES),
  operation: z.string(),
  datasource: z.string(),
  from: time.optional(),
  to: time.optional(),
  by: z.string(),
  createdAt: time,
  startedAt: time.optional(),
  files: z.int().optional().describe('Data files in the hours.'),
  rows: z.int().nullish().describe('Source rows that the Broker serves for the hours.'),
  rowsRead: z.int().nullish().describe('Rows read by the tasks that it waited for; null where Druid gave no report.'),
  reasons: z.array(reason),
  chunks: z.array(chunkResultView).optional().describe('Of `verify`: the results so far, oldest chunk first.'),
});
export type RequestView = z.infer<typeof requestView>;

export const bulkView = z.object({
  requests: z.array(requestView.extend({ cluster: z.string() })).describe('One for each table and cluster.'),
});
export type BulkView = z.infer<typeof bulkView>;

export function toRequestView({
  id,
  state,
  operation,
  datasource,
  range,
  by,
  createdAt,
  startedAt,
  files,
  rows,
  rowsRead,
  reasons,
}: RequestRecord): RequestView {
  return {
    id,
    state,
    operation,
    datasource,
    from: formatOptionalTime(range?.start),
    to: formatOptionalTime(range?.end),
    by,
    createdAt: formatTime(createdAt),
    startedAt: formatOptionalTime(startedAt),
    files,
    rows,
    rowsRead,
    reasons,
  };
}

/** With the results of a `verify`. */
export async function readRequestView(ledger: Ledger, request: RequestRecord): Promise<RequestView> {
  const results = request.verification && (await listChunkResults(ledger, request));
  return { ...toRequestView(request), chunks: results?.map((result) => toChunkResultView(result, request.datasource)) };
}

export const blockReasonView = reason.extend({
  intervals,
  since: time.optional().describe('When the files landed that wait to become ready.'),
  planHash: z.string().optional().describe('What `confirm` takes to accept exactly what the message says.'),
});
export type BlockReasonView = z.infer<typeof blockReasonView>;

export function toBlockReasonView(
  { hold, message, planHash, since, intervals: some }: BlockReason,
  datasource: string,
): BlockReasonView {
  return {
    code: hold,
    message,
    fix: hold && formatFix(hold, datasource, getBoundingInterval(some), planHash),
    planHash,
    since: formatOptionalTime(since),
    intervals: some.map(formatInterval),
  };
}

export const hoursView = z.object({
  state: z.enum(['queryable', 'waiting', 'held']),
  missing: intervals.describe('Hours that have had no files.'),
  unsettled: intervals.describe('Hours with work left.'),
  holds: z.array(blockReasonView),
});
export type HoursView = z.infer<typeof hoursView>;

export const callerView = z.object({
  name: z.string(),
  role: z.enum(['read-only', 'operator']),
  tables: z.array(z.string()).optional(),
});
export type Caller = z.infer<typeof callerView>;

export const chunkView = z.object({
  interval: z.string(),
  tier: z.string().describe('`fresh`, or how the chunk stores its rows.'),
  granularity: z.enum(GRANULARITIES),
  state: z.enum(['complete', 'incomplete', 'outdated', 'held', 'dropped']),
  held: z.boolean().optional().describe('A hold concerns it, such as that of one of its files.'),
  verified: z.enum(['equal', 'differs']).optional().describe('What `verify` last found, unless it has new rows since.'),
  segments: z.int(),
  bytes: z.int(),
});
export type ChunkView = z.infer<typeof chunkView>;

export const deliveryView = z.object({
  id: z.string(),
  hour: time,
  lane: z.enum(PRIORITY_CLASSES),
  files: z.int(),
  bytes: z.int(),
  landedAt: time,
  queryableAt: time.optional(),
  seconds: z.number().optional(),
  phases: z.record(z.string(), z.number()).optional().describe('Where the seconds went, or have gone so far.'),
  currentPhase: z.enum(PHASES).optional().describe('Of a delivery that is not queryable yet.'),
  sla: z.enum(['met', 'missed']).optional(),
});
export type DeliveryView = z.infer<typeof deliveryView>;

export const unmanagedView = z
  .object({ interval: z.string(), segments: z.int(), bytes: z.int(), fix: z.string() })
  .optional()
  .describe('The history before `startAt`, to which tiers and retention do not apply.');

export function toUnmanagedView(table: TableRecord | undefined): z.infer<typeof unmanagedView> {
  const history = table?.unmanagedHistory;
  if (!history) return undefined;
  const fix = formatCommand('sluice adopt TABLE RANGE', table.datasource, alignInterval(history, 'hour'));
  return { interval: formatInterval(history), segments: history.segmentCount, bytes: history.bytes, fix };
}
