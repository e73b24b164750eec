// A second scenario: a table that a stream may share, a table derived from it, and erasures, under crashes and lost calls.
import { pino } from 'pino';
import type { Ledger } from '../../src/ledger/ledger.ts';
import { UnavailableError } from '../../src/model/errors.ts';
import { formatTime, getBucket, HOUR, MINUTE, SECOND } from '../../src/model/time.ts';
import { ControllerHarness, createSpec, getPartitionPrefix, linkSpecs, NOON } from '../support/controller-harness.ts';
import type { StoredRow } from '../support/fake-task.ts';
import type { Violation } from './context.ts';
import { acquireLedger, releaseLedger } from './ledger-pool.ts';
import { Random } from './random.ts';
import type { SimulationResult } from './simulation.ts';

const FAULT_STEP_COUNT = 60;
const MAX_RECOVERY_ROUNDS = 10;
const REPLACE_AFTER_MS = 2 * HOUR;
const USERS = ['u1', 'u2', 'u3', 'u4', 'u5'];
const HOURS = [0, 1, 2, 3].map((index) => NOON - index * HOUR);

interface Row {
  id: string;
  hour: number;
  user: string;
}

class Scenario {
  violation?: Violation;
  readonly eventCounts: Record<string, number> = {};
  private hasFaults = true;
  private isCrashed = false;
  private lastSerial = 0;
  private readonly files = new Map<string, Row[]>();
  private readonly streamedRows: Row[] = [];
  private readonly streamTasks = new Map<number, () => void>();
  private readonly erasedUsers = new Set<string>();
  private readonly cleanUsers = new Set<string>();
  private readonly failedUsers: string[] = [];
  /** The user of each open request. */
  private readonly erasures = new Map<string, string>();
  private readonly harness: ControllerHarness;
  private readonly random: Random;
  private readonly hasStream: boolean;
  private readonly isVerbose: boolean;

  constructor(harness: ControllerHarness, random: Random, isVerbose: boolean) {
    this.harness = harness;
    this.random = random;
    this.isVerbose = isVerbose;
    this.hasStream = random.nextBoolean(0.6);
    const table = createSpec({
      source: { ready: { marker: '_SUCCESS', quiet: '2s' } },
      dimensions: { id: 'string', value: 'string' },
      badRows: { max: 5 },
      compact: random.nextBoolean(0.5) ? { after: '1m' } : 'off',
      stream: this.hasStream ? { replaceAfter: '2h' } : undefined,
    });
    const sql = `SELECT __time, id${random.nextBoolean(0.5) ? ', "value"' : ''} FROM t`;
    harness.specs = linkSpecs([table, createSpec({ datasource: 'report', from: ['t'], sql })]);
    const { services, druid, ledger } = harness;
    druid.killsByVersion = random.nextBoolean(0.5);
    druid.injectFault = () =>
      this.hasFaults && random.nextBoolean(0.1) ? random.pickItem(['after-publish', 'WorkerFailed']) : undefined;
    const commit: Ledger['commit'] = (...args) => this.call(() => ledger.commit(...args), false);
    services.ledger = Object.assign(Object.create(ledger) as Ledger, { commit });
    services.druid = new Proxy(druid, {
      get: (_, name: 'getTime') =>
        name === 'getTime'
          ? () => druid.getTime()
          : (...args: []) => this.call(() => Promise.resolve((druid[name] as () => unknown)(...args)), true),
    });
    harness.restart();
  }

  async run(): Promise<void> {
    const { harness, random } = this;
    for (let step = 0; step < FAULT_STEP_COUNT && !this.violation; step++) {
      if (random.nextBoolean(0.25)) this.deliverFile(random.pickItem(HOURS) ?? NOON);
      if (random.nextBoolean(0.06)) await this.requestErasure(random.pickItem(USERS) ?? '');
      this.advanceOthers();
      await this.runPass(random.nextBoolean(0.05) ? 40 * MINUTE : random.pickItem([1, 3, 10, 30]) * SECOND);
    }
    this.hasFaults = false;
    for (const release of this.streamTasks.values()) release();
    harness.time += 2 * REPLACE_AFTER_MS;
    for (let round = 0; !this.violation && (await this.recover()); round++)
      if (round === MAX_RECOVERY_ROUNDS) this.reportViolation('stuck', 'holds or failed erasures keep coming back');
    this.checkIdleTables();
  }

