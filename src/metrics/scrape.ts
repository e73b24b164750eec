import { Registry, type Metric } from 'prom-client';

type Labels = Record<string, string>;

interface Sample {
  metricName?: string;
  labels: Labels;
  /** prom-client formats each such object once. */
  sharedLabels: Labels;
  value: number;
}

/** The series of one scrape, so that those of a table that is gone disappear with it. */
export class Scrape {
  readonly registry: Registry;
  private readonly samples: Map<string, Sample[]>;
  private readonly sharedLabels: Labels;

  constructor(registry = new Registry(), samples = new Map<string, Sample[]>(), sharedLabels: Labels = {}) {
    this.registry = registry;
    this.samples = samples;
    this.sharedLabels = sharedLabels;
  }

  /** The same scrape, with `labels` added to each series. */
  withLabels(labels: Labels): Scrape {
    return new Scrape(this.registry, this.samples, { ...this.sharedLabels, ...labels });
  }

  gauge(name: string, help: string, labels: Labels, value: number): void {
    this.getSamples(`sluice_${name}`, 'gauge', help).push({ labels, sharedLabels: this.sharedLabels, value });
  }

  counter(name: string, help: string, labels: Labels, value: number): void {
    this.getSamples(`sluice_${name}_total`, 'counter', help).push({ labels, sharedLabels: this.sharedLabels, value });
  }

  /** The counts are cumulative, and the last bound is infinite. */
  histogram(name: string, help: string, buckets: [bound: number, count: number][], sum: number): void {
    const { sharedLabels } = this;
    this.getSamples(`sluice_${name}`, 'histogram', help).push(
      ...buckets.map(([bound, value]) => ({
        metricName: `sluice_${name}_bucket`,
        labels: { le: bound === Infinity ? '+Inf' : `${bound}` },
        sharedLabels,
        value,
      })),
      { metricName: `sluice_${name}_sum`, labels: {}, sharedLabels, value: sum },
      { metricName: `sluice_${name}_count`, labels: {}, sharedLabels, value: buckets.at(-1)?.[1] ?? 0 },
    );
  }

  /** Each series is set once, so the library's own classes, which hash its labels, would only cost time. */
  private getSamples(name: string, type: string, help: string): Sample[] {
    return this.samples.getOrInsertComputed(name, () => {
      const values: Sample[] = [];
      this.registry.registerMetric({ name, get: () => ({ name, type, help, values }) } as unknown as Metric);
      return values;
    });
  }
}
