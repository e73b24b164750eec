import type { Granularity } from '../model/time.ts';
import { getMax, sum } from '../model/util.ts';
import type { Services } from '../runs/context.ts';
import type { TableRecords } from '../status/table-summary.ts';

export const RECENT_CHUNKS = 168;
/** With many tables, the rest keep their earlier figures until a later scrape. */
const BUDGET_MS = 25;

export interface Storage {
  chunks: Map<Granularity, number>;
  mostSegments: number;
  meanSegments: number;
}

/** How each table's rows are stored. That changes only when a run ends, so it is not read for every scrape. */
export class StorageCensus {
  private readonly known = new Map<string, Storage & { version: string; readAt: number }>();
  private readonly services: Pick<Services, 'ledger' | 'clock'>;

  constructor(services: Pick<Services, 'ledger' | 'clock'>) {
    this.services = services;
  }

  of(datasource: string): Storage | undefined {
    return this.known.get(datasource);
  }

  async update(standings: TableRecords[]): Promise<void> {
    const { ledger, clock } = this.services;
    const deadline = clock.elapsed() + BUDGET_MS;
    const readAt = ({ spec }: TableRecords): number => this.known.get(spec.datasource)?.readAt ?? 0;
    for (const { spec, table, runs } of standings.toSorted((a, b) => readAt(a) - readAt(b))) {
      const { datasource } = spec;
      const version = JSON.stringify([table?.tasks, table?.maintenanceDueSince, runs.length]);
      const known = this.known.get(datasource);
      if (known && (known.version === version || clock.elapsed() > deadline)) continue;
      const recent = await ledger.listLatest('chunks', datasource, RECENT_CHUNKS);
      const segments = recent.map((chunk) => chunk.segments.length).filter(Boolean);
      this.known.set(datasource, {
        version,
        readAt: clock.now(),
        chunks: await ledger.countChunksByGranularity(datasource),
        mostSegments: getMax([0, ...segments]),
        meanSegments: sum(segments) / Math.max(1, segments.length),
      });
    }
  }
}
