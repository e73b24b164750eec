import { describeIntervals, parseInterval } from '../model/interval.ts';
import { formatAge, formatDuration } from '../model/time.ts';
import { formatBytes, formatCount, formatTableName, groupBy, sum, truncate } from '../model/util.ts';
import { describeService, isUpToDate, sortByAttention, type ProblemKind } from '../status/attention.ts';
import { getHourPath } from '../status/console-paths.ts';
import type { PlanView } from '../status/dry-run.ts';
import { formatSpan } from '../status/plan-text.ts';
import type { RunView } from '../status/run-views.ts';
import type { Status, TableStatus } from '../status/status-views.ts';
import type { BlockReasonView, ChunkView, RequestView } from '../status/views.ts';

const MAX_LISTED = 10;
const PROBLEM_LABELS: Partial<Record<ProblemKind, string>> = { failing: 'ERROR' };

export function formatColumns(rows: string[][], indent = ''): string[] {
  const widths = (rows[0] ?? []).map((_, index) => Math.max(...rows.map((row) => row[index]?.length ?? 0)));
  return rows.map(
    (row) =>
      indent +
      row
        .map((cell, index) => cell.padEnd(widths[index] ?? 0))
        .join('  ')
        .trimEnd(),
  );
}

export function limitLines(lines: string[]): string[] {
  return lines.length > MAX_LISTED
    ? [...lines.slice(0, MAX_LISTED), `  … and ${lines.length - MAX_LISTED} more (see --json)`]
    : lines;
}

export function renderBlockReasons(
  reasons: (Omit<BlockReasonView, 'intervals'> & { intervals?: string[] })[],
): string[] {
  // Many holds of one code must not displace those of another.
  return groupBy(reasons, ({ code }) => code).flatMap((group) =>
    limitLines(
      group.map(({ code, message, fix, since, intervals = [] }) => {
        const age = since ? ` The files landed ${formatAge(Date.now() - Date.parse(since))} ago.` : '';
        return code
          ? `  HELD ${code} ${formatSpan(intervals)}\n    ${message}${age}\n    Fix: ${fix}`
          : `  ${message}${message.startsWith('Waits') && intervals.length > 0 ? ` (${formatSpan(intervals)})` : ''}${age}`;
      }),
    ),
  );
}

function runLine({ id, kind, state, reason, note, attempts, createdAt, endedAt }: RunView, now: number): string {
  const attempt = attempts.at(-1);
  const facts = [formatDuration(Math.max(0, (endedAt ? Date.parse(endedAt) : now) - Date.parse(createdAt)))];
  if (attempt) {
    const { engine, stage, stages, phase, rowsRead, workers } = attempt;
    facts.push(attempts.length > 1 ? `${engine}, task ${attempts.length}` : engine);
    if (state === 'running' && phase)
      facts.push(`${stage ? `stage ${stage}/${stages} ` : ''}${phase.toLowerCase().replaceAll('_', ' ')}`);
    if (state === 'running' && workers.length > 0) facts.push(formatCount(workers.length, 'worker'));
    if (rowsRead !== null) facts.push(`${formatCount(rowsRead, 'row')} read`);
  }
  return `  ${kind} ${id} ${state} (${facts.join(', ')}): ${reason}${note ? `\n    ${truncate(note, 300)}` : ''}`;
}

function renderHeadline({ state, pending, backfill, sla, ...table }: TableStatus): string {
  const facts = [
    ...(pending.files > 0 ? [`${formatCount(pending.files, 'file')} pending (${formatBytes(pending.bytes)})`] : []),
    ...(backfill
      ? [`backfill ${backfill.hoursDone} of ${formatCount(backfill.hoursDone + backfill.hoursLeft, 'hour')}`]
      : []),
    `SLA ${formatDuration(sla.withinSeconds * 1000)}: ${sla.met} met, ${sla.missed} missed`,
  ];
  return `${formatTableName(table)}: ${state}; ${facts.join('; ')}`;
}

function renderOpenWork(table: TableStatus, now: number): string[] {
  return [
    renderHeadline(table),
    ...table.problems.flatMap(({ kind, message }) =>
      kind === 'held' ? [] : `  ${PROBLEM_LABELS[kind] ?? kind.toUpperCase().replaceAll('_', ' ')} ${message}`,
    ),
    ...table.runs.map((run) => runLine(run, now)),
    ...renderBlockReasons([...table.holds, ...table.waits]),
  ];
}

export function renderProgress({ tables }: Status, now: number): string {
  const active = sortByAttention(tables).filter((table) => !isUpToDate(table));
  return [
    `${tables.length - active.length} of ${formatCount(tables.length, 'table')} up to date`,
    ...active.flatMap((table) => renderOpenWork(table, now)),
  ].join('\n');
}

