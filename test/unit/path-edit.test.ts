import { describe, expect, test } from 'vitest';
import { DAY, formatTime, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { ControllerHarness, getPartitionPrefix, toJsonLines, NOON, createSpec } from '../support/controller-harness.ts';

const listHoldCodes = (status) => [...new Set(status.holds.map(({ code }) => code))];

function createPathSpec(prefix, writes?, below = '') {
  return createSpec({ source: { path: `s3://b/${prefix}/{yyyy}-{MM}-{dd}/{HH}/${below}`, writes } });
}

function putFile(harness, prefix, hour, name, id) {
  harness.s3.put(getPartitionPrefix(hour, prefix) + name, toJsonLines([{ id, time: hour }]));
}

describe.each([
  ['append', 2 * DAY],
  ['overwrite', 2 * DAY],
  [undefined, 2 * DAY],
  ['append', HOUR],
])('files copied to a new source.path, with writes: %s, %d ms after they loaded', (writes, ageMs) => {
  async function createHarness() {
    const harness = await ControllerHarness.create([createPathSpec('old', writes)]);
    for (const id of ['a', 'b']) putFile(harness, 'old', NOON, `${id}.json`, id);
    putFile(harness, 'old', NOON - HOUR, 'a.json', 'c');
    await harness.runUntilIdle();
    await harness.runUntilIdle(ageMs);
    putFile(harness, 'new', NOON, 'a.json', 'a');
    putFile(harness, 'new', NOON - HOUR, 'a.json', 'c');
    harness.specs = [createPathSpec('new', writes)];
    return harness;
  }

  test('are held, also against a trigger, and confirm loads none of them again', async () => {
    const harness = await createHarness();
    putFile(harness, 'new', NOON, 'b.json', 'b');
    await harness.submitRequest('trigger', { hour: formatTime(NOON) });
    const held = await harness.runUntilIdle();
    expect([listHoldCodes(held), harness.listServedIds()]).toEqual([['source_moved'], ['a', 'b', 'c']]);
    await harness.confirm();
    const confirmed = await harness.runUntilIdle();
    expect([listHoldCodes(confirmed), harness.listServedIds()]).toEqual([[], ['a', 'b', 'c']]);
    expect(confirmed.recentRuns).toEqual(held.recentRuns);

    putFile(harness, 'new', NOON, 'a.json', 'A');
    await harness.submitRequest('trigger', { hour: formatTime(NOON) });
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['A', 'b', 'c']]);
  });

  test('confirm loads a new file, and reloads a copy whose ETag differs', async () => {
    const harness = await createHarness();
    putFile(harness, 'new', NOON, 'b.json', 'B');
    putFile(harness, 'new', NOON - HOUR, 'd.json', 'd');
    await harness.runUntilIdle();
    await harness.confirm();
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['B', 'a', 'c', 'd']]);
  });

  test('undoing the edit clears the hold', async () => {
    const harness = await createHarness();
    await harness.runUntilIdle();
    harness.specs = [createPathSpec('old', writes)];
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a', 'b', 'c']]);
  });
});

test('a new source.path without copies loads its own hours at once', async () => {
  const harness = await ControllerHarness.create([createPathSpec('old')]);
  putFile(harness, 'old', NOON - HOUR, 'a.json', 'a');
  await harness.runUntilIdle();
  putFile(harness, 'new', NOON, 'a.json', 'b');
  harness.specs = [createPathSpec('new')];
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a', 'b']]);
});

test('a copy is matched only with the file that has the same captures', async () => {
  const harness = await ControllerHarness.create([createPathSpec('old', 'append', '{region}/')]);
  putFile(harness, 'old', NOON, 'us/a.json', 'u');
  await harness.runUntilIdle();
  await harness.runUntilIdle(2 * DAY);
  putFile(harness, 'new', NOON, 'eu/a.json', 'e');
  harness.specs = [createPathSpec('new', 'append', '{region}/')];
  await harness.runUntilIdle();
  await harness.confirm();
  await harness.runUntilIdle();
  putFile(harness, 'new', NOON, 'us/a.json', 'u');
  await harness.submitRequest('trigger', { hour: formatTime(NOON) });
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['e', 'u']]);
});

test('a copy of a file that a task is reading loads once', async () => {
  const harness = await ControllerHarness.create([createPathSpec('old', 'append')]);
  for (const prefix of ['old', 'new']) putFile(harness, prefix, NOON, 'a.json', 'a');
  for (let passCount = 0; passCount < 10; passCount++) await harness.runPass(2 * SECOND);
  expect(harness.druid.active).toHaveLength(1);
  harness.specs = [createPathSpec('new', 'append')];
  await harness.runPass(10 * SECOND);
  await harness.confirm();
  await harness.runPass(10 * SECOND);
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a']]);
});

