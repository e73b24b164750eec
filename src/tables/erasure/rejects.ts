// Finds the rejects that an erasure removes. They are stored as text, which is parsed again here.
import { CsvDialect } from '../../inspect/csv-dialect.ts';
import { inspectDelimited } from '../../inspect/delimited.ts';
import { createByteSource, FileProblem } from '../../inspect/source.ts';
import { requireLines, TextFile } from '../../inspect/text.ts';
import { buildTokenPattern, type Condition } from '../../model/erasure.ts';
import { ALL_TIME, type Interval } from '../../model/interval.ts';
import { getRejectsTable } from '../../model/run.ts';
import { DAY, getBucket } from '../../model/time.ts';
import { escapeRegex, groupBy, splitIntoBatches } from '../../model/util.ts';
import type { Context } from '../../runs/context.ts';
import { isComputedDimension } from '../../spec/erasure-plan.ts';
import { FieldMatcher } from '../../scan/field-matcher.ts';
import { isRecord, type Value } from '../../scan/values.ts';
import { listFieldNames, type SourceSpec } from '../../spec/spec.ts';

export interface MatchingReject {
  day: Interval;
  file: string;
  content: string;
  rowCount: number;
  /** Its field could not be read, and its text contains the values. */
  isUnparsable: boolean;
}

/** The text of each field that a reject has. Undefined if it cannot be parsed. */
type RejectParser = (content: string) => ((name: string) => Value) | undefined;

export async function findMatchingRejects(
  ctx: Pick<Context, 'druid' | 'store' | 'spec'>,
  condition: Condition,
): Promise<MatchingReject[]> {
  const { druid, spec } = ctx;
  // No format escapes these characters.
  const texts = (condition[0]?.values ?? []).map((text) =>
    (text.match(/[A-Za-z\d]+/g) ?? ['']).reduce((a, b) => (b.length > a.length ? b : a)),
  );
  const groups = await druid.runAggregation({
    datasource: getRejectsTable(spec.datasource),
    intervals: [ALL_TIME],
    filter: { columns: ['content', 'file'], texts },
    virtualColumns: [{ name: '__day', expression: `"__time" / ${DAY}`, outputType: 'LONG' }],
    dimensions: ['__day', 'file', 'etag', 'content'],
    aggregators: [{ type: 'count', name: 'row_count' }],
  });
  const terms = condition.map(({ column, values }) => ({
    column,
    values: new Set(values),
    // An expression often only changes the letter case of its field.
    pattern: new RegExp(buildTokenPattern(values), isComputedDimension(spec, column) ? 'i' : ''),
  }));
  const found: MatchingReject[] = [];
  for (const rejects of groupBy(groups, ({ file, etag }) => [file, etag])) {
    const file = String(rejects[0].file);
    const key = file.replace(/^s3:\/\/[^/]+\//, '');
    const source = spec.sources.find(({ template }) => template.match(key)) ?? spec.sources[0];
    if (!source) continue;
    const parseReject = await createParser(ctx, source, key, String(rejects[0].etag));
    const captures = new Map(Object.entries(source.template.match(key)?.captures ?? {}));
    for (const { __day: day, content: stored, row_count: rowCount } of rejects) {
      const content = typeof stored === 'string' ? stored : '';
      const readField = parseReject(content);
      const results = terms.map(({ column, values, pattern }) => {
        const dimension = source.dimensions.find(({ name }) => name === column);
        const names = dimension && !dimension.sql ? listFieldNames(dimension) : [];
        const isReadable = names.length > 0 && (readField !== undefined || names.every((name) => captures.has(name)));
        if (!isReadable) return pattern.test(content) ? 'contains' : 'differs';
        const given = names
          .map((name) => captures.get(name) ?? readField?.(name))
          .find((one) => one !== undefined && one !== null);
        // A list or an object in the field is what made it a reject.
        if (typeof given === 'object') return pattern.test(JSON.stringify(given)) ? 'contains' : 'differs';
        const text = dimension?.type === 'string' ? String(given) : normalizeWholeNumber(String(given));
        return given !== undefined && values.has(text) ? 'equals' : 'differs';
      });
      if (results.includes('differs')) continue;
      const isUnparsable = results.includes('contains');
      found.push({ day: getBucket(Number(day) * DAY, 'day'), file, content, rowCount: Number(rowCount), isUnparsable });
    }
  }
  return found;
}

function normalizeWholeNumber(text: string): string {
  const digits = /^\s*([+-]?\d+)(?:\.0*)?\s*$/.exec(text)?.[1];
  return digits
    ? `${BigInt(digits)}`
    : /^(true|t|yes|y)$/i.test(text)
      ? '1'
      : /^(false|f|no|n)$/i.test(text)
        ? '0'
        : text;
}

async function createParser(
  { store }: Pick<Context, 'store'>,
  source: SourceSpec,
  key: string,
  etag: string,
): Promise<RejectParser> {
  const { readPlan, template } = source;
  const names = readPlan.fields.map(({ name }) => name);
  if (readPlan.format === 'logs') return () => undefined;
  if (readPlan.format !== 'csv' && readPlan.format !== 'tsv')
    return (content) => parseJsonReject(source, content) ?? parseFieldList(names, content);

  // Only the file's header says which cell is which field.
  const sourceStore = store.withAccess(source.source.s3);
  const object = await sourceStore.head(template.bucket, key);
  if (object?.etag !== etag) return () => undefined;
  try {
    const head = await new TextFile(
      createByteSource(sourceStore, template.bucket, object),
      readPlan.encoding,
    ).readHead();
    const { fields, delimited } = inspectDelimited(requireLines(head), readPlan);
    const dialect = new CsvDialect({ ...readPlan, ...delimited });
    return (content) => {
      const [cells] = dialect.isWellFormed(content) ? dialect.parseRecords([content]) : [];
      return cells?.length === delimited.columns ? (name) => cells[fields[name]?.index ?? -1] : undefined;
    };
  } catch (error) {
    if (error instanceof FileProblem) return () => undefined;
    throw error;
  }
}

function parseJsonReject({ readPlan: { fields } }: SourceSpec, content: string): ReturnType<RejectParser> {
  try {
    const keepDigits = (_key: string, member: unknown, context?: { source?: string }): unknown =>
      typeof member === 'number' ? context?.source : member;
    const record = JSON.parse(content, keepDigits) as Value;
    const values = isRecord(record) ? new FieldMatcher(fields).matchRecord(record) : undefined;
    return values && ((name) => values[fields.findIndex((field) => field.name === name)]);
  } catch {
    return undefined;
  }
}

/** As `formatFields` in the compiler writes a record that has no text of its own. */
function parseFieldList(names: string[], content: string): ReturnType<RejectParser> {
  const [before, ...parts] = content.split(new RegExp(`(?:^|, )(${names.map(escapeRegex).join('|')})=`));
  const values = new Map(splitIntoBatches(parts, 2) as [string, string][]);
  return before === '' && values.size === names.length
    ? (name) => (values.get(name) === 'null' ? null : values.get(name))
    : undefined;
}
