import {
  SqlBase,
  SqlExpression,
  SqlFunction,
  SqlPlaceholder,
  SqlQuery,
  SqlTable,
  SqlWithQuery,
  type SqlWithPart,
} from 'druid-query-toolkit';
import { InputError } from '../model/errors.ts';
import { unique } from '../model/util.ts';
import { getNestingDepth, stripQuotedText } from './sql-syntax.ts';

export const MAX_SELECT_LENGTH = 10_000;
const MAX_DEPTH = 20;

export interface Select {
  query: SqlQuery | SqlWithQuery;
  /** Printed from its parts, so that no comment of the original is left. */
  text: string;
  /** Those of the allowed tables that it reads. */
  tables: string[];
  functions: string[];
}

/** Reads one SELECT that names only these tables and its own CTEs. Throws an InputError that completes "The SQL…". */
export function parseSelect(sql: string, allowed: string[]): Select {
  return checkSelect(parseQuery(sql), allowed);
}

export function parseQuery(sql: string): Select['query'] {
  if (sql.length > MAX_SELECT_LENGTH) throw new InputError(`is longer than ${MAX_SELECT_LENGTH} characters`);
  if (getNestingDepth(sql) > MAX_DEPTH) throw new InputError(`nests more than ${MAX_DEPTH} brackets`);
  const query = parseStatement(sql).prettify();
  if (!isQuery(query)) throw new InputError('must be one SELECT');
  return query;
}

export function checkSelect(query: Select['query'], allowed: string[]): Select {
  const found = { tables: [] as string[], functions: [] as string[], selects: 0 };
  query.walk((node, ancestors) => {
    if (isQuery(node)) checkQuery(node, allowed);
    if (node instanceof SqlQuery) found.selects++;
    if (node instanceof SqlPlaceholder) throw new InputError('cannot take parameters');
    if (node instanceof SqlFunction) {
      const name = node.getEffectiveFunctionName();
      if (node.namespace ?? /^(TABLE|EXTERN)$/.test(name)) throw new InputError('cannot use table functions');
      found.functions.push(name);
    }
    if (node instanceof SqlTable && !isCte(getUnqualifiedName(node), ancestors)) {
      if (!allowed.includes(node.getName()))
        throw new InputError(`reads ${node.getName()}, which is not one of: ${allowed.join(', ') || 'no tables'}`);
      found.tables.push(node.getName());
    }
    return node;
  });
  const text = String(query);
  // The library does not walk into every kind of clause.
  const bare = stripQuotedText(text);
  if (/--|\/[*/]|;/.test(bare) || bare.match(/\bSELECT\b/gi)?.length !== found.selects)
    throw new InputError('has a comment or a subquery in a place where it cannot be checked');
  return { query, text, tables: unique(found.tables), functions: unique(found.functions) };
}

function parseStatement(sql: string): SqlBase {
  try {
    return SqlExpression.parse(sql.trim().replace(/;$/, ''));
  } catch (error) {
    const { location } = error as { location?: { start: { line: number; column: number } } };
    const at = location ? ` at line ${location.start.line}, column ${location.start.column}` : '';
    throw new InputError(
      `cannot be read${at}. It must be one SELECT, with reserved words in double quotes, and without %, EXISTS, FETCH, a type of several words or with a size, such as DECIMAL(p, s), or a UNION that is not UNION ALL`,
    );
  }
}

export function isQuery(node: SqlBase): node is SqlQuery | SqlWithQuery {
  return node instanceof SqlQuery || node instanceof SqlWithQuery;
}

function checkQuery(query: SqlQuery | SqlWithQuery, allowed: string[]): void {
  const { explain, insertClause, replaceClause, partitionedByClause, clusteredByClause } = query;
  if (explain || insertClause || replaceClause || partitionedByClause || clusteredByClause || query.hasContext())
    throw new InputError('must be one SELECT, without SET, EXPLAIN, INSERT or REPLACE');
  const shadow = query.getWithParts().find(({ table }) => allowed.includes(table.name));
  if (shadow) throw new InputError(`has a CTE with the name of the table ${shadow.table.name}`);
}

function isCte(name: string, ancestors: SqlBase[]): boolean {
  return listVisibleCtes(ancestors).some(({ table }) => table.name === name);
}

function getUnqualifiedName(table: SqlTable): string {
  if (table.namespace)
    throw new InputError(`cannot read ${String(table)}. Name a table plainly, and in its own letter case`);
  return table.getName();
}

/** Inside a CTE, only the ones before it are visible. Its own name would reach a table outside. */
export function listVisibleCtes(ancestors: SqlBase[]): SqlWithPart[] {
  return ancestors
    .filter(isQuery)
    .toReversed()
    .flatMap((query) => {
      const parts = query.getWithParts();
      const inside = parts.findIndex((part) => ancestors.includes(part));
      return parts.slice(0, inside < 0 ? undefined : inside);
    });
}
