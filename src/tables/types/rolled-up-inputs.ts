// A tier that rolls an input up to days or more moves its rows to the first hour of each period.
import { isWritten, listRevisions, type ChunkRecord, type Revision } from '../../model/chunk.ts';
import { contains, hasOverlap, includes, intersect, overlap, type Interval } from '../../model/interval.ts';
import { splitIntoChunks, type Layout } from '../../model/layout.ts';
import { NO_ROWS } from '../../model/partition.ts';
import { getBucket, getCoarseness, type ChunkSize } from '../../model/time.ts';
import type { Context } from '../../runs/context.ts';
import type { InputChunk } from './input-chunks.ts';

export function isRolledUp({ layout }: { layout: Layout }): boolean {
  return getCoarseness(layout.granularity) > getCoarseness('hour');
}

/** The chunk once for each of its rollup periods that touches `within`, such as the days of a month. */
export function splitByRollup(chunk: InputChunk, within: Interval[]): InputChunk[] {
  const { layout, snapshotAt } = chunk;
  if (!isRolledUp(chunk) || layout.chunk === 'all' || snapshotAt !== undefined) return [chunk];
  const periods = splitIntoChunks(intersect([chunk], within), { ...layout, chunk: layout.granularity as ChunkSize });
  return periods.map((period) => ({ ...chunk, ...intersect([period], [chunk])[0] }));
}

/** Whether a tier has moved the period's rows into its first hour, which had none. */
export function hasRowsMovedToStart(period: ChunkRecord): boolean {
  if (!isRolledUp(period)) return false;
  const revisions = listRevisions(period);
  return hasOverlap(revisions, [period]) && !revisions.some((revision) => includes(revision, period.start));
}

/** The first hour of `period` that the derived table has computed or is due to compute from input rows. */
export async function findFirstComputedHour({ ledger, spec }: Context, period: Interval): Promise<number | undefined> {
  const records = await ledger.listBetween('partitions', spec.datasource, period);
  return records.find(({ derived }) => derived?.basis && derived.basis !== NO_ROWS)?.start;
}

/** A derived table reads moved rows in their first hour, unless it keeps what it computed from their earlier hours. */
export async function listMovedRevisions(ctx: Context, chunks: InputChunk[], range: Interval): Promise<Revision[]> {
  const { ledger, spec } = ctx;
  const aged = chunks.filter((chunk) => isRolledUp(chunk) && chunk.inherited);
  const requests = aged.length > 0 ? await ledger.listOpen('requests', spec.datasource) : [];
  const forced = requests.flatMap(
    ({ operation, force, range: hours }) => (operation === 'rebuild' && force && hours) || [],
  );
  const revisions: Revision[] = [];
  for (const chunk of aged) {
    const derived = await ledger.listChunks(spec.datasource, [chunk]);
    const kept = derived.filter((one) => !forced.some((interval) => contains(interval, one)));
    const layout = findReadLayout(chunk, kept) ?? chunk.layout;
    for (const period of splitByRollup({ ...chunk, layout }, [range]).filter(hasRowsMovedToStart)) {
      const isReplaceable =
        hasOverlap(derived, [period]) &&
        !kept.some((one) => overlap(one, period) && mayHaveDetail(one, chunk.datasource));
      if (isReplaceable || ((await findFirstComputedHour(ctx, period)) ?? period.start) === period.start)
        revisions.push({ ...getBucket(period.start, 'hour'), id: 'moved' });
    }
  }
  return revisions;
}

/** The finest rollup in which `derived` has read `chunk`, so that a later tier changes none of its hours. */
function findReadLayout(chunk: ChunkRecord, derived: ChunkRecord[]): Layout | undefined {
  return derived
    .flatMap(({ inputLayouts = [] }) => inputLayouts)
    .filter((read) => read.datasource === chunk.datasource && overlap(read, chunk) && isRolledUp(read))
    .map(({ layout }) => layout)
    .sort((a, b) => getCoarseness(a.granularity) - getCoarseness(b.granularity))[0];
}

/** Whether a derived chunk may have, or be about to get, rows from the hours before the input's rollup. */
function mayHaveDetail(derived: ChunkRecord, input: string): boolean {
  const { pendingRebuild, origin, isDropped, inputLayouts = [] } = derived;
  if (pendingRebuild?.run ?? origin ?? isDropped) return true;
  if (!isWritten(derived)) return !pendingRebuild;
  const read = inputLayouts.filter(({ datasource }) => datasource === input);
  return read.length === 0 || !read.every(isRolledUp);
}