  private recordEvent(name: string, ...details: unknown[]): void {
    this.eventCounts[name] = (this.eventCounts[name] ?? 0) + 1;
    if (this.isVerbose) console.log(formatTime(this.harness.time), '--', name, ...details);
  }

  private reportViolation(kind: Violation['kind'], message: string): void {
    this.violation ??= { kind, message: `with a stream or erasures: ${message}` };
  }

  /** A crash or a lost call may come before the call takes effect, or after. */
  private async call<T>(send: () => Promise<T>, canBeLost: boolean): Promise<T> {
    const injectFault = (): void => {
      if (this.hasFaults && this.random.nextBoolean(0.02)) this.advanceOthers();
      this.isCrashed ||= this.hasFaults && this.random.nextBoolean(0.005);
      if (this.isCrashed) throw new Error('The process has crashed.');
      if (this.hasFaults && canBeLost && this.random.nextBoolean(0.005)) throw new UnavailableError('druid', 'timeout');
    };
    injectFault();
    const result = await send();
    injectFault();
    return result;
  }

  private async runPass(advanceMs: number): Promise<void> {
    const { harness } = this;
    await harness.runPass(advanceMs).catch((error: unknown) => {
      if (!this.isCrashed) throw error;
    });
    if (this.isCrashed) {
      this.recordEvent('crash');
      this.isCrashed = false;
      harness.restart();
    }
    this.checkRows();
    await this.checkErasures();
  }

  private createRow(prefix: string, hour: number, user = this.random.pickItem(USERS) ?? ''): Row {
    return { id: `${prefix}${++this.lastSerial}`, hour, user };
  }

  /** A new file, or a longer version of an earlier one. */
  private deliverFile(hour: number): void {
    const key = `${getPartitionPrefix(hour)}${this.random.nextInteger(3)}.json`;
    const rows = [...(this.files.get(key) ?? []), this.createRow('f', hour), this.createRow('f', hour)];
    this.files.set(key, rows);
    const records = rows.map(({ id, user }) => ({ ts: formatTime(hour), id, value: user }));
    if (this.random.nextBoolean(0.3)) records.push({ ts: 'never', id: 'bad', value: rows[0]?.user ?? '' });
    this.recordEvent('file', key, records);
    this.harness.s3.put(key, records.map((record) => `${JSON.stringify(record)}\n`).join(''));
    this.harness.s3.put(`${getPartitionPrefix(hour)}_SUCCESS`, '');
  }

  /** Druid and the stream. A stream's task publishes only while it has its lock. */
  private advanceOthers(): void {
    const { random } = this;
    const { druid } = this.harness;
    for (const task of druid.active) if (random.nextBoolean(0.8)) druid.advanceTask(task);
    while (random.nextBoolean(0.8)) druid.runCoordinator();
    if (!this.hasStream || !random.nextBoolean(0.3)) return;
    const hour = random.pickItem([...HOURS, ...this.streamTasks.keys(), ...this.streamTasks.keys()]) ?? NOON;
    const release = this.streamTasks.get(hour);
    if (!release) {
      this.recordEvent('stream lock', formatTime(hour));
      return void this.streamTasks.set(hour, druid.lockForStream('t', getBucket(hour, 'hour')));
    }
    const row = this.createRow('s', hour, 'live');
    this.recordEvent('streamed row', row);
    this.streamedRows.push(row);
    druid.appendRow('t', { id: row.id, time: hour, stored: hour, values: { value: row.user } });
    release();
    this.streamTasks.delete(hour);
  }

  private async requestErasure(user: string): Promise<void> {
    const { harness } = this;
    this.recordEvent('erase', user);
    this.erasedUsers.add(user);
    this.erasures.set((await harness.submitRequest('erase', { where: `"value" = '${user}'` })).id, user);
  }

