// Binds parameters as literals, so that every later check sees the statement that Druid runs.
import { z } from 'zod';
import { quoteText } from '../compiler/expr.ts';
import { InputError } from '../model/errors.ts';
import { parseTime } from '../model/time.ts';
import { formatCount, keepLargeInteger } from '../model/util.ts';
import { MAX_SELECT_LENGTH } from '../spec/select.ts';

const scalar = z.union([z.string(), z.number(), z.boolean(), z.null()]);
const item = z.union([scalar, z.object({ type: z.string(), value: scalar.optional() })]);
const parameter = z.union([item, z.array(item), z.object({ type: z.string(), value: z.array(item) })]);
export type Parameter = z.infer<typeof parameter>;
export const parameterList = z
  .array(parameter)
  .nullish()
  .describe('One for each `?`: a value, or `{type, value}` with a SQL type.');
type Scalar = z.infer<typeof scalar>;

/** Quoted text, comments and placeholders. */
const TOKEN = /'[^']*'|"[^"]*"|(?:--|\/\/)[^\n\r]*|\/\*[^]*?(?:\*\/|$)|\?/g;

/** A parameter that is an integer beyond 2^53 keeps its digits. */
export function parseExactJson(text: string): unknown {
  const keepDigits = (key: string, value: unknown, context?: { source?: string }): unknown => {
    const exact = keepLargeInteger(key, value, context);
    return exact === value || key === 'value' ? exact : { type: 'BIGINT', value: exact };
  };
  try {
    return JSON.parse(text, keepDigits);
  } catch {
    throw new InputError('The body is not valid JSON.');
  }
}

export function bindParameters(sql: string, parameters: Parameter[]): string {
  let count = 0;
  // The spaces keep a literal apart from its neighbours.
  const bound = sql.replace(TOKEN, (token) =>
    token === '?' ? ` ${formatParameter(parameters[count] ?? null, ++count)} ` : token,
  );
  if (count > 0 && bound.length > MAX_SELECT_LENGTH)
    throw new InputError(`The query and its parameters are longer than ${MAX_SELECT_LENGTH} characters.`);
  if (count === parameters.length) return bound;
  throw new InputError(
    `The query has ${formatCount(count, 'placeholder')} (?), and the request has ${formatCount(parameters.length, 'parameter')}.`,
  );
}

function formatParameter(given: Parameter, position: number): string {
  const isTyped = typeof given === 'object' && given !== null && !Array.isArray(given);
  const { type, value = null } = isTyped ? given : { type: undefined, value: given };
  const isArray = Array.isArray(value) && value.length > 0 && /^ARRAY$/i.test(type ?? 'ARRAY');
  if (isArray) return `ARRAY[${value.map((one) => formatParameter(one, position)).join(', ')}]`;
  const literal = Array.isArray(value) ? undefined : formatLiteral(value, type?.toUpperCase());
  if (literal === undefined) throw new InputError(`Parameter ${position} is not a valid ${type ?? 'value'}.`);
  return literal.startsWith('-') ? `(${literal})` : literal;
}

function inferType(value: Scalar): string {
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'BIGINT' : 'DOUBLE';
  return typeof value === 'boolean' ? 'BOOLEAN' : 'VARCHAR';
}

function formatLiteral(value: Scalar, type = inferType(value)): string | undefined {
  if (value === null) return 'NULL';
  const text = String(value);
  if (/^(VAR)?CHAR$/.test(type)) return text.isWellFormed() ? quoteText(text) : undefined;
  if (/^(TINYINT|SMALLINT|INTEGER|BIGINT)$/.test(type)) return /^-?\d{1,19}$/.test(text) ? text : undefined;
  if (type === 'BOOLEAN') return /^(true|false)$/i.test(text) ? text.toUpperCase() : undefined;
  // With an exponent, a whole number is a double too, and divides as one.
  if (/^(FLOAT|REAL|DOUBLE|DECIMAL)$/.test(type))
    return text.trim() && Number.isFinite(Number(text)) ? Number(text).toExponential() : undefined;
  if (type !== 'TIMESTAMP' && type !== 'DATE') return undefined;
  const time = new Date(typeof value === 'number' ? value : (parseTime(text.replace(' ', 'T')) ?? NaN));
  const [, date, timeOfDay] = /^(\d{4}-.*)T(.*)Z$/.exec(time.toJSON() ?? '') ?? [];
  return date && `TIMESTAMP '${date} ${type === 'DATE' ? '00:00:00' : timeOfDay}'`;
}
