// Carries a `verify` request through its range, newest chunks first and one run at a time.
import { Changes } from '../../ledger/changes.ts';
import { formatFix, stopsTable } from '../../model/hold.ts';
import { ALL_TIME, describeIntervals, hasOverlap, intersect, type Interval } from '../../model/interval.ts';
import type { RequestRecord } from '../../model/request.ts';
import { isOpen, type Run } from '../../model/run.ts';
import { alignInterval } from '../../model/time.ts';
import { formatCount, isEqual } from '../../model/util.ts';
import {
  getVerificationMarks,
  recordChunkResults,
  VERIFICATION_RESULTS,
  type ChunkResult,
  type Verification,
} from '../../model/verification.ts';
import { compareSegments } from '../../runs/audit.ts';
import type { Context } from '../../runs/context.ts';
import { createRun } from '../../runs/launch.ts';
import { endRun } from '../../runs/lifecycle.ts';
import { getWritableInterval } from '../../spec/spec.ts';
import { splitHistory } from '../segment-audit.ts';
import { hasFiredSince } from '../windows.ts';
import { listNextChunks } from './chunks.ts';
import { planVerification } from './plan.ts';
import { listChunkResults } from './results.ts';

type VerifyRequest = RequestRecord & { verification: Verification };

export async function startVerification(ctx: Context, request: RequestRecord, range: Interval): Promise<void> {
  // Gives the segments that the ledger does not know a chunk record, so that they are compared too.
  for (const interval of intersectEach(await splitHistory(ctx), alignInterval(range, ctx.spec.timeUnit)))
    await ctx.commit((await compareSegments(ctx, [interval])).changes);
  const verification = { cursor: range.end, chunkCount: 0 };
  await ctx.commit(new Changes().put('requests', { ...request, state: 'running', verification }));
}

function intersectEach(batches: Interval[][], range: Interval): Interval[] {
  return batches.flatMap((intervals) => intersect(intervals, [range]));
}

/** Adds the request that the spec's `verify.cron` calls for, and moves the oldest open one on. */
export async function advanceVerification(ctx: Context): Promise<void> {
  const requests = (await ctx.ledger.listOpen('requests', ctx.spec.datasource)).filter(
    ({ operation }) => operation === 'verify',
  );
  await scheduleVerification(ctx, requests);
  for (const [index, request] of requests.entries()) {
    if (!request.verification) continue;
    const next =
      findStopReason(ctx, request) ??
      (index === 0 ? await advanceRequest(ctx, { ...request, verification: request.verification }) : request);
    if (!isEqual(next, request)) await ctx.commit(new Changes().put('requests', next));
  }
}

async function scheduleVerification(ctx: Context, open: RequestRecord[]): Promise<void> {
  const { spec, table, clock, newId } = ctx;
  if (!spec.verify) return;
  const now = clock.now();
  const marks = getVerificationMarks(table);
  // Also after the clock has stepped back.
  marks.scheduledAt = Math.min(marks.scheduledAt ?? now, now);
  const changes = new Changes();
  if (
    hasFiredSince(spec.verify, marks.scheduledAt, now) &&
    !table.paused &&
    !open.some(({ by }) => by === SCHEDULE_CALLER)
  ) {
    marks.scheduledAt = now;
    const range = alignInterval({ start: now - spec.verify.lookback, end: now }, 'hour');
    const request = {
      operation: 'verify',
      datasource: spec.datasource,
      range,
      by: SCHEDULE_CALLER,
      createdAt: now,
      state: 'pending',
    } as const;
    changes.put('requests', { ...request, id: newId(), digest: '', deliveries: [], reasons: [] });
  }
  await ctx.commit(changes);
}

const SCHEDULE_CALLER = 'verify.cron';

/** No task starts while the table is paused or held, so the request ends instead of waiting for a person. */
export function findStopReason({ table, spec, clock }: Context, request: RequestRecord): RequestRecord | undefined {
  const hold = table.paused ? { code: 'paused' as const, message: 'The table is paused.' } : table.hold;
  if (!hold) return undefined;
  const reason = {
    code: hold.code,
    message: hold.message,
    fix: formatFix(hold.code, spec.datasource, ALL_TIME, table.hold?.planHash),
  };
  return { ...request, state: 'held', closedAt: clock.now(), reasons: [reason] };
}

async function advanceRequest(ctx: Context, stored: VerifyRequest): Promise<RequestRecord> {
  let request = stored;
  if (stored.verification.run) {
    const run = await ctx.ledger.get('runs', stored.verification.run.id);
    if (run && isOpen(run)) return endIfNoEngine(ctx, run).then(() => stored);
    if (run?.stop === 'cancelled') return toCancelled(stored, ctx.clock.now());
    request = await collectResults(ctx, stored, stored.verification.run, run);
  }
  const { range = getWritableInterval(ctx.spec), verification } = request;
  const chunks = await listNextChunks(ctx, range, verification.cursor);
  if (!chunks) return completeRequest(ctx, request);
  const progress = `${formatCount(verification.chunkCount, 'chunk')} checked so far`;
  const reasons = [{ message: `${progress}. Next is ${describeIntervals(chunks.records)}.` }];
  const plan = await planVerification(ctx, chunks.records, isOverdue(ctx, verification));
  if (plan.kind === 'scanning') return { ...request, reasons };
  if (plan.kind === 'wait')
    return {
      ...request,
      reasons,
      verification: { ...verification, unstableSince: verification.unstableSince ?? ctx.clock.now() },
    };
  if (!plan.work) return advanceRequest(ctx, await recordResults(ctx, request, chunks.start, plan.unchecked));

  const run: Run = {
    ...createRun(ctx, plan.work),
    reason: `${plan.work.reason}; ${progress}`,
    state: { kind: 'querying' },
  };
  const next = {
    ...request,
    reasons,
    verification: { ...verification, run: { id: run.id, start: chunks.start, unchecked: plan.unchecked } },
  };
  await ctx.commit(new Changes().put('runs', run).put('requests', next));
  return next;
}

