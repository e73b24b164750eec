import type { S3Object } from './file.ts';
import { unique, type NonEmpty } from './util.ts';

/**
 * How a value reaches Druid's expressions. `text` is checked row by row. The others come from a typed file:
 * those from `isoDate` to `nanos` are instants, and Parquet stores a `decimal` as an integer and a `bigDecimal` as bytes.
 * `decimalText` is a decimal in a staged file, and `json` is any value as JSON text.
 */
export type ValueKind =
  | 'text'
  | 'string'
  | 'long'
  | 'double'
  | 'boolean'
  | 'decimal'
  | 'bigDecimal'
  | 'decimalText'
  | 'isoDate'
  | 'days'
  | 'millis'
  | 'micros'
  | 'nanos'
  | 'list'
  | 'json';

const DEFECTS = {
  shape: 'holds an object or a list',
  surrogate: 'has a lone surrogate, which is not valid Unicode',
  range: 'has an infinity, a number with more digits than a double holds, or a time past the year 9999',
  encoding: 'is not UTF-8 (or holds U+FFFD: see source.allowReplacementCharacter)',
};

/** What makes a value's row a bad row, whatever the type of its column. */
export type Defect = keyof typeof DEFECTS;

export function describeDefect(fieldName: string, defect: Defect): string {
  return `${fieldName} ${DEFECTS[defect]}`;
}

export const NOT_JSON = 'the line is not a JSON object';

export function describeFieldCount(columnCount: number, hasQuotes: boolean): string {
  return `the line does not have ${columnCount} fields${hasQuotes ? ', or has a stray quote' : ''}`;
}

/** A value is plain if its text has the one form of this type that Druid reads exactly without any check. */
export type PlainType = 'long' | 'double' | 'string';

/** Where one of the spec's fields is in a file. */
export interface FieldSource {
  /** The name as this file spells it, or a JSONPath. */
  name: string;
  /** Its names in the rows that do not have `name`. */
  otherNames?: string[];
  kind: ValueKind;
  /** Those that some row has, or may have. */
  defects?: Defect[];
  /** A scan has found that each value is plain or null. */
  plainType?: PlainType;
  /** A scan has found that each value is an ISO time with this Joda pattern, or null. */
  timePattern?: string;
  /** In a staged file: some values have escapes. */
  isEscaped?: true;
  /** In a staged file: some values are EMPTY_CELL. */
  hasEmptyText?: true;
  /** Position in a delimited line. */
  index?: number;
  /** Decimal places of a `decimal` or `bigDecimal`. */
  scale?: number;
  /** Druid's reader passes its digits through a double. */
  isRounded?: true;
  /** It may have a value near 10^18 unscaled, to which that reader does not apply the scale. */
  mayBeUnscaled?: true;
  /** A wall-clock time that `time.zone` turns into an instant. */
  local?: true;
}

/** All that a statement must know to read a file. Files of one shape are read together. */
export interface FileSchema {
  /** By field name. An optional field that the file lacks has no entry. */
  fields: Record<string, FieldSource>;
  delimited?: {
    delimiter: string;
    /** Spaces follow each delimiter, and are not part of the values. */
    padded: boolean;
    columns: number;
    /** The header and the title rows above it. */
    skip: string[];
    /** A scan has found that Druid's own CSV or TSV reader splits each line correctly. */
    plainFormat?: 'csv' | 'tsv';
  };
  /** JSON that Druid's own reader cannot take, or cannot judge row by row, is read as lines and parsed in SQL. */
  asLines?: true;
  /** A scan has found that no log line has an escape or brackets in a value, so that a simpler pattern reads them. */
  plainLogs?: { hasBlankLines: boolean };
  /** Druid reads the file's transcoded copy. `malformed` has the reasons of the records that could not be parsed. */
  staged?: { malformed: string[]; format?: 'tsv'; hasFilePath?: true };
}

