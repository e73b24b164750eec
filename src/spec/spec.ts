import type { SourceFile } from '../model/file.ts';
import { computeHash } from '../model/hash.ts';
import { ALL_TIME, type Interval } from '../model/interval.ts';
import type { Layout } from '../model/layout.ts';
import type { LifecyclePolicy } from '../model/table.ts';
import { alignInterval, DAY, HOUR } from '../model/time.ts';
import { getMin } from '../model/util.ts';
import { LOAD_TIME, type Field } from './fields.ts';
import type { AGGREGATES, COLUMN_TYPES } from './column-schema.ts';
import type { ReadPlan } from './read-plan.ts';
import type { Lineage } from './lineage.ts';
import type { DerivedInput, Source, SpecDocument } from './spec-schema.ts';
import type { Rename } from '../model/spec-version.ts';
import type { PathTemplate } from './template.ts';

export type ColumnType = (typeof COLUMN_TYPES)[number];

/** A value taken from a source field, or computed by `sql`. */
export interface Column {
  name: string;
  type: ColumnType;
  from: string;
  /** The fields to take, in order, where `from` has no value. */
  fallbacks?: string[];
  /** The field is read as the spec's `time` says, into milliseconds. */
  isTime?: true;
  sql?: string;
  separator?: string;
  optional: boolean;
}

export interface Time extends Pick<Column, 'fallbacks' | 'sql'> {
  /** With `sql`, only its name in messages. */
  column: string;
  format: string;
  zone: string;
}

export interface Metric {
  name: string;
  aggregate: 'count' | (typeof AGGREGATES)[number];
  input?: Column;
  /** Of a sketch. */
  size?: number;
}

export function isSketchMetric({ aggregate }: Metric): boolean {
  return aggregate === 'distinct' || aggregate === 'theta' || aggregate === 'quantiles';
}

/** What only one table type has. `tables/types` has the module of each. */
export type TableDefinition =
  | { type: 'partitioned' }
  | { type: 'snapshot'; maxShrink: number }
  | { type: 'snapshot-history'; maxShrink: number; snapshotTable: string }
  | { type: 'derived'; from: DerivedInput[]; sql: string; refresh?: SpecDocument['refresh'] };

type Resolved =
  | 'source'
  | 'sources'
  | 'from'
  | 'sql'
  | 'refresh'
  | 'time'
  | 'dimensions'
  | 'metrics'
  | 'latest'
  | 'tiers'
  | 'retention'
  | 'compact';

/** With several sources, `startAt` is the earliest and each duration the longest of any. */
export interface Spec
  extends Omit<SpecDocument, Resolved>, Pick<Source, 'startAt' | 'lateness' | 'maxLateness' | 'watch'> {
  definition: TableDefinition;
  /** As it was written, with its variables and defaults applied. */
  writtenKeys?: unknown;
  /** The smallest interval whose rows can be replaced on their own. */
  timeUnit: 'hour' | 'all';
  /** For each source of files, the spec as it would be with that one alone. */
  sources: SourceSpec[];
  /** The tables that it reads. Of a derived table, one for each entry of `from`. */
  inputs: Spec[];
  /** Of a derived table that has its inputs. */
  lineage?: Lineage;
  /** The table that `source.snapshotRetention` adds. */
  history?: Spec;
  renames: Rename[];
  readyTimeout: number;
  textFormat: Pick<Source, 'nulls' | 'decimal' | 'thousands' | 'allowReplacementCharacter'>;
  time: Time;
  /** Empty for a derived table that stores what its statement yields. */
  dimensions: Column[];
  /** Empty without rollup. */
  metrics: Metric[];
  latest?: { keys: Column[]; by?: Column; deleted?: string; maxLength: number };
  /** The source fields that the table needs. */
  fields: Field[];
  readPlan: ReadPlan;
  freshLayout: Layout;
  lifecyclePolicy: LifecyclePolicy;
  compactAfterMs?: number;
  hashes: {
    /** Everything that decides a table's rows. */
    rows: string;
    /** Everything that decides how a file is matched with the spec. */
    readPlan: string;
    source: string;
    time: string;
    filter: string;
  };
}

