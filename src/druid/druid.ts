import type { Condition } from '../model/erasure.ts';
import type { Interval } from '../model/interval.ts';
import type { Rule } from '../model/load-rules.ts';
import type { Engine, Progress, StoredSchema, TaskFault } from '../model/run.ts';
import type { Segment } from '../model/segment.ts';

export interface Task {
  engine: Engine;
  /** The request body, which names the task's id. */
  payload: Record<string, unknown>;
}

export type Submission =
  /** Also when Druid already has this id. */
  | { result: 'accepted' }
  | { result: 'no-msq' }
  | { result: 'refused'; fault: TaskFault }
  /** A server error, after which the task may or may not exist. */
  | { result: 'unclear'; fault: TaskFault };

export interface TaskStatus {
  state: 'running' | 'success' | 'failed';
  /** It has no slot or no lock yet. */
  waiting: boolean;
  error?: string;
}

export interface TaskSummary {
  id: string;
  group: string;
  type: string;
  state: TaskStatus['state'];
  createdAt: number;
  endedAt?: number;
  error?: string;
}

export interface TaskReport {
  progress: Progress;
  /** Of the input files, after decompression. */
  bytesRead?: number;
  fault?: TaskFault;
  /** The result of a SELECT, by column name. */
  rows?: Row[];
}

export type Row = Record<string, unknown>;

export interface Slots {
  total: number;
  /** Ids of the tasks that occupy a slot. */
  running: string[];
}

export interface Features {
  msq: boolean;
  /** Without them Druid turns null into zero, and the row checks cannot fail. */
  sqlNulls: boolean;
  /** MSQ can store arrays, and group by a json column. */
  msqNestedColumns?: boolean;
  /** A task can read the key of each row's file. */
  systemFields?: boolean;
}

export interface CoordinatorPeriods {
  /** Between polls of the metadata store. */
  pollMs: number;
  /** Between runs that assign segments and mark overshadowed ones unused. */
  runMs: number;
}

/** A supervisor that is not suspended. */
export interface Supervisor {
  id: string;
  type: string;
  /** Of a stream: Druid's name for the size of its segments, or an ISO period. */
  segmentGranularity?: string;
  /** Of a stream: for how long after a row's time a task may still accept it. Unset if always. */
  acceptsLateMs?: number;
}

export type ServedSegment = Interval & Pick<Segment, 'version' | 'partition'>;

export type RowFilter =
  /** The rows that meet any of the conditions, or with `isNegated` all others. */
  | { conditions: Condition[]; isNegated?: true }
  /** The rows in which any of the columns contains any of the texts, in any letter case. */
  | { columns: string[]; texts: string[] };

export interface Aggregation {
  datasource: string;
  intervals: Interval[];
  dimensions?: string[];
  filter?: RowFilter;
  /** Native aggregators. */
  aggregators: Record<string, unknown>[];
  /** Native expressions that `dimensions` and `aggregators` may name. */
  virtualColumns?: { name: string; expression: string; outputType: string }[];
  /** Gives integers beyond 2^53 as decimal text. */
  exactIntegers?: boolean;
  /** For a query that reads every row, which then yields to others. */
  timeoutMs?: number;
}

/** All that Sluice asks of a cluster. Where no usable answer comes, a call throws an UnavailableError. */
export interface Druid {
  /** Druid's clock, to the second, carried forward from its last answer. Undefined before the first. */
  getTime(): number | undefined;
  getSlots(): Promise<Slots>;
  getFeatures(): Promise<Features>;
  getLoadRules(datasource: string): Promise<Rule[]>;

  submitTask(task: Task): Promise<Submission>;
  /** Undefined for an id that Druid does not know. */
  getTaskStatus(taskId: string): Promise<TaskStatus | undefined>;
  /** Undefined while there is none, which on some task runners is always. */
  getTaskReport(taskId: string): Promise<TaskReport | undefined>;
  /** All active tasks of a datasource, and those of the last day that ended, up to a number. */
  listTasks(datasource: string, maxEnded?: number): Promise<TaskSummary[]>;
  shutDownTask(taskId: string): Promise<void>;
  /** Where any task has a lock, of at least `minPriority` if that is given. */
  listLockedIntervals(datasource: string, minPriority?: number): Promise<Interval[]>;
  listSupervisors(datasource: string): Promise<Supervisor[]>;

  /** Straight from the metadata store, overshadowed ones included. */
  listUsedSegments(datasource: string, intervals: Interval[]): Promise<Segment[]>;
  /** What a kill task with the same arguments would delete. Before Druid 30, both ignore `versions`. */
  listUnusedSegments(datasource: string, interval: Interval, versions?: string[]): Promise<Segment[]>;
  markUnused(datasource: string, segmentIds: string[]): Promise<void>;
  markUsed(datasource: string, segmentIds: string[]): Promise<void>;
  /**
   * Makes the Coordinator see new segments of all datasources now, instead of at its next poll. A Coordinator with the
   * incremental segment cache only waits for that poll.
   */
  refreshMetadata(datasource: string): Promise<void>;
  getCoordinatorPeriods(): Promise<CoordinatorPeriods>;

  /** The Broker's timeline. */
  listServedSegments(datasource: string, intervals: Interval[]): Promise<ServedSegment[]>;
  /** The columns that the Broker's SQL layer knows, with the one type that it gives each for the whole table. */
  getSqlColumns(datasource: string): Promise<Map<string, string>>;
  /** One for each served segment. */
  listStoredSchemas(datasource: string, intervals: Interval[]): Promise<StoredSchema[]>;
  runAggregation(query: Aggregation): Promise<Row[]>;
}
