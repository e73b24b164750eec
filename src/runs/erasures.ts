import type { Condition } from '../model/erasure.ts';
import type { Run } from '../model/run.ts';
import { applyRenames } from '../model/spec-version.ts';
import { findDimensionType } from '../spec/erasure-plan.ts';
import type { Spec } from '../spec/spec.ts';
import type { Context } from './context.ts';

export function renameCondition(condition: Condition, { renames }: Spec): Condition {
  return condition.map((term) => ({ ...term, column: applyRenames(term.column, renames) }));
}

/** The rows that a run's next task must leave out. Other rewrites keep all rows, since their totals must stay. */
export async function listErasedConditions(
  { ledger, spec, table }: Context,
  run: Run,
): Promise<Condition[] | undefined> {
  if ('conditions' in run) return run.conditions;
  if (!table.erasures || !['append', 'rebuild', 'rejects', 'verify'].includes(run.kind)) return undefined;
  const records = await ledger.listOpen('erasures', spec.datasource);
  // The table is held until an operator accepts that a column of an erasure is gone.
  return records
    .map(({ condition }) => renameCondition(condition, spec))
    .filter((condition) => condition.every(({ column }) => findDimensionType(spec, column)));
}
