import type { Clock } from '../model/clock.ts';
import type { SourceFile } from '../model/file.ts';
import { ALL_TIME, type Interval } from '../model/interval.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import type { SourceSpec, Spec } from '../spec/spec.ts';
import { groupByPartition, type PartitionListing } from './listing.ts';
import { scanKeys } from './scan.ts';

/** What one source's directories hold. */
export interface SourceListing {
  spec: SourceSpec;
  range: Interval;
  partitions: Map<string, PartitionListing>;
  /** Set if only some directories or keys were listed. `knownFiles` are the ledger's records of those. */
  scope?: { directories: string[]; knownFiles: SourceFile[] };
}

export interface Listing {
  range: Interval;
  startedAt: number;
  sources: SourceListing[];
  callCount?: number;
}

/** Lists the source partitions that overlap a range, from each source's `startAt` on. A source without a time is listed whole. */
export async function listSources(
  { store, clock, spec: table }: { store: ObjectStore; clock: Clock; spec: Spec },
  requested: Interval,
  isSelected: (source: SourceSpec) => boolean = () => true,
): Promise<Listing> {
  const startedAt = clock.now();
  const sources: SourceListing[] = [];
  let callCount = 0;
  for (const spec of table.sources.filter(isSelected)) {
    const { template } = spec;
    const range = {
      start: template.getPartitionAt(Math.max(requested.start, spec.startAt)).start,
      end: template.unit ? requested.end : ALL_TIME.end,
    };
    if (range.start >= range.end) continue;
    const sourceStore = store.withAccess(spec.source.s3);
    const objects = await scanKeys(sourceStore, template, range, () => callCount++);
    const partitions = await groupByPartition(sourceStore, spec, objects, range, listEarlierSources(table, spec));
    sources.push({ spec, range, partitions });
  }
  return { range: requested, startedAt, sources, callCount };
}

/** A file belongs to the first source that takes it. */
export function listEarlierSources({ sources }: Spec, { sourceName }: SourceSpec): SourceSpec[] {
  return sources.slice(
    0,
    sources.findIndex((source) => source.sourceName === sourceName),
  );
}

export function isDated({ template }: SourceSpec): boolean {
  return template.unit !== undefined;
}

export function getListedPartitions({ sources }: Listing): PartitionListing[] {
  return sources.flatMap(({ partitions }) => [...partitions.values()]);
}

export function isWhollyUndated({ sources }: Spec): boolean {
  return sources.length > 0 && !sources.some(isDated);
}
