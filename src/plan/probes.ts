import { compareKeys, isReady, isReplacement, mayHaveRows, type SourceFile } from '../model/file.ts';
import { describeIntervals } from '../model/interval.ts';
import { getWrittenTable, listFileIds } from '../model/run.ts';
import { getBucket } from '../model/time.ts';
import { formatCount, groupBy, type NonEmpty } from '../model/util.ts';
import type { Spec } from '../spec/spec.ts';
import { describeFile, MIN_COALESCED_PARTITIONS, splitIntoBlocks } from './blocks.ts';
import { listCountedColumns } from './edit-checks.ts';
import { buildInput, buildInputs } from './inputs.ts';
import type { PlanBuilder } from './plan-builder.ts';

const MAX_UNDATED_PROBES = 16;
const MIN_COALESCED_FILES = 4;

/** A correction rebuilds all hours of the files that were probed together, so directories without a time are kept apart. */
function splitUndatedFiles(files: NonEmpty<SourceFile>): NonEmpty<SourceFile>[] {
  if (files[0].directory === undefined) return [files];
  const sorted = files.toSorted(compareKeys);
  const units = groupBy(sorted, ({ id, directory }) => (files.length < MIN_COALESCED_FILES ? id : directory));
  const batches = Map.groupBy(units, (_, index) =>
    Math.floor((index * MAX_UNDATED_PROBES) / Math.max(units.length, MAX_UNDATED_PROBES)),
  );
  return [...batches.values()].map((batch) => batch.flat() as NonEmpty<SourceFile>);
}

/** A file is not loaded until all hours of its probe are, and each of a stream's hours has its own time for that. */
function getProbePeriod({ stream }: Spec, file: SourceFile): number {
  const { start } = file.sourcePartition;
  return stream || (isReady(file) && file.rowTimes?.probe) ? start : getBucket(start, 'day').start;
}

/** A source partition has a probe of its own, unless many are replaced at once. */
function splitReplacements(builder: PlanBuilder, files: SourceFile[]): NonEmpty<SourceFile>[] {
  const { spec, limits } = builder.view;
  const groups = splitIntoBlocks(builder, files, describeFile).flatMap((block) => {
    const partitions = groupBy(block, ({ sourcePartition }) => sourcePartition.start);
    const isRepeated = block.some((file) => isReady(file) && file.rowTimes?.probe);
    return partitions.length < MIN_COALESCED_PARTITIONS || isRepeated || spec.stream ? partitions : [block];
  });
  // A probe that names each row's file is as exact for any number of source partitions.
  const namesFiles = (group: SourceFile[]): boolean =>
    limits.hasSystemFields === true && spansPartitions(group) && group.every((file) => !file.inspection?.stagedCopy);
  return groupBy(groups.entries(), ([index, group]) =>
    namesFiles(group) ? builder.getFilePriority(group[0]) : index,
  ).map((entries) => entries.flatMap(([, group]) => group) as NonEmpty<SourceFile>);
}

function spansPartitions(files: SourceFile[]): boolean {
  return files.some(({ sourcePartition }) => sourcePartition.start !== files[0]?.sourcePartition.start);
}

/** Plans the tasks that only read files: probes, and the storing of rejected rows. */
export function planProbes(builder: PlanBuilder): void {
  const { view, lockedFileIds } = builder;
  const reading = { lockedIntervals: [], layout: view.spec.freshLayout };
  // A probe's result is compared with the rejects that the Broker serves.
  const rejectingIds = new Set(view.runs.filter(({ kind }) => kind === 'rejects').flatMap(listFileIds));
  const unlocked = [...builder.filesToProbe].filter(({ id }) => !lockedFileIds.has(id) && !rejectingIds.has(id));
  const expected = [...builder.filterInspected(unlocked)];

  const countedColumns = expected.length > 0 ? listCountedColumns(view.spec, view.table) : [];
  const groups = groupBy(expected, (file) => [
    file.diagnosis?.batch,
    // The nulls of a new file say nothing about what an edit does to stored rows.
    countedColumns.length > 0 && mayHaveRows(file),

    // What a probe finds holds for all its files together, so some questions need a probe of their own.
    file.rejects ? file.id : isReplacement(file) ? 'replacement' : getProbePeriod(view.spec, file),
  ]).flatMap((group) => (isReplacement(group[0]) ? splitReplacements(builder, group) : [group]));
  for (const group of groups.flatMap(splitUndatedFiles)) {
    // One probe that tells the files apart replaces a bisection.
    const isSearch = group[0].diagnosis?.failureCount !== undefined || group[0].diagnosis?.batch !== undefined;
    if (isSearch && !view.limits.hasSystemFields && builder.requestCopies(group)) continue;
    const readsPaths = isSearch || (isReplacement(group[0]) && spansPartitions(group));
    for (const input of buildInputs(view.spec, group, view.limits, readsPaths)) {
      const ids = new Set(input.files.map((file) => file.id));
      const files = group.filter((file) => ids.has(file.id));
      const purpose = group[0].diagnosis?.batch ? 'to find the bad rows among' : 'to learn the hours of';
      const reason = `${purpose} ${formatCount(files.length, 'file')} in ${describeIntervals([input.sourceInterval])}`;
      builder.proposeRun({
        ...reading,
        kind: 'probe',
        reason,
        inputs: [countedColumns.length > 0 ? { ...input, countedColumns } : input],
        deliveries: builder.listOpenDeliveries(files),
      });
    }
  }

  // The rejects table has no locks of its own, so its runs go one at a time.
  if (view.runs.some((run) => getWrittenTable(run) !== run.datasource)) return;
  const file = view.files.find(
    (candidate) =>
      candidate.rejects?.stored === false && !candidate.deletion && !candidate.hold && !lockedFileIds.has(candidate.id),
  );
  if (!file || builder.filesToProbe.has(file) || !builder.requireInspection([file])) return;
  const reason = `${formatCount(file.rejects?.rows ?? 0, 'bad row')} in ${file.key}`;
  builder.proposeRun({
    ...reading,
    kind: 'rejects',
    reason,
    inputs: [buildInput(view.spec, [file])],
    deliveries: builder.listOpenDeliveries([file]),
  });
}
