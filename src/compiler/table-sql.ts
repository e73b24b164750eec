import { isAllTime, type Interval } from '../model/interval.ts';
import { quoteName } from './expr.ts';

export function buildTimeCondition(intervals: Interval[]): string {
  // Without a condition, a REPLACE would overwrite the whole table.
  if (intervals.length === 0) throw new Error('A statement on the table must name its intervals.');
  const literal = (time: number): string =>
    `TIMESTAMP '${new Date(time).toISOString().slice(0, 19).replace('T', ' ')}'`;
  return intervals.map(({ start, end }) => `(__time >= ${literal(start)} AND __time < ${literal(end)})`).join(' OR ');
}

export function buildTableClause(
  { datasource, intervals }: { datasource: string; intervals: Interval[] },
  condition?: string,
): string {
  const times = intervals.some(isAllTime) ? undefined : buildTimeCondition(intervals);
  const where = times && condition ? `(${times}) AND ${condition}` : (times ?? condition);
  return `druid.${quoteName(datasource)}${where ? `\nWHERE ${where}` : ''}`;
}