  /** Runs until idle, and does what holds and failed erasures ask for. Returns whether there was any. */
  private async recover(): Promise<boolean> {
    const { harness } = this;
    const requestCount = this.eventCounts.erase;
    for (let pass = 0, idleCount = 0; idleCount < 3 && !this.violation; pass++) {
      if (pass === 400) this.reportViolation('stuck', JSON.stringify(await harness.ledger.listOpen('requests')));
      harness.druid.runToCompletion();
      await this.runPass(idleCount > 0 || pass > 100 ? MINUTE : 4 * SECOND);
      idleCount = harness.controller.activity === 'idle' && this.erasures.size === 0 ? idleCount + 1 : 0;
    }
    let hasHolds = false;
    for (const index of [0, 1]) {
      const { datasource, holds } = await harness.getStatus(index);
      for (const { code, planHash } of holds.filter(({ code }) => code !== 'hour_overdue')) {
        this.recordEvent(`hold: ${code}`);
        await harness.submitRequest(planHash ? 'confirm' : 'retry', { datasource, ...(planHash && { planHash }) });
        hasHolds = true;
      }
    }
    for (const user of hasHolds ? [] : this.failedUsers.splice(0)) await this.requestErasure(user);
    return hasHolds || this.eventCounts.erase !== requestCount;
  }

  private listFileRows(): Row[] {
    return [...this.files.values()].flat();
  }

  /** No row is doubled, and a stream's rows go only from an hour that is old enough and has files. */
  private checkRows(): void {
    const { druid, time } = this.harness;
    for (const datasource of ['t', 'report']) {
      const ids = druid.listRows(datasource, 'used').map(({ id }) => id);
      if (new Set(ids).size < ids.length) this.reportViolation('doubled', `${datasource} has ${ids.sort().join()}`);
    }
    const ids = new Set(druid.listRows('t', 'used').map(({ id }) => id));
    const isDelivered = (hour: number): boolean => this.listFileRows().some((row) => row.hour === hour);
    for (const { id, hour } of this.streamedRows)
      if (!ids.has(id) && (time < hour + HOUR + REPLACE_AFTER_MS || !isDelivered(hour)))
        this.reportViolation('lost', `the streamed row ${id} is gone`);
    const early = this.listFileRows().find(({ id, hour }) => ids.has(id) && time < hour + HOUR + REPLACE_AFTER_MS);
    if (early && this.hasStream) this.reportViolation('early', `${early.id} was loaded before replaceAfter`);
  }

  /** After an erasure that is done, no segment has the user's rows, whether it is used or not. */
  private async checkErasures(): Promise<void> {
    const { ledger, druid } = this.harness;
    for (const [id, user] of this.erasures) {
      const request = await ledger.get('requests', id);
      if (request?.closedAt === undefined) continue;
      this.recordEvent(`erase: ${request.state}`, user, request.reasons);
      this.erasures.delete(id);
      if (request.state === 'done') this.cleanUsers.add(user);
      else this.failedUsers.push(user);
    }
    const erasedIds = new Set(this.listFileRows().flatMap(({ id, user }) => (this.cleanUsers.has(user) ? id : [])));
    const isErased = ({ id, values }: StoredRow): boolean =>
      erasedIds.has(id) || this.cleanUsers.has(values?.value ?? '');
    const segment = druid.segments.find(
      ({ datasource, rows }) => !datasource.startsWith('sluice_') && rows.some(isErased),
    );
    if (segment) this.reportViolation('stale', `${segment.id} (used: ${segment.used}) has an erased row`);
  }

  private checkIdleTables(): void {
    const fileRows = this.listFileRows();
    const undelivered = this.streamedRows.filter(({ hour }) => !fileRows.some((row) => row.hour === hour));
    const kept = fileRows.filter(({ user }) => !this.erasedUsers.has(user));
    for (const [datasource, rows] of [
      ['t', [...kept, ...undelivered]],
      ['report', kept],
    ] as const) {
      const expected = rows
        .map(({ id }) => id)
        .sort()
        .join();
      const actual = this.harness.listServedIds(datasource).join();
      if (actual !== expected) this.reportViolation('lost', `${datasource} has ${actual}, expected ${expected}`);
    }
  }
}

export async function runErasureAndStream(
  seed: number,
  isVerbose = false,
): Promise<Omit<SimulationResult, 'traceHash'>> {
  const ledger = await acquireLedger();
  const harness = await ControllerHarness.create([], { slots: 4, discovery: { poll: '5s', sweep: '20s' } }, ledger);
  if (isVerbose)
    harness.services.log = pino(
      { level: 'debug', base: null, timestamp: false },
      { write: (line) => console.log(formatTime(harness.time), line.trim()) },
    );
  const scenario = new Scenario(harness, new Random(seed), isVerbose);
  await scenario.run();
  await releaseLedger(ledger);
  return { violation: scenario.violation, eventCounts: scenario.eventCounts };
}
