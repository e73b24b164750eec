import { Changes } from '../ledger/changes.ts';
import { isReplacement, releaseHold, updateDiagnosis, type SourceFile } from '../model/file.ts';
import { isDiscrepancy } from '../model/hold.ts';
import { isAllTime, subtract, type Interval } from '../model/interval.ts';
import { getPartitionId } from '../model/partition.ts';
import { renameLayout } from '../model/spec-version.ts';
import type { TableRecord } from '../model/table.ts';
import { FAR_FUTURE, getOffset } from '../model/time.ts';
import { isEqual } from '../model/util.ts';
import { describeTypeChange, listDestructiveChanges, restrictPolicy } from '../plan/spec-change.ts';
import type { Context } from '../runs/context.ts';
import { createSourceMatcher } from '../sources/listing.ts';
import { findBucketEditHold, hasNoCounterpart, listBucketEdits, listBuckets } from '../sources/path-edit.ts';
import { PARTITION_HOUR } from '../spec/fields.ts';
import { getSourceTag, type SourceSpec, type Spec } from '../spec/spec.ts';
import { recordSpecVersions, syncColumns } from './column-edits.ts';
import { updateUnusedColumns } from './drift.ts';
import { syncErasedColumns } from './erasure/memory.ts';
import { isTrigger } from './triggers.ts';

function summarizeSpec({
  hashes,
  startAt,
  sources,
  renames,
  engine,
  sla,
  definition: { type },
}: Spec): TableRecord['spec'] {
  const zones = sources.map(({ sourceName = '', source }): [string, string] => [sourceName, source.zone]);
  return { hash: hashes.rows, source: hashes.source, startAt, type, zones, renames, engine, sla };
}

export function createTable(spec: Spec, now: number): TableRecord {
  const { datasource, lifecyclePolicy } = spec;
  const empty = {
    counters: {},
    tasks: {},
    blockReasons: [],
    unusedColumns: [],
    fieldTypes: [],
    tempDatasources: [],
    notices: [],
  };
  return { id: datasource, datasource, createdAt: now, spec: summarizeSpec(spec), lifecyclePolicy, ...empty };
}

/** Carries an edit of the spec into the ledger. An edit applies from now on: no row is rewritten because of it. */
export async function syncSpec(ctx: Context): Promise<void> {
  const { ledger, spec, table } = ctx;
  const [previous, now] = [table.spec, summarizeSpec(spec)];
  const typeChange = describeTypeChange(previous.type, now.type);
  if (typeChange && (await ledger.listLatest('chunks', spec.datasource, 1)).length > 0) throw new Error(typeChange);
  const changes = new Changes();
  table.owner ??= { id: ctx.newId(), generation: 0 };
  await syncBuckets(ctx, changes);
  if (previous.hash !== now.hash) {
    table.acceptedPlans = undefined;
    updateUnusedColumns(ctx);
  }
  if (previous.hash !== now.hash || !isEqual(previous.renames, now.renames) || !table.specVersions)
    await recordSpecVersions(ctx);
  table.hold ??= (await syncColumns(ctx)) ?? (await syncErasedColumns(ctx, changes));
  const tiers = table.lifecyclePolicy.tiers.map((tier) => renameLayout(tier, spec.renames));
  table.lifecyclePolicy = { ...table.lifecyclePolicy, tiers };
  const keepsLonger = (spec.lifecyclePolicy.dropAfterMs ?? Infinity) > (table.lifecyclePolicy.dropAfterMs ?? Infinity);
  if (!isEqual(table.lifecyclePolicy, spec.lifecyclePolicy)) {
    const isHarmless =
      listDestructiveChanges(table.lifecyclePolicy, spec.lifecyclePolicy).length === 0 ||
      (await ledger.listLatest('chunks', spec.datasource, 1)).length === 0;
    table.lifecyclePolicy = isHarmless
      ? spec.lifecyclePolicy
      : restrictPolicy(table.lifecyclePolicy, spec.lifecyclePolicy);
  }
  if (previous.hash !== now.hash || (previous.engine ?? now.engine) !== now.engine) {
    // The edit may be the fix that a hold asked for, so held work is tried again.
    const files = changes.applyTo('files', await ledger.listOpen('files', spec.datasource));
    changes.putAll('files', files.filter((file) => file.hold && file.hold.code !== 'cancelled').map(releaseHold));
    const chunks = await ledger.listOpen('chunks', spec.datasource);
    changes.putAll(
      'chunks',
      chunks
        .filter((chunk) => chunk.pendingRebuild && !isDiscrepancy(chunk.hold))
        .map((chunk) => ({ ...chunk, hold: undefined })),
    );
  }
  if (previous.source !== now.source) await restartTriggers(ctx, changes);
  if (previous.source !== now.source || now.startAt < previous.startAt || keepsLonger) {
    const files = changes.applyTo(
      'files',
      await ledger.listBetween('files', spec.datasource, { start: -FAR_FUTURE, end: FAR_FUTURE }),
    );
    const previousZones = new Map(previous.zones);
    const findOwner = createSourceMatcher(spec.sources);
    const findSource = (name?: string): SourceSpec | undefined =>
      spec.sources.find(({ sourceName }) => sourceName === name);
    if (previous.source !== now.source) table.unmatchedKey = undefined;
    for (const file of files) {
      const part = findOwner(file, file.source?.bucket) ?? findSource(file.source?.name);
      // The files of a source that was taken out keep their rows, as expired ones do.
      const moved = part
        ? relocateFile(file, part, previousZones.get(file.source?.name ?? ''))
        : { ...file, deletion: file.deletion ?? { at: ctx.clock.now(), isRecent: false } };
      if (!isEqual(moved, file)) changes.put('files', moved);
      if (previous.source !== now.source && part && hasNoCounterpart(moved, part)) table.unmatchedKey ??= file.key;
    }
    changes.remove(
      'partitions',
      (await ledger.listOpen('partitions', spec.datasource)).filter(
        ({ source, derived }) => !derived && !findSource(source),
      ),
    );
    await relocatePartitions(ctx, changes);
    table.hold = findBucketEditHold(spec, table) ?? (table.hold?.code === 'source_moved' ? undefined : table.hold);
  }
  table.spec = now;
  await ctx.commit(changes);
}

