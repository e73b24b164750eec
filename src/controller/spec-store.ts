import { statSync } from 'node:fs';
import { findMsqOnlyFeature } from '../compiler/rows.ts';
import { InputError } from '../model/errors.ts';
import { getRejectsTable } from '../model/run.ts';
import { unique } from '../model/util.ts';
import { findDeclaredTables } from '../spec/declared-tables.ts';
import type { LinkProblem } from '../spec/readers.ts';
import { listTableSpecs, withInputs } from '../spec/link.ts';
import { parseSpec, listSpecFiles, type SpecSettings } from '../spec/load.ts';
import type { Spec } from '../spec/spec.ts';
import { readText, YamlFile } from '../spec/yaml-file.ts';

const CTIME_RESOLUTION_MS = 3000;

export interface SpecFile {
  path: string;
  /** The last version that was good. */
  spec?: Spec;
  /** Why the current version is not. */
  error?: string;
  warning?: string;
  /** The `datasource` of the current version, even if that is rejected, and of the last good one. */
  datasources: string[];
}

export function checkSpecFile(path: string, text: string, clusters?: string[], settings?: SpecSettings): SpecFile {
  try {
    const file = new YamlFile(path, text);
    const spec = parseSpec(file, settings);
    const valid = { path, spec, datasources: listTableSpecs(spec).map(({ datasource }) => datasource) };
    const given = spec.clusters.find((name) => clusters && !clusters.includes(name));
    if (given)
      throw file.error([
        { path: ['clusters'], message: `names ${given}, which the config lacks`, given, choices: clusters },
      ]);
    const part = findMsqOnlyFeature(spec);
    if (!part || spec.engine === 'msq') return valid;
    // No derived table has a fallback, so its spec has nothing to correct.
    if (spec.engine === 'auto' && spec.sources.length === 0) return valid;
    const finding = { path: ['engine'], message: `is ${spec.engine}, but ${part} has no native form` };
    if (spec.engine === 'native') throw file.error([finding]);
    return { ...valid, warning: `${file.describe(finding)}, so this table cannot fall back when MSQ fails` };
  } catch (error) {
    if (error instanceof InputError) return { path, error: error.message, datasources: findDeclaredTables(text) };
    throw error;
  }
}

/** A file that is empty or cannot be read may be the spec of any table. */
export function mayNameTable({ datasources }: SpecFile, datasource: string): boolean {
  return datasources.length === 0 || datasources.includes(datasource);
}

function listWrittenTables(spec: Spec | undefined): string[] {
  return (spec ? listTableSpecs(spec) : []).flatMap(({ datasource, badRows }) =>
    badRows.max > 0 ? [datasource, getRejectsTable(datasource)] : datasource,
  );
}

function groupPathsByTable(files: SpecFile[]): Map<string, string[]> {
  const pathsByTable = new Map<string, string[]>();
  for (const { path, spec, datasources } of files)
    for (const table of unique([...datasources, ...listWrittenTables(spec)]))
      pathsByTable.getOrInsert(table, []).push(path);
  return pathsByTable;
}

function indexSpecs(files: SpecFile[]): Map<string, Spec> {
  return new Map(
    files.flatMap(({ spec }) => (spec ? listTableSpecs(spec) : [])).map((spec) => [spec.datasource, spec]),
  );
}

/** The specs of some files or directories. A file that goes bad keeps its last good version. */
export class SpecStore {
  files: SpecFile[] = [];
  /** Limits `specs` to these tables. */
  only?: string[];
  private version?: string;
  private checked = new Map<string, { text?: string; file: SpecFile }>();
  /** Each file's last good spec, without its inputs. */
  private own = new Map<string, Spec | undefined>();
  private readonly paths: string[];
  private readonly clusters?: string[];
  private readonly settings?: SpecSettings;

  /** Without `clusters` the specs are only some of a config's, and what they name elsewhere is not checked. */
  constructor(paths: string[], clusters?: string[], settings?: SpecSettings) {
    this.settings = settings;
    this.paths = paths;
    this.clusters = clusters;
  }

  /** Regardless of `only`. */
  get allSpecs(): Spec[] {
    return [...indexSpecs(this.files).values()];
  }

  get specs(): Spec[] {
    return this.files.flatMap(({ spec }) => {
      const tables = spec ? listTableSpecs(spec) : [];
      return tables.some(({ datasource }) => this.only?.includes(datasource) ?? true) ? tables : [];
    });
  }

  get errors(): string[] {
    return this.files.flatMap((file) => file.error ?? []);
  }

  find(datasource: string): Spec | undefined {
    return this.specs.find((spec) => spec.datasource === datasource);
  }

