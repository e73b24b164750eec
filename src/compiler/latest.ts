import type { Column, Spec } from '../spec/spec.ts';
import { call, cast, column, isNull, isTrue, op, or, value, when, type Expr } from './expr.ts';
import type { Projection } from './projection.ts';
import type { RowLogic } from './rows.ts';
import { BYTES_PER_CHARACTER, LATEST, VERSION_COLUMN } from './stored.ts';

const DELETED = '__deleted';
const NUMBER_BYTES = 32;

type Carried = Pick<Column, 'name'> & { type: 'string' | 'long' | 'double' };

/** The values that a version must bring along. An erasure may test a dimension that the layout drops. */
function listCarriedColumns({ dimensions, metrics }: Spec): Carried[] {
  const columns = [...dimensions, ...metrics.flatMap(({ input }) => input ?? [])];
  return columns.map(({ name, type }) => ({
    name,
    type: type === 'boolean' ? 'long' : type === 'long' || type === 'string' ? type : 'double',
  }));
}

function listKeyNames({ latest }: Spec): string[] {
  return (latest?.keys ?? []).map((_, index) => `__key${index}`);
}

/** The columns of a row that is one version of a record. */
export function buildVersionColumns(spec: Spec, { values, record }: RowLogic): [name: string, Expr][] {
  const or0 = (expr: Expr | undefined): Expr => expr ?? value(0);
  return [
    ...listKeyNames(spec).map((name, index): [string, Expr] => [name, or0(record?.keys[index])]),
    [VERSION_COLUMN, or0(record?.version)],
    [DELETED, or0(record?.deleted)],
    ...listCarriedColumns(spec).map(({ name }): [string, Expr] => [name, or0(values.get(name))]),
  ];
}

export function listVersionColumnNames(spec: Spec): string[] {
  return [...listKeyNames(spec), VERSION_COLUMN, DELETED, ...listCarriedColumns(spec).map(({ name }) => name)];
}

/**
 * Keeps the newest version of each record. Druid 27 has no window functions, and LATEST_BY is right only for text that
 * is not null. So each value travels as text, with a letter in front.
 */
export function selectNewestVersions(
  spec: Spec,
  versions: Projection['from'],
): Pick<Projection, 'from' | 'time' | 'where'> & { values: Map<string, Expr> } {
  const columns: Carried[] = [
    ...(spec.latest?.deleted ? [{ name: DELETED, type: 'long' as const }] : []),
    ...listCarriedColumns(spec),
  ];
  const time = column('__time', 'timestamp');
  const select: Projection = {
    from: versions,
    time,
    columns: [
      ...listKeyNames(spec).map((name) => ({ name, type: 'STRING', multiValue: false })),
      ...columns.map(({ name, type }, index) => ({
        name: `__value${index}`,
        type: '',
        multiValue: false,
        aggregator: {
          type: LATEST,
          maxStringBytes: type === 'string' ? (spec.latest?.maxLength ?? 0) * BYTES_PER_CHARACTER + 1 : NUMBER_BYTES,
        },
        expr: call('COALESCE', call('CONCAT', 'v', cast(column(name, type), 'string')), 'n'),
      })),
    ],
    rollup: true,
    partition: 'hour',
    clusterBy: [],
  };
  const values = new Map(
    columns.map(({ name, type }, index) => {
      const packed = column(`__value${index}`, 'string');
      const text = when([op(packed, '=', 'v'), ''], [op(packed, '<>', 'n'), call('SUBSTRING', packed, 2)]);
      return [name, type === 'long' ? call('PARSE_LONG', text) : cast(text, type)];
    }),
  );
  // A null time must stay, so that it fails the task.
  const deleted = values.get(DELETED);
  const where = deleted && isTrue(or(op(deleted, '=', 0), isNull(time)));
  return { from: { select }, time, where, values };
}

/** The columns that, with the time, name one version of a record. */
export function listVersionIdentity(spec: Spec): string[] {
  return [...listKeyNames(spec), VERSION_COLUMN];
}
