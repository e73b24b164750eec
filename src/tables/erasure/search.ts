// Finds the rows that an erasure removes, and says what it cannot reach. It writes nothing.
import type { Condition } from '../../model/erasure.ts';
import { ALL_TIME, createIntervalIndex, describeIntervals, union, type Interval } from '../../model/interval.ts';
import { filterVisibleSegments } from '../../model/segment.ts';
import { FAR_FUTURE, getBucket } from '../../model/time.ts';
import { groupBy, sum } from '../../model/util.ts';
import { isSameSegment } from '../../runs/broker.ts';
import type { Context } from '../../runs/context.ts';
import { countServedRowsByHour } from '../../runs/row-count.ts';
import { isComputedDimension } from '../../spec/erasure-plan.ts';
import { isSketchMetric } from '../../spec/spec.ts';

type SearchContext = Pick<Context, 'druid' | 'ledger' | 'spec'>;

export interface MatchingChunk extends Interval {
  /** Source rows, where the table counts them. */
  rowCount: number;
}

export const GENERAL_LIMITS =
  "It does not reach the source files, Druid's task history and logs, backups, or the unused segments of chunks that have no such row now. The ledger keeps the values, to leave their rows out of later loads.";

/** Oldest first. An hour that the ledger has no chunk for stands for itself. */
export async function findMatchingChunks(
  ctx: SearchContext,
  condition: Condition,
  within = [ALL_TIME],
): Promise<MatchingChunk[]> {
  const { ledger, spec } = ctx;
  const counts = await countServedRowsByHour(ctx, within, { conditions: [condition] });
  const hours = counts.map(([hour, rowCount]) => ({ ...getBucket(hour, spec.timeUnit), rowCount }));
  const listChunks = createIntervalIndex(await ledger.listChunks(spec.datasource, union(hours)));
  const located = hours.map(({ rowCount, ...hour }) => ({
    rowCount,
    chunk: listChunks({ start: hour.start, end: hour.start + 1 })[0] ?? hour,
  }));
  return groupBy(located, ({ chunk }) => chunk.start)
    .map((group) => ({
      start: group[0].chunk.start,
      end: group[0].chunk.end,
      rowCount: sum(group.map(({ rowCount }) => rowCount)),
    }))
    .sort((a, b) => a.start - b.start);
}

/** Where a search sees nothing, since the Broker does not serve the segments. */
export async function listUnservedIntervals({ druid, spec }: SearchContext): Promise<Interval[]> {
  const visible = filterVisibleSegments(await druid.listUsedSegments(spec.datasource, [ALL_TIME]));
  const served = Map.groupBy(await druid.listServedSegments(spec.datasource, [ALL_TIME]), ({ version }) => version);
  return union(
    visible.filter((segment) => !served.get(segment.version)?.some((entry) => isSameSegment(entry, segment))),
  );
}

/** What remains of the rows in this table by its own design. */
export async function listTableLimits({ ledger, spec }: SearchContext, condition: Condition = []): Promise<string[]> {
  const isTested = (name: string): boolean => condition.some(({ column }) => column === name);
  const aged = await ledger.listChunksByTag(
    spec.datasource,
    ({ layout }) => layout.droppedDimensions.some(isTested),
    FAR_FUTURE,
  );
  const dropped = aged[0]?.layout.droppedDimensions.find(isTested);
  const sketches = spec.metrics.filter(isSketchMetric).map(({ name }) => name);
  const computed = condition.find(({ column }) => isComputedDimension(spec, column));
  return [
    computed &&
      `${computed.column} is computed, so a reject of ${spec.datasource} is found only if its text contains the value.`,
    dropped &&
      `In ${describeIntervals(aged)} of ${spec.datasource}, a tier has dropped ${dropped}, so the rows cannot be found, and still count in the totals.`,
    sketches.length > 0 &&
      `In the rows of ${spec.datasource} that stay, no value can be removed from inside a sketch (${sketches.join(', ')}).`,
  ].filter((limit) => typeof limit === 'string');
}
