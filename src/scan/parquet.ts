import { gunzipSync, zstdDecompressSync } from 'node:zlib';
import { parquetReadObjects, parquetSchema, type AsyncBuffer, type SchemaElement, type SchemaTree } from 'hyparquet';
import { compressors } from 'hyparquet-compressors';
import { getTimeUnit, isDecimal, readMetadata } from '../inspect/parquet.ts';
import { FileProblem, streamBytes, type Source } from '../inspect/source.ts';
import { fromDecimal, fromDouble, fromInteger, fromTimeOfDay, type RecordValue, type Value } from './values.ts';

/** Of the columns that are read, in one row group. */
const MAX_GROUP_BYTES = 256_000_000;
/** A large row group is decoded in slices of about this many values. */
const SLICE_VALUES = 1_000_000;

/** zlib verifies checksums, and is faster. */
const CODECS = {
  ...compressors,
  GZIP: (input: Uint8Array, maxOutputLength: number) => gunzipSync(input, { maxOutputLength: maxOutputLength + 1 }),
  ZSTD: (input: Uint8Array, maxOutputLength: number) =>
    zstdDecompressSync(input, { maxOutputLength: maxOutputLength + 1 }),
};

type Decoder = (raw: unknown) => Value;

/** Without `columns`, all of them. */
export async function* readParquetRecords(source: Source, columns?: string[]): AsyncGenerator<RecordValue[]> {
  const stored = await readMetadata(source);
  const root = parquetSchema(stored);
  const children = root.children.filter(({ element }) => columns?.includes(element.name) ?? true);
  const decodeRecord = createStructDecoder(children);
  const metadata = { ...stored, schema: stored.schema.map(toRawElement) };
  let groupStart = 0;
  for (const group of metadata.row_groups) {
    const groupEnd = groupStart + Number(group.num_rows);
    const valueCount = group.columns
      .flatMap(({ meta_data: chunk }) =>
        chunk && (columns?.includes(chunk.path_in_schema[0] ?? '') ?? true) ? chunk : [],
      )
      .reduce((total, chunk) => total + Number(chunk.num_values), 0);
    const sliceRows = Math.ceil(Number(group.num_rows) / Math.max(1, Math.ceil(valueCount / SLICE_VALUES)));
    const file = createGroupBuffer(source);
    for (let rowStart = groupStart; rowStart < groupEnd; rowStart += sliceRows) {
      const rowEnd = Math.min(groupEnd, rowStart + sliceRows);
      const rows = await parquetReadObjects({
        file,
        metadata,
        columns,
        rowStart,
        rowEnd,
        compressors: CODECS,
        utf8: false,
      });
      if (rows.length !== rowEnd - rowStart) throw new Error(`a row group has fewer rows than its footer says`);
      yield rows.map(decodeRecord);
    }
    groupStart = groupEnd;
  }
}

/** Keeps the ranges of one row group, which each of its slices reads. */
function createGroupBuffer(source: Source): AsyncBuffer {
  const ranges = new Map<string, Promise<ArrayBuffer>>();
  let totalBytes = 0;
  const readRange = async (start: number, end: number): Promise<ArrayBuffer> => {
    if ((totalBytes += end - start) > MAX_GROUP_BYTES)
      throw new FileProblem(`has a row group of more than ${MAX_GROUP_BYTES} bytes. Write smaller row groups.`);
    const range = new Uint8Array(end - start);
    let offset = 0;
    for await (const chunk of streamBytes(source, start, end)) {
      range.set(chunk, offset);
      offset += chunk.length;
    }
    return range.buffer;
  };
  return {
    byteLength: source.size,
    slice: (start, end = source.size) => ranges.getOrInsertComputed(`${start} ${end}`, () => readRange(start, end)),
  };
}

function isMap({ converted_type: converted, logical_type: logical }: SchemaElement): boolean {
  return converted?.startsWith('MAP') === true || logical?.type === 'MAP';
}

/** The library would turn a decimal into a double, parse a JSON column through doubles, and drop a key `__proto__`. */
function toRawElement(element: SchemaElement): SchemaElement {
  if (isDecimal(element) || isMap(element)) return { ...element, converted_type: undefined, logical_type: undefined };
  const isText = element.type === 'BYTE_ARRAY' || (element.type === 'FIXED_LEN_BYTE_ARRAY' && !element.logical_type);
  return isText ? { ...element, converted_type: 'UTF8', logical_type: undefined } : element;
}

function createStructDecoder(children: SchemaTree[]): (raw: unknown) => RecordValue {
  const decoders = children.map((child) => [child.element.name, createDecoder(child)] as const);
  return (raw) =>
    Object.fromEntries(decoders.map(([name, decode]) => [name, decode((raw as Record<string, unknown>)[name])]));
}

function createDecoder(tree: SchemaTree): Decoder {
  const decode = createValueDecoder(tree);
  return (raw) => (raw === null || raw === undefined ? null : decode(raw));
}

function createValueDecoder(tree: SchemaTree): Decoder {
  const { element, children } = tree;
  const { converted_type: converted, logical_type: logical } = element;
  const [repeated] = children;
  const mapItems =
    (decode: Decoder): Decoder =>
    (raw) =>
      (raw as unknown[]).map(decode);
  if (element.repetition_type === 'REPEATED')
    return mapItems(createDecoder({ ...tree, element: { ...element, repetition_type: 'REQUIRED' } }));
  if (repeated && (converted === 'LIST' || logical?.type === 'LIST'))
    return repeated.children[0] && repeated.children.length === 1
      ? mapItems(createDecoder(repeated.children[0]))
      : createDecoder(repeated);
  const [key, value] = repeated?.children ?? [];
  if (repeated && key && value && isMap(element)) {
    const [decodeKey, decodeValue] = [createDecoder(key), createDecoder(value)];
    return (raw) =>
      Object.fromEntries(
        ((raw as Record<string, Record<string, unknown>[]>)[repeated.element.name] ?? []).map((entry) => [
          formatKey(decodeKey(entry[key.element.name])),
          decodeValue(entry[value.element.name]),
        ]),
      );
  }
  if (children.length > 0) return createStructDecoder(children);

  const timeUnit = getTimeUnit(element)?.toLowerCase();
  if (timeUnit) return (raw) => fromTimeOfDay(raw as bigint, timeUnit);
  if (isDecimal(element))
    return (raw) => fromDecimal(raw as bigint, element.scale ?? (logical?.type === 'DECIMAL' ? logical.scale : 0));
  if (element.type === 'FLOAT' || element.type === 'DOUBLE') return (raw) => fromDouble(raw as number);
  return (raw) => (typeof raw === 'bigint' ? fromInteger(raw) : (raw as Value));
}

function formatKey(key: Value): string {
  return typeof key === 'string' ? key : key instanceof Date ? key.toJSON() : JSON.stringify(key);
}
