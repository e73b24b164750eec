// Records the versions of a spec, and holds the edits that would hide or mix stored values at once.
import { listStoredSpecHashes } from '../model/chunk.ts';
import { computeHash } from '../model/hash.ts';
import type { Hold } from '../model/hold.ts';
import { ALL_TIME } from '../model/interval.ts';
import { hasColumn, listEarlierNames } from '../model/spec-version.ts';
import { addNotice, isPlanAccepted, removeNotices, type TenantView } from '../model/table.ts';
import { isEqual } from '../model/util.ts';
import { findRenameConflict, listNewAccessColumns, listTenantEffects } from '../plan/column-changes.ts';
import { describeEdit } from '../plan/edit-checks.ts';
import type { Context } from '../runs/context.ts';
import { hasUnknownColumns } from '../runs/renames.ts';
import { buildTenantView } from '../spec/access.ts';
import { listCurrentVersions } from '../spec/version.ts';

/** Keeps the versions that the spec, a chunk or an open run has. */
export async function recordSpecVersions({ ledger, spec, table, clock }: Context): Promise<void> {
  const current = listCurrentVersions(spec);
  const earlier = (table.specVersions ?? []).filter(({ hash }) => !current.some((version) => version.hash === hash));
  const chunks = earlier.length > 0 ? await ledger.listChunks(spec.datasource, [ALL_TIME]) : [];
  const runs = earlier.length > 0 ? await ledger.listOpen('runs', spec.datasource) : [];
  const used = new Set(
    [...chunks.flatMap(listStoredSpecHashes), ...runs.map(({ specHash }) => specHash)].flatMap((hashes) =>
      hashes.split(' '),
    ),
  );
  const kept = earlier.filter(({ hash }) => used.has(hash));
  table.specVersions = [...kept, ...current];
  removeNotices(table, RENAME_NOTICE);
  for (const hint of kept.flatMap((version) => describeEdit(spec, version).renameHints))
    addNotice(table, clock.now(), `${RENAME_NOTICE} ${hint}`);
}

const RENAME_NOTICE = 'Older chunks have a column that the spec no longer names.';

/** Without a hold, the spec's `access` becomes what tenants are shown. */
export async function syncColumns(ctx: Context): Promise<Hold | undefined> {
  const { spec, table } = ctx;
  const view = buildTenantView(spec);
  const hold = findRenameConflict(spec, table.specVersions ?? []) ?? (view && (await findTenantHold(ctx, view)));
  if (!hold) table.tenantView = view ?? table.tenantView;
  return hold;
}

async function findTenantHold(ctx: Context, view: TenantView): Promise<Hold | undefined> {
  const { ledger, spec, table } = ctx;
  const earlier = table.tenantView;
  if (!earlier || isEqual(earlier, view)) return undefined;
  const lacking: string[] = [];
  for (const name of listNewAccessColumns(earlier, view)) if (!(await isInAllChunks(ctx, name))) lacking.push(name);
  const effects = listTenantEffects(earlier, view, lacking);
  const planHash = computeHash([spec.datasource, effects]);
  if (effects.length === 0 || isPlanAccepted(table, planHash)) return undefined;
  if ((await ledger.listChunkTags(spec.datasource)).length === 0 && !table.unmanagedHistory) return undefined;
  return {
    code: 'spec_change',
    message: `An edit waits for confirmation, and nothing loads meanwhile. ${effects.join(' ')}`,
    planHash,
  };
}

async function isInAllChunks({ ledger, spec, table }: Context, name: string): Promise<boolean> {
  const names = [name, ...listEarlierNames(name, spec.renames)];
  if (table.unmanagedHistory || !table.specVersions?.every((version) => names.some((one) => hasColumn(version, one))))
    return false;
  return !(await ledger.listChunks(spec.datasource, [ALL_TIME])).some(
    (chunk) => chunk.segments.length > 0 && hasUnknownColumns(table, chunk),
  );
}
