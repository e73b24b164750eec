/** A key, an index, or `[*]`. */
export type PathStep = string | number | typeof WILDCARD;
export const WILDCARD: unique symbol = Symbol('[*]');

/** The field of a `json` column that stores the whole record. */
export const WHOLE_RECORD = '$';

const STEP = /\.([^.[\]*]+)|\['((?:[^'\\]|\\.)*)'\]|\["([^"\\]*)"\]|\[(-?\d+)\]|\[\*\]/gy;

export function isPath(name: string): boolean {
  return /^\$[.[]/.test(name);
}

/** A name that is no path is one key. Undefined for a path with a filter, a slice or a recursive descent. */
export function parsePath(name: string): PathStep[] | undefined {
  if (!isPath(name)) return [name];
  const matches = [...name.slice(1).matchAll(STEP)];
  if (matches.map(([text]) => text).join('') !== name.slice(1) || name.endsWith('()')) return undefined;
  return matches.map(([, key, singleQuoted, doubleQuoted, index]) =>
    index === undefined ? (key ?? singleQuoted?.replace(/\\(.)/g, '$1') ?? doubleQuoted ?? WILDCARD) : Number(index),
  );
}

/** Undefined unless each step is a key. */
export function parsePathKeys(name: string): string[] | undefined {
  const steps = parsePath(name);
  return steps?.every((step) => typeof step === 'string') ? steps : undefined;
}

export function formatPath(steps: PathStep[]): string {
  const formatStep = (step: PathStep): string => {
    if (typeof step !== 'string') return step === WILDCARD ? '[*]' : `[${step}]`;
    return /^\w+$/.test(step) ? `.${step}` : `['${step.replace(/['\\]/g, '\\$&')}']`;
  };
  return `$${steps.map(formatStep).join('')}`;
}
