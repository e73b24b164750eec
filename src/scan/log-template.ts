// The log lines that `buildPlainPairs` in `compiler/log-pattern.ts` reads like the general pattern: any text without
// `=` or a quote, then pairs and words that spaces separate. No value has an escape, and no unquoted one a bracket.
import { stripTerminator, type TextFile } from '../inspect/text.ts';
import type { FieldSource, FileSchema } from '../model/file-schema.ts';
import { escapeRegex, groupBy, unique } from '../model/util.ts';
import { RAW_LINE } from '../spec/fields.ts';
import { getLogKey, KEY, POSITIONAL_FIELDS } from '../spec/log-syntax.ts';
import type { ReadField } from '../spec/read-plan.ts';
import { PlainLineMatcher, SPECIAL_CHARACTERS } from './plain-lines.ts';
import { CellEncoder, type CellForm } from './values.ts';

const raw = String.raw;
const PREFIX = raw`[^="\x00-\x08\x0a-\x1f\uFEFF\uFFFD]*`;
const DELIMITERS = raw` "\[\]{}(),;${SPECIAL_CHARACTERS}`;
const VALUE = raw`(?:"[^"\\${SPECIAL_CHARACTERS}]*"|[^${DELIMITERS}]*)`;
const PAIRS = new RegExp(`(?<=^| )(${KEY})=(${VALUE})`, 'g');
/** Limits the backtracking stack of one line. */
const MAX_TOKENS = 1000;

function buildLinePattern(pair: string): string {
  // After a word, a comma would make that word part of the preceding value.
  const separatedPair = `${pair}(?:[,;](?= +${KEY}=))?`;
  const otherTokens = `(?: +(?:${separatedPair}|[^=${DELIMITERS}]+)){0,${MAX_TOKENS}} *`;
  return `(?:(?:${PREFIX} )?${separatedPair}${otherTokens}|${PREFIX})`;
}

const ANY_PLAIN_LINE = new RegExp(`^${buildLinePattern(`${KEY}=${VALUE}`)}$`);

/** Matches a pair whose value has the form of its key so far. */
function buildPairPattern(keys: string[], forms: CellForm[]): string {
  const typedKeys = keys.flatMap((key, index) => {
    const pattern = forms[index]?.pattern;
    return pattern === undefined ? [] : { key: `${escapeRegex(key)}=`, pattern };
  });
  const joinKeys = (group: typeof typedKeys): string => group.map(({ key }) => key).join('|');
  const typedPairs = groupBy(typedKeys, ({ pattern }) => pattern).map((group) => {
    const [{ pattern }] = group;
    // An unquoted value ends at a space, also inside a time.
    return `(?:${joinKeys(group)})(?:"${pattern}"${pattern.includes(' ') ? '' : `|${pattern}`})`;
  });
  const otherPair = `${typedKeys.length > 0 ? `(?!${joinKeys(typedKeys)})` : ''}${KEY}=${VALUE}`;
  return `(?:${[...typedPairs, otherPair].join('|')})`;
}

/** Any line may lack any key, so there is nothing to match. */
export function describeLogs(fields: ReadField[]): FileSchema {
  return { fields: Object.fromEntries(fields.map(({ name }) => [name, { name, kind: 'string' }])) };
}

/** Reads a whole file. Returns its schema with what that shows, or undefined at the first line that is not plain. */
export async function findPlainLogSchema(file: TextFile, fields: ReadField[]): Promise<FileSchema | undefined> {
  const allKeys = fields.flatMap(({ name }) => (name === RAW_LINE ? [] : getLogKey(name)));
  const validKey = new RegExp(`^${KEY}$`);
  if (unique(allKeys).length < allKeys.length || !allKeys.every((key) => validKey.test(key))) return undefined;
  const keyFields = fields.filter(({ name }) => name !== RAW_LINE && !POSITIONAL_FIELDS.includes(name));
  const keys = keyFields.map(({ name }) => getLogKey(name));
  const encoders = keyFields.map((field) => new CellEncoder('text', field));
  const plainLines = new PlainLineMatcher(keyFields, (_line, forms) => ({
    pattern: `(?![ \\t]*[\\r\\n])${buildLinePattern(buildPairPattern(keys, forms))}`,
    locateCells: undefined,
  }));
  let hasBlankLines = false;
  for await (const block of file.streamBlocks()) {
    for (const line of plainLines.splitBlock(block)) {
      if (typeof line !== 'string') continue;
      const text = stripTerminator(line);
      if (line.endsWith('\r') || !ANY_PLAIN_LINE.test(text)) return undefined;
      hasBlankLines ||= /^[ \t]*$/.test(text);
      const valuesByKey = new Map(text.matchAll(PAIRS).map(([, key, value]) => [key, value?.replaceAll('"', '')]));
      const values = keys.map((key) => valuesByKey.get(key));
      encoders.forEach((encoder, index) => encoder.encodeValue(values[index]));
      plainLines.learnLine(text, values);
    }
  }
  if (file.obstacle) return undefined;
  const sources = keyFields.map(({ name }, index): [string, FieldSource] => {
    const { plainType, timeFormat } = encoders[index] ?? {};
    return [name, { name, kind: 'string', plainType, timePattern: timeFormat?.jodaPattern }];
  });
  return { fields: { ...describeLogs(fields).fields, ...Object.fromEntries(sources) }, plainLogs: { hasBlankLines } };
}
