import type { Logger } from 'pino';
import type { Compiler } from '../compiler/compile.ts';
import type { Druid, Features } from '../druid/druid.ts';
import type { Changes } from '../ledger/changes.ts';
import type { Ledger } from '../ledger/ledger.ts';
import type { Clock } from '../model/clock.ts';
import type { SourceFile } from '../model/file.ts';
import type { Interval } from '../model/interval.ts';
import type { Rule } from '../model/load-rules.ts';
import type { VerifiedChunk } from '../model/run.ts';
import type { Segment } from '../model/segment.ts';
import type { TableRecord } from '../model/table.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import type { Inspector } from '../scan/inspector.ts';
import type { Scanner } from '../scan/pool.ts';
import type { ListingTimes } from '../sources/listing-times.ts';
import type { Config } from '../spec/config-schema.ts';
import type { Spec } from '../spec/spec.ts';
import type { TableStrategy } from './table-strategy.ts';

/** The world outside, all of which the simulation replaces. */
export interface Services {
  ledger: Ledger;
  druid: Druid;
  store: ObjectStore;
  scanner: Scanner;
  clock: Clock;
  log: Logger;
  config: Pick<Config, 'discovery' | 'tasks' | 'keepHistory' | 'staging' | 'events'>;
  compile: Compiler;
  newId: () => string;
}

/** A query on the Broker that outlasts a pass. After a restart it is simply sent again. */
export interface PendingQuery {
  segments: Segment[];
  outcome?: { chunks: VerifiedChunk[] } | { error: unknown };
}

/** One table during one pass. Nothing else writes that table's records meanwhile. */
export interface Context extends Services {
  readonly spec: Spec;
  readonly strategy: TableStrategy;
  /** Changed in place, and stored by the next commit. */
  readonly table: TableRecord;
  /** Since when this controller has watched the table without a break. */
  readonly since: number;
  /** Where a derived table reads the records of its inputs, which others write. */
  readonly inputLedger: Ledger;
  readonly inspector: Inspector;
  readonly listingTimes: ListingTimes;
  /** By run id. */
  readonly pendingQueries: Map<string, PendingQuery>;
  commit(changes: Changes): Promise<void>;
  /** Throws unless this controller still leads. Called just before each effect on Druid. */
  assertLeader(): void;
  getLoadRules(): Promise<Rule[]>;
  getFeatures(): Promise<Features>;
  /** Lists these source partitions now, and records what changed. */
  refreshPartitions(ranges: Interval[]): Promise<void>;
  /** Lists enough to show whether these files have changed, and records that. */
  refreshFiles(files: SourceFile[]): Promise<void>;
  /** Whether Druid or S3 has been out of reach since then. */
  hadOutageSince(time: number): boolean;
  /** Asks for the Coordinator to be told that segments changed. */
  requestMetadataRefresh(): void;
}
