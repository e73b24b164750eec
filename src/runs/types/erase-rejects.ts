import type { RowFilter } from '../../druid/druid.ts';
import { getLastAttempt, getWrittenTable, type RejectsErasureWork, type Run } from '../../model/run.ts';
import { filterVisibleSegments } from '../../model/segment.ts';
import { servesExactly } from '../broker.ts';
import type { Context } from '../context.ts';
import { executeEffect } from '../effects.ts';
import { endRun, refuseRun, startLoading } from '../lifecycle.ts';
import type { RunHandler } from '../run-handler.ts';

/** Rewrites a day of the rejects table. The earlier segments are deleted only if the other rows are all there. */
export const rejectsErasureHandler: RunHandler<RejectsErasureWork> = {
  async prepare(ctx, run) {
    const table = getWrittenTable(run);
    const used = await ctx.druid.listUsedSegments(table, run.lockedIntervals);
    if (!(await servesExactly(ctx, run.lockedIntervals, filterVisibleSegments(used), table)))
      return { kind: 'wait', message: `Waits for the Broker to serve ${table}.` };
    const keptRowCount = await countRows(ctx, run, { conditions: run.conditions, isNegated: true });
    if (keptRowCount > 0) return { kind: 'ready', run: { ...run, keptRowCount } };
    const result = await executeEffect(ctx, { ...run, keptRowCount }, { kind: 'mark-unused', segments: used });
    if (result.kind === 'wait') return result;
    await (result.kind === 'executed'
      ? startLoading(ctx, result.run, { written: [], replaced: used })
      : refuseRun(ctx, run, result));
    return { kind: 'ended' };
  },
  handleSuccess: (ctx, run, { published }) =>
    startLoading(ctx, run, { written: published, replaced: getLastAttempt(run).before }),
  async handleServed(ctx, run) {
    const rowCount = await countRows(ctx, run);
    const note = `${getWrittenTable(run)} has ${rowCount} rows there, where ${run.keptRowCount} should remain.`;
    await (rowCount === run.keptRowCount ? endRun(ctx, run, 'done') : endRun(ctx, run, 'failed', undefined, note));
  },
};

async function countRows({ druid }: Context, run: Run, filter?: RowFilter): Promise<number> {
  const query = { datasource: getWrittenTable(run), intervals: run.lockedIntervals, filter };
  const [row] = await druid.runAggregation({ ...query, aggregators: [{ type: 'count', name: 'row_count' }] });
  return Number(row?.row_count ?? 0);
}
