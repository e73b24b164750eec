import * as fc from 'fast-check';

/** Keys with one type of value, so that a scan can find them plain, and keys with any text. */
export const LOG_DIMENSIONS = {
  level: 'string',
  a: 'string',
  ab: 'string',
  dotted: { type: 'string', from: 'c.d' },
  n: 'long',
  x: 'double',
};

const text = fc.constantFrom(
  ...['', '""', 'v', '007', 'é😀', 'a=b', '/p?a=1&n=2', 'C:\\dir', "it's", '\u00a0', 'one\u2028two', '$1'],
  ...['"two words"', '"n=1 a=2"', '" "', '"[x]"', '"x], a=y"', '"one\u2028two"', '"one\u0085"'],
);
const pair = fc.oneof(
  { weight: 3, arbitrary: fc.tuple(fc.constantFrom('a', 'ab', 'c.d', 'c', 'xa', 'a.b', 'level', 'N'), text) },
  fc.tuple(fc.constant('n'), fc.constantFrom('0', '-12', '"5"', '123456789012345')),
  fc.tuple(fc.constant('x'), fc.constantFrom('1.5', '-2', '"0.25"')),
);
const token = fc.tuple(pair, fc.constantFrom(' ', ' ', '  ', ', ', '; ', ' word ', ' a n ', ' é '));

/** What follows the time in a line that the scan accepts as plain. */
export const plainLogText = fc
  .tuple(
    fc.constantFrom(' ', ' INFO ', ' [warn] [main] a.B - paid, (twice) ', '\tERROR x '),
    fc.array(token, { maxLength: 6 }),
  )
  .map(([prefix, tokens]) =>
    (prefix + tokens.map(([[key, value], separator]) => `${key}=${value}${separator}`).join('')).replace(/[,;] $/, ''),
  );
