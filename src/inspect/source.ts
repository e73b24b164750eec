import { UnavailableError } from '../model/errors.ts';
import type { S3Object } from '../model/file.ts';
import type { HoldCode } from '../model/hold.ts';
import { ObjectRefusedError, type ObjectStore } from '../s3/object-store.ts';

/** The file cannot be loaded as it is. The message goes after its name. */
export class FileProblem extends Error {
  readonly code: HoldCode;

  constructor(message: string, code: HoldCode = 'unreadable_file') {
    super(message);
    this.code = code;
  }
}

export class MissingField extends FileProblem {
  readonly field: string;
  /** The file's column that may be that field under another name. */
  readonly candidate?: string;

  constructor(message: string, field: string, candidate?: string) {
    super(message, 'schema_drift');
    this.field = field;
    this.candidate = candidate;
  }
}

/** Druid cannot read the file exactly, but can read its transcoded copy. */
export class NeedsTranscoding extends FileProblem {
  constructor(message: string) {
    super(message, 'needs_staging');
  }
}

/** The key has another version by now, which discovery will find. */
export class FileChanged extends Error {}

/** A header, a footer or the first line may be this large. */
export const MAX_HEADER_BYTES = 16_000_000;
export const FIRST_READ_BYTES = 64_000;
const RANGE_BYTES = 8_000_000;
const CHUNK_BYTES = 256_000;

export interface Source {
  key: string;
  size: number;
  read(start: number, end: number): Promise<Uint8Array>;
}

export function createByteSource(store: Pick<ObjectStore, 'read'>, bucket: string, object: S3Object): Source {
  const readRange = async (start: number, end: number): Promise<Uint8Array> => {
    const bytes = await store.read(bucket, object, start, end);
    if (bytes?.length !== end - start) throw new FileChanged();
    return bytes;
  };
  let firstBytes: Promise<Uint8Array> | undefined;
  return {
    key: object.key,
    size: object.size,
    async read(start, end) {
      const [from, to] = [Math.max(0, start), Math.min(end, object.size)];
      if (to - from > MAX_HEADER_BYTES)
        throw new FileProblem(`has a header or footer of more than ${MAX_HEADER_BYTES} bytes.`);
      if (to <= from) return new Uint8Array();
      if (to > FIRST_READ_BYTES) return readRange(from, to);
      firstBytes ??= readRange(0, Math.min(FIRST_READ_BYTES, object.size));
      return (await firstBytes).subarray(from, to);
    },
  };
}

/** The bytes from `start` up to `end` in small chunks. Each range is requested while the one before it is processed. */
export async function* streamBytes(source: Source, start = 0, end = source.size): AsyncGenerator<Uint8Array> {
  const requestRange = (offset: number): Promise<Uint8Array> => {
    const range = source.read(offset, Math.min(end, offset + RANGE_BYTES));
    // The consumer may stop before it awaits this range.
    range.catch(() => undefined);
    return range;
  };
  let next = requestRange(start);
  for (let offset = start; offset < Math.min(end, source.size); offset += RANGE_BYTES) {
    const range = await next;
    next = requestRange(offset + RANGE_BYTES);
    for (let index = 0; index < range.length; index += CHUNK_BYTES) yield range.subarray(index, index + CHUNK_BYTES);
  }
}

/** False for what a library throws on data that it cannot decode. */
export function isKnownError(error: unknown): boolean {
  return [FileProblem, FileChanged, UnavailableError, ObjectRefusedError].some((kind) => error instanceof kind);
}

const SIGNATURES = {
  gzip: '\x1f\x8b',
  zstd: '\x28\xb5\x2f\xfd',
  bzip2: 'BZh',
  zip: 'PK\x03\x04',
  xz: '\xfd7zXZ',
  snappy: '\xff\x06\x00\x00sNaPpY',
  parquet: 'PAR1',
  avro: 'Obj\x01',
  orc: 'ORC',
};
export type Signature = keyof typeof SIGNATURES;

export function getSignature(bytes: Uint8Array): Signature | undefined {
  const start = Buffer.from(bytes.subarray(0, 16)).toString('latin1');
  const found = (Object.keys(SIGNATURES) as Signature[]).find((name) => start.startsWith(SIGNATURES[name]));
  // Three letters could also begin a CSV header.
  const looksLikeText = !/[^\t\r\n -~]/.test(start) && !start.startsWith('1AY', 4);
  return (found === 'orc' || found === 'bzip2') && looksLikeText ? undefined : found;
}
