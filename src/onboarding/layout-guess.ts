import { InputError } from '../model/errors.ts';
import { getDirectory, type S3Object } from '../model/file.ts';
import { formatCount, groupBy, unique, type NonEmpty } from '../model/util.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import { getNonDataReason } from '../sources/listing.ts';
import { findSignalDirectory } from '../sources/readiness.ts';
import { createTableFormatFinder, createTableFormatHold, matchTableFormat } from '../sources/table-format.ts';
import { findTemplateProblem, PathTemplate } from '../spec/template.ts';

const MAX_KEYS = 20_000;
/** Of the data files, a dated path must fit this share. */
const MIN_COVERAGE = 0.8;

/** What a producer writes beside its data, such as Redshift's manifest, Firehose's errors and CloudTrail's digests. */
const COMPANION =
  /(manifest|\.metadata|\.crc|README\S*|ELBAccessLogTestFile)$|(?<=^|\/)([\w-]+-failed|CloudTrail-(Digest|Insight))\//;
/** The time in it is when the query ran, whatever the times of its rows. */
const ATHENA_QUERY_ID = /(^|\/)\d{8}_\d{6}_\d{5}_[a-z0-9]{5}_[^/]*$/;

const YEAR = String.raw`(?<yyyy>(?:19|20)\d\d)`;
/** Between two units: nothing, a mark, or a directory such as `/month=`. */
const GAP = String.raw`(?:[-_./]|/[A-Za-z_]+=)?`;
const HOUR_GAP = String.raw`(?:--|[-_./T ]|(?:/[A-Za-z_]\w*=[^/]+)*?/(?:hour|hr|hh|h)=)?`;
/** A single digit only in a directory such as `month=1`. */
const toUnit = (name: string, twoDigits: string): string => String.raw`(?<${name}>${twoDigits}|(?<==)\d(?=/))`;
const MONTH = toUnit('MM', '0[1-9]|1[0-2]');
const DAY = toUnit('dd', String.raw`0[1-9]|[12]\d|3[01]`);
const HOUR = toUnit('HH', String.raw`[01]\d|2[0-3]`);
const MINUTE = String.raw`(?:(?:/|/[A-Za-z_]+=|[-_:])?(?<mm>[0-5]\d)(?=/))?`;
const CLOCK = String.raw`(?:${HOUR_GAP}${HOUR}(?=\D|$|\d\d(?!\d)|\d{4}(?!\d))${MINUTE}|(?!\d))`;
/** In order of preference. Of day-first and month-first, the rows' times decide. */
const TIME_PATTERNS = [
  `${YEAR}${GAP}${MONTH}${GAP}${DAY}${CLOCK}`,
  `${DAY}[-_./]${MONTH}[-_./]${YEAR}${CLOCK}`,
  `${MONTH}[-_./]${DAY}[-_./]${YEAR}${CLOCK}`,
  String.raw`(?<epoch>[12]\d{9}(?:\d{3})?)(?!\d)`,
  String.raw`${YEAR}${GAP}${MONTH}(?!\d)`,
  String.raw`(?<=^|[/=])${YEAR}(?=/)`,
].map((pattern) => new RegExp(String.raw`(?<!\d)${pattern}`, 'di'));
const HIVE_DIRECTORY = /^([A-Za-z]\w*)=[^{}]+$/;

export interface LayoutGuess {
  path: string;
  template: PathTemplate;
  marker?: string;
  /** The data files that fit the path, oldest first. */
  files: S3Object[];
  /** Globs for the files that fit the path, and are no data. */
  exclude: string[];
  /** Captures of directories such as `kind=a`, which are columns. */
  captures: string[];
  notes: string[];
}

/** `text` up to its time, with tokens for that. A time in a file's name ends the template. */
function replaceTime(text: string, pattern: RegExp): string | undefined {
  const match = pattern.exec(text);
  if (!match) return undefined;
  const spans = Object.entries(match.indices?.groups ?? {}).flatMap(([token, span]) => (span ? { token, span } : []));
  const end = match.index + match[0].length;
  return spans
    .sort((a, b) => b.span[0] - a.span[0])
    .reduce(
      (result, { token, span }) => `${result.slice(0, span[0])}{${token}}${result.slice(span[1])}`,
      text.endsWith('/') ? text : text.slice(0, end),
    );
}

