// What appends and rebuilds share.
import { getNamedCompression } from '../../inspect/compression.ts';
import type { Changes } from '../../ledger/changes.ts';
import type { Delivery } from '../../model/delivery.ts';
import { addPublished, createRowTimes, recordProgress, type SourceFile } from '../../model/file.ts';
import { ALL_TIME, describeIntervals, hasOverlap, intersect, union } from '../../model/interval.ts';
import { splitIntoChunks } from '../../model/layout.ts';
import { stagesInputs, type AppendWork, type Attempt, type RebuildWork, type Run } from '../../model/run.ts';
import type { Segment } from '../../model/segment.ts';
import { addNotice, incrementCounter } from '../../model/table.ts';
import { getBucket } from '../../model/time.ts';
import { sum } from '../../model/util.ts';
import { clearVerificationMarks } from '../../model/verification.ts';
import { listRepeatedHours, selectOccurrence, withOccurrence } from '../../plan/repeated-hour.ts';
import { getExpectedInterval, getSourceSpec } from '../../spec/spec.ts';
import { compareSegments } from '../audit.ts';
import type { Context } from '../context.ts';
import { handleFailure, NOTHING_PUBLISHED } from '../failure.ts';
import { filterChangedFiles, loadRunFiles, updateDeliveries } from '../lifecycle.ts';

type IngestionRun = Run<AppendWork | RebuildWork>;

/** An empty result is never believed of files that changed meanwhile. Retries such a run, and returns whether it did. */
export async function retryIfUnreliable(ctx: Context, run: Run, published: Segment[]): Promise<boolean> {
  const isUnreliable = published.length === 0 && filterChangedFiles(run, await loadRunFiles(ctx, run)).length > 0;
  if (isUnreliable) await handleFailure(ctx, run, NOTHING_PUBLISHED);
  return isUnreliable;
}

/** Adds to `changes` that the run's files and deliveries have their rows in the table. */
export async function recordIngestion(
  ctx: Context,
  run: IngestionRun,
  published: Segment[],
  changes: Changes,
): Promise<void> {
  const files = await loadRunFiles(ctx, run);
  recordFiles(
    changes,
    run,
    files,
    published,
    new Set([...filterChangedFiles(run, files), ...filterMisreadFiles(ctx, run, files)]),
  );
  await recordRows(ctx, changes, run);
  reportRepeatedHours(ctx, run, files, published);
  clearVerificationMarks(ctx.table, run.lockedIntervals, run.kind === 'append' ? 'appended' : 'replaced');
}

function reportRepeatedHours(
  { spec, table, clock }: Context,
  run: IngestionRun,
  files: SourceFile[],
  published: Segment[],
): void {
  for (const { key, source, sourcePartition } of files) {
    const sourceSpec = getSourceSpec(spec, source?.name);
    const undecided = listRepeatedHours(sourceSpec, getExpectedInterval(sourceSpec, sourcePartition)).find(
      (hour) =>
        hasOverlap(intersect(published, run.writeIntervals), [hour.first]) && !selectOccurrence(hour, sourcePartition),
    );
    if (!undecided) continue;
    const message = `${sourceSpec.time.zone} repeats the local times of ${describeIntervals([undecided.first])}, and the folder of ${key} does not tell which is meant. Times without an offset were loaded as the first occurrence.`;
    return addNotice(table, clock.now(), message);
  }
}

/** Someone else wrote here too if not all of `published` is the run's own, most likely one of Druid's compactions. */
export async function auditIfShared(ctx: Context, run: Run, published: Segment[], written: Segment[]): Promise<void> {
  if (written.length < published.length) await ctx.commit((await compareSegments(ctx, run.lockedIntervals)).changes);
}

