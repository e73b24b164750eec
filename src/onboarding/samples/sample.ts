import { formatPath } from '../../model/json-path.ts';
import type { Source } from '../../spec/spec-schema.ts';
import type { ColumnType } from '../../spec/spec.ts';

export const MAX_SAMPLED_ROWS = 1000;

/** A column of one file. Without a type, it has no value there, or `why` says that it cannot be loaded. */
export interface SampledColumn {
  field: string;
  type?: ColumnType;
  /** Its type is an instant. */
  isInstant?: boolean;
  /** Some rows lack it. */
  isSparse?: boolean;
  /** Some of its values as text, with '' for null. */
  values: string[];
  why?: string;
}

type DialectKey = 'columns' | 'delimiter' | 'quotes' | 'escape' | 'comment' | 'nulls' | 'recordPath' | 'continuations';

export interface Sample {
  /** The keys of `source` that read the file. */
  source: Pick<Source, 'format'> & Partial<Pick<Source, DialectKey>>;
  columns: SampledColumn[];
  /** The first line, if it may be a header as well as a row. */
  unclearHeader?: string;
  /** The column that its producer documents as the time. */
  timeField?: string;
  notes?: string[];
  /** What only the user can decide. */
  choices?: string[];
}

export function toFieldName(keys: string[]): string {
  return keys.length > 1 ? formatPath(keys) : (keys[0] ?? '');
}

/** Codes with leading zeros or a plus sign stay text, since a number would lose them. */
export function inferTextType(texts: string[]): ColumnType | undefined {
  const values = texts.filter(Boolean);
  if (values.length === 0) return undefined;
  if (values.every((value) => /^(0|-?[1-9]\d{0,17})$/.test(value))) return 'long';
  const isDouble = (value: string): boolean => /^-?(0|[1-9]\d{0,14})(\.\d{1,20})?([eE][+-]?\d{1,2})?$/.test(value);
  return values.every(isDouble) ? 'double' : 'string';
}
