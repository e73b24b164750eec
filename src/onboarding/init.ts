import { createByteSource, FileProblem } from '../inspect/source.ts';
import { InputError } from '../model/errors.ts';
import { getDirectory, type S3Object } from '../model/file.ts';
import { DAY, formatTime, getBucket, HOUR } from '../model/time.ts';
import { getMin, groupBy, sum, truncate, unique, type NonEmpty } from '../model/util.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import { LOAD_TIME, PARTITION_HOUR } from '../spec/fields.ts';
import { guessDimensions, toDimensionEntry, type GuessedDimension } from './dimension-guess.ts';
import { guessLayouts, type LayoutGuess } from './layout-guess.ts';
import { sampleFile } from './samples/sample-file.ts';
import type { Sample } from './samples/sample.ts';
import { tableName, type Draft } from './spec-text.ts';
import { guessTime, type TimeGuess } from './time-guess.ts';

const MAX_SAMPLES = 24;
/** Below this, hourly segments would be far smaller than Druid likes. */
const SMALL_DAY_BYTES = 200e6;
const SMALL_TABLE_BYTES = 64e6;

const COMMENTS = {
  'source.path': 'Any {name} besides the time is a field. If the folders are not in UTC, add zone.',
  'source.startAt': 'Nothing earlier is loaded.',
  'source.ready': 'When the files of a folder count as complete.',
  'source.lateness': "How much older than their folder's time rows usually are.",
  time: 'If these times are not in UTC and do not say so, add zone.',
  chunk: 'The table is small. Remove this for hourly segments.',
  dimensions:
    'Rows are stored as they are. To roll them up, move numbers to metrics:\n  metrics: { events: count, total: { sum: a_field } }\n  granularity: minute',
};

export interface InitOptions {
  /** Of delimited text. By default the rows must show it. */
  hasHeader?: boolean;
  /** The column that an earlier ingestion spec names. */
  timeField?: string;
}

export interface BucketDraft extends Draft {
  spec: Draft['spec'] & { source: Record<string, unknown> & { startAt: string }; time: Record<string, unknown> };
  dimensions: GuessedDimension[];
}

type FileSample = Sample & { file: S3Object };

/** Writes a spec from what lies under a prefix, reading only listings and the start or footer of some files. */
export async function draftFromBucket(
  store: ObjectStore,
  address: string,
  options: InitOptions = {},
): Promise<BucketDraft> {
  const layouts = await guessLayouts(store, address);
  const [{ template, files }] = layouts;
  const notes: string[] = [];
  const selected = selectEvenly(files);
  const [samples, ...strays] = await sampleFiles(store, template.bucket, selected, options.hasHeader, notes);
  if (!samples)
    throw new InputError(`No file under ${address} has rows that Sluice can read. ${notes.join(' ')}`.trim());

  const { layout, time } = chooseLayout(layouts, samples, options.timeField ?? samples[0].timeField);
  const choices = samples.flatMap((sample) => sample.choices ?? []).slice(0, 1);
  const fallback = layout.template.unit ? PARTITION_HOUR : LOAD_TIME;
  if (!time)
    notes.push(
      `No column has each row's time, so rows take ${fallback === LOAD_TIME ? 'the time of their load' : "their folder's time"}.`,
    );
  if (time && !time.span && !samples[0].columns.find(({ field }) => field === time.fields[0])?.isInstant)
    notes.push(`${time.fields[0]} is taken for the time because of its name. Check time.format in the preview.`);
  if (time?.rivalFormat)
    choices.push(`The times could be ${time.format} or ${time.rivalFormat}. Set time.format to the right one.`);

  const chunk = chooseChunk(layout, time);
  const lateHours = Math.ceil((time?.latenessMs ?? 0) / HOUR);
  const firstStart = layout.template.unit
    ? (layout.template.parsePartition(layout.files[0]?.key ?? '')?.start ?? 0)
    : 0;
  // Without a time in the path, a row that was not sampled may be of any age.
  const earliest = getMin([
    firstStart - lateHours * HOUR,
    (time?.span?.start ?? 0) < 0 ? Date.UTC(1800, 0) : Infinity,
    time?.span?.start ?? Infinity,
  ]);
  const exclude = [...listOtherFormats(samples, strays.flat()), ...layout.exclude];
  const { format, ...dialect } = mergeSettings(samples);
  const source = {
    path: layout.path,
    format,
    startAt: formatTime(getBucket(earliest, chunk ?? 'day').start),
    ready: layout.marker ? { marker: layout.marker } : { quiet: '5s' },
    lateness: lateHours > 0 ? `${lateHours}h` : undefined,
    exclude: exclude.length > 0 ? exclude : undefined,
    ...dialect,
  };
  const dimensions = guessDimensions(samples, time?.fields ?? [], layout.captures, notes);
  const spec = {
    datasource: guessTableName(layout),
    source,
    // An empty format is not valid, so a day cannot pass for a month by an oversight.
    time: time
      ? { ...(time.sql ? { sql: time.sql } : { column: time.fields[0] }), format: time.rivalFormat ? '' : time.format }
      : { column: fallback },
    chunk,
    dimensions:
      dimensions.length > 0
        ? Object.fromEntries(dimensions.map((one) => [one.name, toDimensionEntry(one)]))
        : { row_count: { type: 'long', value: 1 } },
  };
  const allNotes = unique([...layout.notes, ...samples.flatMap((sample) => sample.notes ?? []), ...notes]);
  return {
    spec,
    dimensions,
    comments: COMMENTS,
    notes: allNotes,
    choices,
    sampledFiles: samples.map(({ file }) => file),
  };
}

