// The edits of a spec's columns that would hide or mix stored values at once.
import type { Hold } from '../model/hold.ts';
import {
  applyRenames,
  hasColumn,
  listEarlierNames,
  listLikelyRenames,
  type SpecVersion,
} from '../model/spec-version.ts';
import type { TenantView } from '../model/table.ts';
import type { Spec } from '../spec/spec.ts';

export function findRenameConflict({ renames }: Spec, specVersions: SpecVersion[]): Hold | undefined {
  for (const { to } of renames) {
    for (const version of specVersions) {
      const [first, second] = [to, ...listEarlierNames(to, renames)].filter((name) => hasColumn(version, name));
      if (second)
        return {
          code: 'rename_conflict',
          message: `Some chunks have both ${first} and ${second}, so renamedFrom would merge two columns.`,
        };
    }
  }
  return undefined;
}

/** The columns that `access.tenant` or `access.groups` newly names. */
export function listNewAccessColumns(earlier: TenantView, view: TenantView): string[] {
  return (['tenant', 'groups'] as const).flatMap((key) => {
    const [from, to] = [earlier[key], view[key]];
    return to === undefined || (from && applyRenames(from, view.renames) === to) ? [] : to;
  });
}

/** `lacking` are the new access columns that some stored chunks do not have. */
export function listTenantEffects(earlier: TenantView, view: TenantView, lacking: string[]): string[] {
  const rename = (name: string): string => applyRenames(name, view.renames);
  const effects: string[] = [];
  for (const key of ['tenant', 'groups'] as const) {
    const [from, to] = [earlier[key], view[key]];
    if (to === undefined || !lacking.includes(to)) continue;
    const hint =
      from && !view.columns.some(({ name }) => name === from)
        ? ` If ${from} was renamed, give ${to} renamedFrom: ${from}`
        : '';
    effects.push(`Tenants would get no rows from the chunks that lack access.${key} ${to}.${hint && `${hint}.`}`);
  }
  const shown = earlier.columns.flatMap((column) =>
    earlier.hidden.includes(column.name) ? [] : { ...column, name: rename(column.name) },
  );
  const added = view.columns.filter(({ name }) => !earlier.hidden.includes(name));
  for (const { from, to } of listLikelyRenames(shown, added).filter(
    ({ to }) => to !== view.tenant && to !== view.groups,
  ))
    effects.push(
      `Tenants would lose ${from}, and find ${to} null in older rows. If it was renamed, give ${to} renamedFrom: ${from}.`,
    );
  return effects;
}
