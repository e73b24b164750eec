// The parts of a conversion that native specs and MSQ statements share.
import { z } from 'zod';
import { InputError } from '../model/errors.ts';
import { getDirectory } from '../model/file.ts';
import { formatPath, isPath } from '../model/json-path.ts';
import { getBucket, formatTime, PERIODS } from '../model/time.ts';
import type { ColumnType } from '../spec/spec.ts';
import { PathTemplate } from '../spec/template.ts';
import { toDimensionEntry } from './dimension-guess.ts';
import type { BucketDraft } from './init.ts';
import { inferTemplate } from './layout-guess.ts';

export const inputSource = z.looseObject({
  type: z.string(),
  uris: z.array(z.string()).nullish(),
  prefixes: z.array(z.string()).nullish(),
  objects: z.array(z.object({ bucket: z.string(), path: z.string() })).nullish(),
  objectGlob: z.string().nullish(),
  delegates: z.array(z.object({ type: z.string() })).nullish(),
  properties: z
    .looseObject({ assumeRoleArn: z.string().nullish(), assumeRoleExternalId: z.string().nullish() })
    .nullish(),
  endpointConfig: z.object({ url: z.string().nullish(), signingRegion: z.string().nullish() }).nullish(),
});

const flattenField = z.object({
  type: z.string().default('root'),
  name: z.string(),
  expr: z.string().nullish(),
  nodes: z.array(z.string()).nullish(),
});
type FlattenField = z.infer<typeof flattenField>;

export const inputFormat = z.looseObject({
  type: z.string(),
  columns: z.array(z.string()).nullish(),
  findColumnsFromHeader: z.boolean().nullish(),
  skipHeaderRows: z.number().nullish(),
  delimiter: z.string().nullish(),
  flattenSpec: z.object({ fields: z.array(flattenField).nullish() }).nullish(),
});

/** Where the files are now, and what a sample of them shows. */
export interface Destination {
  path?: string;
  sampled?: BucketDraft;
}

export interface ConvertedInput {
  source: Record<string, unknown>;
  /** The source field for a name that the old spec used. */
  fieldOf: (name: string) => string;
}

const FORMATS: Record<string, string> = {
  json: 'json',
  csv: 'csv',
  tsv: 'tsv',
  parquet: 'parquet',
  avro_ocf: 'avro',
  orc: 'orc',
};

