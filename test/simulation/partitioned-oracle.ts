import { includes, type Interval } from '../../src/model/interval.ts';
import type { LossReason } from '../../src/model/run.ts';
import { getBucket, getCoarseness, HOUR, MINUTE } from '../../src/model/time.ts';
import type { TableStatus } from '../../src/status/status-views.ts';
import type { StoredRow } from '../support/fake-task.ts';
import type { SimulationContext } from './context.ts';
import type { OperatorHistory, RowDetail } from './operator-history.ts';
import {
  filterReasons,
  includesAny,
  listIntervals,
  type HoldView,
  type Oracle,
  type PublishedRow,
  type RowLoss,
} from './oracle.ts';
import { getRecordKey, isBadRow, type PartitionedProducer, type RowHistory } from './partitioned-producer.ts';
import { TAKEOVER_START, type PartitionedSettings } from './settings.ts';

function getVersion({ id }: { id: string }): number {
  return Number(id.split(':')[1] ?? 0);
}

/** The finest detail that explains a row. What its `earlier` form lacked already needs no explanation. */
function getDetail({ time, stored, droppedDimensions }: StoredRow, earlier?: StoredRow): RowDetail {
  const granularity =
    stored === (earlier?.stored ?? time) ? 'minute' : stored === getBucket(time, 'hour').start ? 'hour' : 'day';
  return { granularity, dropsDimension: droppedDimensions !== undefined && !earlier?.droppedDimensions };
}

/** A partitioned table holds each row of its current files once, and keeps the rows of files that expired. */
export class PartitionedOracle implements Oracle {
  private settledAt = 0;
  private readonly droppedIntervals: Interval[];
  private readonly context: SimulationContext;
  private readonly history: OperatorHistory<PartitionedSettings>;
  private readonly producer: PartitionedProducer;

  constructor(
    context: SimulationContext,
    history: OperatorHistory<PartitionedSettings>,
    producer: PartitionedProducer,
    droppedIntervals: Interval[],
  ) {
    this.droppedIntervals = droppedIntervals;
    this.context = context;
    this.history = history;
    this.producer = producer;
  }

  getRowKey(row: StoredRow): string {
    return getRecordKey(row);
  }

  /** A moved file's copy can load before its deletion is listed, and an edit of the zone moves rows chunk by chunk. */
  mayBeDuplicated({ id }: StoredRow, copies: StoredRow[]): boolean {
    return (
      this.producer.rows.get(id)?.isMoved === true ||
      (this.hasZoneEdit && new Set(copies.map(({ time }) => time)).size === copies.length)
    );
  }

  listLossReasons({ row, remainder, write, rowsAfter }: RowLoss): LossReason[] {
    const { history } = this;
    const now = this.context.harness.time;
    const requests = history.listRebuildRequests([row.segment, remainder?.segment ?? row.segment]);
    // The day of `startAt` ages as a whole.
    const isEarlier = this.isBeforeStart(row);
    if (isEarlier && !history.hasAdoptedHistory && row.time < getBucket(TAKEOVER_START, 'day').start) return [];

    if (remainder) {
      const detail = getDetail(remainder, row);
      const isInSpec = history.listSettingsSince(write.passStartedAt).some((settings) => hasDetail(settings, detail));
      return filterReasons({
        lifecycle_policy: history.allowsTier(row.time, detail, write.passStartedAt, now),
        rebuild_requested: isInSpec && requests.length > 0,
        files_changed: isInSpec && (history.confirmedGranularity !== undefined || this.isChanged(row.id)),
      });
    }
    const isDropped = history.allowsDrop(row.time, write.passStartedAt, now);
    if (isDropped) this.droppedIntervals.push(row.segment);
    if (isEarlier) return filterReasons({ lifecycle_policy: isDropped });
    const source = this.producer.rows.get(row.id);
    const isCurrent = source !== undefined && isInCurrentFile(source);
    // Until a path edit is confirmed, the originals count as gone.
    const isStreamed = row.id.startsWith('stream');
    const isGone = !isCurrent || isStreamed || this.producer.pathEditPhase === this.context.phase;
    // Only a ledger that loaded a file can miss it, so only then does a rebuild need --force.
    const isUnknown =
      history.hasChangedLedger ||
      isStreamed ||
      (history.settings.isTakeover && source?.file.partition.hour === TAKEOVER_START);
    // Nor can another ledger know the late rows of a file that it holds. They return when that is repaired.
    const isHeld =
      history.hasChangedLedger && (source?.file.rows.filter(isBadRow).length ?? 0) > history.settings.maxBadRows;
    const isSuperseded = rowsAfter.some(
      (other) => getRecordKey(other) === getRecordKey(row) && getVersion(other) > getVersion(row),
    );
    return filterReasons({
      lifecycle_policy: isDropped || includesAny(this.droppedIntervals, [row.time]),
      rebuild_requested: (isGone || isHeld) && requests.some(({ isForced }) => isForced || isUnknown),
      files_changed: this.isChanged(row.id) || isSuperseded || (isCurrent && this.hasZoneEdit),
    });
  }

