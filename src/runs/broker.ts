import type { ServedSegment } from '../druid/druid.ts';
import { Changes } from '../ledger/changes.ts';
import { describeIntervals, overlap, type Interval } from '../model/interval.ts';
import type { LoadingState, RestoringState, Run } from '../model/run.ts';
import { filterSegmentsIn, type Segment } from '../model/segment.ts';
import { formatDuration } from '../model/time.ts';
import type { Context } from './context.ts';
import { getOutputIntervals } from './lifecycle.ts';

export function isSameSegment(entry: ServedSegment, segment: Segment): boolean {
  return entry.version === segment.version && entry.partition === segment.partition && overlap(entry, segment);
}

export function servesAll(served: ServedSegment[], segments: Segment[]): boolean {
  return segments.every((segment) => served.some((entry) => isSameSegment(entry, segment)));
}

/** Whether the Broker's timeline in the intervals is exactly these segments. */
export async function servesExactly(
  { druid, spec }: Context,
  intervals: Interval[],
  segments: Segment[],
  datasource = spec.datasource,
): Promise<boolean> {
  const served = await druid.listServedSegments(datasource, intervals);
  return (
    servesAll(served, filterSegmentsIn(segments, intervals)) &&
    served.every((entry) => segments.some((segment) => isSameSegment(entry, segment)))
  );
}

/** Holds a run whose publication the Broker does not serve within `tasks.loadTimeout`. */
export async function checkLoadTimeout(ctx: Context, run: Run, state: LoadingState | RestoringState): Promise<void> {
  const { loadTimeout } = ctx.config.tasks;
  if (state.hold || ctx.clock.now() - state.publication.at < loadTimeout) return;
  const message = `The ${run.kind} of ${describeIntervals(getOutputIntervals(run))} is published, but after ${formatDuration(loadTimeout)} the Broker does not serve it.`;
  await ctx.commit(new Changes().put('runs', { ...run, state: { ...state, hold: { code: 'not_loaded', message } } }));
}
