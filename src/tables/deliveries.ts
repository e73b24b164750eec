import type { Changes } from '../ledger/changes.ts';
import type { Delivery, PriorityClass } from '../model/delivery.ts';
import { getLandingTime, getPublishedIntervals, isLoaded, isReady, isReplacement } from '../model/file.ts';
import { union, type Interval } from '../model/interval.ts';
import { HOUR } from '../model/time.ts';
import { formatCount, getMax, getMin, sum } from '../model/util.ts';
import type { Context } from '../runs/context.ts';
import { invalidateChunks } from '../runs/invalidate.ts';
import type { PartitionDiff } from '../sources/partition-diff.ts';
import { getAllowedInterval } from '../spec/spec.ts';
import { getSlaStart } from '../spec/stream.ts';

/** A delivery is fresh up to this long after its hour has ended. */
const FRESH_FOR_MS = 2 * HOUR;

export function createDelivery(
  { spec, clock, newId }: Context,
  sourcePartition: Interval,
  priorityClass: PriorityClass,
): Delivery {
  const now = clock.now();
  return {
    id: newId(),
    datasource: spec.datasource,
    sourcePartition,
    priorityClass,
    files: 0,
    bytes: 0,
    landedAt: now,
    readyAt: now,
    rowsRead: {},
  };
}

/** Files for old hours, and files that were overdue before Sluice knew the table, are a backfill. */
function classifyDelivery({ spec, table }: Context, sourcePartition: Interval, landedAt: number): PriorityClass {
  const age = landedAt - sourcePartition.end;
  if (age > spec.watch || landedAt + spec.sla.within < table.createdAt) return 'backfill';
  return age > FRESH_FOR_MS ? 'late' : 'fresh';
}

/** Undefined for a backfill. */
export function getDeadline(ctx: Context, sourcePartition: Interval, landedAt: number): number | undefined {
  return classifyDelivery(ctx, sourcePartition, landedAt) === 'backfill'
    ? undefined
    : getSlaStart(ctx.spec, sourcePartition, landedAt) + ctx.spec.sla.within;
}

/** A delivery whose SLA clock has run since it landed. */
export function createTimedDelivery(ctx: Context, sourcePartition: Interval, landedAt: number): Delivery {
  return {
    ...createDelivery(ctx, sourcePartition, classifyDelivery(ctx, sourcePartition, landedAt)),
    landedAt: getSlaStart(ctx.spec, sourcePartition, landedAt),
    deadline: getDeadline(ctx, sourcePartition, landedAt),
  };
}

/** Opens a delivery for the files that a diff releases, and invalidates the chunks of those that it retires. */
export async function openDelivery(
  ctx: Context,
  changes: Changes,
  sourcePartition: Interval,
  { files, released, retired, invalidated, isSlaMissed }: PartitionDiff,
): Promise<void> {
  const { spec, table, clock } = ctx;
  // An adopted file's rows could be anywhere that the spec allows.
  const outdated = union([
    ...invalidated,
    ...retired.flatMap((file) =>
      isLoaded(file) && !file.rowTimes ? [getAllowedInterval(spec, file.sourcePartition)] : getPublishedIntervals(file),
    ),
  ]);
  const reread = files.filter(
    (file) => invalidated.length > 0 && isReplacement(file) && !file.rowTimes && isReady(file),
  );
  const delivered = [...new Set([...released, ...reread])];
  if (delivered.length === 0 && outdated.length === 0) return;

  const now = clock.now();
  const landedAt = Math.min(
    now,
    delivered.length > 0 ? getLandingTime(delivered) : getMax(retired.map((file) => file.deletion?.at ?? now)),
  );
  const delivery: Delivery = {
    ...createTimedDelivery(ctx, sourcePartition, landedAt),
    sla: isSlaMissed ? 'missed' : undefined,
    firstSeenAt: getMin([now, ...released.map(({ seenAt }) => seenAt)]),
    files: delivered.length,
    bytes: sum(delivered.map((file) => file.size)),
    isRewrite: retired.length > 0 || invalidated.length > 0 || undefined,
  };
  changes.put('deliveries', delivery).putAll(
    'files',
    delivered.map((file) => ({ ...file, delivery: delivery.id })),
  );
  table.lastDeliveryAt = Math.max(table.lastDeliveryAt ?? 0, landedAt);
  const reason = retired[0]
    ? `${formatCount(retired.length, 'file')} changed or deleted, such as ${retired[0].key}`
    : 'a file changed while it was read';
  await invalidateChunks(ctx, changes, outdated, { reason, deliveries: [delivery.id] });
  // Chunks that waited for the files which these replace now wait for these.
  const inherited = new Set(retired.flatMap((file) => (isReplacement(file) && file.delivery) || []));
  const waiting = inherited.size > 0 ? await ctx.ledger.listOpen('chunks', spec.datasource) : [];
  const heirs = waiting.filter((chunk) => chunk.pendingRebuild?.deliveries.some((id) => inherited.has(id)));
  await invalidateChunks(ctx, changes, heirs, { reason, deliveries: [delivery.id] });
  ctx.log.info(
    {
      delivery: delivery.id,
      files: delivery.files,
      bytes: delivery.bytes,
      lane: delivery.priorityClass,
      rewrite: delivery.isRewrite,
    },
    'delivery ready',
  );
}
