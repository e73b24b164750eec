import cron from 'node-cron';
import { z } from 'zod';
import { isPath, parsePathKeys } from '../model/json-path.ts';
import { CHUNK_SIZES, GRANULARITIES, HOUR } from '../model/time.ts';
import { columnName, defineColumns, dimension, field, metric, origin } from './column-schema.ts';
import { taskContext } from './task-context.ts';
import { findTemplateProblem } from './template.ts';
import { duration, httpUrl, instant, positiveDuration, text, textEncoding, texts, zone } from './values.ts';

export const FORMATS = ['json', 'csv', 'tsv', 'parquet', 'avro', 'orc', 'logs'] as const;

const name = z.string().regex(/^[A-Za-z]\w{0,49}$/, 'must be up to 50 letters, digits and _, and start with a letter');
const tableName = z
  .string()
  .regex(/^\w[\w.-]{0,99}$/, 'must be up to 100 letters, digits, _, - and ., and not start with - or .');
const fileName = text.refine((name) => !name.includes('/'), 'must be a file name, without a folder');

const ready = z
  .strictObject({
    quiet: duration.prefault('5s').describe('Ready after this long without a change.'),
    marker: fileName.optional().describe('Ready when this file, such as `_SUCCESS`, is written anew.'),
    manifest: fileName.optional().describe('Ready when this file lists them.'),
    trigger: z.boolean().default(false).describe('Ready only when a trigger says so.'),
    timeout: positiveDuration.prefault('1h').describe('Files that wait longer for their signal become a hold.'),
  })
  .refine(
    ({ marker, manifest, trigger }) => [marker, manifest, trigger].filter(Boolean).length <= 1,
    'takes only one of marker, manifest and trigger',
  );

export const s3Access = z
  .strictObject({
    region: z
      .string()
      .regex(/^[a-z0-9-]+$/, 'must be a region such as eu-west-1')
      .optional(),
    endpoint: httpUrl.optional().describe('Of an S3-compatible store, which is addressed by path.'),
    roleArn: z
      .string()
      .regex(/^arn:[\w-]+:iam::\d*:role\/\S+$/, 'must be the ARN of an IAM role')
      .optional()
      .describe('Sluice and Druid each assume this role.'),
    externalId: text.optional().describe("What the role's trust policy asks for."),
  })
  .refine(({ roleArn, externalId }) => roleArn ?? !externalId, { path: ['externalId'], message: 'needs roleArn' });

