import { mergeSchemas, withDeclaredTypes } from '../../compiler/stored.ts';
import { buildTotalsQuery, compareTotals, ROW_COUNT } from '../../compiler/totals.ts';
import type { RowFilter } from '../../druid/druid.ts';
import { Changes } from '../../ledger/changes.ts';
import type { Hold } from '../../model/hold.ts';
import { describeIntervals } from '../../model/interval.ts';
import {
  getLastAttempt,
  type Publication,
  type ReindexWork,
  type RestoringState,
  type Run,
  type StoredSchema,
  type Totals,
} from '../../model/run.ts';
import { filterVisibleSegments, intersectSegments, subtractSegments, type Segment } from '../../model/segment.ts';
import { incrementCounter } from '../../model/table.ts';
import { sum } from '../../model/util.ts';
import { needsNoTask } from '../../plan/admission.ts';
import { checkLoadTimeout, servesExactly } from '../broker.ts';
import { buildReplacedChunks, filterReplacingSegments, markChunksUncertain } from '../chunk-records.ts';
import type { Context } from '../context.ts';
import { executeEffect } from '../effects.ts';
import { handleFailure, NOTHING_PUBLISHED } from '../failure.ts';
import { completeRun, endRun, holdRun, recordSupersededSegments, startLoading } from '../lifecycle.ts';
import { findRenameConflict, recordRenames } from '../renames.ts';
import type { Launch, Preparation, RunHandler } from '../run-handler.ts';
import { countRowsByHour, createRollupHold, isRolledUpAcross } from '../stored-hours.ts';

/** Rewrites chunks from their own segments, to compact, coarsen or erase them. The totals of the rows that remain must stay the same. */
export const reindexHandler: RunHandler<ReindexWork> = {
  acceptsUnproven: true,
  prepare: prepareReindex,
  async handleSuccess(ctx, run, { published, isUnproven }) {
    if (published.length === 0) return handleFailure(ctx, run, NOTHING_PUBLISHED);
    await startLoading(ctx, run, {
      written: filterReplacingSegments(published),
      replaced: getLastAttempt(run).before,
      isUnproven,
    });
  },
  /** An erasure leaves no row. */
  async handleDrop({ ledger }, run, changes) {
    const old = await ledger.listChunks(run.datasource, run.lockedIntervals);
    changes.remove('chunks', old).putAll('chunks', buildReplacedChunks(run, old, []));
  },
  handleServed: (ctx, run, publication) =>
    needsNoTask(run) ? completeRun(ctx, run, publication) : checkReindexTotals(ctx, run, publication),
};

/** Reads the chunks' own columns and totals. */
async function prepareReindex(ctx: Context, run: Run<ReindexWork>, { used }: Launch): Promise<Preparation> {
  const visible = filterVisibleSegments(used, run.lockedIntervals);
  const unserved = {
    kind: 'wait',
    message: `The ${run.kind} waits for the Broker to serve ${describeIntervals(run.lockedIntervals)}.`,
  } as const;
  if (!(await servesExactly(ctx, run.lockedIntervals, visible))) return unserved;
  const schemas = await ctx.druid.listStoredSchemas(run.datasource, run.lockedIntervals);
  if (schemas.length < visible.length) return unserved;
  const { renames } = ctx.spec;
  const chunks = await ctx.ledger.listChunks(run.datasource, run.lockedIntervals);
  const conflict = findRenameConflict(ctx, schemas, chunks);
  const schema =
    conflict ??
    mergeSchemas(
      schemas.map((one) => withDeclaredTypes(ctx.spec, one)),
      run.layout,
      renames,
    );
  const { startAt } = ctx.spec;
  const straddling = chunks.find(({ start, end }) => start < startAt && end > startAt);
  const endWithHold = async (hold: Hold): Promise<Preparation> => {
    await holdRun(ctx, run, hold);
    return { kind: 'ended' };
  };
  if (typeof schema === 'string') {
    // A rebuild cannot replace the rows before `startAt`.
    const code = conflict ? 'rename_conflict' : straddling ? 'start_in_chunk' : 'mixed_columns';
    return endWithHold({ code, message: `${describeIntervals(run.lockedIntervals)} cannot be rewritten. ${schema}` });
  }
  if (run.kind === 'split' && straddling) {
    const stored = await countRowsByHour(ctx, straddling);
    if (!stored) return unserved;
    if (isRolledUpAcross(startAt, straddling, stored)) return endWithHold(createRollupHold(straddling));
  }
  if (run.kind === 'rename' && !schema.columns.some(({ storedNames }) => storedNames)) {
    const changes = new Changes().putAll(
      'chunks',
      chunks.map((chunk) => recordRenames(ctx, chunk, renames)),
    );
    await endRun(ctx, run, 'done', changes, 'It has no column under an earlier name.');
    return { kind: 'ended' };
  }
  const totals = await queryTotals(ctx, run, schema, run.conditions && { conditions: run.conditions, isNegated: true });
  const types = await ctx.druid.getSqlColumns(run.datasource);
  // SQL gives a column one type for the whole table, and would convert a chunk that has another.
  const hasSqlTypes = schema.columns.every(({ name, type, storedNames = [name] }) =>
    storedNames.every((stored) => (type.startsWith('COMPLEX') ? types.has(stored) : types.get(stored) === type)),
  );
  const baseline = { schema, totals, rows: totals[ROW_COUNT] ?? 0, renames };
  return { kind: 'ready', run: { ...run, baseline }, engine: hasSqlTypes ? undefined : 'native' };
}

