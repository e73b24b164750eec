import { pipeline } from 'node:stream';
import { crc32, inflateRawSync, zstdDecompressSync } from 'node:zlib';
import avro from 'avsc';
import type { AvroDefinition, AvroSchema } from '../inspect/avro.ts';
import { decompressBzip2 } from '../inspect/bzip2.ts';
import { decompressSnappy } from '../inspect/orc.ts';
import { streamBytes, type Source } from '../inspect/source.ts';
import { DAY } from '../model/time.ts';
import {
  fromDecimal,
  fromDouble,
  fromInteger,
  fromTimeOfDay,
  fromTimestamp,
  type RecordValue,
  type Value,
} from './values.ts';

const MAX_BLOCK_BYTES = 64_000_000;
const BATCH_RECORDS = 1000;

const DECOMPRESSORS: Record<string, (block: Buffer) => Uint8Array | Promise<Uint8Array>> = {
  null: (block) => block,
  deflate: (block) => inflateRawSync(block, { maxOutputLength: MAX_BLOCK_BYTES }),
  zstandard: (block) => zstdDecompressSync(block, { maxOutputLength: MAX_BLOCK_BYTES }),
  bzip2: async (block) => Buffer.concat(await Array.fromAsync(decompressBzip2([block], MAX_BLOCK_BYTES))),
  snappy(block) {
    const output = decompressSnappy(block.subarray(0, -4), MAX_BLOCK_BYTES);
    if (crc32(output) !== block.readUInt32BE(block.length - 4)) throw new Error('A block has a wrong checksum.');
    return output;
  },
};

const CODECS = Object.fromEntries(
  Object.entries(DECOMPRESSORS).map(([name, decompress]) => [
    name,
    (block: Buffer, callback: (error: unknown, output?: Buffer) => void) =>
      void Promise.try(decompress, block).then((output) => callback(null, Buffer.from(output)), callback),
  ]),
);

/** The library's own `long` throws past 2^53. */
const LONG = avro.types.LongType.__with({
  fromBuffer: (bytes: Buffer) => bytes.readBigInt64LE(),
  toBuffer: (value: bigint) => Buffer.from(BigInt64Array.of(value).buffer),
  fromJSON: BigInt,
  toJSON: Number,
  isValid: (value: unknown) => typeof value === 'bigint',
  compare: (a: bigint, b: bigint) => Math.sign(Number(a - b)),
});

interface Tap {
  readLong(): number;
  readString(): string;
}

/** The library reads a map into a plain object, which drops the key `__proto__`. This gives its entries. */
class EntriesType extends (avro.types.MapType as new (schema: object, options: object) => avro.types.MapType) {
  _read(tap: Tap): [string, unknown][] {
    const values = this.valuesType as { _read(tap: Tap): unknown };
    const entries: [string, unknown][] = [];
    for (let count = tap.readLong(); count; count = tap.readLong()) {
      // A negative count is followed by the block's size.
      if (count < 0) tap.readLong();
      for (let index = 0; index < Math.abs(count); index++) entries.push([tap.readString(), values._read(tap)]);
    }
    return entries;
  }
}

type Decoder = (raw: never) => Value;

/** By logical or primitive type. */
const SCALAR_DECODERS: Record<string, Decoder> = {
  long: fromInteger,
  float: fromDouble,
  double: fromDouble,
  bytes: (bytes: Buffer) => bytes.toString(),
  fixed: (bytes: Buffer) => bytes.toString(),
  date: (days: number) => new Date(days * DAY),
  uuid: (raw: string | Buffer) =>
    typeof raw === 'string' ? raw : raw.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-'),
  ...Object.fromEntries(
    ['millis', 'micros', 'nanos'].flatMap((unit): [string, Decoder][] => [
      [`time-${unit}`, (count: bigint) => fromTimeOfDay(count, unit)],
      [`timestamp-${unit}`, (count: bigint) => fromTimestamp(count, unit)],
      [`local-timestamp-${unit}`, (count: bigint) => fromTimestamp(count, unit)],
    ]),
  ),
};

/** `readAvroColumns` must have checked the file's end, since the library takes a truncated file for a shorter one. */
export async function* readAvroRecords(source: Source): AsyncGenerator<RecordValue[]> {
  let decodeRecord: Decoder = () => null;
  const parseHook = (schema: AvroSchema): avro.Type => {
    const typeHook = (given: unknown, options: object): avro.Type | undefined => {
      const { type: name } = given as AvroDefinition;
      return name === 'long' ? LONG : name === 'map' ? new EntriesType(given as object, options) : undefined;
    };
    const type = avro.Type.forSchema(schema as avro.Schema, { wrapUnions: true, typeHook });
    decodeRecord = createDecoder(schema, type, new Map());
    return type;
  };
  const decoder = new avro.streams.BlockDecoder({ codecs: CODECS, parseHook } as object);
  let batch: RecordValue[] = [];
  let batchBytes = 0;
  decoder.on(
    'block',
    ({ decompressedDataLength }: { decompressedDataLength: number }) => (batchBytes += decompressedDataLength),
  );
  for await (const raw of pipeline(streamBytes(source), decoder, () => undefined)) {
    if (batch.push(decodeRecord(raw as never) as RecordValue) < BATCH_RECORDS && batchBytes < MAX_BLOCK_BYTES) continue;
    yield batch;
    [batch, batchBytes] = [[], 0];
  }
  yield batch;
}

/** `type` is the library's form of `schema`, which lacks the logical types. */
function createDecoder(schema: AvroSchema, type: avro.Type, named: Map<avro.Type, Decoder>): Decoder {
  if (Array.isArray(schema)) {
    const { types } = type as avro.types.WrappedUnionType;
    const branches = new Map(
      types.map((branch, index) => [branch, createDecoder(schema[index] ?? 'null', branch, named)]),
    );
    return (raw: { constructor: { type: avro.Type }; unwrap(): never } | null) =>
      raw && branches.get(raw.constructor.type)?.(raw.unwrap());
  }
  // A record can refer to itself.
  if (typeof schema === 'string' && type.name) return (raw) => named.get(type)?.(raw);
  const decoder = createDefinitionDecoder(typeof schema === 'string' ? { type: schema } : schema, type, named);
  if (type.name) named.set(type, decoder);
  return decoder;
}

function createDefinitionDecoder(schema: AvroDefinition, type: avro.Type, named: Map<avro.Type, Decoder>): Decoder {
  const { fields, items, values, logicalType = '', scale = 0 } = schema;
  if (fields) {
    const decoders = (type as avro.types.RecordType).fields.map(
      (field, index) => [field.name, createDecoder(fields[index]?.type ?? 'null', field.type, named)] as const,
    );
    return (raw: Record<string, never>) =>
      Object.fromEntries(decoders.map(([name, decode]) => [name, decode(raw[name] as never)]));
  }
  if (items) {
    const decode = createDecoder(items, (type as avro.types.ArrayType).itemsType, named);
    return (raw: never[]) => raw.map(decode);
  }
  if (values) {
    const decode = createDecoder(values, (type as avro.types.MapType).valuesType as avro.Type, named);
    return (raw: [string, never][]) => Object.fromEntries(raw.map(([key, value]) => [key, decode(value)]));
  }
  if (logicalType === 'decimal') return (bytes: Buffer) => fromDecimal(bytes, scale);
  return SCALAR_DECODERS[logicalType] ?? SCALAR_DECODERS[schema.type as string] ?? ((raw) => raw);
}
