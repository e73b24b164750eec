import { expect, test } from 'vitest';
import { listPartitions } from '../support/listing.ts';
import { DAY, HOUR } from '../../src/model/time.ts';
import { FakeS3 } from '../support/fake-s3.ts';
import { ControllerHarness, toJsonLines, createSpec } from '../support/controller-harness.ts';

const ALB = 'l/{yyyy}/{MM}/{dd}/lb_{yyyy}{MM}{dd}T{HH}';

test.each([
  [ALB, 'l/2026/12/10/lb_20261211T0000Z', '2026-12-10T23:00Z'],
  [ALB, 'l/2026/12/11/lb_20261210T2355Z', '2026-12-11T00:00Z'],
  [ALB, 'l/2026/12/31/lb_20270101T0000Z', '2026-12-31T23:00Z'],
  ['l/{dd}-{MM}-{yyyy}/{dd}{MM}{yyyy}-{HH}', 'l/31-12-2026/01012027-00', '2026-12-31T23:00Z'],
  ['l/{yyyy}/{MM}/{yyyy}{MM}{dd}{HH}', 'l/2026/11/2026120100', '2026-11-30T23:00Z'],
  ['l/{yyyy}/{yyyy}{MM}{dd}/{yyyy}{MM}{dd}{HH}', 'l/2026/20261210/2026121100', '2026-12-10T23:00Z'],
  ['l/{yyyy}{MM}{dd}/{HH}/{HH}', 'l/20261210/11/12', '2026-12-10T11:00Z'],
  ['l/{yyyy}/{MM}/{dd}/{lb}_{yyyy}{MM}{dd}T{HH}', 'l/2026/12/10/x_20261211T0000Z', '2026-12-10T23:00Z'],
])('with %s, %s is in each listing of the hour %s, once', async (pattern, key, time) => {
  const s3 = new FakeS3({ now: () => 0 }, 1);
  s3.put(key, 'x');
  const spec = createSpec({ source: { path: `s3://b/${pattern}` } });
  const hour = Date.parse(time);
  for (const before of [0, HOUR, DAY, 5 * DAY]) {
    for (const after of [0, HOUR, DAY, 5 * DAY]) {
      const listings = await listPartitions(s3, spec, { start: hour - before, end: hour + HOUR + after });
      expect([...listings.values()]).toMatchObject([{ sourcePartition: { start: hour }, files: [{ key }] }]);
    }
  }
});

test("a load balancer's midnight file loads once", async () => {
  const harness = await ControllerHarness.create([createSpec({ source: { path: `s3://b/${ALB}` } })]);
  harness.s3.put('l/2026/12/09/lb_20261210T0000Z', toJsonLines([{ id: 'a', time: Date.parse('2026-12-09T23:58Z') }]));
  await harness.runUntilIdle();
  expect([(await harness.runUntilIdle(DAY)).holds, harness.listServedIds(), harness.druid.knownTasks.size]).toEqual([
    [],
    ['a'],
    1,
  ]);
});
