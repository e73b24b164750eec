import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:http';
import { describe, expect, onTestFinished, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { DRUID_URL, PORTS } from '../../deploy/local/settings.ts';
import { formatInterval } from '../../src/model/interval.ts';
import { formatTime, getBucket, HOUR } from '../../src/model/time.ts';
import { runTask } from '../support/foreign-writer.ts';
import { startHttpProxy } from '../support/http-proxy.ts';
import { startKafka } from '../support/kafka.ts';
import { ENGINES, expectVerified, formatEvents, H, listHoldCodes, LiveTable } from '../support/live-table.ts';
import { waitUntil } from '../support/process.ts';

const OLD = H - 5 * HOUR;

function createTable(spec = {}) {
  return new LiveTable({
    stream: { replaceAfter: '3h' },
    source: { ready: { marker: '_SUCCESS', quiet: '50ms' } },
    ...spec,
  });
}

async function deliverFile(table, hour, ...ids) {
  await table.put(hour, `${ids[0]}.json`, formatEvents(hour, ...ids));
  await table.put(hour, '_SUCCESS', '');
}

/** Appends with the lock priority of a stream's task. */
function runAppend(table, hours, inputSource) {
  const intervals = hours.map((hour) => formatInterval(getBucket(hour, 'hour')));
  return runTask('/druid/indexer/v1/task', {
    type: 'index',
    context: { priority: 75 },
    spec: {
      dataSchema: {
        dataSource: table.name,
        timestampSpec: { column: 'ts' },
        dimensionsSpec: { dimensions: ['id'] },
        granularitySpec: { segmentGranularity: 'HOUR', rollup: false, intervals },
      },
      ioConfig: { type: 'index', inputSource, inputFormat: { type: 'json' }, appendToExisting: true },
    },
  });
}

async function streamRows(table, rowsByHour) {
  const data = rowsByHour.map(([hour, ...ids]) => formatEvents(hour, ...ids)).join('');
  await runAppend(
    table,
    rowsByHour.map(([hour]) => hour),
    { type: 'inline', data },
  );
  await waitUntil(async () => (await table.queryIds()).some((row) => row.startsWith(`${rowsByHour[0][1]}@`)));
}

/** An appending task that keeps its lock until `finish` gives it its rows. */
async function startSlowAppend(table, hour, id) {
  const rows = Promise.withResolvers();
  const server = createServer(async (_, response) => response.end(await rows.promise)).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const isReading = once(server, 'request');
  const ended = runAppend(table, [hour], { type: 'http', uris: [`http://127.0.0.1:${server.address().port}/`] });
  await isReading;
  return { finish: () => (rows.resolve(formatEvents(hour, id)), ended) };
}

describe.each(ENGINES)('on %s', (engine) => {
  test('an hour is replaced by its files once it is old enough, and again after late rows', async () => {
    const table = createTable({ engine });
    await streamRows(table, [
      [OLD, 's1', 's2'],
      [OLD - HOUR, 'overdue'],
      [OLD + HOUR, 'm1', 'm2', 'm3'],
      [H, 'young'],
    ]);
    await deliverFile(table, OLD, 'a', 'b');
    await deliverFile(table, OLD + HOUR, 'half');
    await deliverFile(table, H, 'c');
    const status = await table.run();
    expect(listHoldCodes(status).sort()).toEqual(['hour_overdue', 'hour_shrank']);
    expect(await table.queryIds()).toEqual(['a@-5', 'b@-5', 'm1@-4', 'm2@-4', 'm3@-4', 'overdue@-6', 'young@0']);

    await streamRows(table, [[OLD, 'late']]);
    await deliverFile(table, OLD + HOUR, 'rest');
    await deliverFile(table, OLD - HOUR, 'due');
    const { holds, notices } = await table.run();
    expect([holds, notices[0].message]).toEqual([[], expect.stringContaining('replaced already: 1 row so far')]);
    expect(await table.queryIds()).toEqual(['a@-5', 'b@-5', 'due@-6', 'half@-4', 'rest@-4', 'young@0']);
    await expectVerified(table, table.name, '--to', formatTime(H - HOUR), '--from', formatTime(OLD - HOUR));
  });
});

test("it waits for a stream's lock, gives way to one, and survives kill -9", async () => {
  const proxy = await startHttpProxy(PORTS.s3);
  const table = createTable();
  table.edit({ source: { s3: { endpoint: proxy.url, region: 'us-east-1' } } });
  table.configure({ tasks: { attempts: 1 } });
  await streamRows(table, [[OLD, 's1']]);
  await deliverFile(table, OLD, 'a', 'b');
  const first = await startSlowAppend(table, OLD, 's2');
  const serve = table.start('serve');
  const getStatus = () => table.getTableStatus(table);
  await waitUntil(async () => (await getStatus()).waits.some(({ message }) => message.includes("stream's task")));
  expect(await table.queryIds()).toEqual(['s1@-5']);

  // The replacement's task stalls in its read, while it has its lock.
  const stalled = [];
  proxy.intercept = ({ headers }, response) => headers['user-agent'].includes('java') && stalled.push(response);
  await first.finish();
  await waitUntil(() => stalled.length > 0);
  serve.child.kill('SIGKILL');
  const second = await startSlowAppend(table, OLD, 's3');
  proxy.intercept = undefined;
  for (const response of stalled) response.destroy();
  const restarted = table.start('serve');
  await waitUntil(() => restarted.output.stdout.includes('It gave way'));
  await second.finish();
  await waitUntil(async () => (await table.queryIds()).join() === 'a@-5,b@-5');
  expect((await getStatus()).holds).toEqual([]);
});

test.runIf(existsSync(`${process.env.DRUID_HOME}/extensions/druid-kafka-indexing-service`))(
  'a Kafka supervisor shares a table, and none of its tasks fails',
  async () => {
    const table = createTable();
    const kafka = await startKafka(table.name);
    const supervisors = `${DRUID_URL}/druid/indexer/v1/supervisor`;
    const submitSupervisor = (segmentGranularity) =>
      fetchJson(supervisors, {
        type: 'kafka',
        spec: {
          dataSchema: {
            dataSource: table.name,
            timestampSpec: { column: 'ts' },
            dimensionsSpec: { dimensions: ['id'] },
            granularitySpec: { segmentGranularity, rollup: false },
          },
          ioConfig: {
            topic: table.name,
            inputFormat: { type: 'json' },
            consumerProperties: { 'bootstrap.servers': kafka.address },
            useEarliestOffset: true,
            taskDuration: 'PT20S',
            period: 'PT2S',
            startDelay: 'PT1S',
          },
        },
      });
    onTestFinished(() => fetchJson(`${supervisors}/${table.name}/terminate`, {}));
    const waitForIds = (...ids) => waitUntil(async () => (await table.queryIds()).join() === ids.join());
    await submitSupervisor('HOUR');
    await kafka.produceLines(formatEvents(OLD, 's1', 's2') + formatEvents(H, 'young'));
    await waitForIds('s1@-5', 's2@-5', 'young@0');
    expect((await table.cli('doctor')).stdout).toContain('takes rows however late');

    await deliverFile(table, OLD, 'a', 'b');
    table.start('serve');
    await waitForIds('a@-5', 'b@-5', 'young@0');
    await kafka.produceLines(formatEvents(OLD, 'late') + formatEvents(H, 'younger'));
    await waitUntil(async () => (await table.queryIds()).includes('late@-5'));
    await waitForIds('a@-5', 'b@-5', 'young@0', 'younger@0');
    const status = await waitUntil(async () => {
      const current = await table.getTableStatus(table);
      return current.runs.length === 0 && current;
    });
    expect([status.holds, status.notices[0].message]).toEqual([[], expect.stringContaining('1 row so far')]);
    const tasks = await fetchJson(`${DRUID_URL}/druid/indexer/v1/tasks?datasource=${table.name}&type=index_kafka`);
    expect(new Set(tasks.map(({ statusCode }) => statusCode)).add('RUNNING')).toEqual(new Set(['RUNNING', 'SUCCESS']));

    await submitSupervisor('DAY');
    await deliverFile(table, OLD - HOUR, 'c');
    await waitUntil(async () => listHoldCodes(await table.getTableStatus(table)).includes('stream_mismatch'));
  },
);
