import type { RowFilter } from '../druid/druid.ts';
import type { Interval } from '../model/interval.ts';
import { HOUR } from '../model/time.ts';
import { groupBy, sum } from '../model/util.ts';
import type { Context } from './context.ts';

/** The source rows that the Broker serves in `intervals`. A rolled-up row counts by its `count` metric, if it has one. */
export async function countServedRows({ druid, spec }: Context, ...intervals: Interval[]): Promise<number> {
  const counter = spec.metrics.find((metric) => metric.aggregate === 'count');
  const aggregator = counter ? { type: 'longSum', fieldName: counter.name } : { type: 'count' };
  const [counted] = await druid.runAggregation({
    datasource: spec.datasource,
    intervals,
    aggregators: [{ ...aggregator, name: 'rows' }],
  });
  return Number(counted?.rows ?? 0);
}

/** For each hour that has rows. Another writer's rolled-up rows may lack the `count` metric, and then count once. */
export async function countServedRowsByHour(
  { druid, spec }: Pick<Context, 'druid' | 'spec'>,
  intervals: Interval[],
  filter?: RowFilter,
): Promise<[hour: number, rowCount: number][]> {
  const counter = spec.metrics.find((metric) => metric.aggregate === 'count');
  // A snapshot's rows may lie in any hour, and are one chunk.
  const expression = spec.timeUnit === 'all' ? '"__time" * 0' : `floor("__time" / ${HOUR}.0)`;
  const groups = await druid.runAggregation({
    datasource: spec.datasource,
    intervals,
    filter,
    virtualColumns: [{ name: '__hour', expression, outputType: 'LONG' }],
    dimensions: ['__hour'],
    aggregators: [
      { type: 'count', name: 'row_count' },
      ...(counter ? [{ type: 'longSum', name: 'source_rows', fieldName: counter.name }] : []),
    ],
  });
  return groupBy(groups, (group) => group.__hour).map((some) => [
    Number(some[0].__hour) * HOUR,
    sum(some.map((group) => Math.max(Number(group.row_count), Number(group.source_rows ?? 0)))),
  ]);
}
