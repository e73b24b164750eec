import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { sql } from 'kysely';
import { expect, onTestFinished, test, vi } from 'vitest';
import { buildServer } from '../../src/http/server.ts';
import { FAILURE_TTL_MS } from '../../src/ledger/write-monitor.ts';
import { Metrics } from '../../src/metrics/metrics.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { ControllerHarness, NOON, createSpec } from '../support/controller-harness.ts';
import { ROOT, createTempDirectory, startSluice, waitUntil } from '../support/process.ts';

const TRIGGER = { datasource: 't', hour: formatTime(NOON) };

async function setUp(http = {}) {
  const harness = await ControllerHarness.create([createSpec(), createSpec({ datasource: 'other' })], { http });
  const specs = {
    specs: harness.specs,
    errors: [],
    files: [{ path: '/specs/t.yaml', error: 'broken', datasources: ['t'] }],
  };
  const metrics = new Metrics(specs, { ...harness.services.config, specs: '/specs' });
  const loops = [
    { runtime: harness.services, controller: harness.controller, health: harness.health, wake: () => undefined },
  ];
  const server = await buildServer({
    ...harness.services,
    specs,
    loops,
    metrics,
    stopping: new AbortController().signal,
  });
  const post = (payload, headers = {}, url = '/v1/triggers') =>
    server.inject({ method: 'POST', url, payload, headers });
  return { world: harness, server, post };
}

