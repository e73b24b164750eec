import { listRebuildDeliveries, type ChunkRecord } from '../model/chunk.ts';
import type { SourceFile } from '../model/file.ts';
import { describeIntervals, hasOverlap, intersect, union, type Interval } from '../model/interval.ts';
import { getLayoutKey } from '../model/layout.ts';
import { holdsLocks, type RebuildContent } from '../model/run.ts';
import { getBucket, getCoarseness } from '../model/time.ts';
import { formatCount, groupBy, sum, unique, type NonEmpty } from '../model/util.ts';
import { getWritableInterval, listInputTables } from '../spec/spec.ts';
import { splitIntoBlocks } from './blocks.ts';
import { buildInputs } from './inputs.ts';
import type { PlanBuilder } from './plan-builder.ts';
import { checkChunkOrigin, toRebuildBlock, type RebuildBlock } from './rebuild-checks.ts';

/** What a table type knows about the rows that belong in its chunks. */
export interface RebuildRules {
  /** The files that have rows in `chunk`, or may have. Deleted and held ones are included. */
  listFiles(chunk: ChunkRecord): SourceFile[];
  /** Whether a rebuild of `intervals` is what loads rows of this file. */
  isPendingIn(file: SourceFile, intervals: Interval[]): boolean;
  /** Why replacing the chunk's rows could lose some, or must wait. */
  checkRebuild(chunk: ChunkRecord, files: SourceFile[]): RebuildBlock | undefined;
  getContent(chunks: ChunkRecord[], files: SourceFile[]): RebuildContent;
  /** `checkRebuild` decides about another writer's rows, which otherwise need a request. */
  replacesForeignRows?: true;
  /** Only chunks with equal keys share a run. */
  getGroupKey?(chunk: ChunkRecord): unknown;
}

interface Rebuild {
  chunk: ChunkRecord;
  files: SourceFile[];
}

/** Plans a REPLACE for each of `chunks` with a pending rebuild that passes the data-loss check. */
export function planRebuilds(builder: PlanBuilder, rules: RebuildRules, chunks = builder.view.chunks): void {
  const { view, plan, targets } = builder;
  const rebuilding = view.runs
    .filter((run) => (run.kind === 'rebuild' || run.kind === 'split') && holdsLocks(run))
    .flatMap((run) => run.lockedIntervals);
  const rebuilds: Rebuild[] = [];

  const isDue = (chunk: ChunkRecord): boolean =>
    chunk.pendingRebuild !== undefined && chunk.end > view.spec.startAt && !hasOverlap([chunk], rebuilding);
  for (const chunk of chunks.filter(isDue)) {
    // An expired chunk is emptied: its rows are out of date, and may not be written again.
    const isEmptied = isExpired(builder, chunk);
    const related = isEmptied ? [] : rules.listFiles(chunk);
    let block = chunk.hold && toRebuildBlock(chunk.hold);
    if (!isEmptied && !rules.replacesForeignRows) block ??= checkChunkOrigin(view.spec, chunk);
    if (!block && !isEmptied && chunk.segments.length > 0 && chunk.start < getWritableInterval(view.spec).start) {
      proposeSplit(builder, chunk, listDeliveries(builder, rules, [chunk], related));
      continue;
    }
    if (!isEmptied) block ??= rules.checkRebuild(chunk, related);
    const files = related.filter((file) => !file.deletion && !file.hold);
    if (block) {
      const deliveries = listDeliveries(builder, rules, [chunk], related);
      plan.blockReasons.push({ intervals: union([chunk]), ...block, deliveries });
    } else if (builder.requireInspection(files)) rebuilds.push({ chunk, files });
  }

  const groups = groupBy(rebuilds, ({ chunk }) => [
    getLayoutKey(targets.getRebuildLayout(chunk)),
    rules.getGroupKey?.(chunk),
  ]);
  const blocks = groups.flatMap((group) =>
    splitIntoBlocks(builder, group, ({ chunk, files }) => ({ start: chunk.start, files })),
  );
  for (const group of blocks.sort(([a], [b]) => b.chunk.start - a.chunk.start)) proposeRebuild(builder, rules, group);
}

/** The rows before `startAt` are in no file that Sluice reads, so they get chunks of their own, which it never replaces. */
function proposeSplit(builder: PlanBuilder, chunk: ChunkRecord, deliveries: string[]): void {
  if (getCoarseness(chunk.layout.granularity) > getCoarseness('hour')) {
    const message = 'It must be rebuilt, but its rows are rolled up with those before source.startAt.';
    return void builder.plan.blockReasons.push({
      hold: 'start_in_chunk',
      message,
      intervals: union([chunk]),
      deliveries,
    });
  }
  builder.proposeRun({
    kind: 'split',
    reason: `${chunk.pendingRebuild?.reason}; ${describeIntervals([chunk])} begins before source.startAt, so it is cut into hours first`,
    lockedIntervals: union([chunk]),
    layout: { ...chunk.layout, chunk: 'hour' },
    inputs: [],
    bytes: sum(chunk.segments.map(({ bytes }) => bytes)),
    deliveries,
  });
}

function proposeRebuild(builder: PlanBuilder, rules: RebuildRules, group: NonEmpty<Rebuild>): void {
  const [{ chunk: first }] = group;
  const chunks = group.map(({ chunk }) => chunk);
  const lockedIntervals = union(chunks);
  const files = unique(group.flatMap((rebuild) => rebuild.files));
  const content = rules.getContent(
    chunks.filter((chunk) => !isExpired(builder, chunk)),
    files,
  );
  const { table, verifiedTime } = builder.view;
  const expiredIntervals = union(
    chunks.filter(({ end }) => end + (table.lifecyclePolicy.dropAfterMs ?? Infinity) <= verifiedTime),
  );
  const { spec } = builder.view;
  const otherCount = unique(chunks.map(({ pendingRebuild }) => pendingRebuild?.reason)).length - 1;
  const tableNames = listInputTables(spec)
    .map((input) => input.table)
    .join(', ');
  builder.proposeRun({
    kind: 'rebuild',
    reason: `${first.pendingRebuild?.reason}${otherCount > 0 ? `, and ${formatCount(otherCount, 'other change')}` : ''}; ${describeIntervals(lockedIntervals)} comes from ${tableNames || formatCount(files.length, 'file')}`,
    content,
    expiredIntervals: expiredIntervals.length > 0 ? expiredIntervals : undefined,
    lockedIntervals,
    writeIntervals: intersect(lockedIntervals, [getWritableInterval(spec)]),
    isPartial: content.kind === 'files',
    layout: builder.targets.getRebuildLayout(first),
    inputs: buildInputs(spec, files, { ...builder.view.limits, maxBytes: Infinity }),
    deliveries: listDeliveries(builder, rules, chunks, files),
  });
}

/** The deliveries that wait for the rebuild of `chunks`. */
function listDeliveries(
  builder: PlanBuilder,
  rules: RebuildRules,
  chunks: ChunkRecord[],
  files: SourceFile[],
): string[] {
  return unique([
    ...listRebuildDeliveries(chunks),
    ...builder.listOpenDeliveries(files.filter((file) => rules.isPendingIn(file, chunks))),
  ]);
}

function isExpired({ targets, view }: PlanBuilder, chunk: ChunkRecord): boolean {
  return targets.getTarget(getBucket(Math.max(chunk.start, view.spec.startAt), 'hour')).status === 'expired';
}