  mayLoseValue({ row }: RowLoss): boolean {
    const { history } = this;
    return (
      history.hasAcceptedNulls ||
      history.listRebuildRequests([row.segment]).length > 0 ||
      this.producer.rows.get(row.id)?.file.isOriginal === false ||
      this.isChanged(row.id)
    );
  }

  private isBeforeStart({ time }: { time: number }): boolean {
    return this.history.settings.isTakeover && time < TAKEOVER_START;
  }

  /** Since the table last equalled its files. A correction rebuilds all hours that were loaded in one task with it. */
  hasFileChanges(): boolean {
    return this.producer.rows.values().some(({ id, file }) => file.writtenAt >= this.settledAt || this.isChanged(id));
  }

  /** A row may not enter the table coarser than any version of the spec allowed. */
  checkPublishedRows(_rows: PublishedRow[], addedRows: PublishedRow[]): void {
    const { history, context } = this;
    for (const row of addedRows) {
      const detail = getDetail(row);
      if (history.listSettingsSince(0).some((settings) => hasDetail(settings, detail))) continue;
      if (!history.allowsTier(row.time, detail, 0, context.harness.time))
        context.reportViolation('coarsened', `${row.id} was loaded as ${JSON.stringify(detail)}`);
    }
  }

  watchHour(hour: number): () => string[] {
    const { history, context } = this;
    const [requestedAt, { zone }] = [context.harness.time, history.settings];
    const files = this.producer.listFiles().filter(({ partition }) => this.getStart(partition.hour) === hour);
    // A trigger audits only its own hour, and only once.
    const isUnnoticed = (row: RowHistory): boolean => {
      const markedAt = this.getMarkedUnusedAt(row);
      return markedAt !== undefined && (markedAt >= requestedAt || getBucket(this.getTime(row), 'hour').start !== hour);
    };
    return () => {
      // A pass that is blocked keeps the zone that it began with.
      if (history.listSettingsSince(requestedAt - 10 * MINUTE).some((settings) => settings.zone !== zone)) return [];
      const rows = this.listMissingRows().filter((row) => files.includes(row.file) && !isUnnoticed(row));
      return rows.filter(({ id }) => !this.isChanged(id)).map(({ id }) => id);
    };
  }

  /** The rows of the files with these `keys` that the Broker lacks without a cause. */
  listUnservedIds(keys: string[]): string[] {
    return this.listMissingRows()
      .filter(({ id, file }) => keys.includes(this.producer.getKey(file)) && !this.isChanged(id))
      .flatMap(({ id }) => (this.getMarkedUnusedAt({ id }) !== undefined || this.hasZoneEdit ? [] : id));
  }

  isHoldJustified(hold: HoldView): boolean {
    const { history, producer } = this;
    const { writes, maxBadRows } = history.settings;
    const { code, message } = hold;
    const rows = [...producer.rows.values()];
    const isInHold = ({ file }: RowHistory): boolean =>
      includesAny(listIntervals([hold]), [this.getStart(file.partition.hour)]);
    switch (code) {
      case 'bad_rows':
        return producer
          .listFiles()
          .some((file) => file.rows.filter(isBadRow).length > maxBadRows && message.includes(`/${file.name}`));
      case 'sources_gone':
        if (message.includes('no file in S3')) return history.hasChangedLedger || history.hasForeignRows;
        return producer.goneFiles.some(
          ({ name, partition, isExpired }) => message.includes(`/${name}`) && (isExpired || partition.files.size === 0),
        );
      case 'ambiguous_change':
        return (
          ((!writes || (writes === 'overwrite' && message.includes('--force'))) &&
            producer.goneFiles.some(
              // A file that went just before a path edit has no copy, like one that has expired.
              ({ partition, isExpired }) =>
                (isExpired || producer.pathEditPhase >= 0) &&
                includesAny(listIntervals([hold]), [this.getStart(partition.hour)]),
            )) ||
          (!writes && rows.some((row) => row.isDelisted && isInHold(row)))
        );
      case 'spec_change':
        return history.listSettingsSince(0).length > 1 || history.hasChangedLedger || history.settings.isTakeover;
      default:
        return false;
    }
  }

