import { normalizeName } from '../inspect/names.ts';
import { parsePathKeys } from '../model/json-path.ts';
import { formatCount, groupBy, sum, unique, type NonEmpty } from '../model/util.ts';
import type { ColumnType } from '../spec/spec.ts';
import type { Sample, SampledColumn } from './samples/sample.ts';

const MAX_LOG_KEYS = 100;

export interface GuessedDimension {
  name: string;
  type: ColumnType;
  from: string;
  optional: boolean;
}

/** Adds to `notes` what it leaves out. */
export function guessDimensions(
  samples: Sample[],
  timeFields: string[],
  captures: string[],
  notes: string[],
): GuessedDimension[] {
  const isLog = samples[0]?.source.format === 'logs';
  const columns = groupBy(
    samples.flatMap((sample) => sample.columns),
    ({ field }) => (isLog ? field : normalizeName(field)),
  );
  const dimensions = new Map<string, GuessedDimension>();
  for (const name of [...captures, ...(isLog ? ['line'] : [])])
    dimensions.set(name, { name, type: 'string', from: name, optional: false });
  const omitted = new Set([...timeFields, ...captures].map(normalizeName));
  // One file may show an object's keys, where another has too many for that.
  const jsonPaths = columns.flatMap((seen) =>
    seen.some(({ type }) => type === 'json') ? `${parsePathKeys(seen[0].field)?.join('\n')}\n` : [],
  );
  for (const seen of isLog ? selectCommonColumns(columns, timeFields[0] ?? '', notes) : columns) {
    const [{ field }] = seen;
    const keys = parsePathKeys(field) ?? [field];
    const why = seen.find((column) => column.why)?.why;
    if (why) notes.push(`${field} is left out, because ${why}.`);
    if (why || omitted.has(normalizeName(field)) || jsonPaths.some((path) => keys.join('\n').startsWith(path)))
      continue;
    // Where it is null throughout, another file may show it to be an object.
    const isParent =
      seen.every(({ type }) => !type) &&
      columns.some(([other]) =>
        parsePathKeys(other.field)
          ?.join('\n')
          .startsWith(`${keys.join('\n')}\n`),
      );
    if (isParent) continue;
    let name =
      keys
        .join('_')
        .replace(/\p{Cc}/gu, '_')
        .replace(/^_{2,}/, '_')
        .trim() || '_';
    while (dimensions.has(name)) name += '_';
    const optional = !isLog && (seen.length < samples.length || seen.some(({ isSparse }) => isSparse));
    dimensions.set(name, { name, type: findCommonType(seen), from: field, optional });
  }
  return [...dimensions.values()];
}

export function toDimensionEntry({ name, type, from, optional }: GuessedDimension): unknown {
  const details = { ...(name !== from && { from }), ...(optional && { optional }) };
  return Object.keys(details).length > 0 ? { type, ...details } : type;
}

function selectCommonColumns(
  columns: NonEmpty<SampledColumn>[],
  timeColumn: string,
  notes: string[],
): NonEmpty<SampledColumn>[] {
  const uses = (seen: SampledColumn[]): number => sum(seen.map(({ values }) => values.length));
  const level = columns.filter(([{ field }]) => field === 'level');
  const keys = columns
    .filter(([{ field }]) => field !== 'level' && field !== timeColumn)
    .sort((a, b) => uses(b) - uses(a));
  if (keys.length > MAX_LOG_KEYS)
    notes.push(`${formatCount(keys.length - MAX_LOG_KEYS, 'rarer key')} are left out. They stay in the column line.`);
  return [...level, ...keys.slice(0, MAX_LOG_KEYS)];
}

function findCommonType(seen: SampledColumn[]): ColumnType {
  const types = unique(seen.flatMap(({ type }) => type ?? []));
  if (types.length <= 1) return types[0] ?? 'string';
  return (['json', 'strings', 'string'] as const).find((type) => types.includes(type)) ?? 'double';
}
