// Decides how Druid gets a file's exact rows: from the file itself, or from a transcoded copy.
import { isTyped, readColumns, type TypedFormat } from '../inspect/columns.ts';
import { getNamedCompression, readCompression, streamDecompressed } from '../inspect/compression.ts';
import { describeSplitRecord, inspectDelimited } from '../inspect/delimited.ts';
import {
  createByteSource,
  FileChanged,
  FileProblem,
  FIRST_READ_BYTES,
  MissingField,
  NeedsTranscoding,
  type Source,
} from '../inspect/source.ts';
import { LONE_CR, requireLines, TextFile } from '../inspect/text.ts';
import { inspectTyped } from '../inspect/typed.ts';
import { fitsStagedPath } from '../model/file-schema.ts';
import type { S3Object } from '../model/file.ts';
import type { Hold } from '../model/hold.ts';
import { truncate } from '../model/util.ts';
import { ObjectRefusedError, type ObjectStore } from '../s3/object-store.ts';
import type { ReadPlan } from '../spec/read-plan.ts';
import type { S3Access } from '../spec/spec-schema.ts';
import { findPlainSchema } from './csv-template.ts';
import { listCsvFields, readCsvRows } from './csv.ts';
import { limitRows, type Findings, type ScanOptions } from './findings.ts';
import { InconvertibleTime } from './iso-time.ts';
import { inspectJson, transcodeJson } from './json.ts';
import { describeLogs, findPlainLogSchema } from './log-template.ts';
import { PartUploader, writeTextParts } from './staged-parts.ts';
import { StagedWriter, type StagedBatch, type StagedField } from './staged-writer.ts';
import type { StagingDirectory } from './staging.ts';
import { readTypedRows } from './typed.ts';

/**
 * Work that only makes the task faster. `check` reads a CSV or log file whole, so that Druid need not check its lines.
 * `transcode` also leaves out unused fields, splits a large file, and gives files of any layout one schema.
 */
export type OptionalWork = 'check' | 'transcode';

export interface ScanRequest {
  bucket: string;
  access?: S3Access;
  object: S3Object;
  plan: ReadPlan;
  /** Of its entry in `sources`. */
  sourceName?: string;
  /** Where its copy goes, if it needs one. */
  staging?: StagingDirectory;
  /** A probe has found a line break inside a value, or a CR inside a line. */
  needsTranscoding?: boolean;
  optionalWork?: OptionalWork;
  /** For a sample. By default, all rows are read. */
  maxRows?: number;
}

export type ScanResult =
  | { kind: 'readable'; findings: Findings }
  | { kind: 'held'; hold: Hold }
  /** The key has another version by now. */
  | { kind: 'changed' };

type Store = Pick<ObjectStore, 'withAccess' | 'write'>;

class ExceedsQuickScan extends Error {}

/** Reads only a header, a footer or a small file, so it may run on the event loop. Undefined if that is not enough. */
export async function scanQuickly(store: Store, request: ScanRequest): Promise<ScanResult | undefined> {
  try {
    return await runScan(store, request, true);
  } catch (error) {
    if (error instanceof ExceedsQuickScan) return undefined;
    throw error;
  }
}

export function scanFile(store: Store, request: ScanRequest): Promise<ScanResult> {
  return runScan(store, request, false);
}

async function runScan(store: Store, request: ScanRequest, isQuick: boolean): Promise<ScanResult> {
  const { bucket, object, plan, staging, maxRows = Infinity } = request;
  const source = createByteSource(store.withAccess(request.access), bucket, object);
  const filePath = fitsStagedPath(object) ? object.key : undefined;
  const options = {
    canTranscode: staging !== undefined,
    maxRows,
    filePath,
    sourceName: filePath && request.sourceName,
  };
  const writeCopy = async (directory: StagingDirectory): Promise<Findings> => {
    if (isQuick) throw new ExceedsQuickScan();
    const transcode = (convertsTime: boolean): Promise<Findings> =>
      transcodeFile(source, plan, { ...options, convertsTime }, () => new PartUploader(store, directory));
    return transcode(true).catch((error: unknown) => {
      if (!(error instanceof InconvertibleTime)) throw error;
      return transcode(false);
    });
  };
  const readOriginal = (): Promise<Findings> =>
    inspectOriginal(source, request, options, isQuick).catch((error: unknown) => {
      if (!(error instanceof NeedsTranscoding) || !staging) throw error;
      return writeCopy(staging);
    });
  // An optional copy must not keep a file from loading.
  const recoverFromCopy = (error: unknown): Promise<Findings> => {
    if (!(error instanceof FileProblem)) throw error;
    return readOriginal();
  };
  try {
    const findings = await (request.optionalWork === 'transcode' && staging
      ? writeCopy(staging).catch(recoverFromCopy)
      : readOriginal());
    return { kind: 'readable', findings };
  } catch (error) {
    if (error instanceof FileChanged) return { kind: 'changed' };
    const hold = toHold(error, plan);
    return { kind: 'held', hold: { ...hold, message: `${object.key} ${hold.message}` } };
  }
}

