import { pino } from 'pino';
import { DAY, formatDuration, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { ControllerHarness } from '../support/controller-harness.ts';
import { Checker } from './checker.ts';
import { SimulationContext, type Violation } from './context.ts';
import { DeploymentSet } from './deployment-set.ts';
import { FaultInjector } from './fault-injector.ts';
import { isSegmentHold, isUrgent } from './hold-resolver.ts';
import { acquireLedger } from './ledger-pool.ts';
import { Operator } from './operator.ts';
import type { HoldView } from './oracle.ts';
import { Random } from './random.ts';
import { createScenario } from './scenario.ts';
import { createTables, type Table } from './table.ts';

const FAULT_STEPS_PER_PHASE = 20;
const SWEEP_MS = 20 * SECOND;
const MAX_RECOVERY_PASSES = 500;
const MAX_RESOLUTION_ROUNDS = 25;

export interface SimulationResult {
  violation?: Violation;
  eventCounts: Record<string, number>;
  traceHash: string;
}

/** Each phase has steps with faults, then a recovery without any, then a comparison of each table with its oracle. */
class Simulation {
  private readonly context: SimulationContext;
  private readonly tables: Table[];
  private readonly checker: Checker;
  private readonly faults: FaultInjector;
  private readonly operator: Operator;
  private readonly deployments: DeploymentSet;

  constructor(context: SimulationContext) {
    this.context = context;
    this.tables = createTables(context);
    this.checker = new Checker(context, this.tables);
    this.faults = new FaultInjector(context, this.tables);
    this.operator = new Operator(context, this.tables, this.checker);
    this.deployments = new DeploymentSet(context, this.tables, this.checker, this.faults);
  }

  async runPhases(): Promise<void> {
    const { context } = this;
    const { random, harness, scenario } = context;
    for (const table of this.tables)
      if (table.type === 'partitioned' && table.history.settings.isTakeover) table.producer.writeEarlierRows();
    for (; context.phase < scenario.phaseCount && !context.violation; context.phase++) {
      this.faults.isEnabled = true;
      for (let step = 0; step < FAULT_STEPS_PER_PHASE && !context.violation; step++) await this.runFaultStep();
      await this.stopFaults();
      await this.resolveUrgentHolds();
      // Otherwise the next phase begins with holds open.
      if (random.nextBoolean(0.6) && !this.tables.every(({ isSettled }) => isSettled))
        await this.resolveHolds(() => true);
      harness.time += (1 + random.nextInteger(3)) * DAY + 4 * HOUR;
    }
    await this.checkAgeingIsNoChange();
    await this.deployments.releaseLedgers();
  }

  /** Compaction, tiers and retention of an input change its segments, and must not have a derived table computed again. */
  private async checkAgeingIsNoChange(): Promise<void> {
    const { context, tables } = this;
    if (!tables.some(({ type }) => type === 'derived') || !tables.every(({ isSettled }) => isSettled)) return;
    context.recordEvent('idle days');
    const { knownTasks } = context.harness.druid;
    knownTasks.clear();
    const adoptionCount = context.eventCounts.adopt;
    await this.resolveUrgentHolds();
    if (context.eventCounts.adopt !== adoptionCount) return;
    const task = knownTasks.values().find(({ action }) => action === 'derive');
    if (task) context.reportViolation('unjustified', `${task.dataSource} was computed again without a change`);
  }

  private async runFaultStep(): Promise<void> {
    const { faults, deployments } = this;
    const { random, harness } = this.context;
    await this.operator.runStep(deployments.active);
    harness.time += random.pickItem([1, 2, 3, 5, 12, 30]) * SECOND;
    while (random.nextBoolean(0.4)) faults.advanceProducer();
    faults.advanceDruid();
    await faults.injectStepFaults(deployments.active);
    if (await deployments.injectFault()) this.operator.resolver.forgetHolds();
    for (const deployment of deployments.active) await deployment.resumeCalls(0.2);
    await this.runPasses();
  }

  private async runPasses(): Promise<void> {
    for (const deployment of this.deployments.active) await deployment.runPass();
    for (const table of this.tables) await this.operator.resolver.observeHolds(this.deployments.active[0], table);
  }

  private async stopFaults(): Promise<void> {
    const { faults, deployments, operator } = this;
    const { random, harness } = this.context;
    this.context.recordEvent('recovery');
    faults.isEnabled = false;
    for (const { producer } of this.tables) producer?.finishWrite();
    harness.s3.unlistedKeys.clear();
    if (random.nextBoolean(0.7)) harness.skewHostClock(0);
    // A successor gets ahead of the requests that are still in flight.
    const isInFlight =
      faults.lateRequests.length > 0 || deployments.active.some(({ hasBlockedCall }) => hasBlockedCall);
    for (let pass = 0; isInFlight && pass < 3; pass++) await this.runRecoveryPass(6 * SECOND);
    await faults.flushLateRequests();
    for (const deployment of deployments.active) await deployment.resumeCalls(1);
    if (deployments.active.length > 1) await this.runUntilIdle();
    if (deployments.active.length > 1) operator.resolver.forgetHolds();
    await deployments.stopSecondDeployment();
    // The daily audit and listing would notice these, and so does a start.
    const hasFutureSnapshot = this.tables.some((table) => table.type === 'snapshot' && table.producer.futureSnapshot);
    if (operator.hasChangedSegments || hasFutureSnapshot) deployments.active[0].stopReplicas();
    operator.hasChangedSegments = false;
  }

  private async resolveUrgentHolds(): Promise<void> {
    await this.runUntilIdle();
    await this.resolveHolds(isUrgent);
  }

  /** Resolves holds until none that `isDue` accepts is left, and then checks each table. */
  private async resolveHolds(isDue: (hold: HoldView) => boolean): Promise<void> {
    const { context } = this;
    const [deployment] = this.deployments.active;
    for (let round = 0; !context.violation; round++) {
      const due = await this.findHold(isDue);
      if (!due) break;
      if (round === MAX_RESOLUTION_ROUNDS)
        context.reportViolation('stuck', `its fix does not clear ${JSON.stringify(due.hold)}`);
      if (isSegmentHold(due.hold)) this.checker.checkHold(due.table, due.hold);
      context.printLine('hold', due.table.datasource, due.hold);
      await this.operator.resolver.resolveHold(deployment, due.table, due.hold, true);
      await this.runUntilIdle();
    }
    if (context.violation) return;
    for (const table of this.tables)
      this.checker.checkIdleTable(table, await deployment.getStatus(table.datasource, 1000));
  }

  private async findHold(isDue: (hold: HoldView) => boolean): Promise<{ table: Table; hold: HoldView } | undefined> {
    for (const table of this.tables) {
      const { holds, paused } = await this.deployments.active[0].getStatus(table.datasource);
      const hold: HoldView | undefined = paused ? { code: 'paused', message: '', intervals: [] } : holds.find(isDue);
      if (hold) return { table, hold };
    }
    return undefined;
  }

  private async runUntilIdle(): Promise<void> {
    const { context, deployments } = this;
    for (let pass = 0, idlePassCount = 0; idlePassCount < 2 && !context.violation; pass++) {
      if (pass === MAX_RECOVERY_PASSES) {
        const statuses = this.tables.flatMap(({ datasource }) =>
          deployments.active.map((one) => one.getStatus(datasource)),
        );
        const summaries = (await Promise.all(statuses)).map(({ error, holds, waits, runs }) => ({
          error,
          waits,
          runs,
          holds: holds.map(({ code }) => code),
        }));
        context.reportViolation('stuck', JSON.stringify(summaries));
      }
      const isWaiting = pass > 40 || context.harness.druid.active.some(({ hangs }) => hangs);
      // The first pass sweeps for what was written last, and the last one shows that a sweep finds nothing more.
      await this.runRecoveryPass(isWaiting ? MINUTE : pass === 0 || idlePassCount > 0 ? SWEEP_MS : 4 * SECOND);
      const areIdle = await Promise.all(deployments.active.map((deployment) => deployment.isIdle()));
      idlePassCount = areIdle.every(Boolean) ? idlePassCount + 1 : 0;
    }
    context.harness.druid.runToCompletion();
  }

  private async runRecoveryPass(advanceMs: number): Promise<void> {
    const { harness } = this.context;
    harness.time += advanceMs;
    await this.faults.stopOrphanedTasks();
    harness.druid.runToCompletion();
    await this.runPasses();
  }
}

/** The same seed always gives the same history. With `isVerbose`, it is printed. */
export async function runSimulation(seed: number, isVerbose = false): Promise<SimulationResult> {
  const random = new Random(seed);
  const scenario = createScenario(random);
  const options = {
    slots: scenario.tables.some(needsMsq) ? Math.max(2, scenario.slots) : scenario.slots,
    pageSize: random.pickItem([7, 1000]),
    discovery: { poll: '5s', sweep: formatDuration(SWEEP_MS) },
    tasks: { timeout: '3m', maxFiles: random.pickItem([2, 1000, 1000]) },
  };
  const harness = await ControllerHarness.create([], options, await acquireLedger());
  harness.druid.msq = scenario.tables.some(needsMsq) || random.nextBoolean(0.85);
  harness.druid.hasReports = scenario.tables.some(needsMsq) || random.nextBoolean(0.9);
  const context = new SimulationContext(harness, random, scenario, isVerbose);
  if (isVerbose) {
    context.printLine(scenario, options);
    const write = (line: string): void => context.printLine(line.trim());
    harness.services.log = pino({ level: 'debug', base: null, timestamp: false }, { write });
  }
  await new Simulation(context).runPhases();
  return { violation: context.violation, eventCounts: context.eventCounts, traceHash: context.trace.digest('hex') };
}

function needsMsq(settings: Table['history']['settings']): boolean {
  return settings.type === 'derived' || (settings.type === 'partitioned' && settings.isLatest);
}
