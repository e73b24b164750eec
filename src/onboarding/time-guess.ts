import { normalizeName } from '../inspect/names.ts';
import type { Interval } from '../model/interval.ts';
import { DAY, parseTime } from '../model/time.ts';
import { escapeRegex, getMax, getMin, sum } from '../model/util.ts';
import { quoteName } from '../compiler/expr.ts';
import type { SampledColumn } from './samples/sample.ts';

const EPOCHS = { seconds: 1e3, millis: 1, micros: 1e-3, nanos: 1e-6 };
const DATES = ['yyyy/M/d', 'd/M/yyyy', 'M/d/yyyy', 'd.M.yyyy', 'd-M-yyyy', 'MMM d yyyy', 'd MMM yyyy', 'MMM d, yyyy'];
/** Joda patterns that `parseWithPattern` reads too. */
const PATTERNS = [
  'yyyyMMddHH',
  'yyyyMMddHHmmss',
  'yyyyMMdd',
  'yyyy-MM',
  "yyyy-MM-dd HH:mm:ss 'UTC'",
  "yyyy-MM-dd HH:mm:ss.SSS 'UTC'",
  ...DATES.flatMap((date) =>
    ['', ' H:mm:ss', ' H:mm:ss.SSS', ' H:mm', ' h:mm:ss a', ' h:mm a'].map((clock) => date + clock),
  ),
];
const FORMATS = ['iso', ...Object.keys(EPOCHS), ...PATTERNS];
const MONTHS = 'jan feb mar apr may jun jul aug sep oct nov dec'.split(' ');
const MAX_VALUES_PER_FILE = 200;
const NEAR_MS = 3 * DAY;
/** A number is taken for a time only within these years. */
const PLAUSIBLE = { start: Date.UTC(1990, 0), end: Date.UTC(2100, 0) };
const TIME_NAME =
  /^(__time|@?ts|@?time|@?timestamp|date|event_?(time|ts|timestamp|date)|date_?time)$|(_at|_ts|time|timestamp|date|day|month)$/i;

function parseAs(text: string, format: string): number {
  if (format === 'iso') return parseTime(text) ?? NaN;
  return format in EPOCHS
    ? Number(text) * EPOCHS[format as keyof typeof EPOCHS]
    : (parseWithPattern(text, format) ?? NaN);
}

function parseWithPattern(text: string, pattern: string): number | undefined {
  const regex = pattern.replace(/'([^']*)'|([A-Za-z])\2*|./g, (token, literal?: string, letter?: string) => {
    if (!letter) return escapeRegex(literal ?? token);
    const digits = `\\d{${token.length > 1 ? token.length : '1,2'}}`;
    return `(?<${letter}>${letter === 'a' ? '[AP]M' : token === 'MMM' ? '[A-Za-z]{3}' : digits})`;
  });
  const { y, M = '', d = '1', H, h, a, m = '0', s = '0', S = '0' } = new RegExp(`^${regex}$`).exec(text)?.groups ?? {};
  const hour = H ?? (Number(h ?? 0) % 12) + (a === 'PM' ? 12 : 0);
  const [month, day, ...clock] = [MONTHS.indexOf(M.toLowerCase()) + 1 || M, d, hour, m, s].map((part) =>
    `${part}`.padStart(2, '0'),
  );
  return y === undefined ? undefined : parseTime(`${y}-${month}-${day}T${clock.join(':')}.${S}`);
}

export interface TimeSample {
  /** Undefined if the path has no time. */
  partition?: Interval;
  columns: SampledColumn[];
}

export interface TimeGuess {
  /** One, or a date and a time of day. */
  fields: string[];
  sql?: string;
  format: string;
  /** Another format that reads the same values differently. */
  rivalFormat?: string;
  /** How much older than its folder the oldest sampled row is. */
  latenessMs: number;
  /** Of the sampled rows. Undefined if no value was seen. */
  span?: Interval;
  /** Its name leaves no doubt that it is the rows' time. */
  hasTimeName: boolean;
  /** Lower is likelier. */
  cost: number;
}

interface Candidate extends SampledColumn {
  fields: string[];
  sql?: string;
}

