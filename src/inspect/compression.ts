import { pipeline } from 'node:stream';
import { constants, createGunzip, createZstdDecompress } from 'node:zlib';
import { decompressBzip2 } from './bzip2.ts';
import { FileProblem, getSignature, isKnownError, streamBytes, type Source } from './source.ts';

/** Druid picks the decompressor by these endings alone. */
const SUFFIXES = { gzip: '.gz', zstd: '.zst', bzip2: '.bz2', zip: '.zip', xz: '.xz', snappy: '.sz' };
type Compression = 'gzip' | 'zstd' | 'bzip2';

/** Also the default of the zstd library in Druid. */
const MAX_WINDOW_LOG = 27;
const CHUNK_BYTES = 256_000;
/** A file may expand to this many bytes, plus MAX_RATIO times its size. Gzip cannot exceed that ratio. */
const BASE_OUTPUT_BYTES = 256_000_000;
const MAX_RATIO = 1100;

/** The compression that Druid assumes of a key. */
export function getNamedCompression(key: string): string | undefined {
  return Object.entries(SUFFIXES).find(([, suffix]) => key.endsWith(suffix))?.[0];
}

/** Of a text file, by its first bytes. */
export async function readCompression(source: Source): Promise<Compression | undefined> {
  const signature = getSignature(await source.read(0, 16));
  if (!signature || signature === 'gzip' || signature === 'zstd' || signature === 'bzip2') return signature;
  throw new FileProblem(
    signature in SUFFIXES
      ? `is packed as ${signature}. Use gzip, zstd or bzip2.`
      : `is a ${signature} file, which source.format does not say.`,
  );
}

export interface ByteLimits {
  /** Only this much of the file is read, so the end of the input is no error. */
  maxInputBytes?: number;
  maxOutputBytes?: number;
}

export async function* streamDecompressed(
  source: Source,
  { maxInputBytes = Infinity, maxOutputBytes = Infinity }: ByteLimits = {},
): AsyncGenerator<Uint8Array> {
  const compression = await readCompression(source);
  const input = streamBytes(source, 0, maxInputBytes);
  if (!compression) return void (yield* input);
  const isWhole = maxInputBytes >= source.size;
  const limit = BASE_OUTPUT_BYTES + MAX_RATIO * source.size;
  let length = 0;
  try {
    const chunks =
      compression === 'bzip2'
        ? decompressBzip2(input, maxOutputBytes)
        : decompressZlib(source, input, compression, isWhole);
    for await (const chunk of chunks) {
      if ((length += chunk.length) > limit) throw new FileProblem(`expands to more than ${limit} bytes.`);
      yield chunk;
      if (length >= maxOutputBytes) return;
    }
  } catch (error) {
    if (isKnownError(error)) throw error;
    if (error instanceof Error && 'code' in error && error.code === 'ZSTD_error_frameParameter_windowTooLarge')
      throw new FileProblem(
        `needs a zstd window of more than ${2 ** MAX_WINDOW_LOG} bytes. Compress it with --long=${MAX_WINDOW_LOG} at most.`,
      );
    if (isWhole || compression !== 'bzip2')
      throw new FileProblem(`is damaged or cut short: its ${compression} data cannot be unpacked.`);
  }
}

async function* decompressZlib(
  source: Source,
  input: AsyncIterable<Uint8Array>,
  compression: 'gzip' | 'zstd',
  isWhole: boolean,
): AsyncGenerator<Uint8Array> {
  const stream =
    compression === 'zstd'
      ? createZstdDecompress({
          chunkSize: CHUNK_BYTES,
          params: { [constants.ZSTD_d_windowLogMax]: MAX_WINDOW_LOG },
          ...(!isWhole && { finishFlush: constants.ZSTD_e_flush }),
        })
      : createGunzip({ chunkSize: CHUNK_BYTES, ...(!isWhole && { finishFlush: constants.Z_SYNC_FLUSH }) });
  // An error of the input destroys `stream`, whose iterator throws it.
  yield* pipeline(input, stream, () => undefined) as AsyncIterable<Buffer>;
  // zlib ends without an error at bytes that start no further member. Only zero padding is harmless.
  for await (const rest of isWhole ? streamBytes(source, stream.bytesWritten) : [])
    if (rest.some((byte) => byte !== 0)) throw new Error('Data follows the last member.');
}
