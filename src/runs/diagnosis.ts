import { updateDiagnosis, type SourceFile } from '../model/file.ts';
import type { Run, TaskFault } from '../model/run.ts';
import { getMax } from '../model/util.ts';
import type { SourceSpec } from '../spec/spec.ts';

export function canReadAsLines(spec: SourceSpec, file: SourceFile): boolean {
  const { asLines, staged } = file.inspection?.fileSchema ?? {};
  return spec.source.format === 'json' && !asLines && !staged;
}

/** Has the file probed again, by the slow reader that sees every line. */
export function withLineReader(file: SourceFile): SourceFile {
  const inspection = file.inspection && {
    ...file.inspection,
    fileSchema: { ...file.inspection.fileSchema, asLines: true as const },
  };
  return updateDiagnosis({ ...file, inspection, needsLineReader: true }, { needsProbe: true });
}

/** Has the file inspected again, which transcodes or holds it. */
export function withTranscoding(file: SourceFile): SourceFile {
  return updateDiagnosis({ ...file, inspection: undefined, needsTranscoding: true }, { needsProbe: true });
}

/** Two batches, so that a bad file among n is found in about 2·log2(n) tasks. */
export function splitBatch(files: SourceFile[], run: Pick<Run, 'id'>): SourceFile[] {
  return files.map((file, index) =>
    updateDiagnosis(file, { batch: `${run.id}${index < files.length / 2 ? 'a' : 'b'}` }),
  );
}

/**
 * The next way to learn why a task failed on these files' data: probe them, probe them line by line, then halve them.
 * Undefined when none is left.
 */
export function escalateDiagnosis(
  spec: SourceSpec,
  run: Run,
  files: SourceFile[],
  fault: TaskFault,
): SourceFile[] | undefined {
  const failureCount = getMax(files.map((file) => file.diagnosis?.failureCount ?? 0));
  const failed = files.map((file) => updateDiagnosis(file, { failureCount: failureCount + 1 }));
  const jsonFiles = failed.filter((file) => canReadAsLines(spec, file));

  if (failureCount === 0) {
    // Druid names the file in which it met a line that is not JSON.
    const named = jsonFiles.find((file) => fault.message.includes(`/${file.key},`));
    if (named)
      return failed.map((file) =>
        file === named
          ? withLineReader(file)
          : updateDiagnosis(file, { failureCount: file.diagnosis?.wasExonerated ? 1 : 0, wasExonerated: true }),
      );
    if (run.kind !== 'probe') return failed.map((file) => updateDiagnosis(file, { needsProbe: true }));
  }
  if (jsonFiles.length > 0) return failed.map((file) => (jsonFiles.includes(file) ? withLineReader(file) : file));
  return files.length > 1 && run.kind !== 'rebuild' ? splitBatch(failed, run) : undefined;
}
