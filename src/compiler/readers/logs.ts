import type { FileSchema } from '../../model/file-schema.ts';
import { RAW_LINE } from '../../spec/fields.ts';
import type { SourceSpec } from '../../spec/spec.ts';
import { call, column, isNull, matches, or, type Expr } from '../expr.ts';
import { buildLogPattern, unwrapValue } from '../log-pattern.ts';
import { buildTimePattern, readLeadingTime } from '../log-time.ts';
import { buildRegexInput, LINE, MERGED_LINES } from './lines.ts';
import { readPlainField, type RawField, type Reader } from './types.ts';

const TIME_COLUMNS = ['stamp', 'offset', 'suffix'] as const;

function readText(name: string): Expr {
  return column(name, 'string');
}

export function createLogReader(spec: SourceSpec, { fields, plainLogs }: FileSchema): Reader {
  const names = Object.keys(fields).filter((name) => name !== RAW_LINE);
  const { pattern, groups } = buildLogPattern(names, plainLogs !== undefined);
  const groupColumns = groups.map((group, index) => ({
    ...group,
    name: `g${index}`,
    type: (group.field !== undefined && fields[group.field]?.plainType) || 'string',
  }));
  const hasTime = names.includes('time');
  const signature = [
    ...['line', ...(hasTime ? TIME_COLUMNS : [])].map((name) => ({ name, type: 'string' })),
    ...groupColumns.map(({ name, type }) => ({ name, type })),
  ];
  const leadingTime = readLeadingTime(readText('stamp'), readText('offset'), readText('suffix'));
  const columnsByField = Map.groupBy(groupColumns, ({ field }) => field);
  const readField = (field: string): RawField => {
    if (field === RAW_LINE) return { expr: LINE, kind: 'string' };
    const fieldColumns = columnsByField.get(field) ?? [];
    const { plainType, timePattern } = fields[field] ?? {};
    if (plainType && fieldColumns[0]) return readPlainField(fieldColumns[0].name, plainType);
    const values = fieldColumns.map(({ name, isWrapped }) =>
      isWrapped ? unwrapValue(readText(name)) : readText(name),
    );
    if (field === 'time')
      return { expr: call('COALESCE', leadingTime.expr, ...values), kind: 'string', checks: [leadingTime.check] };
    const [first, ...others] = values;
    return { expr: first && others.length === 0 ? first : call('COALESCE', ...values), kind: 'string', timePattern };
  };
  const garbled = {
    reason: 'the line is not UTF-8 (or holds U+FFFD: see source.allowReplacementCharacter)',
    when: call('CONTAINS_STRING', LINE, '\uFFFD'),
  };
  const linePattern = `(?=(.*))${hasTime ? buildTimePattern(spec.time) : ''}${pattern}`;
  const columnNames = signature.map(({ name }) => name);
  return {
    ...buildRegexInput(linePattern, columnNames),
    signature,
    field: readField,
    noRow: plainLogs?.hasBlankLines === false ? undefined : or(isNull(LINE), matches(LINE, '^\\s*+\\z')),
    malformed: plainLogs ? [] : [MERGED_LINES, ...(spec.source.allowReplacementCharacter ? [] : [garbled])],
    content: LINE,
  };
}
