import {
  parquetMetadataAsync,
  parquetSchema,
  type AsyncBuffer,
  type ColumnMetaData,
  type FileMetaData,
  type SchemaElement,
  type SchemaTree,
} from 'hyparquet';
import type { ValueKind } from '../model/file-schema.ts';
import { FIRST_READ_BYTES, type Source } from './source.ts';
import { DOUBLE_DIGITS, listOf, type TypedColumn } from './typed.ts';

export function readMetadata(source: Source): Promise<FileMetaData> {
  const file: AsyncBuffer = {
    byteLength: source.size,
    slice: async (start, end = source.size) => new Uint8Array(await source.read(start, end)).buffer,
  };
  return parquetMetadataAsync(file, { initialFetchSize: FIRST_READ_BYTES });
}

export async function readParquetColumns(source: Source): Promise<TypedColumn[]> {
  const metadata = await readMetadata(source);
  return parquetSchema(metadata).children.map((tree) => toColumn(tree, metadata));
}

function toColumn(tree: SchemaTree, metadata: FileMetaData): TypedColumn {
  const { element, children } = tree;
  const { name, converted_type: converted, logical_type: logical } = element;
  if (element.repetition_type === 'REPEATED') {
    return listOf(name, toColumn({ ...tree, element: { ...element, repetition_type: 'REQUIRED' } }, metadata));
  }
  if (converted === 'LIST' || logical?.type === 'LIST') {
    const [repeated] = children;
    if (repeated?.children.length !== 1)
      return repeated ? { ...toColumn(repeated, metadata), name } : { name, type: 'a list' };
    return listOf(name, repeated.children[0] && toColumn(repeated.children[0], metadata));
  }
  if (converted?.startsWith('MAP')) {
    const valueTree = children[0]?.children[1];
    return { name, type: 'a map', mapValue: valueTree && toColumn(valueTree, metadata) };
  }
  if (logical?.type === 'VARIANT') return { name, type: logical.type };
  if (children.length > 0)
    return { name, type: 'a struct', children: children.map((child) => toColumn(child, metadata)) };
  const chunks = listColumnChunks(metadata, tree.path);
  return {
    name,
    type: logical?.type ?? converted ?? element.type ?? 'unknown',
    isWideDecimal: (converted === 'DECIMAL' && (element.precision ?? 0) > DOUBLE_DIGITS) || undefined,
    isAllNull: logical?.type === 'NULL' || (chunks.length > 0 && chunks.every(hasOnlyNulls)) || undefined,
    stagedKind: getStagedKind(element),
    ...getValueKind(tree, metadata),
    // Druid truncates these towards zero, which is a millisecond late before 1970.
    gainsFromTranscoding: (isMicros(element) && chunks.some(hasNegativeValue)) || undefined,
    ...describeCodec(chunks),
  };
}

/** Druid has neither of these codecs. */
function describeCodec(chunks: ColumnMetaData[]): Partial<TypedColumn> {
  const codec = chunks.find((chunk) => chunk.codec === 'BROTLI' || chunk.codec === 'LZO')?.codec;
  return codec ? { type: `${codec} data`, kind: undefined, ...(codec === 'LZO' && { stagedKind: undefined }) } : {};
}

function isMicros({ converted_type: converted, logical_type: logical }: SchemaElement): boolean {
  return converted === 'TIMESTAMP_MICROS' || (logical?.type === 'TIMESTAMP' && logical.unit === 'MICROS');
}

/** The library truncates a statistic towards zero too. */
function hasNegativeValue({ statistics }: ColumnMetaData): boolean {
  return Number(statistics?.min_value ?? 1) <= 0;
}

export function isDecimal({ converted_type: converted, logical_type: logical }: SchemaElement): boolean {
  return converted === 'DECIMAL' || logical?.type === 'DECIMAL';
}

/** Of a time of day. */
export function getTimeUnit({ converted_type: converted, logical_type: logical }: SchemaElement): string | undefined {
  return logical?.type === 'TIME' ? logical.unit : /^TIME_(\w+)$/.exec(converted ?? '')?.[1];
}

