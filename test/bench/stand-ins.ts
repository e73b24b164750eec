import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { formatInterval, overlap, parseInterval } from '../../src/model/interval.ts';
import { formatTime, HOUR } from '../../src/model/time.ts';

// These answer over HTTP, so that the real clients' cost is measured. They keep no rows, and serve only benchmarks.

export const BODY = '{"ts":"2026-01-01T00:00:00Z","id":"a"}\n';
export const VERSION = '2026-01-01T00:00:00.000Z';
const FILES_PER_HOUR = 4;
const TASK_MS = 2000;
const SLOTS = 200;

export const getDirectory = (table: string, hour: number) =>
  `${table}/${formatTime(hour).slice(0, 13).replace('T', '/')}/`;

/** Every table has the same history, which ends with this hour. */
export class History {
  hours: number[];
  /** Without the table's name. */
  objects: { key: string; modifiedAt: number; hour: number }[];
  hour: number;

  constructor(hour: number, files: number) {
    this.hour = hour;
    this.hours = Array.from({ length: files / FILES_PER_HOUR }, (_, n) => hour - n * HOUR).reverse();
    this.objects = this.hours.flatMap((start) =>
      Array.from({ length: FILES_PER_HOUR }, (_, n) => ({
        key: `${getDirectory('', start)}old-${n}.json`,
        modifiedAt: start,
        hour: start,
      })),
    );
  }

  segment(table: string, start: number, partition = 0) {
    return {
      id: `${table}_${formatTime(start)}_${VERSION}_${partition}`,
      start,
      end: start + HOUR,
      version: VERSION,
      partition,
      bytes: 1000,
    };
  }
}

