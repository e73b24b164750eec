import { FileProblem, NeedsTranscoding } from '../inspect/source.ts';
import { RecordTooLong, stripTerminator, type TextFile } from '../inspect/text.ts';
import { NOT_JSON, type FieldSource, type ValueKind } from '../model/file-schema.ts';
import { parsePath, WILDCARD } from '../model/json-path.ts';
import { truncate } from '../model/util.ts';
import { isJsonType } from '../spec/fields.ts';
import type { ReadField, ReadPlan } from '../spec/read-plan.ts';
import { FieldMatcher } from './field-matcher.ts';
import { limitRows, type Findings, type ScanOptions } from './findings.ts';
import { JsonSyntaxError, readDocuments } from './json-documents.ts';
import { createJsonTemplateBuilder } from './json-template.ts';
import { PlainLineMatcher } from './plain-lines.ts';
import type { PartUploader } from './staged-parts.ts';
import { StagedWriter, type StagedBatch, type StagedRow } from './staged-writer.ts';
import { CellEncoder, fromJsonNumber, isContainer, isRecord, type Value } from './values.ts';

/** The line reader parses a line once more for each name. */
const MAX_NAMES_PER_FIELD = 8;
/** Numbers whose value or Java spelling `JSON.parse` may not keep. It can also match inside a string. */
const AMBIGUOUS_NUMBER = /[:,[]\s*(-?(?:[\d.]{16,}|[\d.]+[eE][-+]?\d+|\d+\.0+))(?=\s*[,}\]])/g;

/** `damaged-lines` has bad rows, and so is tried only if the file is not valid in another layout. */
type Layout = 'lines' | 'documents' | 'damaged-lines';

class NotJsonLines extends Error {}

function getKind({ type }: ReadField): ValueKind {
  return isJsonType(type) ? 'json' : type === 'strings' ? 'list' : 'text';
}

/** One pass over a file. */
class JsonPass {
  readonly matcher: FieldMatcher;
  /** Druid's own reader fails on some line, which its line reader handles. */
  hasIrregularLines = false;
  /** Druid's line reader would ignore what follows the first value of some line. */
  hasTrailingText = false;
  isWholeFile = false;
  objectCount = 0;
  firstMalformed?: string;
  private readonly file: TextFile;
  private readonly plan: ReadPlan;
  readonly layout: Layout;

  constructor(file: TextFile, plan: ReadPlan, layout: Layout) {
    this.file = file;
    this.plan = plan;
    this.layout = layout;
    this.matcher = new FieldMatcher(plan.fields);
  }

  async *readRows({ maxRows }: ScanOptions): AsyncGenerator<StagedBatch> {
    this.isWholeFile = yield* limitRows(
      this.layout === 'documents' ? this.readDocuments() : this.readLines(maxRows < Infinity),
      maxRows,
    );
    if (this.objectCount === 0 && this.firstMalformed !== undefined)
      throw new FileProblem(
        this.plan.recordPath
          ? `has no objects at source.recordPath ${this.plan.recordPath}. It starts: ${this.firstMalformed}`
          : `has no JSON objects. It starts: ${this.firstMalformed}`,
      );
    this.matcher.checkFields(this.isWholeFile);
  }

  private async *readDocuments(): AsyncGenerator<StagedRow[]> {
    for await (const records of readDocuments(this.file.streamText(), this.plan.recordPath))
      yield records.map(({ value, malformed }) =>
        this.toRow(value, isRecord(value) ? value : JSON.stringify(value), malformed),
      );
  }

  private async *readLines(isSample: boolean): AsyncGenerator<StagedBatch> {
    // A sample is counted in rows.
    const buildTemplate = isSample ? undefined : createJsonTemplateBuilder(this.plan.fields, this.matcher);
    const plainLines = new PlainLineMatcher(this.plan.fields, buildTemplate);
    for await (const block of this.file.streamBlocks()) {
      const rows: StagedBatch = [];
      for (const line of plainLines.splitBlock(block)) {
        if (typeof line !== 'string') rows.push(line);
        else if (line.trim() === '') this.hasIrregularLines = true;
        else {
          const row = this.parseLine(stripTerminator(line));
          if (this.layout === 'lines' && !row.malformed) plainLines.learnLine(line, row.values);
          rows.push(row);
        }
      }
      yield rows;
    }
  }

  private parseLine(line: string): StagedRow {
    const text = this.layout === 'lines' ? line : line.trimEnd().replace(/,$/, '');
    let value: Value;
    try {
      value = JSON.parse(text) as Value;
    } catch (error) {
      if (this.layout === 'lines') throw new NotJsonLines();
      this.hasTrailingText ||= text.trimStart().startsWith('{') && String(error).includes('after JSON');
    }
    if (this.layout === 'lines' && Array.isArray(value) && (value.length === 0 || isRecord(value[0])))
      throw new NotJsonLines();
    const row = this.toRow(value, line);
    if (!this.mayHaveAmbiguousNumber(row.values, text)) return row;
    // Four times slower.
    const exact = JSON.parse(text, (_key, member: Value, context?: { source?: string }) =>
      typeof member === 'number' ? fromJsonNumber(context?.source ?? '') : member,
    ) as Value;
    return this.toRow(exact, line);
  }

  private mayHaveAmbiguousNumber(values: Value[], text: string): boolean {
    const exactValues = values.filter((value, index) => {
      const field = this.plan.fields[index];
      return (typeof value === 'number' || isContainer(value)) && (!field?.isApproximate || field.type === 'time');
    });
    if (exactValues.length === 0) return false;
    const literals = text.matchAll(AMBIGUOUS_NUMBER).map(([, literal]) => Number(literal));
    const numbers = new Set(literals);
    return numbers.size > 0 && exactValues.some((value) => typeof value !== 'number' || numbers.has(value));
  }

