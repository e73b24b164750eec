import pLimit from 'p-limit';
import { Changes } from '../ledger/changes.ts';
import type { Run } from '../model/run.ts';
import type { Context } from './context.ts';
import { endRun } from './lifecycle.ts';

const PARALLEL_LOOKUPS = 16;

/**
 * A lifecycle rule or a person may delete a staged copy while its run waits. Has such files transcoded again, and
 * returns whether there were any.
 */
export async function restageMissingCopies(ctx: Context, run: Run, isNew: boolean): Promise<boolean> {
  const parts = run.inputs
    .flatMap(({ files }) => files)
    .flatMap(({ id, stagedCopy }) => stagedCopy?.keys.map((key) => ({ id, key, bucket: stagedCopy.bucket })) ?? []);
  if (parts.length === 0) return false;
  const found = await pLimit(PARALLEL_LOOKUPS).map(parts, ({ bucket, key }) => ctx.store.head(bucket, key));
  const missingIds = parts.flatMap(({ id }, index) => (found[index] ? [] : id));
  if (missingIds.length === 0) return false;
  const files = await ctx.ledger.getAll('files', missingIds);
  const changes = new Changes().putAll(
    'files',
    files.map((file) => ({ ...file, inspection: undefined })),
  );
  await (isNew ? ctx.commit(changes) : endRun(ctx, run, 'abandoned', changes, 'A staged copy of its files is gone.'));
  return true;
}
