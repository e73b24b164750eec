import type { FileSchema } from '../model/file-schema.ts';
import { WHOLE_RECORD } from '../model/json-path.ts';
import { truncate, unique } from '../model/util.ts';
import type { ReadField, ReadPlan } from '../spec/read-plan.ts';
import { CsvDialect } from './csv-dialect.ts';
import { filterMissingFields, Names, normalizeName } from './names.ts';
import { FileProblem } from './source.ts';

export const DELIMITERS = [',', ';', '\t', '|'];
const MAX_TITLE_ROWS = 50;
/** As in the W3C extended log format. Spaces separate the names, whatever separates the values. */
export const FIELDS_DIRECTIVE = '#Fields:';

export interface DelimitedLayout {
  fields: FileSchema['fields'];
  delimited: NonNullable<FileSchema['delimited']>;
  names: string[];
  unused: string[];
  /** Why Druid cannot read the lines that were given. */
  obstacle?: string;
}

interface Header {
  /** The index of its record. -1 if the file has none. */
  row: number;
  delimiter: string;
  names: string[];
  records: string[];
}

export function isWholeRecord({ name, type }: ReadField): boolean {
  return name === WHOLE_RECORD && type === 'json';
}

export function inspectDelimited(lines: string[], plan: ReadPlan): DelimitedLayout {
  const usual = plan.format === 'tsv' ? '\t' : ',';
  if (lines.every((line) => line.trim() === '' || (plan.comment && line.startsWith(plan.comment))))
    return { fields: {}, delimited: { delimiter: usual, padded: false, columns: 1, skip: [] }, names: [], unused: [] };
  const fields = plan.fields.filter((field) => !isWholeRecord(field));
  const { row, delimiter, names, records } = findHeader(
    lines,
    plan.delimiter ? [plan.delimiter] : unique([usual, ...DELIMITERS]),
    { ...plan, fields },
  );
  const isComment = (record: string): boolean => plan.comment !== undefined && record.startsWith(plan.comment);
  const above = records.slice(0, row + 1).filter((record) => !isComment(record) || record.startsWith(FIELDS_DIRECTIVE));
  const dataAbove = above.slice(0, -1).find((record) => {
    const cells = new CsvDialect({ ...plan, delimiter }).parseCells(record).filter(Boolean);
    return names.length > 1 && cells.length === names.length && /\d/.test(record);
  });
  if (dataAbove) throw new FileProblem(`has a line above its header that looks like data: ${truncate(dataAbove, 100)}`);

  const columns = new Names(names);
  const found: FileSchema['fields'] = {};
  for (const field of fields) {
    const index = columns.indexOf(field.name);
    if (index !== undefined) found[field.name] = { name: field.name, kind: 'text', index };
  }
  const [missing] = filterMissingFields(fields, (name) => Object.hasOwn(found, name));
  if (missing) throw columns.describeMissingField(missing);

  const isPadded = (record = ''): boolean =>
    record
      .replace(/"[^"]*"/g, '""')
      .split(delimiter)
      .slice(1)
      .every((cell) => cell.startsWith(' '));
  const firstRow = records.slice(row + 1).find((record) => !isComment(record));
  const padded = names.length > 1 && delimiter !== ' ' && isPadded(records[row] ?? firstRow) && isPadded(firstRow);
  const width = plan.columns ? names.length : names.findLastIndex((name) => name.trim() !== '') + 1;
  const skip = unique(above.filter((record) => record.trim() !== ''));
  const hasWholeRecord = fields.length < plan.fields.length;
  return {
    fields: found,
    delimited: { delimiter, padded, columns: width, skip },
    names,
    unused: hasWholeRecord ? [] : columns.unused,
    obstacle: hasWholeRecord
      ? `is not JSON, so Druid cannot read its whole record (${WHOLE_RECORD}).`
      : findObstacle(records, plan),
  };
}

function findObstacle(records: string[], { escape }: ReadPlan): string | undefined {
  if (escape) return 'has escapes (source.escape), which Druid does not read.';
  const split = records.find((record) => /[\r\n]/.test(record));
  return split && describeSplitRecord(split);
}

export function describeSplitRecord(sample = ''): string {
  const hint = sample.includes('\\"')
    ? " If its quotes are escaped, also set source.escape: '\\'."
    : ' If quotes are just characters, set source.quotes: false instead.';
  return `has a line break inside a value, and Druid splits lines first.${hint}`;
}

/** The header is the first record that names the most of the spec's fields, under whichever delimiter does that. */
function findHeader(lines: string[], delimiters: string[], plan: ReadPlan): Header {
  const expected = new Set(plan.fields.map((field) => normalizeName(field.name)));
  const candidates = delimiters.map((delimiter) => {
    const dialect = new CsvDialect({ ...plan, delimiter, padded: delimiter !== ' ' });
    return { delimiter, dialect, records: dialect.joinLines(lines) };
  });
  const [usual] = candidates;
  if (plan.columns && usual) return { ...usual, row: -1, names: plan.columns };

  let best: (Header & { hitCount: number }) | undefined;
  for (let row = 0; row <= MAX_TITLE_ROWS; row++) {
    for (const { delimiter, dialect, records } of candidates) {
      const record = records[row] ?? '';
      let names = dialect.parseCells(record);
      if (plan.comment && record.startsWith(plan.comment)) {
        names = parseFieldsDirective(record);
        const firstRow = lines.slice(row).find((other) => other.trim() && !other.startsWith(plan.comment ?? ''));
        if (delimiters.length > 1 && !firstRow?.includes(delimiter)) continue;
      }
      const hitCount = unique(names.map(normalizeName)).filter((name) => expected.has(name)).length;
      if (hitCount === expected.size && names.length > 0) return { row, delimiter, names, records };
      if (hitCount > (best?.hitCount ?? 0)) best = { row, delimiter, names, records, hitCount };
    }
  }
  const first = lines.find((line) => line.trim() !== '')?.trim() ?? '';
  if (!plan.comment && lines.slice(0, MAX_TITLE_ROWS).some((line) => line.startsWith(FIELDS_DIRECTIVE)))
    throw new FileProblem(`names its columns in a ${FIELDS_DIRECTIVE} line. Set source.comment: '#'.`);
  if (best) return best;
  const keys = `source.columns${first.startsWith('#') ? ', source.comment' : ''} and source.delimiter`;
  throw new FileProblem(
    `has no header that names the spec's columns (see ${keys}). It starts: ${truncate(first, 100)}`,
  );
}

export function parseFieldsDirective(line: string): string[] {
  return line.startsWith(FIELDS_DIRECTIVE) ? line.slice(FIELDS_DIRECTIVE.length).trim().split(/\s+/) : [];
}
