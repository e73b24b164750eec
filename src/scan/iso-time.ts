// Druid spends a fifth of a rollup's task on parsing times, so a staged copy has them in milliseconds where it can.
import { HOUR, MINUTE, SECOND } from '../model/time.ts';

/** The milliseconds of the years 2002 to 2285 have this many digits. */
export const MILLIS_DIGITS = 13;
const [MIN_YEAR, MAX_YEAR] = [2002, 2285];
const [ZERO, DASH, COLON, DOT, PLUS, SPACE, LETTER_T, LETTER_Z] = [0x30, 0x2d, 0x3a, 0x2e, 0x2b, 0x20, 0x54, 0x5a];
const SECONDS_END = 'yyyy-MM-ddTHH:mm:ss'.length;
const MAX_FRACTION_DIGITS = 9;

/** Such a file's copy keeps its times as text, for Druid to judge. */
export class InconvertibleTime extends Error {}

let lastDay = { key: NaN, start: NaN };

function readDigit(bytes: Uint8Array, index: number): number {
  const digit = (bytes[index] ?? 0) - ZERO;
  return digit >= 0 && digit <= 9 ? digit : NaN;
}

/** NaN unless it has two digits and is at most `max`. */
function readPair(bytes: Uint8Array, index: number, max = 99): number {
  const pair = 10 * readDigit(bytes, index) + readDigit(bytes, index + 1);
  return pair <= max ? pair : NaN;
}

function getDayStart(year: number, month: number, day: number): number {
  const key = (year * 100 + month) * 100 + day;
  if (key === lastDay.key) return lastDay.start;
  const date = new Date(Date.UTC(year, month - 1, day));
  const isValid = year >= MIN_YEAR && year <= MAX_YEAR && date.getUTCMonth() === month - 1;
  return (lastDay = { key, start: isValid ? date.getTime() : NaN }).start;
}

function readOffset(bytes: Uint8Array, start: number, end: number, isUtc: boolean): number {
  if (start === end) return isUtc ? 0 : NaN;
  if (start + 1 === end) return bytes[start] === LETTER_Z ? 0 : NaN;
  const sign = bytes[start] === PLUS ? 1 : bytes[start] === DASH ? -1 : NaN;
  if (start + '+HH:mm'.length !== end || bytes[start + 3] !== COLON) return NaN;
  return sign * (readPair(bytes, start + 1, 14) * HOUR + readPair(bytes, start + 4, 59) * MINUTE);
}

/** Reads `yyyy-MM-ddTHH:mm:ss[.fraction][Z|±HH:mm]`, also with a space for the T. Only with `isUtc` may it lack an offset. */
export function parseIsoTime(bytes: Uint8Array, start: number, end: number, isUtc: boolean): number {
  const hasSeparators =
    bytes[start + 4] === DASH &&
    bytes[start + 7] === DASH &&
    (bytes[start + 10] === LETTER_T || bytes[start + 10] === SPACE) &&
    bytes[start + 13] === COLON &&
    bytes[start + 16] === COLON;
  const year = readPair(bytes, start) * 100 + readPair(bytes, start + 2);
  let time = getDayStart(year, readPair(bytes, start + 5), readPair(bytes, start + 8));
  time += readPair(bytes, start + 11, 23) * HOUR + readPair(bytes, start + 14, 59) * MINUTE;
  time += readPair(bytes, start + 17, 59) * SECOND;
  let index = start + SECONDS_END;
  if (index + 1 < end && bytes[index] === DOT && readDigit(bytes, index + 1) >= 0) {
    const fractionEnd = Math.min(end, ++index + MAX_FRACTION_DIGITS);
    // Druid truncates to milliseconds too.
    for (let weight = 100; index < fractionEnd && readDigit(bytes, index) >= 0; weight = (weight / 10) | 0)
      time += weight * readDigit(bytes, index++);
  }
  time -= readOffset(bytes, index, end, isUtc);
  if (!hasSeparators || Number.isNaN(time)) throw new InconvertibleTime();
  return time;
}

/** Writes MILLIS_DIGITS bytes, without allocating a string. */
export function writeMillis(output: Uint8Array, start: number, millis: number): void {
  // Each half fits a 32-bit integer, whose division is cheap.
  let high = (millis / 1e6) | 0;
  let low = (millis - high * 1e6) | 0;
  let index = start + MILLIS_DIGITS;
  for (; index > start + 7; low = (low / 10) | 0) output[--index] = ZERO + (low % 10);
  for (; index > start; high = (high / 10) | 0) output[--index] = ZERO + (high % 10);
}
