import { expect, test } from 'vitest';
import { planErasure } from '../../src/spec/erasure-plan.ts';
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import { ControllerHarness, createSpec, linkSpecs, NOON } from '../support/controller-harness.ts';

const SPEC = createSpec({
  dimensions: { id: 'string', n: 'long', paid: 'boolean', price: 'double' },
  metrics: { users: { distinct: 'user' } },
});

test.each([
  ["id = 'it''s'", [{ column: 'id', values: ["it's"] }]],
  [
    '"n" IN (9007199254740993, -007) AND paid = TRUE',
    [
      { column: 'n', values: ['9007199254740993', '-7'] },
      { column: 'paid', values: ['1'] },
    ],
  ],
  ["id <> 'secret'", /where must be column =/],
  ["id = 'secret' OR n = 1", /where must be column =/],
  ["id NOT IN ('secret')", /where must be column =/],
  ['id = secret', /where must be column =/],
  ['id = NULL', /Rows with null there always stay/],
  ["n = 'secret'", /a value that n, a long, cannot have/],
  ['price = 1', /Only a string, long or boolean/],
  ['"user" = \'secret\'', /only inside the sketch users/],
  [`n IN (${Array.from({ length: 10_001 }, (_, index) => index)})`, /the maximum is 10000/],
])('a condition is read exactly, or refused without its value (%#)', (where, expected) => {
  const getCondition = () => planErasure(SPEC, where, [SPEC]).condition;
  if (Array.isArray(expected)) return void expect(getCondition()).toEqual(expected);
  expect(getCondition).toThrow(expected);
  expect(getCondition).not.toThrow('secret');
});

test('a derived table is searched only by a column that it stores unchanged', () => {
  const derive = (datasource, items) => createSpec({ datasource, from: ['t'], sql: `SELECT __time, ${items} FROM t` });
  const specs = linkSpecs([SPEC, derive('copy', 'id AS who'), derive('computed', 'UPPER(id) AS id')]);
  expect(planErasure(specs[0], "id = 'a'", specs).dependents.map(({ condition }) => condition?.[0].column)).toEqual([
    'who',
    undefined,
  ]);
});

async function eraseOneRow(changes = {}) {
  const harness = await ControllerHarness.create([createSpec(changes)]);
  harness.put(NOON, 'a.json', 'kept', 'secret');
  await harness.runUntilIdle();
  const { id } = await harness.submitRequest('erase', { where: "id = 'secret'" });
  return { harness, getRequest: () => harness.ledger.get('requests', id) };
}

test('no run, request or payload that the API can show keeps the value', async () => {
  const { harness, getRequest } = await eraseOneRow();
  await harness.runUntilIdle();
  harness.put(NOON, 'b.json', 'secret', 'later');
  const status = await harness.runUntilIdle();
  expect(harness.listServedIds()).toEqual(['kept', 'later']);
  const payloads = await harness.ledger.listLatest('payloads', 't', 100);
  expect(JSON.stringify([status, await getRequest(), payloads])).not.toContain('secret');
});

test('a rewrite that changes other totals is rolled back, and nothing is killed', async () => {
  const { harness, getRequest } = await eraseOneRow();
  harness.druid.injectFault = () => 'corrupt';
  expect((await harness.runUntilIdle()).erasures.unfinished).toBe(1);
  expect([(await getRequest()).state, harness.listServedIds()]).toEqual(['failed', ['kept', 'secret']]);

  harness.druid.injectFault = () => undefined;
  await harness.submitRequest('retry');
  await harness.submitRequest('erase', { where: "id = 'secret'" });
  await harness.runUntilIdle();
  expect(harness.druid.segments.flatMap(({ rows }) => rows.map(({ id }) => id))).toEqual(['kept']);
});

test('it names the chunks whose tier has dropped the dimension', async () => {
  const dimensions = { id: 'string', value: { type: 'string', optional: true } };
  const spec = createSpec({ dimensions, metrics: { n: 'count' }, tiers: [{ after: '1d', drop: ['value'] }] });
  const harness = await ControllerHarness.create([spec]);
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  await harness.runUntilIdle(3 * DAY);
  const { id } = await harness.submitRequest('erase', { where: `"value" = 'x'` });
  await harness.runUntilIdle();
  const { reasons } = await harness.ledger.get('requests', id);
  expect(reasons.map(({ message }) => message).join()).toMatch(
    new RegExp(`In ${formatTime(NOON).slice(0, 10)}.* a tier has dropped value`),
  );
});

test.each([
  { other: { type: 'string', from: 'id' } },
  { id: { type: 'string', sql: 'UPPER(id)' } },
  { id: { type: 'string', from: 'ts' } },
])('an edit of the dimension of an erasure waits for confirmation: %j', async (dimensions) => {
  const { harness } = await eraseOneRow();
  await harness.runUntilIdle();
  harness.specs = [createSpec({ dimensions })];
  harness.put(NOON - HOUR, 'a.json', 'secret');
  expect((await harness.runUntilIdle()).holds).toMatchObject([
    { code: 'spec_change', message: expect.stringContaining('bring back') },
  ]);
  expect(harness.listServedIds()).toEqual(['kept']);
  await harness.confirm();
  await harness.runUntilIdle();
  harness.restart();
  expect((await harness.runUntilIdle()).holds.filter(({ code }) => code === 'spec_change')).toEqual([]);
});

test('it names the hold of a chunk that adopt found to differ', async () => {
  const harness = await ControllerHarness.create();
  harness.put(NOON, 'a.json', 'kept', 'secret');
  await harness.runUntilIdle();
  await harness.loseLedger();
  harness.druid.segments[0].rows.shift();
  await harness.runUntilIdle();
  await harness.submitRequest('adopt');
  await harness.runUntilIdle();
  const { id } = await harness.submitRequest('erase', { where: "id = 'secret'" });
  await harness.runUntilIdle();
  expect((await harness.ledger.get('requests', id)).reasons[1].message).toMatch(
    /not clean\. It is held as files_differ: .* has 1 row in the table and 2 in its files\.$/,
  );
});
