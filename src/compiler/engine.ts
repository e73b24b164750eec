import { getStatement } from '../model/run.ts';
import type { Requirement } from '../plan/admission.ts';
import { getSourceSpec, type Spec } from '../spec/spec.ts';
import { buildProjection } from './compile.ts';
import { getNextStep, type Work } from './job.ts';
import { findMsqOnlyColumn } from './native.ts';
import { findMsqOnlyExpression, findMsqOnlyFeature } from './rows.ts';
import { needsNative } from './stored.ts';

/** The only engine that can do a run's next step, where there is only one. */
export function getRequiredEngine(work: Work, spec: Spec): Requirement | undefined {
  const step = getNextStep(work, spec);
  const picksVersions =
    work.kind === 'verify' ||
    step.action === 'load' ||
    (step.action === 'swap' && work.tempDatasource?.segmentCount !== 0);
  if ((getStatement(work) && step.action !== 'swap') || (spec.latest && picksVersions))
    return { engine: 'msq', feature: findMsqOnlyFeature(spec) ?? '' };
  // MSQ could read staged rows only once the Broker serves them.
  if (step.action === 'kill' || step.action === 'swap') return { engine: 'native' };
  if ('schema' in step) return needsNative(step.schema) ? { engine: 'native' } : undefined;

  if (!('input' in step) || !step.input) return undefined;
  const { input } = step;
  const { fields, asLines } = input.fileSchema;
  const kinds = Object.values(fields).map(({ kind }) => kind);
  // A probe only judges rows, so a decimal's lost fraction matters there only where it decides about the load too.
  const load = kinds.includes('bigDecimal')
    ? buildProjection({ step: { action: step.action === 'digest' ? 'digest' : 'load', input }, work, at: 0 }, spec)
    : undefined;
  const inputs = [input, ...(('otherInputs' in step && step.otherInputs) || [])];
  const reason =
    inputs.map(({ source }) => findMsqOnlyExpression(getSourceSpec(spec, source))).find(Boolean) ??
    (load && findMsqOnlyColumn(load));
  if (reason) return { engine: 'msq', feature: reason };
  // Druid 27's SQL cannot take a list out of parsed JSON.
  return asLines && kinds.includes('list') ? { engine: 'native' } : undefined;
}
