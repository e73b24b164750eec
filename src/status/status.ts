import { filterSpecsByCluster, type ClusterServices } from '../controller/clusters.ts';
import type { SpecFile } from '../controller/spec-store.ts';
import type { Ledger } from '../ledger/ledger.ts';
import type { ErasureSummary } from '../model/erasure.ts';
import { withTimeout } from '../model/clock.ts';
import type { Delivery } from '../model/delivery.ts';
import { isAllTime, union } from '../model/interval.ts';
import { FAR_FUTURE, formatTime, HOUR, MINUTE, SECOND } from '../model/time.ts';
import { escapeRegex, sum } from '../model/util.ts';
import { DEFAULT_CLUSTER, getConsoleUrl } from '../spec/config-schema.ts';
import type { Spec } from '../spec/spec.ts';
import { readEvidence, toServiceView, type Evidence } from './evidence.ts';
import { readHistory } from './history.ts';
import { markRunUnknown, toRunView } from './run-views.ts';
import type { Status, TableStatus } from './status-views.ts';
import {
  readTableRecords,
  summarizeTable,
  type StatusSpec,
  type TableRecords,
  type TableSummary,
} from './table-summary.ts';
import { formatOptionalTime, toBlockReasonView, toUnmanagedView } from './views.ts';

export const RECENT = 20;
/** Longer than a healthy ledger needs for the status of all tables. */
const READ_TIMEOUT_MS = 5 * SECOND;

/** The spec files to report on. */
interface SpecFiles {
  files: SpecFile[];
  /** Also reports the ledger's tables that have only a rejected spec. */
  withRejected?: boolean;
}

type ClusterStatus = Omit<Status, 'consoleUrl'>;

export async function readLeader(ledger: Ledger, now: number): Promise<string | null> {
  return (await readEvidence(ledger, now)).leader;
}

/** By datasource. */
export function indexSpecErrors({ files }: SpecFiles): Map<string, string> {
  return new Map(files.flatMap(({ error, datasources }) => (error ? datasources.map((name) => [name, error]) : [])));
}

/** With `recent`, each table also has its chunks, and that many of its latest runs, deliveries and requests. */
export async function readStatus(
  ledger: Ledger,
  store: SpecFiles,
  specs: Spec[],
  now: number,
  recent = 0,
): Promise<ClusterStatus> {
  const ledgerCheck = await ledger.writes.checkWrites();
  const ledgerError = ledgerCheck.failure && `The ledger cannot be written: ${ledgerCheck.failure.message}`;
  const specErrors = indexSpecErrors(store);
  const reading = Promise.all([
    readEvidence(ledger, now),
    readAllRecords(ledger, specs, store.withRejected ? [...specErrors.keys()] : []),
  ]);
  // A ledger that is only full or read-only can still be read.
  const result = await (ledgerError ? withTimeout(reading, READ_TIMEOUT_MS).catch(() => undefined) : reading);
  const [evidence, allRecords] = result ?? [
    { now, leader: null, publishedAt: -Infinity, services: [], tableChecks: new Map() },
    specs.map((spec): TableRecords => ({ spec, deliveries: [], partitions: [], runs: [] })),
  ];
  const tables: TableStatus[] = [];
  for (const [index, records] of allRecords.entries()) {
    const [{ datasource }, spec] = [records.spec, specs[index]];
    const summary = summarizeTable(records, evidence, { ledgerError, specError: specErrors.get(datasource) });
    tables.push({
      ...toTableStatus(records, summary, evidence),
      backfill: await readBackfill(ledger, datasource, records.deliveries),
      ...(recent > 0 && result && spec && (await readHistory(ledger, spec, recent, now, summary.unknownReason))),
    });
  }
  const { leader, lostLeader } = evidence;
  // All that another process can see of a fault that only the controller has, such as a quota.
  const leaseError =
    lostLeader &&
    `The controller ${lostLeader.holder} last renewed its lease at ${formatTime(lostLeader.renewedAt)}. It has stopped, or cannot write the ledger.`;
  return {
    leader,
    services: [...evidence.services, ledgerCheck].map((check) => toServiceView(evidence, check)),
    specErrors: store.files.flatMap(({ error }) => error ?? []),
    ledgerErrors: [ledgerError ?? leaseError].filter((error) => error !== undefined),
    tables,
  };
}

/** The records of `specs`, then those of the tables among `rejectedNames` that have none. */
async function readAllRecords(ledger: Ledger, specs: Spec[], rejectedNames: string[]): Promise<TableRecords[]> {
  const names = rejectedNames.filter((name) => !specs.some(({ datasource }) => datasource === name));
  const rejected = (await ledger.getAll('tables', names)).flatMap(({ datasource, spec: { sla } }) =>
    sla ? { datasource, sla, sources: [] } : [],
  );
  return readTableRecords<StatusSpec>(ledger, [...specs, ...rejected]);
}

