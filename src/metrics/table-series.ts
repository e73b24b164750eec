import { LATENCY_BUCKET_SECONDS, PHASES, PRIORITY_CLASSES, type LatencyTotals } from '../model/delivery.ts';
import { HOLD_CODES } from '../model/hold.ts';
import { TASK_OUTCOMES } from '../model/run.ts';
import { COUNTERS, type Counter as CounterName } from '../model/table.ts';
import { SECOND } from '../model/time.ts';
import { sum, unique } from '../model/util.ts';
import type { Spec } from '../spec/spec.ts';
import type { TableRecords, TableSummary } from '../status/table-summary.ts';
import { createTable } from '../tables/spec-sync.ts';
import type { Scrape } from './scrape.ts';
import { RECENT_CHUNKS, type Storage } from './storage.ts';

const COUNTER_METRICS: Record<CounterName, [name: string, help: string]> = {
  slaMet: ['sla_met', 'Deliveries that were queryable in time.'],
  slaMissed: ['sla_missed', 'Deliveries whose deadline passed, each counted once.'],
  rowsRead: ['rows_read', 'Rows that loads read from files.'],
  rowsWritten: ['rows_written', 'Rows that loads wrote. Native tasks count them before rollup.'],
  rowsRejected: ['rows_rejected', 'Bad rows stored in the rejects table.'],
  rowsBeforeStart: ['rows_before_start', 'Rows left out because they lie before startAt.'],
  rowsStreamedLate: ['rows_streamed_late', 'Rows that a stream added to hours that were replaced already.'],
  rowsErased: ['rows_erased', 'Source rows that erase removed from stored chunks.'],
  bytesRead: ['bytes_read', 'Bytes that loads read from S3.'],
  rowsSaved: ['maintenance_rows_saved', 'Stored rows that compaction and tiers did away with.'],
  bytesSaved: ['maintenance_bytes_saved', 'Segment bytes that compaction and tiers did away with.'],
  fallbacks: ['fallbacks', 'Native tasks that stood in for MSQ.'],
};

const GAUGES = {
  sla_within_seconds: 'The SLA.',
  sla_every_seconds: 'How often a delivery is expected, where the spec says.',
  oldest_pending_seconds:
    'Age of the oldest files under the SLA that are not queryable, ready or not; 0 if there are none.',
  last_delivery_timestamp_seconds: 'When the newest delivery landed, or else when the table was first seen.',
  last_queryable_timestamp_seconds: 'When a delivery last became queryable.',
  last_sla_miss_hour_timestamp_seconds: 'The hour of the delivery that last missed the SLA.',
  unknown: '1 while it has not been checked recently, or Druid or S3 cannot be reached.',
  fallback_active: '1 if the latest task was native though the spec would use MSQ.',
  paused: '1 while the table is paused.',
  failing: '1 while a part of its pass fails.',
  slots_in_use: 'Task slots that its running tasks were given.',
  unused_source_columns: 'Columns seen in files that the spec does not use.',
  maintenance_backlog_seconds: 'How long the oldest due compaction, tier or removal has waited.',
  verify_differing_chunks:
    'Chunks that differed from their inputs when they were last verified, and were not rebuilt since.',
  verify_unchecked_chunks: 'Chunks that the last verification could not check.',
  last_verify_timestamp_seconds: 'When a verification last ended without a failed task.',
  segments_per_chunk_max: `Over the newest ${RECENT_CHUNKS} chunks.`,
  segments_per_chunk_mean: `Over the newest ${RECENT_CHUNKS} chunks.`,
};
type GaugeName = keyof typeof GAUGES;

const TASK_KEYS = ['msq', 'native'].flatMap((engine) => TASK_OUTCOMES.map((outcome) => ({ engine, outcome })));

