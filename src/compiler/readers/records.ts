// Druid's own readers of JSON, Parquet, Avro and ORC.
import { describeDefect, type FieldSource, type FileSchema, type ValueKind } from '../../model/file-schema.ts';
import { isPath, parsePath, WHOLE_RECORD, WILDCARD } from '../../model/json-path.ts';
import type { SourceSpec } from '../../spec/spec.ts';
import { getTextFieldName, readByteDecimal, readIntegerDecimal } from '../decimals.ts';
import { call, cast, column, combine, isIn, matches, value, when, type Expr } from '../expr.ts';
import { toJsonText } from '../json-values.ts';
import { buildJsonPath } from './json-lines.ts';
import { NO_LIST_DELIMITER } from './lines.ts';
import { readPlainField, type RawField, type Reader } from './types.ts';

const MAX_SHOWN_FIELDS = 50;

const INPUT_FORMATS: Record<string, Record<string, unknown>> = {
  json: { type: 'json' },
  parquet: { type: 'parquet', binaryAsString: true },
  avro: { type: 'avro_ocf', binaryAsString: true },
  orc: { type: 'orc', binaryAsString: true },
};

function getDruidType(kind: ValueKind): 'string' | 'long' | 'double' {
  if (kind === 'double') return 'double';
  return ['long', 'days', 'millis', 'micros', 'nanos'].includes(kind) ? 'long' : 'string';
}

/** What jq makes of a JSON field. Without it, a native expression would see true as 1, and [1, 2.5] as [1.0, 2.5]. */
const JQ_FILTERS: Partial<Record<ValueKind, string>> = {
  text: 'if type == "boolean" then tostring else . end',
  list: 'if type == "array" then map(if . == null then . else tostring end) elif . == null then . else tostring end',
  json: 'if . == null then . else tojson end',
};

/**
 * Old Avro readers leave a list's strings as objects, which MV_TO_ARRAY cannot cast, so they are joined and split again.
 * The added last element keeps the split from dropping empty strings at the end.
 */
function formatTextArray({ sql }: Expr): string {
  const delimiter = value(NO_LIST_DELIMITER).sql;
  const joined = `CONCAT(MV_TO_STRING(${sql}, ${delimiter}), ${delimiter}, '.')`;
  return `ARRAY_SLICE(STRING_TO_ARRAY(${joined}, ${delimiter}), 0, MV_LENGTH(${sql}))`;
}

interface InputColumn {
  field: string;
  source: FieldSource;
  /** In the statement. It differs from the file's where a `flattenSpec` defines it. */
  name: string;
}

function buildPathFields({ name, source }: InputColumn): object[] {
  return name === source.name ? [] : [{ type: 'path', name, expr: buildJsonPath(source) }];
}

function buildJqFields(input: InputColumn): object[] {
  const { name, source } = input;
  const steps = source.name === WHOLE_RECORD && source.kind === 'json' ? [] : parsePath(source.name);
  if (!steps || (steps.includes(WILDCARD) && source.kind !== 'json')) return buildPathFields(input);
  const path = steps.map((step) => `[${step === WILDCARD ? '' : JSON.stringify(step)}]?`).join('');
  return [
    { type: 'jq', name, expr: `[.${path}]${steps.includes(WILDCARD) ? '' : '[0]'} | ${JQ_FILTERS[source.kind]}` },
  ];
}

function buildDecimalTextFields({ name, source }: InputColumn): object[] {
  return source.kind === 'decimal'
    ? [{ type: 'path', name: getTextFieldName(name), expr: `$.concat(${buildJsonPath(source)})` }]
    : [];
}

function readField({ field, source, name }: InputColumn, format: string): RawField {
  const { kind, local, defects, plainType } = source;
  if (plainType) return readPlainField(name, plainType);
  const expr = column(name, kind === 'list' ? 'strings' : getDruidType(kind));
  if (kind === 'boolean')
    return { expr: when([isIn(expr, ['true', '1']), 'true'], [isIn(expr, ['false', '0']), 'false']), kind: 'string' };
  if (kind === 'isoDate') {
    const text = { ...expr, native: `concat(${column(name, 'unknown').native},'')` };
    return { expr: call('TIMESTAMP_TO_MILLIS', call('TIME_PARSE', text)), kind: 'millis', local };
  }
  if (kind === 'list')
    return { expr: format === 'avro' ? { ...expr, array: formatTextArray(expr) } : expr, kind, defects };
  if (kind === 'json' && format !== 'json') return { expr: toJsonText(column(name, 'unknown')), kind };
  if (kind === 'bigDecimal') return readByteDecimal(field, name, source);
  if (kind === 'decimal') return readIntegerDecimal(name, source);
  if (!defects?.includes('shape')) return { expr, kind, local, timePattern: source.timePattern };
  // No scan has evaluated this path. Druid prints an object as `{a=1}`, and a list as `[a, b]`.
  const isMisshapen = matches(expr, '(?s)^(?:\\{(?:[^=]*+=.*)?\\}|\\[[^",]*+, .*\\])$');
  const isList = combine('boolean', [], `(MV_LENGTH(${expr.sql}) > 1)`, '0');
  return { expr, kind, checks: [{ reason: describeDefect(field, 'shape'), when: isMisshapen }], isList };
}

/** A row without text of its own, for a message. */
export function formatFields(fields: Map<string, RawField>): Expr {
  const shown = [...fields].filter(([, { kind }]) => kind !== 'list').slice(0, MAX_SHOWN_FIELDS);
  const parts = shown.flatMap(([name, { expr }], index) => [
    `${index ? ', ' : ''}${name}=`,
    call('COALESCE', cast(expr, 'string'), 'null'),
  ]);
  return call('CONCAT', ...(parts.length > 0 ? parts : ['']));
}

export function createRecordReader({ source: { format }, time }: SourceSpec, { fields }: FileSchema): Reader {
  const columns = Object.entries(fields).map(([field, source], index): InputColumn => {
    // Druid gives columns named like its own a meaning, so those are reached by path.
    const isFlattened =
      isPath(source.name) || source.name.startsWith('__') || (format === 'json' && source.kind === 'json');
    return { field, source, name: isFlattened ? `__field${index}` : source.name };
  });
  const buildFormat = (buildFields: (input: InputColumn) => object[]): Record<string, unknown> => {
    const flattened = columns.flatMap(buildFields);
    return {
      ...INPUT_FORMATS[format],
      ...(flattened.length > 0 && { flattenSpec: { useFieldDiscovery: true, fields: flattened } }),
    };
  };
  const rawFields = new Map(columns.map((input) => [input.field, readField(input, format)]));
  return {
    inputFormat: buildFormat((input) =>
      format === 'json' && input.source.kind === 'json' ? buildJqFields(input) : buildPathFields(input),
    ),
    nativeInputFormat: buildFormat((input) =>
      format === 'json' && input.field !== time.column && (input.source.plainType ?? 'string') === 'string'
        ? buildJqFields(input)
        : [...buildPathFields(input), ...buildDecimalTextFields(input)],
    ),
    signature: columns.map(({ name, source: { kind, plainType } }) => ({
      name,
      type: kind === 'json' && format !== 'json' ? 'COMPLEX<json>' : (plainType ?? getDruidType(kind)),
    })),
    field: (name) => rawFields.get(name),
    malformed: [],
    content: formatFields(rawFields),
  };
}
