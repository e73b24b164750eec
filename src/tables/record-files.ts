import type { Changes } from '../ledger/changes.ts';
import type { Ledger } from '../ledger/ledger.ts';
import { getLandingTime, getPartitionKey, isAwaitingReadiness, mayHaveRows, type SourceFile } from '../model/file.ts';
import { contains, hasOverlap, overlap, type Interval } from '../model/interval.ts';
import { getPartitionId, isLongPartition, type PartitionRecord, type PartitionRules } from '../model/partition.ts';
import type { RequestRecord } from '../model/request.ts';
import { isWriting, listFileIds } from '../model/run.ts';
import { getMax, isEqual } from '../model/util.ts';
import { listFilesIn } from '../plan/coverage.ts';
import type { Context } from '../runs/context.ts';
import type { RangeSummary } from '../runs/table-strategy.ts';
import { estimateStoreTime } from '../runs/verified-time.ts';
import { isDated, listEarlierSources, type Listing, type SourceListing } from '../sources/list-sources.ts';
import { createEmptyListing, extendListing, type PartitionListing } from '../sources/listing.ts';
import { findMoves, NO_MOVES, trackPendingDeletions } from '../sources/moves.ts';
import { observePartition, type Observation } from '../sources/observe.ts';
import { findOmittedObjects } from '../sources/omitted-objects.ts';
import { diffPartition, type PartitionDiff } from '../sources/partition-diff.ts';
import { getPathEdit } from '../sources/path-edit.ts';
import type { SourceSpec, Spec } from '../spec/spec.ts';
import { getDeadline, openDelivery } from './deliveries.ts';
import { addArrival } from './rhythm.ts';
import { recordSlaMiss } from './sla.ts';
import { createTableFormatGuard } from './table-format-guard.ts';

/** The files that were in `range` at `listedAt` are ready. */
export type TriggerRange = Pick<RequestRecord, 'range' | 'listedAt'>;

/** Stores the new and deleted files of a listing, the deliveries that are ready, and the chunks that they invalidate. */
export async function recordFiles(
  ctx: Context,
  listing: Listing,
  triggers: TriggerRange[],
  changes: Changes,
  rules: PartitionRules,
): Promise<void> {
  for (const source of listing.sources) await recordSource(ctx, source, triggers, changes, rules);
}

async function recordSource(
  ctx: Context,
  listing: SourceListing,
  triggers: TriggerRange[],
  changes: Changes,
  rules: PartitionRules,
): Promise<void> {
  const { spec, range } = listing;
  const observations = await observePartitions(ctx, listing, triggers, rules);
  const moves = rules.detectsMoves ? await findMoves(ctx, spec, range, observations) : NO_MOVES;
  const guardTableFormat = createTableFormatGuard(ctx, spec);
  const diffs = new Map<Observation, PartitionDiff>();
  for (const observed of observations)
    diffs.set(observed, await guardTableFormat(observed, diffPartition(observed, moves)));
  for (const [observed, diff] of diffs) {
    storePartitionDiff(changes, observed, diff);
    const { sourcePartition } = observed.listing;
    await openDelivery(ctx, changes, sourcePartition, diff);
    recordArrival(ctx, observed, diff.released);
    const landedAt = diff.pendingChanges?.waitingFiles?.landedAt ?? observed.now;
    if (diff.slaMissCount > 0) recordSlaMiss(ctx, { sourcePartition, landedAt }, diff.slaMissCount);
  }
  // Last, since the partition that a file moved out of may have stored its record again.
  const retired = new Set([...diffs.values()].flatMap((diff) => diff.retired));
  changes.remove('files', retired);
  const kept = [...diffs.values()].flatMap(({ files }) => files.filter((file) => !retired.has(file)));
  trackPendingDeletions(ctx.table, spec, range, kept);
}

/** A marker may come long after its files, and is what a poll must find. */
function recordArrival(ctx: Context, { listing, now }: Observation, released: SourceFile[]): void {
  if (released.length === 0) return;
  const markerTimes = [...listing.signals.values()].map(({ modifiedAt }) => modifiedAt);
  const arrivedAt = Math.min(now, getMax([getLandingTime(released), ...markerTimes]));
  if (arrivedAt - listing.sourcePartition.end <= ctx.spec.watch)
    ctx.table.arrivals = addArrival(ctx.table.arrivals, arrivedAt);
}

