// What a task of the fake Druid is given in place of SQL, and which rows it computes from that.
import { computeHash } from '../../src/model/hash.ts';
import { applyRenames, type Rename } from '../../src/model/spec-version.ts';
import type { SnapshotPeriod } from '../../src/model/statement.ts';
import { getTargetDatasource, getWrittenLayout, isReplace, type Job, type Step } from '../../src/compiler/job.ts';
import { GOOD } from '../../src/compiler/rows.ts';
import type { Condition } from '../../src/model/erasure.ts';
import type { RowFilter, Task } from '../../src/druid/druid.ts';
import { includes, type Interval } from '../../src/model/interval.ts';
import type { Layout } from '../../src/model/layout.ts';
import { getWrittenTable, type Engine, type Input } from '../../src/model/run.ts';
import { DAY, getBucket, getCoarseness, HOUR, type ChunkSize } from '../../src/model/time.ts';
import { getSourceSpec, listFieldNames, listInputTables, type Spec } from '../../src/spec/spec.ts';
import type { FakeS3 } from './fake-s3.ts';

export type StoredRow = {
  id: string;
  /** Its time in the source. */
  time: number;
  /** Its `__time`, after the granularity was applied. */
  stored: number;
  droppedDimensions?: string[];
  /** Of a derived row: the ids of the snapshot rows that it was joined with. */
  joinedIds?: string;
  /** The columns whose names start with `value`. The fake stores no others. */
  values?: Record<string, string | null>;
  /** A faulty reindex has changed its metrics. */
  corrupt?: true;
  /** A row of a probe or of a rejects table has further columns. */
  [column: string]: unknown;
};

/** The ledger fixtures store these payloads, so their property names must stay. */
export type TaskPayload = {
  id: string;
  engine: Engine;
  slots: number;
  at: number;
  action: Step['action'];
  dataSource?: string;
  replace: boolean;
  claims: Interval[];
  keep: Interval[];
  partial: boolean;
  layout: Layout;
  from: string;
  input?: InputPayload;
  otherInputs?: InputPayload[];
  derives?: Interval[];
  versions?: string[];
  inputs?: string[];
  snapshotInputs?: string[];
  latest?: boolean;
  /** The fields of each column in `values`, or the input's column that a statement reads. */
  valueFields?: [name: string, fields: string[]][];
  countedColumns?: string[];
  renames?: Rename[];
  snapshots?: SnapshotPeriod[];
  erased?: Condition[];
};

interface InputPayload {
  bucket?: string;
  keys: string[];
  window: Interval;
  tolerant: boolean;
  reject: { file: string; etag?: string; reason: string };
  drops: Interval;
  /** Every row's time, where the spec takes it from the path or from Sluice. */
  time?: string | number;
  /** A probe's rows name their files. */
  hasFilePaths?: boolean;
  /** Where the rows of each key must lie. */
  bounds?: Interval[];
}

export class TaskFailure extends Error {
  readonly code: string;

  constructor(code: string) {
    super(code);
    this.code = code;
  }
}

/** Takes the place of the compiler, which is tested on the real cluster. */
export function describeJob(job: Job, spec?: Spec): Task {
  const { taskId, engine, slots, step, work, at } = job;
  const statement = 'statement' in step ? step.statement : undefined;
  const payload: TaskPayload = {
    id: taskId,
    engine,
    slots,
    at,
    action: step.action,
    dataSource: getTargetDatasource(job),
    replace: isReplace(job),
    claims: step.action === 'kill' && step.interval ? [step.interval] : work.lockedIntervals,
    keep: 'writeIntervals' in work ? work.writeIntervals : work.lockedIntervals,
    partial: 'isPartial' in work ? work.isPartial : work.kind === 'verify',
    layout: getWrittenLayout(work),
    from: (step.action !== 'rewrite' && work.tempDatasource?.name) || getWrittenTable(work),
    input: 'input' in step && step.input ? describeInput(step.input, at, spec) : undefined,
    otherInputs: 'otherInputs' in step ? step.otherInputs?.map((input) => describeInput(input, at, spec)) : undefined,
    derives: statement?.intervals,
    snapshots: statement?.snapshots,
    versions: step.action === 'kill' ? step.versions : undefined,
    inputs: spec?.inputs.map(({ datasource }) => datasource),
    snapshotInputs: spec && listInputTables(spec).flatMap((input) => (input.isSnapshot ? input.spec.datasource : [])),
    latest: spec?.latest && step.action !== 'stage',
    valueFields: spec && listValueFields(spec),
    countedColumns: 'input' in step ? step.input?.countedColumns : undefined,
    renames: 'baseline' in work ? work.baseline?.renames : undefined,
    erased: step.action === 'probe' || (step.action === 'stage' && spec?.latest) ? undefined : job.erased,
  };
  return { engine, payload };
}

