import { Changes } from '../ledger/changes.ts';
import { releaseHold, type SourceFile } from '../model/file.ts';
import { isAccessDenial, isDiscrepancy, stopsTable } from '../model/hold.ts';
import { ALL_TIME, isAllTime, union, type Interval } from '../model/interval.ts';
import type { RequestRecord } from '../model/request.ts';
import { addNotice, removeNotices } from '../model/table.ts';
import { formatDuration, HOUR, MINUTE } from '../model/time.ts';
import { sum } from '../model/util.ts';
import type { Context } from '../runs/context.ts';
import { isKeySpanUnchanged } from '../sources/key-span.ts';
import { getListedPartitions, isDated, isWhollyUndated, listSources, type Listing } from '../sources/list-sources.ts';
import { findBucketEditHold } from '../sources/path-edit.ts';
import { createPrefixState } from '../sources/prefix-state.ts';
import { clampFutureTimestamps } from './clock-step.ts';
import type { ListingCost, ListingSchedule } from './listing-schedule.ts';
import { listUndatedSource } from './undated-discovery.ts';

const REPORTED_SKEW_MS = 10 * MINUTE;
const SKEW_NOTICE = `This host's clock and Druid's differ by more than ${formatDuration(REPORTED_SKEW_MS)}. Data ages by the earlier of the two.`;

/** Lists the partitions that are due, and records their new, changed and deleted files. */
export async function discoverFiles(ctx: Context, schedule: ListingSchedule): Promise<void> {
  const { ledger, spec, table } = ctx;
  const now = ctx.clock.now();
  const druidTime = ctx.druid.getTime() ?? now;
  const isSkewed = Math.abs(now - druidTime) > REPORTED_SKEW_MS;
  if (isSkewed) addNotice(table, now, SKEW_NOTICE);
  else removeNotices(table, SKEW_NOTICE);
  const heldFiles = (await ledger.listOpen('files', spec.datasource)).filter(({ hold }) => hold);
  // No change in S3 clears the holds that are left out, which may cover all history.
  const heldRanges = table.blockReasons
    .filter(({ hold }) => hold && !stopsTable(hold) && !isDiscrepancy({ code: hold }))
    .flatMap(({ intervals }) => intervals.filter((interval) => !isAllTime(interval)));
  const { ranges, changedKeys, isSweep, isDue, done } = schedule.getDueRanges(now, {
    heldPartitions: [...heldFiles.map(({ sourcePartition }) => sourcePartition), ...heldRanges],
    otherTimes: isSkewed ? [druidTime] : [],
  });
  const cost = await refreshDatedSources(ctx, ranges);
  if (isDue) await refreshUndatedSources(ctx, [...changedKeys, ...(isSweep ? heldFiles.map(({ key }) => key) : [])]);
  if (isSweep) await releaseAccessHolds(ctx);
  // A pass that was under way when the clock stepped back may have stored more since the table's first pass.
  if (isSweep) await clampFutureTimestamps(ctx);
  done(cost);
  schedule.observeTable(table);
}

async function listTriggers({ ledger, spec }: Context): Promise<RequestRecord[]> {
  return (await ledger.listOpen('requests', spec.datasource)).filter(({ operation }) => operation === 'trigger');
}

async function refreshDatedSources(ctx: Context, ranges: Interval[]): Promise<ListingCost> {
  const cost = { callCount: 0, recentFileCount: 0 };
  if (ranges.length === 0 || isWhollyUndated(ctx.spec)) return cost;
  const triggers = await listTriggers(ctx);
  for (const range of ranges) {
    const listing = await listSources(ctx, range, isDated);
    cost.callCount += listing.callCount ?? 0;
    for (const { sourcePartition, files } of getListedPartitions(listing))
      if (sourcePartition.end > listing.startedAt - HOUR) cost.recentFileCount += files.length;
    await recordListing(ctx, listing, triggers);
  }
  return cost;
}

async function refreshUndatedSources(ctx: Context, changedKeys: string[]): Promise<void> {
  for (const source of ctx.spec.sources.filter((one) => !isDated(one)))
    await recordListing(ctx, await listUndatedSource(ctx, source, changedKeys), await listTriggers(ctx));
}

export async function refreshPartitions(ctx: Context, ranges: Interval[]): Promise<void> {
  await refreshDatedSources(ctx, ranges);
  if (ranges.length > 0 && !ctx.spec.sources.every(isDated))
    await recordListing(ctx, await listSources(ctx, ALL_TIME, (source) => !isDated(source)), await listTriggers(ctx));
}

export async function refreshFiles(ctx: Context, files: SourceFile[]): Promise<void> {
  if (await isKeySpanUnchanged(ctx.store, ctx.spec, files)) return;
  const { undated, dated = [] } = Object.groupBy(files, ({ sourcePartition }) =>
    isAllTime(sourcePartition) ? 'undated' : 'dated',
  );
  await refreshDatedSources(ctx, union(dated.map(({ sourcePartition }) => sourcePartition)));
  if (undated)
    await refreshUndatedSources(
      ctx,
      undated.map(({ key }) => key),
    );
}

/** Access can be restored, and `staging` can be set, without any change to a file or the spec, so such work is tried again at each sweep. */
async function releaseAccessHolds(ctx: Context): Promise<void> {
  const { ledger, spec } = ctx;
  const files = (await ledger.listOpen('files', spec.datasource)).filter(
    ({ hold }) => isAccessDenial(hold) || (hold?.code === 'needs_staging' && ctx.config.staging),
  );
  const chunks = (await ledger.listOpen('chunks', spec.datasource)).filter(({ hold }) => isAccessDenial(hold));
  const changes = new Changes().putAll('files', files.map(releaseHold));
  await ctx.commit(
    changes.putAll(
      'chunks',
      chunks.map((chunk) => ({ ...chunk, hold: undefined })),
    ),
  );
}

/** Stores what a listing shows, in one commit with `changes`. */
export async function recordListing(
  ctx: Context,
  listing: Listing,
  triggers: RequestRecord[],
  changes = new Changes(),
): Promise<void> {
  if (findBucketEditHold(ctx.spec, ctx.table)) return ctx.commit(changes);
  await ctx.strategy.recordInputs(ctx, listing, triggers, changes);
  await ctx.commit(changes);
  for (const { spec, partitions, scope } of listing.sources) {
    if (isDated(spec) || scope) continue;
    const files = [...partitions.values()].flatMap((partition) => partition.files);
    const keyCount = files.length + sum([...partitions.values()].map(({ skipped }) => skipped.length));
    ctx.listingTimes.prefixes.set(spec.sourceName, createPrefixState(files, keyCount, listing.startedAt));
  }
  if (listing.sources.length === 0 || listing.sources.some(({ spec }) => isDated(spec)))
    ctx.listingTimes.recordListingTime(listing.range, listing.startedAt);
}
