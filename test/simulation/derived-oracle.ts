import { includes, type Interval } from '../../src/model/interval.ts';
import type { LossReason } from '../../src/model/run.ts';
import { DAY, formatTime, getBucket } from '../../src/model/time.ts';
import type { TableStatus } from '../../src/status/status-views.ts';
import type { StoredRow } from '../support/fake-task.ts';
import type { SimulationContext } from './context.ts';
import type { OperatorHistory } from './operator-history.ts';
import {
  filterReasons,
  hasValue,
  includesAny,
  listIntervals,
  type HoldView,
  type Oracle,
  type RowLoss,
} from './oracle.ts';
import type { DerivedSettings } from './settings.ts';
import type { Table } from './table.ts';

/** The fake computes each statement as the union of its hourly inputs, joined with its snapshot inputs. */
export class DerivedOracle implements Oracle {
  /** Rows that a forced rebuild gave up. A coarsened input may still have them, in another hour. */
  private readonly discardedIds = new Set<string>();
  private readonly adoptedIntervals: Interval[] = [];
  private readonly context: SimulationContext;
  private readonly history: OperatorHistory<DerivedSettings>;
  private readonly inputs: Table[];
  private readonly hourlyInputs: Table[];

  constructor(context: SimulationContext, history: OperatorHistory<DerivedSettings>, inputs: Table[]) {
    this.context = context;
    this.history = history;
    this.inputs = inputs;
    this.hourlyInputs = inputs.filter((input) => input.history.settings.type !== 'snapshot');
  }

  /** Hours are computed one by one, so a row that moves between two may be in both for a time. */
  getRowKey({ id, time }: StoredRow): string {
    return `${id}@${time}`;
  }

  mayBeDuplicated({ id }: StoredRow): boolean {
    // A forced rebuild of a derived input moves its rows to other hours.
    return this.hourlyInputs.some(
      ({ type, duplicatedIds, lossReasons }) => duplicatedIds.has(id) || (type === 'derived' && lossReasons.has(id)),
    );
  }

  listLossReasons({ row, write }: RowLoss): LossReason[] {
    const { history } = this;
    // The tiers and retention of an input are no change of it.
    const hasChanged = ({ lossReasons, history: { markedUnusedAt, waivedIds, rebuildRequests } }: Table): boolean =>
      (lossReasons.get(row.id) ?? []).some((reason) => reason !== 'lifecycle_policy') ||
      (markedUnusedAt.has(row.id) &&
        (waivedIds.has(row.id) ||
          includesAny(rebuildRequests, [row.time]) ||
          (markedUnusedAt.get(row.id) ?? 0) >= write.passStartedAt));
    // A row's file can be corrected after retention dropped it, which a later rebuild of the input passes on.
    const isCorrected = (input: Table): boolean =>
      input.type === 'partitioned' &&
      input.oracle.isChanged(row.id) &&
      includesAny(input.history.rebuildRequests, [row.time]);
    const isRequested = history
      .listRebuildRequests([row.segment])
      .some(({ isForced }) => isForced || history.hasChangedLedger);
    if (isRequested) this.discardedIds.add(row.id);
    return filterReasons({
      inputs_changed: this.hourlyInputs.some((input) => hasChanged(input) || isCorrected(input)),
      rebuild_requested: isRequested,
    });
  }

  /** Its input's row must have lost the value too, under whichever name. */
  mayLoseValue({ row }: RowLoss): boolean {
    const { history, context } = this;
    const inputRows = this.hourlyInputs.flatMap(({ datasource }) => context.harness.druid.listRows(datasource, 'used'));
    const isForced = history.listRebuildRequests([row.segment]).some((request) => request.isForced);
    return history.hasAcceptedNulls || isForced || !inputRows.some((other) => other.id === row.id && hasValue(other));
  }

  checkPublishedRows(): void {}

  watchHour(): () => string[] {
    return () => [];
  }

  isHoldJustified({ code }: HoldView): boolean {
    const hasLostRows = ({ lossReasons, history }: Table): boolean =>
      lossReasons.size + history.markedUnusedAt.size > 0 || history.listSettingsSince(0).some(canLoseDetail);
    if (code === 'missing_column')
      return this.history.settings.valueSource !== undefined || this.inputs.some(({ type }) => type === 'derived');
    return code === 'sources_gone' && (this.inputs.some(hasLostRows) || this.history.hasChangedLedger);
  }

