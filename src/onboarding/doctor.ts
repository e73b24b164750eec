import { z } from 'zod';
import { buildBaseContext } from '../compiler/msq.ts';
import { findMsqOnlyFeature } from '../compiler/rows.ts';
import { buildS3Source } from '../compiler/s3-source.ts';
import type { Runtime } from '../controller/runtime.ts';
import { getErrorText, type Call } from '../druid/http.ts';
import { parseCoordinatorPeriods, readProperties, type Properties } from '../druid/properties.ts';
import { isAtLeast } from '../druid/version.ts';
import { getErrorMessage } from '../model/errors.ts';
import { formatFix } from '../model/hold.ts';
import { evaluateLoadRules } from '../model/load-rules.ts';
import { isOwnTask } from '../model/run.ts';
import { formatDuration, formatTime, getBucket, SECOND } from '../model/time.ts';
import { formatCount, unique } from '../model/util.ts';
import { findMsqObstacle } from '../plan/admission.ts';
import { findMissingJoinTable } from '../runs/prerequisites.ts';
import { MAX_CLOCK_SKEW_MS } from '../runs/verified-time.ts';
import { isJsonType } from '../spec/fields.ts';
import { isSketchMetric, type SourceSpec, type Spec } from '../spec/spec.ts';
import { compareExistingTable } from './existing-table.ts';
import { FileHeldError, findFile, previewFile } from './preview.ts';
import { checkStaging, STAGING_FIX } from './staging-check.ts';
import { checkSupervisors } from './stream-check.ts';
import { ok, problem, warning, type Diagnosis, type Verdict } from './verdict.ts';

const SLOW_PERIOD_MS = 15 * SECOND;
const PERMISSIONS_FIX =
  'Give its Druid user READ and WRITE on the datasource, sluice_scratch_.*, __query_select and STATE; READ on CONFIG and on EXTERNAL (EXTERNAL, s3 and druid); and WRITE on QUERY_CONTEXT.';
const EXTENSIONS: Record<string, string> = {
  parquet: 'druid-parquet-extensions',
  avro: 'druid-avro-extensions',
  orc: 'druid-orc-extensions',
};

/** Checks what loading depends on, and writes nothing but a temporary file in `staging`. */
export async function diagnose(runtime: Runtime, specs: Spec[], specErrors: string[]): Promise<Diagnosis[]> {
  const found: Diagnosis[] = specErrors.map((detail) => ({ check: 'spec', ...problem(detail, 'sluice validate') }));
  const check = async (name: string, fixIfItFails: string, look: () => Promise<Verdict>): Promise<boolean> => {
    const verdict = await look().catch((error: unknown) =>
      error instanceof FileHeldError ? problem(error.reason, error.fix) : problem(getErrorMessage(error), fixIfItFails),
    );
    found.push({ check: name, ...verdict });
    return verdict.result !== 'problem';
  };
  const reachable = await check('Druid', 'Check druid.url, druid.auth and druid.ca.', () => checkFeatures(runtime));
  if (reachable) {
    await check('null handling', PERMISSIONS_FIX, async () =>
      (await runtime.druid.getFeatures()).sqlNulls
        ? ok('Nulls stay null.')
        : problem('Druid turns null into zero.', formatFix('null_handling', '', { start: 0, end: 0 })),
    );
    await check('clocks', PERMISSIONS_FIX, () => Promise.resolve(compareClocks(runtime)));
    await check('task slots', PERMISSIONS_FIX, () => checkSlots(runtime));
    await check('extensions', PERMISSIONS_FIX, () => checkExtensions(runtime, specs));
    await check('Coordinator periods', PERMISSIONS_FIX, () => checkPeriods(runtime));
  }
  await check('staging', STAGING_FIX, () => checkStaging(runtime, reachable));
  for (const spec of specs) {
    const named = (what: string): string => `${spec.datasource}: ${what}`;
    for (const part of spec.sources) {
      const source = part.sourceName ? ` (${part.sourceName})` : '';
      const listed = await check(
        named(`S3 from Sluice${source}`),
        "Check s3.endpoint and AWS's credentials, which need s3:ListBucket and s3:GetObject.",
        async () => {
          const file = await findFile(runtime, part);
          return file
            ? ok(`The newest file is ${file.key}.`)
            : warning('No file matches source.path.', 'Check source.path and source.startAt.');
        },
      );
      if (listed && reachable)
        await check(
          named(`S3 from Druid${source}`),
          "Check the file, and the cluster's druid.s3.* settings and role.",
          () => checkFileAccess(runtime, part),
        );
    }
    if (!reachable) continue;
    await check(named('permissions'), PERMISSIONS_FIX, () => checkPermissions(runtime, spec));
    if (spec.dimensions.some(({ type }) => isJsonType(type)))
      await check(named('column types'), PERMISSIONS_FIX, () => checkColumnTypes(runtime, spec));
    await (spec.stream
      ? check(named('stream'), PERMISSIONS_FIX, () => checkSupervisors(runtime.druid, spec))
      : check(named('other writers'), PERMISSIONS_FIX, () => checkOtherWriters(runtime, spec)));
    if (spec.sources.length > 0 && spec.timeUnit !== 'all')
      await check(named('existing table'), PERMISSIONS_FIX, () => checkExistingTable(runtime, spec));
    await check(named('load rules'), PERMISSIONS_FIX, async () => {
      const now = runtime.clock.now();
      const fate = evaluateLoadRules(await runtime.druid.getLoadRules(spec.datasource), getBucket(now, 'hour'), now);
      return fate === 'loaded'
        ? ok('New segments are loaded.')
        : problem('The rules never load new segments.', 'Add a load rule for recent data.');
    });
  }
  return found;
}

