import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { mergeFileSchemas } from '../../src/model/file-schema.ts';
import { LOG_DIMENSIONS, plainLogText } from '../support/log-lines.ts';
import { scanBytes } from '../support/scan.ts';

const LINE = 'INFO ts=2026-12-01T10:00:00Z a=v n=1 x=1.5\n';

async function scanLogs(text, dimensions = LOG_DIMENSIONS, request = {}) {
  const spec = { source: { format: 'logs' }, time: { column: 'ts' }, dimensions };
  return (await scanBytes('a.log', text, spec, { optionalWork: 'check', ...request })).fileSchema;
}

test('lines with their keys in any order, words and quoted values are plain', async () => {
  const lines = await fc.sample(plainLogText, { seed: 1, numRuns: 2000 });
  const { plainLogs, fields } = await scanLogs(lines.map((line) => `start${line}\n`).join(''));
  expect([plainLogs, fields.n.plainType, fields.x.plainType]).toEqual([{ hasBlankLines: false }, 'long', 'double']);
});

describe.each([
  ['first', (line) => `${line}\n${LINE}`],
  ['after the learned lines', (line) => `${LINE.repeat(3000)}${line}\n${LINE}`],
  ['last, without a terminator', (line) => `${LINE}${line}`],
])('a line that is %s', (_, buildFile) => {
  test.each([
    '[a=1]',
    'a=[x]',
    'a=f(x)',
    'a=1,2',
    'a=Ada Lovelace, n=36',
    '(text a=Ada Lovelace)',
    'a=1 words]',
    'a="say \\"no\\""',
    'a="unclosed',
    'a="x"n=1',
    'a=x"y',
    '"text a=no" n=1',
    '/path?a=no',
    'a=1\tn=2',
    'text\ta=1',
    'a=\uFFFD',
    'a=\u0001',
  ])('needs the general pattern: %j', async (line) => {
    const { plainLogs, fields } = await scanLogs(buildFile(line));
    expect([plainLogs, fields.n.plainType]).toEqual([undefined, undefined]);
  });

  test.each([
    ['n=1.0', [undefined, 'double', true]],
    ['n=', [undefined, 'double', true]],
    ['n=1 n=007', [undefined, 'double', true]],
    ['n=12abc x=1e400', [undefined, undefined, true]],
    ['a="x n=no" xn=no', ['long', 'double', true]],
    ['ts=2026-12-01T10:00:00.5Z', ['long', 'double', false]],
  ])('decides the types: %s', async (line, expected) => {
    const { plainLogs, fields } = await scanLogs(buildFile(line));
    expect(plainLogs).toBeDefined();
    expect([fields.n.plainType, fields.x.plainType, fields.ts.timePattern !== undefined]).toEqual(expected);
  });

  test('is noticed if it is blank', async () => {
    expect((await scanLogs(buildFile(' \t'))).plainLogs).toEqual({ hasBlankLines: true });
  });
});

test('a time with a space has its format only between quotes', async () => {
  const quoted = 'ts="2026-12-01 10:00:00"\n';
  expect((await scanLogs(quoted.repeat(3))).fields.ts.timePattern).toBe("yyyy-MM-dd' 'HH:mm:ss");
  expect((await scanLogs(`${quoted}ts=2026-12-01 10:00:00\n`)).fields.ts.timePattern).toBeUndefined();
});

test('a line with too many pairs for one match needs the general pattern', async () => {
  expect((await scanLogs(`${LINE}${LINE}${'a=1 '.repeat(3_000_000)}\n`)).plainLogs).toBeUndefined();
});

test('a sample proves nothing about its file', async () => {
  expect((await scanLogs(LINE, LOG_DIMENSIONS, { maxRows: 10 })).plainLogs).toBeUndefined();
});

test('two spellings of one key need the general pattern', async () => {
  expect((await scanLogs(LINE, { a: 'string', b: { type: 'string', from: '$.a' } })).plainLogs).toBeUndefined();
});

test('files that share a task keep what any of them needs', async () => {
  const [plain, blank, general] = await Promise.all(
    [LINE, `${LINE}\n`, `${LINE}a=[x]\n`].map((text) => scanLogs(text)),
  );
  expect(mergeFileSchemas([plain, blank]).plainLogs).toEqual({ hasBlankLines: true });
  const { plainLogs, fields } = mergeFileSchemas([plain, general]);
  expect([plainLogs, fields.n.plainType, fields.ts.timePattern]).toEqual([undefined, undefined, undefined]);
});
