// The only module that changes data in Druid, which ESLint enforces.
import { buildKillPayload, buildNoopPayload } from '../compiler/native.ts';
import type { Druid, Submission } from '../druid/druid.ts';
import { Changes } from '../ledger/changes.ts';
import { ALL_TIME } from '../model/interval.ts';
import { getWrittenTable, TASK_PREFIX, type Refusal, type Run } from '../model/run.ts';
import { listSegmentIds } from '../model/segment.ts';
import type { Context } from './context.ts';
import { checkDataLoss, type Effect } from './data-loss-check.ts';

export type EffectResult = Refusal | { kind: 'executed'; run: Run; submission?: Submission };

/**
 * Runs the data-loss check, commits the run with its clearance and `changes` as a write-ahead record, and only then
 * calls Druid. Each effect names its task or its segments, so repeating it, however late, does no harm.
 */
export async function executeEffect(
  ctx: Context,
  run: Run,
  effect: Effect,
  changes = new Changes(),
): Promise<EffectResult> {
  const verdict = await checkDataLoss(ctx, run, effect);
  if (verdict.kind !== 'safe') return verdict;
  const cleared = { ...run, ...verdict.clearance };
  await ctx.commit(changes.put('runs', cleared));
  ctx.assertLeader();
  return { kind: 'executed', run: cleared, submission: await callDruid(ctx.druid, run, effect) };
}

async function callDruid(druid: Druid, run: Run, effect: Effect): Promise<Submission | undefined> {
  switch (effect.kind) {
    case 'submit':
      return druid.submitTask(effect.task);
    case 'fence':
      return druid.submitTask({ engine: 'native', payload: buildNoopPayload(effect.taskId, run.datasource) });
    case 'mark-unused':
      await druid.markUnused(getWrittenTable(run), listSegmentIds(effect.segments));
      return undefined;
    case 'roll-back':
      await druid.markUnused(run.datasource, listSegmentIds(effect.written));
      await druid.markUsed(run.datasource, listSegmentIds(effect.replaced));
      return undefined;
  }
}

/** Deletes the temporary datasources that runs have discarded. They hold no table's rows, so there is nothing to check. */
export async function deleteTempDatasources(ctx: Context): Promise<void> {
  for (const datasource of ctx.table.tempDatasources) {
    const segments = await ctx.druid.listUsedSegments(datasource, [ALL_TIME]);
    ctx.assertLeader();
    await ctx.druid.markUnused(datasource, listSegmentIds(segments));
    await ctx.druid.submitTask({
      engine: 'native',
      payload: buildKillPayload(`${TASK_PREFIX}kill_${datasource}`, datasource, ALL_TIME),
    });
    ctx.table.tempDatasources = ctx.table.tempDatasources.filter((other) => other !== datasource);
    await ctx.commit(new Changes());
  }
}
