import { hostname } from 'node:os';
import { z } from 'zod';
import { SECOND } from '../model/time.ts';
import { flag, httpUrl, integer, positiveDuration, text } from './values.ts';

const druid = z.strictObject({
  url: httpUrl.describe('The Router, with its management proxy on.'),
  broker: httpUrl.optional().describe('The Broker, where it is not behind `url`.'),
  overlord: httpUrl.optional().describe('An Overlord, where it is not behind `url`.'),
  coordinator: httpUrl.optional().describe('A Coordinator, where it is not behind `url`.'),
  console: httpUrl.optional().describe("Druid's web console as a browser reaches it, for links. By default `url`."),
  auth: z
    .strictObject({
      username: text.optional().describe('For basic authentication.'),
      password: z.string().optional().describe('Best given as `${NAME}`.'),
      token: text.optional().describe('A bearer token.'),
    })
    .refine(
      ({ username, password, token }) => (token ? !username && !password : username && password !== undefined),
      'needs either username and password, or token',
    )
    .optional(),
  ca: text.optional().describe('A PEM file with the private certificate authority to trust.'),
  slots: integer(1, 100_000).optional().describe('Task slots to plan with. By default, what the workers offer.'),
  timeout: positiveDuration.prefault('30s').describe('Deadline of each call.'),
});

const s3 = z.strictObject({
  endpoint: httpUrl.optional().describe("For S3-compatible stores. Credentials come from AWS's own chain."),
  region: text.optional().describe("By default from AWS's own settings, or else us-east-1."),
  forcePathStyle: flag.prefault(false).describe('Puts the bucket in the path instead of the host name.'),
  timeout: positiveDuration.prefault('30s').describe('Deadline of each call.'),
});

const staging = z
  .string()
  .regex(/^s3:\/\/[\w.-]+(\/[\w./=-]*)?$/, 'must be an address such as s3://bucket/prefix/')
  .transform((address) => {
    const [bucket = '', ...directories] = address.slice('s3://'.length).split('/');
    return { bucket, prefix: directories.flatMap((name) => (name ? `${name}/` : [])).join('') };
  });

export function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d+){3}|::1|\[::1\])$/i.test(host);
}

const token = z.strictObject({
  name: text.describe('Recorded with each operation.'),
  token: z.string().min(16, 'must have at least 16 characters'),
  role: z.enum(['read-only', 'operator']).default('operator'),
  tables: z.array(text).min(1, 'must name a table, or be left out').optional().describe('By default, all.'),
});

const events = z.strictObject({
  queue: httpUrl.describe(
    "The address of an SQS queue that gets the buckets' notifications. Sluice deletes what it reads.",
  ),
  region: text.optional().describe("By default the one in the queue's address."),
});

const http = z
  .strictObject({
    host: text.default('127.0.0.1').describe('Any address but loopback needs `tokens`.'),
    port: integer(0, 65_535).prefault(8480),
    publicUrl: httpUrl
      .optional()
      .describe(
        'The console as a browser reaches it, for links in alerts and `status`. By default from `host` and `port`.',
      ),
    tokens: z.array(token).default([]).describe('Bearer tokens for `/v1` and the console.'),
    rate: integer(1, 10_000_000).prefault(12_000).describe('Requests a minute for each token.'),
  })
  .refine(({ host, tokens }) => isLoopback(host) || tokens.length > 0, {
    path: ['host'],
    message: 'is reachable from other machines, so http.tokens must be set',
  })
  .refine(({ tokens }) => new Set(tokens.map((entry) => entry.token)).size === tokens.length, {
    path: ['tokens'],
    message: 'has the same token twice, so its role would be unclear',
  });

const secret = z.string().min(32, 'must have at least 32 characters');

const reports = z
  .strictObject({
    secret: z
      .union([secret.transform((one) => [one]), z.array(secret).min(1)])
      .describe('Signs tickets. Of a list, the first signs and all are accepted.'),
    port: integer(0, 65_535).optional().describe("A port of its own for queries. By default, the API's."),
    host: text.default('127.0.0.1').describe('The address of that port.'),
    cluster: text.default('default').describe('The cluster that answers.'),
    maxTtl: positiveDuration.prefault('1h').describe('The longest that a ticket may last.'),
    timeout: positiveDuration.prefault('30s').describe("Of a query, with its wait in the tenant's queue."),
    maxRows: integer(1, 1_000_000).prefault(50_000).describe('A longer answer is refused.'),
    concurrency: integer(1, 1000).prefault(4).describe('Queries that one tenant may run at once.'),
    queue: integer(0, 10_000).prefault(20).describe('Further ones that may wait.'),
    rate: integer(1, 10_000_000).prefault(6000).describe('Requests a minute for each tenant.'),
  })
  .refine(({ host, port }) => port !== undefined || isLoopback(host), {
    path: ['host'],
    message: 'needs reports.port',
  });