  /** Reloads only if a file may have changed. Returns whether it did. */
  reloadIfChanged(): boolean {
    const stats = this.paths
      .flatMap(listSpecFiles)
      .map((path) => ({ path, stats: statSync(path, { throwIfNoEntry: false }) }));
    const version = stats.map(({ path, stats }) => `${path} ${stats?.ino} ${stats?.size} ${stats?.ctimeMs}`).join('\n');
    if (version === this.version) return false;
    this.reload();
    // A second write within the file system's time resolution would leave `version` as it is.
    const isSettled = stats.every(({ stats }) => stats && Math.abs(Date.now() - stats.ctimeMs) > CTIME_RESOLUTION_MS);
    this.version = isSettled ? version : undefined;
    return true;
  }

  /** Reads the files again. A spec whose text is unchanged stays the same object. */
  reload(): this {
    const paths = [...new Set(this.paths.flatMap(listSpecFiles))];
    this.checked = new Map(paths.map((path) => [path, this.check(path)]));
    const files = [...this.checked.values()].map(({ file }): SpecFile => {
      const spec = file.spec ?? this.own.get(file.path);
      return {
        ...file,
        spec,
        datasources: unique([
          ...file.datasources,
          ...(spec ? listTableSpecs(spec) : []).map(({ datasource }) => datasource),
        ]),
      };
    });
    const pathsByTable = groupPathsByTable(files);
    this.rejectDuplicates(files, pathsByTable);
    const before = this.own;
    this.rejectBreakingEdits(files);
    const specs = indexSpecs(files);
    const link = (spec: Spec): Spec | LinkProblem => withInputs(spec, (name) => specs.get(name));
    this.own = new Map(files.map(({ path, spec }) => [path, spec]));
    // An edit that closes a cycle is the one to be refused, not the specs that it draws in.
    const isEdited = ({ path, spec }: SpecFile): number => Number(before.get(path) !== spec);
    for (const file of files.toSorted((a, b) => isEdited(b) - isEdited(a))) {
      let result = file.spec && link(file.spec);
      if (result && 'message' in result) {
        if (!this.clusters && result.message.endsWith('no valid spec writes')) continue;
        file.error ??= new YamlFile(file.path, this.checked.get(file.path)?.text ?? '').describe(result);
        let earlier = before.get(file.path);
        // The edit may have changed `datasource`, and another file may have taken the earlier one.
        const isTaken = (table: string): boolean =>
          files.some((other) => other !== file && listWrittenTables(other.spec).includes(table));
        if (listWrittenTables(earlier).some(isTaken)) earlier = undefined;
        this.own.set(file.path, earlier);
        for (const table of earlier ? listTableSpecs(earlier) : []) specs.set(table.datasource, table);
        result = earlier && link(earlier);
      }
      file.spec = result && 'message' in result ? undefined : result;
    }
    this.files = files;
    return this;
  }

  /** An edit that takes a column away from a table that reads it is refused, so that both go on as before. */
  private rejectBreakingEdits(files: SpecFile[]): void {
    const edited = files.filter(({ path, spec }) => this.own.get(path) && spec && this.own.get(path) !== spec);
    for (const file of edited) {
      const earlier = this.own.get(file.path);
      const [specs, earlierSpecs] = [files, [...files, { ...file, spec: earlier }]].map(indexSpecs);
      for (const { spec: reader } of files.filter((other) => other !== file)) {
        const problem = reader && withInputs(reader, (name) => specs?.get(name));
        if (!problem || !('message' in problem) || !problem.tables) continue;
        if (
          earlier?.datasource !== file.spec?.datasource ||
          'message' in withInputs(reader, (name) => earlierSpecs?.get(name))
        )
          continue;
        file.error = `${file.path}:1: the edit waits for another spec: ${problem.path.join('.')} ${problem.message}`;
        file.spec = earlier;
      }
    }
  }

  /**
   * Of several files that name one table, only the one that this process already runs keeps it. Nothing tells a copy
   * from its original at a start, so then all are rejected. An invalid file counts, since it may be the original.
   */
  private rejectDuplicates(files: SpecFile[], pathsByTable: Map<string, string[]>): void {
    const ownerPaths = new Map(
      [...this.own].flatMap(([path, spec]) => listWrittenTables(spec).map((table) => [table, path] as const)),
    );
    for (const file of files) {
      for (const table of listWrittenTables(file.spec)) {
        const otherPaths = (pathsByTable.get(table) ?? []).filter((path) => path !== file.path);
        const ownerPath = ownerPaths.get(table);
        if (otherPaths.length === 0 || ownerPath === file.path) continue;
        file.spec = undefined;
        file.error ??=
          ownerPath && otherPaths.includes(ownerPath)
            ? `${file.path}:1: ${ownerPath} already writes the table ${table}`
            : `${file.path}:1: the table ${table} is also named by ${otherPaths.join(' and ')}. It is not loaded until only one spec names it`;
        break;
      }
    }
  }

  private check(path: string): { text?: string; file: SpecFile } {
    try {
      const text = readText(path);
      const known = this.checked.get(path);
      return known?.text === text ? known : { text, file: checkSpecFile(path, text, this.clusters, this.settings) };
    } catch (error) {
      if (error instanceof InputError) return { file: { path, error: error.message, datasources: [] } };
      throw error;
    }
  }
}
