import { expect, test } from 'vitest';
import { parseOperationRequest } from '../../src/controller/requests.ts';
import { formatInterval } from '../../src/model/interval.ts';
import { hasAnswer } from '../../src/model/request.ts';
import { DAY, formatTime, getBucket, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { runDryPlan } from '../../src/status/dry-run.ts';
import { ControllerHarness, createSpec, getPartitionPrefix, NOON } from '../support/controller-harness.ts';

const hour = formatTime(NOON);

function previewRebuild({ services, specs, time }, args = {}) {
  return runDryPlan(
    services,
    specs[0],
    specs,
    parseOperationRequest('rebuild', { datasource: 't', hour, ...args }, specs, time),
  );
}

/** The request as it was when it first had an answer, and the rows at that time. */
async function runUntilAnswered(harness, { id }) {
  for (let pass = 0; pass < 100; pass++) {
    await harness.runPass();
    const request = await harness.ledger.get('requests', id);
    if (hasAnswer(request)) return { ...request, ids: harness.listServedIds() };
    harness.druid.runToCompletion();
  }
  throw new Error(`Request ${id} has no answer after 100 passes.`);
}

test.each([[[]], [['a']]])(
  'a rebuild answers after the new files that it found have loaded (earlier rows: %j)',
  async (ids) => {
    const harness = await ControllerHarness.create([createSpec({ source: { ready: { quiet: '40s' } } })]);
    for (const id of ids) harness.put(NOON, id, id);
    await harness.runUntilIdle();
    harness.put(NOON, 'b', 'b');
    expect((await previewRebuild(harness)).rebuild).toMatchObject({
      rows: ids.length,
      files: ids.length + 1,
      newFiles: 1,
    });
    const request = await harness.submitRequest('rebuild', { hour });
    await harness.runPass();
    // It joins the delivery of b, which therefore lands after the request.
    harness.time += 5 * SECOND;
    harness.put(NOON, 'c', 'c');
    expect(await runUntilAnswered(harness, request)).toMatchObject({ state: 'queryable', ids: [...ids, 'b', 'c'] });
  },
);

test('a rebuild that finds files without their marker is held, and goes on with the marker', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { ready: { marker: '_SUCCESS' } } })]);
  harness.put(NOON, 'a', 'a');
  const request = await harness.submitRequest('rebuild', { hour });
  expect(await runUntilAnswered(harness, request)).toMatchObject({ state: 'held', reasons: [{ code: 'not_ready' }] });
  harness.put(NOON, '_SUCCESS');
  expect((await harness.runUntilIdle(MINUTE)).recentRequests).toMatchObject([{ state: 'queryable', rows: 1 }]);
});

test('a forced rebuild discards no more than its preview showed', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { writes: 'append' } })]);
  for (const id of ['a', 'b', 'c']) {
    harness.put(NOON, id, id);
    await harness.runUntilIdle();
  }
  harness.remove(NOON, 'a');
  harness.put(NOON - 5 * DAY, 'unrelated', 'u');
  const { rebuild, runs } = await previewRebuild(harness, { force: true });
  expect(rebuild).toMatchObject({
    rows: 3,
    files: 2,
    deletedFiles: [{ key: `${getPartitionPrefix(NOON)}a`, rows: 1 }],
  });
  expect(runs.map(({ kind }) => kind)).toEqual(['rebuild']);

  harness.remove(NOON, 'b');
  const submitPreview = async ({ planHash }) =>
    runUntilAnswered(harness, await harness.submitRequest('rebuild', { hour, force: true, planHash }));
  expect(await submitPreview(rebuild)).toMatchObject({ state: 'failed', ids: ['a', 'b', 'c'] });
  expect(await submitPreview((await previewRebuild(harness, { force: true })).rebuild)).toMatchObject({
    state: 'queryable',
    ids: ['c'],
  });
});

test('a preview shows the whole chunk that an hour belongs to, and a pause', async () => {
  const harness = await ControllerHarness.create([createSpec({ chunk: 'day' })]);
  harness.put(NOON, 'a', 'a');
  harness.put(NOON - 5 * HOUR, 'b', 'b');
  await harness.runUntilIdle();
  await harness.submitRequest('pause');
  await harness.runUntilIdle();
  expect(await previewRebuild(harness)).toMatchObject({
    rebuild: { intervals: [formatInterval(getBucket(NOON, 'day'))], rows: 2, files: 2 },
    holds: [{ code: 'paused' }],
  });
});

test('a forced rebuild waits for the marker of the files that replace a deleted one', async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { ready: { marker: '_SUCCESS' } } })]);
  for (const name of ['a', 'b']) harness.put(NOON, name, name);
  harness.put(NOON, '_SUCCESS');
  await harness.runUntilIdle();
  harness.remove(NOON, 'b');
  harness.put(NOON, 'c', 'c');
  await harness.submitRequest('rebuild', { hour, force: true });
  expect([(await harness.runUntilIdle()).recentRequests[0].state, harness.listServedIds()]).toEqual([
    'held',
    ['a', 'b'],
  ]);
  harness.put(NOON, '_SUCCESS');
  expect([(await harness.runUntilIdle()).recentRequests[0].state, harness.listServedIds()]).toEqual([
    'queryable',
    ['a', 'c'],
  ]);
});
