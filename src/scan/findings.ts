import type { FileSchema, StagedCopy } from '../model/file-schema.ts';

export interface Findings {
  fileSchema: FileSchema;
  stagedCopy?: StagedCopy;
  /** The file's columns that the spec does not use. */
  unused: string[];
}

export interface ScanOptions {
  /** `staging` is set. */
  canTranscode: boolean;
  /** Reading stops after the batch that reaches this many rows. */
  maxRows: number;
  /** For each row of a staged copy. */
  filePath?: string;
  sourceName?: string;
  /** A staged copy has ISO times in milliseconds. Writing it throws InconvertibleTime at any other time. */
  convertsTime?: boolean;
}

/** Returns whether all batches were yielded. */
export async function* limitRows<T>(batches: AsyncIterable<T[]>, maxRows: number): AsyncGenerator<T[], boolean> {
  let rowCount = 0;
  if (maxRows === 0) return false;
  for await (const batch of batches) {
    yield batch;
    if ((rowCount += batch.length) >= maxRows) return false;
  }
  return true;
}
