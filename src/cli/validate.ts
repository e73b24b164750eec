import { existsSync } from 'node:fs';
import { listClusterNames } from '../controller/clusters.ts';
import { SpecStore } from '../controller/spec-store.ts';
import { InputError } from '../model/errors.ts';
import { formatCount } from '../model/util.ts';
import { getSpecSettings, loadSpecSettings } from '../spec/load.ts';
import { readConfig, getConfigPath } from './config.ts';
import { EXIT, type Options } from './program.ts';

export function validate(paths: string[], options: Options): Promise<number> {
  const errors: string[] = [];
  let store = new SpecStore([]);
  try {
    // Specs that are named can be checked where there is no config, as in an editor or a pull request.
    const config = paths.length === 0 || options.config !== undefined ? readConfig(options) : undefined;
    store = new SpecStore(
      paths.length > 0 ? paths : [config?.specs ?? ''],
      paths.length === 0 && config ? listClusterNames(config) : undefined,
      config
        ? getSpecSettings(config)
        : existsSync(getConfigPath(options))
          ? loadSpecSettings(getConfigPath(options))
          : undefined,
    ).reload();
    if (store.files.length === 0) errors.push(`${paths.join(', ') || config?.specs} holds no specs.`);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    errors.push(error.message);
  }
  errors.push(...store.errors);
  const warnings = store.files.flatMap((file) => file.warning ?? []);
  const tables = store.specs.map((spec) => spec.datasource);

  if (options.json) console.log(JSON.stringify({ valid: errors.length === 0, tables, errors, warnings }, undefined, 2));
  else {
    for (const line of [...errors, ...warnings.map((warning) => `warning: ${warning}`)]) console.error(line);
    const withConfig = paths.length === 0 && existsSync(getConfigPath(options)) ? `${getConfigPath(options)} and ` : '';
    if (errors.length === 0)
      console.log(
        `Valid: ${withConfig}${formatCount(tables.length, 'spec')} (${tables.slice(0, 10).join(', ')}${tables.length > 10 ? ', …' : ''}).`,
      );
  }
  return Promise.resolve(errors.length > 0 ? EXIT.badInput : EXIT.ok);
}
