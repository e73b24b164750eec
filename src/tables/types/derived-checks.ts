// The data-loss check of a derived table.
import { isWritten, type ChunkRecord, type InputLayout } from '../../model/chunk.ts';
import { isDiscrepancy } from '../../model/hold.ts';
import {
  describeIntervals,
  hasOverlap,
  includes,
  intersect,
  overlap,
  union,
  type Interval,
} from '../../model/interval.ts';
import { describeLayout, isFiner } from '../../model/layout.ts';
import { hasForeignRows } from '../../model/origin.ts';
import { getStatement, type RebuildWork, type Run, type Verdict } from '../../model/run.ts';
import type { Segment } from '../../model/segment.ts';
import { renameLayout } from '../../model/spec-version.ts';
import { formatTime } from '../../model/time.ts';
import { appliesLifecyclePolicy } from '../../plan/data-loss.ts';
import type { Context } from '../../runs/context.ts';
import { listInputTables, type InputTable, type Spec } from '../../spec/spec.ts';
import { listInputChunks, listVanishedIntervals } from './input-chunks.ts';
import { findFirstComputedHour, hasRowsMovedToStart, isRolledUp, splitByRollup } from './rolled-up-inputs.ts';

/** A chunk is computed again only from inputs that still have the rows, and the detail, that it came from. */
export async function checkInputTables(ctx: Context, run: Run<RebuildWork>): Promise<Verdict> {
  const intervals = getStatement(run)?.intervals ?? [];
  const ownChunks = await ctx.ledger.listChunks(run.datasource, run.lockedIntervals);
  const isForced = ownChunks.every(({ pendingRebuild }) => pendingRebuild?.requested === 'force');
  const inputLayouts: InputLayout[] = [];
  for (const inputTable of listInputTables(ctx.spec)) {
    const input = inputTable.spec;
    const lifecycleRun = (await ctx.inputLedger.listOpen('runs', input.datasource)).find(
      (other) =>
        appliesLifecyclePolicy(other, input.freshLayout) &&
        other.state.kind !== 'queued' &&
        (inputTable.isSnapshot || hasOverlap(other.lockedIntervals, intervals)),
    );
    if (lifecycleRun)
      return { kind: 'wait', message: `Waits for the ${lifecycleRun.kind} ${lifecycleRun.id} of ${input.datasource}.` };
    const chunks = (await listInputChunks(ctx, inputTable, intervals)).map((chunk) => ({
      ...chunk,
      layout: chunk.coarsestLayout ?? chunk.layout,
    }));
    if (!isForced && chunks.some(({ hold }) => isDiscrepancy(hold))) {
      const message = `Waits for ${input.datasource}, whose segments differ from the ledger's.`;
      // Its task may have found no rows for that very reason.
      return run.state.kind === 'dropping' ? { kind: 'obsolete', reason: message } : { kind: 'wait', message };
    }
    const loss = isForced
      ? await findDuplicatedRows(ctx, input, chunks, intervals)
      : await findInputLoss(ctx, inputTable, chunks, intervals);
    if (loss) {
      const message = `It must be computed again, but ${input.datasource} ${loss.description}.`;
      return {
        kind: 'held',
        hold: { code: 'sources_gone', message },
        intervals: intersect(loss.chunks, run.lockedIntervals),
      };
    }
    inputLayouts.push(
      // A snapshot is kept from retention while it is read, and its chunk lies before the hours that it is in force.
      ...chunks.map(({ datasource, start, end, layout, snapshotAt = start }) => ({
        datasource,
        start: Math.min(start, snapshotAt),
        end,
        layout,
      })),
    );
  }
  return { kind: 'safe', clearance: { lossReason: 'inputs_changed', inputLayouts } };
}

