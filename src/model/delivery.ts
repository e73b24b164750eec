import { isAllTime, type Interval } from './interval.ts';
import { getBucket, SECOND } from './time.ts';
import { sum } from './util.ts';

/** In order of priority. */
export const PRIORITY_CLASSES = ['fresh', 'late', 'backfill', 'maintenance'] as const;
export type PriorityClass = (typeof PRIORITY_CLASSES)[number];

export function getHighestPriority(priorityClasses: PriorityClass[]): PriorityClass {
  return PRIORITY_CLASSES.find((priorityClass) => priorityClasses.includes(priorityClass)) ?? 'backfill';
}

export const PHASES = ['discover', 'scan', 'queue', 'plan', 'run', 'load'] as const;
export type Phase = (typeof PHASES)[number];

/** Files of a source partition that became ready together, or a requested rebuild, which has none. */
export interface Delivery {
  id: string;
  datasource: string;
  sourcePartition: Interval;
  priorityClass: PriorityClass;
  files: number;
  bytes: number;
  isRewrite?: true;
  /** Where the SLA clock starts. */
  landedAt: number;
  /** Unset for work that does not spend the SLA. */
  deadline?: number;
  sla?: 'met' | 'missed';
  /** When the first of its files was listed. */
  firstSeenAt?: number;
  readyAt: number;
  /** When Sluice had scanned or transcoded its files, if any needed that. */
  scannedAt?: number;
  admittedAt?: number;
  submittedAt?: number;
  publishedAt?: number;
  closedAt?: number;
  /** Rows read by each run that loaded it; null where Druid gave no report. */
  rowsRead: Record<string, number | null>;
}

/** The hour under which a delivery is shown. Without a time in the path, that is the one in which it landed. */
export function getDeliveryHour({ sourcePartition, landedAt }: Pick<Delivery, 'sourcePartition' | 'landedAt'>): number {
  return getBucket(isAllTime(sourcePartition) ? landedAt : sourcePartition.start, 'hour').start;
}

/** Splits a delivery's latency. For a finished one, the parts add up to it. */
export function getPhaseDurations(delivery: Delivery): Record<Phase, number> {
  const { landedAt, readyAt, scannedAt, admittedAt, submittedAt, publishedAt, closedAt } = delivery;
  let reached = landedAt;
  const advanceTo = (time: number | undefined): number => {
    const duration = Math.max(0, (time ?? reached) - reached);
    reached += duration;
    return duration;
  };
  return {
    discover: advanceTo(readyAt),
    scan: advanceTo(scannedAt),
    queue: advanceTo(admittedAt),
    plan: advanceTo(submittedAt),
    run: advanceTo(publishedAt),
    load: advanceTo(closedAt),
  };
}

export const LATENCY_BUCKET_SECONDS = [5, 15, 30, 60, 120, 180, 300, 450, 600, 900, 1800, 3600, Infinity];

/** Of all deliveries to which the SLA applied. */
export interface LatencyTotals {
  /** Cumulative, one for each of `LATENCY_BUCKET_SECONDS`. */
  bucketCounts: number[];
  phaseMs: Partial<Record<Phase, number>>;
}

export function addLatency(totals: LatencyTotals | undefined, delivery: Delivery): LatencyTotals {
  const durations = getPhaseDurations(delivery);
  const seconds = sum(Object.values(durations)) / SECOND;
  return {
    bucketCounts: LATENCY_BUCKET_SECONDS.map(
      (bound, index) => (totals?.bucketCounts[index] ?? 0) + Number(seconds <= bound),
    ),
    phaseMs: Object.fromEntries(PHASES.map((phase) => [phase, (totals?.phaseMs[phase] ?? 0) + durations[phase]])),
  };
}