/** Each column, and a date column together with a time of day. */
function listCandidates(columns: SampledColumn[]): Candidate[] {
  const hasOnly =
    (pattern: RegExp) =>
    ({ values, isInstant }: SampledColumn) =>
      !isInstant && values.length > 0 && values.every((text) => pattern.test(text));
  const [date, clock] = [
    columns.find(hasOnly(/^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}$/)),
    columns.find(hasOnly(/^\d\d?:\d\d(:\d\d(\.\d+)?)?$/)),
  ];
  const singles = columns.map((column) => ({ ...column, fields: [column.field] }));
  if (!date || !clock) return singles;
  const values = date.values.map((text, index) => `${text} ${clock.values[index]}`);
  const sql = `${quoteName(date.field)} || ' ' || ${quoteName(clock.field)}`;
  return [
    { field: 'datetime', fields: [date.field, clock.field], sql, values },
    ...singles.filter(({ field }) => field !== date.field),
  ];
}

/**
 * The time column is the one whose values lie nearest to their folder's time, which also tells day from month. Without
 * folders its name decides. `onlyField` is a column that is known to be the time.
 */
export function guessTime(samples: TimeSample[], onlyField?: string): TimeGuess | undefined {
  const candidatesByFile = samples.map(({ columns }) =>
    listCandidates(onlyField ? columns.filter(({ field }) => field === onlyField) : columns),
  );
  const guesses = (candidatesByFile[0] ?? []).flatMap((candidate) => {
    const found = candidatesByFile.map((others) =>
      others.find(({ field }) => normalizeName(field) === normalizeName(candidate.field)),
    );
    // A row without a time would be a bad row.
    if (!onlyField && found.some((column) => !column || column.isSparse || column.values.includes(''))) return [];
    const values = found.flatMap((column, index) =>
      (column?.values ?? [])
        .filter(Boolean)
        .slice(0, MAX_VALUES_PER_FILE)
        .map((text) => ({ text, partition: samples[index]?.partition })),
    );
    return listGuesses(candidate, values, onlyField !== undefined);
  });
  const [best, ...others] = guesses.sort((a, b) => a.cost - b.cost);
  const rival = others.find(
    ({ fields, cost, span }) => fields === best?.fields && cost === best.cost && span?.start !== best.span?.start,
  );
  return best && { ...best, rivalFormat: rival?.format };
}

function listGuesses(
  column: Candidate,
  values: { text: string; partition?: Interval }[],
  isGiven: boolean,
): TimeGuess[] {
  const { field, fields, sql, isInstant, type } = column;
  const named = TIME_NAME.exec(field.split('.').at(-1) ?? '');
  const hasTimeName = isGiven || named?.[1] !== undefined;
  const base = { fields, sql, hasTimeName, latenessMs: 0 };
  const nameCost = hasTimeName ? 0 : named ? DAY / 2 : DAY;
  if (values.length === 0) {
    const format = isInstant || type === 'string' ? 'iso' : 'millis';
    return isInstant || (type && hasTimeName)
      ? [{ ...base, format, cost: nameCost + (isInstant ? 0 : 2 * NEAR_MS) }]
      : [];
  }
  const fitting = (isInstant ? ['iso'] : FORMATS).filter(
    (format) => !Number.isNaN(parseAs(values[0]?.text ?? '', format)),
  );
  return fitting.flatMap((format) => {
    const times = values.map(({ text }) => parseAs(text, format));
    if (times.some(Number.isNaN)) return [];
    const span = { start: getMin(times), end: getMax(times) + 1 };
    const isNumeric = /^[\d.]+$/.test(values[0]?.text ?? '') && !format.includes('.');
    if (isNumeric && (span.start < PLAUSIBLE.start || span.end > PLAUSIBLE.end)) return [];
    if (!values[0]?.partition)
      return isNumeric && !named && !isGiven ? [] : [{ ...base, format, span, cost: nameCost }];

    const ages = values.map(({ partition = span }, index) => {
      const time = times[index] ?? 0;
      return time < partition.start ? partition.start - time : Math.min(0, partition.end - 1 - time);
    });
    const near = ages.filter((age) => Math.abs(age) < NEAR_MS);
    // Rows further off than this would be bad rows.
    const isAllowed = ages.every((age) => age < 30 * DAY && age > -DAY);
    const cost = nameCost + sum(near.map(Math.abs)) / near.length;
    return isAllowed && near.length >= ages.length / 2
      ? [{ ...base, format, span, latenessMs: getMax([0, ...near]), cost }]
      : [];
  });
}
