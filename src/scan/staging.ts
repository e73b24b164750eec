// The layout below `staging`: DATASOURCE/LEDGER_ID/FILE_ID-READ_PLAN_HASH/_PART.
import type { TableRecord } from '../model/table.ts';
import type { ObjectStore } from '../s3/object-store.ts';

export interface StagingDirectory {
  bucket: string;
  prefix: string;
}

/** Another ledger, such as a second cluster's, may stage the same datasource. */
export function getTableDirectory(
  staging: StagingDirectory | undefined,
  { datasource, owner }: TableRecord,
): StagingDirectory | undefined {
  return staging && { ...staging, prefix: `${staging.prefix}${datasource}/${owner?.id ?? 'unowned'}/` };
}

export function getCopyDirectory(table: StagingDirectory, fileId: string, readPlanHash: string): StagingDirectory {
  return { ...table, prefix: `${table.prefix}${fileId}-${readPlanHash}/` };
}

/** For `preview` and `doctor`. No datasource's name starts with a dot. */
export function getTempDirectory(staging: StagingDirectory, id: string): StagingDirectory {
  return { ...staging, prefix: `${staging.prefix}.temp/${id}/` };
}

/** Undefined for a directory that is no copy's. */
export function parseFileId(directory: string): string | undefined {
  return /\/([0-9a-f]{24})-[0-9a-f]+\/$/.exec(directory)?.[1];
}

/** Deletes only what Sluice may have written. */
export async function deleteCopies(store: ObjectStore, { bucket, prefix }: StagingDirectory): Promise<void> {
  for await (const { objects } of store.list({ bucket, prefix }))
    for (const { key } of objects)
      if (/\/_\d+\.((ms\.)?tsv\.zst|parquet|log)$/.test(key)) await store.delete(bucket, key);
}
