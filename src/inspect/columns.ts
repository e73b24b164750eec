import { getErrorMessage } from '../model/errors.ts';
import { readAvroColumns } from './avro.ts';
import { readOrcColumns } from './orc.ts';
import { readParquetColumns } from './parquet.ts';
import { FileProblem, getSignature, isKnownError, type Source } from './source.ts';
import type { TypedColumn } from './typed.ts';

const SCHEMA_READERS = { parquet: readParquetColumns, avro: readAvroColumns, orc: readOrcColumns };
export type TypedFormat = keyof typeof SCHEMA_READERS;

export function isTyped(format: string): format is TypedFormat {
  return format in SCHEMA_READERS;
}

/** The schema in a file's header or footer. */
export async function readColumns(source: Source, format: TypedFormat): Promise<TypedColumn[]> {
  try {
    return await SCHEMA_READERS[format](source);
  } catch (error) {
    if (isKnownError(error)) throw error;
    const signature = getSignature(await source.read(0, 16));
    if (signature === format) throw new FileProblem(`is damaged or cut short: ${getErrorMessage(error)}.`);
    throw new FileProblem(`is not ${format}, as source.format says${signature ? `, but ${signature}` : ''}.`);
  }
}
