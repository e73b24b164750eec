import { MAX_FILE_COLUMNS, Names, filterMissingFields, normalizeName } from '../inspect/names.ts';
import { isWholeRecord } from '../inspect/delimited.ts';
import { FileProblem } from '../inspect/source.ts';
import { formatPath, isPath, parsePath, WILDCARD, type PathStep } from '../model/json-path.ts';
import { isJsonType } from '../spec/fields.ts';
import type { ReadField } from '../spec/read-plan.ts';
import { isRecord, type RecordValue, type Value } from './values.ts';

/** Records may have keys without bound, as where the keys are ids. */
const MAX_CACHED_KEYS = 20_000;
const MAX_HINT_DEPTH = 3;

class PathNode {
  readonly fieldIndexes: number[] = [];
  readonly children = new Map<PathStep, PathNode>();
  readonly childrenByNormalizedName = new Map<string, PathNode>();
  readonly childrenByKey = new Map<string, PathNode | null>();
  /** The keys under which records have it. */
  readonly spellings = new Set<string>();
  /** Keys that some record has beside the exact one, and that are therefore another field. */
  readonly siblings = new Set<string>();
  isPresent = false;
  isNull = false;
  visitId = -1;
  readonly step: PathStep;

  constructor(step: PathStep) {
    this.step = step;
  }

  findChild(key: string): PathNode | null {
    let child = this.childrenByKey.get(key);
    if (child !== undefined) return child;
    child = this.children.get(key) ?? this.childrenByNormalizedName.get(normalizeName(key)) ?? null;
    if (this.childrenByKey.size < MAX_CACHED_KEYS) this.childrenByKey.set(key, child);
    return child;
  }
}

/** Finds a spec's fields in JSON records, whose keys may be spelled differently from one record to the next. */
export class FieldMatcher {
  private readonly root = new PathNode('$');
  /** For each field, the nodes below the root. Undefined where only Druid can evaluate the path. */
  private readonly paths: (PathNode[] | undefined)[];
  private readonly fields: ReadField[];
  private firstRecord?: RecordValue;
  private visitCount = 0;

  constructor(fields: ReadField[]) {
    this.fields = fields;
    this.paths = fields.map((field, index) => {
      let node = this.root;
      const steps = isWholeRecord(field) ? [] : parsePath(field.name);
      // Druid takes the only match of a wildcard for a plain value.
      const isList = field.type === 'strings' || isJsonType(field.type);
      const path = (isList || !steps?.includes(WILDCARD) ? steps : undefined)?.map((step) => {
        const parent = node;
        node = parent.children.getOrInsertComputed(step, () => new PathNode(step));
        if (typeof step === 'string') parent.childrenByNormalizedName.getOrInsert(normalizeName(step), node);
        return node;
      });
      if (path) node.fieldIndexes.push(index);
      return path;
    });
  }

  /** The value of each field. */
  matchRecord(record: RecordValue): Value[] {
    this.firstRecord ??= record;
    const values = new Array<Value>(this.fields.length);
    this.visitNode(this.root, record, values, false);
    return values;
  }

  isEvaluated(fieldIndex: number): boolean {
    return this.paths[fieldIndex] !== undefined;
  }

  /** Each name or path under which records may have the field. */
  listNames(fieldIndex: number, maxCount: number): string[] {
    const { name = '' } = this.fields[fieldIndex] ?? {};
    const path = this.paths[fieldIndex] ?? [];
    if (path.every(({ step, spellings }) => [...spellings].every((key) => key === step))) return [name];
    const variants = path.reduce<PathStep[][]>(
      (prefixes, { step, spellings }) =>
        prefixes
          .flatMap((prefix) =>
            (spellings.size > 0 ? [...spellings].sort() : ([step] as PathStep[])).map((key): PathStep[] => [
              ...prefix,
              key,
            ]),
          )
          .slice(0, maxCount),
      [[]],
    );
    return variants.map((steps) => (isPath(name) ? formatPath(steps) : String(steps[0])));
  }

