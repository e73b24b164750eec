import type { S3Object } from '../model/file.ts';
import type { S3Access } from '../spec/spec-schema.ts';

export interface ListQuery {
  bucket: string;
  prefix: string;
  startAfter?: string;
  /** Lists one level only, and names the folders in it. */
  shallow?: boolean;
}

export interface Page {
  objects: S3Object[];
  directories: string[];
}

/** Failures are UnavailableErrors. */
export interface ObjectStore {
  /** By S3's name of the operation, where calls cost money. */
  readonly requestCounts?: ReadonlyMap<string, number>;
  /** The store as a source's `s3` addresses it. Without `access`, this one. */
  withAccess(access: S3Access | undefined): ObjectStore;
  /** Pages in key order. The caller may stop early. */
  list(query: ListQuery): AsyncIterable<Page>;
  /** The key's current version, or undefined if it does not exist. */
  head(bucket: string, key: string): Promise<S3Object | undefined>;
  /** Bytes from `start` up to `end`, or undefined when the key no longer has this version. */
  read(bucket: string, object: S3Object, start: number, end: number): Promise<Uint8Array | undefined>;
  /** This and `delete` are used only below `staging`. */
  write(bucket: string, key: string, body: Uint8Array): Promise<void>;
  /** Succeeds if the key does not exist. */
  delete(bucket: string, key: string): Promise<void>;
}

/** The object is there, but S3 will not hand it out: it is archived, or this role may not read it. */
export class ObjectRefusedError extends Error {}