export function renderStatus({ tables, services, specErrors, ledgerErrors, consoleUrl }: Status): string {
  const now = Date.now();
  const section = (title: string, lines: string[]): string[] => (lines.length > 0 ? ['', `  ${title}`, ...lines] : []);
  const lines = sortByAttention(tables).flatMap((table) => [
    ...renderOpenWork(table, now),
    ...(table.sla.lastMiss
      ? [
          `  Last SLA miss, ${formatAge(now - Date.parse(table.sla.lastMiss.at))} ago: ${consoleUrl}/${getHourPath(table, table.sla.lastMiss.hour)}`,
        ]
      : []),
    ...renderUnmanaged(table.unmanaged),
    ...(table.erasures
      ? [
          `  ${formatCount(table.erasures.count, 'erasure')} of ${formatCount(table.erasures.values, 'value')}, whose rows no load writes.`,
        ]
      : []),
    ...(table.erasures?.unfinished
      ? [`  NOT FINISHED: ${formatCount(table.erasures.unfinished, 'erasure')}. Run the same erase again.`]
      : []),
    ...table.notices.slice(0, table.chunks ? undefined : 3).map(({ message }) => `  Note: ${message}`),
    ...section('Chunks', renderChunks(table.chunks ?? [])),
    ...section(
      'Recent deliveries',
      formatColumns(
        (table.recentDeliveries ?? []).map(({ hour, lane, files, seconds, sla }) => [
          hour,
          lane,
          formatCount(files, 'file'),
          seconds === undefined ? '' : formatDuration(seconds * 1000),
          sla ?? '',
          sla === 'missed' ? `${consoleUrl}/${getHourPath(table, hour)}` : '',
        ]),
        '  ',
      ),
    ),
    ...section(
      'Recent runs',
      (table.recentRuns ?? []).filter((run) => run.endedAt).map((run) => runLine(run, now)),
    ),
  ]);
  return (
    [
      ...services.flatMap((view) => (view.state === 'unreachable' ? `ERROR ${describeService(view, now)}` : [])),
      ...ledgerErrors.map((error) => `ERROR ${error}`),
      ...lines,
      ...specErrors.map((error) => `REJECTED ${error}`),
    ].join('\n') || 'There are no specs.'
  );
}

/** Neighbours of one tier and state share a line. */
function renderChunks(chunks: ChunkView[]): string[] {
  const groups: ChunkView[][] = [];
  for (const chunk of chunks) {
    const last = groups.at(-1);
    if (last?.[0]?.tier === chunk.tier && last[0].state === chunk.state) last.push(chunk);
    else groups.push([chunk]);
  }
  const rows = groups.map((group) => [
    formatSpan([`${group[0]?.interval.split('/')[0]}/${group.at(-1)?.interval.split('/')[1]}`]),
    group[0]?.tier ?? '',
    group[0]?.state ?? '',
    formatCount(group.length, 'chunk'),
    formatCount(sum(group.map(({ segments }) => segments)), 'segment'),
    formatBytes(sum(group.map(({ bytes }) => bytes))),
  ]);
  return formatColumns(rows, '  ');
}

export function renderRequest({ operation, id, state, files, rows, reasons, chunks = [] }: RequestView): string {
  const facts =
    typeof rows === 'number' ? ` (${formatCount(rows, 'row')} in these hours, ${formatCount(files ?? 0, 'file')})` : '';
  return [
    ...chunks.flatMap(renderChunkResult),
    `${operation} ${id}: ${state}${facts}`,
    ...renderBlockReasons(reasons),
  ].join('\n');
}

function renderChunkResult({
  interval,
  result,
  rows = 0,
  differences = [],
  reason,
  fix,
}: NonNullable<RequestView['chunks']>[number]): string {
  const figures = differences
    .map(({ name, files, table }) => `${name} ${files} in the inputs, ${table} in the table`)
    .join('; ');
  const outcome = {
    equal: `equal (${formatCount(rows, 'row')})`,
    differs: `DIFFERS: ${fix ? `${figures}. Run: ${fix}` : reason}`,
    unchecked: `cannot be checked: ${reason}`,
  }[result];
  return `${describeIntervals([parseInterval(interval)])}  ${outcome}`;
}

export function renderUnmanaged(unmanaged: PlanView['unmanaged']): string[] {
  if (!unmanaged) return [];
  const { interval, segments, bytes, fix } = unmanaged;
  return [
    `  Not managed: ${formatCount(segments, 'segment')} (${formatBytes(bytes)}) in ${formatSpan([interval])}, before source.startAt.`,
    `    Tiers and retention apply to them only after: ${fix}`,
  ];
}
