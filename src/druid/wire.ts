// The parts of Druid's replies that Sluice reads. They are the same from 27 to 39 unless a comment says otherwise.
import { z } from 'zod';
import { UnavailableError } from '../model/errors.ts';
import { parseInterval } from '../model/interval.ts';
import type { StoredSchema } from '../model/run.ts';
import type { Segment } from '../model/segment.ts';
import type { ServedSegment, TaskStatus, TaskSummary } from './druid.ts';
import { getErrorText, type Reply } from './http.ts';

export const OVERLORD = '/druid/indexer/v1';
export const COORDINATOR = '/druid/coordinator/v1';

export function decode<T>(schema: z.ZodType<T>, { body }: Reply, what: string): T {
  const result = schema.safeParse(body);
  if (result.success) return result.data;
  throw new UnavailableError(
    'druid',
    `Druid's answer for ${what} is not in a known form: ${getErrorText(body).slice(0, 200)}`,
  );
}

const state = z.enum(['RUNNING', 'SUCCESS', 'FAILED']).transform((code) => code.toLowerCase() as TaskStatus['state']);

const task = z.object({
  id: z.string(),
  groupId: z.string().nullish(),
  type: z.string().nullish(),
  createdTime: z.string(),
  statusCode: state,
  runnerStatusCode: z.string().nullish(),
  duration: z.number().nullish(),
  errorMsg: z.string().nullish(),
});

export const taskStatus = z.object({ status: task }).transform(({ status }): TaskStatus => ({
  state: status.statusCode,
  // Ended tasks also show WAITING.
  waiting: status.statusCode === 'running' && status.runnerStatusCode !== 'RUNNING',
  error: status.errorMsg ?? undefined,
}));

export const taskList = z.array(
  task.transform(({ id, groupId, type, createdTime, statusCode, duration, errorMsg }): TaskSummary => {
    const createdAt = Date.parse(createdTime);
    const endedAt = statusCode !== 'running' && duration && duration > 0 ? createdAt + duration : undefined;
    return {
      id,
      group: groupId ?? id,
      type: type ?? '',
      state: statusCode,
      createdAt,
      endedAt,
      error: errorMsg ?? undefined,
    };
  }),
);

export const workers = z.array(
  z.object({
    worker: z.object({ capacity: z.number(), version: z.string().nullish(), disabled: z.boolean().optional() }),
    runningTasks: z.array(z.string()),
    blacklistedUntil: z.string().nullish(),
  }),
);

export const totalCapacity = z.object({ currentClusterCapacity: z.number(), maximumCapacityWithAutoScale: z.number() });

export const rules = z.array(
  z.object({
    type: z.string(),
    period: z.string().optional(),
    interval: z.string().optional(),
    includeFuture: z.boolean().optional(),
    tieredReplicants: z.record(z.string(), z.number()).optional(),
  }),
);

export const segments = z.array(
  z
    .object({
      identifier: z.string(),
      interval: z.string(),
      version: z.string(),
      size: z.number(),
      loadSpec: z.object({ type: z.string().optional() }).nullish(),
      shardSpec: z.object({
        type: z.string().optional(),
        partitionNum: z.number().default(0),
        partitions: z.number().default(0),
      }),
      lastCompactionState: z.unknown().optional(),
      indexingStateFingerprint: z.unknown().optional(),
    })
    .transform((given): Segment => ({
      id: given.identifier,
      ...parseInterval(given.interval),
      version: given.version,
      partition: given.shardSpec.partitionNum,
      bytes: given.size,
      ...(given.loadSpec?.type === 'tombstone' && { tombstone: true }),
      ...(Boolean(given.lastCompactionState ?? given.indexingStateFingerprint) && { compacted: true }),
      ...(given.shardSpec.type === 'numbered' &&
        given.shardSpec.partitionNum >= given.shardSpec.partitions && { appended: true }),
    })),
);

export const candidates = z.array(
  z
    .object({ interval: z.string(), version: z.string(), partitionNumber: z.number() })
    .transform(({ interval, version, partitionNumber }): ServedSegment => {
      return { ...parseInterval(interval), version, partition: partitionNumber };
    }),
);

export const segmentMetadata = z.array(
  z
    .object({
      columns: z.record(z.string(), z.object({ typeSignature: z.string(), hasMultipleValues: z.boolean() })),
      aggregators: z.record(z.string(), z.looseObject({ type: z.string() })).nullish(),
      rollup: z.boolean().nullish(),
    })
    .transform(({ columns, aggregators, rollup }): StoredSchema => ({
      rollup: rollup === true,
      columns: Object.entries(columns)
        .filter(([name]) => name !== '__time')
        .map(([name, { typeSignature, hasMultipleValues }]) => ({
          name,
          type: typeSignature,
          multiValue: hasMultipleValues,
          aggregator: aggregators && Object.hasOwn(aggregators, name) ? aggregators[name] : undefined,
        })),
    })),
);

export const row = z.record(z.string(), z.unknown());
export const groupByResult = z.array(z.object({ event: row }).transform(({ event }) => event));
export const timeseriesResult = z.array(z.object({ result: row }).transform(({ result }) => result));
export const scanResult = z
  .array(z.object({ events: z.array(row) }))
  .transform((pages) => pages.flatMap((page) => page.events));
