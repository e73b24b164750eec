// Resolves the column names of a derived table's statement against the columns of its inputs.
import {
  SqlAlias,
  SqlColumn,
  SqlStar,
  SqlTable,
  SqlWithQuery,
  type SqlBase,
  type SqlColumnList,
  type SqlQuery,
} from 'druid-query-toolkit';
import { groupBy } from '../model/util.ts';
import { isQuery } from './select.ts';

export interface ColumnReference {
  table: string;
  column: string;
  /** As an origin: its values may not arrive unchanged. */
  isComputed?: true;
}

export interface OutputColumn {
  name: string;
  /** The columns of inputs that its values are computed from. */
  origins: ColumnReference[];
  /** It has its origin's name because a `*` selects it. */
  isFromStar?: true;
}

interface Relation {
  alias?: string;
  columns: OutputColumn[];
  /** It may have further columns. */
  isOpen: boolean;
  /** The inputs whose columns it has under their own names. */
  tables: string[];
}

export interface Lineage extends Pick<Relation, 'columns' | 'isOpen'> {
  /** The columns of inputs that the statement names. */
  reads: ColumnReference[];
  /** Names that no table in their scope has. */
  unresolved: { name: string; tables: string[] }[];
}

interface Scope {
  ctes: Map<string, Relation>;
  /** The relations of each enclosing SELECT, innermost first. */
  relations: Relation[][];
}

/** `inputs` has the columns of each table, or undefined where they are not known. */
export function traceLineage(query: SqlQuery | SqlWithQuery, inputs: Map<string, string[] | undefined>): Lineage {
  const tables = new Map(
    [...inputs].map(([table, names]): [string, Relation] => {
      const columns = (names ?? []).map((column) => ({ name: column, origins: [{ table, column }] }));
      return [table, { alias: table, columns, isOpen: !names, tables: [table] }];
    }),
  );
  const tracer = new Tracer();
  const { columns, isOpen } = tracer.traceQuery(query, { ctes: tables, relations: [] });
  return { columns, isOpen, reads: deduplicateReferences(tracer.reads), unresolved: tracer.unresolved };
}

export function deduplicateReferences(references: ColumnReference[]): ColumnReference[] {
  return groupBy(references, ({ table, column }) => [table, column]).map(([first]) => first);
}

function markComputed(references: ColumnReference[]): ColumnReference[] {
  return references.map((reference) => ({ ...reference, isComputed: true }));
}

function renameColumns(relation: Relation, list: SqlColumnList | undefined): Relation {
  if (!list) return relation;
  const origins = relation.columns.flatMap((column) => column.origins);
  const columns = list.columns.values.map(({ name }, index) => ({
    name,
    origins: relation.isOpen ? markComputed(origins) : (relation.columns[index]?.origins ?? []),
  }));
  return { columns, isOpen: false, tables: [] };
}

class Tracer {
  readonly reads: ColumnReference[] = [];
  readonly unresolved: Lineage['unresolved'] = [];

  traceQuery(query: SqlQuery | SqlWithQuery, outer: Scope): Relation {
    const ctes = new Map(outer.ctes);
    for (const { table, columns, query: body } of query.getWithParts())
      ctes.set(table.name, renameColumns(this.traceRelation(body, { ...outer, ctes }), columns));
    if (query instanceof SqlWithQuery) return this.traceQuery(query.query, { ...outer, ctes });

    const sources: Relation[] = [];
    const scope = { ctes, relations: [sources, ...outer.relations] };
    const joins = query.fromClause?.getJoins() ?? [];
    for (const source of [...(query.fromClause?.expressions.values ?? []), ...joins.map(({ table }) => table)])
      sources.push(this.traceRelation(source, scope));
    const items = (query.selectExpressions?.values ?? []).map((item) => this.traceItem(item, sources, scope));
    const columns = items.flatMap((item) => item.columns);

    // These clauses may also name the output columns.
    const withOutputs = { ctes, relations: [[...sources, { columns, isOpen: false, tables: [] }], ...outer.relations] };
    const { whereClause, groupByClause, havingClause, orderByClause, unionQuery } = query;
    for (const clause of [whereClause, ...joins.map(({ onExpression }) => onExpression)])
      this.traceExpression(clause, scope);
    for (const clause of [groupByClause, havingClause, orderByClause]) this.traceExpression(clause, withOutputs);
    const branch = unionQuery && this.traceQuery(unionQuery, { ...outer, ctes });
    return {
      columns: columns.map((column, index) => ({
        ...column,
        origins: [...column.origins, ...(branch?.columns[index]?.origins ?? [])],
      })),
      isOpen: items.some(({ isOpen }) => isOpen),
      tables: items.flatMap(({ tables }) => tables),
    };
  }

