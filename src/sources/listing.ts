import picomatch from 'picomatch';
import { getDirectory, getPartitionKey, type S3Object } from '../model/file.ts';
import { includes, type Interval } from '../model/interval.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import type { SourceSpec } from '../spec/spec.ts';
import { readManifest } from './manifest.ts';

/** A marker or manifest. It speaks for the files in its directory and below. */
export interface Signal {
  key: string;
  /** An empty marker always has the same ETag, so its time is part of its identity. */
  identity: string;
  modifiedAt: number;
  /** The keys that a manifest lists. */
  keys?: Set<string>;
  problem?: string;
}

export interface PartitionListing {
  sourcePartition: Interval;
  directory?: string;
  files: S3Object[];
  /** By directory. */
  signals: Map<string, Signal>;
  skipped: { key: string; reason: string }[];
}

/** Reasons in `skipped` that change what a loaded key's absence from `files` means. */
export const EMPTY = 'empty';
export const DELISTED = 'not in the manifest';

export function getSkippedKeys({ skipped }: PartitionListing, reason: string): Set<string> {
  return new Set(skipped.flatMap((entry) => (entry.reason === reason ? entry.key : [])));
}

export function createEmptyListing(sourcePartition: Interval, directory?: string): PartitionListing {
  return { sourcePartition, directory, files: [], signals: new Map(), skipped: [] };
}

/** Sorts `objects` into the source partitions that start in the range, by `getPartitionKey`. */
export async function groupByPartition(
  store: ObjectStore,
  spec: SourceSpec,
  objects: S3Object[],
  range: Interval,
  earlier: SourceSpec[],
): Promise<Map<string, PartitionListing>> {
  const addObject = createClassifier(store, spec, earlier);
  const listings = new Map<string, PartitionListing>();
  for (const object of objects) {
    const sourcePartition = spec.template.parsePartition(object.key);
    if (!sourcePartition || !includes(range, sourcePartition.start)) continue;
    const directory = spec.template.getPartitionDirectory(object.key);
    const key = getPartitionKey({ sourcePartition, directory });
    await addObject(
      listings.getOrInsertComputed(key, () => createEmptyListing(sourcePartition, directory)),
      object,
    );
  }
  return listings;
}

/** A copy of `listing` that also has `objects`. */
export async function extendListing(
  store: ObjectStore,
  spec: SourceSpec,
  earlier: SourceSpec[],
  listing: PartitionListing,
  objects: S3Object[],
): Promise<PartitionListing> {
  if (objects.length === 0) return listing;
  const addObject = createClassifier(store, spec, earlier);
  const extended = structuredClone(listing);
  for (const object of objects) await addObject(extended, object);
  return extended;
}

/** Returns a function that adds an object to a listing as a signal, a data file or a skipped key. */
function createClassifier(
  store: ObjectStore,
  spec: SourceSpec,
  earlier: SourceSpec[],
): (listing: PartitionListing, object: S3Object) => Promise<void> {
  const { marker, manifest } = spec.source.ready;
  const findSkipReason = getDataFilter(spec);
  const findOwner = createSourceMatcher(earlier);
  return async (listing, object) => {
    const { key, etag, modifiedAt } = object;
    const directory = getDirectory(key);
    if (key.slice(directory.length) === (marker ?? manifest)) {
      const content = manifest ? await readManifest(store, spec.template.bucket, object) : {};
      // A manifest counts as rewritten when it becomes readable.
      const identity = `${etag}@${modifiedAt}${'problem' in content ? '!' : ''}`;
      listing.signals.set(directory, { key, identity, modifiedAt, ...content });
      return;
    }
    const owner = findOwner(object, spec.template.bucket);
    const reason = owner ? `a file of the source ${owner.sourceName}` : findSkipReason(object);
    if (reason) listing.skipped.push({ key, reason });
    else listing.files.push(object);
  };
}

/** Finds the source that a file belongs to: the first that takes it. */
export function createSourceMatcher(
  parts: SourceSpec[],
): (object: S3Object, bucket?: string) => SourceSpec | undefined {
  const filters = parts.map((part) => ({ part, findSkipReason: getDataFilter(part) }));
  return (object, bucket) =>
    filters.find(
      ({ part: { template }, findSkipReason }) =>
        (bucket ?? template.bucket) === template.bucket &&
        object.key.startsWith(template.root) &&
        !findSkipReason(object),
    )?.part;
}

export function getNonDataReason({ key, size }: S3Object, below: string): string | undefined {
  if (key.endsWith('/') || key.endsWith('_$folder$')) return 'a folder marker';
  if (/(^|\/)[_.]/.test(below)) return 'a name that starts with _ or .';
  return size === 0 ? EMPTY : undefined;
}

/** Returns why an object is no data file, if it is none. */
type DataFilter = (object: S3Object) => string | undefined;

const dataFilters = new WeakMap<SourceSpec, DataFilter>();

function getDataFilter(spec: SourceSpec): DataFilter {
  return dataFilters.getOrInsertComputed(spec, createDataFilter);
}

function createDataFilter({ source, template }: SourceSpec): DataFilter {
  // As in .gitignore, a glob without a slash applies at any depth.
  const compileGlobs = (globs: string[]): ((path: string) => boolean) =>
    picomatch(globs.map((glob) => (glob.includes('/') ? glob : `**/${glob}`)));
  const [included, excluded] = [compileGlobs(source.include), compileGlobs(source.exclude)];
  const rootDepth = template.root.split('/').length - 1;
  const partitionDepth = template.partitionPattern.split('/').length - 1;
  return (object) => {
    const parts = object.key.split('/');
    const never = getNonDataReason(object, parts.slice(rootDepth).join('/'));
    if (never) return never;
    const match = template.match(object.key);
    if (!match) return 'outside the folders that source.path names';
    const paths = [parts.slice(partitionDepth).join('/'), match.rest];
    if (source.include.length > 0 && !paths.some((path) => included(path))) return 'not in source.include';
    return paths.some((path) => excluded(path)) ? 'in source.exclude' : undefined;
  };
}
