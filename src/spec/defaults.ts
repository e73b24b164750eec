type Mapping = Record<string, unknown>;

/** What only a table with files, or only one that is no snapshot, can have. */
const FILE_KEYS = ['source', 'time', 'filter', 'latest', 'joins', 'dimensions', 'metrics'];
const HISTORY_KEYS = ['tiers', 'chunk', 'retention'];
/** Of each group, a mapping has at most one key, so the spec's choice replaces the default's. */
const EXCLUSIVE_KEYS = [
  ['marker', 'manifest', 'trigger'],
  ['column', 'sql'],
];
/** Their entries are taken whole. */
const NAMED_ENTRIES = ['dimensions', 'metrics', 'joins', 'map', 'context'];

function isMapping(value: unknown): value is Mapping {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function omitKeys(mapping: Mapping, keys: string[]): Mapping {
  return Object.fromEntries(Object.entries(mapping).filter(([key]) => !keys.includes(key)));
}

function mergeValues(base: unknown, given: unknown, key = ''): unknown {
  if (given === undefined) return base;
  if (!isMapping(base) || !isMapping(given)) return given;
  if (NAMED_ENTRIES.includes(key)) return { ...base, ...given };
  const replaced = EXCLUSIVE_KEYS.filter((group) => group.some((name) => name in given)).flat();
  const merged = Object.entries(given).map(([name, value]): [string, unknown] => [
    name,
    mergeValues(base[name], value, name),
  ]);
  return { ...omitKeys(base, replaced), ...Object.fromEntries(merged) };
}

/** Mappings merge, and any other value of the spec replaces the default, as null does. `defaults.source` lies beneath each source. */
export function applyDefaults(document: unknown, defaults: Mapping): unknown {
  if (!isMapping(document)) return document;
  const { from, source, sources } = document;
  if (from) return mergeValues(omitKeys(defaults, FILE_KEYS), document);
  if (Array.isArray(sources))
    return mergeValues(omitKeys(defaults, ['source']), {
      ...document,
      sources: sources.map((entry) => mergeValues(defaults.source, entry)),
    });
  const isSnapshot = isMapping(source) && source.snapshot === true;
  return mergeValues(omitKeys(defaults, isSnapshot ? [...HISTORY_KEYS, 'time'] : []), document);
}
