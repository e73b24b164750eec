import { getFragmentation, type ChunkRecord } from '../model/chunk.ts';
import { isReady } from '../model/file.ts';
import {
  contains,
  describeIntervals,
  getBoundingInterval,
  hasOverlap,
  union,
  type Interval,
} from '../model/interval.ts';
import { describeLayout, getChunkAt, getLayoutKey, isFiner, toLayout, type Layout } from '../model/layout.ts';
import { evaluateLoadRules } from '../model/load-rules.ts';
import type { DeletionWork, ReindexWork } from '../model/run.ts';
import { formatDuration, getBucket, HOUR } from '../model/time.ts';
import { formatCount, getMin, groupBy, sum, type NonEmpty } from '../model/util.ts';
import { getExpectedInterval } from '../spec/spec.ts';
import type { PlanBuilder } from './plan-builder.ts';
import { gainsFromCompaction, getUnwrittenIntervals } from './view.ts';

const KILL_RECHECK_MS = HOUR;

/** One chunk as it will be, and the chunks that it is made from. */
interface DueWork {
  kind: (ReindexWork | DeletionWork)['kind'];
  unit: Interval;
  layout: Layout;
  members: ChunkRecord[];
  since: number;
}

/** What is due follows from the chunks' ages alone, so a window that was missed loses nothing. */
export function planMaintenance(builder: PlanBuilder): void {
  const { view, plan } = builder;
  const all = view.maintenanceCandidates.flatMap((chunk) => findDueWork(builder, chunk) ?? []);
  const allDue = groupBy(all, ({ unit }) => unit.start)
    .map(([first]) => first)
    .concat(listDueKills(builder));
  // An edit asked for a rename, and derived tables may be waiting for it.
  const ageing = allDue.filter(({ kind }) => kind !== 'rename');
  const due = view.isWindowOpen ? allDue : allDue.filter(({ kind }) => kind === 'rename');
  if (ageing.length > 0) plan.maintenanceDueSince = getMin(ageing.map(({ since }) => since));
  if (due.length < allDue.length) {
    const message = `Ageing of ${view.hasMoreCandidates ? 'at least ' : ''}${formatCount(ageing.length, 'chunk')} waits for the maintenance window.`;
    plan.blockReasons.push({ message, intervals: [], deliveries: [] });
  }
  if (due.length === 0) return;

  const incoming = view.files
    .filter((file) => isReady(file) && !file.deletion && !file.hold)
    .flatMap((file) => getUnwrittenIntervals(view.spec, file));
  const unavailable = union([
    ...incoming,
    ...(view.backlog ? [getExpectedInterval(view.spec, view.backlog.interval)] : []),
    ...view.runs.flatMap((run) => run.lockedIntervals),
    ...view.chunks.filter((chunk) => chunk.pendingRebuild ?? chunk.hold ?? chunk.adoption),
  ]);
  const free = due.filter(({ unit }) => !hasOverlap([unit], unavailable));
  const groups = groupBy(free, ({ kind, layout, unit }) => [
    kind,
    getLayoutKey(layout),
    getBucket(unit.start, 'day').start,
  ]);
  for (const slice of groups.flatMap((group) => mergeAdjacentWork(builder, group, unavailable))) {
    const [{ kind, layout }] = slice;
    const lockedIntervals = [getBoundingInterval(slice.map(({ unit }) => unit))];
    const since = getMin(slice.map((item) => item.since));
    const reason = `${describeIntervals(lockedIntervals)} ${describeWork(builder, slice)}`;
    builder.proposeRun({
      kind,
      priorityClass: kind === 'rename' ? 'backfill' : 'maintenance',
      reason,
      lockedIntervals,
      layout,
      inputs: [],
      deliveries: [],
      bytes: sumBytes(slice),
      since,
    });
  }
}

