import { join } from 'node:path';
import { pino } from 'pino';
import { expect, onTestFinished, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { listClusterNames } from '../../src/controller/clusters.ts';
import { Loop, openRuntime } from '../../src/controller/runtime.ts';
import { SpecStore } from '../../src/controller/spec-store.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { loadConfig } from '../../src/spec/load.ts';
import { Examples } from '../support/examples.ts';
import { describeJob, FakeDruid } from '../support/fake-druid.ts';
import { FakeS3 } from '../support/fake-s3.ts';
import { H, toJsonLines } from '../support/live-table.ts';

test('a standby that is down delays nothing, and catches up with a late file and a correction', async () => {
  const examples = new Examples(['payments'], { clusters: { standby: { url: 'http://127.0.0.1:1' } } });
  examples.specs.payments.source.ready = { trigger: true };
  examples.save();
  const { project } = examples;
  const datasource = examples.getName('payments');
  const objects = new Map();
  const put = (name, ...rows) => {
    const [key, body] = [
      examples.key('payments', H, name),
      toJsonLines(rows.map(([id, time]) => ({ ts: formatTime(time), id, cents: id.length }))),
    ];
    objects.set(`${project.name}/${key}`, { body });
    return examples.put(key, body);
  };
  const serve = project.start('serve');
  const address = await serve.address();
  const trigger = () => fetchJson(`${address}/v1/triggers?wait=2m`, { datasource, hour: formatTime(H) });

  await put('a.json', ['a', H], ['b', H]);
  expect(await trigger()).toMatchObject({ state: 'queryable', rows: 2 });
  await put('a.json', ['corrected', H]);
  await put('late.json', ['late', H - 5 * HOUR]);
  const { id } = await trigger();
  expect(await examples.druid('SELECT __time, id, cents FROM payments')).toEqual(
    await examples.queryDuckDb("SELECT ts::TIMESTAMP, id, cents FROM read_json('@/payments/**')"),
  );
  expect((await fetchJson(`${address}/v1/status/${datasource}`)).tables).toMatchObject([
    { cluster: 'default', state: 'queryable', sla: { met: 2 } },
    { cluster: 'standby', state: 'failing', sla: { met: 0 } },
  ]);
  expect((await fetchJson(`${address}/v1/triggers/${id}?cluster=standby`)).state).toMatch(/pending|running/);
  const metrics = await (await fetch(`${address}/metrics`)).text();
  for (const line of ['{service="druid"} 0', '{service="druid",druid_cluster="standby"} 1'])
    expect(metrics).toContain(`sluice_service_failing${line}`);
  await expect(fetchJson(`${address}/v1/pause`, { datasource })).rejects.toThrow('Name the cluster');
  serve.child.kill('SIGTERM');
  await serve.ended;

  // The standby comes up, as a Druid in memory.
  const config = loadConfig(project.configPath);
  const runtime = await openRuntime(config, pino({ level: 'silent' }), false, 'standby');
  const druid = new FakeDruid(Object.assign(new FakeS3(runtime.clock), { objects }), runtime.clock);
  const loop = Loop.create(
    { ...runtime, druid, compile: describeJob },
    new SpecStore([join(project.directory, 'specs')], listClusterNames(config)).reload(),
  );
  onTestFinished(() => runtime[Symbol.asyncDispose]());
  await loop.run(AbortSignal.timeout(60_000), () => (druid.runToCompletion(), loop.controller.activity === 'idle'));
  expect(
    druid
      .listRows(datasource, 'loaded')
      .map((row) => row.id)
      .sort(),
  ).toEqual(['corrected', 'late']);
  expect((await runtime.ledger.get('requests', id)).state).toBe('queryable');
});