async function read<T>({ druid }: Runtime, schema: z.ZodType<T>, call: Call): Promise<T | undefined> {
  return schema.safeParse((await druid.http.send(call)).body).data;
}

const status = z.object({ version: z.string(), modules: z.array(z.object({ artifact: z.string().nullish() })) });

async function checkFeatures(runtime: Runtime): Promise<Verdict> {
  const { msq } = await runtime.druid.getFeatures();
  const version = (await read(runtime, status, { service: 'broker', path: '/status' }))?.version;
  return msq
    ? ok(`Version ${version}, with MSQ.`)
    : warning(
        `Version ${version} has no MSQ, so native tasks do the work.`,
        'Load druid-multi-stage-query on every service.',
      );
}

function compareClocks({ druid, clock }: Runtime): Verdict {
  const druidTime = druid.getTime();
  if (druidTime === undefined)
    return problem(
      "Druid's answers have no Date header, so no data ages.",
      'Let the proxy in front of Druid pass it on.',
    );
  const skewMs = Math.abs(clock.now() - druidTime);
  return skewMs > MAX_CLOCK_SKEW_MS
    ? warning(`This host's clock and Druid's differ by ${formatDuration(skewMs)}.`, 'Synchronize both with NTP.')
    : ok("This host's clock agrees with Druid's.");
}

async function checkSlots({ druid }: Runtime): Promise<Verdict> {
  const { total, running } = await druid.getSlots();
  const detail = `${formatCount(total, 'slot')}, ${running.length} in use.`;
  if (total === 0)
    return problem(
      detail,
      'Start a MiddleManager or an Indexer. With Kubernetes tasks, raise druid.indexer.runner.capacity.',
    );
  return total >= 4
    ? ok(detail)
    : warning(
        detail,
        'Raise druid.worker.capacity. MSQ needs 2 slots, and with 4 a backfill leaves room for fresh data.',
      );
}

async function checkExtensions(runtime: Runtime, specs: Spec[]): Promise<Verdict> {
  const sketches = specs.some(({ metrics }) => metrics.some(isSketchMetric));
  const needed = unique([
    'druid-s3-extensions',
    ...(runtime.config.staging ? ['druid-parquet-extensions'] : []),
    ...specs.flatMap(({ sources }) => sources).flatMap(({ source }) => EXTENSIONS[source.format] ?? []),
    ...(sketches ? ['druid-datasketches'] : []),
  ]);
  const modules = (await read(runtime, status, { service: 'broker', path: '/status' }))?.modules ?? [];
  const missing = needed.filter((name) => !modules.some(({ artifact }) => artifact === name));
  return missing.length > 0
    ? problem(`Not loaded: ${missing.join(', ')}.`, 'Add them to druid.extensions.loadList on every service.')
    : ok(`Loaded: ${needed.join(', ')}.`);
}

/** From Druid 37 on the incremental segment cache is the default. */
function usesSegmentCache(properties: Properties, version = ''): boolean {
  const mode = properties['druid.manager.segments.useIncrementalCache'];
  return mode ? mode.toLowerCase() !== 'never' : isAtLeast(version, 37, '2026.04');
}

async function checkPeriods(runtime: Runtime): Promise<Verdict> {
  const properties = await readProperties(runtime.druid.http, 'coordinator');
  if (!properties)
    return warning(
      "The Coordinator's settings cannot be read.",
      'Set druid.coordinator, or check druid.coordinator.period and druid.manager.segments.pollDuration yourself.',
    );
  const { runMs, pollMs } = parseCoordinatorPeriods(properties);
  const version = (await read(runtime, status, { service: 'broker', path: '/status' }))?.version;
  // Without the cache, Sluice forces a poll after each publish.
  const pollWaitMs = usesSegmentCache(properties, version) ? pollMs : 0;
  const polls = pollWaitMs > 0 ? `learns of new segments every ${formatDuration(pollMs)} and ` : '';
  const detail = `The Coordinator ${polls}assigns segments every ${formatDuration(runMs)}, which adds about ${formatDuration((pollWaitMs + runMs) / 2)} to each delivery.`;
  const fixes = [
    runMs > SLOW_PERIOD_MS && 'Set druid.coordinator.period=PT10S, if a run takes less than that.',
    pollWaitMs > SLOW_PERIOD_MS &&
      'Set druid.manager.segments.pollDuration=PT5S: the incremental segment cache cannot be forced to poll, and its polls are cheap.',
  ].filter(Boolean);
  return fixes.length > 0 ? warning(detail, fixes.join(' ')) : ok(detail);
}