function getStagedKind(element: SchemaElement): ValueKind | undefined {
  const { type, converted_type: converted, logical_type: logical } = element;
  const annotation = logical?.type ?? converted ?? '';
  if (isDecimal(element) || isUnsigned(element, 64)) return 'decimalText';
  if (type === 'INT96' || /^(TIMESTAMP|DATE)/.test(annotation)) return 'millis';
  if (getTimeUnit(element) ?? /^(STRING|UTF8|ENUM|JSON|UUID)$/.test(annotation)) return 'string';
  if (type === 'FLOAT' || type === 'DOUBLE' || annotation === 'FLOAT16') return 'double';
  if (type?.endsWith('BYTE_ARRAY')) return annotation ? undefined : 'text';
  return type === 'BOOLEAN' ? 'boolean' : 'long';
}

function isUnsigned({ converted_type: converted, logical_type: logical }: SchemaElement, bitWidth: number): boolean {
  return (
    converted === `UINT_${bitWidth}` ||
    (logical?.type === 'INTEGER' && !logical.isSigned && logical.bitWidth === bitWidth)
  );
}

/** What Druid's reader makes of each type. */
function getValueKind({ element, path }: SchemaTree, metadata: FileMetaData): Partial<TypedColumn> {
  const { type, converted_type: converted, logical_type: logical } = element;
  if (logical?.type === 'TIMESTAMP') {
    // Druid turns micros into millis, and leaves nanos as they are.
    return { kind: logical.unit === 'NANOS' ? 'nanos' : 'millis', local: !logical.isAdjustedToUTC || undefined };
  }
  if (type === 'INT96' || converted?.startsWith('TIMESTAMP')) return { kind: 'millis' };
  if (converted === 'DATE') return { kind: 'millis', local: true };
  // Druid goes by the older annotation alone.
  if (!converted && (logical?.type === 'DATE' || logical?.type === 'DECIMAL'))
    return { local: logical.type === 'DATE' || undefined };
  if (converted === 'DECIMAL') {
    const { scale = 0, precision = 0 } = element;
    if (type?.startsWith('INT')) return { kind: 'decimal', scale };
    const limit = 0.999 * 10 ** (precision - scale);
    const mayBeUnscaled = precision === 18 && scale > 0 && !isWithinBounds(metadata, path, -limit, limit);
    return {
      kind: 'bigDecimal',
      scale,
      isRounded: precision <= 18 || undefined,
      mayBeUnscaled: mayBeUnscaled || undefined,
    };
  }
  if (isUnsigned(element, 32) || isUnsigned(element, 64)) {
    const fitsSigned = isWithinBounds(metadata, path, 0, type === 'INT32' ? 2 ** 31 : 2 ** 63);
    return fitsSigned ? { kind: 'long' } : { type: `an unsigned ${type} past the signed range` };
  }
  if (getTimeUnit(element) ?? (type === 'FIXED_LEN_BYTE_ARRAY' || !getStagedKind(element))) return {};
  // Without an annotation, the bytes need not be UTF-8.
  if (type === 'BYTE_ARRAY') return { kind: (converted ?? logical) ? 'string' : 'text' };
  if (type === 'BOOLEAN') return { kind: 'boolean' };
  return { kind: type === 'FLOAT' || type === 'DOUBLE' ? 'double' : 'long' };
}

/** Whether the footer's statistics show that each value of a column is at least `min` and below `max`. */
function isWithinBounds(metadata: FileMetaData, path: string[], min: number, max: number): boolean {
  const isWithin = (bound: unknown): boolean =>
    (typeof bound === 'number' || typeof bound === 'bigint') && bound >= min && bound < max;
  return listColumnChunks(metadata, path).every(
    (chunk) => (isWithin(chunk.statistics?.min_value) && isWithin(chunk.statistics?.max_value)) || hasOnlyNulls(chunk),
  );
}

function hasOnlyNulls({ statistics, num_values: valueCount }: ColumnMetaData): boolean {
  return statistics?.null_count === valueCount;
}

const chunksByPath = new WeakMap<FileMetaData, Map<string, ColumnMetaData[]>>();

/** A column's part of each row group. */
function listColumnChunks(metadata: FileMetaData, path: string[]): ColumnMetaData[] {
  const groupChunks = (): Map<string, ColumnMetaData[]> =>
    Map.groupBy(
      metadata.row_groups.flatMap(({ columns }) => columns.flatMap((column) => column.meta_data ?? [])),
      (chunk) => JSON.stringify(chunk.path_in_schema),
    );
  return chunksByPath.getOrInsertComputed(metadata, groupChunks).get(JSON.stringify(path)) ?? [];
}
