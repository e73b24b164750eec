import {
  SqlColumn,
  SqlFromClause,
  SqlJoinPart,
  SqlQuery,
  SqlStar,
  SqlTable,
  SqlWithPart,
  SqlWithQuery,
  type SqlBase,
} from 'druid-query-toolkit';
import { mergeStoredValues } from '../compiler/coalesce.ts';
import { column, quoteName, quoteText } from '../compiler/expr.ts';
import { InputError } from '../model/errors.ts';
import { checkSelect, listVisibleCtes, isQuery, parseQuery, type Select } from '../spec/select.ts';
import type { View } from './catalog.ts';
import { isFallible } from './fallible.ts';
import { METADATA_TABLES } from './information-schema.ts';
import { getStatementShape } from './plan-cache.ts';

/** Functions of their arguments alone. LOOKUP is not one, and an extension may add others that are not. */
const FUNCTIONS = new RegExp(
  `^(?:${[
    'COUNT|SUM|MIN|MAX|AVG|ANY_VALUE|GROUPING|(?:EARLIEST|LATEST)(?:_BY)?|STDDEV(?:_POP|_SAMP)?|VARIANCE|VAR_(?:POP|SAMP)',
    'LISTAGG|BIT_(?:AND|OR|XOR)|(?:APPROX|DS|HLL_SKETCH|THETA_SKETCH|ARRAY|MV|JSON|BITWISE|TIME|REGEXP|STRING|IPV4|HUMAN_READABLE)_\\w+',
    'ROW_NUMBER|(?:DENSE_|PERCENT_)?RANK|CUME_DIST|NTILE|LAG|LEAD|(?:FIRST|LAST)_VALUE',
    'CAST|COALESCE|NVL|NULLIF|GREATEST|LEAST|ARRAY|ROW|UNNEST|ROLLUP|CUBE',
    'ABS|CEIL|FLOOR|ROUND|TRUNC|TRUNCATE|EXP|LN|LOG10|POWER|SQRT|MOD|DIV|SAFE_DIVIDE|PI|A?(?:SIN|COS|TAN)|ATAN2|COT|DEGREES|RADIANS',
    'CONCAT|TEXTCAT|(?:CHAR_|CHARACTER_)?LENGTH|STRLEN|LOWER|UPPER|LEFT|RIGHT|[LR]PAD|[LRB]?TRIM|REPLACE|REVERSE|POSITION|STRPOS',
    'SUBSTR|SUBSTRING|I?CONTAINS_STRING|PARSE_LONG|(?:TRY_)?PARSE_JSON|TO_JSON_STRING',
    'CURRENT_(?:DATE|TIMESTAMP)|DATE_TRUNC|EXTRACT|TIMESTAMP(?:ADD|DIFF|_TO_MILLIS)|MILLIS_TO_TIMESTAMP',
    'YEAR|QUARTER|MONTH|WEEK|DAYOF(?:YEAR|MONTH|WEEK)|HOUR|MINUTE|SECOND',
  ].join('|')})$`,
);

/** Druid puts no limit on the time to plan them. */
const MAX_JOINS = 20;
/** Nor on the time to run these. */
const MAX_METADATA_JOINS = 1;
const METADATA_SCHEMA = 'INFORMATION_SCHEMA';

export interface Checked extends Pick<Select, 'text' | 'tables'> {
  /** `tables` are those of INFORMATION_SCHEMA. */
  readsMetadata: boolean;
  /** Statements with the same one share a check of their plan. */
  shape?: string;
  shielded: boolean;
  /** It calls a function that takes a multi-value column as an array, and so needs the column itself. */
  usesArrays: boolean;
  hasRightJoin: boolean;
  hasLimit: boolean;
  /** Its subqueries and branches that leave out rows, innermost first, each as a statement of its own. */
  parts: string[];
}

type Shielding = Pick<Checked, 'shielded' | 'usesArrays'>;

/** The first check: the statement names nothing but these tables. */
export function checkStatement(sql: string, tables: string[]): Checked {
  try {
    const parsed = parseQuery(sql);
    const readsMetadata = parsed.some(
      (node) => node instanceof SqlTable && node.getNamespaceName() === METADATA_SCHEMA,
    );
    const [schema, allowed] = readsMetadata ? [METADATA_SCHEMA, METADATA_TABLES] : ['druid', tables];
    const select = checkSelect(removeSchemaName(parsed, schema, allowed), allowed);
    const refused = select.functions.find((name) => !FUNCTIONS.test(name));
    if (refused) throw new InputError(`cannot use the function ${refused}`);
    const usesArrays = select.functions.some((name) => /^(MV_|ARRAY_|UNNEST$)/.test(name));
    const structure = analyzeStructure(select.query, readsMetadata ? MAX_METADATA_JOINS : MAX_JOINS);
    const shielded = isFallible(select.query);
    // Whether a shielded statement may run depends on which of its expressions the plan keeps.
    const shape = shielded ? undefined : getStatementShape(select.query);
    const hasLimit = select.query.some((node) => isQuery(node) && node.limitClause !== undefined);
    return { ...select, ...structure, hasLimit, readsMetadata, shape, shielded, usesArrays };
  } catch (error) {
    throw error instanceof InputError ? new InputError(`The query ${error.message}.`) : error;
  }
}

