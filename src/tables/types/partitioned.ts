// A table that has the rows of all its files: new files are appended, and changed ones have their chunks rebuilt.
import { Changes } from '../../ledger/changes.ts';
import type { Ledger } from '../../ledger/ledger.ts';
import type { ChunkRecord } from '../../model/chunk.ts';
import { getPendingIntervals, isReady, isReplacement, type SourceFile } from '../../model/file.ts';
import { isAllTime, getBoundingInterval, hasOverlap, overlap, subtract, union } from '../../model/interval.ts';
import { hasForeignRows } from '../../model/origin.ts';
import type { PartitionRules } from '../../model/partition.ts';
import { deduplicateById, getMin } from '../../model/util.ts';
import { planAppends } from '../../plan/appends.ts';
import {
  getDeliveredTime,
  listChangingIntervals,
  listFilesIn,
  listLoadedPartitions,
  listPendingIntervals,
} from '../../plan/coverage.ts';
import { checkColumnEdits, checkGranularityEdit } from '../../plan/edit-checks.ts';
import { hasReadConfigChanged, type PlanBuilder } from '../../plan/plan-builder.ts';
import { planTable } from '../../plan/plan.ts';
import {
  checkAdoptedHours,
  checkEmptyRebuild,
  checkFilesExist,
  checkFilesProbed,
  isUnloadable,
} from '../../plan/rebuild-checks.ts';
import { planToRebuildHorizon } from '../../plan/rebuild-horizon.ts';
import { planRebuilds, type RebuildRules } from '../../plan/rebuilds.ts';
import { extendView } from '../../plan/view.ts';
import type { TableStrategy } from '../../runs/table-strategy.ts';
import { getAllowedInterval, getContributingPartitions, getExpectedInterval, type Spec } from '../../spec/spec.ts';
import { declarePartitionsReady, listEmptyPartitions, recordEmptyPartitions } from '../empty-partitions.ts';
import { recordFiles, summarizeFiles } from '../record-files.ts';

const PARTITION_RULES: PartitionRules = { detectsMoves: true, isManifestExclusive: false };

export function createPartitionedStrategy(spec: Spec): TableStrategy {
  return {
    spec,
    hasIndependentFiles: true,
    async recordInputs(ctx, listing, triggers, changes) {
      await recordFiles(ctx, listing, triggers, changes, PARTITION_RULES);
      await recordEmptyPartitions(ctx, listing, triggers, changes);
    },
    async declareReady(ctx, range) {
      const changes = new Changes();
      const files = await listFilesIn(ctx.ledger, spec, range);
      await declarePartitionsReady(
        ctx,
        changes,
        subtract(
          [range],
          files.map(({ sourcePartition }) => sourcePartition),
        ),
      );
      await ctx.commit(changes);
    },
    planRuns: ({ ledger }, view) =>
      planToRebuildHorizon(view, async (chunks, cutoff) =>
        planTable(extendView(view, { files: await loadRelatedFiles(ledger, spec, chunks) }), (builder) => {
          planRebuilds(builder, createRebuildRules(builder), chunks);
          planAppends(builder, spec.latest && 'records have new versions', cutoff);
        }),
      ),
    checkRebuild: (_ctx, { content }) =>
      Promise.resolve(
        content.kind === 'files' && content.stream
          ? { kind: 'obsolete', reason: 'The spec no longer has stream.' }
          : { kind: 'safe', clearance: { lossReason: 'files_changed' } },
      ),
    async findChunkInputs({ ledger }, chunk, scope) {
      const related = await (scope ? loadExpectedFiles : loadRelatedFiles)(ledger, spec, [chunk]);
      // A file of the chunk's own hours is read even if the ledger says that it has no rows there.
      const isExpected = (file: SourceFile): boolean =>
        !file.deletion &&
        !(file.rowTimes && isAllTime(file.sourcePartition)) &&
        overlap(getExpectedInterval(spec, file.sourcePartition), chunk);
      return { files: deduplicateById(related).filter((file) => isExpected(file) || mayHaveRowsIn(spec, file, chunk)) };
    },
    async listRebuildFiles({ ledger }, range) {
      const files = await ledger.listFilesNear(spec.datasource, [range]);
      return files.filter(({ rowTimes, sourcePartition }) => hasOverlap(rowTimes?.all ?? [sourcePartition], [range]));
    },
    summarizeRange: (ledger, range) => summarizeFiles(ledger, spec, range),
    listDeliveredIntervals: async (ledger, range) =>
      union([
        ...(await listLoadedPartitions(ledger, spec, range)),
        ...(await listEmptyPartitions(ledger, spec, range)),
      ]),
    listChangingIntervals: (ledger) => listChangingIntervals(ledger, spec),
    async getWatermark(ledger) {
      const [newest] = await ledger.listLatest('files', spec.datasource, 1);
      if (!newest) return undefined;
      const deliveredTime = await getDeliveredTime(ledger, spec, newest.sourcePartition);
      const starts = (await listPendingIntervals(ledger, spec)).map(({ start }) => start);
      return Math.max(spec.startAt, getMin([deliveredTime, ...starts]));
    },
  };
}

