import { getErrorMessage } from '../model/errors.ts';
import type { Tier } from '../model/table.ts';
import { DAY, getBucket, getCoarseness, getOffset, HOUR, isNested } from '../model/time.ts';
import { checkAccess } from './access.ts';
import { checkColumnTypes, checkTimeExpressions } from './check-values.ts';
import { LOAD_TIME, PARTITION_HOUR } from './fields.ts';
import { parseSelect } from './select.ts';
import { ROW_TIME } from './snapshot-history.ts';
import type { SpecDocument } from './spec-schema.ts';
import type { Column, Spec } from './spec.ts';
import { parseSql } from './sql-syntax.ts';
import { checkStream } from './stream.ts';
import { MISSING, type Finding } from './yaml-file.ts';

/** What must hold before a spec can be built: the keys that its kind needs, and expressions that can be read. */
export function checkDocument(document: SpecDocument): Finding[] {
  const { source, sources, from, sql, time, dimensions } = document;
  const findings: Finding[] = [];
  const report = (path: Finding['path'], message: string): number => findings.push({ path, message });
  const [, second] = (['source', 'sources', 'from'] as const).filter((key) => document[key]);
  if (second) report([second], 'cannot be given with another of source, sources and from');
  if (from ?? sql) {
    for (const key of ['from', 'sql'] as const) if (!document[key]) report([key], MISSING);
    for (const key of ['time', 'latest', 'filter'] as const)
      if (document[key]) report([key], 'belongs in the sql of a derived table');
    if (Object.keys(document.joins).length > 0) report(['joins'], 'belongs in the sql of a derived table');
    if (document.metrics && !dimensions) report(['dimensions'], MISSING);
    if (new Set(from?.map(({ table }) => table)).size < (from?.length ?? 0)) report(['from'], 'has a table twice');
    // Hours with different snapshots are staged apart, and only declared columns can be staged.
    if (
      document.tiers.length > 0 &&
      !dimensions &&
      from?.some(({ snapshotVersion }) => snapshotVersion === 'eventTime')
    )
      report(['tiers'], 'needs dimensions in a table with snapshotVersion: eventTime');
  } else {
    if (!source && !sources) report(['source'], MISSING);
    if (!dimensions) report(['dimensions'], MISSING);
    if (document.refresh) report(['refresh'], 'is only for derived tables');
    if (source && !time && !source.snapshot && source.format !== 'logs') report(['time'], MISSING);
  }
  if (source?.snapshot) {
    if (document.tiers.length > 0) report(['tiers'], 'cannot age a snapshot, which is replaced whole');
    if (document.retention.drop) report(['retention', 'drop'], 'cannot age a snapshot, which is replaced whole');
  }
  const columns = [
    ...Object.keys({ ...dimensions, ...document.metrics }),
    ...(document.latest?.key ?? []),
    document.latest?.by ?? '',
  ];
  sources?.forEach((entry, index) => {
    const earlier = sources.slice(0, index);
    if (earlier.some(({ name }) => name === entry.name)) report(['sources', index, 'name'], 'is used twice');
    if (earlier.some(({ path, include, exclude }) => path === entry.path && include.length + exclude.length === 0))
      report(
        ['sources', index, 'path'],
        'would get no file, because an earlier source takes all of them. Give each an include',
      );
    if (entry.snapshot) report(['sources', index, 'snapshot'], 'needs a table of its own');
    if (!entry.time && !time && entry.format !== 'logs') report(['sources', index, 'time'], MISSING);
    for (const given of Object.keys(entry.map).filter((name) => !columns.includes(name)))
      findings.push({
        path: ['sources', index, 'map', given],
        message: 'is not a column of the table',
        given,
        choices: columns,
      });
  });
  for (const { path, check } of listExpressions(document)) {
    try {
      check();
    } catch (error) {
      report(path, getErrorMessage(error));
    }
  }
  return findings;
}

