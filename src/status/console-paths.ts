// The console's addresses. deploy/prometheus/rules.yaml builds the same ones.

interface TableName {
  datasource: string;
  cluster?: string;
}

export function getTablePath({ datasource, cluster }: TableName, holdCode?: string): string {
  return `#/tables/${datasource}${cluster ? `/${cluster}` : ''}${holdCode ? `?hold=${holdCode}` : ''}`;
}

export function getHourPath({ datasource, cluster }: TableName, time: string | number): string {
  return `#/hours/${datasource}/${new Date(time).toISOString().slice(0, 13)}${cluster ? `/${cluster}` : ''}`;
}
