import { Changes } from '../ledger/changes.ts';
import { releaseHold } from '../model/file.ts';
import { isDiscrepancy } from '../model/hold.ts';
import { ALL_TIME, hasOverlap, overlap, type Interval } from '../model/interval.ts';
import type { RequestRecord } from '../model/request.ts';
import { getRetryTime, type Run } from '../model/run.ts';
import { formatCount } from '../model/util.ts';
import type { Context } from '../runs/context.ts';
import { getWritableInterval } from '../spec/spec.ts';
import { startAdoption } from './adoption/start.ts';
import { confirmPlan } from './confirm.ts';
import { startErasure } from './erasure/requests.ts';
import { requestRebuild } from './rebuild-request.ts';
import { startVerification, toCancelled } from './verification/requests.ts';

/** Carries out a pending request, in one commit with its new state. */
export async function applyOperation(ctx: Context, request: RequestRecord): Promise<void> {
  const { table, spec } = ctx;
  const range = request.range ?? getWritableInterval(spec);
  const changes = new Changes();
  let message: string;
  switch (request.operation) {
    case 'rebuild':
      return requestRebuild(ctx, request);
    case 'verify':
      return startVerification(ctx, request, range);
    case 'adopt':
      return startAdoption(ctx, request);
    case 'erase':
      return request.erasure && startErasure(ctx, request, request.erasure);
    case 'confirm':
      return confirmPlan(ctx, request);
    // Triggers are applied in batches, and a table is deregistered when it has no worker.
    case 'trigger':
    case 'deregister':
      return;

    case 'retry':
      message = await retryHeldWork(ctx, changes, request.range ?? ALL_TIME);
      break;
    case 'cancel':
      message = await cancelRuns(ctx, changes, request);
      break;
    case 'pause':
    case 'resume':
      table.paused = request.operation === 'pause' || undefined;
      message = table.paused ? 'No new task starts. Running ones finish.' : 'Tasks start again.';
  }
  await ctx.commit(
    changes.put('requests', { ...request, state: 'done', closedAt: ctx.clock.now(), reasons: [{ message }] }),
  );
  ctx.log.info({ operation: request.operation, by: request.by }, message);
}

async function retryHeldWork({ ledger, spec }: Context, changes: Changes, range: Interval): Promise<string> {
  const files = (await ledger.listOpen('files', spec.datasource)).filter(
    (file) => file.hold && overlap(file.sourcePartition, range),
  );
  const chunks = (await ledger.listOpen('chunks', spec.datasource)).filter(
    (chunk) => chunk.hold && !isDiscrepancy(chunk.hold) && overlap(chunk, range),
  );
  const runs = (await ledger.listOpen('runs', spec.datasource)).filter((run) => getRetryTime(run) !== undefined);
  changes.putAll(
    'files',
    files.map((file) => ({
      ...releaseHold(file),
      isTypeChangeAccepted: file.hold?.code === 'type_changed' || file.isTypeChangeAccepted,
    })),
  );
  changes.putAll(
    'chunks',
    chunks.map((chunk) => ({ ...chunk, hold: undefined })),
  );
  changes.putAll(
    'runs',
    runs.map((run): Run => ({ ...run, state: { kind: 'queued' } })),
  );
  return `Cleared the holds of ${formatCount(files.length, 'file')} and ${formatCount(chunks.length, 'chunk')}.`;
}

async function cancelRuns(
  { ledger, spec, clock }: Context,
  changes: Changes,
  { run: id, range }: RequestRecord,
): Promise<string> {
  const runs = (await ledger.listOpen('runs', spec.datasource)).filter(
    (run) =>
      ['queued', 'running', 'querying'].includes(run.state.kind) &&
      (id === undefined || run.id === id) &&
      (!range || hasOverlap([...run.lockedIntervals, ...run.inputs.map((input) => input.sourceInterval)], [range])),
  );
  changes.putAll(
    'runs',
    runs.map((run) => ({ ...run, stop: 'cancelled' as const })),
  );
  // A verification may be between two runs.
  const verifications = (await ledger.listOpen('requests', spec.datasource)).filter(
    (request) =>
      request.operation === 'verify' && id === undefined && overlap(request.range ?? ALL_TIME, range ?? ALL_TIME),
  );
  changes.putAll(
    'requests',
    verifications.map((request) => toCancelled(request, clock.now())),
  );
  const others = verifications.length > 0 ? ` and ${formatCount(verifications.length, 'verification')}` : '';
  return `Cancelling ${formatCount(runs.length, 'run')}${others}. What a task has already published stays.`;
}
