import { getDirectory, getLandingTime, isAwaitingReadiness, mayHaveRows, type SourceFile } from '../model/file.ts';
import type { Hold } from '../model/hold.ts';
import type { Interval } from '../model/interval.ts';
import type { PartitionRecord, WaitingFiles } from '../model/partition.ts';
import { formatDuration } from '../model/time.ts';
import { formatCount, getMax, getMin, groupBy, sum, unique } from '../model/util.ts';
import { isTimedByLoad } from '../spec/spec.ts';
import { getSlaStart } from '../spec/stream.ts';
import { classifyDeletions, createAmbiguityHold, type DeletionKind } from './deletion-kinds.ts';
import { inheritHours, type Moves } from './moves.ts';
import type { Observation, PartitionState } from './observe.ts';
import { findPathEditBlocker } from './path-edit.ts';
import { checkReadiness, findSignalDirectory, getChangeTime, getStaleMarker, type ReadinessWait } from './readiness.ts';

const MAX_ADDED_KEYS = 1000;

export interface PartitionDiff {
  /** Every record that the partition keeps. Unchanged ones are the same objects as in `known`. */
  files: SourceFile[];
  /** The new files that are ready now. They are among `files`. */
  released: SourceFile[];
  /** Files that are gone, and whose rows must go too. The origin of a move is in another partition. */
  retired: SourceFile[];
  /** Hours that hold rows of a file that was read while it changed, and that came back as it was. */
  invalidated: Interval[];
  /** The groups of files whose deadline has passed since the last listing, while they wait to become ready. */
  slaMissCount: number;
  /** A miss has been counted for some of `released`. */
  isSlaMissed: boolean;
  markers: PartitionRecord['markers'];
  pendingChanges?: PartitionRecord['pendingChanges'];
}

/** Says what the differences between a partition's listing and its records mean. Pure. */
export function diffPartition(observed: Observation, moves: Moves): PartitionDiff {
  const { spec, listing, lockedFileIds, now } = observed;
  const meanings = classifyDeletions(observed, moves);
  const withMeaning = (meaning: DeletionKind): SourceFile[] =>
    [...meanings.keys()].filter((file) => meanings.get(file) === meaning);
  const [retiring, ambiguous] = [[...withMeaning('rewritten'), ...withMeaning('moved')], withMeaning('ambiguous')];
  const waiting = observed.files.filter((file) => !file.deletion && isAwaitingReadiness(file));
  const getOrigins = (files: SourceFile[]): SourceFile[] =>
    unique(files.flatMap((file) => (file.deletion ? [] : moves.getOrigins(file))));

  const blocker =
    findPathEditBlocker(observed) ??
    (ambiguous.length > 0 ? holdPartition(createAmbiguityHold(observed, ambiguous)) : undefined);
  const ready = new Set<SourceFile>();
  const waits: { wait: ReadinessWait; changes: SourceFile[] }[] = [];
  for (const changes of blocker ? [] : groupChanges(observed, waiting, retiring)) {
    const triggered = changes.every((file) => getChangeTime(file) <= (observed.triggeredAt ?? -Infinity));
    // No marker follows a move out of a partition: the copy's readiness stands for it.
    const moved = changes.every((file) => meanings.get(file) === 'moved');
    let wait = triggered || moved ? undefined : checkReadiness(spec, listing, changes, now);
    if ([...changes, ...getOrigins(changes)].some((file) => lockedFileIds.has(file.id)))
      wait ??= { message: 'the task that is reading the old files', until: now };
    if (wait) waits.push({ wait, changes });
    else for (const file of changes) ready.add(file);
  }

  const retired = retiring.filter((file) => ready.has(file));
  const loadState = { kind: 'ready', isReplacement: retired.some(mayHaveRows) } as const;
  const released = waiting.filter((file) => ready.has(file));
  const loadTime = isTimedByLoad(spec) ? observed.storeTime : undefined;
  const releaseFile = (file: SourceFile): SourceFile => {
    const readyFile: SourceFile = { ...file, loadState, loadTime };
    const origins = moves.getOrigins(file).filter(mayHaveRows);
    return origins.length > 0 ? inheritHours(readyFile, origins) : readyFile;
  };
  const isDisposable = (file: SourceFile): boolean =>
    meanings.get(file) === 'expired' && !mayHaveRows(file) && !lockedFileIds.has(file.id);
  const releasedNow = released.map(releaseFile);
  const overdue = waits.map(({ changes }) => changes.filter(isNewFile)).filter((files) => isOverdue(observed, files));
  const overdueFiles = new Set(overdue.flat());
  const kept = observed.files.filter((file) => !ready.has(file) && !isDisposable(file));
  return {
    files: [...kept.map((file) => (overdueFiles.has(file) ? markSlaMissed(file) : file)), ...releasedNow],
    slaMissCount: overdue.length,
    isSlaMissed: released.some(hasMissedSla),
    released: releasedNow,
    retired: [...retired, ...getOrigins(released)],
    invalidated: observed.invalidated,
    markers: Object.fromEntries([...listing.signals].map(([directory, signal]) => [directory, signal.identity])),
    pendingChanges: blocker ?? describePendingChanges(waits, retiring.length > 0, observed),
  };
}

