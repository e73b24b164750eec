// The second step of `adopt`: compares the recorded hours with their files, a day at a time and newest first.
import { Changes } from '../../ledger/changes.ts';
import type { ChunkRecord } from '../../model/chunk.ts';
import { addPublished, isLoaded, markLoaded, recordProgress, type SourceFile } from '../../model/file.ts';
import { formatFix, isDiscrepancy, type Hold } from '../../model/hold.ts';
import {
  ALL_TIME,
  describeIntervals,
  hasOverlap,
  overlap,
  subtract,
  union,
  type Interval,
} from '../../model/interval.ts';
import { getLayoutKey } from '../../model/layout.ts';
import { dropIfComplete, type AdoptionDifference } from '../../model/origin.ts';
import type { RequestRecord } from '../../model/request.ts';
import { isOpen, listFileIds, type Run } from '../../model/run.ts';
import { getBucket } from '../../model/time.ts';
import { deduplicateById, formatCount, isEqual } from '../../model/util.ts';
import type { ChunkResult } from '../../model/verification.ts';
import type { Context } from '../../runs/context.ts';
import { createRun } from '../../runs/launch.ts';
import { inspectFiles } from '../inspections.ts';
import { buildVerifyWork } from '../verification/plan.ts';
import { endIfNoEngine, findStopReason } from '../verification/requests.ts';
import { listUnits, type AdoptedChunk, type Unit } from './units.ts';

const MAX_REASONS = 20;

function isPending(chunk: ChunkRecord): chunk is AdoptedChunk {
  const isHeld = isDiscrepancy(chunk.hold) || chunk.hold?.code === 'start_in_chunk';
  return !!chunk.adoption?.pendingIntervals.length && !isHeld && !chunk.pendingRebuild?.requested;
}

export async function advanceAdoption(ctx: Context): Promise<void> {
  const { ledger, spec } = ctx;
  const listPending = async (): Promise<AdoptedChunk[]> =>
    (await ledger.listOpen('chunks', spec.datasource)).filter(isPending).toReversed();
  let isComparing = false;
  for (const [runId, chunks] of Map.groupBy(await listPending(), ({ adoption }) => adoption.runId)) {
    const run = runId === undefined ? undefined : await ledger.get('runs', runId);
    if (run && isOpen(run)) {
      isComparing = true;
      await endIfNoEngine(ctx, run);
    } else if (runId !== undefined) for (const chunk of chunks) await decideChunk(ctx, chunk, run);
  }
  const days = Map.groupBy(await listPending(), ({ start }) => getBucket(start, 'day').start);
  for (const chunks of days.values()) {
    const waiting = chunks.filter(({ adoption }) => !adoption.runId && (adoption.isForced ?? !isComparing));
    const compared = new Map<ChunkRecord, Unit[]>();
    for (const chunk of waiting) compared.set(...(await decideChunk(ctx, chunk)));
    isComparing ||= await startComparison(ctx, compared);
  }
  await answerRequests(ctx);
}

