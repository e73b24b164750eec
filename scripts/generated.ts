import { z } from 'zod';
import { configSchema } from '../src/spec/config-schema.ts';
import { specSchema } from '../src/spec/spec-schema.ts';

interface Node {
  type?: string;
  description?: string;
  default?: unknown;
  enum?: unknown[];
  const?: unknown;
  pattern?: string;
  required?: string[];
  properties?: Record<string, Node>;
  additionalProperties?: Node | boolean;
  items?: Node;
  anyOf?: Node[];
}

function variants(node: Node): Node[] {
  return node.anyOf ? node.anyOf.flatMap(variants) : [node];
}

function valuesOf(node: Node): string {
  const names = variants(node).flatMap((variant) => {
    if (variant.enum ?? variant.const) return (variant.enum ?? [variant.const]).map((value) => `\`${String(value)}\``);
    if (variant.pattern?.includes('ms|s|m')) return 'duration';
    return { array: 'list', object: 'mapping', string: 'text' }[variant.type ?? ''] ?? variant.type ?? [];
  });
  // Text is also taken for numbers and flags, since that is all an environment variable can give.
  const isScalar = names.includes('number') || names.includes('boolean');
  return [...new Set(names)].filter((name) => name !== 'text' || !isScalar).join(', ');
}

function rows(node: Node, path: string): string[] {
  return variants(node).flatMap(({ properties = {}, required = [], additionalProperties, items }) => [
    ...Object.entries(properties).flatMap(([key, child]) => {
      const shown =
        child.default === undefined || typeof child.default === 'object'
          ? ''
          : `\`${JSON.stringify(child.default).replaceAll('"', '')}\``;
      const row = `| \`${path}${key}\` | ${valuesOf(child)} | ${required.includes(key) ? 'required' : shown} | ${child.description ?? ''} |`;
      return [row, ...rows(child, `${path}${key}.`)];
    }),
    ...(typeof additionalProperties === 'object' ? rows(additionalProperties, `${path}NAME.`) : []),
    ...(items ? rows(items, `${path.slice(0, -1)}[].`) : []),
  ]);
}

/** An entry of `sources` has the keys of `source`, and one of `clusters` those of `druid`. */
function withoutRepeats(all: string[]): string[] {
  const original = (row: string): string =>
    row.replace('`sources[].', '`source.').replace('`clusters.NAME.', '`druid.');
  return all.filter((row) => original(row) === row || !all.includes(original(row)));
}

/** The files that follow from the zod schemas, by path. */
export function generatedFiles(): Record<string, string> {
  const [spec, config] = [specSchema, configSchema].map((schema) =>
    z.toJSONSchema(schema, { io: 'input', target: 'draft-7' }),
  );
  const table = (schema: unknown): string =>
    ['| Key | Value | Default | Meaning |', '|---|---|---|---|', ...withoutRepeats(rows(schema as Node, ''))].join(
      '\n',
    );
  return {
    'schema/spec.schema.json': `${JSON.stringify(spec, undefined, 2)}\n`,
    'schema/config.schema.json': `${JSON.stringify(config, undefined, 2)}\n`,
    'docs/reference.md': `# Reference

Use this page to look up the type, default and meaning of a key in a spec or in \`sluice.yaml\`. It is generated from the
schemas by \`npm run schema\`. A duration looks like \`30s\`, \`1h30m\` or \`7d\`. A dot in a key stands for nesting, so
\`source.ready.marker\` is written as:

\`\`\`yaml
source:
  ready: { marker: _SUCCESS }
\`\`\`

## Spec

${table(spec)}

## Config

In values, \`\${NAME}\` and \`\${NAME:-default}\` read the environment; inside \`{ }\`, put them in quotes. Paths are relative to the file.

${table(config)}
`,
  };
}
