import type { Condition } from '../model/erasure.ts';
import type { Interval } from '../model/interval.ts';
import type { Layout } from '../model/layout.ts';
import {
  getStatement,
  getWrittenTable,
  isReindex,
  stagesInputs,
  type Engine,
  type Input,
  type Proposal,
  type Run,
  type StoredSchema,
  type VerifyWork,
} from '../model/run.ts';
import { splitStatement, type Statement } from '../model/statement.ts';
import type { Spec } from '../spec/spec.ts';
import { buildStoredSchema } from './stored.ts';

export type Work = Proposal & Partial<Pick<Run, 'tempDatasource' | 'tuning'>>;

/** What one task of a run does, whatever the engine. */
export type Step =
  /** A rebuild with several inputs stages each in its temporary datasource, since one statement reads only one. */
  | { action: 'load' | 'stage' | 'probe' | 'rejects'; input: Input; otherInputs?: Input[] }
  /** `swap` moves the staged rows into the table, in one REPLACE. */
  | { action: 'rewrite' | 'swap'; schema: StoredSchema }
  /** A statement with several parts stages each, like the inputs of a rebuild. */
  | { action: 'derive' | 'stage'; statement: Statement }
  | { action: 'kill'; versions?: string[]; interval?: Interval }
  | VerificationStep;

/** Reads `input`, `statement`, or else the staged versions of records. */
export interface VerificationStep {
  action: 'digest' | 'count-ties';
  input?: Input;
  statement?: Statement;
}

export interface Job {
  taskId: string;
  engine: Engine;
  slots: number;
  at: number;
  work: Work;
  step: Step;
  /** The rows that it leaves out. */
  erased?: Condition[];
}

const REJECTS_SCHEMA: StoredSchema = {
  columns: ['file', 'etag', 'reason', 'content'].map((name) => ({ name, type: 'STRING', multiValue: false })),
  rollup: false,
};

export function getNextStep(work: Work, spec: Spec): Step {
  if (isReindex(work))
    return { action: 'rewrite', schema: work.baseline?.schema ?? buildStoredSchema(spec, work.layout) };
  if (work.kind === 'verify') return getVerificationStep(work, spec);
  if (work.kind === 'erase-rejects') return { action: 'rewrite', schema: REJECTS_SCHEMA };
  if (work.kind === 'kill' || work.kind === 'purge')
    return { action: 'kill', versions: work.killVersions, interval: work.killInterval };
  const statement = getStatement(work);
  const parts = statement ? splitStatement(statement) : [];
  if (statement && parts.length < 2) return { action: 'derive', statement };
  const part = parts[work.tempDatasource?.stagedInputCount ?? 0];
  if (part) return { action: 'stage', statement: part };
  const input = work.inputs[stagesInputs(work) ? (work.tempDatasource?.stagedInputCount ?? 0) : 0];
  if (!input) return { action: 'swap', schema: buildStoredSchema(spec, work.layout) };
  if (work.kind === 'probe' || work.kind === 'rejects') return { action: work.kind, input };
  return stagesInputs(work) ? { action: 'stage', input } : { action: 'load', input, otherInputs: work.inputs.slice(1) };
}

export function usesTempDatasource({ action }: Step, engine: Engine): boolean {
  return action === 'stage' || (isQuery(action) && engine === 'native');
}

/** MSQ gives the result of these in its report. A native task writes it to a temporary datasource. */
function isQuery(action: Step['action']): boolean {
  return action === 'probe' || action === 'digest' || action === 'count-ties';
}

/** The datasource that a job writes. A query on MSQ writes none. */
export function getTargetDatasource({ work, step, engine }: Pick<Job, 'work' | 'step' | 'engine'>): string | undefined {
  if (usesTempDatasource(step, engine)) return work.tempDatasource?.name ?? getTempDatasourceName('');
  if (isQuery(step.action)) return undefined;
  return getWrittenTable(work);
}

/** A REPLACE into empty chunks would be quicker than an append, but could delete another writer's rows. */
export function isReplace({ work, step }: Pick<Job, 'work' | 'step'>): boolean {
  return 'schema' in step || step.action === 'derive' || (step.action === 'load' && work.kind === 'rebuild');
}

export function getTempDatasourceName(suffix: string): string {
  return `sluice_scratch_${suffix}`;
}

/**
 * Overrides a cluster's default. Under concurrent locks another writer's append survives a REPLACE, and a compaction
 * copies Sluice's appends to new segment ids, so segments would no longer show what a task published.
 */
export const LOCK_CONTEXT = { useConcurrentLocks: false };

const MSQ_PREFIX = 'query-';

export function getTaskId(name: string, engine: Engine): string {
  return engine === 'msq' ? MSQ_PREFIX + name : name;
}

export function getQueryId(taskId: string): string {
  return taskId.slice(MSQ_PREFIX.length);
}

/** For each input a digest, or with `latest` one digest of all inputs, then a count of ties if that differs. */
function getVerificationStep(work: VerifyWork, spec: Spec): Step {
  const { inputs, statement, completedTaskIds } = work;
  const input = inputs[completedTaskIds.length];
  if (statement) return { action: 'digest', statement: splitStatement(statement)[completedTaskIds.length] };
  if (!spec.latest) return { action: 'digest', input };
  const stagedCount = inputs.length > 1 ? inputs.length : 0;
  if (input && stagedCount > 0) return { action: 'stage', input };
  return {
    action: completedTaskIds.length > stagedCount ? 'count-ties' : 'digest',
    input: stagedCount > 0 ? undefined : inputs[0],
  };
}

/** Only a tier coarsens times. Another writer's rows may be finer than the layout that the ledger assumes for them. */
export function getWrittenLayout({ kind, layout }: Work): Layout {
  return ['compact', 'rename', 'split', 'erase'].includes(kind) ? { ...layout, granularity: 'none' } : layout;
}
