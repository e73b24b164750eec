// How tables are ranked for an operator. The console imports this too.
import { SERVICE_NAMES } from '../model/health.ts';
import { formatAge } from '../model/time.ts';
import type { ServiceView, TableStatus } from './status-views.ts';

export const TABLE_STATES = [
  'new',
  'queryable',
  'waiting',
  'working',
  'overdue',
  'unknown',
  'paused',
  'held',
  'failing',
] as const;

/** The most urgent first. */
export const PROBLEM_KINDS = [
  'overdue',
  'failing',
  'sla_missed',
  'differs',
  'sla_at_risk',
  'held',
  'unknown',
  'spec_rejected',
  'paused',
  'fallback',
] as const;
export type ProblemKind = (typeof PROBLEM_KINDS)[number];

function getRank({ problems: [problem], state }: TableStatus): number {
  return problem ? PROBLEM_KINDS.indexOf(problem.kind) : PROBLEM_KINDS.length + Number(state === 'queryable');
}

export function sortByAttention(tables: TableStatus[]): TableStatus[] {
  return tables.toSorted((a, b) => getRank(a) - getRank(b) || a.datasource.localeCompare(b.datasource));
}

export function isUpToDate({ state, problems }: TableStatus): boolean {
  return state === 'queryable' && problems.length === 0;
}

/** Undefined for a service that is reachable. */
export function describeService(
  { service, cluster, state, checkedAt, since, error }: ServiceView,
  now: number,
): string | undefined {
  const name = `${SERVICE_NAMES[service]}${cluster ? ` of ${cluster}` : ''}`;
  if (state === 'unknown') return `${name} was last checked ${formatAge(now - Date.parse(checkedAt))} ago.`;
  if (since === undefined) return undefined;
  const failure = service === 'ledger' ? 'unreachable or unwritable' : 'unreachable';
  return `${name} has been ${failure} since ${since.replace(/\.\d+/, '')} (${formatAge(now - Date.parse(since))}): ${error}`;
}
