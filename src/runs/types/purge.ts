import { Changes } from '../../ledger/changes.ts';
import { contains, getBoundingInterval, hasOverlap } from '../../model/interval.ts';
import { getWrittenTable, type DeletionWork, type Run } from '../../model/run.ts';
import { filterVisibleSegments, subtractSegments, type Segment } from '../../model/segment.ts';
import { unique } from '../../model/util.ts';
import type { Context } from '../context.ts';
import { executeEffect } from '../effects.ts';
import { endRun, refuseRun } from '../lifecycle.ts';
import type { Preparation, RunHandler } from '../run-handler.ts';

const MAX_KILLS = 3;

/** Deletes from deep storage all the segments of erased chunks that Sluice has replaced, however recently. */
export const purgeHandler: RunHandler<DeletionWork> = {
  prepare: preparePurge,
  // Only another look at the unused segments shows that they are gone.
  handleSuccess: (ctx, run) => ctx.commit(new Changes().put('runs', { ...run, state: { kind: 'queued' } })),
};

async function preparePurge(ctx: Context, run: Run<DeletionWork>): Promise<Preparation> {
  const { druid, ledger } = ctx;
  const { lockedIntervals } = run;
  const table = getWrittenTable(run);
  const records = await ledger.listSpanning('superseded', run.datasource, lockedIntervals);
  const ownIds = new Set(records.flatMap(({ segmentIds }) => segmentIds));
  // A stream may append just before a REPLACE takes its lock, so Sluice has not seen all that it replaced.
  const isOwn = ({ id, tombstone, appended }: Segment): boolean =>
    run.isOfRejects ?? tombstone ?? (ownIds.has(id) || (appended === true && ctx.strategy.otherWriter !== undefined));
  const holdsRows = (segment: Segment): boolean => !segment.tombstone && hasOverlap([segment], lockedIntervals);

  // An older version may have larger segments.
  const reach = getBoundingInterval([...lockedIntervals, ...records]);
  const used = await druid.listUsedSegments(table, [reach]);
  const hidden = subtractSegments(used, filterVisibleSegments(used)).filter(holdsRows);
  if (hidden.some(isOwn)) {
    const result = await executeEffect(ctx, run, { kind: 'mark-unused', segments: hidden.filter(isOwn) });
    if (result.kind === 'wait') return result;
    if (result.kind !== 'executed') return refuseRun(ctx, run, result).then(() => ({ kind: 'ended' }));
  }
  const unused = (await druid.listUnusedSegments(table, reach)).filter(holdsRows);
  const killInterval = getBoundingInterval([...lockedIntervals, ...unused.filter(isOwn)]);
  const killVersions = unique(unused.filter(isOwn).map(({ version }) => version));
  const deleted = killVersions.length > 0 ? await druid.listUnusedSegments(table, killInterval, killVersions) : [];
  const killCount = run.attempts.filter(({ outcome }) => outcome === 'success').length;
  const blocker = deleted.find((segment) => contains(killInterval, segment) && !isOwn(segment));
  if (deleted.length > 0 && !blocker && killCount < MAX_KILLS)
    return { kind: 'ready', run: { ...run, killInterval, killVersions } };

  const foreign = blocker ?? [...unused, ...hidden].find((segment) => !isOwn(segment));
  const note = foreign
    ? `Sluice did not retire the unused segment ${foreign.id}, and so does not delete it${blocker ? ' or those that a kill task would take with it' : ''}. Kill it in Druid`
    : unused[0] && `Druid's kill task left ${unused[0].id}`;
  await endRun(ctx, run, note ? 'failed' : 'done', undefined, note && `${note}.`);
  return { kind: 'ended' };
}
