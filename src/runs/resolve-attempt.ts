import type { TaskSummary } from '../druid/druid.ts';
import { getLastAttempt, isOwnTask, type Attempt, type Run } from '../model/run.ts';
import { filterVisibleSegments, subtractSegments, type Segment } from '../model/segment.ts';
import { MINUTE, SECOND } from '../model/time.ts';
import { markChunksUncertain } from './chunk-records.ts';
import type { Context } from './context.ts';
import { handleFailure } from './failure.ts';
import { cannotHavePublished, classifyFault } from './faults.ts';
import { getRunHandler } from './handlers.ts';
import { endRun, getOutputIntervals, loadRunFiles, recordSupersededSegments } from './lifecycle.ts';
import { filterUnknownTasks, listConcurrentTasks } from './ownership.ts';

/** Druid records FAILED before it removes a task's locks, so a publish can land just after. */
const PUBLISH_GRACE_MS = 3 * SECOND;
const LOCK_RELEASE_TIMEOUT_MS = 10 * MINUTE;

/** Works out what an ended attempt did. Nothing here assumes that a task which failed wrote nothing. */
export async function resolveAttempt(ctx: Context, run: Run): Promise<void> {
  const attempt = getLastAttempt(run);
  const { outcome, fault, target } = attempt;
  const mayHavePublished =
    outcome !== 'success' && outcome !== 'refused' && !(outcome === 'failed' && fault && cannotHavePublished(fault));
  if (mayHavePublished && target && !(await hasReleasedLocks(ctx, attempt))) return;

  // Druid cannot be told which version of a file to read, so look at what the files are now.
  await ctx.refreshFiles(await loadRunFiles(ctx, run));
  const used =
    target && (mayHavePublished || outcome === 'success')
      ? await ctx.druid.listUsedSegments(target, getOutputIntervals(run))
      : attempt.before;

  // After `used`, so that every task that may have written those segments is listed.
  const concurrent = await listConcurrentTasks(ctx, attempt);
  // Once they have published too, one rebuild repairs all that was written twice.
  if (
    concurrent.some(({ state }) => state === 'running') &&
    ctx.clock.now() - (attempt.endedAt ?? 0) < ctx.config.tasks.timeout
  )
    return;

  // Sluice appends nothing to a table that it shares.
  const isShared = ctx.strategy.otherWriter !== undefined && target === run.datasource && run.kind !== 'append';
  const published = subtractSegments(used, attempt.before).filter(({ appended }) => !(isShared && appended));
  const isEmpty = outcome === 'failed' && fault !== undefined && classifyFault(fault) === 'no-rows';
  const hasPublished = published.length > 0 && (outcome === 'success' || target !== run.tempDatasource?.name);
  const isProven =
    !hasPublished ||
    (target !== run.datasource && run.kind !== 'rebuild') ||
    (concurrent.length === 0 && (await isOwnWork(ctx, attempt, published)));

  const key = `${attempt.engine}/${outcome}`;
  ctx.table.tasks[key] = (ctx.table.tasks[key] ?? 0) + 1;
  if (outcome !== 'success' && !isEmpty && !hasPublished) return handleFailure(ctx, run);
  const handler = getRunHandler(run);
  if (isProven || handler.acceptsUnproven) {
    await handler.handleSuccess?.(ctx, run, { published, isUnproven: isProven ? undefined : true });
    return;
  }
  if (target !== run.datasource)
    return endRun(ctx, run, 'abandoned', undefined, 'It is not known which inputs are staged.');
  const changes = await markChunksUncertain(ctx, run, { published, used });
  recordSupersededSegments(ctx, run, subtractSegments(attempt.before, filterVisibleSegments(used)), changes, true);
  await endRun(ctx, run, 'abandoned', changes, 'It is not known who wrote the new segments in its chunks.');
}

async function hasReleasedLocks({ clock, druid }: Context, { taskId, endedAt = 0 }: Attempt): Promise<boolean> {
  const waited = clock.now() - endedAt;
  if (waited < PUBLISH_GRACE_MS) return false;
  return waited > LOCK_RELEASE_TIMEOUT_MS || !(await druid.getSlots()).running.includes(taskId);
}

/** Segments name no task. They are this attempt's only if no other task can have written them. */
async function isOwnWork(ctx: Context, attempt: Attempt, published: Segment[]): Promise<boolean> {
  const succeeded = attempt.outcome === 'success';
  if (succeeded && attempt.createdAt >= ctx.since) return true;
  if (!succeeded && published.some((segment) => segment.compacted)) return false;
  const tasks = await ctx.druid.listTasks(attempt.target ?? ctx.spec.datasource);
  // With this task, Druid has forgotten the others too.
  const own = tasks.find((task) => task.id === attempt.taskId);
  if (!own || attempt.outcome === 'forgotten') return false;
  const getEndTime = (task: TaskSummary): number =>
    task.state === 'running' ? Infinity : (task.endedAt ?? task.createdAt);
  const conflicting = tasks.filter(
    (task) => task.id === task.group && task.type !== 'kill' && getEndTime(task) >= own.createdAt - MINUTE,
  );
  // Tasks of Sluice's that the ledger does not know are those of its later self: it was restored from a backup.
  const unknown = await filterUnknownTasks(ctx, conflicting);
  return succeeded ? !unknown.some(({ id }) => isOwnTask(id)) : unknown.length === 0;
}