export function meetsFilter(row: StoredRow, filter?: RowFilter): boolean {
  const readColumn = (name: string): unknown => row.values?.[name] ?? row[name];
  if (!filter) return true;
  if ('texts' in filter)
    return filter.columns.some((name) => filter.texts.some((text) => String(readColumn(name)).includes(text)));
  const isMet = filter.conditions.some((condition) =>
    condition.every(({ column, values }) => values.some((value) => value === readColumn(column))),
  );
  return isMet !== Boolean(filter.isNegated);
}

function listValueFields({ dimensions, lineage }: Spec): TaskPayload['valueFields'] {
  const columns: [string, string[]][] = lineage
    ? lineage.columns.map(({ name, origins }) => [name, origins.map(({ column }) => column)])
    : dimensions.map((column) => [column.name, listFieldNames(column)]);
  return columns.filter(([name]) => name.startsWith('value'));
}

function readValues(
  { valueFields = [] }: TaskPayload,
  record: Record<string, string | null> = {},
): StoredRow['values'] {
  const entries = valueFields.map(
    ([name, fields]) => [name, fields.map((field) => record[field]).find(Boolean) ?? null] as const,
  );
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

function renameValues(row: StoredRow, renames: Rename[] = []): StoredRow {
  const values: StoredRow['values'] = {};
  for (const [name, value] of Object.entries(row.values ?? {})) values[applyRenames(name, renames)] ??= value;
  return row.values ? { ...row, values } : row;
}

/** One group of a digest query. */
export function toDigestGroup(row: StoredRow, at = row.stored): StoredRow {
  const digest = parseInt(computeHash(row.id, 8), 16);
  return {
    ...row,
    __hour: Math.floor(row.stored / HOUR),
    __bucket: 0,
    row_count: 1,
    digest,
    stored: getBucket(at, 'hour').start,
  };
}

function describeInput(input: Input, at: number, spec?: Spec): InputPayload {
  const { files, captures, dayBound } = input;
  const bucket = spec?.sources.find(({ sourceName }) => sourceName === input.source)?.template.bucket ?? 'b';
  const times: Record<string, InputPayload['time']> = { '{loadTime}': at, ...captures };
  return {
    bucket,
    keys: files.map(({ key }) => key),
    window: input.window,
    hasFilePaths: input.filePaths && true,
    tolerant: input.skipsBadRows,
    reject: { file: `s3://${bucket}/${files[0]?.key}`, etag: files[0]?.etag, reason: 'bad time' },
    drops: input.sourceInterval,
    time: times[spec?.time.column ?? ''],
    bounds:
      spec &&
      dayBound &&
      files.map(({ key }) => {
        const { start, end } = getSourceSpec(spec, input.source).template.parseUtcDay(key) ?? input.window;
        return { start: start - dayBound.latenessMs, end };
      }),
  };
}

/** The rows of a task that reads files, and how many lines it read. */
export function readFiles(
  task: TaskPayload,
  input: InputPayload,
  s3: FakeS3,
): { rows: StoredRow[]; lineCount: number } {
  const rows = input.keys.flatMap((key, index) => {
    const object = s3.getBucket(input.bucket).objects.get(key);
    if (!object) throw new TaskFailure('UnknownError');
    const parsed = object.body.split('\n').flatMap((line) => (line ? parseRow(line, task, input, key) : []));
    const bound = input.bounds?.[index];
    if (bound && !parsed.every(({ time }) => includes(bound, time))) throw new TaskFailure('InsertTimeNull');
    return parsed;
  });
  return { rows: summarizeRows(task, transformRows(task, input, rows)), lineCount: rows.length };
}

/** The rows of a task that reads datasources. Each statement is the union of its inputs, joined with its snapshots. */
export function readDatasources(task: TaskPayload, listRows: (datasource: string) => StoredRow[]): StoredRow[] {
  const { inputs = [], snapshotInputs = [], derives, snapshots = [] } = task;
  const filterRows = (rows: StoredRow[], intervals: Interval[]): StoredRow[] =>
    rows.filter(({ stored }) => intervals.some((interval) => includes(interval, stored)));
  if (!derives) {
    const rows = filterRows(listRows(task.from), task.claims).map((row) =>
      renameValues(applyLayout(row, task.layout), task.renames),
    );
    return summarizeRows(task, task.action === 'rewrite' ? rows : selectNewestVersions(task, rows));
  }
  const listSnapshotRows = (datasource: string): StoredRow[] => {
    const period = snapshots.find((candidate) => candidate.datasource === datasource);
    return period ? filterRows(listRows(datasource), [getBucket(period.snapshotAt, 'hour')]) : listRows(datasource);
  };
  const joinedIds = snapshotInputs
    .flatMap(listSnapshotRows)
    .map(({ id }) => id)
    .sort()
    .join();
  const rows = filterRows(inputs.filter((name) => !snapshotInputs.includes(name)).flatMap(listRows), derives);
  return summarizeRows(
    task,
    rows.map((row) => ({
      ...row,
      values: readValues(task, row.values),
      ...(snapshotInputs.length > 0 && { joinedIds }),
    })),
  );
}

/** The fake has no ties under `latest`. */
function summarizeRows({ action, at, erased = [] }: TaskPayload, allRows: StoredRow[]): StoredRow[] {
  const rows = allRows.filter((row) => meetsFilter(row, { conditions: erased, isNegated: true }));
  return action === 'count-ties' ? [] : action === 'digest' ? rows.map((row) => toDigestGroup(row, at)) : rows;
}

function parseRow(line: string, task: TaskPayload, input: InputPayload, key: string): StoredRow {
  const { ts, id, ...fields } = JSON.parse(line) as { ts: string; id: string };
  const time = Number(input.time ?? Date.parse(ts));
  const values = readValues(task, fields);
  return {
    id,
    time,
    stored: time,
    ...(values && { values }),
    ...(task.action === 'rejects' && { content: line }),
    ...(task.action === 'probe' && input.hasFilePaths && { row_file: key }),
  };
}

function transformRows(task: TaskPayload, input: InputPayload, rows: StoredRow[]): StoredRow[] {
  const isGood = ({ time }: StoredRow): boolean => includes(input.window, time);
  if (task.action === 'rejects') {
    const columns = {
      ...input.reject,
      row_count: 1,
      stored: input.drops.start,
      __day: Math.floor(input.drops.start / DAY),
    };
    return rows.filter((row) => !isGood(row)).map((row) => ({ ...row, ...columns }));
  }
  if (task.action === 'probe') {
    return rows.map((row) => ({
      ...row,
      verdict: isGood(row) ? GOOD : 'bad time',
      row_hour: Math.floor(row.time / HOUR),
      row_count: 1,
      ...Object.fromEntries(
        (task.countedColumns ?? []).map((name, index) => [`null${index}`, Number(row.values?.[name] === null)]),
      ),
      stored: getBucket(task.at, 'hour').start,
    }));
  }
  const isWritable = ({ time }: StoredRow): boolean => task.keep.some((interval) => includes(interval, time));
  const selected = rows.filter(
    (row) =>
      (!(input.tolerant || task.action === 'digest') || isGood(row)) &&
      (!task.partial || Number.isNaN(row.time) || isWritable(row)),
  );
  if (!selected.every(isWritable)) throw new TaskFailure('InsertTimeNull');
  return selectNewestVersions(
    task,
    selected.map((row) => applyLayout(row, task.layout)),
  );
}

/** Detail that a row has lost never returns. */
function applyLayout(row: StoredRow, { granularity, zone, droppedDimensions = [] }: Layout): StoredRow {
  const stored =
    getCoarseness(granularity) >= getCoarseness('hour')
      ? getBucket(row.stored, granularity as ChunkSize, zone).start
      : row.stored;
  if (droppedDimensions.length === 0) return { ...row, stored };
  return { ...row, stored, droppedDimensions: [...new Set([...(row.droppedDimensions ?? []), ...droppedDimensions])] };
}

/** With `latest`, an id is `key:version`. */
function selectNewestVersions({ latest }: TaskPayload, rows: StoredRow[]): StoredRow[] {
  if (!latest) return rows;
  const getVersion = ({ id }: StoredRow): number => Number(id.split(':')[1]);
  return [...Map.groupBy(rows, ({ id }) => id.split(':')[0]).values()].map((versions) =>
    versions.reduce((a, b) => (getVersion(b) > getVersion(a) ? b : a)),
  );
}
