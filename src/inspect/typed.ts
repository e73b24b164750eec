import type { FieldSource, FileSchema, ValueKind } from '../model/file-schema.ts';
import { formatPath, isPath, parsePathKeys } from '../model/json-path.ts';
import { isJsonType } from '../spec/fields.ts';
import type { ReadField, ReadPlan } from '../spec/read-plan.ts';
import { isWholeRecord } from './delimited.ts';
import { filterMissingFields, Names } from './names.ts';
import { FileProblem } from './source.ts';

/** A double holds every decimal of up to this many digits. */
export const DOUBLE_DIGITS = 15;

/** A column of a file that carries its own schema. Without `kind` or `children`, Druid cannot read it faithfully. */
export interface TypedColumn extends Partial<Omit<FieldSource, 'name' | 'index'>> {
  name: string;
  /** The file's own name for its type. */
  type: string;
  children?: TypedColumn[];
  /** Of a map, whose keys only the rows know. */
  mapValue?: TypedColumn;
  /** Of a list. */
  item?: TypedColumn;
  /** Of a scalar that Sluice can transcode. */
  stagedKind?: ValueKind;
  /** A decimal with more digits than a double holds. */
  isWideDecimal?: true;
  /** Druid's reader is less exact than Sluice's. */
  gainsFromTranscoding?: true;
  /** No row has a value, so its declared type says nothing. */
  isAllNull?: true;
}

/** Where a field is in each record, and how it is staged. */
export interface TypedField {
  keys: string[];
  source: FieldSource;
}

export interface TypedLayout {
  /** As Druid reads them. Complete only without `obstacle`. */
  fields: FileSchema['fields'];
  /** Undefined if one of them cannot be transcoded. */
  stagedFields?: Map<string, TypedField>;
  unused: string[];
  /** Why Druid cannot read the file. */
  obstacle?: string;
  /** Druid would refuse or round some values that it loads exactly from a transcoded copy. */
  gainsFromTranscoding: boolean;
}

export function inspectTyped(columns: TypedColumn[], plan: ReadPlan): TypedLayout {
  const names = new Names(columns.map((column) => column.name));
  const layout: TypedLayout = { fields: {}, stagedFields: new Map(), unused: [], gainsFromTranscoding: false };
  const presentNames = new Set<string>();
  for (const field of plan.fields) {
    const steps = parsePathKeys(field.name);
    if (!steps) throw new FileProblem(`has a schema, so ${field.name} must be a plain path such as $.geo.city.`);
    const path = isWholeRecord(field) ? [] : resolve(columns, steps, names);
    if (!path) continue;
    presentNames.add(field.name);
    if (path.some(({ isAllNull }) => isAllNull)) continue;

    const column = path.at(-1) ?? { name: '', type: 'its whole record', children: columns };
    const keys = path.map((step) => step.name);
    const isInMap = path.slice(0, -1).some(({ mapValue }) => mapValue);
    const [kind, stagedKind] = [path[0] && getDirectKind(column, field, isInMap, plan), getStagedKind(column, field)];
    const cause = `has ${field.name} as ${column.type}${isInMap ? ' in a map' : ''}, which`;
    if (!kind && !stagedKind)
      throw new FileProblem(`${cause} cannot be loaded as the spec declares it.`, 'column_type');
    const { scale, isRounded, mayBeUnscaled, local, defects } = column;
    const name = isPath(field.name) ? formatPath(keys) : column.name;
    if (kind) layout.fields[field.name] = { name, kind, scale, isRounded, mayBeUnscaled, local, defects };
    else layout.obstacle ??= `${cause} Druid cannot read exactly.`;
    if (stagedKind) layout.stagedFields?.set(field.name, { keys, source: { name, kind: stagedKind, local } });
    else layout.stagedFields = undefined;
    if (column.gainsFromTranscoding) layout.gainsFromTranscoding = true;
    if (kind === 'bigDecimal' && (plan.isNative || (isRounded && column.isWideDecimal && !field.isApproximate)))
      layout.gainsFromTranscoding = true;
  }
  const [missing] = filterMissingFields(plan.fields, (name) => presentNames.has(name));
  if (missing) throw names.describeMissingField(missing);
  return { ...layout, unused: plan.fields.some(isWholeRecord) ? [] : names.unused };
}

/** Inside a map or list, Druid's readers convert no logical type. */
function isPlain({ kind, type }: TypedColumn): boolean {
  return kind !== undefined && ['text', 'string', 'long', 'double', 'boolean'].includes(kind) && !/decimal/i.test(type);
}

function listLeaves(column: TypedColumn): TypedColumn[] {
  const below = column.mapValue ?? column.item;
  return (below ? [below] : column.children)?.flatMap(listLeaves) ?? [column];
}

function isContainer({ children, mapValue, item }: TypedColumn): boolean {
  return (children ?? mapValue ?? item) !== undefined;
}

function getDirectKind(
  column: TypedColumn,
  field: ReadField,
  isInMap: boolean,
  { format }: ReadPlan,
): ValueKind | undefined {
  const { kind, isWideDecimal } = column;
  if (isJsonType(field.type) && isContainer(column)) {
    // Druid 27 cannot print the reader's own objects for a struct, or for an Avro string.
    return !isInMap && format !== 'avro' && column.item && isPlain(column.item) ? 'json' : undefined;
  }
  if (isInMap) return isPlain(column) ? 'text' : undefined;
  if (kind === 'list') return field.type === 'strings' ? kind : undefined;
  return isWideDecimal && kind === 'double' && !field.isApproximate ? undefined : kind;
}

function getStagedKind(column: TypedColumn, { type }: ReadField): ValueKind | undefined {
  if (!listLeaves(column).every(({ stagedKind }) => stagedKind)) return undefined;
  const isUnion = column.stagedKind === 'json';
  if (!isContainer(column) && !isUnion) return column.stagedKind;
  if (isJsonType(type)) return 'json';
  if (type === 'strings' && (isUnion || (column.item && !isContainer(column.item)))) return 'list';
  return isUnion ? 'text' : undefined;
}

function resolve(
  columns: TypedColumn[],
  [step = '', ...rest]: string[],
  names = new Names(columns.map(({ name }) => name)),
): TypedColumn[] | undefined {
  const column = columns[names.indexOf(step) ?? -1];
  return column && resolveBelow(column, rest);
}

function resolveBelow(column: TypedColumn, steps: string[]): TypedColumn[] | undefined {
  const [key, ...rest] = steps;
  if (key === undefined || column.isAllNull) return [column];
  // Each branch of a union may have other fields, so they are looked up row by row, like the keys of a map.
  const value = column.mapValue ?? (column.stagedKind === 'json' ? { ...column, kind: undefined } : undefined);
  const below = value ? resolveBelow({ ...value, name: key }, rest) : resolve(column.children ?? [], steps);
  return below && [column, ...below];
}

/** Druid turns only lists of plain values into a multi-value string faithfully. */
export function listOf(name: string, item: TypedColumn | undefined): TypedColumn {
  const isDirect = item?.kind === 'string' || item?.kind === 'long' || item?.kind === 'text';
  const defects = item?.kind === 'text' ? ['encoding' as const] : undefined;
  return { name, type: `a list of ${item?.type}`, item, kind: isDirect ? 'list' : undefined, defects };
}
