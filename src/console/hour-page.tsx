import type { JSX } from 'preact';
import { PHASES } from '../model/delivery.ts';
import { getBucket, HOUR, SECOND } from '../model/time.ts';
import { formatBytes, formatCount, formatTableName, getMax, sum } from '../model/util.ts';
import { getHourPath, getTablePath } from '../status/console-paths.ts';
import type { TimelineView } from '../status/timeline.ts';
import type { DeliveryView } from '../status/views.ts';
import { ActionButton } from './actions.tsx';
import { getServerTime, useApi } from './api.ts';
import { formatMinute, formatSecond, formatSeconds, PHASE_LABELS } from './format.ts';
import { Alert, Badge, Card, Heading, LiveBadge, Pending, Rows } from './parts.tsx';
import { HoldsCard, RunList } from './table-parts.tsx';

/** `hour` has the form 2026-12-01T10. */
export function HourPage({ name, hour, cluster }: { name: string; hour: string; cluster?: string }): JSX.Element {
  const query = new URLSearchParams({ hour: `${hour}:00Z`, ...(cluster && { cluster }) });
  return <Pending of={useApi<TimelineView>(`timeline/${name}?${query}`)}>{(view) => <Hour {...view} />}</Pending>;
}

function Hour(view: TimelineView): JSX.Element {
  const { datasource, cluster, files, fileCount } = view;
  const range = getBucket(Date.parse(view.hour), 'hour');
  return (
    <>
      <nav aria-label="Breadcrumb" class="line">
        <a class="grow" href={getTablePath(view)}>
          ← {formatTableName(view)}
        </a>
        <a href={getHourPath(view, range.start - HOUR)}>Previous hour</a>
        <a href={getHourPath(view, range.end)}>Next hour</a>
      </nav>
      <Heading title={`${datasource} at ${formatMinute(view.hour)}`}>
        <LiveBadge state={view.state} />
        <span class="grow" />
        {(['trigger', 'verify', 'rebuild'] as const).map((operation) => (
          <ActionButton {...{ operation, datasource, cluster, range }} />
        ))}
      </Heading>
      {view.unknownReason && <Alert isWarning>{view.unknownReason}</Alert>}
      <HoldsCard {...view} />
      <Timeline {...view} />
      <RunList runs={view.runs} />
      <Card title="Files">
        <Rows
          columns={['Key', 'State', 'Size', 'Last modified']}
          empty="This hour has no files."
          rows={files.map(({ key, state, bytes, modifiedAt }) => [
            <code>{key}</code>,
            <Badge state={state} />,
            formatBytes(bytes),
            formatSecond(modifiedAt),
          ])}
        />
        {fileCount > files.length && <p class="muted">{fileCount - files.length} more are not listed.</p>}
      </Card>
    </>
  );
}

type Entry = Pick<DeliveryView, 'landedAt' | 'phases' | 'currentPhase' | 'sla'> & { title: string };

/** Files that are not ready have no delivery yet. */
function listEntries({ deliveries, holds, waits }: TimelineView): Entry[] {
  const unready = [...holds, ...waits].flatMap(({ since }): Entry[] => {
    const phases = { discover: Math.max(0, getServerTime() - Date.parse(since ?? '')) / SECOND };
    return since ? [{ title: 'Files that are not ready', landedAt: since, phases, currentPhase: 'discover' }] : [];
  });
  const describeDelivery = ({ files, bytes, lane }: DeliveryView): string =>
    files > 0 ? `${formatCount(files, 'file')} (${formatBytes(bytes)}, ${lane})` : 'A rebuild';
  return [...deliveries.map((delivery) => ({ ...delivery, title: describeDelivery(delivery) })), ...unready];
}

function Timeline(view: TimelineView): JSX.Element {
  const entries = listEntries(view);
  const getSeconds = ({ phases = {} }: Entry): number => sum(Object.values(phases));
  const longestSeconds = getMax([1, ...entries.map(getSeconds)]);
  return (
    <Card
      title="Deliveries"
      aside={<span class="muted">From landing to queryable; the SLA is {formatSeconds(view.slaWithinSeconds)}</span>}
    >
      {entries.length === 0 && (
        <p class="muted">The ledger has no delivery for this hour. It keeps them for keepHistory.</p>
      )}
      {entries.map((entry) => (
        <div class="item">
          <p class="line">
            <strong>{formatSecond(entry.landedAt)}</strong> {entry.title}
            <span class="grow" />
            {formatSeconds(getSeconds(entry))}
            {entry.currentPhase && ` so far, ${PHASE_LABELS[entry.currentPhase]}`}
            {entry.sla && <Badge state={entry.sla} />}
          </p>
          <svg class="timeline" viewBox={`0 0 ${longestSeconds} 1`} preserveAspectRatio="none" aria-hidden="true">
            {PHASES.map((phase, index) => (
              <rect
                class={phase}
                height={1}
                width={entry.phases?.[phase] ?? 0}
                x={sum(PHASES.slice(0, index).map((earlier) => entry.phases?.[earlier] ?? 0))}
              />
            ))}
          </svg>
          <ul class="legend phases">
            {PHASES.filter((phase) => entry.phases?.[phase]).map((phase) => (
              <li class={phase}>
                {formatSeconds(entry.phases?.[phase] ?? 0)} {PHASE_LABELS[phase]}
              </li>
            ))}
          </ul>
        </div>
      ))}
    </Card>
  );
}
