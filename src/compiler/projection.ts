import type { Condition } from '../model/erasure.ts';
import { formatObjectUri } from '../model/file.ts';
import { getBoundingInterval, type Interval } from '../model/interval.ts';
import { getSegmentGranularity, type Layout } from '../model/layout.ts';
import type { AppendWork, Input, StoredColumn, StoredSchema } from '../model/run.ts';
import type { Statement } from '../model/statement.ts';
import { DAY, FAR_FUTURE, getBucket, getCoarseness, HOUR } from '../model/time.ts';
import type { S3Access } from '../spec/spec-schema.ts';
import { getSourceSpec, type SourceSpec, type Spec } from '../spec/spec.ts';
import { isNullValue } from './coalesce.ts';
import { bindInputs } from './derived-sql.ts';
import { buildUnerasedCondition, withholdErasedText } from './erased-rows.ts';
import { and, call, cast, column, isNotTrue, isTrue, not, op, or, value, when, type Expr } from './expr.ts';
import { buildVersionColumns, selectNewestVersions } from './latest.ts';
import { createReader, STATEMENT_READER } from './reader.ts';
import type { Reader } from './readers/types.ts';
import { buildRangeCondition, buildRowLogic, FILTERED, GOOD, type RowLogic } from './rows.ts';
import { buildAggregator, getStoredType, readStoredColumn, SAMPLE_BYTES } from './stored.ts';
import { getMagnitude, listLongSums } from './sum-overflow.ts';
import { floorTime } from './zones.ts';

/** The rows that a task writes, in terms that both engines can be given. */
export interface Projection {
  from:
    | { reader: Reader; bucket: string; access?: S3Access; keys: string[]; joins: string[] }
    | { datasource: string; intervals: Interval[] }
    | { select: Projection }
    /** A derived table's statement, with each input limited to some intervals. */
    | { sql: string };
  /** A timestamp. Null fails the task. */
  time: Expr;
  /** With rollup, MSQ can check each group's time instead of each row's: `check(unchecked)` is `time`. */
  grouped?: { unchecked: Expr; check: (time: Expr) => Expr };
  /** Never null. */
  where?: Expr;
  /** Without `expr`, a column is carried over from the table as it is. */
  columns: (StoredColumn & { expr?: Expr })[];
  rollup: boolean;
  /** The task must fail where the sum of one of these columns wraps around. */
  checkedSums?: { names: string[]; isBounded: boolean };
  partition: ReturnType<typeof getSegmentGranularity>;
  clusterBy: string[];
}

const MAX_CONTENT_LENGTH = 10_000;

export interface InputLogic {
  source: SourceSpec;
  logic: RowLogic;
}

export function buildInputLogic(spec: Spec, input: Input, at: number): InputLogic {
  const source = getSourceSpec(spec, input.source);
  const logic = buildRowLogic(source, createReader(source, input, at), input, at);
  if (!input.dayBound || !logic.reader.filePath) return { source, logic };
  const offset = op(logic.time, '-', readPathDay(source, logic.reader.filePath));
  const isInDay = buildRangeCondition(offset, [{ start: -input.dayBound.latenessMs, end: DAY }]);
  return { source, logic: { ...logic, broken: or(logic.broken, isNotTrue(isInDay)) } };
}

/** In milliseconds. */
function readPathDay({ template }: SourceSpec, filePath: Expr): Expr {
  const parts = ['yyyy', 'MM', 'dd'].flatMap((token) => [
    call('REGEXP_EXTRACT', filePath, template.getCapturePattern(token), 1),
    '/',
  ]);
  return cast(call('TIME_PARSE', call('CONCAT', ...parts), 'yyyy/MM/dd/', 'UTC'), 'long');
}

export type Destination = Pick<AppendWork, 'lockedIntervals' | 'writeIntervals' | 'isPartial' | 'layout'> & {
  erased?: Condition[];
};

/** Every version in the input, at its exact time. An erased one must still supersede the older ones. */
export function projectVersions(spec: SourceSpec, input: Input, logic: RowLogic, work: Destination): Projection {
  const rows = projectLoad(spec, input, logic, {
    ...work,
    erased: undefined,
    layout: { ...work.layout, granularity: 'none' },
  });
  const columns = buildVersionColumns(spec, logic).map(([name, expr]) => buildDimension(name, expr));
  return { ...rows, grouped: undefined, checkedSums: undefined, columns, rollup: false, clusterBy: [] };
}

export function projectNewestVersions(
  spec: Spec,
  { layout, lockedIntervals, erased }: Destination,
  versions: Projection['from'],
): Projection {
  const { values, time, from, where } = selectNewestVersions(spec, versions);
  return {
    from,
    where: buildRowFilter({}, where, buildUnerasedCondition(erased, values)),
    time: floorTime(time, layout, lockedIntervals),
    checkedSums: { names: listLongSums(spec), isBounded: false },
    ...buildStoredColumns(spec, layout, values),
  };
}

