// Small inputs that would expand without bound. Each runs in a process whose heap is capped.
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { constants, createZstdCompress, gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { createTempDirectory } from '../support/process.ts';

const MAX_RSS_MB = 300;
const getModuleUrl = (path) => new URL(`../../src/${path}`, import.meta.url).href;

/** Runs `code` with `path` set to a file that has `content`, and returns its result and the process's peak memory. */
async function runWithHeapLimit(name, content, code) {
  const path = join(createTempDirectory(), name);
  writeFileSync(path, content);
  const script = `const path = ${JSON.stringify(path)}; const message = await (async () => { ${code} })();
    console.log(JSON.stringify({ message, rssMb: process.resourceUsage().maxRSS / 1024 }));`;
  const options = ['--max-old-space-size=150', '--input-type=module', '--eval', script];
  return JSON.parse((await promisify(execFile)(process.execPath, options)).stdout);
}

const READ_HEAD = `const { requireLines, TextFile } = await import('${getModuleUrl('inspect/text.ts')}');
  const bytes = (await import('node:fs')).readFileSync(path);
  const source = { key: path, size: bytes.length, read: async (start, end) => bytes.subarray(start, end) };
  return new TextFile(source).readHead().then(requireLines).catch((error) => error.message);`;

async function compressWithWindow(windowLog) {
  const stream = createZstdCompress({ params: { [constants.ZSTD_c_windowLog]: windowLog } });
  stream.write('ts,id\n');
  await promisify(stream.flush.bind(stream))();
  return Buffer.concat(await stream.end().toArray());
}

test.each([
  // 90 MB of one letter.
  [
    'a.csv.bz2',
    Buffer.from(
      'QlpoOTFBWSZTWcJtKvMBX44BAKAAAAggADCATUZCoCWpCoCXMUFZJlNZPYvbqgFRyhEAgCAgAAAIIAAwzAUppxgioSbARUJPF3JFOFCQuVGOTQ==',
      'base64',
    ),
    /no line breaks/,
  ],
  ['a.csv.gz', gzipSync(Buffer.alloc(90e6, 'a')), /no line breaks/],
  ['a.csv.zst', await compressWithWindow(30), /needs a zstd window of more than 134217728 bytes/],
])('%s is held within the memory bound', async (name, content, cause) => {
  const { message, rssMb } = await runWithHeapLimit(name, content, READ_HEAD);
  expect(message).toMatch(cause);
  expect(rssMb).toBeLessThan(MAX_RSS_MB);
});

const CHECK_SPEC = `const { checkSpecFile } = await import('${getModuleUrl('controller/spec-store.ts')}');
  return checkSpecFile('s.yaml', (await import('node:fs')).readFileSync(path, 'utf8')).error;`;
const SPEC_START = "datasource: t\nsource: { path: 's3://b/t/{yyyy}/{MM}/{dd}/{HH}/', format: json }\n";
const repeatLine = (count, format) => Array.from({ length: count }, (_, index) => `${format(index)}\n`).join('');

test.each([
  [
    '20,000 dimensions',
    `dimensions:\n${repeatLine(20_000, (index) => `  c${index}: string`)}`,
    /more than 2000 columns/,
  ],
  ['deep indentation', repeatLine(1300, (index) => `${' '.repeat(index)}a:`), /^s.yaml:3\d: nests deeper than 32/],
  ['deep brackets', `a: ${'['.repeat(200_000)}`, /^s.yaml:3: nests deeper than 32/],
  ['deep complex keys', `a:\n  ${'? '.repeat(200_000)}b`, /^s.yaml:4: nests deeper than 32/],
  ['a repeated key', 'time: {}\ndatasource: u\n', /^s.yaml:4: Map keys must be unique/],
  ['a second document', '---\na: 1\n', /^s.yaml:3: The file has more than one YAML document/],
])('a spec with %s is refused within the memory bound', async (_, text, cause) => {
  const { message, rssMb } = await runWithHeapLimit('s.yaml', SPEC_START + text, CHECK_SPEC);
  expect(message).toMatch(cause);
  expect(rssMb).toBeLessThan(MAX_RSS_MB);
});