function isNewFile({ deletion }: SourceFile): boolean {
  return !deletion;
}

function hasMissedSla({ loadState }: SourceFile): boolean {
  return loadState.kind === 'awaiting-readiness' && loadState.isSlaMissed === true;
}

function markSlaMissed(file: SourceFile): SourceFile {
  return { ...file, loadState: { kind: 'awaiting-readiness', staleMarker: getStaleMarker(file), isSlaMissed: true } };
}

function isOverdue(state: PartitionState, files: SourceFile[]): boolean {
  if (files.length === 0 || files.some(hasMissedSla)) return false;
  return state.now > (state.getDeadline(getLandingTime(files)) ?? Infinity);
}

function summarizeWaitingFiles(state: PartitionState, groups: SourceFile[][]): WaitingFiles | undefined {
  const files = groups.flat();
  if (files.length === 0) return undefined;
  // S3's clock may be ahead of the host's.
  const landingTimes = groups
    .filter((group) => group.length > 0)
    .map((group) => Math.min(getLandingTime(group), getMax(group.map(({ seenAt }) => seenAt))));
  const timed = landingTimes.filter((landedAt) => state.getDeadline(landedAt) !== undefined);
  return {
    count: files.length,
    bytes: sum(files.map(({ size }) => size)),
    firstSeenAt: getMin(files.map(({ seenAt }) => seenAt)),
    landedAt: getSlaStart(state.spec, state.listing.sourcePartition, getMin(timed.length > 0 ? timed : landingTimes)),
    isTimed: timed.length > 0,
  };
}

/** A rewrite is ready as a whole, since its files may move between subdirectories. Additions go as soon as they can. */
function groupChanges(
  { spec, listing: { signals } }: PartitionState,
  waiting: SourceFile[],
  retiring: SourceFile[],
): SourceFile[][] {
  if (retiring.length > 0) return [[...waiting, ...retiring]];
  return groupBy(waiting, (file) => {
    const { key, modifiedAt } = file;
    const signal = signals.get(findSignalDirectory(key, (directory) => signals.has(directory)) ?? '');
    const vouched = spec.source.ready.marker
      ? [getStaleMarker(file), modifiedAt <= (signal?.modifiedAt ?? 0)]
      : signal?.keys?.has(key);
    return [getDirectory(key), vouched];
  });
}

export function holdPartition(hold: Hold): PartitionRecord['pendingChanges'] {
  return { message: hold.message, isRewrite: true, hold };
}

function describePendingChanges(
  waits: { wait: ReadinessWait; changes: SourceFile[] }[],
  rewriting: boolean,
  observed: Observation,
): PartitionRecord['pendingChanges'] {
  const { spec, listing, now } = observed;
  const changes = waits.flatMap((group) => group.changes);
  const [oldest] = waits.toSorted(
    (a, b) => getMin(a.changes.map(getChangeTime)) - getMin(b.changes.map(getChangeTime)),
  );
  if (!oldest) return undefined;
  const { timeout } = spec.source.ready;
  const message = `${formatCount(changes.length, 'change')} in ${getDirectory(oldest.changes[0]?.key ?? '')} wait${changes.length === 1 ? 's' : ''} for ${oldest.wait.message}`;
  const overdue = oldest.wait.until === undefined && now - getMin(oldest.changes.map(getChangeTime)) >= timeout;
  const hold: Hold | undefined = overdue
    ? { code: 'not_ready', message: `${message}, since more than ${formatDuration(timeout)}.` }
    : undefined;
  const isShortList = listing.directory === '' && !rewriting && changes.length <= MAX_ADDED_KEYS;
  const addedKeys = isShortList ? changes.map(({ key }) => key) : undefined;
  const times = waits.flatMap(({ wait }) => wait.until ?? []);
  return {
    message: `${message}.`,
    isRewrite: rewriting,
    readyAt: times.length > 0 ? getMin(times) : undefined,
    hold,
    addedKeys,
    waitingFiles: summarizeWaitingFiles(
      observed,
      waits.map((group) => group.changes.filter(isNewFile)),
    ),
  };
}