/** Below the time, only directories such as `kind=a` stay in the template. */
function trimTemplate(template: string): string {
  const segments = template.split('/');
  const last = segments.findLastIndex((segment) => segment.includes('{'));
  if (last === segments.length - 1) return template;
  const hiveCount = segments.slice(last + 1).findIndex((segment) => !HIVE_DIRECTORY.test(segment));
  return `${segments.slice(0, last + 1 + hiveCount).join('/')}/`;
}

/** The template that one key or prefix suggests. */
export function inferTemplate(key: string): string | undefined {
  const templates = [getDirectory(key), key].flatMap((text) =>
    TIME_PATTERNS.flatMap((pattern) => replaceTime(text, pattern) ?? []),
  );
  return templates[0]?.replace(/(.*\}[^/]*\/).*/, '$1');
}

/** One template for all of `templates`, which have the same depth. A directory that varies becomes a capture. */
function mergeTemplates(templates: NonEmpty<string>, fixedDepth: number): string | undefined {
  const rows = unique(templates).map((template) => template.split('/'));
  const merged = (rows[0] ?? []).map((segment, index) => {
    const variants = unique(rows.map((row) => row[index] ?? ''));
    const name = HIVE_DIRECTORY.exec(segment)?.[1];
    if (name && index >= fixedDepth && variants.every((variant) => variant.startsWith(`${name}=`)))
      return `${name}={${name}}`;
    if (variants.length === 1) return segment;
    return variants.some((variant) => variant.includes('{')) ? undefined : `{directory${index}}`;
  });
  return merged.includes(undefined) ? undefined : merged.join('/');
}

/** Spark writes `month=1`. Until a key shows a leading zero, the token is one that takes both forms. */
function unpadTokens(pattern: string, files: S3Object[]): string {
  return pattern.replace(/(\w+)=\{(MM|dd|HH)\}\//g, (whole, name: string, token: string) =>
    files.some(({ key }) => new RegExp(`${name}=0\\d/`).test(key)) ? whole : `${name}={${token[0]}}/`,
  );
}

function findDatedPattern(
  files: S3Object[],
  getText: (key: string) => string,
  regex: RegExp,
  fixedDepth: number,
): string | undefined {
  const templates = files.flatMap(({ key }) => replaceTime(getText(key), regex) ?? []).map(trimTemplate);
  const getShape = (template: string): unknown =>
    template.split('/').map((segment) => (segment.includes('{') ? segment : ''));
  const [commonest] = groupBy(templates, getShape).sort((a, b) => b.length - a.length);
  const pattern =
    commonest && commonest.length >= MIN_COVERAGE * files.length ? mergeTemplates(commonest, fixedDepth) : undefined;
  return pattern && unpadTokens(pattern, files);
}

function findUndatedPattern(prefix: string, files: NonEmpty<S3Object>): string {
  if (!prefix.endsWith('/') && prefix) return prefix;
  const names = files.map(({ key }) =>
    key
      .slice(prefix.length)
      .split('/')
      .slice(0, -1)
      .map((segment) => HIVE_DIRECTORY.exec(segment)?.[1]),
  );
  const [first = []] = names;
  const sharedCount = [...first, undefined].findIndex(
    (name, index) => !name || names.some((others) => others[index] !== name),
  );
  // A capture with the name of a time token would be taken for one.
  const captured = first
    .slice(0, sharedCount)
    .map((name = '') => `${name}={${/^(yyyy|MM|dd|HH|[MdH]|epoch)$/i.test(name) ? `${name}_` : name}}/`);
  return prefix + captured.join('');
}

/** Without a data file as `sample`, the listing may be nothing but a table's metadata. */
async function rejectTableFormat(
  store: ObjectStore,
  bucket: string,
  prefix: string,
  objects: S3Object[],
  sample = objects[0],
): Promise<void> {
  if (!sample) return;
  const neighbours = objects.filter(({ key }) => key.startsWith(getDirectory(sample.key))).map(({ key }) => key);
  const format = matchTableFormat(neighbours) ?? (await createTableFormatFinder(store, bucket, prefix)(sample.key));
  if (!format) return;
  const { code, message } = createTableFormatHold(format);
  throw new InputError(`${code}: ${message} Run init on plain files, such as an export of that table.`);
}

async function listObjects(store: ObjectStore, bucket: string, prefix: string): Promise<S3Object[]> {
  const objects: S3Object[] = [];
  for await (const page of store.list({ bucket, prefix })) if (objects.push(...page.objects) >= MAX_KEYS) break;
  return objects;
}

