import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { SpecStore } from '../../src/controller/spec-store.ts';
import { createTable } from '../../src/tables/spec-sync.ts';
import { Changes } from '../../src/ledger/changes.ts';
import { Ledger } from '../../src/ledger/ledger.ts';
import { createChunk } from '../../src/model/chunk.ts';
import { getFileId } from '../../src/model/file.ts';
import { getBucket, DAY, formatTime, HOUR, MINUTE } from '../../src/model/time.ts';
import { openPage } from '../support/browser.ts';
import { createDatabase } from '../support/postgres.ts';
import { createTempDirectory, startSluice, waitUntil } from '../support/process.ts';
import { flags, measureMs, percentile, printTable } from './figures.ts';
import { BODY, History, standInDruid, standInS3, standInSqs } from './stand-ins.ts';

const TABLES = Array.from({ length: Number(flags.tables ?? 1000) }, (_, n) => `t${n}`);
const FILES = Number(flags.files ?? 1000);
const SAMPLES = 60;
/** By default, long enough for each table to be listed. */
const REST_MS = Number(flags.minutes ?? 5) * MINUTE;

function writeSpecs(folder: string, history: History) {
  mkdirSync(folder);
  for (const datasource of TABLES) {
    const source = {
      path: `s3://b/${datasource}/{yyyy}-{MM}-{dd}/{HH}/`,
      format: 'json',
      startAt: formatTime(history.hours[0]),
      ready: { marker: '_SUCCESS' },
    };
    const spec = {
      datasource,
      source,
      time: { column: 'ts' },
      dimensions: { id: 'string' },
      metrics: { n: 'count' },
      tiers: [{ after: '400d', granularity: 'day' }],
    };
    writeFileSync(join(folder, `${datasource}.yaml`), JSON.stringify(spec));
  }
  return new SpecStore([folder]).reload().specs;
}

/** The ledger as it would be after loading that history. */
async function fillLedger(location: string, specs, history: History) {
  const ledger = await Ledger.open(location);
  for (const spec of specs) {
    const { datasource, freshLayout, hashes } = spec;
    const files = history.objects.map(({ key, modifiedAt, hour }) => {
      const [object, drop] = [
        { key: datasource + key, etag: 'e', size: BODY.length, modifiedAt },
        getBucket(hour, 'hour'),
      ];
      const readConfigHash = { time: hashes.time, filter: hashes.filter };
      return {
        id: getFileId(datasource, object),
        datasource,
        ...object,
        sourcePartition: drop,
        seenAt: hour,
        loadState: { kind: 'loaded' },
        rowTimes: { all: [drop], published: [drop], skipped: [], readConfigHash },
      };
    });
    const chunks = history.hours.map((hour) => ({
      ...createChunk(datasource, getBucket(hour, 'hour'), freshLayout),
      segments: [history.segment(datasource, hour)],
      specHashes: [hashes.rows],
      isFragmented: true,
    }));
    const table = { ...createTable(spec, history.hours[0]), lastDeliveryAt: history.hours.at(-1) };
    await ledger.commit(new Changes().put('tables', table).putAll('files', files).putAll('chunks', chunks), 0);
  }
  await ledger.close();
}

