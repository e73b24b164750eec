import { C, SqlColumn, SqlExpression, SqlFunction, SqlLiteral, SqlQuery } from 'druid-query-toolkit';
import { z } from 'zod';
import { translate } from '../compiler/user-sql.ts';
import { column } from '../compiler/expr.ts';
import { InputError, getErrorMessage } from '../model/errors.ts';
import type { ColumnType } from '../spec/spec.ts';
import { parseSql } from '../spec/sql-syntax.ts';
import {
  CONVERTED_COMMENTS,
  convertGranularity,
  convertInput,
  buildDimensionEntry,
  inputFormat,
  inputSource,
  convertAutoFormat,
  convertChunk,
  type Destination,
} from './convert-input.ts';
import type { Draft } from './spec-text.ts';

const AGGREGATES: Record<string, string> = {
  SUM: 'sum',
  MIN: 'min',
  MAX: 'max',
  DS_HLL: 'distinct',
  APPROX_COUNT_DISTINCT_DS_HLL: 'distinct',
  DS_THETA: 'theta',
  APPROX_COUNT_DISTINCT_DS_THETA: 'theta',
  DS_QUANTILES_SKETCH: 'quantiles',
};
const TYPES: Record<string, 'string' | 'long' | 'double'> = {
  string: 'string',
  varchar: 'string',
  long: 'long',
  bigint: 'long',
  double: 'double',
  float: 'double',
};
const NESTED_TYPES: [RegExp, ColumnType][] = [
  [/json/, 'json'],
  [/(varchar array|array<string>)/, 'string[]'],
  [/(bigint array|array<long>)/, 'long[]'],
  [/(double array|array<double>)/, 'double[]'],
];

function parseCall(
  expression: SqlExpression | undefined,
): { name: string; args: readonly SqlExpression[] } | undefined {
  if (!(expression instanceof SqlFunction) || expression.whereClause || expression.decorator) return undefined;
  return { name: expression.getEffectiveFunctionName(), args: expression.args?.values ?? [] };
}

function getLiteralText(expression: SqlExpression | undefined): string | undefined {
  return expression instanceof SqlLiteral && typeof expression.value === 'string' ? expression.value : undefined;
}

/** The input of a statement that reads one EXTERN, directly or through a plain `WITH x AS (SELECT * FROM …)`. */
function parseExtern(query: SqlQuery): { source: unknown; format: unknown; types: Map<string, string> } {
  const calls: SqlFunction[] = [];
  const selects: SqlQuery[] = [];
  query.walk((node) => {
    if (node instanceof SqlFunction) calls.push(node);
    if (node instanceof SqlQuery) selects.push(node);
    return node;
  });
  const [extern, another] = calls.filter((call) => call.getEffectiveFunctionName() === 'EXTERN');
  const inner = selects.filter((select) => select !== query);
  const passesThrough = (select: SqlQuery): boolean =>
    select.hasStarInSelect() && !select.whereClause && !select.groupByClause && !select.limitClause;
  if (
    !extern ||
    another ||
    selects.some((select) => select.hasJoin() || select.unionQuery) ||
    !inner.every(passesThrough)
  ) {
    throw new InputError(
      'Only a statement that selects from one EXTERN, without joins or sub-queries, can be converted.',
    );
  }
  const [source, format, signature] = (extern.args?.values ?? []).map((argument): unknown =>
    // Druid's documentation breaks lines inside inline data.
    JSON.parse(getLiteralText(argument)?.replace(/[\r\n]+/g, ' ') ?? 'null'),
  );
  const declared = calls
    .flatMap((call) => call.getColumnDeclarations() ?? [])
    .map(({ column: name, columnType }) => ({ name: name.name, type: String(columnType) }));
  const columns = z.array(z.object({ name: z.string(), type: z.string() })).safeParse(signature).data ?? declared;
  return { source, format, types: new Map(columns.map(({ name, type }) => [name, type.toLowerCase()])) };
}

