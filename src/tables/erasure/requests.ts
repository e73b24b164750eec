// Carries an `erase` request through its steps. All its state is in the ledger, so it goes on after any crash.
import { Changes } from '../../ledger/changes.ts';
import { ERASURE_STEPS, type Erasure, type ErasureProgress } from '../../model/erasure.ts';
import { hasOverlap, union, type Interval } from '../../model/interval.ts';
import type { RequestRecord } from '../../model/request.ts';
import { getRunHold, isOpen, type Run } from '../../model/run.ts';
import { incrementCounter } from '../../model/table.ts';
import { formatCount, isEqual, sum } from '../../model/util.ts';
import type { Context } from '../../runs/context.ts';
import { createRun } from '../../runs/launch.ts';
import { endIfNoEngine, findStopReason } from '../verification/requests.ts';
import { getErasureSummary, rememberErasure } from './memory.ts';
import { listLockedIntervals, MAX_RUNS, recordChangedIntervals, reportProblem } from './progress.ts';
import { findMatchingChunks, GENERAL_LIMITS, listTableLimits } from './search.ts';
import { getDependentRequestId, STEPS } from './steps.ts';

const MAX_PROBLEMS = 20;

/** Remembers the condition, and gives each dependent table a request, in one commit. */
export async function startErasure(ctx: Context, request: RequestRecord, erasure: Erasure): Promise<void> {
  const { condition, dependents, rootId = request.id } = erasure;
  const changes = new Changes();
  const matches = condition ? await findMatchingChunks(ctx, condition) : [];
  const refusal = condition && (await rememberErasure(ctx, changes, request, condition));
  if (refusal) return closeRequest(ctx, { ...request, state: 'failed', reasons: [{ message: refusal }] });

  const runs = await ctx.ledger.listOpen('runs', request.datasource);
  const progress: ErasureProgress = {
    step: 'writers',
    stepStartedAt: ctx.clock.now(),
    // Their statements may lack the condition.
    runIds: runs.flatMap(({ id, attempts }) => (attempts.length > 0 ? id : [])),
    handled: [],
    intervals: union(matches),
    rejectDays: [],
    unclean: [],
    rowCount: sum(matches.map(({ rowCount }) => rowCount)),
    rejectCount: 0,
    problems: [],
  };
  for (const run of runs.filter(({ kind }) => kind === 'verify')) changes.put('runs', { ...run, stop: 'preempted' });
  for (const { datasource, ...target } of dependents) {
    const id = getDependentRequestId(rootId, datasource);
    changes.put('requests', {
      ...request,
      id,
      datasource,
      erasure: { ...target, rootId, key: erasure.key, dependents: [] },
    });
  }
  await ctx.commit(changes.put('requests', { ...request, state: 'running', erasure: { ...erasure, progress } }));
  ctx.log.info(
    { operation: 'erase', by: request.by, request: request.id, rowCount: progress.rowCount },
    'erasure started',
  );
}

/** Moves the oldest open request on. Returns whether there is one. */
export async function advanceErasure(ctx: Context): Promise<boolean> {
  const requests = (await ctx.ledger.listOpen('requests', ctx.spec.datasource)).filter(
    ({ erasure }) => erasure?.progress,
  );
  let isBusy = false;
  const [firstRoot] = requests.filter(({ erasure }) => !erasure?.rootId);
  for (const request of requests) {
    // A repeated erasure finds nothing to do, and must not be done while the first still has rows in a derived table.
    const followsRoot = !request.erasure?.rootId && request !== firstRoot;
    const stopped = findStopReason(ctx, request);
    if (stopped) await closeRequest(ctx, { ...stopped, reasons: [...stopped.reasons, { message: RUN_AGAIN }] });
    else await advanceRequest(ctx, request, isBusy || followsRoot);
    // One that waits for other tables must not keep a later one from going on, which those may be waiting for.
    isBusy ||= !followsRoot && !['dependents', 'inputs'].includes(request.erasure?.progress?.step ?? '');
  }
  return requests.length > 0;
}

const RUN_AGAIN = 'Later loads leave the rows out. To finish, remove the cause and run erase again.';

async function advanceRequest(ctx: Context, request: RequestRecord, isQueued = false): Promise<void> {
  const { ledger, clock, config } = ctx;
  const erasure = structuredClone(request.erasure) as Erasure & { progress: ErasureProgress };
  const { progress, rootId = request.id } = erasure;
  const awaited = await ledger.getAll('runs', progress.runIds);
  const active = awaited.filter((run) => isOpen(run) && !getRunHold(run));
  for (const run of active.filter(({ requestId }) => requestId)) await endIfNoEngine(ctx, run);
  if (progress.step === 'writers' && active.length < progress.runIds.length) {
    // What one of them has written may be replaced before the last has ended.
    if (erasure.condition) recordChangedIntervals(progress, await findMatchingChunks(ctx, erasure.condition));
    progress.runIds = active.map(({ id }) => id);
    await ctx.commit(new Changes().put('requests', { ...request, erasure }));
  }
  if (active.length > 0 || isQueued) return;
  const earlier = ctx.table.erasures?.unfinished[erasure.key];
  recordChangedIntervals(progress, earlier?.intervals ?? []);
  progress.rejectDays = union([...progress.rejectDays, ...(earlier?.rejectDays ?? [])]);
  for (const run of awaited.filter(({ requestId }) => requestId === request.id)) recordOutcome(ctx, progress, run);
  progress.runIds = [];

  const changes = new Changes();
  const isOverdue = clock.now() - progress.stepStartedAt > config.tasks.loadTimeout;
  const result = await STEPS[progress.step](ctx, { ...erasure, rootId, changes, isOverdue });
  if (result.length === 0) {
    const step = ERASURE_STEPS[ERASURE_STEPS.indexOf(progress.step) + 1];
    if (!step) return completeRequest(ctx, { ...request, erasure }, progress);
    const next = {
      ...request,
      erasure: { ...erasure, progress: { ...progress, step, stepStartedAt: clock.now(), handled: [] } },
    };
    await ctx.commit(changes.put('requests', next));
    return advanceRequest(ctx, next);
  }
  const locked = await listLockedIntervals(ctx);
  const startable =
    typeof result === 'string' ? [] : result.filter((work) => !hasOverlap(work.lockedIntervals, locked));
  const runs = startable.slice(0, MAX_RUNS).map((work) => createRun(ctx, { ...work, requestId: request.id }));
  progress.runIds = runs.map(({ id }) => id);
  const message = typeof result === 'string' ? result : describeProgress(progress);
  const next = { ...request, erasure, reasons: [{ message }] };
  await ctx.commit(isEqual(next, request) ? changes : changes.putAll('runs', runs).put('requests', next));
}