export const configSchema = z
  .strictObject({
    druid,
    clusters: z
      .record(
        z
          .string()
          .regex(
            /^(?!default$)[a-z][a-z0-9_]{0,29}$/,
            'must be up to 30 lower-case letters, digits and _, and not default',
          ),
        druid,
      )
      .default({})
      .describe('Further clusters by name, each with the keys of `druid`.'),
    s3: s3.prefault({}),
    staging: staging
      .optional()
      .describe('`s3://bucket/prefix/` for transcoded copies of files that Druid cannot read.'),
    scans: z
      .strictObject({
        processes: integer(1, 256).prefault(2).describe('Child processes that scan and transcode files.'),
        heapMb: integer(128, 65_536).prefault(512).describe('The heap limit of each, in megabytes.'),
      })
      .prefault({}),
    events: events.optional().describe('Lists a directory as soon as S3 reports a change in it.'),
    defaults: z
      .record(z.string(), z.unknown())
      .refine((keys) => !('datasource' in keys), 'cannot have a datasource')
      .default({})
      .describe('Keys of a spec, which apply wherever a spec does not set them.'),
    specs: text.default('./specs').describe('A directory of specs, or one spec.'),
    ledger: text.default('./sluice.db').describe('A SQLite file, or a `postgres://` address for replicas.'),
    http: http.prefault({}),
    reports: reports.optional().describe('Turns on SQL for tenants.'),
    log: z.enum(['debug', 'info', 'warn', 'error', 'silent']).default('info'),
    discovery: z
      .strictObject({
        poll: positiveDuration
          .optional()
          .describe(
            'How often the current hours are listed. By default every 5s, but only while a delivery is expected.',
          ),
        sweep: positiveDuration
          .optional()
          .describe(
            "How often each spec's `watch` window is listed. By default 55s, or 4m to 15m with events or triggers.",
          ),
        history: positiveDuration.prefault('1d').describe('How often all history is listed and compared with Druid.'),
      })
      .prefault({}),
    tasks: z
      .strictObject({
        poll: positiveDuration
          .prefault('500ms')
          .describe('How often running tasks are asked after. New ones are asked more often.'),
        attempts: integer(1, 100).prefault(5).describe('Failed attempts before a run is held.'),
        backoff: positiveDuration.prefault('5s').describe('Wait after the first failure; it doubles, up to 5 minutes.'),
        startTimeout: positiveDuration.prefault('10m').describe('How long a task may wait for a lock or a slot.'),
        timeout: positiveDuration.prefault('2h').describe('How long a task may take.'),
        loadTimeout: positiveDuration.prefault('30m').describe('How long published segments may take to be served.'),
        maxFiles: integer(1, 10_000).prefault(1000).describe('Files in one task.'),
        maxBytes: integer(1, 2 ** 50)
          .prefault(4e9)
          .describe('Bytes that one append or maintenance task reads.'),
      })
      .prefault({}),
    keepHistory: positiveDuration.prefault('30d').describe('How long finished runs, deliveries and triggers are kept.'),
  })
  .refine(
    ({ druid: first, clusters }) =>
      new Set([first, ...Object.values(clusters)].map((one) => one.url)).size > Object.keys(clusters).length,
    {
      path: ['clusters'],
      message: 'has the same url twice, so files would be loaded twice',
    },
  )
  .refine(
    ({ reports, clusters }) => !reports || reports.cluster === 'default' || Object.hasOwn(clusters, reports.cluster),
    {
      path: ['reports', 'cluster'],
      message: 'is not one of clusters',
    },
  );

export const DEFAULT_CLUSTER = 'default';
export const DEFAULT_POLL_MS = 5 * SECOND;
/** A file is then noticed within a minute. */
export const DEFAULT_SWEEP_MS = 55 * SECOND;

export type Config = z.output<typeof configSchema>;
export type ReportsConfig = NonNullable<Config['reports']>;

export function getConsoleUrl({ http: { publicUrl, host, port } }: Pick<Config, 'http'>): string {
  const name = ['0.0.0.0', '::'].includes(host) ? hostname() : host;
  return publicUrl ?? `http://${name.includes(':') ? `[${name}]` : name}:${port}`;
}
