import { getPublishedIntervals, mayHaveRows, type SourceFile } from '../model/file.ts';
import type { Hold } from '../model/hold.ts';
import { formatTime } from '../model/time.ts';
import { formatCount, getMax, getMin } from '../model/util.ts';
import { DELISTED, EMPTY, getSkippedKeys } from './listing.ts';
import type { Moves } from './moves.ts';
import type { Observation } from './observe.ts';
import { EARLIEST_EXPIRY_MS } from './successors.ts';

/** The rows of a `rewritten` or `moved` file are removed, and all others stay. An `ambiguous` file holds its partition. */
export type DeletionKind = 'rewritten' | 'moved' | 'expired' | 'ambiguous' | 'undecided';

/** What the absence of each gone file of a partition means. Pure. */
export function classifyDeletions(
  { spec: { source, template }, rules, listing, files, now, storeTime }: Observation,
  moves: Moves,
): Map<SourceFile, DeletionKind> {
  const deleted = files.filter((file) => file.deletion);
  if (deleted.length === 0) return new Map();
  const present = files.filter((file) => !file.deletion);
  const presentKeys = new Set(present.map(({ key }) => key));
  const [emptyKeys, delistedKeys] = [getSkippedKeys(listing, EMPTY), getSkippedKeys(listing, DELISTED)];
  const skippedKeys = new Set(listing.skipped.map(({ key }) => key));
  const isPartitionEmpty =
    present.length === 0 && !deleted.some(({ key }) => emptyKeys.has(key) || delistedKeys.has(key));
  const lastModifiedAt = getMax(present.map(({ modifiedAt }) => modifiedAt));
  const firstModifiedAt = getMin(present.map(({ modifiedAt }) => modifiedAt));
  // A later `seenAt` was recorded while the clock was ahead.
  const lastSeenAt = getMax(present.flatMap(({ seenAt }) => (seenAt <= now ? seenAt : [])));

  const classifyFile = (file: SourceFile): DeletionKind => {
    const { at = 0, isRecent, successor } = file.deletion ?? {};
    if (delistedKeys.has(file.key))
      return rules.isManifestExclusive || source.writes === 'overwrite' || !mayHaveRows(file)
        ? 'rewritten'
        : 'ambiguous';
    if (isPartitionEmpty && isRecent) return moves.hasReleasedCopy(file) ? 'moved' : 'undecided';
    if (isPartitionEmpty) return 'expired';
    if (isRecent || presentKeys.has(file.key) || emptyKeys.has(file.key)) return 'rewritten';
    if (source.writes === 'append' || skippedKeys.has(file.key) || !mayHaveRows(file)) return 'expired';

    // The copies under a new source.path are no rewrite of a file that had gone before they were made.
    const predatesCopies = (file.isInEarlierBucket ?? !template.match(file.key)) && at < firstModifiedAt;
    const isWrittenRecently = !predatesCopies && lastModifiedAt > Math.min(at, storeTime) - EARLIEST_EXPIRY_MS;
    // A rewrite that happened while Sluice was not looking has old files that are new to the ledger.
    const keyAdded = isWrittenRecently || lastSeenAt > Math.max(at - EARLIEST_EXPIRY_MS, file.seenAt);
    if (!keyAdded && !(successor && presentKeys.has(successor.key))) return 'expired';
    return source.writes === 'overwrite' && (keyAdded || successor?.decidedBy === 'writes') ? 'rewritten' : 'ambiguous';
  };
  return new Map(deleted.map((file) => [file, classifyFile(file)]));
}

export function createAmbiguityHold(observation: Observation, files: SourceFile[]): Hold {
  return { code: 'ambiguous_change', message: describeAmbiguity(observation, files) };
}

function describeAmbiguity({ spec, listing }: Observation, files: SourceFile[]): string {
  const [first] = files;
  const delistedKeys = getSkippedKeys(listing, DELISTED);
  const unlisted = files.filter(({ key }) => delistedKeys.has(key));
  if (unlisted[0])
    return `The manifest no longer lists ${formatCount(unlisted.length, 'loaded file')} (${unlisted[0].key}). It lists either additional files, or a rewrite.`;
  const summary = `${formatCount(files.length, 'old file')} went (${first?.key})`;
  if (spec.source.writes !== 'overwrite')
    return `${summary} and others came. That is either expiry and a late file, or a rewrite.`;
  // Late rows lie in other hours. One range at a time, so that --force reaches no hour between them.
  const { start, end } = (first && getPublishedIntervals(first).at(-1)) ?? listing.sourcePartition;
  const range = `--from ${formatTime(start)} --to ${formatTime(end)}`;
  return `${summary} more than a day after ${first?.deletion?.successor?.key} came, so writes: overwrite does not apply. If they expired, this clears when that file does. If they were merged into it, run: sluice rebuild ${spec.datasource} ${range} --force`;
}
