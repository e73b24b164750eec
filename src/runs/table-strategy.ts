import type { Changes } from '../ledger/changes.ts';
import type { Ledger } from '../ledger/ledger.ts';
import type { ChunkRecord } from '../model/chunk.ts';
import type { SourceFile } from '../model/file.ts';
import type { Interval } from '../model/interval.ts';
import type { RequestRecord } from '../model/request.ts';
import type { RebuildWork, Run, Verdict } from '../model/run.ts';
import type { Statement } from '../model/statement.ts';
import type { Plan } from '../plan/plan-builder.ts';
import type { TableView } from '../plan/view.ts';
import type { Listing } from '../sources/list-sources.ts';
import type { Spec } from '../spec/spec.ts';
import type { Context } from './context.ts';

/** What some hours of a table were written from, for the answer to a request. */
export interface RangeSummary {
  fileCount: number;
  /** Where their rows lie. */
  rowIntervals: Interval[];
  /** Why those would have no rows. */
  emptyReason: string;
}

export type ChunkInputs =
  /** Deleted and held ones included. */
  | { files: SourceFile[] }
  | { statement: Statement }
  /** Why the rows cannot be computed again. `isTransient` if that ends by itself. */
  | { reason: string; isTransient?: true };

export interface OtherWriter {
  /** Where its new segments are looked for at each sweep. */
  getWatchedInterval(now: number): Interval;
  /** Why no task may lock `intervals` now. */
  findObstacle(ctx: Context, intervals: Interval[]): Promise<string | undefined>;
}

/** All that differs between table types. `tables/types` has one implementation for each, bound to its spec. */
export interface TableStrategy {
  readonly spec: Spec;
  /** Set if another writer may append. Its rows are then due to be replaced, instead of being held. */
  readonly otherWriter?: OtherWriter;
  /** A file's plan does not depend on older files, so a view may leave out a backfill's backlog. */
  readonly hasIndependentFiles?: true;
  /** Compares the inputs in `listing.range` with the ledger, and adds the differences to `changes`. */
  recordInputs(ctx: Context, listing: Listing, triggers: RequestRecord[], changes: Changes): Promise<void>;
  /** Reads what `view` lacks, and calls the pure `planTable`. */
  planRuns(ctx: Context, view: TableView): Promise<Plan>;
  /** The table type's part of the data-loss check, just before a rebuild writes. */
  checkRebuild(ctx: Context, run: Run<RebuildWork>): Promise<Verdict>;
  /** Updates `ctx.table` in the commit that records a rebuild's segments. */
  recordRebuild?(ctx: Context, run: Run<RebuildWork>): void;
  /** For `rebuild`: the hours of `range` are not to wait for data that has not come. */
  declareReady?(ctx: Context, range: Interval): Promise<void>;
  /** Updates `ctx.table` after `adopt` has accepted chunks. */
  recordAdoption?(ctx: Context): Promise<void>;

  /**
   * What a chunk's rows came from. One that others wrote may have the late rows of any unprobed file within
   * `maxLateness`. The scope `expected` leaves those out, unless their usual hours are in the chunk.
   */
  findChunkInputs(ctx: Context, chunk: ChunkRecord, scope?: 'expected'): Promise<ChunkInputs>;
  /** The files that a rebuild of `range` would read or miss, for its preview. */
  listRebuildFiles(ctx: Context, range: Interval): Promise<SourceFile[]>;
  summarizeRange(ledger: Ledger, range: Interval): Promise<RangeSummary>;
  /** The parts of `range` whose inputs have arrived. */
  listDeliveredIntervals(ledger: Ledger, range: Interval): Promise<Interval[]>;
  /** The intervals that a dependent table must not read yet. */
  listChangingIntervals(ledger: Ledger): Promise<Interval[]>;
  /** The time before which all that has been delivered is queryable. Undefined for a table that has had nothing. */
  getWatermark(ledger: Ledger): Promise<number | undefined>;
}