function convertTime(
  expression: SqlExpression,
  destination: Destination,
  lost: string[],
): { time: Record<string, unknown>; granularity?: string } {
  const { name, args: [first, second, third] = [] } = parseCall(expression) ?? {};
  const [, floored, unit] = /^FLOOR\((.*) TO (\w+)\)$/is.exec(String(expression.prettify())) ?? [];
  if (floored && unit)
    return {
      ...convertTime(SqlExpression.parse(floored), destination, lost),
      granularity: convertGranularity(unit, lost),
    };
  if (name === 'TIME_FLOOR' && first && !third)
    return {
      ...convertTime(first, destination, lost),
      granularity: convertGranularity(getLiteralText(second) ?? '', lost),
    };
  // Druid's console writes this for the format auto.
  const [autoField] = /^CASE WHEN CAST\(.* AS BIGINT\) > 0 THEN MILLIS_TO/is.test(
    String(expression).replace(/\s+/g, ' '),
  )
    ? expression.getUsedColumnNames()
    : [];
  if (autoField) return { time: { column: autoField, format: convertAutoFormat(destination, lost) } };
  if (name === 'TIME_PARSE' && first instanceof SqlColumn)
    return { time: { column: first.getName(), format: getLiteralText(second) ?? 'iso', zone: getLiteralText(third) } };
  const [, field, seconds] =
    (name === 'MILLIS_TO_TIMESTAMP' && /^"?([^"*\s]+)"?(\s*\*\s*1000)?$/.exec(String(first))) || [];
  if (field) return { time: { column: field, format: seconds ? 'seconds' : 'millis' } };
  return { time: { sql: String(expression.prettify()) } };
}

