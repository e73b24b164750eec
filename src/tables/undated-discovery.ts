// Lists the sources whose path has no time: whole while they are small, and otherwise only where something may be new.
import pLimit from 'p-limit';
import { getDirectory, getFileId, type S3Object } from '../model/file.ts';
import { ALL_TIME } from '../model/interval.ts';
import { unique } from '../model/util.ts';
import type { Context } from '../runs/context.ts';
import { listEarlierSources, listSources, type Listing } from '../sources/list-sources.ts';
import { groupByPartition } from '../sources/listing.ts';
import { advanceCursor, isFullListingDue } from '../sources/prefix-state.ts';
import { DEFAULT_SWEEP_MS } from '../spec/config-schema.ts';
import type { SourceSpec } from '../spec/spec.ts';

const PARALLEL_LOOKUPS = 16;

function listWhole(ctx: Context, spec: SourceSpec): Promise<Listing> {
  return listSources(ctx, ALL_TIME, (source) => source === spec);
}

async function listObjects(
  { store }: Context,
  { source, template }: SourceSpec,
  prefix: string,
  startAfter?: string,
): Promise<S3Object[]> {
  const pages = await Array.fromAsync(
    store.withAccess(source.s3).list({ bucket: template.bucket, prefix, startAfter }),
  );
  return pages.flatMap(({ objects }) => objects);
}

/** `changedKeys` may have changed: an event named them, they are held, or a task has just read them. */
export async function listUndatedSource(ctx: Context, spec: SourceSpec, changedKeys: string[]): Promise<Listing> {
  const { ledger, listingTimes, config, clock } = ctx;
  const { template, source, sourceName, datasource } = spec;
  const startedAt = clock.now();
  const state = listingTimes.prefixes.get(sourceName);
  if (!state || isFullListingDue(state, config, startedAt)) return listWhole(ctx, spec);

  const newest = state.cursor === undefined ? [] : await listObjects(ctx, spec, template.root, state.cursor);
  const knownIds = await ledger.filterExistingIds(
    'files',
    newest.map((object) => getFileId(datasource, object, sourceName)),
  );
  const added = newest.filter((object) => !knownIds.has(getFileId(datasource, object, sourceName)));
  const pending = (await ledger.listOpen('partitions', datasource)).filter((record) => record.source === sourceName);
  const flatChanges = pending.find(({ directory }) => directory === '')?.pendingChanges;
  const keys = unique([...added.map(({ key }) => key), ...changedKeys, ...(flatChanges?.addedKeys ?? [])]).filter(
    (key) => key.startsWith(template.root),
  );
  const directories = unique([
    ...keys.map((key) => template.getPartitionDirectory(key)),
    ...pending.map(({ directory }) => directory),
  ]).filter((directory) => !!directory) as string[];
  // A rewrite, a marker and a manifest each concern the whole directory.
  const isFlatBlocked = flatChanges !== undefined && !flatChanges.addedKeys;
  const flatKeys = isFlatBlocked ? [] : keys.filter((key) => !template.getPartitionDirectory(key));
  const signalName = source.ready.marker ?? source.ready.manifest;
  const hasSignal = signalName !== undefined;
  if (
    (isFlatBlocked && (flatChanges.readyAt ?? Infinity) <= startedAt) ||
    (hasSignal &&
      flatKeys.some(
        (key) => key.endsWith(signalName) || startedAt >= state.listedAt + (config.discovery.sweep ?? DEFAULT_SWEEP_MS),
      ))
  )
    return listWhole(ctx, spec);

  const store = ctx.store.withAccess(source.s3);
  const listed = new Map(newest.map((object) => [object.key, object]));
  const limit = pLimit(PARALLEL_LOOKUPS);
  const scopedKeys = hasSignal ? [] : flatKeys;
  const flatObjects = await limit.map(
    scopedKeys,
    async (key) => listed.get(key) ?? (await store.head(template.bucket, key)),
  );
  const knownFiles = (await ledger.listFilesByTag(datasource, [...directories, ...scopedKeys])).filter(
    (file) => file.source?.name === sourceName,
  );
  const currentIds = new Set(
    flatObjects.flatMap((object) => (object ? getFileId(datasource, object, sourceName) : [])),
  );
  if (knownFiles.some(({ id, directory, deletion }) => !directory && !deletion && !currentIds.has(id)))
    return listWhole(ctx, spec);

  const nested = await limit.map(directories, (directory) =>
    listObjects(ctx, spec, getDirectory(template.root) + directory),
  );
  const objects = [...flatObjects.filter((object) => object !== undefined), ...nested.flat()];
  const partitions = await groupByPartition(store, spec, objects, ALL_TIME, listEarlierSources(ctx.spec, spec));
  const scope = { directories: [...directories, ...(scopedKeys.length > 0 ? [''] : [])], knownFiles };
  // Only past a key that the ledger had already, in case this listing is not recorded.
  const knownCount = newest.findLastIndex((object) => knownIds.has(getFileId(datasource, object, sourceName))) + 1;
  advanceCursor(
    state,
    newest.slice(0, knownCount).map(({ key }) => key),
  );
  return { range: ALL_TIME, startedAt, sources: [{ spec, range: ALL_TIME, partitions, scope }] };
}
