import { setTimeout } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { ApiKeys, REVOCATION_DELAY_MS } from '../../src/gateway/api-keys.ts';
import { bindParameters } from '../../src/gateway/parameters.ts';
import { asCsv } from '../../src/gateway/answer.ts';
import { findPlanFault } from '../../src/gateway/plan-check.ts';
import { GatewayRoutes } from '../../src/gateway/routes.ts';
import { checkStatement } from '../../src/gateway/statement.ts';
import { TenantLimits } from '../../src/gateway/tenant-limits.ts';
import { Tickets } from '../../src/gateway/tickets.ts';
import { buildServer } from '../../src/http/server.ts';
import { Metrics } from '../../src/metrics/metrics.ts';
import { systemClock } from '../../src/model/clock.ts';
import { UnavailableError } from '../../src/model/errors.ts';
import { HOUR, MINUTE } from '../../src/model/time.ts';
import { createStrategy } from '../../src/tables/strategy.ts';
import { ControllerHarness, getPartitionPrefix, NOON, createSpec } from '../support/controller-harness.ts';
import { ATTACKS } from '../support/queries.ts';
import { SECRET } from '../support/reports.ts';

const table = { type: 'table', name: 't' };
const own = { type: 'selector', dimension: 'company', value: 'a' };
const scan = (filter, more = {}) => ({ queryType: 'scan', dataSource: table, filter, columns: ['id'], ...more });
const dimensions = { id: 'string', company: 'string', email: 'string' };
const access = { tenant: 'company', hide: 'email' };

/** Druid answers each query with `run`, and plans it as `planned`. */
async function setUp({ http = {}, reports = {}, planned = scan(own), run = async () => '["id"]\n["x"]\n\n' } = {}) {
  const specs = [
    createSpec({ dimensions, access }),
    createSpec({ datasource: 'other', dimensions, access }),
    createSpec({ datasource: 'closed' }),
  ];
  const harness = await ControllerHarness.create(specs, { http, reports: { secret: SECRET, ...reports } });
  const sent = [];
  const druid = {
    getSqlColumns: async () => new Map(['id', 'company', 'email', 'removed'].map((name) => [name, 'STRING'])),
    http: {
      send: async ({ body }) => {
        sent.push(body);
        const isExplain = body.query.startsWith('EXPLAIN');
        return { status: 200, body: isExplain ? [{ PLAN: JSON.stringify([{ query: planned }]) }] : await run() };
      },
    },
  };
  const store = { specs, errors: [], files: [] };
  const metrics = new Metrics(store, '/specs');
  const runtime = { ...harness.services, druid, clock: systemClock };
  const gateway = new GatewayRoutes(
    runtime.config.reports,
    { ...runtime, runtimes: [runtime], store },
    metrics.lasting,
  );
  const loops = [{ runtime: harness.services, controller: harness.controller, wake: () => undefined }];
  const server = await buildServer({
    ...harness.services,
    specs: store,
    loops,
    metrics,
    stopping: new AbortController().signal,
    extend: gateway.addOperatorRoutes.bind(gateway),
  });
  await gateway.open(server);
  const call = async (url, bearer?, payload?, headers = {}, method = payload ? 'POST' : 'GET') => {
    const reply = await server.inject({
      method,
      url,
      payload,
      headers: { ...headers, ...(bearer && { authorization: `Bearer ${bearer}` }) },
    });
    return { status: reply.statusCode, ...reply.json() };
  };
  const createTicket = async (scope, token?) => (await call('/v1/tickets', token, scope)).ticket;
  const ask = (ticket, more = {}) => call('/v1/query', ticket, { query: 'SELECT id FROM t', ...more });
  return { call, ticketFor: createTicket, ask, sent, harness };
}

test.each(ATTACKS.filter((attack) => !attack.includes('email')))(
  'the statement alone is enough to refuse: %s',
  (attack) => {
    expect(() => checkStatement(attack.replaceAll('@', ''), ['orders'])).toThrow(/^The query /);
  },
);