  private traceRelation(node: SqlBase, scope: Scope): Relation {
    if (node instanceof SqlAlias)
      return { ...renameColumns(this.traceRelation(node.expression, scope), node.columns), alias: node.getAliasName() };
    if (isQuery(node)) return this.traceQuery(node, scope);
    const named = node instanceof SqlTable && scope.ctes.get(node.getName());
    if (named) return { ...named, alias: node.getName() };
    // UNNEST or VALUES.
    return {
      columns: [{ name: '', origins: markComputed(this.traceExpression(node, scope)) }],
      isOpen: true,
      tables: [],
    };
  }

  private traceItem(item: SqlBase, sources: Relation[], scope: Scope): Relation {
    if (!(item instanceof SqlStar)) {
      const name = item instanceof SqlAlias || item instanceof SqlColumn ? item.getOutputName() : undefined;
      const origins = this.traceExpression(item, scope);
      const isCopy = (item instanceof SqlAlias ? item.expression : item) instanceof SqlColumn;
      return {
        columns: [{ name: name ?? '', origins: isCopy ? origins : markComputed(origins) }],
        isOpen: false,
        tables: [],
      };
    }
    const selected = sources.filter(({ alias }) => (item.getTableName() ?? alias) === alias);
    return {
      columns: selected.flatMap(({ columns, tables }) =>
        columns.map((column) => {
          const isInputColumn = column.origins.some(
            ({ table, column: name }) => name === column.name && tables.includes(table),
          );
          return { ...column, isFromStar: isInputColumn || undefined };
        }),
      ),
      isOpen: selected.some(({ isOpen }) => isOpen),
      tables: selected.flatMap(({ tables }) => tables),
    };
  }

  private traceExpression(expression: SqlBase | undefined, scope: Scope): ColumnReference[] {
    const origins: ColumnReference[] = [];
    expression?.walk((node, ancestors) => {
      if (ancestors.some(isQuery)) return node;
      if (isQuery(node)) origins.push(...this.traceQuery(node, scope).columns.flatMap((column) => column.origins));
      if (node instanceof SqlColumn) origins.push(...this.resolveColumn(node, scope));
      return node;
    });
    return deduplicateReferences(origins);
  }

  private resolveColumn(node: SqlColumn, scope: Scope): ColumnReference[] {
    const name = node.getName();
    const candidates = scope.relations.map((relations) =>
      relations.filter(({ alias }) => (node.getTableName() ?? alias) === alias),
    );
    for (const relations of candidates) {
      const matches = relations.flatMap(({ columns }) => columns.filter((column) => column.name === name));
      const open = relations.filter(({ isOpen }) => isOpen);
      if (matches.length + open.length === 0) continue;
      const origins = matches.flatMap((column) => column.origins);
      this.reads.push(...origins);
      return matches.length > 0
        ? origins
        : open.flatMap(({ tables }) => tables.map((table) => ({ table, column: name })));
    }
    this.unresolved.push({ name, tables: candidates.flat().flatMap(({ tables }) => tables) });
    return [];
  }
}
