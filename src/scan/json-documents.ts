// JSON in any layout: arrays, pretty-printed objects, objects back to back, and lists at `source.recordPath`.
import { getManyValues, isMany, none } from 'stream-chain/core';
import { Assembler } from 'stream-json/core/assembler.js';
import { jsonParser, type Token } from 'stream-json/core/parser.js';
import { FileProblem } from '../inspect/source.ts';
import { MAX_RECORD_LENGTH } from '../inspect/text.ts';
import { getErrorMessage } from '../model/errors.ts';
import { formatPath, parsePathKeys } from '../model/json-path.ts';
import { isEqual } from '../model/util.ts';
import { fromJsonNumber, isRecord, type Value } from './values.ts';

const MAX_DEPTH = 200;

export class JsonSyntaxError extends FileProblem {}

export class RecordTooLarge extends FileProblem {
  /** Of the outermost list that is open in it. */
  readonly listPath: string;

  constructor(listPath: string) {
    super(
      `has a record of more than ${MAX_RECORD_LENGTH} characters. If the rows are a list inside it, set source.recordPath: ${listPath}`,
    );
    this.listPath = listPath;
  }
}

export interface JsonRecord {
  value: Value;
  /** Why it is no row. */
  malformed?: string;
}

/** Yields each record as soon as it is complete, so a document may be far larger than memory. */
export async function* readDocuments(
  chunks: AsyncIterable<string> | Iterable<string>,
  recordPath?: string,
): AsyncGenerator<JsonRecord[]> {
  const parser = jsonParser({ jsonStreaming: true, streamValues: false, maxDepth: MAX_DEPTH });
  const collector = new RecordCollector(recordPath);
  let [offset, pendingLength] = [0, 0];
  const parseChunk = (chunk: string | typeof none): JsonRecord[] => {
    try {
      const tokens = parser(chunk as string);
      return isMany(tokens) ? collector.collectRecords(getManyValues(tokens)) : [];
    } catch (error) {
      const position = chunk === none ? 'at its end' : `in its characters ${offset} to ${offset + chunk.length}`;
      throw new JsonSyntaxError(`is not valid JSON ${position}: ${getErrorMessage(error)}.`);
    }
  };
  for await (const chunk of chunks) {
    const records = parseChunk(chunk);
    offset += chunk.length;
    pendingLength = records.length > 0 ? 0 : pendingLength + chunk.length;
    if (pendingLength > MAX_RECORD_LENGTH) throw new RecordTooLarge(collector.openListPath);
    yield records;
  }
  yield parseChunk(none);
}

class RecordCollector {
  private readonly assembler = new Assembler<Value>();
  private readonly recordPath?: string;
  private readonly recordKeys?: string[];
  /** The top-level array and the list at `recordPath`, which are emptied as their items complete. */
  private documents?: Value[];
  private records?: Value[];

  constructor(recordPath?: string) {
    this.recordPath = recordPath;
    this.recordKeys = recordPath === undefined ? undefined : parsePathKeys(recordPath);
  }

  /** The path of the outermost list that is being read in a document. */
  get openListPath(): string {
    const { path } = this;
    const end = path.findIndex((step) => typeof step === 'number');
    return formatPath(end < 0 ? path : path.slice(0, end));
  }

  private get path(): (string | number)[] {
    return this.assembler.path.slice(this.documents ? 1 : 0);
  }

  collectRecords(tokens: Token[]): JsonRecord[] {
    const { assembler } = this;
    const found: JsonRecord[] = [];
    for (const token of tokens) {
      // The assembler stores any value that it is given as a string's.
      if (token.name === 'numberValue') assembler.stringValue(fromJsonNumber(token.value) as string);
      else assembler.consume(token);
      const { current, done, depth } = assembler;
      if (token.name === 'startArray') {
        if (depth === 1) this.documents = current as Value[];
        else if (this.recordKeys && isEqual(this.path, this.recordKeys)) this.records = current as Value[];
      } else if (this.records && current === this.records) {
        for (const value of this.records.splice(0)) found.push({ value });
      } else if (this.documents && current === this.documents) {
        for (const document of this.documents.splice(0)) found.push(...this.endDocument(document));
        if (done) this.documents = undefined;
      } else if (done) found.push(...this.endDocument(current));
    }
    return found;
  }

  private endDocument(document: Value): JsonRecord[] {
    if (!this.recordKeys) return [{ value: document }];
    const value = this.recordKeys.reduce((parent, key) => (isRecord(parent) ? parent[key] : undefined), document);
    if (Array.isArray(value) || value === null) return [];
    return [
      isRecord(value) ? { value } : { value: document, malformed: `the document has no list at ${this.recordPath}` },
    ];
  }
}
