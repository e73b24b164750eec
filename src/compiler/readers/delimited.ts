import { FIELDS_DIRECTIVE } from '../../inspect/delimited.ts';
import { describeFieldCount, type FileSchema } from '../../model/file-schema.ts';
import { escapeRegex, unique } from '../../model/util.ts';
import type { SourceSpec } from '../../spec/spec.ts';
import { and, call, column, isNull, matches, op, or, type Expr } from '../expr.ts';
import { buildRegexInput, LINE, MERGED_LINES, NO_LIST_DELIMITER } from './lines.ts';
import { formatFields } from './records.ts';
import { readPlainField, type RawField, type Reader } from './types.ts';

export const SPLIT_RECORD = 'a quote is not closed on its line (a line break inside a value?)';

/**
 * Druid's CSV reader takes lines with too many fields, too few, or a stray quote without a word, and its TSV reader
 * knows no quotes. One pattern over the whole line reads both, and says whether the line was well-formed.
 */
export function createDelimitedReader(
  spec: SourceSpec,
  fileSchema: FileSchema,
  { delimiter, padded, columns, skip }: NonNullable<FileSchema['delimited']>,
): Reader {
  const { quotes, comment } = spec.source;
  const mark = escapeRegex(delimiter);
  const separator = padded ? `${mark} *+` : mark;
  const upTo = (also: string): string =>
    delimiter.length === 1 ? `[^${mark}${also}]` : `(?:(?!${mark})${also ? `[^${also}]` : '.'})`;
  const quoted = '[^"]*+(?:""[^"]*+)*+';
  // Two quotes in a row mean one, which can be right only between quotes.
  const bare = `${upTo('"')}++(?:"(?!")${upTo('"')}*+)*+`;
  const cell = (open: string): string =>
    quotes ? `(?>"(?=${quoted}")|(?!"))${open}(?<=")${quoted}(?=")|(?<!")${bare})?+"?+` : `${open}${upTo('')}++)?+`;
  const usedIndexes = unique(Object.values(fileSchema.fields).map(({ index = 0 }) => index)).sort((a, b) => a - b);
  const cells = Array.from({ length: columns }, (_, index) => cell(usedIndexes.includes(index) ? '(' : '(?:'));
  const wellFormed = column('ok', 'string');
  const text = (index = 0): Expr =>
    quotes ? call('REPLACE', column(`c${index}`, 'string'), '""', '"') : column(`c${index}`, 'string');
  const openQuote = matches(LINE, `(?:^|${mark}) *+"${quoted}$`);
  // A later directive that names other columns is a bad row, not a comment.
  const exception = skip.length > 0 ? `(?!${FIELDS_DIRECTIVE})` : '';
  const isComment = comment === undefined ? undefined : matches(LINE, `^${exception}${escapeRegex(comment)}`);
  return {
    ...buildRegexInput(`(?=(.*))(?:${cells.join(separator)}(?:${separator})*+$()|.*)`, [
      'line',
      ...usedIndexes.map((index) => `c${index}`),
      'ok',
    ]),
    field: (name) => ({ expr: text(fileSchema.fields[name]?.index), kind: 'text' }),
    noRow: or(
      ...skip.map((line) => op(LINE, '=', line)),
      isNull(LINE),
      isComment,
      matches(LINE, `^(?:\\s|""|${mark}|\\x1A)*+$`),
    ),
    malformed: [
      // With more columns, merged lines have too many fields.
      ...(columns === 1 ? [MERGED_LINES] : []),
      ...(quotes ? [{ reason: SPLIT_RECORD, when: and(isNull(wellFormed), openQuote) }] : []),
      {
        reason: describeFieldCount(columns, quotes),
        when: isNull(wellFormed),
      },
    ],
    content: LINE,
  };
}

/** Druid's own readers, for files in which a scan has found only lines that they split correctly. */
export function createPlainDelimitedReader(
  { fields }: FileSchema,
  { delimiter, columns, skip, plainFormat }: NonNullable<FileSchema['delimited']>,
): Reader {
  const sources = Object.entries(fields).map(([name, { index = 0, plainType, timePattern }]) => ({
    name,
    columnName: `c${index}`,
    plainType,
    timePattern,
  }));
  const rawFields = new Map(
    sources.map(({ name, columnName, plainType, timePattern }): [string, RawField] => [
      name,
      plainType
        ? readPlainField(columnName, plainType)
        : { expr: column(columnName, 'string'), kind: 'string', timePattern },
    ]),
  );
  return {
    inputFormat: {
      type: plainFormat,
      delimiter: plainFormat === 'tsv' ? delimiter : undefined,
      listDelimiter: NO_LIST_DELIMITER,
      columns: Array.from({ length: columns }, (_, index) => `c${index}`),
      skipHeaderRows: skip.length,
    },
    signature: sources.map(({ columnName, plainType }) => ({ name: columnName, type: plainType ?? 'string' })),
    field: (name) => rawFields.get(name),
    malformed: [],
    content: formatFields(rawFields),
  };
}
