import type { JSX } from 'preact';
import { useContext, useState } from 'preact/hooks';
import { formatBytes, formatCount, formatTableName, sum } from '../model/util.ts';
import { isUpToDate, sortByAttention } from '../status/attention.ts';
import { getTablePath } from '../status/console-paths.ts';
import type { Status, TableStatus } from '../status/status-views.ts';
import { useApi } from './api.ts';
import { formatAgo, formatAttainment } from './format.ts';
import { Alert, Card, Figures, Heading, IsStale, LiveBadge, Pending, Rows } from './parts.tsx';
import { ControllerAlerts, SlaClock } from './table-parts.tsx';

/** Of the tables without a problem. Those with one are all shown. */
const MAX_HEALTHY_TABLES = 100;

export function Overview(): JSX.Element {
  return <Pending of={useApi<Status>('status')}>{(status) => <Tables {...status} />}</Pending>;
}

function Tables(status: Status): JSX.Element {
  const { tables, specErrors } = status;
  const [filter, setFilter] = useState('');
  const isStale = useContext(IsStale);
  const matching = sortByAttention(
    tables.filter(({ datasource }) => datasource.toLowerCase().includes(filter.trim().toLowerCase())),
  );
  const shown = matching.slice(0, matching.filter(({ problems }) => problems.length > 0).length + MAX_HEALTHY_TABLES);
  const sumOver = (getValue: (table: TableStatus) => number): number => sum(tables.map(getValue));
  const sla = { met: sumOver(({ sla }) => sla.met), missed: sumOver(({ sla }) => sla.missed) };
  const holdCount = sumOver(({ holdCounts }) => sum(Object.values(holdCounts)));
  return (
    <>
      <Heading title="Overview" />
      <ControllerAlerts {...status} />
      {specErrors.map((error) => (
        <Alert>A spec was rejected: {error}</Alert>
      ))}
      <Figures
        items={[
          [
            'Up to date',
            isStale ? 'unknown' : tables.filter(isUpToDate).length,
            `of ${formatCount(tables.length, 'table')}`,
          ],
          ['Need attention', sumOver(({ problems }) => Number(problems.length > 0)), formatCount(holdCount, 'hold')],
          ['SLA met', formatAttainment(sla), `${sla.met} met, ${sla.missed} missed`],
          [
            'Pending',
            formatCount(
              sumOver(({ pending }) => pending.files),
              'file',
            ),
            formatBytes(sumOver(({ pending }) => pending.bytes)),
          ],
        ]}
      />
      <Card
        title="Tables"
        aside={
          <input
            type="search"
            aria-label="Filter tables"
            placeholder="Filter"
            onInput={(event) => setFilter(event.currentTarget.value)}
          />
        }
      >
        <Rows
          columns={['Table', 'State', 'Reason', 'Last delivery', 'SLA met', 'SLA clock']}
          empty={tables.length > 0 ? 'No table has that name.' : 'There are no specs. Write one with sluice init.'}
          rows={shown.map((table) => [
            <a href={getTablePath(table)}>{formatTableName(table)}</a>,
            <LiveBadge state={table.state} />,
            <Reason {...table} />,
            formatAgo(table.lastDeliveryAt),
            formatAttainment(table.sla),
            <SlaClock {...table} />,
          ])}
        />
        {matching.length > shown.length && (
          <p class="muted">{matching.length - shown.length} more have no problem. Filter to find them.</p>
        )}
      </Card>
    </>
  );
}

function Reason({ problems: [problem, ...others], waits: [wait], runs: [run], checkedAt }: TableStatus): JSX.Element {
  if (problem)
    return (
      <span class="prose">
        {problem.message}{' '}
        {others.length > 0 && (
          <span class="muted">Also: {others.map(({ kind }) => kind.replaceAll('_', ' ')).join(', ')}.</span>
        )}
      </span>
    );
  const waitAge = wait?.since ? ` The files landed ${formatAgo(wait.since)}.` : '';
  const activity = run ? `${run.kind}: ${run.reason}` : wait && wait.message + waitAge;
  return (
    <span class="prose muted">{activity ?? (checkedAt ? `Checked ${formatAgo(checkedAt)}` : 'Not checked yet')}</span>
  );
}
