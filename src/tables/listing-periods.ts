// How often a table is listed. S3 charges for each call, so the defaults list often only where that can find something.
import type { TableRecord } from '../model/table.ts';
import { MINUTE } from '../model/time.ts';
import { DEFAULT_POLL_MS, DEFAULT_SWEEP_MS, type Config } from '../spec/config-schema.ts';
import type { Spec } from '../spec/spec.ts';
import { findRhythm, getNextPollTime } from './rhythm.ts';

/** Until an event has announced a delivery, a lost one must leave time for the default SLA. */
const UNPROVEN_SWEEP_MS = 4 * MINUTE;
const PROVEN_SWEEP_MS = 15 * MINUTE;
/** Whoever has just added a table is likely to be trying it. */
const NEW_TABLE_MS = 10 * MINUTE;

/** Whether S3's events announce the table's files. `unproven` is the state until the first delivery. */
export type EventState = 'absent' | 'unproven' | 'proven';

export interface ListingInputs {
  spec: Spec;
  discovery: Config['discovery'];
  events: EventState;
  table?: Pick<TableRecord, 'createdAt' | 'arrivals'>;
  /** The LIST calls of the last sweep. */
  sweepCallCount: number;
}

/** A trigger or an event then causes the listing that finds a delivery. */
export function isAnnounced({ spec, events }: ListingInputs): boolean {
  return spec.sources.length > 0 && (events !== 'absent' || spec.sources.every(({ source }) => source.ready.trigger));
}

export function getSweepMs(inputs: ListingInputs): number {
  const { discovery, events, sweepCallCount } = inputs;
  if (discovery.sweep !== undefined || !isAnnounced(inputs)) return discovery.sweep ?? DEFAULT_SWEEP_MS;
  // A layout whose sweep takes many calls gets fewer sweeps, unless only those might find its files.
  return events === 'unproven'
    ? UNPROVEN_SWEEP_MS
    : Math.min(discovery.history, PROVEN_SWEEP_MS * Math.max(1, sweepCallCount));
}

/** Returns when the current hours are listed next, given when they were listed last. */
export function createPollSchedule(inputs: ListingInputs): (polledAt: number) => number {
  const { spec, discovery, table } = inputs;
  // A derived table lists only the ledger.
  if (discovery.poll !== undefined || spec.sources.length === 0 || !table)
    return (polledAt) => polledAt + (discovery.poll ?? DEFAULT_POLL_MS);
  if (isAnnounced(inputs)) return () => Infinity;
  const rhythm = findRhythm(table.arrivals ?? [], spec.sla.every, DEFAULT_POLL_MS);
  return (polledAt) => {
    if (polledAt < table.createdAt + NEW_TABLE_MS) return polledAt + DEFAULT_POLL_MS;
    return rhythm ? getNextPollTime(rhythm, polledAt) : Infinity;
  };
}
