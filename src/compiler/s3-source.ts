import type { S3Access } from '../spec/spec-schema.ts';
import type { Reader } from './readers/types.ts';

/** Druid's input source. It names a role, and never a credential. */
export function buildS3Source({
  bucket,
  keys,
  access,
  reader,
}: {
  bucket: string;
  keys: string[];
  access?: S3Access;
  reader?: Pick<Reader, 'systemFields'>;
}): Record<string, unknown> {
  const source = { type: 's3', objects: keys.map((path) => ({ bucket, path })), systemFields: reader?.systemFields };
  if (!access) return source;
  const { region, endpoint, roleArn, externalId } = access;
  const url = endpoint ?? (region && `https://s3.${region}.amazonaws.com${region.startsWith('cn-') ? '.cn' : ''}`);
  return {
    ...source,
    // Without `properties`, Druid ignores the other two.
    properties: { assumeRoleArn: roleArn, assumeRoleExternalId: externalId },
    endpointConfig: url && { url, signingRegion: region ?? 'us-east-1' },
    clientConfig: endpoint && { enablePathStyleAccess: true },
  };
}
