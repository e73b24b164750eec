import { z } from 'zod';
import { InputError } from '../model/errors.ts';
import { DURATION_PATTERN, parseDuration, parseTime } from '../model/time.ts';

const DURATION_HELP = 'must be a duration such as 30s, 15m, 3h or 7d';

export const duration = z.string(DURATION_HELP).regex(DURATION_PATTERN, DURATION_HELP).transform(parseDuration);

export const positiveDuration = duration.refine((ms) => ms > 0, 'must be longer than zero');

const TIME_HELP = 'must be an ISO time such as 2026-12-01T00:00:00Z';

export const instant = z.string(TIME_HELP).transform((text, context) => {
  const time = parseTime(text);
  if (time === undefined) context.addIssue({ code: 'custom', message: TIME_HELP });
  return time ?? z.NEVER;
});

export const zone = z.string().transform((name, context) => {
  try {
    // Druid is strict about letter case where JavaScript is not.
    return new Intl.DateTimeFormat('en', { timeZone: name }).resolvedOptions().timeZone;
  } catch {
    context.addIssue({ code: 'custom', message: 'must be a time zone such as UTC or Europe/Berlin' });
    return z.NEVER;
  }
});

export const httpUrl = z
  .url({ protocol: /^https?$/, error: 'must be an http:// or https:// address' })
  .refine((address) => !/^[^/]*\/\/[^/]*@/.test(address), 'must not hold credentials')
  .transform((address) => address.replace(/\/+$/, ''));

export const textEncoding = z.string().transform((label, context) => {
  try {
    return new TextDecoder(label).encoding;
  } catch {
    context.addIssue({ code: 'custom', message: 'must be a text encoding such as windows-1252 or shift_jis' });
    return z.NEVER;
  }
});

export const text = z.string().min(1, 'must not be empty');

/** A list, which may be written as its only item. */
export const texts = z.union([text.transform((item) => [item]), z.array(text)]);

/** A whole number, which an environment variable can only give as text. */
export function integer(min: number, max: number): z.ZodType<number, number | string> {
  const digits = z.string().regex(/^\d+$/, 'must be a whole number').transform(Number);
  return z.union([z.number(), digits]).pipe(z.int('must be a whole number').min(min).max(max));
}

export const flag = z.union([z.boolean(), z.stringbool()]);

/** Checks what a caller sent. Throws an InputError that names the cause. */
export function parseInput<T>(schema: z.ZodType<T>, input: unknown): T {
  const parsed = schema.safeParse(input);
  if (parsed.success) return parsed.data;
  const causes = parsed.error.issues.map(({ path, message }) =>
    path.length > 0 ? `${path.join('.')}: ${message}` : message,
  );
  throw new InputError(causes.join('; '));
}
