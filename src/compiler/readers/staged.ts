import {
  describeDefect,
  EMPTY_CELL,
  encodeReason,
  ESCAPE,
  ESCAPE_CODES,
  listStagedColumns,
  getStagedColumn,
  type FieldSource,
  type FileSchema,
} from '../../model/file-schema.ts';
import { call, cast, column, op, when, type Expr } from '../expr.ts';
import { NO_LIST_DELIMITER } from './lines.ts';
import { formatFields } from './records.ts';
import { readPlainField, type Check, type RawField, type Reader } from './types.ts';

function decodeEscapes(text: Expr): Expr {
  return Object.entries(ESCAPE_CODES).reduce(
    (inner, [original, code]) => call('REPLACE', inner, ESCAPE + code, original),
    text,
  );
}

/** Gives each field the type that it would have had in the original file. */
function readField(
  fieldName: string,
  { name, kind, local, defects = [], plainType, isEscaped, hasEmptyText, timePattern }: FieldSource,
  buildCheck: (reason: string) => Check,
): RawField {
  const cell = column(name, 'string');
  const decoded = isEscaped ? decodeEscapes(cell) : cell;
  const text = hasEmptyText ? when([op(cell, '=', EMPTY_CELL), ''], [undefined, decoded]) : decoded;
  const checks = defects.flatMap((defect) =>
    defect === 'encoding' ? [] : buildCheck(describeDefect(fieldName, defect)),
  );
  if (plainType === 'string') return { expr: text, kind: 'string', checks };
  if (plainType && kind === 'millis') return { expr: column(name, plainType), kind, checks };
  if (plainType) return { ...readPlainField(name, plainType), checks };
  if (kind === 'list') return { expr: column(name, 'strings'), kind, checks, defects };
  if (kind === 'long' || kind === 'millis') return { expr: call('PARSE_LONG', text), kind, local, checks };
  if (kind === 'double') return { expr: cast(text, 'double'), kind, checks };
  if (kind === 'decimalText') return { expr: cast(text, 'double'), kind: 'double', decimal: { text }, checks };
  return { expr: text, kind: kind === 'boolean' ? 'string' : kind, timePattern, checks };
}

/** Reads what `scan/staged-writer.ts` writes. */
export function createStagedReader(fileSchema: FileSchema): Reader {
  const { fields, staged } = fileSchema;
  const types = new Map(Object.values(fields).map(({ name, plainType }) => [name, plainType]));
  const names = listStagedColumns(Object.keys(fields).length);
  const isTsv = staged?.format === 'tsv';
  const readText = (name: string): Expr => (isTsv ? decodeEscapes(column(name, 'string')) : column(name, 'string'));
  const buildCheck = (reason: string): Check => ({
    reason,
    when: call('CONTAINS_STRING', readText(getStagedColumn(fileSchema, 'reasons')), encodeReason(reason)),
  });
  const rawFields = new Map(
    Object.entries(fields).map(([name, source]) => [name, readField(name, source, buildCheck)]),
  );
  const shownFields = new Map(
    rawFields.entries().map(([name, raw]) => {
      const isConverted = raw.kind === 'millis' && fields[name]?.plainType;
      const format = "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'";
      return [
        name,
        isConverted ? { ...raw, expr: call('TIME_FORMAT', call('MILLIS_TO_TIMESTAMP', raw.expr), format) } : raw,
      ];
    }),
  );
  return {
    inputFormat: isTsv
      ? { type: 'tsv', columns: names, listDelimiter: NO_LIST_DELIMITER }
      : { type: 'parquet', binaryAsString: true },
    signature: names.map((name) => ({ name, type: types.get(name) ?? 'string' })),
    filePath: column(getStagedColumn(fileSchema, 'filePath'), 'string'),
    field: (name) => rawFields.get(name),
    malformed: staged?.malformed.map(buildCheck) ?? [],
    content: call('COALESCE', readText(getStagedColumn(fileSchema, 'content')), formatFields(shownFields)),
  };
}
