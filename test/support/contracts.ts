import { expect, test } from 'vitest';
import { getBucket, HOUR } from '../../src/model/time.ts';
import { toJsonLines, createSpec } from './controller-harness.ts';

/** What Sluice relies on in S3. `open` gives a store, an empty prefix in it, and a way to write. */
export function checkStoreContract(open) {
  const listPages = async (listing) => {
    const pages = [];
    for await (const page of listing) pages.push(page);
    return pages;
  };

  test('lists in key order, in pages, after a key, and by folder', async () => {
    const { store, bucket, prefix, put } = await open();
    const keys = Array.from({ length: 1003 }, (_, n) => `${prefix}h=${n % 2}/${String(n).padStart(4, '0')}`);
    for (const key of keys) await put(key, 'x');
    const pages = await listPages(store.list({ bucket, prefix }));
    expect(pages).toHaveLength(2);
    expect(pages.flatMap(({ objects }) => objects.map(({ key }) => key))).toEqual(keys.toSorted());
    expect((await listPages(store.list({ bucket, prefix, startAfter: `${prefix}h=1` })))[0].objects).toHaveLength(501);
    expect(await listPages(store.list({ bucket, prefix, shallow: true }))).toEqual([
      { objects: [], directories: [`${prefix}h=0/`, `${prefix}h=1/`] },
    ]);
  });

  test('describes one key as a listing does, and no key that only shares its prefix', async () => {
    const { store, bucket, prefix, put } = await open();
    await put(`${prefix}a b+é`, 'abcdef');
    const [{ modifiedAt, ...object }] = (await listPages(store.list({ bucket, prefix })))[0].objects;
    const described = await store.head(bucket, object.key);
    expect(described).toMatchObject(object);
    expect(Math.abs(described.modifiedAt - modifiedAt)).toBeLessThan(1000);
    expect(await store.head(bucket, `${prefix}a`)).toBeUndefined();
  });

  test('writes a key, and deletes it any number of times', async () => {
    const { store, bucket, prefix } = await open();
    await store.write(bucket, `${prefix}_0.log`, Buffer.from('abc'));
    expect(await store.head(bucket, `${prefix}_0.log`)).toMatchObject({ size: 3 });
    for (let count = 0; count < 2; count++) await store.delete(bucket, `${prefix}_0.log`);
    expect(await store.head(bucket, `${prefix}_0.log`)).toBeUndefined();
  });

  test('reads a range of the version that was listed, and of no other', async () => {
    const { store, bucket, prefix, put } = await open();
    await put(`${prefix}a b+é`, 'abcdef');
    const [object] = (await listPages(store.list({ bucket, prefix })))[0].objects;
    expect(object).toMatchObject({ key: `${prefix}a b+é`, size: 6 });
    expect(Buffer.from(await store.read(bucket, object, 1, 3)).toString()).toBe('bc');
    await put(object.key, 'ABCDEF');
    expect(await store.read(bucket, object, 1, 3)).toBeUndefined();
    expect(await store.read(bucket, { ...object, key: `${prefix}none` }, 1, 3)).toBeUndefined();
  });
}