/** Without `dimensions` there are no columns, which stands for all that the statement yields. */
export function projectStatement(spec: Spec, work: Destination, statement: Statement): Projection {
  const logic = buildRowLogic(spec, STATEMENT_READER, { window: getBoundingInterval(work.lockedIntervals) }, 0);
  return {
    ...projectRows(spec, logic, { ...work, isPartial: false }, false),
    from: { sql: bindInputs(spec, statement) },
  };
}

export function buildFileInput(spec: SourceSpec, input: Input, { reader, joins }: RowLogic): Projection['from'] {
  // Workers take files in turn, so the largest go first to even out their loads.
  const keys = input.files
    .toSorted((a, b) => b.size - a.size)
    .flatMap(({ key, stagedCopy }) => stagedCopy?.keys ?? key);
  const copy = input.files[0]?.stagedCopy;
  return {
    reader,
    bucket: copy?.bucket ?? spec.template.bucket,
    access: copy ? undefined : spec.source.s3,
    keys,
    joins,
  };
}

export function buildRowFilter(
  { noRow }: Pick<Reader, 'noRow'>,
  ...conditions: (Expr | undefined)[]
): Expr | undefined {
  const all = [noRow && isNotTrue(noRow), ...conditions].filter((condition) => condition !== undefined);
  return all.length > 0 ? and(...all) : undefined;
}

export function projectLoad(spec: SourceSpec, input: Input, logic: RowLogic, work: Destination): Projection {
  const checkedSums = { names: listLongSums(spec), isBounded: input.hasBoundedSums === true };
  return {
    from: buildFileInput(spec, input, logic),
    ...projectRows(spec, logic, work, input.skipsBadRows),
    checkedSums,
  };
}

function projectRows(
  spec: Spec,
  logic: RowLogic,
  { lockedIntervals, writeIntervals, isPartial, layout, erased }: Destination,
  skipsBadRows: boolean,
): Omit<Projection, 'from'> {
  const { reader, time, values, filterCondition, broken, verdict, isWithin } = logic;
  const inPlace = isWithin(writeIntervals);
  const isSound = broken && isNotTrue(broken);
  const buildGuardedTime = (condition: Expr | undefined, millis = time): Expr =>
    call('MILLIS_TO_TIMESTAMP', when([condition, millis]));
  const checkGroupTime = (stamp: Expr): Expr =>
    buildGuardedTime(buildRangeCondition(cast(stamp, 'long'), writeIntervals), cast(stamp, 'long'));
  // A coarser floor could move a row into the hours to keep, or out of them.
  const checksGroups = spec.metrics.length > 0 && getCoarseness(layout.granularity) <= getCoarseness('hour');

  return {
    time: floorTime(buildGuardedTime(and(inPlace, isSound)), layout, lockedIntervals),
    grouped: checksGroups
      ? { unchecked: floorTime(buildGuardedTime(isSound), layout, lockedIntervals), check: checkGroupTime }
      : undefined,
    // A time filter lets null times through, so that they fail the task.
    where: buildRowFilter(
      reader,
      skipsBadRows ? isTrue(op(verdict, '=', GOOD)) : filterCondition,
      isPartial ? isNotTrue(not(inPlace)) : undefined,
      buildUnerasedCondition(erased, values),
    ),
    ...buildStoredColumns(spec, layout, values),
  };
}

export function buildStoredColumns(
  spec: Spec,
  layout: Layout,
  values: Map<string, Expr>,
): Pick<Projection, 'columns' | 'rollup' | 'partition' | 'clusterBy'> {
  const dimensions = spec.dimensions.filter(({ name }) => !layout.droppedDimensions.includes(name));
  return {
    columns: [
      ...dimensions.map(({ name, type }) => ({
        name,
        type: getStoredType(type),
        multiValue: values.get(name)?.type === 'strings',
        expr: values.get(name),
      })),
      ...spec.metrics.map((metric) => {
        const input = values.get(metric.name) ?? value(1);
        // A sketch would be handed the file's own numbers and booleans, and hash them differently from their text.
        const expr = input.type === 'string' ? call('CONCAT', input, '') : input;
        return { name: metric.name, type: '', multiValue: false, aggregator: buildAggregator(metric), expr };
      }),
    ],
    rollup: spec.metrics.length > 0,
    partition: getSegmentGranularity(layout),
    clusterBy: spec.clusterBy.filter((name) => !layout.droppedDimensions.includes(name)),
  };
}

export function projectReindex(
  spec: Spec,
  datasource: string,
  intervals: Interval[],
  schema: StoredSchema,
  layout: Layout,
): Projection {
  const isSortable = (name: string): boolean =>
    schema.columns.some((stored) => stored.name === name && !stored.aggregator && !stored.multiValue);
  return {
    from: { datasource, intervals },
    time: floorTime(column('__time', 'timestamp'), layout, intervals),
    rollup: schema.rollup,
    columns: schema.columns.map((stored) => ({ ...stored, expr: stored.storedNames && readStoredColumn(stored) })),
    partition: getSegmentGranularity(layout),
    clusterBy: spec.clusterBy.filter(isSortable),
  };
}

export function buildDimension(name: string, expr: Expr): Projection['columns'][number] {
  return { name, type: expr.type.toUpperCase(), multiValue: false, expr };
}

