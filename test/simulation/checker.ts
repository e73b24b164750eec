import { hasOverlap } from '../../src/model/interval.ts';
import type { TableStatus } from '../../src/status/status-views.ts';
import type { SimulationContext } from './context.ts';
import type { Deployment } from './deployment.ts';
import { includesAny, listIntervals, type HoldView, type Write } from './oracle.ts';
import type { Table } from './table.ts';
import { WriteChecker } from './write-checker.ts';

interface WatchedTrigger {
  deployment: Deployment;
  requestId: string;
  table: Table;
  listMissingIds: () => string[];
}

/** Checks the guarantees of docs/guarantees.md for all tables. */
export class Checker {
  private readonly writesByTaskId = new Map<string, Write>();
  private readonly firstRejects = new Map<string, { ledgerName?: string; at: number; isTied: boolean }>();
  private activeWrite?: Write;
  private triggers: WatchedTrigger[] = [];
  private readonly writeCheckers: Map<string, WriteChecker>;
  private readonly context: SimulationContext;
  private readonly tables: Table[];

  constructor(context: SimulationContext, tables: Table[]) {
    this.context = context;
    this.tables = tables;
    this.writeCheckers = new Map(tables.map((table) => [table.datasource, new WriteChecker(context, table)]));
    context.harness.druid.onChange = (datasource, taskId) => {
      const write = taskId ? this.writesByTaskId.get(taskId) : this.activeWrite;
      if (datasource.endsWith('_rejects')) this.checkRejects(datasource, write);
      this.writeCheckers.get(datasource)?.checkChange(write);
    };
  }

  /** Druid takes only the first submission of an id that it knows. */
  recordSubmission(taskId: string, write: Write): void {
    if (!this.context.harness.druid.knownTasks.has(taskId)) this.writesByTaskId.set(taskId, write);
  }

  /** Attributes to `write` the changes that `call` makes synchronously. */
  attributeChanges<T>(write: Write, call: () => T): T {
    this.activeWrite = write;
    const result = call();
    this.activeWrite = undefined;
    return result;
  }

  watchTrigger(deployment: Deployment, requestId: string, table: Table, hour: number): void {
    this.triggers.push({ deployment, requestId, table, listMissingIds: table.oracle.watchHour(hour) });
  }

  /** Whatever was called queryable since the last call must be on the Broker. */
  async checkAnswers(deployment: Deployment): Promise<void> {
    for (const { datasource, deliveryId, keys } of await deployment.takeQueryableDeliveries()) {
      const table = this.tables.find((candidate) => candidate.datasource === datasource);
      if (table?.type === 'partitioned')
        this.reportEarlyAnswer(`delivery ${deliveryId}`, table, table.oracle.listUnservedIds(keys));
    }
    for (const trigger of this.triggers.filter((candidate) => candidate.deployment === deployment)) {
      const state = (await deployment.ledger.get('requests', trigger.requestId))?.state;
      const isAnswered = state === 'queryable' || state === 'empty';
      if (isAnswered) this.reportEarlyAnswer(`trigger ${trigger.requestId}`, trigger.table, trigger.listMissingIds());
      if (isAnswered || !state) this.triggers = this.triggers.filter((other) => other !== trigger);
    }
  }

  /** Once the faults have stopped: each table equals its files or inputs, except under holds that have a cause. */
  checkIdleTable(table: Table, status: TableStatus): void {
    const { context } = this;
    const { datasource, history } = table;
    context.printLine('idle', datasource, status.holds, status.waits);
    for (const hold of status.holds) this.checkHold(table, hold);
    const heldIntervals = listIntervals(status.holds);
    for (const { id, time, corrupt } of context.harness.druid.listRows(datasource, 'loaded')) {
      // Only the ledger that ran a reindex can roll it back, and the rows before `startAt` have no files.
      if (corrupt && !includesAny(heldIntervals, [time]) && !(history.hasChangedLedger && id.startsWith('earlier')))
        context.reportViolation('lost', `${datasource} serves ${id} from a reindex that changed its totals`);
    }
    this.writeCheckers.get(datasource)?.checkRollbacks();
    table.oracle.checkServedRows(status);
    table.isSettled = status.holds.length + status.waits.length === 0;
    // A rebuild that has been carried out justifies no later loss.
    history.rebuildRequests = history.rebuildRequests.filter(
      (request) => hasOverlap([request], heldIntervals) || (table.type !== 'partitioned' && !table.isSettled),
    );
  }

  checkHold(table: Table, hold: HoldView): void {
    if (!(isCausedByOperator(table, hold) ?? table.oracle.isHoldJustified(hold)))
      this.context.reportViolation('unjustified', `${table.datasource} has ${hold.code}: ${hold.message}`);
  }

  private reportEarlyAnswer(subject: string, { datasource }: Table, missingIds: string[]): void {
    // During a rollback the Broker may serve neither version.
    const id = missingIds.find((candidate) => !this.writeCheckers.get(datasource)?.rolledBackIds.has(candidate));
    if (id) this.context.reportViolation('early', `${subject} of ${datasource} was answered without ${id}`);
  }

  private checkRejects(datasource: string, write: Write | undefined): void {
    const { druid, time } = this.context.harness;
    const rows = druid.listRows(datasource, 'used');
    for (const [key, copies] of Map.groupBy(rows, ({ id, file, etag }) => `${id} of ${file} (${etag})`)) {
      const first = this.firstRejects.getOrInsert(key, { ledgerName: write?.ledgerName, at: time, isTied: false });
      // An assumption: nothing repairs the rejects that two ledgers stored at once.
      first.isTied ||=
        copies.length > 1 && !!write && write.ledgerName !== first.ledgerName && write.passStartedAt <= first.at;
      if (copies.length > 1 && !first.isTied) this.context.reportViolation('doubled', `${datasource} has ${key} twice`);
    }
  }
}

/** Undefined for the holds whose cause depends on the table's type. */
function isCausedByOperator({ history }: Table, { code }: HoldView): boolean | undefined {
  if (code === 'other_ledger') return history.hasChangedLedger;
  if (code === 'segments_missing') return history.hasChangedLedger || history.hasUnusedSegments;
  if (code === 'rename_conflict' && 'isTakeover' in history.settings && history.settings.isTakeover) return true;
  if (!['unexplained_segments', 'adopted_chunk', 'files_differ', 'rename_conflict'].includes(code ?? ''))
    return undefined;
  return history.hasChangedLedger || history.hasForeignRows;
}