/** The transcoded copy of a file. Its parts count only together. */
export interface StagedCopy {
  bucket: string;
  keys: string[];
}

/** What follows the fields in a staged row: the record's text, why it is a bad row, its file's key, and its source's name. */
const STAGED_EXTRAS = ['content', 'reasons', 'filePath', 'sourceName'] as const;

/** Named by position, so that one statement can read copies with different numbers of fields. */
export function listStagedColumns(fieldCount: number): string[] {
  return Array.from({ length: fieldCount + STAGED_EXTRAS.length }, (_, index) => `c${index}`);
}

export function getStagedColumn({ fields }: FileSchema, extra: (typeof STAGED_EXTRAS)[number]): string {
  return `c${Object.keys(fields).length + STAGED_EXTRAS.indexOf(extra)}`;
}

export const ESCAPE = '\u0002';
/** In a staged TSV file, this cell is an empty text, and an empty cell is null. */
export const EMPTY_CELL = '"';
/** To be decoded in this order. A quote is escaped only where it is the whole value. */
export const ESCAPE_CODES = { [EMPTY_CELL]: 'q', '\t': 't', '\n': 'n', '\r': 'r', [ESCAPE]: 'x' };

/** Delimited, so that no reason is a substring of another. */
export function encodeReason(reason: string): string {
  return `\n${reason}\n`;
}

/** Files with equal keys can be read by one statement, under the result of `mergeFileSchemas`. */
export function getFileSchemaKey({ fields, delimited, asLines, staged }: FileSchema): unknown {
  const sources = Object.entries(fields).map(([name, source]) => [
    name,
    {
      ...source,
      plainType: undefined,
      timePattern: undefined,
      isEscaped: undefined,
      hasEmptyText: undefined,
      defects: staged ? undefined : source.defects,
    },
  ]);
  return [sources, delimited && { ...delimited, plainFormat: undefined }, asLines, staged && [staged.format]];
}

/** Keeps each check that any of the files needs. */
export function mergeFileSchemas([first, ...others]: NonEmpty<FileSchema>): FileSchema {
  const all = [first, ...others];
  const getCommon = <T>(values: T[]): T | undefined =>
    values.every((value) => value === values[0]) ? values[0] : undefined;
  // Lines without quotes are valid in both formats.
  const formats = unique(all.map(({ delimited }) => delimited?.plainFormat));
  const plainFormat = formats.includes(undefined) ? undefined : formats.includes('csv') ? 'csv' : 'tsv';
  const fields = Object.entries(first.fields).map(([name, source]): [string, FieldSource] => {
    const sources = all.map((schema) => schema.fields[name]);
    const defects = unique(sources.flatMap((one) => one?.defects ?? [])).sort();
    return [
      name,
      {
        ...source,
        defects: defects.length > 0 ? defects : undefined,
        plainType: getCommon(sources.map((one) => one?.plainType)),
        timePattern: getCommon(sources.map((one) => one?.timePattern)),
        hasEmptyText: sources.some((one) => one?.hasEmptyText) || undefined,
        isEscaped: sources.some((one) => one?.isEscaped) || undefined,
      },
    ];
  });
  return {
    ...first,
    fields: Object.fromEntries(fields),
    delimited: first.delimited && { ...first.delimited, plainFormat },
    plainLogs: all.every(({ plainLogs }) => plainLogs)
      ? { hasBlankLines: all.some(({ plainLogs }) => plainLogs?.hasBlankLines) }
      : undefined,
    staged: first.staged && {
      ...first.staged,
      malformed: unique(all.flatMap(({ staged }) => staged?.malformed ?? [])).sort(),
      hasFilePath: getCommon(all.map(({ staged }) => staged?.hasFilePath)),
    },
  };
}

/** Whether a copy has the file's key and source in each row. That lets small files share a task, and would slow down a large one. */
export function fitsStagedPath({ key, size }: S3Object): boolean {
  return size <= 8_000_000 && !/[\p{Cc}"]/u.test(key);
}
