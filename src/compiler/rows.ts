import { ALL_TIME, type Interval } from '../model/interval.ts';
import type { Input } from '../model/run.ts';
import { isJsonType, PARTITION_HOUR, type FieldType } from '../spec/fields.ts';
import { listFieldNames, type Column, type ColumnType, type Spec } from '../spec/spec.ts';
import { parseSql } from '../spec/sql-syntax.ts';
import { coalesceValues, isNullValue } from './coalesce.ts';
import { and, call, cast, isNotTrue, isNull, isTrue, op, or, value, when, type Expr } from './expr.ts';
import { buildJoins } from './joins.ts';
import { NO_VALUE } from './reader.ts';
import type { Check, RawField, Reader } from './readers/types.ts';
import { asCondition, translate } from './user-sql.ts';
import {
  createArrayReader,
  readBoolean,
  readDouble,
  readFloat,
  readJson,
  readLong,
  readNumber,
  readsAsWithin,
  readString,
  readStrings,
  readTime,
  readVersion,
  type Reading,
} from './values.ts';
import { floorTime } from './zones.ts';

export const FILTERED = 'filtered';
export const GOOD = 'good';

/** What a spec makes of each row of an input. */
export interface RowLogic {
  reader: Reader;
  /** In milliseconds; null where it cannot be read. */
  time: Expr;
  /** Whether that time lies in some whole hours. */
  isWithin: (hours: Interval[]) => Expr;
  /** By column name: each dimension's value and each metric's input. */
  values: Map<string, Expr>;
  /** True for rows that the filter keeps, or that are too broken for it to judge. Undefined if that is all rows. */
  filterCondition?: Expr;
  /** True for a row with a bad value. A bad time is not among them, because it is null and so fails by itself. */
  broken?: Expr;
  /** GOOD, FILTERED, or why the row is bad. */
  verdict: Expr;
  /** What follows the input in FROM. */
  joins: string[];
  /** With `latest`: which record a row is a version of, how new it is, and whether it is a deletion. */
  record?: { keys: Expr[]; version: Expr; deleted: Expr };
}

const READERS: Record<
  FieldType | ColumnType,
  (spec: Spec, name: string, raw: RawField, separator?: string) => Reading
> = {
  string: readString,
  time: readString,
  strings: readStrings,
  long: readLong,
  double: readDouble,
  float: readFloat,
  number: readNumber,
  boolean: readBoolean,
  json: readJson,
  'string[]': createArrayReader('string[]'),
  'long[]': createArrayReader('long[]'),
  'double[]': createArrayReader('double[]'),
};

function toScalar(type: FieldType | ColumnType): 'string' | 'long' | 'double' {
  return type === 'long' || type === 'boolean'
    ? 'long'
    : type === 'double' || type === 'float' || type === 'number'
      ? 'double'
      : 'string';
}

/** A function that Sluice does not know is taken to give a timestamp. */
function toRawTime(expr: Expr): RawField {
  if (expr.type === 'long' || expr.type === 'double') return { expr, kind: expr.type };
  return expr.type === 'string'
    ? { expr, kind: 'string' }
    : { expr: call('TIMESTAMP_TO_MILLIS', expr), kind: 'millis' };
}

/** True for a time inside the intervals. Each names the time once, since Druid would parse it again for each mention. */
export function buildRangeCondition(millis: Expr, intervals: Interval[]): Expr {
  return or(
    ...intervals.map(({ start, end }) =>
      op(call('ABS', op(millis, '-', (start + end - 1) / 2)), '<', (end - start) / 2),
    ),
  );
}

