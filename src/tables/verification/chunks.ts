import { createChunk, type ChunkRecord } from '../../model/chunk.ts';
import { isAllTime, intersect, subtract, type Interval } from '../../model/interval.ts';
import { getLayoutKey, splitIntoChunks } from '../../model/layout.ts';
import { alignInterval, DAY, getBucket } from '../../model/time.ts';
import { listFilesIn } from '../../plan/coverage.ts';
import type { Context } from '../../runs/context.ts';

/**
 * The newest chunks of `range` before `cursor` that one run can check: those of one layout in one UTC day. Hours that
 * have files and no chunk count too. Undefined when none is left.
 */
export async function listNextChunks(
  ctx: Context,
  range: Interval,
  cursor: number,
): Promise<{ start: number; records: ChunkRecord[] } | undefined> {
  const { ledger, spec } = ctx;
  const { datasource, freshLayout } = spec;
  const limit = alignInterval({ start: Math.max(range.start, spec.startAt), end: range.end }, spec.timeUnit).start;
  const [[chunk], [file]] = [
    await ledger.listLatest('chunks', datasource, 1, cursor),
    await ledger.listLatest('files', datasource, 1, cursor),
  ];
  const fileEnd =
    file && !isAllTime(file.sourcePartition)
      ? Math.min(file.sourcePartition.end, Math.max(file.seenAt, file.sourcePartition.start) + DAY)
      : undefined;
  const end = Math.min(cursor, Math.max(chunk?.end ?? -Infinity, fileEnd ?? -Infinity));
  if (end <= limit) return undefined;

  const day = { start: Math.max(limit, getBucket(end - 1, 'day').start), end };
  const stored = await ledger.listChunks(datasource, [day]);
  const partitions = intersect(
    (await listFilesIn(ledger, spec, day)).flatMap(({ sourcePartition, rowTimes }) =>
      isAllTime(sourcePartition) ? (rowTimes?.all ?? []) : sourcePartition,
    ),
    [day],
  );
  const unwritten = splitIntoChunks(subtract(partitions, stored), freshLayout).map((interval) =>
    createChunk(datasource, interval, freshLayout),
  );
  const all = [...stored, ...unwritten].sort((a, b) => a.start - b.start);
  const newest = all.at(-1);
  if (!newest) return { start: day.start, records: [] };
  const isCompatible = ({ layout }: ChunkRecord): boolean =>
    layout.chunk === 'hour' && getLayoutKey(layout) === getLayoutKey(newest.layout);
  const records = all.slice(Math.min(all.length - 1, all.findLastIndex((one) => !isCompatible(one)) + 1));
  return { start: records[0]?.start ?? day.start, records };
}
