import { escapeRegex, groupBy } from '../model/util.ts';
import { getLogKey, KEY, LEVELS, MAX_BRACKETS } from '../spec/log-syntax.ts';
import { call, type Expr } from './expr.ts';

const raw = String.raw;
const [OPEN, CLOSE] = [raw`[\[{(]`, raw`[\]})]`];
const BRACKETS = raw`\[\]{}()`;
const QUOTED = raw`"(?:[^"\\]++|\\.)*+"`;

function buildBracketPattern(depth: number): string {
  return `${OPEN}(?:[^${BRACKETS}"]++|${QUOTED}|"${depth > 1 ? `|${buildBracketPattern(depth - 1)}` : ''})*+${CLOSE}`;
}

const GROUP = buildBracketPattern(MAX_BRACKETS);
const WORD = raw`(?:[^\s${BRACKETS},;]++|${GROUP}|${OPEN}|[,;](?!\s|\z|${KEY}=))*+`;
/** More words belong to a value only where something marks their end, as in `[name=Ada Lovelace, age=36]`. */
const MORE_WORDS = raw`(?:(?: ++[^\s=${BRACKETS}",;]++)++(?= *+(?:[,;]\s*+${KEY}=|${CLOSE})))?+`;
const VALUE = `(?>${QUOTED}|${WORD}${MORE_WORDS})`;
const OTHER_TEXT = raw`${QUOTED}|[^\s${BRACKETS},;"=]++`;
/** Takes off the quotes and their escapes, or one pair of square brackets. */
const UNWRAP = raw`(?s)(?:^"(?=.*"\z)|\G(?!^))([^"\\]*+)(?:\\(["\\])|"\z|(\\))|^\[([^\[\]]*+)\]\z`;

/** What a group of the pattern captures. A wrapped value still has its quotes or brackets. */
export interface LogGroup {
  field?: string;
  isWrapped?: true;
}

interface FieldKey {
  field: string;
  key: string;
}

/** `groups` is in the pattern's order. */
function addGroup(groups: LogGroup[], pattern: string, group: LogGroup): string {
  groups.push(group);
  return `(${pattern})`;
}

export function unwrapValue(text: Expr): Expr {
  return call('REGEXP_REPLACE', text, UNWRAP, '$1$2$3$4');
}

/** Each value is matched once, by a look-ahead, and a used key's own group only repeats that match. */
function buildPairs(keys: FieldKey[], other: string, groups: LogGroup[]): string {
  const name = `v${groups.length}`;
  const [ahead, same] = [`(?=${KEY}=${addGroup(groups, `?<${name}>${VALUE}`, {})})`, raw`\k<${name}>`];
  // `a.b` is also a key of its own, beside `b` inside the brackets of `a`.
  const steps = keys.flatMap(({ field, key }) => [
    { field, key, rest: '' },
    ...[...key.matchAll(/\./g)].map(({ index }) => ({ field, key: key.slice(0, index), rest: key.slice(index + 1) })),
  ]);
  const branches = groupBy(steps, ({ key }) => key).map((group) => {
    const own = group
      .filter(({ rest }) => !rest)
      .map(({ field }) => `(?=${addGroup(groups, same, { field, isWrapped: true })})`);
    const nested = group.flatMap(({ field, rest }) => (rest ? { field, key: rest } : []));
    const inside =
      nested.length > 0
        ? raw`(?=(?:(?=[\w.$]*+${GROUP})[\w.$]*+.${buildPairs(nested, raw`${GROUP}|[^\]})]`, groups)})?+)`
        : '';
    return `${escapeRegex(group[0].key)}=${own.join('')}${inside}${same}`;
  });
  return `(?:${ahead}(?:${[...branches, `${KEY}=${same}`].join('|')})|${OTHER_TEXT}|${other})*+`;
}

/** For the lines that `scan/log-template.ts` accepts, in which only a quoted value has spaces. */
function buildPlainPairs(keys: FieldKey[], groups: LogGroup[]): string {
  const branches = keys.map(
    ({ field, key }) => `${escapeRegex(key)}="?+${addGroup(groups, '(?<=")[^"]*+|[^ ,;]*+', { field })}`,
  );
  return `(?:(?:${[...branches, '[^ =]*+(?:="[^"]*+)?+'].join('|')})[^ ]*+ *+)*+`;
}

/** A word inside quotes, or after the key `level`, is not the line's level. */
function buildLevelPattern(groups: LogGroup[]): string {
  const words = raw`(?:(?!level=)(?:[^\s"]++|${QUOTED}|")*+\s++){0,4}?`;
  return raw`(?=${words}(?:\[|(?=[A-Z]{3}))${addGroup(groups, `(?i:${LEVELS})`, { field: 'level' })}\b(?!=)|)`;
}

/** One pass over a line finds all the used keys. A search for each key would read a line once for each column. */
export function buildLogPattern(fields: string[], hasPlainLines: boolean): { pattern: string; groups: LogGroup[] } {
  const groups: LogGroup[] = [];
  const level = fields.includes('level') ? buildLevelPattern(groups) : '';
  const keys = fields.map((field) => ({ field, key: getLogKey(field) }));
  const pairs = hasPlainLines ? buildPlainPairs(keys, groups) : buildPairs(keys, '.', groups);
  return { pattern: level + pairs, groups };
}
