import { CsvDialect, type CsvOptions } from '../../inspect/csv-dialect.ts';
import { DELIMITERS, FIELDS_DIRECTIVE, parseFieldsDirective } from '../../inspect/delimited.ts';
import { groupBy, isEqual, truncate } from '../../model/util.ts';
import { findKnownLog } from './aws-logs.ts';
import { inferTextType, MAX_SAMPLED_ROWS, type Sample, type SampledColumn } from './sample.ts';

/** Hive and Athena separate the values of a text file with this, and write null as `\N`. */
const HIVE_DELIMITER = '\x01';
const NULL_LIKE = /^(|-|\\N|null|n\/?a|nan|none|nil|unknown|missing|undefined)$/i;

interface Table extends CsvOptions {
  /** From the first that has the usual width. */
  rows: string[][];
  firstRecord: string;
  width: number;
  /** The share of the records that are well-formed and have that width. */
  regularity: number;
}

/** Title rows are narrower than the table, or mostly empty. */
function parseTable(lines: string[], options: CsvOptions): Table {
  const dialect = new CsvDialect({ ...options, padded: options.delimiter !== ' ' });
  const records = dialect
    .joinLines(lines)
    .filter(
      (record) =>
        record.trim() !== '' && !(options.comment && record.startsWith(options.comment)) && !/^sep=.$/.test(record),
    )
    .slice(0, MAX_SAMPLED_ROWS);
  const rows = records.map((record) => (dialect.isWellFormed(record) ? dialect.parseCells(record) : []));
  const [commonest] = groupBy(rows, (row) => row.length).sort(
    (a, b) => b.length - a.length || b[0].length - a[0].length,
  );
  const width = commonest?.[0].length ?? 0;
  const isFull = (row: string[]): boolean =>
    row.length === width && (row.filter(Boolean).length > width / 2 || row.some(isTypedValue));
  const start = Math.max(0, rows.findIndex(isFull));
  const regular = rows.slice(start).filter((row) => row.length === width);
  const recordCount = records.length + Number(dialect.unclosedRecord !== '');
  return {
    ...options,
    rows: regular,
    firstRecord: records[start] ?? '',
    width,
    regularity: regular.length / Math.max(1, recordCount),
  };
}

/** A number, a date, a boolean or a UUID, none of which is a usual column name. */
function isTypedValue(cell: string): boolean {
  return /^([-+$]?\d[\d.,]*(e[-+]?\d+)?|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([T ].*)?|true|false|[0-9a-f]{8}-[0-9a-f-]{27})$/i.test(
    cell.trim(),
  );
}

/** Undefined if the rows do not show it. */
function detectHeader([first = [], ...others]: string[][]): boolean | undefined {
  // Files that were concatenated repeat their header.
  const rest = others.filter((row) => !isEqual(row, first));
  const columns = first.map((cell, index) => ({
    cell,
    below: rest.map((row) => row[index] ?? '').filter((text) => !NULL_LIKE.test(text)),
  }));
  const named = columns.filter(({ cell }) => !NULL_LIKE.test(cell) && !isTypedValue(cell));
  const hasNameAboveValues = named.some(({ below }) => below.length > 0 && below.every(isTypedValue));
  const hasValue = first.some(isTypedValue);
  // A pivot table has years or dates for names.
  const mayBePivot =
    named.length > 0 && first.filter(isTypedValue).every((cell) => /^(19|20)\d\d(-\d\d){0,2}$/.test(cell));
  const hasShape = (text: string, cell: string): boolean => text.replace(/\d/g, '0') === cell.replace(/\d/g, '0');
  if (
    mayBePivot &&
    columns.some(({ cell, below }) => isTypedValue(cell) && !below.every((text) => hasShape(text, cell)))
  )
    return undefined;
  const looksLikeRow = hasValue || named.some(({ cell, below }) => below.includes(cell));
  return looksLikeRow === hasNameAboveValues ? undefined : hasNameAboveValues;
}

