import type { Ledger } from '../ledger/ledger.ts';
import type { ChunkRecord, ChunkTag, SupersededSegments } from '../model/chunk.ts';
import type { Delivery } from '../model/delivery.ts';
import { getPendingIntervals, type SourceFile } from '../model/file.ts';
import { getBoundingInterval, subtract, union, type Interval } from '../model/interval.ts';
import { getLayoutKey } from '../model/layout.ts';
import type { Rule } from '../model/load-rules.ts';
import type { PartitionRecord } from '../model/partition.ts';
import type { Run } from '../model/run.ts';
import type { TableRecord } from '../model/table.ts';
import { alignInterval, getBucket } from '../model/time.ts';
import { deduplicateById, groupBy } from '../model/util.ts';
import { getExpectedInterval, type Spec } from '../spec/spec.ts';
import { splitBacklog, type Backlog } from './backlog.ts';

/** The part of the ledger that bears on what a table should do next. Its size follows open work, not history. */
export interface LedgerView {
  /** Files with work left. A table type adds those that its rebuilds need. */
  files: SourceFile[];
  /** Source partitions with changes that are not ready. */
  partitions: PartitionRecord[];
  chunks: ChunkRecord[];
  /** Those of `chunks` that may be due for maintenance. All chunks that would be rewritten with them are in `chunks` too. */
  maintenanceCandidates: ChunkRecord[];
  /** The ledger has more candidates than the view's limit. */
  hasMoreCandidates: boolean;
  runs: Run[];
  deliveries: Delivery[];
  superseded: SupersededSegments[];
  backlog?: Backlog;
}

export interface TableView extends LedgerView {
  spec: Spec;
  table: TableRecord;
  rules: Rule[];
  limits: { maxFiles: number; maxBytes: number; hasSystemFields?: boolean };
  hasStaging: boolean;
  scanningFileIds: ReadonlySet<string>;
  /** Whether maintenance may start. */
  isWindowOpen: boolean;
  now: number;
  /** What the age of a chunk is measured against: a time that a second clock confirms. */
  verifiedTime: number;
}

export async function loadView(
  ledger: Ledger,
  { spec, hasIndependentFiles }: { spec: Spec; hasIndependentFiles?: boolean },
  table: TableRecord,
  now: number,
  candidateLimit: number,
): Promise<LedgerView> {
  const { datasource } = spec;
  const all = {
    files: await ledger.listOpen('files', datasource),
    deliveries: await ledger.listOpen('deliveries', datasource),
    chunks: await ledger.listOpen('chunks', datasource),
  };
  const { chunks: openChunks, ...open } = hasIndependentFiles ? splitBacklog(spec, all) : all;
  const ageing = await loadLifecycleCandidates(ledger, spec, table, now, candidateLimit);
  const reindexed = deduplicateById([...ageing.flat(), ...openChunks.filter(({ isRenamePending }) => isRenamePending)]);
  const intervals = [
    ...open.files.flatMap((file) => getUnwrittenIntervals(spec, file)),
    // One reindex spans the gaps between a day's chunks, so the planner must see what lies in them.
    ...groupBy(reindexed, ({ start }) => getBucket(start, 'day').start).map(getBoundingInterval),
  ];
  const around = await ledger.listChunks(
    datasource,
    subtract(
      union(intervals).flatMap((interval) => alignToAllLayouts(interval, spec, table)),
      [...openChunks, ...reindexed],
    ),
  );
  return {
    ...open,
    chunks: deduplicateById([...openChunks, ...reindexed, ...around]).sort((a, b) => a.start - b.start),
    maintenanceCandidates: reindexed.sort((a, b) => a.start - b.start),
    hasMoreCandidates: ageing.some(({ length }) => length >= candidateLimit),
    partitions: await ledger.listOpen('partitions', datasource),
    runs: await ledger.listOpen('runs', datasource),
    superseded: table.lifecyclePolicy.killAfterMs === undefined ? [] : await ledger.listOpen('superseded', datasource),
  };
}

export function extendView(view: TableView, { files = [], chunks = [] }: Partial<LedgerView>): TableView {
  return {
    ...view,
    files: deduplicateById([...view.files, ...files]),
    chunks: deduplicateById([...view.chunks, ...chunks]).sort((a, b) => a.start - b.start),
  };
}

/** For compaction, each tier and removal, the chunks that may be due: the newest, which go first, and the oldest. */
async function loadLifecycleCandidates(
  ledger: Ledger,
  spec: Spec,
  { lifecyclePolicy }: TableRecord,
  now: number,
  limit: number,
): Promise<ChunkRecord[][]> {
  const { tiers, dropAfterMs } = lifecyclePolicy;
  const isBefore = (index: number) => (tag: ChunkTag) =>
    !tiers.slice(index).some((tier) => getLayoutKey(tier) === getLayoutKey(tag.layout));
  const steps = [
    { afterMs: spec.compactAfterMs, matches: (tag: ChunkTag) => gainsFromCompaction(tag.fragmentation, spec) },
    ...tiers.map(({ afterMs }, index) => ({ afterMs, matches: isBefore(index) })),
    { afterMs: dropAfterMs, matches: () => true },
  ];
  const found: ChunkRecord[][] = [];
  for (const { afterMs, matches } of steps)
    if (afterMs !== undefined) found.push(await ledger.listChunksByTag(spec.datasource, matches, now - afterMs, limit));
  return found;
}

export function gainsFromCompaction(fragmentation: ChunkTag['fragmentation'], { clusterBy }: Spec): boolean {
  return fragmentation === 'small' || (fragmentation === 'large' && clusterBy.length > 0);
}

export function alignToAllLayouts(interval: Interval, spec: Spec, { lifecyclePolicy }: TableRecord): Interval[] {
  return [spec.freshLayout, ...lifecyclePolicy.tiers].map(({ chunk, zone }) => alignInterval(interval, chunk, zone));
}

/** Where a file's rows are still to be written, as far as that is known or can be assumed. */
export function getUnwrittenIntervals(spec: Spec, file: SourceFile): Interval[] {
  return file.rowTimes ? getPendingIntervals(file) : [getExpectedInterval(spec, file.sourcePartition)];
}
