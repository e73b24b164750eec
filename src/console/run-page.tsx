import type { JSX } from 'preact';
import { formatDuration } from '../model/time.ts';
import { formatBytes, formatCount, formatTableName } from '../model/util.ts';
import { getTablePath } from '../status/console-paths.ts';
import type { RunDetail } from '../status/run-views.ts';
import { ActionButton } from './actions.tsx';
import { getServerTime, useApi } from './api.ts';
import { BlockReasons } from './block-reasons.tsx';
import { formatAgo, formatHours } from './format.ts';
import { Alert, Badge, Card, Code, Figures, Heading, LiveBadge, Pending, Rows } from './parts.tsx';

const MAX_FILES = 200;
const MAX_HOLDS = 10;

export function RunPage({ id }: { id: string }): JSX.Element {
  return <Pending of={useApi<RunDetail>(`runs/${id}`, 1000)}>{(run) => <Run {...run} />}</Pending>;
}

function Run(run: RunDetail): JSX.Element {
  const { id, datasource, state, objects, createdAt, endedAt } = run;
  const took = (endedAt ? Date.parse(endedAt) : getServerTime()) - Date.parse(createdAt);
  return (
    <>
      <nav aria-label="Breadcrumb">
        <a href={getTablePath(run)}>← {formatTableName(run)}</a>
      </nav>
      <Heading title={`${run.kind} ${id}`}>
        {endedAt ? <Badge state={state} /> : <LiveBadge state={state} />}
        <span class="grow" />
        {['queued', 'running', 'querying', 'unknown'].includes(state) && (
          <ActionButton operation="cancel" datasource={datasource} cluster={run.cluster} run={id} />
        )}
      </Heading>
      <p>{run.reason}</p>
      {run.note &&
        (state === 'failed' || state === 'unknown' ? (
          <Alert isWarning={state === 'unknown'}>{run.note}</Alert>
        ) : (
          <p class="muted">{run.note}</p>
        ))}
      {run.holds.length > 0 && (
        <Card title="Cause" aside={<a href={getTablePath(run, run.holds[0]?.code)}>Open the hold</a>}>
          <BlockReasons reasons={run.holds.slice(0, MAX_HOLDS)} />
        </Card>
      )}
      <Figures
        items={[
          ['Started', formatAgo(createdAt), `${run.lane} lane`],
          [endedAt ? 'Took' : 'So far', formatDuration(Math.max(0, took))],
          ['Reads', formatBytes(run.bytes), objects.length > 0 ? formatCount(objects.length, 'file') : undefined],
          ['Writes', <small>{formatHours(run.claims) || 'nothing in the table'}</small>],
        ]}
      />
      {run.attempts
        .map((attempt, index) => (
          <Attempt
            key={attempt.taskId}
            {...{ attempt, index, task: run.tasks[index], openState: state === 'unknown' ? state : 'running' }}
          />
        ))
        .reverse()}
      <Card title="Files">
        <Rows
          columns={['Key', 'Size']}
          empty="It reads no files."
          rows={objects.slice(0, MAX_FILES).map(({ key, bytes }) => [<code>{key}</code>, formatBytes(bytes)])}
        />
        {objects.length > MAX_FILES && <p class="muted">{objects.length - MAX_FILES} more are named in its tasks.</p>}
      </Card>
    </>
  );
}

interface AttemptProps {
  attempt: RunDetail['attempts'][number];
  task?: RunDetail['tasks'][number];
  index: number;
  /** What to show for a task that has not been seen to end. */
  openState: string;
}

function Attempt({ attempt, task, index, openState }: AttemptProps): JSX.Element {
  const { engine, slots, outcome, stage = 0, stages = 0, phase, rowsRead, rowsWritten, workers } = attempt;
  const rows = (n: number | null): string => n?.toLocaleString('en-US') ?? 'unknown';
  const getStageState = (nth: number): string =>
    nth < stage || outcome === 'success' ? 'done' : nth > stage ? 'not started' : (outcome ?? openState);
  return (
    <Card
      title={`Attempt ${index + 1}`}
      aside={
        <a href={task?.url} target="_blank" rel="noreferrer">
          Open the task in Druid ↗
        </a>
      }
    >
      <p class="line">
        <Badge state={outcome ?? openState} />
        {engine} on {formatCount(slots, 'slot')}
        {!outcome && phase && `, ${phase.toLowerCase().replaceAll('_', ' ')}`}. Rows read: {rows(rowsRead)}. Rows
        written: {rows(rowsWritten)}.
      </p>
      {attempt.error && <Alert>{attempt.error}</Alert>}
      {attempt.druidError && <Code label="Druid's message" text={attempt.druidError} />}
      {stages > 0 && (stage > 0 || outcome !== 'failed') && (
        <ol class="stages" aria-label="Stages">
          {Array.from({ length: stages }, (_, nth) => (
            <li>
              Stage {nth + 1} <Badge state={getStageState(nth + 1)} />
            </li>
          ))}
        </ol>
      )}
      {workers.length > 0 && (
        <Rows
          columns={['Worker', 'State']}
          empty=""
          rows={workers.map(({ id, state }) => [
            <code>{id}</code>,
            <Badge state={state === 'RUNNING' ? (outcome ? 'ended' : openState) : state.toLowerCase()} />,
          ])}
        />
      )}
      {task?.sql && <Code label="SQL" text={task.sql} />}
      {task?.spec && <Code label="Native task" text={JSON.stringify(task.spec, undefined, 2)} />}
    </Card>
  );
}
