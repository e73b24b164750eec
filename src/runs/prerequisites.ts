import { getNextStep } from '../compiler/job.ts';
import { listVersionColumnNames } from '../compiler/latest.ts';
import type { BlockReason } from '../model/hold.ts';
import { describeIntervals } from '../model/interval.ts';
import { evaluateLoadRules } from '../model/load-rules.ts';
import type { Proposal, Run } from '../model/run.ts';
import type { Segment } from '../model/segment.ts';
import { getBucket } from '../model/time.ts';
import { listJoinedColumns } from '../spec/readers.ts';
import { servesAll } from './broker.ts';
import type { Context } from './context.ts';
import { getOutputIntervals, holdRun } from './lifecycle.ts';

// What a step reads besides files must be there before its task starts.

/** Undefined if some of them are gone. */
export async function loadStagedSegments(
  { druid }: Context,
  { tempDatasource, lockedIntervals }: Run,
): Promise<Segment[] | undefined> {
  if (!tempDatasource) return [];
  const staged = await druid.listUsedSegments(tempDatasource.name, lockedIntervals);
  return staged.length === tempDatasource.segmentCount ? staged : undefined;
}

type Awaited = Pick<BlockReason, 'hold' | 'message'>;

// These two are asked before admission, since what they wait for may need the slots that the step would be given.

export async function findMissingJoinTable({
  druid,
  inputLedger,
  spec,
}: Pick<Context, 'druid' | 'inputLedger' | 'spec'>): Promise<Awaited | undefined> {
  for (const [table, reads] of Map.groupBy(listJoinedColumns(spec), (read) => read.table)) {
    const known = await druid.getSqlColumns(table);
    if (known.size === 0) return { message: `Waits for the table ${table}, which it joins.` };

    if ((await inputLedger.listOpen('chunks', table)).some(({ isRenamePending }) => isRenamePending))
      return { message: `Waits for the columns of ${table}, which it joins, to be renamed.` };
    const missing = reads.find(({ column }) => !known.has(column));
    if (missing)
      return {
        hold: 'statement_refused',
        message: `It joins ${table}, which has no column ${missing.column} in Druid.`,
      };
  }
  return undefined;
}

export async function findUnservedStaging(ctx: Context, work: Proposal | Run): Promise<Awaited | undefined> {
  const { spec, clock, config } = ctx;
  if (
    !spec.latest ||
    !('id' in work) ||
    !work.tempDatasource?.segmentCount ||
    getNextStep(work, spec).action === 'stage'
  )
    return undefined;
  const staged = await loadStagedSegments(ctx, work);
  if (!staged || (await isServed(ctx, work, staged))) return undefined;
  const isOverdue = clock.now() > (work.attempts.at(-1)?.endedAt ?? 0) + config.tasks.loadTimeout;
  return { hold: isOverdue ? 'not_loaded' : undefined, message: 'Waits for the Broker to serve its staged rows.' };
}

/** SQL can read a datasource only once the Broker knows its columns. */
async function isServed(
  { druid, spec }: Context,
  { tempDatasource, lockedIntervals }: Run,
  staged: Segment[],
): Promise<boolean> {
  const datasource = tempDatasource?.name ?? '';
  const known = await druid.getSqlColumns(datasource);
  return (
    listVersionColumnNames(spec).every((name) => known.has(name)) &&
    servesAll(await druid.listServedSegments(datasource, lockedIntervals), staged)
  );
}

/** The cluster's default rules apply to a temporary datasource, and could drop its rows before they are used. */
export async function checkTempDatasourceRules(ctx: Context, run: Run): Promise<boolean> {
  const rules = await ctx.druid.getLoadRules(run.tempDatasource?.name ?? '');
  const fates = getOutputIntervals(run).map((interval) =>
    evaluateLoadRules(rules, getBucket(interval.start, 'hour'), ctx.clock.now()),
  );
  if (fates.every((fate) => (run.kind !== 'rebuild' || ctx.spec.latest ? fate === 'loaded' : fate !== 'dropped')))
    return true;
  const message = `The ${run.kind} needs a scratch datasource for ${describeIntervals(getOutputIntervals(run))}, which the cluster's default rules would not keep.`;
  await holdRun(ctx, { ...run, tempDatasource: undefined }, { code: 'statement_refused', message });
  return false;
}
