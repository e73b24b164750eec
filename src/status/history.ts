import type { ClusterServices } from '../controller/clusters.ts';
import type { Ledger } from '../ledger/ledger.ts';
import type { ChunkRecord } from '../model/chunk.ts';
import { getDeliveryHour, getPhaseDurations, PHASES, type Delivery, type Phase } from '../model/delivery.ts';
import { toBlockReason } from '../model/hold.ts';
import {
  covers,
  formatInterval,
  hasOverlap,
  intersect,
  isAllTime,
  subtract,
  union,
  type Interval,
} from '../model/interval.ts';
import { describeLayout, getLayoutKey, splitIntoChunks } from '../model/layout.ts';
import { listFileIds, type Run } from '../model/run.ts';
import { FAR_FUTURE, formatTime, SECOND } from '../model/time.ts';
import { sum } from '../model/util.ts';
import { listPendingIntervals } from '../plan/coverage.ts';
import { mergeBlockReasons } from '../plan/plan.ts';
import type { Spec } from '../spec/spec.ts';
import { createStrategy } from '../tables/strategy.ts';
import { findUnknownReason, readEvidence } from './evidence.ts';
import { markRunUnknown, toRunView, type RunDetail } from './run-views.ts';
import type { TableStatus } from './status-views.ts';
import {
  formatOptionalTime,
  toBlockReasonView,
  toRequestView,
  type ChunkView,
  type DeliveryView,
  type HoursView,
} from './views.ts';

export async function readHistory(
  ledger: Ledger,
  spec: Spec,
  recent: number,
  now: number,
  unknownReason?: string,
): Promise<Pick<TableStatus, 'chunks' | 'recentRuns' | 'recentDeliveries' | 'timedDeliveries' | 'recentRequests'>> {
  const { datasource } = spec;
  const openRuns = await ledger.listOpen('runs', datasource);
  return {
    chunks: await readChunks(ledger, spec),
    recentRuns: (await ledger.listLatest('runs', datasource, recent)).map((run) =>
      markRunUnknown(toRunView(run), unknownReason),
    ),
    recentDeliveries: (await ledger.listLatest('deliveries', datasource, recent)).map((delivery) =>
      toDeliveryView(delivery, now, openRuns),
    ),
    timedDeliveries: (await ledger.listTimedDeliveries(datasource, recent)).map((delivery) =>
      toDeliveryView(delivery, now, openRuns),
    ),
    recentRequests: (await ledger.listLatest('requests', datasource, recent)).map(toRequestView),
  };
}

async function readChunks(ledger: Ledger, spec: Spec): Promise<ChunkView[]> {
  const { datasource, freshLayout } = spec;
  // A file without a time in its path may have rows anywhere until it is probed, which no map can show.
  const isShown = (interval: Interval): boolean => spec.timeUnit === 'all' || !isAllTime(interval);
  const pendingIntervals = union((await listPendingIntervals(ledger, spec)).filter(isShown));
  const { blockReasons = [], verification: { equal = [], differing = [] } = {} } =
    (await ledger.get('tables', datasource)) ?? {};
  const held = union(blockReasons.flatMap(({ hold, intervals }) => (hold ? intervals.filter(isShown) : [])));
  const stored = await ledger.listBetween('chunks', datasource, { start: -FAR_FUTURE, end: FAR_FUTURE });
  const unwritten = splitIntoChunks(subtract(pendingIntervals, stored), freshLayout).map((hour) => ({
    ...hour,
    layout: freshLayout,
    segments: [],
  }));
  const getChunkState = (chunk: Interval & Partial<ChunkRecord>): ChunkView['state'] => {
    if (chunk.hold) return 'held';
    if (chunk.pendingRebuild) return 'outdated';
    if (chunk.isDropped) return 'dropped';
    return hasOverlap([chunk], pendingIntervals) ? 'incomplete' : 'complete';
  };
  return [...stored, ...unwritten]
    .sort((a, b) => a.start - b.start)
    .map((chunk) => ({
      interval: formatInterval(chunk),
      tier: getLayoutKey(chunk.layout) === getLayoutKey(freshLayout) ? 'fresh' : describeLayout(chunk.layout),
      granularity: chunk.layout.granularity,
      state: getChunkState(chunk),
      held: hasOverlap([chunk], held) || undefined,
      verified: hasOverlap([chunk], differing) ? 'differs' : covers(equal, [chunk]) ? 'equal' : undefined,
      segments: chunk.segments.length,
      bytes: sum(chunk.segments.map((segment) => segment.bytes)),
    }));
}

