import { SPLIT_RECORD } from '../compiler/readers/delimited.ts';
import { MERGED_LINES } from '../compiler/readers/lines.ts';
import { FILTERED, GOOD } from '../compiler/rows.ts';
import { LARGE_VALUE } from '../compiler/sum-overflow.ts';
import type { Row } from '../druid/druid.ts';
import { Changes } from '../ledger/changes.ts';
import {
  createRowTimes,
  getPublishedIntervals,
  isLoaded,
  isReplacement,
  MAX_SUM_MAGNITUDE,
  updateDiagnosis,
  type SourceFile,
} from '../model/file.ts';
import { covers, describeIntervals, getBoundingInterval, hasOverlap, subtract, union } from '../model/interval.ts';
import { getRejectsTable, listFileIds, type Input, type Run } from '../model/run.ts';
import { addNotice, incrementCounter } from '../model/table.ts';
import { formatCount, groupBy, isEqual, type NonEmpty } from '../model/util.ts';
import { buildInput } from '../plan/inputs.ts';
import { withOccurrence } from '../plan/repeated-hour.ts';
import { getAllowedInterval, getExpectedInterval, getSourceSpec } from '../spec/spec.ts';
import type { Context } from './context.ts';
import { canReadAsLines, splitBatch, withLineReader, withTranscoding } from './diagnosis.ts';
import { invalidateChunks } from './invalidate.ts';
import { endRun, loadRunFiles } from './lifecycle.ts';
import { parseProbeCounts, type ProbeCounts } from './probe-counts.ts';
import { findBadRowsHold, findOverflowHold, findTimeZoneHold } from './probe-holds.ts';
import { invalidateRevealedHours } from './revealed-rows.ts';
import { planRejects } from './types/rejects.ts';

/** Files that are judged together, with their counts. */
interface ProbedGroup {
  id: string;
  input: Input;
  files: NonEmpty<SourceFile>;
  counts: ProbeCounts;
}

/** Turns a probe's counts into what is known about its files. */
export async function applyProbe(ctx: Context, run: Run, rows: Row[]): Promise<void> {
  const [input] = run.inputs;
  const [first, ...others] = await loadRunFiles(ctx, run);
  if (!input || !first) return endRun(ctx, run, 'abandoned');
  const files: NonEmpty<SourceFile> = [first, ...others];
  const counts = parseProbeCounts(rows, input, ctx.spec);
  const isBad = (row: Row): boolean => row.verdict !== GOOD && row.verdict !== FILTERED;
  const keys = new Set<unknown>(files.map(({ key }) => key));
  const isAttributed = keys.size === files.length && rows.every((row) => keys.has(row.row_file));
  const badKeys = new Set(isAttributed ? rows.filter(isBad).map((row) => row.row_file) : []);
  const groups = groupBy(files, (file) =>
    badKeys.has(file.key)
      ? file.key
      : isAttributed && input.filePaths && isReplacement(file)
        ? file.sourcePartition.start
        : '',
  );
  const rowsByKey = Map.groupBy(rows, (row) => row.row_file);
  const changes = new Changes();
  for (const [index, some] of groups.entries()) {
    const group = { id: run.id, input, files: some, counts };
    if (groups.length > 1) {
      group.id = `${run.id}-${index}`;
      group.input = { ...input, sourceInterval: buildInput(ctx.spec, some).sourceInterval };
      group.counts = parseProbeCounts(
        some.flatMap(({ key }) => rowsByKey.get(key) ?? []),
        input,
        ctx.spec,
      );
    }
    changes.putAll('files', await judgeFiles(ctx, run, group, changes));
  }
  return endRun(ctx, run, 'done', changes, describeCounts(counts));
}

function describeCounts({ good, filtered, bad }: ProbeCounts): string {
  const parts = Object.entries({ good, filtered, bad }).map(
    ([name, count]) => `${count.toLocaleString('en-US')} ${name}`,
  );
  return `${formatCount(good + filtered + bad, 'row')} read: ${parts.join(', ')}`;
}

