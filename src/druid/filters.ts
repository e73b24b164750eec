import type { Condition } from '../model/erasure.ts';
import { escapeRegex } from '../model/util.ts';
import type { RowFilter } from './druid.ts';

/** False, and never unknown, where a column is null, so that its negation keeps those rows. */
function buildConditionFilter(condition: Condition): object {
  const fields = condition.flatMap(({ column: dimension, values }) => [
    { type: 'in', dimension, values },
    { type: 'not', field: { type: 'selector', dimension, value: null } },
  ]);
  return { type: 'and', fields };
}

export function buildNativeFilter(filter: RowFilter): object {
  if ('texts' in filter) {
    const pattern = `(?i)${filter.texts.map(escapeRegex).join('|')}`;
    return { type: 'or', fields: filter.columns.map((dimension) => ({ type: 'regex', dimension, pattern })) };
  }
  const field = { type: 'or', fields: filter.conditions.map(buildConditionFilter) };
  return filter.isNegated ? { type: 'not', field } : field;
}