export function toCancelled(request: RequestRecord, closedAt: number): RequestRecord {
  return { ...request, state: 'failed', closedAt, reasons: [{ message: 'It was cancelled.' }] };
}

function isOverdue({ clock, config }: Context, { unstableSince = Infinity }: Verification): boolean {
  return clock.now() - unstableSince > config.tasks.loadTimeout;
}

/** A load that no engine can run is held. A check reports that instead, and holds nothing. */
export async function endIfNoEngine(ctx: Context, run: Run): Promise<void> {
  const blockReason = ctx.table.blockReasons.find(
    ({ hold, intervals }) => stopsTable(hold) && hasOverlap(intervals, run.lockedIntervals),
  );
  if (blockReason && run.state.kind === 'queued') await endRun(ctx, run, 'failed', undefined, blockReason.message);
}

async function collectResults(
  ctx: Context,
  request: VerifyRequest,
  { start, unchecked }: NonNullable<Verification['run']>,
  run?: Run,
): Promise<VerifyRequest> {
  const { verification } = request;
  const unstableSince = verification.unstableSince ?? ctx.clock.now();
  const retry = { ...request, verification: { ...verification, run: undefined, unstableSince } };
  if (run?.kind !== 'verify' || !('at' in run.state)) return retry;
  if (run.results) {
    const mayBeStale = run.statement && run.results.some(({ result }) => result === 'differs');
    if (!mayBeStale || !(await haveInputsChanged(ctx, run)))
      return recordResults(ctx, request, start, [...unchecked, ...run.results]);
  }
  const hasFailed = run.state.kind === 'failed';
  if (!hasFailed && !isOverdue(ctx, verification)) return retry;
  const reason = run.state.note ?? 'Its inputs kept changing.';
  const results = run.chunks.map(({ start: from, end }): ChunkResult => ({
    start: from,
    end,
    result: 'unchecked',
    reason,
  }));
  const marked = { ...request, verification: { ...verification, ...(hasFailed && { hasFailedRun: true as const }) } };
  return recordResults(ctx, marked, start, [...unchecked, ...results]);
}

/** Whether a statement's input tables were written between the run's query and its task. */
async function haveInputsChanged(
  { inputLedger, spec, clock }: Context,
  { createdAt, lockedIntervals }: Run,
): Promise<boolean> {
  for (const { datasource } of spec.inputs) {
    const runs = [
      ...(await inputLedger.listOpen('runs', datasource)),
      ...(await inputLedger.listBetween('runs', datasource, { start: createdAt, end: clock.now() + 1 })),
    ];
    if (runs.some((run) => run.kind !== 'verify' && hasOverlap(run.lockedIntervals, lockedIntervals))) return true;
  }
  return false;
}

/** Commits what was found from `cursor` up to the request's, and moves that. */
async function recordResults(
  ctx: Context,
  request: VerifyRequest,
  cursor: number,
  found: ChunkResult[],
): Promise<VerifyRequest> {
  const { table } = ctx;
  const { differing } = getVerificationMarks(table);
  const added = found.map((chunk): ChunkResult =>
    chunk.result === 'unchecked' && hasOverlap([chunk], differing)
      ? { ...chunk, result: 'differs', reason: `It differed before, and was not rebuilt since. ${chunk.reason}` }
      : chunk,
  );
  recordChunkResults(table, added);
  // An hour whose files have no rows there, and that has none, is not worth a line.
  const results = added.filter(({ result, rowCount }) => result !== 'equal' || rowCount !== 0);
  const { id, datasource, createdAt, verification } = request;
  const { hasFailedRun, chunkCount } = verification;
  const next = { ...request, verification: { cursor, hasFailedRun, chunkCount: chunkCount + results.length } };
  const batch = { id: `${id}/${cursor}`, datasource, requestId: id, createdAt, results };
  if (results.length > 0) await ctx.commit(new Changes().put('results', batch).put('requests', next));
  return next;
}

async function completeRequest({ ledger, table, clock, log }: Context, request: VerifyRequest): Promise<RequestRecord> {
  const { verification } = request;
  const results = await listChunkResults(ledger, request);
  const [equalCount, differingCount, uncheckedCount] = VERIFICATION_RESULTS.map(
    (expected) => results.filter(({ result }) => result === expected).length,
  );
  const message = `${formatCount(results.length, 'chunk')}: ${equalCount} equal, ${differingCount} different, ${uncheckedCount} not checked.`;
  const marks = getVerificationMarks(table);
  marks.uncheckedCount = uncheckedCount;
  if (!verification.hasFailedRun) marks.completedAt = clock.now();
  log[differingCount ? 'warn' : 'info']({ operation: request.operation, by: request.by }, message);
  const state = differingCount || verification.hasFailedRun ? 'failed' : 'done';
  return { ...request, state, closedAt: clock.now(), reasons: [{ message }] };
}
