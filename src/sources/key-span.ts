import { compareKeys, type SourceFile } from '../model/file.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import { getSourceSpec, type Spec } from '../spec/spec.ts';

/** Fewer files than this are a small source partition, or a small part of its listing's cost. */
const MIN_FILES = 500;

/** Lists only from the first key of `files` to the last. False if one differs, or if the listing would save nothing. */
export async function isKeySpanUnchanged(store: ObjectStore, spec: Spec, files: SourceFile[]): Promise<boolean> {
  const [first] = files.toSorted(compareKeys);
  const isAlike = (file: SourceFile): boolean =>
    !file.deletion &&
    file.source?.name === first?.source?.name &&
    file.sourcePartition.start === first?.sourcePartition.start;
  if (!first || files.length < MIN_FILES || !files.every(isAlike)) return false;
  const { template, source } = getSourceSpec(spec, first.source?.name);
  const unseen = new Map(files.map((file) => [file.key, file]));
  // Without its last character, the first key is still listed.
  const query = { bucket: template.bucket, prefix: template.root, startAfter: [...first.key].slice(0, -1).join('') };
  let listedCount = 0;
  for await (const { objects } of store.withAccess(source.s3).list(query)) {
    for (const { key, etag, size, modifiedAt } of objects) {
      const file = unseen.get(key);
      if (file?.etag === etag && file.size === size && file.modifiedAt === modifiedAt) unseen.delete(key);
    }
    listedCount += objects.length;
    if (unseen.size === 0 || listedCount > 2 * files.length) break;
  }
  return unseen.size === 0;
}
