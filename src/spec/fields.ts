import { JSON_TYPES } from './column-schema.ts';
import { FUNCTIONS } from './functions.ts';
import type { ReadSettings } from './spec-schema.ts';
import type { Spec } from './spec.ts';
import { parseSql, type Syntax } from './sql-syntax.ts';

/** `number` is a field that expressions calculate with, and whose type nothing declares. */
export type FieldType = 'string' | 'long' | 'double' | 'number' | 'strings' | 'time' | JsonType;

/** The types whose fields are read as JSON text. */
type JsonType = (typeof JSON_TYPES)[number];

export function isJsonType(type: string): type is JsonType {
  return JSON_TYPES.includes(type as JsonType);
}

export interface Field {
  name: string;
  /** What expressions see. */
  type: FieldType;
  optional: boolean;
  /** It comes from the path, a join or Sluice itself, not from the file. */
  captured: boolean;
  /** A file that lacks it may have one of these instead. */
  fallbacks?: string[];
}

/** Fields that every source has: the start of its source partition, and when its task was planned. */
export const PARTITION_HOUR = '{hour}';
export const LOAD_TIME = '{loadTime}';
/** Only logs have it. */
export const RAW_LINE = '{line}';

interface Reading extends Pick<Spec, 'time' | 'filter' | 'dimensions' | 'metrics' | 'latest' | 'joins'> {
  source: ReadSettings;
  /** The fields that `source.path` gives. */
  captures: string[];
}

/** The join and the column that a field such as `campaigns.name` stands for. */
export function findJoinedField(
  { joins }: Pick<Spec, 'joins'>,
  field: string,
): { join: string; column: string } | undefined {
  const [, join = '', column = ''] = /^(?:\$\.)?(\w+)\.(.+)$/s.exec(field) ?? [];
  return Object.hasOwn(joins, join) ? { join, column } : undefined;
}

/** Collects the source fields that a spec reads. A declared type beats one that is guessed from an expression. */
export function collectFields(document: Reading): Field[] {
  const { source, captures, latest } = document;
  const columns = [
    ...document.dimensions,
    ...document.metrics.flatMap((metric) => metric.input ?? []),
    ...(latest ? [...latest.keys, ...(latest.by ? [latest.by] : [])] : []),
  ];
  const declared = new Map<string, FieldType>();
  const { time } = document;
  const timeFields = time.sql ? [] : [time.column, ...(time.fallbacks ?? [])];
  const guessed = new Map<string, FieldType>((time.fallbacks ?? time.sql) ? [] : [[time.column, 'time']]);
  const optional = new Set<string>();
  const required = new Set(guessed.keys());
  /** Of each required column with several fields, the fields after the first. */
  const fallbacks = new Map<string, string[]>(time.fallbacks ? [[time.column, time.fallbacks]] : []);
  const useIn = (sql: string, numeric: boolean, need: Set<string>): void =>
    visitFields(parseSql(sql), numeric, (name, isNumber) => {
      if (isNumber || !guessed.has(name)) guessed.set(name, isNumber ? 'number' : 'string');
      need.add(name);
    });

  if (time.sql) useIn(time.sql, false, required);
  for (const column of columns) {
    const need = column.optional ? optional : required;
    if (column.sql) useIn(column.sql, column.type !== 'string', need);
    else {
      const type =
        column.separator || column.type === 'boolean' ? 'string' : column.type === 'float' ? 'double' : column.type;
      for (const name of [column.from, ...(column.fallbacks ?? [])]) if (!declared.has(name)) declared.set(name, type);
      if (!column.fallbacks) need.add(column.from);
      else if (!column.optional)
        fallbacks.set(
          column.from,
          column.fallbacks.filter((name) => fallbacks.get(column.from)?.includes(name) ?? true),
        );
    }
  }
  // The filter does not make a field required that every column takes as optional.
  if (document.filter) useIn(document.filter, false, new Set());

  const alsoRead = [
    ...Object.values(document.joins)
      .flatMap(({ on }) => Object.keys(on))
      .filter((name) => !document.dimensions.some((column) => column.name === name)),
    ...(source.continuations ? [PARTITION_HOUR] : []),
  ];
  for (const name of alsoRead) if (!guessed.has(name)) guessed.set(name, 'string');
  if (latest?.deleted) useIn(latest.deleted, false, new Set());
  for (const [name, type] of guessed) if (type === 'number' && declared.get(name) === 'string') declared.delete(name);

  const isCaptured = (name: string): boolean =>
    [...captures, PARTITION_HOUR, LOAD_TIME].includes(name) || findJoinedField(document, name) !== undefined;
  return [...new Set([...guessed.keys(), ...declared.keys(), ...timeFields])].map((name) => {
    const isOnlyInLists = !guessed.has(name) && !required.has(name) && !optional.has(name);
    const alternatives = guessed.has(name) || required.has(name) ? undefined : fallbacks.get(name);
    const isOptional = optional.has(name) && name !== time.column && !(required.has(name) && !declared.has(name));
    return {
      name,
      type: document.source.fields[name] ?? declared.get(name) ?? guessed.get(name) ?? 'time',
      optional: alternatives ? alternatives.some(isCaptured) : isOnlyInLists || isOptional,
      captured: isCaptured(name),
      fallbacks: alternatives,
    };
  });
}

function isNumeric(node: Syntax): boolean {
  if (node.kind === 'operator') return '+-*/'.includes(node.op);
  if (node.kind === 'call') return ['long', 'double'].includes(FUNCTIONS.get(node.name)?.returns ?? '');
  return node.kind === 'number' || (node.kind === 'cast' && !/CHAR/.test(node.type));
}

function visitFields(node: Syntax, numeric: boolean, visit: (name: string, numeric: boolean) => void): void {
  if (node.kind === 'field') return visit(node.name, numeric);
  if (!('args' in node)) return;
  const besideNumber = node.args.some(isNumeric);
  node.args.forEach((argument, index) => {
    let expected = false;
    if (node.kind === 'operator') expected = isNumeric(node) || (besideNumber && node.op !== '||');
    // An explicit cast of a field is checked like any other number, so that bad text does not turn into null.
    if (node.kind === 'cast') expected = isNumeric(node) && !/TIME|DATE|BOOL/.test(node.type);
    if (node.kind === 'case') expected = numeric && (index % 2 === 1 || index === node.args.length - 1);
    if (node.kind === 'call') {
      const info = FUNCTIONS.get(node.name);
      expected = info?.numeric?.includes(index) ?? (info?.returns === 'common' && (numeric || besideNumber));
    }
    visitFields(argument, expected, visit);
  });
}
