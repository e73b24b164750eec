import type { InputLayout } from './chunk.ts';
import type { PriorityClass } from './delivery.ts';
import type { Condition } from './erasure.ts';
import type { FileSchema, StagedCopy } from './file-schema.ts';
import type { ReadConfigHash, S3Object } from './file.ts';
import type { Hold } from './hold.ts';
import type { Interval } from './interval.ts';
import type { Layout } from './layout.ts';
import type { Segment } from './segment.ts';
import type { Rename } from './spec-version.ts';
import type { Statement } from './statement.ts';
import type { ChunkResult, Digest, DigestColumn } from './verification.ts';

export type Engine = 'msq' | 'native';

export type RunKind = Proposal['kind'];

/** Files that one statement can read together. */
export interface Input {
  files: (S3Object & { id: string; stagedCopy?: StagedCopy })[];
  /** The name of one of a spec's `sources`. */
  source?: string;
  fileSchema: FileSchema;
  /** Those that all the files have in common. */
  captures: Record<string, string>;
  /** The statement reads the key of each row's file, and takes these captures from it. */
  filePaths?: { captures: string[] };
  /** The source partitions, and where their rows may lie at most. */
  sourceInterval: Interval;
  window: Interval;
  /** Bad rows are left out instead of failing the task. */
  skipsBadRows: boolean;
  /** The reasons whose bad rows are in the rejects table already. */
  storedReasons?: string[];
  /** Probes have shown that no long sum over these files can overflow. */
  hasBoundedSums?: true;
  /** The start of a repeated hour's second occurrence, which the files' source partition shows to be theirs. */
  laterOccurrence?: number;
  /** Of its source, where a run appends several. */
  readConfigHash?: ReadConfigHash;
  /** A row fails the task unless it lies in the UTC day that its file's key names, or up to `latenessMs` before. */
  dayBound?: { latenessMs: number };
  /** Columns whose nulls a probe must count. */
  countedColumns?: string[];
}

export interface BaseWork {
  datasource: string;
  priorityClass: PriorityClass;
  reason: string;
  /** Whole chunks, which no other run may write meanwhile. */
  lockedIntervals: Interval[];
  layout: Layout;
  inputs: Input[];
  deliveries: string[];
  bytes: number;
  /** The erasure that it is part of. */
  requestId?: string;
  /** Since when this work could have started. */
  since: number;
}

interface IngestionWork extends BaseWork {
  /** The row times to write. */
  writeIntervals: Interval[];
  /** Rows at other times are known to be written by other runs. Otherwise such a row fails the task. */
  isPartial: boolean;
}

/** Several inputs are the staged copies of several sources, which one task reads. */
export interface AppendWork extends IngestionWork {
  kind: 'append';
}

/** The files replace rows of a stream. */
export interface StreamReplacement {
  /** Those in chunks that were replaced before. */
  lateRowCount: number;
}

/** What a rebuild's rows come from. */
export type RebuildContent =
  /** `isWithdrawn`: its files went before any was loaded, so the chunk must not count as written with no rows. */
  | { kind: 'files'; isWithdrawn?: true; stream?: StreamReplacement }
  | { kind: 'snapshot'; sourcePartition: Interval; rowCount: number }
  | Statement;

export interface RebuildWork extends IngestionWork {
  kind: 'rebuild';
  content: RebuildContent;
  /** The chunks that it empties because `retention.drop` has expired them. */
  expiredIntervals?: Interval[];
}

/** Reads files, and writes nothing to the table: `probe` counts their rows, and `rejects` stores the bad ones. */
export interface ProbeWork extends BaseWork {
  kind: 'probe' | 'rejects';
}

/** Rewrites chunks from their own segments. */
export interface ReindexWork extends BaseWork {
  /** `split` cuts a chunk that begins before `startAt` into hours. `erase` leaves out the rows that meet `conditions`. */
  kind: 'compact' | 'tier' | 'rename' | 'split' | 'erase';
  conditions?: Condition[];
  /** The chunks' columns and totals just before the attempt. */
  baseline?: { schema: StoredSchema; totals: Totals; rows: number; renames?: Rename[] };
}

/** Rewrites days of the rejects table without the rows that meet `conditions`. */
export interface RejectsErasureWork extends BaseWork {
  kind: 'erase-rejects';
  conditions: Condition[];
  /** The rows that must remain. */
  keptRowCount?: number;
}

