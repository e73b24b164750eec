// The values that every format's reader gives, and their text in a staged file.
import type { Defect, PlainType, ValueKind } from '../model/file-schema.ts';
import type { ReadField } from '../spec/read-plan.ts';
import { findTimeFormat, type TimeFormat } from './time-format.ts';

export type Scalar = string | number | boolean | Date | ExactNumber;
export type Value = Scalar | null | undefined | Value[] | RecordValue;
export interface RecordValue {
  [key: string]: Value;
}

/** A number whose text a JavaScript number would not keep. */
export class ExactNumber {
  readonly text: string;
  /** Druid's JSON parser would change its value. */
  readonly isRounded: boolean;

  constructor(text: string, isRounded = false) {
    this.text = text;
    this.isRounded = isRounded;
  }

  toJSON(): unknown {
    return (JSON as JSON & { rawJSON(text: string): unknown }).rawJSON(this.text);
  }
}

export function isContainer(value: Value): value is Value[] | RecordValue {
  return typeof value === 'object' && value !== null && !(value instanceof ExactNumber || value instanceof Date);
}

export function isRecord(value: Value): value is RecordValue {
  return isContainer(value) && !Array.isArray(value);
}

/** As Java writes it, so that a `string` column has the same text whether or not the file was transcoded. */
function formatDouble(number: number): string {
  const magnitude = Math.abs(number);
  if (!Number.isFinite(number)) return String(number);
  if (number === 0) return Object.is(number, -0) ? '-0.0' : '0.0';
  if (magnitude >= 1e-3 && magnitude < 1e7) return Number.isInteger(number) ? `${number}.0` : String(number);
  return number
    .toExponential()
    .replace(/^(-?\d)e/, '$1.0e')
    .replace(/e\+?/, 'E');
}

export function fromDouble(number: number): Scalar {
  return Number.isInteger(number) ? new ExactNumber(formatDouble(number)) : number;
}

export function fromInteger(integer: bigint): Scalar {
  const number = Number(integer);
  return Number.isSafeInteger(number)
    ? number
    : new ExactNumber(String(integer), BigInt.asIntN(64, integer) !== integer);
}

function getSignificantDigits(literal: string): string {
  return /[1-9](?:\d*[1-9])?/.exec(literal.replace(/[eE].*|\./g, ''))?.[0] ?? '';
}

export function fromJsonNumber(literal: string): Scalar {
  const number = Number(literal);
  if (!/[.eE]/.test(literal)) {
    if (literal.length > 20) return new ExactNumber(literal, true);
    return literal.length < 16 ? number : fromInteger(BigInt(literal));
  }
  // Before version 19, Java prints some doubles above 2^53 with other digits.
  const keepsValue =
    Math.abs(number) < 2 ** 53 && getSignificantDigits(literal) === getSignificantDigits(number.toExponential());
  return keepsValue ? fromDouble(number) : new ExactNumber(literal, true);
}

