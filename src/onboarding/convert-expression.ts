// Druid's native expressions and filters as the SQL of a spec.
import { z } from 'zod';
import { column, quoteName, quoteText } from '../compiler/expr.ts';
import { translate } from '../compiler/user-sql.ts';
import { InputError } from '../model/errors.ts';
import { FUNCTIONS } from '../spec/functions.ts';
import { parseSql } from '../spec/sql-syntax.ts';

const TOKEN =
  /\s+|'((?:[^'\\]|\\.)*)'|"([^"]*)"|([A-Za-z_]\w*)(\s*\()?|[\d.]+(?:e[-+]?\d+)?|[=!<>]=|&&|\|\||[-+*/<>!(),]/gy;
const OPERATORS: Record<string, string> = { '==': '=', '!=': '<>', '&&': ' AND ', '||': ' OR ', '!': ' NOT ' };
/** Those that take the same arguments in both languages. */
const SQL_NAMES = new Map([
  ...[...FUNCTIONS].flatMap(([name, { native }]): [string, string][] => (native ? [[native, name]] : [])),
  ['nvl', 'COALESCE'],
]);

/** Undefined if any part of it has no SQL form here. */
export function convertExpression(expression: string, getField: (name: string) => string): string | undefined {
  const tokens = [...expression.matchAll(TOKEN)];
  if (tokens.map(([token]) => token).join('') !== expression) return undefined;
  const parts = tokens.map(([token, text, quoted, word, opening]) => {
    if (text !== undefined) return /\\[^'\\]/.test(text) ? undefined : quoteText(text.replace(/\\(.)/g, '$1'));
    if (opening)
      return SQL_NAMES.has(word?.toLowerCase() ?? '') ? `${SQL_NAMES.get(word?.toLowerCase() ?? '')}(` : undefined;
    const name = quoted ?? word;
    // The native __time is the parsed time, which a spec's expressions do not have.
    if (name === '__time') return undefined;
    return word === 'null' ? 'NULL' : name === undefined ? (OPERATORS[token] ?? token) : quoteName(getField(name));
  });
  const sql = parts.join('');
  try {
    return parts.includes(undefined) || translate(parseSql(sql), (name) => column(name, 'unknown')).msqOnly
      ? undefined
      : sql;
  } catch (error) {
    if (error instanceof InputError) return undefined;
    throw error;
  }
}

const scalar = z.union([z.string(), z.number()]);
const bounds = { lower: scalar.nullish(), upper: scalar.nullish() };
const onDimension = { dimension: z.string(), extractionFn: z.null().optional() };
const nativeFilter = z.discriminatedUnion('type', [
  z.object({ type: z.enum(['and', 'or']), fields: z.array(z.unknown()).min(1) }),
  z.object({ type: z.literal('not'), field: z.unknown() }),
  z.object({ type: z.literal('expression'), expression: z.string() }),
  z.object({ type: z.literal('selector'), ...onDimension, value: scalar.nullish() }),
  z.object({ type: z.literal('in'), ...onDimension, values: z.array(scalar).min(1) }),
  z.object({ type: z.enum(['like', 'regex']), ...onDimension, pattern: z.string(), escape: z.null().optional() }),
  z.object({
    type: z.literal('bound'),
    ...onDimension,
    ...bounds,
    lowerStrict: z.boolean().nullish(),
    upperStrict: z.boolean().nullish(),
    ordering: z.enum(['numeric', 'lexicographic']).nullish(),
  }),
  z.object({
    type: z.literal('range'),
    column: z.string(),
    ...bounds,
    lowerOpen: z.boolean().nullish(),
    upperOpen: z.boolean().nullish(),
  }),
  z.object({ type: z.literal('equals'), column: z.string(), matchValue: scalar }),
  z.object({ type: z.literal('null'), column: z.string() }),
]);

/** A column that a filter may name: a source field or a transform. */
export interface FilterColumn {
  sql: string;
  isNumeric: boolean;
}

function toLiteral(value: string | number, isNumeric: boolean): string {
  return typeof value === 'number' || (isNumeric && /^-?\d+(\.\d+)?$/.test(value)) ? String(value) : quoteText(value);
}

/** Undefined if any part of it has no SQL form here. */
export function convertFilter(
  given: unknown,
  findColumn: (name: string) => FilterColumn | undefined,
): string | undefined {
  const filter = nativeFilter.safeParse(given).data;
  if (!filter) return undefined;
  if (filter.type === 'expression') {
    const names: string[] = [];
    const template = convertExpression(filter.expression, (name) => `column ${names.push(name) - 1}`);
    const columns = names.map(findColumn);
    return columns.includes(undefined)
      ? undefined
      : template?.replace(/"column (\d+)"/g, (_, index: string) => columns[Number(index)]?.sql ?? '');
  }
  if (filter.type === 'not' || 'fields' in filter) {
    const parts = (filter.type === 'not' ? [filter.field] : filter.fields).map((part) =>
      convertFilter(part, findColumn),
    );
    if (parts.includes(undefined)) return undefined;
    // A native `not` keeps the rows in which the field is null.
    return filter.type === 'not'
      ? `(${parts[0]}) IS NOT TRUE`
      : parts.map((part) => `(${part})`).join(` ${filter.type.toUpperCase()} `);
  }
  const found = findColumn('dimension' in filter ? filter.dimension : filter.column);
  if (!found) return undefined;
  const { sql, isNumeric } = found;
  if ('pattern' in filter)
    return filter.type === 'like'
      ? `${sql} LIKE ${quoteText(filter.pattern)}`
      : `REGEXP_LIKE(${sql}, ${quoteText(filter.pattern)})`;
  if (filter.type === 'in')
    return `${sql} IN (${filter.values.map((value) => toLiteral(value, isNumeric)).join(', ')})`;
  if (filter.type === 'bound' || filter.type === 'range') {
    const [isLowerOpen, isUpperOpen] =
      filter.type === 'bound' ? [filter.lowerStrict, filter.upperStrict] : [filter.lowerOpen, filter.upperOpen];
    const comparesNumbers = isNumeric || (filter.type === 'bound' && filter.ordering === 'numeric');
    const compare = (operator: string, bound?: string | number | null): string[] =>
      bound === undefined || bound === null ? [] : [`${sql} ${operator} ${toLiteral(bound, comparesNumbers)}`];
    return (
      [...compare(isLowerOpen ? '>' : '>=', filter.lower), ...compare(isUpperOpen ? '<' : '<=', filter.upper)].join(
        ' AND ',
      ) || undefined
    );
  }
  const value = filter.type === 'null' ? undefined : filter.type === 'equals' ? filter.matchValue : filter.value;
  return value === undefined || value === null ? `${sql} IS NULL` : `${sql} = ${toLiteral(value, isNumeric)}`;
}
