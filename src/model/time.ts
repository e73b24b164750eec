import { ALL_TIME, type Interval } from './interval.ts';

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
/** Later than any row, and still a four-digit year, which Druid's metadata store needs. */
export const FAR_FUTURE = ALL_TIME.end;

const UNIT_MS = { w: 7 * DAY, d: DAY, h: HOUR, m: MINUTE, s: SECOND, ms: 1 };
export const DURATION_PATTERN = /^(\d{1,6}(\.\d+)? ?(ms|s|m|h|d|w) ?)+$/;

/** Reads text that matches DURATION_PATTERN, such as `90s` or `1h30m`, as milliseconds. */
export function parseDuration(text: string): number {
  const parts = [...text.matchAll(/([\d.]+) ?(ms|[smhdw])/g)];
  return Math.round(parts.reduce((sum, [, n, unit]) => sum + Number(n) * UNIT_MS[unit as keyof typeof UNIT_MS], 0));
}

export function formatDuration(ms: number): string {
  if (ms < SECOND) return `${Math.round(ms)}ms`;
  if (ms < MINUTE) return `${Number((ms / SECOND).toFixed(1))}s`;
  const [large, small] = ms >= DAY ? (['d', 'h'] as const) : ms >= HOUR ? (['h', 'm'] as const) : (['m', 's'] as const);
  const rest = Math.floor((ms % UNIT_MS[large]) / UNIT_MS[small]);
  return `${Math.floor(ms / UNIT_MS[large])}${large}${rest ? `${rest}${small}` : ''}`;
}

/** In whole seconds. */
export function formatAge(ms: number): string {
  return ms < SECOND ? '0s' : formatDuration(Math.floor(ms / SECOND) * SECOND);
}

/** Reads an ISO date or time; without an offset it is UTC. */
export function parseTime(text: string): number | undefined {
  const iso = text.trim();
  if (!/^\d{4}-\d\d-\d\d/.test(iso)) return undefined;
  try {
    const hasOffset = /[T ].*[Z+-]/i.test(iso);
    return (hasOffset ? Temporal.Instant.from(iso) : Temporal.ZonedDateTime.from(`${iso}[UTC]`)).epochMilliseconds;
  } catch {
    return undefined;
  }
}

export function toZonedTime(time: number, zone: string): Temporal.ZonedDateTime {
  return Temporal.Instant.fromEpochMilliseconds(time).toZonedDateTimeISO(zone);
}

/** The zone's UTC offset at `time`, in milliseconds. */
export function getOffset(time: number, zone: string): number {
  return zone === 'UTC' ? 0 : toZonedTime(time, zone).offsetNanoseconds / 1e6;
}

export function formatTime(ms: number): string {
  return new Date(ms).toISOString().replace('.000Z', 'Z');
}

/** Granularities from fine to coarse, each with its ISO period. */
export const PERIODS = {
  none: 'PT0.001S',
  second: 'PT1S',
  minute: 'PT1M',
  five_minute: 'PT5M',
  fifteen_minute: 'PT15M',
  thirty_minute: 'PT30M',
  hour: 'PT1H',
  day: 'P1D',
  week: 'P1W',
  month: 'P1M',
} as const;
export type Granularity = keyof typeof PERIODS;
export const GRANULARITIES = Object.keys(PERIODS) as Granularity[];
export const CHUNK_SIZES = ['hour', 'day', 'week', 'month'] as const;
export type ChunkSize = (typeof CHUNK_SIZES)[number] | 'all';

export function getCoarseness(granularity: Granularity | ChunkSize): number {
  return granularity === 'all' ? GRANULARITIES.length : GRANULARITIES.indexOf(granularity);
}

export function getCoarser<T extends Granularity | ChunkSize>(a: T, b: T): T {
  return getCoarseness(a) >= getCoarseness(b) ? a : b;
}

/** Whether every `fine` bucket lies inside one `coarse` bucket. Weeks straddle months. */
export function isNested(fine: Granularity | ChunkSize, coarse: Granularity | ChunkSize): boolean {
  return getCoarseness(fine) <= getCoarseness(coarse) && !(fine === 'week' && coarse === 'month');
}

export function getBucket(time: number, size: ChunkSize, zone = 'UTC'): Interval {
  if (size === 'all') return { ...ALL_TIME };
  if (size === 'hour' || (size === 'day' && zone === 'UTC')) {
    const length = size === 'hour' ? HOUR : DAY;
    const start = Math.floor(time / length) * length;
    return { start, end: start + length };
  }
  if (size === 'week' && zone === 'UTC') {
    // 1970 began on a Thursday.
    const start = Math.floor((time + 3 * DAY) / UNIT_MS.w) * UNIT_MS.w - 3 * DAY;
    return { start, end: start + UNIT_MS.w };
  }
  const date = toZonedTime(time, zone).toPlainDate();
  const first = date.subtract({ days: { day: 1, week: date.dayOfWeek, month: date.day }[size] - 1 });
  // A date converts to its first instant, also where midnight is skipped or repeated.
  return {
    start: first.toZonedDateTime(zone).epochMilliseconds,
    end: first.add({ [`${size}s`]: 1 }).toZonedDateTime(zone).epochMilliseconds,
  };
}

export function alignInterval({ start, end }: Interval, size: ChunkSize, zone = 'UTC'): Interval {
  return { start: getBucket(start, size, zone).start, end: getBucket(end - 1, size, zone).end };
}

export function splitIntoHours(intervals: Interval[]): Interval[] {
  return intervals.flatMap((interval) => {
    const { start, end } = alignInterval(interval, 'hour');
    return Array.from({ length: (end - start) / HOUR }, (_, index) => getBucket(start + index * HOUR, 'hour'));
  });
}

/** The instants in `range`, both bounds included, at which the zone's UTC offset changes. */
export function listTransitions(zone: string, { start, end }: Interval): number[] {
  const transitions: number[] = [];
  let next = toZonedTime(start - 1, zone).getTimeZoneTransition('next');
  for (; next && next.epochMilliseconds <= end; next = next.getTimeZoneTransition('next'))
    transitions.push(next.epochMilliseconds);
  return transitions;
}
