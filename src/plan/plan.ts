import { toBlockReason, type BlockReason } from '../model/hold.ts';
import { hasOverlap, union } from '../model/interval.ts';
import { getPublication, getRunHold, holdsLocks, isPreemptible, type Proposal } from '../model/run.ts';
import { groupBy, unique } from '../model/util.ts';
import { hashPathEdit } from '../sources/path-edit.ts';
import { createBlockReason } from './admission.ts';
import { listAdoptionBlockReasons, listComparisonWaits } from './chunk-targets.ts';
import { planMaintenance } from './maintenance.ts';
import { PlanBuilder, type Plan } from './plan-builder.ts';
import { planProbes } from './probes.ts';
import { hashPolicyChange, listDestructiveChanges } from './spec-change.ts';
import type { TableView } from './view.ts';

/** What a table should do next, and why. `planWrites` is the table type's part. Pure. */
export function planTable(view: TableView, planWrites: (builder: PlanBuilder) => void): Plan {
  const builder = new PlanBuilder(view);
  planWrites(builder);
  planProbes(builder);
  planMaintenance(builder);

  const { plan } = builder;
  const proposals = plan.proposals.filter((proposal) => !waitsForLock(builder, proposal));
  return {
    ...plan,
    proposals,
    inspect: unique(plan.inspect),
    preempt: unique(plan.preempt),
    blockReasons: [...listStoredBlockReasons(builder), ...plan.blockReasons],
  };
}

/** Runs whose locked intervals overlap never run together. New data preempts a reindex, until that has published. */
function waitsForLock({ view, plan }: PlanBuilder, proposal: Proposal): boolean {
  const conflicting = view.runs.filter(
    (run) => holdsLocks(run) && hasOverlap(run.lockedIntervals, proposal.lockedIntervals),
  );
  if (conflicting.length === 0) return false;
  if (proposal.priorityClass === 'fresh' || proposal.priorityClass === 'late') {
    plan.preempt.push(...conflicting.filter((run) => isPreemptible(run) && !getPublication(run)).map((run) => run.id));
  }
  const message = `The ${proposal.kind} waits for the ${conflicting[0]?.kind} ${conflicting[0]?.id}, which writes the same chunks.`;
  plan.blockReasons.push(createBlockReason(proposal, message));
  return true;
}

/** The holds and waits that are stored with a record. */
function listStoredBlockReasons(builder: PlanBuilder): BlockReason[] {
  const { files, chunks, partitions, runs, spec, table, backlog } = builder.view;
  const changes = listDestructiveChanges(table.lifecyclePolicy, spec.lifecyclePolicy);
  const pathEditHash = hashPathEdit(partitions);
  const edit: BlockReason = {
    hold: 'spec_change',
    message: `An edit waits for confirmation: ${changes.join('; ')}.`,
    planHash: hashPolicyChange(table, spec),
    intervals: [],
    deliveries: [],
  };
  return [
    ...(table.hold ? [toBlockReason(table.hold, [])] : []),
    ...(changes.length > 0 ? [edit] : []),
    ...files.flatMap((file) =>
      file.hold && !file.deletion
        ? toBlockReason(file.hold, [file.sourcePartition], builder.listOpenDeliveries([file]))
        : [],
    ),
    ...chunks.flatMap((chunk) =>
      chunk.hold ? toBlockReason(chunk.hold, [chunk]) : listAdoptionBlockReasons(chunk, chunk),
    ),
    ...listComparisonWaits(backlog?.unadoptedIntervals ?? []),
    ...runs.flatMap((run) => {
      const hold = getRunHold(run);
      return hold ? toBlockReason(hold, run.lockedIntervals, run.deliveries) : [];
    }),
    ...partitions.flatMap(({ pendingChanges, start, end }): BlockReason[] =>
      pendingChanges
        ? [
            {
              hold: pendingChanges.hold?.code,
              message: (pendingChanges.hold ?? pendingChanges).message,
              planHash: pendingChanges.hold?.planHash && pathEditHash,
              since: pendingChanges.waitingFiles?.landedAt,
              intervals: [{ start, end }],
              deliveries: [],
            },
          ]
        : [],
    ),
  ];
}

/** One entry for each distinct reason, holds first. */
export function mergeBlockReasons(blockReasons: BlockReason[]): BlockReason[] {
  return groupBy(blockReasons, ({ hold, message, planHash }) => [hold, message, planHash])
    .map((group) => ({
      hold: group[0].hold,
      message: group[0].message,
      planHash: group[0].planHash,
      since: group.find(({ since }) => since !== undefined)?.since,
      intervals: union(group.flatMap(({ intervals }) => intervals)),
      deliveries: unique(group.flatMap(({ deliveries }) => deliveries)),
    }))
    .sort((a, b) => Number(b.hold !== undefined) - Number(a.hold !== undefined));
}
