// What `format: logs` takes for a time, a level and a key. The patterns mean the same in Java and JavaScript.

export const LOCAL_STAMP = String.raw`\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?`;
export const ISO_STAMP = String.raw`${LOCAL_STAMP}(?:Z|[+-]\d\d(?::?\d\d)?)?`;
export const LEVELS = 'TRACE|DEBUG|INFO|NOTICE|WARNING|WARN|ERROR|SEVERE|CRITICAL|FATAL';
export const KEY = String.raw`[A-Za-z_@][\w.@-]*`;
/** How deep brackets may nest inside a value. */
export const MAX_BRACKETS = 6;
/** The fields that a line can also have without a key. */
export const POSITIONAL_FIELDS = ['time', 'level'];

export function getLogKey(field: string): string {
  return field.replace(/^\$\./, '');
}
