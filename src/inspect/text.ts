import { TextDecoder } from 'node:util';
import { getNamedCompression, readCompression, streamDecompressed, type ByteLimits } from './compression.ts';
import { FileProblem, FIRST_READ_BYTES, type Source } from './source.ts';

/** Of one line, or of one record that spans several. */
export const MAX_RECORD_LENGTH = 16_000_000;
const MAX_HEAD_BYTES = 4_000_000;
/** bzip2 gives nothing before its first block, of up to 900 kB, is complete. */
const READ_SIZES = [FIRST_READ_BYTES, 1_000_000, MAX_HEAD_BYTES];
const BYTE_ORDER_MARKS: Record<string, string> = { fffe: 'utf-16le', feff: 'utf-16be', efbb: 'utf-8' };
export const LONE_CR = 'ends lines with CR alone.';
const TERMINATOR = /\r\n?|\n/g;

/** The index after the line that begins at `start`. */
export function findLineEnd(text: string, start: number): number {
  TERMINATOR.lastIndex = start;
  return TERMINATOR.test(text) ? TERMINATOR.lastIndex : text.length;
}

export class RecordTooLong extends FileProblem {}

/** A file's text. Bytes that are invalid in its encoding become U+FFFD, which the row checks find. */
export class TextFile {
  hasByteOrderMark = false;
  /** Why Druid would not read the same lines, as far as the file has been read. */
  obstacle?: string;
  readonly source: Source;
  private readonly encoding: string;

  constructor(source: Source, encoding = 'utf-8') {
    this.source = source;
    this.encoding = encoding;
  }

  async *streamText(limits?: ByteLimits): AsyncGenerator<string> {
    const [actual, named] = [await readCompression(this.source), getNamedCompression(this.source.key)];
    if (actual !== named)
      this.obstacle = actual
        ? `holds ${actual} data, which its name does not say.`
        : `is named as ${named}, but is not compressed.`;
    let decoder: TextDecoder | undefined;
    for await (const bytes of streamDecompressed(this.source, limits)) {
      if (bytes.length === 0) continue;
      const isFirst = !decoder;
      decoder ??= this.createDecoder(bytes);
      const text = decoder.decode(bytes, { stream: true });
      if (isFirst && text.slice(0, 100).includes('\0'))
        throw new FileProblem(
          'holds NUL bytes, so it is not UTF-8 text. It may be binary, compressed twice or with deflate, or UTF-32. Only if it is UTF-16 without a byte-order mark, set source.encoding: utf-16le.',
        );
      yield text;
    }
    yield decoder?.decode() ?? '';
  }

  /** Texts of whole lines. */
  async *streamBlocks(limits?: ByteLimits): AsyncGenerator<string> {
    let rest = '';
    for await (const text of this.streamText(limits)) {
      if (rest.length > MAX_RECORD_LENGTH)
        throw new RecordTooLong(`has a line of more than ${MAX_RECORD_LENGTH} characters.`);
      const hasReturn = text.includes('\r');
      // A final CR may be the first half of a CRLF.
      const end = 1 + Math.max(text.lastIndexOf('\n'), hasReturn ? text.slice(0, -1).lastIndexOf('\r') : -1);
      const block = end > 0 ? rest + text.slice(0, end) : '';
      rest = end > 0 ? text.slice(end) : rest + text;
      if (block.includes('\r') && /\r(?!\n)/.test(block)) this.obstacle ??= LONE_CR;
      if (block) yield block;
    }
    if (rest) yield rest;
  }

  /** Batches of lines, each with its terminator. */
  async *streamLines(limits?: ByteLimits): AsyncGenerator<string[]> {
    for await (const block of this.streamBlocks(limits)) yield block.match(/[^\r\n]*(?:\r\n?|\n)|[^\r\n]+/g) ?? [];
  }

  /** Enough of the start to hold two lines, unless that is more than MAX_HEAD_BYTES. */
  async readHead(): Promise<TextHead> {
    let text = '';
    for (const maxInputBytes of READ_SIZES) {
      text = (await Array.fromAsync(this.streamText({ maxInputBytes, maxOutputBytes: MAX_HEAD_BYTES }))).join('');
      // No encoding has more than three bytes for each UTF-16 code unit.
      const isCut = text.length * 3 >= MAX_HEAD_BYTES;
      const isComplete = maxInputBytes >= this.source.size && !isCut;
      const lines = text.split(/(?<=\n|\r(?!\n))/);
      if (maxInputBytes < this.source.size || isCut) lines.pop();
      if (lines.slice(0, -1).some((line) => line.endsWith('\r'))) this.obstacle ??= LONE_CR;
      if (isComplete || lines.length >= 2) return { text, lines, isComplete };
      if (isCut && maxInputBytes >= this.source.size) break;
    }
    return { text, lines: [], isComplete: false };
  }

  private createDecoder(firstBytes: Uint8Array): TextDecoder {
    const marked = BYTE_ORDER_MARKS[Buffer.from(firstBytes.subarray(0, 2)).toString('hex')];
    const encoding = marked ?? this.encoding;
    this.hasByteOrderMark = marked !== undefined;
    if (encoding !== 'utf-8') this.obstacle = `is ${encoding.toUpperCase()}, and Druid reads only UTF-8.`;
    return new TextDecoder(encoding);
  }
}

export interface TextHead {
  text: string;
  /** Whole lines only, each with its terminator. */
  lines: string[];
  /** It is the whole file. */
  isComplete: boolean;
}

export function requireLines({ lines, isComplete }: TextHead): string[] {
  if (lines.length > 0 || isComplete) return lines;
  throw new FileProblem(`has first lines of more than ${MAX_HEAD_BYTES} bytes, or no line breaks.`);
}

export function stripTerminator(line: string): string {
  return line.slice(0, line.length - (line.endsWith('\r\n') ? 2 : /[\r\n]/.test(line.slice(-1)) ? 1 : 0));
}