function recordFiles(
  changes: Changes,
  run: IngestionRun,
  files: SourceFile[],
  published: Segment[],
  changed: Set<SourceFile>,
): void {
  // Rows are floored into their chunk, so any of its hours may be where they came from.
  const written = intersect(
    published.filter((segment) => !segment.tombstone),
    run.lockedIntervals,
  );
  const touched = intersect(splitIntoChunks(written, run.layout), run.writeIntervals);

  const inputs = new Map(run.inputs.flatMap((input) => input.files.map(({ id }) => [id, input])));
  for (const file of files) {
    const { readConfigHash = run.readConfigHash, laterOccurrence, dayBound } = inputs.get(file.id) ?? {};
    const day = getBucket(file.sourcePartition.start, 'day');
    const bound = dayBound ? { start: day.start - dayBound.latenessMs, end: day.end } : ALL_TIME;
    let rowTimes =
      file.rowTimes ?? createRowTimes(intersect(touched, [bound]), withOccurrence(readConfigHash, laterOccurrence));
    // Druid may have read another version of it, whose rows can be in any chunk that was written.
    if (changed.has(file))
      rowTimes = { ...rowTimes, all: union([...rowTimes.all, ...touched]), isModifiedDuringRead: true };
    changes.put('files', recordProgress(file, addPublished(rowTimes, run.writeIntervals)));
  }
}

async function recordRows(ctx: Context, changes: Changes, run: Run): Promise<void> {
  const headers = sum(
    // Druid's own readers do not count a header.
    run.inputs.map(({ files, fileSchema: { delimited } }) =>
      delimited && !delimited.plainFormat ? files.length * delimited.skip.length : 0,
    ),
  );
  const counts = listReadingAttempts(run).map((attempt) => attempt.progress?.rowsRead);
  const rowsRead = counts.includes(undefined) ? null : Math.max(0, sum(counts.map(Number)) - headers);
  const publishedAt = ctx.clock.now();
  const snapshot = run.kind === 'rebuild' && run.content.kind === 'snapshot' ? run.content.sourcePartition : undefined;
  // A snapshot that was withdrawn leaves its delivery to the rebuild of an earlier one, which does not fulfil it.
  const isWithdrawn = ({ files, sourcePartition }: Delivery): boolean =>
    files > 0 && sourcePartition.start > (snapshot?.start ?? Infinity);
  await updateDeliveries(ctx, run, changes, (delivery) =>
    isWithdrawn(delivery) ? {} : { publishedAt, rowsRead: { ...delivery.rowsRead, [run.id]: rowsRead } },
  );
  incrementCounter(ctx.table, 'rowsRead', rowsRead ?? 0);
  incrementCounter(ctx.table, 'rowsWritten', run.attempts.at(-1)?.progress?.rowsWritten ?? 0);
  incrementCounter(ctx.table, 'bytesRead', run.bytes);
}

/** The attempts that read the run's inputs, in their order. */
function listReadingAttempts(run: Run): Attempt[] {
  return stagesInputs(run) ? run.attempts.slice(-run.inputs.length - 1, -1) : run.attempts.slice(-1);
}

/**
 * The files of each task that read another number of bytes than they have. One of them changed and changed back with
 * its LastModified, as when a newer version is deleted from a versioned bucket.
 */
function filterMisreadFiles({ table, clock }: Context, run: Run, files: SourceFile[]): SourceFile[] {
  const attempts = listReadingAttempts(run);
  return run.inputs.flatMap((input, index) => {
    const { bytesRead, taskId } = attempts[index] ?? {};
    const size = sum(input.files.map((file) => file.size));
    // Druid counts the bytes that it reads, after decompression.
    if (
      bytesRead === undefined ||
      bytesRead === size ||
      input.files.some(({ key, stagedCopy }) => stagedCopy ?? getNamedCompression(key))
    )
      return [];
    const ids = new Set(input.files.map(({ id }) => id));
    const read = files.filter(({ id }) => ids.has(id));
    // A reader that counts in another way must not cause reloads without end.
    if (read.some(({ diagnosis }) => diagnosis?.isReload)) return [];
    // A change that the listing shows explains the count.
    if (filterChangedFiles(run, read).length > 0) return [];
    addNotice(
      table,
      clock.now(),
      `Task ${taskId} read ${bytesRead} bytes of files that have ${size}, so they are loaded again.`,
    );
    return read;
  });
}
