// A table that equals its newest source partition, which replaces the table's one chunk.
import type { Ledger } from '../../ledger/ledger.ts';
import { isAwaitingReadiness, isReady, type SourceFile } from '../../model/file.ts';
import { ALL_TIME, describeIntervals, type Interval } from '../../model/interval.ts';
import type { TableRecord } from '../../model/table.ts';
import { DAY, getBucket } from '../../model/time.ts';
import { getDeliveredTime, listLoadedPartitions } from '../../plan/coverage.ts';
import type { PlanBuilder } from '../../plan/plan-builder.ts';
import { planTable } from '../../plan/plan.ts';
import { checkEmptyRebuild } from '../../plan/rebuild-checks.ts';
import { planRebuilds, type RebuildRules } from '../../plan/rebuilds.ts';
import { extendView, type TableView } from '../../plan/view.ts';
import type { Context } from '../../runs/context.ts';
import { countServedRows } from '../../runs/row-count.ts';
import type { TableStrategy } from '../../runs/table-strategy.ts';
import { getVerifiedTime } from '../../runs/verified-time.ts';
import type { Spec } from '../../spec/spec.ts';
import { recordFiles, summarizeFiles } from '../record-files.ts';
import {
  checkSnapshot,
  holdFutureSnapshots,
  isFutureSnapshot,
  listOpenFiles,
  SNAPSHOT_RULES,
  sumRowCounts,
  type Snapshot,
} from './snapshot-checks.ts';

export function createSnapshotStrategy(spec: Spec, maxShrink: number): TableStrategy {
  const { datasource } = spec;
  return {
    spec,
    recordInputs: (ctx, listing, triggers, changes) => recordFiles(ctx, listing, triggers, changes, SNAPSHOT_RULES),
    async planRuns(ctx, view) {
      const snapshot = await loadSnapshot(ctx, view);
      const chunks = await ctx.ledger.listChunks(datasource, [ALL_TIME]);
      return planTable(extendView(view, { files: snapshot?.files, chunks }), (builder) => {
        planRebuilds(builder, createRebuildRules(builder, snapshot, maxShrink));
        holdFutureSnapshots(builder);
        if (snapshot) planReplacement(builder, snapshot);
      });
    },
    checkRebuild: () => Promise.resolve({ kind: 'safe', clearance: { lossReason: 'snapshot_replaced' } }),
    recordRebuild({ table }, { content }) {
      table.snapshot =
        content.kind === 'snapshot' ? { sourcePartition: content.sourcePartition, rows: content.rowCount } : undefined;
    },
    async recordAdoption({ ledger, table, clock }) {
      const sourcePartition = await findNewestSnapshot(ledger, table, clock.now());
      if (sourcePartition) table.snapshot = { sourcePartition, rows: table.snapshot?.rows ?? 0 };
    },

    async findChunkInputs({ ledger, table }) {
      return {
        files: table.snapshot ? await ledger.listBetween('files', datasource, table.snapshot.sourcePartition) : [],
      };
    },
    async listRebuildFiles(ctx) {
      const sourcePartition = await findNewestSnapshot(ctx.ledger, ctx.table, getVerifiedTime(ctx));
      return sourcePartition ? ctx.ledger.listBetween('files', datasource, sourcePartition) : [];
    },
    async summarizeRange(ledger, range) {
      const summary = await summarizeFiles(ledger, spec, range);
      return { ...summary, rowIntervals: summary.fileCount > 0 ? [range] : [] };
    },
    listDeliveredIntervals: (ledger, range) => listLoadedPartitions(ledger, spec, range),
    // A snapshot that is held leaves the one before it whole.
    listChangingIntervals: async (ledger) =>
      (await ledger.listOpen('runs', datasource)).some(({ kind }) => kind === 'rebuild') ? [ALL_TIME] : [],
    async getWatermark(ledger) {
      const loaded = (await ledger.get('tables', datasource))?.snapshot;
      return loaded && getDeliveredTime(ledger, spec, loaded.sourcePartition);
    },
  };
}

