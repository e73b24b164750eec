import type { FileSchema } from '../model/file-schema.ts';
import type { Input } from '../model/run.ts';
import { LOAD_TIME, PARTITION_HOUR } from '../spec/fields.ts';
import type { SourceSpec } from '../spec/spec.ts';
import { call, cast, column, isNull, toNumber, value } from './expr.ts';
import { getJoinedColumn } from './joins.ts';
import { createDelimitedReader, createPlainDelimitedReader } from './readers/delimited.ts';
import { createJsonLineReader } from './readers/json-lines.ts';
import { createLogReader } from './readers/logs.ts';
import { createRecordReader } from './readers/records.ts';
import { createStagedReader } from './readers/staged.ts';
import type { RawField, Reader } from './readers/types.ts';

/** No file has this column. It stands for one that is missing, since the planner fails on aggregates of a plain NULL. */
const ABSENT = '__absent';
export const NO_VALUE = column(ABSENT, 'string');

export function createReader(
  spec: SourceSpec,
  { fileSchema, captures, filePaths }: Pick<Input, 'fileSchema' | 'captures' | 'filePaths'>,
  at: number,
): Reader {
  const fileReader = createFileReader(spec, fileSchema);
  const reader = filePaths && !fileSchema.staged ? withSystemPath(fileReader) : fileReader;
  const captured = new Map(Object.entries({ [LOAD_TIME]: `${at}`, ...captures }));
  const field = (name: string): RawField | undefined => {
    const [text, joined] = [captured.get(name), getJoinedColumn(spec, name)];
    if (joined) return { expr: joined, kind: 'string' };
    if (reader.filePath && filePaths?.captures.includes(name)) {
      const expr = call('REGEXP_EXTRACT', reader.filePath, spec.template.getCapturePattern(name), 1);
      return {
        expr,
        kind: 'string',
        checks: [{ reason: 'Druid did not give the key of its file', when: isNull(expr) }],
      };
    }
    if (text === undefined) return Object.hasOwn(fileSchema.fields, name) ? reader.field(name) : undefined;
    return name === PARTITION_HOUR || name === LOAD_TIME
      ? { expr: toNumber(text), kind: 'millis' }
      : { expr: value(text), kind: 'string' };
  };
  const logs = spec.source.format === 'logs' ? { continuations: spec.source.continuations } : undefined;
  const absent = spec.fields.every(({ name }) => field(name)) ? [] : [{ name: ABSENT, type: 'string' }];
  return { ...reader, signature: [...reader.signature, ...absent], field, logs };
}

function withSystemPath(reader: Reader): Reader {
  const name = '__file_path';
  const signature = [...reader.signature, { name, type: 'string' }];
  return { ...reader, signature, systemFields: [name], filePath: column(name, 'string') };
}

function createFileReader(spec: SourceSpec, fileSchema: FileSchema): Reader {
  if (spec.source.format === 'logs') return createLogReader(spec, fileSchema);
  if (fileSchema.staged) return createStagedReader(fileSchema);
  if (fileSchema.delimited?.plainFormat) return createPlainDelimitedReader(fileSchema, fileSchema.delimited);
  if (fileSchema.delimited) return createDelimitedReader(spec, fileSchema, fileSchema.delimited);
  return fileSchema.asLines ? createJsonLineReader(fileSchema) : createRecordReader(spec, fileSchema);
}

/** Reads the columns that a derived table's statement yields. */
export const STATEMENT_READER: Reader = {
  inputFormat: {},
  signature: [],
  field: (name) =>
    name === '__time'
      ? { expr: cast(column(name, 'timestamp'), 'long'), kind: 'millis' }
      : { expr: cast(column(name, 'unknown'), 'string'), kind: 'string' },
  malformed: [],
  content: value(''),
};
