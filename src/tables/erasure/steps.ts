// What each step of an erasure does in one table. A step is called again until it is complete.
import type { ChunkRecord } from '../../model/chunk.ts';
import type { ErasureProgress } from '../../model/erasure.ts';
import { computeHash } from '../../model/hash.ts';
import { ALL_TIME, getBoundingInterval, hasOverlap, subtract, union, type Interval } from '../../model/interval.ts';
import type { Layout } from '../../model/layout.ts';
import { getWrittenTable, type DeletionWork, type Proposal } from '../../model/run.ts';
import { findHold } from '../../model/table.ts';
import { getBucket } from '../../model/time.ts';
import { groupBy, sum } from '../../model/util.ts';
import type { Context } from '../../runs/context.ts';
import { renameCondition } from '../../runs/erasures.ts';
import { invalidateChunks } from '../../runs/invalidate.ts';
import { listInputTables } from '../../spec/spec.ts';
import {
  createWork,
  planOldestRuns,
  recordChangedIntervals,
  reportProblem,
  type StepInput,
  type StepResult,
} from './progress.ts';
import { planRewrites } from './rewrites.ts';
import { findMatchingRejects } from './rejects.ts';

const REJECTS_LAYOUT: Layout = { chunk: 'day', granularity: 'none', zone: 'UTC', droppedDimensions: [] };

export function getDependentRequestId(rootId: string, datasource: string): string {
  return computeHash([rootId, datasource], 24);
}

/** A staged copy is deleted once its file has loaded, and no open run names it. */
async function awaitStagedCopies(ctx: Context, { progress, isOverdue }: StepInput): Promise<StepResult> {
  const { ledger, spec } = ctx;
  const inputs = (await ledger.listOpen('runs', spec.datasource)).flatMap((run) => run.inputs);
  const inputIds = inputs.flatMap((input) => input.files.flatMap(({ id, stagedCopy }) => (stagedCopy ? id : [])));
  const files = [
    ...(await ledger.listOpen('files', spec.datasource)).filter(
      ({ inspection, hold }) => inspection?.stagedCopy && !hold,
    ),
    ...(await ledger.getAll('files', inputIds)),
  ].filter(({ seenAt }) => seenAt <= progress.stepStartedAt);
  const blocked = files.filter(({ sourcePartition }) => isOverdue || findHold(ctx.table, sourcePartition));
  if (blocked.length < files.length) return 'Waits for staged files to load.';
  const intervals = blocked.map(({ sourcePartition }) => sourcePartition);
  if (blocked[0]) reportProblem(ctx, progress, intervals, `The staged copy of ${blocked[0].key} waits to be loaded.`);
  return [];
}

/** Has a derived table's chunks computed again, where its inputs have lost rows. */
async function invalidateDerivedChunks(ctx: Context, input: StepInput): Promise<StepResult> {
  const { inputs, rootId, condition, progress, changes, isOverdue } = input;
  const changed: Interval[] = [];
  for (const { spec, isSnapshot } of listInputTables(ctx.spec).filter((one) => inputs.includes(one.spec.datasource))) {
    const ids = [rootId, getDependentRequestId(rootId, spec.datasource)];
    const request = (await ctx.inputLedger.getAll('requests', ids)).find(
      ({ datasource }) => datasource === spec.datasource,
    );
    const { step, intervals = [] } = request?.erasure?.progress ?? {};
    if (request && !request.closedAt && step !== 'dependents') {
      progress.stepStartedAt = ctx.clock.now();
      return `Waits for ${spec.datasource}.`;
    }
    changed.push(...(isSnapshot && intervals.length > 0 ? [ALL_TIME] : intervals));
  }
  const records = await ctx.ledger.listChunks(ctx.spec.datasource, union(changed));
  const chunks = records.filter(({ segments }) => segments.length > 0);
  const reasons = new Map<ChunkRecord, string>();
  for (const chunk of chunks) {
    const found = await ctx.strategy.findChunkInputs(ctx, chunk);
    if ('isTransient' in found && !isOverdue) return `Waits, since ${found.reason}`;
    if ('reason' in found) reasons.set(chunk, found.reason);
  }
  // A table that stores the columns loses the rows in a later step.
  for (const [reason, entries] of Map.groupBy(condition ? [] : reasons, ([, text]) => text))
    reportProblem(
      ctx,
      progress,
      entries.map(([chunk]) => chunk),
      `It cannot be computed again: ${reason}`,
    );
  const computable = union(chunks.filter((chunk) => !reasons.has(chunk)));
  await invalidateChunks(ctx, changes, computable, { reason: 'rows were erased from its inputs', deliveries: [] });
  recordChangedIntervals(
    progress,
    records.filter((chunk) => !reasons.has(chunk)),
  );
  return [];
}

