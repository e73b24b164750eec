import { buildTableClause, buildTimeCondition } from './table-sql.ts';
import type { Spec } from '../spec/spec.ts';
import { column, quoteName, quoteText, when, type Expr } from './expr.ts';
import { LOCK_CONTEXT, getQueryId, isReplace, getTargetDatasource, type Job } from './job.ts';
import type { Projection } from './projection.ts';
import { buildS3Source } from './s3-source.ts';
import { buildAggregateSql } from './stored.ts';
import { hasWrapped } from './sum-overflow.ts';

function buildInputClause({ from }: Projection): string {
  if ('datasource' in from) return buildTableClause(from);
  if ('select' in from) return `(\n${buildSelect(from.select)}\n)`;
  if ('sql' in from) return `(\n${from.sql}\n)`;
  const parts = [buildS3Source(from), from.reader.inputFormat, from.reader.signature];
  const extern = parts.map((part) => `  ${quoteText(JSON.stringify(part))}`).join(',\n');
  return [`TABLE(EXTERN(\n${extern}\n))`, ...from.joins].join('\n');
}

function buildFromClause(projection: Projection): string[] {
  const { from, where } = projection;
  if (!where) return [`FROM ${buildInputClause(projection)}`];
  return 'datasource' in from
    ? [`FROM ${buildTableClause(from, where.sql)}`]
    : [`FROM ${buildInputClause(projection)}`, `WHERE ${where.sql}`];
}

/** With `timed`, the first column is `__time`. */
export function buildSelect(projection: Projection, timed = true): string {
  const { columns, rollup, grouped: groups } = projection;
  if (columns.length === 0) return `SELECT * ${buildFromClause(projection).join('\n')}`;
  const time = groups?.unchecked ?? projection.time;
  const items = columns.map(({ name, type, multiValue, aggregator, expr }) => {
    const input = expr?.sql ?? quoteName(name);
    let sql = aggregator ? buildAggregateSql(aggregator, input) : input;
    // As an array it keeps the order of its values, and GROUP BY counts its row once.
    if (multiValue) sql = expr?.array ?? `MV_TO_ARRAY(${input})`;
    else if (type === 'FLOAT' && expr) sql = `CAST(${input} AS FLOAT)`;
    return { sql: `${sql} AS ${quoteName(name)}`, grouped: !aggregator };
  });
  const checkedSums = columns.filter(({ name }) => rollup && projection.checkedSums?.names.includes(name));
  for (const [index, { expr }] of checkedSums.entries())
    items.push({ sql: `SUM(CAST(${expr?.sql} AS DOUBLE)) AS "__sum${index}"`, grouped: false });
  const selected = timed ? [{ sql: `${time.sql} AS "__time"`, grouped: true }, ...items] : items;
  const positions = selected.flatMap(({ grouped }, index) => (grouped ? index + 1 : []));
  const select = [
    `SELECT\n${selected.map(({ sql }) => `  ${sql}`).join(',\n')}`,
    ...buildFromClause(projection),
    ...(rollup ? [`GROUP BY ${positions.join(', ')}`] : []),
  ].join('\n');
  if (!rollup || (!groups && checkedSums.length === 0)) return select;
  const groupTime = groups?.check(column('__time', 'timestamp')) ?? column('__time', 'timestamp');
  const wrapped = checkedSums.map(({ name }, index): [Expr, null] => [hasWrapped(name, `__sum${index}`), null]);
  const outerTime = `${when(...wrapped, [undefined, groupTime]).sql} AS "__time"`;
  const outer = columns.map(({ name }) => quoteName(name));
  return `SELECT ${outerTime}, ${outer.join(', ')}\nFROM (\n${select}\n)`;
}

function buildStatement(job: Job, projection: Projection, target: string): string {
  const { partition, clusterBy } = projection;
  return [
    isReplace(job)
      ? `REPLACE INTO ${quoteName(target)}\nOVERWRITE ${partition === 'all' ? 'ALL' : `WHERE ${buildTimeCondition(job.work.lockedIntervals)}`}`
      : `INSERT INTO ${quoteName(target)}`,
    buildSelect(projection),
    `PARTITIONED BY ${partition.toUpperCase()}`,
    ...(clusterBy.length > 0 ? [`CLUSTERED BY ${clusterBy.map(quoteName).join(', ')}`] : []),
  ].join('\n');
}

/** The context keys of every statement of a table. They override the cluster's defaults. */
export function buildBaseContext(spec: Spec): Record<string, unknown> {
  return {
    ...spec.context,
    ...LOCK_CONTEXT,
    sqlTimeZone: 'UTC',
    taskAssignment: 'max',
    maxParseExceptions: 0,
    // Since Druid 29 an empty REPLACE would otherwise succeed, and delete its intervals.
    failOnEmptyInsert: true,
    groupByEnableMultiValueUnnesting: false,
    removeNullBytes: false,
    // Druid 27 drops every row when it pushes an OR of expressions below a join.
    ...(spec.sources.some(({ joins }) => Object.keys(joins).length > 0) && { enableJoinFilterPushDown: false }),
    // It would make Sluice's segments look like those of a compaction.
    storeCompactionState: false,
  };
}

export function buildMsqPayload(job: Job, projection: Projection, spec: Spec): Record<string, unknown> {
  const target = getTargetDatasource(job);
  const { rowsPerSegment = spec.rowsPerSegment, maxFrameSize, sortMerge } = job.work.tuning ?? {};
  return {
    query: target ? buildStatement(job, projection, target) : buildSelect(projection, false),
    context: {
      ...buildBaseContext(spec),
      sqlQueryId: getQueryId(job.taskId),
      maxNumTasks: job.slots,
      rowsPerSegment,
      ...(maxFrameSize && { maxFrameSize }),
      ...(sortMerge && { sqlJoinAlgorithm: 'sortMerge' }),
      // Only a rollup's own metrics are stored in a form that can be merged again.
      finalizeAggregations:
        target === undefined ||
        (!projection.rollup && !('reader' in projection.from || 'datasource' in projection.from)),
      // Stores an array as a multi-value string in the array's order. Any other multi-value string is sorted.
      arrayIngestMode: projection.columns.some(({ multiValue }) => multiValue)
        ? 'mvd'
        : projection.columns.some(({ type }) => type.startsWith('ARRAY'))
          ? 'array'
          : undefined,
    },
  };
}
