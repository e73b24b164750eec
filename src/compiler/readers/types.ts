import type { FieldSource, PlainType } from '../../model/file-schema.ts';
import { column, type Expr } from '../expr.ts';

/** A reason for which a row is bad. */
export interface Check {
  reason: string;
  when: Expr;
  /** It only gives a better reason for some rows of the next check, so a load need not evaluate it. */
  isRefinement?: true;
}

/** A field as it comes out of a file. */
export interface RawField extends Pick<FieldSource, 'kind' | 'local' | 'defects' | 'timePattern'> {
  expr: Expr;
  /** A double that is finite, and within a float's range. */
  isFinite?: true;
  /** They apply whatever the field is read as. */
  checks?: Check[];
  /** True for a row that has several values. No other expression is reliable for such a row. */
  isList?: Expr;
  /** A decimal with every digit, unless the reader has rounded it. */
  decimal?: { text: Expr; isInexact?: Expr };
}

/** How Druid reads the files of one shape. */
export interface Reader {
  inputFormat: Record<string, unknown>;
  /** Where native tasks need another. */
  nativeInputFormat?: Record<string, unknown>;
  signature: { name: string; type: string }[];
  /** Undefined for an optional field that the files lack. */
  field(name: string): RawField | undefined;
  /** True for lines that are no rows: headers, titles and blank lines. */
  noRow?: Expr;
  malformed: Check[];
  /** The row as people would want to see it in a message. */
  content: Expr;
  /** The key of a row's original file. */
  filePath?: Expr;
  systemFields?: string[];
  /** Set for log lines. */
  logs?: { continuations: boolean };
}

/** For a column whose type in the signature is `type`. */
export function readPlainField(name: string, type: PlainType): RawField {
  return { expr: column(name, type), kind: type, isFinite: true };
}