/** What Sluice relies on in Druid. `eventually` lets the cluster work until a check passes. */
export function checkDruidContract(open) {
  const day = getBucket(Date.parse('2026-12-01T00:00Z'), 'day');
  const [first, second] = [1, 2].map((n) => getBucket(day.start + n * HOUR, 'hour'));

  test.each(['msq', 'native'])('tasks and segments on %s', async (engine) => {
    const { druid, compile, datasource, put, eventually } = await open();
    const spec = createSpec({ datasource, source: { path: 's3://drops/{yyyy}{MM}{dd}{HH}/' } });
    const fileSchema = { fields: { ts: { name: 'ts', kind: 'text' }, id: { name: 'id', kind: 'text' } } };
    let serial = 0;
    const run = async (kind, times, lockedIntervals, layout = spec.freshLayout) => {
      const key = `${datasource}/${++serial}.json`;
      await put(key, toJsonLines(times.map((time) => ({ id: 'a', time }))));
      const input = {
        files: [{ key, size: 1 }],
        fileSchema,
        captures: {},
        sourceInterval: first,
        window: day,
        skipsBadRows: false,
      };
      const work = {
        datasource,
        kind,
        lockedIntervals,
        writeIntervals: lockedIntervals,
        isPartial: kind === 'rebuild',
        layout,
        inputs: [input],
      };
      const taskId = `${engine === 'msq' ? 'query-' : ''}${datasource}_${serial}`;
      const task = compile(
        { taskId, engine, slots: engine === 'msq' ? 2 : 1, at: 0, work, step: { action: 'load', input } },
        spec,
      );
      expect(await druid.getTaskStatus(taskId)).toBeUndefined();
      // The second submission must change nothing.
      for (let time = 0; time < 2; time++) expect(await druid.submitTask(task)).toEqual({ result: 'accepted' });
      await eventually(async () => (await druid.getTaskStatus(taskId)).state !== 'running');
      return druid.getTaskStatus(taskId);
    };
    const waitForRows = (rows) =>
      eventually(
        async () =>
          ((
            await druid.runAggregation({ datasource, intervals: [day], aggregators: [{ type: 'count', name: 'n' }] })
          )[0]?.n ?? 0) === rows,
      );
    const used = () => druid.listUsedSegments(datasource, [day]);

    await run('append', [first.start, second.start], [first, second]);
    await run('append', [first.start], [first]);
    await waitForRows(3);
    const appended = (await used()).filter(({ start }) => start === first.start);
    expect(appended.map(({ version, partition }) => [version, partition]).sort()).toEqual(
      [0, 1].map((n) => [appended[0].version, n]),
    );

    expect(await run('append', [first.start, second.start], [first])).toMatchObject({ state: 'failed' });
    if (engine === 'msq')
      expect(await run('append', [first.start], [day], { ...spec.freshLayout, chunk: 'day' })).toMatchObject({
        state: 'failed',
      });
    const before = await used();
    expect(before.map((segment) => segment.appended)).toEqual([true, true, true]);
    await eventually(async () => (await druid.listLockedIntervals(datasource)).length === 0);
    const countRows = async (values, isNegated?) => {
      const filter = { conditions: [[{ column: 'id', values }]], isNegated };
      const aggregators = [{ type: 'count', name: 'n' }];
      return (await druid.runAggregation({ datasource, intervals: [day], filter, aggregators }))[0]?.n ?? 0;
    };
    expect([await countRows(['a', 'b']), await countRows(['b']), await countRows(['b'], true)]).toEqual([3, 0, 3]);

    await run('rebuild', [second.start], [first, second]);
    await waitForRows(1);
    const written = (await used()).filter(({ id }) => !before.some((old) => old.id === id));
    expect(written.map(({ start, tombstone }) => [start, tombstone]).sort()).toEqual([
      [first.start, true],
      [second.start, undefined],
    ]);
    expect(written.filter((segment) => segment.appended)).toEqual([]);
    expect(await druid.listServedSegments(datasource, [day])).toMatchObject([
      { ...second, version: written.find(({ tombstone }) => !tombstone).version },
    ]);

    await druid.markUnused(
      datasource,
      [...written, ...appended].map(({ id }) => id),
    );
    expect((await druid.listUnusedSegments(datasource, first)).map(({ id }) => id)).toEqual(
      expect.arrayContaining(appended.map(({ id }) => id)),
    );
    // The Coordinator may mark them unused again from an older metadata snapshot, so the call has to be repeated.
    const markUsed = () =>
      druid.markUsed(
        datasource,
        appended.map(({ id }) => id),
      );
    await markUsed();
    await eventually(() =>
      markUsed().then(async () => (await druid.listServedSegments(datasource, [first])).length >= 2),
    );
    expect((await druid.listTasks(datasource)).filter(({ id, group }) => id === group)).toHaveLength(serial);
    const endedIds = async (maxEnded?) =>
      (await druid.listTasks(datasource, maxEnded))
        .filter(({ state }) => state !== 'running')
        .sort((a, b) => a.createdAt - b.createdAt)
        .map(({ id }) => id);
    expect(await endedIds(2)).toEqual((await endedIds()).slice(-2));
  });
}
