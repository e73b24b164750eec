import { Changes } from '../ledger/changes.ts';
import { isDiscrepancy } from '../model/hold.ts';
import { intersect, type Interval } from '../model/interval.ts';
import { getMin } from '../model/util.ts';
import { compareSegments } from '../runs/audit.ts';
import type { Context } from '../runs/context.ts';
import { getVerifiedTime } from '../runs/verified-time.ts';
import { DEFAULT_SWEEP_MS } from '../spec/config-schema.ts';
import { getWritableInterval } from '../spec/spec.ts';
import { adoptRowsBeforeStart } from './adoption/start.ts';
import { AUDIT_RANGE_MS, recordUnmanagedHistory } from './unmanaged-history.ts';

/** When all history, and the chunks that differ, were last compared with Druid. */
export interface AuditTimes {
  history: number;
  held: number;
}

/** Compares all history with Druid now and then, and more often the chunks that differ, in case they were repaired, and a stream's. */
export async function auditSegments(ctx: Context, auditedAt: AuditTimes): Promise<void> {
  const { table, config } = ctx;
  const now = ctx.clock.now();
  const whole = now >= auditedAt.history + config.discovery.history;
  if (!whole && now < auditedAt.held + (config.discovery.sweep ?? DEFAULT_SWEEP_MS)) return;
  const differing = table.blockReasons.filter(({ hold }) => hold && isDiscrepancy({ code: hold }));
  const { otherWriter } = ctx.strategy;
  const watched = otherWriter ? intersect([otherWriter.getWatchedInterval(now)], [getWritableInterval(ctx.spec)]) : [];
  const batches = whole ? await splitHistory(ctx) : [[...differing.flatMap((hold) => hold.intervals), ...watched]];
  for (const intervals of batches)
    if (intervals.length > 0) await ctx.commit((await compareSegments(ctx, intervals)).changes);
  await adoptRowsBeforeStart(ctx);
  auditedAt.held = now;
  if (!whole) return;
  await recordUnmanagedHistory(ctx);
  await ctx.commit(new Changes());
  await pruneHistory(ctx);
  auditedAt.history = now;
}

export async function splitHistory({ ledger, spec, clock }: Context): Promise<Interval[][]> {
  const { start, end } = getWritableInterval(spec);
  const firstChunkEnd = getMin((await ledger.listChunkTags(spec.datasource)).map(({ firstEnd }) => firstEnd));
  const bounds = [start];
  for (let bound = Math.max(start, firstChunkEnd) + AUDIT_RANGE_MS; bound < clock.now(); bound += AUDIT_RANGE_MS)
    bounds.push(bound);
  return bounds.map((bound, index) => [{ start: bound, end: bounds[index + 1] ?? end }]);
}

async function pruneHistory(ctx: Context): Promise<void> {
  const { ledger, spec, table, config } = ctx;
  const cutoff = getVerifiedTime(ctx) - config.keepHistory;
  await ledger.prune(spec.datasource, cutoff);
  // Without retention.kill, nothing else ever closes the records of superseded segments.
  if ((table.lifecyclePolicy.killAfterMs ?? spec.lifecyclePolicy.killAfterMs) !== undefined) return;
  const old = (await ledger.listOpen('superseded', spec.datasource)).filter(({ at }) => at < cutoff);
  await ctx.commit(
    new Changes().putAll(
      'superseded',
      old.map((record) => ({ ...record, isClosed: true as const })),
    ),
  );
}
