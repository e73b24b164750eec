// A source partition that is ready without a data file counts as delivered, so that derived tables do not wait for it.
import type { Changes } from '../ledger/changes.ts';
import type { Ledger } from '../ledger/ledger.ts';
import { covers, intersect, subtract, union, type Interval } from '../model/interval.ts';
import { getPartitionId, isLongPartition } from '../model/partition.ts';
import type { RequestRecord } from '../model/request.ts';
import type { Context } from '../runs/context.ts';
import { getListedPartitions, isDated, type Listing } from '../sources/list-sources.ts';
import { EMPTY, type PartitionListing } from '../sources/listing.ts';
import { alignToPartitions, getSourceSpec, getWritableInterval, type SourceSpec, type Spec } from '../spec/spec.ts';

/** Records the partitions of a listing that a marker, an empty file or a trigger says are complete without data. */
export async function recordEmptyPartitions(
  ctx: Context,
  listing: Listing,
  triggers: RequestRecord[],
  changes: Changes,
): Promise<void> {
  const signalled = listing.sources.flatMap(({ spec, partitions }) =>
    [...partitions.values()].filter((partition) => isDated(spec) && isSignalled(spec, partition)),
  );
  const triggered = triggers.flatMap(({ range, listedAt }) => (range && listedAt !== undefined ? range : []));
  if (signalled.length + triggered.length === 0) return;
  const ready = [...signalled.map(({ sourcePartition }) => sourcePartition), ...intersect(triggered, [listing.range])];
  const withFiles = getListedPartitions(listing).flatMap(({ files, sourcePartition }) =>
    files.length > 0 ? sourcePartition : [],
  );
  await declarePartitionsReady(ctx, changes, subtract(ready, withFiles));
}

function isSignalled({ source: { ready } }: SourceSpec, { files, signals, skipped }: PartitionListing): boolean {
  if (files.length > 0 || ready.trigger) return false;
  if (!ready.marker && !ready.manifest)
    return skipped.some(({ key, reason }) => reason === EMPTY || key.endsWith('/_SUCCESS'));
  const skippedKeys = new Set(skipped.map(({ key }) => key));
  return [...signals.values()].some(({ keys, problem }) => !problem && (keys?.isSubsetOf(skippedKeys) ?? true));
}

/** Partitions that have not begun are left out. */
export async function declarePartitionsReady(
  { ledger, spec, clock }: Context,
  changes: Changes,
  intervals: Interval[],
): Promise<void> {
  const { datasource } = spec;
  const { template, sourceName: source } = getSourceSpec(spec, undefined);
  if (!template.unit) return;
  for (const range of intersect(intervals, [{ start: spec.startAt, end: clock.now() }])) {
    const stored = await ledger.listBetween('partitions', datasource, alignToPartitions(spec, range));
    const records = new Map(changes.applyTo('partitions', stored).map((record) => [record.id, record]));
    for (
      let partition = template.getPartitionAt(range.start);
      partition.start < range.end;
      partition = template.getPartitionAt(partition.end)
    ) {
      const id = getPartitionId(datasource, partition, source);
      const record = records.get(id) ?? { id, datasource, ...partition, source, markers: {} };
      // A trigger for one hour says nothing about the rest of its day.
      const isCovered =
        !isLongPartition(partition) || covers(intervals, intersect([partition], [getWritableInterval(spec)]));
      if (isCovered && !record.isDeclaredReady) changes.put('partitions', { ...record, isDeclaredReady: true });
      if (partition.end >= range.end) break;
    }
  }
}

export async function listEmptyPartitions(ledger: Ledger, spec: Spec, range: Interval): Promise<Interval[]> {
  const records = await ledger.listBetween('partitions', spec.datasource, alignToPartitions(spec, range));
  return subtract(
    union(records.filter(({ isDeclaredReady }) => isDeclaredReady)),
    records.filter(({ pendingChanges }) => pendingChanges),
  );
}
