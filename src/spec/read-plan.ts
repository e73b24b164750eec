// All that Sluice's own readers know of a spec. It is plain data, since it is sent to another process.
import type { PlainType } from '../model/file-schema.ts';
import { RAW_LINE, type Field } from './fields.ts';
import type { ReadSettings } from './spec-schema.ts';
import type { Spec } from './spec.ts';

export interface ReadField extends Field {
  /** Only floating-point columns and calculations use it, so a number may be rounded to a double. */
  isApproximate: boolean;
  /** Unset if no text of it means the same without the spec's settings, or where it is a time. */
  plainType?: PlainType;
  /** Only `time.column` reads it, as ISO 8601. */
  isIsoTime: boolean;
  /** Where the spec names it, as in `amount from: [amount, price]`. */
  declaration?: { owner: string; key: string; names: string[] };
}

type Dialect = 'columns' | 'delimiter' | 'quotes' | 'escape' | 'comment' | 'encoding' | 'recordPath' | 'checkLines';

export interface ReadPlan extends Pick<ReadSettings, 'format' | Dialect> {
  /** Those that come from the file. */
  fields: ReadField[];
  /** A staged file has the text of every record, since any may become a reject. */
  keepsContent: boolean;
  isNative: boolean;
  /** A time without an offset is in UTC. */
  isUtc: boolean;
}

type Reading = Pick<
  Spec,
  'fields' | 'time' | 'dimensions' | 'metrics' | 'badRows' | 'engine' | 'filter' | 'latest' | 'joins'
>;

const EPOCH_FORMATS = ['seconds', 'millis', 'micros', 'nanos'];

/** It may be true of a name that is not used there. A name with other characters always counts as used. */
function isNamedIn(definitions: unknown[], name: string): boolean {
  const text = JSON.stringify(definitions);
  return /^\w+$/.test(name)
    ? new RegExp(`(?<!\\w)${name}(?!\\w)|\\\\\\w${name}`).test(text)
    : /[A-Za-z]/.test(text.replaceAll('null', ''));
}

function getPlainType(
  { type }: Field,
  { nulls, decimal, thousands }: ReadSettings,
  isOnlyNumeric: boolean,
): PlainType | undefined {
  if (type === 'string') return 'string';
  if (nulls.some((text) => /\d/.test(text))) return undefined;
  if (type === 'long') return 'long';
  return (type === 'double' || type === 'number') && isOnlyNumeric && decimal === '.' && !thousands
    ? 'double'
    : undefined;
}

export function buildReadPlan(spec: Reading, source: ReadSettings): ReadPlan {
  const { format, columns, delimiter, quotes, escape, comment, encoding, recordPath, checkLines } = source;
  const readers = [
    { ...spec.time, owner: 'time', key: 'column', from: spec.time.column, type: 'time' },
    ...spec.dimensions.map((column) => ({ ...column, owner: column.name, key: 'from' })),
    ...spec.metrics.flatMap(({ name, aggregate, input }) => (input ? { ...input, owner: name, key: aggregate } : [])),
  ].flatMap(({ owner, key, from, fallbacks = [], sql, type }) =>
    sql ? [] : { owner, key, type, names: [from, ...fallbacks] },
  );
  const isApproximate = (type: string): boolean => /^(double|float|number|time)/.test(type);
  const exactNames = new Set(readers.flatMap(({ type, names }) => (isApproximate(type) ? [] : names)));
  const readersByField = Map.groupBy(readers, ({ names }) => names[0]);
  const keyReaders = [spec.latest, spec.joins];
  const stored = [...spec.dimensions, ...spec.metrics.flatMap(({ input }) => input ?? [])];
  const expressions = [
    ...keyReaders,
    spec.filter,
    spec.time.sql,
    ...stored.map(({ sql, isTime, from }) => sql ?? (isTime && from)),
  ];
  const fields = spec.fields
    .filter(({ name, captured }) => !captured && (name !== RAW_LINE || format === 'logs'))
    .map((field): ReadField => {
      const isRounded = isApproximate(field.type) && !exactNames.has(field.name);
      const isOnlyTime =
        field.type === 'time' && isRounded && !spec.time.fallbacks && !isNamedIn(expressions, field.name);
      const isIso = isOnlyTime && field.name === spec.time.column && spec.time.format === 'iso';
      const isEpoch = isOnlyTime && EPOCH_FORMATS.includes(spec.time.format);
      return {
        ...field,
        isApproximate: isRounded,
        plainType: isEpoch ? 'long' : getPlainType(field, source, isRounded && !isNamedIn(keyReaders, field.name)),
        isIsoTime: isIso,
        declaration: readersByField.get(field.name)?.[0],
      };
    });
  return {
    ...{ format, columns, delimiter, quotes, escape, comment, encoding, recordPath, checkLines },
    fields,
    keepsContent: spec.badRows.max > 0,
    isNative: spec.engine === 'native',
    isUtc: spec.time.zone === 'UTC',
  };
}
