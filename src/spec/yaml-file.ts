import { readFileSync, statSync } from 'node:fs';
import { distance } from 'fastest-levenshtein';
import {
  Composer,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  Parser,
  visit,
  type CST,
  type Document,
  type Scalar,
} from 'yaml';
import { z } from 'zod';
import { InputError, getErrorMessage } from '../model/errors.ts';

export const MAX_FILE_BYTES = 1_000_000;
export const MAX_NESTING = 32;
const MAX_LISTED_FINDINGS = 50;

type Path = PropertyKey[];

/** Something wrong at a place in a document. With `choices`, the one nearest to `given` is suggested. */
export interface Finding {
  path: Path;
  message: string;
  given?: string;
  choices?: string[];
}

const VARIABLE = /\$\$\{|\$\{(\w+)(?::-([^}]*))?\}/g;

export interface Expansion {
  /** An unquoted value that becomes a number or a boolean is one. */
  resolvesTypes?: boolean;
  checkVariable?: (name: string, value: string) => string | undefined;
  /** The top-level keys to expand. By default, all. */
  onlyKeys?: string[];
}

interface JsonSchema {
  properties?: Record<string, JsonSchema>;
  additionalProperties?: JsonSchema | boolean;
  items?: JsonSchema;
  anyOf?: JsonSchema[];
}

/** A YAML file that can say on which line each of its keys is. Every failure is an InputError with `file:line:`. */
export class YamlFile {
  private readonly lines = new LineCounter();
  private readonly document: Document;
  readonly name: string;

  constructor(name: string, source: string = readText(name)) {
    this.name = name;
    const text = source.replace(/\r(?!\n)/g, '\n');
    // The library's check for unique keys compares each with all before it.
    const composer = new Composer({ merge: true, uniqueKeys: false });
    const [document, second] = composer.compose(this.parseTokens(text), true, text.length);
    this.document = document as Document;
    const error =
      this.document.errors[0] ??
      findDuplicateKey(this.document) ??
      (second && { message: 'The file has more than one YAML document', pos: second.range });
    if (!error) return;
    const { line } = this.lines.linePos(error.pos[0]);
    const hint = /:\u00A0/.test(source)
      ? '. A colon is followed by a no-break space, where YAML needs a plain one'
      : /\$\{/.test(text.split('\n')[line - 1] ?? '')
        ? '. Inside { } or [ ], put quotes around a value with ${NAME}'
        : '';
    throw new InputError(
      `${name}:${line}: ${error.message}${hint}${source.includes('```') ? '. Remove the ``` lines' : ''}`,
    );
  }

  /**
   * Replaces `${NAME}` in values, and `$${` by `${`. It works on the parsed document, so a variable's text cannot add
   * keys. `checkVariable` may return why a variable cannot be used.
   */
  expand(environment: NodeJS.ProcessEnv, { resolvesTypes, checkVariable, onlyKeys }: Expansion = {}): void {
    visit(this.document, {
      Pair: (_, { key }, ancestors) =>
        onlyKeys && ancestors.length === 2 && !onlyKeys.includes(String(key)) ? visit.SKIP : undefined,
      Scalar: (key, node) => {
        if (key === 'key' || typeof node.value !== 'string' || !node.value.includes('${')) return;
        const text = node.value.replace(VARIABLE, (_, variable?: string, fallback?: string) => {
          if (variable === undefined) return '${';
          const value = environment[variable] ?? fallback;
          const problem =
            value === undefined ? 'is not set (write $${ for a literal ${)' : checkVariable?.(variable, value);
          if (!problem) return value ?? '';
          const { line } = this.lines.linePos(node.range?.[0] ?? 0);
          throw new InputError(`${this.name}:${line}: the environment variable ${variable} ${problem}`);
        });
        const isTyped =
          resolvesTypes && node.type === 'PLAIN' && /^(true|false|-?(0|[1-9]\d{0,14})(\.\d+)?)$/.test(text);
        node.value = isTyped ? JSON.parse(text) : text;
      },
    });
  }

  /** `transform` sees the document with its nulls. */
  parse<T>(schema: z.ZodType<T>, transform = (value: unknown): unknown => value): T {
    const value = removeNulls(transform(this.value()));
    const result = schema.safeParse(value);
    if (result.success) return result.data;
    const findings = listFindings(schema, value);
    // A misspelt key is also a missing one; saying so twice would hide the cause.
    const meant = findings.map((finding) => findSuggestion(finding));
    throw this.error(
      findings.filter(({ path, message }) => message !== MISSING || !meant.includes(String(path.at(-1)))),
    );
  }

  error(findings: Finding[]): InputError {
    return new InputError(findings.map((finding) => this.describe(finding)).join('\n'));
  }

  describe(finding: Finding): string {
    const meant = findSuggestion(finding);
    const subject = finding.path.map(String).join('.') || 'the file';
    return `${this.name}:${this.getLine(finding.path)}: ${subject} ${finding.message}${meant ? `. Did you mean ${meant}?` : ''}`;
  }

  /** The parser does not recurse, so it can stop at the first level that is too deep for the later stages. */
  private *parseTokens(text: string): Generator<CST.Token> {
    const parser = new Parser(this.lines.addNewLine);
    this.lines.addNewLine(0);
    for (const lexeme of new Lexer().lex(text)) {
      yield* parser.next(lexeme);
      // The stack also has the document, and a scalar.
      if (parser.stack.length > MAX_NESTING + 2)
        throw new InputError(`${this.name}:${this.lines.lineStarts.length}: nests deeper than ${MAX_NESTING} levels`);
    }
    yield* parser.end();
  }

  private value(): unknown {
    try {
      return this.document.toJS({
        reviver: (key, value) => {
          if (key === '__proto__') throw new Error('__proto__ cannot be a key');
          return value;
        },
      });
    } catch (error) {
      throw new InputError(`${this.name}:1: ${getErrorMessage(error)}`);
    }
  }

  private getLine(path: Path): number {
    let node: unknown = this.document.contents;
    let offset = 0;
    for (const step of path) {
      const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step) : undefined;
      const place: unknown = pair?.key ?? (isSeq(node) ? node.items[Number(step)] : undefined);
      if (!isNode(place)) break;
      offset = place.range?.[0] ?? offset;
      node = pair ? pair.value : place;
    }
    return this.lines.linePos(offset).line;
  }
}

