// The tasks of a verify run. They read what a rebuild would, and aggregate it to a digest.
import type { Input, VerifyWork } from '../model/run.ts';
import type { Statement } from '../model/statement.ts';
import { getBucket } from '../model/time.ts';
import type { DigestColumn } from '../model/verification.ts';
import type { Spec } from '../spec/spec.ts';
import { buildDigestQuery, DIGEST_DIMENSIONS, type DigestTerm } from './digest.ts';
import { buildUnerasedCondition } from './erased-rows.ts';
import { call, cast, column, isTrue, op, value, when, type Expr } from './expr.ts';
import type { Job, VerificationStep, Work } from './job.ts';
import { listVersionColumnNames, listVersionIdentity } from './latest.ts';
import {
  buildDimension,
  buildFileInput,
  buildInputLogic,
  buildRowFilter,
  buildStoredColumns,
  projectNewestVersions,
  projectStatement,
  projectVersions,
  type InputLogic,
  type Projection,
} from './projection.ts';
import { buildRowHash } from './row-hash.ts';
import { GOOD } from './rows.ts';
import { floorTime } from './zones.ts';

type FilteredWork = VerifyWork & Pick<Job, 'erased'>;

export function projectVerification(
  work: FilteredWork & Work,
  step: VerificationStep,
  at: number,
  spec: Spec,
): Projection {
  const destination = { ...work, writeIntervals: work.lockedIntervals, isPartial: true };
  const { input, statement } = step;
  if (statement) return projectDigest(work, spec, projectStatementRows(spec, work, statement), at);
  const staged = { datasource: work.tempDatasource?.name ?? '', intervals: work.lockedIntervals };
  const reading = input && buildInputLogic(spec, input, at);
  if (!spec.latest && reading) return projectDigest(work, spec, projectFileRows(work, input, reading), at);
  const versions = reading ? { select: projectVersions(reading.source, input, reading.logic, destination) } : staged;
  if (step.action === 'count-ties') return projectTieCount(work, spec, versions);
  return projectDigest(work, spec, projectNewestVersions(spec, destination, versions), at);
}

type Rows = Pick<Projection, 'from' | 'time' | 'where' | 'columns'>;

/** The rows as a load stores them. The load has checked each value, so that costly part is left out. */
function projectFileRows(
  { layout, lockedIntervals, erased }: FilteredWork,
  input: Input,
  { source, logic }: InputLogic,
): Rows {
  const isKept = source.badRows.max > 0 ? isTrue(op(logic.verdict, '=', GOOD)) : logic.filterCondition;
  return {
    from: buildFileInput(source, input, logic),
    time: floorTime(call('MILLIS_TO_TIMESTAMP', logic.time), layout, lockedIntervals),
    where: buildRowFilter(
      logic.reader,
      isKept,
      isTrue(logic.isWithin(lockedIntervals)),
      buildUnerasedCondition(erased, logic.values),
    ),
    columns: buildStoredColumns(source, layout, logic.values).columns,
  };
}

function projectStatementRows(spec: Spec, work: FilteredWork, statement: Statement): Rows {
  const rows = projectStatement(spec, { ...work, writeIntervals: work.lockedIntervals, isPartial: false }, statement);
  if (rows.columns.length > 0) return rows;
  // The table stores the statement's columns as they are.
  const readColumn = ({ name, type }: DigestColumn): Expr =>
    type === 'strings' ? column(name, type) : cast(column(name, 'unknown'), type as 'string');
  const columns = work.columns
    .filter(({ role }) => role !== 'time')
    .map((one) => buildDimension(one.name, readColumn(one)));
  return { from: rows.from, time: column('__time', 'timestamp'), where: buildUnerasedCondition(work.erased), columns };
}

function projectDigest(
  work: VerifyWork,
  { metrics }: Spec,
  { from, time, where, columns }: Rows,
  at: number,
): Projection {
  const getValue = ({ name, role }: DigestColumn): Expr =>
    role === 'time' ? time : (columns.find((one) => one.name === name)?.expr ?? value(null));
  const { dimensions, terms } = buildDigestQuery(work, metrics.length > 0, time, { getValue, isStored: false });
  return {
    ...buildAggregation(dimensions, terms),
    from,
    where,
    time: call('MILLIS_TO_TIMESTAMP', getBucket(at, 'hour').start),
  };
}

/** Counts, by hour, the records that have two different rows with one version. `latest` may have kept either. */
function projectTieCount(work: VerifyWork, spec: Spec, versions: Projection['from']): Projection {
  const time = column('__time', 'timestamp');
  const identity = listVersionIdentity(spec);
  const contents = listVersionColumnNames(spec).filter((name) => !identity.includes(name));
  const hash = buildRowHash(
    contents.map((name) => ({ name, role: 'text', type: 'string' })),
    { getValue: ({ name }) => cast(column(name, 'unknown'), 'string') },
  );
  const bounds = buildAggregation(
    [],
    [
      { name: '__lowest', type: 'longMin', expr: hash },
      { name: '__highest', type: 'longMax', expr: hash },
    ],
  );
  const keys = identity.map((name) => ({ name, type: '', multiValue: false }));
  const isTie = op(column('__lowest', 'long'), '<>', column('__highest', 'long'));
  return {
    ...buildAggregation(
      buildDigestQuery({ ...work, columns: [] }, false, time, { getValue: () => time, isStored: false }).dimensions,
      [{ name: 'tie_count', type: 'longSum', expr: when([isTie, 1], [undefined, 0]) }],
    ),
    from: { select: { ...bounds, from: versions, time, columns: [...keys, ...bounds.columns] } },
    time,
  };
}

function buildAggregation(dimensions: Expr[], terms: DigestTerm[]): Omit<Projection, 'from' | 'time'> {
  return {
    columns: [
      ...dimensions.map((expr, index) => buildDimension(DIGEST_DIMENSIONS[index] ?? '', expr)),
      ...terms.map(({ name, type, expr }) => ({ name, type: '', multiValue: false, aggregator: { type }, expr })),
    ],
    rollup: true,
    partition: 'hour',
    clusterBy: [],
  };
}
