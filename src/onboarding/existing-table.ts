// Compares a table that another job has written with the spec that is to take it over.
import { withDeclaredTypes, buildStoredSchema } from '../compiler/stored.ts';
import type { Druid } from '../druid/druid.ts';
import { describeIntervals } from '../model/interval.ts';
import { getChunkSize } from '../model/layout.ts';
import type { StoredColumn } from '../model/run.ts';
import { filterVisibleSegments } from '../model/segment.ts';
import { applyRenames } from '../model/spec-version.ts';
import { DAY, formatTime, HOUR } from '../model/time.ts';
import { unique } from '../model/util.ts';
import type { Spec } from '../spec/spec.ts';

const LOOKBACK_MS = 40 * DAY;

export interface TableMismatch {
  detail: string;
  fix: string;
  /** Rows of both kinds could not be compacted or queried together. */
  isConflict?: true;
}

/** Looks at the last chunk that begins by `startAt`. Undefined if there is none. */
export async function compareExistingTable(druid: Druid, spec: Spec): Promise<TableMismatch[] | undefined> {
  const { datasource, startAt, renames } = spec;
  const range = { start: startAt - LOOKBACK_MS, end: startAt + HOUR };
  const segments = filterVisibleSegments(await druid.listUsedSegments(datasource, [range]), [range]).toSorted(
    (a, b) => a.start - b.start,
  );
  const last = segments.findLast(({ start }) => start < startAt) ?? segments.at(-1);
  if (!last) return undefined;
  const schemas = (await druid.listStoredSchemas(datasource, [last])).map((schema) => withDeclaredTypes(spec, schema));
  const stored = schemas
    .flatMap(({ columns }) => columns)
    .map((column) => ({ ...column, name: applyRenames(column.name, renames) }));
  const { columns: declared, rollup } = buildStoredSchema(spec, spec.freshLayout);
  const subtractColumns = (columns: StoredColumn[], others: StoredColumn[]): string =>
    unique(columns.flatMap(({ name }) => (others.some((other) => other.name === name) ? [] : name))).join(', ');
  const [undeclared, absent] = [
    subtractColumns(stored, declared),
    schemas.length > 0 && subtractColumns(declared, stored),
  ];
  const describeType = ({ type, aggregator }: StoredColumn): string =>
    aggregator ? `a ${aggregator.type.replace(/Build|Merge/, '')} metric` : `a ${type.toLowerCase()} dimension`;
  const conflicts = declared.flatMap((column): TableMismatch[] => {
    const other = stored.find(
      (candidate) => candidate.name === column.name && describeType(candidate) !== describeType(column),
    );
    const detail =
      other && `${column.name} is ${describeType(other)} in the table, and ${describeType(column)} in the spec.`;
    return detail
      ? [{ detail, fix: `Declare ${column.name} as the table has it, or give it another name.`, isConflict: true }]
      : [];
  });
  const size = getChunkSize(last);
  const mismatches: (TableMismatch | false | '')[] = [
    ...conflicts,
    undeclared && {
      detail: `The spec lacks the table's ${undeclared}.`,
      fix: 'Declare what new rows need. For a new name, use renamedFrom.',
    },
    absent && {
      detail: `The table lacks ${absent}, so its hours cannot equal their files.`,
      fix: 'Add those columns to the spec after adopt.',
    },
    schemas.some((schema) => schema.rollup !== rollup) && {
      detail: `The table is ${rollup ? 'not ' : ''}rolled up, and the spec has ${rollup ? '' : 'no '}metrics.`,
      fix: 'Match metrics and granularity to the earlier job.',
    },
    size !== spec.freshLayout.chunk &&
      last.end > startAt && {
        detail: `Its segment ${describeIntervals([last])} reaches past source.startAt${size ? `, so files load into that ${size}` : ''}. Later chunks are ${spec.freshLayout.chunk}s.`,
        fix: `Stop the earlier job first: a REPLACE of that interval would remove Sluice's rows. Or set startAt to ${formatTime(last.end)}, as rows that are rolled up to that interval require.`,
      },
  ];
  return mismatches.filter((mismatch) => typeof mismatch === 'object');
}
