import type { ChunkRecord } from '../model/chunk.ts';
import { isDiscrepancy, toBlockReason, type BlockReason } from '../model/hold.ts';
import { contains, createIntervalIndex, hasOverlap, intersect, overlap, type Interval } from '../model/interval.ts';
import { getChunkAt, toLayout, type Layout } from '../model/layout.ts';
import { evaluateLoadRules } from '../model/load-rules.ts';
import { listUnadoptedIntervals } from '../model/origin.ts';
import type { Tier } from '../model/table.ts';
import type { TableView } from './view.ts';

/** Where the rows of one hour go. */
export interface ChunkTarget {
  hour: Interval;
  chunk: Interval;
  layout: Layout;
  record?: ChunkRecord;
  /** Only an `open` target takes appends. An `invalid` one gets its rows from a rebuild. */
  status: 'open' | 'invalid' | 'held' | 'before-start' | 'expired';
}

export type ChunkTargetView = Pick<TableView, 'spec' | 'table' | 'chunks' | 'rules' | 'verifiedTime'>;

export class ChunkTargets {
  private readonly known = new Map<number, ChunkTarget>();
  private chunkIndex?: (interval: Interval) => ChunkRecord[];
  private readonly view: ChunkTargetView;

  constructor(view: ChunkTargetView) {
    this.view = view;
  }

  getTarget(hour: Interval): ChunkTarget {
    const target = this.known.get(hour.start) ?? this.resolveTarget(hour);
    this.known.set(hour.start, target);
    return target;
  }

  isExpired(chunk: Interval): boolean {
    const { table, rules, verifiedTime } = this.view;
    return (
      chunk.end + (table.lifecyclePolicy.dropAfterMs ?? Infinity) <= verifiedTime ||
      evaluateLoadRules(rules, chunk, verifiedTime) === 'dropped'
    );
  }

  /** The tiers that a time has reached, the latest first. None may move rows across `startAt`. */
  listDueTiers(time: number): Tier[] {
    const { spec, table, verifiedTime } = this.view;
    return table.lifecyclePolicy.tiers.toReversed().filter((tier) => {
      const chunk = getChunkAt(time, tier);
      return (chunk.start >= spec.startAt || chunk.end <= spec.startAt) && chunk.end + tier.afterMs <= verifiedTime;
    });
  }

  /** The layout that the spec wants for a chunk's age, as far as it fits into that chunk. */
  getRebuildLayout(record: ChunkRecord): Layout {
    const isAligned = (layout: Layout): boolean =>
      [record.start, record.end - 1].every((time) => contains(record, getChunkAt(time, layout)));
    return toLayout(
      [...this.listDueTiers(record.end - 1), this.view.spec.freshLayout].find(isAligned) ?? record.layout,
    );
  }

  listChunks(interval: Interval): ChunkRecord[] {
    return (this.chunkIndex ??= createIntervalIndex(this.view.chunks))(interval);
  }

  private resolveTarget(hour: Interval): ChunkTarget {
    const { spec } = this.view;
    const [record] = this.listChunks({ start: hour.start, end: hour.start + 1 });
    const layout = record ? this.getAppendLayout(record) : this.getInitialLayout(hour);
    const chunk = record ? { start: record.start, end: record.end } : getChunkAt(hour.start, layout);
    let status: ChunkTarget['status'] = 'open';
    if (hour.start < spec.startAt) status = 'before-start';
    else if (this.isExpired(chunk) || (record?.isDropped && !record.pendingRebuild?.requested)) status = 'expired';
    else if (record && (isDiscrepancy(record.hold) || hasOverlap(listUnadoptedIntervals(record), [hour])))
      status = 'held';
    else if (record?.pendingRebuild) status = 'invalid';
    return { hour, chunk, layout, record, status };
  }

  /** An aged chunk takes rows as it stores them. A fresh one follows the spec, which may have changed. */
  private getAppendLayout(record: ChunkRecord): Layout {
    const { freshLayout } = this.view.spec;
    return record.layout.chunk === freshLayout.chunk && this.listDueTiers(record.start).length === 0
      ? freshLayout
      : toLayout(record.layout);
  }

  /** Old data goes straight into its final tier, unless smaller chunks already stand where that tier's would. */
  private getInitialLayout(hour: Interval): Layout {
    const { spec } = this.view;
    const isFree = (layout: Layout): boolean => this.listChunks(getChunkAt(hour.start, layout)).length === 0;
    const hourly: Layout = { ...spec.freshLayout, chunk: 'hour' };
    return toLayout([...this.listDueTiers(hour.start), spec.freshLayout].find(isFree) ?? hourly);
  }
}

/** Why the hours of a chunk that `adopt` has not accepted take no files. */
export function listAdoptionBlockReasons(chunk: ChunkRecord | undefined, within: Interval): BlockReason[] {
  const { differences = [], pendingIntervals = [] } = chunk?.adoption ?? {};
  const pending = intersect(pendingIntervals, [within]);
  return [
    ...differences
      .filter((difference) => overlap(difference, within))
      .map(({ message, ...interval }) => toBlockReason({ code: 'files_differ', message }, [interval])),
    ...listComparisonWaits(pending),
  ];
}

export function listComparisonWaits(intervals: Interval[]): BlockReason[] {
  const message = 'Waits for adopt to compare its rows with the files.';
  return intervals.length > 0 ? [{ message, intervals, deliveries: [] }] : [];
}