  checkServedRows(status: TableStatus): void {
    const { context } = this;
    const { druid } = context.harness;
    const listRows = ({ datasource }: { datasource: string }): StoredRow[] => druid.listRows(datasource, 'loaded');
    const [served, inputRows] = [listRows(status), this.hourlyInputs.map(listRows)];
    const waits = listIntervals(status.waits);
    const excluded = [...listIntervals(status.holds), ...this.adoptedIntervals];
    const snapshots = this.inputs.filter((input) => !this.hourlyInputs.includes(input));
    const joinedIds = snapshots.flatMap(({ datasource }) => context.harness.listServedIds(datasource)).join();
    const { optionalInput, eventTimeInput } = this.history.settings;
    const kept = druid.listRows(`${eventTimeInput}_history`, 'loaded').toSorted((a, b) => a.stored - b.stored);
    const getJoinedIds = ({ stored }: StoredRow): string => {
      const snapshotAt = (kept.findLast((row) => row.stored <= stored) ?? kept[0])?.stored;
      return kept.length > 0
        ? kept
            .flatMap((row) => (row.stored === snapshotAt ? row.id : []))
            .sort()
            .join()
        : joinedIds;
    };
    // An empty snapshot leaves no row in the history.
    const hasEmptySnapshot =
      eventTimeInput &&
      snapshots.some(({ history }) => [...history.confirmedSnapshots].some((key) => key.endsWith(' 0')));

    for (const wait of waits) {
      const hasRows = (rows: StoredRow[]): boolean =>
        rows.some(({ time }) => includes(getBucket(wait.start, 'hour'), time));
      const isBlocked =
        this.inputs.some(({ isSettled }) => !isSettled) ||
        (snapshots.length > 0 && !(eventTimeInput ? kept[0] : joinedIds));
      const isReady = (rows: StoredRow[], index: number): boolean =>
        hasRows(rows) || this.hourlyInputs[index]?.datasource === optionalInput;
      if (!isBlocked && inputRows.every(isReady))
        context.reportViolation('stuck', `${status.datasource} waits at ${formatTime(wait.start)} for complete inputs`);
    }
    // An hour in which an input has aged keeps what it was computed from.
    const agedIntervals = this.hourlyInputs.flatMap(({ droppedIntervals }) => droppedIntervals);
    const isDue = ({ stored, time }: StoredRow): boolean =>
      !includesAny([...waits, ...excluded, ...agedIntervals], [stored, time]);
    const [servedKeys, inputKeys] = [served, inputRows.flat()].map(
      (rows) => new Set(rows.map((row) => this.getRowKey(row))),
    );
    // A forced rebuild gives up the rows that an input has moved to the start of their day.
    const isDiscarded = ({ id, time, stored }: StoredRow): boolean =>
      this.discardedIds.has(id) ||
      (stored < getBucket(time, 'hour').start && includesAny(this.history.forcedIntervals, [time]));
    for (const row of inputRows.flat().filter(isDue)) {
      if (!servedKeys?.has(this.getRowKey(row)) && !isDiscarded(row))
        context.reportViolation('lost', `${status.datasource} lacks its input's row ${row.id}`);
    }
    for (const [key, copies] of Map.groupBy(served.filter(isDue), (row) => this.getRowKey(row))) {
      if (copies.length > 1 && copies.length > inputRows.flat().filter((row) => this.getRowKey(row) === key).length)
        context.reportViolation('doubled', `${status.datasource} serves ${key} ${copies.length} times`);
    }
    for (const row of served.filter(isDue)) {
      // What was computed from rows before an input's `startAt`, or from an hour that it has dropped, outlives them.
      const isRemovedHistory = this.inputs.some(
        ({ history: { markedUnusedAt, settings } }) =>
          markedUnusedAt.has(row.id) &&
          (row.id.startsWith('earlier') ||
            (settings.type === 'partitioned' &&
              row.time + (settings.dropAfterDays ?? Infinity) * DAY < context.harness.time)),
      );
      if (!inputKeys?.has(this.getRowKey(row)) && !isRemovedHistory)
        context.reportViolation('stale', `${status.datasource} has ${row.id}, which no input has`);
      if (snapshots.length > 0 && row.joinedIds !== getJoinedIds(row) && !(hasEmptySnapshot && !row.joinedIds))
        context.reportViolation(
          'stale',
          `${status.datasource} joined ${row.id} with ${row.joinedIds}, expected ${getJoinedIds(row)}`,
        );
    }
  }

  recordAdoption(interval: Interval): void {
    this.adoptedIntervals.push(interval);
    for (const id of this.history.markedUnusedAt.keys()) this.history.waivedIds.add(id);
  }
}

function canLoseDetail(settings: OperatorHistory['settings']): boolean {
  return settings.type === 'partitioned' && (settings.tiers.length > 0 || settings.granularity !== 'minute');
}
