import type { Changes } from '../../ledger/changes.ts';
import { isWritten, listRevisions, type Revision } from '../../model/chunk.ts';
import type { Delivery } from '../../model/delivery.ts';
import { computeHash } from '../../model/hash.ts';
import { isAllTime, hasOverlap, intersect, overlap, union, type Interval } from '../../model/interval.ts';
import { getPartitionId, NO_ROWS, type PartitionRecord } from '../../model/partition.ts';
import type { RequestRecord } from '../../model/request.ts';
import { alignInterval, splitIntoHours } from '../../model/time.ts';
import { getMax, getMin, isEqual } from '../../model/util.ts';
import type { Context } from '../../runs/context.ts';
import { invalidateChunks } from '../../runs/invalidate.ts';
import { getDeliveryStart, getWritableInterval } from '../../spec/spec.ts';
import { createTimedDelivery } from '../deliveries.ts';
import { hasFiredSince, type Schedule } from '../windows.ts';
import { listInputChunks, listVanishedIntervals, type InputChunk, type LinkedInput } from './input-chunks.ts';
import { listMovedRevisions } from './rolled-up-inputs.ts';

/** Enough to find what an hour's change came from. */
const RECENT_DELIVERIES = 100;

interface InputState extends LinkedInput {
  revisions: Revision[];
  /** The ids of the revisions in each hour that is compared, by its start. */
  revisionIds: Map<number, string[]>;

  /** The hours whose rows it no longer has, which keep what was computed from them. */
  expired: Interval[];
  pendingChanges: Interval[];
  /** The hours that are complete without rows. */
  delivered: Interval[];
}

/** A derived table's listing: compares what its inputs hold with what each of its hours was computed from. */
export async function recordInputTables(
  ctx: Context,
  { inputs: tables, refresh }: { inputs: LinkedInput[]; refresh?: Schedule },
  requested: Interval,
  triggers: RequestRecord[],
  changes: Changes,
): Promise<void> {
  const { ledger, spec } = ctx;
  const [range] = intersect([alignInterval(requested, 'hour')], [getWritableInterval(spec)]);
  if (!range) return;
  const inputs = await Promise.all(tables.map((input) => loadInputState(ctx, input, range)));
  const records = new Map(
    (await ledger.listBetween('partitions', spec.datasource, range)).map((record) => [record.start, record]),
  );
  const hourly = inputs.filter(({ isSnapshot }) => !isSnapshot);
  const touched = intersect(
    [range],
    union([
      ...hourly.flatMap((input) => [
        ...input.revisions,
        ...input.pendingChanges.filter((interval) => !isAllTime(interval)),
        ...input.delivered,
      ]),
      ...records.values(),
    ]),
  );
  for (const { revisions, revisionIds } of inputs)
    for (const { id, ...interval } of revisions)
      for (const { start } of splitIntoHours(intersect([interval], touched)))
        revisionIds.getOrInsert(start, []).push(id);
  let recent: Map<InputState, Delivery[]> | undefined;

  for (const hour of splitIntoHours(touched)) {
    const stored = records.get(hour.start);
    const { basis: computedFrom, at, changedAt: firstSeen, delivery: waiting } = stored?.derived ?? {};
    const now = ctx.clock.now();
    const { basis, changed, awaited } = compareHour(inputs, hour, stored);
    const triggered = triggers.some((trigger) => trigger.range && overlap(trigger.range, hour));
    const changedAt = changed ? (firstSeen ?? now) : undefined;
    let reason = awaited.length > 0 ? awaited.map(({ table }) => table).join(' and ') : undefined;
    if (changed && refresh && !triggered && !hasFiredSince(refresh, changedAt ?? now, now))
      reason ??= `its refresh at ${refresh.cron}`;

    // An hour that an input never gets stops spending the SLA in the end.
    let delivery = changed && !(reason && now > hour.end + spec.watch) ? waiting : undefined;
    if (changed && !delivery && (!reason || firstSeen === undefined)) {
      recent ??= await listRecentDeliveries(ctx, inputs);
      const opened = {
        ...createTimedDelivery(ctx, hour, findFirstLandingTime(recent, hour, at) ?? now),
        isRewrite: true as const,
      };
      changes.put('deliveries', opened);
      ctx.table.lastDeliveryAt = Math.max(ctx.table.lastDeliveryAt ?? 0, opened.landedAt);
      delivery = opened.id;
    }
    const isDue = changed && !reason;
    if (isDue)
      await invalidateChunks(
        ctx,
        changes,
        [hour],
        { reason: 'its inputs changed', deliveries: delivery ? [delivery] : [] },
        true,
      );
    const record: PartitionRecord = {
      id: getPartitionId(spec.datasource, hour),
      datasource: spec.datasource,
      ...hour,
      markers: {},
      derived: isDue ? { basis, at: now } : { basis: changed ? computedFrom : basis, at, changedAt, delivery },
      pendingChanges: reason === undefined ? undefined : { message: `Waits for ${reason}.`, isRewrite: true },
      isDeclaredReady: stored?.isDeclaredReady,
    };
    if (!record.derived?.basis && !record.pendingChanges) changes.remove('partitions', stored ? [stored] : []);
    else if (!isEqual(record, stored)) changes.put('partitions', record);
  }
}

