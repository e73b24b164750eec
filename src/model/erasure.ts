import type { Interval } from './interval.ts';
import { escapeRegex, unique } from './util.ts';

/** A row meets it if each of the columns has one of its values. A number or a boolean is given as stored, in decimal. */
export type Condition = { column: string; values: string[] }[];

/** Rows that no load may write again. Nothing that leaves Sluice shows its values. */
export interface ErasureRecord {
  /** That of its request. */
  id: string;
  datasource: string;
  condition: Condition;
  by: string;
  createdAt: number;
}

/** What a table's record has of its erasures. */
export interface ErasureSummary {
  count: number;
  valueCount: number;
  byteCount: number;
  columns: string[];
  /** How each source computed each of `columns` when it was last checked. */
  definitions?: ColumnDefinition[];
  /** What each erasure that failed has changed so far, by its `key`. Repeating it takes that up again. */
  unfinished: Record<string, Pick<ErasureProgress, 'intervals' | 'rejectDays'> | undefined>;
}

export interface ColumnDefinition {
  source?: string;
  column: string;
  valueHash: string;
  fieldHash: string;
}

/** One table's part of an erasure. */
export interface ErasureTarget {
  datasource: string;
  /** Unset for a derived table that does not store the columns unchanged. */
  condition?: Condition;
  /** The targets that it is computed from. */
  inputs: string[];
}

export const ERASURE_STEPS = [
  'writers',
  'inputs',
  'recompute',
  'rows',
  'rejects',
  'segments',
  'rejects-segments',
  'dependents',
] as const;

export interface ErasureProgress {
  step: (typeof ERASURE_STEPS)[number];
  stepStartedAt: number;
  /** The runs that the step waits for. */
  runIds: string[];
  /** What the step has finished or given up. */
  handled: Interval[];
  /** Where the last search of the whole table found rows. */
  matches?: Interval[];
  /** The chunks whose rows change. */
  intervals: Interval[];
  rejectDays: Interval[];
  /** Where a day's purge has failed, so that each chunk gets its own. */
  failedPurges?: Interval[];
  /** The intervals that `problems` name. */
  unclean: Interval[];
  rowCount: number;
  rejectCount: number;
  /** Why some rows or copies remain. */
  problems: string[];
}

export interface Erasure extends Omit<ErasureTarget, 'datasource'> {
  /** Of the request that a person made. The others' ids follow from it. */
  rootId?: string;
  /** A hash of the table and the condition that the person named. */
  key: string;
  /** The other tables, of which each gets a request of its own. */
  dependents: ErasureTarget[];
  progress?: ErasureProgress;
}

/** The number of value combinations that meet it. */
export function countCombinations(condition: Condition): number {
  return condition.reduce((count, { values }) => count * values.length, 1);
}

export function listCombinations(condition: Condition): string[][] {
  return condition.reduce<string[][]>(
    (prefixes, { values }) => prefixes.flatMap((prefix) => values.map((value) => [...prefix, value])),
    [[]],
  );
}

/** Finds any of `values` in a record's text, also as JSON or CSV escapes it. `u17` is not found in `u170`. Valid in Java too. */
export function buildTokenPattern(values: string[]): string {
  const forms = values.filter(Boolean).flatMap((text) => {
    const json = JSON.stringify(text).slice(1, -1);
    const toAscii = (changeCase: (hex: string) => string): string =>
      json.replace(/[^ -~]/g, (unit) => `\\u${changeCase(unit.charCodeAt(0).toString(16).padStart(4, '0'))}`);
    return [
      text,
      text.replaceAll('"', '""'),
      json,
      json.replaceAll('/', '\\/'),
      toAscii(String),
      toAscii((hex) => hex.toUpperCase()),
    ];
  });
  return `(?<![A-Za-z\\d])(?:${unique(forms).map(escapeRegex).join('|') || '(?!)'})(?![A-Za-z\\d])`;
}
