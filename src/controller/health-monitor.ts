import type { Slots } from '../druid/druid.ts';
import { readHealthRecord, writeHealthRecord } from '../ledger/health-record.ts';
import { withTimeout } from '../model/clock.ts';
import { getErrorMessage, UnavailableError } from '../model/errors.ts';
import { formatObjectUri } from '../model/file.ts';
import { computeHash } from '../model/hash.ts';
import { createServiceCheck, type Service, type ServiceCheck, type TableCheck } from '../model/health.ts';
import { SECOND } from '../model/time.ts';
import type { Services } from '../runs/context.ts';
import type { SourceSpec, Spec } from '../spec/spec.ts';

/** With the timeout, an outage is known within 30 s. */
const CHECK_INTERVAL_MS = 10 * SECOND;
const CHECK_TIMEOUT_MS = 10 * SECOND;
const PUBLISH_INTERVAL_MS = 5 * SECOND;
/** Neither exists. Error messages name these instead of a table that some tokens may not see. */
const TEST_DATASOURCE = 'sluice_scratch_health';
const TEST_OBJECT_NAME = '_sluice_health';

export function hashS3Access({ source }: SourceSpec): string {
  return computeHash(source.s3 ?? {});
}

/** Tests Druid and S3 also while all tables are idle, and publishes what was checked when. */
export class HealthMonitor {
  /** As of the last check, if that succeeded. */
  slots?: Slots;
  private serviceChecks: ServiceCheck[] = [];
  private check?: { done: Promise<void>; expiresAt: number };
  private published?: { epoch: number; at: number; summary: string };
  private readonly services: Services;
  private readonly tableChecks: Map<string, TableCheck>;
  private readonly listSpecs: () => Spec[];

  constructor(services: Services, tableChecks: Map<string, TableCheck>, listSpecs: () => Spec[]) {
    this.services = services;
    this.tableChecks = tableChecks;
    this.listSpecs = listSpecs;
  }

  isFailing(service: Service): boolean {
    return this.serviceChecks.some((check) => check.service === service && check.failure);
  }

  /** Starts a check if one is due, and resolves when the latest has ended. */
  checkServices(): Promise<void> {
    const { clock } = this.services;
    if (this.check && clock.elapsed() < this.check.expiresAt) return this.check.done;
    const expiresAt = clock.elapsed() + CHECK_INTERVAL_MS;
    const check = { done: this.runChecks().then(() => void (check.expiresAt = expiresAt)), expiresAt: Infinity };
    return (this.check = check).done;
  }

  /** Writes the checks to the ledger if that is due, or if they have changed in more than their times. */
  async publishChecks(epoch: number, isFinal = false): Promise<void> {
    const { ledger, clock, config } = this.services;
    const now = clock.now();
    const isNewLeader = this.published?.epoch !== epoch;
    for (const [datasource, check] of (isNewLeader && (await readHealthRecord(ledger))?.tables) || [])
      if (check.checkedAt > now - config.keepHistory) this.tableChecks.getOrInsert(datasource, check);
    const tables = [...this.tableChecks];
    const currentCount = tables.filter(([, { dueAt }]) => dueAt > now - PUBLISH_INTERVAL_MS).length;
    const summary = JSON.stringify([currentCount, this.serviceChecks.map(({ failure }) => failure)]);
    const isDue = Math.abs(now - (this.published?.at ?? 0)) >= PUBLISH_INTERVAL_MS;
    if (!isNewLeader && !isFinal && !isDue && summary === this.published?.summary) return;
    await writeHealthRecord(ledger, { publishedAt: now, services: this.serviceChecks, tables }, epoch);
    this.published = { epoch, at: now, summary };
  }

  private async runChecks(): Promise<void> {
    const sources = new Map(this.listSpecs().flatMap(({ sources }) => sources.map((one) => [hashS3Access(one), one])));
    this.serviceChecks = await Promise.all([
      this.runCheck({ service: 'druid' }, this.callDruid()),
      ...[...sources].map(([accessHash, source]) => this.runCheck({ service: 's3', accessHash }, this.callS3(source))),
    ]);
    if (this.isFailing('druid')) this.slots = undefined;
  }

  private async runCheck(
    target: Pick<ServiceCheck, 'service' | 'accessHash'>,
    call: Promise<unknown>,
  ): Promise<ServiceCheck> {
    const { clock, log } = this.services;
    const startedAt = clock.now();
    const { service, accessHash } = target;
    const previous = this.serviceChecks.find((check) => check.service === service && check.accessHash === accessHash);
    const message = await withTimeout(call, CHECK_TIMEOUT_MS).then(() => undefined, getErrorMessage);
    if (message !== undefined && !previous?.failure) log.warn({ service }, message);
    return createServiceCheck(target, previous, startedAt, message);
  }

  /** One call each for the Overlord, the Broker and the Coordinator. */
  private callDruid(): Promise<unknown> {
    const { druid } = this.services;
    return Promise.all([
      druid.getSlots().then((slots) => (this.slots = slots)),
      druid.getFeatures(),
      // Tables that need no temporary datasource load without a permission for one.
      druid.getLoadRules(TEST_DATASOURCE).catch((error: unknown) => {
        if (!(error instanceof UnavailableError && error.refused)) throw error;
      }),
    ]);
  }

  /** S3 charges less for a HEAD than for a LIST. */
  private async callS3({ source, template: { bucket, root } }: SourceSpec): Promise<void> {
    const key = root + TEST_OBJECT_NAME;
    try {
      await this.services.store.withAccess(source.s3).head(bucket, key);
    } catch (error) {
      // A refusal may concern only this source's prefix, whose table reports it.
      if (error instanceof UnavailableError && error.refused) return;
      throw new Error(getErrorMessage(error).replace(formatObjectUri(bucket, key), TEST_OBJECT_NAME));
    }
  }
}