test.each((flags.only ?? 'sqlite,postgres').split(','))(
  'the controller against stand-ins, on %s',
  { timeout: HOUR },
  async (kind) => {
    const [cwd, history] = [createTempDirectory(), new History(getBucket(Date.now(), 'hour').start, FILES)];
    const ledger = kind === 'sqlite' ? join(cwd, 'sluice.db') : await createDatabase();
    await fillLedger(ledger, writeSpecs(join(cwd, 'specs'), history), history);
    const [s3, druid, sqs] = [await standInS3(history), await standInDruid(history), await standInSqs()];
    const config = {
      druid: { url: druid.url },
      s3: { endpoint: s3.url, forcePathStyle: true },
      events: flags.listing ? undefined : { queue: sqs.url },
      ledger,
      http: { port: 0 },
    };
    writeFileSync(join(cwd, 'sluice.yaml'), JSON.stringify(config));

    const rows = [['Measure', 'Value']];
    const report = (name, value) => (console.log(name, value), rows.push([name, value]));
    const serve = startSluice(['serve'], { cwd, env: { NODE_OPTIONS: process.env.SERVE_OPTIONS } });
    const address = await serve.address();
    const get = async (path) => (await fetch(address + path)).text();
    const proc = (file) => readFileSync(`/proc/${serve.child.pid}/${file}`, 'utf8');
    const cpuMs = () =>
      proc('stat')
        .split(' ')
        .slice(13, 15)
        .reduce((total, ticks) => total + 10 * Number(ticks), 0);
    const passes = async () =>
      Object.fromEntries(
        [...(await get('/metrics')).matchAll(/^sluice_pass_seconds_(\S+) (.*)/gm)].map(([, name, value]) => [
          name,
          Number(value),
        ]),
      );
    const settled = () =>
      waitUntil(
        async () => (
          await setTimeout(1000),
          JSON.parse(await get('/v1/status')).tables.every(({ state }) => state === 'queryable')
        ),
        20 * MINUTE,
      );

    report(
      'Start, with all history listed and compared, s',
      (await measureMs(() =>
        waitUntil(() => druid.calls >= TABLES.length && s3.keys >= TABLES.length * FILES, 20 * MINUTE),
      )) / 1000,
    );
    await setTimeout(5000);

    const before = { passes: await passes(), lists: s3.lists, calls: druid.calls, cpu: cpuMs() };
    await setTimeout(REST_MS);
    const restCpuMs = cpuMs() - before.cpu;
    const idle = Object.fromEntries(
      Object.entries(await passes()).map(([name, value]) => [name, value - before.passes[name]]),
    );
    report('At rest: mean pass, ms', (idle.sum / idle.count) * 1000);
    report('At rest: passes under 100 ms, %', (idle['bucket{le="0.1"}'] / idle.count) * 100);
    report('At rest: share of a core, %', (restCpuMs / REST_MS) * 100);
    report('At rest: CPU time of one /metrics, ms', cpuMs() - before.cpu - restCpuMs);
    report('At rest: LIST calls for each table a day', ((s3.lists - before.lists) / TABLES.length) * (DAY / REST_MS));
    report('At rest: calls to Druid a minute', (druid.calls - before.calls) * (MINUTE / REST_MS));

    /** Delivers to the tables one by one, and gives the 95th percentile of the time until each task was submitted. */
    const toSubmit = async (name, tables, spanMs, announce?) => {
      const waits = await Promise.all(
        tables.map(async (table, index) => {
          await setTimeout((index * spanMs) / tables.length);
          const [nth, landedAt] = [druid.submitted.get(table)?.length ?? 0, performance.now()];
          const key = s3.deliver(table, name);
          await announce?.(table, key);
          await setTimeout(5000);
          return (await waitUntil(() => druid.submitted.get(table)?.[nth], 20 * MINUTE)) - landedAt;
        }),
      );
      await settled();
      return percentile(waits, 0.95);
    };
    const trigger = (datasource) => fetchJson(`${address}/v1/triggers`, { datasource, hour: formatTime(history.hour) });
    const some = TABLES.filter((_, n) => n % Math.ceil(TABLES.length / SAMPLES) === 0);
    report('Trigger to submit, p95, ms', await toSubmit('triggered', some, 12_000, trigger));
    const notify = flags.listing ? undefined : (_, key) => sqs.notify(key);
    report('S3 event or listing to submit, p95, ms', await toSubmit('notified', some, 12_000, notify));

    const [latencies, callsBefore, stop] = [
      { '/metrics': [], '/v1/status': [], '/v1/status/t0': [] },
      druid.calls,
      new AbortController(),
    ];
    const probing = (async () => {
      while (!stop.signal.aborted)
        for (const [path, times] of Object.entries(latencies))
          times.push((await setTimeout(200), await measureMs(() => get(path))));
    })();
    report(
      'All tables deliver in a minute: ready to submit, p95, ms',
      await toSubmit('listed', TABLES, MINUTE, notify),
    );
    stop.abort();
    await probing;
    for (const [path, times] of Object.entries(latencies))
      report(`Meanwhile: ${path}, p99, ms`, percentile(times, 0.99));
    report('Meanwhile: calls to Druid for each task', (druid.calls - callsBefore) / TABLES.length);
    report('Peak memory, MB', Number(/VmHWM:\s*(\d+)/.exec(proc('status'))[1]) * 1024e-6);
    expect(TABLES.filter((table) => druid.submitted.get(table).length !== (some.includes(table) ? 3 : 1))).toEqual([]);

    report('GET /v1/plan/t0, ms', await measureMs(() => get('/v1/plan/t0')));
    const page = await openPage('about:blank');
    report(
      'Console: overview, ms',
      await measureMs(async () => (await page.goto(address), page.getByRole('link', { name: 't0' }).waitFor())),
    );
    report(
      'Console: table, ms',
      await measureMs(
        async () => (await page.getByRole('link', { name: 't0' }).click(), page.getByRole('grid').waitFor()),
      ),
    );
    serve.child.kill('SIGTERM');
    await serve.ended;
    for (const command of ['--help', 'validate specs/t0.yaml', 'validate', 'status', 'status t0', 'plan t0']) {
      const times = [];
      for (let n = 0; n < 3; n++)
        times.push(
          await measureMs(async () => expect((await startSluice(command.split(' '), { cwd }).ended).code).toBe(0)),
        );
      report(`sluice ${command}, ms`, percentile(times, 0.5));
    }
    printTable(`${TABLES.length} tables with ${FILES} files each, on ${kind}`, rows);
  },
);