/** `drop` marks segments unused. `kill` deletes unused ones after a grace period, and `purge` at once, for an erasure. */
export interface DeletionWork extends BaseWork {
  kind: 'drop' | 'kill' | 'purge';
  isOfRejects?: true;
  /** Where it differs from `lockedIntervals`. */
  killInterval?: Interval;
  /** The segment versions that a kill task is limited to, on a Druid that supports that. */
  killVersions?: string[];
}

/** Compares the chunks in `lockedIntervals` with their inputs. It writes nothing there, and so holds no lock. */
export interface VerifyWork extends BaseWork {
  kind: 'verify';
  chunks: VerifiedChunk[];
  statement?: Statement;
  columns: DigestColumn[];
  /** The tasks that have succeeded since the last failure, one for each step. */
  completedTaskIds: string[];
  results?: ChunkResult[];
  /** The table's times are floored to `layout` first, since another writer may have stored them more finely. */
  floorsStoredTimes?: true;
}

export interface VerifiedChunk extends Interval {
  /** Of what the Broker served before the inputs were read. */
  tableDigest?: Digest;
  /** Why a difference would prove nothing. With `changesRowCount: false`, one in the number of rows still does. */
  caveat?: { reason: string; changesRowCount: boolean };
}

/** A run as the planner proposes it. */
export type Proposal =
  AppendWork | RebuildWork | ProbeWork | ReindexWork | RejectsErasureWork | DeletionWork | VerifyWork;

export interface Progress {
  stage?: number;
  stages?: number;
  phase?: string;
  rowsRead?: number;
  rowsWritten?: number;
  workers?: { id: string; state: string }[];
}

export interface TaskFault {
  code: string;
  message: string;
}

export const TASK_OUTCOMES = ['success', 'failed', 'refused', 'forgotten'] as const;

export interface Attempt {
  /** Druid's task id, chosen and stored before the task is submitted. */
  taskId: string;
  engine: Engine;
  slots: number;
  /** The datasource that the task writes, and its used segments before it. */
  target?: string;
  before: Segment[];
  createdAt: number;
  /** When Druid created the newest of the table's tasks that existed before this one. */
  previousTaskAt?: number;
  /** When Druid was first known to have it. */
  acceptedAt?: number;
  /** Server errors in answer to its submission. */
  errors?: number;
  /** Its id was given to a task that does nothing, so that a submission still under way is refused. */
  fenced?: true;
  /** Why Sluice shut it down. */
  stopped?: 'timeout' | 'start-timeout' | 'cancelled' | 'preempted';
  endedAt?: number;
  outcome?: (typeof TASK_OUTCOMES)[number];
  fault?: TaskFault;
  progress?: Progress;
  progressAt?: number;
  /** From the report of a task that succeeded. */
  bytesRead?: number;
  /** Its segments appeared while it still ran, and the Coordinator was told. */
  announced?: true;
}

export interface StoredColumn {
  name: string;
  /** Druid's type signature, such as LONG or COMPLEX<HLLSketch>. */
  type: string;
  multiValue: boolean;
  /** The names that it has in the segments, where any of them differs from `name`. */
  storedNames?: string[];
  /** Druid's definition of how a metric merges with itself. */
  aggregator?: { type: string } & Record<string, unknown>;
}

/** The columns that chunks really have, which may not be the spec's. */
export interface StoredSchema {
  columns: StoredColumn[];
  rollup: boolean;
}

export type Totals = Record<string, number | null>;

/** What a run has changed in Druid's metadata store. */
export interface Publication {
  at: number;
  written: Segment[];
  /** Unset if the run only added segments. */
  replaced?: Segment[];
  /** Another task may have published `written`. */
  isUnproven?: true;
}

/** Published, and not yet served by the Broker. */
export interface LoadingState {
  kind: 'loading';
  publication: Publication;
  hold?: Hold;
}

/** A reindex that changed its totals is being rolled back. */
export interface RestoringState {
  kind: 'restoring';
  publication: Publication;
  note: string;
  /** Since when the earlier segments have been the used ones without interruption. */
  restoredAt?: number;
  hold?: Hold;
}

/** An `abandoned` run changed nothing that is not planned again. */
export interface EndedState {
  kind: 'done' | 'failed' | 'abandoned';
  at: number;
  note?: string;
}

export type RunState =
  /** Needs an attempt. */
  | { kind: 'queued'; notBefore?: number }
  | { kind: 'running' }
  /** Waits for the Broker's answer to a long query. */
  | { kind: 'querying' }
  /** Marks `segments` unused, without a task. */
  | { kind: 'dropping'; segments: Segment[] }
  | LoadingState
  | RestoringState
  | EndedState;

