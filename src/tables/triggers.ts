import { Changes } from '../ledger/changes.ts';
import { contains, getBoundingInterval, overlap, union, type Interval } from '../model/interval.ts';
import type { RequestRecord } from '../model/request.ts';
import { formatDuration, getBucket } from '../model/time.ts';
import { formatCount, getMin, groupBy, isEqual, sum } from '../model/util.ts';
import type { Context } from '../runs/context.ts';
import { getListedPartitions, listSources } from '../sources/list-sources.ts';
import { getSlaStart } from '../spec/stream.ts';
import { recordListing } from './discovery.ts';

/** More disjoint ranges than this in one month are listed as one. */
const MAX_RANGES_PER_MONTH = 4;

export type Trigger = RequestRecord & { range: Interval };

/** Triggers that share one listing of `range`. */
export interface TriggerBatch {
  range: Interval;
  triggers: Trigger[];
}

export function isTrigger(request: RequestRecord): request is Trigger {
  return request.operation === 'trigger' && request.range !== undefined;
}

/** Newest first. Each month has its own batches, which bounds the keys that a listing holds in memory. */
export function batchTriggers(triggers: Trigger[]): TriggerBatch[] {
  return groupBy(triggers, ({ range }) => getBucket(range.start, 'month').start)
    .flatMap((group) => {
      const ranges = union(group.map(({ range }) => range));
      return (ranges.length > MAX_RANGES_PER_MONTH ? [getBoundingInterval(ranges)] : ranges).map((range) => ({
        range,
        triggers: group.filter((trigger) => contains(range, trigger.range)),
      }));
    })
    .sort((a, b) => b.range.start - a.range.start);
}

/** Lists the batch's range, and starts the triggers that have their `expectFiles`. `running` were listed earlier. */
export async function applyTriggerBatch(ctx: Context, batch: TriggerBatch, running: RequestRecord[]): Promise<void> {
  const listing = await listSources(ctx, batch.range);
  const partitions = getListedPartitions(listing);
  const waiting = new Changes();
  const started: Trigger[] = [];
  for (const trigger of batch.triggers) {
    const fileCount = sum(
      partitions.map(({ sourcePartition, files }) => (overlap(sourcePartition, trigger.range) ? files.length : 0)),
    );
    if (fileCount >= (trigger.expectFiles ?? 0)) {
      // Changes that this listing finds are stamped a moment later, and are covered too.
      started.push({ ...trigger, state: 'running', listedAt: Infinity, files: fileCount, reasons: [] });
      continue;
    }
    const updated = recordMissingFiles(ctx, trigger, fileCount);
    if (!isEqual(updated, trigger)) waiting.put('requests', updated);
  }
  await recordListing(ctx, listing, [...running, ...started], waiting);
  if (started.length === 0) return;

  const listedAt = ctx.clock.now();
  // By id, since a delivery's timestamps may be from a clock that has stepped since.
  const open = await ctx.ledger.listOpen('deliveries', ctx.spec.datasource);
  const listDeliveryIds = ({ range }: Trigger): string[] =>
    open.filter(({ sourcePartition }) => overlap(sourcePartition, range)).map(({ id }) => id);
  const changes = new Changes().putAll(
    'requests',
    started.map((trigger) => ({ ...trigger, listedAt, deliveries: listDeliveryIds(trigger) })),
  );
  await backdateDeliveries(ctx, changes, started);
  await ctx.commit(changes);
}

function recordMissingFiles({ spec, clock }: Context, trigger: Trigger, fileCount: number): RequestRecord {
  const timeout = spec.readyTimeout;
  const now = clock.now();
  const isOverdue = now - trigger.createdAt > timeout;
  const message = `${fileCount} of ${formatCount(trigger.expectFiles ?? 0, 'expected file')} are there${isOverdue ? ` after ${formatDuration(timeout)}` : ''}.`;
  return { ...trigger, files: fileCount, reasons: [{ message }], ...(isOverdue && { state: 'failed', closedAt: now }) };
}

/** Starts each delivery's SLA clock at the earliest `startedAt` of the triggers that cover it. */
async function backdateDeliveries({ ledger, spec }: Context, changes: Changes, triggers: Trigger[]): Promise<void> {
  for (const delivery of await ledger.listOpen('deliveries', spec.datasource)) {
    const startTimes = triggers.flatMap(({ range, startedAt }) =>
      overlap(delivery.sourcePartition, range) ? (startedAt ?? []) : [],
    );
    if (startTimes.length === 0 || delivery.sla || delivery.files === 0) continue;
    const landedAt = getSlaStart(spec, delivery.sourcePartition, getMin([delivery.landedAt, ...startTimes]));
    changes.put('deliveries', { ...delivery, landedAt, deadline: landedAt + spec.sla.within });
  }
}
