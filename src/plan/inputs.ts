import { getFileSchemaKey, mergeFileSchemas, type FileSchema } from '../model/file-schema.ts';
import { compareKeys, getNominalInterval, MAX_SUM_MAGNITUDE, type SourceFile } from '../model/file.ts';
import { getBoundingInterval } from '../model/interval.ts';
import type { Input } from '../model/run.ts';
import { groupBy, sum, type NonEmpty } from '../model/util.ts';
import { LOAD_TIME, PARTITION_HOUR } from '../spec/fields.ts';
import { getAllowedInterval, getSourceSpec, isTimedByLoad, type SourceSpec, type Spec } from '../spec/spec.ts';
import { findLaterOccurrence } from './repeated-hour.ts';
import type { TableView } from './view.ts';

/** A task's payload names each key twice, and must stay well under ZooKeeper's 512 KiB. */
const MAX_KEY_BYTES = 150_000;
const JSON_BYTES_PER_KEY = 40;

/**
 * Splits inspected files into groups that one statement can read, each within the limits of a task. With `readsPaths`,
 * a statement reads each row's key wherever it can, and otherwise only where captures differ.
 */
export function buildInputs(
  spec: Spec,
  files: SourceFile[],
  { maxFiles, maxBytes, hasSystemFields }: TableView['limits'],
  readsPaths = false,
): Input[] {
  const hasPath = ({ inspection }: SourceFile): boolean =>
    (inspection?.stagedCopy ? inspection.fileSchema.staged?.hasFilePath : hasSystemFields) ?? false;
  const listPathCaptures = (file: SourceFile): string[] => {
    const { template, fields } = getSourceSpec(spec, file.source?.name);
    const names = hasPath(file) && template.captures.length > 0 ? template.listLiteralCaptures(file.key) : [];
    return names.filter((name) => fields.some((field) => field.name === name && field.type !== 'time'));
  };
  const groups = groupBy(files, (file) => [
    file.source,
    file.inspection && getFileSchemaKey(file.inspection.fileSchema),
    {
      ...getCaptures(getSourceSpec(spec, file.source?.name), file),
      ...Object.fromEntries(listPathCaptures(file).map((name) => [name, null])),
    },
    file.inspection?.stagedCopy?.bucket,
    file.rejects && getNominalInterval(file),
    findLaterOccurrence(getSourceSpec(spec, file.source?.name), file.sourcePartition),
    getSumMagnitude(spec, file) === undefined,
  ]);
  return groups
    .flatMap((group) =>
      splitByTaskLimits(group, getSourceSpec(spec, group[0].source?.name).template.bucket, maxFiles, maxBytes),
    )
    .map((some): Input => {
      const input = buildInput(spec, some);
      const source = getSourceSpec(spec, input.source);
      const names = listPathCaptures(some[0]);
      const values = names.length > 0 ? some.map((file) => getCaptures(source, file)) : [];
      const captures = names.filter((name) => values.some((other) => other[name] !== input.captures[name]));
      if (captures.length === 0 && !(readsPaths && some.length > 1 && some.every(hasPath))) return input;
      const common = Object.entries(input.captures).filter(([name]) => !captures.includes(name));
      return { ...input, captures: Object.fromEntries(common), filePaths: { captures } };
    });
}

export function buildInput(table: Spec, files: NonEmpty<SourceFile>): Input {
  const [first] = files;
  const spec = getSourceSpec(table, first.source?.name);
  const partitions = getBoundingInterval(files.map((file) => file.sourcePartition));
  const probes = groupBy(files, ({ rowTimes }) => rowTimes?.probe?.runId ?? '');
  const fileSchema = mergeFileSchemas(
    files.map(({ inspection }) => inspection?.fileSchema ?? { fields: {} }) as NonEmpty<FileSchema>,
  );
  const { delimited } = fileSchema;
  // Druid's own CSV reader cannot show a bad row's line.
  const showsLines = files.some(({ diagnosis, rejects }) => diagnosis?.needsProbe ?? rejects);
  return {
    files: files.map(({ id, key, etag, size, modifiedAt, inspection }) => ({
      id,
      key,
      etag,
      size,
      modifiedAt,
      stagedCopy: inspection?.stagedCopy,
    })),
    source: first.source?.name,
    fileSchema:
      delimited && showsLines ? { ...fileSchema, delimited: { ...delimited, plainFormat: undefined } } : fileSchema,
    captures: getCaptures(spec, first),
    sourceInterval: getBoundingInterval(files.map(getNominalInterval)),
    window: getAllowedInterval(spec, partitions),
    skipsBadRows: first.rejects !== undefined,
    storedReasons: first.rejects?.storedReasons,
    hasBoundedSums:
      sum(probes.map(([file]) => getSumMagnitude(table, file) ?? Infinity)) < MAX_SUM_MAGNITUDE || undefined,
    laterOccurrence: findLaterOccurrence(spec, first.sourcePartition),
  };
}

/** Undefined unless a probe under this spec has found values that a native task would otherwise refuse. */
function getSumMagnitude(spec: Spec, { rowTimes, source }: SourceFile): number | undefined {
  const { specHash, sumMagnitude } = rowTimes?.probe?.gaps ?? {};
  return specHash === getSourceSpec(spec, source?.name).hashes.rows ? sumMagnitude : undefined;
}

function getCaptures(spec: SourceSpec, file: SourceFile): Record<string, string> {
  const { template, fields } = spec;
  const loadTime = isTimedByLoad(spec) ? (file.loadTime ?? file.rowTimes?.all[0]?.start) : undefined;
  const inPath = template.captures.length === 0 ? {} : template.match(file.key)?.captures;
  const captures = Object.entries({
    ...inPath,
    [PARTITION_HOUR]: `${file.sourcePartition.start}`,
    ...(loadTime !== undefined && { [LOAD_TIME]: `${loadTime}` }),
  });
  return Object.fromEntries(captures.filter(([name]) => fields.some((field) => field.name === name)));
}

function splitByTaskLimits(
  files: SourceFile[],
  bucket: string,
  maxFiles: number,
  maxBytes: number,
): NonEmpty<SourceFile>[] {
  const result: NonEmpty<SourceFile>[] = [];
  let [bytes, keyBytes] = [0, 0];
  // Neighbouring keys can be listed again without the rest of a large source partition.
  const sorted =
    files.length > maxFiles
      ? files.toSorted((a, b) => a.sourcePartition.start - b.sourcePartition.start || compareKeys(a, b))
      : files;
  for (const file of sorted) {
    const keys = file.inspection?.stagedCopy?.keys ?? [file.key];
    const keyLength = sum(
      keys.map((key) => Buffer.byteLength(JSON.stringify(JSON.stringify(key))) + bucket.length + JSON_BYTES_PER_KEY),
    );
    const current = result.at(-1);
    if (
      current &&
      current.length < maxFiles &&
      bytes + file.size <= maxBytes &&
      keyBytes + keyLength <= MAX_KEY_BYTES
    ) {
      current.push(file);
    } else {
      result.push([file]);
      [bytes, keyBytes] = [0, 0];
    }
    bytes += file.size;
    keyBytes += keyLength;
  }
  return result;
}