/** Records what `run` found, and what needs no comparison. Returns the chunk with the units that still need one. */
async function decideChunk(ctx: Context, chunk: AdoptedChunk, run?: Run): Promise<[ChunkRecord, Unit[]]> {
  const { adoption } = chunk;
  const units = (await listUnits(ctx, chunk, new Set(run && listFileIds(run)))) ?? [];
  if (!Array.isArray(units)) {
    await ctx.commit(new Changes().put('chunks', { ...chunk, hold: units }));
    return [chunk, []];
  }
  const results = listResults(run, units);
  const findResult = (unit: Unit): ChunkResult | undefined => results.find(({ start }) => start === unit.start);
  const comparable = units.filter(({ kind }) => kind === 'comparable');
  const equal = comparable.filter((unit) => findResult(unit)?.result === 'equal');
  const isGone = (unit: Unit): boolean =>
    unit.kind === 'gone' ||
    (unit.kind === 'comparable' && !unit.hasOwnFile && (adoption.isForced ?? hasOtherRows(unit, findResult(unit))));
  const others = comparable.filter((unit) => !equal.includes(unit) && !isGone(unit));
  const differences = adoption.isForced
    ? []
    : others.flatMap((unit) => describeDifference(unit, findResult(unit)) ?? []);
  const gone = units.filter(isGone);
  const unproven = [...gone, ...(adoption.isForced ? others : [])];
  const empty = units.filter(({ kind }) => kind === 'empty');

  const pendingIntervals = subtract(adoption.pendingIntervals, [...equal, ...unproven, ...empty, ...differences]);
  const { origin } = chunk;
  const until = (adoption.hasChanged && origin?.at) || adoption.modifiedBy;
  const decided: ChunkRecord = {
    ...chunk,
    origin: origin && {
      ...origin,
      intervals: subtract(origin.intervals ?? [chunk], empty),
      intervalsWithoutFiles: union([
        ...(origin.intervalsWithoutFiles ?? []),
        ...gone.filter(({ hasOwnFile }) => !hasOwnFile),
      ]),
      unproven: [...(origin.unproven ?? []), ...union(unproven).map((interval) => ({ ...interval, until }))],
    },
    adoption: dropIfComplete({
      ...adoption,
      pendingIntervals,
      differences: [...adoption.differences, ...differences],
      runId: undefined,
    }),
  };
  if (adoption.runId ?? !isEqual(pendingIntervals, adoption.pendingIntervals))
    await recordAdoptedFiles(ctx, new Changes().put('chunks', decided), [...equal, ...unproven]);
  return [decided, others.filter((unit) => subtract([unit], pendingIntervals).length === 0)];
}

/** Whether an hour without files of its own may have more than the late rows of others. */
function hasOtherRows({ obstacle }: Unit, result: ChunkResult | undefined): boolean {
  if (!result) return obstacle !== undefined;
  return result.result === 'unchecked' || (result.tableRowCount ?? 0) > (result.rowCount ?? Infinity);
}

/** None for a run that was abandoned, or that did not read all the files that the units have now. */
function listResults(run: Run | undefined, units: Unit[]): ChunkResult[] {
  if (run?.kind !== 'verify') return [];
  const { state, chunks, results = [] } = run;
  const reason =
    state.kind === 'failed'
      ? (state.note ?? 'its task failed')
      : run.stop === 'cancelled' && 'the comparison was cancelled';
  if (reason) return chunks.map(({ start, end }) => ({ start, end, result: 'unchecked', reason }));
  const readIds = new Set(listFileIds(run));
  return results.filter((result) =>
    units.some((unit) => unit.start === result.start && unit.files.every(({ id }) => readIds.has(id))),
  );
}

function describeDifference(
  { start, end, obstacle }: Unit,
  result: ChunkResult | undefined,
): AdoptionDifference | undefined {
  const subject = describeIntervals([{ start, end }]).replace(/^t/, 'T');
  if (!result?.differences) {
    const reason = obstacle ?? result?.reason;
    return reason === undefined
      ? undefined
      : { start, end, message: `${subject} cannot be compared with its files: ${reason}` };
  }
  const { rowCount = 0, tableRowCount = 0, differences } = result;
  const detail =
    rowCount === tableRowCount
      ? `, but they differ in ${differences.map(({ name }) => (name === 'digest' ? 'their values' : name)).join(', ')}`
      : '';
  return {
    start,
    end,
    message: `${subject} has ${formatCount(tableRowCount, 'row')} in the table and ${rowCount.toLocaleString('en-US')} in its files${detail}.`,
  };
}

