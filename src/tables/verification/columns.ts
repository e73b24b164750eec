import type { Interval } from '../../model/interval.ts';
import type { Layout } from '../../model/layout.ts';
import { groupBy } from '../../model/util.ts';
import type { DigestColumn } from '../../model/verification.ts';
import type { Context } from '../../runs/context.ts';
import { LOAD_TIME } from '../../spec/fields.ts';
import { isTimedByLoad } from '../../spec/spec.ts';

/** The stored columns that a digest covers: all but sketches, json and array columns, and those that hold the time of their load. */
export async function listDigestColumns(
  { druid, spec }: Context,
  { droppedDimensions }: Layout,
  intervals: Interval[],
): Promise<DigestColumn[]> {
  // A value from the time of the load is recorded nowhere, unless it is the row's time.
  const loadTimeColumns = spec.sources
    .flatMap(({ dimensions, metrics }) => [...dimensions, ...metrics.flatMap(({ input }) => input ?? [])])
    .filter(({ from, sql }) => (sql ?? from).includes(LOAD_TIME));
  const hasTime = spec.time.column !== LOAD_TIME || isTimedByLoad(spec);
  const stored =
    spec.dimensions.length > 0
      ? []
      : (await druid.listStoredSchemas(spec.datasource, intervals)).flatMap(({ columns }) => columns);
  const dimensions = [
    ...spec.dimensions,
    ...groupBy(stored, ({ name }) => name).map((versions) => ({
      name: versions[0].name,
      type: versions.some(({ multiValue }) => multiValue) ? 'strings' : versions[0].type.toLowerCase(),
    })),
  ].flatMap(({ name, type }): DigestColumn[] => {
    if (type === 'string' || type === 'long') return [{ name, type, role: 'text' }];
    if (type === 'boolean') return [{ name, type: 'long', role: 'text' }];
    if (type === 'strings') return [{ name, type, role: 'list' }];
    if (type !== 'double' && type !== 'float') return [];
    return [{ name, type: 'double', role: type === 'double' && spec.sources.length === 0 ? 'computedDouble' : type }];
  });
  const metrics = spec.metrics.flatMap(({ name, aggregate, input }): DigestColumn[] => {
    const type = input?.type === 'double' ? 'double' : 'long';
    if (aggregate === 'distinct' || aggregate === 'theta' || aggregate === 'quantiles') return [];
    return [{ name, type, role: aggregate === 'sum' ? `${type}Sum` : aggregate }];
  });
  const omitted = [...droppedDimensions, ...loadTimeColumns.map(({ name }) => name)];
  const time: DigestColumn[] = hasTime ? [{ name: '__time', type: 'timestamp', role: 'time' }] : [];
  return [...time, ...dimensions, ...metrics].filter(({ name }) => !omitted.includes(name));
}
