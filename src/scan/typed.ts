import type { TypedFormat } from '../inspect/columns.ts';
import { FileProblem, isKnownError, type Source } from '../inspect/source.ts';
import type { TypedField } from '../inspect/typed.ts';
import { getErrorMessage } from '../model/errors.ts';
import { unique } from '../model/util.ts';
import { readAvroRecords } from './avro.ts';
import { readParquetRecords } from './parquet.ts';
import type { StagedRow } from './staged-writer.ts';
import { isRecord, type Value } from './values.ts';

export async function* readTypedRows(
  source: Source,
  format: TypedFormat,
  fields: TypedField[],
): AsyncGenerator<StagedRow[]> {
  const names = fields.map(({ keys }) => keys[0]);
  const columns = names.every((name) => name !== undefined) && names.length > 0 ? unique(names) : undefined;
  const getMember = (parent: Value, key: string): Value =>
    isRecord(parent) && Object.hasOwn(parent, key) ? parent[key] : null;
  try {
    for await (const records of format === 'avro' ? readAvroRecords(source) : readParquetRecords(source, columns))
      yield records.map((record) => ({
        values: fields.map(({ keys }) => keys.reduce(getMember, record)),
        content: record,
      }));
  } catch (error) {
    throw isKnownError(error) ? error : new FileProblem(`cannot be read as ${format}: ${getErrorMessage(error)}.`);
  }
}