/** The newest files, whose kinds may differ, and others from across history. */
function selectEvenly(files: S3Object[]): S3Object[] {
  const step = Math.ceil(files.length / (MAX_SAMPLES / 2));
  return unique([...files.slice(-MAX_SAMPLES / 2).reverse(), ...files.filter((_, index) => index % step === 0)]);
}

/** By format, the commonest first. */
async function sampleFiles(
  store: ObjectStore,
  bucket: string,
  files: S3Object[],
  hasHeader: boolean | undefined,
  notes: string[],
): Promise<NonEmpty<FileSample>[]> {
  const sampleOne = async (file: S3Object): Promise<FileSample[]> => {
    try {
      return [{ ...(await sampleFile(createByteSource(store, bucket, file), hasHeader)), file }];
    } catch (error) {
      if (!(error instanceof FileProblem)) throw error;
      notes.push(`${file.key} ${error.message}`);
      return [];
    }
  };
  const samples = (await Promise.all(files.map(sampleOne))).flat().filter(({ columns }) => columns.length > 0);
  const groups = groupBy(samples, ({ source }) => source.format).sort((a, b) => b.length - a.length);
  const [commonest] = groups;
  if (!commonest || hasHeader !== undefined) return groups;

  const { clear = [], unclear = [] } = Object.groupBy(commonest, ({ unclearHeader }) =>
    unclearHeader === undefined ? 'clear' : 'unclear',
  );
  const verdicts = unique(clear.map(({ source }) => source.columns === undefined));
  if (unclear.length === 0 && verdicts.length === 1) return groups;
  // Different files that start with the same line have a header.
  const isRepeated =
    unique(unclear.map(({ file }) => file.etag)).length > 1 &&
    unique(unclear.map((one) => one.unclearHeader)).length === 1;
  const verdict = verdicts.length === 1 ? verdicts[0] : (verdicts.length === 0 && isRepeated) || undefined;
  if (verdict !== undefined) return sampleFiles(store, bucket, files, verdict, []);
  const [{ file, unclearHeader = '' } = commonest[0]] = unclear;
  throw new InputError(
    `Only you can tell whether the first line of ${file.key} names the columns or is a row${unclearHeader && `: ${truncate(unclearHeader, 200)}`}\nRun this again with --header or --no-header.`,
  );
}

/** A key that any of the files needs. */
function mergeSettings(samples: NonEmpty<FileSample>): Sample['source'] {
  const entries = samples
    .toReversed()
    .flatMap(({ source }) => Object.entries(source).filter(([, value]) => value !== undefined));
  return Object.fromEntries(entries) as Sample['source'];
}

/** The first layout whose folders agree with the rows' times. Where the rows have an unrelated time, the path gives none. */
function chooseLayout(
  layouts: NonEmpty<LayoutGuess>,
  samples: FileSample[],
  timeField?: string,
): { layout: LayoutGuess; time?: TimeGuess } {
  const guesses = layouts.map((layout) => {
    const { template } = layout;
    const fitting = samples.filter(({ file }) => template.match(file.key));
    const timed = fitting.map(({ file, columns }) => ({
      columns,
      partition: template.unit && template.parsePartition(file.key),
    }));
    return { layout, time: guessTime(timed, timeField) };
  });
  const isConvincing = ({ layout, time }: (typeof guesses)[number]): boolean =>
    time !== undefined && (layout.template.unit !== undefined || time.hasTimeName || layouts.length === 1);
  return guesses.find(isConvincing) ?? { layout: layouts[0] };
}

function chooseChunk({ template, files }: LayoutGuess, time?: TimeGuess): 'day' | 'month' | undefined {
  if (template.unit === 'hour') return undefined;
  const bytes = sum(files.map(({ size }) => size));
  const spanMs = time?.span ? time.span.end - time.span.start : 0;
  if (template.unit !== 'day' && bytes < SMALL_TABLE_BYTES && spanMs > 92 * DAY) return 'month';
  const dayCount =
    template.unit === 'day' ? unique(files.map(({ key }) => template.parsePartition(key)?.start)).length : spanMs / DAY;
  return bytes / Math.max(1, dayCount) < SMALL_DAY_BYTES ? 'day' : undefined;
}

function listOtherFormats(samples: FileSample[], strays: FileSample[]): string[] {
  const listExtensions = (some: FileSample[]): string[] =>
    unique(some.flatMap(({ file }) => /\.[^/.]+$/.exec(file.key)?.[0] ?? []));
  const extensions = listExtensions(strays).filter((extension) => !listExtensions(samples).includes(extension));
  return extensions.map((extension) => `*${extension}`);
}

function guessTableName({ template, files }: LayoutGuess): string {
  const isOneFile = files[0]?.key === template.root;
  const names = getDirectory(template.root)
    .split('/')
    .filter((name) => name && !name.includes('='));
  return tableName(isOneFile ? template.root.replace(/^.*\/|\..*$/g, '') : (names.at(-1) ?? template.bucket));
}
