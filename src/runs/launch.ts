import { getRequiredEngine } from '../compiler/engine.ts';
import {
  getNextStep,
  getTargetDatasource,
  getTaskId,
  getTempDatasourceName,
  usesTempDatasource,
  type Job,
} from '../compiler/job.ts';
import { Changes } from '../ledger/changes.ts';
import { isDiscrepancy } from '../model/hold.ts';
import { covers } from '../model/interval.ts';
import { holdsLocks, type Proposal, type Run } from '../model/run.ts';
import { filterSegmentsIn, type Segment } from '../model/segment.ts';
import { addNotice, incrementCounter } from '../model/table.ts';
import { needsNoTask, type Grant } from '../plan/admission.ts';
import { getSourceSpec, getSpecHash } from '../spec/spec.ts';
import { compareSegments } from './audit.ts';
import type { Context } from './context.ts';
import { listErasedConditions } from './erasures.ts';
import { getRunHandler } from './handlers.ts';
import { endRun, getOutputIntervals, refuseRun, updateDeliveries } from './lifecycle.ts';
import { checkOwnership, createTaskName } from './ownership.ts';
import { checkTempDatasourceRules } from './prerequisites.ts';
import type { Launch } from './run-handler.ts';
import { restageMissingCopies } from './staged-inputs.ts';
import { submitAttempt } from './submit.ts';

const MIN_ROWS_PER_SEGMENT = 150_000;
const FALLBACK_NOTICE = 'A run fell back to a native task:';

/** Starts a run's next attempt. Returns what it waits for, if anything. */
export async function launchRun(ctx: Context, work: Proposal | Run, grant: Grant): Promise<string | undefined> {
  const admittedAt = ctx.clock.now();
  const isNew = !('id' in work);
  const run = 'id' in work ? work : createRun(ctx, work);

  if (await restageMissingCopies(ctx, run, isNew)) return undefined;

  let used: Segment[] = [];
  if (run.lockedIntervals.length > 0 && holdsLocks(run)) {
    const competitor = await checkOwnership(ctx);
    if (competitor) return competitor;
    const audit = await compareSegments(ctx, run.lockedIntervals, { run: run.id });
    if (audit.isLocked) return 'Waits for another run in a chunk that Druid has merged with its own.';
    if (!audit.changes.isEmpty || (!isNew && !(await matchesChunks(ctx, run)))) {
      await (isNew
        ? ctx.commit(audit.changes)
        : endRun(ctx, run, 'abandoned', audit.changes, 'Its chunks changed in Druid.'));
      return undefined;
    }
    used = filterSegmentsIn(audit.used, run.lockedIntervals);
  }

  const launch = { used, isNew, changes: new Changes() };
  const prepared = (await getRunHandler(run).prepare?.(ctx, run, launch)) ?? { kind: 'ready', run };
  if (prepared.kind !== 'ready') return prepared.kind === 'wait' ? prepared.message : undefined;
  const hasTask = !needsNoTask(prepared.run);
  await updateDeliveries(ctx, run, launch.changes, (delivery) => ({
    admittedAt: delivery.admittedAt ?? admittedAt,
    submittedAt: delivery.submittedAt ?? (hasTask ? ctx.clock.now() : undefined),
  }));
  if (hasTask) return startAttempt(ctx, prepared.run, { ...grant, engine: prepared.engine ?? grant.engine }, launch);
  await ctx.commit(launch.changes.put('runs', { ...prepared.run, state: { kind: 'dropping', segments: used } }));
  return undefined;
}

