import { pino } from 'pino';
import { z } from 'zod';
import { getRequiredEngine } from '../compiler/engine.ts';
import { getNextStep, getTaskId } from '../compiler/job.ts';
import type { ClusterServices } from '../controller/clusters.ts';
import { addRequest } from '../controller/requests.ts';
import { copyRecords } from '../ledger/copy.ts';
import { Ledger } from '../ledger/ledger.ts';
import { PRIORITY_CLASSES } from '../model/delivery.ts';
import { UnavailableError } from '../model/errors.ts';
import {
  formatInterval,
  getBoundingInterval,
  hasOverlap,
  parseInterval,
  union,
  type Interval,
} from '../model/interval.ts';
import { isFiner } from '../model/layout.ts';
import type { Rule } from '../model/load-rules.ts';
import type { OperationRequest } from '../model/request.ts';
import type { Proposal } from '../model/run.ts';
import { FAR_FUTURE } from '../model/time.ts';
import { getMax, sum } from '../model/util.ts';
import { admitCandidates, createBlockReason, needsNoTask, type Cluster } from '../plan/admission.ts';
import { mergeBlockReasons } from '../plan/plan.ts';
import { hashPolicyChange, listDestructiveChanges } from '../plan/spec-change.ts';
import { compareSegments } from '../runs/audit.ts';
import type { Context } from '../runs/context.ts';
import { markRenamedChunks } from '../runs/renames.ts';
import { countServedRows } from '../runs/row-count.ts';
import { createSampleInspector } from '../scan/sample-inspector.ts';
import { getListedPartitions, listSources, type Listing } from '../sources/list-sources.ts';
import { ListingTimes } from '../sources/listing-times.ts';
import { getWritableInterval, isCurrentHash, type Spec } from '../spec/spec.ts';
import { adoptRowsBeforeStart } from '../tables/adoption/start.ts';
import { listDeferredWork } from '../tables/candidates.ts';
import { recordListing } from '../tables/discovery.ts';
import { splitHistoryByMonth } from '../tables/listing-schedule.ts';
import { prepareAndPlan } from '../tables/planning.ts';
import { findWritingRun, refreshRebuildRange, requestRebuild } from '../tables/rebuild-request.ts';
import { syncSpec } from '../tables/spec-sync.ts';
import { openContext } from '../tables/table-context.ts';
import { recordUnmanagedHistory } from '../tables/unmanaged-history.ts';
import { listEditEffects } from './edit-effects.ts';
import { previewRebuild, rebuildView } from './rebuild-preview.ts';
import { getDisplayedCluster } from './status.ts';
import { blockReasonView, toBlockReasonView, toUnmanagedView, unmanagedView } from './views.ts';

const MAX_SKIPPED = 100;

export const planView = z.object({
  datasource: z.string(),
  cluster: z.string().optional(),
  rebuild: rebuildView
    .optional()
    .describe('With hours: what their rebuild replaces and discards. `runs` are its first steps.'),
  runs: z.array(
    z.object({
      kind: z.string(),
      lane: z.enum(PRIORITY_CLASSES),
      reason: z.string(),
      claims: z.array(z.string()),
      files: z.array(z.string()),
      bytes: z.int(),
      engine: z.enum(['msq', 'native']).optional(),
      slots: z.int().optional(),
      fallback: z.string().optional(),
      sql: z.string().optional(),
      task: z.record(z.string(), z.unknown()).optional().describe('A native task, where there is no SQL.'),
    }),
  ),
  holds: z.array(blockReasonView),
  waits: z.array(blockReasonView),
  skipped: z
    .array(z.object({ key: z.string(), why: z.string() }))
    .describe(`Up to ${MAX_SKIPPED} objects that are not data.`),
  staleChunks: z
    .object({ intervals: z.array(z.string()), chunks: z.int(), files: z.int(), bytes: z.int(), filesGone: z.int() })
    .optional()
    .describe('Chunks written under an earlier spec, and what a rebuild of them would read.'),
  unconfirmed: z
    .object({
      changes: z.array(z.string()),
      intervals: z.array(z.string()),
      chunks: z.int(),
      bytes: z.int(),
      rows: z.int().optional(),
      planHash: z.string(),
    })
    .optional()
    .describe('An edit that waits for confirmation, and the stored data that it would change for good at once.'),
  edits: z
    .array(z.string())
    .describe("How the stored columns differ from the spec's, and which other tables read them."),
  unmanaged: unmanagedView,
  warning: z.string().optional(),
});
export type PlanView = z.infer<typeof planView>;