test.each([
  [`SELECT ${'1 + '.repeat(3000)}1`, /longer than/],
  [`SELECT ${'('.repeat(99)}1${')'.repeat(99)}`, /nests more/],
  [`SELECT ${'CASE WHEN '.repeat(200)}x`, /cannot be read/],
  [`SELECT ${'(SELECT 1), '.repeat(21)}1`, /more than 20 joins/],
  ["SELECT REPEAT('x', 2000000000)", /cannot use the function REPEAT/],
])('a statement past a limit is refused (%#)', (query, reason) => {
  expect(() => checkStatement(query, [])).toThrow(reason);
});

test.each([
  ["TIME_FLOOR(o.__time, 'P1D'), FLOOR(__time TO DAY), UPPER(a), CAST(a AS BIGINT), a / 100", false],
  ['ROUND(100.0 * SUM(a) / NULLIF(COUNT(b), 0), 1)', false],
  ['SUM(1 / a)', true],
  ['a / b', true],
  ['TIME_FLOOR(__time, a)', true],
  ['COUNT(*) FILTER (WHERE LEFT(a, b) = a)', true],
  ['CAST(a AS TIMESTAMP)', true],
  ["TIME_FLOOR(__time, 'P1D') AS __time, __time > CURRENT_TIMESTAMP - INTERVAL '7' DAY", false],
  ['a AS __time', true],
  ['(SELECT 1 FROM (SELECT a FROM o) AS t (__time))', true],
  ['(WITH t (__time) AS (SELECT a FROM o) SELECT 1 FROM t)', true],
  ["__time + INTERVAL '1' YEAR * a", true],
  ["__time + INTERVAL '99' YEAR", true],
  ["INTERVAL '1' YEAR AS step", true],
])('SELECT %s is shielded: %s', (items, shielded) => {
  expect(checkStatement(`SELECT ${items} FROM o`, ['o']).shielded).toBe(shielded);
});

const join = (joinType, more = {}) => ({
  type: 'join',
  joinType,
  left: table,
  right: { type: 'query', query: scan(own) },
  ...more,
});
const other = { ...own, value: 'b' };

test.each([
  [scan(own), undefined],
  [
    scan({
      type: 'and',
      fields: [other, { type: 'or', fields: [own, { type: 'equals', column: 'company', matchValue: 'a' }] }],
    }),
    undefined,
  ],
  [scan(null, { dataSource: join('FULL', { leftFilter: own }) }), undefined],
  [scan(own, { dataSource: join('LEFT') }), undefined],
  [scan(null), /without a filter on company/],
  [scan(other), /without a filter/],
  [scan({ type: 'or', fields: [own, other] }), /without a filter/],
  [scan({ type: 'not', field: own }), /without a filter/],
  [scan({ ...own, extractionFn: { type: 'lower' } }), /without a filter/],
  [scan({ type: 'in', dimension: 'company', values: ['a', null] }), /without a filter/],
  [
    scan({ type: 'bound', dimension: 'company', lower: 'a', upper: 'b', ordering: { type: 'lexicographic' } }),
    /without a filter/,
  ],
  [scan(own, { virtualColumns: [{ name: 'company', expression: "'a'" }] }), /without a filter/],
  [scan(own, { dataSource: { type: 'query', query: scan(null) } }), /without a filter/],
  [scan(own, { dataSource: join('RIGHT') }), /without a filter/],
  [scan(own, { dataSource: join('INNER', { right: table }) }), /without a filter/],
  [
    scan(own, { dataSource: { type: 'union', dataSources: [table, { ...table, name: 'closed' }] } }),
    /the table closed/,
  ],
  [scan(own, { dataSource: { type: 'lookup', lookup: 'l' } }), /lookup/],
  [scan(own, { virtualColumns: [{ name: 'v0', expression: `lookup("id",'l')` }] }), /uses a lookup/],
  [scan(own, { columns: ['email'] }), /hidden column email/],
  [scan(own, { virtualColumns: [{ name: 'v0', expression: 'upper("email")' }] }), /hidden column email/],
  [undefined, /type undefined/],
])('the plan alone is enough to tell (%#)', (query, fault) => {
  const view = {
    name: 't',
    columns: [],
    hidden: ['email'],
    limits: [{ name: 'company', storedNames: ['company'], type: 'STRING', values: ['a'] }],
  };
  expect(findPlanFault([{ query: scan(own) }, { query }], [view])).toEqual(fault && expect.stringMatching(fault));
});

