import { describe, expect, test } from 'vitest';
import { sql } from '../../deploy/local/clients.ts';
import { DruidClient } from '../../src/druid/client.ts';
import { ALL_TIME } from '../../src/model/interval.ts';
import { filterVisibleSegments } from '../../src/model/segment.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { loadConfig } from '../../src/spec/load.ts';
import { insertByHand } from '../support/foreign-writer.ts';
import { ENGINES, expectVerified, formatEvents, H, LiveTable, STAGING, toJsonLines } from '../support/live-table.ts';
import { waitUntil } from '../support/process.ts';

const USER = "o'17, |é\\";
const WHERE = `person = '${USER.replaceAll("'", "''")}'`;
const dimensions = { id: 'string', person: 'string' };

function formatRows(hour, rows) {
  return toJsonLines(rows.map(([id, person, more]) => ({ ts: formatTime(hour), id, person, cents: 5, ...more })));
}

function createClient(table) {
  return new DruidClient(loadConfig(table.configPath).druid);
}

/** The starts of the segments with rows that queries do not see. */
async function listRetiredHours(table, datasource = table.name) {
  const druid = createClient(table);
  const used = await druid.listUsedSegments(datasource, [ALL_TIME]);
  const visible = filterVisibleSegments(used);
  const retired = [
    ...(await druid.listUnusedSegments(datasource, ALL_TIME)),
    ...used.filter((one) => !visible.includes(one)),
  ];
  return retired.filter(({ tombstone }) => !tombstone).map(({ start }) => (start - H) / HOUR);
}

async function eraseRows(table, where) {
  const { code, stdout, stderr } = await table.cli('erase', table.name, '--where', where, '--yes');
  expect(code, stdout + stderr).toBe(0);
  return stdout;
}

describe.each(ENGINES)('on %s', (engine) => {
  test('rows and rejects go, also without their files and from deep storage, and no later load brings them back', async () => {
    const table = new LiveTable({
      engine,
      dimensions,
      metrics: { n: 'count', cents: { sum: 'cents', type: 'long' } },
      badRows: { max: 5 },
    });
    const bad = formatRows(H, [
      ['bad1', USER, { cents: 'x' }],
      ['bad2', 'other', { cents: 'x', note: USER }],
    ]);
    await table.put(
      H,
      'a.json',
      `${formatRows(H, [
        ['a', USER],
        ['b', 'other'],
        ['c', null],
      ])}${bad}{oops ${USER}\n{oops ${JSON.stringify(USER).replace('é', '\\u00e9')}\n`,
    );
    await table.put(H - HOUR, 'a.json', formatRows(H - HOUR, [['only', USER]]));
    await table.put(H - 2 * HOUR, 'a.json', formatRows(H - 2 * HOUR, [['untouched', `${USER}0`]]));
    await table.run();
    await table.run('rebuild', { from: formatTime(H - 2 * HOUR), to: formatTime(H + HOUR) });
    await table.remove(H - HOUR, 'a.json');

    const preview = await table.cli('erase', table.name, '--where', WHERE);
    expect(preview.stdout).toContain('2 rows in 2 chunks, and 3 rejects');
    expect(preview.stdout).toContain(`contains the value: {oops ${USER}`);
    expect(await table.queryIds()).toHaveLength(5);
    await eraseRows(table, WHERE);
    expect(await table.queryIds()).toEqual(['b@0', 'c@0', 'untouched@-2']);
    expect([await listRetiredHours(table), await listRetiredHours(table, `${table.name}_rejects`)]).toEqual([[-2], []]);

    await table.put(
      H,
      'late.json',
      formatRows(H, [
        ['d', USER],
        ['e', 'other'],
        ['bad3', USER, { cents: 'x' }],
      ]),
    );
    await table.put(H, 'broken.json', `${formatRows(H, [['f', USER]])}{oops ${USER}\n`);
    await table.run();
    const status = await table.run('rebuild', { hour: formatTime(H) });
    expect(await table.queryIds()).toEqual(['b@0', 'c@0', 'e@0', 'untouched@-2']);
    expect(await table.query('SELECT SUM(cents) AS cents FROM TABLE')).toEqual([{ cents: 20 }]);
    const rejects = await sql(`SELECT content FROM ${table.name}_rejects`);
    expect(rejects.map(({ content }) => /bad\d|oops|Withheld/.exec(content)[0]).sort()).toEqual(['Withheld', 'bad2']);
    expect([status.holds, status.erasures]).toEqual([[], { count: 1, values: 1, unfinished: 0 }]);
    expect(JSON.stringify(status)).not.toContain('17, ');
    await expectVerified(table, table.name, '--hour', formatTime(H));
  });
});