async function startAttempt(
  ctx: Context,
  queued: Run,
  grant: Grant,
  { used, changes }: Launch,
): Promise<string | undefined> {
  const { datasource } = queued;
  const run = { ...queued, tuning: { rowsPerSegment: getRowsPerWorker(ctx, queued, grant), ...queued.tuning } };
  const step = getNextStep(run, ctx.spec);
  const required = getRequiredEngine(run, ctx.spec);
  const { slots } = grant;
  const { engine } = required ?? grant;
  if (usesTempDatasource(step, engine) && !run.tempDatasource) {
    run.tempDatasource = { name: getTempDatasourceName(ctx.newId()), stagedInputCount: 0, segmentCount: 0 };
    if (!(await checkTempDatasourceRules(ctx, run))) return undefined;
  }

  // Not a count of attempts: a ledger restored from a backup would give out the same ids again.
  const taskId = getTaskId(createTaskName(ctx), engine);
  const job: Job = { taskId, engine, slots, at: run.createdAt, work: run, step };
  const erased = await listErasedConditions(ctx, run);
  const task = ctx.compile({ ...job, erased }, ctx.spec);
  const target = getTargetDatasource(job);
  const before =
    target === datasource ? used : target ? await ctx.druid.listUsedSegments(target, getOutputIntervals(run)) : [];
  const previousTaskAt = target === datasource ? ctx.table.owner?.lastTaskAt : undefined;
  const createdAt = ctx.clock.now();
  const attempts = [...run.attempts, { taskId, engine, slots, target, before, previousTaskAt, createdAt }];

  if (grant.fallback) {
    incrementCounter(ctx.table, 'fallbacks');
    addNotice(ctx.table, createdAt, `${FALLBACK_NOTICE} ${grant.fallback}.`);
  }
  if (!required) ctx.table.fallbackInUse = grant.fallback;
  changes.put('payloads', {
    id: taskId,
    datasource,
    createdAt,
    body: task.payload,
    redactedBody: erased && ctx.compile(job, ctx.spec).payload,
  });
  const result = await submitAttempt(
    ctx,
    { ...run, state: { kind: 'running' }, attempts },
    { kind: 'submit', task },
    changes,
  );
  if (result.kind !== 'executed') return refuseRun(ctx, queued, result);
  ctx.log.info({ run: run.id, kind: run.kind, task: taskId, engine, slots, reason: run.reason }, 'submitted');
  return undefined;
}

/** One worker builds each segment, so a delivery that fits one would leave the others idle. Compaction merges them. */
function getRowsPerWorker(
  { spec, table }: Context,
  { kind, priorityClass, bytes }: Run,
  { engine, slots }: Grant,
): number | undefined {
  const { rowsWritten, bytesRead } = table.counters;
  if (
    kind !== 'append' ||
    priorityClass !== 'fresh' ||
    engine !== 'msq' ||
    slots <= 2 ||
    spec.compactAfterMs === undefined
  )
    return undefined;
  if (!rowsWritten || !bytesRead) return undefined;
  const share = Math.ceil((bytes * rowsWritten) / bytesRead / (slots - 1));
  return Math.min(spec.rowsPerSegment, Math.max(MIN_ROWS_PER_SEGMENT, share));
}

export function createRun({ spec, clock, newId }: Context, proposal: Proposal): Run {
  const sources = proposal.inputs.map(({ source }) => source);
  const { time, filter } = (sources.length > 0 ? getSourceSpec(spec, sources[0]) : spec).hashes;
  return {
    ...proposal,
    id: newId(),
    specHash: getSpecHash(spec, sources),
    readConfigHash: { time, filter },
    state: { kind: 'queued' },
    createdAt: clock.now(),
    attempts: [],
    failures: 0,
    tuning: {},
  };
}

/** The chunks under a run that waited for its next attempt may have been merged, held or changed again meanwhile. */
async function matchesChunks({ ledger }: Context, { id, kind, datasource, lockedIntervals }: Run): Promise<boolean> {
  const chunks = await ledger.listChunks(datasource, lockedIntervals);
  return (
    covers(lockedIntervals, chunks) &&
    !chunks.some(
      ({ hold, pendingRebuild }) => isDiscrepancy(hold) || (kind === 'rebuild' && pendingRebuild?.run !== id),
    )
  );
}
