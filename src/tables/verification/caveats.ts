import type { ChunkRecord } from '../../model/chunk.ts';
import type { SourceFile } from '../../model/file.ts';
import { isDiscrepancy } from '../../model/hold.ts';
import { ALL_TIME } from '../../model/interval.ts';
import type { VerifiedChunk } from '../../model/run.ts';
import { getMin } from '../../model/util.ts';
import type { Context } from '../../runs/context.ts';
import { isCurrentHash } from '../../spec/spec.ts';

/** Functions whose results depend on more than their input rows. */
const UNREPEATABLE_FUNCTION =
  /\b(LOOKUP|APPROX_\w+|DS_\w+|ANY_VALUE|EARLIEST\w*|LATEST\w*|ARRAY_AGG|STRING_AGG|LISTAGG)\s*\(/i;

/** What may have changed since the chunk was written, other than its rows. */
export async function findCaveat(
  { druid, spec, table: { erasures } }: Context,
  chunk: ChunkRecord,
  files: SourceFile[],
): Promise<VerifiedChunk['caveat']> {
  // No edit or join explains segments that someone else added or removed.
  if (isDiscrepancy(chunk.hold)) return undefined;
  if (chunk.specHashes.some((hash) => !isCurrentHash(spec, hash)))
    return { reason: 'It was written under an earlier spec.', changesRowCount: true };
  if (chunk.layout.droppedDimensions.some((name) => erasures?.columns.includes(name)))
    return {
      reason: 'It may have rows that were erased elsewhere, by a dimension that it lacks.',
      changesRowCount: true,
    };
  if (chunk.coarsestLayout)
    return { reason: 'Some of its rows are stored more coarsely than others.', changesRowCount: false };
  const conditions = [spec, ...spec.sources]
    .flatMap(({ filter, latest, definition }) => [filter, latest?.deleted, 'sql' in definition && definition.sql])
    .filter(Boolean);
  const columns = [spec, ...spec.sources].flatMap(({ dimensions, metrics }) => [
    ...dimensions,
    ...metrics.flatMap(({ input }) => input ?? []),
  ]);
  const changesRowCount = conditions.length > 0;
  const [, name] = UNREPEATABLE_FUNCTION.exec([...conditions, ...columns.map(({ sql }) => sql)].join(' ')) ?? [];
  if (name)
    return { reason: `${name.toUpperCase()} may now give other results than when it was written.`, changesRowCount };
  const loadedAt = getMin(files.map(({ seenAt }) => seenAt));
  for (const { table } of Object.values(spec.joins)) {
    const segments = await druid.listUsedSegments(table, [ALL_TIME]);
    if (segments.some(({ version }) => Date.parse(version) > loadedAt))
      return { reason: `The table ${table}, which it joins, has changed since.`, changesRowCount };
  }
  return undefined;
}
