import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { generatedFiles } from '../../scripts/generated.ts';
import { checkSpecFile, SpecStore } from '../../src/controller/spec-store.ts';
import { loadConfig } from '../../src/spec/load.ts';
import { ROOT, createTempDirectory } from '../support/process.ts';

const GOOD = `datasource: t
source:
  path: s3://b/{yyyy}/{MM}/{dd}/{HH}/
  format: json
  startAt: 2026-12-01T00:00:00Z
time: { column: ts }
dimensions:
  id: string
`;
const COUNTED = `${GOOD}metrics: { n: count }\n`;

test.each([
  [GOOD.replace('startAt', 'start_at'), 's.yaml:5: source.start_at is not a known key. Did you mean startAt?'],
  [
    GOOD.replace('  format', 'format').replace('  startAt: 2026-12-01T00:00:00Z\n', ''),
    /s.yaml:4: format is not a known key here; it belongs under source/,
  ],
  [`${GOOD}  v: lnog\n`, /s.yaml:9: dimensions.v must be one of .* Did you mean long\?/],
  [`${GOOD}  v: { type: long, sqll: a }\n`, /s.yaml:9: dimensions.v.sqll .* Did you mean sql\?/],
  [`${GOOD}  id: long\n`, /s.yaml:9: Map keys must be unique/],
  [`${GOOD}clusterBy: [idd]\n`, /s.yaml:9: clusterBy.0 is not a dimension. Did you mean id\?/],
  [`${GOOD}sla: { within: 10 }\n`, /sla.within must be a duration/],
  [GOOD.replace('{HH}', '{hh}'), /s.yaml:3: source.path has \{hh\}. The time tokens are/],
  [GOOD.replace('column: ts', 'column: ts, format: epoch'), /time.format must be iso/],
  [`${GOOD}filter: id IN (SELECT 1 FROM x)\n`, /s.yaml:9: filter cannot use/],
  [`${GOOD}filter: "id = 'a'; DROP TABLE x"\n`, /filter is not a SQL expression/],
  [`${GOOD}filter: ts < CURRENT_TIMESTAMP\n`, /the same rows each time/],
  [`${GOOD}filter: ${'('.repeat(50)}1${')'.repeat(50)}\n`, /nests more than/],
  [`${GOOD}x: ${'['.repeat(5000)}\n`, /nests deeper than/],
  [
    `${GOOD}engine: native\nfilter: BTRIM(id, 'l') = 'a'\n`,
    /engine is native, but the function BTRIM has no native form/,
  ],
  [
    `${COUNTED}tiers:\n  - { after: 7d, granularity: week }\n  - { after: 60d, granularity: month }\n`,
    /s.yaml:12: tiers.1 does not nest/,
  ],
  [`${COUNTED}tiers: [{ after: 7d, granularity: day, zone: Asia/Kolkata }]\n`, /do not begin on a UTC hour/],
  [`${GOOD}tiers: [{ after: 7d, granularity: hour }]\n`, /the spec needs metrics/],
  [`${GOOD}context: { maxParseExceptions: 5 }\n`, /s.yaml:9: context.maxParseExceptions cannot be set: bad rows/],
  [`${GOOD}context: { useConcurrentLocks: true }\n`, /context.useConcurrentLocks cannot be set/],
  [`${GOOD}context: { __user: admin }\n`, /context.__user cannot be set/],
  [`${GOOD}context: { tags: ${'x'.repeat(10_000)} }\n`, /context is larger than 10000 bytes/],
  ['', 's.yaml:1: the file is empty'],
])('a broken spec names its line and cause (%#)', (text, expected) => {
  expect(checkSpecFile('s.yaml', text).error).toEqual(
    typeof expected === 'string' ? expected : expect.stringMatching(expected),
  );
});

test('a spec that cannot fall back says so before it is needed', () => {
  expect(checkSpecFile('s.yaml', `${GOOD}filter: BTRIM(id, 'l') = 'a'\n`).warning).toContain('cannot fall back');
});

