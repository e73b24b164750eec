import type { Layout } from '../model/layout.ts';
import type { StoredColumn, StoredSchema } from '../model/run.ts';
import { applyRenames, type Rename } from '../model/spec-version.ts';
import { groupBy, unique, type NonEmpty } from '../model/util.ts';
import { mergeStoredValues } from './coalesce.ts';
import { column, type Expr } from './expr.ts';
import { isJsonType } from '../spec/fields.ts';
import type { ColumnType, Metric, Spec } from '../spec/spec.ts';

type Aggregator = NonNullable<StoredColumn['aggregator']>;

/** The native aggregator that builds a metric from source values. */
export function buildAggregator({ aggregate, input, size }: Metric): Aggregator {
  if (aggregate === 'count') return { type: 'count' };
  if (aggregate === 'distinct') return { type: 'HLLSketchBuild', ...(size && { lgK: Math.log2(size) }) };
  if (aggregate === 'theta') return { type: 'thetaSketch', ...(size && { size }) };
  if (aggregate === 'quantiles') return { type: 'quantilesDoublesSketch', ...(size && { k: size }) };
  return { type: `${input?.type}${{ sum: 'Sum', min: 'Min', max: 'Max' }[aggregate]}` };
}

const MERGED_BY: Record<string, string> = {
  count: 'longSum',
  HLLSketchBuild: 'HLLSketchMerge',
  quantilesDoublesSketch: 'quantilesDoublesSketchMerge',
};

function toMergingAggregator(aggregator: Aggregator): Aggregator {
  return { ...aggregator, type: MERGED_BY[aggregator.type] ?? aggregator.type };
}

const STORED_TYPES: Partial<Record<ColumnType, string>> = {
  strings: 'STRING',
  boolean: 'LONG',
  json: 'COMPLEX<json>',
  'string[]': 'ARRAY<STRING>',
  'long[]': 'ARRAY<LONG>',
  'double[]': 'ARRAY<DOUBLE>',
};

export function getStoredType(type: ColumnType): string {
  return STORED_TYPES[type] ?? type.toUpperCase();
}

/** Druid derives the type of a json or array column from its values, so it can differ from segment to segment. */
export function withDeclaredTypes({ dimensions, renames }: Spec, schema: StoredSchema): StoredSchema {
  const declared = new Map(
    dimensions.flatMap(({ name, type }) => (isJsonType(type) ? [[name, getStoredType(type)]] : [])),
  );
  const columns = schema.columns.map((stored) => {
    const type = declared.get(applyRenames(stored.name, renames));
    return type && !stored.aggregator ? { ...stored, type, multiValue: false } : stored;
  });
  return { ...schema, columns };
}

/** The columns that a spec writes. */
export function buildStoredSchema(spec: Spec, layout: Layout): StoredSchema {
  const dimensions = spec.dimensions
    .filter(({ name }) => !layout.droppedDimensions.includes(name))
    .map(({ name, type }) => ({
      name,
      type: getStoredType(type),
      multiValue: type === 'strings',
    }));
  const metrics = spec.metrics.map((metric) => ({
    name: metric.name,
    type: '',
    multiValue: false,
    aggregator: toMergingAggregator(buildAggregator(metric)),
  }));
  return { columns: [...dimensions, ...metrics], rollup: metrics.length > 0 };
}

export function isSketch({ aggregator }: StoredColumn): boolean {
  return aggregator !== undefined && !/^(long|double|float)(Sum|Min|Max)$/.test(aggregator.type);
}

/** The columns of several segments together, under their new names, or what keeps them from being merged. */
export function mergeSchemas(schemas: StoredSchema[], layout: Layout, renames: Rename[]): StoredSchema | string {
  const columns: StoredColumn[] = [];
  for (const [name, versions] of Map.groupBy(
    schemas.flatMap((schema) => schema.columns),
    (stored) => applyRenames(stored.name, renames),
  )) {
    const [first] = versions as NonEmpty<StoredColumn>;
    if (layout.droppedDimensions.includes(name) && !first.aggregator) continue;
    const kinds = groupBy(versions, ({ type, aggregator }) =>
      aggregator ? toMergingAggregator(aggregator).type : type,
    ).map(([kind]) => kind.aggregator?.type ?? kind.type);
    if (kinds.length > 1) return `Its column ${name} is ${kinds.join(' in some segments and ')} in others.`;
    const storedNames = unique(versions.map((stored) => stored.name));
    columns.push({
      ...first,
      name,
      storedNames: storedNames.some((storedName) => storedName !== name) ? storedNames : undefined,
      multiValue: versions.some((stored) => stored.multiValue),
      aggregator: first.aggregator && toMergingAggregator(first.aggregator),
    });
  }
  // Rows that were stored as they came must stay apart: nothing counts them.
  return { columns, rollup: schemas.length > 0 && schemas.every((schema) => schema.rollup) };
}

/** A column's value, under whichever names the segments have it. */
export function readStoredColumn(stored: StoredColumn, read = column): Expr {
  const { name, storedNames = [name], multiValue, aggregator } = stored;
  const values = storedNames.map((storedName) => read(storedName, multiValue ? 'strings' : 'unknown'));
  const merged = mergeStoredValues(values, aggregator?.type);
  return aggregator && values.length === 1 ? { ...merged, direct: storedNames[0] } : merged;
}

/** Sluice's own name for the aggregator that picks the row with the greatest VERSION_COLUMN. */
export const LATEST = 'latestVersion';
export const VERSION_COLUMN = '__version';

/** SQL for an aggregator, where there is one. */
export function buildAggregateSql(
  { type, lgK = 12, tgtHllType = 'HLL_4', k = 128, size = 16_384, maxStringBytes }: Aggregator,
  input: string,
): string | undefined {
  const simple = /^(?:long|double)(Sum|Min|Max)$/.exec(type)?.[1];
  if (simple) return `${simple.toUpperCase()}(${input})`;
  if (type === 'count') return 'COUNT(*)';
  if (type === LATEST)
    return `LATEST_BY(${input}, MILLIS_TO_TIMESTAMP("${VERSION_COLUMN}"), ${Number(maxStringBytes)})`;
  if (type === 'stringFirst' && maxStringBytes === SAMPLE_BYTES) return `ANY_VALUE(${input}, ${SAMPLE_BYTES})`;
  if (type.startsWith('HLLSketch'))
    return `DS_HLL(${input}, ${Number(lgK)}, '${String(tgtHllType).replace(/\W/g, '')}')`;
  if (type.startsWith('thetaSketch')) return `DS_THETA(${input}, ${Number(size)})`;
  return type.startsWith('quantilesDoublesSketch') ? `DS_QUANTILES_SKETCH(${input}, ${Number(k)})` : undefined;
}

export const SAMPLE_BYTES = 301;
export const BYTES_PER_CHARACTER = 3;
export const SCALARS = ['STRING', 'LONG', 'DOUBLE', 'FLOAT'];

/** Whether a rewrite has columns that a statement would not carry over as they are. */
export function needsNative({ columns, rollup }: StoredSchema): boolean {
  return columns.some((stored) => {
    const { type, aggregator, storedNames = [] } = stored;
    if (storedNames.length > 1 && isSketch(stored)) return true;
    return aggregator ? !rollup || !buildAggregateSql(aggregator, '') : !SCALARS.includes(type);
  });
}
