import { describeDefect } from '../model/file-schema.ts';
import { ALL_TIME, getBoundingInterval, type Interval } from '../model/interval.ts';
import { DAY, formatTime, HOUR, splitIntoHours } from '../model/time.ts';
import { escapeRegex, groupBy } from '../model/util.ts';
import type { Spec } from '../spec/spec.ts';
import { toArray } from './coalesce.ts';
import {
  and,
  call,
  cast,
  combine,
  isIn,
  isNotTrue,
  isNull,
  matches,
  not,
  op,
  or,
  toNumber,
  value,
  when,
  type Expr,
} from './expr.ts';
import { buildJsonTextChecks, parseJson, readArray, splitArray, type ArrayType } from './json-values.ts';
import type { Check, RawField } from './readers/types.ts';
import { parseLocalTime, type LocalTimeText } from './zones.ts';

/** A field as a value of some type, and the ways in which Druid would get it wrong without a word. */
export interface Reading {
  value: Expr;
  checks: Check[];
}

/** Up to here a double holds every whole number. */
const EXACT_DOUBLE = 2 ** 53;
/** Java's `$` would also match before a final line terminator, with which the cast gives null. */
const NUMBER = '^[+-]?(?:\\d+\\.?\\d*|\\.\\d+)(?:[eE][+-]?\\d{1,3})?\\z';
/** Those that are within a float's range whatever their digits. */
const SMALL_NUMBER = '^[+-]?(?:\\d{1,25}(?:\\.\\d*)?|\\.\\d+)(?:[eE](?:-\\d{1,3}|[+]?\\d))?\\z';
/** A longer one may be whole only after it is rounded to a double. */
const SHORT_MANTISSA = '^[+-]?(?:\\d+(?:\\.0*)?|[\\d.]{1,17}0*(?:[eE](?:[+]?\\d+|-\\d{1,2}))?)$';
const MAX_NUMBERS = { double: Number.MAX_VALUE, float: 3.4028235677973362e38 };
/** From the year 0 to the first day of 10000, which is 9999-12-31 in some zones. */
const VALID_INSTANTS = { start: Date.parse('0000-01-01T00:00Z'), end: Date.parse('+010000-01-02T00:00Z') };
const MILLIS_PER: Record<string, number> = { days: DAY, seconds: 1000, millis: 1, micros: 1e-3, nanos: 1e-6 };

function isInstant({ kind }: RawField): boolean {
  return kind in MILLIS_PER;
}

function isText({ kind }: RawField): boolean {
  return kind === 'text' || kind === 'string';
}

function withoutNulls(text: Expr, nulls: string[]): Expr {
  return nulls.length > 0 ? when([isIn(text, nulls), null], [undefined, text]) : text;
}

function buildEncodingChecks({ textFormat }: Spec, name: string, text: Expr): Check[] {
  const check = { reason: describeDefect(name, 'encoding'), when: call('CONTAINS_STRING', text, '\uFFFD') };
  return textFormat.allowReplacementCharacter ? [] : [check];
}

function getRoundingChecks(name: string, { decimal }: RawField): Check[] {
  const reason = `${name} has too many digits for Druid's reader (store it as INT64, or with a precision over 18)`;
  return decimal?.isInexact ? [{ reason, when: decimal.isInexact }] : [];
}

function readInstant(name: string, raw: RawField): Reading {
  const millis = toMillis(raw.expr, raw.kind);
  const isOutside = or(op(millis, '<', VALID_INSTANTS.start), op(millis, '>=', VALID_INSTANTS.end));
  return { value: millis, checks: [{ reason: `${name} is not a time in the years 0 to 9999`, when: isOutside }] };
}

export function readString(spec: Spec, name: string, raw: RawField): Reading {
  if (raw.decimal) return { value: raw.decimal.text, checks: getRoundingChecks(name, raw) };
  if (isInstant(raw)) {
    const { value: millis, checks } = readInstant(name, raw);
    return { value: cast(call('MILLIS_TO_TIMESTAMP', millis), 'string'), checks };
  }
  if (!isText(raw)) return { value: cast(raw.expr, 'string'), checks: [] };
  return {
    value: withoutNulls(raw.expr, spec.textFormat.nulls),
    checks: raw.kind === 'text' ? buildEncodingChecks(spec, name, raw.expr) : [],
  };
}

