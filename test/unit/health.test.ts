import { expect, test } from 'vitest';
import { checkSpecFile } from '../../src/controller/spec-store.ts';
import { Metrics } from '../../src/metrics/metrics.ts';
import { UnavailableError } from '../../src/model/errors.ts';
import { DAY, formatTime, getBucket, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { readStatus } from '../../src/status/status.ts';
import { readTimeline } from '../../src/status/timeline.ts';
import { ControllerHarness, createSpec, getPartitionPrefix, NOON, toJsonLines } from '../support/controller-harness.ts';

const MARKER = { source: { ready: { marker: '_SUCCESS' } } };

async function renderMetrics(harness) {
  const { services, controller, health, specs } = harness;
  const text = await new Metrics({ specs, files: [] }, services.config).render([
    { runtime: services, controller, health },
  ]);
  const samples = text.matchAll(/^sluice_((?!process_|nodejs_)\S+) (\S+)$/gm);
  return new Map(samples.map(([, series, value]) => [series, Number(value)]));
}

async function checkServices(harness) {
  harness.time += 10 * SECOND;
  await harness.health.checkServices();
  await harness.runPass(0);
  return readStatus(harness.ledger, { files: [] }, harness.specs, harness.time);
}

test.each([
  ['druid', 'getSlots'],
  ['druid', 'getFeatures'],
  ['druid', 'getLoadRules'],
  ['s3', 'head'],
])('an idle table is unknown while %s fails %s, with the time of the first failure', async (service, method) => {
  const harness = await ControllerHarness.create();
  await harness.runUntilIdle();
  expect((await checkServices(harness)).tables[0].state).toBe('queryable');
  harness[service][method] = () => Promise.reject(new UnavailableError(service, 'connection refused'));
  const since = formatTime(harness.time + 10 * SECOND);
  await checkServices(harness);
  const { services, tables } = await checkServices(harness);
  expect(services.filter(({ state }) => state !== 'reachable')).toMatchObject([
    { service, since, error: 'connection refused' },
  ]);
  expect(tables).toMatchObject([
    { state: 'unknown', problems: [{ message: expect.stringContaining('unreachable for 10s') }] },
  ]);
  const metrics = await renderMetrics(harness);
  expect([metrics.get(`service_failing{service="${service}"}`), metrics.get('unknown{datasource="t"}')]).toEqual([
    1, 1,
  ]);
  delete harness[service][method];
  expect((await checkServices(harness)).tables[0].state).toBe('queryable');
});

test('an open run is unknown while Druid is unreachable', async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON, 'a', 'a');
  while (harness.druid.active.length === 0) await harness.runPass(3 * SECOND);
  harness.druid.getSlots = () => Promise.reject(new UnavailableError('druid', 'connection refused'));
  const { tables } = await checkServices(harness);
  expect(tables[0].runs).toMatchObject([{ state: 'unknown', note: expect.stringContaining('last seen running') }]);
});

test("a table whose pass hangs becomes unknown, and another table's state does not", async () => {
  const harness = await ControllerHarness.create([createSpec(), createSpec({ datasource: 'other' })]);
  await harness.runUntilIdle();
  const list = harness.s3.list.bind(harness.s3);
  harness.s3.list = (query) =>
    query.prefix.startsWith('t/')
      ? { [Symbol.asyncIterator]: () => ({ next: () => new Promise(() => undefined) }) }
      : list(query);
  harness.services.clock.sleep = () => new Promise(setImmediate);
  for (let pass = 0; pass < 30; pass++) await harness.runPass(5 * SECOND);
  expect([(await harness.getStatus(0)).state, (await harness.getStatus(1)).state]).toEqual(['unknown', 'queryable']);
});

test('after the controller has ended, a table stays known for a minute', async () => {
  const harness = await ControllerHarness.create();
  await harness.runUntilIdle();
  await harness.lease.release();
  harness.time += 50 * SECOND;
  expect((await harness.getStatus()).state).toBe('queryable');
  harness.time += HOUR;
  expect(await harness.getStatus()).toMatchObject({
    state: 'unknown',
    problems: [{ message: 'It was last checked 1h ago, and no controller leads.' }],
  });
});

test('a feed that stops is overdue until its next delivery', async () => {
  const harness = await ControllerHarness.create([createSpec({ sla: { every: '15m' } })]);
  harness.put(NOON, 'a', 'a');
  await harness.runUntilIdle();
  expect((await harness.runUntilIdle(24 * MINUTE)).state).toBe('queryable');
  expect((await harness.runUntilIdle(2 * MINUTE)).state).toBe('overdue');
  harness.put(NOON, 'b', 'b');
  expect((await harness.runUntilIdle()).state).toBe('queryable');
});

