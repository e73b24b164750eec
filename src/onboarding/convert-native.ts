import { z } from 'zod';
import { column, quoteName } from '../compiler/expr.ts';
import { translate } from '../compiler/user-sql.ts';
import { InputError } from '../model/errors.ts';
import { isPath } from '../model/json-path.ts';
import type { ColumnType } from '../spec/spec.ts';
import { parseSql } from '../spec/sql-syntax.ts';
import { convertExpression, convertFilter, type FilterColumn } from './convert-expression.ts';
import {
  buildDimensionEntry,
  convertAutoFormat,
  convertChunk,
  CONVERTED_COMMENTS,
  convertGranularity,
  convertInput,
  inputFormat,
  inputSource,
  type Destination,
} from './convert-input.ts';
import { toDimensionEntry } from './dimension-guess.ts';
import type { Draft } from './spec-text.ts';

const sketchSize = z.number().nullish();

const granularity = z.union([
  z.string(),
  z.object({ type: z.string(), period: z.string().optional() }).transform(({ type, period }) => period ?? type),
]);

const ingestionSpec = z.object({
  dataSchema: z.object({
    dataSource: z.string(),
    timestampSpec: z.object({
      column: z.string().default('timestamp'),
      format: z.string().default('auto'),
      missingValue: z.unknown().optional(),
    }),
    dimensionsSpec: z
      .object({
        dimensions: z
          .array(
            z.union([
              z.string().transform((name) => ({ name, type: 'string' })),
              z.object({ name: z.string(), type: z.string().default('string') }),
            ]),
          )
          .default([]),
        dimensionExclusions: z.array(z.string()).default([]),
        useSchemaDiscovery: z.boolean().optional(),
        includeAllDimensions: z.boolean().optional(),
      })
      .prefault({}),
    metricsSpec: z
      .array(
        z.object({
          type: z.string(),
          name: z.string().default(''),
          fieldName: z.string().nullish(),
          lgK: sketchSize,
          k: sketchSize,
          size: sketchSize,
        }),
      )
      .nullish(),
    granularitySpec: z
      .object({
        segmentGranularity: granularity.default('day'),
        queryGranularity: granularity.nullish(),
        rollup: z.boolean().default(true),
        intervals: z.array(z.string()).nullish(),
      })
      .prefault({}),
    transformSpec: z
      .object({
        filter: z.unknown().optional(),
        transforms: z.array(z.object({ name: z.string(), expression: z.string() })).nullish(),
      })
      .nullish(),
  }),
  ioConfig: z.object({ inputSource, inputFormat }),
  tuningConfig: z
    .object({
      partitionsSpec: z
        .object({ partitionDimensions: z.array(z.string()).nullish(), partitionDimension: z.string().nullish() })
        .nullish(),
    })
    .nullish(),
});

const TIME_FORMATS: Record<string, string> = {
  posix: 'seconds',
  ruby: 'seconds',
  micro: 'micros',
  nano: 'nanos',
};

const SKETCHES: Record<string, string> = {
  HLLSketchBuild: 'distinct',
  thetaSketch: 'theta',
  quantilesDoublesSketch: 'quantiles',
};
const DIMENSION_TYPES: Record<string, ColumnType> = {
  string: 'string',
  long: 'long',
  double: 'double',
  float: 'float',
  json: 'json',
};

type DataSchema = z.infer<typeof ingestionSpec>['dataSchema'];

/** What the parts of one conversion share. */
interface Conversion {
  destination: Destination;
  /** Where a column's values come from. Undefined, with an entry in `lost`, if its transform cannot be converted. */
  findOrigin: (name: string, subject: string) => { from: string; sql?: string } | undefined;
  lost: string[];
}

