import { z } from 'zod';
import { SERVICES } from '../model/health.ts';
import { HOLD_CODES } from '../model/hold.ts';
import { PROBLEM_KINDS, TABLE_STATES } from './attention.ts';
import { runView } from './run-views.ts';
import { blockReasonView, chunkView, cluster, deliveryView, requestView, time, unmanagedView } from './views.ts';

export const tableView = z.object({
  datasource: z.string(),
  cluster,
  state: z.enum(TABLE_STATES),
  checkedAt: time.optional().describe('When a controller last compared it with S3.'),
  problems: z.array(z.object({ kind: z.enum(PROBLEM_KINDS), message: z.string() })).describe('The most urgent first.'),
  paused: z.literal(true).optional(),
  error: z.string().optional(),
  fallback: z.string().optional().describe('Why native tasks stand in for MSQ.'),
  lastDeliveryAt: time.optional(),
  lastQueryableAt: time.optional(),
  sla: z.object({
    withinSeconds: z.number(),
    met: z.int(),
    missed: z.int(),
    oldestPendingSeconds: z.number(),
    everySeconds: z.number().optional(),
    lastMiss: z.object({ at: time, hour: time }).optional(),
  }),
  pending: z
    .object({ deliveries: z.int(), files: z.int(), bytes: z.int() })
    .describe('With the files that wait to become ready.'),
  backfill: z.object({ hoursDone: z.int(), hoursLeft: z.int() }).optional(),
  holdCounts: z.partialRecord(z.enum(HOLD_CODES), z.int()),
  holds: z.array(blockReasonView).describe('Up to 200 for each code.'),
  waits: z.array(blockReasonView),
  runs: z.array(runView).describe('The open ones.'),
  notices: z.array(z.object({ at: time, message: z.string() })),
  unmanaged: unmanagedView,
  erasures: z
    .object({
      count: z.int(),
      values: z.int(),
      unfinished: z.int().describe('Those that failed, and must be repeated.'),
    })
    .optional()
    .describe('Their rows are left out of every load.'),
  recentRuns: z.array(runView).optional(),
  recentDeliveries: z.array(deliveryView).optional(),
  timedDeliveries: z.array(deliveryView).optional().describe('The latest to which the SLA applies.'),
  recentRequests: z.array(requestView).optional(),
  chunks: z.array(chunkView).optional(),
});
export type TableStatus = z.infer<typeof tableView>;

const serviceView = z.object({
  service: z.enum(SERVICES),
  cluster,
  state: z.enum(['reachable', 'unreachable', 'unknown']),
  checkedAt: time,
  since: time.optional().describe('When the first of the failed checks began.'),
  error: z.string().optional(),
});
export type ServiceView = z.infer<typeof serviceView>;

export const statusView = z.object({
  consoleUrl: z.string(),
  services: z.array(serviceView),
  leader: z.string().nullable().describe('The controller that holds the lease, if its heartbeat is recent.'),
  specErrors: z.array(z.string()),
  ledgerErrors: z.array(z.string()).describe('Why a ledger is not being written. Its tables load nothing meanwhile.'),
  tables: z.array(tableView),
});
export type Status = z.infer<typeof statusView>;
