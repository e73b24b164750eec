// The one place that decides a table's state. `status`, the API, the metrics and the console all show this.
import type { Ledger } from '../ledger/ledger.ts';
import type { Kind, Records } from '../ledger/schema.ts';
import type { Delivery } from '../model/delivery.ts';
import type { PartitionRecord } from '../model/partition.ts';
import type { Run } from '../model/run.ts';
import type { TableRecord } from '../model/table.ts';
import { formatAge, formatDuration } from '../model/time.ts';
import { formatCount, getMin, sum, truncate } from '../model/util.ts';
import type { Spec } from '../spec/spec.ts';
import { PROBLEM_KINDS, type ProblemKind } from './attention.ts';
import { findUnknownReason, type Evidence } from './evidence.ts';
import type { TableStatus } from './status-views.ts';

/** What a status needs of a spec. For a rejected one, the ledger supplies it. */
export type StatusSpec = Pick<Spec, 'datasource' | 'sla' | 'sources'>;

/** A table's open work. */
export interface TableRecords<S extends StatusSpec = StatusSpec> {
  spec: S;
  table?: TableRecord;
  deliveries: Delivery[];
  partitions: PartitionRecord[];
  runs: Run[];
}

export interface TableSummary extends Pick<TableStatus, 'state' | 'problems' | 'holdCounts' | 'pending' | 'error'> {
  /** Of the oldest files to which the SLA applies, and that are not queryable. */
  oldestPendingMs: number;
  unknownReason?: string;
}

/** Four queries, however many tables there are. */
export async function readTableRecords<S extends StatusSpec>(ledger: Ledger, specs: S[]): Promise<TableRecords<S>[]> {
  const groupOpenRecords = async <K extends Kind>(kind: K): Promise<Map<string, Records[K][]>> =>
    Map.groupBy(
      await ledger.listOpen(kind, specs.length === 1 ? specs[0]?.datasource : undefined),
      ({ datasource }) => datasource,
    );
  const [tables, partitions, deliveries, runs] = [
    await groupOpenRecords('tables'),
    await groupOpenRecords('partitions'),
    await groupOpenRecords('deliveries'),
    await groupOpenRecords('runs'),
  ];
  return specs.map((spec) => ({
    spec,
    table: tables.get(spec.datasource)?.[0],
    deliveries: deliveries.get(spec.datasource) ?? [],
    partitions: partitions.get(spec.datasource) ?? [],
    runs: runs.get(spec.datasource) ?? [],
  }));
}

/** `ledgerError` is not in the table's record, since storing it fails too. */
export function summarizeTable(
  records: TableRecords,
  evidence: Evidence,
  { specError, ledgerError }: { specError?: string; ledgerError?: string } = {},
): TableSummary {
  const { spec, table, deliveries, partitions } = records;
  const waiting = partitions.flatMap(({ pendingChanges }) => pendingChanges?.waitingFiles ?? []);
  const timed = [
    ...deliveries.filter(({ deadline }) => deadline !== undefined),
    ...waiting.filter(({ isTimed }) => isTimed),
  ];
  const oldestPendingMs = Math.max(0, evidence.now - getMin(timed.map(({ landedAt }) => landedAt)));
  const holdCounts = countHolds(table);
  const error = ledgerError ?? table?.error;
  const unknownReason = table && findUnknownReason(evidence, spec);
  const differingCount = table?.verification?.differing.length ?? 0;
  const describePending = (): string => describePendingWork(records, oldestPendingMs);
  const { within } = spec.sla;
  const messages: Record<ProblemKind, string | false | undefined> = {
    overdue: table && describeOverdueFeed(spec, table, evidence.now),
    failing: error,
    sla_missed: oldestPendingMs > within && describePending(),
    differs:
      differingCount > 0 && `verify found that it differs from its files in ${formatCount(differingCount, 'chunk')}.`,
    sla_at_risk: oldestPendingMs > within / 2 && oldestPendingMs <= within && describePending(),
    held: describeHolds(table, holdCounts),
    unknown: unknownReason,
    spec_rejected:
      specError &&
      `Its spec is rejected. Only a controller that has loaded a valid version goes on with that: ${specError}`,
    paused: table?.paused && 'It is paused, so no task starts.',
    fallback: table?.fallbackInUse && `It has fallen back to native tasks: ${table.fallbackInUse}.`,
  };
  const problems = PROBLEM_KINDS.flatMap((kind) => (messages[kind] ? { kind, message: messages[kind] } : []));
  return {
    state: getTableState(records, new Set(problems.map(({ kind }) => kind))),
    problems,
    error,
    holdCounts,
    pending: {
      deliveries: deliveries.length,
      files: sum([...deliveries.map(({ files }) => files), ...waiting.map(({ count }) => count)]),
      bytes: sum([...deliveries, ...waiting].map(({ bytes }) => bytes)),
    },
    oldestPendingMs,
    unknownReason,
  };
}

function getTableState(
  { spec, table, runs, deliveries }: TableRecords,
  problems: Set<ProblemKind>,
): TableStatus['state'] {
  const state = (['failing', 'paused', 'held', 'unknown', 'overdue'] as const).find((kind) => problems.has(kind));
  if (state || !table) return state ?? 'new';
  if (runs.length > 0 || (deliveries.length > 0 && spec.sources.length > 0)) return 'working';
  return table.blockReasons.some(({ intervals }) => intervals.length > 0) ? 'waiting' : 'queryable';
}

function countHolds(table: TableRecord | undefined): TableStatus['holdCounts'] {
  const counts = { ...table?.omittedHoldCounts };
  for (const { hold } of table?.blockReasons ?? []) if (hold) counts[hold] = (counts[hold] ?? 0) + 1;
  return counts;
}

function describeHolds(table: TableRecord | undefined, counts: TableStatus['holdCounts']): string | undefined {
  const first = table?.blockReasons.find(({ hold }) => hold && hold !== 'paused');
  const entries = Object.entries(counts);
  if (!first) return undefined;
  const total = sum(entries.map(([, count]) => count));
  if (total === 1) return `${first.hold}: ${truncate(first.message, 300)}`;
  const list = entries.map(([code, count]) => `${count} ${code}`).join(', ');
  return `${formatCount(total, 'hold')} (${list}), such as: ${truncate(first.message, 300)}`;
}

/** The threshold is that of the alert SluiceDeliveryMissing. */
function describeOverdueFeed(
  { sla: { every, within } }: StatusSpec,
  table: TableRecord,
  now: number,
): string | undefined {
  const silenceMs = now - (table.lastDeliveryAt ?? table.createdAt);
  if (every === undefined || silenceMs <= every + within) return undefined;
  return `No delivery has arrived for ${formatAge(silenceMs)}; sla.every is ${formatDuration(every)}.`;
}

function describePendingWork({ spec, table, runs }: TableRecords, ageMs: number): string {
  const wait = table?.blockReasons.find(({ hold }) => !hold);
  const cause = wait?.message ?? (runs[0] && `The ${runs[0].kind} ${runs[0].id} is ${runs[0].state.kind}.`);
  const age = `Files have been pending for ${formatAge(ageMs)}; sla.within is ${formatDuration(spec.sla.within)}.`;
  return cause ? `${age} ${truncate(cause, 300)}` : age;
}