/** `unscaled` is an integer, or its big-endian two's complement. */
export function fromDecimal(unscaled: number | bigint | Uint8Array, scale: number): Scalar {
  const integer =
    typeof unscaled === 'object'
      ? BigInt.asIntN(8 * unscaled.length, BigInt(`0x0${Buffer.from(unscaled).toString('hex')}`))
      : BigInt(unscaled);
  if (scale === 0) return fromInteger(integer);
  const digits = String(integer < 0n ? -integer : integer).padStart(scale + 1, '0');
  const text = `${integer < 0n ? '-' : ''}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
  return new ExactNumber(text, getSignificantDigits(text).length > 15);
}

const NANOS_PER: Record<string, bigint> = { millis: 1_000_000n, micros: 1000n, nanos: 1n };

export function fromTimestamp(count: bigint, unit: string): Date {
  const nanos = count * (NANOS_PER[unit] ?? 1n);
  return new Date(Number(nanos / 1_000_000n - (nanos % 1_000_000n < 0n ? 1n : 0n)));
}

/** `HH:mm:ss`, with a fraction if there is one. */
export function fromTimeOfDay(count: number | bigint, unit: string): string {
  const nanos = BigInt(count) * (NANOS_PER[unit] ?? 1n);
  const seconds = nanos / 1_000_000_000n;
  const clock = [seconds / 3600n, (seconds / 60n) % 60n, seconds % 60n].map((part) => String(part).padStart(2, '0'));
  return clock.join(':') + `.${String(nanos % 1_000_000_000n).padStart(9, '0')}`.replace(/\.?0*$/, '');
}

/** Far outside the range that the row checks accept. */
const INVALID_MILLIS = String(2 ** 53);

/** Fifteen digits fit a double, through which some of Druid's readers pass a number. */
const INTEGER = String.raw`(?:0|-?[1-9]\d{0,14})`;
const PLAIN_NUMBERS = { long: INTEGER, double: String.raw`(?:${INTEGER}(?:\.\d{1,20})?|-0\.\d{0,19}[1-9])` };
const PLAIN_CELLS = {
  long: new RegExp(`^${PLAIN_NUMBERS.long}$`),
  double: new RegExp(`^${PLAIN_NUMBERS.double}(?:E-?\\d)?$`),
  string: /^[^\uFFFD]*$/,
};

export type Cell = string | (string | null)[] | null;

/** What all values of a field have been so far. A template must match no value that would change this. */
export interface CellForm {
  /** Undefined for any text without special characters. */
  pattern?: string;
  hasEmptyText: boolean;
}

/** Turns one field's values into cells, and records what is wrong with them. */
export class CellEncoder {
  /** Of all values so far. */
  readonly defects = new Set<Defect>();
  /** Of the last value. */
  defect?: Defect;
  hasRoundedNumber = false;
  hasEmptyText = false;
  /** Unset from the first value that is not plain. */
  plainType?: PlainType;
  /** Of an ISO time: the format of all values so far. Null if they have no common one. */
  timeFormat?: TimeFormat | null;
  private readonly kind: ValueKind;
  private readonly isApproximate: boolean;
  private readonly type: string;

  constructor(kind: ValueKind, { type, isApproximate, plainType, isIsoTime }: ReadField) {
    this.timeFormat = kind === 'text' && isIsoTime ? undefined : null;
    this.plainType = kind === 'text' ? plainType : undefined;
    this.kind = kind;
    this.isApproximate = isApproximate;
    this.type = type;
  }

  get form(): CellForm {
    const numberPattern =
      this.plainType === undefined || this.plainType === 'string' ? undefined : PLAIN_NUMBERS[this.plainType];
    const pattern = this.timeFormat === null ? numberPattern : (this.timeFormat?.pattern ?? '(?!)');
    return { pattern, hasEmptyText: this.hasEmptyText };
  }

  encodeValue(value: Value): Cell {
    this.defect = undefined;
    if (value === null || value === undefined) return null;
    if (this.kind === 'json') return this.encodeJson(value);
    if (this.kind === 'millis' && value instanceof Date)
      return Number.isNaN(value.getTime()) ? INVALID_MILLIS : String(value.getTime());
    if (this.kind !== 'list') {
      const cell = this.encodeScalar(value);
      this.hasEmptyText ||= cell === '';
      if (this.plainType && (cell === null || !PLAIN_CELLS[this.plainType].test(cell))) this.plainType = undefined;
      if (this.timeFormat === undefined) this.timeFormat = findTimeFormat(cell ?? '') ?? null;
      else if (this.timeFormat && !this.timeFormat.regex.test(cell ?? '')) this.timeFormat = null;
      return cell;
    }
    const items = (Array.isArray(value) ? value : [value]).map((item) => this.encodeScalar(item));
    // Druid checks this in every other kind of column, and decides for a list too.
    if (items.some((item) => item?.includes('\uFFFD'))) this.defects.add('encoding');
    return items;
  }

  private reportDefect(defect: Defect): null {
    this.defects.add((this.defect = defect));
    return null;
  }

  private encodeScalar(value: Value): string | null {
    if (typeof value === 'string') return value.isWellFormed() ? value : this.reportDefect('surrogate');
    if (typeof value === 'number') return Number.isSafeInteger(value) ? String(value) : formatDouble(value);
    if (value === null || value === undefined) return null;
    if (typeof value === 'boolean') return String(value);
    if (value instanceof Date) return /^\d{4}-.*/.exec(value.toJSON())?.[0] ?? this.reportDefect('range');
    if (!(value instanceof ExactNumber)) return this.reportDefect('shape');
    this.hasRoundedNumber ||= value.isRounded && !this.isApproximate;
    return value.text;
  }

  private encodeJson(root: Value): string {
    const encodeMember = (key: string, value: Value): unknown => {
      if (!key.isWellFormed()) this.reportDefect('surrogate');
      if (typeof value === 'string' || value instanceof Date) {
        const text = this.encodeScalar(value);
        return /^(long|double)\[/.test(this.type) && text && value instanceof Date ? value.getTime() : text;
      }
      if (value instanceof ExactNumber && value.isRounded && this.type === 'string[]') return this.encodeScalar(value);
      if (value === Infinity || value === -Infinity) return this.reportDefect('range');
      if (value instanceof ExactNumber && value.isRounded && !this.isApproximate && !isWrittenDouble(value.text))
        return this.reportDefect('range');
      return value instanceof ExactNumber ? value.toJSON() : value;
    };
    return JSON.stringify(root, function (this: RecordValue, key) {
      return encodeMember(key, this[key]);
    });
  }
}

/** A program that prints a double with 17 digits means that double, so nothing is lost by storing it. */
function isWrittenDouble(literal: string): boolean {
  const [digits, number] = [getSignificantDigits(literal), Number(literal)];
  if (!/[.eE]/.test(literal) || digits.length > 17 || !Number.isFinite(number)) return false;
  return getSignificantDigits(number.toPrecision(digits.length)) === digits;
}
