// Variables, defaults and `sluice diff`.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { checkSpecFile } from '../../src/controller/spec-store.ts';
import { loadConfig } from '../../src/spec/load.ts';
import { diffSpecs } from '../../src/status/spec-diff.ts';
import { createSpec } from '../support/controller-harness.ts';
import { createTempDirectory, startSluice } from '../support/process.ts';

const SOURCE = { path: 's3://b/t/', format: 'json', startAt: '2026-01-01' };
const BASE = { datasource: 't', source: SOURCE, time: { column: 'ts' }, dimensions: { id: 'string' } };
const check = (text, settings) =>
  checkSpecFile('s.yaml', text, undefined, { defaults: {}, secrets: [], environment: {}, ...settings });

test('variables give text and numbers, and $${ is a literal', () => {
  const text = `${stringify({ ...BASE, datasource: 't_${STAGE}' })}maxSlots: \${SLOTS:-3}\nfilter: id <> '$\${STAGE}'\n`;
  expect(check(text, { environment: { STAGE: 'prod' } }).spec).toMatchObject({
    datasource: 't_prod',
    maxSlots: 3,
    filter: "id <> '${STAGE}'",
  });
  expect(check(text).error).toMatch(/^s.yaml:1: the environment variable STAGE is not set/);
});

test.each(['AWS_SECRET_ACCESS_KEY', 'DRUID_PASSWORD', 'INNOCENT'])('the secret in %s cannot enter a spec', (name) => {
  const { error } = check(stringify({ ...BASE, filter: `id = '\${${name}}'` }), {
    environment: { [name]: 'hunter2' },
    secrets: name === 'INNOCENT' ? ['hunter2'] : [],
  });
  expect([error.includes('holds a secret'), error.includes('hunter2')]).toEqual([true, false]);
});

test('defaults lie beneath each kind of spec, as far as they apply to it', () => {
  const defaults = {
    source: { format: 'csv', ready: { marker: '_SUCCESS', timeout: '2h' } },
    time: { column: 'at' },
    retention: { drop: '30d' },
    priority: 5,
  };
  const load = (document) => check(stringify(document), { defaults }).spec;
  const source = { ...SOURCE, format: undefined, ready: { manifest: 'm' } };
  expect(load({ ...BASE, source, time: undefined, retention: null })).toMatchObject({
    source: { format: 'csv', ready: { manifest: 'm', timeout: 7_200_000 } },
    time: { column: 'at' },
    lifecyclePolicy: { dropAfterMs: undefined },
    priority: 5,
  });
  expect(load({ ...BASE, source: undefined, sources: [{ name: 'a', ...source }] }).sources[0].source.format).toBe(
    'csv',
  );
  expect(load({ datasource: 'd', from: ['t'], sql: 'SELECT * FROM t' })).toMatchObject({ priority: 5, sources: [] });
  expect(
    load({ ...BASE, source: { ...SOURCE, path: 's3://b/{yyyy}{MM}{dd}/', snapshot: true } }).lifecyclePolicy
      .dropAfterMs,
  ).toBeUndefined();
});

test('a mistake in defaults is reported at its line in the config', () => {
  const path = join(createTempDirectory(), 'sluice.yaml');
  writeFileSync(path, 'druid: { url: "http://127.0.0.1:1" }\ndefaults:\n  source: { format: json }\n  priorty: 1\n');
  expect(() => loadConfig(path)).toThrow(/:4: defaults.priorty is not a known key. Did you mean priority/);
});

const ROLLUP = {
  dimensions: { id: 'string', kind: 'string' },
  metrics: { n: 'count' },
  granularity: 'minute',
  retention: { drop: '30d' },
};
test.each([
  [{ priority: 1 }, undefined, undefined],
  [{ retention: { drop: '60d' } }, undefined, undefined],
  [{ dimensions: { id: 'string', type: { type: 'string', renamedFrom: 'kind' } } }, undefined, undefined],
  [{ dimensions: { ...ROLLUP.dimensions, added: 'long' } }, /null in added/, undefined],
  [{ dimensions: { id: 'long', kind: 'string' } }, /id as the earlier spec read it/, undefined],
  [{ time: { column: 'at' } }, /earlier time/, undefined],
  [{ dimensions: { id: 'string' } }, /still have kind/, /values of kind are removed/],
  [{ granularity: 'hour' }, /earlier granularity/, /coarsened/],
  [{ filter: "id <> 'x'" }, /earlier filter/, /filter may remove/],
  [{ retention: { drop: '7d' } }, undefined, /older than 7d is dropped/],
  [{ tiers: [{ after: '1d', granularity: 'day' }] }, undefined, /older than 1d becomes day rows/],
])('diff of the edit %j', (edit, rebuild, loss) => {
  const [{ needsRebuild, destroys, changes }] = diffSpecs([createSpec(ROLLUP)], [createSpec({ ...ROLLUP, ...edit })]);
  expect([needsRebuild, destroys]).toEqual(
    [rebuild, loss].map((pattern) => (pattern ? [expect.stringMatching(pattern)] : [])),
  );
  expect(changes[0].key).toContain(Object.keys(edit)[0]);
});

test("sluice diff applies each folder's defaults, needs no secret, and exits 1 only if data would be destroyed", async () => {
  const cwd = createTempDirectory();
  for (const drop of ['7d', '30d']) {
    mkdirSync(join(cwd, drop, 'specs'), { recursive: true });
    writeFileSync(
      join(cwd, drop, 'sluice.yaml'),
      stringify({ druid: { url: '${UNSET_URL}' }, defaults: { retention: { drop } } }),
    );
    writeFileSync(join(cwd, drop, 'specs/t.yaml'), stringify(BASE));
  }
  const runDiff = (...paths) => startSluice(['diff', ...paths], { cwd }).ended;
  expect(await runDiff('30d', '7d')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('retention.drop: "30d" -> "7d"'),
  });
  expect(await runDiff('7d', '30d')).toMatchObject({ code: 0 });
  expect(await runDiff('7d', '7d')).toMatchObject({ code: 0, stdout: 'No table changes.\n' });
  expect(await runDiff('7d', 'absent')).toMatchObject({ code: 2 });
});
