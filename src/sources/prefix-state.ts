// A path without a time cannot be listed by range, so a large prefix is followed by its newest keys.
import { compareKeys, type S3Object } from '../model/file.ts';
import { DEFAULT_SWEEP_MS, type Config } from '../spec/config-schema.ts';

/** One request. */
const KEYS_PER_POLL = 1000;
const KEYS_PER_SWEEP = 20_000;
/** The cursor stays this far behind the last key, so that writers may finish out of order. */
const TRAILING_KEYS = 200;
const NEWEST_KEYS = 100;

/** What the last full listing showed. */
export interface PrefixState {
  listedAt: number;
  keyCount: number;
  /** Set if keys sort by arrival: new ones come after it. */
  cursor?: string;
}

export function createPrefixState(files: S3Object[], keyCount: number, listedAt: number): PrefixState {
  const keys = files.map(({ key }) => key).sort();
  const cursor = keys.at(-TRAILING_KEYS - 1);
  // Equal times count against the order, since they show nothing.
  const newest = files.toSorted((a, b) => b.modifiedAt - a.modifiedAt || compareKeys(a, b)).slice(0, NEWEST_KEYS);
  const sortsByArrival = cursor !== undefined && newest.filter(({ key }) => key > cursor).length >= 0.9 * NEWEST_KEYS;
  return { listedAt, keyCount, cursor: sortsByArrival ? cursor : undefined };
}

export function advanceCursor(state: PrefixState, keysAfterCursor: string[]): void {
  state.cursor = keysAfterCursor.at(-TRAILING_KEYS - 1) ?? state.cursor;
}

export function isFullListingDue(
  state: PrefixState | undefined,
  { discovery, events }: Pick<Config, 'discovery' | 'events'>,
  now: number,
): boolean {
  if (!state || state.keyCount <= KEYS_PER_POLL) return true;
  const isFollowed = state.keyCount > KEYS_PER_SWEEP && (events ?? state.cursor) !== undefined;
  const period = isFollowed
    ? Infinity
    : (discovery.sweep ?? DEFAULT_SWEEP_MS) * Math.ceil(state.keyCount / KEYS_PER_SWEEP);
  return now >= state.listedAt + Math.min(period, discovery.history);
}
