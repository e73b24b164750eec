// What an operation would do, shown before it is sent.
import type { JSX } from 'preact';
import { formatBytes, formatCount } from '../model/util.ts';
import type { PlanView } from '../status/dry-run.ts';
import { describeRebuild, describeUnconfirmedEdit, listRebuildLosses } from '../status/plan-text.ts';
import type { BlockReasonView } from '../status/views.ts';
import { BlockReasons } from './block-reasons.tsx';
import { Alert, Code } from './parts.tsx';

export function RebuildPreview({ plan: { rebuild, runs, holds, waits } }: { plan: PlanView }): JSX.Element {
  return (
    <>
      {rebuild && <p>{describeRebuild(rebuild)}</p>}
      {(rebuild ? listRebuildLosses(rebuild) : []).map(({ message, files }) => (
        <div class="alert" role="alert">
          {message}
          {files.length > 0 && <pre tabIndex={0}>{files.join('\n')}</pre>}
        </div>
      ))}
      <h3>{runs.length > 0 ? `It starts with ${formatCount(runs.length, 'run')}` : 'No run can start yet'}</h3>
      {runs.map(({ kind, reason, files, bytes, sql, task }) => (
        <div class="item">
          <p>
            <strong>{kind}</strong> of {formatCount(files.length, 'file')} ({formatBytes(bytes)}): {reason}
          </p>
          {(sql ?? task) && (
            <Code label={sql ? 'SQL' : 'Native task'} text={sql ?? JSON.stringify(task, undefined, 2)} />
          )}
        </div>
      ))}
      <BlockReasons reasons={[...holds, ...waits]} />
    </>
  );
}

export function listConfirmedHolds({ holds }: PlanView, planHash: string | undefined): BlockReasonView[] {
  return holds.filter((hold) => hold.planHash === planHash);
}

/** All that a confirmation of `planHash` accepts. */
export function ConfirmPreview({ plan, planHash }: { plan: PlanView; planHash?: string }): JSX.Element {
  const holds = listConfirmedHolds(plan, planHash);
  if (holds.length === 0)
    return <Alert>Plan {planHash} is no longer pending. Close this to see the current holds.</Alert>;
  return (
    <>
      <h3>
        Plan <code>{planHash}</code>
      </h3>
      <BlockReasons reasons={holds.map((hold) => ({ ...hold, fix: undefined }))} />
      {plan.unconfirmed?.planHash === planHash && plan.unconfirmed && (
        <Alert>{describeUnconfirmedEdit(plan.unconfirmed)}</Alert>
      )}
      {plan.warning && <Alert isWarning>{plan.warning}</Alert>}
    </>
  );
}