export async function findInputLoss(
  ctx: Context,
  { spec: input, isSnapshot }: InputTable,
  chunks: ChunkRecord[],
  intervals: Interval[],
): Promise<{ chunks: Interval[]; description: string } | undefined> {
  const { druid, ledger, spec } = ctx;
  const vanished = isSnapshot ? [] : await listVanishedIntervals(ctx, input, intervals, chunks);
  if (vanished.length > 0)
    return { chunks: vanished, description: `no longer has the rows of ${describeIntervals(vanished)}` };
  if (chunks.length === 0) return undefined;
  const used = await druid.listUsedSegments(
    input.datasource,
    union([...chunks, ...chunks.flatMap(({ segments }) => segments)]),
  );
  // The ledger may not have recorded a newer version yet.
  const isMissing = (segment: Segment): boolean =>
    !used.some((other) => other.id === segment.id || (overlap(other, segment) && other.version > segment.version));
  const emptied = chunks.filter(
    (chunk) => chunk.isDropped ?? (!chunk.pendingRebuild && chunk.segments.some(isMissing)),
  );
  if (emptied.length > 0)
    return { chunks: emptied, description: `no longer has the rows of ${describeIntervals(emptied)}` };
  // A day's rows move into its first hour, so one affected hour holds all that share the input's rollup period.
  const periods = isSnapshot ? [] : chunks.flatMap((chunk) => splitByRollup(chunk, intervals));
  const derived = await ledger.listChunks(spec.datasource, periods);
  const coarsened: ChunkRecord[] = [];
  for (const period of periods) {
    const isUnreachable = hasRowsMovedToStart(period) && (await findFirstComputedHour(ctx, period)) !== period.start;
    if (isUnreachable || derived.some((one) => hasLostDetail(input, period, one))) coarsened.push(period);
  }
  const [first] = coarsened;
  return (
    first && {
      chunks: coarsened,
      description: `now has only ${describeLayout(first.layout)} for ${describeIntervals(coarsened)}`,
    }
  );
}

/** The first hour of a rolled-up input chunk gets the rows of all its hours, so those must be given up too. */
async function findDuplicatedRows(
  { ledger, spec }: Context,
  input: Spec,
  chunks: ChunkRecord[],
  intervals: Interval[],
): Promise<{ chunks: ChunkRecord[]; description: string } | undefined> {
  const rolledUp = chunks
    .flatMap((chunk) => splitByRollup(chunk, intervals))
    .filter((chunk) => isRolledUp(chunk) && intervals.some((interval) => includes(interval, chunk.start)));
  const others = (await ledger.listChunks(spec.datasource, rolledUp)).filter(
    ({ pendingRebuild }) => pendingRebuild?.requested !== 'force',
  );
  const chunk = rolledUp.find((candidate) => others.some((other) => hasLostDetail(input, candidate, other)));
  if (!chunk) return undefined;
  const range = `--from ${formatTime(chunk.start)} --to ${formatTime(chunk.end)}`;
  return {
    chunks: [chunk],
    description: `has moved the rows of later hours into it, which would count twice. Include them: sluice rebuild ${spec.datasource} ${range} --force`,
  };
}

/** Whether an input's chunk has lost detail since a derived chunk was computed from it. */
function hasLostDetail(input: Spec, inputChunk: ChunkRecord, derived: ChunkRecord): boolean {
  // A first hour that was computed without rows has not read those that have moved there since.
  const isStaleStart =
    isRolledUp(inputChunk) && includes(derived, inputChunk.start) && isWritten(derived) && !derived.pendingRebuild;
  const isAffected = derived.segments.length > 0 || isDiscrepancy(derived.hold) || isStaleStart;
  if (!isAffected || !overlap(inputChunk, derived)) return false;
  // The ledger does not know the granularity of a chunk that it did not write. One of a tier's size has likely aged.
  if (!derived.inputLayouts && hasForeignRows(inputChunk) && inputChunk.layout.chunk !== input.freshLayout.chunk)
    return true;
  const recorded = derived.inputLayouts?.filter(
    (one) => one.datasource === input.datasource && overlap(one, inputChunk),
  );
  const layouts = recorded?.map(({ layout }) => renameLayout(layout, input.renames)) ?? [input.freshLayout];
  return layouts.some((layout) => isFiner({ ...layout, chunk: inputChunk.layout.chunk }, inputChunk.layout));
}
