// The time that starts a log line, and what follows an ISO time after a space, as in `10:20:30 -0500`.
import { escapeRegex } from '../model/util.ts';
import { ISO_STAMP, LOCAL_STAMP } from '../spec/log-syntax.ts';
import { EPOCH_FORMATS } from '../spec/spec-schema.ts';
import type { Time } from '../spec/spec.ts';
import { call, isNull, not, when, type Expr } from './expr.ts';
import type { Check } from './readers/types.ts';

const raw = String.raw;
const START = raw`\s*+\[?+`;
const OFFSET = raw`(?:UTC|GMT)?[+-](?:0\d|1[0-4]):?(?:00|30|45)(?!\w|\.\d)|(?:UTC|GMT|Z)(?![\w=+-])`;
/** Several zones share each of these, so that only `time.zone` can say which is meant. */
const ZONE_NAMES =
  'A[CEKW]?[SD]T|[CEHIMNP][SD]T|NZ[SD]T|[CE]ES?T|WEST|[BJKS]ST|SAST|[CEW]AT|MSK|HKT|SGT|PKT|PHT|MYT|ICT|BRT|WIB|WITA?';
const SHORT_OFFSET = raw`(?:(?:UTC|GMT)[+-]\d\d?(?::\d\d)?|[+-](?:0\d|1[0-4]))(?!\.\d)`;

function buildStampPattern({ format }: Time): string {
  if (format === 'iso') return ISO_STAMP;
  if (EPOCH_FORMATS.some((name) => name === format)) return raw`\d{9,19}(?:\.\d+)?`;
  return format.replace(/'([^']*)'|([A-Za-z])\2*|./g, (part, literal?: string, letter?: string) => {
    if (!letter) return escapeRegex(literal ?? part);
    if (letter === 'Z') return raw`(?:Z|[+-]\d\d:?\d\d)`;
    return /^(MMM|E|a|z)/.test(part) ? '[A-Za-z]+' : raw`\d+`;
  });
}

/** Look-aheads with three groups: the time, an offset after it, and a suffix that makes the time ambiguous. */
export function buildTimePattern(time: Time): string {
  const ambiguous = time.zone === 'UTC' ? `[AP]M|${ZONE_NAMES}|${SHORT_OFFSET}` : '[AP]M';
  const local = time.format === 'iso' ? `(?>${LOCAL_STAMP})` : '(?!)';
  return raw`(?=${START}(${buildStampPattern(time)})|)(?=${START}${local} (?:(${OFFSET})|(${ambiguous})(?![\w=]))|)`;
}

/** The arguments are the groups of `buildTimePattern`. */
export function readLeadingTime(stamp: Expr, offset: Expr, ambiguousSuffix: Expr): { expr: Expr; check: Check } {
  const isoOffset = call('COALESCE', call('REGEXP_EXTRACT', offset, '[+-].*'), 'Z');
  return {
    expr: when([isNull(offset), stamp], [undefined, call('CONCAT', stamp, isoOffset)]),
    check: {
      reason: 'the time is followed by AM or PM (see time.format) or by a zone name (see time.zone)',
      when: not(isNull(ambiguousSuffix)),
    },
  };
}
