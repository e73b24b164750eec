import {
  SqlBetweenPart,
  SqlColumn,
  SqlComparison,
  SqlLiteral,
  SqlQuery,
  SqlRecord,
  SqlTable,
  SqlWhereClause,
  type SqlBase,
} from 'druid-query-toolkit';
import type { Clock } from '../model/clock.ts';
import { computeHash } from '../model/hash.ts';
import { MINUTE } from '../model/time.ts';

const MAX_AGE_MS = MINUTE;
const MAX_SIZE = 10_000;

/**
 * Of a SELECT over one table, with no join, union or subquery: its text without the literals that its WHERE compares
 * with columns. Those change only the filter that Druid puts beside the tenant's.
 */
export function getStatementShape(query: SqlBase): string | undefined {
  let isPlain = true;
  let tableCount = 0;
  const masked = query.walk((node, ancestors) => {
    isPlain &&= node instanceof SqlQuery === (ancestors.length === 0);
    if (node instanceof SqlTable) tableCount++;
    const [holder] = ancestors.filter((one) => !(one instanceof SqlRecord || one instanceof SqlBetweenPart));
    const isCompared = holder instanceof SqlComparison && holder.lhs instanceof SqlColumn;
    return node instanceof SqlLiteral && isCompared && ancestors.some((one) => one instanceof SqlWhereClause)
      ? SqlLiteral.create(node.value === null ? null : typeof node.value)
      : node;
  });
  return isPlain && tableCount === 1 ? String(masked) : undefined;
}

/** The statements whose plans have passed lately, so that a dashboard's queries are not each planned twice. */
export class PlanCache {
  private readonly keys = new Set<string>();
  private clearedAt = -Infinity;
  private readonly clock: Pick<Clock, 'elapsed'>;

  constructor(clock: Pick<Clock, 'elapsed'>) {
    this.clock = clock;
  }

  /** `inputs` is all that the plan and its check depend on. */
  getEntry(inputs: unknown): { hasPassed: boolean; recordPass: () => void } {
    const now = this.clock.elapsed();
    if (now >= this.clearedAt + MAX_AGE_MS || this.keys.size >= MAX_SIZE) {
      this.keys.clear();
      this.clearedAt = now;
    }
    const key = computeHash(inputs, 32);
    return { hasPassed: this.keys.has(key), recordPass: () => void this.keys.add(key) };
  }
}