export interface SourceSpec extends Spec {
  source: Source;
  template: PathTemplate;
  /** The name of its entry in `sources`. */
  sourceName?: string;
}

/** The first source stands in for one that an edit has removed. */
export function getSourceSpec({ datasource, sources }: Spec, sourceName: string | undefined): SourceSpec {
  const spec = sources.find((source) => source.sourceName === sourceName) ?? sources[0];
  if (!spec) throw new Error(`${datasource} has no source of files.`);
  return spec;
}

/** An entry of a derived table's `from`. With `snapshotVersion: eventTime`, `spec` is that of the snapshot's history. */
export interface InputTable extends DerivedInput {
  spec: Spec;
  isSnapshot: boolean;
}

export function listInputTables({ definition, inputs }: Spec): InputTable[] {
  return ('from' in definition ? definition.from : []).flatMap((entry, index) => {
    const spec = inputs[index];
    return spec ? { ...entry, spec, isSnapshot: spec.timeUnit === 'all' || entry.snapshotVersion === 'eventTime' } : [];
  });
}

/** Before this time, a table has no deliveries, though it may have rows that another job has written. */
export function getDeliveryStart(spec: Spec): number {
  const inputs = listInputTables(spec).filter(({ isSnapshot }) => !isSnapshot);
  return inputs.length > 0 ? getMin(inputs.map((input) => getDeliveryStart(input.spec))) : spec.startAt;
}

export function listFieldNames({ from, fallbacks = [] }: Pick<Column, 'from' | 'fallbacks'>): string[] {
  return [from, ...fallbacks];
}

export function getSourceTag({ sourceName: name, template }: SourceSpec): SourceFile['source'] {
  return name === undefined ? undefined : { name, bucket: template.bucket };
}

/** Names what decides the rows of these sources, so that an edit of another one outdates nothing of theirs. */
export function getSpecHash(spec: Spec, sourceNames: (string | undefined)[]): string {
  const hashes = new Set(sourceNames.map((name) => getSourceSpec(spec, name).hashes.rows));
  return [...hashes].sort().join(' ') || spec.hashes.rows;
}

export function isCurrentHash(spec: Spec, hash: string): boolean {
  return hash.split(' ').every((one) => [spec, ...spec.sources].some(({ hashes }) => hashes.rows === one));
}

/** Whether a row's chunk depends on when it was loaded. */
export function isTimedByLoad({ time, timeUnit }: Spec): boolean {
  return time.column === LOAD_TIME && timeUnit !== 'all';
}

/** The times at which the table may have rows. */
export function getWritableInterval({ startAt, timeUnit }: Spec): Interval {
  return alignInterval({ start: startAt, end: ALL_TIME.end }, timeUnit);
}

/** Where the rows of a source partition usually lie. */
export function getExpectedInterval({ lateness, timeUnit }: Spec, { start, end }: Interval): Interval {
  return alignInterval({ start: start - lateness, end }, timeUnit);
}

/** A row of the source partition outside this interval is a bad row. */
export function getAllowedInterval({ maxLateness, timeUnit }: Spec, { start, end }: Interval): Interval {
  return alignInterval({ start: start - maxLateness, end: end + DAY }, timeUnit);
}

/** Extends `range` to the start of the source partitions that it begins in, since the ledger indexes them by start. */
export function alignToPartitions({ sources }: Spec, { start, end }: Interval): Interval {
  return { start: getMin([start, ...sources.map(({ template }) => template.getPartitionAt(start).start)]), end };
}

/** The source partitions whose files may have rows in an interval. */
export function getContributingPartitions(spec: Spec, { start, end }: Interval): Interval {
  return alignToPartitions(spec, { start: start - DAY - HOUR, end: end + spec.maxLateness });
}

/** A hash of all that decides which objects are the table's files. */
export function hashFileSelection({ sources }: Spec): string {
  return computeHash(
    sources.map(({ source: { path, zone, include, exclude, startAt } }) => [path, zone, include, exclude, startAt]),
  );
}