export function readBoolean(spec: Spec, name: string, raw: RawField): Reading {
  const text = call('LOWER', call('TRIM', readString(spec, name, raw).value));
  const flag = when([matches(text, '^(?:true|t|yes|y|1)$'), 1], [matches(text, '^(?:false|f|no|n|0)$'), 0]);
  const reason = `${name} is not true, false, yes, no, 1 or 0 (see source.nulls)`;
  return { value: flag, checks: [{ reason, when: and(op(text, '<>', ''), isNull(flag)) }] };
}

/** A text, as in CSV, must be JSON itself. */
function readJsonText(spec: Spec, name: string, raw: RawField): Reading {
  if (raw.kind === 'json') return { value: raw.expr, checks: buildEncodingChecks(spec, name, raw.expr) };
  const { value: text, checks } = readString(spec, name, raw);
  return { value: isInstant(raw) ? call('CONCAT', '"', text, '"') : call('NULLIF', text, ''), checks };
}

export function readJson(spec: Spec, name: string, raw: RawField): Reading {
  const { value: text, checks } = readJsonText(spec, name, raw);
  return {
    value: parseJson(text),
    checks: [...checks, ...(raw.kind === 'json' ? [] : buildJsonTextChecks(name, text))],
  };
}

export function createArrayReader(type: ArrayType): typeof readStrings {
  return (spec, name, raw, separator) => {
    const { value: text, checks } = separator ? readString(spec, name, raw) : readJsonText(spec, name, raw);
    const array = separator ? splitArray(name, type, text, separator) : readArray(name, type, text);
    return { value: array.value, checks: [...checks, ...array.checks] };
  };
}

export function readStrings(spec: Spec, name: string, raw: RawField, separator?: string): Reading {
  if (raw.kind === 'list') {
    const { sql, native } = toArray(raw.expr);
    const joined = combine('string', [raw.expr], `ARRAY_TO_STRING(${sql}, '')`, `array_to_string(${native},'')`);
    return {
      value: raw.expr,
      checks: raw.defects?.includes('encoding') ? buildEncodingChecks(spec, name, joined) : [],
    };
  }
  const { value: text, checks } = readString(spec, name, raw);
  if (!separator) return { value: text, checks };
  const { sql, native } = value(escapeRegex(separator));
  const values = combine(
    'strings',
    [text],
    `STRING_TO_MV(${text.sql}, ${sql})`,
    `string_to_array(${text.native},${native})`,
  );
  return { value: { ...values, array: `STRING_TO_ARRAY(${text.sql}, ${sql})` }, checks };
}

/** A number's text as Java writes it. Marks are only removed from text that uses them rightly, so `1,5` is never 15. */
function normalizeNumber({ textFormat: { nulls, decimal, thousands } }: Spec, raw: RawField): Expr {
  const text = withoutNulls(call('TRIM', raw.expr), nulls);
  if (decimal === '.' && !thousands) return text;
  const groups = thousands ? `\\d{1,3}(?:${escapeRegex(thousands)}\\d{3})+|` : '';
  const ungrouped = thousands ? call('REPLACE', text, thousands, '') : text;
  return when(
    [
      matches(text, `^[+-]?(?:${groups}\\d*)(?:${escapeRegex(decimal)}\\d*)?(?:[eE][+-]?\\d+)?$`),
      call('REPLACE', ungrouped, decimal, '.'),
    ],
    [undefined, call('CONCAT', '?', text)],
  );
}

function isWhole(number: Expr): Expr {
  return and(op(number, '=', call('FLOOR', number)), op(call('ABS', number), '<', EXACT_DOUBLE));
}

const NUMBER_HINT = '(see source.decimal, source.thousands and source.nulls)';