test('files that wait for a marker are pending, and miss the SLA once', async () => {
  const harness = await ControllerHarness.create([createSpec(MARKER)]);
  const landedAt = harness.time;
  harness.put(NOON, 'a', 'a');
  harness.put(NOON - 20 * DAY, 'backfill', 'old');
  expect(await harness.runUntilIdle(6 * MINUTE)).toMatchObject({
    pending: { files: 2 },
    problems: [{ kind: 'sla_at_risk' }],
    waits: [{ since: formatTime(landedAt) }, { since: formatTime(landedAt) }],
  });
  await harness.runUntilIdle(5 * MINUTE);
  const { sla } = await harness.runUntilIdle(MINUTE);
  expect(sla).toMatchObject({
    missed: 1,
    oldestPendingSeconds: (harness.time - landedAt) / SECOND,
    lastMiss: { hour: formatTime(NOON) },
  });
  harness.put(NOON, '_SUCCESS');
  expect(await harness.runUntilIdle(MINUTE)).toMatchObject({
    sla: { met: 0, missed: 1, oldestPendingSeconds: 0 },
    timedDeliveries: [{ sla: 'missed' }],
  });
});

test('a backfill does not displace the deliveries of the latency chart', async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON, 'a', 'a');
  await harness.runUntilIdle();
  for (let hour = 1; hour <= 30; hour++) harness.put(NOON - 20 * DAY - hour * HOUR, 'a', `old${hour}`);
  const { recentDeliveries, timedDeliveries } = await harness.runUntilIdle(DAY);
  expect([new Set(recentDeliveries.map(({ lane }) => lane)), timedDeliveries.map(({ sla }) => sla)]).toEqual([
    new Set(['backfill']),
    ['met'],
  ]);
});

test("the first scrape after a restart has every series, with the ledger's values", async () => {
  const harness = await ControllerHarness.create();
  await harness.lease.renew();
  const initial = await renderMetrics(harness);
  harness.put(NOON, 'a', 'a');
  await harness.runUntilIdle();
  harness.s3.put(`${getPartitionPrefix(NOON)}bad`, toJsonLines([{ id: 'x', time: NaN }]));
  await harness.runUntilIdle();
  harness.restart();
  await harness.lease.renew();
  const restarted = await renderMetrics(harness);
  expect([...restarted.keys()].filter((series) => !initial.has(series))).toEqual([
    'last_queryable_timestamp_seconds{datasource="t"}',
  ]);
  const expected = {
    'holds{code="bad_rows",datasource="t"}': 1,
    'holds{code="paused",datasource="t"}': 0,
    'delivery_latency_seconds_count{datasource="t"}': 1,
    'chunks{granularity="none",datasource="t"}': 1,
    druid_slots: 4,
  };
  expect(Object.fromEntries(restarted)).toMatchObject(expected);
});

test('a notice about unused columns names only those that the spec still lacks', async () => {
  const harness = await ControllerHarness.create();
  harness.s3.put(
    `${getPartitionPrefix(NOON)}a`,
    JSON.stringify({ ts: formatTime(NOON), id: 'a', Country: 'x', geo: { city: 'y' } }),
  );
  const listNotices = async (dimensions) => {
    harness.specs = [createSpec({ dimensions: { id: 'string', ...dimensions } })];
    return (await harness.runUntilIdle()).notices.map(({ message }) => message.split(': ')[1]);
  };
  expect(await listNotices({})).toEqual(['Country, geo.']);
  expect(await listNotices({ country: 'string' })).toEqual(['geo.']);
  expect(await listNotices({ country: 'string', city: { type: 'string', from: '$.geo.city' } })).toEqual([]);
});

test('a derived table with the default engine has no warning', () => {
  const text = 'datasource: d\nfrom: [t]\nsql: SELECT __time, id FROM t\ndimensions: { id: string }\n';
  const { spec, error, warning } = checkSpecFile('d.yaml', text);
  expect([spec?.datasource, error, warning]).toEqual(['d', undefined, undefined]);
});

test('a table whose only spec is rejected stays in the status, with its holds', async () => {
  const harness = await ControllerHarness.create();
  harness.s3.put(`${getPartitionPrefix(NOON)}bad`, toJsonLines([{ id: 'x', time: NaN }]));
  await harness.runUntilIdle();
  const files = [{ path: 't.yaml', error: 't.yaml:1: broken', datasources: ['t'] }];
  const { tables } = await readStatus(harness.ledger, { files, withRejected: true }, [], harness.time);
  expect(tables).toMatchObject([
    { datasource: 't', state: 'held', problems: [{ kind: 'held' }, { kind: 'spec_rejected' }] },
  ]);
});

test('a snapshot that is withdrawn before it is loaded does not meet the SLA', async () => {
  const harness = await ControllerHarness.create([createSpec({ time: undefined, source: { snapshot: true } })]);
  harness.put(NOON - HOUR, 'a', ...'abcdefghij');
  await harness.runUntilIdle();
  for (const id of ['x', 'y']) {
    harness.put(NOON, 'a', id);
    await harness.runUntilIdle();
  }
  expect(await harness.getStatus()).toMatchObject({ holds: [{ code: 'snapshot_shrank' }], sla: { met: 1 } });
});

test("without a time in the path, a delivery is on the page of its rows' hour", async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { path: 's3://b/t/' } })]);
  harness.s3.put('t/a.json', toJsonLines([{ id: 'a', time: NOON - HOUR }]));
  await harness.runUntilIdle();
  expect(
    await readTimeline(harness.ledger, harness.specs[0], getBucket(NOON - HOUR, 'hour'), harness.time),
  ).toMatchObject({
    deliveries: [{ sla: 'met' }],
    runs: [{ kind: 'probe' }, { kind: 'append' }],
    files: [{ key: 't/a.json', state: 'loaded' }],
  });
});
