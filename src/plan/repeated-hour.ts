// When clocks are set back, a local time without an offset names two instants.
import type { ReadConfigHash, SourceFile } from '../model/file.ts';
import { isAllTime, overlap, type Interval } from '../model/interval.ts';
import { getOffset, HOUR, listTransitions } from '../model/time.ts';
import { getSourceSpec, type Spec } from '../spec/spec.ts';

export interface RepeatedHour {
  first: Interval;
  second: Interval;
}

export function listRepeatedHours({ time: { zone } }: Spec, range: Interval): RepeatedHour[] {
  if (zone === 'UTC' || isAllTime(range)) return [];
  return listTransitions(zone, { start: range.start - 2 * HOUR, end: range.end + 2 * HOUR }).flatMap((time) => {
    const length = getOffset(time - 1, zone) - getOffset(time, zone);
    return length > 0
      ? { first: { start: time - length, end: time }, second: { start: time, end: time + length } }
      : [];
  });
}

/** Which occurrence a source partition's rows belong to. Undefined if it overlaps both or neither. */
export function selectOccurrence({ first, second }: RepeatedHour, sourcePartition: Interval): Interval | undefined {
  const [occurrence, other] = [first, second].filter((interval) => overlap(interval, sourcePartition));
  return other ? undefined : occurrence;
}

export function findLaterOccurrence(spec: Spec, sourcePartition: Interval): number | undefined {
  return listRepeatedHours(spec, sourcePartition).find(
    (hour) => selectOccurrence(hour, sourcePartition) === hour.second,
  )?.second.start;
}

/** Rows that were read as the earlier occurrence move in a rebuild, which must therefore probe their file again. */
export function getReadConfigHash(table: Spec, { source, sourcePartition }: SourceFile): ReadConfigHash {
  const spec = getSourceSpec(table, source?.name);
  const { time, filter } = spec.hashes;
  const laterOccurrence = findLaterOccurrence(spec, sourcePartition);
  return withOccurrence({ time, filter }, laterOccurrence);
}

export function withOccurrence(hash: ReadConfigHash, laterOccurrence: number | undefined): ReadConfigHash {
  return laterOccurrence === undefined ? hash : { ...hash, time: `${hash.time} ${laterOccurrence}` };
}
