import { z } from 'zod';
import { getQueryId, getTaskId } from '../compiler/job.ts';
import { buildSelect } from '../compiler/msq.ts';
import { PROBLEM, projectPreview, type Projection } from '../compiler/projection.ts';
import { GOOD } from '../compiler/rows.ts';
import type { Runtime } from '../controller/runtime.ts';
import type { Row } from '../druid/druid.ts';
import { getErrorText } from '../druid/http.ts';
import { InputError } from '../model/errors.ts';
import { getFileId, type SourceFile } from '../model/file.ts';
import { formatFix } from '../model/hold.ts';
import { MINUTE } from '../model/time.ts';
import { buildInput } from '../plan/inputs.ts';
import { buildScanRequest } from '../scan/inspector.ts';
import { scanFile } from '../scan/scan.ts';
import { deleteCopies, getTempDirectory } from '../scan/staging.ts';
import { getListedPartitions, listSources } from '../sources/list-sources.ts';
import type { SourceSpec } from '../spec/spec.ts';
import { toInspection } from '../tables/inspections.ts';
import { splitHistoryByMonth } from '../tables/listing-schedule.ts';
import { buildDataSchema, buildInputConfig as ioOf, findMsqOnlyColumn } from '../compiler/native.ts';

export const MAX_PREVIEW_ROWS = 1000;
const MAX_SAMPLED_ROWS = 5000;
const SELECT_DEADLINE_MS = 5 * MINUTE;

export interface Preview {
  file: string;
  /** One for each source row, before rollup. A metric shows the value that it takes in. */
  rows: Row[];
  /** Rows that would be bad, and why. */
  problems: string[];
}

export class FileHeldError extends Error {
  readonly reason: string;
  readonly fix: string;

  constructor(reason: string, fix: string) {
    super(`${reason} ${fix}`);
    this.reason = reason;
    this.fix = fix;
  }
}

/** Of one source: the newest data file, or the one with this key. */
export async function findFile(runtime: Runtime, spec: SourceSpec, key?: string): Promise<SourceFile | undefined> {
  const drop = key === undefined ? undefined : spec.template.parsePartition(key);
  for (const range of key === undefined ? splitHistoryByMonth(spec, runtime.clock.now()) : drop ? [drop] : []) {
    const listings = getListedPartitions(await listSources({ ...runtime, spec: { ...spec, sources: [spec] } }, range))
      .reverse()
      .sort((a, b) => b.sourcePartition.start - a.sourcePartition.start);
    for (const listing of listings) {
      const object = listing.files.findLast((file) => key === undefined || file.key === key);
      if (object)
        return {
          ...object,
          id: getFileId(spec.datasource, object),
          datasource: spec.datasource,
          sourcePartition: listing.sourcePartition,
          directory: listing.directory,
          seenAt: 0,
          loadState: { kind: 'ready', isReplacement: false },
        };
    }
  }
  return undefined;
}

/** Has Druid apply a spec to the first rows of a file. Nothing is written, but for a temporary staged sample. */
export async function previewFile(
  runtime: Runtime,
  spec: SourceSpec,
  file: SourceFile,
  count: number,
): Promise<Preview> {
  const { staging } = runtime.config;
  const directory = staging && getTempDirectory(staging, runtime.newId());
  await using cleanup = new AsyncDisposableStack();
  const request = { ...buildScanRequest({ ...spec, sources: [spec] }, file, directory), maxRows: MAX_SAMPLED_ROWS };
  const result = await scanFile(runtime.store, request);
  if (result.kind === 'changed') throw new Error(`${file.key} has just changed. Try again.`);
  if (directory && (result.kind === 'held' || result.findings.stagedCopy))
    cleanup.defer(() => deleteCopies(runtime.store, directory));
  if (result.kind === 'held')
    throw new FileHeldError(result.hold.message, formatFix(result.hold.code, spec.datasource, file.sourcePartition));
  // The line reader shows a bad row as the file has it.
  const inspection = toInspection({ ...spec, sources: [spec] }, { ...file, needsLineReader: true }, result.findings);
  const projection = projectPreview(
    spec,
    buildInput({ ...spec, sources: [spec] }, [{ ...file, inspection }]),
    runtime.clock.now(),
  );
  const found = await sampleRows(runtime, projection, count);
  const names = projection.columns.map(({ name }) => name).filter((name) => name !== PROBLEM);
  const good = found.filter((row) => row[PROBLEM] === GOOD);
  return {
    file: file.key,
    rows: good.map((row) => ({
      __time: new Date(Number(row.__time)).toISOString(),
      ...Object.fromEntries(names.map((name) => [name, row[name] ?? null])),
    })),
    problems: found.filter((row) => !good.includes(row)).map((row) => String(row[PROBLEM])),
  };
}

