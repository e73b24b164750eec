import type { ServedSegment } from '../druid/druid.ts';
import { overlap } from '../model/interval.ts';
import { evaluateLoadRules } from '../model/load-rules.ts';
import { getWrittenTable, type LoadingState, type Run } from '../model/run.ts';
import { filterVisibleSegments, intersectSegments, subtractSegments, type Segment } from '../model/segment.ts';
import { compareSegments } from './audit.ts';
import { checkLoadTimeout, isSameSegment, servesAll } from './broker.ts';
import type { Context } from './context.ts';
import { getRunHandler } from './handlers.ts';
import { completeRun, getOutputIntervals, loadRunFiles } from './lifecycle.ts';
import { getVerifiedTime } from './verified-time.ts';

/** Ends a run that has published once the Broker serves what it wrote, and no longer what it replaced. */
export async function checkSegmentAvailability(ctx: Context, run: Run, state: LoadingState): Promise<void> {
  const { publication } = state;
  const target = run.tempDatasource?.name ?? getWrittenTable(run);
  const range = getOutputIntervals(run);
  const written = publication.written.filter((segment) => !segment.tombstone);
  const visible = filterVisibleSegments(await ctx.druid.listUsedSegments(target, range), range);
  const rules = target === run.datasource ? await ctx.getLoadRules() : await ctx.druid.getLoadRules(target);

  // What has superseded a segment since holds its rows, so that must be served in its place.
  const later = subtractSegments(subtractSegments(visible, run.attempts.at(-1)?.before ?? []), written);
  const successors = later.filter(
    (segment) => segment.compacted || written.some((own) => overlap(own, segment) && own.version < segment.version),
  );
  const expected = [...intersectSegments(written, visible), ...successors].filter(
    (segment) => evaluateLoadRules(rules, segment, getVerifiedTime(ctx)) === 'loaded',
  );
  const served = await ctx.druid.listServedSegments(target, range);
  // A stream's task serves the rows that it appends to the new version.
  const isUnpublished = (entry: ServedSegment): boolean =>
    publication.written.some((own) => overlap(own, entry) && own.version === entry.version);
  const outdated =
    publication.replaced !== undefined &&
    served.some((entry) => !visible.some((segment) => isSameSegment(entry, segment)) && !isUnpublished(entry));
  if (
    outdated ||
    !servesAll(served, expected) ||
    !(await isSqlSchemaCurrent(ctx, target, run.tempDatasource ? [] : expected))
  )
    return checkLoadTimeout(ctx, run, state);

  const handler = getRunHandler(run);
  if (handler.handleServed) return handler.handleServed(ctx, run, publication);
  if (target === run.datasource && subtractSegments(written, visible).length > 0)
    await ctx.commit((await compareSegments(ctx, run.lockedIntervals)).changes);
  // A file that changed and changed back while it was read looks current, and must be read again before this is done.
  const modified = (await loadRunFiles(ctx, run)).filter(
    ({ rowTimes, deletion }) => rowTimes?.isModifiedDuringRead && !deletion,
  );
  await ctx.refreshFiles(modified);
  await completeRun(ctx, run, publication);
}

/** SQL learns of a new table or column a little later than the timeline does. */
async function isSqlSchemaCurrent({ druid }: Context, datasource: string, segments: Segment[]): Promise<boolean> {
  if (segments.length === 0) return true;
  const known = await druid.getSqlColumns(datasource);
  if (known.size === 0) return false;
  const schemas = await druid.listStoredSchemas(datasource, segments.slice(-1));
  return schemas.every(({ columns }) => columns.every(({ name }) => known.has(name)));
}
