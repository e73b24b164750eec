// A table that has each export of a snapshot table, in the hour chunk at which its source partition starts.
import type { Ledger } from '../../ledger/ledger.ts';
import { isWritten, type ChunkRecord } from '../../model/chunk.ts';
import { hasWorkLeft, isAwaitingReadiness, isReady, type SourceFile } from '../../model/file.ts';
import { ALL_TIME, describeIntervals, hasOverlap, includes, type Interval } from '../../model/interval.ts';
import type { TableRecord } from '../../model/table.ts';
import { getBucket } from '../../model/time.ts';
import { getMin, groupBy } from '../../model/util.ts';
import { listFilesIn, listLoadedPartitions } from '../../plan/coverage.ts';
import { checkColumnEdits } from '../../plan/edit-checks.ts';
import type { PlanBuilder } from '../../plan/plan-builder.ts';
import { planTable } from '../../plan/plan.ts';
import { checkEmptyRebuild } from '../../plan/rebuild-checks.ts';
import { planRebuilds, type RebuildRules } from '../../plan/rebuilds.ts';
import { extendView, type TableView } from '../../plan/view.ts';
import type { Context } from '../../runs/context.ts';
import type { TableStrategy } from '../../runs/table-strategy.ts';
import { getListedPartitions, type Listing } from '../../sources/list-sources.ts';
import type { Spec } from '../../spec/spec.ts';
import { recordFiles, summarizeFiles, type TriggerRange } from '../record-files.ts';
import { checkSnapshot, isFutureSnapshot, listOpenFiles, SNAPSHOT_RULES, sumRowCounts } from './snapshot-checks.ts';

const CHUNKS_PER_QUERY = 20;

export function createHistoryStrategy(spec: Spec, maxShrink: number, snapshotTable: string): TableStrategy {
  const { datasource } = spec;
  const listFiles = (ledger: Ledger, chunk: Interval): Promise<SourceFile[]> =>
    ledger.listBetween('files', datasource, chunk);
  return {
    spec,
    async recordInputs(ctx, listing, triggers, changes) {
      const released = await listReleasedPartitions(ctx, listing, snapshotTable);
      await recordFiles(ctx, listing, [...triggers, ...released], changes, SNAPSHOT_RULES);
    },
    async planRuns({ ledger, inputLedger }, view) {
      const verifiedTime = await getRetentionTime(ledger, view);
      const main = await inputLedger.get('tables', snapshotTable);
      const emptyExport = main?.snapshot?.rows === 0 ? [main.snapshot.sourcePartition] : [];
      const open = [
        ...view.files.map(({ sourcePartition }) => sourcePartition),
        ...view.chunks.filter(({ pendingRebuild }) => pendingRebuild),
        ...emptyExport,
      ];
      const start = getBucket(getMin([verifiedTime, ...open.map((interval) => interval.start)]), 'hour').start;
      const range = { start: (await findSnapshotChunk(ledger, datasource, start))?.start ?? start, end: ALL_TIME.end };
      const [files, chunks] =
        open.length > 0 ? [await listFiles(ledger, range), await ledger.listChunks(datasource, [range])] : [];
      return planTable({ ...extendView(view, { files, chunks }), verifiedTime }, (builder) => {
        planRebuilds(builder, createRebuildRules(builder, maxShrink, main));
        planSnapshots(builder, emptyExport);
      });
    },
    checkRebuild: () => Promise.resolve({ kind: 'safe', clearance: { lossReason: 'snapshot_replaced' } }),

    findChunkInputs: async ({ ledger }, chunk) => ({ files: await listFiles(ledger, chunk) }),
    listRebuildFiles: ({ ledger }, range) => listFilesIn(ledger, spec, range),
    summarizeRange: (ledger, range) => summarizeFiles(ledger, spec, range),
    listDeliveredIntervals: (ledger, range) => listLoadedPartitions(ledger, spec, range),
    // A snapshot that is held leaves the one before it in force.
    async listChangingIntervals(ledger) {
      const held =
        (await ledger.get('tables', datasource))?.blockReasons.flatMap(({ hold, intervals }) =>
          hold ? intervals : [],
        ) ?? [];
      const files = (await ledger.listOpen('files', datasource)).filter((file) => !isFutureSnapshot(file));
      const isLoading = (await ledger.listOpen('runs', datasource)).some(({ kind }) => kind === 'rebuild');
      return isLoading || files.some(({ sourcePartition }) => !hasOverlap(held, [sourcePartition])) ? [ALL_TIME] : [];
    },
    getWatermark: async (ledger) => (await findSnapshotChunk(ledger, datasource, ALL_TIME.end))?.end,
  };
}

/** The newest chunk that starts before `time` and has had a snapshot, even one that retention has since dropped. */
export async function findSnapshotChunk(
  ledger: Ledger,
  datasource: string,
  time: number,
): Promise<ChunkRecord | undefined> {
  const chunks = await ledger.listLatest('chunks', datasource, CHUNKS_PER_QUERY, time);
  const oldest = chunks[CHUNKS_PER_QUERY - 1];
  return (
    chunks.find((chunk) => isWritten(chunk) || chunk.isDropped) ??
    (oldest && findSnapshotChunk(ledger, datasource, oldest.start))
  );
}

