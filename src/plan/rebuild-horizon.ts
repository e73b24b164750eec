// Years of chunks can wait for a rebuild. They go newest first, so a pass checks the older ones only if it has no other work.
import type { ChunkRecord } from '../model/chunk.ts';
import { union } from '../model/interval.ts';
import { formatCount } from '../model/util.ts';
import { BLOCK_MS } from './blocks.ts';
import type { Plan } from './plan-builder.ts';
import type { TableView } from './view.ts';

/** Its limits are fixed in time, and not relative to the newest chunk, so that a period's files share a probe. */
const PERIOD_MS = 9 * BLOCK_MS;

/**
 * Calls `planChunks` with the pending chunks of twice as many periods each time, until it finds work or has them all.
 * Those that it gets end after `cutoff`, or are urgent.
 */
export async function planToRebuildHorizon(
  view: TableView,
  planChunks: (chunks: ChunkRecord[], cutoff: number) => Promise<Plan>,
): Promise<Plan> {
  const pending = view.chunks.filter(({ pendingRebuild }) => pendingRebuild);
  if (pending.length <= view.limits.maxFiles) return planChunks(pending, -Infinity);

  const urgentIds = new Set(
    view.deliveries.flatMap(({ id, priorityClass }) => (priorityClass === 'backfill' ? [] : id)),
  );
  const isUrgent = ({ pendingRebuild }: ChunkRecord): boolean =>
    urgentIds.size > 0 && pendingRebuild?.deliveries.some((id) => urgentIds.has(id)) === true;
  const backfill = pending.filter((chunk) => !isUrgent(chunk));
  const newestPeriod = Math.floor((backfill.at(-1)?.start ?? 0) / PERIOD_MS);
  for (let periodCount = 1; ; periodCount *= 2) {
    const cutoff = (newestPeriod + 1 - periodCount) * PERIOD_MS;
    const later = new Set(backfill.filter(({ end }) => end <= cutoff));
    if (later.size === 0) return planChunks(pending, -Infinity);
    const plan = await planChunks(
      pending.filter((chunk) => !later.has(chunk)),
      cutoff,
    );
    if (!hasBackfillWork(plan)) continue;
    const message = `Later tasks will rebuild ${formatCount(later.size, 'more chunk')}, newest first.`;
    plan.blockReasons.push({ message, intervals: union([...later]), deliveries: [] });
    return plan;
  }
}

function hasBackfillWork({ inspect, proposals }: Plan): boolean {
  return inspect.length > 0 || proposals.some(({ priorityClass }) => priorityClass === 'backfill');
}