test('a trigger is accepted once for its key, and followed to queryable', async () => {
  const { world: harness, server, post } = await setUp();
  harness.put(NOON, 'a', 'a');
  const first = await post(TRIGGER, { 'idempotency-key': 'k' });
  expect([first.statusCode, first.json().state]).toEqual([202, 'pending']);
  expect((await post({ ...TRIGGER, expectFiles: 2 }, { 'idempotency-key': 'k' })).statusCode).toBe(409);
  await harness.runUntilIdle();
  expect((await post(TRIGGER, { 'idempotency-key': 'k' })).json()).toMatchObject({
    id: first.json().id,
    state: 'queryable',
    rows: 1,
  });
  expect((await server.inject(`${first.headers.location}?wait=30s`)).json().state).toBe('queryable');

  const { body } = await server.inject('/metrics');
  const lines = [
    'sla_met_total{datasource="t"} 1',
    'sla_missed_total{datasource="t"} 0',
    'delivery_latency_seconds_count{datasource="t"} 1',
    'spec_rejected{file="t.yaml"} 1',
    'tasks_total{engine="msq",outcome="success",datasource="t"} 1',
    'delivery_phase_seconds_total{phase="load",datasource="t"}',
  ];
  for (const line of lines) expect(body).toContain(`sluice_${line}`);
  expect(body.match(/^(?!#|sluice_|$).*/gm)).toBeNull();
});

test.each([
  ['datasource=t&hour=1', { 'content-type': 'application/json' }, 400, /not valid JSON/],
  [JSON.stringify(TRIGGER), { 'content-type': 'text/plain' }, 415, /application\/json/],
  [{ ...TRIGGER, datasource: 'tt' }, {}, 404, /Did you mean t/],
  [{ ...TRIGGER, hour: '2026-12-10T12:30Z' }, {}, 400, /whole UTC hour/],
  [{ ...TRIGGER, hours: 1 }, {}, 400, /Unrecognized key/],
  [{ datasource: 't' }, {}, 400, /Give hour/],
  [{ datasource: 't', from: '2026-12-02', to: '2026-12-01' }, {}, 400, /later than from/],
  [{ datasource: 't', from: '2026-12-01', to: '2036-12-01' }, {}, 400, /at most 400 days/],
  [{ ...TRIGGER, hour: '2020-01-01T00:00Z' }, {}, 400, /before the spec's startAt/],
  [{ ...TRIGGER, datasource: 'x'.repeat(20_000) }, {}, 413, /too large/],
  [TRIGGER, { host: 'attacker.example' }, 403, /loopback/],
  [TRIGGER, { origin: 'https://elsewhere.example' }, 403, /another site/],
  [TRIGGER, { origin: 'null' }, 403, /another site/],
  [TRIGGER, { 'sec-fetch-site': 'same-site' }, 403, /another site/],
])('a bad request gets its reason and creates nothing (%#)', async (payload, headers, status, reason) => {
  const { world: harness, post } = await setUp();
  const reply = await post(payload, headers);
  expect([reply.statusCode, reply.json().error]).toEqual([status, expect.stringMatching(reason)]);
  expect(await harness.ledger.listOpen('requests')).toEqual([]);
});

test('confirm requires the planHash of the hold, and accepts no other plan', async () => {
  const { world: harness, server, post } = await setUp();
  harness.put(NOON, 'a', 'a');
  await harness.runUntilIdle();
  harness.specs[0] = createSpec({ retention: { drop: '400d' } });
  await harness.runUntilIdle();
  const [{ planHash }] = (await server.inject('/v1/status/t')).json().tables[0].holds;
  expect((await server.inject('/v1/plan/t')).json().holds).toMatchObject([{ planHash }]);
  const refused = await post({ datasource: 't' }, {}, '/v1/confirm');
  expect([refused.statusCode, refused.json().error]).toEqual([400, expect.stringMatching(/^planHash: .*v1\/status/)]);

  const confirmPlan = async (hash) => {
    const { headers } = await post({ datasource: 't', planHash: hash }, {}, '/v1/confirm');
    const { holds } = await harness.runUntilIdle();
    return [(await server.inject(headers.location)).json().state, holds.length];
  };
  expect(await confirmPlan('another')).toEqual(['failed', 1]);
  expect(await confirmPlan(planHash)).toEqual(['done', 0]);
});

const TOKENS = [
  { name: 'airflow', token: 'a'.repeat(16) },
  { name: 'wall', token: 'w'.repeat(16), role: 'read-only' },
  { name: 'team', token: 't'.repeat(16), tables: ['other'] },
];
const [AIRFLOW, WALL, TEAM] = TOKENS.map(({ token }) => ({ authorization: `Bearer ${token}` }));

test('with tokens, each route of /v1 needs one, and each operation an operator, whose name is recorded', async () => {
  const { world: harness, server, post } = await setUp({ tokens: TOKENS });
  const { paths } = (await server.inject('/openapi.json')).json();
  for (const [path, methods] of Object.entries(paths).filter(([path]) => path.startsWith('/v1'))) {
    const url = path.replace(/\{.*\}/, 't');
    const request = methods.post ? { method: 'POST', url, payload: { datasource: 't' } } : { url };
    expect((await server.inject({ ...request, headers: { authorization: 'Bearer a' } })).statusCode, url).toBe(401);
    expect((await server.inject({ ...request, headers: WALL })).statusCode === 403, url).toBe(Boolean(methods.post));
  }
  expect(await harness.ledger.listOpen('requests')).toEqual([]);
  expect((await server.inject('/healthz')).statusCode).toBe(200);
  expect((await post({ datasource: 't' }, AIRFLOW, '/v1/pause')).json().by).toBe('airflow');
});

test('to a token for one table, the others do not exist', async () => {
  const { world: harness, server, post } = await setUp({ tokens: TOKENS });
  harness.put(NOON, 'a', 'a');
  const { id } = (await post(TRIGGER, AIRFLOW)).json();
  const { recentRuns } = await harness.runUntilIdle();
  const paths = ['status/t', 'plan/t', `hours/t?hour=${TRIGGER.hour}`, `triggers/${id}`, `runs/${recentRuns[0].id}`];
  for (const url of paths.map((path) => `/v1/${path}`)) {
    const statuses = [WALL, TEAM].map(async (headers) => (await server.inject({ url, headers })).statusCode);
    expect(await Promise.all(statuses), url).toEqual([200, 404]);
  }
  expect((await post({ ...TRIGGER, datasource: 'tt' }, TEAM)).json().error).not.toContain('Did you mean');
  expect((await post(TRIGGER, TEAM)).statusCode).toBe(404);
  expect((await post({ ...TRIGGER, datasource: 'other' }, TEAM)).statusCode).toBe(202);
  const { tables } = (await server.inject({ url: '/v1/status', headers: TEAM })).json();
  expect(tables.map(({ datasource }) => datasource)).toEqual(['other']);
});

test('pause-all and resume-all reach every table, but for a token with tables only those', async () => {
  const { world: harness, post } = await setUp({ tokens: TOKENS });
  await harness.runUntilIdle();
  const applyToAll = async (operation, headers) => {
    const reply = await post({}, headers, `/v1/${operation}-all`);
    await harness.runUntilIdle();
    const paused = (await harness.ledger.listOpen('tables')).filter((table) => table.paused).map(({ id }) => id);
    return [reply.statusCode, reply.json().requests.map(({ datasource }) => datasource), paused];
  };
  expect(await applyToAll('pause', TEAM)).toEqual([202, ['other'], ['other']]);
  const withKey = { ...AIRFLOW, 'idempotency-key': 'upgrade' };
  expect(await applyToAll('pause', withKey)).toEqual([202, ['t', 'other'], ['other', 't']]);
  expect(await applyToAll('resume', TEAM)).toEqual([202, ['other'], ['t']]);
  // A repeated key adds no request.
  expect(await applyToAll('pause', withKey)).toEqual([202, ['t', 'other'], ['t']]);
  expect(await applyToAll('resume', AIRFLOW)).toEqual([202, ['t', 'other'], []]);
  expect((await post({ cluster: 'standby' }, AIRFLOW, '/v1/pause-all')).statusCode).toBe(400);
});

test('each token has a rate of its own, and so have wrong tokens', async () => {
  const { server } = await setUp({ tokens: TOKENS, rate: 3 });
  const statuses = async (calls, headers) => {
    const found = [];
    for (let n = 0; n < calls; n++)
      found.push((await server.inject({ url: n % 2 ? '/v1/me' : '/v1/status', headers })).statusCode);
    return found;
  };
  expect((await statuses(61, {})).slice(-2)).toEqual([401, 429]);
  expect(await statuses(4, WALL)).toEqual([200, 200, 200, 429]);
  expect(await statuses(1, AIRFLOW)).toEqual([200]);
});

test('hours are queryable once each has had files, and none has work left', async () => {
  const { world: harness, server } = await setUp();
  const hours = async (count) => {
    const url = `/v1/hours/t?from=${formatTime(NOON - (count - 1) * HOUR)}&to=${formatTime(NOON + HOUR)}`;
    return (await server.inject(url)).json().state;
  };
  expect(await hours(1)).toBe('waiting');
  harness.put(NOON, 'a', 'a');
  for (let step = 0; harness.druid.segments.length === 0; step++) {
    for (const task of harness.druid.active) harness.druid.advanceTask(task);
    await harness.runPass(6000);
    expect([await hours(1), (await harness.getStatus()).chunks[0].state, step < 10]).toEqual([
      'waiting',
      'incomplete',
      true,
    ]);
  }
  await harness.runUntilIdle();
  expect([await hours(1), await hours(2)]).toEqual(['queryable', 'waiting']);
});

test.each([
  ['query_only = 1', 'query_only = 0', 'attempt to write a readonly database'],
  // SQLite raises the limit to the current size, so small writes still fit.
  ['max_page_count = 1', 'max_page_count = 1000000', 'database or disk is full'],
])('readyz, status and metrics report a ledger with %s, until it is repaired', async (fault, repair, cause) => {
  vi.useFakeTimers({ toFake: ['performance'] });
  onTestFinished(() => void vi.useRealTimers());
  const { world: harness, server } = await setUp();
  const setPragma = (pragma) => {
    vi.advanceTimersByTime(FAILURE_TTL_MS);
    return sql.raw(`pragma ${pragma}`).execute(harness.ledger.db);
  };
  const readHealth = async () => {
    const { statusCode } = await server.inject('/readyz');
    const { ledgerErrors, tables } = (await server.inject('/v1/status')).json();
    const [, gauge] = /service_failing\{service="ledger"\} (\d)/.exec((await server.inject('/metrics')).body);
    return [statusCode, ledgerErrors, tables[0].state, gauge];
  };
  await harness.runUntilIdle();
  expect(await readHealth()).toEqual([200, [], 'queryable', '0']);

  await setPragma(fault);
  for (let index = 0; index < 100; index++) harness.put(NOON, `${index}.json`, `${index}`);
  harness.time += 6000;
  await harness.controller.reconcile();
  expect(await readHealth()).toEqual([503, [`The ledger cannot be written: ${cause}`], 'failing', '1']);

  await setPragma(repair);
  await harness.runUntilIdle();
  expect([await readHealth(), harness.listServedIds().length]).toEqual([[200, [], 'queryable', '0'], 100]);
});

test('status reports a controller that no longer renews its lease', async () => {
  const { world: harness, server } = await setUp();
  const readErrors = async () => (await server.inject('/v1/status')).json().ledgerErrors;
  await harness.runUntilIdle();
  harness.time += HOUR;
  expect(await readErrors()).toEqual([expect.stringContaining('has stopped, or cannot write the ledger')]);
  await harness.lease.release();
  expect(await readErrors()).toEqual([]);
});

test('plan and OpenAPI describe, and write nothing', async () => {
  const { world: harness, server } = await setUp();
  harness.put(NOON, 'a', 'a');
  expect((await server.inject('/v1/plan/t')).json().runs).toMatchObject([{ kind: 'append', engine: 'msq' }]);
  expect([await harness.ledger.listOpen('tables'), harness.druid.knownTasks.size]).toEqual([[], 0]);
  const { paths } = (await server.inject('/openapi.json')).json();
  expect(paths['/v1/triggers'].post.requestBody.content['application/json'].schema.required).toEqual(['datasource']);
});

test('serve reloads specs, keeps the last good one, refuses a second controller and stops at SIGTERM', async () => {
  const cwd = createTempDirectory();
  const spec =
    'datasource: t\nsource: { path: "s3://b/{yyyy}{MM}{dd}{HH}/", format: csv, startAt: 2026-12-01 }\ntime: { column: ts }\ndimensions: { id: string }\n';
  writeFileSync(
    join(cwd, 'sluice.yaml'),
    'druid: { url: "http://127.0.0.1:1" }\ns3: { endpoint: "http://127.0.0.1:1" }\nspecs: t.yaml\nhttp: { port: 0 }',
  );
  writeFileSync(join(cwd, 't.yaml'), spec);
  const serve = startSluice(['serve'], { cwd });
  const address = await serve.address();
  const metrics = async () => (await fetch(`${address}/metrics`)).text();
  expect((await fetch(`${address}/readyz`)).status).toBe(200);
  writeFileSync(join(cwd, 't.yaml'), `${spec}sla: { within: 1m }`);
  await waitUntil(async () => (await metrics()).includes('sluice_sla_within_seconds{datasource="t"} 60\n'));
  expect(await startSluice(['run'], { cwd }).ended).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Another controller'),
  });

  writeFileSync(join(cwd, 't.yaml'), `${spec}slaa: {}`);
  await waitUntil(async () => /sluice_spec_rejected\{.*\} 1/.test(await metrics()));
  expect(await metrics()).toContain('sluice_sla_within_seconds{datasource="t"} 60\n');
  expect(await startSluice(['validate'], { cwd }).ended).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('t.yaml:5: slaa is not a known key. Did you mean sla?'),
  });
  serve.child.kill('SIGTERM');
  const { code, stdout } = await serve.ended;
  expect([
    code,
    stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).level),
  ]).toEqual([0, expect.arrayContaining(['info', 'warn', 'error'])]);
  expect((await startSluice(['validate', join(ROOT, 'specs')]).ended).code).toBe(0);
});