/** Makes each qualified name of an allowed table plain, so that it means the CTE. Any other is refused afterwards. */
function removeSchemaName<Query extends SqlBase>(query: Query, schema: string, allowed: string[]): Query {
  const makePlain = (table: SqlTable): SqlTable =>
    table.getNamespaceName() === schema && allowed.includes(table.getName()) ? table.changeNamespace(undefined) : table;
  return query.walkPostorder((node) => {
    if (node instanceof SqlTable) return makePlain(node);
    const isQualified = (node instanceof SqlColumn || node instanceof SqlStar) && node.table?.namespace;
    return isQualified ? node.changeTable(makePlain(node.table)) : node;
  }) as Query;
}

function analyzeStructure(query: SqlBase, maxJoins: number): Pick<Checked, 'hasRightJoin' | 'parts'> {
  const found = { joins: 0, hasRightJoin: false, parts: [] as string[] };
  query.walkPostorder((node, ancestors) => {
    if (node instanceof SqlFromClause) found.joins += node.expressions.length() - 1;
    if (node instanceof SqlJoinPart) {
      found.joins++;
      found.hasRightJoin ||= node.joinType === 'RIGHT' || node.joinType === 'FULL';
    }
    if (!(node instanceof SqlQuery)) return node;
    if (node.unionQuery) found.joins++;
    // A subquery in an expression is a join too.
    const holders = ancestors.slice(0, ancestors.findIndex(isQuery));
    const [parent] = ancestors;
    const isBranch = parent instanceof SqlQuery && parent.unionQuery === node;
    const isWhole = !parent || parent instanceof SqlWithQuery;
    if (!isBranch && !isWhole && !holders.some((one) => one instanceof SqlFromClause || one instanceof SqlWithPart))
      found.joins++;
    if ((parent ?? node.unionQuery) && (node.whereClause ?? node.havingClause ?? node.limitClause)) {
      const ctes = listVisibleCtes(ancestors);
      const alone = node.changeUnionQuery(undefined).changeParens([]);
      found.parts.push(`${ctes.length > 0 ? `WITH ${ctes.join(', ')} ` : ''}SELECT * FROM (${String(alone)})`);
    }
    return node;
  });
  if (found.joins > maxJoins)
    throw new InputError(`has more than ${maxJoins} joins, unions and subqueries in expressions`);
  return { hasRightJoin: found.hasRightJoin, parts: found.parts };
}

/**
 * Puts a CTE for each table before the statement.
 *
 * For speed, Druid computes an expression over whole vectors and dictionaries, other tenants' values included, and
 * failures could spell those out. When `shielded`, no value can be computed with apart from its row.
 */
export function bindViews(text: string, views: View[], shielding: Shielding): string {
  return prependCtes(
    text,
    views.map((view) => `${quoteName(view.name)} AS (${buildViewSelect(view, shielding)})`),
  );
}

export function prependCtes(text: string, ctes: string[]): string {
  if (ctes.length === 0) return text;
  return `WITH ${ctes.join(', ')}${/^WITH\s/i.test(text) ? `,${text.slice('WITH'.length)}` : `\n${text}`}`;
}

/** True of every row, in a way that the planner cannot see. */
const EVERY_ROW = 'ABS(TIMESTAMP_TO_MILLIS(__time)) >= 0';

function buildViewSelect({ name, columns, lists, limits }: View, { shielded, usesArrays }: Shielding): string {
  const items = columns.map(({ name: alias, type, storedNames, kind }) => {
    const isList = lists.includes(alias);
    const values = storedNames.map((stored) =>
      column(stored, isList && storedNames.length > 1 ? 'strings' : 'unknown'),
    );
    const { sql } = mergeStoredValues(values, kind);
    if (shielded && type === 'STRING' && !(usesArrays && isList))
      return `CASE WHEN ${EVERY_ROW} THEN ${sql} END AS ${quoteName(alias)}`;
    return sql === quoteName(alias) ? sql : `${sql} AS ${quoteName(alias)}`;
  });
  return `SELECT ${items.join(', ')} FROM druid.${quoteName(name)} WHERE ${limits.map(buildCondition).join(' AND ') || 'TRUE'}`;
}

/** Druid runs these as it does = and IN. But its planner cannot see a contradiction with them, which it may never finish. */
function buildCondition({ storedNames, values }: View['limits'][number]): string {
  const ids = values.map(quoteText).join(', ');
  const conditions = storedNames.map((name, index) => {
    const text = `CAST(${quoteName(name)} AS VARCHAR)`;
    const newerNames = storedNames.slice(0, index).map((newer) => `${quoteName(newer)} IS NULL AND `);
    return (
      newerNames.join('') +
      (values.length === 1 ? `MV_CONTAINS(${text}, ${ids})` : `MV_OVERLAP(${text}, ARRAY[${ids}])`)
    );
  });
  return conditions.length > 1 ? `(${conditions.join(' OR ')})` : conditions.join('');
}
