import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { SpecStore } from '../controller/spec-store.ts';
import { InputError } from '../model/errors.ts';
import { listTableSpecs } from '../spec/link.ts';
import { loadSpecSettings } from '../spec/load.ts';
import type { Spec } from '../spec/spec.ts';
import { diffSpecs, type TableDiff } from '../status/spec-diff.ts';
import { getConfigPath } from './config.ts';
import { EXIT, type Options } from './program.ts';
import { print } from './session.ts';

/** A directory with a `sluice.yaml` stands for that config's specs and defaults. */
function loadSpecs(path: string, options: Options): Spec[] {
  const ownConfig = join(path, 'sluice.yaml');
  const hasOwnConfig = existsSync(path) && statSync(path).isDirectory() && existsSync(ownConfig);
  const config = hasOwnConfig ? ownConfig : getConfigPath(options);
  const settings = existsSync(config) || options.config !== undefined ? loadSpecSettings(config) : undefined;
  const store = new SpecStore([hasOwnConfig && settings ? settings.specs : path], undefined, settings).reload();
  if (store.errors.length > 0) throw new InputError(store.errors.join('\n'));
  return store.files.flatMap(({ spec }) => (spec ? listTableSpecs(spec) : []));
}

export function printSpecDiff(oldPath: string, newPath: string, options: Options): number {
  const tables = diffSpecs(loadSpecs(oldPath, options), loadSpecs(newPath, options));
  print(options, { tables }, () => tables.map(renderTable).join('\n\n') || 'No table changes.');
  return tables.some(({ destroys }) => destroys.length > 0) ? EXIT.trouble : EXIT.ok;
}

function renderTable({ datasource, change, changes, needsRebuild, destroys, notes }: TableDiff): string {
  const formatValue = (value: unknown): string => (value === undefined ? 'unset' : JSON.stringify(value));
  return [
    `${datasource}: ${change}`,
    ...changes.map((one) => `  ${one.key}: ${formatValue(one.old)} -> ${formatValue(one.new)}`),
    ...needsRebuild.map((reason) => `  Needs a rebuild: ${reason}`),
    ...destroys.map((loss) => `  Destroys data: ${loss}`),
    ...notes.map((note) => `  Note: ${note}`),
  ].join('\n');
}
