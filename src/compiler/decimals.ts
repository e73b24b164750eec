// Parquet decimals, which Druid's readers convert in ways that depend on their version and on the physical type.
import type { FieldSource } from '../model/file-schema.ts';
import { call, cast, column, matches, op, when, type Expr } from './expr.ts';
import type { RawField } from './readers/types.ts';

/** Below this, an unscaled value that was divided as a double is restored by multiplying and rounding. */
const MAX_RESTORABLE = 2 ** 50;
/** No DECIMAL(18) with a fraction is as large. */
const MIN_UNSCALED = 9e17;

export function getTextFieldName(name: string): string {
  return `__text_${name}`;
}

/** Some readers apply the scale of a decimal that is stored as an integer, and some do not. Its digits are the same. */
export function readIntegerDecimal(name: string, { scale = 0 }: FieldSource): RawField {
  const plain = column(name, 'string');
  // Before Druid 34 a native expression cuts the fraction off. Readers without JSONPath functions never give one.
  const source = { ...plain, native: call('NVL', column(getTextFieldName(name), 'string'), plain).native };
  const unscaled = extractUnscaled(source);
  const expr = cast(call('CONCAT', unscaled, `E-${scale}`), 'double');
  return { expr, kind: 'double', decimal: { text: formatDecimal(unscaled, scale) } };
}

/** Every reader applies the scale of a decimal that is stored as bytes, but up to 18 digits it divides as a double. */
export function readByteDecimal(field: string, name: string, source: FieldSource): RawField {
  const { scale = 0, isRounded, mayBeUnscaled } = source;
  // Before Druid 34 a native expression would cut off its fraction.
  const text = { ...column(name, 'string'), msqOnly: `a calculation with the DECIMAL ${field} without staging` };
  const number = cast(text, 'double');
  const rescaled = when(
    [op(call('ABS', number), '>', MIN_UNSCALED), op(number, '/', 10 ** scale)],
    [undefined, number],
  );
  const expr = mayBeUnscaled ? rescaled : { ...number, direct: name };
  // A run that was stored in the format 0002_chunk_tags has no scale.
  if (source.scale === undefined) return { expr, kind: 'double' };
  if (!isRounded) return { expr, kind: 'double', decimal: { text: formatDecimal(extractUnscaled(text), scale) } };
  const unscaled = call('ROUND', op(expr, '*', 10 ** scale));
  const decimal = {
    text: formatDecimal(cast(cast(unscaled, 'long'), 'string'), scale),
    isInexact: op(call('ABS', unscaled), '>=', scale === 0 ? 2 ** 53 : MAX_RESTORABLE),
  };
  return { expr, kind: 'double', decimal };
}

/** The sign and digits of a Java BigDecimal's text, without its point and exponent. */
function extractUnscaled(text: Expr): Expr {
  return call('REPLACE', call('REGEXP_EXTRACT', text, '^-?[0-9.]++'), '.', '');
}

function formatDecimal(unscaled: Expr, scale: number): Expr {
  if (scale === 0) return unscaled;
  const digits = call('CONCAT', '0'.repeat(scale), call('REPLACE', unscaled, '-', ''));
  const integer = call('REGEXP_EXTRACT', digits, `^0*(\\d+)\\d{${scale}}$`, 1);
  const text = call('CONCAT', integer, '.', call('RIGHT', digits, scale));
  return when([matches(unscaled, '^-'), call('CONCAT', '-', text)], [undefined, text]);
}