  get unusedKeys(): string[] {
    if (this.root.fieldIndexes.length > 0) return [];
    return [...this.root.childrenByKey].flatMap(([key, child]) => (child ? [] : key)).slice(0, MAX_FILE_COLUMNS);
  }

  /** Call after the last record. Throws if no record has a required field, or if a key may be either of two fields. */
  checkFields(isWholeFile: boolean): void {
    for (const { step, spellings, siblings } of this.paths.flatMap((path) => path ?? [])) {
      const [key] = spellings.intersection(siblings);
      if (key !== undefined) throw describeAmbiguity(step, key);
    }
    const presentNames = new Set(
      this.fields.flatMap(({ name }, index) => {
        const path = this.paths[index] ?? [];
        // Only keys are required: a list may be empty, and so may be an object that is null.
        const absentIndex = path.findIndex(({ isPresent }) => !isPresent);
        return absentIndex < 0 || typeof path[absentIndex]?.step !== 'string' || path[absentIndex - 1]?.isNull
          ? name
          : [];
      }),
    );
    const [missing] = filterMissingFields(this.fields, (name) => presentNames.has(name));
    if (!missing || !this.firstRecord || !isWholeFile) return;
    const listPath = findRecordList(this.firstRecord, missing.name.replace(/^\$\.([^.[]+).*/, '$1'));
    if (listPath)
      throw new FileProblem(`has ${missing.name} only inside a list (set source.recordPath: ${formatPath(listPath)}).`);
    const keys = [...this.root.childrenByKey].slice(0, MAX_FILE_COLUMNS);
    const names = new Names(keys.map(([key]) => key));
    for (const [key, child] of keys) if (child) names.indexOf(key);
    throw names.describeMissingField(missing);
  }

  private visitNode(node: PathNode, value: Value, values: Value[], isInList: boolean): void {
    node.isPresent = true;
    for (const index of node.fieldIndexes) {
      if (isInList) ((values[index] ??= []) as Value[]).push(value);
      else values[index] = value;
    }
    if (node.children.size === 0) return;
    if (value === null) node.isNull = true;
    const wildcard = node.children.get(WILDCARD);
    if (Array.isArray(value)) {
      for (const [step, child] of node.children)
        if (typeof step === 'number' && value.at(step) !== undefined)
          this.visitNode(child, value.at(step), values, isInList);
    } else if (isRecord(value)) this.visitKeys(node, value, values, isInList);
    else return;
    if (wildcard) for (const item of Object.values(value)) this.visitNode(wildcard, item, values, true);
  }

  private visitKeys(node: PathNode, record: RecordValue, values: Value[], isInList: boolean): void {
    const visitId = this.visitCount++;
    for (const key in record) {
      const child = node.findChild(key);
      if (!child) continue;
      if (key !== child.step && Object.hasOwn(record, child.step)) {
        child.siblings.add(key);
        continue;
      }
      if (child.visitId === visitId) throw describeAmbiguity(child.step, key);
      child.visitId = visitId;
      child.spellings.add(key);
      this.visitNode(child, record[key], values, isInList);
    }
  }
}

function describeAmbiguity(step: PathStep, key: string): FileProblem {
  return new FileProblem(`has two keys that could be ${String(step)}, of which one is ${key}.`, 'schema_drift');
}

/** The path of a list whose first object has the key `name`. */
function findRecordList(record: RecordValue, name: string, depth = 0): string[] | undefined {
  for (const [key, value] of Object.entries(record)) {
    const [first] = Array.isArray(value) ? value : [];
    if (isRecord(first) && Object.keys(first).map(normalizeName).includes(normalizeName(name))) return [key];
    const below = isRecord(value) && depth < MAX_HINT_DEPTH && findRecordList(value, name, depth + 1);
    if (below) return [key, ...below];
  }
  return undefined;
}
