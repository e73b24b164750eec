import { normalizeName } from '../inspect/names.ts';
import type { FileSchema, ValueKind } from '../model/file-schema.ts';
import { isReady, type SourceFile } from '../model/file.ts';
import type { Hold } from '../model/hold.ts';
import { parsePath, WHOLE_RECORD } from '../model/json-path.ts';
import { addNotice, removeNotices } from '../model/table.ts';
import { truncate } from '../model/util.ts';
import type { Context } from '../runs/context.ts';
import { getSourceSpec } from '../spec/spec.ts';

const MAX_UNUSED_COLUMNS = 500;
const UNUSED_NOTICE = 'columns that the spec does not use:';

/** Widths, units and scales may differ from file to file. A change between these is drift. */
const FAMILIES: Record<ValueKind, string | undefined> = {
  text: undefined,
  string: 'text',
  boolean: 'a boolean',
  list: 'a list',
  long: 'a number',
  double: 'a number',
  decimal: 'a number',
  bigDecimal: 'a number',
  decimalText: 'a number',
  json: undefined,
  isoDate: 'a time',
  days: 'a time',
  millis: 'a time',
  micros: 'a time',
  nanos: 'a time',
};

/** Compares a new file's column types with those of the table's earlier files, and remembers them if they pass. */
export function checkTypeDrift({ spec, table }: Context, file: SourceFile, fileSchema: FileSchema): Hold | undefined {
  const known = new Map(table.fieldTypes);
  const { fields, time } = getSourceSpec(spec, file.source?.name);
  for (const { name, optional, type } of fields) {
    const key = file.source ? `${file.source.name}/${name}` : name;
    const kind = Object.hasOwn(fileSchema.fields, name) ? fileSchema.fields[name]?.kind : undefined;
    const family = kind && FAMILIES[kind];
    const before = known.get(key) ?? [];
    if (!family || optional || name === time.column || type === 'time' || before.includes(family)) continue;
    if (before.length > 0 && isReady(file) && !file.isTypeChangeAccepted) {
      return {
        code: 'type_changed',
        message: `${file.key} has ${name} as ${family}, where other files have ${before[0]}.`,
      };
    }
    known.set(key, [...before, family]);
  }
  table.fieldTypes = [...known];
  return undefined;
}

export function reportUnusedColumns({ table, clock, log }: Context, file: SourceFile, unused: string[]): void {
  const added = unused.map((name) => truncate(name, 100)).filter((name) => !table.unusedColumns.includes(name));
  if (added.length === 0 || table.unusedColumns.length >= MAX_UNUSED_COLUMNS) return;
  table.unusedColumns.push(...added.slice(0, MAX_UNUSED_COLUMNS));
  const message = `${file.key} has ${UNUSED_NOTICE} ${truncate(added.join(', '), 300)}.`;
  addNotice(table, clock.now(), message);
  log.warn(message);
}

/** After an edit, reports only the columns that the spec still does not read. */
export function updateUnusedColumns({ table, spec, clock }: Context): void {
  const fieldNames = spec.sources.flatMap(({ fields }) => fields.map(({ name }) => name));
  const usedNames = new Set(fieldNames.map((name) => normalizeName(String(parsePath(name)?.[0] ?? name))));
  const unused = table.unusedColumns.filter(
    (name) => !usedNames.has(WHOLE_RECORD) && !usedNames.has(normalizeName(name)),
  );
  if (unused.length === table.unusedColumns.length) return;
  table.unusedColumns = unused;
  removeNotices(table, UNUSED_NOTICE);
  if (unused.length > 0)
    addNotice(table, clock.now(), `Files have ${UNUSED_NOTICE} ${truncate(unused.join(', '), 300)}.`);
}