/** The metrics of a probe's result. Its dimensions are PROBE_DIMENSIONS. */
export function listProbeMetrics(
  spec: Spec,
  { countedColumns = [] }: Input,
): { name: string; type: string; maxStringBytes?: number }[] {
  return [
    { name: 'row_count', type: 'longSum' },
    { name: 'sample', type: 'stringFirst', maxStringBytes: SAMPLE_BYTES },
    ...listLongSums(spec).map((_, index) => ({ name: `magnitude${index}`, type: 'doubleSum' })),
    ...countedColumns.map((_, index) => ({ name: `null${index}`, type: 'longSum' })),
  ];
}

export const PROBE_DIMENSIONS = ['verdict', 'row_hour', 'row_file'];

/** Counts rows by verdict and hour, and by file where the input has their paths. */
export function projectProbe(spec: SourceSpec, input: Input, logic: RowLogic, at: number): Projection {
  const { reader, time, verdict } = logic;
  // With one chunk for all time, the rows' hours do not matter.
  const hourLength = spec.timeUnit === 'all' ? FAR_FUTURE : HOUR;
  const isFine = or(op(verdict, '=', GOOD), op(verdict, '=', FILTERED));
  const inputs = [
    value(1),
    when([isFine, ''], [undefined, call('LEFT', reader.content, SAMPLE_BYTES)]),
    ...listLongSums(spec).map((name) => getMagnitude(logic.values.get(name) ?? value(0))),
    ...(input.countedColumns ?? []).map((name) =>
      when([isNullValue(logic.values.get(name) ?? value(null)), 1], [undefined, 0]),
    ),
  ];
  return {
    from: buildFileInput(spec, input, logic),
    time: call('MILLIS_TO_TIMESTAMP', getBucket(at, 'hour').start),
    where: buildRowFilter(reader),
    columns: [
      buildDimension('verdict', verdict),
      buildDimension(
        'row_hour',
        when([buildRangeCondition(time, [input.window]), op(time, '/', hourLength)], [undefined, 0]),
      ),
      ...(input.filePaths && reader.filePath ? [buildDimension('row_file', reader.filePath)] : []),
      ...listProbeMetrics(spec, input).map(({ name, ...aggregator }, index) => ({
        name,
        type: '',
        multiValue: false,
        aggregator,
        expr: inputs[index],
      })),
    ],
    rollup: true,
    partition: 'hour',
    clusterBy: [],
  };
}

export function projectRejects(spec: SourceSpec, input: Input, logic: RowLogic, erased?: Condition[]): Projection {
  const { reader, verdict } = logic;
  const [file] = input.files;
  const skipped = [GOOD, FILTERED, ...(input.storedReasons ?? [])];
  return {
    from: buildFileInput(spec, input, logic),
    time: call('MILLIS_TO_TIMESTAMP', input.sourceInterval.start),
    where: buildRowFilter(
      reader,
      isTrue(and(...skipped.map((reason) => op(verdict, '<>', reason)))),
      buildUnerasedCondition(erased, logic.values),
    ),
    columns: [
      buildDimension('file', value(formatObjectUri(spec.template.bucket, file?.key ?? ''))),
      buildDimension('etag', value(file?.etag ?? '')),
      buildDimension('reason', verdict),
      buildDimension(
        'content',
        withholdErasedText(cast(call('LEFT', reader.content, MAX_CONTENT_LENGTH), 'string'), erased),
      ),
    ],
    rollup: false,
    partition: 'day',
    clusterBy: [],
  };
}

export const PROBLEM = '__problem';

/** Each row that the filter keeps as it would be stored before rollup, with its verdict instead of a failure. */
export function projectPreview(spec: SourceSpec, input: Input, at: number): Projection {
  const logic = buildRowLogic(spec, createReader(spec, input, at), input, at);
  const { reader, time, verdict } = logic;
  const lockedIntervals = [input.window];
  const { columns, ...rest } = projectLoad(spec, input, logic, {
    lockedIntervals,
    writeIntervals: lockedIntervals,
    isPartial: false,
    layout: spec.freshLayout,
  });
  const isGood = isTrue(op(verdict, '=', GOOD));
  const shown = columns
    .filter(({ aggregator }) => aggregator?.type !== 'count')
    .map(({ name, expr = value(null), ...column }) =>
      column.aggregator ? buildDimension(name, expr) : { ...column, name, expr },
    );
  return {
    ...rest,
    grouped: undefined,
    checkedSums: undefined,
    time: floorTime(
      call('MILLIS_TO_TIMESTAMP', when([isGood, time], [undefined, input.sourceInterval.start])),
      spec.freshLayout,
      lockedIntervals,
    ),
    where: buildRowFilter(reader, isTrue(op(verdict, '<>', FILTERED))),
    columns: [
      ...shown,
      buildDimension(
        PROBLEM,
        when([isGood, GOOD], [undefined, call('CONCAT', verdict, ': ', call('LEFT', reader.content, SAMPLE_BYTES))]),
      ),
    ],
    rollup: false,
  };
}