export async function sampleRows(runtime: Runtime, projection: Projection, count: number): Promise<Row[]> {
  const rows = findMsqOnlyColumn(projection) ? undefined : await runSampler(runtime, projection, count);
  return rows ?? runSelect(runtime, projection, count);
}

const sampled = z.object({
  data: z.array(z.object({ parsed: z.record(z.string(), z.unknown()).nullish(), error: z.string().nullish() })),
});

/** Druid's sampler needs no task slot, and reads only the start of the file. Undefined if it cannot sample the format. */
async function runSampler({ druid }: Runtime, projection: Projection, count: number): Promise<Row[] | undefined> {
  const spec = { dataSchema: buildDataSchema(projection, 'sample'), ioConfig: { type: 'index', ...ioOf(projection) } };
  // It counts the rows that the filter drops, so it is asked for more.
  const body = {
    type: 'index',
    spec,
    samplerConfig: { numRows: Math.min(MAX_SAMPLED_ROWS, Math.max(500, count * 5)), timeoutMs: 20_000 },
  };
  const reply = await druid.http.send({
    service: 'overlord',
    path: '/druid/indexer/v1/sampler',
    body,
    expect: [400, 403, 500],
    once: true,
  });
  if (reply.status === 403)
    throw new Error(`Druid's sampler needs WRITE on STATE, and READ on EXTERNAL s3: ${getErrorText(reply.body)}`);
  // A format's extension that is older than the cluster still loads files.
  if (reply.status === 500 && getErrorText(reply.body).includes('AbstractMethodError')) return undefined;
  const data = sampled.safeParse(reply.body).data?.data;
  if (!data) throw new Error(`Druid could not read it: ${getErrorText(reply.body)}`);
  return data
    .flatMap(({ parsed, error }): Row[] => (error ? [{ [PROBLEM]: error }] : parsed ? [parsed] : []))
    .slice(0, count);
}

/** For what only SQL can compute. */
async function runSelect({ druid, clock, newId }: Runtime, projection: Projection, count: number): Promise<Row[]> {
  const taskId = getTaskId(`preview_${newId()}`, 'msq');
  const payload = {
    query: `${buildSelect(projection)}\nLIMIT ${count}`,
    context: { sqlQueryId: getQueryId(taskId), maxNumTasks: 2 },
  };
  const answer = await druid.submitTask({ engine: 'msq', payload });
  if (answer.result !== 'accepted')
    throw new InputError(`Druid refused it: ${'fault' in answer ? answer.fault.message : 'the cluster has no MSQ'}`);
  for (const deadline = clock.now() + SELECT_DEADLINE_MS; clock.now() < deadline; await clock.sleep(300)) {
    const status = await druid.getTaskStatus(taskId);
    if (status?.state === 'running') continue;
    const report = await druid.getTaskReport(taskId);
    if (report?.rows) return report.rows;
    throw new Error(`Druid could not read it: ${report?.fault?.message ?? status?.error ?? 'its task left no report'}`);
  }
  await druid.shutDownTask(taskId);
  throw new Error(`The task ${taskId} did not end in time.`);
}