export function readDouble(spec: Spec, name: string, raw: RawField): Reading {
  return readFloatingPoint(spec, name, raw, 'double');
}

export function readFloat(spec: Spec, name: string, raw: RawField): Reading {
  return readFloatingPoint(spec, name, raw, 'float');
}

/** NaN is null, since one would turn every sum over it into NaN. */
function readFloatingPoint(spec: Spec, name: string, raw: RawField, type: keyof typeof MAX_NUMBERS): Reading {
  if (isInstant(raw)) {
    const { value: millis, checks } = readInstant(name, raw);
    return { value: cast(millis, 'double'), checks };
  }
  const exceeds = (number: Expr, limit: keyof typeof MAX_NUMBERS): Expr =>
    op(call('ABS', number), '>', toNumber(MAX_NUMBERS[limit].toExponential()));
  const tooLarge = `${name} is too large for a ${type}`;
  if (isText(raw)) {
    const text = normalizeNumber(spec, raw);
    const number = cast(text, 'double');
    // Most rows are judged by the first pattern alone.
    const isBad = when(
      [matches(text, SMALL_NUMBER), value(false)],
      [matches(text, NUMBER), exceeds(number, type)],
      [undefined, not(isIn(text, ['', 'NaN']))],
    );
    const checks: Check[] = [
      { reason: tooLarge, when: and(matches(text, NUMBER), exceeds(number, type)), isRefinement: true },
      { reason: `${name} is not a number ${NUMBER_HINT}`, when: isBad },
    ];
    return { value: cast(call('NULLIF', text, 'NaN'), 'double'), checks };
  }
  const number = cast(raw.expr, 'double');
  if (raw.kind !== 'double' || raw.decimal || raw.isFinite || number.direct) return { value: number, checks: [] };
  // Druid orders NaN after Infinity, so only those two are formatted.
  const isNaN = and(exceeds(number, 'double'), op(cast(number, 'string'), '=', 'NaN'));
  const overflows = and(exceeds(number, 'float'), not(exceeds(number, 'double')));
  return {
    value: when([isNaN, null], [undefined, number]),
    checks: type === 'float' ? [{ reason: tooLarge, when: overflows }] : [],
  };
}

export function readLong(spec: Spec, name: string, raw: RawField): Reading {
  if (raw.kind === 'long') return { value: raw.expr, checks: [] };
  if (isInstant(raw)) return readInstant(name, raw);
  const reason = `${name} is not a whole number ${NUMBER_HINT}, or is too large to be read exactly`;
  if (raw.decimal) {
    const whole = call('PARSE_LONG', call('REGEXP_EXTRACT', raw.decimal.text, '^(-?\\d++)(?:\\.0*+)?$', 1));
    const isBad = and(not(isNull(raw.decimal.text)), isNull(whole));
    return { value: whole, checks: [...getRoundingChecks(name, raw), { reason, when: isBad }] };
  }
  const text = normalizeNumber(spec, raw);
  const number = cast(isText(raw) ? text : raw.expr, 'double');
  if (!isText(raw)) return { value: cast(number, 'long'), checks: [{ reason, when: not(isWhole(number)) }] };
  const exact = call('PARSE_LONG', text);
  // Only text that is not plain digits gets this far: `3.0`, `1e3`, and JSON's true and false.
  const otherForm = and(matches(text, NUMBER), matches(text, SHORT_MANTISSA), isWhole(number));
  const others = when([otherForm, cast(number, 'long')], [op(text, '=', 'true'), 1], [op(text, '=', 'false'), 0]);
  const bad = and(isNull(exact), op(text, '<>', ''), isNotTrue(or(otherForm, isIn(text, ['true', 'false']))));
  return { value: call('COALESCE', exact, others), checks: [{ reason, when: bad }] };
}

