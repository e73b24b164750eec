import { constants, inflateRawSync, zstdDecompressSync } from 'node:zlib';
import { snappyUncompress } from 'hyparquet';
import protobuf from 'protobufjs';
import { FileProblem, FIRST_READ_BYTES, MAX_HEADER_BYTES, type Source } from './source.ts';
import { DOUBLE_DIGITS, listOf, type TypedColumn } from './typed.ts';

// The few fields of ORC's file tail that hold the schema, under the numbers that its specification gives them.
const { root } = protobuf.parse(`syntax = "proto2";
  message PostScript { optional uint32 footerLength = 1; optional uint32 codec = 2; optional string magic = 8000; }
  message Node { optional uint32 kind = 1; repeated uint32 children = 2 [packed = true]; repeated string names = 3;
    optional uint32 precision = 5; }
  message Statistics { optional uint64 valueCount = 1 [default = 1]; }
  message Footer { repeated Node nodes = 4; repeated Statistics statistics = 7; }`);

interface Node {
  kind: number;
  children: number[];
  names: string[];
  precision: number;
}

interface Footer {
  nodes: Node[];
  /** By the index of its node. */
  statistics: { valueCount: number | protobuf.Long }[];
}

function decode<T>(type: string, bytes: Uint8Array): T {
  return root.lookupType(type).decode(bytes) as T;
}

export function decompressSnappy(block: Uint8Array, maxBytes = MAX_HEADER_BYTES): Uint8Array {
  const output = new Uint8Array(Math.min(protobuf.Reader.create(block).uint32(), maxBytes));
  snappyUncompress(block, output);
  return output;
}

const CODECS: Record<number, (block: Uint8Array) => Uint8Array> = {
  1: (block) => inflateRawSync(block, { maxOutputLength: MAX_HEADER_BYTES, finishFlush: constants.Z_SYNC_FLUSH }),
  2: decompressSnappy,
  5: (block) => zstdDecompressSync(block, { maxOutputLength: MAX_HEADER_BYTES }),
};

const CODEC_NAMES: Record<number, string> = { 3: 'LZO', 4: 'LZ4', 6: 'Brotli' };

export async function readOrcColumns(source: Source): Promise<TypedColumn[]> {
  const tail = await source.read(source.size - FIRST_READ_BYTES, source.size);
  const scriptLength = (tail.at(-1) ?? 0) + 1;
  const { footerLength, codec, magic } = decode<{ footerLength: number; codec: number; magic: string }>(
    'PostScript',
    tail.subarray(-scriptLength, -1),
  );
  if (magic !== 'ORC') throw new Error('it has no ORC footer');
  const length = footerLength + scriptLength;
  const stored = (
    length <= tail.length ? tail.subarray(-length) : await source.read(source.size - length, source.size)
  ).subarray(0, footerLength);
  const footer = decode<Footer>('Footer', codec === 0 ? stored : unpacked(stored, codec));
  const childIndexes = footer.nodes.flatMap(({ children }) => children);
  // A type with two parents would be expanded once for each path to it.
  if (new Set(childIndexes).size < childIndexes.length) throw new Error('its types are not a tree');
  return toColumn('', 0, footer).children ?? [];
}

/** Each block starts with three bytes: twice its length, plus one if it is stored as it is. */
function unpacked(stored: Uint8Array, codec: number): Uint8Array {
  const unpack = CODECS[codec];
  if (!unpack)
    throw new FileProblem(`is compressed with ${CODEC_NAMES[codec] ?? `codec ${codec}`}. Use zlib or snappy.`);
  const blocks: Uint8Array[] = [];
  let length = 0;
  for (let rest = Buffer.from(stored); rest.length > 0;) {
    const header = rest.readUIntLE(0, 3);
    const block = rest.subarray(3, 3 + (header >> 1));
    const bytes = header & 1 ? block : unpack(block);
    if ((length += bytes.length) > MAX_HEADER_BYTES)
      throw new FileProblem(`has a header or footer of more than ${MAX_HEADER_BYTES} bytes.`);
    blocks.push(bytes);
    rest = rest.subarray(3 + block.length);
  }
  return Buffer.concat(blocks);
}

/** By ORC's number for each type, with what Druid's reader makes of it. */
const TYPES: [string, Partial<TypedColumn>?][] = [
  ['boolean', { kind: 'boolean' }],
  ['tinyint', { kind: 'long' }],
  ['smallint', { kind: 'long' }],
  ['int', { kind: 'long' }],
  ['bigint', { kind: 'long' }],
  ['float', { kind: 'double' }],
  ['double', { kind: 'double' }],
  ['string', { kind: 'string' }],
  ['binary'],
  ['timestamp', { kind: 'millis', local: true }],
  ['list'],
  ['a map'],
  ['a struct'],
  ['a union'],
  ['decimal', { kind: 'double' }],
  ['date', { kind: 'isoDate', local: true }],
  ['varchar', { kind: 'string' }],
  ['char', { kind: 'string' }],
  ['timestamp with time zone'],
];

function toColumn(name: string, index: number, footer: Footer): TypedColumn {
  const { kind = -1, children = [], names = [], precision = 0 } = footer.nodes[index] ?? {};
  const [type = 'unknown', reading] = TYPES[kind] ?? [];
  // Children come after their parent; anything else would be a loop.
  const below = children
    .filter((child) => child > index)
    .map((child, position) => toColumn(names[position] ?? '', child, footer));
  if (type === 'list') return listOf(name, below[0]);
  if (type === 'a map') return { name, type, mapValue: below[1] };
  if (type === 'a struct') return { name, type, children: below };
  return {
    name,
    type,
    ...reading,
    // Hive 0.11 wrote no precision, and allowed 38 digits.
    isWideDecimal: (type === 'decimal' && (precision === 0 || precision > DOUBLE_DIGITS)) || undefined,
    isAllNull: Number(footer.statistics[index]?.valueCount) === 0 || undefined,
  };
}
