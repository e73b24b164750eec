import { computeHash } from '../model/hash.ts';
import type { ColumnVersion, SpecVersion } from '../model/spec-version.ts';
import { listFieldNames, type Column, type SourceSpec, type Spec } from './spec.ts';

const versionsBySpec = new WeakMap<Spec, SpecVersion[]>();

/** One for each source. None for a derived table without `dimensions`, whose columns only Druid knows. */
export function listCurrentVersions(spec: Spec): SpecVersion[] {
  return versionsBySpec.getOrInsertComputed(spec, () =>
    spec.dimensions.length === 0 ? [] : (spec.sources.length > 0 ? spec.sources : [spec]).map(buildVersion),
  );
}

/** The first source stands in for one that an edit has removed. */
export function getCurrentVersion(spec: Spec, sourceName: string | undefined): SpecVersion | undefined {
  const versions = listCurrentVersions(spec);
  return versions.find((version) => version.sourceName === sourceName) ?? versions[0];
}

function buildColumnVersion(name: string, kind: string, column?: Column): ColumnVersion {
  return {
    name,
    kind,
    fields: column && !column.sql ? listFieldNames(column) : [],
    valueHash: computeHash([column?.type, column?.sql, column?.separator], 6),
  };
}

function buildVersion(spec: Spec & Partial<SourceSpec>): SpecVersion {
  const { source, latest, definition } = spec;
  const dialect = [source?.escape, source?.comment, source?.encoding, source?.recordPath].filter(Boolean);
  return {
    hash: spec.hashes.rows,
    sourceName: spec.sourceName,
    columns: [
      ...spec.dimensions.map((column) => buildColumnVersion(column.name, 'dimension', column)),
      ...spec.metrics.map(({ name, aggregate, input }) => buildColumnVersion(name, aggregate, input)),
    ],
    filter: spec.filter && computeHash(spec.filter, 6),
    latest: latest && { keys: latest.keys.map(({ name }) => name), by: latest.by?.name, deleted: latest.deleted },
    readHash: computeHash(
      [
        spec.textFormat.nulls,
        source?.format,
        source?.columns,
        source?.delimiter,
        source?.quotes,
        spec.joins,
        ...dialect,
      ],
      6,
    ),
    otherHash: computeHash(
      [spec.textFormat, spec.time, spec.granularity, spec.hashes.source, 'sql' in definition && definition.sql],
      6,
    ),
  };
}
