import type { TextFile } from '../../inspect/text.ts';
import { formatPath } from '../../model/json-path.ts';
import { groupBy } from '../../model/util.ts';
import { limitRows } from '../../scan/findings.ts';
import { JsonSyntaxError, readDocuments, RecordTooLarge } from '../../scan/json-documents.ts';
import { ExactNumber, isContainer, isRecord, type RecordValue, type Value } from '../../scan/values.ts';
import type { ColumnType } from '../../spec/spec.ts';
import { MAX_SAMPLED_ROWS, toFieldName, type Sample, type SampledColumn } from './sample.ts';

const MAX_DEPTH = 4;
/** An object with more keys, or with keys that few rows have, is stored as one json column. */
const MAX_FLATTENED_KEYS = 20;

async function readRecords(chunks: AsyncIterable<string> | string[], recordPath?: string): Promise<RecordValue[]> {
  const batches = await Array.fromAsync(limitRows(readDocuments(chunks, recordPath), MAX_SAMPLED_ROWS));
  return batches.flat().flatMap(({ value, malformed }) => (isRecord(value) && !malformed ? [value] : []));
}

/** `lines` are the file's first, for JSON lines of which some are damaged. */
export async function sampleJson(file: TextFile, lines: string[]): Promise<Sample> {
  let [records, recordPath]: [RecordValue[], string?] = [[]];
  try {
    records = await readRecords(file.streamText());
    recordPath = findRecordPath(records);
  } catch (error) {
    if (error instanceof RecordTooLarge) recordPath = error.listPath;
    else if (error instanceof JsonSyntaxError && /^\s*\{.*\}/.test(lines[0] ?? '') && lines.length > 1)
      records = (
        await Promise.all(lines.map((line) => readRecords([line.replace(/,\s*$/, '')]).catch(() => [])))
      ).flat();
    else throw error;
  }
  if (recordPath) records = await readRecords(file.streamText(), recordPath);
  return { source: { format: 'json', recordPath }, columns: listColumns(records, []) };
}

/** A document wraps its rows if it is alone in its file, or has nothing else, and has one list of objects. */
function findRecordPath(documents: RecordValue[]): string | undefined {
  const findLists = (record: RecordValue, keys: string[]): string[][] =>
    Object.entries(record).flatMap(([key, value]) => {
      if (Array.isArray(value)) return isRecord(value[0]) ? [[...keys, key]] : [];
      return isRecord(value) && keys.length < MAX_DEPTH ? findLists(value, [...keys, key]) : [];
    });
  const [first = {}] = documents;
  const [keys, other] = findLists(first, []);
  const isWrapper =
    documents.every((document) => Object.keys(document).length === 1) || (documents.length === 1 && !hasTime(first));
  return keys && !other && isWrapper ? formatPath(keys) : undefined;
}

/** A single order with its items is a row, not a wrapper. */
function hasTime(record: RecordValue): boolean {
  return Object.entries(record).some(([key, value]) => /^(ts|time|timestamp)$|_at$/i.test(key) && !isContainer(value));
}

function inferScalarType(values: Value[]): ColumnType | undefined {
  if (values.length === 0) return undefined;
  const texts = values.map((value) =>
    value instanceof ExactNumber ? value.text : typeof value === 'number' ? `${value}` : undefined,
  );
  if (texts.includes(undefined)) return 'string';
  // A double would not keep these digits.
  if (
    values.some(
      (value) => value instanceof ExactNumber && value.isRounded && !/^-?[\d.]{1,20}(e-?\d+)?$/i.test(value.text),
    )
  )
    return 'string';
  if (texts.some((text) => /[.eE]/.test(text ?? ''))) return 'double';
  return values.some((value) => value instanceof ExactNumber && value.isRounded) ? 'string' : 'long';
}

function isUniform(records: RecordValue[]): boolean {
  const keys = groupBy(records.flatMap(Object.keys), String);
  const rareCount = keys.filter((uses) => uses.length < records.length / 2).length;
  return keys.length > 0 && keys.length <= MAX_FLATTENED_KEYS && rareCount <= keys.length / 2;
}

function listColumns(records: RecordValue[], parentKeys: string[], rowCount = records.length): SampledColumn[] {
  return groupBy(records.flatMap(Object.entries), ([key]) => key).flatMap((entries): SampledColumn[] => {
    const keys = [...parentKeys, entries[0][0]];
    const all = entries.map(([, value]) => value as Value);
    const values = all.filter((value) => value !== null);
    const column = { field: toFieldName(keys), isSparse: entries.length < rowCount, values: [] };
    if (values.length > 0 && values.every(isRecord) && keys.length <= MAX_DEPTH && isUniform(values))
      return listColumns(values, keys, rowCount);
    if (values.flat().some(isContainer)) return [{ ...column, type: 'json' }];
    if (values.some(Array.isArray)) return [{ ...column, type: 'strings' }];
    const toText = (value: Value): string =>
      value instanceof ExactNumber ? value.text : value === null ? '' : `${value as string}`;
    return [{ ...column, type: inferScalarType(values), values: all.map(toText) }];
  });
}