function getCurrentPhase(deliveryId: string, openRuns: Run[]): Phase {
  const states = openRuns.flatMap(({ deliveries, state }) => (deliveries.includes(deliveryId) ? state.kind : []));
  if (states.includes('running')) return 'run';
  return states.includes('loading') ? 'load' : 'queue';
}

/** `openRuns` tell a delivery whose task is running from one that waits for its next. */
export function toDeliveryView(delivery: Delivery, now: number, openRuns: Run[]): DeliveryView {
  const { id, priorityClass, files, bytes, landedAt, publishedAt, closedAt, sla } = delivery;
  const queryableAt = publishedAt === undefined ? undefined : closedAt;
  const currentPhase = closedAt === undefined ? getCurrentPhase(id, openRuns) : undefined;
  const durations = getPhaseDurations(delivery);
  if (currentPhase) durations[currentPhase] += Math.max(0, now - landedAt - sum(Object.values(durations)));
  return {
    ...{ id, hour: formatTime(getDeliveryHour(delivery)), lane: priorityClass, files, bytes, sla, currentPhase },
    landedAt: formatTime(landedAt),
    queryableAt: formatOptionalTime(queryableAt),
    seconds: queryableAt === undefined ? undefined : (queryableAt - landedAt) / SECOND,
    phases: Object.fromEntries(PHASES.map((phase) => [phase, durations[phase] / SECOND])),
  };
}

/** `spec` is undefined for a table that no longer has one. */
export async function readRun(
  { ledger, config, clock }: ClusterServices,
  run: Run,
  spec: Spec | undefined,
): Promise<RunDetail> {
  const ids = run.attempts.map(({ taskId }) => taskId);
  const payloads = new Map(
    (await ledger.getAll('payloads', ids)).map((payload) => [payload.id, payload.redactedBody ?? payload.body]),
  );
  const files = run.state.kind === 'failed' ? await ledger.getAll('files', listFileIds(run)) : [];
  const holds = files.flatMap(({ hold, deletion, sourcePartition }) =>
    hold && !deletion ? toBlockReason(hold, [sourcePartition]) : [],
  );
  const unknownReason = spec
    ? findUnknownReason(await readEvidence(ledger, clock.now()), spec)
    : 'Its table has no valid spec.';
  return {
    ...markRunUnknown(toRunView(run), unknownReason),
    datasource: run.datasource,
    holds: mergeBlockReasons(holds).map((hold) => toBlockReasonView(hold, run.datasource)),
    objects: run.inputs.flatMap(({ files }) => files.map(({ key, size }) => ({ key, bytes: size }))),
    tasks: ids.map((taskId) => {
      const body = payloads.get(taskId);
      const url = `${config.druid.console ?? config.druid.url}/unified-console.html#tasks/task_id=${encodeURIComponent(taskId)}`;
      return { id: taskId, url, ...(typeof body?.query === 'string' ? { sql: body.query } : { spec: body }) };
    }),
  };
}

export async function readHours(ledger: Ledger, spec: Spec, range: Interval): Promise<HoursView> {
  // Files first: one that is loaded in between must be in at least one of the two lists.
  const delivered = await createStrategy(spec).listDeliveredIntervals(ledger, range);
  const pendingIntervals = intersect(await listPendingIntervals(ledger, spec), [range]);
  const missing = subtract([range], [...delivered, ...pendingIntervals]);
  const blockReasons = (await ledger.get('tables', spec.datasource))?.blockReasons ?? [];
  const holds = blockReasons.filter(({ hold, intervals }) => hold && hasOverlap(intervals, pendingIntervals));
  return {
    state: holds.length > 0 ? 'held' : missing.length + pendingIntervals.length > 0 ? 'waiting' : 'queryable',
    missing: missing.map(formatInterval),
    unsettled: pendingIntervals.map(formatInterval),
    holds: holds.map((hold) => toBlockReasonView(hold, spec.datasource)),
  };
}
