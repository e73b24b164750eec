// The column types json, string[], long[] and double[]. Every reader gives their fields as JSON text.
import { escapeRegex } from '../model/util.ts';
import { and, call, combine, isNull, matches, not, op, or, value, type Expr } from './expr.ts';
import type { Check } from './readers/types.ts';

export const JSON_STRING = String.raw`"(?:[^"\\]++|\\.)*+"`;

export const NON_TEXT_LITERAL = String.raw`true|false|-?\d[-+.\deE]*+`;

/** The 19-digit numbers up to `limit`. */
function buildDigitsUpTo(limit: string): string {
  const below = [...limit].flatMap((digit, index) =>
    digit === '0' ? [] : String.raw`${limit.slice(0, index)}[0-${Number(digit) - 1}]\d{${limit.length - index - 1}}`,
  );
  return [...below, limit].join('|');
}

const LONG = String.raw`-?(?:\d{1,15}\.0+|\d{1,18}|${buildDigitsUpTo('9223372036854775807')})|-9223372036854775808`;
const DOUBLE = String.raw`-?(?:\d{1,99}(?:\.\d++)?(?:[eE](?:-\d{1,3}|\+?1?\d{1,2}))?|\d(?:\.\d++)?[eE]\+?(?:2\d\d|30[0-7])|1(?:\.[0-7]\d*+)?[eE]\+?308)`;

const ARRAYS = {
  'string[]': {
    sql: 'VARCHAR',
    native: 'STRING',
    item: String.raw`${JSON_STRING}|true|false|${DOUBLE}`,
    noun: 'plain values',
  },
  'long[]': { sql: 'BIGINT', native: 'LONG', item: `${LONG}|"(?:${LONG})"`, noun: 'whole numbers' },
  'double[]': { sql: 'DOUBLE', native: 'DOUBLE', item: `${DOUBLE}|"(?:${DOUBLE})"`, noun: 'numbers' },
};
export type ArrayType = keyof typeof ARRAYS;

export function parseJson(text: Expr): Expr {
  return combine('json', [text], `TRY_PARSE_JSON(${text.sql})`, `try_parse_json(${text.native})`);
}

export function toJsonText(json: Expr): Expr {
  return combine('string', [json], `TO_JSON_STRING(${json.sql})`, `to_json_string(${json.native})`);
}

/** Puts quotes around each literal of a JSON text that matches `literal`. */
export function quoteLiterals(json: Expr, literal: string): Expr {
  const skipped = String.raw`${JSON_STRING}|[^-"\w]++|(?!${literal})[-+.\w]++`;
  return call('REGEXP_REPLACE', json, String.raw`\G((?:${skipped})*+)(${literal})`, '$1"$2"');
}

/** On Druid 27 a null text does not match, where later versions give null. */
function isMismatch(text: Expr, pattern: string): Expr {
  return and(not(isNull(text)), not(matches(text, pattern)));
}

/** Of text that no scan has parsed. Druid's parser ignores what follows the first value, and rounds long numbers. */
export function buildJsonTextChecks(name: string, text: Expr): Check[] {
  const isUnparsed = and(op(call('TRIM', text), '<>', 'null'), isNull(toJsonText(parseJson(text))));
  const oneValue = String.raw`^\s*+(?:\{[\s\S]*\}|\[[\s\S]*\]|${JSON_STRING}|[-+.\w]++)\s*+$`;
  const hasSecondValue = matches(text, String.raw`^(?:${JSON_STRING}|[^"}\]]++|[}\]](?!\s*+[{\[]))*+[}\]]`);
  const longNumber = String.raw`[1-9](?:\.?\d){19}|[eE]\+?(?:3(?:09|[1-9]\d)|[4-9]\d\d|\d{4})`;
  return [
    { reason: `${name} is not JSON`, when: or(isUnparsed, isMismatch(text, oneValue), hasSecondValue) },
    {
      reason: `${name} has a number with too many digits`,
      when: matches(text, String.raw`^(?:${JSON_STRING}|(?!${longNumber})[^"])*+[^"]`),
    },
  ];
}

export function readArray(name: string, type: ArrayType, json: Expr): { value: Expr; checks: Check[] } {
  const { sql, native, item, noun } = ARRAYS[type];
  // Druid would first convert the items to one type: true to 1, and a long beside 1.0 to a double.
  const parsed = parseJson(quoteLiterals(json, NON_TEXT_LITERAL));
  const element = String.raw`\s*+(?:null|${item})\s*+(?=[,\]])`;
  const list = String.raw`^\s*+(?:null|\[(?:(?>${element})(?:,${element})*+|\s*+)\])\s*+$`;
  return {
    value: combine(
      'array',
      [json],
      `JSON_VALUE(${parsed.sql}, '$' RETURNING ${sql} ARRAY)`,
      `json_value(${parsed.native},'$','ARRAY<${native}>')`,
    ),
    checks: [{ reason: `${name} is not a list of ${noun}`, when: isMismatch(json, list) }],
  };
}

export function splitArray(
  name: string,
  type: ArrayType,
  text: Expr,
  separator: string,
): { value: Expr; checks: Check[] } {
  if (type === 'string[]') {
    const { sql, native } = value(escapeRegex(separator));
    return {
      value: combine(
        'array',
        [text],
        `STRING_TO_ARRAY(${text.sql}, ${sql})`,
        `string_to_array(${text.native},${native})`,
      ),
      checks: [],
    };
  }
  // A decimal comma must not pass for a separator.
  const guarded = separator === ',' ? text : call('REPLACE', text, ',', '?');
  return readArray(name, type, call('CONCAT', '[', call('REPLACE', guarded, separator, ','), ']'));
}
