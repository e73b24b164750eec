// Most lines of a file have the same structure and plain values. One regular expression checks a series of such lines
// ten times as fast as a parser could, and their cells can then be copied as they are. Any other line goes to the format's parser.
import { findLineEnd } from '../inspect/text.ts';
import { isEqual } from '../model/util.ts';
import type { ReadField } from '../spec/read-plan.ts';
import { CellEncoder, type CellForm, type Value } from './values.ts';

/** To be put into a negated character class. They need an escape or a check. */
export const SPECIAL_CHARACTERS = String.raw`\x00-\x1f\uFFFD`;
const QUOTE = 0x22;
const MAX_TEMPLATES = 8;
/** A file with more structures than this gains nothing. */
const MAX_LEARNED_LINES = 200;

/**
 * For a line in UTF-8 that matches its template: stores the start and end of each field's cell in `spans`, and returns
 * the index of the line's terminator. A null is an empty span.
 */
export type CellLocator = (bytes: Uint8Array, start: number, spans: Int32Array) => number;

/** Lines that are only checked, and never copied, need no locator. */
export interface LineTemplate<Locator = CellLocator> {
  pattern: string;
  locateCells: Locator;
}

export type TemplateBuilder<Locator = CellLocator> = (
  line: string,
  forms: CellForm[],
) => LineTemplate<Locator> | undefined;

/** Consecutive lines that match one template. They tell nothing new about their file's fields. */
export interface PlainRun<Locator = CellLocator> {
  text: string;
  locateCells: Locator;
}

/** Learns the structures of lines that the parser has read. */
export class PlainLineMatcher<Locator = CellLocator> {
  private templates: (LineTemplate<Locator> & { run: RegExp })[] = [];
  private forms: CellForm[] = [];
  private learnedCount = 0;
  private readonly encoders: CellEncoder[];
  private readonly buildTemplate?: TemplateBuilder<Locator>;

  constructor(fields: ReadField[], buildTemplate: TemplateBuilder<Locator> | undefined) {
    this.encoders = fields.map((field) => new CellEncoder('text', field));
    this.buildTemplate = buildTemplate;
  }

  get isLearning(): boolean {
    return this.buildTemplate !== undefined && this.learnedCount < MAX_LEARNED_LINES;
  }

  /** The plain runs and the other lines of `block`. What is learned from one line applies to the next. */
  *splitBlock(block: string, isAtRecordStart = (): boolean => true): Generator<string | PlainRun<Locator>> {
    for (let start = 0, end; start < block.length; start = end) {
      const template =
        isAtRecordStart() && this.templates.find(({ run }) => ((run.lastIndex = start), run.test(block)));
      end = template ? template.run.lastIndex : findLineEnd(block, start);
      const text = block.slice(start, end);
      yield template ? { text, locateCells: template.locateCells } : text;
    }
  }

  /** `values` are the parser's for `line`. */
  learnLine(line: string, values: Value[]): void {
    if (!this.isLearning) return;
    this.learnedCount++;
    this.encoders.forEach((encoder, index) => encoder.encodeValue(values[index]));
    const forms = this.encoders.map(({ form }) => form);
    if (!isEqual(forms, this.forms)) [this.forms, this.templates] = [forms, []];
    const template = this.templates.length < MAX_TEMPLATES && this.buildTemplate?.(line, forms);
    if (template && !this.templates.some(({ pattern }) => pattern === template.pattern))
      this.templates.push({ ...template, run: new RegExp(`(?:${template.pattern}\\r?\\n)+`, 'y') });
  }
}

export function buildQuotedPattern({ pattern, hasEmptyText }: CellForm, character: string): string {
  return `"${pattern ?? `${character}+`}"${hasEmptyText ? '|""' : ''}`;
}

/** Stores a value's span without its quotes. An empty text keeps its closing quote, which is EMPTY_CELL. */
export function storeSpan(bytes: Uint8Array, start: number, end: number, spans: Int32Array, fieldIndex: number): void {
  const isQuoted = bytes[start] === QUOTE;
  spans[2 * fieldIndex] = isQuoted ? start + 1 : start;
  spans[2 * fieldIndex + 1] = isQuoted && end - start > 2 ? end - 1 : end;
}
