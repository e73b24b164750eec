import { getRequiredEngine } from '../compiler/engine.ts';
import { Changes } from '../ledger/changes.ts';
import { getLastAttempt, getStatement, listFileIds, stagesInputs, type Run, type TaskFault } from '../model/run.ts';
import { MINUTE } from '../model/time.ts';
import { formatCount } from '../model/util.ts';
import { getSourceSpec } from '../spec/spec.ts';
import { bisectFiles } from './bisection.ts';
import type { Context } from './context.ts';
import { escalateDiagnosis } from './diagnosis.ts';
import { cannotHavePublished, classifyFault, describeFault, type FaultClass } from './faults.ts';
import { invalidateChunks } from './invalidate.ts';
import { abandonIfOutdated, discardTempDatasource, endRun, holdRun, loadRunFiles } from './lifecycle.ts';
import { NO_MSQ } from './submit.ts';

export const MAX_BACKOFF_MS = 5 * MINUTE;
/** Even failures that are not counted end somewhere. */
const MAX_UNCOUNTED_ATTEMPTS = 50;
/** How long a table keeps to native tasks after MSQ failed in a way that would repeat. */
const FALLBACK_MS = 15 * MINUTE;
const LARGE_FRAME_BYTES = 8_000_000;

export const NOTHING_PUBLISHED: TaskFault = { code: 'Canceled', message: 'The task published nothing.' };

/** For an attempt that published nothing: retry, change a parameter, fall back, look into the files, or hold. */
export async function handleFailure(ctx: Context, run: Run, given?: TaskFault): Promise<void> {
  const attempt = getLastAttempt(run);
  const fault = given ?? attempt.fault ?? { code: 'UnknownError', message: 'Druid gave no reason.' };
  // Only MSQ cannot store a NUL character.
  const kind = fault.code === 'InvalidNullByte' && canFallBack(ctx, run) ? 'native' : classifyFault(fault);
  const faultText = describeFault(fault);
  ctx.log.warn({ run: run.id, task: attempt.taskId, fault: fault.code, class: kind }, fault.message);

  if (run.stop) return stopRun(ctx, run);
  if (await abandonIfOutdated(ctx, run)) return;
  if (await wasOutranked(ctx, run, fault))
    return endRun(ctx, run, 'abandoned', undefined, "It gave way to the stream's task.");
  if (kind === 'refused')
    return holdRun(ctx, run, { code: 'statement_refused', message: `Druid refused the ${run.kind}: ${fault.message}` });
  if (kind === 'bad-data' && run.kind === 'verify') return endRun(ctx, run, 'failed', undefined, faultText);
  if (kind === 'bad-data' && getStatement(run)) {
    const message = `Its statement gave a row that is outside the hours being computed, or does not fit its column. ${faultText}`;
    return holdRun(ctx, run, { code: 'statement_refused', message });
  }
  if (kind === 'bad-data' && run.inputs.length > 0) {
    const inputs = stagesInputs(run)
      ? run.inputs.slice(run.tempDatasource?.stagedInputCount ?? 0).slice(0, 1)
      : run.inputs;
    const read = new Set(listFileIds({ ...run, inputs }));
    const files = escalateDiagnosis(
      getSourceSpec(ctx.spec, inputs[0]?.source),
      run,
      (await loadRunFiles(ctx, run)).filter((file) => read.has(file.id)),
      fault,
    );
    if (files) return endRun(ctx, run, 'failed', new Changes().putAll('files', files), faultText);
    return holdRun(ctx, run, {
      code: 'unreadable_file',
      message: `Druid cannot load ${listFileIds(run).length > 1 ? 'one of ' : ''}${describeFiles(run)}: ${faultText}`,
    });
  }

  const counted = fault.code !== NO_MSQ && !ctx.hadOutageSince(attempt.createdAt);
  const failures = run.failures + Number(counted);
  const { attempts, backoff } = ctx.config.tasks;
  // Druid ignores maxFrameSize before 35, so the same statement would fail again.
  const isRowTooLarge = kind === 'larger-frames' && run.tuning.maxFrameSize !== undefined && !canFallBack(ctx, run);

  const batches = counted ? await bisectFiles(ctx, run, fault, isRowTooLarge || failures >= attempts) : undefined;
  if (batches) return endRun(ctx, run, 'failed', new Changes().putAll('files', batches), faultText);
  if (isRowTooLarge) {
    const message = `A row is too large for MSQ, also with maxFrameSize ${run.tuning.maxFrameSize}, which Druid ignores before version 35. Native tasks have no such limit. ${faultText}`;
    return holdRun(ctx, run, { code: 'statement_refused', message });
  }
  if (failures >= attempts && fault.code === 'InsertCannotAllocateSegment' && run.kind === 'append') {
    // Segments of mixed sizes take no append, but a REPLACE evens them out.
    const changes = new Changes();
    await invalidateChunks(
      ctx,
      changes,
      run.lockedIntervals,
      { reason: 'Druid cannot append to it', deliveries: run.deliveries },
      true,
    );
    return endRun(ctx, run, 'failed', changes, faultText);
  }
  if (
    failures >= attempts ||
    run.attempts.length > (attempts + MAX_UNCOUNTED_ATTEMPTS) * Math.max(1, run.inputs.length)
  ) {
    const subject = run.inputs.length > 0 ? `${run.kind} that reads ${describeFiles(run)}` : run.kind;
    const message = `The ${subject} failed ${formatCount(failures, 'time')}, last with ${faultText}`;
    return holdRun(ctx, { ...run, failures }, { code: 'attempts_exhausted', message });
  }
  const tuning = counted || fault.code === NO_MSQ ? adjustTuning(ctx, run, kind, fault) : run.tuning;
  const changed = JSON.stringify(tuning) !== JSON.stringify(run.tuning);
  const notBefore =
    ctx.clock.now() + (changed ? 0 : Math.min(MAX_BACKOFF_MS, backoff * 2 ** Math.max(0, failures - 1)));
  // What a failed task left in the temporary datasource is not known, so staging starts again in a new one.
  discardTempDatasource(ctx, run);
  await ctx.commit(
    new Changes().put('runs', {
      ...run,
      state: { kind: 'queued', notBefore },
      failures,
      tuning,
      tempDatasource: undefined,
    }),
  );
}

