import { deflateRaw, zstdCompress } from 'node:zlib';
import avro from 'avsc';

const LONG = avro.types.LongType.__with({
  fromBuffer: (bytes) => bytes.readBigInt64LE(),
  toBuffer: (value) => Buffer.from(BigInt64Array.of(value).buffer),
  fromJSON: BigInt,
  toJSON: Number,
  isValid: (value) => typeof value === 'bigint',
  compare: () => 0,
});

/** `fields` maps each name to its Avro type. A long is a bigint, and a union's value is `{ branch: value }`. */
export async function writeAvro(fields, records, codec = 'null') {
  const schema = {
    type: 'record',
    name: 'Row',
    fields: Object.entries(fields).map(([name, type]) => ({ name, type })),
  };
  const type = avro.Type.forSchema(schema, {
    wrapUnions: true,
    typeHook: (given) => (given.type === 'long' ? LONG : undefined),
  });
  const codecs = { null: (block, callback) => callback(null, block), deflate: deflateRaw, zstandard: zstdCompress };
  // The header would otherwise lose the logical types.
  const encoder = new avro.streams.BlockEncoder(type, { codec, codecs });
  encoder._schema = schema;
  for (const record of records) encoder.write(record);
  return Buffer.concat(await encoder.end().toArray());
}
