import type { Changes } from '../ledger/changes.ts';
import { PRIORITY_CLASSES } from '../model/delivery.ts';
import type { SourceFile } from '../model/file.ts';
import type { TableView } from '../plan/view.ts';
import type { Context } from '../runs/context.ts';
import type { Findings } from '../scan/findings.ts';
import { getTableDirectory } from '../scan/staging.ts';
import { getSourceSpec, type Spec } from '../spec/spec.ts';
import { checkTypeDrift, reportUnusedColumns } from './drift.ts';

export function toInspection(
  spec: Spec,
  file: SourceFile,
  { fileSchema, stagedCopy }: Findings,
): SourceFile['inspection'] {
  const { source, hashes } = getSourceSpec(spec, file.source?.name);
  const asLines = source.format === 'json' && !stagedCopy && file.needsLineReader;
  return { fields: hashes.readPlan, fileSchema: asLines ? { ...fileSchema, asLines } : fileSchema, stagedCopy };
}

/** Adds the inspections that are ready to `changes`. Returns the files that are no longer there as they were listed. */
export async function recordInspections(
  ctx: Context,
  { deliveries }: TableView,
  changes: Changes,
  files: SourceFile[],
): Promise<SourceFile[]> {
  const open = new Map(deliveries.map((delivery) => [delivery.id, delivery]));
  const results = await ctx.inspector.takeResults(files, {
    staging: getTableDirectory(ctx.config.staging, ctx.table),
    getPriority: ({ delivery = '' }) =>
      PRIORITY_CLASSES.length - PRIORITY_CLASSES.indexOf(open.get(delivery)?.priorityClass ?? 'backfill'),
  });
  for (const { file, result } of results) {
    if (result.kind === 'changed') continue;
    const hold = result.kind === 'held' ? result.hold : checkTypeDrift(ctx, file, result.findings.fileSchema);
    if (hold) changes.put('files', { ...file, hold });
    else if (result.kind === 'readable') {
      changes.put('files', { ...file, inspection: toInspection(ctx.spec, file, result.findings) });
      reportUnusedColumns(ctx, file, result.findings.unused);
    }
  }
  const scannedAt = ctx.clock.now();
  for (const id of new Set(results.flatMap(({ file, isScanned }) => (isScanned ? file.delivery : [])))) {
    const delivery = open.get(id ?? '');
    if (delivery && delivery.admittedAt === undefined) changes.put('deliveries', { ...delivery, scannedAt });
  }
  return results.flatMap(({ file, result }) => (result.kind === 'changed' ? file : []));
}

/**
 * By id, or undefined while some are being scanned. A file that cannot be read has no `inspection`. The ledger keeps
 * none for loaded files, so this stores none.
 */
export async function inspectFiles(
  { inspector, spec, config, table }: Context,
  files: SourceFile[],
): Promise<Map<string, SourceFile> | undefined> {
  const results = await inspector.takeAllResults(files, { staging: getTableDirectory(config.staging, table) });
  const entries = results?.map(({ file, result }): [string, SourceFile] => [
    file.id,
    result.kind === 'readable'
      ? { ...file, inspection: toInspection(spec, file, result.findings) }
      : { ...file, inspection: undefined, hold: result.kind === 'held' ? result.hold : undefined },
  ]);
  return entries && new Map(entries);
}
