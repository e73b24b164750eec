import { diagnose } from '../onboarding/doctor.ts';
import type { Diagnosis } from '../onboarding/verdict.ts';
import { findFile, MAX_PREVIEW_ROWS, previewFile, type Preview } from '../onboarding/preview.ts';
import { listSpecClusters, filterSpecsByCluster } from '../controller/clusters.ts';
import { getSpec } from '../controller/requests.ts';
import { InputError } from '../model/errors.ts';
import { truncate } from '../model/util.ts';
import { EXIT, type Options } from './program.ts';
import { formatColumns } from './render.ts';
import { print, withSession } from './session.ts';

export function preview(datasource: string, options: Options & { rows: number; file?: string }): Promise<number> {
  if (!Number.isInteger(options.rows) || options.rows < 1 || options.rows > MAX_PREVIEW_ROWS)
    throw new InputError(`--rows must be from 1 to ${MAX_PREVIEW_ROWS}.`);
  return withSession(options, { tables: [datasource], readOnly: true }, async ({ runtimes, specs }) => {
    const spec = getSpec(specs, datasource);
    if (spec.sources.length === 0)
      throw new InputError(`${datasource} has no files. Its statement is shown by: sluice plan ${datasource}`);
    const [runtime] = listSpecClusters(runtimes, spec, options.cluster);
    const results: Preview[] = [];
    for (const part of spec.sources) {
      const file = await findFile(runtime, part, options.file?.replace(/^s3:\/\/[^/]+\//, ''));
      if (file) results.push(await previewFile(runtime, part, file, options.rows));
    }
    const paths = spec.sources.map(({ source }) => source.path).join(' or ');
    if (results.length === 0)
      throw new Error(`No data file ${options.file ? 'with this key ' : ''}matches ${paths} from source.startAt on.`);
    print(options, spec.sources[0]?.sourceName ? results : results[0], () => results.map(renderPreview).join('\n\n'));
    return results.some(({ problems }) => problems.length > 0) ? EXIT.trouble : EXIT.ok;
  });
}

function renderPreview({ file, rows, problems }: Preview): string {
  const cell = (value: unknown): string =>
    truncate((typeof value === 'string' ? value : JSON.stringify(value)).replace(/\s/g, ' '), 40);
  const table = rows[0]
    ? formatColumns([Object.keys(rows[0]), ...rows.map((row) => Object.values(row).map(cell))])
    : ['No rows would load.'];
  return [`From ${file}, before any rollup:`, ...table, ...problems.map((problem) => `Bad row: ${problem}`)].join('\n');
}

export function doctor(options: Options): Promise<number> {
  return withSession(options, { readOnly: true }, async ({ runtimes, store }) => {
    const checks: Diagnosis[] = [];
    for (const [index, runtime] of runtimes.entries()) {
      const found = await diagnose(
        runtime,
        filterSpecsByCluster(runtime.cluster, store.specs),
        index === 0 ? store.errors : [],
      );
      checks.push(
        ...found.map((one) => (runtimes.length > 1 ? { ...one, check: `${runtime.cluster}: ${one.check}` } : one)),
      );
    }
    const line = ({ check, result, detail, fix }: (typeof checks)[number]): string =>
      `${result.padEnd(8)}${check}: ${detail}${fix ? `\n        Fix: ${fix}` : ''}`;
    print(options, { checks }, () => checks.map(line).join('\n'));
    return checks.some(({ result }) => result === 'problem') ? EXIT.trouble : EXIT.ok;
  });
}
