import { Changes } from '../ledger/changes.ts';
import { listRebuildDeliveries } from '../model/chunk.ts';
import { addLatency, getDeliveryHour, type Delivery } from '../model/delivery.ts';
import { incrementCounter } from '../model/table.ts';
import { formatTime } from '../model/time.ts';
import type { Context } from '../runs/context.ts';

/**
 * Closes the deliveries that nothing is left of, and counts a miss when a deadline passes. It needs only the ledger,
 * so it goes on while Druid is down. Returns those that became queryable, and those still open that have a deadline.
 */
export async function trackDeliveries(ctx: Context): Promise<{ finished: Delivery[]; open: Delivery[] }> {
  const { ledger, table, spec } = ctx;
  const deliveries = await ledger.listOpen('deliveries', spec.datasource);
  if (deliveries.length === 0) return { finished: [], open: [] };
  const unfinished = new Set([
    ...(await ledger.listOpen('runs', spec.datasource)).flatMap((run) => run.deliveries),
    ...(await ledger.listOpen('partitions', spec.datasource)).map(
      (sourcePartition) => sourcePartition.derived?.delivery,
    ),
    ...listRebuildDeliveries(await ledger.listOpen('chunks', spec.datasource)),
  ]);
  for (const { delivery } of await ledger.listOpen('files', spec.datasource)) unfinished.add(delivery);
  const now = ctx.clock.now();
  const changes = new Changes();
  const [finished, open]: [Delivery[], Delivery[]] = [[], []];

  for (const delivery of deliveries) {
    const closes = !unfinished.has(delivery.id);
    if (!closes && delivery.deadline === undefined) continue;
    // A delivery that was withdrawn before anything of it was written has neither met nor missed.
    const wasWritten = delivery.publishedAt !== undefined;
    let { sla } = delivery;
    if (!sla && delivery.deadline !== undefined && (wasWritten || !closes)) {
      sla = now > delivery.deadline ? 'missed' : closes ? 'met' : undefined;
      if (sla === 'met') incrementCounter(table, 'slaMet');
      if (sla === 'missed') recordSlaMiss(ctx, delivery);
    }
    const next = { ...delivery, sla, closedAt: closes ? now : undefined };
    if (closes || sla !== delivery.sla) changes.put('deliveries', next);
    if (!closes) open.push(next);
    else if (wasWritten) {
      finished.push(next);
      table.lastQueryableAt = now;
      if (delivery.deadline !== undefined) table.latency = addLatency(table.latency, next);
      ctx.log.info({ delivery: delivery.id, seconds: (now - delivery.landedAt) / 1000, sla }, 'queryable');
    }
  }
  await ctx.commit(changes);
  return { finished, open };
}

/** `delivery` has no id while its files wait to become ready. */
export function recordSlaMiss(
  { table, clock, log }: Context,
  delivery: Pick<Delivery, 'sourcePartition' | 'landedAt'> & { id?: string },
  missCount = 1,
): void {
  const hour = getDeliveryHour(delivery);
  incrementCounter(table, 'slaMissed', missCount);
  table.lastSlaMiss = { at: clock.now(), hour };
  log.warn({ delivery: delivery.id, hour: formatTime(hour) }, 'SLA missed');
}
