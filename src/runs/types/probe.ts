import { listProbeMetrics, PROBE_DIMENSIONS } from '../../compiler/projection.ts';
import { getLastAttempt, type Attempt, type ProbeWork, type Run } from '../../model/run.ts';
import type { Context } from '../context.ts';
import { retryWithoutReport } from '../failure.ts';
import { abandonIfOutdated, endRun, getOutputIntervals, startLoading } from '../lifecycle.ts';
import { applyProbe } from '../probe-result.ts';
import type { RunHandler } from '../run-handler.ts';

/** Counts the rows of files by hour and verdict: in MSQ's report, or with a native task in a temporary datasource. */
export const probeHandler: RunHandler<ProbeWork> = {
  async handleSuccess(ctx, run, { published }) {
    if (await abandonIfOutdated(ctx, run)) return;
    const attempt = getLastAttempt(run);
    if (attempt.target === undefined) return readProbeReport(ctx, run, attempt);
    return published.length > 0 ? startLoading(ctx, run, { written: published }) : applyProbe(ctx, run, []);
  },

  async handleServed(ctx, run) {
    const rows = await ctx.druid.runAggregation({
      datasource: getLastAttempt(run).target ?? '',
      intervals: getOutputIntervals(run),
      dimensions: PROBE_DIMENSIONS,
      aggregators: run.inputs
        .flatMap((input) => listProbeMetrics(ctx.spec, input))
        .map((metric) => ({ ...metric, fieldName: metric.name })),
    });
    // The task wrote a segment, so no rows means that it is gone again, not that the files are empty.
    if (rows.length === 0) return endRun(ctx, run, 'abandoned', undefined, 'Its counts are gone.');
    if (!(await abandonIfOutdated(ctx, run))) await applyProbe(ctx, run, rows);
  },
};

async function readProbeReport(ctx: Context, run: Run, { taskId }: Attempt): Promise<void> {
  const rows = (await ctx.druid.getTaskReport(taskId))?.rows;
  return rows ? applyProbe(ctx, run, rows) : retryWithoutReport(ctx, run);
}
