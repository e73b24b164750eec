import { getBoundingInterval, isAllTime, union, type Interval } from '../model/interval.ts';
import type { PartitionRecord } from '../model/partition.ts';
import type { TableRecord } from '../model/table.ts';
import { DAY, getBucket, HOUR, MINUTE, SECOND } from '../model/time.ts';
import { getMin, groupBy } from '../model/util.ts';
import type { Services } from '../runs/context.ts';
import { isWhollyUndated } from '../sources/list-sources.ts';
import { DEFAULT_POLL_MS } from '../spec/config-schema.ts';
import { getDeliveryStart, type Spec } from '../spec/spec.ts';
import { createPollSchedule, getSweepMs, isAnnounced, type ListingInputs } from './listing-periods.ts';

/** Before every time, and so before every table that is merely due. */
export const IMMEDIATELY = -1;
/** Directories for the far future are a producer's mistake, but their rows still belong in the table. */
const FUTURE_MS = 3650 * DAY;
/** More separate ranges than this are listed as one for each month. */
const MAX_RANGES = 4;
/** A marker usually follows its files at once. One that does not is found like any other file. */
const MARKER_POLL_MS = 30 * SECOND;
/** Hours with more files are polled less often, in proportion. */
const FILES_PER_POLL = 1000;
/** S3 sends most events within seconds. */
const EVENT_DELAY_MS = MINUTE;

/** All history in months, newest first, so that no listing holds more than a month of keys. */
export function splitHistoryByMonth(spec: Spec, now: number): Interval[] {
  const startAt = getDeliveryStart(spec);
  if (isWhollyUndated(spec)) return [{ start: startAt, end: now + FUTURE_MS }];
  const ranges = [{ start: Math.max(startAt, getBucket(now, 'month').start), end: now + FUTURE_MS }];
  for (let end = ranges[0]?.start ?? 0; end > startAt;) {
    const start = Math.max(startAt, getBucket(end - 1, 'month').start);
    ranges.push({ start, end });
    end = start;
  }
  // A derived table also reads what its inputs had before Sluice.
  return spec.startAt < startAt ? [...ranges, { start: spec.startAt, end: startAt }] : ranges;
}

function groupByMonth(ranges: Interval[]): Interval[] {
  return groupBy(ranges, ({ start }) => getBucket(start, 'month').start).map(getBoundingInterval);
}

/** What is listed besides the hours around the host's clock. */
interface Watched {
  /** Partitions with a hold, whose repair must be noticed however old they are. */
  heldPartitions: Interval[];
  /** What other clocks say, where they disagree with the host's. */
  otherTimes: number[];
}

export interface ListingCost {
  callCount: number;
  /** In the hours that a poll lists. */
  recentFileCount: number;
}

interface DueListings {
  ranges: Interval[];
  changedKeys: string[];
  isSweep: boolean;
  /** Whether anything is to be listed, which for a source without a time no range says. */
  isDue: boolean;
  /** To be called once the listings are recorded. */
  done: (cost: ListingCost) => void;
}

/** When which of a table's source partitions are listed. It lives in memory: a new leader starts with all history. */
export class ListingSchedule {
  /** The source partitions with changes that are not ready, as of the last pass. */
  pendingPartitions: PartitionRecord[] = [];
  private readonly last = { poll: -Infinity, pending: -Infinity, sweep: -Infinity, history: -Infinity };
  private history: Interval[] = [];
  private changedRanges: Interval[] = [];
  /** Of sources without a time. */
  private readonly changedKeys = new Set<string>();
  private keyNoticeCount = 0;
  private polledFileCount = 0;
  private lastEventAt = -Infinity;
  private inputs: ListingInputs;
  private getPollTime: (polledAt: number) => number;
  private readonly startedAt: number;

  constructor(spec: Spec, { discovery, events }: Services['config'], now: number) {
    this.inputs = { spec, discovery, events: events ? 'unproven' : 'absent', sweepCallCount: 1 };
    this.getPollTime = createPollSchedule(this.inputs);
    this.startedAt = now;
  }

  /** Whether time alone will bring more: a quiet period is running, or history is still being listed. */
  get expectsMore(): boolean {
    return this.hasMore || this.pendingPartitions.some(({ pendingChanges }) => pendingChanges?.readyAt !== undefined);
  }

  private get hasMore(): boolean {
    return (
      this.changedRanges.length + this.changedKeys.size + this.history.length > 0 || this.last.history === -Infinity
    );
  }

  addChangedRange(sourcePartition: Interval): void {
    this.changedRanges = union([...this.changedRanges, sourcePartition]);
  }

  addChangedKey(key: string): void {
    this.changedKeys.add(key);
    this.keyNoticeCount++;
  }

  /** For an event that names one of the table's keys. */
  recordEvent(now: number): void {
    this.lastEventAt = now;
    if (this.inputs.events !== 'proven') this.updateInputs({ events: 'proven' });
  }