async function judgeFiles(ctx: Context, run: Run, group: ProbedGroup, changes: Changes): Promise<SourceFile[]> {
  const { spec } = ctx;
  const { id, input, files, counts } = group;
  const [first] = files;
  // Where Druid's lines are not the file's records, they could pass for rows, so no allowance covers that.
  const hasWrongLines = counts.reasons.some(({ reason }) => [SPLIT_RECORD, MERGED_LINES.reason].includes(reason));
  if (hasWrongLines && (files.length === 1 || ctx.config.staging)) return files.map(withTranscoding);
  const overflowHold = findOverflowHold(files, counts);
  const isOnePartition = files.every(({ sourcePartition }) => sourcePartition.start === first.sourcePartition.start);
  // Only a probe of one source partition can tell whether its time zone is wrong.
  const emptiesPartition = files.some(
    (file) => isReplacement(file) && !hasOverlap(counts.hours, [file.sourcePartition]),
  );
  if (files.length > 1 && (counts.bad > 0 || (!isOnePartition && (overflowHold || emptiesPartition))))
    return splitBatch(files, { id }).map((file) => updateDiagnosis(file, { needsProbe: true }));
  const separate = (file: SourceFile): SourceFile =>
    id === run.id ? file : updateDiagnosis(file, { needsProbe: true, batch: id });
  // MSQ's SELECT skips lines that are not JSON. A load would meet them, but without good rows there will be none.
  const inexact = counts.bad > 0 || counts.good === counts.beforeStart;
  if (inexact && canReadAsLines(getSourceSpec(spec, input.source), first))
    return files.map(withLineReader).map(separate);

  const hold = findBadRowsHold(getSourceSpec(spec, input.source), first, counts) ?? overflowHold;
  if (hold) return files.map((file) => ({ ...updateDiagnosis(file, { needsProbe: true }), hold }));

  // Its rejects are counted in its own window, which is narrower than that of several source partitions.
  const window = getAllowedInterval(spec, getBoundingInterval(files.map((file) => file.sourcePartition)));
  if (id !== run.id && (counts.bad > 0 || !covers([window], counts.hours))) return files.map(separate);
  const zoneHold = await findTimeZoneHold(ctx, files, input, counts);
  const readConfigHash = withOccurrence(run.readConfigHash, input.laterOccurrence);
  const moved = files.filter(
    (file) =>
      file.rowTimes?.readConfigHash &&
      file.rowTimes.readConfigHash.time !== readConfigHash.time &&
      getPublishedIntervals(file).length > 0 &&
      !isEqual(file.rowTimes.all, counts.hours),
  );
  if (moved.length > 0) {
    const hours = union([...moved.flatMap(getPublishedIntervals), ...counts.hours]);
    await invalidateChunks(
      ctx,
      changes,
      hours,
      { reason: "rows moved when the spec's time changed", deliveries: run.deliveries },
      true,
    );
  }
  await invalidateRevealedHours(ctx, changes, run, files, counts.hours);

  const rejects = await planRejects(ctx, run, first, counts.reasons);
  reportProbeNotices(ctx, first, input, counts);
  return files.map((file) => ({
    ...withProbeResult(file, { ...run, readConfigHash }, group),
    hold: zoneHold,
    rejects,
  }));
}

function withProbeResult(
  file: SourceFile,
  run: Run,
  { id, files, counts: { hours, hourCounts, good, filtered, nullCounts, largestSum } }: ProbedGroup,
): SourceFile {
  const { magnitude = 0 } = largestSum ?? {};
  // One value cannot overflow, though as a double it may equal the limit.
  const sumMagnitude = magnitude < LARGE_VALUE ? undefined : Math.min(magnitude, MAX_SUM_MAGNITUDE - 1024);
  const known = file.rowTimes ?? createRowTimes([]);
  // A loaded file has nothing pending: only a rebuild reads it again.
  const published = isLoaded(file) ? subtract([...known.published, ...hours], known.skipped) : known.published;
  return {
    ...file,
    rowTimes: {
      ...known,
      all: union([...published, ...known.skipped, ...hours]),
      published,
      readConfigHash: run.readConfigHash,
      probe: {
        runId: id,
        fileCount: id === run.id ? listFileIds(run).length : files.length,
        rowCount: good,
        hourCounts,
        gaps: { specHash: run.specHash, filteredCount: filtered, nullCounts, sumMagnitude },
      },
    },
    diagnosis: file.diagnosis && { ...file.diagnosis, needsProbe: undefined, batch: undefined },
  };
}

function reportProbeNotices(
  { table, spec, clock }: Context,
  first: SourceFile,
  { sourceInterval: partitions }: Input,
  counts: ProbeCounts,
): void {
  const reportNotice = (message: string): void => addNotice(table, clock.now(), message);
  if (first.rowTimes) return;
  if (counts.beforeStart > 0) {
    incrementCounter(table, 'rowsBeforeStart', counts.beforeStart);
    reportNotice(
      `${formatCount(counts.beforeStart, 'row')} in the files of ${describeIntervals([partitions])} lie before source.startAt and were not loaded.`,
    );
  }
  if (counts.bad > 0)
    reportNotice(`${first.key}: ${describeCounts(counts)}. The bad ones go to ${getRejectsTable(spec.datasource)}.`);
  const usual = [getExpectedInterval(spec, partitions)];
  if (!spec.latest && first.directory === undefined && !covers(usual, counts.hours)) {
    const hint = hasOverlap(usual, counts.hours)
      ? 'A larger source.lateness would save a probe.'
      : 'If they are not late rows, a time zone is wrong.';
    reportNotice(
      `The files of ${describeIntervals([partitions])} have rows in ${describeIntervals(subtract(counts.hours, usual))}. ${hint}`,
    );
  }
}
