import { randomUUID } from 'node:crypto';
import { sql } from 'kysely';
import { expect } from 'vitest';
import { connect } from '../../src/ledger/database.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { ControllerHarness, linkSpecs, NOON, createSpec } from './controller-harness.ts';
import { readFixture } from './process.ts';

/** Restores a ledger of the format 0002_chunk_tags at `location`, and checks that its work goes on without a reload. */
export async function checkReleasedLedger(location: string) {
  const database = await connect(location);
  for (const statement of readFixture('ledger/0002_chunk_tags.sql').toString().trim().split(';\n'))
    await sql.raw(statement).execute(database);
  await database.destroy();
  const { documents, hashes, time, objects, segments, tasks } = JSON.parse(
    `${readFixture('ledger/0002_chunk_tags.json')}`,
  );
  const specs = linkSpecs(documents.map(createSpec));
  // A changed hash would mark every chunk as stale, and clear holds.
  expect(specs.map((spec) => spec.hashes)).toMatchObject(
    hashes.map(({ rows, source, time, filter }) => ({ rows, source, time, filter })),
  );

  await using ledger = await Ledger.open(location);
  const harness = await ControllerHarness.create(specs, { slots: 8 }, ledger);
  Object.assign(harness.druid, { segments, knownTasks: new Map(tasks) });
  [harness.time, harness.s3.objects] = [time, new Map(objects)];
  harness.services.newId = randomUUID;
  expect((await ledger.listOpen('runs')).map(({ kind }) => kind)).toEqual(['append', 'rebuild']);
  await harness.runUntilIdle();

  const statuses = await Promise.all(specs.map((_, index) => harness.getStatus(index)));
  expect(
    statuses.map(({ datasource, holds }) => [harness.listServedIds(datasource), holds.map(({ code }) => code)]),
  ).toEqual([
    [['aged', 'appended', 'corrected', 'tolerated'], ['bad_rows']],
    [['s1', 's2', 's3'], ['snapshot_shrank']],
    [['k1:2', 'k2:1'], []],
    [['k1:2', 'k2:1'], []],
  ]);
  expect(harness.druid.knownTasks.size).toBe(tasks.length);
  expect(await harness.submitRequest('trigger', { hour: formatTime(NOON) }, 'key')).toMatchObject({
    state: 'queryable',
  });

  await harness.confirm(1);
  await harness.submitRequest('rebuild', { hour: formatTime(NOON - 2 * HOUR) });
  await harness.runUntilIdle();
  expect([harness.listServedIds('snapshot'), harness.listServedIds('t_rejects')]).toEqual([['s4'], ['bad']]);
}
