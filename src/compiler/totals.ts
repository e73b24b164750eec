// The figures that a rewrite must leave as they are.
import type { Aggregation } from '../druid/druid.ts';
import type { StoredColumn, StoredSchema, Totals } from '../model/run.ts';
import { isNullValue, readStored } from './coalesce.ts';
import { value, when } from './expr.ts';
import { buildAggregateSql, isSketch, readStoredColumn, SCALARS } from './stored.ts';

export const ROW_COUNT = '__rows';
const EXTREMES = ['doubleMin', 'doubleMax'];

/**
 * Aggregators whose results a correct rewrite leaves as they are: each metric, and for each dimension the weight of
 * the rows that have a value, which shows a column that was lost.
 */
export function buildTotalsQuery({
  columns,
  rollup,
}: StoredSchema): Pick<Aggregation, 'aggregators' | 'virtualColumns'> {
  const merged = columns.filter((stored) => (stored.storedNames?.length ?? 0) > 1 && !isSketch(stored));
  const getFieldName = (stored: StoredColumn): string =>
    merged.includes(stored) ? `__merged${merged.indexOf(stored)}` : (stored.storedNames?.[0] ?? stored.name);
  const virtualColumns = merged.map((stored) => {
    const expr = readStoredColumn(stored, readStored);
    const { native } = stored.type === 'STRING' ? when([isNullValue(expr), null], [undefined, value(1)]) : expr;
    return {
      name: getFieldName(stored),
      expression: native,
      outputType: ['DOUBLE', 'FLOAT'].includes(stored.type) ? 'DOUBLE' : 'LONG',
    };
  });
  const metrics = columns.flatMap((stored) => {
    const { name, aggregator, storedNames = [] } = stored;
    if (!aggregator || !buildAggregateSql(aggregator, '')) return [];
    const total = {
      ...aggregator,
      name: `${aggregator.type} ${name}`,
      fieldName: getFieldName(stored),
      shouldFinalize: true,
    };
    // No expression merges sketches, so each stored name gives only a lower bound.
    return storedNames.length > 1 && isSketch(stored)
      ? storedNames.map((fieldName, index) => ({ ...total, name: `part${index} ${total.name}`, fieldName }))
      : total;
  });
  const weight = rollup ? metrics.find(({ type }) => type === 'longSum') : { type: 'count', name: 'count' };
  const dimensions = columns.filter(({ type, aggregator }) => !aggregator && SCALARS.includes(type));
  const filled = dimensions.map((stored) => ({
    type: 'filtered',
    filter: { type: 'not', field: { type: 'selector', dimension: getFieldName(stored), value: null } },
    aggregator: { ...weight, name: `rows with ${stored.name}` },
  }));
  const sums = dimensions
    .filter(({ type }) => type !== 'STRING')
    .map((stored) => {
      const type = stored.type === 'LONG' ? 'longSum' : 'doubleSum';
      return { type, name: `${type} ${stored.name}`, fieldName: getFieldName(stored) };
    });
  // A long sum that wraps around in the rewrite also does so in the query, and only a double shows it.
  const unwrapped = metrics
    .filter(({ type }) => type === 'longSum')
    .map(({ name, fieldName }) => ({ type: 'doubleSum', name: `doubleSum of ${name}`, fieldName }));
  const totals = [...metrics, ...(rollup ? unwrapped : sums)];
  // Rounding errors scale with the terms of a sum, which can be far larger than the sum.
  const extremes = totals
    .filter(({ type }) => type === 'doubleSum')
    .flatMap(({ name, fieldName }) => EXTREMES.map((type) => ({ type, name: `__${type} ${name}`, fieldName })));
  const aggregators = [
    { type: 'count', name: ROW_COUNT },
    ...totals,
    ...extremes,
    ...(weight ? filled : []),
    ...(rollup ? [] : [{ type: 'count', name: 'count' }]),
  ];
  return { aggregators, virtualColumns: merged.length > 0 ? virtualColumns : undefined };
}

/** Totals that differ by more than a sketch's error or a sum's rounding. */
export function compareTotals(before: Totals, after: Totals): string[] {
  return Object.entries(before).flatMap(([name, was]) => {
    const wholeName = name.replace(/^part\d+ /, '');
    const [a, b] = [was ?? 0, after[wholeName] ?? 0];
    if (wholeName !== name && b >= a) return [];
    const scale = Math.max(Math.abs(a), Math.abs(b));
    const largestTerm = Math.max(...EXTREMES.map((type) => Math.abs(before[`__${type} ${name}`] ?? 0)));
    const rounding = 1e-9 * scale + 1e-14 * largestTerm * (before[ROW_COUNT] ?? 0) + 1e-6;
    const allowed = /^(HLL|theta)/.test(wholeName) ? 0.05 * scale : name.startsWith('doubleSum') ? rounding : 0;
    return name.startsWith('__') || a === b || Math.abs(a - b) <= allowed ? [] : `${name} was ${a} and became ${b}`;
  });
}
