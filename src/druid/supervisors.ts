import { z } from 'zod';
import type { Supervisor } from './druid.ts';
import type { DruidHttp } from './http.ts';
import { decode, OVERLORD } from './wire.ts';

const period = z
  .string()
  .transform((text) => Temporal.Duration.from(text).total({ unit: 'millisecond', relativeTo: '2001-01-01' }));
const granularity = z.union([z.string(), z.looseObject({}).transform((given) => String(given.period ?? given.type))]);
const withDataSource = z.object({ dataSource: z.string().optional() });
const ingestion = withDataSource.extend({
  dataSchema: withDataSource
    .extend({ granularitySpec: z.object({ segmentGranularity: granularity }).nullish() })
    .optional(),
  ioConfig: z.object({ taskDuration: period.nullish(), lateMessageRejectionPeriod: period.nullish() }).nullish(),
});
const supervisorList = z.array(
  z.object({
    id: z.string(),
    spec: withDataSource.extend({ type: z.string(), suspended: z.boolean().optional(), spec: ingestion.optional() }),
  }),
);

export async function listSupervisors(http: DruidHttp, datasource: string): Promise<Supervisor[]> {
  const path = `${OVERLORD}/supervisor?full`;
  return decode(supervisorList, await http.send({ service: 'overlord', path }), path)
    .filter(({ spec }) => !spec.suspended && (spec.spec?.dataSchema ?? spec.spec ?? spec).dataSource === datasource)
    .map(({ id, spec: { type, spec } }) => {
      const { taskDuration, lateMessageRejectionPeriod: lateMs } = spec?.ioConfig ?? {};
      // A task measures the period from its own start.
      const acceptsLateMs = typeof lateMs === 'number' ? lateMs + (taskDuration ?? 0) : undefined;
      return { id, type, segmentGranularity: spec?.dataSchema?.granularitySpec?.segmentGranularity, acceptsLateMs };
    });
}