/** A field whose type is only guessed is a double, which cannot hold the largest whole numbers. */
export function readNumber(spec: Spec, name: string, raw: RawField): Reading {
  const { value: number, checks } = readDouble(spec, name, raw);
  const reason = `${name} is too large to calculate with exactly (declare its type under source.fields)`;
  return { value: number, checks: [...checks, { reason, when: op(call('ABS', number), '>=', EXACT_DOUBLE) }] };
}

function toMillis(number: Expr, unit: string): Expr {
  const factor = MILLIS_PER[unit] ?? 1;
  if (number.type === 'long')
    return factor === 1 ? number : factor > 1 ? op(number, '*', factor) : op(number, '/', Math.round(1 / factor));
  // A fraction such as .123 may be stored a hair too low.
  return cast(call('FLOOR', op(op(number, '*', factor), '+', 0.0005)), 'long');
}

/** The row's time in milliseconds, or null where it cannot be read. */
export function readTime(
  { time: { format, zone } }: Spec,
  raw: RawField,
  bounds: Pick<LocalTimeText, 'window' | 'now' | 'laterOccurrence'>,
): Expr {
  const parse = (text: Expr, pattern: string | null): Expr => parseLocalTime({ text, pattern, zone, ...bounds });
  if (isInstant(raw)) {
    const millis = toMillis(raw.expr, raw.kind);
    if (!raw.local || zone === 'UTC') return millis;
    return parse(call('TIME_FORMAT', call('MILLIS_TO_TIMESTAMP', millis), "yyyy-MM-dd'T'HH:mm:ss.SSS"), null);
  }
  if (raw.timePattern) return parse(raw.expr, raw.timePattern);
  const text = call('TRIM', cast(raw.expr, 'string'));
  if (!(format in MILLIS_PER)) return parse(text, format === 'iso' ? null : format);
  if (!isText(raw)) return toMillis(raw.expr, format);
  return when(
    [matches(text, '^\\d{1,19}$'), toMillis(call('PARSE_LONG', text), format)],
    [matches(text, NUMBER), toMillis(cast(text, 'double'), format)],
  );
}

/** A number that is greater for a newer version, or null. Times are in microseconds, so that close ones do not tie. */
export function readVersion(spec: Spec, raw: RawField, now: number): Expr {
  const bounds = { window: ALL_TIME, now };
  const micros = (millis: Expr): Expr => op(millis, '*', 1000);
  if (isInstant(raw)) return micros(readTime(spec, raw, bounds));
  if (!isText(raw)) {
    const { value: number, checks } = readLong(spec, '', raw);
    return when(...checks.map((check): [Expr, null] => [check.when, null]), [undefined, number]);
  }
  const text = call('TRIM', raw.expr);
  const format = spec.time.format in MILLIS_PER ? 'iso' : spec.time.format;
  const digits = call('RPAD', call('COALESCE', call('REGEXP_EXTRACT', text, '[.,]\\d{3}(\\d{1,3})', 1), '0'), 3, '0');
  const parsed = micros(readTime({ ...spec, time: { ...spec.time, format } }, raw, bounds));
  return call('COALESCE', call('PARSE_LONG', text), op(parsed, '+', call('PARSE_LONG', digits)));
}

const MAX_SPELT_HOURS = 72;

/** A quick test that is true only of times in the hours, and of most of those. It spares Druid a second parse. */
export function readsAsWithin({ time }: Spec, raw: RawField, hours: Interval[]): Expr | undefined {
  const span = getBoundingInterval(hours);
  if (time.format !== 'iso' || !isText(raw) || hours.length === 0 || span.end - span.start > MAX_SPELT_HOURS * HOUR)
    return undefined;
  const stamps = splitIntoHours(hours).map(({ start }) => formatTime(start));
  const days = groupBy(stamps, (stamp) => stamp.slice(0, 10)).map(
    (day) => `${day[0].slice(0, 10)}[T ](?:${day.map((stamp) => stamp.slice(11, 13)).join('|')})`,
  );
  return matches(raw.expr, `^(?:${days.join('|')}):[0-9:.]*+(?:Z|[+]00:00)${time.zone === 'UTC' ? '?' : ''}$`);
}
