import { PRIORITY_CLASSES } from '../model/delivery.ts';
import { compareKeys, type SourceFile } from '../model/file.ts';
import { union } from '../model/interval.ts';
import { DAY } from '../model/time.ts';
import { formatCount } from '../model/util.ts';
import { getAppendBlockKey } from './blocks.ts';
import type { PlanBuilder } from './plan-builder.ts';

/** A backfill is planned this many tasks' worth of files ahead, or this many days if those are fewer. */
const HORIZON_TASKS = 2;
export const HORIZON_DAYS = 16;

/**
 * The steps for the most urgent files, newest first and in whole blocks of days. `planStep` gives undefined for a file
 * that needs no task, and is not called for those beyond the horizon.
 */
export function planToHorizon<T>(
  builder: PlanBuilder,
  files: SourceFile[],
  planStep: (file: SourceFile) => T | undefined,
): T[] {
  const byPriority = Map.groupBy(files, (file) => builder.getFilePriority(file));
  // Neighbouring keys are cheaper to list again. The ledger's order lets a bisection go depth first.
  const isCutByKey = files.length > (HORIZON_TASKS + 1) * builder.view.limits.maxFiles;
  const steps: T[] = [];
  const later: SourceFile[] = [];
  let dayCount = 0;
  for (const priorityClass of PRIORITY_CLASSES) {
    const sorted = (byPriority.get(priorityClass) ?? []).sort(
      (a, b) => b.sourcePartition.start - a.sourcePartition.start || (isCutByKey ? compareKeys(a, b) : 0),
    );
    let [lastDay, isBeyond] = [NaN, false];
    for (const file of sorted) {
      const day = Math.floor(file.sourcePartition.start / DAY);
      const taskCount = steps.length / builder.view.limits.maxFiles;
      const startsBlock =
        day !== lastDay &&
        (Number.isNaN(lastDay) ||
          getAppendBlockKey(builder.view, day * DAY) !== getAppendBlockKey(builder.view, lastDay * DAY));
      isBeyond ||= startsBlock
        ? taskCount >= HORIZON_TASKS || dayCount >= HORIZON_DAYS
        : taskCount >= HORIZON_TASKS + 1;
      const step = isBeyond ? void later.push(file) : planStep(file);
      if (step && day !== lastDay) [lastDay, dayCount] = [day, dayCount + 1];
      if (step) steps.push(step);
    }
  }
  const { backlog } = builder.view;
  const laterCount = later.length + (backlog?.fileCount ?? 0);
  if (laterCount > 0)
    builder.plan.blockReasons.push({
      message: `Later tasks will read ${formatCount(laterCount, 'more file')}, newest first.`,
      intervals: union([...later.map((file) => file.sourcePartition), ...(backlog ? [backlog.interval] : [])]),
      deliveries: [],
    });
  return steps;
}
