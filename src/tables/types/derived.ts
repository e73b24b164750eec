// A table that is the result of a statement over other tables, computed again hour by hour as they change.
import { Changes } from '../../ledger/changes.ts';
import type { Ledger } from '../../ledger/ledger.ts';
import type { ChunkRecord } from '../../model/chunk.ts';
import { getBoundingInterval, hasOverlap, intersect, overlap, union, type Interval } from '../../model/interval.ts';
import { hasForeignRows } from '../../model/origin.ts';
import { restrictStatement, type Statement } from '../../model/statement.ts';
import { findHold } from '../../model/table.ts';
import { getMin } from '../../model/util.ts';
import { listChangingIntervals, listPendingIntervals } from '../../plan/coverage.ts';
import { checkGranularityEdit } from '../../plan/edit-checks.ts';
import type { PlanBuilder } from '../../plan/plan-builder.ts';
import { planTable } from '../../plan/plan.ts';
import { checkEmptyRebuild, type RebuildBlock } from '../../plan/rebuild-checks.ts';
import { planToRebuildHorizon } from '../../plan/rebuild-horizon.ts';
import { planRebuilds, type RebuildRules } from '../../plan/rebuilds.ts';
import type { TableStrategy } from '../../runs/table-strategy.ts';
import type { Spec } from '../../spec/spec.ts';
import type { Schedule } from '../windows.ts';
import { checkInputTables, findInputLoss } from './derived-checks.ts';
import { recordInputTables } from './derived-inputs.ts';
import { buildStatement, loadInputChunks, type LinkedInput } from './input-chunks.ts';
import { findColumnBlocks, type ColumnBlock } from './input-columns.ts';

export function createDerivedStrategy(spec: Spec, inputs: LinkedInput[], refresh?: Schedule): TableStrategy {
  const { datasource } = spec;
  const listDeliveredIntervals = async (ledger: Ledger, range: Interval): Promise<Interval[]> =>
    union((await ledger.listBetween('partitions', datasource, range)).filter(({ derived }) => derived?.basis));
  return {
    spec,
    recordInputs: (ctx, { range }, triggers, changes) =>
      recordInputTables(ctx, { inputs, refresh }, range, triggers, changes),
    planRuns: (ctx, view) =>
      planToRebuildHorizon(view, async (chunks) => {
        const delivered =
          chunks.length > 0 ? await listDeliveredIntervals(ctx.ledger, getBoundingInterval(chunks)) : [];
        const intervals = intersect(delivered, union(chunks));
        const chunksByInput = await loadInputChunks(ctx, inputs, intervals);
        const statement = await buildStatement(ctx, chunksByInput, intervals);
        const blocks: ColumnBlock[] = [];
        for (const [input, inputChunks] of chunksByInput)
          blocks.push(...(await findColumnBlocks(ctx, input, inputChunks)));
        return planTable(view, (builder) =>
          planRebuilds(builder, createRebuildRules(builder, statement, blocks), chunks),
        );
      }),
    checkRebuild: checkInputTables,
    async declareReady(ctx, range) {
      const waiting = (await ctx.ledger.listOpen('partitions', datasource)).filter((record) => overlap(record, range));
      await ctx.commit(
        new Changes().putAll(
          'partitions',
          waiting.map((record) => ({ ...record, isDeclaredReady: true })),
        ),
      );
      await ctx.refreshPartitions(union(waiting));
    },
    async findChunkInputs(ctx, chunk) {
      const intervals = await listDeliveredIntervals(ctx.ledger, chunk);
      const chunksByInput = await loadInputChunks(ctx, inputs, [chunk]);
      for (const input of inputs) {
        const name = input.spec.datasource;
        if (hasOverlap(await input.strategy.listChangingIntervals(ctx.inputLedger), [chunk])) {
          const inputTable = await ctx.inputLedger.get('tables', name);
          const reason = `${name} has work left there.`;
          return inputTable && findHold(inputTable, chunk) ? { reason } : { reason, isTransient: true };
        }
        const inputChunks = chunksByInput.get(input) ?? [];
        const loss = await findInputLoss(ctx, input, inputChunks, [chunk]);
        if (loss) return { reason: `${name} ${loss.description}.` };
        const [column] = await findColumnBlocks(ctx, input, inputChunks);
        if (column) return { reason: column.block.message };
      }
      return { statement: await buildStatement(ctx, chunksByInput, intervals) };
    },
    listRebuildFiles: () => Promise.resolve([]),
    summarizeRange: (_ledger, range) =>
      Promise.resolve({ fileCount: 0, rowIntervals: [range], emptyReason: 'The inputs give no rows for these hours.' }),
    listDeliveredIntervals,
    listChangingIntervals: (ledger) => listChangingIntervals(ledger, spec),
    async getWatermark(ledger) {
      const [newest] = await ledger.listLatest('partitions', datasource, 1);
      if (!newest) return undefined;
      const limits = (await listPendingIntervals(ledger, spec)).map(({ start }) => start);
      for (const { strategy } of inputs.filter(({ isSnapshot, optional }) => !isSnapshot && !optional))
        limits.push((await strategy.getWatermark(ledger)) ?? newest.start);
      return getMin([newest.end, ...limits]);
    },
  };
}

function createRebuildRules(builder: PlanBuilder, statement: Statement, columnBlocks: ColumnBlock[]): RebuildRules {
  const checkColumns = (chunk: ChunkRecord): RebuildBlock | undefined =>
    columnBlocks.find(
      (found) => overlap(found, chunk) && !(found.block.hold && chunk.pendingRebuild?.requested === 'force'),
    )?.block;
  return {
    listFiles: () => [],
    isPendingIn: () => false,
    checkRebuild: (chunk) =>
      checkGranularityEdit(builder, chunk) ??
      checkColumns(chunk) ??
      (hasForeignRows(chunk) && !hasOverlap(statement.intervals, [chunk]) ? checkEmptyRebuild(chunk) : undefined),
    getGroupKey: (chunk) => restrictStatement(statement, [chunk]).snapshots?.map(({ snapshotAt }) => snapshotAt),
    getContent: (chunks) => restrictStatement(statement, chunks),
  };
}
