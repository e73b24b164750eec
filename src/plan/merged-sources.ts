// Appends to the same chunks run in turn. Those of several sources can be one task over the files' staged copies.
import type { SourceFile } from '../model/file.ts';
import type { AppendWork, Input } from '../model/run.ts';
import { formatCount, getMin, groupBy, sum, unique, type NonEmpty } from '../model/util.ts';
import { getSourceSpec, type Spec } from '../spec/spec.ts';
import { MIN_COPIED_FILES, type PlanBuilder } from './plan-builder.ts';

/** Keeps the statement's keys within a task's payload. */
const MAX_FILES = 200;
const SCALAR_TYPES = ['string', 'long', 'double', 'float', 'boolean'];

/** Replaces the proposed appends that can share a task by one, or asks for the copies that this needs. */
export function mergeSourceAppends(builder: PlanBuilder): void {
  const { plan, view } = builder;
  if (!view.hasStaging || !isMergeable(view.spec)) return;
  const filesById = new Map(view.files.map((file) => [file.id, file]));
  const listFiles = ({ inputs }: AppendWork): SourceFile[] =>
    inputs.flatMap(({ files }) => files.flatMap(({ id }) => filesById.get(id) ?? []));
  // A file that has made a task fail is examined apart.
  const candidates = plan.proposals
    .filter((work) => work.kind === 'append')
    .filter((work) => !work.isPartial && listFiles(work).every(({ diagnosis }) => !diagnosis));
  for (const group of groupBy(candidates, (work) => [work.priorityClass, work.layout, work.writeIntervals])) {
    const files = group.flatMap(listFiles);
    if (countSources(group) < 2 || files.length > Math.min(MAX_FILES, view.limits.maxFiles)) continue;
    const copied = groupBy(group.filter(isStaged), ({ inputs }) => inputs[0]?.source).map(([first]) => first);
    const awaitsCopies = countSources(group) >= MIN_COPIED_FILES && builder.requestCopies(files, 1);
    if (!awaitsCopies && copied.length < 2) continue;
    const replaced = new Set<unknown>(awaitsCopies ? group : copied);
    plan.proposals = plan.proposals.filter((work) => !replaced.has(work));
    if (!awaitsCopies) plan.proposals.push(mergeAppends(view.spec, copied as NonEmpty<AppendWork>));
  }
}

function isMergeable({ sources, dimensions, joins }: Spec): boolean {
  const hasScalars = dimensions.every(({ type }) => SCALAR_TYPES.includes(type));
  return sources.length > 1 && hasScalars && Object.keys(joins).length === 0;
}

function countSources(appends: AppendWork[]): number {
  return unique(appends.map(({ inputs }) => inputs[0]?.source)).length;
}

function isStaged({ inputs }: AppendWork): boolean {
  return inputs.every(({ fileSchema: { staged } }) => staged?.format === 'tsv' && staged.hasFilePath);
}

function mergeAppends(spec: Spec, appends: NonEmpty<AppendWork>): AppendWork {
  const inputs = appends
    .flatMap((work) => work.inputs)
    .map((input): Input => {
      const { time, filter } = getSourceSpec(spec, input.source).hashes;
      return { ...input, readConfigHash: { time, filter } };
    });
  return {
    ...appends[0],
    reason: `${appends[0].reason}, and those of ${formatCount(appends.length - 1, 'other source')}`,
    inputs,
    deliveries: unique(appends.flatMap(({ deliveries }) => deliveries)),
    bytes: sum(appends.map(({ bytes }) => bytes)),
    since: getMin(appends.map(({ since }) => since)),
  };
}