function listExpressions(document: SpecDocument): { path: Finding['path']; check: () => unknown }[] {
  const at = (path: Finding['path'], sql: unknown): ReturnType<typeof listExpressions> =>
    typeof sql === 'string' ? [{ path, check: () => parseSql(sql) }] : [];
  const inColumns = (path: Finding['path'], columns: object = {}): ReturnType<typeof listExpressions> =>
    Object.entries(columns).flatMap(([name, column]) => at([...path, name, 'sql'], (column as { sql?: string }).sql));
  return [
    ...inColumns(['dimensions'], document.dimensions),
    ...inColumns(['metrics'], document.metrics),
    ...at(['filter'], document.filter),
    ...at(['time', 'sql'], document.time?.sql),
    ...at(['latest', 'deleted'], document.latest?.deleted),
    ...(document.sources ?? []).flatMap(({ map, filter, time }, index) => [
      ...at(['sources', index, 'time', 'sql'], time?.sql),
      ...inColumns(['sources', index, 'map'], map),
      ...at(['sources', index, 'filter'], filter),
    ]),
    ...(document.sql && document.from ? [{ path: ['sql'], check: () => checkDerivation(document) }] : []),
  ];
}

/** Chunks are computed one or several at a time, so a row must not depend on which others are being computed. */
function checkDerivation({ sql = '', from = [], granularity }: SpecDocument): void {
  const names = from.map(({ table }) => table);
  const { text, tables, functions } = parseSelect(sql, names);
  const unused = names.find((table) => !tables.includes(table));
  if (unused) throw new Error(`does not read ${unused}, which is in from`);
  const clock = functions.find((name) => /^(CURRENT_|LOCALTIME|NOW$|RAND)/.test(name));
  if (clock) throw new Error(`cannot use ${clock}: the same inputs must give the same rows`);
  const floors =
    /(?:TIME_FLOOR\([^']*__time[^']*'P\d+([DWMY])|FLOOR\([^()]*__time"? TO (DAY|WEEK|MONTH|QUARTER|YEAR)|DATE_TRUNC\('(day|week|month|quarter|year)', [^()]*__time)[^()]*\) AS "?__time/gi;
  for (const [whole, ...units] of text.matchAll(floors)) {
    if (!/^d/i.test(units.join('')) || /'P(?!1D)|'[A-Z]\w+\/\w+/.test(whole))
      throw new Error('floors __time to more than a UTC day, which is the most that is computed at once');
    if (granularity !== 'day') throw new Error('floors __time to days, so the spec needs granularity: day');
  }
}

/** The rules that concern several keys at once. */
export function checkSpec(spec: Spec, document: SpecDocument): Finding[] {
  const findings: Finding[] = [];
  const report = (path: Finding['path'], message: string): number => findings.push({ path, message });
  const dimension = (name: string): Column | undefined => spec.dimensions.find((column) => column.name === name);
  const names = spec.dimensions.map((column) => column.name);

  for (const { name } of spec.metrics) if (dimension(name)) report(['metrics', name], 'has the name of a dimension');
  findings.push(
    ...checkAccess(spec),
    ...checkStream(spec),
    ...checkRenames(spec, document),
    ...checkColumnTypes(spec),
    ...checkTimeExpressions(spec),
  );
  if (
    spec.history &&
    spec.history.dimensions.length > spec.dimensions.length &&
    [...names, ...spec.metrics.map(({ name }) => name)].includes(ROW_TIME)
  )
    report(['source', 'snapshotRetention'], `needs the column name ${ROW_TIME} for each row's own time`);
  document.clusterBy.forEach((name, index) => {
    if (!dimension(name) && names.length > 0)
      findings.push({ path: ['clusterBy', index], message: 'is not a dimension', given: name, choices: names });
  });
  const { chunk } = spec.freshLayout;
  if (chunk !== 'all' && getBucket(spec.startAt, chunk).start !== spec.startAt) {
    const cause = document.chunk ? `chunk is ${chunk}` : 'granularity is day';
    report(
      ['source', 'startAt'],
      `must be at midnight UTC${chunk === 'month' ? ' on the first of a month' : ''}, because ${cause}`,
    );
  }
  if (chunk === 'hour' && spec.granularity === 'day') report(['chunk'], 'must be at least day, as granularity is');
  if (chunk === 'all' && document.chunk) report(['chunk'], 'is not for a snapshot, which is one chunk');
  if (spec.sources.some(({ template, fields }) => !template.unit && fields.some(({ name }) => name === PARTITION_HOUR)))
    report(
      ['source', 'path'],
      `has no time, so there is no ${PARTITION_HOUR}. Rows without a time of their own can take ${LOAD_TIME}`,
    );
  if (new Set(spec.clusters).size < spec.clusters.length) report(['clusters'], 'has a name twice');
  if (spec.engine === 'msq' && spec.maxSlots === 1) report(['maxSlots'], 'must be at least 2 with engine: msq');

  spec.lifecyclePolicy.tiers.forEach((tier, index) => {
    const previous = spec.lifecyclePolicy.tiers[index - 1] ?? { ...spec.freshLayout, afterMs: 0 };
    const message = findTierProblem(spec, tier, previous);
    if (message) report(['tiers', index], message);
    for (const name of tier.droppedDimensions.filter(
      (dropped) => !previous.droppedDimensions.includes(dropped) && !dimension(dropped),
    )) {
      findings.push({
        path: ['tiers', index, 'drop'],
        message: `names ${name}, which is not a dimension`,
        given: name,
        choices: names,
      });
    }
  });
  return findings;
}

function checkRenames({ renames, dimensions, metrics }: Spec, document: SpecDocument): Finding[] {
  const names = new Set([...dimensions, ...metrics].map(({ name }) => name));
  const readers: [Finding['path'], (string | undefined)[]][] = [
    [['latest'], [...(document.latest?.key ?? []), document.latest?.by]],
    [['joins'], Object.values(document.joins).flatMap(({ on }) => Object.keys(on))],
  ];
  return renames.flatMap(({ from, to }, index): Finding[] => {
    const path = [document.metrics?.[to] ? 'metrics' : 'dimensions', to, 'renamedFrom'];
    const other = renames.slice(0, index).find((rename) => rename.from === from);
    if (other) return [{ path, message: `names ${from}, which is already renamed to ${other.to}` }];
    if (names.has(from) || from.startsWith('__')) return [{ path, message: `names ${from}, which is still a column` }];
    return readers.flatMap(([readerPath, read]) =>
      read.includes(from) ? { path: readerPath, message: `names ${from}, which is renamed to ${to}` } : [],
    );
  });
}

function findTierProblem(spec: Spec, tier: Tier, previous: Tier): string | undefined {
  if (tier.afterMs <= previous.afterMs) return 'must come later than the tier before it';
  if (!isNested(previous.granularity, tier.granularity)) {
    return `does not nest: ${previous.granularity} rows cannot be rolled up to ${tier.granularity}`;
  }
  if (!isNested(previous.chunk, tier.chunk))
    return `does not nest: ${previous.chunk} chunks do not fit ${tier.chunk} chunks`;
  if (!isNested(tier.granularity, tier.chunk))
    return `does not nest: ${tier.granularity} rows do not fit ${tier.chunk} chunks`;
  if (tier.zone !== previous.zone) {
    if (previous.chunk !== 'hour') return `does not nest: ${previous.zone} days do not fit ${tier.zone} days`;
    if (getCoarseness(tier.granularity) < getCoarseness('day'))
      return 'takes a zone only with granularity day or coarser';
    const offsets = [0, 182].map((days) => getOffset(spec.startAt + days * DAY, tier.zone));
    if (offsets.some((offset) => offset % HOUR !== 0))
      return `does not nest: days in ${tier.zone} do not begin on a UTC hour`;
  }
  const losesDetail =
    tier.granularity !== previous.granularity || tier.droppedDimensions.length > previous.droppedDimensions.length;
  if (losesDetail && spec.metrics.length === 0) return 'rolls rows up, so the spec needs metrics (at least one count)';
  return losesDetail || tier.chunk !== previous.chunk ? undefined : 'changes nothing';
}