export function createRebuildRules(builder: PlanBuilder): RebuildRules {
  const { spec } = builder.view;
  return {
    listFiles: (chunk) => builder.listFilesNear(chunk).filter((file) => mayHaveRowsIn(spec, file, chunk)),
    isPendingIn: (file, intervals) => hasOverlap(getPendingIntervals(file), intervals),
    checkRebuild(chunk, files) {
      const readable = files.filter(({ deletion, hold }) => !deletion && !hold);
      return (
        checkGranularityEdit(builder, chunk) ??
        checkFilesExist(builder, chunk, files) ??
        checkFilesProbed(builder, readable) ??
        (readable.length === 0 && hasForeignRows(chunk) ? checkEmptyRebuild(chunk) : undefined) ??
        checkAdoptedHours(chunk, readable) ??
        checkColumnEdits(builder, chunk, readable)
      );
    },
    getContent: () => ({ kind: 'files' }),
  };
}

export function mayHaveRowsIn(spec: Spec, file: SourceFile, chunk: ChunkRecord): boolean {
  // Until a replacement is known to be good, the rows that it replaces stay.
  const replaces = isReplacement(file) && chunk.pendingRebuild?.deliveries.includes(file.delivery ?? '');
  if (replaces && (file.hold ?? file.deletion ?? !file.rowTimes)) return true;
  const expected = overlap(getExpectedInterval(spec, file.sourcePartition), chunk);
  if (file.rowTimes)
    return hasOverlap(file.rowTimes.all, [chunk]) || (expected && !file.deletion && hasReadConfigChanged(file, spec));
  // A chunk that others wrote may hold the late rows of any file that was there by then.
  const mayBeIn =
    file.modifiedAt <= (chunk.origin?.at ?? -Infinity) &&
    overlap(getAllowedInterval(spec, file.sourcePartition), chunk);
  if (mayBeIn && (expected || !(file.deletion ?? isUnloadable(file)))) return true;
  return isReady(file) && expected;
}

function loadExpectedFiles(ledger: Ledger, spec: Spec, chunks: ChunkRecord[]): Promise<SourceFile[]> {
  // Where a file's rows are not known yet, its source partition stands for them, and that can be `lateness` later.
  const reach = chunks.map(({ start, end }) => ({ start, end: end + spec.lateness }));
  return ledger.listFilesNear(spec.datasource, reach);
}

export async function loadRelatedFiles(ledger: Ledger, spec: Spec, chunks: ChunkRecord[]): Promise<SourceFile[]> {
  const foreign = chunks.filter((chunk) => chunk.origin);
  return [
    ...(await loadExpectedFiles(ledger, spec, chunks)),
    ...(foreign.length > 0
      ? await ledger.listBetween(
          'files',
          spec.datasource,
          getContributingPartitions(spec, getBoundingInterval(foreign)),
        )
      : []),
  ];
}
