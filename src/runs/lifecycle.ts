import { Changes } from '../ledger/changes.ts';
import type { Delivery } from '../model/delivery.ts';
import type { SourceFile } from '../model/file.ts';
import type { Hold } from '../model/hold.ts';
import { getBoundingInterval, hasOverlap, union, type Interval } from '../model/interval.ts';
import { listFileIds, type EndedState, type Publication, type Refusal, type Run } from '../model/run.ts';
import { listSegmentIds, type Segment } from '../model/segment.ts';
import { alignInterval, getBucket } from '../model/time.ts';
import { isCurrentHash } from '../spec/spec.ts';
import type { Context } from './context.ts';

/** Commits a run's end together with what it changed. */
export async function endRun(
  ctx: Context,
  run: Run,
  kind: EndedState['kind'],
  changes = new Changes(),
  note?: string,
): Promise<void> {
  discardTempDatasource(ctx, run);
  await ctx.commit(changes.put('runs', { ...run, state: { kind, at: ctx.clock.now(), note } }));
  ctx.log[kind === 'failed' ? 'warn' : 'info']({ run: run.id, kind: run.kind, note }, `run ${kind}`);
}

export function discardTempDatasource(ctx: Context, { tempDatasource }: Run): void {
  if (tempDatasource && !ctx.table.tempDatasources.includes(tempDatasource.name))
    ctx.table.tempDatasources.push(tempDatasource.name);
}

/** Ends a run, and puts the hold on whatever would make the planner propose it again. */
export async function holdRun(ctx: Context, run: Run, hold: Hold): Promise<void> {
  const { ledger, spec } = ctx;
  const changes = new Changes();
  if (run.kind === 'kill') {
    const superseded = (await ledger.listOpen('superseded', spec.datasource)).filter((record) =>
      hasOverlap([record], run.lockedIntervals),
    );
    changes.putAll(
      'superseded',
      superseded.map((record) => ({ ...record, kept: { at: ctx.clock.now(), message: hold.message } })),
    );
  } else if (run.kind === 'append' || run.lockedIntervals.length === 0) {
    changes.putAll(
      'files',
      (await loadRunFiles(ctx, run)).map((file) => ({ ...file, hold })),
    );
  } else if (!['verify', 'purge', 'erase-rejects'].includes(run.kind)) {
    changes.putAll(
      'chunks',
      (await ledger.listChunks(spec.datasource, run.lockedIntervals)).map((chunk) => ({ ...chunk, hold })),
    );
  }
  await endRun(ctx, run, 'failed', changes, hold.message);
}

/** Ends a run that the data-loss check has refused. Returns what it waits for instead, if it only has to wait. */
export async function refuseRun(ctx: Context, run: Run, refusal: Refusal): Promise<string | undefined> {
  if (refusal.kind === 'wait') return refusal.message;
  if (refusal.kind === 'obsolete') await endRun(ctx, run, 'abandoned', undefined, refusal.reason);
  else await holdRun(ctx, { ...run, lockedIntervals: refusal.intervals }, refusal.hold);
  return undefined;
}

/** Abandons a run whose files or spec have changed since it was planned. Returns whether it did. */
export async function abandonIfOutdated(ctx: Context, run: Run): Promise<boolean> {
  const files = await loadRunFiles(ctx, run);
  const isOutdated =
    !isCurrentHash(ctx.spec, run.specHash) ||
    files.length < listFileIds(run).length ||
    filterChangedFiles(run, files).length > 0;
  if (isOutdated) await endRun(ctx, run, 'abandoned', undefined, 'Its files or its spec changed.');
  return isOutdated;
}

/** Commits a publication together with `changes`. From here on the run's rows are never written again. */
export async function startLoading(
  ctx: Context,
  run: Run,
  publication: Omit<Publication, 'at'>,
  changes = new Changes(),
): Promise<void> {
  const state = { kind: 'loading', publication: { ...publication, at: ctx.clock.now() } } as const;
  await ctx.commit(changes.put('runs', { ...run, state }));
  ctx.requestMetadataRefresh();
  ctx.log.info({ run: run.id, kind: run.kind, segments: publication.written.length }, 'published');
}

/** Ends a run whose publication the Broker serves, and records the replaced segments for `retention.kill`. */
export function completeRun(
  ctx: Context,
  run: Run,
  { replaced = [] }: Publication,
  changes = new Changes(),
): Promise<void> {
  return endRun(ctx, run, 'done', recordSupersededSegments(ctx, run, replaced, changes));
}

/** With `isClosed`, only an erasure deletes them: nothing has shown that the new segments are right. */
export function recordSupersededSegments(
  ctx: Context,
  { id, datasource }: Run,
  segments: Segment[],
  changes: Changes,
  isClosed?: true,
): Changes {
  if (segments.length === 0) return changes;
  const segmentIds = listSegmentIds(segments);
  return changes.put('superseded', {
    id,
    datasource,
    ...getBoundingInterval(segments),
    segmentIds,
    at: ctx.clock.now(),
    isClosed,
  });
}

export function loadRunFiles({ ledger }: Context, run: Run): Promise<SourceFile[]> {
  return ledger.getAll('files', listFileIds(run));
}

/** The files that are no longer as they were when the run was planned. */
export function filterChangedFiles(run: Run, files: SourceFile[]): SourceFile[] {
  const planned = new Map(run.inputs.flatMap((input) => input.files).map((file) => [file.id, file.modifiedAt]));
  return files.filter((file) => file.deletion !== undefined || file.modifiedAt !== planned.get(file.id));
}

export async function updateDeliveries(
  ctx: Context,
  run: Run,
  changes: Changes,
  getUpdate: (delivery: Delivery) => Partial<Delivery>,
): Promise<void> {
  const deliveries = await ctx.ledger.getAll('deliveries', run.deliveries);
  changes.putAll(
    'deliveries',
    deliveries.map((delivery) => ({ ...delivery, ...getUpdate(delivery) })),
  );
}

/** Where a run's tasks put their segments, in whichever datasource they write. */
export function getOutputIntervals({ kind, lockedIntervals, inputs, createdAt }: Run): Interval[] {
  if (kind === 'probe') return [getBucket(createdAt, 'hour')];
  // Staged versions of records keep their times, and a digest has that of its run.
  if (kind === 'verify') return union([getBucket(createdAt, 'hour'), ...lockedIntervals]);
  return kind === 'rejects'
    ? inputs.map(({ sourceInterval }) => alignInterval(sourceInterval, 'day'))
    : lockedIntervals;
}
