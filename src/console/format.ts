import { PHASES, type Phase } from '../model/delivery.ts';
import { formatAge, formatDuration, SECOND } from '../model/time.ts';
import { formatSpan } from '../status/plan-text.ts';
import type { DeliveryView } from '../status/views.ts';
import { getServerTime } from './api.ts';

export function formatSeconds(amount: number): string {
  return formatDuration(amount * 1000);
}

export function formatAgo(time: string | undefined): string {
  if (!time) return 'never';
  const ms = getServerTime() - Date.parse(time);
  return ms < 2 * SECOND ? 'just now' : `${formatAge(ms)} ago`;
}

/** To the second, in UTC. */
export function formatSecond(time: string): string {
  return time.slice(0, 19).replace('T', ' ');
}

/** To the minute, in UTC. */
export function formatMinute(time: string | number): string {
  return new Date(time).toISOString().slice(0, 16).replace('T', ' ');
}

export function formatHours(intervals: string[]): string {
  return formatSpan(intervals)
    .replace(/(\d)T(\d\d:\d\d)Z/g, '$1 $2')
    .replaceAll('/', ' – ');
}

export function formatAttainment({ met, missed }: { met: number; missed: number }): string {
  // Rounded down, so that one miss among many never reads as 100%.
  return met + missed === 0 ? '–' : `${Math.floor((met / (met + missed)) * 1000) / 10}%`;
}

export const PHASE_LABELS: Record<Phase, string> = {
  discover: 'waiting for readiness',
  scan: 'being scanned',
  queue: 'waiting for slots, inputs or an operator',
  plan: 'being submitted',
  run: 'in the task',
  load: 'waiting for the Broker',
};

export function describePhases({ phases = {} }: Pick<DeliveryView, 'phases'>): string {
  return PHASES.flatMap((phase) =>
    phases[phase] ? `${formatSeconds(phases[phase])} ${PHASE_LABELS[phase]}` : [],
  ).join(', ');
}
