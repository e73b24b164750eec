import bitIterator from 'unbzip2-stream/lib/bit_iterator.js';
import bzip2 from 'unbzip2-stream/lib/bzip2.js';

/** 900,000 symbols of up to 20 bits. */
const MAX_BLOCK_BYTES = 2_500_000;
const CHUNK_BYTES = 256_000;

/**
 * Decodes block by block. The library's own stream would collect each block, which can expand to 46 MB, in an array of
 * numbers. The output ends without an error after `maxBytes`.
 */
export async function* decompressBzip2(
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  maxBytes = Infinity,
): AsyncGenerator<Uint8Array> {
  const input = (async function* () {
    yield* chunks;
  })();
  const buffered: Uint8Array[] = [];
  let inputLength = 0;
  // The library reads synchronously, so a whole block must be buffered before each call.
  const bufferUpTo = async (length: number): Promise<void> => {
    while (inputLength < length) {
      const { done, value } = await input.next();
      if (done) return;
      buffered.push(value);
      inputLength += value.length;
    }
  };

  const output: Uint8Array[] = [];
  let [current, offset, outputLength] = [new Uint8Array(CHUNK_BYTES), 0, 0];
  const endChunk = (): void => {
    output.push(current.subarray(0, offset));
    outputLength += offset;
    [current, offset] = [new Uint8Array(CHUNK_BYTES), 0];
  };
  const writeByte = (byte: number): void => {
    current[offset++] = byte;
    if (offset < CHUNK_BYTES) return;
    endChunk();
    if (outputLength >= maxBytes) throw new RangeError(`The output exceeds ${maxBytes} bytes.`);
  };

  await bufferUpTo(MAX_BLOCK_BYTES);
  const bits = bitIterator(() => buffered.shift());
  const block = new Int32Array(900_000);
  while (bits.bytesRead < inputLength) {
    const blockSize = 100_000 * bzip2.header(bits);
    for (let crc: number | null = 0; crc !== null;) {
      try {
        crc = bzip2.decompress(bits, writeByte, block, blockSize, crc);
      } catch (error) {
        if (outputLength < maxBytes) throw error;
        return yield* output;
      }
      endChunk();
      yield* output.splice(0);
      await bufferUpTo(bits.bytesRead + MAX_BLOCK_BYTES);
    }
  }
}