/** The tables of several clusters. It has a leader only if each of them has. */
export async function readClusters(
  clusters: ClusterServices[],
  store: SpecFiles,
  specs: Spec[],
  recent = 0,
): Promise<Status> {
  const parts = await Promise.all(
    clusters.map(async ({ cluster, ledger, clock }): Promise<ClusterStatus> => {
      const own = filterSpecsByCluster(cluster, specs);
      const status = await readStatus(ledger, store, own, clock.now(), recent);
      return {
        ...status,
        services: status.services.map((view) => (clusters.length > 1 ? { ...view, cluster } : view)),
        ledgerErrors: status.ledgerErrors.map((error) => (clusters.length > 1 ? `${cluster}: ${error}` : error)),
        tables: status.tables.map((table, index) => withCluster(table, getDisplayedCluster(own[index], cluster))),
      };
    }),
  );
  return {
    consoleUrl: clusters[0] ? getConsoleUrl(clusters[0].config) : '',
    leader: parts.some((part) => part.leader === null) ? null : (parts[0]?.leader ?? null),
    services: parts.flatMap(({ services }) => services),
    specErrors: parts[0]?.specErrors ?? [],
    ledgerErrors: parts.flatMap(({ ledgerErrors }) => ledgerErrors),
    tables: parts.flatMap(({ tables }) => tables),
  };
}

/** The commands in its fixes must name the cluster too. */
function withCluster(table: TableStatus, cluster: string | undefined): TableStatus {
  if (!cluster) return table;
  const addClusterOption = (fix?: string): string | undefined =>
    fix?.replaceAll(new RegExp(`sluice \\w+ ${escapeRegex(table.datasource)}`, 'g'), `$& --cluster ${cluster}`);
  const unmanaged = table.unmanaged && { ...table.unmanaged, fix: addClusterOption(table.unmanaged.fix) ?? '' };
  return {
    ...table,
    cluster,
    unmanaged,
    holds: table.holds.map((hold) => ({ ...hold, fix: addClusterOption(hold.fix) })),
  };
}

export function getDisplayedCluster(spec: Spec | undefined, cluster: string): string | undefined {
  return cluster === DEFAULT_CLUSTER && (spec?.clusters.length ?? 1) === 1 ? undefined : cluster;
}

function toTableStatus(
  { spec: { datasource, sla }, table, runs }: TableRecords,
  { oldestPendingMs, unknownReason, ...summary }: TableSummary,
  { tableChecks }: Evidence,
): TableStatus {
  const blockReasons = (table?.blockReasons ?? []).map((blockReason) => toBlockReasonView(blockReason, datasource));
  return {
    datasource,
    ...summary,
    checkedAt: formatOptionalTime(tableChecks.get(datasource)?.checkedAt),
    paused: table?.paused,
    fallback: table?.fallbackInUse,
    lastDeliveryAt: formatOptionalTime(table?.lastDeliveryAt),
    lastQueryableAt: formatOptionalTime(table?.lastQueryableAt),
    sla: {
      withinSeconds: sla.within / SECOND,
      everySeconds: sla.every && sla.every / SECOND,
      met: table?.counters.slaMet ?? 0,
      missed: table?.counters.slaMissed ?? 0,
      oldestPendingSeconds: oldestPendingMs / SECOND,
      lastMiss: table?.lastSlaMiss && {
        at: formatTime(table.lastSlaMiss.at),
        hour: formatTime(table.lastSlaMiss.hour),
      },
    },
    holds: blockReasons.filter(({ code }) => code),
    waits: blockReasons.filter(({ code }) => !code),
    runs: runs.map((run) => markRunUnknown(toRunView(run), unknownReason)),
    unmanaged: toUnmanagedView(table),
    erasures: table?.erasures && toErasuresView(table.erasures),
    notices: (table?.notices ?? []).map(({ at, message }) => ({ at: formatTime(at), message })),
  };
}

/** A backfill is what became ready since about when its oldest unfinished hour did. */
async function readBackfill(ledger: Ledger, datasource: string, open: Delivery[]): Promise<TableStatus['backfill']> {
  const isBackfill = ({ priorityClass, files }: Delivery): boolean => priorityClass === 'backfill' && files > 0;
  const countHours = (some: Delivery[]): number =>
    sum(
      union(some.filter(isBackfill).map(({ sourcePartition }) => sourcePartition)).map((interval) =>
        isAllTime(interval) ? 1 : Math.ceil((interval.end - interval.start) / HOUR),
      ),
    );
  const oldest = open.find(isBackfill);
  if (!oldest) return undefined;
  const all = await ledger.listBetween('deliveries', datasource, { start: oldest.readyAt - MINUTE, end: FAR_FUTURE });
  return { hoursDone: countHours(all) - countHours(open), hoursLeft: countHours(open) };
}

function toErasuresView({ count, valueCount, unfinished }: ErasureSummary): TableStatus['erasures'] {
  const unfinishedCount = Object.values(unfinished).filter(Boolean).length;
  return count + unfinishedCount > 0 ? { count, values: valueCount, unfinished: unfinishedCount } : undefined;
}
