import { expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { generateDelivery } from '../../deploy/local/events.ts';
import { Examples } from '../support/examples.ts';
import { DAY, formatTime, getBucket, HOUR } from '../../src/model/time.ts';
import { compactByDruid, insertByHand, replaceByHand } from '../support/foreign-writer.ts';
import {
  ENGINES,
  formatEvents,
  expectVerified,
  H,
  LiveTable,
  toJsonLines,
  verifyTable,
} from '../support/live-table.ts';

const ts = formatTime(H);

function summarize({ code, chunks }) {
  return [
    code,
    ...chunks.map(({ result, differences = [] }) => [result, ...differences.map(({ name }) => name)].join()),
  ];
}

test('a foreign append, also a compacted one, and a removed segment are differences until a rebuild', async () => {
  const table = new LiveTable();
  const hours = [3, 2, 1, 0].map((age) => H - age * HOUR);
  for (const hour of hours) await table.put(hour, 'a.json', formatEvents(hour, 'a', 'b'));
  await table.run();
  await Promise.all([insertByHand(table, hours[0], 'theirs'), insertByHand(table, hours[1], 'theirs')]);
  await compactByDruid(table, getBucket(hours[1], 'hour'), 'hour');
  const interval = `${formatTime(hours[2])}/${ts}`;
  await fetchJson(`${DRUID_URL}/druid/coordinator/v1/datasources/${table.name}/markUnused`, { interval });

  const { code, stdout } = await table.cli('verify', table.name);
  const lines = stdout.split('\n');
  expect([
    code,
    lines.slice(0, 4).map((line) => /equal \(2 rows\)|rows 2 in the inputs, \d in the table/.exec(line)?.[0]),
  ]).toEqual([1, [...[3, 3, 0].map((count) => `rows 2 in the inputs, ${count} in the table`), 'equal (2 rows)']]);
  expect(lines[2]).toContain(`Run: sluice rebuild ${table.name} --from ${formatTime(hours[2])} --to ${ts}`);
  const { chunks } = await table.run('rebuild', { from: formatTime(hours[0]), to: formatTime(hours[2]) });
  expect(chunks.map(({ verified }) => verified)).toEqual([undefined, undefined, 'differs', 'equal']);
  await expectVerified(table, table.name, '--from', formatTime(hours[0]), '--to', formatTime(hours[2]));
});

test.each(ENGINES)(
  'every type is equal as loaded, and two exchanged values are a difference, on %s',
  async (engine) => {
    const table = new LiveTable({
      engine,
      dimensions: {
        id: 'string',
        code: 'string',
        n: 'long',
        x: 'double',
        f: 'float',
        tags: 'strings',
        words: { type: 'strings', separator: '|' },
      },
      filter: "id <> 'filtered'",
      badRows: { max: 1 },
    });
    const row = { ts, n: 1, x: 0.1, f: 16777217, tags: ['b', 'a'], words: 'y|x' };
    const empty = { ts, id: 'empty', code: '', n: null, x: null, f: null, tags: [], words: null };
    await table.put(
      H,
      'a.json',
      toJsonLines([{ ...row, id: '1', code: 'Aa' }, { ...row, id: '2', code: 'BB', f: 0.1, tags: ['é'] }, empty]),
    );
    await table.put(
      H,
      'b.json',
      toJsonLines([
        { ...row, id: 'filtered', code: null },
        { ...row, id: 'bad', n: 'text' },
        { ...row, id: '3', code: null, x: -1e300, f: -1e-50, tags: ['null', null] },
        { ...row, id: '4', code: null, f: 3.4e38, words: 'null' },
      ]),
    );
    await table.run();
    expect(await table.queryIds()).toHaveLength(5);
    await expectVerified(table);

    // These two have the same Java hash code.
    table.edit({ dimensions: { id: 'string', code: 'string' }, badRows: { max: 0 } });
    await table.run('rebuild', { hour: ts });
    await replaceByHand(table, "id, CASE code WHEN 'Aa' THEN 'BB' WHEN 'BB' THEN 'Aa' ELSE code END AS code");
    expect(summarize(await verifyTable(table))).toEqual([1, 'differs,digest']);
  },
);

test.each(ENGINES)(
  'rolled-up rows are equal across appends, and exchanged metrics are a difference, on %s',
  async (engine) => {
    const metrics = {
      events: 'count',
      total: { sum: 'n', type: 'long' },
      amount: { sum: 'x' },
      peak: { max: 'n', type: 'long' },
    };
    const table = new LiveTable({ engine, granularity: 'hour', metrics });
    for (const name of ['a', 'b']) {
      const rows = Array.from({ length: 4000 }, (_, n) => ({
        ts: formatTime(H + n),
        id: `${n % 2000}`,
        // Native tasks hold a file whose total would overflow.
        n: 2 ** (engine === 'native' ? 48 : 52) + n,
        x: n / 10,
      }));
      await table.put(H, name, toJsonLines(rows));
      await table.run();
    }
    await expectVerified(table);

    const exchange = "CASE id WHEN '1' THEN amount + 0.2 WHEN '2' THEN amount - 0.2 ELSE amount END AS amount";
    await replaceByHand(table, `id, events, total, ${exchange}, peak`);
    expect(summarize(await verifyTable(table))).toEqual([1, 'differs,digest of amount']);
    await replaceByHand(table, `id, events, total, amount, peak - 1 AS peak`);
    expect(summarize(await verifyTable(table))).toEqual([1, 'differs,peak,digest of peak']);
  },
);

test('versions that tie under latest are no difference, and a missing record is one', async () => {
  const table = new LiveTable({ dimensions: { id: 'string', state: 'string' }, latest: { key: 'id', by: 'v' } });
  const versions = [
    { ts, id: 'a', v: 1, state: 'x' },
    { ts, id: 'a', v: 1, state: 'y' },
    { ts, id: 'b', v: 1, state: 'x' },
  ];
  await table.put(H, 'a.json', toJsonLines(versions));
  await table.run();
  await replaceByHand(table, "id, CASE WHEN id = 'b' THEN state WHEN state = 'x' THEN 'y' ELSE 'x' END AS state");
  await table.run('adopt');
  expect(await verifyTable(table)).toMatchObject({
    code: 0,
    chunks: [{ result: 'unchecked', reason: expect.stringContaining('1 record') }],
  });
  await insertByHand(table, H, 'theirs');
  expect(summarize(await verifyTable(table))).toEqual([1, 'differs,rows,digest']);
});

test('a delivery and a correction that land meanwhile are no difference, and an expired file is named', async () => {
  const table = new LiveTable({ source: { writes: 'append' } });
  for (const hour of [H - HOUR, H]) await table.put(hour, 'a.json', formatEvents(hour, 'a'));
  await table.run();
  await table.remove(H - HOUR, 'a.json');
  const changes = [
    () => table.put(H, 'b.json', formatEvents(H, 'b')),
    () => table.put(H, 'a.json', formatEvents(H, 'fixed')),
  ];
  table.tamper = (runtime) => {
    const submitTask = async (task) => {
      if (task.payload.query?.includes('"digest"')) for (const change of changes.splice(0)) await change();
      return runtime.druid.submitTask(task);
    };
    return { ...runtime, druid: Object.assign(Object.create(runtime.druid), { submitTask }) };
  };
  const { chunks, recentRequests } = await table.run('verify');
  expect(recentRequests).toMatchObject([
    { state: 'done', reasons: [{ message: '2 chunks: 1 equal, 0 different, 1 not checked.' }] },
  ]);
  expect([chunks.at(-1).verified, await table.queryIds()]).toEqual(['equal', ['a@-1', 'b@0', 'fixed@0']]);
  expect((await verifyTable(table)).chunks[0].reason).toContain(table.key(H - HOUR, 'a.json'));
});

test('ad_events equals its files at each tier', async () => {
  const examples = new Examples(['ad_events']);
  for (const hour of [H, H - 10 * DAY, H - 40 * DAY]) {
    for (const { name, bytes } of await generateDelivery(hour, 700))
      await examples.put(examples.key('ad_events', hour, name), bytes);
    await examples.put(examples.key('ad_events', hour, '_SUCCESS'), '');
  }
  await examples.run();
  const { chunks } = await examples.project.getTableStatus({ name: examples.getName('ad_events') });
  expect(new Set(chunks.map(({ granularity }) => granularity))).toEqual(new Set(['minute', 'hour', 'day']));
  await examples.verify();
});
