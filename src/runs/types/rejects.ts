import { Changes } from '../../ledger/changes.ts';
import { formatObjectUri, type SourceFile } from '../../model/file.ts';
import { getRejectsTable, type ProbeWork, type Run } from '../../model/run.ts';
import { incrementCounter } from '../../model/table.ts';
import { sum } from '../../model/util.ts';
import { getSourceSpec } from '../../spec/spec.ts';
import type { Context } from '../context.ts';
import { loadRunFiles, startLoading } from '../lifecycle.ts';
import type { RunHandler } from '../run-handler.ts';
import { retryIfUnreliable } from './ingestion.ts';

/** Stores a file's bad rows in the rejects table. */
export const rejectsHandler: RunHandler<ProbeWork> = {
  async handleSuccess(ctx, run, { published }) {
    if (await retryIfUnreliable(ctx, run, published)) return;
    const files = await loadRunFiles(ctx, run);
    const changes = new Changes().putAll(
      'files',
      files.map((file) => ({ ...file, rejects: { rows: 0, ...file.rejects, stored: true } })),
    );
    incrementCounter(ctx.table, 'rowsRejected', sum(files.map((file) => file.rejects?.rows ?? 0)));
    await startLoading(ctx, run, { written: published.filter((segment) => !segment.compacted) }, changes);
  },
};

function countRows(reasons: { rows: number }[]): number {
  return sum(reasons.map(({ rows }) => rows));
}

/**
 * Decides which of a probed file's bad rows are still to be stored. The rejects table may have some already that the
 * ledger does not know of, after a restore, or under an earlier spec.
 */
export async function planRejects(
  { druid, spec, table }: Context,
  { specHash }: Run,
  file: SourceFile,
  reasons: { reason: string; rows: number }[],
): Promise<SourceFile['rejects']> {
  if (reasons.length === 0) return undefined;
  // The Broker may not serve them yet. A record of format 0002_chunk_tags has no `specHash`, only the count.
  const isUnchanged = file.rejects?.specHash
    ? file.rejects.specHash === specHash
    : file.rejects?.rows === countRows(reasons);
  if (file.rejects && isUnchanged) return { ...file.rejects, specHash };
  const groups = await druid.runAggregation({
    datasource: getRejectsTable(spec.datasource),
    intervals: [file.sourcePartition],
    dimensions: ['file', 'etag', 'reason'],
    aggregators: [{ type: 'count', name: 'row_count' }],
  });
  const uri = formatObjectUri(getSourceSpec(spec, file.source?.name).template.bucket, file.key);
  const ownGroups = groups.filter((group) => group.file === uri && group.etag === file.etag);
  const countStoredRows = (reason: string): number =>
    sum(ownGroups.map((group) => (group.reason === reason ? Number(group.row_count) : 0)));
  // Erased rows are counted, and not stored.
  const missing = reasons.filter(({ reason, rows }) => countStoredRows(reason) < (table.erasures ? 1 : rows));
  return {
    rows: countRows(missing),
    stored: missing.length === 0,
    storedReasons: reasons.filter((counted) => !missing.includes(counted)).map(({ reason }) => reason),
    specHash,
  };
}
