import { expect, test } from 'vitest';
import { DAY, getBucket, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { getMax } from '../../src/model/util.ts';
import { Random } from '../simulation/random.ts';
import { ControllerHarness, createSpec, getPartitionPrefix, NOON, toJsonLines } from '../support/controller-harness.ts';

const EVENTS = { events: { queue: 'http://127.0.0.1:1/queue' } };

/** With the default periods, and past the first minutes of a new table. */
async function createHarness(spec = {}, config = {}) {
  const harness = await ControllerHarness.create([createSpec({ compact: 'off', ...spec })], {
    discovery: {},
    ...config,
  });
  await harness.runUntilIdle();
  await runUntil(harness, harness.time + 20 * MINUTE);
  return harness;
}

/** Passes only when the controller asks for one. */
async function runUntil(harness, time, isDone = () => false) {
  while (!(await isDone())) {
    harness.druid.runToCompletion();
    const dueAt = Math.max(harness.controller.nextAt, harness.time + 100);
    if (dueAt > time) return void (harness.time = time);
    await harness.runPass(dueAt - harness.time);
  }
}

/** Returns the milliseconds until the ledger has the file as ready. */
async function deliverFile(harness, name, { hour = getBucket(harness.time, 'hour').start, announce } = {}) {
  const [landedAt, key] = [harness.time, `${getPartitionPrefix(hour)}${name}/a.json`];
  harness.s3.put(key, toJsonLines([{ id: name, time: hour }]));
  harness.s3.put(`${getPartitionPrefix(hour)}${name}/_SUCCESS`, '');
  await announce?.(key, hour);
  const isReady = async () => (await harness.ledger.listLatest('deliveries', 't', 1))[0]?.readyAt >= landedAt;
  await runUntil(harness, landedAt + HOUR, isReady);
  return harness.time - landedAt;
}

async function deliverFeed(harness, { periodMs, jitterMs, spanMs, announce = undefined }) {
  const [random, start, delays] = [new Random(1), harness.time, []];
  for (let time = start; time < start + spanMs; time += periodMs) {
    await runUntil(harness, Math.max(harness.time, time + Math.floor(random.nextFraction() * jitterMs)));
    delays.push(await deliverFile(harness, `d${time}`, { announce }));
  }
  await runUntil(harness, start + spanMs);
  return delays;
}

const MARKER = { source: { ready: { marker: '_SUCCESS' } } };

test.each([
  ['by listing', {}, {}, 1600],
  ['with events', {}, EVENTS, 400],
  ['with triggers', { source: { ready: { trigger: true } } }, {}, 400],
  ['with 300 capture values', { source: { path: 's3://b/t/{tenant}/{yyyy}-{MM}-{dd}/{HH}/' } }, {}, 1600],
])('a quiet table makes few LIST calls in a day: %s', async (name, spec, config, maxCallCount) => {
  const harness = await createHarness(spec, config);
  for (let index = 0; name.includes('300') && index < 300; index++) harness.s3.put(`t/${index}/README`, 'x');
  const before = harness.s3.lists;
  await runUntil(harness, harness.time + DAY);
  expect(harness.s3.lists - before).toBeLessThan(maxCallCount);
});

test.each([
  [15 * MINUTE, 5 * SECOND],
  [15 * MINUTE, 90 * SECOND],
  [7 * MINUTE, 10 * SECOND],
  [HOUR, 5 * MINUTE],
])(
  'a feed every %i ms with a jitter of %i ms is noticed within 10 s, at under 4,000 calls a day',
  async (periodMs, jitterMs) => {
    const harness = await createHarness(MARKER);
    await deliverFeed(harness, { periodMs, jitterMs, spanMs: 12 * periodMs });
    const [before, spanMs] = [harness.s3.lists, 40 * periodMs];
    const delays = (await deliverFeed(harness, { periodMs, jitterMs, spanMs })).sort((a, b) => a - b);
    expect(((harness.s3.lists - before) * DAY) / spanMs).toBeLessThan(4000);
    expect(delays[Math.ceil(0.95 * delays.length) - 1]).toBeLessThanOrEqual(10 * SECOND);
    expect(
      await deliverFile(harness, 'late', { hour: getBucket(harness.time - 20 * HOUR, 'hour').start }),
    ).toBeLessThan(MINUTE);
    await harness.runUntilIdle();
    expect(harness.listServedIds().length).toBe(53);
  },
);

test('announced deliveries cost under 500 calls a day, and one without its event brings polling back', async () => {
  const harness = await createHarness(MARKER, EVENTS);
  const announce = (key) => harness.controller.notifyObjectChange({ bucket: 'b', key });
  const before = harness.s3.lists;
  const delays = await deliverFeed(harness, { periodMs: 15 * MINUTE, jitterMs: MINUTE, spanMs: DAY / 4, announce });
  expect([getMax(delays) <= SECOND, 4 * (harness.s3.lists - before) < 500]).toEqual([true, true]);
  expect(await deliverFile(harness, 'silent')).toBeLessThanOrEqual(15 * MINUTE);
  await runUntil(harness, harness.time + 3 * MINUTE);
  expect(await deliverFile(harness, 'polled')).toBeLessThan(MINUTE);
});

test('an outage of the queue brings polling back', async () => {
  const harness = await createHarness(MARKER, EVENTS);
  harness.controller.notifyEventOutage();
  await runUntil(harness, harness.time + SECOND);
  expect(await deliverFile(harness, 'a')).toBeLessThan(MINUTE);
});

test('with events, a file without its marker misses the SLA at its deadline', async () => {
  const harness = await createHarness(MARKER, EVENTS);
  harness.put(NOON, 'a', 'a');
  harness.controller.notifyObjectChange({ bucket: 'b', key: `${getPartitionPrefix(NOON)}a` });
  await runUntil(harness, harness.time + 10 * MINUTE + SECOND);
  expect((await harness.getStatus()).sla.missed).toBe(1);
});
