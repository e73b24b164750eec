import { ALL_TIME } from '../../src/model/interval.ts';
import type { LossReason } from '../../src/model/run.ts';
import { isEqual } from '../../src/model/util.ts';
import type { TableStatus } from '../../src/status/status-views.ts';
import type { StoredRow } from '../support/fake-task.ts';
import type { SimulationContext } from './context.ts';
import type { OperatorHistory } from './operator-history.ts';
import { filterReasons, type HoldView, type Oracle, type RowLoss } from './oracle.ts';
import { listSnapshotIds, type Snapshot, type SnapshotProducer } from './snapshot-producer.ts';

/** A snapshot table holds exactly one export: the newest that is complete, has a real date, and has not shrunk. */
export class SnapshotOracle implements Oracle {
  /** The newest export when the operator adopted the table as it was. */
  private adoptedSnapshot?: Snapshot;
  private publishedRowCount = 0;
  private readonly context: SimulationContext;
  private readonly history: OperatorHistory;
  private readonly producer: SnapshotProducer;

  constructor(context: SimulationContext, history: OperatorHistory, producer: SnapshotProducer) {
    this.context = context;
    this.history = history;
    this.producer = producer;
  }

  getRowKey({ id }: StoredRow): string {
    return id;
  }

  mayBeDuplicated(): boolean {
    return false;
  }

  listLossReasons({ rowsBefore, rowsAfter }: RowLoss): LossReason[] {
    const [before] = this.filterSnapshots(rowsBefore);
    const isValidSuccessor = ({ hour }: Snapshot): boolean =>
      hour >= (before?.hour ?? 0) &&
      (!hasShrunk(rowsAfter.length, rowsBefore.length) ||
        this.history.confirmedSnapshots.has(`${hour} ${rowsAfter.length}`));
    // A manifest whose files have yet to arrive is announced as an empty snapshot.
    const candidates = rowsAfter.length > 0 ? this.filterSnapshots(rowsAfter) : this.producer.snapshots;
    return filterReasons({ snapshot_replaced: candidates.some(isValidSuccessor) });
  }

  mayLoseValue(): boolean {
    return false;
  }

  checkPublishedRows(rows: StoredRow[]): void {
    if (rows.length === 0) return;
    this.publishedRowCount = rows.length;
    if (this.filterSnapshots(rows).length === 0)
      this.context.reportViolation('lost', `${rows.map(({ id }) => id).join()} is no complete snapshot`);
  }

  watchHour(hour: number): () => string[] {
    const { snapshots } = this.producer;
    const index = snapshots.findLastIndex((snapshot) => snapshot.hour === hour);
    const requestedAt = this.context.harness.time;
    return () => {
      const expected = snapshots[index];
      // A later export takes the place of this one, even while it is held itself.
      if (!expected || expected !== snapshots.at(-1) || expected === this.adoptedSnapshot) return [];
      const servedIds = this.listServedIds();
      return listSnapshotIds(expected).filter(
        (id) => !servedIds.includes(id) && (this.history.markedUnusedAt.get(id) ?? -Infinity) < requestedAt,
      );
    };
  }

  isHoldJustified({ code, message }: HoldView): boolean {
    const newest = this.producer.snapshots.at(-1);
    if (code === 'snapshot_in_future') return this.producer.futureSnapshot !== undefined;
    if (code === 'sources_gone')
      return message.includes('no file in S3') && this.history.listRebuildRequests([ALL_TIME]).length > 0;
    return code === 'snapshot_shrank' && !!newest && hasShrunk(listSnapshotIds(newest).length, this.publishedRowCount);
  }

  checkServedRows({ holds }: TableStatus): void {
    const { context, producer } = this;
    if (producer.futureSnapshot && !this.history.hasAdopted && !holds.some(({ code }) => code === 'snapshot_in_future'))
      context.reportViolation('lost', 'a snapshot with a future date is ignored without a hold');
    const kept = context.harness.druid.listRows(`${this.history.settings.datasource}_history`, 'loaded');
    for (const [hour, rows] of Map.groupBy(kept, ({ stored }) => stored))
      if (!this.filterSnapshots(rows).some((snapshot) => snapshot.hour === hour))
        context.reportViolation(
          'stale',
          `the history has ${rows.map(({ id }) => id).join()}, which is no snapshot of its hour`,
        );
    const newest = producer.snapshots.at(-1);
    if (!newest || newest === this.adoptedSnapshot || holds.some(({ code }) => code !== 'snapshot_in_future')) return;
    const [servedIds, expectedIds] = [this.listServedIds(), listSnapshotIds(newest)];
    if (!isEqual(servedIds, expectedIds))
      context.reportViolation('stale', `the snapshot has ${servedIds.join()}, expected ${expectedIds.join()}`);
  }

  recordAdoption(): void {
    this.adoptedSnapshot = this.producer.snapshots.at(-1);
  }

  private listServedIds(): string[] {
    return this.context.harness.listServedIds(this.history.settings.datasource);
  }

  private filterSnapshots(rows: StoredRow[]): Snapshot[] {
    const ids = rows.map(({ id }) => id).sort();
    return this.producer.snapshots.filter((snapshot) => isEqual(listSnapshotIds(snapshot), ids));
  }
}

function hasShrunk(rowCount: number, previousRowCount: number): boolean {
  return rowCount === 0 || rowCount < previousRowCount / 2;
}