function describeProgress({ step, handled, matches = [], intervals, rejectDays }: ErasureProgress): string {
  const isOfRejects = step === 'rejects' || step === 'rejects-segments';
  const all = union([...handled, ...(isOfRejects ? rejectDays : step === 'rows' ? matches : intervals)]);
  const getTotalMs = (some: Interval[]): number => sum(some.map(({ start, end }) => end - start));
  const share = `${Math.floor((100 * getTotalMs(handled)) / getTotalMs(all))}% done`;
  const subject = isOfRejects ? 'the rejects' : 'the chunks';
  return step === 'rows' || step === 'rejects'
    ? `Rewriting ${subject}: ${share}. Their earlier segments are deleted afterwards.`
    : `Deleting the earlier segments of ${subject}: ${share}.`;
}

/** The work of an abandoned run is found again. */
function recordOutcome(ctx: Context, progress: ErasureProgress, run: Run): void {
  const { state, lockedIntervals } = run;
  if (state.kind === 'done') progress.handled = union([...progress.handled, ...lockedIntervals]);
  else if (isFirstPurgeFailure(progress, run))
    progress.failedPurges = union([...(progress.failedPurges ?? []), ...lockedIntervals]);
  else if (state.kind !== 'abandoned')
    reportProblem(ctx, progress, lockedIntervals, ('at' in state ? state.note : getRunHold(run)?.message) ?? '');
}

function isFirstPurgeFailure({ step, failedPurges = [] }: ErasureProgress, run: Run): boolean {
  return (
    step === 'segments' && run.state.kind === 'failed' && !run.stop && !hasOverlap(run.lockedIntervals, failedPurges)
  );
}

async function completeRequest(ctx: Context, request: RequestRecord, progress: ErasureProgress): Promise<void> {
  const { condition, dependents = [], rootId } = request.erasure ?? {};
  const { rowCount, rejectCount, intervals, problems } = progress;
  const others = await ctx.inputLedger.getAll(
    'requests',
    dependents.map(({ datasource }) => getDependentRequestId(request.id, datasource)),
  );
  const chunkCount = (await ctx.ledger.listChunks(request.datasource, intervals)).length;
  const counts = condition
    ? `${formatCount(rowCount, 'row')} and ${formatCount(rejectCount, 'reject')} met the condition. The erasure covers ${formatCount(chunkCount, 'chunk')}`
    : `${formatCount(chunkCount, 'chunk')} computed again`;
  const messages = [
    `${request.datasource}: ${counts}.`,
    ...problems.slice(0, MAX_PROBLEMS),
    ...(await listTableLimits(ctx, condition)),
  ];
  const hasFailed = problems.length > 0 || others.some(({ state }) => state !== 'done');
  const endings = rootId ? [] : [GENERAL_LIMITS, ...(hasFailed ? [RUN_AGAIN] : [])];
  const reasons = [
    ...messages.map((message) => ({ message })),
    ...others.flatMap(({ datasource, state, reasons: some }) =>
      some.map((reason) => (state === 'held' ? { ...reason, message: `${datasource}: ${reason.message}` } : reason)),
    ),
    ...endings.map((message) => ({ message })),
  ];
  incrementCounter(ctx.table, 'rowsErased', problems.length === 0 ? rowCount : 0);
  await closeRequest(ctx, { ...request, state: hasFailed ? 'failed' : 'done', reasons });
}

/** Only the table's `erasures` keep the values. */
async function closeRequest(ctx: Context, request: RequestRecord): Promise<void> {
  const { key = '', progress } = request.erasure ?? {};
  const { unfinished } = getErasureSummary(ctx.table);
  const parts = [progress, unfinished[key]].filter((part) => part !== undefined);
  unfinished[key] =
    request.state === 'done'
      ? undefined
      : {
          intervals: union(parts.flatMap((part) => part.intervals)),
          rejectDays: union(parts.flatMap((part) => part.rejectDays)),
        };
  const erasure = { key, inputs: [], dependents: [], progress };
  await ctx.commit(new Changes().put('requests', { ...request, erasure, closedAt: ctx.clock.now() }));
  ctx.log.info({ operation: 'erase', by: request.by, request: request.id, state: request.state }, 'erasure ended');
}