test('rows are withheld when the plan lacks the filter', async () => {
  const { ticketFor, ask } = await setUp({ planned: scan(null) });
  expect(await ask(await ticketFor({ tenant: 'a' }))).toEqual({
    status: 400,
    error: expect.stringContaining('cannot be shown'),
  });
});

test('a ticket expires, survives a rotation, and cannot be altered', async () => {
  let now = NOON;
  const signWith = (...secret) => new Tickets({ secret, maxTtl: HOUR }, { now: () => now });
  const { ticket } = await signWith('old').issue({ tenant: 'a', groups: ['g'] }, MINUTE);
  expect(await signWith('new', 'old').verify(ticket)).toEqual({ tenant: 'a', groups: ['g'] });
  await expect(signWith('new').verify(ticket)).rejects.toThrow('valid ticket');
  const [header, body, signature] = ticket.split('.');
  const encoded = (value) => Buffer.from(JSON.stringify(value)).toString('base64url');
  const wider = encoded({ ...JSON.parse(Buffer.from(body, 'base64url')), groups: undefined });
  for (const forged of [`${header}.${wider}.${signature}`, `${encoded({ alg: 'none' })}.${body}.`])
    await expect(signWith('old').verify(forged)).rejects.toThrow('valid ticket');
  now += MINUTE;
  await expect(signWith('old').verify(ticket)).rejects.toThrow('expired');
});

test('only operators get tickets, for their own tables, and tickets only query', async () => {
  const [operator, reader] = ['o', 'r'].map((letter) => letter.repeat(16));
  const tokens = [
    { name: 'app', token: operator, tables: ['t', 'closed'] },
    { name: 'wall', token: reader, role: 'read-only' },
  ];
  const { call, ticketFor, ask } = await setUp({ http: { tokens } });
  const ticket = await ticketFor({ tenant: 'a', ttl: 60 }, operator);
  expect(await ask(ticket)).toEqual({ status: 200, columns: ['id'], rows: [['x']], asOf: null });
  expect((await call('/v1/tables', ticket)).tables).toMatchObject([
    { name: 't', columns: [{ name: 'id' }, { name: 'company' }] },
  ]);
  const replies = [
    ...[reader, ticket].map((bearer) => call('/v1/tickets', bearer, { tenant: 'b' })),
    call('/v1/status', ticket),
    ask(operator),
    ask(ticket, { query: 'SELECT id FROM other' }),
    ask(ticket, { context: {} }),
    ...[{ groups: [] }, { groups: null }, { ttl: '2h' }, { tenant: '' }, { tenant: '\ud800' }, { group: 'g' }].map(
      (more) => call('/v1/tickets', operator, { tenant: 'a', ...more }),
    ),
  ];
  expect((await Promise.all(replies)).map(({ status }) => status)).toEqual([403, 401, 401, 401, ...Array(8).fill(400)]);
  expect((await ask(await ticketFor({ tenant: 'a', groups: ['g'] }, operator))).error).toContain(
    'not divided into groups',
  );
});

test('an API key is stored hashed, keeps to the tables of its token, and is revoked on every replica', async () => {
  const [all, some, reader] = ['a', 's', 'r'].map((letter) => letter.repeat(16));
  const tokens = [
    { name: 'all', token: all },
    { name: 'some', token: some, tables: ['other'] },
    { name: 'wall', token: reader, role: 'read-only' },
  ];
  const { call, ask, harness } = await setUp({ http: { tokens } });
  const [wide, narrow] = [await call('/v1/keys', all, { tenant: 'a' }), await call('/v1/keys', some, { tenant: 'a' })];
  const revoke = (token) => call(`/v1/keys/${wide.id}`, token, undefined, {}, 'DELETE');
  const altered = wide.key.slice(0, -64) + narrow.key.slice(-64);
  const replies = [
    ask(wide.key),
    ask(narrow.key),
    ask(altered),
    call('/v1/keys', reader),
    call('/v1/keys', wide.key),
    revoke(some),
  ];
  expect((await Promise.all(replies)).map(({ status }) => status)).toEqual([200, 400, 401, 403, 401, 404]);
  expect((await call('/v1/keys', some)).keys.map(({ id }) => id)).toEqual([narrow.id]);
  expect(JSON.stringify([await call('/v1/keys', all), await harness.ledger.listOpen('api_keys')])).not.toContain(
    wide.key.slice(-64),
  );

  const replica = new ApiKeys(harness.services);
  expect(await replica.verifyKey(wide.key)).toEqual({ tenant: 'a' });
  expect([(await revoke(all)).revokedBy, (await ask(wide.key)).status]).toEqual(['all', 401]);
  harness.time += REVOCATION_DELAY_MS;
  await expect(replica.verifyKey(wide.key)).rejects.toThrow('was revoked');
});

