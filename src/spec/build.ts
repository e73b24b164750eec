import { L } from 'druid-query-toolkit';
import { computeHash } from '../model/hash.ts';
import type { Layout } from '../model/layout.ts';
import type { Tier } from '../model/table.ts';
import { getCoarser, HOUR, type ChunkSize } from '../model/time.ts';
import { getMax, getMin, unique } from '../model/util.ts';
import { collectFields, PARTITION_HOUR, RAW_LINE } from './fields.ts';
import {
  DEFAULT_READ_SETTINGS,
  type ReadSettings,
  type Source,
  type SourceEntry,
  type SpecDocument,
} from './spec-schema.ts';
import { AGGREGATES } from './column-schema.ts';
import { buildReadPlan } from './read-plan.ts';
import { withHistory } from './snapshot-history.ts';
import type { Rename } from '../model/spec-version.ts';
import type { Column, Metric, SourceSpec, Spec, TableDefinition, Time } from './spec.ts';
import { PathTemplate } from './template.ts';

type Entry = Source & Partial<SourceEntry>;

/** Ledgers store hashes in which this text stands for the `source.path` that a derived table does not have. */
const HASHED_EMPTY_PATH = 's3://-/{yyyy}{MM}{dd}{HH}/';

export function buildSpec(document: SpecDocument): Spec {
  const entries = document.sources ?? (document.source ? [document.source] : []);
  const sources = entries.map((entry) => buildSourceSpec(document, entry));
  const [first] = sources;
  if (!first) return buildBaseSpec(document, DEFAULT_READ_SETTINGS, { path: HASHED_EMPTY_PATH, captures: [] });
  if (!document.sources) return withHistory({ ...first, sources });

  const lateness = getMax(sources.map((source) => source.lateness));
  return {
    ...first,
    sources,
    startAt: getMin(sources.map(({ startAt }) => startAt)),
    lateness,
    maxLateness: getMax(sources.map(({ maxLateness }) => maxLateness)),
    watch: getMax(sources.map(({ watch }) => watch)),
    compactAfterMs: getCompactionDelay(document, lateness),
    hashes: {
      ...first.hashes,
      rows: computeHash(sources.map(({ hashes }) => hashes.rows)),
      source: computeHash(
        sources.map(({ sourceName, source }) => [
          sourceName,
          source.path,
          source.zone,
          source.include,
          source.exclude,
          source.startAt,
        ]),
      ),
    },
  };
}

function buildSourceSpec(document: SpecDocument, { name: sourceName, ...source }: Entry): SourceSpec {
  const template = new PathTemplate(source.path, source.zone);
  const spec = buildBaseSpec(document, source, { path: source.path, captures: template.captures });
  return { ...spec, source, sourceName, template };
}

function getDefinition(
  { from, sql = '', refresh }: SpecDocument,
  { snapshot, maxShrink }: ReadSettings,
): TableDefinition {
  if (from) return { type: 'derived', from, sql, refresh };
  return snapshot ? { type: 'snapshot', maxShrink } : { type: 'partitioned' };
}

function buildBaseSpec(
  document: SpecDocument,
  { map = {}, ...entry }: ReadSettings & Partial<SourceEntry>,
  { path, captures }: { path: string; captures: string[] },
): Spec {
  const { granularity, retention, badRows, joins } = document;
  const { time: givenTime = document.time, filter = document.filter, ...source } = entry;
  const time = givenTime ? buildTime(givenTime) : getDefaultTime(document, entry);
  const applyMap = (column: Column, name = column.name): Column => {
    const origin = Object.hasOwn(map, name) ? map[name] : undefined;
    return origin ? { ...column, fallbacks: undefined, sql: undefined, ...buildOrigin(origin, name) } : column;
  };
  const dimensions = buildDimensions(document, source).map((column) => applyMap(column));
  const metrics = Object.entries(document.metrics ?? {})
    .map(([name, given]) => buildMetric(name, given))
    .map((metric) => (metric.input ? { ...metric, input: applyMap(metric.input) } : metric));
  const findColumn = (name: string): Column =>
    dimensions.find((column) => column.name === name) ??
    applyMap({ name, type: 'string', from: name, optional: false });
  const latest = document.latest && {
    keys: document.latest.key.map(findColumn),
    by: document.latest.by === undefined ? undefined : findColumn(document.latest.by),
    deleted: document.latest.deleted,
    maxLength: document.latest.maxLength,
  };
  const fields = collectFields({ source, time, filter, dimensions, metrics, latest, joins, captures });
  const timeUnit = source.snapshot ? 'all' : 'hour';
  const chunk = getCoarser<ChunkSize>(timeUnit, document.chunk ?? (granularity === 'day' ? 'day' : 'hour'));
  const freshLayout: Layout = { chunk, granularity, zone: 'UTC', droppedDimensions: [] };

  const { format, columns, delimiter, quotes, nulls, decimal, thousands, allowReplacementCharacter } = source;
  const { escape, comment, encoding, recordPath } = source;
  const dialect = (escape ?? comment ?? encoding ?? recordPath) ? [{ escape, comment, encoding, recordPath }] : [];
  const reading = [fields, format, columns, delimiter, quotes, source.checkLines, ...dialect];
  const readPlan = buildReadPlan({ ...document, fields, time, dimensions, metrics, latest }, source);
  const values = [nulls, decimal, thousands, allowReplacementCharacter, source.maxLateness, badRows.max];
  // A feature that a spec does not use leaves its hash as it is.
  const features = [latest, document.sql, source.continuations, Object.keys(joins).length > 0 && joins].filter(Boolean);
  return {
    ...document,
    ...{ time, filter, dimensions, metrics, latest, fields, readPlan, freshLayout, timeUnit },
    definition: getDefinition(document, source),
    startAt: source.startAt,
    lateness: source.lateness,
    maxLateness: source.maxLateness,
    watch: source.watch,
    readyTimeout: source.ready.timeout,
    textFormat: { nulls, decimal, thousands, allowReplacementCharacter },
    clusterBy: unique([...(document.access ? [document.access.tenant] : []), ...document.clusterBy]),
    sources: [],
    inputs: [],
    renames: listRenames(document),
    lifecyclePolicy: {
      tiers: buildTiers(document, freshLayout),
      dropAfterMs: retention.drop,
      killAfterMs: retention.kill,
    },
    compactAfterMs: getCompactionDelay(document, source.lateness),
    hashes: {
      rows: computeHash([
        reading,
        values,
        path,
        source.zone,
        time,
        filter,
        dimensions,
        metrics,
        granularity,
        ...features,
      ]),
      readPlan: computeHash(readPlan),
      source: computeHash([path, source.zone]),
      // The zone decides what `{hour}` is. UTC adds nothing, so that stored hashes stay valid.
      time: computeHash(time.column === PARTITION_HOUR && source.zone !== 'UTC' ? [time, source.zone] : time, 6),
      filter: computeHash(filter ?? '', 6),
    },
  };
}