/** Why a run may remove or coarsen rows. */
export type LossReason =
  | 'files_changed'
  | 'rebuild_requested'
  | 'lifecycle_policy'
  | 'snapshot_replaced'
  | 'inputs_changed'
  | 'stream_replaced'
  | 'erasure';

/** What the data-loss check found. It is stored with the run before each write. */
export interface Clearance {
  lossReason?: LossReason;
  /** How the input tables of a statement stored their rows. */
  inputLayouts?: InputLayout[];
}

export interface RunRecord extends Clearance {
  id: string;
  specHash: string;
  /** Of the source whose files it reads first. */
  readConfigHash: ReadConfigHash;
  state: RunState;
  createdAt: number;
  attempts: Attempt[];
  /** Failed attempts that count against the bound. */
  failures: number;
  /** Parameters changed after a failure. */
  tuning: { fallback?: string; slots?: number; rowsPerSegment?: number; maxFrameSize?: number; sortMerge?: true };
  /** For a native probe's counts, or for the inputs of a rebuild that has several. */
  tempDatasource?: { name: string; stagedInputCount: number; segmentCount: number };
  stop?: 'cancelled' | 'preempted';
}

export type Run<W extends Proposal = Proposal> = W & RunRecord;

/** Every task id that Sluice chooses holds this. */
export const TASK_PREFIX = 'sluice_';

export function isOwnTask(taskId: string): boolean {
  return taskId.includes(TASK_PREFIX);
}

export function isOpen({ state }: Run): boolean {
  return !('at' in state);
}

export function isReindex<W extends Proposal>(work: W): work is W & ReindexWork {
  return ['compact', 'tier', 'rename', 'split', 'erase'].includes(work.kind);
}

/** An erasure would start again at once. */
export function isPreemptible(run: Run): boolean {
  return (isReindex(run) || run.kind === 'verify') && run.kind !== 'erase' && !run.stop;
}

/** Whether each input is read by a task of its own, into a temporary datasource. */
export function stagesInputs({ kind, inputs }: Proposal): boolean {
  return kind !== 'append' && inputs.length > 1;
}

export function getStatement(work: Proposal): Statement | undefined {
  if (work.kind === 'verify') return work.statement;
  return work.kind === 'rebuild' && work.content.kind === 'statement' ? work.content : undefined;
}

export function getPublication({ state }: Run): Publication | undefined {
  return 'publication' in state ? state.publication : undefined;
}

export function getRunHold({ state }: Run): Hold | undefined {
  return 'hold' in state ? state.hold : undefined;
}

/** The end of the backoff after a failed attempt. */
export function getRetryTime({ state }: Run): number | undefined {
  return state.kind === 'queued' ? state.notBefore : undefined;
}

/** A reindex keeps its locks until its totals are checked; other runs release them when they publish. */
export function holdsLocks(run: Run): boolean {
  if (run.kind === 'verify') return false;
  return isOpen(run) && (run.state.kind !== 'loading' || run.kind === 'probe' || isReindex(run));
}

/** Whether a run's chunks or files may be changing under it at this moment. */
export function isWriting(run: Run): boolean {
  return holdsLocks(run) && run.state.kind !== 'queued';
}

export function listFileIds({ inputs }: Proposal): string[] {
  return inputs.flatMap((input) => input.files.map((file) => file.id));
}

export function getRejectsTable(datasource: string): string {
  return `${datasource}_rejects`;
}

/** The table, or its rejects table. */
export function getWrittenTable(work: Proposal): string {
  const isOfRejects = work.kind === 'rejects' || work.kind === 'erase-rejects' || 'isOfRejects' in work;
  return isOfRejects ? getRejectsTable(work.datasource) : work.datasource;
}

export type Refusal =
  | { kind: 'wait'; message: string }
  /** The spec no longer calls for the run. */
  | { kind: 'obsolete'; reason: string }
  | { kind: 'held'; hold: Hold; intervals: Interval[] };

/** The result of the data-loss check. */
export type Verdict = { kind: 'safe'; clearance: Clearance } | Refusal;

export function getLastAttempt(run: Run): Attempt {
  const attempt = run.attempts.at(-1);
  if (!attempt) throw new Error(`Run ${run.id} has no attempt.`);
  return attempt;
}
