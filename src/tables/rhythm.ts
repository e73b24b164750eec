// Predicts a feed's next delivery from its earlier ones, so that S3 is listed often only around that time.
import type { Interval } from '../model/interval.ts';
import { DAY, MINUTE, SECOND } from '../model/time.ts';

const MAX_ARRIVALS = 48;
/** Arrivals closer than this belong to one delivery. */
const MIN_GAP_MS = 30 * SECOND;
const CRON_PERIODS_MS = [1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440].map(
  (minutes) => minutes * MINUTE,
);
const MIN_MARGIN_MS = 10 * SECOND;
/** With the sweeps and the listings that each delivery causes, a table stays below 4,000 calls a day. */
const POLLS_PER_DAY = 2300;
const LISTINGS_PER_DELIVERY = 5;
/** A feed that has skipped this many deliveries has stopped. */
const MAX_SKIPPED_PERIODS = 10;

export interface Rhythm {
  periodMs: number;
  /** When the last delivery could have been expected. It repeats with the period. */
  window: Interval;
  pollMs: number;
}

export function addArrival(arrivals: number[] = [], time: number): number[] {
  const last = arrivals.at(-1) ?? -Infinity;
  return time - last < MIN_GAP_MS ? arrivals : [...arrivals, time].slice(-MAX_ARRIVALS);
}

function getMedian(numbers: number[]): number | undefined {
  return numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
}

/** `everyMs` is the spec's `sla.every`, which serves until there are two arrivals. */
export function findRhythm(arrivals: number[], everyMs: number | undefined, minPollMs: number): Rhythm | undefined {
  const last = arrivals.at(-1);
  const gapMs = getMedian(arrivals.slice(1).map((time, index) => time - (arrivals[index] ?? 0))) ?? everyMs;
  if (last === undefined || gapMs === undefined) return undefined;
  const fitPeriod = (periodMs: number): Rhythm => {
    const offsets = arrivals
      .map((time) => time - last - Math.round((time - last) / periodMs) * periodMs)
      .sort((a, b) => a - b);
    // One late delivery must not widen the window for the next two days.
    const outlierCount = Math.floor(offsets.length / 32);
    const [earliest = 0, latest = 0] = [offsets[outlierCount], offsets.at(-1 - outlierCount)];
    const marginMs = Math.max(MIN_MARGIN_MS, (latest - earliest) * Math.max(0.1, 2 / offsets.length));
    const window = { start: last + earliest - marginMs, end: last + latest + marginMs };
    const pollCount = Math.max(1, (POLLS_PER_DAY * periodMs) / DAY - LISTINGS_PER_DELIVERY);
    return { periodMs, window, pollMs: Math.max(minPollMs, Math.min(periodMs, window.end - window.start) / pollCount) };
  };
  const spanMs = last - (arrivals[0] ?? last);
  const meanPeriodMs = spanMs > 0 ? spanMs / Math.max(1, Math.round(spanMs / gapMs)) : gapMs;
  const cronPeriodMs = CRON_PERIODS_MS.find((periodMs) => Math.abs(periodMs - gapMs) < periodMs / 8);
  const [cron, mean] = [fitPeriod(cronPeriodMs ?? meanPeriodMs), fitPeriod(meanPeriodMs)];
  const getWidth = ({ window }: Rhythm): number => window.end - window.start;
  // A few arrivals always fit their own mean a little better.
  return getWidth(mean) < getWidth(cron) / 2 && arrivals.length > 4 ? mean : cron;
}

/** The first poll after one at `polledAt`. Infinity once the feed has stopped. */
export function getNextPollTime({ periodMs, window, pollMs }: Rhythm, polledAt: number): number {
  const periodCount = Math.max(1, Math.floor((polledAt - window.end) / periodMs) + 1);
  return periodCount > MAX_SKIPPED_PERIODS
    ? Infinity
    : Math.max(window.start + periodCount * periodMs, polledAt + pollMs);
}
