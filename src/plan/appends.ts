import type { ChunkRecord } from '../model/chunk.ts';
import { getFileSchemaKey } from '../model/file-schema.ts';
import { getPendingIntervals, getPublishedIntervals, isReady, isReplacement, type SourceFile } from '../model/file.ts';
import { isDiscrepancy, toBlockReason } from '../model/hold.ts';
import { describeIntervals, intersect, overlap, subtract, union, type Interval } from '../model/interval.ts';
import { getChunkSize, getLayoutKey, type Layout } from '../model/layout.ts';
import { hasForeignRows } from '../model/origin.ts';
import { isLongPartition } from '../model/partition.ts';
import { DAY, getBucket, HOUR, splitIntoHours } from '../model/time.ts';
import { formatCount, getMax, getMin, groupBy, unique, type NonEmpty } from '../model/util.ts';
import { getAllowedInterval, getExpectedInterval, getWritableInterval } from '../spec/spec.ts';
import { BLOCK_MS, MIN_COALESCED_PARTITIONS, splitAppendsIntoBlocks } from './blocks.ts';
import { listAdoptionBlockReasons, type ChunkTarget } from './chunk-targets.ts';
import { findDuplicateRisk } from './data-loss.ts';
import { planToHorizon } from './horizon.ts';
import { buildInputs } from './inputs.ts';
import { mergeSourceAppends } from './merged-sources.ts';
import { MIN_COPIED_FILES, needsProbe, type PlanBuilder } from './plan-builder.ts';

const MAX_ASSUMED_MS = 32 * DAY;
/** Each is a lock in the Overlord, and at least one segment. */
const MAX_CHUNKS_PER_FILE = 750;
/** A statement tests each row against every interval that it writes. */
const MAX_EXACT_INTERVALS = 50;

/** The files that wait for each held hour. */
type HeldFiles = Map<ChunkTarget, SourceFile[]>;

interface Append {
  file: SourceFile;
  layout: Layout;
  writeIntervals: Interval[];
}

/**
 * Plans the files that are ready: appends where their hours are known or can be assumed, and probes otherwise.
 * With `rebuildReason`, nothing is appended: each file is probed, and its chunks are rebuilt. A backfill's
 * replacements up to `rebuildCutoff` are left for the pass that checks their chunks.
 */
export function planAppends(builder: PlanBuilder, rebuildReason?: string, rebuildCutoff = -Infinity): void {
  const isPostponed = (file: SourceFile): boolean =>
    file.sourcePartition.end <= rebuildCutoff && isReplacement(file) && builder.getFilePriority(file) === 'backfill';
  const ready = builder.view.files.filter(
    (file) =>
      isReady(file) && !file.deletion && !file.hold && !builder.lockedFileIds.has(file.id) && !isPostponed(file),
  );
  const held: HeldFiles = new Map();
  const next = planToHorizon(builder, ready, (file): Append | { file: SourceFile } | undefined => {
    const step = needsProbe(file, builder.view.spec)
      ? planOptimisticAppend(builder, file, held, rebuildReason)
      : planProbedAppend(builder, file, held, rebuildReason);
    return step === 'probe' ? { file } : step;
  });
  reportChunkHolds(builder, held);
  const inspected = builder.filterInspected(next.map(({ file }) => file));

  const appends: Append[] = [];
  for (const step of next.filter(({ file }) => inspected.has(file))) {
    if (!('writeIntervals' in step)) builder.filesToProbe.add(step.file);
    else if (step.file.rejects?.stored !== false) appends.push(step);
  }
  const groups = groupBy(appends, ({ file, layout }) => [
    builder.getFilePriority(file),
    getLayoutKey(layout),
    file.source,
    // Files may share a time filter only if the same hours of each are written already.
    file.rowTimes && getPublishedIntervals(file),
    file.diagnosis?.batch,
  ]);
  const blocks = groups.flatMap((group) => splitAppendsIntoBlocks(builder, group));
  for (const group of blocks.flatMap(coalescePartitions)) proposeAppends(builder, group);
  mergeSourceAppends(builder);
}