/** Compares each partition that the listing or the ledger has in the range with its records. */
async function observePartitions(
  ctx: Context,
  { spec, range, partitions, scope }: SourceListing,
  triggers: TriggerRange[],
  rules: PartitionRules,
): Promise<Observation[]> {
  const { ledger } = ctx;
  const { datasource, sourceName: source } = spec;
  const ownFiles =
    scope?.knownFiles ??
    (await ledger.listBetween('files', datasource, range)).filter((file) => file.source?.name === source);
  const scopedIds = scope?.directories.map((directory) => getPartitionId(datasource, range, source, directory));
  const ownRecords = scopedIds
    ? await ledger.getAll('partitions', scopedIds)
    : (await ledger.listBetween('partitions', datasource, range)).filter((record) => record.source === source);
  const known = Map.groupBy(ownFiles, getPartitionKey);
  const recorded = ownRecords.map((record) => ({ sourcePartition: record, directory: record.directory }));
  const records = new Map(recorded.map((entry) => [getPartitionKey(entry), entry.sourcePartition]));
  const listings = new Map(partitions);
  for (const entry of [...known.values().flatMap((files) => files.slice(0, 1)), ...recorded]) {
    const { start, end } = entry.sourcePartition;
    listings.getOrInsertComputed(getPartitionKey(entry), () => createEmptyListing({ start, end }, entry.directory));
  }
  for (const [key, listing] of listings)
    listings.set(key, await confirmDeletions(ctx, spec, listing, known.get(key) ?? [], records.get(key)));
  const runs = listings.size > 0 ? await ledger.listOpen('runs', datasource) : [];
  const lockedFileIds = new Set(runs.filter(isWriting).flatMap(listFileIds));
  const now = ctx.clock.now();
  const objects = [...ownFiles, ...listings.values().flatMap((listing) => listing.files)];
  const storeTime = estimateStoreTime(ctx, getMax(objects.map(({ modifiedAt }) => modifiedAt)));
  const pathEdit = getPathEdit(ctx.spec, ctx.table.acceptedPathHash);

  return [...listings].map(([key, listing]) =>
    observePartition({
      spec,
      rules,
      listing,
      known: known.get(key) ?? [],
      record: records.get(key),
      lockedFileIds,
      pathEdit,
      triggeredAt: getMax(
        triggers
          .filter((trigger) => trigger.range && overlap(trigger.range, listing.sourcePartition))
          .map((trigger) => trigger.listedAt ?? -Infinity),
      ),
      lastListedAt: isDated(spec)
        ? ctx.listingTimes.getLastListedAt(listing.sourcePartition)
        : ctx.listingTimes.prefixes.get(source)?.listedAt,
      getDeadline: (landedAt) => getDeadline(ctx, listing.sourcePartition, landedAt),
      now,
      storeTime,
    }),
  );
}

function storePartitionDiff(
  changes: Changes,
  { spec: { datasource, sourceName: source }, listing, known, record: stored, delisted }: Observation,
  { files, markers, pendingChanges }: PartitionDiff,
): void {
  const [unchanged, kept] = [new Set(known), new Set(files.map((file) => file.id))];
  changes.remove(
    'files',
    known.filter((file) => !kept.has(file.id)),
  );
  changes.putAll(
    'files',
    files.filter((file) => !unchanged.has(file)),
  );
  const id = getPartitionId(datasource, listing.sourcePartition, source, listing.directory);
  const sourcePartition: PartitionRecord = {
    id,
    datasource,
    ...listing.sourcePartition,
    source,
    directory: listing.directory,
    markers,
    delisted,
    pendingChanges,
    isDeclaredReady: stored?.isDeclaredReady,
  };
  if (!pendingChanges && !delisted && !stored?.isDeclaredReady && Object.keys(markers).length === 0)
    changes.remove('partitions', stored ? [stored] : []);
  else if (!isEqual(sourcePartition, stored)) changes.put('partitions', sourcePartition);
}

/** Returns `listing` with the known files, markers and manifests that it omits though they exist. */
async function confirmDeletions(
  ctx: Context,
  spec: SourceSpec,
  listing: PartitionListing,
  known: SourceFile[],
  record?: PartitionRecord,
): Promise<PartitionListing> {
  const store = ctx.store.withAccess(spec.source.s3);
  const signalName = spec.source.ready.marker ?? spec.source.ready.manifest;
  const omitted = await findOmittedObjects(store, spec.template, listing, [
    ...known.flatMap(({ key, deletion }) => (deletion ? [] : key)),
    ...(record?.delisted ?? []).map(({ key }) => key),
    ...(signalName ? Object.keys(record?.markers ?? {}).map((directory) => directory + signalName) : []),
  ]);
  return extendListing(store, spec, listEarlierSources(ctx.spec, spec), listing, omitted);
}

/** Summarizes the files of `range` that have been released. */
export async function summarizeFiles(ledger: Ledger, spec: Spec, range: Interval): Promise<RangeSummary> {
  // A source partition may be longer than the range.
  const concernsRange = ({ sourcePartition, rowTimes }: SourceFile): boolean =>
    !isLongPartition(sourcePartition) ||
    spec.timeUnit === 'all' ||
    contains(range, sourcePartition) ||
    hasOverlap(rowTimes?.all ?? [range], [range]);
  const files = (await listFilesIn(ledger, spec, range)).filter(
    (file) => !file.deletion && !isAwaitingReadiness(file) && concernsRange(file),
  );
  return {
    fileCount: files.length,
    rowIntervals: files.filter(mayHaveRows).flatMap((file) => file.rowTimes?.all ?? [file.sourcePartition]),
    emptyReason:
      files.length === 0
        ? 'There are no data files for these hours.'
        : 'The files have no rows to load: they are empty, filtered out or expired.',
  };
}
