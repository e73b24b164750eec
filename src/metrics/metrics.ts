import { relative } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { collectDefaultMetrics, Histogram, Registry } from 'prom-client';
import type { ClusterServices } from '../controller/clusters.ts';
import type { Controller } from '../controller/controller.ts';
import type { HealthMonitor } from '../controller/health-monitor.ts';
import type { Observer } from '../controller/runtime.ts';
import type { SpecStore } from '../controller/spec-store.ts';
import { DEFAULT_CLUSTER, getConsoleUrl, type Config } from '../spec/config-schema.ts';
import { ClusterSeries, FAILING_HELP } from './cluster-series.ts';
import { Scrape } from './scrape.ts';

/** Each sample wakes the process, which at the default of 10 ms is a third of an idle controller's CPU time. */
const LAG_SAMPLE_MS = 100;

export interface Observed {
  runtime: ClusterServices;
  controller: Pick<Controller, 'isLeader' | 'errors'>;
  health: HealthMonitor;
}

/** Not `cluster`, which many Prometheus servers add to every series. */
function getClusterLabels(cluster: string): Record<string, string> {
  return cluster === DEFAULT_CLUSTER ? {} : { druid_cluster: cluster };
}

/** Counts come from the ledger, so they survive restarts. Labels are tables and fixed words, never files, hours or tasks. */
export class Metrics implements Observer {
  /** Set where S3's notifications are read. */
  events?: { failing: boolean };
  readonly lasting = new Registry();
  private readonly passes = new Histogram({
    name: 'sluice_pass_seconds',
    help: "How long the controller's passes take.",
    buckets: [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
    registers: [this.lasting],
  });
  private readonly clusters = new Map<string, ClusterSeries>();
  private readonly specs: SpecStore;
  private readonly config: Config;

  constructor(specs: SpecStore, config: Config) {
    this.specs = specs;
    this.config = config;
    collectDefaultMetrics({ register: this.lasting, prefix: 'sluice_', eventLoopMonitoringPrecision: LAG_SAMPLE_MS });
    // These gauges are named like counters, which promtool refuses.
    for (const kind of ['handles', 'requests', 'resources'])
      this.lasting.removeSingleMetric(`sluice_nodejs_active_${kind}_total`);
  }

  get contentType(): string {
    return this.lasting.contentType;
  }

  observePass(ms: number): void {
    this.passes.observe(ms / 1000);
  }

  async render(loops: Observed[]): Promise<string> {
    const { files, specs } = this.specs;
    const scrape = new Scrape();
    for (const { path, error } of files) {
      const file = relative(this.config.specs, path) || path;
      const help = '1 while a spec file is invalid. Its last good version keeps running.';
      scrape.gauge('spec_rejected', help, { file }, Number(error !== undefined));
    }
    if (this.events) scrape.gauge('service_failing', FAILING_HELP, { service: 'sqs' }, Number(this.events.failing));
    scrape.gauge('console_info', "The console's address, for links in alerts.", { url: getConsoleUrl(this.config) }, 1);
    const addCluster = (loop: Observed): Promise<void> => {
      const { cluster } = loop.runtime;
      const series = this.clusters.getOrInsertComputed(cluster, () => new ClusterSeries(loop.runtime));
      return series.addTo(scrape.withLabels(getClusterLabels(cluster)), loop, specs);
    };
    await Promise.all(loops.map(addCluster));
    const texts = [await this.lasting.metrics()];
    for (const { name } of scrape.registry.getMetricsAsArray()) {
      // A thousand tables have 100,000 series, and passes must go on while they are formatted.
      await setImmediate();
      texts.push(`${await scrape.registry.getSingleMetricAsString(name)}\n`);
    }
    return texts.join('\n');
  }
}