async function checkFileAccess(runtime: Runtime, spec: SourceSpec): Promise<Verdict> {
  const file = await findFile(runtime, spec);
  if (!file) return warning('There is no file to try.', 'Run this again once there is one.');
  const join = await findMissingJoinTable({ druid: runtime.druid, inputLedger: runtime.ledger, spec });
  if (join?.hold) return problem(join.message, 'Correct joins, or load that column into the joined table.');
  if (join)
    return warning(`Its file was not tried. ${join.message}`, 'Load that table with sluice run, then run this again.');
  const { rows, problems } = await previewFile(runtime, spec, file, 100);
  return problems[0]
    ? warning(`${problems.length} of its first rows are bad: ${problems[0]}`, `sluice preview ${spec.datasource}`)
    : ok(`Druid read ${formatCount(rows.length, 'row')} of it.`);
}

async function checkColumnTypes({ druid }: Runtime, spec: Spec): Promise<Verdict> {
  const obstacle = spec.engine === 'native' ? undefined : findMsqObstacle(spec, await druid.getFeatures());
  if (!obstacle) return ok('The cluster can store them.');
  const need = spec.engine === 'msq' ? 'engine: msq' : findMsqOnlyFeature(spec);
  return need
    ? problem(`${obstacle}, and the spec has ${need}.`, 'Remove one of the two, or upgrade Druid.')
    : ok(`${obstacle}, so native tasks load the table.`);
}

/** EXPLAIN needs the permissions of the statement, and runs nothing. */
async function checkPermissions({ druid }: Runtime, spec: Spec): Promise<Verdict> {
  const { datasource } = spec;
  await druid.listUsedSegments(datasource, [getBucket(Date.now(), 'hour')]);
  await druid.listServedSegments(datasource, [getBucket(Date.now(), 'hour')]);
  if (!(await druid.getFeatures()).msq)
    return warning('It can be read. Without MSQ, writing cannot be tried without a task.', PERMISSIONS_FIX);
  const source = `'${JSON.stringify(buildS3Source({ bucket: 'bucket', keys: ['key'] }))}', '{"type":"json"}', '[{"name":"x","type":"string"}]'`;
  for (const target of [datasource, 'sluice_scratch_doctor', '__query_select']) {
    const query = `EXPLAIN PLAN FOR INSERT INTO "${target}" SELECT TIME_PARSE(x) AS __time, x FROM TABLE(EXTERN(${source})) PARTITIONED BY HOUR`;
    const reply = await druid.http.send({
      service: 'broker',
      path: '/druid/v2/sql/task',
      body: { query, context: buildBaseContext(spec) },
      expect: [403],
    });
    if (reply.status === 403)
      return problem(`${target} may not be written: ${getErrorText(reply.body)}`, PERMISSIONS_FIX);
  }
  return ok('It can be read and written.');
}

async function checkExistingTable({ druid }: Runtime, spec: Spec): Promise<Verdict> {
  const mismatches = await compareExistingTable(druid, spec);
  if (!mismatches) return ok('It has no segments from around source.startAt.');
  if (mismatches.length === 0) return ok('Its segments and columns fit the spec.');
  const [detail = '', fix = ''] = (['detail', 'fix'] as const).map((key) =>
    mismatches.map((one) => one[key]).join(' '),
  );
  return (mismatches.some(({ isConflict }) => isConflict) ? problem : warning)(detail, fix);
}

async function checkOtherWriters(runtime: Runtime, { datasource, compactAfterMs }: Spec): Promise<Verdict> {
  const foreign = (await runtime.druid.listTasks(datasource)).filter(
    ({ id, group, type }) => id === group && !isOwnTask(id) && type !== 'kill' && type !== 'compact',
  );
  if (foreign[0]) {
    const at = formatTime(foreign[0].createdAt);
    return warning(
      `${formatCount(foreign.length, 'task')} of others wrote it in the last day, such as ${foreign[0].id} (${at}).`,
      'Stop that job, or set source.startAt after the hours that it writes.',
    );
  }
  const supervisors = await runtime.druid.listSupervisors(datasource);
  const isCompaction = ({ type }: { type: string }): boolean => type === 'autocompact';
  const writer = supervisors.find((supervisor) => !isCompaction(supervisor));
  if (writer)
    return warning(
      `The ${writer.type} supervisor ${writer.id} writes it.`,
      'Set stream.replaceAfter in the spec, suspend that supervisor, or use another datasource.',
    );
  const compaction = await runtime.druid.http.send({
    service: 'coordinator',
    path: `/druid/coordinator/v1/config/compaction/${datasource}`,
    expect: [403, 404],
  });
  const supervisor = supervisors.find(isCompaction);
  if ((supervisor || compaction.status === 200) && compactAfterMs !== undefined) {
    return warning(
      `Druid's auto-compaction is on${supervisor ? ` (the supervisor ${supervisor.id})` : ''}, and so is Sluice's.`,
      "Set compact: off in the spec, or turn Druid's off.",
    );
  }
  return ok('Nobody else wrote it in the last day.');
}
