// The parts of a spec that the simulation varies. The oracles read these, and never the parsed spec.
import { DAY, formatTime, HOUR } from '../../src/model/time.ts';
import type { Spec } from '../../src/spec/spec.ts';
import { createSpec, NOON } from '../support/controller-harness.ts';

export const MARKER = '_SUCCESS';
export const MANIFEST = '_files.txt';
/** The dimension that a tier may drop. */
export const OPTIONAL_DIMENSION = 'detail';

/** For each layout: its part of `source.path`, and the directory of an hour, given as an ISO time. */
export const LAYOUTS = {
  hour: ['{yyyy}-{MM}-{dd}/{HH}/', (iso: string) => `${iso.slice(0, 10)}/${iso.slice(11, 13)}/`],
  dayFirst: [
    '{dd}-{MM}-{yyyy}/h={H}/',
    (iso: string) => `${iso.slice(0, 10).split('-').reverse().join('-')}/h=${Number(iso.slice(11, 13))}/`,
  ],
  minute: [
    '{yyyy}{MM}{dd}/{HH}/{mm}/',
    (iso: string) => `${iso.slice(0, 10).replaceAll('-', '')}/${iso.slice(11, 13)}/15/`,
  ],
  epoch: ['batch={epoch}/', (iso: string) => `batch=${Date.parse(iso) + 1000}/`],
  day: ['dt={yyyy}-{MM}-{dd}/', (iso: string) => `dt=${iso.slice(0, 10)}/`],
  undated: ['', (iso: string) => `export-${Date.parse(iso) / HOUR}/`],
} as const;

export type RowGranularity = 'minute' | 'hour' | 'day';

export interface TierSettings {
  afterDays: number;
  granularity: RowGranularity;
  dropsDimension: boolean;
}

export interface PartitionedSettings {
  type: 'partitioned';
  datasource: string;
  bucket: string;
  prefix: string;
  sourceNames: [string, ...string[]];
  readiness: 'quiet' | 'marker' | 'manifest';
  writes?: 'append' | 'overwrite';
  layout: keyof typeof LAYOUTS;
  hasCapture: boolean;
  isLatest: boolean;
  timeColumn: 'ts' | '{hour}' | '{loadTime}';
  zone: 'UTC' | 'Europe/Berlin';
  lateness: string;
  maxBadRows: number;
  granularity: RowGranularity;
  compacts: boolean;
  tiers: TierSettings[];
  dropAfterDays?: number;
  /** A dimension that edits rename, and point at other fields. */
  valueColumn?: ValueColumn;
  /** Another job has loaded the table up to TAKEOVER_START, in DAY segments. */
  isTakeover: boolean;
}

export interface ValueColumn {
  name: string;
  fields: ('a' | 'b')[];
  earlierNames: string[];
  /** The spec has `renamedFrom`. */
  isRenameDeclared: boolean;
}

export interface SnapshotSettings {
  type: 'snapshot';
  datasource: string;
  readiness: 'marker' | 'manifest';
  keepsHistory: boolean;
}

export interface DerivedSettings {
  type: 'derived';
  datasource: string;
  inputs: string[];
  optionalInput?: string;
  /** The snapshot that it joins with `snapshotVersion: eventTime`. */
  eventTimeInput?: string;
  /** The input's column that it stores as `value`. */
  valueSource?: string;
}

export type TableSettings = PartitionedSettings | SnapshotSettings | DerivedSettings;

/** Shorter than the time between two phases, so that `maxLateness` and retention both come into play. */
export const MAX_LATENESS_MS = 3 * DAY;

export const TAKEOVER_START = NOON - 8 * HOUR;

const READY = {
  quiet: { quiet: '2s' },
  marker: { quiet: '2s', marker: MARKER },
  manifest: { quiet: '2s', manifest: MANIFEST },
};
const COMMON_SOURCE = { format: 'json', startAt: '2026-12-01', watch: '20d' };

export function buildSpec(settings: TableSettings): Spec {
  const { datasource } = settings;
  switch (settings.type) {
    case 'partitioned':
      return buildPartitionedSpec(settings);
    case 'snapshot':
      return createSpec({
        datasource,
        source: {
          ...COMMON_SOURCE,
          snapshot: true,
          ready: READY[settings.readiness],
          snapshotRetention: settings.keepsHistory ? '400d' : undefined,
        },
      });
    case 'derived':
      return buildDerivedSpec(settings);
  }
}

function buildDerivedSpec({ datasource, inputs, optionalInput, eventTimeInput, valueSource }: DerivedSettings): Spec {
  return createSpec({
    datasource,
    from: inputs.map((table) => ({
      table,
      optional: table === optionalInput,
      snapshotVersion: table === eventTimeInput ? 'eventTime' : undefined,
    })),
    sql: `SELECT ${valueSource ? `__time, id, ${valueSource} AS "value"` : '*'} FROM ${inputs.join(', ')}`,
  });
}

function buildPartitionedSpec(settings: PartitionedSettings): Spec {
  const { bucket, prefix, sourceNames, hasCapture, compacts, dropAfterDays, valueColumn } = settings;
  const buildSource = (name: string): object => ({
    ...COMMON_SOURCE,
    path: `s3://${bucket}/${prefix}/${name}/${LAYOUTS[settings.layout][0]}${hasCapture ? 'part={part}/' : ''}`,
    ...(settings.isTakeover && { startAt: formatTime(TAKEOVER_START) }),
    zone: settings.zone,
    ready: READY[settings.readiness],
    writes: settings.writes,
    lateness: settings.lateness,
    maxLateness: `${MAX_LATENESS_MS / DAY}d`,
  });
  return createSpec({
    datasource: settings.datasource,
    source: buildSource(sourceNames[0]),
    sources: sourceNames.length > 1 ? sourceNames.map((name) => ({ name, ...buildSource(name) })) : undefined,
    time: { column: settings.timeColumn },
    dimensions: {
      id: 'string',
      [OPTIONAL_DIMENSION]: { type: 'string', optional: true },
      ...(hasCapture && { part: 'string' }),
      ...(valueColumn && {
        [valueColumn.name]: {
          type: 'string',
          from: valueColumn.fields,
          optional: true,
          renamedFrom: valueColumn.isRenameDeclared ? valueColumn.earlierNames : undefined,
        },
      }),
    },
    metrics: { n: 'count' },
    latest: settings.isLatest ? { key: 'id' } : undefined,
    granularity: settings.granularity,
    badRows: { max: settings.maxBadRows },
    compact: compacts ? 'on' : 'off',
    tiers: settings.tiers.map(({ afterDays, granularity, dropsDimension }) => ({
      after: `${afterDays}d`,
      granularity,
      drop: dropsDimension ? [OPTIONAL_DIMENSION] : [],
    })),
    retention: { kill: compacts ? '1h' : undefined, drop: dropAfterDays && `${dropAfterDays}d` },
  });
}
