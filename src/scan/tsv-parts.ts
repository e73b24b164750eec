// The usual format of a staged copy, which Druid reads faster than Parquet.
import { promisify } from 'node:util';
import { constants, zstdCompress } from 'node:zlib';
import { EMPTY_CELL, ESCAPE, ESCAPE_CODES } from '../model/file-schema.ts';
import { MILLIS_DIGITS, parseIsoTime, writeMillis } from './iso-time.ts';
import type { PlainRun } from './plain-lines.ts';
import type { PartUploader, PartWriter } from './staged-parts.ts';
import type { Cell } from './values.ts';

/** Small parts keep all workers busy. Later ones grow, since a statement can name only so many keys. */
const FIRST_PART_BYTES = 8_000_000;
const MAX_PART_BYTES = 96_000_000;
const ZSTD_OPTIONS = {
  chunkSize: 1_000_000,
  params: { [constants.ZSTD_c_compressionLevel]: 1, [constants.ZSTD_c_checksumFlag]: 1 },
};
const ESCAPED_TEXT = new RegExp(`^${EMPTY_CELL}$|[\\t\\n\\r${ESCAPE}]`, 'g');
const [TAB, CR] = [0x09, 0x0d];
/** In UTF-8, for each UTF-16 code unit. */
const MAX_CHARACTER_BYTES = 3;

export interface TsvLayout {
  fieldCount: number;
  /** The field whose ISO times become milliseconds, or -1. */
  timeIndex: number;
  isUtc: boolean;
  /** Whether a plain line is stored after its cells. */
  keepsContent: boolean;
  /** The cells after that, in each plain line. */
  lastCells: string[];
}

export class TsvPartWriter implements PartWriter {
  readonly escapedIndexes = new Set<number>();
  /** One is filled while the other is compressed and uploaded. Reusing them avoids page faults for each part. */
  private buffers: [filled: Buffer, uploading: Buffer] = [Buffer.alloc(0), Buffer.alloc(0)];
  private byteCount = 0;
  private input = Buffer.alloc(0);
  private upload?: Promise<void>;
  private readonly spans: Int32Array;
  private readonly lineEnd: Buffer;
  private readonly uploader: PartUploader;
  private readonly layout: TsvLayout;

  constructor(uploader: PartUploader, layout: TsvLayout) {
    this.uploader = uploader;
    this.layout = layout;
    this.spans = new Int32Array(2 * layout.fieldCount);
    this.lineEnd = Buffer.from(`\t${layout.lastCells.join('\t')}\n`);
  }

  addRow(cells: Cell[]): void {
    const line = `${cells.map((cell, index) => (cell === null ? '' : this.encodeCell(cell as string, index))).join('\t')}\n`;
    this.byteCount += this.reserveBytes(MAX_CHARACTER_BYTES * line.length).write(line, this.byteCount);
  }

  /** Copies byte by byte, so that no string or buffer is allocated for a cell. */
  addPlainRun({ text, locateCells }: PlainRun): void {
    const { fieldCount, timeIndex, isUtc, keepsContent } = this.layout;
    if (this.input.length < MAX_CHARACTER_BYTES * text.length)
      this.input = Buffer.allocUnsafe(2 * MAX_CHARACTER_BYTES * text.length);
    const { input, spans, lineEnd } = this;
    // A field that the template lacks is null.
    spans.fill(0);
    for (let start = 0, length = input.write(text); start < length;) {
      const end = locateCells(input, start, spans);
      const output = this.reserveBytes(2 * (end - start) + fieldCount + lineEnd.length);
      let offset = this.byteCount;
      for (let field = 0; field < fieldCount; field++) {
        const [cellStart, cellEnd] = [spans[2 * field] as number, spans[2 * field + 1] as number];
        if (field === timeIndex && cellEnd > cellStart) {
          writeMillis(output, offset, parseIsoTime(input, cellStart, cellEnd, isUtc));
          offset += MILLIS_DIGITS;
        } else for (let index = cellStart; index < cellEnd;) output[offset++] = input[index++] as number;
        output[offset++] = TAB;
      }
      if (keepsContent) offset += input.copy(output, offset, start, end);
      for (let index = 0; index < lineEnd.length;) output[offset++] = lineEnd[index++] as number;
      this.byteCount = offset;
      start = end + (input[end] === CR ? 2 : 1);
    }
  }

  async flush(isLast: boolean): Promise<void> {
    const partCount = this.uploader.copy.keys.length;
    if (!isLast && this.byteCount < Math.min(MAX_PART_BYTES, FIRST_PART_BYTES * (1 + partCount / 32))) return;
    await this.upload;
    if (this.byteCount === 0 && this.upload) return;
    const [filled, uploaded] = this.buffers;
    // A scan that is repeated while a task reads the copy must not replace its parts with those of the other form.
    const extension = this.layout.timeIndex < 0 ? 'tsv.zst' : 'ms.tsv.zst';
    this.upload = promisify(zstdCompress)(filled.subarray(0, this.byteCount), ZSTD_OPTIONS).then((bytes) =>
      this.uploader.uploadPart(bytes, extension),
    );
    [this.buffers, this.byteCount] = [[uploaded, filled], 0];
    // The next call throws its error.
    await (isLast ? this.upload : void this.upload.catch(() => undefined));
  }

  /** Resolves when no upload is under way. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.upload?.catch(() => undefined);
  }

  /** Returns the buffer, with room for `count` more bytes. */
  private reserveBytes(count: number): Buffer {
    const buffer = this.buffers[0];
    if (this.byteCount + count <= buffer.length) return buffer;
    const larger = Buffer.allocUnsafe(2 * (this.byteCount + count));
    buffer.copy(larger, 0, 0, this.byteCount);
    return (this.buffers[0] = larger);
  }

  private encodeCell(cell: string, index: number): string {
    if (index === this.layout.timeIndex) {
      const bytes = Buffer.from(cell);
      return String(parseIsoTime(bytes, 0, bytes.length, this.layout.isUtc));
    }
    if (cell === '') return EMPTY_CELL;
    const escaped = cell.replace(ESCAPED_TEXT, (text) => ESCAPE + ESCAPE_CODES[text as keyof typeof ESCAPE_CODES]);
    if (escaped.length > cell.length) this.escapedIndexes.add(index);
    return escaped;
  }
}
