import { computeHash } from '../model/hash.ts';
import { describeLayout, isFiner } from '../model/layout.ts';
import type { LifecyclePolicy, TableRecord } from '../model/table.ts';
import { formatDuration } from '../model/time.ts';
import type { Spec } from '../spec/spec.ts';

/** What `wanted` would destroy sooner than `accepted` does, each as a phrase. None of it can be undone. */
export function listDestructiveChanges(accepted: LifecyclePolicy, expected: LifecyclePolicy): string[] {
  const isSooner = (before = Infinity, after = Infinity): boolean => after < before;
  const harsherTiers = expected.tiers.filter(
    (tier) =>
      !accepted.tiers.some((old) => old.afterMs <= tier.afterMs && old.zone === tier.zone && !isFiner(old, tier)),
  );
  return [
    ...harsherTiers.map((tier) => `data older than ${formatDuration(tier.afterMs)} becomes ${describeLayout(tier)}`),
    ...(isSooner(accepted.dropAfterMs, expected.dropAfterMs)
      ? [`data older than ${formatDuration(expected.dropAfterMs ?? 0)} is dropped`]
      : []),
    ...(isSooner(accepted.killAfterMs, expected.killAfterMs)
      ? [`superseded segments are deleted after ${formatDuration(expected.killAfterMs ?? 0)}`]
      : []),
  ];
}

export function hashPolicyChange(table: TableRecord, spec: Spec): string {
  return computeHash([spec.datasource, table.lifecyclePolicy, spec.lifecyclePolicy]);
}

/** The part of `accepted` that `wanted` still calls for. What an edit removes stops at once, whatever else it adds. */
export function restrictPolicy(accepted: LifecyclePolicy, expected: LifecyclePolicy): LifecyclePolicy {
  const getLater = (a?: number, b?: number): number | undefined =>
    a === undefined || b === undefined ? undefined : Math.max(a, b);
  return {
    tiers: accepted.tiers.filter((tier) => listDestructiveChanges(expected, { tiers: [tier] }).length === 0),
    dropAfterMs: getLater(accepted.dropAfterMs, expected.dropAfterMs),
    killAfterMs: getLater(accepted.killAfterMs, expected.killAfterMs),
  };
}

export function describeTypeChange(earlierType: string, type: string): string | undefined {
  if (earlierType === type) return undefined;
  return `The table was written as a ${earlierType} table, whose rows a ${type} table would remove. Undo the edit, or use another datasource.`;
}
