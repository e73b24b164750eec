// What the steps of an erasure share.
import { Changes } from '../../ledger/changes.ts';
import type { Erasure, ErasureProgress } from '../../model/erasure.ts';
import { covers, describeIntervals, intersect, union, type Interval } from '../../model/interval.ts';
import type { Layout } from '../../model/layout.ts';
import type { BaseWork, Proposal } from '../../model/run.ts';
import { DAY, getBucket } from '../../model/time.ts';
import type { Context } from '../../runs/context.ts';

/** `progress` is changed in place, and committed with `changes`. */
export interface StepInput extends Erasure {
  rootId: string;
  progress: ErasureProgress;
  changes: Changes;
  /** The step has lasted too long to go on waiting for others. */
  isOverdue: boolean;
}

/** The runs to start next, of which there are none when the step is complete, or what it waits for. */
export type StepResult = Proposal[] | string;

/** Each waits for the Coordinator, so several are under way at once. */
export const MAX_RUNS = 16;

export function reportProblem(
  { spec }: Context,
  progress: ErasureProgress,
  intervals: Interval[],
  cause: string,
): void {
  progress.handled = union([...progress.handled, ...intervals]);
  progress.unclean = union([...progress.unclean, ...intervals]);
  progress.problems.push(`${spec.datasource}: ${describeIntervals(intervals)} is not clean. ${cause}`);
}

/** Their older segments are purged whichever run replaces them. */
export function recordChangedIntervals(progress: ErasureProgress, intervals: Interval[]): void {
  progress.intervals = union([...progress.intervals, ...intervals]);
}

export function createWork({ spec, clock }: Context, intervals: Interval[], layout: Layout, purpose: string): BaseWork {
  const reason = `to ${purpose} in ${describeIntervals(intervals)}`;
  const empty = { inputs: [], deliveries: [], bytes: 0, since: clock.now() };
  return {
    datasource: spec.datasource,
    priorityClass: 'backfill',
    reason,
    lockedIntervals: intervals,
    layout,
    ...empty,
  };
}

/** Calls `plan` with ever more of the oldest `intervals`, until it gives `MAX_RUNS` runs or has them all. */
export async function planOldestRuns(
  intervals: Interval[],
  plan: (oldest: Interval[]) => Promise<Proposal[]>,
): Promise<Proposal[]> {
  if (!intervals[0]) return [];
  const { start } = getBucket(intervals[0].start, 'day');
  for (let spanMs = MAX_RUNS * DAY; ; spanMs *= 4) {
    const oldest = intersect(intervals, [{ start, end: start + spanMs }]);
    const proposals = await plan(oldest);
    if (proposals.length >= MAX_RUNS || covers(oldest, intervals)) return proposals;
  }
}

export async function listLockedIntervals({ ledger, spec }: Context): Promise<Interval[]> {
  return (await ledger.listOpen('runs', spec.datasource)).flatMap((run) => run.lockedIntervals);
}
