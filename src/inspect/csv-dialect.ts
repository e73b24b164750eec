import { parse } from 'csv-parse/sync';
import { escapeRegex, truncate } from '../model/util.ts';
import type { ReadPlan } from '../spec/read-plan.ts';
import { FileProblem } from './source.ts';
import { MAX_RECORD_LENGTH, stripTerminator } from './text.ts';

const ESCAPED_TERMINATOR = /(?<!\\)(?:\\\\)*\\(?:\r\n?|\n)$/;

export interface CsvOptions extends Pick<ReadPlan, 'quotes' | 'escape' | 'comment'> {
  delimiter: string;
  /** Spaces follow each delimiter, and are not part of the values. */
  padded?: boolean;
}

/**
 * csv-parse reads the cells. Record boundaries and validity are decided here, by the grammar of Druid's line pattern
 * (`compiler/readers/delimited.ts`), since the library either stops at a stray quote or repairs it silently.
 */
export class CsvDialect {
  /** The lines so far of a record whose quote is still open. */
  private pending = '';
  private readonly options: CsvOptions;
  private readonly openQuote: RegExp;
  private readonly wellFormed: RegExp;
  private readonly quotedCells: RegExp;
  private readonly escapeOrDelimiter: RegExp;

  constructor(options: CsvOptions) {
    this.options = options;
    const mark = escapeRegex(options.delimiter);
    const separator = options.padded ? `${mark} *(?! )` : mark;
    const content = options.escape ? String.raw`[^"\\]*(?:\\.[^"\\]*)*` : '[^"]*(?:""[^"]*)*';
    const quoted = `"${content}"${options.escape ? '' : '(?!")'}`;
    const cell = `(?:${quoted}|(?!")(?:(?!${mark}|"").)*)`;
    this.openQuote = new RegExp(`^(?:(?:${quoted}|(?!"))(?:(?!${mark}).)*${separator})*"${content}$`, 's');
    this.wellFormed = new RegExp(`^${cell}(?:${separator}${cell})*$`, 's');
    this.escapeOrDelimiter = new RegExp(String.raw`(\\(?:[\\\r\n"']|${mark})|${mark})`);
    this.quotedCells = new RegExp(`(?<=^|${separator})${quoted}`, 'gs');
  }

  /** The start of a record that the lines so far have not ended. */
  get unclosedRecord(): string {
    return this.pending;
  }

  /** Joins the lines of each record. The last one may continue in the next call. */
  joinLines(lines: string[]): string[] {
    const { quotes, escape, comment } = this.options;
    const records: string[] = [];
    for (const line of lines) {
      const isComment = !this.pending && comment !== undefined && line.startsWith(comment);
      const isOpen = !isComment && (quotes ? this.endsInsideQuotes(line) : !!escape && ESCAPED_TERMINATOR.test(line));
      if (!isOpen) records.push(this.pending + stripTerminator(line));
      this.pending = isOpen ? this.pending + line : '';
      if (this.pending.length > MAX_RECORD_LENGTH) throw describeUnclosedQuote(this.pending);
    }
    return records;
  }

  private endsInsideQuotes(line: string): boolean {
    return line.includes('"') ? this.openQuote.test(this.pending ? `"${line}` : line) : this.pending !== '';
  }

  isWellFormed(record: string): boolean {
    return !this.options.quotes || !record.includes('"') || this.wellFormed.test(record);
  }

  /** The cells of records that are well-formed and not empty. An empty cell is null, unless it is quoted. */
  parseRecords(records: string[]): (string | null)[][] {
    const { delimiter, quotes, escape, padded } = this.options;
    if (escape && !quotes) return records.map((record) => this.splitEscaped(record));
    // Before any other character the backslash is itself, and the library would drop it.
    const protectBackslashes = (cell: string): string =>
      cell.replace(/(\\["\\])|\\/g, (_, pair?: string) => pair ?? '\\\\');
    const stripPadding = (record: string): string =>
      record.replace(
        new RegExp(`(${quotes ? this.quotedCells.source : '(?!)'})|(${escapeRegex(delimiter)}) +`, 'gs'),
        '$1$2',
      );
    let texts = escape ? records.map((record) => record.replace(this.quotedCells, protectBackslashes)) : records;
    if (padded) texts = texts.map(stripPadding);
    const text = texts.join('\n');
    const options = {
      delimiter,
      quote: quotes,
      escape,
      relax_quotes: true,
      relax_column_count: true,
      record_delimiter: '\n',
    };
    // `cast` triples the time.
    if (quotes && text.includes('""'))
      return parse(text, { ...options, cast: (cell, { quoting }) => (cell || quoting ? cell : null) });
    return parse(text, options).map((cells) => cells.map((cell) => cell || null));
  }

  /** As Redshift's and MySQL's exports. The library knows an escape only inside quotes. */
  private splitEscaped(record: string): (string | null)[] {
    const cells = [''];
    for (const [index, part] of record.split(this.escapeOrDelimiter).entries()) {
      if (index % 2 === 1 && part === this.options.delimiter) cells.push('');
      else cells[cells.length - 1] += index % 2 === 1 ? part.slice(1) : part;
    }
    return cells.map((cell) => cell || null);
  }

  /** For headers and samples, where a malformed record is no error. */
  parseCells(record: string): string[] {
    const [cells] = record && this.isWellFormed(record) ? this.parseRecords([record]) : [];
    return cells?.map((cell) => cell ?? '') ?? record.split(this.options.delimiter);
  }
}

/** The lines after such a quote could pass for rows, or be taken for one value, so no allowance covers it. */
export function describeUnclosedQuote(record: string): FileProblem {
  const key = record.includes('\\"') ? "source.escape: '\\'" : 'source.quotes: false, if quotes are just characters';
  return new FileProblem(`has a quote that is not closed properly (see ${key}), in: ${truncate(record, 200)}`);
}