export function draftFromMsq(statement: string, destination: Destination = {}): Draft {
  if (/\bINSERT\s+INTO\s+EXTERN\b/i.test(statement))
    throw new InputError('It exports rows from Druid, and Sluice only loads them.');
  let query: SqlQuery;
  let extern: ReturnType<typeof parseExtern>;
  try {
    query = SqlQuery.parse(
      statement
        .trim()
        .replace(/^(\s*(--.*\n|SET\s[^;]*;))+|;$/gi, '')
        .trim(),
    );
    extern = parseExtern(query);
  } catch (error) {
    throw error instanceof InputError
      ? error
      : new InputError(`It is neither JSON nor an MSQ statement: ${getErrorMessage(error).slice(-200)}`);
  }
  const datasource = query.getIngestTable() && String(query.getIngestTable()).replaceAll('"', '');
  const [from, format] = [inputSource.safeParse(extern.source).data, inputFormat.safeParse(extern.format).data];
  if (!datasource || !from || !format)
    throw new InputError('It must be an INSERT or REPLACE whose EXTERN has a JSON source and format.');
  const overwritten = query.replaceClause?.whereClause;
  const lost = overwritten ? [`OVERWRITE ${String(overwritten)}: all rows from source.startAt on load.`] : [];
  const { source, fieldOf } = convertInput(from, format, destination, lost);
  const getColumnType = (name: string): 'string' | 'long' | 'double' => TYPES[extern.types.get(name) ?? ''] ?? 'string';
  const fields = new Map<string, string>();

  /** An expression as a spec's `sql`, with its type. */
  const computed = (expression: SqlExpression): { sql: string; type: string } => {
    const { type } = translate(parseSql(String(expression.prettify())), (name) => {
      if (getColumnType(name) !== 'string') fields.set(fieldOf(name), getColumnType(name));
      return column(name, getColumnType(name));
    });
    const renamed = expression.walk((node) =>
      node instanceof SqlColumn && fieldOf(node.getName()) !== node.getName() ? C(fieldOf(node.getName())) : node,
    );
    return {
      sql: String(renamed.prettify()).replace(/\bTEXTCAT\(/g, 'CONCAT('),
      type: type === 'boolean' || type === 'timestamp' ? 'long' : (TYPES[type] ?? 'string'),
    };
  };

  const [dimensions, metrics] = [new Map<string, unknown>(), new Map<string, unknown>()];
  const addColumn = (name: string, field: string): void => {
    const declared = extern.types.get(field) ?? '';
    const type =
      declared === 'float'
        ? declared
        : (TYPES[declared] ?? NESTED_TYPES.find(([pattern]) => pattern.test(declared))?.[1]);
    if (type) dimensions.set(name, buildDimensionEntry(name, type, fieldOf(field), destination));
    else lost.push(`The column ${name} of type ${declared}.`);
  };
  let timing: ReturnType<typeof convertTime> = { time: { column: '' } };
  for (const item of query.getSelectExpressionsArray()) {
    const [name, expression] = [item.getOutputName() ?? '', item.getUnderlyingExpression()];
    const { name: called = '', args: [argument, sizeArgument] = [] } = parseCall(expression) ?? {};
    const aggregate = AGGREGATES[called];
    try {
      if (name === '__time') timing = convertTime(expression, destination, lost);
      else if (called === 'COUNT' && String(argument) === '*') metrics.set(name, 'count');
      else if (aggregate && argument) {
        const { sql, type } =
          argument instanceof SqlColumn
            ? { sql: undefined, type: getColumnType(argument.getName()) }
            : computed(argument);
        const typed = ['sum', 'min', 'max'].includes(aggregate) && { type: type === 'long' ? type : 'double' };
        const size = sizeArgument instanceof SqlLiteral ? Number(sizeArgument.value) : undefined;
        metrics.set(name, {
          [aggregate]: argument instanceof SqlColumn ? fieldOf(argument.getName()) : name,
          sql,
          size: size && (aggregate === 'distinct' ? 2 ** size : size),
          ...typed,
        });
      } else if (/^(ARRAY_TO_MV|MV_TO_ARRAY)$/.test(called) && argument instanceof SqlColumn)
        dimensions.set(name, buildDimensionEntry(name, 'strings', fieldOf(argument.getName()), destination));
      else if (expression instanceof SqlColumn) addColumn(name, expression.getName());
      else if (String(expression) === '*') for (const field of extern.types.keys()) addColumn(field, field);
      else dimensions.set(name, computed(expression));
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      lost.push(`The column ${String(item)}, which ${error.message}.`);
    }
  }

  const where = query.getWhereExpression();
  let filter: string | undefined;
  try {
    filter = where && computed(where).sql;
  } catch (error) {
    // An empty filter is not valid, so rows that the old job dropped cannot load by an oversight.
    filter = '';
    lost.push(`The WHERE clause, which ${getErrorMessage(error)}.`);
  }
  if (query.groupByClause && metrics.size === 0) lost.push('GROUP BY without aggregates: equal rows are kept apart.');
  if (query.havingClause ?? query.limitClause) lost.push('HAVING and LIMIT.');
  const { chunk, source: alignedSource } = convertChunk(
    String(query.partitionedByClause).replace(/^PARTITIONED\s+BY\s+/i, ''),
    source,
    lost,
  );
  const names = query.getSelectExpressionsArray().map((item) => item.getOutputName());
  const clusterBy = (query.clusteredByClause?.expressions.values ?? []).map(
    (key) => (key instanceof SqlLiteral ? names[Number(key.value) - 1] : key.getOutputName()) ?? String(key),
  );
  for (const name of clusterBy.filter((key) => !dimensions.has(key))) lost.push(`CLUSTERED BY ${name}.`);
  const spec = {
    datasource,
    source: { ...alignedSource, fields: fields.size > 0 ? Object.fromEntries(fields) : undefined },
    time:
      typeof timing.time.column === 'string' ? { ...timing.time, column: fieldOf(timing.time.column) } : timing.time,
    dimensions: Object.fromEntries(dimensions),
    filter,
    metrics: metrics.size > 0 ? Object.fromEntries(metrics) : undefined,
    granularity: timing.granularity,
    chunk,
    clusterBy: clusterBy.length > 0 ? clusterBy.filter((key) => dimensions.has(key)) : undefined,
  };
  return { spec, comments: CONVERTED_COMMENTS, notes: lost.map((item) => `Not carried over: ${item}`) };
}