function toHold(error: unknown, { fields }: ReadPlan): Hold {
  if (error instanceof ObjectRefusedError) return { code: 'file_refused', message: `cannot be read: ${error.message}` };
  if (error instanceof RangeError)
    return { code: 'unreadable_file', message: `has a record that is too deep or too large: ${error.message}.` };
  if (!(error instanceof FileProblem)) throw error;
  const { code, message } = error;
  if (!(error instanceof MissingField) || error.candidate === undefined) return { code, message };
  const { owner, key, names = [] } = fields.find(({ name }) => name === error.field)?.declaration ?? {};
  const list = [...names, truncate(error.candidate, 200)].map((name) =>
    /^[A-Za-z_]\w*$/.test(name) ? name : JSON.stringify(name),
  );
  return {
    code,
    message: owner ? `${message} If that is the same field, give ${owner} ${key}: [${list.join(', ')}].` : message,
  };
}

/** Throws NeedsTranscoding unless Druid reads the file exactly. */
async function inspectOriginal(
  source: Source,
  { plan, needsTranscoding, optionalWork }: ScanRequest,
  options: ScanOptions,
  isQuick: boolean,
): Promise<Findings> {
  if (isTyped(plan.format)) return inspectTypedFile(source, plan.format, plan, options);
  const file = new TextFile(source, plan.encoding);
  if (plan.format === 'json') {
    if (isQuick && (source.size > FIRST_READ_BYTES || !(await file.readHead()).isComplete))
      throw new ExceedsQuickScan();
    return inspectJson(file, plan, options);
  }
  const head = await file.readHead();
  const lines = requireLines(head);
  const layout = plan.format === 'logs' ? undefined : inspectDelimited(lines, plan);
  const probedObstacle = layout ? describeSplitRecord() : LONE_CR;
  const obstacle = file.obstacle ?? layout?.obstacle ?? (needsTranscoding ? probedObstacle : undefined);
  if (obstacle) throw new NeedsTranscoding(obstacle);
  const unused = layout?.unused ?? [];
  if (options.maxRows === Infinity && (optionalWork || (head.isComplete && source.size <= FIRST_READ_BYTES))) {
    if (isQuick && !head.isComplete) throw new ExceedsQuickScan();
    const fileSchema = await (layout ? findPlainSchema(file, plan, layout) : findPlainLogSchema(file, plan.fields));
    if (fileSchema) return { fileSchema, unused };
  }
  // Java's gzip reader takes a damaged member header for the end of the file.
  if (!head.isComplete && options.maxRows === Infinity && (await readCompression(source)) === 'gzip') {
    if (isQuick) throw new ExceedsQuickScan();
    for await (const chunk of streamDecompressed(source)) void chunk;
  }
  return {
    fileSchema: layout ? { fields: layout.fields, delimited: layout.delimited } : describeLogs(plan.fields),
    unused,
  };
}

async function inspectTypedFile(
  source: Source,
  format: TypedFormat,
  plan: ReadPlan,
  { canTranscode }: ScanOptions,
): Promise<Findings> {
  const { fields, stagedFields, unused, gainsFromTranscoding, ...layout } = inspectTyped(
    await readColumns(source, format),
    plan,
  );
  const named = getNamedCompression(source.key);
  const obstacle = layout.obstacle ?? (named && `is named as ${named}, but is not compressed as a whole.`);
  const isTranscodable = format !== 'orc' && stagedFields !== undefined;
  if (obstacle) throw isTranscodable ? new NeedsTranscoding(obstacle) : new FileProblem(obstacle);
  if (gainsFromTranscoding && canTranscode && isTranscodable)
    throw new NeedsTranscoding('has values that Druid rounds.');
  return { fileSchema: { fields }, unused };
}

async function transcodeFile(
  source: Source,
  plan: ReadPlan,
  options: ScanOptions,
  createUploader: () => PartUploader,
): Promise<Findings> {
  const { format } = plan;
  const file = new TextFile(source, plan.encoding);
  if (format === 'json') return transcodeJson(file, plan, options, createUploader);
  const uploader = createUploader();
  if (format === 'logs') {
    await writeTextParts(limitRows(file.streamLines(), options.maxRows), uploader);
    return { fileSchema: describeLogs(plan.fields), stagedCopy: uploader.copy, unused: [] };
  }
  const writeCopy = async (
    fields: StagedField[],
    batches: AsyncIterable<StagedBatch>,
    unused: string[],
  ): Promise<Findings> => {
    await using writer = new StagedWriter(fields, uploader, { ...plan, ...options });
    for await (const rows of limitRows(batches, options.maxRows)) await writer.writeRows(rows);
    return { fileSchema: await writer.close(), stagedCopy: uploader.copy, unused };
  };
  if (!isTyped(format)) {
    const layout = inspectDelimited(requireLines(await file.readHead()), plan);
    return writeCopy(listCsvFields(plan), readCsvRows(file, plan, layout, options.maxRows < Infinity), layout.unused);
  }
  const { stagedFields, unused } = inspectTyped(await readColumns(source, format), plan);
  if (!stagedFields || format === 'orc') throw new FileProblem('cannot be transcoded.');
  const fields = plan.fields.flatMap((field) => {
    const typed = stagedFields.get(field.name);
    return typed ? { ...typed, ...typed.source, field } : [];
  });
  return writeCopy(fields, readTypedRows(source, format, fields), unused);
}