test('derived tables and the history of a snapshot lose the rows too, across kill -9', async () => {
  const people = new LiveTable({ dimensions, source: { snapshot: true, snapshotRetention: '90d' } });
  const [events, copy, totals] = [new LiveTable({ dimensions }), new LiveTable(), new LiveTable()];
  copy.replaceSpec({ from: [events.name], sql: `SELECT __time, id, person AS who FROM ${events.name}` });
  totals.replaceSpec({
    from: [copy.name],
    sql: `SELECT __time, CAST(COUNT(*) AS VARCHAR) AS id FROM ${copy.name} GROUP BY 1`,
  });
  events.include(people, copy, totals);
  const rows = [
    ['a', USER],
    ['b', 'other'],
  ];
  await events.put(H, 'a.json', formatRows(H, rows));
  for (const hour of [H - HOUR, H]) {
    await people.put(hour, 'a.json', formatRows(H, rows));
    await events.run();
  }
  expect(await totals.queryIds()).toEqual(['2@0']);

  for (const { name } of [events, people]) await events.cli('erase', name, '--where', WHERE, '--yes', '--no-wait');
  let log = '';
  for (const event of ['erasure started', '"kind":"erase"', '"kind":"purge"']) {
    const serve = events.start('serve');
    await waitUntil(() => serve.output.stdout.includes(event));
    serve.child.kill('SIGKILL');
    log += (await serve.ended).stdout;
  }
  expect((await events.run()).recentRequests).toMatchObject([{ operation: 'erase', state: 'done' }]);
  expect(log).not.toContain('17, ');
  expect(await Promise.all([events, copy, totals, people].map((table) => table.queryIds()))).toEqual([
    ['b@0'],
    ['b@0'],
    ['1@0'],
    ['b@0'],
  ]);
  expect(await sql(`SELECT id FROM ${people.name}_history`)).toEqual([{ id: 'b' }, { id: 'b' }]);
  for (const name of [events.name, copy.name, totals.name, people.name, `${people.name}_history`])
    expect(await listRetiredHours(events, name), name).toEqual([]);
});

test('the condition applies after latest, and 10,000 erased numbers stay exact', async () => {
  const table = new LiveTable({ dimensions: { id: 'string', person: 'long' }, latest: { key: 'id', by: 'v' } });
  const big = 2n ** 53n + 1n;
  const versions = [
    ['a', '1', 1],
    ['a', `${big}`, 2],
    ['b', `${big}`, 1],
    ['b', `${big - 1n}`, 2],
    ['c', '19998', 1],
    ['d', '19999', 1],
  ];
  await table.put(
    H,
    'a.json',
    formatRows(
      H,
      versions.map(([id, person, v]) => [id, person, { v }]),
    ),
  );
  await table.run();
  await table.run('erase', {
    where: `person IN (${[big, ...Array.from({ length: 9999 }, (_, index) => 2 * index + 2)]})`,
  });
  expect(await table.queryIds()).toEqual(['b@0', 'd@0']);
  const { holds } = await table.run('rebuild', { hour: formatTime(H) });
  expect([holds, await table.queryIds()]).toEqual([[], ['b@0', 'd@0']]);
});

test("another writer's unused segment is not killed, and makes it exit 1", async () => {
  const table = new LiveTable();
  await insertByHand(table, H, 'foreign');
  const segments = await createClient(table).listUsedSegments(table.name, [ALL_TIME]);
  await createClient(table).markUnused(
    table.name,
    segments.map(({ id }) => id),
  );
  for (const hour of [H - HOUR, H]) await table.put(hour, 'a.json', formatEvents(hour, 'a', 'b'));
  await table.run();
  const { code, stdout } = await table.cli('erase', table.name, '--where', "id = 'a'", '--yes');
  expect([code, stdout]).toEqual([1, expect.stringContaining(`did not retire the unused segment ${segments[0].id}`)]);
  expect(await table.queryIds()).toEqual(['b@-1', 'b@0']);
  expect(await listRetiredHours(table)).not.toContain(-1);
  expect(await createClient(table).listUnusedSegments(table.name, ALL_TIME)).toContainEqual(segments[0]);
});

test('a staged copy that waits loads without the rows, and is gone when the erasure is done', async () => {
  const table = new LiveTable({}, STAGING);
  await table.run('pause');
  await table.put(H, 'firehose', formatEvents(H, 'a', 'b').replaceAll('\n', ''));
  await table.run();
  expect(await table.listStagedKeys()).toHaveLength(1);
  await table.cli('resume', table.name, '--no-wait');
  await eraseRows(table, "id = 'a'");
  expect([await table.queryIds(), await table.listStagedKeys()]).toEqual([['b@0'], []]);
});

test('rows before startAt under an earlier name make it exit 1, and go after adopt', async () => {
  const table = new LiveTable({ source: { startAt: formatTime(H) } });
  await insertByHand(table, H - 2 * HOUR, 'first');
  await insertByHand(table, H - HOUR, 'second');
  await waitUntil(async () => (await table.queryIds().catch(() => [])).length === 2);
  await eraseRows(table, "id = 'first'");
  table.edit({ dimensions: { person: { type: 'string', renamedFrom: 'id' } } });
  expect(await table.cli('erase', table.name, '--where', "person = 'second'", '--yes')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('is not clean. It has such rows in id, and was not renamed.'),
  });
  await table.run('adopt');
  await eraseRows(table, "person = 'second'");
  expect(await createClient(table).listServedSegments(table.name, [ALL_TIME])).toEqual([]);
  expect(await listRetiredHours(table)).toEqual([]);
});
