// What a rebuild or a confirmation would discard, in the same words for the command line and the console.
import { describeIntervals, parseInterval } from '../model/interval.ts';
import { formatBytes, formatCount } from '../model/util.ts';
import type { PlanView } from './dry-run.ts';
import type { RebuildView } from './rebuild-preview.ts';

export function formatSpan(intervals: string[]): string {
  return describeIntervals(intervals.map(parseInterval));
}

export function describeRebuild({ intervals, rows, files, newFiles, bytes }: RebuildView): string {
  const unloaded = newFiles > 0 ? `, ${newFiles} of them not loaded yet` : '';
  const inputs =
    files > 0
      ? `those of ${formatCount(files, 'file')} (${formatBytes(bytes)}${unloaded})`
      : 'what its files or input tables have now, without waiting for any that are missing';
  return `The rebuild replaces ${formatCount(rows, 'row')} in ${formatSpan(intervals)} with ${inputs}.`;
}

/** Each has a sentence, and the files that it concerns. */
export function listRebuildLosses({
  force,
  deletedFiles,
  deletedFileCount,
  foreignIntervals,
}: RebuildView): { message: string; files: string[] }[] {
  const deleted = `${formatCount(deletedFileCount, 'file')} that S3 no longer has, or that the spec leaves out`;
  const files = deletedFiles.map(
    ({ key, intervals, rows }) =>
      `${key} (${rows === undefined ? '' : `${formatCount(rows, 'row')}, `}${formatSpan(intervals)})`,
  );
  const deletionMessage = force
    ? `It permanently discards the rows of ${deleted}:`
    : `The table has rows of ${deleted}. Without force, the rebuild removes them only if Sluice would do so anyway, and is otherwise held:`;
  const foreignMessage = `It permanently discards the rows that another writer put in ${formatSpan(foreignIntervals)}.`;
  return [
    ...(deletedFileCount > 0 ? [{ message: deletionMessage, files }] : []),
    ...(foreignIntervals.length > 0 ? [{ message: foreignMessage, files: [] }] : []),
  ];
}

export function describeUnconfirmedEdit({
  chunks,
  intervals,
  bytes,
  rows,
}: NonNullable<PlanView['unconfirmed']>): string {
  const size = `${rows === undefined ? '' : `${formatCount(rows, 'row')}, `}${formatBytes(bytes)}`;
  const affected =
    chunks > 0
      ? `${formatCount(chunks, 'chunk')} (${size}) in ${formatSpan(intervals)} at once, and the others`
      : 'no chunk at once, but all';
  return `Once confirmed, the edit changes ${affected} as they age. What it removes comes back only from files that are still in S3.`;
}