export function draftFromNative(task: unknown, destination: Destination = {}): Draft {
  const { type = 'index', spec: inner = task } =
    z.object({ type: z.string().optional(), spec: z.unknown().optional() }).safeParse(task).data ?? {};
  if (!['index', 'index_parallel'].includes(type))
    throw new InputError(
      `Its type is ${type}. Only a task that loads files converts; compaction and deletion are tiers and retention in a spec.`,
    );
  const parsed = ingestionSpec.safeParse(inner);
  if (!parsed.success) throw new InputError(`It is not an index_parallel spec: ${z.prettifyError(parsed.error)}`);
  const { dataSchema, ioConfig, tuningConfig } = parsed.data;
  const { timestampSpec, granularitySpec, transformSpec } = dataSchema;
  const lost: string[] = [];
  const { source, fieldOf } = convertInput(ioConfig.inputSource, ioConfig.inputFormat, destination, lost);
  const transforms = new Map((transformSpec?.transforms ?? []).map(({ name, expression }) => [name, expression]));
  const findOrigin: Conversion['findOrigin'] = (name, subject) => {
    const expression = transforms.get(name);
    if (expression === undefined) return { from: fieldOf(name) };
    const sql = convertExpression(expression, fieldOf);
    if (!sql) lost.push(`${subject}, computed by the native expression ${expression}. Write it in SQL, under sql.`);
    return sql ? { from: name, sql } : undefined;
  };
  const conversion = { destination, findOrigin, lost };

  if (timestampSpec.missingValue) lost.push('timestampSpec.missingValue: a row without a time is a bad row.');
  if (granularitySpec.intervals?.length)
    lost.push(`The intervals ${granularitySpec.intervals.join(', ')}: all rows from source.startAt on load.`);
  const { dimensions, metrics } = convertColumns(dataSchema, conversion);
  const numericNames = [
    ...dataSchema.dimensionsSpec.dimensions.flatMap((one) => (/long|double|float/.test(one.type) ? one.name : [])),
    ...(dataSchema.metricsSpec ?? []).flatMap((one) =>
      /Sum|Min|Max|quantiles/.test(one.type) ? (one.fieldName ?? []) : [],
    ),
  ];
  const findColumn = (name: string): FilterColumn | undefined => {
    const origin = name === '__time' ? undefined : findOrigin(name, `The filter on ${name}`);
    if (!origin?.sql) return origin && { sql: quoteName(origin.from), isNumeric: numericNames.includes(name) };
    const { type: resultType } = translate(parseSql(origin.sql), (field) => column(field, 'double'));
    return { sql: `(${origin.sql})`, isNumeric: resultType === 'double' || resultType === 'long' };
  };
  const filter = transformSpec?.filter ? convertFilter(transformSpec.filter, findColumn) : undefined;
  if (transformSpec?.filter && !filter)
    lost.push(`The filter ${JSON.stringify(transformSpec.filter)}. Write it in SQL.`);
  const { partitionDimensions, partitionDimension } = tuningConfig?.partitionsSpec ?? {};
  const clusterBy = (partitionDimensions ?? (partitionDimension ? [partitionDimension] : [])).filter((name) =>
    dimensions.has(name),
  );
  const { chunk, source: alignedSource } = convertChunk(granularitySpec.segmentGranularity, source, lost);
  const { format } = timestampSpec;
  const spec = {
    datasource: dataSchema.dataSource,
    source: alignedSource,
    time: transforms.has('__time')
      ? { sql: findOrigin('__time', 'The time')?.sql ?? '', format: 'millis' }
      : {
          column: fieldOf(timestampSpec.column),
          format: format === 'auto' ? convertAutoFormat(destination, lost) : (TIME_FORMATS[format] ?? format),
        },
    dimensions: Object.fromEntries(dimensions),
    // An empty filter is not valid, so rows that the old job dropped cannot load by an oversight.
    filter: transformSpec?.filter ? (filter ?? '') : undefined,
    metrics: metrics.size > 0 ? Object.fromEntries(metrics) : undefined,
    granularity: convertGranularity(granularitySpec.queryGranularity ?? 'none', lost),
    chunk,
    clusterBy: clusterBy.length > 0 ? clusterBy : undefined,
  };
  return { spec, comments: CONVERTED_COMMENTS, notes: lost.map((item) => `Not carried over: ${item}`) };
}

function convertColumns(
  dataSchema: DataSchema,
  conversion: Conversion,
): Record<'dimensions' | 'metrics', Map<string, unknown>> {
  const { destination, findOrigin, lost } = conversion;
  const { rollup } = dataSchema.granularitySpec;
  const [dimensions, metrics] = [new Map<string, unknown>(), new Map<string, unknown>()];
  const addDimension = (name: string, type: ColumnType, { from, sql }: { from: string; sql?: string }): unknown =>
    dimensions.set(name, sql ? { type, sql } : buildDimensionEntry(name, type, from, destination));
  for (const { name, type } of dataSchema.dimensionsSpec.dimensions) {
    const origin = findOrigin(name, `The dimension ${name}`);
    const sampledType = destination.sampled?.dimensions.find(({ from }) => from === origin?.from)?.type;
    const columnType = type === 'auto' ? (sampledType ?? 'json') : DIMENSION_TYPES[type];
    if (!columnType) lost.push(`The dimension ${name} of type ${type}.`);
    else if (origin) addDimension(name, columnType, origin);
  }
  for (const { type, name, fieldName, lgK, k, size } of dataSchema.metricsSpec ?? []) {
    const [, number, aggregate] = /^(long|double|float)(Sum|Min|Max)$/.exec(type) ?? [];
    const key = aggregate?.toLowerCase() ?? (rollup ? SKETCHES[type] : undefined);
    const origin = fieldName && key ? findOrigin(fieldName, `The metric ${name}`) : undefined;
    const valueType = number === 'long' ? 'long' : 'double';
    if (type === 'count') (rollup ? metrics : dimensions).set(name, rollup ? 'count' : { type: 'long', value: 1 });
    else if (!fieldName || !key) lost.push(`The metric ${name} of type ${type}.`);
    else if (origin && !rollup) addDimension(name, valueType, origin);
    else if (origin)
      metrics.set(name, {
        [key]: origin.from,
        sql: origin.sql,
        ...(aggregate ? { type: valueType } : { size: lgK ? 2 ** lgK : (k ?? size ?? undefined) }),
      });
  }
  if (rollup && metrics.size === 0) lost.push('Rollup without metrics: equal rows are kept apart.');
  for (const [name, entry] of listDiscoveredDimensions(dataSchema, conversion)) dimensions.getOrInsert(name, entry);
  return { dimensions, metrics };
}

/** Druid discovers each top-level field that is not the time, a metric or its input. */
function listDiscoveredDimensions(
  { dimensionsSpec, metricsSpec }: DataSchema,
  { destination: { sampled }, lost }: Conversion,
): [string, unknown][] {
  const { dimensions, dimensionExclusions, useSchemaDiscovery, includeAllDimensions } = dimensionsSpec;
  if (dimensions.length > 0 && !useSchemaDiscovery && !includeAllDimensions) return [];
  if (!sampled) lost.push('Discovered dimensions, since no file could be sampled: name each one.');
  const excluded = [...dimensionExclusions, ...(metricsSpec ?? []).flatMap(({ name, fieldName }) => [name, fieldName])];
  // Without useSchemaDiscovery, it stores each as text and ignores nested ones.
  const found = (sampled?.dimensions ?? []).filter(
    ({ from, type }) => !excluded.includes(from) && (useSchemaDiscovery ?? (!isPath(from) && type !== 'json')),
  );
  return found.map((one) => [
    one.name,
    toDimensionEntry(useSchemaDiscovery || one.type === 'strings' ? one : { ...one, type: 'string' }),
  ]);
}