/** A trigger goes to the snapshot table alone, so the files that it has released count as triggered here. */
async function listReleasedPartitions(
  { inputLedger }: Context,
  listing: Listing,
  snapshotTable: string,
): Promise<TriggerRange[]> {
  const released: TriggerRange[] = [];
  for (const { sourcePartition, files } of getListedPartitions(listing).filter(
    (partition) => partition.files.length > 0,
  )) {
    const known = await inputLedger.listBetween('files', snapshotTable, sourcePartition);
    const ready = new Set(
      known.flatMap((file) => (isAwaitingReadiness(file) || file.deletion ? [] : `${file.etag} ${file.key}`)),
    );
    if (ready.size === files.length && files.every(({ etag, key }) => ready.has(`${etag} ${key}`)))
      released.push({ range: sourcePartition, listedAt: Infinity });
  }
  return released;
}

/** Retention counts from when the next snapshot took over, so time stops short of expiring the one that was in force. */
async function getRetentionTime(ledger: Ledger, { spec, table, verifiedTime }: TableView): Promise<number> {
  const { dropAfterMs } = table.lifecyclePolicy;
  if (dropAfterMs === undefined) return verifiedTime;
  const cutoff = verifiedTime - dropAfterMs;
  const inForce =
    (await findSnapshotChunk(ledger, spec.datasource, cutoff)) ??
    (await ledger.listLatest('files', spec.datasource, 1, cutoff))[0]?.sourcePartition;
  return inForce ? Math.min(verifiedTime, inForce.start + dropAfterMs) : verifiedTime;
}

function planSnapshots(builder: PlanBuilder, emptyExport: Interval[]): void {
  const { targets, plan, lockedFileIds } = builder;
  for (const files of groupBy(listOpenFiles(builder), ({ sourcePartition }) => sourcePartition.start)) {
    const [{ sourcePartition }] = files;
    const target = targets.getTarget(getBucket(sourcePartition.start, 'hour'));
    const ready = files.filter(isReady);
    // A new delivery also clears the hold that an earlier one's failure left.
    const { pendingRebuild } = target.record ?? {};
    const isDue = pendingRebuild
      ? builder.listOpenDeliveries(ready).some((id) => !pendingRebuild.deliveries.includes(id))
      : ready.length > 0;
    // The snapshot table holds a future one, until its files are moved or deleted.
    if (target.status === 'expired' || files.some(isFutureSnapshot))
      plan.supersede.push(...files.filter(({ id }) => !lockedFileIds.has(id)));
    else if (isDue && !target.record?.adoption)
      builder.requestRebuild(target, `${describeIntervals([sourcePartition])} is a snapshot`, ready);
  }
  for (const target of emptyExport.map(({ start }) => targets.getTarget(getBucket(start, 'hour'))))
    if (!target.record && target.status === 'open')
      builder.requestRebuild(target, 'an empty snapshot was confirmed', []);
}

function createRebuildRules(builder: PlanBuilder, maxShrink: number, main: TableRecord | undefined): RebuildRules {
  const { view } = builder;
  const filesByHour = Map.groupBy(view.files, ({ sourcePartition }) => getBucket(sourcePartition.start, 'hour').start);
  const listFiles = ({ start }: Interval): SourceFile[] => filesByHour.get(start) ?? [];
  /** Of the last snapshot that has been kept, or is about to be. */
  let passed: { start: number; rowCount: number } | undefined;
  let isWaiting = false;
  return {
    listFiles,
    isPendingIn: (file, intervals) =>
      hasWorkLeft(file) && intervals.some((interval) => includes(interval, file.sourcePartition.start)),
    checkRebuild(chunk, files) {
      const [first] = files;
      if (!first) return chunk.segments.length > 0 ? checkEmptyRebuild(chunk) : undefined;
      const written = view.chunks.findLast((other) => other.start < chunk.start && isWritten(other));
      const previousRowCount =
        passed && passed.start >= (written?.start ?? -Infinity)
          ? passed.rowCount
          : written && sumRowCounts(listFiles(written));
      // The snapshot table has accepted the one that it holds.
      const isLoadedInMain =
        main?.snapshot?.sourcePartition.start === first.sourcePartition.start &&
        main.snapshot.rows === sumRowCounts(files.filter(({ deletion }) => !deletion));
      const snapshot = { sourcePartition: first.sourcePartition, files, previousRowCount };
      const block =
        checkSnapshot(builder, chunk, snapshot, isLoadedInMain ? undefined : maxShrink) ??
        checkColumnEdits(builder, chunk, files);
      if (!block && isWaiting) return { message: 'The snapshot waits for an earlier one to be counted.' };
      if (block) isWaiting ||= !block.hold;
      else passed = { start: chunk.start, rowCount: sumRowCounts(files) };
      return block;
    },
    getGroupKey: ({ start }) => start,
    getContent([chunk], files) {
      const isEmptyExport = main?.snapshot?.rows === 0 && chunk && includes(chunk, main.snapshot.sourcePartition.start);
      const isWithdrawn = chunk && !isWritten(chunk) && files.length === 0 && !isEmptyExport;
      return { kind: 'files', isWithdrawn: isWithdrawn || undefined };
    },
  };
}
