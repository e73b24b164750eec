import { z } from 'zod';
import { isLoaded, type SourceFile } from '../model/file.ts';
import { formatInterval, intersect, type Interval } from '../model/interval.ts';
import { listFileIds } from '../model/run.ts';
import { sum } from '../model/util.ts';
import type { Context } from '../runs/context.ts';
import { countServedRows } from '../runs/row-count.ts';
import { findRebuildScope } from '../tables/rebuild-request.ts';
import { intervals } from './views.ts';

const MAX_LISTED_FILES = 1000;

export const rebuildView = z.object({
  planHash: z.string().describe('What `rebuild` takes to fail if this preview is out of date.'),
  force: z.boolean(),
  intervals: intervals.describe('The requested hours, widened to whole chunks.'),
  rows: z.int().describe('Source rows that the Broker serves there now.'),
  files: z.int(),
  newFiles: z.int().describe('Those of `files` that are not loaded yet.'),
  bytes: z.int(),
  deletedFileCount: z.int(),
  deletedFiles: z
    .array(z.object({ key: z.string(), intervals, rows: z.int().optional().describe('In the whole file, if known.') }))
    .describe(
      `Up to ${MAX_LISTED_FILES} files that have rows there and are no longer in S3. \`force\` discards those rows.`,
    ),
  foreignIntervals: intervals.describe('Where the rows of other writers are discarded.'),
});
export type RebuildView = z.infer<typeof rebuildView>;

/** Describes the scope that the request itself computes. */
export async function previewRebuild(ctx: Context, range: Interval, force: boolean): Promise<RebuildView> {
  const scope = await findRebuildScope(ctx, range, force);
  const deletedFiles: RebuildView['deletedFiles'] = [];
  for (const file of scope.deletedFiles.slice(0, MAX_LISTED_FILES))
    deletedFiles.push({
      key: file.key,
      intervals: intersect(file.rowTimes?.published ?? [file.sourcePartition], scope.intervals).map(formatInterval),
      rows: await findRowCount(ctx, file),
    });
  return {
    planHash: scope.planHash,
    force,
    intervals: scope.intervals.map(formatInterval),
    rows: await countServedRows(ctx, ...scope.intervals),
    files: scope.files.length,
    newFiles: scope.files.filter((file) => !isLoaded(file)).length,
    bytes: sum(scope.files.map(({ size }) => size)),
    deletedFileCount: scope.deletedFiles.length,
    deletedFiles,
    foreignIntervals: scope.foreignIntervals.map(formatInterval),
  };
}

/** Druid counts rows for each task, so a file's count is known only if one task read it alone. */
async function findRowCount(
  { ledger }: Context,
  { rowTimes, delivery: deliveryId = '' }: SourceFile,
): Promise<number | undefined> {
  if (rowTimes?.probe?.fileCount === 1) return rowTimes.probe.rowCount;
  const delivery = await ledger.get('deliveries', deliveryId);
  const [first, second] = Object.entries(delivery?.rowsRead ?? {});
  const run = first && !second && delivery?.files === 1 ? await ledger.get('runs', first[0]) : undefined;
  return run && listFileIds(run).length === 1 ? (first?.[1] ?? undefined) : undefined;
}
