import type { Changes } from '../ledger/changes.ts';
import { createChunk, withPendingRebuild, type PendingRebuild } from '../model/chunk.ts';
import { hasOverlap, intersect, subtract, union, type Interval } from '../model/interval.ts';
import { splitIntoChunks } from '../model/layout.ts';
import { ChunkTargets } from '../plan/chunk-targets.ts';
import { alignToAllLayouts } from '../plan/view.ts';
import { getWritableInterval } from '../spec/spec.ts';
import type { Context } from './context.ts';
import { getVerifiedTime } from './verified-time.ts';

/** Marks the chunks in these hours as due for a rebuild. With `alsoEmpty`, hours that have no chunk yet get one. */
export async function invalidateChunks(
  ctx: Context,
  changes: Changes,
  hours: Interval[],
  pendingRebuild: PendingRebuild,
  alsoEmpty = false,
): Promise<void> {
  const { ledger, spec, table } = ctx;
  const writable = intersect(hours, [getWritableInterval(spec)]);
  const around = union(writable.flatMap((interval) => alignToAllLayouts(interval, spec, table)));
  const isAround = (chunk: Interval): boolean => hasOverlap([chunk], around);
  // Files that were loaded together all invalidate the same chunks.
  const unchanged = subtract(around, changes.applyTo('chunks', []).filter(isAround));
  const chunks = changes.applyTo('chunks', await ledger.listChunks(spec.datasource, unchanged)).filter(isAround);
  const targets = new ChunkTargets({ spec, table, chunks, rules: [], verifiedTime: getVerifiedTime(ctx) });
  const touched = chunks.filter(
    (chunk) => hasOverlap([chunk], writable) && (!chunk.isDropped || pendingRebuild.requested),
  );
  const added = alsoEmpty
    ? splitIntoChunks(subtract(writable, chunks), { chunk: spec.timeUnit, zone: 'UTC' }).map((hour) =>
        targets.getTarget(hour),
      )
    : [];
  const all = [...touched, ...added.map(({ chunk, layout }) => createChunk(spec.datasource, chunk, layout))];
  changes.putAll(
    'chunks',
    all.map((chunk) => withPendingRebuild(chunk, pendingRebuild)),
  );
}
