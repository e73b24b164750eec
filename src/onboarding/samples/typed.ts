import { readColumns, type TypedFormat } from '../../inspect/columns.ts';
import { readMetadata } from '../../inspect/parquet.ts';
import type { Source } from '../../inspect/source.ts';
import { DOUBLE_DIGITS, type TypedColumn } from '../../inspect/typed.ts';
import type { ValueKind } from '../../model/file-schema.ts';
import type { ColumnType } from '../../spec/spec.ts';
import { toFieldName, type Sample, type SampledColumn } from './sample.ts';

const COLUMN_TYPES: Partial<Record<ValueKind, ColumnType>> = {
  long: 'long',
  double: 'double',
  decimal: 'double',
  bigDecimal: 'double',
  decimalText: 'double',
  list: 'strings',
  json: 'json',
};

export async function sampleTyped(source: Source, format: TypedFormat): Promise<Sample> {
  const columns = await readColumns(source, format);
  const extremes = format === 'parquet' ? await readExtremes(source) : new Map<string, string[]>();
  return { source: { format }, columns: columns.flatMap((column) => listColumns(column, [], extremes)) };
}

/** The footer has each column's least and greatest value, which is enough to recognise a time. */
async function readExtremes(source: Source): Promise<Map<string, string[]>> {
  const groups = (await readMetadata(source)).row_groups;
  const chunks = [...groups.slice(0, 1), ...groups.slice(-1)].flatMap(({ columns }) =>
    columns.flatMap((column) => column.meta_data ?? []),
  );
  const toText = (value: unknown): string[] => {
    if (value instanceof Date) return [value.toJSON()];
    return ['string', 'number', 'bigint'].includes(typeof value) ? [String(value)] : [];
  };
  return new Map(
    Map.groupBy(chunks, (chunk) => toFieldName(chunk.path_in_schema))
      .entries()
      .map(([field, some]) => [
        field,
        some.flatMap(({ statistics }) => [statistics?.min_value, statistics?.max_value]).flatMap(toText),
      ]),
  );
}

function isTranscodable({ stagedKind, children, mapValue, item }: TypedColumn): boolean {
  const below = mapValue ?? item;
  return below ? isTranscodable(below) : (children?.every(isTranscodable) ?? stagedKind !== undefined);
}

function listColumns(column: TypedColumn, parentKeys: string[], extremes: Map<string, string[]>): SampledColumn[] {
  const { name, type, kind, stagedKind, children, item, isWideDecimal, isAllNull } = column;
  const keys = [...parentKeys, name];
  if (children) return children.flatMap((child) => listColumns(child, keys, extremes));
  const sampled = { field: toFieldName(keys), values: [] };
  if (isAllNull) return [sampled];
  if (isWideDecimal && kind === 'double')
    return [{ ...sampled, why: `it is a decimal of over ${DOUBLE_DIGITS} digits, which Druid reads as a double` }];
  if (isWideDecimal || (!kind && type.includes('unsigned INT64'))) return [{ ...sampled, type: 'string' }];
  if (item?.kind === 'double') return [{ ...sampled, type: 'double[]' }];
  const valueKind = kind ?? stagedKind;
  if (!valueKind) return [isTranscodable(column) ? { ...sampled, type: 'json' } : { ...sampled, why: `it is ${type}` }];
  // Bytes that are not text would make every row a bad row.
  if (!kind && stagedKind === 'text') return [{ ...sampled, why: 'it is binary' }];
  const isInstant = ['isoDate', 'days', 'millis', 'micros', 'nanos'].includes(valueKind);
  return [
    { ...sampled, type: COLUMN_TYPES[valueKind] ?? 'string', isInstant, values: extremes.get(sampled.field) ?? [] },
  ];
}
