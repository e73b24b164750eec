// The files of a staged copy. Druid never splits a file, so their size bounds what one of its workers must read.
import { ByteWriter, ParquetWriter } from 'hyparquet-writer';
import { FileProblem } from '../inspect/source.ts';
import { UnavailableError } from '../model/errors.ts';
import type { StagedCopy } from '../model/file-schema.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import type { StagingDirectory } from './staging.ts';
import type { Cell } from './values.ts';

const MAX_PART_BYTES = 24_000_000;
const MAX_PART_ROWS = 1_000_000;
const MAX_GROUP_BYTES = 16_000_000;
const BYTES_PER_CELL = 24;

/** Writes the parts of one copy. A repeated attempt overwrites the same keys. */
export class PartUploader {
  readonly copy: StagedCopy;
  private readonly store: Pick<ObjectStore, 'write'>;
  private readonly prefix: string;

  constructor(store: Pick<ObjectStore, 'write'>, { bucket, prefix }: StagingDirectory) {
    this.store = store;
    this.prefix = prefix;
    this.copy = { bucket, keys: [] };
  }

  /** No source takes a name that starts with an underscore. */
  async uploadPart(bytes: Uint8Array, extension: string): Promise<void> {
    const key = `${this.prefix}_${this.copy.keys.length}.${extension}`;
    await this.store.write(this.copy.bucket, key, bytes).catch((error: unknown) => {
      if (!(error instanceof UnavailableError && error.refused)) throw error;
      throw new FileProblem(`must be transcoded, but ${error.message}`, 'staging_refused');
    });
    this.copy.keys.push(key);
  }
}

export async function writeTextParts(batches: AsyncIterable<string[]>, uploader: PartUploader): Promise<void> {
  let text = '';
  for await (const lines of batches) {
    text += lines.map((line) => line.replace(/\r$/, '\n')).join('');
    if (text.length < MAX_PART_BYTES) continue;
    await uploader.uploadPart(Buffer.from(text), 'log');
    text = '';
  }
  await uploader.uploadPart(Buffer.from(`${text}\n`), 'log');
}

export interface PartWriter extends AsyncDisposable {
  /** The indexes of the columns that have escapes. */
  readonly escapedIndexes: ReadonlySet<number>;
  addRow(cells: Cell[]): void;
  /** Uploads what has become a full part. With `isLast`, uploads the rest. */
  flush(isLast: boolean): Promise<void>;
}

type SchemaElement = ParquetWriter['schema'][number];

function buildTextElement(name: string): SchemaElement {
  return { name, type: 'BYTE_ARRAY', converted_type: 'UTF8', repetition_type: 'OPTIONAL' };
}

function buildListElements(name: string): SchemaElement[] {
  return [
    { name, converted_type: 'LIST', repetition_type: 'OPTIONAL', num_children: 1 },
    { name: 'list', repetition_type: 'REPEATED', num_children: 1 },
    buildTextElement('element'),
  ];
}

/** For lists, which TSV cannot hold exactly. Each column is text or a list of text, which every Druid reads exactly. */
export class ParquetPartWriter implements PartWriter {
  readonly escapedIndexes = new Set<number>();
  private readonly columns: { name: string; isList: boolean; cells: Cell[] }[];
  private groupBytes = 0;
  private part?: ParquetWriter;
  private readonly uploader: PartUploader;

  constructor(uploader: PartUploader, columns: { name: string; isList: boolean }[]) {
    this.uploader = uploader;
    this.columns = columns.map((column) => ({ ...column, cells: [] }));
  }

  addRow(cells: Cell[]): void {
    for (const [index, cell] of cells.entries()) {
      this.columns[index]?.cells.push(cell);
      this.groupBytes +=
        BYTES_PER_CELL +
        (Array.isArray(cell) ? cell.join().length + BYTES_PER_CELL * cell.length : (cell?.length ?? 0));
    }
    if (this.groupBytes >= MAX_GROUP_BYTES) this.writeRowGroup();
  }

  async flush(isLast: boolean): Promise<void> {
    const isFull = this.part && (this.part.writer.offset >= MAX_PART_BYTES || this.part.num_rows >= MAX_PART_ROWS);
    const hasRest = this.groupBytes > 0 || this.part || this.uploader.copy.keys.length === 0;
    if (!isFull && !(isLast && hasRest)) return;
    const part = this.writeRowGroup();
    this.part = undefined;
    await part.finish();
    await this.uploader.uploadPart(part.writer.getBytes(), 'parquet');
  }

  async [Symbol.asyncDispose](): Promise<void> {}

  private writeRowGroup(): ParquetWriter {
    const schema: SchemaElement[] = [
      { name: 'row', num_children: this.columns.length },
      ...this.columns.flatMap(({ name, isList }) => (isList ? buildListElements(name) : buildTextElement(name))),
    ];
    this.part ??= new ParquetWriter({ writer: new ByteWriter(), schema, statistics: false });
    // A ByteWriter makes this synchronous.
    void this.part.write({
      columnData: this.columns.map(({ name, cells }) => ({ name, data: cells.splice(0) })),
      rowGroupSize: MAX_PART_ROWS,
    });
    this.groupBytes = 0;
    return this.part;
  }
}
