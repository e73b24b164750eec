// The erasures that a table remembers, so that no later load brings their rows back.
import type { Changes } from '../../ledger/changes.ts';
import {
  countCombinations,
  listCombinations,
  type ColumnDefinition,
  type Condition,
  type ErasureSummary,
} from '../../model/erasure.ts';
import { computeHash } from '../../model/hash.ts';
import type { Hold } from '../../model/hold.ts';
import type { RequestRecord } from '../../model/request.ts';
import { applyRenames } from '../../model/spec-version.ts';
import { isPlanAccepted, type TableRecord } from '../../model/table.ts';
import { formatBytes, isEqual, unique } from '../../model/util.ts';
import type { Context } from '../../runs/context.ts';
import { renameCondition } from '../../runs/erasures.ts';
import { findDimensionType } from '../../spec/erasure-plan.ts';
import type { Spec } from '../../spec/spec.ts';

/** Each of a table's statements has all its erased values. */
const MAX_ERASED_BYTES = 2_000_000;

export function getErasureSummary(table: TableRecord): ErasureSummary {
  return (table.erasures ??= { count: 0, valueCount: 0, byteCount: 0, columns: [], unfinished: {} });
}

/** Adds the record to `changes`, unless the table has the same one. Returns why it cannot. */
export async function rememberErasure(
  { ledger, spec, table, clock }: Context,
  changes: Changes,
  { id, datasource, by }: RequestRecord,
  condition: Condition,
): Promise<string | undefined> {
  if ((await ledger.listOpen('erasures', datasource)).some((known) => isEqual(known.condition, condition)))
    return undefined;
  const summary = getErasureSummary(table);
  const byteCount = summary.byteCount + Buffer.byteLength(listCombinations(condition).join());
  if (byteCount > MAX_ERASED_BYTES)
    return `Nothing was erased: the erased values of ${datasource} would exceed ${formatBytes(MAX_ERASED_BYTES)}.`;
  const columns = unique([...summary.columns, ...condition.map(({ column }) => column)]);
  table.erasures = {
    ...summary,
    count: summary.count + 1,
    valueCount: summary.valueCount + countCombinations(condition),
    byteCount,
    columns,
    // An edit that waits for confirmation must still be noticed.
    definitions: [...(summary.definitions ?? []), ...listDefinitions(spec, columns.slice(summary.columns.length))],
  };
  changes.put('erasures', { id, datasource, condition, by, createdAt: clock.now() });
  return undefined;
}

function listDefinitions({ sources }: Spec, columns: string[]): ColumnDefinition[] {
  return sources.flatMap(({ sourceName, dimensions }) =>
    dimensions
      .filter(({ name }) => columns.includes(name))
      .map(({ name, type, sql, from }) => ({
        source: sourceName,
        column: name,
        valueHash: computeHash([type, sql]),
        fieldHash: computeHash(from),
      })),
  );
}

/** Follows `renamedFrom`, and holds an edit after which erased rows could no longer be recognized. */
export async function syncErasedColumns({ ledger, spec, table }: Context, changes: Changes): Promise<Hold | undefined> {
  const { erasures } = table;
  if (!erasures) return undefined;
  const columns = unique(erasures.columns.map((name) => applyRenames(name, spec.renames)));
  const definitions = listDefinitions(spec, columns);
  const edited = definitions.filter((current) =>
    erasures.definitions?.some(
      ({ source, column, valueHash, fieldHash }) =>
        source === current.source &&
        applyRenames(column, spec.renames) === current.column &&
        // A renamed column usually reads a field of its new name.
        (valueHash !== current.valueHash || (column === current.column && fieldHash !== current.fieldHash)),
    ),
  );
  const missing = columns.filter((name) => !findDimensionType(spec, name));
  const affected = unique([...missing, ...edited.map(({ column }) => column)]);
  const planHash = computeHash([spec.datasource, 'erased', missing, edited]);
  if (affected.length > 0 && !isPlanAccepted(table, planHash)) {
    const message = `An edit waits for confirmation: it removes or redefines the dimension ${affected.join(', ')}, so late files and rebuilds may bring back the rows that were erased by it. Erase them again by their new values.`;
    return { code: 'spec_change', message, planHash };
  }
  if (!isEqual(columns, erasures.columns))
    for (const record of await ledger.listOpen('erasures', spec.datasource))
      changes.put('erasures', { ...record, condition: renameCondition(record.condition, spec) });
  table.erasures = { ...erasures, columns, definitions };
  return undefined;
}
