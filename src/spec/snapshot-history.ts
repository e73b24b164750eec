import { computeHash } from '../model/hash.ts';
import { getBucket } from '../model/time.ts';
import { PARTITION_HOUR } from './fields.ts';
import type { Column, SourceSpec, Spec } from './spec.ts';

/** In a history table `__time` names the snapshot, so this column has a row's own time. */
export const ROW_TIME = 'row_time';

export function getHistoryTable(datasource: string): string {
  return `${datasource}_history`;
}

/** Gives a snapshot with `source.snapshotRetention` the spec of its history, which reads the same files. */
export function withHistory(spec: SourceSpec): Spec {
  const { datasource, source, template, time, latest, fields, hashes } = spec;
  if (source.snapshotRetention === undefined) return spec;
  const rowTime: Column[] =
    time.column === PARTITION_HOUR
      ? []
      : [
          {
            name: ROW_TIME,
            type: 'long',
            from: time.column,
            fallbacks: time.fallbacks,
            sql: time.sql,
            isTime: true,
            optional: false,
          },
        ];
  const history: SourceSpec = {
    ...spec,
    datasource: getHistoryTable(datasource),
    definition: { type: 'snapshot-history', maxShrink: source.maxShrink, snapshotTable: datasource },
    inputs: [spec],
    startAt: getBucket(template.getPartitionAt(spec.startAt).start, 'hour').start,
    timeUnit: 'hour',
    time: { ...time, column: PARTITION_HOUR, fallbacks: undefined, sql: undefined },
    dimensions: [...spec.dimensions, ...rowTime],
    latest: latest && { ...latest, keys: [...latest.keys, ...rowTime] },
    fields: [
      ...fields.filter(({ name }) => name !== PARTITION_HOUR),
      { name: PARTITION_HOUR, type: 'time', optional: false, captured: true },
    ],
    freshLayout: { ...spec.freshLayout, chunk: 'hour', granularity: 'none' },
    lifecyclePolicy: { ...spec.lifecyclePolicy, dropAfterMs: source.snapshotRetention },
    sla: { within: spec.sla.within },
    access: undefined,
    verify: undefined,
    hashes: { ...hashes, time: computeHash([PARTITION_HOUR, source.zone], 6) },
  };
  return { ...spec, history: { ...history, sources: [history] } };
}
