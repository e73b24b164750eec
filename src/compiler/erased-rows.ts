// Tests a row against thousands of erased values. A list of that length in IN would take Druid minutes to plan, and
// native tasks have no IN. So all values are one literal, and a binary search finds the part of it to look in.
import { buildTokenPattern, listCombinations, type Condition } from '../model/erasure.ts';
import { getMax, getMin, groupBy, splitIntoBatches, sum, unique, type NonEmpty } from '../model/util.ts';
import { and, call, cast, column, isNotTrue, isTrue, not, op, or, value, when, type Expr } from './expr.ts';

const MIN_KEYS_PER_LIST = 256;
/** Planning time grows with the square of this. */
const MAX_LIST_COUNT = 32;

/** Two characters that no value has. */
function findSeparators(text: string): [string, string] {
  const found = [...'|,:/=^'].filter((character) => !text.includes(character));
  for (let code = 0xe000; found.length < 2; code++)
    if (!text.includes(String.fromCodePoint(code))) found.push(String.fromCodePoint(code));
  return found as [string, string];
}

function buildMatch(conditions: NonEmpty<Condition>, readColumn: (name: string) => Expr): Expr {
  const combinations = conditions.flatMap(listCombinations);
  const [keySeparator, partSeparator] = findSeparators(combinations.flat().join(''));
  const parts = conditions[0].map(({ column: name }) => cast(readColumn(name), 'string'));
  const key = parts.reduce((left, right) => call('CONCAT', left, partSeparator, right));
  const keys = unique(combinations.map((values) => values.join(partSeparator))).sort();
  const lists = splitIntoBatches(keys, Math.max(MIN_KEYS_PER_LIST, Math.ceil(keys.length / MAX_LIST_COUNT)));
  const lengths = lists.map((list) => list.join(keySeparator).length + 1);
  const findOffset = (start: number, end: number): Expr => {
    if (end - start === 1) return value(1 + sum(lengths.slice(0, start)));
    const middle = (start + end) >> 1;
    return when(
      [op(key, '<', lists[middle]?.[0] ?? ''), findOffset(start, middle)],
      [undefined, findOffset(middle, end)],
    );
  };
  const allKeys = value(['', ...keys, ''].join(keySeparator));
  const candidates =
    lists.length > 1 ? call('SUBSTRING', allKeys, findOffset(0, lists.length), getMax(lengths) + 1) : allKeys;
  const position = call('STRPOS', candidates, call('CONCAT', keySeparator, key, keySeparator));
  // A value with the separator in it could match two neighbours.
  return and(op(position, '>', 0), not(call('CONTAINS_STRING', key, keySeparator)));
}

/** True for the rows that stay, and never null. Without `values`, the columns are read under their names. */
export function buildUnerasedCondition(
  conditions: Condition[] = [],
  values = new Map<string, Expr>(),
): Expr | undefined {
  const readColumn = (name: string): Expr => values.get(name) ?? column(name, 'unknown');
  const sorted = conditions.map((condition) => condition.toSorted((a, b) => (a.column < b.column ? -1 : 1)));
  const groups = groupBy(sorted, (condition) => condition.map((term) => term.column));
  return groups.length > 0 ? isNotTrue(or(...groups.map((group) => buildMatch(group, readColumn)))) : undefined;
}

/** Of several terms, the one with the longest values, which other rows are least likely to contain. */
function listDistinctiveValues(condition: Condition): string[] {
  const getLength = ({ values }: Condition[number]): number => getMin(values.map(({ length }) => length));
  return condition.toSorted((a, b) => getLength(b) - getLength(a))[0]?.values ?? [];
}

/** A reject may be unparsable, and have an erased value all the same. */
export function withholdErasedText(content: Expr, conditions: Condition[] = []): Expr {
  const values = conditions.flatMap(listDistinctiveValues);
  if (values.length === 0) return content;
  const containsValue = isTrue(call('REGEXP_LIKE', content, `(?i)${buildTokenPattern(values)}`));
  return when([containsValue, '(Withheld, since it contains an erased value.)'], [undefined, content]);
}
