import { addRequest, parseOperationRequest } from '../../src/controller/requests.ts';
import type { Ledger } from '../../src/ledger/ledger.ts';
import type { Delivery } from '../../src/model/delivery.ts';
import type { Operation } from '../../src/model/request.ts';
import type { TableStatus } from '../../src/status/status-views.ts';
import { readStatus } from '../../src/status/status.ts';
import type { ControllerHarness } from '../support/controller-harness.ts';
import type { Checker } from './checker.ts';
import type { SimulationContext } from './context.ts';
import type { FaultInjector } from './fault-injector.ts';
import { Replica } from './replica.ts';

interface Environment {
  context: SimulationContext;
  checker: Checker;
  faults: FaultInjector;
}

/** One ledger, and the controller processes that share it. */
export class Deployment {
  readonly name: string;
  readonly ledger: Ledger;
  readonly services: ControllerHarness['services'];
  readonly context: SimulationContext;
  readonly checker: Checker;
  readonly faults: FaultInjector;
  readonly queryableDeliveries: Delivery[] = [];
  replicas: Replica[] = [];

  /** `name` starts each id, and so decides which of two ledgers outranks the other. */
  constructor(name: string, ledger: Ledger, { context, checker, faults }: Environment) {
    this.name = name;
    this.ledger = ledger;
    this.context = context;
    this.checker = checker;
    this.faults = faults;
    const { services } = context.harness;
    this.services = { ...services, ledger, newId: () => name + services.newId() };
  }

  async isIdle(): Promise<boolean> {
    const leader = this.replicas.find(({ controller, isCrashed }) => !isCrashed && controller.isLeader)?.controller;
    if (!leader || this.hasBlockedCall || leader.activity === 'busy') return false;
    if (leader.activity === 'idle') return true;
    // A trigger for a derived table stays open for as long as an input is held or has no rows.
    return leader.errors.length === 0 && this.context.harness.druid.active.length === 0;
  }

  get hasBlockedCall(): boolean {
    return this.replicas.some(({ isBlocked }) => isBlocked);
  }

  /** A new process starts as soon as none is running. */
  async runPass(): Promise<void> {
    this.replicas = this.replicas.filter(({ isCrashed }) => !isCrashed);
    if (this.replicas.every(({ isFrozen }) => isFrozen)) this.replicas.push(new Replica(this));
    for (const replica of this.replicas) await replica.runPass();
    await this.checker.checkAnswers(this);
  }

  async resumeCalls(probability: number): Promise<void> {
    for (const replica of this.replicas)
      if (replica.isBlocked && this.context.random.nextBoolean(replica.isFrozen ? probability : 2 * probability))
        await replica.resumeCalls();
    await this.checker.checkAnswers(this);
  }

  stopReplicas(): void {
    for (const replica of this.replicas.splice(0)) replica.isCrashed = true;
  }

  /** With `recentCount`, it also has the table's chunks and that many of its deliveries. */
  async getStatus(datasource: string, recentCount = 0): Promise<TableStatus> {
    const specs = this.context.harness.specs.filter((spec) => spec.datasource === datasource);
    const [status] = (await readStatus(this.ledger, { files: [] }, specs, this.services.clock.now(), recentCount))
      .tables;
    if (!status) throw new Error(`No spec has the datasource ${datasource}.`);
    return status;
  }

  /** Returns the request's id. */
  async submitRequest(operation: Operation, args: { datasource: string } & Record<string, unknown>): Promise<string> {
    this.context.recordEvent(operation, this.name, args);
    const request = parseOperationRequest(operation, args, this.context.harness.specs, this.services.clock.now());
    return (await addRequest(this.services, request, 'operator')).id;
  }

  /** The deliveries that were reported as queryable since the last call, with the keys that are still current. */
  async takeQueryableDeliveries(): Promise<{ datasource: string; deliveryId: string; keys: string[] }[]> {
    const deliveries = [];
    for (const { id, datasource, sourcePartition } of this.queryableDeliveries.splice(0)) {
      const files = await this.ledger.listBetween('files', datasource, sourcePartition);
      const keys = files
        .filter((file) => file.delivery === id && this.context.isCurrentObject(datasource, file))
        .map(({ key }) => key);
      deliveries.push({ datasource, deliveryId: id, keys });
    }
    return deliveries;
  }
}
