// A rebuild reads a loaded file only for the hours that it is known or expected to have rows in. After an edit that
// admits more rows, a probe can reveal late ones in other hours, whose own rebuild may have started or ended already.
import type { Changes } from '../ledger/changes.ts';
import { listRebuildDeliveries, listStoredSpecHashes } from '../model/chunk.ts';
import { isLoaded, type SourceFile } from '../model/file.ts';
import { subtract, union, type Interval } from '../model/interval.ts';
import type { Run } from '../model/run.ts';
import { unique } from '../model/util.ts';
import { hasReadConfigChanged } from '../plan/plan-builder.ts';
import { getExpectedInterval } from '../spec/spec.ts';
import type { Context } from './context.ts';
import { invalidateChunks } from './invalidate.ts';

/** `hours` are those in which the probe `run` found rows of `files`. */
export async function invalidateRevealedHours(
  ctx: Context,
  changes: Changes,
  run: Run,
  files: SourceFile[],
  hours: Interval[],
): Promise<void> {
  const { ledger, spec } = ctx;
  const knownHours = files
    .filter((file) => isLoaded(file) && hasReadConfigChanged(file, spec))
    .map(({ rowTimes, sourcePartition }) => [...(rowTimes?.all ?? []), getExpectedInterval(spec, sourcePartition)]);
  const revealed = union(knownHours.flatMap((known) => subtract(hours, known)));
  if (revealed.length === 0) return;
  const chunks = await ledger.listChunks(spec.datasource, union([...revealed, ...knownHours.flat()]));
  // A rebuild that has yet to start will read the files. A chunk of an earlier spec keeps its rows until it has one.
  const unaffected = chunks.filter((chunk) =>
    chunk.pendingRebuild
      ? chunk.pendingRebuild.run === undefined
      : listStoredSpecHashes(chunk).some((hash) => hash !== run.specHash),
  );
  const deliveries = unique([...run.deliveries, ...listRebuildDeliveries(chunks)]);
  const reason = 'an edit of the spec admits late rows';
  await invalidateChunks(ctx, changes, subtract(revealed, unaffected), { reason, deliveries }, true);
}