function buildTime(given: NonNullable<SpecDocument['time']>): Time {
  const { from, fallbacks } = buildOrigin({ from: given.column }, 'time.sql');
  return { ...given, column: from, fallbacks };
}

function listRenames({ dimensions, metrics }: SpecDocument): Rename[] {
  return Object.entries({ ...dimensions, ...metrics }).flatMap(([to, given]) =>
    typeof given === 'object' && 'renamedFrom' in given ? (given.renamedFrom ?? []).map((from) => ({ from, to })) : [],
  );
}

function getDefaultTime({ sql }: SpecDocument, { format, snapshot }: ReadSettings): Time {
  const column = sql ? '__time' : format === 'logs' && !snapshot ? 'time' : PARTITION_HOUR;
  return { column, format: 'iso', zone: 'UTC' };
}

function getCompactionDelay({ compact }: SpecDocument, lateness: number): number | undefined {
  if (compact === 'off' || compact === false) return undefined;
  return lateness + (typeof compact === 'object' ? compact.after : HOUR);
}

function buildOrigin(
  given: { from?: string | string[]; sql?: string; value?: string | number | boolean },
  name: string,
): Pick<Column, 'from' | 'fallbacks' | 'sql'> {
  const sql = given.value === undefined ? given.sql : String(L(given.value));
  const [from = name, ...fallbacks] = unique([given.from ?? []].flat());
  return { from, ...(fallbacks.length > 0 && { fallbacks }), ...(sql !== undefined && { sql }) };
}

type GivenDimension = Extract<NonNullable<SpecDocument['dimensions']>[string], { from?: unknown }>;

/** A renamed dimension reads a field of either name, so that the files need not change at the same moment. */
function buildDimension(name: string, { renamedFrom = [], ...given }: GivenDimension, hasFiles: boolean): Column {
  const hasOrigin = (given.from ?? given.sql ?? given.value) !== undefined;
  return { ...given, name, ...buildOrigin(hasOrigin || !hasFiles ? given : { from: [name, ...renamedFrom] }, name) };
}

function buildDimensions({ dimensions = {}, metrics, sources, sql }: SpecDocument, source: ReadSettings): Column[] {
  const columns = Object.entries(dimensions).map(([name, given]) => buildDimension(name, given, sql === undefined));
  const logs = [source, ...(sources ?? [])].find(({ format }) => format === 'logs');
  if (!logs?.lineColumn) return columns;
  // Every source has the same columns, so the others give this one null.
  const line: Column = { name: logs.lineColumn, type: 'string', from: RAW_LINE, optional: true };
  const declared = columns.find(({ name }) => name === line.name);
  if (!declared) return metrics ? columns : [...columns, line];
  return columns.map((column) => (column === declared && column.from === line.name && !column.sql ? line : column));
}

function buildMetric(name: string, given: NonNullable<SpecDocument['metrics']>[string]): Metric {
  if (given === 'count' || given.count) return { name, aggregate: 'count' };
  const aggregate = AGGREGATES.find((candidate) => given[candidate]) ?? 'sum';
  const type =
    aggregate === 'distinct' || aggregate === 'theta' ? 'string' : aggregate === 'quantiles' ? 'double' : given.type;
  return {
    name,
    aggregate,
    input: { name, type, ...buildOrigin({ from: given[aggregate] }, name), sql: given.sql, optional: given.optional },
    size: given.size,
  };
}

/** Each tier keeps what the one before it set. */
function buildTiers(document: SpecDocument, freshLayout: Layout): Tier[] {
  let previous = freshLayout;
  return document.tiers.map((given) => {
    const granularity = given.granularity ?? previous.granularity;
    const tier: Tier = {
      chunk: given.chunk ?? (getCoarser(granularity, previous.chunk) as ChunkSize),
      granularity,
      zone: given.zone ?? previous.zone,
      droppedDimensions: unique([...previous.droppedDimensions, ...given.drop]),
      afterMs: given.after,
    };
    previous = tier;
    return tier;
  });
}
