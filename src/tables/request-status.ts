import { Changes } from '../ledger/changes.ts';
import type { Delivery } from '../model/delivery.ts';
import { formatFix, isDiscrepancy, isFailure, stopsTable, type BlockReason } from '../model/hold.ts';
import { getBoundingInterval, hasOverlap, overlap, union, type Interval } from '../model/interval.ts';
import { hasAnswer, type RequestRecord } from '../model/request.ts';
import type { Proposal } from '../model/run.ts';
import { alignInterval, DAY } from '../model/time.ts';
import { isEqual, sum, unique } from '../model/util.ts';
import { compareSegments } from '../runs/audit.ts';
import type { Context } from '../runs/context.ts';
import { countServedRows } from '../runs/row-count.ts';

/** A held trigger goes on if its hold is cleared within this time. */
const HELD_REQUEST_TTL_MS = 7 * DAY;
const MAX_REASONS = 20;

/** The rows served in a range; undefined if its segments turn out to differ from the ledger's. */
type RowCounter = (range: Interval) => Promise<number | undefined>;

/** Brings the state of triggers and rebuilds up to date. `active` is the work that runs, or that nothing holds. */
export async function updateRequests(
  ctx: Context,
  requests: RequestRecord[],
  blockReasons: BlockReason[],
  active: Proposal[],
): Promise<void> {
  const changes = new Changes();
  // Requests for the same hours share one query on the Broker.
  const rowCounts = new Map<string, Promise<number | undefined>>();
  const countRows: RowCounter = (range) => {
    const counted = alignInterval(range, ctx.spec.timeUnit);
    return rowCounts.getOrInsertComputed(`${counted.start}/${counted.end}`, () => auditAndCount(ctx, counted));
  };
  for (const request of requests) {
    const next =
      request.range && request.listedAt !== undefined
        ? await updateRequest(ctx, request, request.range, blockReasons, active, countRows)
        : request;
    if (!isEqual(next, request)) changes.put('requests', next);
  }
  await ctx.commit(changes);
}

/** Someone may have removed segments since the daily audit, and an answer must not call their rows queryable. */
async function auditAndCount(ctx: Context, range: Interval): Promise<number | undefined> {
  const { changes } = await compareSegments(ctx, [range]);
  await ctx.commit(changes);
  return changes.isEmpty ? countServedRows(ctx, range) : undefined;
}

async function updateRequest(
  ctx: Context,
  request: RequestRecord,
  range: Interval,
  blockReasons: BlockReason[],
  active: Proposal[],
  countRows: RowCounter,
): Promise<RequestRecord> {
  const { ledger } = ctx;
  const { datasource, listedAt = 0 } = request;
  // Files that waited under a hold become ready only when it clears.
  const wasHeld = hasAnswer(request);
  const trackedIds = new Set(request.deliveries);
  // A later rewrite counts too: it may have replaced files that the request covers.
  const isCovered = ({ id, landedAt, readyAt, firstSeenAt = readyAt, isRewrite }: Delivery): boolean =>
    Math.min(landedAt, firstSeenAt) <= listedAt || isRewrite === true || wasHeld || trackedIds.has(id);
  const covered = (await ledger.listOpen('deliveries', datasource)).filter(
    (delivery) => overlap(delivery.sourcePartition, range) && isCovered(delivery),
  );
  const deliveries = new Set(covered.map(({ id }) => id));
  const partitions = (await ledger.listOpen('partitions', datasource)).filter((partition) => overlap(partition, range));
  // A trigger has released the files that it found. Those that a rebuild found may still wait to become ready.
  const unready = partitions.filter(
    ({ pendingChanges }) =>
      request.operation === 'rebuild' && (pendingChanges?.waitingFiles?.firstSeenAt ?? Infinity) <= listedAt,
  );
  const pendingIntervals = [
    ...unready,
    ...partitions.filter(({ pendingChanges }) => pendingChanges?.isRewrite),
    ...(await ledger.listOpen('chunks', datasource)).filter(
      (chunk) => chunk.pendingRebuild ?? isDiscrepancy(chunk.hold),
    ),
    ...(await ledger.listOpen('runs', datasource))
      .filter((run) => run.kind === 'rebuild')
      .flatMap((run) => run.lockedIntervals),
  ].filter((interval) => overlap(interval, range));
  const tracked = { ...request, deliveries: unique([...request.deliveries, ...deliveries]) };
  if (deliveries.size + pendingIntervals.length === 0 && !ctx.table.hold) {
    const rowCount = await countRows(range);
    return rowCount === undefined ? { ...tracked, state: 'running' } : completeRequest(ctx, tracked, range, rowCount);
  }

  const isRelevant = (intervals: Interval[], ids: string[]): boolean =>
    ids.some((id) => deliveries.has(id)) || hasOverlap(intervals, pendingIntervals);
  // The wait of a backfill's older files names no deliveries, which may be thousands.
  const coveredIntervals = union(covered.map(({ sourcePartition }) => sourcePartition));
  // Only the producer or an operator ends the wait for a marker or trigger, so the caller gets an answer.
  const signalWaits = new Set(
    unready.flatMap(({ pendingChanges }) => (pendingChanges?.readyAt === undefined ? pendingChanges?.message : [])),
  );
  const relevant = blockReasons
    .filter(
      ({ hold, intervals, deliveries: ids }) =>
        stopsTable(hold) ||
        (hold && hold === ctx.table.hold?.code) ||
        isRelevant(intervals, ids) ||
        (!hold && ids.length === 0 && hasOverlap(intervals, coveredIntervals)),
    )
    .map((reason): BlockReason =>
      !reason.hold && signalWaits.has(reason.message) ? { ...reason, hold: 'not_ready' } : reason,
    );
  const holds = relevant.flatMap(({ hold }) => hold ?? []);
  const goesOn = holds.length === 0 || active.some((work) => isRelevant(work.lockedIntervals, work.deliveries));
  const now = ctx.clock.now();
  return {
    ...tracked,
    state: goesOn ? 'running' : holds.some(isFailure) ? 'failed' : 'held',
    reasons: relevant.slice(0, MAX_REASONS).map(({ hold, message, planHash, intervals }) => ({
      code: hold,
      message,
      fix: hold && formatFix(hold, datasource, getBoundingInterval(intervals), planHash),
    })),
    closedAt: !goesOn && now - request.createdAt > HELD_REQUEST_TTL_MS ? now : undefined,
  };
}

async function completeRequest(
  { ledger, strategy, clock }: Context,
  request: RequestRecord,
  range: Interval,
  rows: number,
): Promise<RequestRecord> {
  const { datasource } = request;
  const { fileCount, rowIntervals, emptyReason } = await strategy.summarizeRange(ledger, range);
  const byRun = Object.values(
    Object.assign(
      {},
      ...(await ledger.getAll('deliveries', request.deliveries)).map((delivery) => delivery.rowsRead),
    ) as Record<string, number | null>,
  );

  // Its files' rows may all lie in other hours, and a day's rows are counted at its start.
  const chunks = await ledger.listChunks(datasource, rowIntervals);
  const hasRows = chunks.some(({ segments }) => segments.length > 0) || (request.operation === 'rebuild' && rows > 0);
  return {
    ...request,
    state: hasRows ? 'queryable' : 'empty',
    closedAt: clock.now(),
    files: fileCount,
    rows,
    rowsRead: byRun.includes(null) ? null : sum(byRun.map(Number)),
    reasons: hasRows ? [] : [{ message: emptyReason }],
  };
}