/**
 * Runs the real discovery and planner on a copy of the ledger in memory, so nothing is written anywhere.
 * `specs` are all tables. With `rebuild`, the plan is the one that would follow that request.
 */
export async function runDryPlan(
  services: ClusterServices,
  spec: Spec,
  specs: Spec[],
  rebuild?: OperationRequest,
): Promise<PlanView> {
  await using ledger = await Ledger.open(':memory:');
  await copyRecords(
    services.ledger,
    ledger,
    [spec.datasource],
    ['tables', 'files', 'partitions', 'chunks', 'deliveries', 'runs', 'superseded'],
  );
  let now = services.clock.now();
  let rules: Rule[] = [];
  let cluster: Cluster = { slots: { total: 2, running: [] }, features: { msq: true, sqlNulls: true }, running: [] };
  const ctx = await openContext(
    { ...services, ledger, log: pino({ level: 'silent' }), clock: { ...services.clock, now: () => now } },
    spec,
    {
      epoch: 0,
      since: now,
      inspector: createSampleInspector(spec, services.store),
      listingTimes: new ListingTimes(),
      pendingQueries: new Map(),
      inputLedger: services.ledger,
      assertLeader: () => undefined,
      hadOutageSince: () => false,
      requestMetadataRefresh: () => undefined,
      onCommit: () => undefined,
      getLoadRules: () => Promise.resolve(rules),
      getFeatures: () => Promise.resolve(cluster.features),
    },
  );
  await syncSpec(ctx);
  const listings: Listing[] = [];
  for (const range of splitHistoryByMonth(spec, now)) listings.push(await listSources(ctx, range));
  for (const listing of listings) await recordListing(ctx, listing, []);

  let warning: string | undefined;
  try {
    cluster = {
      slots: { total: (await ctx.druid.getSlots()).total || 2, running: [] },
      features: await ctx.druid.getFeatures(),
      running: [],
    };
    rules = await ctx.druid.getLoadRules(spec.datasource);
    await ctx.commit((await compareSegments(ctx, [getWritableInterval(spec)])).changes);
    await adoptRowsBeforeStart(ctx);
    await markRenamedChunks(ctx);
    await recordUnmanagedHistory(ctx);
  } catch (error) {
    if (rebuild || !(error instanceof UnavailableError)) throw error;
    warning = `This plan does not know Druid's segments, rules or slots: ${error.message}`;
  }
  const preview =
    rebuild && (await previewRebuild(ctx, await refreshRebuildRange(ctx, rebuild), rebuild.force ?? false));
  // What waits only for a quiet period is shown as if that had passed.
  now = getMax([
    now,
    ...(await ledger.listOpen('partitions', spec.datasource)).flatMap(
      ({ pendingChanges }) => pendingChanges?.readyAt ?? [],
    ),
  ]);
  for (const listing of listings) await recordListing(ctx, listing, []);
  if (rebuild) await requestRebuild(ctx, await addRequest(ctx, { ...rebuild, planHash: undefined }, 'an operator'));
  const skipped = listings
    .flatMap(getListedPartitions)
    .flatMap((drop) => drop.skipped)
    .slice(0, MAX_SKIPPED)
    .map(({ key, reason }) => ({ key, why: reason }));
  const plan = await describePlan(ctx, cluster, preview?.intervals.map(parseInterval));
  return {
    ...plan,
    waits: [...plan.waits, ...(await listRequestWaits(services.ledger, spec))],
    rebuild: preview,
    cluster: getDisplayedCluster(spec, services.cluster),
    skipped,
    ...(await describeEdits(ctx, specs, warning === undefined)),
    unmanaged: toUnmanagedView(ctx.table),
    warning,
  };
}

/** These requests start their runs themselves, so no plan has them. */
async function listRequestWaits(ledger: Ledger, { datasource }: Spec): Promise<PlanView['waits']> {
  return (await ledger.listOpen('requests', datasource))
    .filter(({ operation, state }) => state === 'running' && ['adopt', 'erase', 'verify'].includes(operation))
    .map(({ operation, id, reasons }) => ({
      message: [
        `The request ${id} to ${operation} starts runs of its own.`,
        ...reasons.map(({ message }) => message),
      ].join(' '),
      intervals: [],
    }));
}

