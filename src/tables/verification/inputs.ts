import type { ChunkRecord } from '../../model/chunk.ts';
import { getPublishedIntervals, isAwaitingReadiness, isLoaded, isReady, type SourceFile } from '../../model/file.ts';
import { hasOverlap, overlap } from '../../model/interval.ts';
import { evaluateLoadRules } from '../../model/load-rules.ts';
import { findHold } from '../../model/table.ts';
import { getCoarseness } from '../../model/time.ts';
import { formatCount } from '../../model/util.ts';
import { getUnwrittenIntervals } from '../../plan/view.ts';
import type { Context } from '../../runs/context.ts';
import type { ChunkInputs } from '../../runs/table-strategy.ts';
import { getVerifiedTime } from '../../runs/verified-time.ts';
import { LOAD_TIME } from '../../spec/fields.ts';
import { getExpectedInterval, getWritableInterval, isTimedByLoad, type Spec } from '../../spec/spec.ts';

/** Of a chunk that begins before `startAt`, the hours from then on, if its rows are fine enough to tell them apart. */
export function clipToWritable(spec: Spec, chunk: ChunkRecord): ChunkRecord {
  const { start } = getWritableInterval(spec);
  const canBeClipped = chunk.start < start && getCoarseness(chunk.layout.granularity) <= getCoarseness('hour');
  return canBeClipped ? { ...chunk, start, layout: { ...chunk.layout, chunk: 'hour' } } : chunk;
}

/** The inputs whose rows the chunk should have now, or why they cannot be read. */
export async function findInputs(ctx: Context, stale: ChunkRecord): Promise<ChunkInputs> {
  const { ledger, spec } = ctx;
  const chunk = clipToWritable(spec, (await ledger.get('chunks', stale.id)) ?? stale);
  if (chunk.start < getWritableInterval(spec).start) return { reason: 'It begins before source.startAt.' };
  if (evaluateLoadRules(await ctx.getLoadRules(), chunk, getVerifiedTime(ctx)) !== 'loaded')
    return { reason: "Druid's load rules keep it from the Broker." };
  if (spec.sources.some(({ filter, latest }) => `${filter} ${latest?.deleted} ${latest?.by?.from}`.includes(LOAD_TIME)))
    return { reason: `Which rows it has depends on ${LOAD_TIME}.` };
  const inputs = await ctx.strategy.findChunkInputs(ctx, chunk);
  if ('reason' in inputs) return inputs;
  const files = 'files' in inputs ? inputs.files.filter((file) => !isAwaitingReadiness(file)) : [];

  const pendingWork = await findPendingWork(ctx, chunk, files);
  if (pendingWork) return pendingWork;
  if (!('files' in inputs)) return inputs;

  const published = files.filter((file) => isLoaded(file) || hasOverlap(getPublishedIntervals(file), [chunk]));
  const deleted = published.filter(({ deletion }) => deletion);
  if (deleted[0])
    return {
      reason: `${formatCount(deleted.length, 'file')} that it needs expired or went, such as ${deleted[0].key}.`,
    };
  if (hasOverlap(chunk.origin?.intervalsWithoutFiles ?? [], [chunk]))
    return { reason: 'It was adopted without files.' };
  if (isTimedByLoad(spec) && published.some(({ loadTime }) => loadTime === undefined))
    return { reason: `The ${LOAD_TIME} of its rows is not known.` };
  return { files: published };
}

/** Why the chunk is known not to have the rows of its inputs yet. */
async function findPendingWork(
  { ledger, spec, table }: Context,
  chunk: ChunkRecord,
  files: SourceFile[],
): Promise<ChunkInputs | undefined> {
  const unloaded = files.filter(
    (file) => isReady(file) && !file.deletion && hasOverlap(getUnwrittenIntervals(spec, file), [chunk]),
  );
  const isLocked = (await ledger.listOpen('runs', spec.datasource)).some(
    ({ kind, lockedIntervals }) => kind !== 'verify' && hasOverlap(lockedIntervals, [chunk]),
  );
  const change = (await ledger.listOpen('partitions', spec.datasource)).find(
    (partition) => spec.timeUnit !== 'all' && overlap(getExpectedInterval(spec, partition), chunk),
  )?.pendingChanges;
  if (!chunk.pendingRebuild && unloaded.length === 0 && !isLocked && !change) return undefined;
  const held = unloaded.find(({ hold }) => hold)?.hold ?? findHold(table, chunk);
  if (held) return { reason: `It has work that is held: ${held.message}` };
  // A marker or a schedule may take hours to come.
  return change && change.readyAt === undefined
    ? { reason: change.message }
    : { reason: 'It has work left.', isTransient: true };
}
