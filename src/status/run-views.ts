import { z } from 'zod';
import { PRIORITY_CLASSES } from '../model/delivery.ts';
import { formatInterval } from '../model/interval.ts';
import { listFileIds, type Attempt, type Run } from '../model/run.ts';
import { formatTime } from '../model/time.ts';
import { describeFault } from '../runs/faults.ts';
import { blockReasonView, cluster, formatOptionalTime, intervals, time } from './views.ts';

export const runView = z.object({
  id: z.string(),
  kind: z.string(),
  lane: z.enum(PRIORITY_CLASSES),
  state: z.string().describe('`unknown` for an open run that cannot be followed.'),
  reason: z.string(),
  note: z.string().optional(),
  claims: intervals,
  files: z.int(),
  bytes: z.int(),
  createdAt: time,
  endedAt: time.optional(),
  attempts: z.array(
    z.object({
      taskId: z.string(),
      engine: z.enum(['msq', 'native']),
      slots: z.int(),
      outcome: z.string().optional(),
      error: z.string().optional(),
      druidError: z.string().optional().describe("Druid's own text, where that is not the cause."),
      stage: z.int().optional(),
      stages: z.int().optional(),
      phase: z.string().optional(),
      rowsRead: z.int().nullable().describe('Null where Druid gave no report.'),
      rowsWritten: z.int().nullable(),
      workers: z.array(z.object({ id: z.string(), state: z.string() })),
    }),
  ),
});
export type RunView = z.infer<typeof runView>;

export function toRunView(run: Run): RunView {
  const { id, kind, priorityClass, state, reason, bytes } = run;
  return {
    ...{
      id,
      kind,
      lane: priorityClass,
      state: state.kind,
      reason,
      note: 'note' in state ? state.note : undefined,
      bytes,
    },
    claims: run.lockedIntervals.map(formatInterval),
    files: listFileIds(run).length,
    createdAt: formatTime(run.createdAt),
    endedAt: formatOptionalTime('at' in state ? state.at : undefined),
    attempts: run.attempts.map(toAttemptView),
  };
}

const STOP_CAUSES: Partial<Record<NonNullable<Attempt['stopped']>, string>> = {
  cancelled: 'Sluice stopped the task, because an operator cancelled the run.',
  preempted: 'Sluice stopped the task, because new data needed its slots or chunks.',
};

function toAttemptView({
  taskId,
  engine,
  slots,
  outcome,
  fault,
  stopped,
  progress,
}: Attempt): RunView['attempts'][number] {
  const druidError = fault && `${fault.code}: ${fault.message}`;
  const error = fault && ((stopped && STOP_CAUSES[stopped]) ?? describeFault(fault));
  return {
    ...{ taskId, engine, slots, outcome, error, druidError: error === druidError ? undefined : druidError },
    ...progress,
    rowsRead: progress?.rowsRead ?? null,
    rowsWritten: progress?.rowsWritten ?? null,
    workers: progress?.workers ?? [],
  };
}

/** The ledger has only the last state that was seen of an open run. */
export function markRunUnknown<T extends RunView>(run: T, reason: string | undefined): T {
  if (reason === undefined || run.endedAt || run.state === 'queued') return run;
  return { ...run, state: 'unknown', note: `It was last seen ${run.state}. ${reason}` };
}

export const runDetailView = runView.extend({
  datasource: z.string(),
  cluster,
  holds: z
    .array(blockReasonView)
    .describe('Of a failed run: what its files are held for, which may have been found later.'),
  objects: z.array(z.object({ key: z.string(), bytes: z.int() })).describe('The files that it reads.'),
  tasks: z.array(
    z.object({
      id: z.string(),
      url: z.string().describe("The task in Druid's console."),
      sql: z.string().optional(),
      spec: z.record(z.string(), z.unknown()).optional().describe('A native task, where there is no SQL.'),
    }),
  ),
});
export type RunDetail = z.infer<typeof runDetailView>;
