import { getRequiredEngine } from '../compiler/engine.ts';
import type { BlockReason } from '../model/hold.ts';
import { getRetryTime, type Proposal, type Run } from '../model/run.ts';
import { formatTime, SECOND } from '../model/time.ts';
import { createBlockReason, type Candidate } from '../plan/admission.ts';
import { chooseWorkerLimit } from '../plan/worker-count.ts';
import type { Planned } from './planning.ts';

const UNRESOLVED_AFTER_MS = 30 * SECOND;

function listStartableWork({ view, plan }: Planned): (Proposal | Run)[] {
  const isDue = ({ state, stop }: Run): boolean =>
    state.kind === 'queued' && !stop && (state.notBefore ?? 0) <= view.now;
  return [...view.runs.filter(isDue), ...plan.proposals];
}

/** The runs that need their next attempt, and the new ones. */
export function listCandidates(planned: Planned): Candidate[] {
  const { spec, table, now } = planned.view;
  const avoided = table.fallback && table.fallback.until > now ? table.fallback.reason : undefined;
  return ((table.paused ?? table.hold) ? [] : listStartableWork(planned)).map((work) => ({
    work,
    spec,
    requires: getRequiredEngine(work, spec),
    avoidMsq: ('tuning' in work && work.tuning.fallback) || avoided,
    workerLimit:
      work.kind === 'append' && work.priorityClass === 'fresh'
        ? chooseWorkerLimit(table.taskSamples, work.bytes, spec.sla.within)
        : undefined,
  }));
}

/** Why work is no candidate: the table is paused, a run is backing off, or its ended task cannot be judged yet. */
export function listDeferredWork(planned: Planned | undefined, runs: Run[]): BlockReason[] {
  const backoffs = runs.flatMap((run) => {
    const { fault } = run.attempts.at(-1) ?? {};
    const retryTime = getRetryTime(run);
    if (retryTime === undefined || !fault) return [];
    return createBlockReason(
      run,
      `The ${run.kind} is tried again from ${formatTime(retryTime)}, after ${fault.code}: ${fault.message}`,
    );
  });
  const unresolved = runs.flatMap((run) => {
    const { taskId, endedAt = Infinity } = run.attempts.at(-1) ?? {};
    if (run.state.kind !== 'running' || !planned || planned.view.now < endedAt + UNRESOLVED_AFTER_MS) return [];
    const message = `The ${run.kind}'s task ${taskId} has ended. What it wrote is checked once Druid has freed its slot, and the other tasks in its chunks have ended.`;
    return createBlockReason(run, message);
  });
  const paused = planned?.view.table.paused
    ? [...runs.filter(({ state }) => state.kind === 'queued'), ...planned.plan.proposals]
    : [];
  return [
    ...backoffs,
    ...unresolved,
    ...paused.map((work) => createBlockReason(work, 'The table is paused.', 'paused')),
  ];
}
