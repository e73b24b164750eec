import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs, promisify } from 'node:util';
import { stringify } from 'yaml';
import { formatColumns } from '../../src/cli/render.ts';
import { SpecStore } from '../../src/controller/spec-store.ts';
import { formatDuration, getBucket, HOUR } from '../../src/model/time.ts';
import { formatBytes, formatCount, sum } from '../../src/model/util.ts';
import { getSourceSpec, type Spec } from '../../src/spec/spec.ts';
import type { Status } from '../../src/status/status-views.ts';
import type { DeliveryView } from '../../src/status/views.ts';
import { BUCKET, createBucket, fetchJson, putObject, sql } from './clients.ts';
import { end, hasEnded, isFree, LocalCluster, supervised } from './cluster.ts';
import { generateDelivery, QUARTER_MS } from './events.ts';
import { runScript, say, untilStopped } from './script.ts';
import { DRUID_URL, LOCAL_ENVIRONMENT, optionsFromEnvironment, S3_URL } from './settings.ts';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const PORT = 8480;
const SLUICE_URL = `http://127.0.0.1:${PORT}`;
const USAGE = 'Usage: npm run demo -- [--events N] [--deliveries 1..4] [--stay]';

function readArguments(): { events: number; deliveries: number; stay: boolean } {
  const { values } = parseArgs({
    options: {
      events: { type: 'string', default: '200000' },
      deliveries: { type: 'string', default: '4' },
      stay: { type: 'boolean', default: false },
    },
  });
  const [events, deliveries] = [Number(values.events), Number(values.deliveries)];
  if (!Number.isInteger(events) || events < 100 || ![1, 2, 3, 4].includes(deliveries)) throw new Error(USAGE);
  return { events, deliveries, stay: values.stay };
}

/** Waits until the controller, which finds the files by itself, says that its nth delivery is queryable. */
async function awaitDelivery(
  { datasource }: Spec,
  nth: number,
  check: () => void,
  signal: AbortSignal,
): Promise<DeliveryView> {
  for (let said = ''; ; await setTimeout(500, undefined, { signal })) {
    check();
    const [table] =
      (await fetchJson<Status>(`${SLUICE_URL}/v1/status/${datasource}`).catch(() => undefined))?.tables ?? [];
    if (table?.holds[0]) throw new Error(`The delivery is held: ${table.holds[0].message}`);
    const delivery = table?.recentDeliveries?.toReversed()[nth];
    if (delivery?.queryableAt) return delivery;
    const run = table?.runs.find(({ kind }) => kind === 'append');
    const { engine, stage, stages } = run?.attempts.at(-1) ?? {};
    const now =
      run?.state === 'loading'
        ? 'published; waiting for the Broker'
        : run
          ? `${engine} task running${stage ? `, stage ${stage} of ${stages}` : ''}`
          : (table?.error ?? '');
    if (now && now !== said) say(`  ${(said = now)}`);
  }
}

async function deliverAll(
  spec: Spec,
  events: number,
  deliveries: number,
  check: () => void,
  signal: AbortSignal,
): Promise<boolean> {
  const hour = getBucket(Date.now(), 'hour').start - HOUR;
  const { template } = getSourceSpec(spec, undefined);
  const folder = template.fill(template.pattern, hour);
  const rows = [
    [
      'Delivery',
      'Size',
      'Queryable after',
      `SLA (${formatDuration(spec.sla.within)})`,
      'Events generated',
      'Events in Druid',
      'Cost matches',
    ],
  ];
  const generated = { events: 0, cost: 0 };
  let allRight = true;
  for (let nth = 0; nth < deliveries; nth++) {
    const files = await generateDelivery(hour + nth * QUARTER_MS, events);
    await Promise.all(files.map((file) => putObject(folder + file.name, file.bytes)));
    await putObject(`${folder}_SUCCESS`, '');
    generated.events += sum(files.map((file) => file.rows));
    generated.cost += sum(files.map((file) => file.costMicros));
    say(`Delivery ${nth + 1}: wrote ${formatCount(files.length, 'file')} to s3://${template.bucket}/${folder}`);

    const { seconds = 0, sla = '', bytes, phases = {} } = await awaitDelivery(spec, nth, check, signal);
    say(
      `  queryable (${Object.entries(phases)
        .map(([phase, time]) => `${phase} ${time.toFixed(1)} s`)
        .join(', ')})`,
    );
    const [stored] = await sql<typeof generated>(
      `SELECT SUM(events) AS events, SUM(cost_micros) AS cost FROM ${spec.datasource}`,
    );
    const costMatches = stored?.cost === generated.cost;
    allRight &&= costMatches && stored.events === generated.events;
    rows.push([
      `${nth + 1}`,
      formatBytes(bytes),
      `${seconds.toFixed(1)} s`,
      sla,
      ...[generated.events, stored?.events ?? 0].map((n) => n.toLocaleString('en-US')),
      costMatches ? 'yes' : 'NO',
    ]);
  }
  console.log(`\n${formatColumns(rows).join('\n')}\n`);
  return allRight;
}

await runScript(async (signal) => {
  const { events, deliveries, stay } = readArguments();
  const specs = join(ROOT, 'specs/ad-events.yaml');
  const store = new SpecStore([specs]).reload();
  const spec = store.find('ad_events');
  if (!spec) throw new Error(store.errors.join('\n') || 'specs/ has no ad_events.');
  if (!(await isFree(PORT))) throw new Error(`Port ${PORT}, which Sluice needs, is in use.`);

  const cluster = await LocalCluster.start(optionsFromEnvironment(), say, signal);
  const [config, log] = [join(cluster.folder, 'sluice.yaml'), join(cluster.folder, 'log/sluice.log')];
  writeFileSync(
    config,
    stringify({
      druid: { url: DRUID_URL },
      s3: { endpoint: S3_URL, forcePathStyle: true },
      staging: `s3://${BUCKET}/staging/`,
      specs,
      http: { port: PORT },
    }),
  );
  const sluice = supervised(process.execPath, [join(ROOT, 'dist/main.js'), 'serve', '--config', config], log);
  try {
    await createBucket();
    say(`Sluice is watching specs/ad-events.yaml. Its console is at ${SLUICE_URL}/`);
    const check = (): void => {
      if (hasEnded(sluice)) throw new Error(`Sluice stopped:\n${readFileSync(log, 'utf8').slice(-2000)}`);
    };
    if (!(await deliverAll(spec, events, deliveries, check, signal)))
      throw new Error("Druid's totals differ from the generated ones.");
    say('sluice verify ad_events');
    const verification = [join(ROOT, 'dist/main.js'), 'verify', spec.datasource, '--config', config];
    console.log(
      (
        await promisify(execFile)(process.execPath, verification, {
          signal,
          env: { ...process.env, ...LOCAL_ENVIRONMENT },
        })
      ).stdout,
    );
    if (!stay) return say('To keep Druid and Sluice up for exploring: npm run demo -- --stay');
    say(`Console: ${SLUICE_URL}/. Metrics: ${SLUICE_URL}/metrics. Druid's SQL: ${DRUID_URL}/druid/v2/sql`);
    say(
      `Try: AWS_ACCESS_KEY_ID=testkey AWS_SECRET_ACCESS_KEY=testsecret node dist/main.js status ad_events --config ${config}`,
    );
    await untilStopped(signal);
  } finally {
    await end(sluice);
    await cluster.stop();
  }
});
