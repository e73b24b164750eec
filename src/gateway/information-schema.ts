// INFORMATION_SCHEMA as one caller sees it.
import { quoteName, quoteText } from '../compiler/expr.ts';
import type { View } from './catalog.ts';

/** No name in a spec has it. */
const SEPARATOR = '\u0001';

/** Druid compiles each item of an IN list to code, which fails for a few thousand. So the keys are one literal. */
function buildMembership(columns: string[], keys: string[][]): string {
  const key = columns.join(` || ${quoteText(SEPARATOR)} || `);
  const boundary = SEPARATOR.repeat(2);
  const list = ['', ...keys.map((parts) => parts.join(SEPARATOR)), ''].join(boundary);
  return `TABLE_SCHEMA = 'druid' AND POSITION(CAST(${quoteText(boundary)} || ${key} || ${quoteText(boundary)} AS VARCHAR) IN ${quoteText(list)}) > 0`;
}

const CONDITIONS: Record<string, (views: View[]) => string> = {
  SCHEMATA: () => "SCHEMA_NAME = 'druid'",
  TABLES: (views) =>
    buildMembership(
      ['TABLE_NAME'],
      views.map(({ name }) => [name]),
    ),
  COLUMNS: (views) =>
    buildMembership(
      ['TABLE_NAME', 'COLUMN_NAME'],
      views.flatMap((view) => view.columns.map(({ name }) => [view.name, name])),
    ),
};

export const METADATA_TABLES = Object.keys(CONDITIONS);

/** No filter is moved below a LIMIT, so the caller's expressions never run on other rows, whose names a failure could reveal. */
export function buildMetadataCte(table: string, views: View[]): string {
  const name = quoteName(table);
  return `${name} AS (SELECT * FROM INFORMATION_SCHEMA.${name} WHERE ${CONDITIONS[table]?.(views) ?? 'FALSE'} LIMIT 1000000000)`;
}