  /** Goes back to polling until the next event. */
  distrustEvents(): void {
    if (this.inputs.events !== 'absent') this.updateInputs({ events: 'absent' });
  }

  /** To be called after each listing, which may have found a delivery. */
  observeTable({ createdAt, arrivals }: TableRecord): void {
    const arrivedAt = arrivals?.at(-1);
    if (this.inputs.table && arrivedAt === this.inputs.table.arrivals?.at(-1)) return;
    this.updateInputs({ table: { createdAt, arrivals } });
    if (arrivedAt !== undefined && arrivedAt > Math.max(this.startedAt, this.lastEventAt + EVENT_DELAY_MS))
      this.distrustEvents();
  }

  get nextAt(): number {
    if (this.changedRanges.length + this.changedKeys.size > 0) return IMMEDIATELY;
    if (this.hasMore) return 0;
    const pendingTimes = this.pendingPartitions.map((partition) => this.getPendingTime(partition));
    return getMin([this.pollAt, this.sweepAt, this.historyAt, ...pendingTimes]);
  }

  getDueRanges(now: number, watched: Watched): DueListings {
    const { spec } = this.inputs;
    if (now >= this.historyAt) {
      this.history = splitHistoryByMonth(spec, now);
      this.last.history = now;
    }
    const sweep = now >= this.sweepAt;
    const poll = sweep || now >= this.pollAt;
    const noticed = this.changedRanges;
    const hours = [now, ...watched.otherTimes].map((time) => getBucket(time, 'hour'));
    const duePending = this.pendingPartitions.filter((partition) => sweep || now >= this.getPendingTime(partition));
    const duePartitions = [...(sweep ? watched.heldPartitions : []), ...duePending];
    const waiting = union(duePartitions.filter((interval) => !isAllTime(interval)));
    const changedKeys = [...this.changedKeys];
    const keysNoticed = this.keyNoticeCount;
    return {
      isSweep: sweep,
      isDue: poll || duePartitions.length + changedKeys.length + this.history.length > 0,
      changedKeys,
      ranges: union([
        ...(poll ? hours.map(({ start, end }) => ({ start: start - HOUR, end: end + HOUR })) : []),
        ...(sweep ? hours.map(({ start, end }) => ({ start: start - HOUR - spec.watch, end: end + DAY })) : []),
        ...(waiting.length > MAX_RANGES ? groupByMonth(waiting) : waiting),
        ...noticed,
        ...this.history.slice(0, 1),
      ]),
      done: ({ callCount, recentFileCount }) => {
        if (poll) [this.last.poll, this.polledFileCount] = [now, recentFileCount];
        if (sweep) this.last.sweep = now;
        if (sweep || duePending.length > 0 || this.pendingPartitions.length === 0) this.last.pending = now;
        if (sweep && this.history.length === 0) this.inputs.sweepCallCount = callCount;
        this.history.shift();
        // A change that was reported during the listing may have been missed by it.
        if (this.changedRanges === noticed) this.changedRanges = [];
        if (this.keyNoticeCount === keysNoticed) this.changedKeys.clear();
      },
    };
  }

  private get pollAt(): number {
    const minPeriodMs = this.inputs.discovery.poll ? 0 : (DEFAULT_POLL_MS * this.polledFileCount) / FILES_PER_POLL;
    return Math.max(this.getPollTime(this.last.poll), this.last.poll + minPeriodMs);
  }

  private get sweepAt(): number {
    return this.last.sweep + getSweepMs(this.inputs);
  }

  private get historyAt(): number {
    return this.last.history + this.inputs.discovery.history;
  }

  /** When a partition with pending changes is listed next, apart from sweeps. */
  private getPendingTime({ pendingChanges, derived }: PartitionRecord): number {
    const { spec, discovery } = this.inputs;
    const { readyAt = Infinity, hold, waitingFiles } = pendingChanges ?? {};
    if (hold ?? derived) return readyAt;
    const listedAt = this.last.pending;
    const isMarkerNear = !isAnnounced(this.inputs) && listedAt < (waitingFiles?.landedAt ?? -Infinity) + MARKER_POLL_MS;
    const pollMs = discovery.poll ?? (isMarkerNear ? DEFAULT_POLL_MS : Infinity);
    // A listing is what counts the SLA's miss, and what holds files that are not ready.
    const deadlines = waitingFiles
      ? [waitingFiles.landedAt + spec.sla.within + 1, waitingFiles.firstSeenAt + spec.readyTimeout]
      : [];
    return getMin([readyAt, listedAt + pollMs, ...deadlines.filter((time) => time > listedAt)]);
  }

  private updateInputs(changes: Partial<ListingInputs>): void {
    this.inputs = { ...this.inputs, ...changes };
    this.getPollTime = createPollSchedule(this.inputs);
  }
}
