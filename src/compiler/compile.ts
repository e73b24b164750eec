import type { Task } from '../druid/druid.ts';
import { getBoundingInterval } from '../model/interval.ts';
import { getWrittenTable } from '../model/run.ts';
import type { Spec } from '../spec/spec.ts';
import { buildUnerasedCondition } from './erased-rows.ts';
import { getWrittenLayout, type Job } from './job.ts';
import { projectSources } from './merged-sources.ts';
import { buildMsqPayload } from './msq.ts';
import { buildKillPayload, buildNativePayload } from './native.ts';
import {
  buildInputLogic,
  projectLoad,
  projectNewestVersions,
  projectProbe,
  projectReindex,
  projectRejects,
  projectStatement,
  projectVersions,
  type Projection,
} from './projection.ts';
import { projectVerification } from './verification.ts';

export type Compiler = (job: Job, spec: Spec) => Task;

/** A job as the request that Druid takes. Pure. */
export function compileTask(job: Job, spec: Spec): Task {
  const { engine, taskId, work, step } = job;
  const projection = buildProjection(job, spec);
  if (!projection)
    return {
      engine,
      payload: buildKillPayload(
        taskId,
        getWrittenTable(work),
        ('interval' in step && step.interval) || getBoundingInterval(work.lockedIntervals),
        'versions' in step ? step.versions : undefined,
      ),
    };
  return { engine, payload: (engine === 'msq' ? buildMsqPayload : buildNativePayload)(job, projection, spec) };
}

export function buildProjection(
  { step, work: proposal, at, erased }: Pick<Job, 'step' | 'work' | 'at' | 'erased'>,
  spec: Spec,
): Projection | undefined {
  const work = { writeIntervals: proposal.lockedIntervals, isPartial: true, ...proposal, erased };
  if (step.action === 'kill') return undefined;
  if (step.action === 'digest' || step.action === 'count-ties')
    return proposal.kind === 'verify' ? projectVerification({ ...proposal, erased }, step, at, spec) : undefined;
  if ('statement' in step && step.statement) return projectStatement(spec, work, step.statement);
  if ('schema' in step) {
    const datasource = step.action === 'swap' ? (work.tempDatasource?.name ?? '') : getWrittenTable(work);
    if (step.action === 'swap' && spec.latest && work.tempDatasource?.segmentCount !== 0)
      return projectNewestVersions(spec, work, { datasource, intervals: work.lockedIntervals });
    const rows = projectReindex(spec, datasource, work.lockedIntervals, step.schema, getWrittenLayout(work));
    return step.action === 'rewrite' ? { ...rows, where: buildUnerasedCondition(erased) } : rows;
  }
  const { action } = step;
  const input = 'input' in step && step.input;
  if (!input) throw new Error(`The step ${action} has no input.`);
  if ('otherInputs' in step && step.otherInputs?.length)
    return projectSources(spec, [input, ...step.otherInputs], work, at);
  const { source, logic } = buildInputLogic(spec, input, at);
  if (action === 'probe') return projectProbe(source, input, logic, at);
  if (action === 'rejects') return projectRejects(source, input, logic, erased);
  if (!spec.latest) return projectLoad(source, input, logic, work);
  const versions = projectVersions(source, input, logic, work);
  return action === 'stage' ? versions : projectNewestVersions(spec, work, { select: versions });
}
