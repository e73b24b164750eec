import type { JSX } from 'preact';
import { formatBytes, formatCount, formatTableName, sum } from '../model/util.ts';
import type { ProblemKind } from '../status/attention.ts';
import { getHourPath } from '../status/console-paths.ts';
import type { Status, TableStatus } from '../status/status-views.ts';
import { ActionButton } from './actions.tsx';
import { useApi } from './api.ts';
import { formatAgo, formatAttainment, formatHours, formatMinute, formatSeconds } from './format.ts';
import { Chunks } from './hour-map.tsx';
import { LatencyChart } from './latency-chart.tsx';
import { Alert, Badge, Card, Figures, Heading, LiveBadge, Pending, Rows } from './parts.tsx';
import { ControllerAlerts, HoldsCard, RunList, SlaClock } from './table-parts.tsx';

/** A day, at four deliveries an hour. */
const DELIVERIES = 96;
const LISTED = 12;

const WARNING_KINDS: ProblemKind[] = ['sla_at_risk', 'unknown', 'spec_rejected', 'paused', 'fallback'];

export function TablePage({
  name,
  cluster,
  holdCode,
}: {
  name: string;
  cluster?: string;
  holdCode?: string;
}): JSX.Element {
  const loaded = useApi<Status>(`status/${name}?recent=${DELIVERIES}`);
  return (
    <Pending of={loaded}>
      {(status) => {
        const table = status.tables.find((candidate) => !cluster || (candidate.cluster ?? 'default') === cluster);
        if (!table)
          return (
            <Alert>
              {name} is not loaded into the cluster {cluster}.
            </Alert>
          );
        return <Table {...{ table, status, holdCode }} />;
      }}
    </Pending>
  );
}

function Table({ table, status, holdCode }: { table: TableStatus; status: Status; holdCode?: string }): JSX.Element {
  const {
    datasource,
    cluster,
    state,
    sla,
    problems,
    notices,
    chunks = [],
    recentRuns = [],
    recentRequests = [],
  } = table;
  const segments = sum(chunks.map((chunk) => chunk.segments));
  return (
    <>
      <Heading title={formatTableName(table)}>
        <LiveBadge state={state} />
        <span class="muted grow">{table.checkedAt && `Checked ${formatAgo(table.checkedAt)}`}</span>
        {(['trigger', 'rebuild', 'retry', table.paused ? 'resume' : 'pause'] as const).map((operation) => (
          <ActionButton {...{ operation, datasource, cluster }} />
        ))}
      </Heading>
      <ControllerAlerts
        {...status}
        services={status.services.filter((view) => !view.cluster || view.cluster === (cluster ?? 'default'))}
      />
      {problems.map(
        ({ kind, message }) => kind !== 'held' && <Alert isWarning={WARNING_KINDS.includes(kind)}>{message}</Alert>,
      )}
      <Figures
        items={[
          ['Last queryable', formatAgo(table.lastQueryableAt)],
          [
            `SLA of ${formatSeconds(sla.withinSeconds)}`,
            formatAttainment(sla),
            <>
              {sla.met} met,{' '}
              {sla.lastMiss ? (
                <a href={getHourPath(table, sla.lastMiss.hour)}>{sla.missed} missed</a>
              ) : (
                `${sla.missed} missed`
              )}
            </>,
          ],
          ['SLA clock', <SlaClock {...table} />],
          ['Stored', formatBytes(sum(chunks.map(({ bytes }) => bytes))), formatCount(segments, 'segment')],
        ]}
      />
      <HoldsCard {...table} linkedCode={holdCode} />
      <div class="pair">
        <Chunks datasource={datasource} cluster={cluster} chunks={chunks} />
        <LatencyChart {...table} />
      </div>
      {table.backfill && (
        <Card title="Backfill">
          <p class="line">
            <progress
              max={table.backfill.hoursDone + table.backfill.hoursLeft}
              value={table.backfill.hoursDone}
              aria-label="Hours loaded"
            />
            {table.backfill.hoursDone} of {formatCount(table.backfill.hoursDone + table.backfill.hoursLeft, 'hour')} are
            loaded. The SLA does not apply to them.
          </p>
        </Card>
      )}
      <RunList runs={[...table.runs, ...recentRuns.filter((run) => run.endedAt).slice(0, LISTED)]} />
      <Card title="Requests">
        <Rows
          columns={['Operation', 'State', 'Hours', 'Requested by', 'When']}
          empty="No request yet."
          rows={recentRequests
            .slice(0, LISTED)
            .map(({ operation, state: outcome, from, to, by, createdAt }) => [
              operation,
              <Badge state={outcome} />,
              from && formatHours([`${from}/${to}`]),
              by,
              formatAgo(createdAt),
            ])}
        />
      </Card>
      {notices.length > 0 && (
        <Card title="Notes">
          <Rows
            columns={['When', 'Note']}
            empty=""
            rows={notices.map(({ at, message }) => [formatMinute(at), message])}
          />
        </Card>
      )}
    </>
  );
}
