import { findJoinedField } from '../spec/fields.ts';
import type { Spec } from '../spec/spec.ts';
import { column, op, quoteName, type Expr } from './expr.ts';
import { BYTES_PER_CHARACTER } from './stored.ts';
import type { Check } from './readers/types.ts';

/** Druid's ANY_VALUE would cut off a longer text. */
const MAX_JOINED_LENGTH = 500;

function readJoinedField(name: string, type: 'string' | 'long'): Expr {
  return { ...column(name, type), msqOnly: 'a join' };
}

/** A joined column as text, which is then read and checked like that of a file. */
export function getJoinedColumn(spec: Spec, field: string): Expr | undefined {
  return (
    findJoinedField(spec, field) &&
    readJoinedField(`__joined${spec.fields.findIndex(({ name }) => name === field)}`, 'string')
  );
}

/** The small table is reduced to a row for each key, so that no row is doubled. Its checks say where that lost something. */
export function buildJoins(spec: Spec, valueOf: (name: string) => Expr): { sql: string; checks: Check[] }[] {
  return Object.entries(spec.joins).map(([name, { table, on }]) => {
    const keys = Object.entries(on).map(([left, source], index) => ({
      left,
      source,
      alias: quoteName(`__${name}_key${index}`),
    }));
    const values = spec.fields.flatMap((field, index) => {
      const joined = findJoinedField(spec, field.name);
      return joined?.join === name ? { source: joined.column, alias: quoteName(`__joined${index}`) } : [];
    });
    const [rows, longest] = [readJoinedField(`__${name}_rows`, 'long'), readJoinedField(`__${name}_longest`, 'long')];
    const texts = [...keys, ...values].map(({ source, alias }) => `CAST(${quoteName(source)} AS VARCHAR) AS ${alias}`);
    const groups = keys.map(({ alias }) => alias).join(', ');
    const aggregates = [
      ...values.map(({ alias }) => `ANY_VALUE(${alias}, ${MAX_JOINED_LENGTH * BYTES_PER_CHARACTER}) AS ${alias}`),
      `COUNT(*) AS ${rows.sql}`,
      `MAX(GREATEST(${[0, ...values.map(({ alias }) => `STRLEN(${alias})`)].join(', ')})) AS ${longest.sql}`,
    ];
    return {
      sql: [
        `LEFT JOIN (SELECT ${groups}, ${aggregates.join(', ')}`,
        `  FROM (SELECT DISTINCT ${texts.join(', ')} FROM druid.${quoteName(table)}) GROUP BY ${groups})`,
        `ON ${keys.map(({ left, alias }) => `${valueOf(left).sql} = ${alias}`).join(' AND ')}`,
      ].join('\n'),
      checks: [
        {
          reason: `${table} has different rows for its ${keys.map(({ source }) => source).join(' and ')}`,
          when: op(rows, '>', 1),
        },
        {
          reason: `${table} has a text of more than ${MAX_JOINED_LENGTH} characters for it`,
          when: op(longest, '>', MAX_JOINED_LENGTH),
        },
      ],
    };
  });
}
