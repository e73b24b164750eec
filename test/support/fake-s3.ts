import type { Clock } from '../../src/model/clock.ts';
import type { S3Object } from '../../src/model/file.ts';
import { computeHash } from '../../src/model/hash.ts';
import type { ListQuery, ObjectStore, Page } from '../../src/s3/object-store.ts';

/** S3 in memory. It is itself the bucket of every name that was not given to `addBucket`. */
export class FakeS3 implements ObjectStore {
  objects = new Map<string, { body: string; etag: string; modifiedAt: number }>();
  lists = 0;
  /** Keys that exist, and that listings omit. */
  readonly unlistedKeys = new Set<string>();
  private readonly otherBuckets = new Map<string, FakeS3>();
  private readonly clock: Pick<Clock, 'now'>;
  private readonly pageSize: number;

  constructor(clock: Pick<Clock, 'now'>, pageSize = 1000) {
    this.clock = clock;
    this.pageSize = pageSize;
  }

  withAccess(): FakeS3 {
    return this;
  }

  addBucket(name: string): void {
    this.otherBuckets.set(name, new FakeS3(this.clock));
  }

  getBucket(name = ''): FakeS3 {
    return this.otherBuckets.get(name) ?? this;
  }

  /** S3 keeps whole seconds. */
  put(key: string, body: string, modifiedAt = Math.floor(this.clock.now() / 1000) * 1000): void {
    this.objects.set(key, { body, etag: computeHash(body), modifiedAt });
  }

  remove(key: string): void {
    this.objects.delete(key);
  }

  async *list({ bucket: bucketName, prefix, startAfter = '', shallow = false }: ListQuery): AsyncGenerator<Page> {
    const bucket = this.getBucket(bucketName);
    const getDirectory = (key: string): string => (shallow ? key.slice(0, key.indexOf('/', prefix.length) + 1) : '');
    for (let after = startAfter; ;) {
      this.lists++;
      const keys = this.searchKeys(bucket, prefix, after);
      const page = shallow ? keys : keys.slice(0, this.pageSize);
      yield {
        objects: page.flatMap((key) => (getDirectory(key) ? [] : (bucket.describeObject(key) ?? []))),
        directories: [...new Set(page.map(getDirectory).filter(Boolean))],
      };
      if (page.length === keys.length) return;
      after = page.at(-1) ?? after;
    }
  }

  searchKeys(bucket: FakeS3, prefix: string, after: string): string[] {
    return [...bucket.objects.keys()]
      .filter((key) => key > after && key.startsWith(prefix) && !this.unlistedKeys.has(key))
      .sort();
  }

  async head(bucket: string, key: string): Promise<S3Object | undefined> {
    return this.getBucket(bucket).describeObject(key);
  }

  async read(bucket: string, { key, etag }: S3Object, start: number, end: number): Promise<Uint8Array | undefined> {
    const object = this.getBucket(bucket).objects.get(key);
    return object?.etag === etag ? Buffer.from(object.body).subarray(start, end) : undefined;
  }

  async write(bucket: string, key: string, body: Uint8Array): Promise<void> {
    this.getBucket(bucket).put(key, Buffer.from(body).toString());
  }

  async delete(bucket: string, key: string): Promise<void> {
    this.getBucket(bucket).remove(key);
  }

  private describeObject(key: string): S3Object | undefined {
    const object = this.objects.get(key);
    return object && { key, etag: object.etag, modifiedAt: object.modifiedAt, size: Buffer.byteLength(object.body) };
  }
}
