export function isEqual(a: unknown, b: unknown): boolean {
  return a === b || JSON.stringify(a) === JSON.stringify(b);
}

export type NonEmpty<T> = [T, ...T[]];

/** Groups in order of first appearance. Keys are compared by value. */
export function groupBy<T>(items: Iterable<T>, keyOf: (item: T) => unknown): NonEmpty<T>[] {
  const groups = new Map<string | number, NonEmpty<T>>();
  for (const item of items) {
    const value = keyOf(item);
    const key = typeof value === 'number' ? value : JSON.stringify(value);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return [...groups.values()];
}

/** By binary search, the number of items for which `isBefore` is true. They must all come first. */
export function findPartitionPoint<T>(items: T[], isBefore: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(items[middle] as T)) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function splitIntoBatches<T>(items: T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, n) => items.slice(n * size, (n + 1) * size));
}

export function unique<T>(items: Iterable<T>): T[] {
  return [...new Set(items)];
}

export function deduplicateById<T extends { id: string }>(records: T[]): T[] {
  return [...new Map(records.map((record) => [record.id, record])).values()];
}

export function sum(numbers: number[]): number {
  return numbers.reduce((total, n) => total + n, 0);
}

export function getMax(numbers: number[]): number {
  return numbers.reduce((a, b) => Math.max(a, b), -Infinity);
}

export function getMin(numbers: number[]): number {
  return numbers.reduce((a, b) => Math.min(a, b), Infinity);
}

/** The planner calls this for each proposal, and `toLocaleString` is slow. */
export function formatCount(n: number, noun: string): string {
  return `${Math.abs(n) < 1000 && Number.isInteger(n) ? n : n.toLocaleString('en-US')} ${noun}${n === 1 ? '' : 's'}`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toFixed(1))} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

export function truncate(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

export function escapeRegex(text: string): string {
  return text.replace(/[.*+?^${}()|[\]\\]/g, '\\$&');
}

export function formatTableName({ datasource, cluster }: { datasource: string; cluster?: string }): string {
  return cluster ? `${datasource} on ${cluster}` : datasource;
}

/** A reviver for `JSON.parse`. An integer beyond 2^53 becomes its digits. */
export function keepLargeInteger(_key: string, value: unknown, context?: { source?: string }): unknown {
  return typeof value === 'number' && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? '')
    ? context?.source
    : value;
}