/** Commits `changes`, and that the units have the rows of their files. */
async function recordAdoptedFiles(ctx: Context, changes: Changes, units: Unit[]): Promise<void> {
  const { ledger, spec } = ctx;
  const files = new Map<string, SourceFile>();
  for (const unit of units) {
    for (const file of unit.files.map((listed) => files.get(listed.id) ?? listed)) {
      // A loaded file may have been skipped here as expired.
      if (isLoaded(file) && !hasOverlap(file.rowTimes?.skipped ?? [], [unit])) continue;
      if (file.rowTimes) files.set(file.id, recordProgress(file, addPublished(file.rowTimes, [unit])));
      else if (overlap(file.sourcePartition, unit)) files.set(file.id, markLoaded(file));
    }
  }
  const loaded = [...files.values()].filter(isLoaded);
  changes.putAll('files', files.values()).putAll(
    'files',
    loaded.map((file) => ({ ...file, hold: undefined })),
  );
  for (const request of loaded.length > 0 ? await ledger.listOpen('requests', spec.datasource) : [])
    if (isRunningAdoption(request))
      changes.put('requests', { ...request, files: (request.files ?? 0) + loaded.length });
  await ctx.commit(changes);
}

/** Returns whether there was anything to compare. */
async function startComparison(ctx: Context, unitsByChunk: Map<ChunkRecord, Unit[]>): Promise<boolean> {
  const [first] = [...unitsByChunk.values()].flat();
  if (!first) return false;
  // A digest tells only hours apart.
  const isCompatible = (unit: Unit): boolean =>
    unit === first || (unit.layout.chunk === 'hour' && getLayoutKey(unit.layout) === getLayoutKey(first.layout));
  const chunks = [...unitsByChunk].filter(([, units]) => units.some(isCompatible));
  const units = chunks.flatMap(([, some]) => some.filter(isCompatible));
  const inspected = await inspectFiles(ctx, deduplicateById(units.flatMap((unit) => unit.files)));
  if (!inspected) return true;
  const files = [...inspected.values()];
  const unreadable = files.filter(({ inspection }) => !inspection);
  if (unreadable.length > 0) {
    await ctx.commit(
      new Changes().putAll(
        'files',
        unreadable.filter(({ hold }) => hold),
      ),
    );
    await ctx.refreshFiles(unreadable);
    return true;
  }
  const work = await buildVerifyWork(
    ctx,
    first.layout,
    units.map(({ start, end }) => ({ start, end })),
    files,
  );
  const run: Run = {
    ...createRun(ctx, { ...work, priorityClass: 'backfill', floorsStoredTimes: true }),
    state: { kind: 'querying' },
  };
  const marked = chunks.map(([chunk]) => ({
    ...chunk,
    adoption: chunk.adoption && { ...chunk.adoption, runId: run.id },
  }));
  await ctx.commit(new Changes().put('runs', run).putAll('chunks', marked));
  return true;
}

function isRunningAdoption({ operation, state }: RequestRecord): boolean {
  return operation === 'adopt' && state === 'running';
}

function listAdoptionHolds({ adoption, hold, start, end }: ChunkRecord): (Hold & Interval)[] {
  if (hold?.code === 'start_in_chunk') return [{ ...hold, start, end }];
  return adoption?.differences.map((difference) => ({ ...difference, code: 'files_differ' })) ?? [];
}

async function answerRequests(ctx: Context): Promise<void> {
  const { ledger, spec, clock, log } = ctx;
  for (const request of (await ledger.listOpen('requests', spec.datasource)).filter(isRunningAdoption)) {
    const { range = ALL_TIME, files = 0, operation, by } = request;
    const chunks = (await ledger.listOpen('chunks', spec.datasource)).filter((chunk) => overlap(chunk, range));
    if (chunks.some(isPending)) {
      const stopped = findStopReason(ctx, request);
      if (stopped) await ctx.commit(new Changes().put('requests', stopped));
      continue;
    }
    const holds = chunks.flatMap(listAdoptionHolds).filter((hold) => overlap(hold, range));
    const message = `${request.reasons[0]?.message} Accepted ${formatCount(files, 'file')} as loaded.`;
    const reasons = holds
      .slice(0, MAX_REASONS)
      .map((hold) => ({ code: hold.code, message: hold.message, fix: formatFix(hold.code, spec.datasource, hold) }));
    const state = holds.length > 0 ? 'held' : 'done';
    await ctx.commit(
      new Changes().put('requests', { ...request, state, closedAt: clock.now(), reasons: [{ message }, ...reasons] }),
    );
    log.info({ operation, by }, message);
  }
}
