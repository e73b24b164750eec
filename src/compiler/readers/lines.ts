// Text that Druid reads as lines, for a pattern or SQL to parse.
import { call, column } from '../expr.ts';
import type { Check, Reader } from './types.ts';

/** Druid splits values at U+0001 unless it is given another mark. */
export const NO_LIST_DELIMITER = '\u0001\u0002\u0003\u0001';
export const LINE = column('line', 'string');

/** Druid does not end a line at a CR alone. */
export const MERGED_LINES: Check = { reason: 'the line holds a CR', when: call('CONTAINS_STRING', LINE, '\r') };

export function buildRegexInput(pattern: string, columns: string[]): Pick<Reader, 'inputFormat' | 'signature'> {
  return {
    inputFormat: { type: 'regex', pattern: `(?s)^\\uFEFF?+${pattern}$`, columns, listDelimiter: NO_LIST_DELIMITER },
    signature: columns.map((name) => ({ name, type: 'string' })),
  };
}
