import pLimit from 'p-limit';
import type { SourceFile } from '../model/file.ts';
import { groupBy } from '../model/util.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import { getSourceSpec, type Spec } from '../spec/spec.ts';
import { chooseOptionalWork } from './optional-work.ts';
import type { Scanner } from './pool.ts';
import { scanQuickly, type OptionalWork, type ScanRequest, type ScanResult } from './scan.ts';
import { getCopyDirectory, type StagingDirectory } from './staging.ts';

const PARALLEL_INSPECTIONS = 16;

export interface Inspected {
  file: SourceFile;
  result: ScanResult;
  /** It was read in the background. */
  isScanned?: boolean;
}

export interface InspectionOptions {
  /** The table's directory in `staging`. */
  staging?: StagingDirectory;
  getPriority?: (file: SourceFile) => number;
}

export interface Inspector {
  readonly scanningFileIds: ReadonlySet<string>;
  /** The results that are ready, each given out once. The other files are being scanned when this returns. */
  takeResults(files: SourceFile[], options: InspectionOptions): Promise<Inspected[]>;
  /** Undefined while any of the files is being scanned. */
  takeAllResults(files: SourceFile[], options: InspectionOptions): Promise<Inspected[] | undefined>;
}

export function buildScanRequest(table: Spec, file: SourceFile, staging?: StagingDirectory): ScanRequest {
  const { template, source, readPlan, hashes } = getSourceSpec(table, file.source?.name);
  const { key, etag, size, modifiedAt, needsTranscoding } = file;
  return {
    bucket: template.bucket,
    access: source.s3,
    object: { key, etag, size, modifiedAt },
    plan: readPlan,
    sourceName: file.source?.name,
    staging: staging && getCopyDirectory(staging, file.id, hashes.readPlan),
    needsTranscoding,
  };
}

export function inspectEach<T>(files: SourceFile[], inspect: (file: SourceFile) => Promise<T>): Promise<T[]> {
  const limit = pLimit(PARALLEL_INSPECTIONS);
  return limit.map(files, inspect).finally(() => limit.clearQueue());
}

/** One table's inspections. A scan outlasts the pass that starts it, and is simply repeated after a restart. */
export class TableInspector implements Inspector {
  readonly scanningFileIds = new Set<string>();
  /** The directory of each copy that may have been written, with its file's id. */
  readonly copyDirectories = new Map<string, string>();
  private readonly outcomes = new Map<string, Omit<Inspected, 'file'> | { error: unknown }>();
  private readonly stopped = new AbortController();
  private readonly spec: Spec;
  private readonly services: { store: ObjectStore; scanner: Scanner };
  private readonly onScanned: () => void;

  constructor(spec: Spec, services: { store: ObjectStore; scanner: Scanner }, onScanned: () => void) {
    this.spec = spec;
    this.services = services;
    this.onScanned = onScanned;
  }

  /** Whether a scan of the file is running, or has a result that was not taken. */
  isPending(fileId: string): boolean {
    return this.scanningFileIds.has(fileId) || this.outcomes.has(fileId);
  }

  async takeResults(files: SourceFile[], options: InspectionOptions): Promise<Inspected[]> {
    await this.startScans(files, options);
    return this.removeOutcomes(files);
  }

  async takeAllResults(files: SourceFile[], options: InspectionOptions): Promise<Inspected[] | undefined> {
    await this.startScans(files, options);
    return files.some(({ id }) => this.scanningFileIds.has(id)) ? undefined : this.removeOutcomes(files);
  }

  /** For when nothing is left that could take them. */
  discardResults(): void {
    this.outcomes.clear();
  }

  stop(): void {
    this.stopped.abort();
  }

  private async startScans(files: SourceFile[], { staging, getPriority }: InspectionOptions): Promise<void> {
    const unknown = files.filter(({ id }) => !this.outcomes.has(id) && !this.scanningFileIds.has(id));
    const optionalWork = this.planOptionalWork(unknown, staging !== undefined);
    await inspectEach(unknown, async (file) => {
      const request = { ...buildScanRequest(this.spec, file, staging), optionalWork: optionalWork.get(file) };
      const result = await scanQuickly(this.services.store, request);
      if (result) return void this.outcomes.set(file.id, { result });
      this.scanningFileIds.add(file.id);
      const mayHaveCopy = this.copyDirectories.has(request.staging?.prefix ?? '');
      if (request.staging) this.copyDirectories.set(request.staging.prefix, file.id);
      void this.services.scanner
        .scanFile(request, { signal: this.stopped.signal, priority: getPriority?.(file) })
        .then(
          (scanned) => ({ result: scanned, isScanned: true }),
          (error: unknown) => ({ error }),
        )
        .then((outcome) => {
          const hasNoCopy =
            'result' in outcome && outcome.result.kind === 'readable' && !outcome.result.findings.stagedCopy;
          if (request.staging && hasNoCopy && !mayHaveCopy) this.copyDirectories.delete(request.staging.prefix);
          this.outcomes.set(file.id, outcome);
          this.scanningFileIds.delete(file.id);
          this.onScanned();
        });
    });
  }

  private planOptionalWork(files: SourceFile[], canTranscode: boolean): Map<SourceFile, OptionalWork | undefined> {
    const { load } = this.services.scanner;
    const work = new Map<SourceFile, OptionalWork | undefined>();
    for (const group of groupBy(files, ({ source }) => source?.name)) {
      const { readPlan } = getSourceSpec(this.spec, group[0].source?.name);
      const chosen = load && chooseOptionalWork(group, readPlan, load, canTranscode);
      for (const file of group) work.set(file, file.prefersTranscoding ? 'transcode' : chosen);
    }
    return work;
  }

  /** A failed scan throws, and is started again by the next call. */
  private removeOutcomes(files: SourceFile[]): Inspected[] {
    const ended = files.flatMap((file) => {
      const outcome = this.outcomes.get(file.id);
      return outcome ? { file, ...outcome } : [];
    });
    const failed = ended.filter((outcome) => 'error' in outcome);
    for (const { file } of failed.length > 0 ? failed : ended) this.outcomes.delete(file.id);
    if (failed[0]) throw failed[0].error;
    return ended.filter((outcome) => 'result' in outcome);
  }
}
