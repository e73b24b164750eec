import type { Features, Slots } from '../druid/druid.ts';
import { PRIORITY_CLASSES, type PriorityClass } from '../model/delivery.ts';
import type { BlockReason } from '../model/hold.ts';
import { hasOverlap } from '../model/interval.ts';
import { getStatement, isPreemptible, listFileIds, type Engine, type Proposal, type Run } from '../model/run.ts';
import { MINUTE } from '../model/time.ts';
import { formatCount, getMax, sum } from '../model/util.ts';
import type { Spec } from '../spec/spec.ts';

/** A worker costs seconds to start, which less input than this does not earn back. */
const BYTES_PER_WORKER = 8e6;
const DERIVING_WORKERS = 3;
/** A controller task and one worker. */
const MSQ_SLOTS = 2;
/** After this long, work of a lower priority class competes with late files. */
const STARVATION_MS = 30 * MINUTE;
/** After this long, a cluster on which others leave one slot free counts as too small for MSQ. */
const CROWDED_MS = MINUTE;

export type Requirement = { engine: 'native' } | { engine: 'msq'; feature: string };

export interface Candidate {
  /** A new run, or one that needs another attempt. */
  work: Proposal | Run;
  spec: Spec;
  /** The only engine that can do this step, whatever the spec prefers. */
  requires?: Requirement;
  /** Why MSQ is being avoided after a failure. */
  avoidMsq?: string;
  workerLimit?: number;
}

export interface Grant {
  engine: Engine;
  slots: number;
  /** Why it is not on MSQ, though the spec would be. */
  fallback?: string;
}

export type Decision<C> = { candidate: C } & ({ grant: Grant } | { obstacle: BlockReason });

/** Granted slots count as taken until this is disposed, by when the ledger has the runs that use them. */
export interface SlotReservation extends Disposable {
  decisions: Decision<Candidate>[];
}

export interface Cluster {
  slots: Slots;
  features: Features;
  /** Sluice's own runs that have a task. They count with all their slots, also before their workers start. */
  running: Run[];
  /** Slots that were granted to work which is still being launched. */
  reserved?: { work: Proposal; slots: number }[];
}

/** Decides, most urgent first, what starts now, on which engine and with how many slots. Pure. */
export function admitCandidates<C extends Candidate>(candidates: C[], cluster: Cluster, now: number): Decision<C>[] {
  const { total } = cluster.slots;
  const taken: { work: Proposal; slots: number }[] = [
    ...cluster.running.flatMap((run) => run.attempts.slice(-1).map(({ slots }) => ({ work: run, slots }))),
    ...(cluster.reserved ?? []),
  ];
  const usable =
    total - cluster.slots.running.filter((id) => !cluster.running.some((run) => isTaskOfRun(id, run))).length;
  const countUsedSlots = (counts: (work: Proposal) => boolean): number =>
    sum(taken.filter(({ work }) => counts(work)).map(({ slots }) => slots));
  // Where the cluster is large enough, lower priority classes leave room for a delivery to start at once.
  const lowerLimit = usable >= 2 * MSQ_SLOTS ? usable - Math.max(MSQ_SLOTS, Math.floor(usable / 4)) : usable;
  const countFreeSlots = ({ work, spec }: Candidate): number =>
    Math.min(
      usable - countUsedSlots(() => true),
      (spec.maxSlots ?? Infinity) - countUsedSlots((other) => other.datasource === work.datasource),
      isLowPriority(work.priorityClass)
        ? lowerLimit - countUsedSlots((other) => isLowPriority(other.priorityClass))
        : Infinity,
    );

  let outranked = false;
  const granted: { candidate: Candidate; grant: Grant; share: { slots: number } }[] = [];
  const decisions = sortByPriority(candidates, now).map((candidate): Decision<C> => {
    const { work } = candidate;
    const refuseCandidate = (message: string, hold?: BlockReason['hold']): Decision<C> => ({
      candidate,
      obstacle: createBlockReason(work, message, hold),
    });
    const choice = chooseEngine(candidate, cluster, usable, now);
    if ('hold' in choice) return refuseCandidate(choice.message, choice.hold);
    if (granted.some((other) => hasConflict(other.candidate.work, work)))
      return refuseCandidate('Waits for a more urgent run on the same chunks or files.');
    const slots = needsNoTask(work) ? 0 : choice.engine === 'msq' ? MSQ_SLOTS : 1;
    if (slots > 0 && (outranked || countFreeSlots(candidate) < slots)) {
      // Smaller tasks must not keep taking the slots that this one is waiting for.
      outranked ||= usable >= slots && usable - countUsedSlots(() => true) < slots;
      return refuseCandidate(
        total === 0
          ? 'Waits for Druid to have a worker.'
          : `Waits for ${formatCount(slots, 'free task slot')} of ${total} in the ${work.priorityClass} lane.`,
      );
    }
    const [grant, share] = [
      { ...choice, slots },
      { work, slots },
    ];
    taken.push(share);
    granted.push({ candidate, grant, share });
    return { candidate, grant };
  });

  // Slots that nothing waits for become workers.
  for (const { candidate, grant, share } of outranked ? [] : granted) {
    const workers = Math.min(
      getWorkerCount(candidate.work),
      candidate.workerLimit ?? Infinity,
      grant.slots + countFreeSlots(candidate) - 1,
    );
    // A native task with one worker does the work itself.
    if (grant.slots > 0 && workers > 1) grant.slots = share.slots = workers + 1;
  }
  return decisions;
}