/** A key with nothing after it reads as if it were not there. */
function removeNulls(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(removeNulls);
  if (typeof value !== 'object' || value === null) return value ?? undefined;
  return Object.fromEntries(
    Object.entries(value).flatMap(([key, member]) => (member === null ? [] : [[key, removeNulls(member)]])),
  );
}

export function readText(file: string): string {
  try {
    if (statSync(file).size > MAX_FILE_BYTES) throw new Error(`it is larger than ${MAX_FILE_BYTES} bytes`);
    return new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(file));
  } catch (error) {
    throw new InputError(`${file}: cannot be read: ${getErrorMessage(error)}`);
  }
}

function findDuplicateKey(document: Document): { message: string; pos: [number] } | undefined {
  let duplicate: Scalar | undefined;
  visit(document, {
    Map: (_, { items }) => {
      const keys = items.flatMap(({ key }) => (isScalar(key) ? [key] : []));
      duplicate ??= Map.groupBy(keys, ({ value }) => value)
        .values()
        .find((group) => group.length > 1)?.[1];
    },
  });
  return duplicate && { message: 'Map keys must be unique', pos: [duplicate.range?.[0] ?? 0] };
}

export const MISSING = 'is missing';
const TYPE_NAMES: Record<string, string> = {
  object: 'a mapping of keys to values',
  record: 'a mapping of names to values',
  array: 'a list',
  string: 'text (put it in quotes)',
  boolean: 'true or false',
  int: 'a whole number',
  number: 'a number',
};

