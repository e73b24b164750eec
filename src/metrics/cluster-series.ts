import { filterSpecsByCluster, type ClusterServices } from '../controller/clusters.ts';
import { withTimeout } from '../model/clock.ts';
import { UnavailableError } from '../model/errors.ts';
import { SECOND } from '../model/time.ts';
import type { Spec } from '../spec/spec.ts';
import { readEvidence, type Evidence } from '../status/evidence.ts';
import { readTableRecords, summarizeTable, type TableRecords } from '../status/table-summary.ts';
import type { Observed } from './metrics.ts';
import type { Scrape } from './scrape.ts';
import { StorageCensus } from './storage.ts';
import { addTableSeries } from './table-series.ts';

/** Well below Prometheus's default scrape timeout. */
const WAIT_TIMEOUT_MS = 2 * SECOND;
export const FAILING_HELP = '1 while calls to Druid, S3 or SQS, or writes to the ledger, fail.';

/** The series of one cluster and its tables. Only its leader exports most of them, so that a sum over replicas is right. */
export class ClusterSeries {
  private readonly census: StorageCensus;
  private readonly services: ClusterServices;
  private firstCheck?: Promise<void>;

  constructor(services: ClusterServices) {
    this.services = services;
    this.census = new StorageCensus(services);
  }

  async addTo(scrape: Scrape, { controller, health }: Omit<Observed, 'runtime'>, specs: Spec[]): Promise<void> {
    const { ledger, clock, cluster } = this.services;
    const { isLeader, errors } = controller;
    // Later scrapes show the latest check without waiting for Druid.
    if (isLeader) this.firstCheck ??= withTimeout(health.checkServices(), WAIT_TIMEOUT_MS).catch(() => undefined);
    const [{ failure }] = await Promise.all([ledger.writes.checkWrites(), this.firstCheck]);
    scrape.gauge('leader', '1 on the controller that holds the lease.', {}, Number(isLeader));
    scrape.gauge('service_failing', FAILING_HELP, { service: 'ledger' }, Number(failure !== undefined));
    for (const service of ['druid', 's3'] as const) {
      const hasFailedCall = errors.some((error) => error instanceof UnavailableError && error.service === service);
      scrape.gauge(
        'service_failing',
        FAILING_HELP,
        { service },
        Number(isLeader && (hasFailedCall || health.isFailing(service))),
      );
    }
    for (const [operation, count] of this.services.store.requestCounts ?? [])
      scrape.counter('s3_requests', "This process's calls to S3, without those of its scans.", { operation }, count);
    if (!isLeader) return;
    if (health.slots) {
      scrape.gauge('druid_slots', "The cluster's task slots.", {}, health.slots.total);
      scrape.gauge('druid_slots_used', "Those that anyone's tasks occupy.", {}, health.slots.running.length);
    }
    const reading = this.readTables(filterSpecsByCluster(cluster, specs));
    // A ledger that cannot be read must not fail the scrape that reports it.
    const allRecords = await (failure ? withTimeout(reading, WAIT_TIMEOUT_MS).catch(() => undefined) : reading);
    if (!allRecords) return;
    const [evidence, tables] = allRecords;
    for (const records of tables) {
      const { datasource } = records.spec;
      const summary = summarizeTable(records, evidence, { ledgerError: failure?.message });
      addTableSeries(scrape.withLabels({ datasource }), records, summary, this.census.of(datasource), clock.now());
    }
  }

  private async readTables(specs: Spec[]): Promise<[Evidence, TableRecords<Spec>[]]> {
    const { ledger, clock } = this.services;
    const tables = await readTableRecords(ledger, specs);
    await this.census.update(tables);
    return [await readEvidence(ledger, clock.now()), tables];
  }
}
