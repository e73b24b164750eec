// A partitioned table that another writer appends to. Each chunk is replaced by its files' rows once it is old enough.
import type { ChunkRecord } from '../../model/chunk.ts';
import { getPublishedIntervals, isAwaitingReadiness, isLoaded, type SourceFile } from '../../model/file.ts';
import { hasOverlap, includes, overlap, union, type Interval } from '../../model/interval.ts';
import { hasForeignRows } from '../../model/origin.ts';
import { holdsLocks } from '../../model/run.ts';
import { addNotice, incrementCounter, removeNotices } from '../../model/table.ts';
import { formatDuration, SECOND } from '../../model/time.ts';
import { formatCount, getMin, sum } from '../../model/util.ts';
import { planAppends } from '../../plan/appends.ts';
import type { PlanBuilder } from '../../plan/plan-builder.ts';
import { planTable } from '../../plan/plan.ts';
import { checkFilesExist, checkFilesProbed, type RebuildBlock } from '../../plan/rebuild-checks.ts';
import { planRebuilds, type RebuildRules } from '../../plan/rebuilds.ts';
import {
  checkHoursDelivered,
  checkShrink,
  filterUncountedFiles,
  findSegmentMismatch,
  listProbedCounts,
  sumCountsIn,
  type HourCounts,
} from '../../plan/stream-checks.ts';
import { extendView, type TableView } from '../../plan/view.ts';
import { isSameSegment } from '../../runs/broker.ts';
import type { Context } from '../../runs/context.ts';
import { countServedRowsByHour } from '../../runs/row-count.ts';
import type { TableStrategy } from '../../runs/table-strategy.ts';
import { getVerifiedTime } from '../../runs/verified-time.ts';
import type { Spec } from '../../spec/spec.ts';
import { BATCH_LOCK_PRIORITY, getReplaceTime } from '../../spec/stream.ts';
import { createPartitionedStrategy, createRebuildRules, loadRelatedFiles, mayHaveRowsIn } from './partitioned.ts';

const LOCK_POLL_MS = 5 * SECOND;
const REVOCATION_CHECK_MS = 10 * SECOND;
const IN_USE = "Waits for the stream's task, which has a lock or unpublished rows there.";

/** What Druid says of the chunks that are old enough to be replaced. */
interface StreamState {
  mismatch?: string;
  inUse: Interval[];
  served: HourCounts;
}

export function createStreamedStrategy(spec: Spec, replaceAfter: number): TableStrategy {
  const partitioned = createPartitionedStrategy(spec);
  const tooYoung = `It keeps the stream's rows until stream.replaceAfter (${formatDuration(replaceAfter)}) has passed.`;
  return {
    ...partitioned,
    async planRuns(ctx, stored) {
      const pending = stored.chunks.filter(({ pendingRebuild }) => pendingRebuild);
      const due = pending.filter((chunk) => getReplaceTime(spec, chunk) <= stored.verifiedTime);
      const view = extendView(stored, { files: await loadRelatedFiles(ctx.ledger, spec, due) });
      const state = await readStreamState(ctx, view, due);
      const plan = planTable(view, (builder) => {
        planRebuilds(builder, createReplacementRules(builder, state, tooYoung));
        planAppends(builder, 'its files are ready');
      });
      const times = pending.map((chunk) => getReplaceTime(spec, chunk)).filter((time) => time > view.verifiedTime);
      const isWaiting = plan.blockReasons.some(({ message }) => message === IN_USE);
      // While Druid's clock is behind, a time may have passed on the host's.
      const replanAt = getMin(
        [...times, isWaiting ? 0 : Infinity].map((time) => (time > view.now ? time : view.now + LOCK_POLL_MS)),
      );
      return { ...plan, replanAt, preempt: [...plan.preempt, ...(await listRevokedRunIds(ctx, view))] };
    },
    checkRebuild(ctx, run) {
      const isDue = run.lockedIntervals.every((interval) => getReplaceTime(spec, interval) <= getVerifiedTime(ctx));
      const replacesStream = run.content.kind === 'files' && run.content.stream;
      return Promise.resolve(
        isDue || !replacesStream
          ? { kind: 'safe', clearance: { lossReason: replacesStream ? 'stream_replaced' : 'files_changed' } }
          : { kind: 'obsolete', reason: tooYoung },
      );
    },
    recordRebuild({ table, clock }, { content }) {
      const lateRowCount = (content.kind === 'files' && content.stream?.lateRowCount) || 0;
      if (lateRowCount === 0) return;
      incrementCounter(table, 'rowsStreamedLate', lateRowCount);
      const total = formatCount(table.counters.rowsStreamedLate ?? 0, 'row');
      removeNotices(table, LATE_NOTICE);
      addNotice(table, clock.now(), `${LATE_NOTICE}: ${total} so far. Those hours were replaced again.`);
    },
    findChunkInputs: async (ctx, chunk, scope) =>
      getReplaceTime(spec, chunk) > getVerifiedTime(ctx) || (chunk.pendingRebuild && hasForeignRows(chunk))
        ? { reason: "It has the stream's rows, which its files have not replaced yet." }
        : partitioned.findChunkInputs(ctx, chunk, scope),
    otherWriter: {
      getWatchedInterval: (now) => ({ start: now - replaceAfter - spec.watch, end: now }),
      findObstacle: async (ctx, intervals) =>
        hasOverlap(await listIntervalsInUse(ctx, intervals), intervals) ? IN_USE : undefined,
    },
  };
}