/** A key that now stands for another hour is still the same file, and rows that were skipped may now be loaded. */
function relocateFile(known: SourceFile, spec: SourceSpec, previousZone?: string): SourceFile {
  const { template, source } = spec;
  const sourcePartition =
    template.parsePartition(known.key) ?? convertPartition(known.sourcePartition, spec, previousZone);
  const directory = template.parsePartition(known.key) ? template.getPartitionDirectory(known.key) : known.directory;
  const file = { ...known, source: getSourceTag(spec), sourcePartition, directory };
  if (!known.rowTimes) return file;
  let { readConfigHash } = known.rowTimes;
  // Its rows' times were computed from the old hour, so a rebuild must probe it again.
  if (readConfigHash && spec.time.column === PARTITION_HOUR && sourcePartition.start !== known.sourcePartition.start)
    readConfigHash = { ...readConfigHash, time: `${PARTITION_HOUR} ${known.sourcePartition.start}` };
  const skipped = subtract(known.rowTimes.skipped, [{ start: source.startAt, end: FAR_FUTURE }]);
  const updated: SourceFile = { ...file, rowTimes: { ...known.rowTimes, readConfigHash, skipped } };
  if (isEqual(skipped, known.rowTimes.skipped)) return updated;
  const ready: SourceFile = { ...updated, loadState: { kind: 'ready', isReplacement: isReplacement(known) } };
  // A file that was skipped whole was never read, so its row times are only assumed.
  return readConfigHash ? ready : updateDiagnosis(ready, { needsProbe: true });
}

/** For a key under an earlier `source.path`: the partition with the same local time, in which its copy will be. */
function convertPartition(partition: Interval, { template, source }: SourceSpec, previousZone = source.zone): Interval {
  if (previousZone === source.zone || isAllTime(partition) || !template.unit) return partition;
  const localTime = partition.start + getOffset(partition.start, previousZone);
  return template.getPartitionAt(localTime - getOffset(partition.start, source.zone));
}

/** The markers and delisted keys of a directory follow it to its new hour. */
async function relocatePartitions({ ledger, spec }: Context, changes: Changes): Promise<void> {
  const records = await ledger.listBetween('partitions', spec.datasource, { start: -FAR_FUTURE, end: FAR_FUTURE });
  const moves = records.flatMap((record) => {
    const { template, source } = spec.sources.find(({ sourceName }) => sourceName === record.source) ?? {};
    const [directory] = Object.keys(record.markers);
    const key = `${directory}${source?.ready.marker ?? source?.ready.manifest}`;
    const interval = directory && template?.parsePartition(key);
    const undatedDirectory = template?.getPartitionDirectory(key);
    if (!interval || (interval.start === record.start && undatedDirectory === record.directory)) return [];
    const id = getPartitionId(spec.datasource, interval, record.source, undatedDirectory);
    return { record, relocated: { ...record, ...interval, id, directory: undatedDirectory } };
  });
  changes.remove(
    'partitions',
    moves.map(({ record }) => record),
  );
  changes.putAll(
    'partitions',
    moves.map(({ relocated }) => relocated),
  );
}

/** Their listings say nothing about the files under another source.path. */
async function restartTriggers({ ledger, spec }: Context, changes: Changes): Promise<void> {
  for (const request of (await ledger.listOpen('requests', spec.datasource)).filter(isTrigger))
    changes.put('requests', { ...request, state: 'pending', listedAt: undefined });
}

async function syncBuckets(ctx: Context, changes: Changes): Promise<void> {
  const { ledger, spec, table } = ctx;
  const hold = findBucketEditHold(spec, table);
  if (table.hold?.code === 'source_moved' && !hold) await restartTriggers(ctx, changes);
  if (table.hold?.code !== 'other_ledger') table.hold = hold;
  if (hold) return;
  const edited = listBucketEdits(spec, table).map(({ sourceName }) => sourceName);
  table.buckets = listBuckets(spec);
  if (edited.length === 0) return;

  const files = await ledger.listBetween('files', spec.datasource, { start: -FAR_FUTURE, end: FAR_FUTURE });
  for (const file of files.filter(({ source }) => edited.includes(source?.name ?? '')))
    changes.put('files', { ...file, isInEarlierBucket: true });
}