function findDueWork({ view, targets }: PlanBuilder, chunk: ChunkRecord): DueWork | undefined {
  const { spec, table, verifiedTime } = view;
  if (chunk.segments.length === 0 || chunk.origin?.kind === 'foreign') return undefined;
  const isManaged = chunk.start >= spec.startAt || chunk.origin?.kind === 'adopted';
  const itself = { unit: { start: chunk.start, end: chunk.end }, layout: chunk.layout, members: [chunk] };
  const dropAt = chunk.end + (table.lifecyclePolicy.dropAfterMs ?? Infinity);
  if (isManaged && dropAt <= verifiedTime) return { ...itself, kind: 'drop', since: dropAt };
  // A rewrite is checked through the Broker, which has nothing of a chunk that the rules do not load.
  if (evaluateLoadRules(view.rules, chunk, verifiedTime) !== 'loaded') return undefined;

  if (chunk.isRenamePending) return { ...itself, kind: 'rename', since: view.now };
  if (!isManaged) return undefined;

  for (const tier of targets.listDueTiers(chunk.end - 1)) {
    const bucket = getChunkAt(chunk.start, tier);
    // A chunk that is larger than the tier's keeps its size.
    const keepsSize = !contains(bucket, chunk);
    const unit = keepsSize ? itself.unit : bucket;
    const layout = toLayout(keepsSize ? { ...tier, chunk: chunk.layout.chunk, zone: chunk.layout.zone } : tier);
    const members = targets.listChunks(unit);
    const fits = keepsSize
      ? contains(chunk, bucket)
      : members.every((member) => contains(unit, member) && !member.isDropped);
    if (!fits) continue;
    if (isFiner(chunk.layout, layout)) return { kind: 'tier', unit, layout, members, since: unit.end + tier.afterMs };
    break;
  }

  const compactAt = chunk.end + (spec.compactAfterMs ?? Infinity);
  return gainsFromCompaction(getFragmentation(chunk), spec) && compactAt <= verifiedTime
    ? { ...itself, kind: 'compact', since: compactAt }
    : undefined;
}

function listDueKills({ view: { superseded, table, spec, verifiedTime } }: PlanBuilder): DueWork[] {
  const grace = table.lifecyclePolicy.killAfterMs ?? Infinity;
  return superseded
    .filter(({ at, kept }) => at + grace <= verifiedTime && (kept?.at ?? 0) + KILL_RECHECK_MS <= verifiedTime)
    .map(({ start, end, at }) => ({
      kind: 'kill',
      unit: { start, end },
      layout: spec.freshLayout,
      members: [],
      since: at + grace,
    }));
}

function sumBytes(due: DueWork[]): number {
  return sum(due.flatMap(({ members }) => members.flatMap((chunk) => chunk.segments.map((segment) => segment.bytes))));
}

/** Neighbours go together up to a task's bytes, and across gaps that hold no rows. */
function mergeAdjacentWork(
  { view, targets }: PlanBuilder,
  group: DueWork[],
  unavailable: Interval[],
): NonEmpty<DueWork>[] {
  const result: NonEmpty<DueWork>[] = [];
  for (const due of group.toSorted((a, b) => a.unit.start - b.unit.start)) {
    const current = result.at(-1);
    const gap = { start: getBoundingInterval((current ?? []).map(({ unit }) => unit)).end, end: due.unit.start };
    // One segment that must not be killed should keep no more than its own chunk's with it.
    const bridged =
      (gap.end <= gap.start && due.kind !== 'kill') ||
      ((due.kind === 'tier' || due.kind === 'rename') &&
        gap.start >= view.spec.startAt &&
        targets.listChunks(gap).length === 0 &&
        !hasOverlap([gap], unavailable));
    if (current && bridged && sumBytes([...current, due]) <= view.limits.maxBytes) current.push(due);
    else result.push([due]);
  }
  return result;
}

function describeWork({ view: { table, spec } }: PlanBuilder, slice: NonEmpty<DueWork>): string {
  const [{ kind, layout }] = slice;
  if (kind === 'tier') return `is old enough for ${describeLayout(layout)}`;
  if (kind === 'rename') return `renames ${spec.renames.map(({ from, to }) => `${from} to ${to}`).join(', ')}`;
  if (kind === 'drop') return `is older than ${formatDuration(table.lifecyclePolicy.dropAfterMs ?? 0)}`;
  if (kind === 'kill') return 'has superseded segments whose grace period is over';
  return `has settled in ${formatCount(slice.flatMap(({ members }) => members.flatMap((chunk) => chunk.segments)).length, 'segment')}`;
}
