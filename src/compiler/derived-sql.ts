import { union } from '../model/interval.ts';
import type { Statement } from '../model/statement.ts';
import { alignInterval, getBucket } from '../model/time.ts';
import { unique } from '../model/util.ts';
import { listColumnNames } from '../spec/readers.ts';
import { parseSelect } from '../spec/select.ts';
import { ROW_TIME } from '../spec/snapshot-history.ts';
import { listInputTables, type InputTable, type Spec } from '../spec/spec.ts';
import { getStoredType } from './stored.ts';
import { quoteName, quoteText } from './expr.ts';
import { buildTableClause } from './table-sql.ts';

/** A derived table's SELECT, after a CTE for each input that limits it to the statement's intervals. */
export function bindInputs(spec: Spec, statement: Statement): string {
  const inputs = listInputTables(spec);
  const { text } = parseSelect(
    'sql' in spec.definition ? spec.definition.sql : '',
    inputs.map(({ table }) => table),
  );
  const ctes = inputs.map((input) => `${quoteName(input.table)} AS (${buildInputSelect(spec, input, statement)})`);
  return `WITH ${ctes.join(',\n')}\nSELECT * FROM (\n${text}\n)`;
}

function buildInputSelect(reader: Spec, input: InputTable, { intervals, snapshots, absentInputs }: Statement): string {
  const { datasource, timeUnit, dimensions } = input.spec;
  if (absentInputs?.includes(datasource)) return buildEmptySelect(reader, input);
  const period = snapshots?.find((candidate) => candidate.datasource === datasource);
  const table = buildTableClause({
    datasource,
    intervals: period
      ? [getBucket(period.snapshotAt, 'hour')]
      : union(intervals.map((interval) => alignInterval(interval, timeUnit))),
  });
  if (!period || !dimensions.some(({ isTime }) => isTime)) return `SELECT * FROM ${table}`;
  // The statement sees a snapshot as it was in its own table.
  const columns = listValueColumns(reader, input)
    .filter((name) => name !== ROW_TIME)
    .map(quoteName);
  return `SELECT ${[`MILLIS_TO_TIMESTAMP(${quoteName(ROW_TIME)}) AS "__time"`, ...columns].join(', ')} FROM ${table}`;
}

function listValueColumns({ lineage }: Spec, { table, spec }: InputTable): string[] {
  const references = [...(lineage?.reads ?? []), ...(lineage?.columns ?? []).flatMap(({ origins }) => origins)];
  const names = references.flatMap((reference) => (reference.table === table ? reference.column : []));
  // The lineage lacks the columns that only a window names.
  return unique([...(listColumnNames(spec) ?? []), ...names]).filter((name) => name && name !== '__time');
}

/** No rows, with the input's columns. The planner must not see that: Druid 27 may never finish planning an empty subquery. */
function buildEmptySelect(reader: Spec, input: InputTable): string {
  const { dimensions, metrics } = input.spec;
  const types = new Map([
    ...dimensions.map(({ name, type }) => [name, type] as const),
    ...metrics.map(({ name, input: column }) => [name, column?.type ?? 'long'] as const),
  ]);
  const names = listValueColumns(reader, input);
  const signature = [
    { name: '__millis', type: 'long' },
    ...names.map((name) => ({ name, type: getStoredType(types.get(name) ?? 'string') })),
  ];
  const extern = [{ type: 'inline', data: '{"__millis":0}' }, { type: 'json' }, signature].map((part) =>
    quoteText(JSON.stringify(part)),
  );
  const columns = ['MILLIS_TO_TIMESTAMP("__millis") AS "__time"', ...names.map(quoteName)];
  return `SELECT ${columns.join(', ')} FROM TABLE(EXTERN(${extern.join(', ')})) WHERE "__millis" < 0`;
}
