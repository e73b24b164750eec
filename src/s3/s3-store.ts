import { hash } from 'node:crypto';
import {
  DeleteObjectCommand,
  GetObjectCommand,
  HeadObjectCommand,
  ListObjectsV2Command,
  PutObjectCommand,
  S3Client,
  S3ServiceException,
} from '@aws-sdk/client-s3';
import { fromTemporaryCredentials } from '@aws-sdk/credential-providers';
import { getErrorMessage, UnavailableError } from '../model/errors.ts';
import type { S3Object } from '../model/file.ts';
import type { Config } from '../spec/config-schema.ts';
import type { S3Access } from '../spec/spec-schema.ts';
import { InvalidResponseError, parseListResponse, parseObject } from './list-response.ts';
import { ObjectRefusedError, type ListQuery, type ObjectStore, type Page } from './object-store.ts';

const OPERATIONS = ['ListObjectsV2', 'HeadObject', 'GetObject', 'PutObject', 'DeleteObject'];

export class S3Store implements ObjectStore {
  /** Of this store and of those that `withAccess` returns. Retries count too. */
  readonly requestCounts: Map<string, number>;
  private readonly client: S3Client;
  private readonly config: Config['s3'];

  private readonly others = new Map<string, S3Store>();

  constructor(
    config: Config['s3'],
    { roleArn, externalId }: S3Access = {},
    requestCounts = new Map(OPERATIONS.map((name) => [name, 0])),
  ) {
    this.requestCounts = requestCounts;
    this.config = config;
    const region = config.region ?? process.env.AWS_REGION ?? 'us-east-1';
    const params = { RoleArn: roleArn, ExternalId: externalId, RoleSessionName: 'sluice' };
    this.client = new S3Client({
      endpoint: config.endpoint,
      region,
      credentials: roleArn ? fromTemporaryCredentials({ params, clientConfig: { region } }) : undefined,
      forcePathStyle: config.forcePathStyle,
      followRegionRedirects: true,
      // Many S3-compatible stores refuse the SDK's default checksum trailer.
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      cacheMiddleware: true,
    });
    this.client.middlewareStack.add(
      (next, { commandName = '' }) =>
        (args) => {
          const operation = commandName.replace(/Command$/, '');
          requestCounts.set(operation, (requestCounts.get(operation) ?? 0) + 1);
          return next(args);
        },
      { step: 'deserialize' },
    );
  }

  withAccess(access: S3Access | undefined): S3Store {
    if (!access) return this;
    const { endpoint = this.config.endpoint, region = this.config.region } = access;
    const forcePathStyle = this.config.forcePathStyle || access.endpoint !== undefined;
    return this.others.getOrInsertComputed(
      JSON.stringify(access),
      () => new S3Store({ ...this.config, endpoint, region, forcePathStyle }, access, this.requestCounts),
    );
  }

  async *list({ bucket, prefix, startAfter, shallow }: ListQuery): AsyncIterable<Page> {
    const usedTokens = new Set<string>();
    let token: string | undefined;
    do {
      const command = new ListObjectsV2Command({
        Bucket: bucket,
        Prefix: prefix,
        StartAfter: token ? undefined : startAfter,
        Delimiter: shallow ? '/' : undefined,
        ContinuationToken: token,
      });
      const { page, nextToken } = await this.client
        .send(command, this.deadline())
        .then((response) => parseListResponse(response, usedTokens))
        .catch((error: unknown) => {
          throw toUnavailableError(`list s3://${bucket}/${prefix}`, error);
        });
      yield page;
      token = nextToken;
      if (token) usedTokens.add(token);
    } while (token);
  }

  async head(bucket: string, key: string): Promise<S3Object | undefined> {
    try {
      const response = await this.client.send(new HeadObjectCommand({ Bucket: bucket, Key: key }), this.deadline());
      return parseObject({ ...response, Key: key, Size: response.ContentLength });
    } catch (error) {
      if (getHttpStatus(error) === 404) return undefined;
      if (getHttpStatus(error) !== 403) throw toUnavailableError(`look up s3://${bucket}/${key}`, error);
    }
    // Where s3:ListBucket is limited to a prefix, a missing key can give 403, as an unreadable one does.
    for await (const { objects } of this.list({ bucket, prefix: key })) {
      // A key sorts before all others that start with it.
      if (objects[0]) return objects[0].key === key ? objects[0] : undefined;
    }
    return undefined;
  }

  async read(bucket: string, { key, etag }: S3Object, start: number, end: number): Promise<Uint8Array | undefined> {
    try {
      const command = new GetObjectCommand({ Bucket: bucket, Key: key, Range: `bytes=${start}-${end - 1}` });
      const response = await this.client.send(command, this.deadline());
      const bytes = await response.Body?.transformToByteArray();
      if (!response.ETag) throw new InvalidResponseError('The response has no ETag.');
      return response.ETag.replaceAll('"', '') === etag ? bytes : undefined;
    } catch (error) {
      const status = getHttpStatus(error);
      if (status === 404 || status === 416) return undefined;
      if (error instanceof Error && ['InvalidObjectState', 'AccessDenied'].includes(error.name)) {
        throw new ObjectRefusedError(`${error.name}: ${error.message}`);
      }
      throw toUnavailableError(`read s3://${bucket}/${key}`, error);
    }
  }

  async write(bucket: string, key: string, body: Uint8Array): Promise<void> {
    const command = new PutObjectCommand({
      Bucket: bucket,
      Key: key,
      Body: body,
      ContentMD5: hash('md5', body, 'base64'),
    });
    await this.client.send(command, this.deadline()).catch((error: unknown) => {
      throw toUnavailableError(`write s3://${bucket}/${key}`, error);
    });
  }

  async delete(bucket: string, key: string): Promise<void> {
    const command = new DeleteObjectCommand({ Bucket: bucket, Key: key });
    await this.client.send(command, this.deadline()).catch((error: unknown) => {
      throw toUnavailableError(`delete s3://${bucket}/${key}`, error);
    });
  }

  [Symbol.dispose](): void {
    this.client.destroy();
    for (const other of this.others.values()) other[Symbol.dispose]();
  }

  private deadline(): { abortSignal: AbortSignal } {
    return { abortSignal: AbortSignal.timeout(this.config.timeout) };
  }
}

function getHttpStatus(error: unknown): number | undefined {
  return error instanceof S3ServiceException ? error.$metadata.httpStatusCode : undefined;
}

function toUnavailableError(action: string, error: unknown): UnavailableError {
  const status = getHttpStatus(error) ?? 500;
  const name = error instanceof Error ? error.name : 'Error';
  const refused = status < 500 || name === 'CredentialsProviderError';
  return new UnavailableError('s3', `S3 could not ${action}: ${name}: ${getErrorMessage(error)}`, refused);
}