  checkServedRows(status: TableStatus): void {
    const { context, history, producer } = this;
    const heldIntervals = listIntervals(status.holds);
    // A hold in one chunk delays the whole delivery whose files have rows there.
    const delayedHours = (heldIntervals.length > 0 ? (status.recentDeliveries ?? []) : []).flatMap(
      ({ hour, queryableAt }) => (queryableAt ? [] : getBucket(Date.parse(hour), 'hour')),
    );
    // Without a time in the path, a delivery's hour is when it landed, so its directory is found by its rows.
    const delayedPartitions = new Set<unknown>(
      [...(history.settings.layout === 'undated' && delayedHours.length > 0 ? producer.rows : [])].flatMap(
        ([id, { file }]) => (includesAny(heldIntervals, this.listTimes(id)) ? [file.partition] : []),
      ),
    );
    const isHeld = (id: string, ...times: number[]): boolean =>
      delayedPartitions.has(producer.rows.get(id)?.file.partition) ||
      includesAny([...heldIntervals, ...delayedHours], [...times, ...this.listTimes(id)]);

    for (const { id, file } of this.listMissingRows())
      if (!isHeld(id)) context.reportViolation('lost', `${id} of ${producer.getKey(file)} is not served`);
    const served = context.harness.druid.listRows(history.settings.datasource, 'loaded');
    for (const copies of Map.groupBy(served, getRecordKey).values()) {
      for (const { id, time } of copies.filter((row) => !history.waivedIds.has(row.id) && !isHeld(row.id, row.time))) {
        if (copies.length > 1) context.reportViolation('doubled', `${id} is served ${copies.length} times`);
        if (this.isStale(id)) context.reportViolation('stale', `${id}@${time} is in no current file`);
      }
    }
    if (status.holds.length > 0) return;
    this.checkRejects(served);
    const { name, isRenameDeclared } = history.settings.valueColumn ?? {};
    for (const { id, values = {} } of isRenameDeclared ? served : [])
      if (Object.keys(values).some((stored) => stored !== name))
        context.reportViolation('stale', `${id} has a column under an earlier name`);
    this.settledAt = context.harness.time;
    // All changes have been applied, so none of them justifies a later loss.
    for (const row of producer.rows.values())
      if (isInCurrentFile(row)) Object.assign(row, { isChanged: false, isMoved: false, isDelisted: false });
  }

  recordAdoption(interval: Interval, { code, message }: HoldView, getRaisedAt: (time: number) => number): void {
    const { waivedIds, settings, hasForeignRows } = this.history;
    // Unless it is forced, `adopt` accepts missing rows only where files are gone, or where that is the hold's fix.
    const acceptsMissing =
      (code !== 'unexplained_segments' && code !== 'adopted_chunk') ||
      message.includes('adopted before it had files') ||
      this.producer.goneFiles.length > 0;
    for (const { id, file } of acceptsMissing ? this.listMissingRows() : []) {
      const times = this.listTimes(id).filter((time) => includes(interval, time));
      // A file that came after the hold was raised cannot be in the segments, unless a stream wrote its rows.
      const isLater = code === 'unexplained_segments' && times.every((time) => file.writtenAt > getRaisedAt(time));
      if (times.length > 0 && (!isLater || hasForeignRows)) waivedIds.add(id);
    }
    // It also accepts the loss of segments in its range, whichever hold it answers.
    for (const id of this.history.markedUnusedAt.keys())
      if (id.startsWith('earlier') || includesAny([interval], this.listTimes(id))) waivedIds.add(id);
    const served = this.context.harness.druid.listRows(settings.datasource, 'loaded');
    for (const copies of Map.groupBy(served, getRecordKey).values()) {
      for (const { id, time } of copies)
        if (includes(interval, time) && (copies.length > 1 || this.isStale(id))) waivedIds.add(id);
    }
  }

