import type { Submission } from '../druid/druid.ts';
import { Changes } from '../ledger/changes.ts';
import type { PayloadRecord } from '../ledger/schema.ts';
import { getLastAttempt, type Attempt, type Run } from '../model/run.ts';
import type { Context } from './context.ts';
import type { Effect } from './data-loss-check.ts';
import { executeEffect, type EffectResult } from './effects.ts';

export const NO_MSQ = 'NoMsq';

function withAttempt(run: Run, update: Partial<Attempt>): Run {
  return { ...run, attempts: run.attempts.with(-1, { ...getLastAttempt(run), ...update }) };
}

export async function updateAttempt(ctx: Context, run: Run, update: Partial<Attempt>): Promise<Run> {
  const updated = withAttempt(run, update);
  await ctx.commit(new Changes().put('runs', updated));
  return updated;
}

/** Submits the last attempt's task, and records Druid's answer. Safe to repeat: Druid takes each id once. */
export async function submitAttempt(ctx: Context, run: Run, effect: Effect, changes?: Changes): Promise<EffectResult> {
  const result = await executeEffect(ctx, run, effect, changes);
  if (result.kind !== 'executed' || !result.submission) return result;
  const update = describeSubmission(getLastAttempt(run), result.submission, ctx.clock.now());
  const updated = await updateAttempt(ctx, result.run, update);
  if (ctx.table.erasures && update.acceptedAt) await redactPayload(ctx, updated);
  return { ...result, run: updated };
}

/** Each of a table's statements has all its erased values. */
async function redactPayload(ctx: Context, run: Run): Promise<void> {
  const { redactedBody, ...payload } = (await ctx.ledger.get('payloads', getLastAttempt(run).taskId)) ?? {};
  if (redactedBody)
    await ctx.commit(new Changes().put('payloads', { ...(payload as PayloadRecord), body: redactedBody }));
}

function describeSubmission(
  { fenced, fault, errors = 0 }: Attempt,
  submission: Submission,
  now: number,
): Partial<Attempt> {
  switch (submission.result) {
    case 'accepted':
      return { acceptedAt: now, fault: fenced && fault };
    case 'unclear':
      return { errors: errors + 1, fault: submission.fault };
    case 'refused':
      return { outcome: 'refused', fault: submission.fault, endedAt: now };
    case 'no-msq':
      return { outcome: 'refused', fault: { code: NO_MSQ, message: 'the cluster has no MSQ' }, endedAt: now };
  }
}

/**
 * Gives up an attempt that Druid has not seen. An earlier submission may still be on its way, perhaps from a leader
 * that was suspended, so the id is used up on a task that does nothing.
 */
export async function fenceAttempt(ctx: Context, run: Run): Promise<Run> {
  const { taskId } = getLastAttempt(run);
  const result = await submitAttempt(ctx, withAttempt(run, { fenced: true }), { kind: 'fence', taskId });
  return result.kind === 'executed' ? result.run : run;
}
