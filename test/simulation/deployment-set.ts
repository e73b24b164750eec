import { copyRecords } from '../../src/ledger/copy.ts';
import type { Ledger } from '../../src/ledger/ledger.ts';
import type { Checker } from './checker.ts';
import type { SimulationContext } from './context.ts';
import { Deployment } from './deployment.ts';
import type { FaultInjector } from './fault-injector.ts';
import { acquireLedger, clearLedger, releaseLedger } from './ledger-pool.ts';
import type { Table } from './table.ts';

const RATE = 0.05;

/** The running deployments. A ledger may be restored from a backup, be lost, or get a second one beside it. */
export class DeploymentSet {
  active: [Deployment, ...Deployment[]];
  private backup?: Ledger;
  private readonly acquiredLedgers: Ledger[] = [];
  private readonly environment;
  private readonly tables: Table[];

  constructor(context: SimulationContext, tables: Table[], checker: Checker, faults: FaultInjector) {
    this.environment = { context, checker, faults };
    this.tables = tables;
    this.active = [new Deployment('m', context.harness.ledger, this.environment)];
    this.acquiredLedgers.push(context.harness.ledger);
  }

  /** Returns whether there was one. */
  async injectFault(): Promise<boolean> {
    const { scenario, random } = this.environment.context;
    if (!scenario.ledgerFault || this.active.length > 1 || !random.nextBoolean(RATE)) return false;
    const [{ ledger }] = this.active;
    if (scenario.ledgerFault === 'second') {
      this.active.push(await this.createDeployment());
    } else if (scenario.ledgerFault === 'loss') {
      await this.stopDeployment(this.active[0]);
      this.active = [await this.createDeployment()];
    } else if (this.backup) {
      await this.stopDeployment(this.active[0]);
      await clearLedger(ledger);
      await copyRecords(this.backup, ledger);
      this.recordLedgerChange();
    } else {
      this.environment.context.recordEvent('backup');
      await copyRecords(ledger, (this.backup = await this.acquireLedger()));
    }
    return true;
  }

  /** Leaves one deployment, which may be either of two. */
  async stopSecondDeployment(): Promise<void> {
    const [first, second] = this.active;
    this.backup = undefined;
    if (!second) return;
    const [kept, stopped] = this.environment.context.random.nextBoolean(0.5) ? [first, second] : [second, first];
    await this.stopDeployment(stopped);
    this.active = [kept];
    // It audits its segments when it starts.
    kept.stopReplicas();
  }

  async releaseLedgers(): Promise<void> {
    for (const deployment of this.active) deployment.stopReplicas();
    for (const ledger of this.acquiredLedgers) await releaseLedger(ledger);
  }

  /** Its requests arrive before anything else starts. Its tasks run on. */
  private async stopDeployment(deployment: Deployment): Promise<void> {
    this.environment.context.recordEvent('stop', deployment.name);
    deployment.stopReplicas();
    await this.environment.faults.flushLateRequests();
  }

  private async createDeployment(): Promise<Deployment> {
    const { random } = this.environment.context;
    const name = `${random.pickItem(['a', 'z'])}${this.acquiredLedgers.length}`;
    this.recordLedgerChange();
    return new Deployment(name, await this.acquireLedger(), this.environment);
  }

  private recordLedgerChange(): void {
    const { context } = this.environment;
    context.recordEvent(`ledger: ${context.scenario.ledgerFault}`);
    context.harness.s3.unlistedKeys.clear();
    for (const { history } of this.tables) {
      history.hasChangedLedger = true;
      history.acceptLifecyclePolicy();
    }
  }

  private async acquireLedger(): Promise<Ledger> {
    const ledger = await acquireLedger();
    this.acquiredLedgers.push(ledger);
    return ledger;
  }
}