/** A series that appeared only with its first count would hide that one from `increase()`, so empty counts are 0. */
export function addTableSeries(
  scrape: Scrape,
  { spec, table: stored, deliveries, runs }: TableRecords<Spec>,
  summary: TableSummary,
  storage: Storage | undefined,
  now: number,
): void {
  const table = stored ?? createTable(spec, now);
  for (const name of COUNTERS) scrape.counter(...COUNTER_METRICS[name], {}, table.counters[name] ?? 0);
  for (const labels of TASK_KEYS)
    scrape.counter(
      'tasks',
      'Tasks that ended, by engine and outcome.',
      labels,
      table.tasks[`${labels.engine}/${labels.outcome}`] ?? 0,
    );
  for (const lane of PRIORITY_CLASSES.filter((name) => name !== 'maintenance')) {
    const pendingCount = deliveries.filter(({ priorityClass }) => priorityClass === lane).length;
    scrape.gauge('pending_deliveries', 'Deliveries that are ready and not yet queryable.', { lane }, pendingCount);
  }
  for (const code of HOLD_CODES)
    scrape.gauge('holds', 'Holds, which need an operator.', { code }, summary.holdCounts[code] ?? 0);
  const granularities = [spec.freshLayout, ...spec.lifecyclePolicy.tiers].map(({ granularity }) => granularity);
  for (const granularity of unique([...granularities, ...(storage?.chunks.keys() ?? [])]))
    scrape.gauge(
      'chunks',
      'Chunks that hold rows, by how fine those are.',
      { granularity },
      storage?.chunks.get(granularity) ?? 0,
    );
  addLatencySeries(scrape, table.latency);

  const toSeconds = (ms: number | undefined): number | undefined => (ms === undefined ? undefined : ms / SECOND);
  const gauges: Record<GaugeName, number | undefined> = {
    sla_within_seconds: toSeconds(spec.sla.within),
    sla_every_seconds: toSeconds(spec.sla.every),
    oldest_pending_seconds: toSeconds(summary.oldestPendingMs),
    last_delivery_timestamp_seconds: toSeconds(table.lastDeliveryAt ?? table.createdAt),
    last_queryable_timestamp_seconds: toSeconds(table.lastQueryableAt),
    last_sla_miss_hour_timestamp_seconds: toSeconds(table.lastSlaMiss?.hour),
    unknown: Number(summary.unknownReason !== undefined),
    fallback_active: Number(table.fallbackInUse !== undefined),
    paused: Number(table.paused === true),
    failing: Number(summary.error !== undefined),
    slots_in_use: sum(runs.map(({ state, attempts }) => (state.kind === 'running' && attempts.at(-1)?.slots) || 0)),
    unused_source_columns: table.unusedColumns.length,
    maintenance_backlog_seconds: toSeconds(now - (table.maintenanceDueSince ?? now)),
    verify_differing_chunks: table.verification?.differing.length ?? 0,
    verify_unchecked_chunks: table.verification?.uncheckedCount ?? 0,
    last_verify_timestamp_seconds: toSeconds(table.verification?.completedAt),
    segments_per_chunk_max: storage?.mostSegments,
    segments_per_chunk_mean: storage?.meanSegments,
  };
  for (const [name, value] of Object.entries(gauges))
    if (value !== undefined) scrape.gauge(name, GAUGES[name as GaugeName], {}, value);
}

function addLatencySeries(
  scrape: Scrape,
  { bucketCounts, phaseMs }: LatencyTotals = { bucketCounts: [], phaseMs: {} },
): void {
  scrape.histogram(
    'delivery_latency_seconds',
    'From landing in S3 to queryable, for deliveries under the SLA.',
    LATENCY_BUCKET_SECONDS.map((bound, index) => [bound, bucketCounts[index] ?? 0]),
    sum(Object.values(phaseMs)) / SECOND,
  );
  for (const phase of PHASES)
    scrape.counter(
      'delivery_phase_seconds',
      'That latency, split into its phases.',
      { phase },
      (phaseMs[phase] ?? 0) / SECOND,
    );
}
