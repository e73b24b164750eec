// What a column's type, or a computed time, rules out elsewhere in a spec.
import { WHOLE_RECORD } from '../model/json-path.ts';
import { isJsonType } from './fields.ts';
import { FUNCTIONS } from './functions.ts';
import { listFieldNames, type Column, type Spec } from './spec.ts';
import { parseSql, type Syntax } from './sql-syntax.ts';
import type { Finding } from './yaml-file.ts';

export function checkColumnTypes(spec: Spec): Finding[] {
  const findings: Finding[] = [];
  const report = (path: Finding['path'], message: string): number => findings.push({ path, message });
  for (const { name, type } of spec.dimensions.filter(
    (column) => column.type === 'strings' || isJsonType(column.type),
  )) {
    const noun = type === 'strings' ? 'a multi-value dimension' : `a dimension of type ${type}`;
    if (spec.clusterBy.includes(name)) report(['clusterBy', spec.clusterBy.indexOf(name)], `cannot be ${noun}`);
    if (spec.latest) report(['latest'], `cannot keep ${noun}. Store ${name} as one string`);
    if (type === 'strings') continue;
    if (spec.sources.length === 0) report(['dimensions', name], `cannot have the type ${type} in a derived table`);
    // The gateway can keep only plain columns from being evaluated before the tenant's filter.
    if (spec.access && !spec.access.hide.includes(name))
      report(['access', 'hide'], `must name ${name}, since tenants cannot query ${noun}`);
  }
  const isReadAsJson = ({ type, separator }: Column): boolean => isJsonType(type) && !separator;
  for (const { dimensions, metrics, time, source } of spec.sources) {
    const columns = [...dimensions, ...metrics.flatMap(({ input }) => input ?? [])].filter(({ sql }) => !sql);
    const plainFields = new Set([
      time.column,
      ...columns.filter((column) => !isReadAsJson(column)).flatMap(listFieldNames),
    ]);
    for (const column of columns.filter(isReadAsJson)) {
      const shared = listFieldNames(column).find((name) => plainFields.has(name) || Object.hasOwn(source.fields, name));
      if (shared && source.format !== 'csv' && source.format !== 'tsv')
        report(
          ['dimensions', column.name],
          `reads ${shared} as JSON, and another column reads it as a plain value. Write one of them as a path, such as $.${shared}`,
        );
      if (column.from === WHOLE_RECORD && source.format === 'logs')
        report(['dimensions', column.name], 'cannot store a whole log line as json. See source.lineColumn');
    }
  }
  return findings;
}

function isTimestamp(node: Syntax): boolean {
  if (node.kind === 'cast') return node.type === 'TIMESTAMP';
  if (node.kind === 'case') return node.args.some((argument, index) => index % 2 === 1 && isTimestamp(argument));
  if (node.kind !== 'call') return node.kind === 'timestamp';
  const returns = FUNCTIONS.get(node.name)?.returns ?? 'timestamp';
  return returns === 'common' ? node.args.some(isTimestamp) : returns === 'timestamp';
}

export function checkTimeExpressions({ sources }: Spec): Finding[] {
  return sources.flatMap(({ time: { sql, zone }, source }): Finding[] => {
    if (sql && source.format === 'logs') return [{ path: ['time', 'sql'], message: 'is not for logs' }];
    const message =
      'has no effect on a time.sql that gives a timestamp. Let it give text, or name the zone in TIME_PARSE';
    return sql && zone !== 'UTC' && isTimestamp(parseSql(sql)) ? [{ path: ['time', 'zone'], message }] : [];
  });
}
