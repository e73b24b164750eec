import { existsSync, mkdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { parseDocument, stringify } from 'yaml';
import { checkSpecFile } from '../controller/spec-store.ts';
import { getErrorMessage, InputError } from '../model/errors.ts';
import { convertFile } from '../onboarding/convert.ts';
import { draftFromBucket } from '../onboarding/init.ts';
import { specText, type Draft } from '../onboarding/spec-text.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import { S3Store } from '../s3/s3-store.ts';
import { createSampleScanner } from '../scan/sample-inspector.ts';
import { configSchema, type Config } from '../spec/config-schema.ts';
import { getSpecSettings } from '../spec/load.ts';
import { s3Access } from '../spec/spec-schema.ts';
import type { Spec } from '../spec/spec.ts';
import { parseInput } from '../spec/values.ts';
import { readText } from '../spec/yaml-file.ts';
import { preview } from './assist.ts';
import { getConfigPath, readConfig } from './config.ts';
import { EXIT, type Options } from './program.ts';
import { stripControlCharacters } from './session.ts';

const DEFAULT_DRUID = 'http://127.0.0.1:8888';
const PREVIEW_ROWS = 5;

export interface InitOptions extends Options {
  from?: string;
  path?: string;
  datasource?: string;
  out?: string;
  druid?: string;
  staging?: string;
  header?: boolean;
}

function printMessages(...lines: string[]): void {
  for (const line of lines) console.error(stripControlCharacters(line));
}

export async function initProject(prefix: string | undefined, options: InitOptions): Promise<number> {
  if ((prefix === undefined) === (options.from === undefined))
    throw new InputError('Give either an s3:// prefix or --from FILE.');
  if (options.path !== undefined && options.from === undefined) throw new InputError('--path goes with --from.');
  const { config, saveConfig } = prepareConfig(options);
  const settings = getSpecSettings(config);
  using rootStore = new S3Store(config.s3);
  const store = rootStore.withAccess(
    s3Access.safeParse((config.defaults.source as { s3?: unknown } | undefined)?.s3).data,
  );
  const draft = await (prefix === undefined
    ? convertFile(store, options.from ?? '', options.path)
    : draftFromBucket(store, prefix, { hasHeader: options.header }));
  const datasource = (draft.spec.datasource = options.datasource ?? draft.spec.datasource);

  const directory = existsSync(config.specs) && statSync(config.specs).isFile() ? dirname(config.specs) : config.specs;
  const out = options.out ?? join(directory, `${datasource.replace(/[^\w-]/g, '_')}.yaml`);
  const { spec, error } = checkSpecFile(out, specText(draft), undefined, settings);
  const choices = [
    ...(draft.choices ?? []),
    ...(spec && !config.staging ? await listStagingChoices(rootStore, spec, draft) : []),
  ];
  const text = specText({ ...draft, choices });
  if (out === '-') process.stdout.write(text);
  else {
    if (existsSync(out)) throw new InputError(`${out} exists. Choose another --datasource or --out.`);
    mkdirSync(dirname(out), { recursive: true });
    writeFileSync(out, text);
    printMessages(`Wrote ${[out, ...saveConfig()].join(' and ')}.`);
  }
  printMessages(...draft.notes);
  if (choices.length > 0 || error) {
    printMessages(
      'Only you can decide this, before the table can load:',
      ...(choices.length > 0 ? choices : [checkSpecFile(out, text, undefined, settings).error ?? '']),
    );
    return EXIT.trouble;
  }
  if (options.out !== undefined) return EXIT.ok;
  // The spec is written either way, and `doctor` explains a cluster that does not answer.
  const isShown = await preview(datasource, { ...options, rows: PREVIEW_ROWS }).then(
    () => true,
    (cause: unknown) => printMessages(`There is no preview: ${getErrorMessage(cause)}`),
  );
  const flags = options.config === undefined ? '' : ` --config ${options.config}`;
  printMessages(`Next: sluice ${isShown ? `run ${datasource}` : 'doctor'}${flags}`);
  return EXIT.ok;
}

/** The config as it will be. `saveConfig` writes it if it is new or gets `staging`, and returns the paths written. */
function prepareConfig(options: InitOptions): { config: Config; saveConfig: () => string[] } {
  const { druid, staging } = options;
  const path = getConfigPath(options);
  const given = { druid: { url: druid ?? DEFAULT_DRUID }, staging };
  const checked = parseInput(configSchema, given);
  const save = (text: string): string[] => (writeFileSync(path, text), [path]);
  if (!existsSync(path))
    return {
      config: { ...checked, specs: join(dirname(path), checked.specs) },
      saveConfig: () => save(stringify(given)),
    };

  const config = readConfig(options);
  if (druid !== undefined && checked.druid.url !== config.druid.url)
    throw new InputError(`${path} has the Druid ${config.druid.url}. Edit it there, or leave out --druid.`);
  if (staging === undefined || config.staging) return { config, saveConfig: () => [] };
  const document = parseDocument(readText(path));
  document.set('staging', staging);
  return { config: { ...config, staging: checked.staging }, saveConfig: () => save(String(document)) };
}

async function listStagingChoices(store: ObjectStore, spec: Spec, { sampledFiles = [] }: Draft): Promise<string[]> {
  const scanSample = createSampleScanner(store);
  const requests = spec.sources.flatMap(({ template, source, readPlan }) =>
    sampledFiles.map((object) => ({ bucket: template.bucket, access: source.s3, object, plan: readPlan })),
  );
  for (const result of await Promise.all(requests.map(scanSample))) {
    if (result.kind !== 'held' || result.hold.code !== 'needs_staging') continue;
    return [
      `${result.hold.message} Sluice can transcode it, given a prefix to write to: add staging: s3://BUCKET/PREFIX/ to the config, as init --staging does.`,
    ];
  }
  return [];
}
