// The first step of `adopt`: the ledger records the segments, and which of their hours are to be compared with the files.
import { Changes } from '../../ledger/changes.ts';
import type { ChunkRecord } from '../../model/chunk.ts';
import { addPublished, getPendingIntervals, isReplacement, recordProgress } from '../../model/file.ts';
import { computeHash } from '../../model/hash.ts';
import type { HoldCode } from '../../model/hold.ts';
import { hasOverlap, intersect, overlap, subtract, union, type Interval } from '../../model/interval.ts';
import { isFiner } from '../../model/layout.ts';
import { dropIfComplete, hasForeignRows, listUnadoptedIntervals, type Adoption } from '../../model/origin.ts';
import type { RequestRecord } from '../../model/request.ts';
import { holdsLocks } from '../../model/run.ts';
import { clearVerificationMarks } from '../../model/verification.ts';
import { findDuplicateRisk } from '../../plan/data-loss.ts';
import { compareSegments } from '../../runs/audit.ts';
import type { Context } from '../../runs/context.ts';
import { countRowsByHour, isRolledUpAcross } from '../../runs/stored-hours.ts';
import { getDruidTime, getVerifiedTime } from '../../runs/verified-time.ts';
import { getAllowedInterval, getWritableInterval, type Spec } from '../../spec/spec.ts';
import { listChangedChunks } from '../unexplained-chunks.ts';
import { getEarlierInterval, recordUnmanagedHistory } from '../unmanaged-history.ts';
import { formatCount } from '../../model/util.ts';

export async function startAdoption(ctx: Context, request: RequestRecord): Promise<void> {
  const { spec, table, clock } = ctx;
  const writable = getWritableInterval(spec);
  const range = request.range ?? { start: Math.min(0, writable.start), end: writable.end };
  await ctx.refreshPartitions(intersect([range], [{ start: writable.start, end: clock.now() + spec.watch }]));
  // A new version of a file may repeat the rows of an earlier one, late rows included.
  const changed = (await listChangedChunks(ctx)).map((chunk) => getAllowedInterval(spec, chunk));
  // The files' late rows may be in segments that no audit has seen yet.
  const surrounding = subtract(intersect([getAllowedInterval(spec, range)], [writable]), [range]);
  if (surrounding.length > 0) await ctx.commit((await compareSegments(ctx, surrounding)).changes);

  const { changes, accepted } = await compareSegments(ctx, [range], { accept: 'adopted' });
  const isForced = request.force || undefined;
  for (const { chunk, differsSince, filesListedAt } of accepted.filter(({ unexplained }) => unexplained)) {
    const hasChanged = hasOverlap([chunk], changed) || undefined;
    changes.put(
      'chunks',
      withAdoption(spec, chunk, { modifiedBy: differsSince, seenBy: filesListedAt, hasChanged, isForced }),
    );
  }
  const keptCount = await keepChunks(ctx, changes, range, isForced);
  const history = await adoptHistory(ctx, changes, range);
  if (!request.range) suspendUnconfirmedPolicy(ctx, history);
  clearVerificationMarks(table, [range], 'replaced');
  // Another writer's chunks may have a column under an earlier name.
  if (spec.renames.length > 0) table.renamesHash = undefined;
  const chunkCount = changes.applyTo('chunks', []).length;
  if (accepted.length + keptCount > 0) await ctx.strategy.recordAdoption?.(ctx);
  const reasons = [
    { message: `Recorded ${formatCount(chunkCount, 'chunk')}.` },
    { message: 'They are being compared with their files, newest first.' },
  ];
  await ctx.commit(changes.put('requests', { ...request, state: 'running', files: 0, reasons }));
  if (history.length === 0) return;
  await recordUnmanagedHistory(ctx);
  await ctx.commit(new Changes());
}

function withAdoption(
  spec: Spec,
  chunk: ChunkRecord,
  settings: Omit<Adoption, 'pendingIntervals' | 'differences'>,
): ChunkRecord {
  const pendingIntervals = intersect([chunk], [getWritableInterval(spec)]);
  const earlier = subtract([chunk], pendingIntervals);
  return {
    ...chunk,
    origin: {
      kind: 'adopted',
      at: chunk.origin?.at ?? settings.modifiedBy,
      intervals: union([chunk]),
      intervalsWithoutFiles: earlier,
    },
    adoption: dropIfComplete({ ...settings, pendingIntervals, differences: [] }),
  };
}