describe('an edit of the bucket alone', () => {
  const createBucketSpec = (bucket) => createSpec({ source: { path: `s3://${bucket}/t/{yyyy}-{MM}-{dd}/{HH}/` } });

  /** The fake has one bucket, so the new one is the old one with these changes. */
  async function editBucket() {
    const harness = await ControllerHarness.create([createBucketSpec('old')]);
    for (const id of ['a', 'b', 'c']) harness.put(NOON, id, id);
    await harness.runUntilIdle();
    harness.specs = [createBucketSpec('new')];
    harness.put(NOON, 'b', 'B');
    harness.remove(NOON, 'c');
    harness.put(NOON - 5 * DAY, 'd', 'd');
    const { id } = await harness.submitRequest('trigger', { hour: formatTime(NOON) });
    expect(listHoldCodes(await harness.runUntilIdle(HOUR))).toEqual(['source_moved']);
    expect(await harness.ledger.get('requests', id)).toMatchObject({ state: 'held' });
    expect(harness.listServedIds()).toEqual(['a', 'b', 'c']);
    return harness;
  }

  test('changes no row until it is confirmed, and keeps those of a file that is not copied yet', async () => {
    const harness = await editBucket();
    await harness.confirm();
    expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([
      ['ambiguous_change'],
      ['a', 'b', 'c', 'd'],
    ]);
    harness.put(NOON, 'c', 'c');
    expect([listHoldCodes(await harness.runUntilIdle(MINUTE)), harness.listServedIds()]).toEqual([
      [],
      ['B', 'a', 'c', 'd'],
    ]);
  });

  test('is no longer held once it is undone', async () => {
    const harness = await editBucket();
    harness.specs = [createBucketSpec('old')];
    expect(listHoldCodes(await harness.runUntilIdle())).toEqual([]);
  });
});

describe('with a marker', () => {
  const createMarkedSpec = (prefix) =>
    createSpec({
      source: { path: `s3://b/${prefix}/{yyyy}-{MM}-{dd}/{HH}/`, writes: 'overwrite', ready: { marker: '_SUCCESS' } },
    });

  /** Loads the `original` files, copies the `copied` ones, and confirms the edit. Both map names to row ids. */
  async function moveFiles(original, copied) {
    const harness = await ControllerHarness.create([createMarkedSpec('old')]);
    for (const [prefix, files] of [
      ['old', original],
      ['new', copied],
    ]) {
      for (const [name, id] of Object.entries(files)) putFile(harness, prefix, NOON, name, id);
      harness.s3.put(`${getPartitionPrefix(NOON, prefix)}_SUCCESS`, '');
      harness.specs = [createMarkedSpec(prefix)];
      await harness.runUntilIdle();
    }
    await harness.confirm();
    return [(await harness.runUntilIdle()).waits, harness.listServedIds()];
  }

  test('an original without a copy waits for no marker under the earlier path', async () => {
    expect(await moveFiles({ a: 'a', b: 'b' }, { a: 'a', c: 'c' })).toEqual([[], ['a', 'c']]);
  });

  test('a copy whose ETag differs waits for no second marker', async () => {
    expect(await moveFiles({ a: 'a' }, { a: 'A' })).toEqual([[], ['A']]);
  });
});

test('adopt leaves the copies to confirm', async () => {
  const harness = await ControllerHarness.create([createPathSpec('old')]);
  for (const prefix of ['old', 'new']) putFile(harness, prefix, NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  await harness.runUntilIdle(2 * DAY);
  harness.druid.appendRow('t', { id: 'foreign', time: NOON, stored: NOON });
  harness.specs = [createPathSpec('new')];
  await harness.runUntilIdle();
  await harness.submitRequest('adopt');
  expect(listHoldCodes(await harness.runUntilIdle())).toEqual(['source_moved']);
  await harness.confirm();
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a', 'foreign']]);
});

test('a held edit of the bucket leaves the table idle, though a quiet period was running', async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  harness.put(NOON, 'b.json', 'b');
  await harness.runPass(6 * SECOND);
  harness.specs = [createSpec({ source: { path: 's3://other/t/{yyyy}-{MM}-{dd}/{HH}/' } })];
  expect(listHoldCodes(await harness.runUntilIdle())).toEqual(['source_moved']);
  await harness.confirm();
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a', 'b']]);
});

test('the hold names a loaded file without a copy, and its hash is refused once another has none', async () => {
  const harness = await ControllerHarness.create([createPathSpec('old')]);
  for (const id of ['a', 'b']) putFile(harness, 'old', NOON, id, id);
  await harness.runUntilIdle();
  putFile(harness, 'new', NOON, 'a', 'a');
  harness.specs = [createPathSpec('new')];
  const [{ message, planHash }] = (await harness.runUntilIdle()).holds;
  expect(message).toContain(
    `1 loaded file of this hour, such as ${getPartitionPrefix(NOON, 'old')}b, has no identical copy`,
  );
  harness.s3.remove(`${getPartitionPrefix(NOON, 'new')}a`);
  putFile(harness, 'new', NOON, 'other', 'other');
  const { id } = await harness.submitRequest('confirm', { planHash });
  await harness.runUntilIdle(0);
  expect([(await harness.ledger.get('requests', id)).state, harness.listServedIds()]).toEqual(['failed', ['a', 'b']]);
});

test('a file that expired before the others were copied keeps its rows, also with writes: overwrite', async () => {
  const harness = await ControllerHarness.create([createPathSpec('old', 'overwrite')]);
  for (const id of ['a', 'b']) putFile(harness, 'old', NOON, `${id}.json`, id);
  await harness.runUntilIdle();
  await harness.runUntilIdle(3 * DAY);
  harness.s3.remove(`${getPartitionPrefix(NOON, 'old')}b.json`);
  await harness.runUntilIdle(3 * DAY);
  putFile(harness, 'new', NOON, 'a.json', 'a');
  harness.specs = [createPathSpec('new', 'overwrite')];
  await harness.runUntilIdle();
  await harness.confirm();
  expect([listHoldCodes(await harness.runUntilIdle()), harness.listServedIds()]).toEqual([[], ['a', 'b']]);
});