test('validate refuses an address that others can reach, unless there are tokens', async () => {
  const cwd = createTempDirectory();
  writeFileSync(join(cwd, 'sluice.yaml'), 'druid: { url: "http://127.0.0.1:1" }\nhttp: { host: 0.0.0.0 }');
  expect(await startSluice(['validate'], { cwd }).ended).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('sluice.yaml:2: http.host is reachable from other machines'),
  });
});

test("an erasure needs an operator's token and yes, and is recorded with the caller's name", async () => {
  const tokens = [
    { name: 'privacy', token: 'o'.repeat(16) },
    { name: 'wall', token: 'r'.repeat(16), role: 'read-only' },
  ];
  const { world: harness, post } = await setUp({ tokens });
  harness.put(NOON, 'a', 'a', 'b');
  await harness.runUntilIdle();
  const erase = ({ token }, yes?) =>
    post({ datasource: 't', where: "id = 'a'", yes }, { authorization: `Bearer ${token}` }, '/v1/erase');
  expect((await erase(tokens[1], true)).statusCode).toBe(403);
  expect((await erase(tokens[0])).json().tables).toMatchObject([{ datasource: 't', rows: 1 }]);
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(['a', 'b']);
  await erase(tokens[0], true);
  expect((await harness.runUntilIdle()).recentRequests).toMatchObject([
    { operation: 'erase', by: 'privacy', state: 'done' },
  ]);
  expect(harness.listServedIds()).toEqual(['b']);
});