/** Gives up the rebuilds that are held for the sake of a chunk's rows, and compares again what differed. */
async function keepChunks(
  ctx: Context,
  changes: Changes,
  range: Interval,
  isForced: true | undefined,
): Promise<number> {
  const { ledger, spec, table, clock } = ctx;
  const locked = (await ledger.listOpen('runs', spec.datasource))
    .filter(holdsLocks)
    .flatMap((run) => run.lockedIntervals);
  const isHeldAs = (code: HoldCode, chunk: ChunkRecord): boolean =>
    table.blockReasons.some(({ hold, intervals }) => hold === code && hasOverlap(intervals, [chunk]));
  const kept: ChunkRecord[] = [];
  const hoursWithoutFiles: Interval[] = [];
  for (const chunk of changes.applyTo('chunks', await ledger.listOpen('chunks', spec.datasource))) {
    if (!overlap(chunk, range)) continue;
    const { adoption, origin, pendingRebuild, hold } = chunk;
    const pendingIntervals = union([
      ...(adoption?.pendingIntervals ?? []),
      ...intersect(listUnadoptedIntervals(chunk), [range]),
    ]);
    const differences = adoption?.differences.filter((difference) => !overlap(difference, range)) ?? [];
    let next: ChunkRecord = {
      ...chunk,
      adoption: adoption && { ...adoption, pendingIntervals, differences, isForced },
    };
    if (isHeldAs('start_in_chunk', chunk) && hasForeignRows(chunk)) {
      const settings = { modifiedBy: getDruidTime(ctx), seenBy: clock.now(), ...adoption, isForced };
      next = withAdoption(spec, { ...chunk, pendingRebuild: undefined, hold: undefined }, settings);
    } else if (
      pendingRebuild &&
      !hasOverlap([chunk], locked) &&
      (['sources_gone', 'adopted_chunk', 'hour_overdue'] as const).some((code) => isHeldAs(code, chunk))
    ) {
      next = { ...next, pendingRebuild: undefined, hold: hold?.code === 'sources_gone' ? undefined : hold };
      hoursWithoutFiles.push(...(origin?.intervalsWithoutFiles ?? []));
      if (hasForeignRows(chunk))
        next = withAdoption(spec, next, { modifiedBy: getDruidTime(ctx), seenBy: clock.now(), isForced });
      else kept.push(chunk);
      if (origin?.kind === 'uncertain') next = { ...next, origin: undefined };
    } else if (!adoption) continue;
    changes.put('chunks', next);
  }
  // The files that only a rebuild could have loaded are given up with it.
  const hasKept = kept.length + hoursWithoutFiles.length > 0;
  for (const file of hasKept ? await ledger.listOpen('files', spec.datasource) : []) {
    const published = intersect(getPendingIntervals(file), [
      ...kept.filter((chunk) => isReplacement(file) || findDuplicateRisk(chunk, file, chunk)),
      // An hour's own files are compared with it, which late rows alone cannot be.
      ...subtract(intersect(hoursWithoutFiles, [getWritableInterval(spec)]), [file.sourcePartition]),
    ]);
    if (file.rowTimes && published.length > 0)
      changes.put('files', recordProgress(file, addPublished(file.rowTimes, published)));
  }
  return changes.applyTo('chunks', []).length;
}

/** Returns the chunks before `startAt`, including those that Sluice wrote before that was moved. */
async function adoptHistory(ctx: Context, changes: Changes, range: Interval): Promise<ChunkRecord[]> {
  const { ledger, spec } = ctx;
  const earlier = intersect([range], [getEarlierInterval(spec)]);
  const stored = earlier.length > 0 ? await ledger.listChunks(spec.datasource, earlier) : [];
  const managedIds = new Set(stored.flatMap(({ id, origin }) => (origin?.kind === 'adopted' ? id : [])));
  const chunks = changes
    .applyTo('chunks', stored)
    .filter(({ id, end, segments }) => end <= spec.startAt && segments.length > 0 && !managedIds.has(id));
  for (const chunk of chunks.filter(({ origin }) => origin?.kind !== 'adopted'))
    changes.put('chunks', { ...chunk, origin: { kind: 'adopted', at: getDruidTime(ctx) } });
  return chunks;
}

/** Without a range, `adopt` may have been meant for a hold. A policy that nobody has confirmed must not destroy history then. */
function suspendUnconfirmedPolicy(ctx: Context, history: ChunkRecord[]): void {
  const { table } = ctx;
  const { tiers, dropAfterMs = Infinity, killAfterMs } = table.lifecyclePolicy;
  const isAffected = history.some(
    ({ end, layout }) =>
      end + dropAfterMs <= getVerifiedTime(ctx) ||
      tiers.some((tier) => end + tier.afterMs <= getVerifiedTime(ctx) && isFiner(layout, tier)),
  );
  if (isAffected && table.confirmedPolicyHash !== computeHash(table.lifecyclePolicy))
    table.lifecyclePolicy = { tiers: [], killAfterMs };
}

/** Rows before `startAt` are not Sluice's to explain, also where their segments reach past it. */
export async function adoptRowsBeforeStart(ctx: Context): Promise<void> {
  const { ledger, spec } = ctx;
  const chunk = (await ledger.listOpen('chunks', spec.datasource)).find(
    ({ start, end }) => start < spec.startAt && end > spec.startAt,
  );
  if (chunk?.hold?.code !== 'unexplained_segments' || chunk.specHashes.length > 0) return;
  if (chunk.origin?.kind === 'adopted' && hasForeignRows(chunk, getWritableInterval(spec))) return;
  const { changes, accepted } = await compareSegments(ctx, [chunk], { accept: 'adopted' });
  const [adopted, other] = accepted.map((region) => region.chunk);
  const rows = adopted && !other ? await countRowsByHour(ctx, adopted) : undefined;
  if (!adopted || !rows || isRolledUpAcross(spec.startAt, adopted, rows)) return;
  if (rows.hours.some(({ end }) => end > spec.startAt)) return;
  const intervals = intersect([adopted], [getEarlierInterval(spec)]);
  if (spec.renames.length > 0) ctx.table.renamesHash = undefined;
  await ctx.commit(
    changes.put('chunks', {
      ...adopted,
      origin: { kind: 'adopted', at: getDruidTime(ctx), intervals, intervalsWithoutFiles: intervals },
    }),
  );
}
