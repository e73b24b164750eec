import { parsePathKeys } from '../model/json-path.ts';
import { escapeRegex } from '../model/util.ts';
import { isJsonType } from '../spec/fields.ts';
import type { ReadField } from '../spec/read-plan.ts';
import type { FieldMatcher } from './field-matcher.ts';
import {
  buildQuotedPattern,
  SPECIAL_CHARACTERS,
  storeSpan,
  type CellLocator,
  type TemplateBuilder,
} from './plain-lines.ts';
import { ExactNumber, isRecord, type CellForm, type RecordValue, type Value } from './values.ts';

const MAX_LINE_LENGTH = 10_000;
const STRING = String.raw`"[^"\\\x00-\x1f]*(?:\\(?:["\\/bfnrt]|u[\da-fA-F]{4})[^"\\\x00-\x1f]*)*"`;
const SCALAR = String.raw`(?:${STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null)`;
const SCALAR_LIST = String.raw`\[(?:${SCALAR}(?:, ?${SCALAR})*)?\]`;

const [QUOTE, CR, LF, SPACE, COMMA, BACKSLASH] = [0x22, 0x0d, 0x0a, 0x20, 0x2c, 0x5c];
const [LIST_START, LIST_END, OBJECT_END, NULL_START] = [0x5b, 0x5d, 0x7d, 0x6e];

/** A key of a template, in the order of its lines. */
interface Member {
  /** With its quotes and colon. */
  keyBytes: number;
  isLeaf: boolean;
  /** Of the field that reads its value, or -1. */
  fieldIndex: number;
}

/** Stands for a value in a copy of a record, to find out which fields read it. */
class Leaf extends ExactNumber {
  readonly value: Value;

  constructor(value: Value) {
    super('');
    this.value = value;
  }
}

function replaceLeaves(value: Value): Value {
  return isRecord(value)
    ? Object.fromEntries(Object.entries(value).map(([key, member]) => [key, replaceLeaves(member)]))
    : new Leaf(value);
}

/** A pattern for the lines that have the keys of a valid line, in its order, and plain values of the same types. */
export function createJsonTemplateBuilder(fields: ReadField[], matcher: FieldMatcher): TemplateBuilder {
  // Items of lists, and values that Druid finds by its own evaluation of a path, are left to the parser.
  const isSupported = fields.every(
    ({ name, type }, index) =>
      type !== 'strings' && !isJsonType(type) && matcher.isEvaluated(index) && parsePathKeys(name),
  );
  return (line, forms) => {
    if (!isSupported || line.length > MAX_LINE_LENGTH) return undefined;
    const record = replaceLeaves(JSON.parse(line) as Value) as RecordValue;
    const values = matcher.matchRecord(record);
    const members: Member[] = [];
    let isUsable = values.every((value) => value === undefined || value instanceof Leaf);
    const buildLeafPattern = (leaf: Leaf): string => {
      const index = values.indexOf(leaf);
      if (index < 0) return Array.isArray(leaf.value) ? SCALAR_LIST : SCALAR;
      isUsable &&= index === values.lastIndexOf(leaf);
      return `(?:${buildValuePattern(leaf.value, fields[index], forms[index] ?? { hasEmptyText: false })}|null)`;
    };
    const buildObjectPattern = (object: RecordValue): string => {
      const entries = Object.entries(object).map(([name, value]) => {
        const key = `${JSON.stringify(name)}:`;
        const isLeaf = value instanceof Leaf;
        members.push({ keyBytes: Buffer.byteLength(key), isLeaf, fieldIndex: values.indexOf(value) });
        return `${escapeRegex(key)} ?${isLeaf ? buildLeafPattern(value) : buildObjectPattern(value as RecordValue)}`;
      });
      return `\\{${entries.join(', ?')}\\}`;
    };
    const pattern = buildObjectPattern(record);
    return isUsable ? { pattern, locateCells: createCellLocator(members) } : undefined;
  };
}

function buildValuePattern(sample: Value, field: ReadField | undefined, form: CellForm): string {
  const isText = typeof sample === 'string' || field?.isIsoTime === true || (sample === null && !form.pattern);
  if (isText) return buildQuotedPattern(form, `[^"\\\\${SPECIAL_CHARACTERS}]`);
  // Any other number has a text that depends on how it is parsed.
  return form.pattern ?? String.raw`true|false|0|-?[1-9]\d{0,17}`;
}

function createCellLocator(members: Member[]): CellLocator {
  return (bytes, start, spans) => {
    let index = start;
    for (const { keyBytes, isLeaf, fieldIndex } of members) {
      while (bytes[index] !== QUOTE) index++;
      index += keyBytes;
      if (!isLeaf) continue;
      const valueStart = bytes[index] === SPACE ? index + 1 : index;
      index = findValueEnd(bytes, valueStart);
      if (fieldIndex >= 0)
        storeSpan(bytes, bytes[valueStart] === NULL_START ? index : valueStart, index, spans, fieldIndex);
    }
    while (bytes[index] !== LF && bytes[index] !== CR) index++;
    return index;
  };
}

/** The index after the SCALAR or SCALAR_LIST at `start`. */
function findValueEnd(bytes: Uint8Array, start: number): number {
  let index = start + 1;
  if (bytes[start] === QUOTE) {
    for (let byte; (byte = bytes[index++]) !== QUOTE;) if (byte === BACKSLASH) index++;
  } else if (bytes[start] === LIST_START) {
    while (bytes[index] !== LIST_END) index = bytes[index] === QUOTE ? findValueEnd(bytes, index) : index + 1;
    index++;
  } else while (bytes[index] !== COMMA && bytes[index] !== OBJECT_END) index++;
  return index;
}
