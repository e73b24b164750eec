import type { Ledger } from '../ledger/ledger.ts';
import { getPendingIntervals, isLoaded, isReady, type SourceFile } from '../model/file.ts';
import { isAllTime, union, type Interval } from '../model/interval.ts';
import { listUnadoptedIntervals } from '../model/origin.ts';
import { isLongPartition } from '../model/partition.ts';
import { getPublication } from '../model/run.ts';
import { alignInterval } from '../model/time.ts';
import { getMax, getMin } from '../model/util.ts';
import { alignToPartitions, getExpectedInterval, type Spec } from '../spec/spec.ts';

/** The hours whose rows are known to be out of date, or on their way; with `waiting`, also in files that are not ready. */
export async function listPendingIntervals(ledger: Ledger, { datasource }: Spec, waiting = true): Promise<Interval[]> {
  const runs = (await ledger.listOpen('runs', datasource)).filter(
    ({ kind }) => kind === 'append' || kind === 'rebuild',
  );
  return [
    // The files, chunks and runs of a delivery without a time say which hours it concerns.
    ...(await ledger.listOpen('deliveries', datasource)).flatMap(({ sourcePartition }) =>
      isAllTime(sourcePartition) ? [] : sourcePartition,
    ),
    ...(await ledger.listOpen('partitions', datasource)).filter(
      ({ pendingChanges }) => waiting || pendingChanges?.isRewrite,
    ),
    ...(await ledger.listOpen('files', datasource)).flatMap((file) =>
      file.rowTimes && isReady(file) ? getPendingIntervals(file) : file.sourcePartition,
    ),
    ...(await ledger.listOpen('chunks', datasource)).flatMap((chunk) =>
      (chunk.pendingRebuild ?? chunk.hold) ? chunk : listUnadoptedIntervals(chunk),
    ),
    ...runs.flatMap((run) => getPublication(run)?.written ?? (run.kind === 'rebuild' ? run.lockedIntervals : [])),
  ].map((interval) => alignInterval(interval, 'hour'));
}

/** The pending intervals that a dependent table waits for. */
export async function listChangingIntervals(ledger: Ledger, spec: Spec): Promise<Interval[]> {
  // Files that are being loaded may add to earlier hours, which would otherwise be computed again after each of them.
  const unprobed = (await ledger.listOpen('files', spec.datasource)).filter(({ hold, rowTimes }) => !hold && !rowTimes);
  return [
    ...(await listPendingIntervals(ledger, spec, false)),
    ...unprobed.map(({ sourcePartition }) => getExpectedInterval(spec, sourcePartition)),
  ];
}

/** The files of the source partitions that overlap `range`. */
export function listFilesIn(ledger: Ledger, spec: Spec, range: Interval): Promise<SourceFile[]> {
  return ledger.listBetween('files', spec.datasource, alignToPartitions(spec, range));
}

export async function listLoadedPartitions(ledger: Ledger, spec: Spec, range: Interval): Promise<Interval[]> {
  const loaded = (await listFilesIn(ledger, spec, range)).filter(isLoaded);
  const isPartlyDelivered = ({ sourcePartition, modifiedAt }: SourceFile): boolean =>
    spec.definition.type === 'partitioned' && isLongPartition(sourcePartition) && modifiedAt < sourcePartition.end;
  const [newest] = loaded.some(isPartlyDelivered) ? await ledger.listLatest('files', spec.datasource, 1) : [];
  // Without a time in the path, `startAt` may be decades before the first row.
  const firstRowAt = getMin(loaded.map(({ rowTimes }) => rowTimes?.all[0]?.start ?? Infinity));
  // The first file of a day does not deliver its later hours, until a file of a later day shows that it has ended.
  return union(
    loaded.map((file) => {
      const { start, end } = file.sourcePartition;
      if (!isPartlyDelivered(file) || (newest && newest.sourcePartition.start >= end)) return { start, end };
      const rows = file.rowTimes?.all ?? [];
      return {
        start: isAllTime(file.sourcePartition) ? firstRowAt : start,
        end: Math.min(end, rows.at(-1)?.end ?? start),
      };
    }),
  );
}

/** A source partition that has not ended has been delivered only as far as its last loaded file. */
export async function getDeliveredTime(ledger: Ledger, { datasource }: Spec, partition: Interval): Promise<number> {
  const loaded = (await ledger.listBetween('files', datasource, partition)).filter(isLoaded);
  return Math.min(partition.end, getMax([partition.start, ...loaded.map(({ modifiedAt }) => modifiedAt)]));
}
