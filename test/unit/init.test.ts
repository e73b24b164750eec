import { expect, test } from 'vitest';
import { checkSpecFile } from '../../src/controller/spec-store.ts';
import { draftFromMsq } from '../../src/onboarding/convert-msq.ts';
import { draftFromBucket } from '../../src/onboarding/init.ts';
import { specText } from '../../src/onboarding/spec-text.ts';
import { PRODUCER_SAMPLES } from '../support/producer-samples.ts';

function createDraft(objects, options = {}) {
  const entries = Object.entries(objects).map(([key, body]) => [`t/${key}`, Buffer.from(body)]);
  const store = {
    async *list({ prefix }) {
      const found = entries.filter(([key]) => key.startsWith(prefix)).sort();
      yield {
        objects: found.map(([key, { length }]) => ({ key, size: length, etag: key, modifiedAt: 0 })),
        directories: [],
      };
    },
    read: async (_bucket, { key }, start, end) => new Map(entries).get(key).subarray(start, end),
  };
  return draftFromBucket(store, 's3://b/t/', options);
}

test.each(Object.entries(PRODUCER_SAMPLES))('init finds the path of %s', async (_, [objects, idColumn, path]) => {
  const draft = await createDraft(objects);
  expect([draft.spec.source.path, draft.choices]).toEqual([`s3://b/t/${path}`, []]);
  expect(draft.spec.dimensions).toHaveProperty([idColumn]);
  expect(checkSpecFile('s.yaml', specText(draft)).error).toBeUndefined();
});

test.each([
  ['id,size\na,1\n', true],
  ['a,1\nb,2\n', false],
  ['x,NULL\ny,2\nx,3\n', false],
  ['red,left\nblue,right\nred,up\n', false],
])('in %j, the rows show whether there is a header', async (text, hasHeader) => {
  expect((await createDraft({ 'a.csv': text })).spec.source.columns).toEqual(
    hasHeader ? undefined : ['column1', 'column2'],
  );
});

test('a first line that may be a header or a row is never guessed', async () => {
  const objects = { 'a.csv': 'color,side\nblue,right\n' };
  await expect(createDraft(objects)).rejects.toThrow('--header or --no-header');
  for (const text of ['country,2025\nNO,5\n', 'guest,login\n1,click\n2,login\n', 'alice,unknown\nbob,5\n'])
    await expect(createDraft({ 'a.csv': text })).rejects.toThrow('--header or --no-header');
  expect((await createDraft(objects, { hasHeader: false })).spec.source.columns).toHaveLength(2);
  expect((await createDraft({ ...objects, 'b.csv': 'color,side\nred,left\n' })).spec.dimensions).toEqual({
    color: 'string',
    side: 'string',
  });
});

test.each([
  ['dt=2026-12-01/a.csv', 'id,born,n\na,1980-02-03,1\n', { column: '{hour}' }],
  ['a.csv', 'id,n\na,1796120430\n', { column: '{loadTime}' }],
  ['a.csv', 'date,n\n13/02/2026,1\n', { column: 'date', format: 'd/M/yyyy' }],
  ['a.csv', 'date,n\nJan 1 2000,1\n', { column: 'date', format: 'MMM d yyyy' }],
  ['a.csv', 'date,n\n01/02/2026,1\n', { column: 'date', format: '' }],
])('the time of %s with %j', async (key, text, time) => {
  const { spec, choices } = await createDraft({ [key]: text });
  expect([spec.time, choices.length]).toEqual([time, Number(time.format === '')]);
});

test('a statement keeps its floor, sketch sizes and segment size, and a literal ${', () => {
  const statement = `-- a comment
    INSERT INTO t SELECT FLOOR(TIME_PARSE(ts) TO MINUTE) AS __time, TEXTCAT('\${', id) AS id, DS_HLL(u, 14) AS users, DS_THETA(u, 4096) AS theta
    FROM TABLE(EXTERN('{"type":"http"}', '{"type":"json"}')) EXTEND (ts VARCHAR, id VARCHAR, u VARCHAR) GROUP BY 1, 2 PARTITIONED BY DAY;`;
  const { spec } = checkSpecFile('s.yaml', specText(draftFromMsq(statement, { path: 's3://b/t/' })));
  expect(spec).toMatchObject({
    granularity: 'minute',
    chunk: 'day',
    dimensions: [{ sql: expect.stringContaining("CONCAT('${'") }],
    metrics: [
      { aggregate: 'distinct', size: 2 ** 14 },
      { aggregate: 'theta', size: 4096 },
    ],
  });
});

test.each([
  ['1|al|t\n2|"open|f\n3|c"|f\n', { quotes: false }],
  ['1|"Big" Al|t\n2|b|f\n', { quotes: false }],
  ['1|a|t\n2|b \\| c|f\n3|d|f\n', { quotes: false, escape: '\\' }],
  ['1|"a|b"|t\n2|c|f\n', {}],
  ['1|"a\nb"|t\n2|c|f\n', {}],
  ['1|"a"|t\n2|"b"c|f\n3|"d"|f\n', {}],
  ['1|C:\\|t\n2|c|f\n', {}],
])('the quoting of %j is %j', async (text, expected) => {
  const { quotes, escape, columns } = (await createDraft({ '0000_part_00': text })).spec.source;
  expect({ quotes, escape, width: columns.length }).toEqual({ ...expected, width: 3 });
});

test.each([
  ['Firehose', 'processing-failed/2026/12/01/10/a', undefined],
  ['CloudTrail', 'AWSLogs/111122223333/CloudTrail-Digest/us-east-1/2026/12/01/a.json', undefined],
  ['folders without a time', 'processing-failed/a', ['**/processing-failed/**']],
])('beside %s, %s is no data', async (name, key, exclude) => {
  const [objects] = PRODUCER_SAMPLES[name];
  const { spec } = await createDraft(objects);
  const draft = await createDraft({ ...objects, [key]: '{"errorCode":"x"}' });
  expect(draft.spec).toEqual({ ...spec, source: { ...spec.source, exclude } });
});

test('a conversion names the range of a REPLACE, and refuses an export', () => {
  const select = `SELECT TIME_PARSE(ts) AS __time, id FROM TABLE(EXTERN('{"type":"http"}', '{"type":"json"}')) EXTEND (ts VARCHAR, id VARCHAR)`;
  const convert = (statement) => specText(draftFromMsq(statement, { path: 's3://b/t/' }));
  expect(
    convert(`REPLACE INTO t OVERWRITE WHERE __time >= TIMESTAMP '2026-01-01' ${select} PARTITIONED BY DAY`),
  ).toMatch(/Not carried over: OVERWRITE WHERE/);
  expect(() => convert(`INSERT INTO EXTERN(local(exportPath => '/x')) AS CSV ${select}`)).toThrow('exports rows');
});
