import { readdirSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { z } from 'zod';
import { InputError, getErrorMessage } from '../model/errors.ts';
import { buildSpec } from './build.ts';
import { checkDocument, checkSpec } from './check.ts';
import { configSchema, type Config } from './config-schema.ts';
import { applyDefaults } from './defaults.ts';
import type { Spec } from './spec.ts';
import { specSchema } from './spec-schema.ts';
import { listFindings, MISSING, readText, YamlFile, type Expansion } from './yaml-file.ts';

export function isPostgres(ledger: string): boolean {
  return /^postgres(ql)?:\/\//.test(ledger);
}

/** In the result, paths are absolute and `druid.ca` is the certificate itself. */
export function loadConfig(path: string, environment: NodeJS.ProcessEnv = process.env): Config {
  const file = new YamlFile(path);
  file.expand(environment, { ...getSpecExpansion([]), onlyKeys: ['defaults'] });
  file.expand(environment, { onlyKeys: Object.keys(configSchema.shape).filter((key) => key !== 'defaults') });
  const config = file.parse(configSchema);
  checkDefaults(file, config.defaults);
  const resolvePath = (relative: string): string => resolve(dirname(path), relative);
  const withCertificate = (druid: Config['druid']): Config['druid'] => ({
    ...druid,
    ca: druid.ca && readText(resolvePath(druid.ca)),
  });
  if (!isPostgres(config.ledger) && config.ledger.includes('://')) {
    throw file.error([{ path: ['ledger'], message: 'must be a file or a postgres:// address' }]);
  }
  return {
    ...config,
    specs: resolvePath(config.specs),
    ledger: isPostgres(config.ledger) ? config.ledger : resolvePath(config.ledger),
    druid: withCertificate(config.druid),
    clusters: Object.fromEntries(
      Object.entries(config.clusters).map(([name, druid]) => [name, withCertificate(druid)]),
    ),
  };
}

export function listSpecFiles(path: string): string[] {
  try {
    if (!statSync(path).isDirectory()) return [path];
    // Hidden names cover editors' lock files and the `..data` directories of a Kubernetes ConfigMap.
    return readdirSync(path, { recursive: true, encoding: 'utf8' })
      .filter((name) => /\.ya?ml$/i.test(name) && !/(^|[\\/])\./.test(name))
      .sort()
      .map((name) => join(path, name));
  } catch (error) {
    throw new InputError(`${path}: cannot be read: ${getErrorMessage(error)}`);
  }
}

/** What a config gives to its specs. */
export interface SpecSettings {
  defaults: Config['defaults'];
  /** The config's credentials, which no variable may carry into a spec. */
  secrets: string[];
  environment?: NodeJS.ProcessEnv;
}

export const NO_SPEC_SETTINGS: SpecSettings = { defaults: {}, secrets: [] };

export function getSpecSettings({ defaults, druid, clusters, http, reports, ledger }: Config): SpecSettings {
  const secrets = [
    ...[druid, ...Object.values(clusters)].flatMap(({ auth }) => [auth?.password, auth?.token]),
    ...http.tokens.map(({ token }) => token),
    ...(reports?.secret ?? []),
    ...(isPostgres(ledger) ? [ledger, URL.parse(ledger)?.password] : []),
  ];
  return { defaults, secrets: secrets.flatMap((secret) => secret || []) };
}

/** Reads only `specs` and `defaults`, so that the config's other variables need not be set. */
export function loadSpecSettings(
  path: string,
  environment: NodeJS.ProcessEnv = process.env,
): SpecSettings & { specs: string } {
  const file = new YamlFile(path);
  file.expand(environment, { ...getSpecExpansion([]), onlyKeys: ['defaults', 'specs'] });
  const { defaults, specs } = file.parse(
    z.object({ defaults: configSchema.shape.defaults, specs: configSchema.shape.specs }),
  );
  checkDefaults(file, defaults);
  return { defaults, secrets: [], specs: resolve(dirname(path), specs) };
}

/** A mistake is reported once, at its line in the config. Missing keys are the specs' to give. */
function checkDefaults(file: YamlFile, defaults: Config['defaults']): void {
  if (Object.keys(defaults).length === 0) return;
  const findings = listFindings(specSchema, defaults).filter(
    ({ message, isCustom }) => message !== MISSING && !isCustom,
  );
  if (findings.length > 0)
    throw file.error(findings.map((finding) => ({ ...finding, path: ['defaults', ...finding.path] })));
}

/** A spec's values reach Druid's tasks, the logs and the API. */
function getSpecExpansion(secrets: string[]): Expansion {
  const isSecret = (name: string, value: string): boolean =>
    /SECRET|PASSWORD|TOKEN|CREDENTIAL|(ACCESS|API|PRIVATE)_?KEY/i.test(name) || secrets.includes(value);
  return {
    resolvesTypes: true,
    checkVariable: (name, value) => (isSecret(name, value) ? 'holds a secret, which a spec must not' : undefined),
  };
}

export function parseSpec(
  file: YamlFile,
  { defaults, secrets, environment = process.env }: SpecSettings = NO_SPEC_SETTINGS,
): Spec {
  file.expand(environment, getSpecExpansion(secrets));
  let writtenKeys: unknown;
  const document = file.parse(specSchema, (value) => (writtenKeys = applyDefaults(value, defaults)));
  const unusable = checkDocument(document);
  if (unusable.length > 0) throw file.error(unusable);
  const spec = buildSpec(document);
  const findings = checkSpec(spec, document);
  if (findings.length > 0) throw file.error(findings);
  return { ...spec, writtenKeys };
}
