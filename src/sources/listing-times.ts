import { overlap, type Interval } from '../model/interval.ts';
import type { PrefixState } from './prefix-state.ts';

const MAX_RANGES = 32;

/** When each range of source partitions was last listed. It lives in memory, and forgets the least recent ranges. */
export class ListingTimes {
  /** By the name of each source without a time. */
  readonly prefixes = new Map<string | undefined, PrefixState>();
  private entries: (Interval & { listedAt: number })[] = [];

  recordListingTime({ start, end }: Interval, listedAt: number): void {
    const others = this.entries.filter((entry) => entry.start < start || entry.end > end);
    this.entries = [...others, { start, end, listedAt }].slice(-MAX_RANGES);
  }

  /** When the last listing that covered the partition began. */
  getLastListedAt(partition: Interval): number | undefined {
    return this.entries.findLast((entry) => overlap(entry, partition))?.listedAt;
  }
}