async function loadSnapshot(ctx: Context, { table, chunks, verifiedTime }: TableView): Promise<Snapshot | undefined> {
  const sourcePartition = await findNewestSnapshot(ctx.ledger, table, verifiedTime);
  if (!sourcePartition) return undefined;
  // The ledger has no row count for a snapshot that it did not load.
  const isUncounted = chunks.some(({ pendingRebuild, origin }) => pendingRebuild && origin);
  return {
    sourcePartition,
    files: await ctx.ledger.listBetween('files', table.datasource, sourcePartition),
    previousRowCount: (isUncounted && (await countServedRows(ctx, ALL_TIME))) || table.snapshot?.rows,
  };
}

/** The newest source partition that is ready, be it with a marker alone. The one that the table holds counts even when it is gone. */
async function findNewestSnapshot(
  ledger: Ledger,
  { datasource, snapshot }: TableRecord,
  now: number,
): Promise<Interval | undefined> {
  const readFiles = (sourcePartition: Interval): Promise<SourceFile[]> =>
    ledger.listBetween('files', datasource, sourcePartition);
  const loaded =
    snapshot && !(await readFiles(snapshot.sourcePartition)).some(isFutureSnapshot)
      ? snapshot.sourcePartition
      : undefined;
  let newest = loaded;
  for (
    let [file] = await ledger.listLatest('files', datasource, 1);
    file && file.sourcePartition.start > (newest?.start ?? -Infinity);
    [file] = await ledger.listLatest('files', datasource, 1, file.sourcePartition.start)
  ) {
    const present = (await readFiles(file.sourcePartition)).filter(({ deletion }) => !deletion);
    if (present.some((one) => !isAwaitingReadiness(one)) && !present.some(isFutureSnapshot))
      newest = file.sourcePartition;
  }
  const [marked] = await ledger.listLatest('partitions', datasource, 1, now + DAY);
  const isEmptyExport =
    marked &&
    !marked.pendingChanges &&
    marked.start > (newest?.start ?? -Infinity) &&
    (await readFiles(marked)).length === 0;
  return isEmptyExport ? { start: marked.start, end: marked.end } : newest;
}

/** A new snapshot invalidates the table's chunk, and the files of older ones are never loaded. */
function planReplacement(builder: PlanBuilder, { sourcePartition, files }: Snapshot): void {
  const { targets, view, plan, lockedFileIds } = builder;
  const isExpired = targets.isExpired(ALL_TIME);
  for (const file of listOpenFiles(builder))
    if ((isExpired || file.sourcePartition.start < sourcePartition.start) && !lockedFileIds.has(file.id))
      plan.supersede.push(file);
  const ready = files.filter((file) => isReady(file) && !file.deletion);
  const target = targets.getTarget(getBucket(sourcePartition.start, 'hour'));
  const { pendingRebuild } = target.record ?? {};
  // A new delivery also clears the hold that an earlier one's failure left.
  const isDue = pendingRebuild
    ? builder.listOpenDeliveries(ready).some((id) => !pendingRebuild.deliveries.includes(id))
    : ready.length > 0 || view.table.snapshot?.sourcePartition.start !== sourcePartition.start;
  if (isDue && !isExpired && !target.record?.adoption)
    builder.requestRebuild(target, `${describeIntervals([sourcePartition])} is the newest snapshot`, ready);
}

function createRebuildRules(builder: PlanBuilder, snapshot: Snapshot | undefined, maxShrink: number): RebuildRules {
  return {
    listFiles: () => snapshot?.files ?? [],
    isPendingIn: (file) => file.sourcePartition.start === snapshot?.sourcePartition.start,
    checkRebuild(chunk, files) {
      if (!snapshot) return checkEmptyRebuild(chunk);
      return checkSnapshot(builder, chunk, { ...snapshot, files }, maxShrink);
    },
    getContent: (_chunks, files) =>
      snapshot
        ? { kind: 'snapshot', sourcePartition: snapshot.sourcePartition, rowCount: sumRowCounts(files) }
        : { kind: 'files' },
  };
}
