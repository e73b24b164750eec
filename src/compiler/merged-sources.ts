// One statement over the staged copies of several sources. Each row is read by the logic of the source that it names.
import { getStagedColumn, type FileSchema } from '../model/file-schema.ts';
import type { Input } from '../model/run.ts';
import { unique, type NonEmpty } from '../model/util.ts';
import type { Spec } from '../spec/spec.ts';
import { column, isTrue, op, value, when, type Expr } from './expr.ts';
import { buildInputLogic, projectLoad, type Destination, type Projection } from './projection.ts';

/** A column has different fields in different sources, so all are read as text. */
function withoutPlainTypes(fileSchema: FileSchema): FileSchema {
  const fields = Object.entries(fileSchema.fields).map(([name, source]) => [name, { ...source, plainType: undefined }]);
  return { ...fileSchema, fields: Object.fromEntries(fields) as FileSchema['fields'] };
}

export function projectSources(spec: Spec, inputs: NonEmpty<Input>, work: Destination, at: number): Projection {
  const countFields = ({ fileSchema }: Input): number => Object.keys(fileSchema.fields).length;
  // The widest come first: where a narrower row has its source's name, a wider one has a value of the user's.
  const parts = inputs
    .toSorted((a, b) => countFields(b) - countFields(a))
    .map((given) => {
      const input = { ...given, fileSchema: withoutPlainTypes(given.fileSchema) };
      const { source, logic } = buildInputLogic(spec, input, at);
      const isOwnRow = op(column(getStagedColumn(input.fileSchema, 'sourceName'), 'string'), '=', input.source ?? '');
      return { isOwnRow, reader: logic.reader, projection: projectLoad(source, input, logic, work) };
    });
  const [{ projection: widest, reader }] = parts as NonEmpty<(typeof parts)[number]>;
  const selectBySource = (getExpr: (projection: Projection) => Expr | undefined, otherwise: Expr = value(null)): Expr =>
    when(...parts.map(({ isOwnRow, projection }): [Expr, Expr] => [isOwnRow, getExpr(projection) ?? otherwise]), [
      undefined,
      otherwise,
    ]);
  const names = unique(parts.flatMap((part) => part.reader.signature.map(({ name }) => name)));
  const isKept = selectBySource(({ where }) => where && when([where, 1], [undefined, 0]), value(1));
  return {
    ...widest,
    from: {
      ...(widest.from as Extract<Projection['from'], { keys: string[] }>),
      reader: { ...reader, signature: names.map((name) => ({ name, type: 'string' })) },
      keys: parts.flatMap(({ projection: { from } }) => ('keys' in from ? from.keys : [])),
    },
    // A row of no source gets a null time, which fails the task.
    time: selectBySource(({ time }) => time),
    grouped: undefined,
    where: parts.some(({ projection }) => projection.where) ? isTrue(op(isKept, '=', 1)) : undefined,
    columns: widest.columns.map((stored, index) => ({
      ...stored,
      expr: selectBySource(({ columns }) => columns[index]?.expr),
    })),
  };
}
