// Sluice owns the time zone rules. Druid's copy of them may be years older, so it is sent offsets and boundaries.
import { intersect, isAllTime, type Interval } from '../model/interval.ts';
import { splitIntoChunks, type Layout } from '../model/layout.ts';
import { DAY, getOffset, listTransitions, PERIODS, toZonedTime, type ChunkSize } from '../model/time.ts';
import { call, cast, op, value, when, type Expr } from './expr.ts';

/** Every supported Druid has the zone rules up to here, which are too many to fit into a statement. */
const FIRST_EXPLICIT_TIME = Date.UTC(2022, 0);
const EXPLICIT_FUTURE_MS = 3 * 366 * DAY;

/** The UTC offset at `time` in the form that Druid takes as a time zone, such as `+05:00`. */
function formatOffset(time: number, zone: string): string {
  return zone === 'UTC' ? zone : toZonedTime(time, zone).offset;
}

/** Floors a timestamp to the layout's granularity. With a zone, `intervals` must hold every timestamp that is not null. */
export function floorTime(timestamp: Expr, layout: Layout, lockedIntervals: Interval[]): Expr {
  const { granularity, zone } = layout;
  if (granularity === 'none') return timestamp;
  const floorWith = (offset: string): Expr => call('TIME_FLOOR', timestamp, PERIODS[granularity], null, offset);
  if (zone === 'UTC') return floorWith(zone);

  // Clipped, so that no row leaves a chunk that was created under earlier rules.
  const buckets = splitIntoChunks(lockedIntervals, { ...layout, chunk: granularity as ChunkSize }).flatMap((bucket) =>
    intersect([bucket], lockedIntervals),
  );
  const range = { start: buckets[0]?.start ?? 0, end: buckets.at(-1)?.end ?? 0 };
  const isAligned = buckets.every(({ start }) => (start + getOffset(start, zone)) % DAY === 0);
  if (isAligned && listTransitions(zone, range).length === 0) return floorWith(formatOffset(range.start, zone));
  const steps = buckets.map(({ start }) => ({ from: start, result: value(start) }));
  const millis = cast(timestamp, 'long');
  return call('MILLIS_TO_TIMESTAMP', when([op(millis, '>=', range.start), buildStepFunction(millis, steps)]));
}

export interface LocalTimeText {
  text: Expr;
  /** A Joda pattern, or null for ISO 8601. */
  pattern: string | null;
  zone: string;
  /** The instants for which the result must be right. */
  window: Interval;
  /** When the statement is compiled. Bounds the explicit rules where `window` is unbounded. */
  now: number;
  /** The transition after which repeated local times are the later instant. */
  laterOccurrence?: number;
}

/**
 * Parses a time as epoch milliseconds, in `zone` unless the text has an offset of its own. A local time that the
 * clocks repeat is by default the earlier instant, and one that they skip is null.
 */
export function parseLocalTime({ text, pattern, zone, window, now, laterOccurrence }: LocalTimeText): Expr {
  const parseIn = (name: string): Expr => call('TIMESTAMP_TO_MILLIS', call('TIME_PARSE', text, pattern, name));
  const isUnbounded = isAllTime(window);
  const range = isUnbounded ? { start: FIRST_EXPLICIT_TIME, end: now + EXPLICIT_FUTURE_MS } : window;
  const transitions = listTransitions(zone, range);
  if (zone === 'UTC' || (transitions.length === 0 && !isUnbounded)) return parseIn(formatOffset(range.start, zone));

  const wallClock = parseIn('UTC');
  const steps: Step[] = [{ from: range.start, result: value(getOffset(range.start - 1, zone)) }];
  for (const time of transitions) {
    const [before, after] = [getOffset(time - 1, zone), getOffset(time, zone)];
    if (after > before) steps.push({ from: time + before, result: value(null) });
    steps.push({ from: time + (time === laterOccurrence ? after : Math.max(before, after)), result: value(after) });
  }
  if (isUnbounded) {
    const druidOffset = op(wallClock, '-', parseIn(zone));
    steps.unshift({ from: -Infinity, result: druidOffset });
    if (toZonedTime(range.end, zone).getTimeZoneTransition('next'))
      steps.push({ from: range.end, result: druidOffset });
  }
  // The default zone changes the result only of a text that has no offset.
  const hasOffset = op(wallClock, '=', parseIn('+01:00'));
  return op(wallClock, '-', when([hasOffset, 0], [undefined, buildStepFunction(wallClock, steps)]));
}

interface Step {
  from: number;
  result: Expr;
}

/** The result of the last step that starts at or before `input`. A binary search, since each test evaluates `input`. */
function buildStepFunction(input: Expr, steps: Step[]): Expr {
  const middle = steps.length >> 1;
  const { from = 0, result = value(null) } = steps[middle] ?? {};
  if (steps.length <= 1) return result;
  return when(
    [op(input, '<', from), buildStepFunction(input, steps.slice(0, middle))],
    [undefined, buildStepFunction(input, steps.slice(middle))],
  );
}
