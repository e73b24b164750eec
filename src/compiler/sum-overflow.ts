// Druid lets a long sum wrap around. MSQ compares each group's sum with a double one. A native task cannot see its sums,
// so it fails on any large value until a probe has added up their magnitudes.
import type { Spec } from '../spec/spec.ts';
import { call, cast, column, op, toNumber, type Expr } from './expr.ts';

/** Fewer than 2^23 smaller values cannot overflow. */
export const LARGE_VALUE = 2 ** 40;

export function listLongSums({ metrics }: Spec): string[] {
  return metrics.flatMap(({ name, aggregate, input }) => (aggregate === 'sum' && input?.type === 'long' ? name : []));
}

export function getMagnitude(operand: Expr): Expr {
  return call('ABS', cast(operand, 'double'));
}

export function isLargeValue(operand: Expr): Expr {
  return op(getMagnitude(operand), '>=', LARGE_VALUE);
}

/** A wrap-around changes a sum by 2^64. */
export function hasWrapped(longSum: string, doubleSum: string): Expr {
  const difference = op(column(doubleSum, 'double'), '-', cast(column(longSum, 'long'), 'double'));
  return op(call('ABS', difference), '>', toNumber('9e18'));
}