/** The paths that fit the keys under `address`, the likeliest first. The last has no time, unless `address` is a path itself. */
export async function guessLayouts(store: ObjectStore, address: string): Promise<NonEmpty<LayoutGuess>> {
  const [, bucket, given = ''] = /^s3a?:\/\/([^/]+)\/?(.*)$/s.exec(address) ?? [];
  if (!bucket) throw new InputError('Give a prefix such as s3://bucket/events/');
  const isTemplate = given.includes('{');
  const problem = isTemplate && findTemplateProblem(address);
  if (problem) throw new InputError(`${address} ${problem}`);
  let prefix = given.split('{')[0] ?? '';
  const isDirectory =
    !isTemplate && /[^/]$/.test(prefix) && (await listObjects(store, bucket, `${prefix}/`)).length > 0;
  if (isDirectory) prefix += '/';
  const objects = await listObjects(store, bucket, prefix);
  const [first, ...others] = objects.filter(
    (object) => !getNonDataReason(object, object.key.slice(getDirectory(prefix).length)),
  );
  await rejectTableFormat(store, bucket, prefix, objects, others.at(-1) ?? first);
  if (!first) throw new InputError(`${address} holds no data files.`);
  const data: NonEmpty<S3Object> = [first, ...others];

  const fixedDepth = prefix.split('/').length - 1;
  const findCompanionGlob = ({ key }: S3Object): string | undefined =>
    COMPANION.exec(key.slice(getDirectory(prefix).length))?.[0].replace(/^.*$/, (name) =>
      name.endsWith('/') ? `**/${name}**` : `*${name}`,
    );
  const rowFiles = data.filter((file) => !findCompanionGlob(file));
  const dated = [getDirectory, (key: string) => key.replace(ATHENA_QUERY_ID, '$1')].flatMap((getText) =>
    TIME_PATTERNS.flatMap((regex) => findDatedPattern(rowFiles, getText, regex, fixedDepth) ?? []),
  );
  // One file is meant as that file, whatever its name says.
  const patterns = isTemplate
    ? [given]
    : [...(first.key === prefix ? [] : unique(dated)), findUndatedPattern(prefix, data)];
  const paths = patterns
    .map((pattern) => `s3://${bucket}/${pattern}`)
    .filter((path, index) => index === patterns.length - 1 || !findTemplateProblem(path));
  return paths.map((path) => describeLayout(path, objects, data, findCompanionGlob)) as NonEmpty<LayoutGuess>;
}

function describeLayout(
  path: string,
  objects: S3Object[],
  data: S3Object[],
  findCompanionGlob: (file: S3Object) => string | undefined,
): LayoutGuess {
  const template = new PathTemplate(path, 'UTC');
  const getStart = ({ key }: S3Object): number => template.parsePartition(key)?.start ?? 0;
  const {
    files = [],
    strays = [],
    companions = [],
  } = Object.groupBy(data, (file) =>
    !template.match(file.key) ? 'strays' : findCompanionGlob(file) ? 'companions' : 'files',
  );
  files.sort((a, b) => getStart(a) - getStart(b) || a.modifiedAt - b.modifiedAt);

  const markers = objects.filter(({ key }) => key.endsWith('/_SUCCESS') && template.parsePartition(key));
  const markedAt = new Map(markers.map(({ key, modifiedAt }) => [getDirectory(key), modifiedAt]));
  const isMarked = ({ key, modifiedAt }: S3Object): boolean =>
    (markedAt.get(
      findSignalDirectory(
        key,
        (directory) => markedAt.has(directory) && directory.startsWith(template.getPartitionPrefix(key)),
      ) ?? '',
    ) ?? -Infinity) >= modifiedAt;
  const newestDirectory = getDirectory(files.at(-1)?.key ?? '');
  const isBeingWritten = ({ key }: S3Object): boolean =>
    key.startsWith(newestDirectory) && !markedAt.has(newestDirectory);
  return {
    path,
    template,
    // The newest directory may still be being written.
    marker:
      files.some(isMarked) && files.every((file) => isMarked(file) || isBeingWritten(file)) ? '_SUCCESS' : undefined,
    files,
    exclude: unique(companions.flatMap((file) => findCompanionGlob(file) ?? [])),
    captures: template.captures.filter(
      (name) => path.includes(`${name}={${name}}`) && name !== 'mm' && name !== 'epoch',
    ),
    notes: [
      ...(strays[0] ? [`The path leaves out ${formatCount(strays.length, 'file')}, such as ${strays[0].key}.`] : []),
      ...(objects.length >= MAX_KEYS ? [`Only the first ${MAX_KEYS} keys were looked at.`] : []),
    ],
  };
}