async function awaitDerivedChunks(ctx: Context, { inputs, condition, progress }: StepInput): Promise<StepResult> {
  if (inputs.length === 0) return [];
  const { ledger, spec, table } = ctx;
  const pending = (await ledger.listChunks(spec.datasource, progress.intervals)).filter(
    ({ pendingRebuild }) => pendingRebuild,
  );
  const runs = (await ledger.listOpen('runs', spec.datasource)).filter((run) =>
    hasOverlap(run.lockedIntervals, progress.intervals),
  );
  if (runs.length > 0 || pending.some((chunk) => !findHold(table, chunk)))
    return 'Waits for its chunks to be computed again.';
  if (pending[0] && !condition) reportProblem(ctx, progress, pending, findHold(table, pending[0])?.message ?? '');
  return [];
}

async function planRejectRewrites(ctx: Context, { condition, progress }: StepInput): Promise<StepResult> {
  if (!condition || ctx.spec.sources.length === 0) return [];
  const runs = await ctx.ledger.listOpen('runs', ctx.spec.datasource);
  if (runs.some((run) => getWrittenTable(run) !== run.datasource)) return 'Waits for rejects to be stored.';
  const rejects = await findMatchingRejects(ctx, renameCondition(condition, ctx.spec));
  progress.rejectCount = Math.max(progress.rejectCount, sum(rejects.map(({ rowCount }) => rowCount)));
  progress.rejectDays = union([...progress.rejectDays, ...rejects.map(({ day }) => day)]);
  const days = groupBy(
    rejects.filter(({ day }) => !hasOverlap([day], progress.handled)),
    ({ day }) => day.start,
  );
  return days.map((some): Proposal => {
    const conditions = groupBy(some, ({ file }) => file).map((group) => [
      { column: 'file', values: [group[0].file] },
      { column: 'content', values: group.map(({ content }) => content) },
    ]);
    return { ...createWork(ctx, [some[0].day], REJECTS_LAYOUT, 'erase rejects'), kind: 'erase-rejects', conditions };
  });
}

function planPurges(ctx: Context, { progress }: StepInput): Promise<StepResult> {
  const remaining = subtract(progress.intervals, [...progress.handled, ...progress.unclean]);
  return planOldestRuns(remaining, (oldest) => proposePurges(ctx, progress, oldest));
}

async function proposePurges(ctx: Context, progress: ErasureProgress, intervals: Interval[]): Promise<Proposal[]> {
  const chunks = await ctx.ledger.listChunks(ctx.spec.datasource, intervals);
  const units = [...chunks, ...subtract(intervals, chunks)].map((unit) => getBoundingInterval([unit]));
  // One segment that must not be killed should keep no more than its own chunk's with it.
  const { single = [], shared = [] } = Object.groupBy(units, (unit) =>
    hasOverlap([unit], progress.failedPurges ?? []) ? 'single' : 'shared',
  );
  const days = groupBy(shared, ({ start }) => getBucket(start, 'day').start).flatMap(union);
  return [...single, ...days].map((interval) => createPurge(ctx, interval));
}

function planRejectPurges(ctx: Context, { progress }: StepInput): Promise<StepResult> {
  const days = subtract(progress.rejectDays, progress.handled);
  return Promise.resolve(days.map((day) => ({ ...createPurge(ctx, day), isOfRejects: true })));
}

function createPurge(ctx: Context, interval: Interval): DeletionWork {
  return { ...createWork(ctx, [interval], ctx.spec.freshLayout, 'delete the unused segments'), kind: 'purge' };
}

async function awaitDependents({ inputLedger }: Context, { rootId, dependents }: StepInput): Promise<StepResult> {
  const ids = dependents.map(({ datasource }) => getDependentRequestId(rootId, datasource));
  const open = (await inputLedger.getAll('requests', ids)).find(({ closedAt }) => closedAt === undefined);
  return open ? `Waits for ${open.datasource}.` : [];
}

export const STEPS: Record<ErasureProgress['step'], (ctx: Context, input: StepInput) => Promise<StepResult>> = {
  writers: awaitStagedCopies,
  inputs: invalidateDerivedChunks,
  recompute: awaitDerivedChunks,
  rows: planRewrites,
  rejects: planRejectRewrites,
  segments: planPurges,
  'rejects-segments': planRejectPurges,
  dependents: awaitDependents,
};