const source = z
  .strictObject({
    path: text
      .superRefine((path, context) => {
        const message = findTemplateProblem(path);
        if (message) context.addIssue({ code: 'custom', message });
      })
      .describe(
        '`s3://bucket/…` with `{yyyy}`, `{MM}`, `{dd}`, `{HH}` and `{mm}` down to any unit, with `{epoch}`, or with no time. Any other `{name}` is a field.',
      ),
    s3: s3Access.optional().describe('For a bucket in another account or store, for Sluice and for Druid.'),
    format: z.enum(FORMATS),
    startAt: instant
      .refine((time) => time % HOUR === 0, 'must be on a whole UTC hour')
      .describe('Nothing earlier is listed or written.'),
    zone: zone.default('UTC').describe('The time zone of the directory names.'),
    include: texts.default([]).describe("Globs for the files to load, below the hour's directory."),
    exclude: texts.default([]).describe('Globs for the files to leave out.'),
    ready: ready.prefault({}),
    snapshot: z.boolean().default(false).describe('Each partition is the whole table.'),
    snapshotRetention: positiveDuration
      .optional()
      .describe('Keeps each snapshot in `<datasource>_history` until this long after the next one.'),
    maxShrink: z
      .number()
      .min(0)
      .max(1)
      .default(0.5)
      .describe("A snapshot, or the files for a stream's hour, may lack this share of the rows."),
    writes: z.enum(['append', 'overwrite']).optional().describe('What it means when old files go and new ones come.'),
    lateness: duration.prefault('0s').describe("How long before its directory's hour a row usually may be."),
    maxLateness: duration.prefault('30d').describe('Rows that are older still are bad rows.'),
    watch: duration.prefault('24h').describe('Files in older directories are a backfill, outside the SLA.'),
    fields: z
      .record(text, z.enum(['string', 'long', 'double']))
      .default({})
      .describe('Types of fields that only expressions use, where their use does not tell.'),
    columns: z.array(text).min(1).optional().describe('CSV and TSV without a header: the names, in order.'),
    delimiter: z.string().min(1).max(4).optional().describe('CSV and TSV. By default, found from the header.'),
    quotes: z.boolean().default(true).describe('CSV and TSV: whether double quotes enclose values.'),
    escape: z
      .literal('\\')
      .optional()
      .describe(
        'CSV and TSV: the character before a quote inside quotes, as Spark writes it. By default it is doubled. With `quotes: false`, it escapes a delimiter or line break.',
      ),
    comment: z
      .string()
      .regex(/^[^\s"]{1,4}$/, 'must be 1 to 4 characters, such as #')
      .optional()
      .describe('CSV and TSV: lines that start with this are no rows. A `#Fields:` line names the columns.'),
    recordPath: text
      .refine((path) => isPath(path) && parsePathKeys(path), 'must be a path of keys, such as $.Records')
      .optional()
      .describe('JSON: the list inside each document that holds the rows, such as `$.Records`.'),
    encoding: textEncoding
      .optional()
      .describe('Of text without a byte-order mark that is not UTF-8, such as `windows-1252`.'),
    nulls: z.array(text).default([]).describe('Texts that mean no value, such as `NULL` or `N/A`.'),
    decimal: z.enum(['.', ',']).default('.').describe('The decimal mark of numbers written as text.'),
    thousands: z.enum([',', '.', ' ', "'"]).optional().describe('The mark between groups of three digits.'),
    checkLines: z
      .boolean()
      .default(false)
      .describe('JSON: Druid parses each line in SQL, which is slow and gives the same rows.'),
    lineColumn: z
      .union([columnName, z.literal(false)])
      .default('line')
      .describe('Logs without `metrics`: the column for the raw line.'),
    continuations: z
      .boolean()
      .default(false)
      .describe("Logs: a line without a time, as in a stack trace, gets its directory's hour."),
    allowReplacementCharacter: z
      .boolean()
      .default(false)
      .describe('Accepts U+FFFD in text, which otherwise counts as a sign that the file is not UTF-8.'),
  })
  .refine(({ lateness, maxLateness }) => lateness <= maxLateness, {
    path: ['lateness'],
    message: 'must not exceed maxLateness',
  })
  .refine(({ maxLateness }) => maxLateness <= 400 * 24 * HOUR, { path: ['maxLateness'], message: 'is at most 400d' })
  .refine(({ decimal, thousands }) => decimal !== thousands, {
    path: ['thousands'],
    message: 'must differ from decimal',
  })
  .refine(({ format, recordPath }) => !recordPath || format === 'json', {
    path: ['recordPath'],
    message: 'needs format: json',
  })
  .refine(({ format, comment }) => !comment || format === 'csv' || format === 'tsv', {
    path: ['comment'],
    message: 'needs format: csv or tsv',
  })
  .refine(({ format, escape }) => !escape || format === 'csv' || format === 'tsv', {
    path: ['escape'],
    message: 'needs format: csv or tsv',
  })
  .refine(({ snapshot, snapshotRetention }) => snapshot || !snapshotRetention, {
    path: ['snapshotRetention'],
    message: 'needs snapshot: true',
  })
  .refine(({ path, snapshot }) => !snapshot || /\{dd?\}/.test(path), {
    path: ['path'],
    message: 'of a snapshot needs {yyyy}, {MM} and {dd}, which tell one snapshot from the next',
  });

export const EPOCH_FORMATS = ['seconds', 'millis', 'micros', 'nanos'] as const;

const time = z
  .strictObject({
    column: field.optional(),
    sql: text
      .optional()
      .describe(
        'In place of `column`: a Druid SQL expression that gives a timestamp, or a value for `format` to read.',
      ),
    format: text
      .default('iso')
      .refine(
        (format) =>
          ['iso', ...EPOCH_FORMATS].includes(format) ||
          /^(?=.*[yYx])([yYxMdHhKkmsSaZzEDwe]|'[^']*'|[^a-zA-Z'])+$/.test(format),
        `must be iso, ${EPOCH_FORMATS.join(', ')}, or a pattern such as yyyy-MM-dd'T'HH:mm:ss`,
      )
      .refine(
        (format) => !/h/.test(format.replace(/'[^']*'/g, '')) || /a/.test(format),
        'has hh (1 to 12) without a (AM or PM); HH counts from 0 to 23',
      )
      .describe("`iso`, `seconds`, `millis`, `micros`, `nanos` or a Joda pattern. A file's own time type comes first."),
    zone: zone.default('UTC').describe('The time zone of times that name none.'),
  })
  .refine(({ column, sql }) => (column === undefined) !== (sql === undefined), 'needs exactly one of column and sql');

const tier = z.strictObject({
  after: positiveDuration.describe("Measured from a chunk's end."),
  granularity: z.enum(GRANULARITIES).optional(),
  chunk: z.enum(CHUNK_SIZES).optional().describe('By default an hour, or the granularity where that is larger.'),
  zone: zone.optional().describe('Where days begin.'),
  drop: texts.default([]).describe('Dimensions to leave out from this tier on.'),
});

const pattern = text.refine((given) => cron.validate(given), 'must be a cron pattern such as "0 2 * * *"');

const window = z.strictObject({
  cron: pattern,
  for: positiveDuration.prefault('4h').describe('How long new tasks may start after each opening.'),
  zone: zone.default('UTC'),
});

const filter = text
  .optional()
  .describe('A Druid SQL condition over source fields. Only rows for which it is true load.');

/** What an entry of `sources` has besides the keys of `source`. */
const ownKeys = {
  name,
  time: time.optional().describe("In place of the table's."),
  map: z
    .record(text, origin)
    .default({})
    .describe('By column: the field that holds it in this source, or the keys below.'),
  filter: filter.describe("In place of the table's."),
};
const sourceEntry = source.safeExtend(ownKeys);

const latest = z.strictObject({
  key: texts
    .refine((names) => names.length > 0, 'needs a name')
    .describe('The dimensions or source fields that name a record.'),
  by: text
    .optional()
    .describe('The dimension or source field that is greater in a newer version: a time or a whole number.'),
  deleted: text.optional().describe('A Druid SQL condition over source fields that marks a version as a deletion.'),
  maxLength: z.int().min(1).max(100_000).default(1000).describe('A row with a longer text is a bad row.'),
});

const join = z.strictObject({
  table: tableName.describe('A small Druid table. Its columns are the fields `NAME.column`.'),
  on: z
    .record(text, text)
    .refine((pairs) => Object.keys(pairs).length > 0, 'needs a pair')
    .describe('By dimension or source field: the column that must equal it.'),
});

const derivedInput = z.union([
  tableName.transform((table) => ({ table, optional: false, snapshotVersion: undefined })),
  z.strictObject({
    table: tableName,
    optional: z.boolean().default(false).describe('An hour does not wait for this table.'),
    snapshotVersion: z
      .enum(['current', 'eventTime'])
      .optional()
      .describe('Of a snapshot: joins each hour to the newest one, or to the one in force at that hour.'),
  }),
]);

const access = z.strictObject({
  tenant: text.describe('The dimension that says whose row it is.'),
  groups: text.optional().describe("The dimension that divides a tenant's rows further."),
  hide: texts.default([]).describe('Columns that no tenant sees.'),
  allGroups: z.boolean().default(false).describe("Without `groups`: each of a tenant's groups may see all its rows."),
});

const commonKeys = {
  metrics: defineColumns(metric).optional().describe('By name: `count`, or the keys below. Turns on rollup.'),
  granularity: z
    .enum(GRANULARITIES.filter((name) => name !== 'week' && name !== 'month'))
    .default('none')
    .describe('Of fresh rows.'),
  chunk: z
    .enum(['hour', 'day', 'month'])
    .optional()
    .describe('The segments of fresh rows. By default an hour, or a day with that granularity.'),
  clusterBy: texts.default([]).describe('Dimensions that rows are sorted and partitioned by.'),
  rowsPerSegment: z.int().min(1).max(100_000_000).default(3_000_000),
  badRows: z
    .strictObject({ max: z.int().min(0).describe('Bad rows per file that go to `<datasource>_rejects`.') })
    .prefault({ max: 0 }),
  compact: z
    .union([
      z.enum(['on', 'off']),
      z.boolean(),
      z.strictObject({ after: duration.describe("The grace period after a chunk's end and `lateness`. 1h if unset.") }),
    ])
    .default('on')
    .describe('`off` leaves compaction to Druid.'),
  tiers: z.array(tier).default([]),
  retention: z
    .strictObject({
      drop: positiveDuration.optional().describe('Removes chunks this long after their end.'),
      kill: duration.optional().describe('Deletes segments this long after Sluice replaced or dropped them.'),
    })
    .default({}),
  verify: z
    .strictObject({
      cron: pattern,
      zone: zone.default('UTC'),
      lookback: positiveDuration
        .prefault('2d')
        .describe('The chunks of this much time before each firing are checked.'),
    })
    .optional()
    .describe('Runs `sluice verify` on a schedule.'),
  maintenance: z
    .strictObject({ windows: z.array(window).describe('When ageing may start. Without any, always.') })
    .default({ windows: [] }),
  sla: z
    .strictObject({
      within: positiveDuration.prefault('10m').describe('From landing in S3 to queryable.'),
      every: positiveDuration.optional().describe('How often a delivery is expected.'),
    })
    .prefault({}),
  engine: z.enum(['auto', 'msq', 'native']).default('auto'),
  context: taskContext.default({}).describe("Druid context keys for this table's tasks, such as `faultTolerance`."),
  priority: z.int().min(-100).max(100).default(0).describe('Within a lane, higher goes first.'),
  maxSlots: z.int().min(1).optional().describe('Task slots that this table may use at once.'),
  clusters: texts
    .refine((names) => names.length > 0, 'needs a name')
    .default(['default'])
    .describe("Names from the config's `clusters`. `default` is its `druid`."),
  access: access.optional().describe('Lets tenants query their own rows, and clusters the table by tenant.'),
};

export const specSchema = z.strictObject({
  datasource: tableName.describe('The Druid table.'),
  source: source.optional().describe('Where the files are. A spec has this, `sources`, or `from` and `sql`.'),
  sources: z
    .array(sourceEntry)
    .min(1)
    .max(100)
    .optional()
    .describe('Several inputs, each with the keys of `source` and those below.'),
  from: z
    .array(derivedInput)
    .min(1)
    .max(20)
    .optional()
    .describe('The tables of other specs that this one is derived from.'),
  sql: text.optional().describe('A SELECT over those tables that yields `__time`.'),
  refresh: z
    .strictObject({ cron: pattern, zone: zone.default('UTC') })
    .optional()
    .describe('Computes a derived table only at these times.'),
  time: time.optional().describe('Required, except for logs, snapshots and derived tables.'),
  dimensions: defineColumns(dimension)
    .optional()
    .describe('By name: a type, or the keys below. Required, except for derived tables.'),
  filter,
  joins: z.record(name, join).default({}).describe('Enriches rows as they load.'),
  latest: latest.optional().describe('Keeps only the newest version of each record.'),
  stream: z
    .strictObject({ replaceAfter: duration.describe("Measured from a chunk's end. The SLA starts then.") })
    .optional()
    .describe('Another writer may append. Each chunk is replaced by the rows of its files once it is old enough.'),
  ...commonKeys,
});

export type SpecDocument = z.output<typeof specSchema>;
export type Source = z.output<typeof source>;
export type SourceEntry = z.output<typeof sourceEntry>;
export type DerivedInput = Exclude<z.output<typeof derivedInput>, { snapshotVersion: undefined }>;

/** How values are read, and how long changes are waited for. A table without files has the defaults. */
const readSettings = z.object(source.shape).omit({ path: true });
export type ReadSettings = z.output<typeof readSettings>;
export const DEFAULT_READ_SETTINGS = readSettings.parse({ format: 'json', startAt: '1970-01-01' });
export type S3Access = z.output<typeof s3Access>;
