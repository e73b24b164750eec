// From the text of an erasure's condition to the tables that it concerns. No message repeats a value.
import { SqlColumn, SqlComparison, SqlExpression, SqlLiteral, SqlRecord, type SqlBase } from 'druid-query-toolkit';
import { countCombinations, type Condition, type Erasure, type ErasureTarget } from '../model/erasure.ts';
import { InputError } from '../model/errors.ts';
import { computeHash } from '../model/hash.ts';
import { groupBy, unique } from '../model/util.ts';
import { isSketchMetric, listInputTables, type ColumnType, type Spec } from './spec.ts';
import { getNestingDepth } from './sql-syntax.ts';

export const MAX_CONDITION_VALUES = 10_000;
const MAX_DEPTH = 3;
const FORM =
  "where must be column = 'value' or column IN ('a', 'b'), or several of those joined by AND. Text goes in single quotes.";

/** `specs` are all tables of the cluster. */
export function planErasure(spec: Spec, where: string, specs: Spec[]): Erasure {
  const condition = parseCondition(spec, where);
  const targets = new Map<string, ErasureTarget>([
    [spec.datasource, { datasource: spec.datasource, condition, inputs: [] }],
  ]);
  if (spec.history)
    targets.set(spec.history.datasource, { datasource: spec.history.datasource, condition, inputs: [] });
  // A table may read another one that comes later in `specs`.
  for (let round = 0, count = 0; round < 2 || count < targets.size; round++) {
    count = targets.size;
    for (const reader of specs.filter(({ datasource }) => datasource !== spec.datasource)) {
      const inputs = listInputTables(reader).flatMap(({ table, spec: input }) => {
        const target = targets.get(input.datasource);
        return target ? { ...target, table } : [];
      });
      if (inputs.length === 0) continue;
      const mapped = inputs
        .map((input) => input.condition && mapCondition(reader, input.table, input.condition))
        .find(Boolean);
      const { datasource } = reader;
      targets.set(datasource, { datasource, condition: mapped, inputs: inputs.map((input) => input.datasource) });
    }
  }
  return {
    condition,
    key: computeHash([spec.datasource, condition]),
    inputs: [],
    dependents: [...targets.values()].slice(1),
  };
}

/** The condition in a derived table's terms, if that stores each of its columns unchanged. */
function mapCondition({ lineage, dimensions }: Spec, table: string, condition: Condition): Condition | undefined {
  const terms = condition.flatMap(({ column, values }) => {
    const copies = (lineage?.columns ?? []).filter(({ origins }) => {
      const own = origins.filter((origin) => origin.table === table);
      return own.length > 0 && own.every((origin) => origin.column === column && !origin.isComputed);
    });
    const stored = dimensions.filter(
      ({ from, sql, type }) => !sql && ERASABLE_TYPES.includes(type) && copies.some(({ name }) => name === from),
    );
    return (dimensions.length > 0 ? stored : copies).slice(0, 1).map(({ name }) => ({ column: name, values }));
  });
  return terms.length === condition.length ? terms : undefined;
}

const ERASABLE_TYPES: ColumnType[] = ['string', 'long', 'boolean'];

/** Undefined unless the table stores a dimension of that name. A derived table without `dimensions` has any type. */
export function findDimensionType({ dimensions, lineage }: Spec, name: string): ColumnType | undefined {
  if (dimensions.length > 0) return dimensions.find((dimension) => dimension.name === name)?.type;
  return name !== '__time' && lineage?.columns.some((column) => column.name === name) ? 'string' : undefined;
}

export function isComputedDimension({ sources }: Spec, name: string): boolean {
  return sources.some(({ dimensions }) => dimensions.some((dimension) => dimension.name === name && dimension.sql));
}

function parseCondition(spec: Spec, where: string): Condition {
  const parts = getNestingDepth(where) <= MAX_DEPTH ? SqlExpression.maybeParse(where)?.decomposeViaAnd() : undefined;
  if (!parts?.length) throw new InputError(FORM);
  const condition = parts.map((part) => {
    if (
      !(part instanceof SqlComparison && part.lhs instanceof SqlColumn && ['=', 'IN'].includes(part.op)) ||
      part.decorator
    )
      throw new InputError(FORM);
    const column = part.lhs.getName();
    const type = getErasableType(spec, column);
    const literals =
      part.op === 'IN' && part.rhs instanceof SqlRecord ? (part.rhs.expressions?.values ?? []) : [part.rhs];
    return { column, values: unique(literals.map((literal) => toStoredText(literal, column, type))) };
  });
  const repeated = groupBy(condition, ({ column }) => column).find((terms) => terms.length > 1);
  if (repeated) throw new InputError(`where names ${repeated[0].column} twice. For several values, use IN.`);
  if (countCombinations(condition) > MAX_CONDITION_VALUES)
    throw new InputError(`where has ${countCombinations(condition)} values; the maximum is ${MAX_CONDITION_VALUES}.`);
  return condition;
}

function getErasableType(spec: Spec, column: string): ColumnType {
  const type = findDimensionType(spec, column);
  if (type && ERASABLE_TYPES.includes(type)) return type;
  if (type)
    throw new InputError(`${column} has the type ${type}. Only a string, long or boolean dimension can select rows.`);
  const sketch = spec.metrics.find(
    (metric) => isSketchMetric(metric) && [metric.name, metric.input?.from].includes(column),
  );
  throw new InputError(
    sketch
      ? `${column} is stored only inside the sketch ${sketch.name}, from which no value can be removed.`
      : `The spec of ${spec.datasource} has no dimension ${column}. If older chunks store it, add it to the spec again.`,
  );
}

function toStoredText(node: SqlBase, column: string, type: ColumnType): string {
  if (!(node instanceof SqlLiteral)) throw new InputError(FORM);
  const { value } = node;
  if (value === null) throw new InputError(`where compares ${column} with NULL. Rows with null there always stay.`);
  if (typeof value === 'string' && type === 'string' && value.isWellFormed()) return value;
  if (typeof value === 'boolean' && type === 'boolean') return `${Number(value)}`;
  // The literal's own text has every digit.
  const digits = typeof value === 'string' ? value : node.changeParens([]).toString();
  if (!/^[+-]?\d+$/.test(digits)) throw new InputError(`where has a value that ${column}, a ${type}, cannot have.`);
  return type === 'string' ? digits : `${BigInt(digits)}`;
}