  /** Each bad row of a loaded file is in the rejects table. */
  private checkRejects(served: StoredRow[]): void {
    const { context, history, producer } = this;
    const rejectedIds = context.harness.listServedIds(`${history.settings.datasource}_rejects`);
    // `adopt` reads no file.
    for (const { rows } of history.hasAdopted ? [] : producer.listFiles()) {
      const isLoaded = rows.some(({ id }) => served.some((row) => row.id === id));
      for (const { id } of isLoaded ? rows.filter(isBadRow) : [])
        if (!rejectedIds.includes(id)) context.reportViolation('lost', `the bad row ${id} is not among the rejects`);
    }
  }

  /** The rows of current files that the Broker should serve, and does not. */
  private listMissingRows(): RowHistory[] {
    const { history, context } = this;
    const served = context.harness.druid.listRows(history.settings.datasource, 'loaded');
    const now = context.harness.time;
    const isServed = (row: RowHistory): boolean =>
      served.some((other) => getRecordKey(other) === getRecordKey(row) && getVersion(other) >= getVersion(row));
    const isExpired = (row: RowHistory): boolean =>
      // Retention may also have dropped a chunk whose rows were marked unused already.
      history.allowsDrop(this.getTime(row), history.markedUnusedAt.get(row.id) ?? now, now) ||
      includesAny(this.droppedIntervals, this.listRowTimes(row));
    return [...this.producer.rows.values()].filter(
      (row) =>
        !isBadRow(row) &&
        !this.isBeforeStart(row) &&
        isInCurrentFile(row) &&
        !history.waivedIds.has(row.id) &&
        !isServed(row) &&
        !isExpired(row),
    );
  }

  /** With `latest`, the segment may have had a newer version of the row. */
  private getMarkedUnusedAt(row: { id: string }): number | undefined {
    return [...this.history.markedUnusedAt].findLast(([id]) => getRecordKey({ id }) === getRecordKey(row))?.[1];
  }

  private isStale(id: string): boolean {
    const row = this.producer.rows.get(id);
    if (!row) return !id.startsWith('earlier');
    if (isInCurrentFile(row)) return false;
    const { partition } = row.file;
    const { expiredPhase } = row;
    // An overwrite shows only while the partition has a file that came with it.
    if (expiredPhase !== undefined)
      return this.isOverwritten(row) && [...partition.files.values()].some((file) => file.writtenPhase >= expiredPhase);
    // An empty partition may be a rewrite in progress, so its rows stay.
    return row.isTruncated === true || row.isDelisted === true || partition.files.size > 0;
  }

  isChanged(id: string): boolean {
    const row = this.producer.rows.get(id);
    if (!row) return false;
    const isRemovedByManifest = row.isDelisted === true && this.history.settings.writes === 'overwrite';
    return row.isChanged === true || isRemovedByManifest || this.isOverwritten(row);
  }

  /** Nothing is listed between two phases, so a deletion may have followed the last phase's write within a day. */
  private isOverwritten({ expiredPhase, file }: RowHistory): boolean {
    if (expiredPhase === undefined || this.history.settings.writes !== 'overwrite') return false;
    return file.partition.lastWritePhase >= Math.max(file.writtenPhase + 1, expiredPhase - 1);
  }

  private get hasZoneEdit(): boolean {
    return this.history.listSettingsSince(0).some(({ zone }) => zone !== 'UTC');
  }

  private getStart(partitionHour: number, zone = this.history.settings.zone): number {
    return zone === 'UTC' ? partitionHour : partitionHour - HOUR;
  }

  private getTime({ time, file }: RowHistory): number {
    const { timeColumn } = this.history.settings;
    return timeColumn === 'ts' ? time : timeColumn === '{hour}' ? this.getStart(file.partition.hour) : file.writtenAt;
  }

  /** The times that a row may have under any version of the spec. */
  private listRowTimes(row: RowHistory): number[] {
    if (!this.hasZoneEdit) return [this.getTime(row)];
    return (['UTC', 'Europe/Berlin'] as const).map((zone) => this.getStart(row.file.partition.hour, zone));
  }

  /** The times at which a hold can concern a row: its own, and those of the partitions that have had it. */
  private listTimes(id: string): number[] {
    const row = this.producer.rows.get(id);
    return row ? [...this.listRowTimes(row), ...[...row.partitions].map(({ hour }) => this.getStart(hour))] : [];
  }
}

function isInCurrentFile({ file }: RowHistory): boolean {
  return file.partition.files.get(file.name) === file;
}

function hasDetail({ granularity }: PartitionedSettings, detail: RowDetail): boolean {
  return !detail.dropsDimension && getCoarseness(granularity) >= getCoarseness(detail.granularity);
}