export function convertInput(
  from: z.infer<typeof inputSource>,
  format: z.infer<typeof inputFormat>,
  { path: givenPath, sampled }: Destination,
  lost: string[],
): ConvertedInput {
  if (!FORMATS[format.type])
    throw new InputError(`Its input format is ${format.type}. Sluice reads ${Object.keys(FORMATS).join(', ')}.`);
  const types = [from, ...(from.delegates ?? [])].map(({ type }) => type);
  if (types.every((type) => type === 'druid' || type === 'combining'))
    throw new InputError('It rewrites a Druid table, which in Sluice is the job of tiers or of a derived table.');
  if (types.includes('druid'))
    lost.push('The existing table as an input: Sluice keeps its rows, and adds those of new files.');
  if (from.type !== 's3' && givenPath === undefined)
    throw new InputError(
      `Its input source is ${from.type}, and Sluice loads from S3. Copy the files there, and add --path s3://bucket/prefix/`,
    );
  const path = givenPath ?? inferPath(from);
  const template = new PathTemplate(path, 'UTC');
  const firstStart =
    template.unit &&
    (template.parsePartition(listAddresses(from)[0]?.replace(/^s3:\/\/[^/]+\//, '') ?? '')?.start ?? Date.now());
  const { assumeRoleArn: roleArn, assumeRoleExternalId: externalId, ...credentials } = from.properties ?? {};
  const { url, signingRegion: region } = from.endpointConfig ?? {};
  const endpoint = url && !url.includes('amazonaws.com') ? url.replace(/^(?!https?:)/, 'https://') : undefined;
  if (Object.keys(credentials).length > 0)
    lost.push('The credentials in inputSource.properties: give Druid a role, or set source.s3.roleArn.');
  for (const name of ['proxyConfig', 'systemFields'].filter((option) => from[option]))
    lost.push(`inputSource.${name}.`);
  const s3 =
    givenPath === undefined && (roleArn ?? endpoint ?? region) ? { region, endpoint, roleArn, externalId } : undefined;
  if (format.listDelimiter)
    lost.push('inputFormat.listDelimiter: give each such column type: strings and a separator.');
  const fields = new Map((format.flattenSpec?.fields ?? []).map((field) => [field.name, field]));
  const toSourceField = ({ type, name, expr, nodes }: FlattenField): string | undefined => {
    if (type === 'root') return expr ?? name;
    if (type === 'tree') return nodes ? formatPath(nodes) : undefined;
    if (type === 'path') return expr ?? undefined;
    // Without filters and pipes, jq and JSONPath differ only in their start.
    return /^(\.\w+|\[\d*\])+$/.test(expr ?? '') ? `$${expr?.replaceAll('[]', '[*]')}` : undefined;
  };
  for (const field of fields.values())
    if (!toSourceField(field)) lost.push(`The ${field.type} field ${field.name}: write it as a JSONPath in from.`);
  const headerless = format.columns?.length && !format.findColumnsFromHeader && !format.skipHeaderRows;
  const { columns: sampledColumns, ...found } = sampled?.spec.source ?? { columns: undefined };
  return {
    source: {
      path,
      format: FORMATS[format.type],
      startAt: formatTime(getBucket(firstStart ?? 0, 'day').start),
      s3,
      include: from.objectGlob ? [from.objectGlob.replace(/^.*\//, '').replace(/\*+/g, '*')] : undefined,
      ...found,
      columns: headerless ? format.columns : sampledColumns,
      ...(format.delimiter && { delimiter: format.delimiter }),
    },
    fieldOf(name) {
      const field = fields.get(name);
      return (field && toSourceField(field)) ?? name;
    },
  };
}

function listAddresses({ prefixes, uris, objects }: z.infer<typeof inputSource>): string[] {
  return [
    ...(prefixes ?? []).map((prefix) => prefix.replace(/\/?$/, '/')),
    ...(uris ?? []),
    ...(objects ?? []).map(({ bucket, path }) => `s3://${bucket}/${path}`),
  ];
}

function inferPath(from: z.infer<typeof inputSource>): string {
  const [, bucket, key = ''] = /^s3:\/\/([^/]+)\/?(.*)$/s.exec(listAddresses(from)[0] ?? '') ?? [];
  if (!bucket) throw new InputError('Its input source names no S3 address.');
  return `s3://${bucket}/${inferTemplate(key) ?? getDirectory(key).replace(/[{}*]/g, '')}`;
}

/** A granularity of fresh rows, from Druid's name or period for it. */
export function convertGranularity(given: string, lost: string[]): string | undefined {
  const name = Object.entries(PERIODS).find((entry) =>
    entry.some((text) => text.toLowerCase() === given.toLowerCase()),
  )?.[0];
  if (!name || name === 'week' || name === 'month')
    lost.push(`The granularity ${given}: fresh rows go up to day. Tiers do the rest.`);
  else if (name !== 'none') return name;
  return undefined;
}

/** The keys for Druid's segment granularity. `startAt` must lie on the start of a chunk. */
export function convertChunk(
  given: string,
  source: Record<string, unknown>,
  lost: string[],
): { chunk?: string; source: object } {
  const name = given.replace(/['"]/g, '');
  if (/^(second|.*minute|hour|PT\w+)$/i.test(name)) return { source };
  const chunk = /^(.*_hour|day|week|P1[DW])$/i.test(name) ? 'day' : 'month';
  if (!/^(day|month|P1[DM])$/i.test(name)) lost.push(`Segments by ${name}: chunks are ${chunk}s.`);
  return {
    chunk,
    source: { ...source, startAt: formatTime(getBucket(Date.parse(String(source.startAt)), chunk).start) },
  };
}

/** Druid reads a missing field as null and a list as a multi-value string, which a spec must say. */
export function buildDimensionEntry(name: string, type: ColumnType, from: string, { sampled }: Destination): unknown {
  const seen = sampled?.dimensions.find((dimension) => dimension.from === from);
  const isTime = sampled?.spec.time.column === from;
  const optional = seen ? seen.optional : sampled !== undefined && !isTime && !isPath(from);
  return toDimensionEntry({
    name,
    type: type === 'string' && seen?.type === 'strings' ? 'strings' : type,
    from,
    optional,
  });
}

/** For Druid's `auto`, which is ISO or milliseconds. */
export function convertAutoFormat({ sampled }: Destination, lost: string[]): string {
  if (typeof sampled?.spec.time.format === 'string') return sampled.spec.time.format;
  lost.push(
    'The time format auto, since no file could be sampled: time.format is iso. Use millis if the times are numbers.',
  );
  return 'iso';
}

export const CONVERTED_COMMENTS = { 'source.startAt': 'Set this to the first hour that the old job will not load.' };
