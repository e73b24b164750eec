export const SERVICES = ['druid', 's3', 'ledger'] as const;
export type Service = (typeof SERVICES)[number];
export const SERVICE_NAMES: Record<Service, string> = { druid: 'Druid', s3: 'S3', ledger: 'The ledger' };

/** The result of the latest call that tested a service. */
export interface ServiceCheck {
  service: Service;
  /** Of S3: identifies the endpoint and role, since sources may have their own. */
  accessHash?: string;
  checkedAt: number;
  failure?: { since: number; message: string };
}

export interface TableCheck {
  /** When its last pass ended. */
  checkedAt: number;
  /** When its next pass was to begin. */
  dueAt: number;
}

/** The leader's evidence that the ledger's records are current. Other processes read it from the ledger. */
export interface HealthRecord {
  publishedAt: number;
  services: ServiceCheck[];
  tables: [datasource: string, check: TableCheck][];
}

/** The check after `previous`. Without `message`, it succeeded. */
export function createServiceCheck(
  target: Pick<ServiceCheck, 'service' | 'accessHash'>,
  previous: ServiceCheck | undefined,
  checkedAt: number,
  message: string | undefined,
): ServiceCheck {
  const failure = message === undefined ? undefined : { since: previous?.failure?.since ?? checkedAt, message };
  return { ...target, checkedAt, failure };
}