/** Whether an hour must be computed again, and for which inputs it waits. Without a change, `basis` is the one to store. */
function compareHour(
  inputs: InputState[],
  hour: Interval,
  stored: PartitionRecord | undefined,
): { basis?: string; changed: boolean; awaited: InputState[] } {
  const computedFrom = stored?.derived?.basis;
  const hasHour = (intervals: Interval[]): boolean => hasOverlap(intervals, [hour]);
  if (inputs.some(({ expired }) => hasHour(expired))) return { basis: computedFrom, changed: false, awaited: [] };
  const hourly = inputs.filter(({ isSnapshot }) => !isSnapshot);
  const isLacking = ({ revisionIds, delivered, spec, isSnapshot }: InputState): boolean =>
    !revisionIds.has(hour.start) &&
    (isSnapshot || !(hasHour(delivered) || hour.start < getDeliveryStart(spec) || stored?.isDeclaredReady));
  const listAwaited = (some: InputState[]): InputState[] =>
    some.filter((input) => !input.optional && (hasHour(input.pendingChanges) || isLacking(input)));
  const basis = hourly.some(({ revisionIds }) => revisionIds.has(hour.start))
    ? computeHash(inputs.map(({ revisionIds }) => revisionIds.get(hour.start) ?? []))
    : NO_ROWS;
  if (basis !== (computedFrom ?? NO_ROWS)) return { basis, changed: true, awaited: listAwaited(inputs) };
  const isComplete = listAwaited(hourly).length === 0 && hourly.some(({ delivered }) => hasHour(delivered));
  return {
    basis: computedFrom ?? (isComplete ? NO_ROWS : undefined),
    changed: false,
    awaited: hourly.filter(({ optional, pendingChanges }) => !optional && hasHour(pendingChanges)),
  };
}

async function loadInputState(ctx: Context, input: LinkedInput, range: Interval): Promise<InputState> {
  const { inputLedger } = ctx;
  const { strategy, isSnapshot } = input;
  // In this order, work that ends in between is seen as a change at the next comparison, and never missed.
  const delivered = isSnapshot ? [] : await strategy.listDeliveredIntervals(inputLedger, range);
  const chunks = await listInputChunks(ctx, input, [range]);
  const pendingChanges = await strategy.listChangingIntervals(inputLedger);
  // A snapshot that retention has dropped still names what its hours were joined with.
  const isExpired = ({ isDropped, snapshotAt }: InputChunk): boolean => isDropped === true && snapshotAt === undefined;
  const current = chunks.filter((chunk) => isWritten(chunk) || chunk.snapshotAt !== undefined);
  const revisions = [...current.flatMap(listRevisions), ...(await listMovedRevisions(ctx, chunks, range))];
  const vanished = isSnapshot ? [] : await listVanishedIntervals(ctx, input.spec, [range], chunks);
  return {
    ...input,
    revisions,
    revisionIds: new Map(),
    expired: union([...chunks.filter(isExpired), ...vanished]),
    pendingChanges,
    delivered,
  };
}

async function listRecentDeliveries(
  { inputLedger }: Context,
  inputs: InputState[],
): Promise<Map<InputState, Delivery[]>> {
  const recent = new Map<InputState, Delivery[]>();
  for (const input of inputs)
    recent.set(input, await inputLedger.listLatest('deliveries', input.spec.datasource, RECENT_DELIVERIES));
  return recent;
}

/**
 * The hour's first delivery since it was last computed, or else the newest of any hour, which brought late rows. A
 * snapshot counts only as the cause of computing an hour again.
 */
function findFirstLandingTime(
  recent: Map<InputState, Delivery[]>,
  hour: Interval,
  computedAt?: number,
): number | undefined {
  const listSince = (isSnapshot: boolean): Delivery[] =>
    [...recent]
      .flatMap(([input, deliveries]) => (input.isSnapshot === isSnapshot ? deliveries : []))
      .filter(({ closedAt = Infinity }) => closedAt > (computedAt ?? 0));
  const own = listSince(false).filter(({ sourcePartition }) => overlap(sourcePartition, hour));
  if (own.length > 0) return getMin(own.map(({ landedAt }) => landedAt));
  const others = [...listSince(false), ...(computedAt === undefined ? [] : listSince(true))];
  return others.length > 0 ? getMax(others.map(({ landedAt }) => landedAt)) : undefined;
}
