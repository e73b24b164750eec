import type { BlockReason } from '../model/hold.ts';
import { SECOND } from '../model/time.ts';
import { createBlockReason, type Candidate, type Decision, type SlotReservation } from '../plan/admission.ts';
import { advanceRun } from '../runs/advance.ts';
import { deleteTempDatasources } from '../runs/effects.ts';
import { launchRun } from '../runs/launch.ts';
import { findMissingJoinTable, findUnservedStaging } from '../runs/prerequisites.ts';
import { markRenamedChunks } from '../runs/renames.ts';
import { advanceAdoption } from './adoption/advance.ts';
import { listCandidates } from './candidates.ts';
import { clampFutureTimestamps } from './clock-step.ts';
import { discoverFiles } from './discovery.ts';
import { advanceErasure } from './erasure/requests.ts';
import { isDeferred, prepareAndPlan } from './planning.ts';
import { auditSegments } from './segment-audit.ts';
import { syncSpec } from './spec-sync.ts';
import { updateStatus, type PlanResult } from './table-status.ts';
import type { TableWorker } from './table-worker.ts';
import { listUnexplainedChunks } from './unexplained-chunks.ts';
import { advanceVerification } from './verification/requests.ts';

/** Maintenance that could not start is deferred this long, so that it does not keep slots from other work. */
const DEFER_MS = 5 * SECOND;

export type ReserveSlots = (candidates: Candidate[]) => Promise<SlotReservation>;

/**
 * One pass over one table. It never waits for a task, so a delivery takes several: `discoverFiles` records its files,
 * `planRuns` and `startRuns` submit a task, `advanceRuns` follows that until the Broker serves its segments, and
 * `updateStatus` closes the delivery. A step that fails stops no other, except that all need the spec.
 */
export async function reconcileTable(table: TableWorker, reserveSlots: ReserveSlots): Promise<void> {
  table.beginPass();
  if (!(await table.runStep('spec', syncSpec))) return updateStatus(table, { candidates: [], delays: [] }, []);
  if (!table.hasPlanned) await table.runStep('clock', clampFutureTimestamps);
  await table.runStep('renames', markRenamedChunks);
  await table.runStep('requests', (ctx) => table.requests.applyPending(ctx, table.runStep));
  await table.runStep('listing', (ctx) => discoverFiles(ctx, table.listings));
  await table.runStep('audit', (ctx) => auditSegments(ctx, table.audits));
  await table.runStep('unexplained', listUnexplainedChunks);
  if (table.isIdle) return table.skipPlanning();

  await advanceRuns(table);
  await table.runStep('adopt', advanceAdoption);
  // Until an erasure is complete, the table has rows that its files no longer give.
  await table.runStep(
    'erase or verify',
    async (ctx) => void ((await advanceErasure(ctx)) || (await advanceVerification(ctx))),
  );
  const plan = await planRuns(table);
  const { decisions, delays } = await startRuns(table, await reserveSlots(plan.candidates));
  await deleteStagedCopies(table, plan);
  await updateStatus(table, { ...plan, delays: [...plan.delays, ...delays] }, decisions);
}

async function advanceRuns(table: TableWorker): Promise<void> {
  for (const run of await table.services.ledger.listOpen('runs', table.spec.datasource)) {
    const stop = run.stop ?? (table.preempted.delete(run.id) ? 'preempted' : undefined);
    await table.runStep(`run ${run.id}`, (ctx) => advanceRun(ctx, { ...run, stop }));
  }
  await table.runStep('cleanup', deleteTempDatasources);
}

async function deleteStagedCopies(table: TableWorker, { planned }: PlanResult): Promise<void> {
  // A result that a complete pass did not take is of a file that no longer needs it.
  if (!table.hasScanWork && planned?.isIncomplete === false && table.health.isHealthy) table.inspector.discardResults();
  if (table.services.config.staging) await table.runStep('staging', (ctx) => table.stagingCleanup.run(ctx));
}

/** Finds the work that could start now, and why other work cannot. */
async function planRuns(table: TableWorker): Promise<PlanResult> {
  const now = table.services.clock.now();
  table.deferred = table.deferred.filter(({ until }) => until > now);
  const deferred = table.deferred.flatMap(({ intervals }) => intervals);
  const result: PlanResult = { candidates: [], delays: [...table.deferred] };
  await table.runStep('plan', async (ctx) => void (result.planned = await prepareAndPlan(ctx, deferred)));
  const candidates = (result.planned ? listCandidates(result.planned) : []).filter(
    ({ work }) => !isDeferred(work, deferred),
  );
  await table.runStep('prerequisites', async (ctx) => {
    const readsFiles = ({ work }: Candidate): boolean => work.inputs.length > 0;
    const join = candidates.some(readsFiles) ? await findMissingJoinTable(ctx) : undefined;
    for (const candidate of candidates) {
      const awaited = (readsFiles(candidate) && join) || (await findUnservedStaging(ctx, candidate.work));
      if (awaited) result.delays.push(createBlockReason(candidate.work, awaited.message, awaited.hold));
      else result.candidates.push(candidate);
    }
  });
  table.markPlanned(now, result.planned?.isIncomplete ?? false);
  return result;
}

/** Launches the work that was granted slots. `delays` says what those that still did not start wait for. */
async function startRuns(
  table: TableWorker,
  granted: SlotReservation,
): Promise<{ decisions: Decision<Candidate>[]; delays: BlockReason[] }> {
  using reservation = granted;
  const delays: BlockReason[] = [];
  for (const { candidate, grant } of reservation.decisions.filter((decision) => 'grant' in decision)) {
    await table.runStep('launch', async (ctx) => {
      const message = await launchRun(ctx, candidate.work, grant);
      if (!message) return;
      const delay = createBlockReason(candidate.work, message);
      delays.push(delay);
      if (candidate.work.priorityClass === 'maintenance')
        table.deferred.push({ ...delay, until: ctx.clock.now() + DEFER_MS });
    });
  }
  return { decisions: reservation.decisions, delays };
}