/** For a file whose hours are not known. The fast path assumes the usual ones, and lets any other row fail the task. */
function planOptimisticAppend(
  builder: PlanBuilder,
  file: SourceFile,
  held: HeldFiles,
  rebuildReason?: string,
): Append | 'probe' | undefined {
  const { spec } = builder.view;
  // Such a partition says little about its rows' hours, and an append would lock them all.
  if (file.sourcePartition.end - file.sourcePartition.start > MAX_ASSUMED_MS) return 'probe';
  const own = builder.targets.getTarget(getBucket(file.sourcePartition.end - 1, 'hour'));
  // `adopt` compares an hour with the files that have rows there.
  if (own.status === 'held')
    return isAwaitingComparison(own.record) ? 'probe' : void held.getOrInsert(own, []).push(file);
  const allowed = getAllowedInterval(spec, file.sourcePartition);
  if (own.status === 'expired' && builder.targets.isExpired(allowed)) {
    builder.plan.skip.push({ file, expired: [allowed], beforeStart: [] });
    return undefined;
  }
  const acceptsAppend = (target: ChunkTarget): boolean => target.status === 'open' && !findAppendObstacle(target, file);
  if (rebuildReason || file.diagnosis?.needsProbe || isReplacement(file) || file.rowTimes || !acceptsAppend(own))
    return 'probe';
  const writeIntervals = splitIntoHours([getExpectedInterval(spec, file.sourcePartition)]).filter((hour) => {
    const target = builder.targets.getTarget(hour);
    return acceptsAppend(target) && getLayoutKey(target.layout) === getLayoutKey(own.layout);
  });
  return { file, layout: own.layout, writeIntervals };
}

/** For a probed file: its newest open hours that share a layout. The others follow in later runs. */
function planProbedAppend(
  builder: PlanBuilder,
  file: SourceFile,
  held: HeldFiles,
  rebuildReason?: string,
): Append | 'probe' | undefined {
  const hours = splitIntoHours(getPendingIntervals(file)).map((hour) => ({
    hour,
    target: builder.targets.getTarget(hour),
  }));
  const withStatus = (status: ChunkTarget['status']): typeof hours =>
    hours.filter(({ target }) => target.status === status);
  const [expired, beforeStart] = [withStatus('expired'), withStatus('before-start')].map((some) =>
    union(some.map(({ hour }) => hour)),
  );
  if (hours.length === 0 || expired?.length || beforeStart?.length) {
    if (file.rejects?.stored !== false)
      builder.plan.skip.push({ file, expired: expired ?? [], beforeStart: beforeStart ?? [] });
    return undefined;
  }
  for (const { target } of withStatus('held')) held.getOrInsert(target, []).push(file);
  const open = withStatus('open');
  if (rebuildReason) {
    for (const { target } of open) builder.requestRebuild(target, rebuildReason, [file]);
    return undefined;
  }
  // Only a person can allow the rebuild of others' rows, so an upper bound of the file's hours must not call for it.
  const isAtRisk = ({ record, hour }: ChunkTarget): boolean =>
    !!record &&
    hasForeignRows(record) &&
    !overlap(hour, file.sourcePartition) &&
    !!findDuplicateRisk(record, file, hour);
  if (open.some(({ target }) => isAtRisk(target)) && isProbeShared(builder, file)) return 'probe';
  for (const { target } of open) {
    const risk = findAppendObstacle(target, file);
    if (risk) builder.requestRebuild(target, risk, [file]);
  }
  const layout = open.at(-1)?.target.layout;
  // A replacement's rows may have moved out of a chunk that still holds their old version.
  const awaitsRebuild = isReplacement(file) && builder.rebuildDeliveries.has(file.delivery ?? '');
  if (!layout || awaitsRebuild) return undefined;
  const alike = open.filter(({ target }) => getLayoutKey(target.layout) === getLayoutKey(layout));
  const chunks = groupBy(alike, ({ target }) => target.chunk.start).slice(-MAX_CHUNKS_PER_FILE);
  return { file, layout, writeIntervals: chunks.flat().map(({ hour }) => hour) };
}

/** Whether the file's hours were found together with those of other source partitions. */
function isProbeShared({ view }: PlanBuilder, { rowTimes, sourcePartition }: SourceFile): boolean {
  const { runId, fileCount = 0 } = rowTimes?.probe ?? {};
  const isNeighbour = (other: SourceFile): boolean =>
    other.rowTimes?.probe?.runId === runId && other.sourcePartition.start === sourcePartition.start;
  return fileCount > view.files.filter(isNeighbour).length;
}

