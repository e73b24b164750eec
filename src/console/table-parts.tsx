// What several pages show of a table.
import type { JSX } from 'preact';
import { groupBy } from '../model/util.ts';
import { describeService, type ProblemKind } from '../status/attention.ts';
import type { RunView } from '../status/run-views.ts';
import type { Status, TableStatus } from '../status/status-views.ts';
import { ActionButton } from './actions.tsx';
import { getServerTime } from './api.ts';
import { ReasonGroup } from './block-reasons.tsx';
import { formatAgo, formatSeconds } from './format.ts';
import { Alert, Badge, Card, LiveBadge, Rows } from './parts.tsx';
import { listRemedies } from './remedies.ts';

/** What concerns all tables of a cluster. */
export function ControllerAlerts({ leader, services, ledgerErrors }: Status): JSX.Element {
  const outages = services.filter(({ state }) => state === 'unreachable');
  const isLedgerFailing = outages.some(({ service }) => service === 'ledger');
  return (
    <>
      {outages.map((view) => (
        <Alert>{describeService(view, getServerTime())}</Alert>
      ))}
      {!leader && !isLedgerFailing && (
        <Alert>No controller leads, so nothing is being loaded. {ledgerErrors.join(' ')}</Alert>
      )}
    </>
  );
}

/** How much of the SLA the oldest pending files have used. */
export function SlaClock({ sla, problems }: TableStatus): JSX.Element {
  const { oldestPendingSeconds: age, withinSeconds: within } = sla;
  const hasProblem = (expected: ProblemKind): boolean => problems.some(({ kind }) => kind === expected);
  if (age === 0) return <span class="muted">{hasProblem('unknown') ? 'unknown' : 'nothing pending'}</span>;
  return (
    <span class="line">
      <progress max={within} value={age} aria-label="Time used" /> {formatSeconds(Math.round(age))} of{' '}
      {formatSeconds(within)}
      {hasProblem('sla_missed') && <Badge state="missed" />}
      {hasProblem('sla_at_risk') && <Badge state="at-risk" />}
    </span>
  );
}

export function RunList({ runs }: { runs: RunView[] }): JSX.Element {
  return (
    <Card title="Runs">
      <Rows
        columns={['Run', 'State', 'Reason', 'Engine', 'Started']}
        empty="No run yet."
        rows={runs.map((run) => [
          <a href={`#/runs/${run.id}`}>{run.kind}</a>,
          run.endedAt ? <Badge state={run.state} /> : <LiveBadge state={run.state} />,
          <span class="prose">{run.reason}</span>,
          run.attempts.at(-1)?.engine,
          formatAgo(run.createdAt),
        ])}
      />
    </Card>
  );
}

interface HoldsProps extends Pick<TableStatus, 'datasource' | 'cluster' | 'holds' | 'waits'> {
  holdCounts?: TableStatus['holdCounts'];
  /** The hold code in the page's address. */
  linkedCode?: string;
}

/** Each hold has a button for each command that its fix names. A repaired file clears most others by itself. */
export function HoldsCard({ datasource, cluster, holds, waits, holdCounts = {}, linkedCode }: HoldsProps): JSX.Element {
  const groups = groupBy([...holds, ...waits], ({ code }) => code);
  return (
    <>
      {linkedCode && !holds.some(({ code }) => code === linkedCode) && (
        <p class="fix">The table has no hold with the code {linkedCode} now.</p>
      )}
      {groups.length > 0 && (
        <Card title="Holds and waits">
          {groups.map((reasons) => (
            <ReasonGroup
              key={reasons[0].code ?? ''}
              reasons={reasons}
              count={(reasons[0].code && holdCounts[reasons[0].code]) ?? reasons.length}
              isLinked={linkedCode !== undefined && reasons[0].code === linkedCode}
              renderActions={(hold) =>
                listRemedies(hold).map((remedy) => <ActionButton {...{ ...remedy, datasource, cluster }} />)
              }
            />
          ))}
        </Card>
      )}
    </>
  );
}
