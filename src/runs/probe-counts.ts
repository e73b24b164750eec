import { FILTERED, GOOD } from '../compiler/rows.ts';
import { listLongSums } from '../compiler/sum-overflow.ts';
import type { Row } from '../druid/druid.ts';
import { union, type Interval } from '../model/interval.ts';
import type { Input } from '../model/run.ts';
import { getBucket, HOUR } from '../model/time.ts';
import { groupBy, sum } from '../model/util.ts';
import { getWritableInterval, type Spec } from '../spec/spec.ts';

export interface ProbeCounts {
  /** The hours that have good rows. */
  hours: Interval[];
  /** The good rows of each hour, where they are compared with a stream's. */
  hourCounts?: [hour: number, rowCount: number][];
  good: number;
  filtered: number;
  bad: number;
  beforeStart: number;
  reasons: { reason: string; rows: number; sample: string }[];
  /** The long sum whose absolute values add up to the most in one chunk. */
  largestSum?: { metric: string; magnitude: number; rowCount: number };
  nullCounts: [column: string, rowCount: number][];
}

export function parseProbeCounts(rows: Row[], { countedColumns = [] }: Input, spec: Spec): ProbeCounts {
  const sumColumn = (some: Row[], column = 'row_count'): number => sum(some.map((row) => Number(row[column] ?? 0)));
  const getHourStart = (row: Row): number => Number(row.row_hour) * HOUR;
  const good = rows.filter((row) => row.verdict === GOOD);
  const bad = rows.filter((row) => row.verdict !== GOOD && row.verdict !== FILTERED);
  const sums = groupBy(good, (row) => getBucket(getHourStart(row), spec.freshLayout.chunk).start).flatMap((chunk) =>
    listLongSums(spec).map((metric, index) => ({
      metric,
      magnitude: sumColumn(chunk, `magnitude${index}`),
      rowCount: sumColumn(chunk),
    })),
  );
  return {
    hours: union(good.map((row) => getBucket(getHourStart(row), spec.timeUnit))),
    hourCounts: spec.stream && groupBy(good, getHourStart).map((some) => [getHourStart(some[0]), sumColumn(some)]),
    good: sumColumn(good),
    filtered: sumColumn(rows) - sumColumn(good) - sumColumn(bad),
    bad: sumColumn(bad),
    beforeStart: sumColumn(good.filter((row) => getHourStart(row) < getWritableInterval(spec).start)),
    reasons: groupBy(bad, (row) => row.verdict)
      .map((group) => ({
        reason: String(group[0].verdict),
        rows: sumColumn(group),
        sample: typeof group[0].sample === 'string' ? group[0].sample : '',
      }))
      .sort((a, b) => b.rows - a.rows),
    nullCounts: countedColumns.map((name, index) => [name, sumColumn(good, `null${index}`)]),
    largestSum: sums.sort((a, b) => b.magnitude - a.magnitude)[0],
  };
}
