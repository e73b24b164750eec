import { z } from 'zod';
import type { Ledger } from '../ledger/ledger.ts';
import { getDeliveryHour, type Delivery } from '../model/delivery.ts';
import { getNominalInterval, type SourceFile } from '../model/file.ts';
import { hasOverlap, isAllTime, union, type Interval } from '../model/interval.ts';
import { isOpen, listFileIds, type Run } from '../model/run.ts';
import { formatTime, SECOND } from '../model/time.ts';
import { deduplicateById, unique } from '../model/util.ts';
import { isDated } from '../sources/list-sources.ts';
import type { Spec } from '../spec/spec.ts';
import { findUnknownReason, readEvidence } from './evidence.ts';
import { readHours, toDeliveryView } from './history.ts';
import { markRunUnknown, runView, toRunView } from './run-views.ts';
import { blockReasonView, cluster, deliveryView, hoursView, time, toBlockReasonView } from './views.ts';

const MAX_LISTED = 500;

export const timelineView = z.object({
  datasource: z.string(),
  cluster,
  hour: time,
  state: z.enum([...hoursView.shape.state.options, 'missing', 'unknown']),
  unknownReason: z.string().optional(),
  slaWithinSeconds: z.number(),
  holds: z.array(blockReasonView),
  waits: z.array(blockReasonView),
  deliveries: z.array(deliveryView).describe(`The newest ${MAX_LISTED}, oldest first. So are the runs.`),
  runs: z.array(runView),
  fileCount: z.int(),
  files: z
    .array(
      z.object({
        key: z.string(),
        bytes: z.int(),
        modifiedAt: time,
        state: z.enum(['held', 'waiting', 'pending', 'loaded', 'deleted']),
      }),
    )
    .describe(`Up to ${MAX_LISTED}, those that are not loaded first.`),
});
export type TimelineView = z.infer<typeof timelineView>;
type FileView = TimelineView['files'][number];

/** All that the ledger has about one hour of a table. */
export async function readTimeline(ledger: Ledger, spec: Spec, hour: Interval, now: number): Promise<TimelineView> {
  const { datasource } = spec;
  const writingRuns = (await ledger.listSpanning('runs', datasource, [hour])).filter(({ lockedIntervals }) =>
    hasOverlap(lockedIntervals, [hour]),
  );
  const writtenIds = new Set(writingRuns.flatMap((run) => run.deliveries));
  // Without a time in the path, a delivery belongs to the hour in which it landed, and to those that have its rows.
  const deliveries = (await ledger.listSpanning('deliveries', datasource, [hour]))
    .filter(
      (delivery) =>
        !isAllTime(delivery.sourcePartition) || getDeliveryHour(delivery) === hour.start || writtenIds.has(delivery.id),
    )
    .slice(-MAX_LISTED);
  const deliveryIds = new Set(deliveries.map(({ id }) => id));
  const runs = deduplicateById([...writingRuns, ...(await listDeliveryRuns(ledger, datasource, deliveries, now))])
    .sort((a, b) => a.createdAt - b.createdAt)
    .slice(-MAX_LISTED);
  const files = await listFiles(ledger, spec, hour, runs, deliveryIds);
  const reasons = ((await ledger.get('tables', datasource))?.blockReasons ?? [])
    .filter(({ intervals, deliveries: ids }) => hasOverlap(intervals, [hour]) || ids.some((id) => deliveryIds.has(id)))
    .map((reason) => toBlockReasonView(reason, datasource));
  const unknownReason = findUnknownReason(await readEvidence(ledger, now), spec);
  const { state, unsettled } = await readHours(ledger, spec, hour);
  const knownState = state === 'waiting' && unsettled.length === 0 ? 'missing' : state;
  const fileStates = timelineView.shape.files.element.shape.state.options;
  return {
    datasource,
    hour: formatTime(hour.start),
    state: unknownReason && state !== 'held' ? 'unknown' : knownState,
    unknownReason,
    slaWithinSeconds: spec.sla.within / SECOND,
    holds: reasons.filter(({ code }) => code),
    waits: reasons.filter(({ code }) => !code),
    deliveries: deliveries.map((delivery) => toDeliveryView(delivery, now, runs.filter(isOpen))),
    runs: runs.map((run) => markRunUnknown(toRunView(run), unknownReason)),
    fileCount: files.length,
    files: files
      .map(toFileView)
      .sort((a, b) => fileStates.indexOf(a.state) - fileStates.indexOf(b.state) || a.key.localeCompare(b.key))
      .slice(0, MAX_LISTED),
  };
}

/** A probe writes no hour, and late rows go to other hours. */
async function listDeliveryRuns(
  ledger: Ledger,
  datasource: string,
  deliveries: Delivery[],
  now: number,
): Promise<Run[]> {
  const ids = new Set(deliveries.map(({ id }) => id));
  const runs: Run[][] = [];
  for (const period of union(deliveries.map(({ readyAt, closedAt = now }) => ({ start: readyAt, end: closedAt + 1 }))))
    runs.push(await ledger.listBetween('runs', datasource, period));
  return runs.flat().filter((run) => run.deliveries.some((id) => ids.has(id)));
}

/** Without a time in the path, one partition has all files, so only those of `runs` and the open ones are read. */
async function listFiles(
  ledger: Ledger,
  spec: Spec,
  hour: Interval,
  runs: Run[],
  deliveryIds: Set<string>,
): Promise<SourceFile[]> {
  const { datasource } = spec;
  const candidates = [
    ...(spec.sources.every(isDated)
      ? await ledger.listFilesNear(datasource, [hour])
      : await ledger.listOpen('files', datasource)),
    ...(await ledger.getAll('files', unique(runs.flatMap(listFileIds)))),
  ];
  return deduplicateById(candidates).filter(
    (file) =>
      deliveryIds.has(file.delivery ?? '') ||
      hasOverlap([getNominalInterval(file), ...(file.rowTimes?.all ?? [])], [hour]),
  );
}

function toFileView(file: SourceFile): FileView {
  const loadState = ({ 'awaiting-readiness': 'waiting', ready: 'pending', loaded: 'loaded' } as const)[
    file.loadState.kind
  ];
  const state = file.deletion ? 'deleted' : file.hold ? 'held' : loadState;
  return { key: file.key, bytes: file.size, modifiedAt: formatTime(file.modifiedAt), state };
}