/** With `rebuilt`, leaves out the work that does not concern those hours. */
async function describePlan(
  ctx: Context,
  cluster: Cluster,
  rebuilt?: Interval[],
): Promise<Pick<PlanView, 'datasource' | 'runs' | 'holds' | 'waits'>> {
  const { spec } = ctx;
  const { datasource } = spec;
  const planned = await prepareAndPlan(ctx);
  const { plan, view } = planned;
  const deliveryIds = new Set(
    view.deliveries.flatMap(({ id, sourcePartition }) => (hasOverlap([sourcePartition], rebuilt ?? []) ? id : [])),
  );
  const isShown = (intervals: Interval[], deliveries: string[]): boolean =>
    !rebuilt || hasOverlap(intervals, rebuilt) || deliveries.some((id) => deliveryIds.has(id));
  const blockReasons = [...plan.blockReasons, ...listDeferredWork(planned, view.runs)].filter(
    ({ intervals, deliveries }) => intervals.length + deliveries.length === 0 || isShown(intervals, deliveries),
  );
  const writing = rebuilt && (await findWritingRun(ctx, getBoundingInterval(rebuilt)));
  if (writing)
    blockReasons.push(createBlockReason(writing, `The rebuild starts after the ${writing.kind} ${writing.id}.`));
  const proposals = plan.proposals.filter((work) => isShown(work.lockedIntervals, work.deliveries));
  const runs = proposals.map((work: Proposal): PlanView['runs'][number] => {
    const { kind, priorityClass, reason, bytes } = work;
    const summary = {
      kind,
      lane: priorityClass,
      reason,
      bytes,
      claims: work.lockedIntervals.map(formatInterval),
      files: work.inputs.flatMap(({ files }) => files.map(({ key }) => key)),
    };
    if (needsNoTask(work)) return summary;
    const step = getNextStep(work, spec);
    const [decision] = admitCandidates(
      [{ work, spec, requires: getRequiredEngine(work, spec) }],
      cluster,
      ctx.clock.now(),
    );
    if (!decision || 'obstacle' in decision) {
      blockReasons.push(...(decision ? [decision.obstacle] : []));
      return summary;
    }
    const { grant } = decision;
    const { payload } = ctx.compile(
      { ...grant, taskId: getTaskId('planned', grant.engine), at: ctx.clock.now(), work, step },
      spec,
    );
    return {
      ...summary,
      ...grant,
      ...(typeof payload.query === 'string' ? { sql: payload.query } : { task: payload }),
    };
  });
  const views = mergeBlockReasons(blockReasons).map((blockReason) => toBlockReasonView(blockReason, datasource));
  return { datasource, runs, holds: views.filter(({ code }) => code), waits: views.filter(({ code }) => !code) };
}

async function describeEdits(
  ctx: Context,
  specs: Spec[],
  isDruidReachable: boolean,
): Promise<Pick<PlanView, 'staleChunks' | 'unconfirmed' | 'edits'>> {
  const { ledger, spec, table, clock } = ctx;
  const always = { start: -FAR_FUTURE, end: FAR_FUTURE };
  const chunks = (await ledger.listBetween('chunks', spec.datasource, always)).filter(
    (chunk) => chunk.segments.length > 0,
  );
  const stale = chunks.filter(
    (chunk) => !chunk.isRenamePending && chunk.specHashes.some((hash) => !isCurrentHash(spec, hash)),
  );
  const staleHours = union(stale);
  const files = (await ledger.listFilesNear(spec.datasource, staleHours)).filter((file) =>
    hasOverlap(file.rowTimes?.all ?? [], staleHours),
  );
  const present = files.filter((file) => !file.deletion);

  const changes = listDestructiveChanges(table.lifecyclePolicy, spec.lifecyclePolicy);
  const isOlder = (end: number, afterMs = Infinity): boolean => end + afterMs <= clock.now();
  const affected = chunks.filter(
    ({ end, layout }) =>
      isOlder(end, spec.lifecyclePolicy.dropAfterMs) ||
      spec.lifecyclePolicy.tiers.some((tier) => isOlder(end, tier.afterMs) && isFiner(layout, tier)),
  );
  const bytes = sum(affected.flatMap((chunk) => chunk.segments.map((segment) => segment.bytes)));
  const rows =
    isDruidReachable && changes.length > 0 && affected.length > 0
      ? await countServedRows(ctx, ...union(affected))
      : undefined;
  return {
    edits: listEditEffects(spec, table, chunks, specs),
    staleChunks: stale[0] && {
      intervals: staleHours.map(formatInterval),
      chunks: stale.length,
      files: present.length,
      bytes: sum(present.map((file) => file.size)),
      filesGone: files.length - present.length,
    },
    unconfirmed:
      changes.length > 0
        ? {
            changes,
            intervals: union(affected).map(formatInterval),
            chunks: affected.length,
            bytes,
            rows,
            planHash: hashPolicyChange(table, spec),
          }
        : undefined,
  };
}