test.each([
  ['\'?\' || "?" /* ? */ || ? -- ?', ["o'k"], `'?' || "?" /* ? */ ||  'o''k'  -- ?`],
  ['1-?, ?, ?, ?', [-1, 0.5, null, [true]], '1- (-1) ,  5e-1 ,  NULL ,  ARRAY[TRUE] '],
  ['?', [{ type: 'DATE', value: '2027-01-02' }], " TIMESTAMP '2027-01-02 00:00:00' "],
  ['?', [{ type: 'BIGINT', value: '1 OR TRUE' }], /Parameter 1 is not a valid BIGINT/],
  ['?', [{ type: 'TIMESTAMP', value: "2027-01-02' OR '" }], /not a valid TIMESTAMP/],
  ['?', [{ type: 'OTHER', value: 'x' }], /not a valid OTHER/],
  ['?', ['\ud800'], /not a valid value/],
  ['?, ?', [1], /2 placeholders \(\?\), and the request has 1 parameter/],
])('parameters are bound as literals: %s', (sql, parameters, expected) => {
  if (typeof expected === 'string') expect(bindParameters(sql, parameters)).toBe(expected);
  else expect(() => bindParameters(sql, parameters)).toThrow(expected);
});

test("Druid's protocol passes on only the safe keys of a context, and has Druid's errors", async () => {
  const { call, ticketFor, sent } = await setUp();
  const ticket = await ticketFor({ tenant: 'a' });
  const context = {
    sqlTimeZone: 'Asia/Kolkata',
    timeout: '9000000',
    sqlOuterLimit: 1e9,
    useApproximateTopN: true,
    priority: 99,
  };
  await call('/druid/v2/sql/', ticket, { query: 'SELECT id FROM t', context });
  expect(sent[0].context).toMatchObject({
    sqlTimeZone: 'Asia/Kolkata',
    sqlOuterLimit: 50_001,
    useApproximateTopN: false,
  });
  expect([sent[0].context.priority, sent[0].context.timeout <= 30_000]).toEqual([undefined, true]);
  const grouped = await ticketFor({ tenant: 'a', groups: ['g'] });
  expect((await call('/druid/v2/sql', grouped, { query: 'SELECT 1', groups: ['h'] })).status).toBe(403);
  expect(await call('/druid/v2/sql', ticket, { query: 'SELECT * FROM closed' })).toMatchObject({
    status: 400,
    error: 'druidException',
    category: 'INVALID_INPUT',
    errorMessage: expect.stringContaining('reads closed'),
  });
});

test.each([
  ['SELECT id FROM t WHERE id = ?', scan(own), 2],
  ['SELECT id FROM t WHERE id = ?', scan(null), 3],
  ['SELECT id FROM t WHERE id = ?', scan(own, { dataSource: { type: 'inline', rows: [] } }), 3],
  ['SELECT id, ? FROM t', scan(own), 3],
  ['SELECT 1 / id FROM t WHERE id = ?', scan(own), 3],
  ['SELECT a.id FROM t a, t b WHERE a.id = ?', scan(own), 3],
])(
  'a plan that has passed stands for other literals in the WHERE of one tenant (%#)',
  async (query, planned, explainCount) => {
    const { ticketFor, ask, sent } = await setUp({ planned });
    for (const [tenant, id] of [
      ['a', 'x'],
      ['a', 'y'],
      ['b', 'y'],
    ])
      await ask(await ticketFor({ tenant }), { query, parameters: [id] });
    expect(sent.filter((body) => body.query.startsWith('EXPLAIN'))).toHaveLength(explainCount);
  },
);

