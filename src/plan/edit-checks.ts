// The data-loss rules for rebuilding a chunk that was written under an earlier spec. A requested rebuild passes them all.
import type { ChunkRecord } from '../model/chunk.ts';
import { getPublishedIntervals, isLoaded, isReplacement, type ProbeGaps, type SourceFile } from '../model/file.ts';
import { computeHash } from '../model/hash.ts';
import { hasOverlap } from '../model/interval.ts';
import { getLayoutKey } from '../model/layout.ts';
import {
  diffVersions,
  listLikelyRenames,
  renameVersion,
  type SpecVersion,
  type VersionDiff,
} from '../model/spec-version.ts';
import { isPlanAccepted, listChunkVersions, type TableRecord } from '../model/table.ts';
import { getCoarseness, type Granularity } from '../model/time.ts';
import { formatCount, groupBy, sum, unique } from '../model/util.ts';
import { getSourceSpec, isCurrentHash, type Spec } from '../spec/spec.ts';
import { getCurrentVersion } from '../spec/version.ts';
import type { PlanBuilder } from './plan-builder.ts';
import type { RebuildBlock } from './rebuild-checks.ts';

/** A probe has one aggregator for each. Further columns are taken to become null. */
const MAX_COUNTED_COLUMNS = 100;

export interface Loss {
  /** What a confirmation accepts, in any chunk. */
  id: string;
  description: string;
}

export interface SpecEdit extends VersionDiff {
  /** A sentence for each pair of columns that looks like a rename. */
  renameHints: string[];
}

/** How the spec differs from one of its earlier versions. */
export function describeEdit(spec: Spec, stored: SpecVersion): SpecEdit {
  const earlier = renameVersion(stored, spec.renames);
  const current = getCurrentVersion(spec, earlier.sourceName) ?? earlier;
  return {
    ...diffVersions(earlier, current),
    renameHints: listLikelyRenames(earlier.columns, current.columns).map(
      ({ from, to }) => `If ${from} was renamed, give ${to} renamedFrom: ${from}.`,
    ),
  };
}

/** The columns whose nulls each probe counts, because an edit has changed how they are read. */
export function listCountedColumns(spec: Spec, { specVersions = [] }: TableRecord): string[] {
  const earlier = specVersions.filter(({ hash }) => !isCurrentHash(spec, hash));
  return unique(earlier.flatMap((version) => describeEdit(spec, version).changed)).slice(0, MAX_COUNTED_COLUMNS);
}

export function checkGranularityEdit(
  { view: { spec, table }, targets }: PlanBuilder,
  chunk: ChunkRecord,
): RebuildBlock | undefined {
  const layout = targets.getRebuildLayout(chunk);
  const [from, to] = [chunk.layout.granularity, layout.granularity];
  const isFresh = getLayoutKey(layout) === getLayoutKey(spec.freshLayout);
  if (!isFresh || chunk.segments.length === 0 || chunk.pendingRebuild?.requested) return undefined;
  return holdUnlessAccepted(spec, table, listGranularityLosses(from, to));
}

export function listGranularityLosses(from: Granularity, to: Granularity): Loss[] {
  return getCoarseness(from) < getCoarseness(to)
    ? [{ id: to, description: `all its rows are coarsened to granularity ${to}` }]
    : [];
}

/** The losses that need no probe to be known. */
export function listCertainLosses(removedColumns: string[], hasLatestChanged: boolean): Loss[] {
  return [
    ...removedColumns.map((name) => ({
      id: `removed ${name}`,
      description: `the stored values of ${name} are removed`,
    })),
    ...(hasLatestChanged ? [{ id: 'latest', description: 'the new latest may remove stored rows' }] : []),
  ];
}

/** The rows of the files that have not changed must keep their values. Requests the probes that show this. */
export function checkColumnEdits(
  builder: PlanBuilder,
  chunk: ChunkRecord,
  files: SourceFile[],
): RebuildBlock | undefined {
  const { spec, table } = builder.view;
  const unchanged = files.filter(
    (file) =>
      file.diagnosis?.isReload ??
      (!isReplacement(file) &&
        (isLoaded(file) ||
          file.diagnosis?.mayBePublished === true ||
          hasOverlap(getPublishedIntervals(file), [chunk]))),
  );
  if (unchanged.length === 0 || chunk.segments.length === 0 || chunk.pendingRebuild?.requested) return undefined;
  const versions = listChunkVersions(table, chunk).filter((version) => !version || !isCurrentHash(spec, version.hash));
  const edits = versions.flatMap((version) => (version ? describeEdit(spec, version) : []));
  const listColumns = (key: 'removed' | 'changed'): string[] =>
    unique(edits.flatMap((edit) => edit[key])).filter((name) => !chunk.layout.droppedDimensions.includes(name));
  const changed = listColumns('changed');
  const hasFilterChanged = edits.some((edit) => edit.hasFilterChanged);

  const unprobed = changed.length > 0 || hasFilterChanged ? unchanged.filter((file) => !getGaps(spec, file)) : [];
  for (const file of unprobed) builder.filesToProbe.add(file);
  if (unprobed.length > 0) return { message: 'The rebuild waits for a probe of what an edit of the spec changes.' };
  const probes = groupBy(unchanged, ({ rowTimes }) => rowTimes?.probe?.runId).flatMap(
    ([file]) => getGaps(spec, file) ?? [],
  );
  const filteredCount = hasFilterChanged ? sum(probes.map((probe) => probe.filteredCount)) : 0;
  const losses = [
    ...listCertainLosses(
      listColumns('removed'),
      edits.some((edit) => edit.hasLatestChanged),
    ),
    ...changed.flatMap((name) => findNullLoss(name, probes) ?? []),
    filteredCount > 0 && { id: 'filter', description: `the filter removes stored rows (here up to ${filteredCount})` },
    versions.includes(undefined) && {
      id: 'unknown',
      description: 'its values may change, and the ledger does not have that earlier spec to tell',
    },
  ].filter((loss) => loss !== false);
  return holdUnlessAccepted(spec, table, losses, unique(edits.flatMap(({ renameHints }) => renameHints)));
}

function getGaps(spec: Spec, { rowTimes, source }: SourceFile): ProbeGaps | undefined {
  const gaps = rowTimes?.probe?.gaps;
  return gaps?.specHash === getSourceSpec(spec, source?.name).hashes.rows ? gaps : undefined;
}

function findNullLoss(name: string, probes: ProbeGaps[]): Loss | undefined {
  const nullCount = sum(probes.map(({ nullCounts }) => new Map(nullCounts).get(name) ?? Infinity));
  if (nullCount === 0) return undefined;
  const extent =
    nullCount === Infinity ? 'may become null' : `become null (here in up to ${formatCount(nullCount, 'row')})`;
  return { id: `null ${name}`, description: `stored values of ${name} ${extent}` };
}

function holdUnlessAccepted(
  spec: Spec,
  table: TableRecord,
  losses: Loss[],
  hints: string[] = [],
): RebuildBlock | undefined {
  if (losses.length === 0) return undefined;
  const planHash = computeHash([spec.datasource, spec.hashes.rows, losses.map(({ id }) => id).sort()]);
  const effects = losses.map(({ description }) => description).join('; ');
  const message = [
    `An edit waits for confirmation: whenever a chunk written before it is rebuilt, ${effects}.`,
    ...hints,
  ].join(' ');
  return isPlanAccepted(table, planHash) ? undefined : { hold: 'spec_change', message, planHash };
}