/** On a cluster too small to keep room for it, a fresh delivery that gets no slot pushes the running rewrites aside. */
export function findPreemptedRuns(decisions: Decision<Candidate>[], { running }: Cluster): Run[] {
  const isFresh = ({ candidate }: Decision<Candidate>): boolean => candidate.work.priorityClass === 'fresh';
  const starves = decisions.some((decision) => isFresh(decision) && 'obstacle' in decision && !decision.obstacle.hold);
  const moves =
    decisions.some((decision) => isFresh(decision) && 'grant' in decision) ||
    running.some(({ priorityClass }) => priorityClass === 'fresh');
  return starves && !moves ? running.filter(isPreemptible) : [];
}

export function createBlockReason(
  { lockedIntervals, deliveries }: Proposal,
  message: string,
  hold?: BlockReason['hold'],
): BlockReason {
  return { hold, message, intervals: lockedIntervals, deliveries };
}

export function needsNoTask(work: Proposal): boolean {
  const isEmpty = work.inputs.length === 0 && !getStatement(work)?.intervals.length;
  if (work.kind === 'erase') return work.baseline?.rows === 0;
  return work.kind === 'drop' || (work.kind === 'rebuild' && isEmpty);
}

/** MSQ's workers carry their controller's id. A native task's sub-tasks carry only the datasource. */
function isTaskOfRun(id: string, { attempts }: Run): boolean {
  const { taskId, engine, target } = attempts.at(-1) ?? {};
  if (id === taskId || id.startsWith(`${taskId}-`)) return true;
  return engine === 'native' && /^(single_phase|partial)_/.test(id) && id.includes(`_${target}_`);
}

function isLowPriority(priorityClass: PriorityClass): boolean {
  return priorityClass === 'backfill' || priorityClass === 'maintenance';
}

function sortByPriority<C extends Candidate>(candidates: C[], now: number): C[] {
  return candidates
    .map((candidate) => {
      const { priorityClass, since, lockedIntervals, inputs } = candidate.work;
      const rank = PRIORITY_CLASSES.indexOf(
        isLowPriority(priorityClass) && now - since > STARVATION_MS ? 'late' : priorityClass,
      );
      const newest = getMax(
        [...lockedIntervals, ...inputs.map(({ sourceInterval }) => sourceInterval)].map(({ end }) => end),
      );
      return { candidate, rank, priority: candidate.spec.priority, newest, since };
    })
    .sort((a, b) => a.rank - b.rank || b.priority - a.priority || b.newest - a.newest || a.since - b.since)
    .map(({ candidate }) => candidate);
}

function hasConflict(a: Proposal, b: Proposal): boolean {
  if (a.datasource !== b.datasource) return false;
  const files = new Set(listFileIds(a));
  return hasOverlap(a.lockedIntervals, b.lockedIntervals) || listFileIds(b).some((id) => files.has(id));
}

function countObjects({ inputs }: Proposal): number {
  return sum(inputs.flatMap(({ files }) => files.map(({ stagedCopy }) => stagedCopy?.keys.length ?? 1)));
}

/** Druid never splits a file, so more workers than files would idle. */
export function getWorkerCount(work: Proposal | Run): number {
  // How much a derived table reads is not known here, and its inputs are usually large.
  if (getStatement(work) && !('tuning' in work && work.tuning.slots)) return DERIVING_WORKERS;
  const files = work.inputs.length > 0 ? countObjects(work) : Infinity;
  const limit = 'tuning' in work && work.tuning.slots ? work.tuning.slots - 1 : Infinity;
  return Math.min(files, Math.ceil(work.bytes / BYTES_PER_WORKER), limit);
}

/** Why this cluster's MSQ cannot write the spec's columns. */
export function findMsqObstacle({ dimensions, metrics }: Spec, { msqNestedColumns }: Features): string | undefined {
  const array = dimensions.find(({ type }) => type.endsWith('[]'));
  const json = metrics.length > 0 ? dimensions.find(({ type }) => type === 'json') : undefined;
  // `arrayIngestMode` applies to all columns, and only its `mvd` keeps the order of a multi-value string.
  if (array && dimensions.some(({ type }) => type === 'strings'))
    return `MSQ cannot write the array ${array.name} beside a strings column`;
  const feature = array ? `store the array ${array.name}` : json && `roll up the json column ${json.name}`;
  return feature && !msqNestedColumns ? `MSQ cannot ${feature} before Druid 32` : undefined;
}

function chooseEngine(
  { work, spec, requires, avoidMsq }: Candidate,
  { features, slots }: Cluster,
  usable: number,
  now: number,
): Omit<Grant, 'slots'> | Required<Pick<BlockReason, 'hold' | 'message'>> {
  if (!features.sqlNulls) {
    return { hold: 'null_handling', message: 'This cluster turns null into zero, so bad rows would load unnoticed.' };
  }
  if (requires?.engine === 'native' || needsNoTask(work) || (spec.engine === 'native' && !requires))
    return { engine: 'native' };
  const msqObstacle = work.kind === 'append' || work.kind === 'rebuild' ? findMsqObstacle(spec, features) : undefined;
  let impossible: string | undefined;
  if (spec.engine === 'native') impossible = 'the spec says engine: native';
  else if (!features.msq) impossible = 'the cluster has no MSQ';
  else if (msqObstacle) impossible = msqObstacle;
  else if (slots.total === 1 || spec.maxSlots === 1) impossible = 'MSQ needs two task slots';
  if (spec.engine === 'msq' || requires) {
    const need = requires ? `Only MSQ can do ${requires.feature}` : 'The spec says engine: msq';
    return impossible ? { hold: 'no_engine', message: `${need}, but ${impossible}.` } : { engine: 'msq' };
  }
  const crowded = usable === 1 && now - work.since > CROWDED_MS ? 'other tasks leave only one slot free' : undefined;
  const fallback = impossible ?? avoidMsq ?? crowded;
  return { engine: fallback ? 'native' : 'msq', fallback };
}
