import { includes, parseInterval, type Interval } from '../../src/model/interval.ts';
import type { LossReason, Run } from '../../src/model/run.ts';
import type { TableStatus } from '../../src/status/status-views.ts';
import type { StoredRow } from '../support/fake-task.ts';

export type HoldView = TableStatus['holds'][number];

/** A controller's call that changes segments. */
export interface Write {
  ledgerName: string;
  isMarkUnused: boolean;
  /** The controller cannot have reacted to anything that happened from this time on. */
  passStartedAt: number;
  /** The runs that the ledger had for it before the call. */
  runs: Pick<Run, 'lossReason' | 'lockedIntervals'>[];
}

/** A visible row, with the interval of its segment. */
export interface PublishedRow extends StoredRow {
  segment: Interval;
}

export interface RowLoss {
  row: PublishedRow;
  /** What is left of a row that was coarsened. */
  remainder?: PublishedRow;
  write: Write;
  /** The whole table, before and after the write. */
  rowsBefore: PublishedRow[];
  rowsAfter: PublishedRow[];
}

/** What one table must hold, judged only from what its producer and its operator did. */
export interface Oracle {
  /** Rows with the same key must not be in the table together. */
  getRowKey(row: StoredRow): string;
  mayBeDuplicated(row: StoredRow, copies: StoredRow[]): boolean;
  /** The reasons that truly justify the loss. None makes it a violation. */
  listLossReasons(loss: RowLoss): LossReason[];
  /** Whether the write may have turned the row's stored value to null. */
  mayLoseValue(loss: RowLoss): boolean;
  /** After each write. */
  checkPublishedRows(rows: PublishedRow[], addedRows: PublishedRow[]): void;
  /** Returns a function that lists what the Broker lacks of the files that `hour` has now. */
  watchHour(hour: number): () => string[];
  isHoldJustified(hold: HoldView): boolean;
  /** Once the faults have stopped and the controller is idle. */
  checkServedRows(status: TableStatus): void;
  /** Records which differences from the files the operator accepts by adopting `interval`. */
  recordAdoption(interval: Interval, hold: HoldView, raisedAt: (time: number) => number): void;
}

export function listIntervals(reasons: HoldView[]): Interval[] {
  return reasons.flatMap(({ intervals }) => intervals.map(parseInterval));
}

export function includesAny(intervals: Interval[], times: number[]): boolean {
  return intervals.some((interval) => times.some((time) => includes(interval, time)));
}

/** `reasons` without those whose condition is false. */
export function filterReasons(reasons: Partial<Record<LossReason, boolean | undefined>>): LossReason[] {
  return (Object.keys(reasons) as LossReason[]).filter((reason) => reasons[reason]);
}

export function hasValue({ values = {} }: StoredRow): boolean {
  return Object.values(values).some((value) => value !== null);
}