const LATE_NOTICE = 'The stream has added rows to hours that were replaced already';

/** The Broker serves a stream's segments before they are published. */
async function listIntervalsInUse({ druid, spec }: Context, intervals: Interval[]): Promise<Interval[]> {
  const served = await druid.listServedSegments(spec.datasource, intervals);
  const used = await druid.listUsedSegments(spec.datasource, intervals);
  const unpublished = served.filter((entry) => !used.some((segment) => isSameSegment(entry, segment)));
  return [...(await druid.listLockedIntervals(spec.datasource)), ...unpublished];
}

/** On a current Druid, a task whose lock was revoked keeps its slots until the stream's task ends. */
async function listRevokedRunIds({ druid }: Context, { spec, runs, now }: TableView): Promise<string[]> {
  const slow = runs.filter((run) => {
    const { target, createdAt = now } = run.attempts.at(-1) ?? {};
    return (
      run.state.kind === 'running' && !run.stop && target === spec.datasource && now - createdAt > REVOCATION_CHECK_MS
    );
  });
  const locked = slow.length > 0 ? await druid.listLockedIntervals(spec.datasource, BATCH_LOCK_PRIORITY + 1) : [];
  return slow.filter((run) => hasOverlap(run.lockedIntervals, locked)).map(({ id }) => id);
}

async function readStreamState(
  ctx: Context,
  { spec, runs, files }: TableView,
  due: ChunkRecord[],
): Promise<StreamState> {
  const locked = runs.filter(holdsLocks).flatMap((run) => run.lockedIntervals);
  const free = due.filter((chunk) => !hasOverlap([chunk], locked));
  const partitions = union(files.map(({ sourcePartition }) => sourcePartition));
  const counted = union(free.filter((chunk) => hasForeignRows(chunk) && hasOverlap([chunk], partitions)));
  // A running task has the table planned several times a second.
  const isPolling = free.length === 0 && runs.length > 0;
  return {
    mismatch: isPolling ? undefined : findSegmentMismatch(spec, await ctx.druid.listSupervisors(spec.datasource)),
    inUse: free.length > 0 ? await listIntervalsInUse(ctx, union(free)) : [],
    served: counted.length > 0 ? await countServedRowsByHour(ctx, counted) : [],
  };
}

function createReplacementRules(builder: PlanBuilder, state: StreamState, tooYoung: string): RebuildRules {
  const { spec, verifiedTime } = builder.view;
  const partitioned = createRebuildRules(builder);
  const checkFiles = (chunk: ChunkRecord, files: SourceFile[]): RebuildBlock | undefined => {
    const readable = files.filter(({ deletion, hold }) => !deletion && !hold);
    if (!hasForeignRows(chunk) || chunk.pendingRebuild?.requested === 'force')
      return partitioned.checkRebuild(chunk, files);
    const served = state.served.filter(([hour]) => includes(chunk, hour));
    return (
      checkFilesExist(builder, chunk, files) ??
      checkHoursDelivered(chunk, readable, served) ??
      checkFilesProbed(builder, readable, filterUncountedFiles(readable)) ??
      checkShrink(builder, chunk, readable, served) ??
      partitioned.checkRebuild(chunk, files)
    );
  };
  return {
    ...partitioned,
    replacesForeignRows: true,
    // The stream's rows came from no file, so only a file that was adopted may have rows anywhere.
    listFiles: (chunk) =>
      builder
        .listFilesNear(chunk)
        .filter(
          (file) =>
            mayHaveRowsIn(spec, file, isLoaded(file) ? chunk : { ...chunk, origin: undefined }) ||
            (isAwaitingReadiness(file) && overlap(file.sourcePartition, chunk)),
        ),
    checkRebuild(chunk, files) {
      if (state.mismatch) return { hold: 'stream_mismatch', message: state.mismatch };
      if (getReplaceTime(spec, chunk) > verifiedTime) return { message: tooYoung };
      return checkFiles(chunk, files) ?? (hasOverlap(state.inUse, [chunk]) ? { message: IN_USE } : undefined);
    },
    getContent(chunks, files) {
      const streamed = chunks.filter((chunk) => hasForeignRows(chunk));
      const countLateRows = (chunk: ChunkRecord): number => {
        const published = listProbedCounts(files.filter((file) => hasOverlap(getPublishedIntervals(file), [chunk])));
        // A probe also counts erased rows, so the difference may hide the stream's.
        return Math.max(
          builder.view.table.erasures ? 1 : 0,
          sumCountsIn(state.served, chunk) - sumCountsIn(published, chunk),
        );
      };
      const lateRowCount = sum(streamed.filter(({ specHashes }) => specHashes.length > 0).map(countLateRows));
      return { kind: 'files', stream: streamed.length > 0 ? { lateRowCount } : undefined };
    },
  };
}
