// Whether the ledger's records of a table are known to be current.
import { hashS3Access } from '../controller/health-monitor.ts';
import { readHealthRecord } from '../ledger/health-record.ts';
import { readLease, TAKEOVER_MS } from '../ledger/lease.ts';
import type { Ledger } from '../ledger/ledger.ts';
import { SERVICE_NAMES, type ServiceCheck, type TableCheck } from '../model/health.ts';
import { formatAge, formatTime, MINUTE } from '../model/time.ts';
import type { Spec } from '../spec/spec.ts';
import type { ServiceView } from './status-views.ts';

/** How long a check may be late before what it showed counts as unknown. */
const MAX_CHECK_DELAY_MS = MINUTE;

/** What one cluster's ledger says about its controller and the services that it calls. */
export interface Evidence {
  now: number;
  /** The controller that holds the lease, if its heartbeat is recent. */
  leader: string | null;
  /** A controller that holds the lease, and no longer renews it. */
  lostLeader?: { holder: string; renewedAt: number };
  publishedAt: number;
  services: ServiceCheck[];
  tableChecks: Map<string, TableCheck>;
}

export async function readEvidence(ledger: Ledger, now: number): Promise<Evidence> {
  const [{ holder, beat_at_ms: renewedAt }, record] = await Promise.all([readLease(ledger), readHealthRecord(ledger)]);
  const isLive = now - renewedAt < TAKEOVER_MS;
  return {
    now,
    leader: isLive ? holder : null,
    lostLeader: isLive || holder === null ? undefined : { holder, renewedAt },
    publishedAt: record?.publishedAt ?? -Infinity,
    services: record?.services ?? [],
    tableChecks: new Map(record?.tables),
  };
}

function isCurrent({ now, lostLeader }: Evidence, dueAt: number): boolean {
  return !lostLeader && now <= dueAt + MAX_CHECK_DELAY_MS;
}

/** Why the table's state is not known, if it is not. */
export function findUnknownReason(
  evidence: Evidence,
  { datasource, sources }: Pick<Spec, 'datasource' | 'sources'>,
): string | undefined {
  const { now, leader, publishedAt, services, tableChecks } = evidence;
  const check = tableChecks.get(datasource);
  if (!check || !isCurrent(evidence, Math.min(check.dueAt, publishedAt))) {
    const age = check ? `It was last checked ${formatAge(now - check.checkedAt)} ago` : 'It has not been checked yet';
    return `${age}${leader ? '' : ', and no controller leads'}.`;
  }
  const { service, failure } =
    services.find(
      ({ failure, accessHash }) => failure && (!accessHash || sources.some((one) => hashS3Access(one) === accessHash)),
    ) ?? {};
  return (
    service &&
    failure &&
    `It cannot be checked: ${SERVICE_NAMES[service]} has been unreachable for ${formatAge(now - failure.since)}.`
  );
}

export function toServiceView(evidence: Evidence, { service, checkedAt, failure }: ServiceCheck): ServiceView {
  // This process has just checked the ledger itself.
  const isKnown = service === 'ledger' || isCurrent(evidence, checkedAt);
  const view = { service, checkedAt: formatTime(checkedAt) };
  if (!isKnown) return { ...view, state: 'unknown' };
  if (!failure) return { ...view, state: 'reachable' };
  return { ...view, state: 'unreachable', since: formatTime(failure.since), error: failure.message };
}