/** A stream's lock revokes that of a batch task, or keeps it from starting. Druid has many messages for that. */
async function wasOutranked(ctx: Context, run: Run, fault: TaskFault): Promise<boolean> {
  const { otherWriter } = ctx.strategy;
  if (!otherWriter || getLastAttempt(run).target !== run.datasource || cannotHavePublished(fault)) return false;
  const isRevoked = fault.code === 'InsertLockPreempted' || /revoked/i.test(fault.message);
  return isRevoked || (await otherWriter.findObstacle(ctx, run.lockedIntervals)) !== undefined;
}

/** MSQ gives a SELECT's result only in its report, which some task runners do not keep. */
export function retryWithoutReport(ctx: Context, run: Run): Promise<void> {
  if (!canFallBack(ctx, run))
    return handleFailure(ctx, run, {
      code: 'UnknownError',
      message: `Druid kept no report of the ${run.kind}'s task.`,
    });
  const tuning = { ...run.tuning, fallback: 'task reports are not available' };
  discardTempDatasource(ctx, run);
  return ctx.commit(
    new Changes().put('runs', { ...run, state: { kind: 'queued' }, tuning, tempDatasource: undefined }),
  );
}

export function stopRun(ctx: Context, run: Run): Promise<void> {
  if (run.stop === 'preempted') return endRun(ctx, run, 'abandoned', undefined, 'It gave way to new data.');
  return holdRun(ctx, run, { code: 'cancelled', message: `The ${run.kind} ${run.id} was cancelled.` });
}

function describeFiles({ inputs }: Run): string {
  const files = inputs.flatMap((input) => input.files);
  return files.length === 1 ? (files[0]?.key ?? '') : `${files.length} files, such as ${files[0]?.key}`;
}

function canFallBack({ spec }: Context, run: Run): boolean {
  return getLastAttempt(run).engine === 'msq' && spec.engine === 'auto' && !getRequiredEngine(run, spec);
}

function adjustTuning(ctx: Context, run: Run, kind: FaultClass, fault: TaskFault): Run['tuning'] {
  const { tuning } = run;
  const { slots } = getLastAttempt(run);
  if (kind === 'fewer-slots' && slots > 2) return { ...tuning, slots: 2 };
  if (kind === 'larger-segments')
    return { ...tuning, rowsPerSegment: (tuning.rowsPerSegment ?? ctx.spec.rowsPerSegment) * 4 };
  if (kind === 'other-join' && !tuning.sortMerge) return { ...tuning, sortMerge: true };
  if (kind === 'larger-frames' && !tuning.maxFrameSize)
    return { ...tuning, maxFrameSize: Math.max(LARGE_FRAME_BYTES, Number(ctx.spec.context.maxFrameSize) || 0) };

  if (!canFallBack(ctx, run) || kind === 'retry' || (kind === 'unknown' && run.failures === 0)) return tuning;
  const reason = fault.code === NO_MSQ ? fault.message : `MSQ failed with ${fault.code}`;
  if (kind === 'native' && fault.code !== NO_MSQ) ctx.table.fallback = { reason, until: ctx.clock.now() + FALLBACK_MS };
  return { ...tuning, fallback: reason };
}
