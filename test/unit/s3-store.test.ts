import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { S3Store } from '../../src/s3/s3-store.ts';
import { startServer } from '../support/http-server.ts';

const MODIFIED_AT = '2026-12-10T12:00:00.000Z';
const OBJECT = { key: 'p/a', etag: 'e', size: 3, modifiedAt: Date.parse(MODIFIED_AT) };
const HTML = '<html><body><h1>Sign in</h1></body></html>';

const formatEntry = (key) =>
  `<Contents><Key>${key}</Key><ETag>"e"</ETag><Size>3</Size><LastModified>${MODIFIED_AT}</LastModified></Contents>`;
const formatPage = (entries, isTruncated = false, token = '') =>
  `<ListBucketResult><IsTruncated>${isTruncated}</IsTruncated>${token && `<NextContinuationToken>${token}</NextContinuationToken>`}${entries}</ListBucketResult>`;

beforeEach(() => {
  vi.stubEnv('AWS_ACCESS_KEY_ID', 'test');
  vi.stubEnv('AWS_SECRET_ACCESS_KEY', 'test');
  vi.stubEnv('AWS_EC2_METADATA_DISABLED', 'true');
  return () => vi.unstubAllEnvs();
});

async function openStore(handler) {
  const store = new S3Store({ endpoint: await startServer(handler), forcePathStyle: true, timeout: 30_000 });
  onTestFinished(() => store[Symbol.dispose]());
  return store;
}

async function listKeys(...bodies) {
  const store = await openStore((_request, response) => response.end(bodies.shift()));
  const pages = await Array.fromAsync(store.list({ bucket: 'b', prefix: 'p/' }));
  return pages.flatMap(({ objects }) => objects.map(({ key }) => key));
}

test('a listing follows its continuation tokens, and may be empty', async () => {
  const pages = [
    formatPage(formatEntry('p/a'), true, 't1'),
    formatPage('', true, 't2'),
    formatPage(formatEntry('p/b')),
  ];
  expect(await listKeys(...pages)).toEqual(['p/a', 'p/b']);
  expect(await listKeys(formatPage(''))).toEqual([]);
});

test.each([
  ['an HTML page', [HTML]],
  ['an empty body', ['']],
  ['truncated XML', [formatPage(formatEntry('p/a') + formatEntry('p/b')).slice(0, -150)]],
  ['an entry without a size', [formatPage(formatEntry('p/a').replace('<Size>3</Size>', ''))]],
  ['IsTruncated without a token', [formatPage(formatEntry('p/a'), true)]],
  ['a token that repeats', [...['t1', 't2', 't1'].map((token) => formatPage('', true, token)), formatPage('')]],
])('a listing answered with 200 and %s is a retryable S3 error', async (_name, bodies) => {
  await expect(listKeys(...bodies)).rejects.toMatchObject({ service: 's3', refused: false });
});

test('a read answered with an HTML page is a retryable S3 error', async () => {
  const store = await openStore((_request, response) => response.end(HTML));
  await expect(store.read('b', OBJECT, 0, 3)).rejects.toMatchObject({ service: 's3', refused: false });
});

test.each([
  [200, OBJECT],
  [404, undefined],
])('HEAD answered with %i needs no listing', async (statusCode, expected) => {
  const headers = { ETag: '"e"', 'Content-Length': 3, 'Last-Modified': new Date(MODIFIED_AT).toUTCString() };
  const store = await openStore((_request, response) => response.writeHead(statusCode, headers).end());
  expect(await store.head('b', 'p/a')).toEqual(expected);
});

test.each([
  [['p/a', 'p/ab'], OBJECT],
  [['p/ab'], undefined],
])('HEAD answered with 403 falls back to a listing of the key, which gives %j', async (keys, expected) => {
  const store = await openStore(({ method }, response) =>
    method === 'HEAD' ? response.writeHead(403).end() : response.end(formatPage(keys.map(formatEntry).join(''))),
  );
  expect(await store.head('b', 'p/a')).toEqual(expected);
});

test.each([200, 403, 503])('%i and an HTML page for each request confirm no deletion', async (statusCode) => {
  const store = await openStore((_request, response) => response.writeHead(statusCode).end(HTML));
  await expect(store.head('b', 'p/a')).rejects.toMatchObject({ service: 's3' });
});

test('with roleArn, requests are signed with the credentials of that role', async () => {
  const stsBodies = [];
  const credentials = `<AccessKeyId>ROLEKEY</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>`;
  const stsUrl = await startServer(async (request, response) => {
    stsBodies.push(Object.fromEntries(new URLSearchParams((await request.toArray()).join(''))));
    response.end(
      `<AssumeRoleResponse><AssumeRoleResult><Credentials>${credentials}</Credentials></AssumeRoleResult></AssumeRoleResponse>`,
    );
  });
  vi.stubEnv('AWS_ENDPOINT_URL_STS', stsUrl);
  const scopes = [];
  const store = await openStore((request, response) => {
    scopes.push(/Credential=(\w+)\/\d+\/([\w-]+)/.exec(request.headers.authorization).slice(1));
    response.end(formatPage(''));
  });
  const access = { region: 'eu-west-1', roleArn: 'arn:aws:iam::111122223333:role/drops', externalId: 'x' };
  for (const one of [store.withAccess(access), store]) await Array.fromAsync(one.list({ bucket: 'b', prefix: 'p/' }));
  expect(stsBodies).toMatchObject([{ RoleArn: access.roleArn, ExternalId: 'x' }]);
  expect(scopes).toEqual([
    ['ROLEKEY', 'eu-west-1'],
    ['test', expect.any(String)],
  ]);
});
