// The ledger's side of `renamedFrom`. Any reindex applies the renames to the chunks that it rewrites.
import { isSketch } from '../compiler/stored.ts';
import { Changes } from '../ledger/changes.ts';
import type { ChunkRecord } from '../model/chunk.ts';
import { computeHash } from '../model/hash.ts';
import { ALL_TIME } from '../model/interval.ts';
import { evaluateLoadRules } from '../model/load-rules.ts';
import { hasForeignRows } from '../model/origin.ts';
import { isReindex, isWriting, type Run, type StoredSchema } from '../model/run.ts';
import {
  applyRenames,
  hasColumn,
  isEquivalent,
  renameLayout,
  renameVersion,
  type Rename,
} from '../model/spec-version.ts';
import { listChunkVersions, type TableRecord } from '../model/table.ts';
import { isEqual, unique } from '../model/util.ts';
import { isCurrentHash, type Spec } from '../spec/spec.ts';
import { getCurrentVersion } from '../spec/version.ts';
import type { Context } from './context.ts';
import { getVerifiedTime } from './verified-time.ts';

function hashRenames({ renames }: Spec): string | undefined {
  return renames.length > 0 ? computeHash(renames) : undefined;
}

/** Whether each chunk's `isRenamePending` is as the spec calls for. */
export function areRenamesMarked(table: TableRecord | undefined, spec: Spec): boolean {
  return table?.renamesHash === hashRenames(spec);
}

/** Whether only Druid can tell which columns a chunk has. */
export function hasUnknownColumns(table: TableRecord | undefined, chunk: ChunkRecord): boolean {
  return hasForeignRows(chunk) || listChunkVersions(table, chunk).includes(undefined);
}

/** After an edit of `renamedFrom`, marks the chunks that may have an earlier name. */
export async function markRenamedChunks(ctx: Context): Promise<void> {
  const { ledger, spec, table } = ctx;
  const { datasource, renames } = spec;
  if (areRenamesMarked(table, spec)) return;
  // A task from before the edit may still write an earlier name.
  const isFromBefore = (run: Run): boolean =>
    isReindex(run) ? !isEqual(run.baseline?.renames ?? [], renames) : !isCurrentHash(spec, run.specHash);
  if ((await ledger.listOpen('runs', datasource)).some((run) => isWriting(run) && isFromBefore(run))) return;
  const rules = await ctx.getLoadRules();
  const changes = new Changes();
  for (const chunk of await ledger.listChunks(datasource, [ALL_TIME])) {
    const mayHaveEarlierName = renames.some(
      ({ from }) =>
        hasUnknownColumns(table, chunk) ||
        listChunkVersions(table, chunk).some((version) => version && hasColumn(version, from)),
    );
    // A rewrite is checked through the Broker, and others' chunks get none before `adopt`.
    const canBeRewritten =
      chunk.segments.length > 0 &&
      chunk.origin?.kind !== 'foreign' &&
      evaluateLoadRules(rules, chunk, getVerifiedTime(ctx)) === 'loaded';
    const marked: ChunkRecord = {
      ...chunk,
      layout: renameLayout(chunk.layout, renames),
      coarsestLayout: chunk.coarsestLayout && renameLayout(chunk.coarsestLayout, renames),
      hold: chunk.hold?.code === 'rename_conflict' ? undefined : chunk.hold,
      isRenamePending: (mayHaveEarlierName && canBeRewritten) || undefined,
    };
    if (!isEqual(marked, chunk)) changes.put('chunks', marked);
  }
  table.renamesHash = hashRenames(spec);
  await ctx.commit(changes);
}

/** A chunk whose segments have none of the earlier names. Adds the versions that this gives it to `table`. */
export function recordRenames({ table, spec }: Context, chunk: ChunkRecord, renames: Rename[]): ChunkRecord {
  const renameHash = (hash: string): string => {
    const versions = table.specVersions ?? [];
    const stored = versions.find((version) => version.hash === hash);
    const renamed = stored && renameVersion(stored, renames);
    if (!renamed || renamed === stored) return hash;
    const current = getCurrentVersion(spec, renamed.sourceName);
    if (current && isEquivalent(renamed, current)) return current.hash;
    if (!versions.some((version) => version.hash === renamed.hash)) table.specVersions = [...versions, renamed];
    return renamed.hash;
  };
  const specHashes = unique(chunk.specHashes.flatMap((hashes) => hashes.split(' ')).map(renameHash));
  return { ...chunk, specHashes, isRenamePending: undefined };
}

/** Why a segment that has a column under two of its names cannot be merged. */
export function findRenameConflict(
  { spec, table }: Context,
  schemas: StoredSchema[],
  chunks: ChunkRecord[],
): string | undefined {
  // No known version of the spec has both names, so its rows have a value under only one.
  const isKnown = !chunks.some((chunk) => hasUnknownColumns(table, chunk));
  for (const { columns } of spec.renames.length > 0 ? schemas : []) {
    for (const [first, second] of Map.groupBy(columns, ({ name }) => applyRenames(name, spec.renames)).values())
      if (first && second && (!isKnown || isSketch(first)))
        return `One of its segments has both ${first.name} and ${second.name}.`;
  }
  return undefined;
}