export function listFindings(schema: z.ZodType, value: unknown): (Finding & { isCustom?: boolean })[] {
  const issues = schema.safeParse(value, { reportInput: true }).error?.issues ?? [];
  const keys = z.toJSONSchema(schema, { io: 'input' }) as JsonSchema;
  return issues
    .slice(0, MAX_LISTED_FINDINGS)
    .flatMap((issue) =>
      toFindings(issue, [], keys).map((finding) => ({ ...finding, isCustom: issue.code === 'custom' })),
    );
}

function toFindings(issue: z.core.$ZodIssue, parent: Path, keys: JsonSchema): Finding[] {
  const path = [...parent, ...issue.path];
  if (issue.code === 'unrecognized_keys')
    return issue.keys.slice(0, MAX_LISTED_FINDINGS).map((key) => describeUnknownKey(path, key, keys));
  if (issue.code === 'invalid_key') return [{ path, message: issue.issues[0]?.message ?? issue.message }];
  if (issue.input === undefined && issue.code !== 'custom') {
    return [{ path, message: path.length > 0 ? MISSING : 'is empty' }];
  }
  if (issue.code === 'invalid_union') {
    const isMapping = typeof issue.input === 'object';
    const fits = (branch: z.core.$ZodIssue[]): boolean =>
      !branch.some(
        ({ path: at, code }) => at.length === 0 && (code === 'invalid_type' || (isMapping && code === 'invalid_value')),
      );
    return (issue.errors.find(fits) ?? issue.errors[0] ?? []).flatMap((inner) => toFindings(inner, path, keys));
  }
  if (issue.code === 'invalid_value') {
    const choices = issue.values.map(String);
    const given = typeof issue.input === 'string' ? issue.input : undefined;
    return [{ path, message: `must be ${choices.length > 1 ? 'one of ' : ''}${choices.join(', ')}`, given, choices }];
  }
  if (issue.code === 'invalid_type' && issue.message.startsWith('Invalid input')) {
    return [{ path, message: `must be ${TYPE_NAMES[issue.expected] ?? issue.expected}` }];
  }
  return [{ path, message: issue.message.replace(/^Too (small|big): expected \w+ to/, 'must') }];
}

function describeUnknownKey(path: Path, key: string, root: JsonSchema): Finding {
  const finding = { path: [...path, key], message: 'is not a known key', given: key, choices: listKeysAt(root, path) };
  const homes = findKeyPaths(key, root, []);
  const home = homes.find((candidate) => path.join('.').startsWith(candidate.join('.'))) ?? homes[0];
  if (!home) return finding;
  const place = home.length > 0 ? `under ${home.join('.')}` : 'at the top level';
  return { path: finding.path, message: `is not a known key here; it belongs ${place}. Check its indentation` };
}

function listVariants(schema: JsonSchema | boolean | undefined): JsonSchema[] {
  return typeof schema === 'object' ? [schema, ...(schema.anyOf ?? []).flatMap(listVariants)] : [];
}

function listKeysAt(schema: JsonSchema | boolean | undefined, [step, ...rest]: Path): string[] {
  return listVariants(schema).flatMap(({ properties = {}, items, additionalProperties }) =>
    step === undefined
      ? Object.keys(properties)
      : listKeysAt(properties[String(step)] ?? items ?? additionalProperties, rest),
  );
}

function findKeyPaths(key: string, schema: JsonSchema, path: string[]): string[][] {
  return listVariants(schema).flatMap(({ properties = {} }) => [
    ...(Object.hasOwn(properties, key) ? [path] : []),
    ...Object.entries(properties).flatMap(([name, child]) => findKeyPaths(key, child, [...path, name])),
  ]);
}

export function findSuggestion({ given, choices = [] }: Pick<Finding, 'given' | 'choices'>): string | undefined {
  if (given === undefined) return undefined;
  const plain = (word: string): string => word.toLowerCase().replace(/[_-]/g, '');
  const [best] = choices
    .map((choice) => ({ choice, edits: distance(plain(given), plain(choice)) }))
    .sort((a, b) => a.edits - b.edits);
  return best && best.edits <= Math.max(2, given.length / 3) ? best.choice : undefined;
}