async function listen(handle) {
  const server = createServer({ keepAliveTimeout: HOUR }, async (request, response) =>
    handle(new URL(request.url, 'http://127.0.0.1'), await text(request), response, request),
  ).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

export async function standInS3(history: History) {
  const added = new Map<string, object[]>();
  const s3 = {
    lists: 0,
    keys: 0,
    /** A delivery, with its marker. Returns the marker's key. */
    deliver(table: string, name: string) {
      const objects = ['a.json', '_SUCCESS'].map((file) => ({
        key: `${getDirectory('', history.hour)}${name}/${file}`,
        modifiedAt: Date.now(),
      }));
      added.set(table, [...(added.get(table) ?? []), ...objects]);
      return table + objects[1].key;
    },
    url: await listen(({ searchParams: query }, _, response, { method }) => {
      if (method === 'HEAD') return response.writeHead(404).end();
      if (!query.has('prefix')) return response.writeHead(206, { ETag: '"e"' }).end(BODY);
      s3.lists++;
      const [table] = query.get('prefix').split('/');
      const [prefix, after] = ['prefix', query.has('continuation-token') ? 'continuation-token' : 'start-after'].map(
        (name) => (query.get(name) ?? '').slice(table.length),
      );
      const all = [history.objects, added.get(table) ?? []].flatMap((some) =>
        some.filter(({ key }) => /^t\d+$/.test(table) && key > after && key.startsWith(prefix)),
      );
      const page = all.sort((a, b) => (a.key < b.key ? -1 : 1)).slice(0, 1000);
      s3.keys += page.length;
      const entry = ({ key, modifiedAt }) =>
        `<Contents><Key>${table}${key}</Key><LastModified>${new Date(modifiedAt).toISOString()}</LastModified><ETag>&quot;e&quot;</ETag><Size>${BODY.length}</Size><StorageClass>STANDARD</StorageClass></Contents>`;
      const more =
        all.length > page.length
          ? `<IsTruncated>true</IsTruncated><NextContinuationToken>${table}${page.at(-1).key}</NextContinuationToken>`
          : '<IsTruncated>false</IsTruncated>';
      return response.end(`<ListBucketResult>${more}${page.map(entry).join('')}</ListBucketResult>`);
    }),
  };
  return s3;
}

export async function standInDruid(history: History) {
  const tasks = new Map<string, { table: string; at: number }>();
  const byTable = new Map<string, number[]>();
  const isRunning = (at) => performance.now() < at + TASK_MS;
  const segments = (table, intervals) => {
    const wanted = intervals.map(parseInterval);
    const old = history.hours.filter((start) => wanted.some((one) => overlap(one, { start, end: start + HOUR })));
    const appended = old.includes(history.hour) ? (byTable.get(table) ?? []).filter((at) => !isRunning(at)) : [];
    return [
      ...old.map((start) => history.segment(table, start)),
      ...appended.map((_, n) => history.segment(table, history.hour, n + 1)),
    ];
  };
  const routes = {
    '/workers$': () => {
      const running = [...tasks].filter(([, { at }]) => isRunning(at)).map(([id]) => id);
      return [{ worker: { capacity: SLOTS, version: '0' }, runningTasks: running }];
    },
    '/totalWorkerCapacity$': () => ({ currentClusterCapacity: SLOTS, maximumCapacityWithAutoScale: -1 }),
    '^/status$': () => ({ version: '39.0.0' }),
    '/rules/': () => [{ type: 'loadForever' }],
    '/sql/task$': ({ query, context }) => {
      const [table, at] = [/INTO "(\w+)"/.exec(query)[1], performance.now()];
      tasks.set(`query-${context.sqlQueryId}`, { table, at });
      byTable.set(table, [...(byTable.get(table) ?? []), at]);
      return {};
    },
    '/task/(.*)/status$': (_, id) => ({
      status: {
        id,
        createdTime: VERSION,
        statusCode: isRunning(tasks.get(id).at) ? 'RUNNING' : 'SUCCESS',
        runnerStatusCode: 'RUNNING',
      },
    }),
    '/reports$': () => ({ multiStageQuery: { payload: { status: { workers: {} } } } }),
    '/datasources/(.*)/segments$': (intervals, table) =>
      segments(table, intervals).map((one) => ({
        identifier: one.id,
        interval: formatInterval(one),
        version: VERSION,
        size: one.bytes,
        shardSpec: { partitionNum: one.partition },
      })),
    '/candidates$': ({ dataSource, intervals }) =>
      segments(dataSource, intervals).map((one) => ({
        interval: formatInterval(one),
        version: VERSION,
        partitionNumber: one.partition,
      })),
    '/v2/sql$': () => [{ COLUMN_NAME: 'id', DATA_TYPE: 'VARCHAR' }],
    '': () => [],
  };
  const patterns = Object.entries(routes).map(([pattern, answer]) => [new RegExp(pattern), answer]);
  const druid = {
    calls: 0,
    /** When each of a table's tasks was submitted. */
    submitted: byTable,
    url: await listen(({ pathname }, body, response) => {
      druid.calls++;
      const [pattern, answer] = patterns.find(([candidate]) => candidate.test(pathname));
      response
        .setHeader('Content-Type', 'application/json')
        .end(JSON.stringify(answer(body && JSON.parse(body), pattern.exec(pathname)[1])));
    }),
  };
  return druid;
}

export async function standInSqs() {
  const [messages, waiting] = [[], []];
  const flush = () => {
    while (messages.length > 0 && waiting.length > 0)
      waiting.shift().end(JSON.stringify({ Messages: messages.splice(0, 10) }));
  };
  const url = await listen((_, __, response, { headers }) => {
    if (!headers['x-amz-target'].endsWith('ReceiveMessage')) return response.end('{}');
    waiting.push(response);
    setTimeout(
      () => waiting.includes(response) && waiting.splice(waiting.indexOf(response), 1)[0].end('{}'),
      20_000,
    ).unref();
    return flush();
  });
  return {
    url,
    notify(key: string) {
      const Body = JSON.stringify({ Records: [{ s3: { bucket: { name: 'b' }, object: { key } } }] });
      messages.push({ Body, MD5OfBody: createHash('md5').update(Body).digest('hex'), ReceiptHandle: key });
      flush();
    },
  };
}