/** Why a file's rows can reach a target only by a rebuild. */
function findAppendObstacle({ record, hour }: ChunkTarget, file: SourceFile): string | undefined {
  if (!record) return undefined;
  const hasOtherSize =
    hasForeignRows(record) && record.layout.zone === 'UTC' && [undefined, 'week'].includes(getChunkSize(record));
  return (
    findDuplicateRisk(record, file, hour) ?? (hasOtherSize ? 'its segments are not hours, days or months' : undefined)
  );
}

function isAwaitingComparison(chunk: ChunkRecord | undefined): boolean {
  return chunk?.adoption !== undefined && !chunk.adoption.isForced && !isDiscrepancy(chunk.hold);
}

function reportChunkHolds(builder: PlanBuilder, held: HeldFiles): void {
  for (const [{ record, chunk, hour }, files] of held) {
    const deliveries = builder.listOpenDeliveries(files);
    const reasons = record?.hold ? [toBlockReason(record.hold, [chunk])] : listAdoptionBlockReasons(record, hour);
    builder.plan.blockReasons.push(...reasons.map((reason) => ({ ...reason, deliveries })));
  }
}

function coalescePartitions(group: NonEmpty<Append>): NonEmpty<Append>[] {
  const [{ file: first, layout }] = group;
  // The files of a long partition often cover an hour each.
  const isSplittable = isLongPartition(first.sourcePartition) && !first.rowTimes && layout.chunk === 'hour';
  if (isSplittable && group.length < MIN_COALESCED_PARTITIONS) return group.map((append) => [append]);
  const byPartition = groupBy(group, ({ file }) => file.sourcePartition.start);
  return byPartition.length >= MIN_COALESCED_PARTITIONS ? [group] : byPartition;
}

function proposeAppends(builder: PlanBuilder, group: NonEmpty<Append>): void {
  const [{ layout, file: first }] = group;
  const byId = new Map(group.map((append) => [append.file.id, append]));
  const { spec, limits } = builder.view;
  const files = group.map(({ file }) => file);
  const starts = files.map(({ sourcePartition }) => sourcePartition.start);
  const dayBound =
    getMax(starts) - getMin(starts) >= BLOCK_MS ? { latenessMs: Math.ceil(spec.lateness / HOUR) * HOUR } : undefined;
  const inputs = buildInputs(spec, files, limits, dayBound !== undefined);
  const kindCount = groupBy(inputs, ({ fileSchema, captures }) => [getFileSchemaKey(fileSchema), captures]).length;
  if (kindCount >= MIN_COPIED_FILES && builder.requestCopies(files)) return;
  for (const input of inputs) {
    const appends = input.files.flatMap(({ id }) => byId.get(id) ?? []);
    const writeIntervals = union(appends.flatMap((append) => append.writeIntervals));
    const partitionCount = unique(appends.map(({ file }) => file.sourcePartition.start)).length;
    const lockedIntervals = union(splitIntoHours(writeIntervals).map((hour) => builder.targets.getTarget(hour).chunk));
    // The hours in which no file has rows may as well be written, which joins the intervals around them.
    const hasManyIntervals = writeIntervals.length > MAX_EXACT_INTERVALS && first.rowTimes;
    const emptyHours = hasManyIntervals
      ? subtract(
          lockedIntervals,
          appends.flatMap(({ file }) => file.rowTimes?.all ?? []),
        )
      : [];
    builder.proposeRun({
      kind: 'append',
      reason: `${formatCount(input.files.length, 'new file')} in ${partitionCount > 1 ? `${partitionCount} ${isLongPartition(first.sourcePartition) ? 'source partitions' : 'hours'} of ` : ''}${describeIntervals([input.sourceInterval])}`,
      lockedIntervals,
      writeIntervals: intersect(
        [...writeIntervals, ...emptyHours],
        intersect([input.window], [getWritableInterval(builder.view.spec)]),
      ),
      isPartial: first.rowTimes !== undefined,
      layout,
      inputs: [input.filePaths ? { ...input, dayBound } : input],
      deliveries: builder.listOpenDeliveries(appends.map(({ file }) => file)),
    });
  }
}
