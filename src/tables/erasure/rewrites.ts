// The step of an erasure that rewrites the chunks which have its rows.
import type { ChunkRecord } from '../../model/chunk.ts';
import { listCombinations, type Condition, type ErasureProgress } from '../../model/erasure.ts';
import { hasOverlap, overlap, subtract, union, type Interval } from '../../model/interval.ts';
import { getLayoutKey } from '../../model/layout.ts';
import type { Proposal } from '../../model/run.ts';
import { listEarlierNames, type Rename } from '../../model/spec-version.ts';
import { getBucket } from '../../model/time.ts';
import { groupBy, sum } from '../../model/util.ts';
import { compareSegments } from '../../runs/audit.ts';
import type { Context } from '../../runs/context.ts';
import { renameCondition } from '../../runs/erasures.ts';
import {
  createWork,
  listLockedIntervals,
  planOldestRuns,
  recordChangedIntervals,
  reportProblem,
  type StepInput,
  type StepResult,
} from './progress.ts';
import { findMatchingChunks, listUnservedIntervals } from './search.ts';

export async function planRewrites(ctx: Context, { condition: given, progress }: StepInput): Promise<StepResult> {
  const { ledger, spec } = ctx;
  if (!given) return [];
  const condition = renameCondition(given, spec);
  if ((await ledger.listOpen('chunks', spec.datasource)).some(({ isRenamePending, hold }) => isRenamePending && !hold))
    return 'Waits for columns to be renamed.';
  const findMatches = async (within?: Interval[]): Promise<Interval[]> =>
    subtract(await findMatchingChunks(ctx, condition, within), progress.handled);
  const known = await planOldestRuns(subtract(progress.matches ?? [], progress.handled), async (oldest) =>
    proposeRewrites(ctx, condition, progress, await findMatches(oldest)),
  );
  if (known.length > 0) return known;

  // Only a search of the whole table can end the step.
  const matches = (progress.matches = await findMatches());
  const proposals = await proposeRewrites(ctx, condition, progress, matches);
  if (proposals.length > 0) return proposals;
  const locked = await listLockedIntervals(ctx);
  if (hasOverlap(matches, locked)) return 'Waits for other runs in its chunks.';
  const unpublished = subtract(matches, await ledger.listChunks(spec.datasource, matches));
  if (unpublished.length > 0) reportProblem(ctx, progress, unpublished, STREAM_CAUSE);
  const unserved = subtract(await listUnservedIntervals(ctx), locked);
  if (unserved.length > 0)
    reportProblem(ctx, progress, unserved, 'The Broker does not serve it, so it cannot be searched.');
  for (const earlier of listEarlierConditions(condition, spec.renames)) {
    const names = earlier.map(({ column }) => column).join(', ');
    const unrenamed = union(await findMatchingChunks(ctx, earlier));
    const cause = `It has such rows in ${names}, and was not renamed. Clear its hold or, before source.startAt, adopt it.`;
    if (unrenamed.length > 0) reportProblem(ctx, progress, unrenamed, cause);
  }
  return [];
}

/** The condition under each other combination of its columns' names. */
function listEarlierConditions(condition: Condition, renames: Rename[]): Condition[] {
  const names = condition.map(({ column }) => ({ column, values: [column, ...listEarlierNames(column, renames)] }));
  return listCombinations(names)
    .slice(1)
    .map((columns) => condition.map((term, index) => ({ ...term, column: columns[index] ?? term.column })));
}

/** For the chunks of `matches` that can be rewritten now. Reports those that never can. */
async function proposeRewrites(
  ctx: Context,
  condition: Condition,
  progress: ErasureProgress,
  matches: Interval[],
): Promise<Proposal[]> {
  const { ledger, spec, strategy } = ctx;
  // The history before `startAt` has no records until it is needed.
  const unrecorded = subtract(matches, await ledger.listChunks(spec.datasource, matches));
  if (unrecorded.length > 0) {
    const isEarlier = unrecorded.every(({ end }) => end <= spec.startAt);
    await ctx.commit((await compareSegments(ctx, unrecorded, { accept: isEarlier ? 'foreign' : undefined })).changes);
  }
  const chunks = await ledger.listChunks(spec.datasource, matches);
  const locked = await listLockedIntervals(ctx);
  const free: ChunkRecord[] = [];
  for (const chunk of chunks.filter((one) => !hasOverlap([one], locked))) {
    const isInUse = await strategy.otherWriter?.findObstacle(ctx, [chunk]);
    const cause = chunk.hold?.message ?? describeAdoption(chunk) ?? (isInUse && STREAM_CAUSE);
    if (cause) reportProblem(ctx, progress, [chunk], cause);
    else free.push(chunk);
  }
  recordChangedIntervals(progress, free);
  const groups = groupBy(free, ({ layout, start }) => [getLayoutKey(layout), getBucket(start, 'day').start]);
  return groups.flatMap((group) =>
    union(group).map((interval): Proposal => {
      const segments = group.filter((chunk) => overlap(chunk, interval)).flatMap((chunk) => chunk.segments);
      const bytes = sum(segments.map((segment) => segment.bytes));
      return {
        ...createWork(ctx, [interval], group[0].layout, 'erase rows'),
        kind: 'erase',
        conditions: [condition],
        bytes,
      };
    }),
  );
}

function describeAdoption({ adoption }: ChunkRecord): string | undefined {
  const difference = adoption?.differences[0];
  return difference ? `It is held as files_differ: ${difference.message}` : adoption && 'It waits for adopt.';
}

const STREAM_CAUSE = "Another writer's task still has it.";
