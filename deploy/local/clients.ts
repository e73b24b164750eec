import {
  CompleteMultipartUploadCommand,
  CreateBucketCommand,
  CreateMultipartUploadCommand,
  DeleteObjectCommand,
  PutObjectCommand,
  S3Client,
  UploadPartCommand,
} from '@aws-sdk/client-s3';
import { DRUID_URL, LOCAL_ENVIRONMENT, S3_URL } from './settings.ts';

Object.assign(process.env, LOCAL_ENVIRONMENT);

export const BUCKET = 'drops';
/** S3Proxy holds a request in memory. */
const MAX_PART_BYTES = 100_000_000;
const s3 = new S3Client({ endpoint: S3_URL, forcePathStyle: true, requestChecksumCalculation: 'WHEN_REQUIRED' });

export async function createBucket(): Promise<void> {
  await s3.send(new CreateBucketCommand({ Bucket: BUCKET })).catch((error: Error) => {
    if (error.name !== 'BucketAlreadyOwnedByYou') throw error;
  });
}

export async function putObject(key: string, body: string | Uint8Array): Promise<void> {
  if (body.length > MAX_PART_BYTES) return putParts(key, Buffer.from(body));
  await s3.send(
    new PutObjectCommand({ Bucket: BUCKET, Key: key, Body: Buffer.from(body), ContentLength: Buffer.byteLength(body) }),
  );
}

async function putParts(key: string, body: Buffer): Promise<void> {
  const { UploadId } = await s3.send(new CreateMultipartUploadCommand({ Bucket: BUCKET, Key: key }));
  const upload = { Bucket: BUCKET, Key: key, UploadId };
  const Parts: { PartNumber: number; ETag?: string }[] = [];
  for (let start = 0; start < body.length; start += MAX_PART_BYTES / 4) {
    const [PartNumber, Body]: [number, Buffer] = [Parts.length + 1, body.subarray(start, start + MAX_PART_BYTES / 4)];
    Parts.push({ PartNumber, ETag: (await s3.send(new UploadPartCommand({ ...upload, PartNumber, Body }))).ETag });
  }
  await s3.send(new CompleteMultipartUploadCommand({ ...upload, MultipartUpload: { Parts } }));
}

export async function deleteObject(key: string): Promise<void> {
  await s3.send(new DeleteObjectCommand({ Bucket: BUCKET, Key: key }));
}

/** A GET, or with a body a POST, of JSON. */
export async function fetchJson<T>(url: string, body?: unknown, headers: Record<string, string> = {}): Promise<T> {
  const post = body !== undefined && { method: 'POST', body: JSON.stringify(body) };
  const response = await fetch(url, { ...post, headers: { 'Content-Type': 'application/json', ...headers } });
  const text = await response.text();
  if (!response.ok) throw new Error(`${url} answered ${response.status}: ${text.slice(0, 500)}`);
  return (text ? JSON.parse(text) : undefined) as T;
}

export function sql<T = Record<string, unknown>>(query: string, headers?: Record<string, string>): Promise<T[]> {
  return fetchJson(`${DRUID_URL}/druid/v2/sql`, { query }, headers);
}
