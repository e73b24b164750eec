import { describeDefect, NOT_JSON, type Defect, type FieldSource, type FileSchema } from '../../model/file-schema.ts';
import { formatPath, isPath, WHOLE_RECORD } from '../../model/json-path.ts';
import { coalesceValues } from '../coalesce.ts';
import { combine, isNull, matches, not, op, or, value, when, type Expr } from '../expr.ts';
import { JSON_STRING, NON_TEXT_LITERAL, parseJson, quoteLiterals, toJsonText } from '../json-values.ts';
import { buildRegexInput, LINE } from './lines.ts';
import type { RawField, Reader } from './types.ts';

/** Numbers that may not survive a double. */
const LONG_NUMBER = String.raw`-?(?:[\d.]{17,}+(?:[eE][-+]?\d++)?|[\d.]++[eE][-+]?\d{2,}+)`;

export function buildJsonPath({ name, kind }: Pick<FieldSource, 'name' | 'kind'>): string {
  return isPath(name) || (name === WHOLE_RECORD && kind === 'json') ? name : formatPath([name]);
}

function callJsonFunction(name: string, json: Expr, path: string, nativeType?: string): Expr {
  const [parsed, { sql, native }] = [parseJson(json), value(path)];
  const nativeCall = `${name.toLowerCase()}(${parsed.native},${native}${nativeType ? `,'${nativeType}'` : ''})`;
  return combine('string', [], `${name}(${parsed.sql}, ${sql})`, nativeCall);
}

function readField(fieldName: string, source: FieldSource): RawField {
  const { kind, defects = [], isRounded } = source;
  const line = isRounded ? quoteLiterals(LINE, LONG_NUMBER) : LINE;
  const path = buildJsonPath(source);
  const json = toJsonText(callJsonFunction('JSON_QUERY', line, path));
  const patterns: Partial<Record<Defect, string>> = {
    shape: kind === 'list' ? String.raw`^(?:\{|\[(?:${JSON_STRING}|[^"\[{])*+[\[{])` : String.raw`^[\[{]`,
    surrogate: String.raw`\p{Cs}`,
  };
  const checks = defects.flatMap((defect) =>
    patterns[defect] ? { reason: describeDefect(fieldName, defect), when: matches(json, patterns[defect]) } : [],
  );
  if (kind === 'list') {
    // Druid would first convert the items to one type, and so turn 1 into 1.0.
    const items = callJsonFunction('JSON_VALUE', quoteLiterals(json, NON_TEXT_LITERAL), WHOLE_RECORD, 'ARRAY<STRING>');
    return { expr: { ...items, type: 'strings' }, kind, checks, defects };
  }
  const literal: [Expr, Expr] = [op(json, '<>', 'null'), json];
  if (kind === 'json') return { expr: when(literal), kind, checks };
  return {
    expr: when([matches(json, '^"'), callJsonFunction('JSON_VALUE', line, path, 'STRING')], literal),
    kind,
    checks,
  };
}

/** Slow, since each use of a field parses the line again, but it takes blank lines and sees each value's own type. */
export function createJsonLineReader({ fields }: FileSchema): Reader {
  return {
    ...buildRegexInput('(.*)', ['line']),
    field(fieldName) {
      const source = fields[fieldName];
      if (!source) return undefined;
      return [source.name, ...(source.otherNames ?? [])]
        .map((name) => readField(fieldName, { ...source, name }))
        .reduce((first, second) => ({
          ...first,
          expr: coalesceValues(first.expr, second.expr),
          checks: first.checks?.map((check, index) => ({
            ...check,
            when: or(check.when, second.checks?.[index]?.when),
          })),
        }));
    },
    noRow: or(isNull(LINE), matches(LINE, String.raw`^\s*+$`)),
    malformed: [
      { reason: NOT_JSON, when: or(isNull(toJsonText(parseJson(LINE))), not(matches(LINE, String.raw`^\s*+\{`))) },
    ],
    content: LINE,
  };
}