export function buildRowLogic(
  spec: Spec,
  reader: Reader,
  { window, laterOccurrence }: Pick<Input, 'window' | 'laterOccurrence'>,
  at: number,
): RowLogic {
  const checks = new Map<string, Check>(reader.malformed.map((check) => [check.reason, check]));
  const listTests = new Map<string, Expr | undefined>();
  /** A check applies only to the rows for which `isUsed` is true. */
  const read = (name: string, type: FieldType | ColumnType, separator?: string, isUsed?: Expr): Expr => {
    const raw = reader.field(name) ?? (isJsonType(type) ? { expr: NO_VALUE, kind: 'json' } : undefined);
    if (!raw) return cast(NO_VALUE, toScalar(type));
    listTests.set(name, raw.isList);
    const reading = READERS[type](spec, name, raw, separator);
    for (const check of [...(raw.checks ?? []), ...reading.checks]) {
      const condition = isUsed ? or(checks.get(check.reason)?.when, and(isUsed, check.when)) : check.when;
      checks.set(check.reason, { ...check, when: condition });
    }
    return reading.value;
  };
  const readFirst = (
    column: Pick<Column, 'from' | 'fallbacks'>,
    readField: (name: string, isUsed?: Expr) => Expr,
  ): Expr => {
    const [first = column.from, ...others] = listFieldNames(column).filter((name) => reader.field(name));
    return others.reduce(
      (earlier, name) => coalesceValues(earlier, readField(name, isNullValue(earlier))),
      readField(first),
    );
  };
  const evaluate = (sql: string): Expr =>
    translate(parseSql(sql), (name) => {
      const { type = 'string' } = spec.fields.find((field) => field.name === name) ?? {};
      return read(name, isJsonType(type) ? 'string' : type);
    });
  const readTimeFields = (column: Pick<Column, 'from' | 'fallbacks' | 'sql'>, range: Interval): Expr => {
    const parseTime = (raw: RawField): Expr => readTime(spec, raw, { window: range, now: at, laterOccurrence });
    if (column.sql) return parseTime(toRawTime(evaluate(column.sql)));
    return readFirst(column, (name) => {
      const raw = reader.field(name);
      for (const check of raw?.checks ?? []) checks.set(check.reason, check);
      return raw ? parseTime(raw) : cast(NO_VALUE, 'long');
    });
  };
  const buildValue = (column: Column): Expr => {
    const { sql, type, separator, isTime } = column;
    if (sql && !isTime) return cast(type === 'boolean' ? asCondition(evaluate(sql)) : evaluate(sql), toScalar(type));
    if (!isTime) return readFirst(column, (name, isUsed) => read(name, type, separator, isUsed));
    const millis = readTimeFields(column, ALL_TIME);
    const reason = `${column.from} is not a time in the format ${spec.time.format} (see time.format)`;
    checks.set(reason, { reason, when: isNull(millis) });
    return cast(
      floorTime(
        call('MILLIS_TO_TIMESTAMP', millis),
        { granularity: spec.granularity, chunk: 'all', zone: 'UTC', droppedDimensions: [] },
        [],
      ),
      'long',
    );
  };

  const joins = buildJoins(spec, (name) =>
    cast(
      buildValue(
        spec.dimensions.find((column) => column.name === name) ?? { name, type: 'string', from: name, optional: true },
      ),
      'string',
    ),
  );
  for (const check of joins.flatMap((join) => join.checks)) checks.set(check.reason, check);
  const filter = spec.filter ? asCondition(evaluate(spec.filter)) : undefined;
  const beforeFilter = [...checks.values()];
  const filterListTests = [...listTests.values()];
  const columns = [...spec.dimensions, ...spec.metrics.flatMap((metric) => metric.input ?? [])];
  const values = new Map(columns.map((column) => [column.name, buildValue(column)]));
  const rawTime = reader.field(spec.time.column);
  const stated = readTimeFields({ ...spec.time, from: spec.time.column }, window);
  const continues = reader.logs?.continuations && rawTime;
  const time = continues ? when([isNull(rawTime.expr), read(PARTITION_HOUR, 'long')], [undefined, stated]) : stated;
  const record = spec.latest && buildRecordLogic(spec.latest);

  function buildRecordLogic({ keys, by, deleted, maxLength }: NonNullable<Spec['latest']>): RowLogic['record'] {
    const demand = (reason: string, unless: Expr): unknown => checks.set(reason, { reason, when: unless });
    const readVersionField = (name: string): Expr => {
      const raw = reader.field(name);
      return raw ? readVersion(spec, raw, at) : cast(NO_VALUE, 'long');
    };
    const version = !by
      ? time
      : by.sql
        ? cast(buildValue({ ...by, type: 'long' }), 'long')
        : readFirst(by, readVersionField);
    if (by) demand(`${by.name} is neither a time nor a whole number`, isNull(version));
    for (const key of keys) demand(`the key ${key.name} is missing`, isNull(buildValue(key)));
    for (const [name, text] of [...values].filter(([, { type }]) => type === 'string'))
      demand(`${name} is longer than latest.maxLength`, op(call('STRLEN', text), '>', maxLength));
    const isDeletion = deleted ? when([asCondition(evaluate(deleted)), 1], [undefined, 0]) : value(0);
    return { keys: keys.map((key) => cast(buildValue(key), 'string')), version, deleted: isDeletion };
  }
  const all = [...checks.values()];
  const anyOf = (some: Check[]): Expr | undefined =>
    some.length > 0 ? or(...some.flatMap((check) => (check.isRefinement ? [] : check.when))) : undefined;
  const branch = (check: Check): [Expr, string] => [check.when, check.reason];
  return {
    reader,
    time,
    isWithin: (hours) => or(rawTime && readsAsWithin(spec, rawTime, hours), buildRangeCondition(time, hours)),
    values,
    record,
    joins: joins.map(({ sql }) => sql),
    filterCondition: filter && or(isTrue(or(filter, anyOf(beforeFilter))), ...filterListTests),
    broken: anyOf(all),
    verdict: when(
      ...beforeFilter.map(branch),
      ...(filter ? [branch({ when: isNotTrue(filter), reason: FILTERED })] : []),
      [
        isNull(time),
        `${spec.time.column} is not a time in the format ${spec.time.format} (see time.format${reader.logs ? ' and source.continuations' : ''})`,
      ],
      ...all.slice(beforeFilter.length).map(branch),
      [buildRangeCondition(time, [window]), GOOD],
      [undefined, `${spec.time.column} is too far from the folder's hour (see time.format and source.maxLateness)`],
    ),
  };
}

/** What keeps a spec from running as a native task, if anything does. */
export function findMsqOnlyFeature(spec: Spec): string | undefined {
  if ('sql' in spec.definition) return 'a derived table';
  return spec.latest ? 'latest' : spec.sources.map(findMsqOnlyExpression).find(Boolean);
}

export function findMsqOnlyExpression(spec: Spec): string | undefined {
  if (Object.keys(spec.joins).length > 0) return 'a join';
  const expressions = [
    spec.latest?.deleted,
    spec.filter,
    spec.time.sql,
    ...spec.dimensions.map(({ sql }) => sql),
    ...spec.metrics.map(({ input }) => input?.sql),
  ];
  return expressions.flatMap((sql) => (sql && translate(parseSql(sql), () => value('')).msqOnly) || [])[0];
}
