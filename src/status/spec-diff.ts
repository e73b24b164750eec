// What an edit of a spec would do to a table that was written under the earlier one, by the controller's own rules.
import { isEquivalent, renameLayout, renameVersion } from '../model/spec-version.ts';
import { isEqual, unique } from '../model/util.ts';
import { findRenameConflict, listNewAccessColumns, listTenantEffects } from '../plan/column-changes.ts';
import { describeEdit, listCertainLosses, listGranularityLosses } from '../plan/edit-checks.ts';
import { describeTypeChange, listDestructiveChanges } from '../plan/spec-change.ts';
import { getPathEdit } from '../sources/path-edit.ts';
import { buildTenantView } from '../spec/access.ts';
import type { Spec } from '../spec/spec.ts';
import { getCurrentVersion, listCurrentVersions } from '../spec/version.ts';

export interface TableDiff {
  datasource: string;
  change: 'added' | 'removed' | 'edited';
  /** Keys whose values differ. */
  changes: { key: string; old?: unknown; new?: unknown }[];
  /** Why stored chunks differ from the new spec until they are rebuilt. */
  needsRebuild: string[];
  /** What would destroy or hide stored data. The controller waits for `confirm`, or refuses the edit. */
  destroys: string[];
  notes: string[];
}

/** Only the tables that differ. */
export function diffSpecs(oldSpecs: Spec[], newSpecs: Spec[]): TableDiff[] {
  const [earlier, current] = [oldSpecs, newSpecs].map((specs) => new Map(specs.map((spec) => [spec.datasource, spec])));
  const names = unique([...oldSpecs, ...newSpecs].map(({ datasource }) => datasource)).sort();
  return names.flatMap((datasource): TableDiff[] => {
    const [before, after] = [earlier?.get(datasource), current?.get(datasource)];
    const empty = { datasource, changes: [], needsRebuild: [], destroys: [], notes: [] };
    if (!before) return [{ ...empty, change: 'added' }];
    if (!after) return [{ ...empty, change: 'removed', notes: ['Its rows stay in Druid, and no longer load or age.'] }];
    const diff: TableDiff = {
      datasource,
      change: 'edited',
      changes: listChangedKeys(before.writtenKeys, after.writtenKeys, []),
      needsRebuild: listRebuildReasons(before, after),
      destroys: listLosses(before, after),
      notes: listNotes(before, after),
    };
    return diff.changes.length + diff.needsRebuild.length + diff.destroys.length + diff.notes.length > 0 ? [diff] : [];
  });
}

function listChangedKeys(before: unknown, after: unknown, path: string[]): TableDiff['changes'] {
  const isContainer = (value: unknown): value is Record<string, unknown> =>
    typeof value === 'object' && value !== null && (!Array.isArray(value) || typeof value[0] === 'object');
  if (isContainer(before) && isContainer(after))
    return unique([before, after].flatMap(Object.keys)).flatMap((key) =>
      listChangedKeys(before[key], after[key], [...path, key]),
    );
  return isEqual(before ?? null, after ?? null)
    ? []
    : [{ key: path.join('.'), old: before ?? undefined, new: after ?? undefined }];
}

function listRebuildReasons(before: Spec, after: Spec): string[] {
  if ('sql' in before.definition && 'sql' in after.definition && before.definition.sql !== after.definition.sql)
    return ['Stored hours keep the result of the earlier sql until an input changes.'];
  const reasons = listCurrentVersions(before).flatMap((stored) => {
    const current = getCurrentVersion(after, stored.sourceName);
    if (!current || isEquivalent(renameVersion(stored, after.renames), current)) return [];
    const { added, changed, removed } = describeEdit(after, stored);
    const specific = [
      added.length > 0 && `Stored rows have null in ${added.join(', ')}.`,
      changed.length > 0 &&
        `Stored rows have ${changed.join(', ')} as the earlier spec read it. A correction that would give nulls there waits for confirm.`,
      removed.length > 0 && `Stored rows still have ${removed.join(', ')}.`,
    ].filter((reason) => reason !== false);
    const getSource = ({ sources }: Spec): Spec =>
      sources.find(({ sourceName }) => sourceName === stored.sourceName) ?? after;
    const settings = (['time', 'filter', 'granularity', 'textFormat', 'latest'] as const).filter(
      (key) => !isEqual(getSource(before)[key], getSource(after)[key]),
    );
    const names = settings.map((key) => (key === 'textFormat' ? 'way of reading numbers and nulls' : key));
    return [...specific, ...(names.length > 0 ? [`Stored rows follow the earlier ${names.join(' and ')}.`] : [])];
  });
  return unique(reasons);
}

function listLosses(before: Spec, after: Spec): string[] {
  const versions = listCurrentVersions(before);
  const edits = versions.map((stored) => ({
    ...describeEdit(after, stored),
    isNewFilter: stored.filter !== getCurrentVersion(after, stored.sourceName)?.filter,
  }));
  const onRebuild = [
    ...listCertainLosses(
      unique(edits.flatMap(({ removed }) => removed)),
      edits.some((edit) => edit.hasLatestChanged),
    ),
    ...listGranularityLosses(before.granularity, after.granularity),
    ...(edits.some((edit) => edit.hasFilterChanged && edit.isNewFilter)
      ? [{ description: 'the new filter may remove stored rows' }]
      : []),
  ];
  const tiers = before.lifecyclePolicy.tiers.map((tier) => renameLayout(tier, after.renames));
  const [earlierView, view] = [before, after].map(buildTenantView);
  const isNewColumn = (name: string): boolean => edits.some(({ added }) => added.includes(name));
  return [
    describeTypeChange(before.definition.type, after.definition.type) ?? [],
    listDestructiveChanges({ ...before.lifecyclePolicy, tiers }, after.lifecyclePolicy).map(
      (change) => `From now on, ${change}.`,
    ),
    onRebuild.map(({ description }) => `When a stored chunk is rebuilt, ${description}.`),
    findRenameConflict(after, versions)?.message ?? [],
    earlierView && view
      ? listTenantEffects(earlierView, view, listNewAccessColumns(earlierView, view).filter(isNewColumn))
      : [],
  ].flat();
}

function listNotes(before: Spec, after: Spec): string[] {
  const [oldPaths, newPaths] = [before, after].map((spec) => getPathEdit(spec, undefined).planHash);
  const renames = after.renames.filter(({ from }) =>
    listCurrentVersions(before).some(({ columns }) => columns.some(({ name }) => name === from)),
  );
  return [
    ...(oldPaths === newPaths
      ? []
      : ['Where source.path changed, new files that may be copies of loaded ones wait for confirm.']),
    ...(after.startAt > before.startAt
      ? ['Stored rows before the new startAt stay, and their files are no longer followed.']
      : []),
    ...(after.startAt < before.startAt ? ['The files from the new startAt on are loaded.'] : []),
    ...renames.map(({ from, to }) => `Stored chunks are rewritten to rename ${from} to ${to}.`),
    ...unique(listCurrentVersions(before).flatMap((stored) => describeEdit(after, stored).renameHints)),
  ];
}
