import { isTyped } from '../inspect/columns.ts';
import type { TableRecord } from '../model/table.ts';
import { unique } from '../model/util.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import type { Observation } from '../sources/observe.ts';
import { holdPartition, type PartitionDiff } from '../sources/partition-diff.ts';
import {
  createTableFormatFinder,
  createTableFormatHold,
  matchTableFormat,
  type TableFormat,
} from '../sources/table-format.ts';
import type { SourceSpec } from '../spec/spec.ts';

/** Returns a function that replaces a judgement by a hold if the partition is part of a Delta, Iceberg or Hudi table. */
export function createTableFormatGuard(
  { store, table }: { store: ObjectStore; table: TableRecord },
  { template, source }: SourceSpec,
): (observed: Observation, diff: PartitionDiff) => Promise<PartitionDiff> {
  let findAbove: ReturnType<typeof createTableFormatFinder> | undefined;
  const isNewTable = table.lastDeliveryAt === undefined;

  const findFormat = async (
    { listing, record }: Observation,
    { released, retired }: PartitionDiff,
  ): Promise<TableFormat | undefined> => {
    const listed = matchTableFormat([...listing.files, ...listing.skipped].map(({ key }) => key));
    if (listed) return listed;
    // These tables have no text files, so the deliveries of a text source are spared the requests.
    const mayBeConverted = isTyped(source.format) && released.length + retired.length > 0;
    if (!isNewTable && !mayBeConverted && record?.pendingChanges?.hold?.code !== 'table_format') return undefined;
    findAbove ??= createTableFormatFinder(store.withAccess(source.s3), template.bucket, template.root);
    const prefixes = unique(listing.files.map(({ key }) => template.getPartitionPrefix(key)));
    return (await Promise.all(prefixes.map(findAbove))).find((format) => format !== undefined);
  };

  return async (observed, diff) => {
    const hasChanges = diff.pendingChanges ?? diff.released[0] ?? diff.retired[0];
    const format = hasChanges && (await findFormat(observed, diff));
    if (!format) return diff;
    const pendingChanges = holdPartition(createTableFormatHold(format));
    return { ...diff, files: observed.files, released: [], retired: [], slaMissCount: 0, pendingChanges };
  };
}
