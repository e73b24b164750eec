import { expect, test, vi } from 'vitest';
import { Changes } from '../../src/ledger/changes.ts';
import { DAY, MINUTE } from '../../src/model/time.ts';
import { ControllerHarness, createSpec, NOON } from '../support/controller-harness.ts';

test('a young file that is replaced while the host is a year ahead is not taken for expired', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { writes: 'append' } })]);
  harness.put(NOON, 'first.json', 'a');
  await harness.runUntilIdle();
  harness.skewHostClock(365 * DAY);
  harness.remove(NOON, 'first.json');
  harness.put(NOON, 'second.json', 'a', 'b');
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(['a', 'b']);
});

test('an old file that expires while the host is a month behind keeps its rows', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { writes: 'append', watch: '9d' } })]);
  for (const id of ['a', 'b']) harness.put(NOON, `${id}.json`, id);
  await harness.runUntilIdle();
  await harness.runUntilIdle(3 * DAY);
  harness.skewHostClock(-30 * DAY);
  harness.remove(NOON, 'a.json');
  await harness.runUntilIdle(2 * MINUTE);
  expect(harness.listServedIds()).toEqual(['a', 'b']);
});

test("'{loadTime}' does not follow a host that is a year ahead", async () => {
  const harness = await ControllerHarness.create([createSpec({ time: { column: '{loadTime}' } })]);
  harness.skewHostClock(365 * DAY);
  harness.put(NOON, 'a.json', 'a');
  expect([(await harness.runUntilIdle()).holds, harness.listServedIds()]).toEqual([[], ['a']]);
});

test('an expiry under writes: overwrite keeps its rows while the host stays a year ahead', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { writes: 'overwrite', watch: '9d' } })]);
  harness.skewHostClock(365 * DAY);
  harness.put(NOON, 'a.json', 'a', 'b');
  await harness.runUntilIdle();
  harness.put(NOON, 'c.json', 'c');
  await harness.runUntilIdle();
  harness.remove(NOON, 'a.json');
  await harness.runUntilIdle(3 * DAY);
  expect(harness.listServedIds()).toEqual(['a', 'b', 'c']);
});

test('a waiting file loads though the clamping of its timestamps failed at first', async () => {
  const harness = await ControllerHarness.create();
  harness.skewHostClock(365 * DAY);
  harness.put(NOON, 'a.json', 'a');
  await harness.runPass();
  harness.skewHostClock(0);
  vi.spyOn(harness.ledger, 'commit').mockRejectedValueOnce(new Error('disk full'));
  for (let passCount = 0; passCount < 20; passCount++) {
    await harness.runPass(MINUTE);
    harness.druid.runToCompletion();
  }
  expect(harness.listServedIds()).toEqual(['a']);
});

test('a backoff that began while the host was a year ahead ends', async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON, 'a.json', 'a');
  while (harness.druid.active.length === 0) await harness.runPass();
  await harness.druid.shutDownTask(harness.druid.active[0].id);
  await harness.runPass();
  harness.skewHostClock(365 * DAY);
  await harness.runPass();
  harness.skewHostClock(0);
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(['a']);
});

test('a trigger waits for a delivery that was recorded while the host was ahead', async () => {
  const harness = await ControllerHarness.create();
  await harness.runUntilIdle();
  harness.put(NOON, 'a.json', 'a');
  while (harness.druid.knownTasks.size === 0) await harness.runPass(MINUTE);
  const { id } = await harness.submitRequest('trigger', { hour: new Date(NOON).toISOString() });
  const [delivery] = await harness.ledger.listOpen('deliveries', 't');
  const later = harness.time + 5000;
  const stepped = { ...delivery, landedAt: later, readyAt: later, firstSeenAt: later };
  await harness.ledger.commit(new Changes().put('deliveries', stepped), harness.lease.epoch);
  harness.restart();
  await harness.runPass();
  expect((await harness.ledger.get('requests', id)).deliveries).toEqual([delivery.id]);
  await harness.runUntilIdle();
  expect(await harness.ledger.get('requests', id)).toMatchObject({ state: 'queryable', rows: 1 });
});