/** The ways of quoting that the lines may have. Of those that fit equally, the first is taken. */
function listQuotings(lines: string[], delimiter: string): Pick<CsvOptions, 'quotes' | 'escape'>[] {
  if (delimiter === HIVE_DELIMITER) return [{ quotes: false }];
  const hasCell = (pattern: RegExp): boolean =>
    lines.some((line) => line.split(delimiter).some((cell) => pattern.test(cell)));
  const mayBeUnquoted = !hasCell(/^ *".*"$/);
  const hasEscapes = lines.some((line) => line.includes(`\\${delimiter}`) || line.endsWith('\\'));
  return [
    // A quoted line break or delimiter leaves lines of different widths, so this fits only where a quote is text.
    ...(mayBeUnquoted && hasCell(/^"/) ? [{ quotes: false }] : []),
    { quotes: true },
    ...(lines.some((line) => line.includes('\\"')) ? [{ quotes: true, escape: '\\' as const }] : []),
    ...(mayBeUnquoted && hasEscapes ? [{ quotes: false, escape: '\\' as const }] : []),
  ];
}

export function sampleDelimited(lines: string[], givenHasHeader?: boolean): Sample {
  const known = findKnownLog(lines[0]?.trim() ?? '');
  const directive = lines.find((line) => line.startsWith(FIELDS_DIRECTIVE));
  // A header may start with # too, but then no other line does.
  const comment =
    directive ||
    (lines[0]?.startsWith('# ') && lines.length > 1) ||
    lines.slice(1).some((line) => line.startsWith('# '))
      ? '#'
      : undefined;
  const delimiters = known ? [known.delimiter] : [...DELIMITERS, HIVE_DELIMITER, ...(directive ? [' '] : [])];
  const tables = delimiters.flatMap((delimiter) =>
    listQuotings(lines, delimiter).map((quoting) => parseTable(lines, { delimiter, comment, ...quoting })),
  );
  const getScore = ({ width, regularity }: Table): number => (width > 1 ? regularity * (1 + Math.log(width)) : 0);
  const { delimiter, escape, quotes, rows, width, firstRecord } = tables.reduce((a, b) =>
    getScore(b) > getScore(a) ? b : a,
  );

  const detected = directive ? false : (known?.hasHeader ?? givenHasHeader ?? detectHeader(rows));
  const hasHeader = detected ?? true;
  const givenNames = directive ? parseFieldsDirective(directive) : known?.names;
  const names = hasHeader
    ? (rows[0] ?? [])
    : Array.from({ length: width }, (_, index) => givenNames?.[index] ?? `column${index + 1}`);
  const nulls =
    (known ?? directive)
      ? ['-']
      : rows.some((row) => row.includes('\\N')) || delimiter === HIVE_DELIMITER
        ? ['\\N']
        : undefined;
  const columns = names.flatMap((name, index): SampledColumn[] => {
    const values = rows
      .slice(Number(hasHeader))
      .map((row) => row[index]?.trim() ?? '')
      .map((text) => (nulls?.includes(text) ? '' : text));
    const type = known?.textColumns?.test(name)
      ? 'string'
      : known?.doubleColumns?.test(name)
        ? 'double'
        : inferTextType(values);
    return name.trim() === '' ? [] : [{ field: name.trim(), type, values }];
  });
  const isNamedBySpec = !hasHeader && !directive;
  const usual = delimiter === '\t' ? '\t' : ',';
  const needsDelimiter = delimiter !== usual && (isNamedBySpec || !DELIMITERS.includes(delimiter));
  return {
    source: {
      format: delimiter === '\t' ? 'tsv' : 'csv',
      delimiter: needsDelimiter ? delimiter : undefined,
      columns: isNamedBySpec ? names : undefined,
      quotes: quotes && undefined,
      ...{ escape, comment, nulls },
    },
    // A file that has only its header shows nothing.
    columns: rows.length > Number(detected === true) ? columns : [],
    unclearHeader: detected === undefined ? firstRecord : undefined,
    timeField: known?.timeField,
    notes:
      isNamedBySpec && !givenNames
        ? ['The files have no header, so every line is a row. Name the columns in source.columns and dimensions.']
        : detected && !known && givenHasHeader === undefined
          ? [`This line is taken for the header (if it is a row, use --no-header): ${truncate(firstRecord, 100)}`]
          : [],
  };
}