test('a spec that goes bad keeps its last good version, and a second spec cannot take its table', () => {
  const folder = createTempDirectory();
  writeFileSync(join(folder, 'b.yaml'), `\uFEFF${GOOD.replaceAll('\n', '\r\n')}`);
  const store = new SpecStore([folder]).reload();
  const [spec] = store.specs;
  writeFileSync(join(folder, 'b.yaml'), 'datasource: [');
  writeFileSync(join(folder, 'a.yaml'), GOOD);
  expect(store.reload().specs[0]).toBe(spec);
  expect(store.errors).toEqual([
    expect.stringContaining('already writes the table t'),
    expect.stringContaining('b.yaml:1'),
  ]);
});

const COPY = GOOD.replace('s3://b/', 's3://other/');

test.each([
  ['is valid', GOOD],
  ['has an unknown key', `${GOOD}slaa: {}\n`],
  ['is not YAML', `${GOOD.replace(': t\n', ': "t" # events\r\n')}filter: [`],
  ['misspells datasource', GOOD.replace('datasource', 'datasorce')],
])('at a start, a copy does not take the table of an original that %s', (_, original) => {
  const directory = createTempDirectory();
  writeFileSync(join(directory, 'a-copy.yaml'), COPY);
  writeFileSync(join(directory, 'original.yaml'), original);
  writeFileSync(join(directory, 'unrelated.yaml'), GOOD.replace(': t\n', ': t2\n'));
  const store = new SpecStore([directory]);
  const reloadPaths = () =>
    store.reload().specs.map(({ datasource, sources: [{ template }] }) => `${template.bucket}/${datasource}`);
  expect([reloadPaths(), reloadPaths()]).toEqual([['b/t2'], ['b/t2']]);
  expect(store.errors).toEqual([
    expect.stringMatching(/a-copy.yaml:1: the table t is also named by .*original.yaml/),
    expect.stringMatching(/^[^:]*original.yaml:/),
  ]);

  writeFileSync(join(directory, 'original.yaml'), GOOD);
  expect(reloadPaths()).toEqual(['b/t2']);
  rmSync(join(directory, 'a-copy.yaml'));
  expect([reloadPaths(), store.errors]).toEqual([['b/t', 'b/t2'], []]);
});

test('a running spec keeps its table beside a copy, valid or not', () => {
  const directory = createTempDirectory();
  writeFileSync(join(directory, 'original.yaml'), GOOD);
  const store = new SpecStore([directory]).reload();
  const [spec] = store.specs;
  for (const text of [COPY, `${COPY}slaa: {}\n`]) {
    writeFileSync(join(directory, 'a-copy.yaml'), text);
    expect([store.reload().specs, store.errors]).toEqual([[spec], [expect.stringMatching(/^[^:]*a-copy.yaml:/)]]);
  }
});

test('the config reads the environment as text, and no error repeats a secret', () => {
  const file = join(createTempDirectory(), 'sluice.yaml');
  const load = (text, environment = {}) => (writeFileSync(file, text), loadConfig(file, environment));
  const text = 'druid:\n  url: http://d\n  auth:\n    username: u\n    password: ${P}\nhttp:\n  port: ${PORT:-81}\n';
  expect(load(text, { P: 'a: b\n#' })).toMatchObject({
    druid: { auth: { password: 'a: b\n#' } },
    http: { port: 81 },
    ledger: file.replace('.yaml', '.db'),
  });
  expect(() => load(text)).toThrow(/:5: the environment variable P is not set/);
  for (const broken of ['druid: { url: "http://u:hunter2@d" }', 'druid: { auth: { password: hunter2 ']) {
    expect(() => load(broken)).toThrow(/^(?!.*hunter2).*sluice.yaml:1: /s);
  }
  expect(() => load('druid: { url: "http://d" }\nhttp: { host: 0.0.0.0 }')).toThrow('http.tokens must be set');
});

test('the shipped specs are valid, and the generated files are current (npm run schema)', () => {
  const { files, specs } = new SpecStore([join(ROOT, 'specs')], ['default', 'standby']).reload();
  expect([files.flatMap(({ error, warning }) => error ?? warning ?? []), specs.length]).toEqual([[], 8]);
  for (const [path, text] of Object.entries(generatedFiles()))
    expect(readFileSync(join(ROOT, path), 'utf8'), path).toBe(text);
});
