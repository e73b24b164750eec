// One value from several fields or stored columns.
import type { ValueType } from '../spec/functions.ts';
import { call, column, combine, isNull, op, when, type Expr } from './expr.ts';
import { toJsonText } from './json-values.ts';

/** A scalar function of a multi-value string would be applied to each of its values. */
export function toArray(list: Expr): Expr {
  return list.type === 'strings'
    ? combine('strings', [list], list.array ?? `MV_TO_ARRAY(${list.sql})`, list.native)
    : combine('strings', [list], `ARRAY[${list.sql}]`, `array(${list.native})`);
}

/** Druid stores no value, an empty list and a list of one null alike, and prints a null element as `null`. */
export function isNullValue(operand: Expr): Expr {
  if (operand.type === 'json' || operand.type === 'array') return isNull(toJsonText(operand));
  if (operand.type !== 'strings') return isNull(operand);
  const { sql, native } = toArray(operand);
  return combine(
    'boolean',
    [operand],
    `(COALESCE(ARRAY_TO_STRING(${sql}, ','), 'null') = 'null' AND COALESCE(ARRAY_OFFSET_OF(${sql}, 'null'), -1) < 0)`,
    `((nvl(array_to_string(${native},','),'null') == 'null') && (nvl(array_offset_of(${native},'null'),-1) < 0))`,
  );
}

/** A stored column. In a query, Druid refuses a multi-value one that is used both as a scalar and as an array. */
export function readStored(name: string, type: ValueType): Expr {
  const stored = column(name, type);
  return type === 'strings' ? { ...stored, native: `mv_to_array(${stored.native})` } : stored;
}

/** `first`, or `second` where that is null. */
export function coalesceValues(first: Expr, second: Expr): Expr {
  if (first.type !== 'strings' && second.type !== 'strings') return call('COALESCE', first, second);
  const chosen = when([isNullValue(first), toArray(second)], [undefined, toArray(first)]);
  return { ...chosen, sql: `ARRAY_TO_MV(${chosen.sql})`, array: chosen.sql };
}

/**
 * The value of a column that is stored under several names. `aggregate` is a metric's, or its aggregator's type: a
 * compaction may have rolled rows with different names up into one.
 */
export function mergeStoredValues(values: Expr[], aggregate = ''): Expr {
  return values.reduce((first, second) => {
    if (/(sum|count)$/i.test(aggregate)) return call('COALESCE', op(first, '+', second), first, second);
    if (/(min|max)$/i.test(aggregate)) return call(/min$/i.test(aggregate) ? 'LEAST' : 'GREATEST', first, second);
    return coalesceValues(first, second);
  });
}