test('without tokens, neither a tenant nor a proxy passes for an operator', async () => {
  const { call, ticketFor } = await setUp();
  expect((await call('/v1/status', await ticketFor({ tenant: 'a' }))).status).toBe(403);
  expect((await call('/v1/tickets', undefined, { tenant: 'a' }, { 'x-forwarded-for': '192.0.2.1' })).status).toBe(403);
});

test("a tenant's queue and time are bounded, and hold up no other tenant", async () => {
  let running = 0;
  let most = 0;
  const run = async () => {
    most = Math.max(most, ++running);
    await setTimeout(600);
    running--;
    throw new UnavailableError('druid', 'timed out on a value of another tenant');
  };
  const { ticketFor, ask } = await setUp({ reports: { concurrency: 1, queue: 1, timeout: '500ms' }, run });
  const [a, b] = [await ticketFor({ tenant: 'a' }), await ticketFor({ tenant: 'b' })];
  const replies = await Promise.all([a, a, a, b].map((ticket) => ask(ticket)));
  expect([replies.map(({ status }) => status).sort(), most]).toEqual([[429, 504, 504, 504], 2]);
});

test('a tenant whose statements are slow to parse is stopped for a minute, alone', () => {
  let now = 0;
  const limits = new TenantLimits({}, { elapsed: () => now });
  const parse = (tenant) => limits.metered(tenant, () => (now += 525));
  for (let n = 0; n < 4; n++) parse('a');
  expect(() => parse('a')).toThrow('Try again in a minute');
  expect(parse('b')).toBe(5 * 525);
  now = MINUTE;
  expect(parse('a')).toBe(MINUTE + 525);
});

test('an answer that was cut short is a failure', async () => {
  const { ticketFor, ask } = await setUp({ run: async () => '["id"]\n["x"]\n' });
  expect((await ask(await ticketFor({ tenant: 'a' }))).error).toContain('failed while it ran');
});

test('no text in a CSV starts a formula', () => {
  const rows = [JSON.stringify(['=A1', ' +1', '-x', '@y', '\tz', 'a=b,[c]', '', null, -1.5, true])];
  expect(asCsv({ columns: ['=c'], rows })).toBe(
    `\uFEFF"'=c"\r\n"'=A1","' +1","'-x","'@y","'\tz","a=b,[c]","",,-1.5,true\r\n`,
  );
});

test('asOf stops at the first hour with work left, and at the last file of an hour that goes on', async () => {
  const harness = await ControllerHarness.create([createSpec()]);
  const asOf = () => createStrategy(harness.specs[0]).getWatermark(harness.ledger);
  expect(await asOf()).toBeUndefined();
  const landedAt = harness.services.clock.now();
  harness.put(NOON, 'a', 'a');
  await harness.runUntilIdle();
  expect(await asOf()).toBe(Math.min(landedAt, NOON + HOUR));
  harness.s3.put(`${getPartitionPrefix(NOON - HOUR)}bad`, 'not JSON');
  await harness.runUntilIdle();
  expect(await asOf()).toBe(NOON - HOUR);
});

test.each([
  [{ access: { tenant: 'compnay' } }, /not a column. Did you mean company/],
  [{ access: { tenant: 'company', hide: 'emial' } }, /not a column. Did you mean email/],
  [{ dimensions: { company: 'strings' }, access: { tenant: 'company' } }, /type string or long/],
  [{ metrics: { n: 'count' }, tiers: [{ after: '1d', drop: 'company' }] }, /is dropped by a tier/],
  [{ source: { format: 'logs' } }, /must name line too/],
  [{ dimensions: undefined, from: ['o'], sql: 'SELECT o.* FROM o' }, /names company, which is not a column/],
  [
    { dimensions: undefined, from: ['o'], sql: 'SELECT __time, company, email AS mail FROM o' },
    /names email, which is not a column/,
  ],
])('a spec that could leak is refused (%#)', (changes, reason) => {
  expect(() => createSpec({ dimensions, access, ...changes })).toThrow(reason);
});
