import { formatBytes, formatCount, formatTableName } from '../model/util.ts';
import type { PlanView } from '../status/dry-run.ts';
import { describeRebuild, describeUnconfirmedEdit, formatSpan, listRebuildLosses } from '../status/plan-text.ts';
import type { RebuildView } from '../status/rebuild-preview.ts';
import { limitLines, renderBlockReasons, renderUnmanaged } from './render.ts';

export function renderPlan(
  {
    datasource,
    cluster,
    runs,
    holds,
    waits,
    skipped,
    staleChunks,
    unconfirmed,
    edits,
    unmanaged,
    warning,
    rebuild,
  }: PlanView,
  withSql: boolean,
): string {
  const lines = [
    `${formatTableName({ datasource, cluster })}: ${runs.length > 0 ? formatCount(runs.length, 'run') : 'nothing to run'}`,
    ...(warning ? [`  ${warning}`] : []),
    ...(rebuild ? renderRebuild(rebuild) : []),
  ];
  for (const { kind, lane, reason, bytes, engine, slots = 0, fallback, sql, task } of runs) {
    const how = engine ? `, ${engine} on ${formatCount(slots, 'slot')}${fallback ? ` because ${fallback}` : ''}` : '';
    lines.push(`  ${kind} (${lane}, ${formatBytes(bytes)}${how}): ${reason}`);
    const statement = sql ?? (task && JSON.stringify(task));
    if (withSql && statement) lines.push(statement.replace(/^/gm, '      '));
  }
  lines.push(
    ...renderBlockReasons([...holds, ...waits]),
    ...limitLines(skipped.map(({ key, why }) => `  Skipped ${key}: ${why}`)),
  );
  if (staleChunks) {
    const { chunks, intervals, files, bytes, filesGone } = staleChunks;
    const [from, to] = [intervals[0]?.split('/')[0], intervals.at(-1)?.split('/')[1]];
    lines.push(
      `  The spec applies from now on. ${formatCount(chunks, 'chunk')} in ${formatSpan(intervals)} keep the rows of an earlier one.`,
      `    A rebuild would read ${formatCount(files, 'file')} (${formatBytes(bytes)}): sluice rebuild ${datasource} --from ${from} --to ${to}`,
      ...(filesGone > 0 ? [`    ${formatCount(filesGone, 'file')} are gone, so their chunks cannot be rebuilt.`] : []),
    );
  }
  return [
    ...lines,
    ...limitLines(edits.map((edit) => `  ${edit}`)),
    ...formatUnconfirmedEdit(unconfirmed),
    ...renderUnmanaged(unmanaged),
  ].join('\n');
}

function formatUnconfirmedEdit(unconfirmed: PlanView['unconfirmed']): string[] {
  return unconfirmed ? [`  ${describeUnconfirmedEdit(unconfirmed)}`] : [];
}

function renderRebuild(rebuild: RebuildView): string[] {
  return [
    `  ${describeRebuild(rebuild)}`,
    ...listRebuildLosses(rebuild).flatMap(({ message, files }) => [
      `  ${message}`,
      ...limitLines(files.map((file) => `    ${file}`)),
    ]),
    `  To run it only if this is still accurate, add: --plan-hash ${rebuild.planHash}`,
  ];
}

/** All that a confirmation of `planHash` accepts. The list is never truncated. */
export function renderPendingPlan(plan: PlanView, planHash: string): string {
  const holds = plan.holds.filter((hold) => hold.planHash === planHash);
  return [
    `${formatTableName(plan)}: plan ${planHash}`,
    ...holds.flatMap(({ code, intervals, message }) => [
      `  ${code} ${formatSpan(intervals)}`.trimEnd(),
      `    ${message}`,
    ]),
    ...(plan.unconfirmed?.planHash === planHash ? formatUnconfirmedEdit(plan.unconfirmed) : []),
  ].join('\n');
}
