import { call, column } from '../compiler/expr.ts';
import { buildDimension, type Projection } from '../compiler/projection.ts';
import { createStagedReader } from '../compiler/readers/staged.ts';
import type { Runtime } from '../controller/runtime.ts';
import { getErrorMessage } from '../model/errors.ts';
import { getStagedColumn } from '../model/file-schema.ts';
import { PartUploader } from '../scan/staged-parts.ts';
import { StagedWriter } from '../scan/staged-writer.ts';
import { deleteCopies, getTempDirectory } from '../scan/staging.ts';
import { sampleRows } from './preview.ts';
import { ok, problem, type Verdict } from './verdict.ts';

export const STAGING_FIX = 'Give Sluice s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject below staging.';

/** Stages one row, has Druid read it, and deletes it. */
export async function checkStaging(runtime: Runtime, isDruidReachable: boolean): Promise<Verdict> {
  const { store, config, newId } = runtime;
  if (!config.staging) return ok('It is not set, so a file that Druid cannot read exactly is held.');
  const directory = getTempDirectory(config.staging, newId());
  const uploader = new PartUploader(store, directory);
  const writer = new StagedWriter([], uploader, { keepsContent: true, isUtc: true });
  await writer.writeRows([{ values: [], content: directory.prefix }]);
  const fileSchema = await writer.close();
  const reader = createStagedReader(fileSchema);
  await using cleanup = new AsyncDisposableStack();
  cleanup.defer(() => deleteCopies(store, directory));
  const [key = ''] = uploader.copy.keys;
  if (!(await store.head(directory.bucket, key))) return problem(`${key} was written, but is not there.`, STAGING_FIX);
  if (!isDruidReachable) return ok('Sluice can write it.');

  const projection: Projection = {
    from: { reader, ...uploader.copy, joins: [] },
    time: call('MILLIS_TO_TIMESTAMP', 0),
    columns: [buildDimension('content', column(getStagedColumn(fileSchema, 'content'), 'string'))],
    rollup: false,
    partition: 'hour',
    clusterBy: [],
  };
  const answer = await sampleRows(runtime, projection, 1).then(([row]) => row?.content, getErrorMessage);
  return answer === directory.prefix
    ? ok('Sluice can write it, and Druid can read it.')
    : problem(
        `Druid did not return the row in ${key}: ${JSON.stringify(answer)}`,
        "Give Druid's role s3:GetObject below staging.",
      );
}