  private toRow(value: Value, content: StagedRow['content'], malformed?: string): StagedRow {
    if (isRecord(value) && !malformed) {
      this.objectCount++;
      return { values: this.matcher.matchRecord(value), content };
    }
    this.hasIrregularLines = true;
    this.firstMalformed ??= truncate(typeof content === 'string' ? content : JSON.stringify(content), 100);
    return { values: [], content, malformed: malformed ?? NOT_JSON };
  }
}

/** Runs `consume` on the first layout that fits the file. */
async function tryLayouts<T>(file: TextFile, plan: ReadPlan, consume: (pass: JsonPass) => Promise<T>): Promise<T> {
  const run = (layout: Layout): Promise<T> => consume(new JsonPass(file, plan, layout));
  if (plan.recordPath) return run('documents');
  try {
    return await run('lines');
  } catch (error) {
    if (!(error instanceof NotJsonLines || error instanceof RecordTooLong)) throw error;
  }
  try {
    return await run('documents');
  } catch (error) {
    if (!(error instanceof JsonSyntaxError)) throw error;
    // The lines of a damaged array or pretty-printed object are no records, even where they could pass for some.
    const { text, lines, isComplete } = await file.readHead();
    if (/^\s*(\[|\{\s*[\r\n])/.test(text) || lines.length < (isComplete ? 2 : 1)) throw error;
  }
  return run('damaged-lines');
}

/** Reads a file to find out how Druid can read it exactly. Throws NeedsTranscoding if it cannot. */
export async function inspectJson(file: TextFile, plan: ReadPlan, options: ScanOptions): Promise<Findings> {
  if (plan.recordPath) throw new NeedsTranscoding(`has its rows in ${plan.recordPath}, which Druid cannot read.`);
  return tryLayouts(file, plan, async (pass) => {
    const describeLayout = (): Error =>
      new NeedsTranscoding(file.obstacle ?? 'does not have one JSON object on each line, as Druid needs.');
    const encoders = plan.fields.map((field) => new CellEncoder(getKind(field), field));
    const listSources = (): FieldSource[] =>
      plan.fields.map((field, index) => toFieldSource(field, index, pass, encoders[index]));
    const needsLineReader = (): boolean =>
      pass.layout !== 'lines' ||
      pass.hasIrregularLines ||
      file.hasByteOrderMark ||
      listSources().some((source, index) => pass.matcher.isEvaluated(index) && isInexact(source));
    for await (const rows of pass.readRows(options)) {
      for (const row of rows)
        if ('values' in row) encoders.forEach((encoder, index) => encoder.encodeValue(row.values[index]));
      // The line reader is slower than transcoding.
      if (file.obstacle ?? (options.canTranscode && needsLineReader())) throw describeLayout();
    }
    if (pass.layout === 'documents' || pass.hasTrailingText) throw describeLayout();

    const sources = listSources();
    const asLines = needsLineReader() || plan.checkLines;
    const unreadable = asLines && plan.fields.find((field, index) => !suitsLineReader(field, sources[index]));
    if (unreadable) throw new NeedsTranscoding(`has values of ${unreadable.name} that Druid cannot read exactly.`);
    const fields = Object.fromEntries(plan.fields.map(({ name }, index) => [name, sources[index] as FieldSource]));
    return { fileSchema: { fields, ...(asLines && { asLines }) }, unused: pass.matcher.unusedKeys };
  });
}

function toFieldSource(
  field: ReadField,
  index: number,
  { matcher, isWholeFile }: JsonPass,
  encoder?: CellEncoder,
): FieldSource {
  const [name = field.name, ...otherNames] = matcher.listNames(index, MAX_NAMES_PER_FIELD + 1);
  const defects = matcher.isEvaluated(index) ? [...(encoder?.defects ?? [])].sort() : ['shape' as const];
  return {
    name,
    kind: getKind(field),
    otherNames: otherNames.length > 0 ? otherNames : undefined,
    defects: defects.length > 0 ? defects : undefined,
    isRounded: encoder?.hasRoundedNumber || undefined,
    plainType: isWholeFile && matcher.isEvaluated(index) ? encoder?.plainType : undefined,
    timePattern: isWholeFile ? encoder?.timeFormat?.jodaPattern : undefined,
  };
}

/** Whether Druid's own JSON reader would alter a value. */
function isInexact({ otherNames, defects, isRounded }: FieldSource): boolean {
  return !!(otherNames ?? isRounded ?? defects?.some((defect) => defect !== 'encoding'));
}

function suitsLineReader(
  { name }: ReadField,
  { kind, otherNames = [], defects = [] }: FieldSource = { name, kind: 'text' },
): boolean {
  const isPlainPath = parsePath(name)?.includes(WILDCARD) === false;
  return isPlainPath && otherNames.length < MAX_NAMES_PER_FIELD && !(kind === 'json' && defects.includes('range'));
}

export function transcodeJson(
  file: TextFile,
  plan: ReadPlan,
  options: ScanOptions,
  createUploader: () => PartUploader,
): Promise<Findings> {
  return tryLayouts(file, plan, async (pass) => {
    const path = plan.fields.find((_, index) => !pass.matcher.isEvaluated(index))?.name;
    if (path)
      throw new FileProblem(
        `must be transcoded, so the path ${path} may have only keys and indexes, and [*] for a list.`,
      );
    const uploader = createUploader();
    const fields = plan.fields.map((field) => ({ field, kind: getKind(field) }));
    await using writer = new StagedWriter(fields, uploader, { ...plan, ...options });
    for await (const rows of pass.readRows(options)) await writer.writeRows(rows);
    return { fileSchema: await writer.close(), stagedCopy: uploader.copy, unused: pass.matcher.unusedKeys };
  });
}
