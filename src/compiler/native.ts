import { formatDruidInterval, getBoundingInterval, type Interval } from '../model/interval.ts';
import type { Spec } from '../spec/spec.ts';
import { call, not, when, type Expr } from './expr.ts';
import { LOCK_CONTEXT, isReplace, getTargetDatasource, type Job } from './job.ts';
import { buildS3Source } from './s3-source.ts';
import type { Projection } from './projection.ts';
import { isLargeValue } from './sum-overflow.ts';

const KEEP = '__keep';

type Column = Projection['columns'][number];

function isDirect({ name, aggregator, expr }: Column): boolean {
  return expr?.direct !== undefined && (aggregator !== undefined || expr.direct === name);
}

/** What keeps a native task from giving these rows, if anything does. */
export function findMsqOnlyColumn({ time, where, columns }: Projection): string | undefined {
  const expressions = [time, where, ...columns.filter((column) => !isDirect(column)).map(({ expr }) => expr)];
  return expressions.find((expr) => expr?.msqOnly)?.msqOnly;
}

function buildDimensionSpec({ name, type, multiValue }: Column): Record<string, unknown> {
  if (multiValue) return { type: 'string', name, multiValueHandling: 'ARRAY' };
  return { type: type === 'COMPLEX<json>' ? 'json' : /^[A-Z]+$/.test(type) ? type.toLowerCase() : 'auto', name };
}

export function buildDataSchema(
  { from, where, columns, rollup, partition, checkedSums, ...projection }: Projection,
  dataSource: string,
): Record<string, unknown> {
  const largeValues = columns.flatMap(({ name, expr }): [Expr, null][] =>
    expr && checkedSums?.isBounded === false && checkedSums.names.includes(name) ? [[isLargeValue(expr), null]] : [],
  );
  const time = when(...largeValues, [undefined, projection.time]);
  const buildInputConfig = ({ name, aggregator, expr }: Column, index: number): string =>
    aggregator && expr ? (expr.direct ?? `__input${index}`) : name;
  // The time is computed before the filter is asked, and a null one fails even in a row that the filter drops.
  const checkedTime = where ? when([not(where), call('MILLIS_TO_TIMESTAMP', 0)], [undefined, time]) : time;
  const expressions = [
    { name: '__time', expr: checkedTime },
    { name: KEEP, expr: where && when([where, 1], [undefined, 0]) },
    ...columns.map((column, index) => ({
      name: buildInputConfig(column, index),
      expr: isDirect(column) ? undefined : column.expr,
    })),
  ];
  return {
    dataSource,
    timestampSpec:
      'datasource' in from
        ? { column: '__time', format: 'millis' }
        : { column: '__no_time', missingValue: '1970-01-01' },
    transformSpec: {
      transforms: expressions.flatMap(({ name, expr }) =>
        expr ? { type: 'expression', name, expression: expr.native } : [],
      ),
      filter: where && { type: 'selector', dimension: KEEP, value: '1' },
    },
    dimensionsSpec: { dimensions: columns.filter((column) => !column.aggregator).map(buildDimensionSpec) },
    metricsSpec: columns.flatMap((column, index) =>
      column.aggregator ? { ...column.aggregator, name: column.name, fieldName: buildInputConfig(column, index) } : [],
    ),
    granularitySpec: { segmentGranularity: partition, queryGranularity: 'none', rollup },
  };
}

export function buildInputConfig({ from }: Projection): Record<string, unknown> {
  if ('reader' in from)
    return {
      inputSource: buildS3Source(from),
      inputFormat: from.reader.nativeInputFormat ?? from.reader.inputFormat,
    };
  if (!('datasource' in from)) throw new Error('Only MSQ can read a sub-query.');
  return {
    inputSource: {
      type: 'druid',
      dataSource: from.datasource,
      interval: formatDruidInterval(getBoundingInterval(from.intervals)),
    },
  };
}

/** Range partitioning reads the input twice and needs sub-tasks, so it is kept for rewrites, which are in no hurry. */
function buildPartitionsSpec(job: Job, { clusterBy, columns }: Projection, rows: number): Record<string, unknown> {
  const strings = clusterBy.every((name) => columns.some((column) => column.name === name && column.type === 'STRING'));
  if (job.step.action !== 'rewrite' || clusterBy.length === 0 || !strings || job.slots < 3) {
    return { partitionsSpec: { type: 'dynamic', maxRowsPerSegment: rows } };
  }
  return {
    forceGuaranteedRollup: true,
    partitionsSpec: { type: 'range', partitionDimensions: clusterBy, targetRowsPerSegment: rows },
  };
}

export function buildNativePayload(job: Job, projection: Projection, spec: Spec): Record<string, unknown> {
  const replacing = isReplace(job);
  const { from, clusterBy, columns } = projection;
  // Rows are sorted by the dimensions in their order.
  const clusteredFirst = [
    ...clusterBy.flatMap((name) => columns.filter((column) => column.name === name)),
    ...columns.filter(({ name }) => !clusterBy.includes(name)),
  ];
  const dataSchema = buildDataSchema({ ...projection, columns: clusteredFirst }, getTargetDatasource(job) ?? '');
  const intervals = replacing ? job.work.lockedIntervals.map(formatDruidInterval) : undefined;
  // Druid 27's sub-tasks look segments up in the Coordinator's snapshot, which may not have the staged ones yet.
  const subTasks = job.step.action === 'swap' ? 1 : Math.max(1, job.slots - 1);
  return {
    type: 'index_parallel',
    id: job.taskId,
    context: { ...spec.context, ...LOCK_CONTEXT, forceTimeChunkLock: true, storeCompactionState: false },
    spec: {
      dataSchema: { ...dataSchema, granularitySpec: { ...(dataSchema.granularitySpec as object), intervals } },
      ioConfig: {
        type: 'index_parallel',
        ...buildInputConfig(projection),
        appendToExisting: !replacing,
        dropExisting: replacing,
      },
      tuningConfig: {
        type: 'index_parallel',
        maxNumConcurrentSubTasks: subTasks,
        splitHintSpec:
          'keys' in from ? { type: 'maxSize', maxNumFiles: Math.ceil(from.keys.length / subTasks) } : undefined,
        ...buildPartitionsSpec(job, projection, job.work.tuning?.rowsPerSegment ?? spec.rowsPerSegment),
        maxParseExceptions: 0,
        maxSavedParseExceptions: 1,
        maxRetry: 0,
      },
    },
  };
}

export function buildKillPayload(
  id: string,
  dataSource: string,
  interval: Interval,
  versions?: string[],
): Record<string, unknown> {
  return { type: 'kill', id, dataSource, interval: formatDruidInterval(interval), versions, context: LOCK_CONTEXT };
}

export function buildNoopPayload(id: string, dataSource: string): Record<string, unknown> {
  return { type: 'noop', id, dataSource, runTime: 1 };
}