async function queryTotals(
  { druid }: Context,
  { datasource, lockedIntervals }: Run,
  schema: StoredSchema,
  filter?: RowFilter,
): Promise<Totals> {
  const [row = {}] = await druid.runAggregation({
    datasource,
    intervals: lockedIntervals,
    filter,
    ...buildTotalsQuery(schema),
  });
  return Object.fromEntries(
    Object.entries(row).map(([name, total]) => [name, typeof total === 'number' ? total : null]),
  );
}

/** Records the new segments if their totals are the baseline's, and starts a rollback if not. */
async function checkReindexTotals(ctx: Context, run: Run<ReindexWork>, publication: Publication): Promise<void> {
  const { baseline } = run;
  const { written, replaced = [], isUnproven } = publication;
  if (!baseline) throw new Error(`Run ${run.id} has no totals.`);
  const columns = baseline.schema.columns.map((column) => ({ ...column, storedNames: undefined }));
  const totals = await queryTotals(ctx, run, { ...baseline.schema, columns });
  const wrong = compareTotals(baseline.totals, totals);
  if (wrong.length > 0) {
    const note = `The ${run.kind} of ${describeIntervals(run.lockedIntervals)} changed its totals (${wrong.slice(0, 3).join('; ')}).`;
    const state = { kind: 'restoring', publication, note } as const;
    const isShared = isUnproven ?? (await ctx.strategy.otherWriter?.findObstacle(ctx, run.lockedIntervals));
    if (isShared) return abandonRollback(ctx, run, state);
    return ctx.commit(new Changes().put('runs', { ...run, state }));
  }
  if (written.length === 0) return endRun(ctx, run, 'abandoned', undefined, 'Druid compacted its chunks instead.');
  const old = await ctx.ledger.listChunks(run.datasource, run.lockedIntervals);
  const sumVisibleBytes = (segments: Segment[]): number =>
    sum(filterVisibleSegments(segments, run.lockedIntervals).map((segment) => segment.bytes));
  incrementCounter(ctx.table, 'rowsSaved', Math.max(0, baseline.rows - (totals[ROW_COUNT] ?? 0)));
  incrementCounter(ctx.table, 'bytesSaved', Math.max(0, sumVisibleBytes(replaced) - sumVisibleBytes(written)));
  const chunks = buildReplacedChunks(run, old, written).map((chunk) => ({
    ...recordRenames(ctx, chunk, baseline.renames ?? []),
    pendingRebuild: chunk.end > ctx.spec.startAt ? chunk.pendingRebuild : undefined,
  }));
  await completeRun(ctx, run, publication, new Changes().remove('chunks', old).putAll('chunks', chunks));
}

/**
 * Rolls back a reindex. The Coordinator may mark the earlier segments unused again from an older metadata snapshot, so
 * the rollback is done only when it has outlasted a metadata poll and a Coordinator run.
 */
export async function rollBackReindex(ctx: Context, run: Run, state: RestoringState): Promise<void> {
  const { datasource, lockedIntervals } = run;
  const { written, replaced = [] } = state.publication;
  const { restoredAt } = state;
  const earlier = filterVisibleSegments(replaced, lockedIntervals);
  const now = ctx.clock.now();
  const used = await ctx.druid.listUsedSegments(datasource, lockedIntervals);
  if (subtractSegments(used, [...replaced, ...written]).length > 0) return abandonRollback(ctx, run, state);

  const [stillUsed, retired] = [intersectSegments(written, used), subtractSegments(earlier, used)];
  const isRestored = stillUsed.length + retired.length === 0;
  const current = { ...run, state: { ...state, restoredAt: isRestored ? (restoredAt ?? now) : undefined } };
  if (current.state.restoredAt !== restoredAt) await ctx.commit(new Changes().put('runs', current));
  if (!isRestored) {
    await executeEffect(ctx, current, { kind: 'roll-back', written: stillUsed, replaced: earlier });
    ctx.requestMetadataRefresh();
  } else if (await servesExactly(ctx, lockedIntervals, earlier)) {
    const { pollMs, runMs } = await ctx.druid.getCoordinatorPeriods();
    if (now - (restoredAt ?? now) <= pollMs + runMs) return;
    const hold: Hold = { code: 'totals_mismatch', message: `${state.note} The earlier segments are back.` };
    await ctx.commit(recordSupersededSegments(ctx, run, written, new Changes(), true));
    return holdRun(ctx, current, hold);
  }
  await checkLoadTimeout(ctx, current, current.state);
}

/** A rollback would also hide what someone else has written, so only the files can put it right. */
async function abandonRollback(ctx: Context, run: Run, { publication, note }: RestoringState): Promise<void> {
  const hold: Hold = {
    code: 'totals_mismatch',
    message: `${note} Others wrote there too, so a retry rebuilds it from its files.`,
  };
  const used = await ctx.druid.listUsedSegments(run.datasource, run.lockedIntervals);
  const rewritten = intersectSegments(publication.written, used);
  // A chunk whose new segments someone has removed has lost its rows too.
  const published = [...used, ...(publication.replaced ?? [])];
  // A stream's rows change the totals, and have the chunk rebuilt in any case.
  const isStreamed = ctx.strategy.otherWriter !== undefined;
  const changes = await markChunksUncertain(ctx, run, { published, used, rewritten }, isStreamed ? undefined : hold);
  recordSupersededSegments(
    ctx,
    run,
    subtractSegments(publication.replaced ?? [], filterVisibleSegments(used)),
    changes,
    true,
  );
  if (!isStreamed) return endRun(ctx, run, 'failed', changes, hold.message);
  // An erasure must not delete the earlier segments after a rewrite that could not be checked.
  await endRun(ctx, run, run.kind === 'erase' ? 'failed' : 'abandoned', changes, `${note} The stream wrote there too.`);
}
