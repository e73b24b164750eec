import {
  describeDefect,
  encodeReason,
  listStagedColumns,
  type FieldSource,
  type FileSchema,
} from '../model/file-schema.ts';
import type { ReadField, ReadPlan } from '../spec/read-plan.ts';
import type { ScanOptions } from './findings.ts';
import type { PlainRun } from './plain-lines.ts';
import { ParquetPartWriter, type PartUploader, type PartWriter } from './staged-parts.ts';
import { TsvPartWriter } from './tsv-parts.ts';
import { CellEncoder, type Value } from './values.ts';

export interface StagedField extends Pick<FieldSource, 'kind' | 'local'> {
  field: ReadField;
}

export interface StagedRow {
  /** One for each field. */
  values: Value[];
  /** The record as the file has it, or its values where the format has no text. */
  content: string | Value;
  /** Why the record could not be parsed. */
  malformed?: string;
}

export type StagedBatch = (StagedRow | PlainRun)[];

/** Turns rows into the cells of a staged copy, and records what a statement must know to read those. */
export class StagedWriter implements AsyncDisposable {
  private readonly columns: (StagedField & { encoder: CellEncoder })[];
  private readonly malformed = new Set<string>();
  private readonly parts: PartWriter;
  private readonly timeIndex: number = -1;
  private readonly options: Pick<ReadPlan, 'keepsContent' | 'isUtc'> & Omit<ScanOptions, 'canTranscode' | 'maxRows'>;

  constructor(fields: StagedField[], uploader: PartUploader, options: StagedWriter['options']) {
    this.options = options;
    this.columns = fields.map((staged) => ({ ...staged, encoder: new CellEncoder(staged.kind, staged.field) }));
    const columns = listStagedColumns(fields.length).map((name, index) => ({
      name,
      isList: fields[index]?.kind === 'list',
    }));
    if (columns.some(({ isList }) => isList)) this.parts = new ParquetPartWriter(uploader, columns);
    else {
      const { convertsTime, filePath = '', sourceName } = options;
      const timeIndex = fields.findIndex(({ kind, field }) => convertsTime && kind === 'text' && field.isIsoTime);
      const lastCells = ['', filePath, ...(sourceName ? [sourceName] : [])];
      this.timeIndex = timeIndex;
      this.parts = new TsvPartWriter(uploader, { ...options, fieldCount: fields.length, timeIndex, lastCells });
    }
  }

  writeRows(rows: StagedBatch): Promise<void> {
    for (const row of rows) {
      if ('values' in row) this.addRow(row);
      // No file with a list has a template.
      else (this.parts as TsvPartWriter).addPlainRun(row);
    }
    return this.parts.flush(false);
  }

  async close(): Promise<FileSchema> {
    await this.parts.flush(true);
    const names = listStagedColumns(this.columns.length);
    const isTsv = this.parts instanceof TsvPartWriter;
    const sources = this.columns.map(({ field, kind, local, encoder }, index): [string, FieldSource] => [
      field.name,
      {
        ...{ name: names[index] ?? '', kind, local, plainType: encoder.plainType },
        defects: encoder.defects.size > 0 ? [...encoder.defects].sort() : undefined,
        timePattern: encoder.timeFormat?.jodaPattern,
        isEscaped: this.parts.escapedIndexes.has(index) || undefined,
        hasEmptyText: (isTsv && encoder.hasEmptyText) || undefined,
        ...(index === this.timeIndex && { kind: 'millis', plainType: 'long', timePattern: undefined }),
      },
    ]);
    const format = isTsv ? 'tsv' : undefined;
    const hasFilePath = this.options.filePath !== undefined || undefined;
    return {
      fields: Object.fromEntries(sources),
      staged: { malformed: [...this.malformed].sort(), format, hasFilePath },
    };
  }

  [Symbol.asyncDispose](): PromiseLike<void> {
    return this.parts[Symbol.asyncDispose]();
  }

  private addRow({ values, content, malformed }: StagedRow): void {
    const { keepsContent, filePath = null, sourceName = null } = this.options;
    let reasons = malformed ? encodeReason(malformed) : '';
    if (malformed) this.malformed.add(malformed);
    const cells = this.columns.map(({ field, encoder }, index) => {
      const cell = encoder.encodeValue(values[index]);
      if (encoder.defect) reasons += encodeReason(describeDefect(field.name, encoder.defect));
      return cell;
    });
    const text = !reasons && !keepsContent ? null : typeof content === 'string' ? content : JSON.stringify(content);
    this.parts.addRow([...cells, text, reasons || null, filePath, sourceName]);
  }
}
