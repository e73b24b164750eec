// Sluice reads a text file about five times as fast as one of Druid's workers, but has only a few processes for it.
import { getNamedCompression } from '../inspect/compression.ts';
import type { S3Object } from '../model/file.ts';
import { getMax, sum } from '../model/util.ts';
import type { ReadPlan } from '../spec/read-plan.ts';
import type { ScanLoad } from './pool.ts';
import type { OptionalWork } from './scan.ts';

/** Below these, starting a process or uploading a copy costs more than it saves. In bytes of text. */
const MIN_CHECKED_BYTES = 4_000_000;
const MIN_TRANSCODED_BYTES = 50_000_000;
/**
 * Druid can read each file with a worker of its own, so its task lasts at least as long as the largest one takes.
 * Each of Sluice's processes may have this many times that file's size to read, its queue included.
 */
const MAX_LOAD_FACTORS = { check: 8, transcode: 2 };
const COMPRESSION_RATIO = 6;

export function estimateTextBytes({ key, size }: S3Object): number {
  return getNamedCompression(key) ? size * COMPRESSION_RATIO : size;
}

/** One choice for the files of a delivery, which can share a task only if they are read alike. */
export function chooseOptionalWork(
  files: S3Object[],
  { format }: ReadPlan,
  { processCount, pendingBytes }: ScanLoad,
  canTranscode: boolean,
): OptionalWork | undefined {
  if (!['json', 'csv', 'tsv', 'logs'].includes(format)) return undefined;
  const sizes = files.map(estimateTextBytes);
  const loadFactor = (pendingBytes + sum(sizes)) / processCount / getMax(sizes);
  // A JSON file is read whole in any case, so its copy adds little.
  const maxLoadFactor = MAX_LOAD_FACTORS[format === 'json' ? 'check' : 'transcode'];
  // A copy of logs has the same lines, which Druid would still have to parse.
  const gainsFromCopy = canTranscode && format !== 'logs';
  if (gainsFromCopy && getMax(sizes) >= MIN_TRANSCODED_BYTES && loadFactor <= maxLoadFactor) return 'transcode';
  return sum(sizes) >= MIN_CHECKED_BYTES && loadFactor <= MAX_LOAD_FACTORS.check ? 'check' : undefined;
}
