import { isLoaded, isReplacement, MAX_SUM_MAGNITUDE, type SourceFile } from '../model/file.ts';
import type { Hold } from '../model/hold.ts';
import { describeIntervals, getBoundingInterval, hasOverlap, isAllTime } from '../model/interval.ts';
import { isLongPartition } from '../model/partition.ts';
import type { Input } from '../model/run.ts';
import { HOUR } from '../model/time.ts';
import { formatCount, truncate } from '../model/util.ts';
import { getExpectedInterval, type SourceSpec } from '../spec/spec.ts';
import type { Context } from './context.ts';
import type { ProbeCounts } from './probe-counts.ts';

export function findBadRowsHold(spec: SourceSpec, file: SourceFile, counts: ProbeCounts): Hold | undefined {
  const { max } = spec.badRows;
  if (counts.bad <= max) return undefined;
  const reasons = counts.reasons
    .slice(0, 3)
    .map(({ reason, rows, sample }) => `in ${formatCount(rows, 'row')}, ${reason}, as in: ${truncate(sample, 200)}`);
  const total = `${counts.good + counts.filtered + counts.bad}${max > 0 ? `, more than badRows.max (${max})` : ''}`;
  const message = `${file.key} has ${formatCount(counts.bad, 'bad row')} of ${total}: ${reasons.join('; ')}`;
  return {
    code: 'bad_rows',
    message: [message, ...listDialectHints(spec, counts), ...listZoneHints(spec, counts)].join(' '),
  };
}

/** Not part of the reasons, since the rejects table is keyed by those. */
function listDialectHints({ source }: SourceSpec, { reasons }: ProbeCounts): string[] {
  const isDelimited = source.format === 'csv' || source.format === 'tsv';
  const isText = isDelimited || source.format === 'json' || source.format === 'logs';
  const hints: [applies: boolean, pattern: RegExp, hint: string][] = [
    [isDelimited && !source.escape, /\\"/, "If quotes are escaped with a backslash, set source.escape: '\\'"],
    [
      isDelimited && !source.escape,
      /\\[|,;\t]/,
      "If delimiters are escaped, set source.escape: '\\' and source.quotes: false",
    ],
    [isDelimited && !source.comment, /^#/, "If such lines are comments, set source.comment: '#'"],
    [
      isText && !source.encoding,
      /\uFFFD/,
      'If it was saved in another encoding, set that, as in source.encoding: windows-1252',
    ],
  ];
  return hints.flatMap(([applies, pattern, hint]) =>
    applies && reasons.some(({ sample }) => pattern.test(sample)) ? `(${hint})` : [],
  );
}

function listZoneHints({ time: { zone } }: SourceSpec, { reasons }: ProbeCounts): string[] {
  const applies = zone !== 'UTC' && reasons.some(({ reason }) => reason.includes('is not a time in the format'));
  return applies ? [`(A local time that daylight saving skips in time.zone ${zone} is invalid too)`] : [];
}

export function findOverflowHold(files: SourceFile[], { largestSum }: ProbeCounts): Hold | undefined {
  if (!largestSum || largestSum.magnitude < MAX_SUM_MAGNITUDE || largestSum.rowCount === 1) return undefined;
  const subject = files.length > 1 ? `${files.length} files, such as ${files[0]?.key},` : files[0]?.key;
  const message = `The values of ${largestSum.metric} in ${subject} add up to ${largestSum.magnitude.toPrecision(3)}. A long sum wraps around at 2^63.`;
  return { code: 'sum_overflow', message };
}

/** Rows cannot be early, and a rewrite does not empty its hour. When all are elsewhere, a zone is likely wrong. */
export async function findTimeZoneHold(
  { ledger, spec }: Context,
  files: SourceFile[],
  { sourceInterval: partitions }: Input,
  { hours }: ProbeCounts,
): Promise<Hold | undefined> {
  if (hours.length === 0 || files.some(({ loadTime }) => loadTime !== undefined)) return undefined;
  if (files.some((file) => file.rowTimes ?? isLoaded(file))) return undefined;
  const [{ sourcePartition = partitions } = {}] = files;
  if (isAllTime(sourcePartition)) return undefined;
  const length = isLongPartition(sourcePartition) ? sourcePartition.end - sourcePartition.start : HOUR;
  const rows = getBoundingInterval(hours);
  const allEarly =
    rows.start >= partitions.start + length &&
    rows.end > partitions.end &&
    !hasOverlap(hours, [{ start: partitions.start, end: partitions.start + length }]);
  // New versions of old records are just what such a directory holds.
  const emptiesHour =
    !spec.latest &&
    files.some((file) => isReplacement(file)) &&
    !hasOverlap(hours, [getExpectedInterval(spec, partitions)]);
  if (!allEarly && !emptiesHour) return undefined;
  // Other files of the directory that do have rows in its hour show that the zone is right.
  const others = await ledger.listBetween('files', spec.datasource, partitions);
  if (others.some((file) => !file.deletion && hasOverlap(file.rowTimes?.all ?? [], [file.sourcePartition])))
    return undefined;
  const message = `The folder for ${describeIntervals([partitions])} holds only rows of ${describeIntervals(hours)} (${files[0]?.key}), which looks like a time zone mistake.`;
  return { code: 'time_zone', message };
}
