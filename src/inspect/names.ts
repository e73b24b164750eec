import { truncate } from '../model/util.ts';
import type { Field } from '../spec/fields.ts';
import { findSuggestion } from '../spec/yaml-file.ts';
import { FileProblem, MissingField } from './source.ts';

export const MAX_FILE_COLUMNS = 5000;

/** A name without what people vary: letter case, outer spaces, and the mark between words. */
export function normalizeName(name: string): string {
  return name
    .normalize('NFKC')
    .trim()
    .toLowerCase()
    .replace(/[\s_-]+/g, '_');
}

/** Finds a spec's fields among a file's column names. */
export class Names {
  private readonly used = new Set<number>();
  private readonly exactIndexes: Map<string, number[]>;
  private readonly normalizedIndexes: Map<string, number[]>;
  private readonly names: string[];

  constructor(names: string[]) {
    this.names = names;
    if (names.length > MAX_FILE_COLUMNS) throw new FileProblem(`has more than ${MAX_FILE_COLUMNS} columns.`);
    this.exactIndexes = Map.groupBy(names.keys(), (index) => names[index] ?? '');
    this.normalizedIndexes = Map.groupBy(names.keys(), (index) => normalizeName(names[index] ?? ''));
  }

  indexOf(name: string): number | undefined {
    const [index, second] = this.exactIndexes.get(name) ?? this.normalizedIndexes.get(normalizeName(name)) ?? [];
    if (second !== undefined) throw new FileProblem(`has two columns that could be ${name}.`);
    if (index !== undefined) this.used.add(index);
    return index;
  }

  get unused(): string[] {
    return this.names.filter((name, index) => !this.used.has(index) && name.trim() !== '');
  }

  describeMissingField({ name, fallbacks = [] }: Field): MissingField {
    const { unused } = this;
    const candidate = findSuggestion({ given: name, choices: unused }) ?? (unused.length === 1 ? unused[0] : undefined);
    const found = truncate(candidate ?? this.names.join(', '), 200);
    return new MissingField(`has no column ${[name, ...fallbacks].join(' or ')}. It has ${found}.`, name, candidate);
  }
}

/** The required fields of which a file has neither the name nor a fallback. */
export function filterMissingFields(fields: Field[], isPresent: (name: string) => boolean): Field[] {
  return fields.filter(({ name, optional, fallbacks = [] }) => !optional && ![name, ...fallbacks].some(isPresent));
}
