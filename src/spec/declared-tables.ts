/** A key at any depth, so that wrong indentation and JSON are covered. */
const DATASOURCE_VALUE = /(?:^|[{,])[ \t\uFEFF]*["']?datasource["']?[ \t]*:\s*["']?([\w.-]+)(?![\w.-]*\$)/gm;
const TOP_LEVEL_VALUE = /^\w+[ \t:=]+["']?([\w.-]+)["']?[ \t]*(?:#.*)?$/gm;

/**
 * The tables that a rejected spec may be meant to write. `text` need not be valid YAML. Without a `datasource` key,
 * which may be misspelled, every top-level value counts.
 */
export function findDeclaredTables(text: string): string[] {
  const findValues = (pattern: RegExp): string[] => [...text.matchAll(pattern)].flatMap(([, value]) => value ?? []);
  const names = findValues(DATASOURCE_VALUE);
  return names.length > 0 ? names : findValues(TOP_LEVEL_VALUE);
}
