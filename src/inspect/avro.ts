import avro from 'avsc';
import { FileProblem, FIRST_READ_BYTES, MAX_HEADER_BYTES, type Source } from './source.ts';
import { DOUBLE_DIGITS, listOf, type TypedColumn } from './typed.ts';

/** Those of Avro's specification. */
const CODECS = ['null', 'deflate', 'snappy', 'bzip2', 'xz', 'zstandard'];

const HEADER = avro.Type.forSchema({
  type: 'record',
  name: 'Header',
  fields: [
    { name: 'magic', type: { type: 'fixed', name: 'Magic', size: 4 } },
    { name: 'meta', type: { type: 'map', values: 'bytes' } },
    { name: 'sync', type: { type: 'fixed', name: 'Sync', size: 16 } },
  ],
});

export interface AvroDefinition {
  type: AvroSchema;
  name?: string;
  logicalType?: string;
  precision?: number;
  scale?: number;
  fields?: { name: string; type: AvroSchema }[];
  items?: AvroSchema;
  values?: AvroSchema;
}
export type AvroSchema = string | AvroDefinition | AvroSchema[];

export async function readAvroColumns(source: Source): Promise<TypedColumn[]> {
  for (const size of [FIRST_READ_BYTES, MAX_HEADER_BYTES]) {
    const header = HEADER.decode(Buffer.from(await source.read(0, size))).value as
      { meta: Record<string, Buffer>; sync: Buffer } | undefined;
    if (!header) continue;
    const codec = String(header.meta['avro.codec'] ?? 'null');
    if (!CODECS.includes(codec))
      throw new FileProblem(`is compressed with ${codec}. Use deflate, snappy or zstandard.`);
    // Each block ends with this marker. Readers take a file that is cut elsewhere for one with fewer rows.
    if (!header.sync.equals(await source.read(source.size - header.sync.length, source.size)))
      throw new Error('its last block is incomplete');
    return toColumn('', JSON.parse(String(header.meta['avro.schema'])) as AvroSchema, new Map()).children ?? [];
  }
  throw new Error('its header is cut short');
}

/** Druid ignores Avro's logical types, and hands over the number or the bytes underneath. */
const KINDS: Record<string, Partial<TypedColumn>> = {
  string: { kind: 'string', stagedKind: 'string' },
  enum: { kind: 'string', stagedKind: 'string' },
  uuid: { kind: 'string', stagedKind: 'string' },
  null: { kind: 'string', stagedKind: 'string', isAllNull: true },
  boolean: { kind: 'boolean', stagedKind: 'boolean' },
  int: { kind: 'long', stagedKind: 'long' },
  long: { kind: 'long', stagedKind: 'long' },
  float: { kind: 'double', stagedKind: 'double' },
  double: { kind: 'double', stagedKind: 'double' },
  bytes: { stagedKind: 'text' },
  fixed: { stagedKind: 'text' },
  decimal: { stagedKind: 'decimalText' },
  'time-millis': { stagedKind: 'string' },
  'time-micros': { stagedKind: 'string' },
  date: { kind: 'days', stagedKind: 'millis', local: true },
  ...Object.fromEntries(
    (['millis', 'micros', 'nanos'] as const).flatMap((kind) => [
      [`timestamp-${kind}`, { kind, stagedKind: 'millis' }],
      [`local-timestamp-${kind}`, { kind, stagedKind: 'millis', local: true }],
    ]),
  ),
};

function toColumn(name: string, schema: AvroSchema, named: Map<string, TypedColumn>): TypedColumn {
  if (Array.isArray(schema)) {
    const branches = schema.filter((branch) => branch !== 'null').map((branch) => toColumn(name, branch, named));
    if (branches.length <= 1) return branches[0] ?? toColumn(name, 'null', named);
    const plain = branches.every(({ kind }) => kind === 'string' || kind === 'long' || kind === 'double');
    // As `json`, a value of any branch has a form.
    return { name, type: 'a union', kind: plain ? 'text' : undefined, stagedKind: 'json' };
  }
  if (typeof schema === 'string')
    return { type: schema, ...(named.get(schema.split('.').at(-1) ?? '') ?? KINDS[schema]), name };
  let column: TypedColumn;
  if (schema.fields)
    column = {
      name,
      type: 'a record',
      children: schema.fields.map((field) => toColumn(field.name, field.type, named)),
    };
  else if (schema.items) column = listOf(name, toColumn(name, schema.items, named));
  else if (schema.values) column = { name, type: 'a map', mapValue: toColumn(name, schema.values, named) };
  else if (schema.logicalType && /^(date|decimal|duration|time|local-|uuid|big-)/.test(schema.logicalType)) {
    const { logicalType, precision = 0 } = schema;
    const isWideDecimal = precision > DOUBLE_DIGITS || undefined;
    column = { name, type: logicalType, ...KINDS[logicalType], isWideDecimal };
    if (schema.type === 'fixed') column.kind = undefined;
  } else column = toColumn(name, schema.type, named);
  if (schema.name) named.set(schema.name.split('.').at(-1) ?? '', column);
  return column;
}
