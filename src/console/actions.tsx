import { createContext, type ComponentChildren, type JSX } from 'preact';
import { useContext, useEffect, useMemo, useRef, useState } from 'preact/hooks';
import { hasAnswer, OPERATIONS, type Operation } from '../model/request.ts';
import { getBucket } from '../model/time.ts';
import { formatCount, formatTableName } from '../model/util.ts';
import type { PlanView } from '../status/dry-run.ts';
import type { RequestView } from '../status/views.ts';
import { callApi, createIdempotencyKey, getServerTime, refreshAll, useApi } from './api.ts';
import { BlockReasons } from './block-reasons.tsx';
import { formatMinute } from './format.ts';
import { Alert, Badge, Pending } from './parts.tsx';
import { ConfirmPreview, listConfirmedHolds, RebuildPreview } from './previews.tsx';
import type { Remedy } from './remedies.ts';

export interface Action extends Remedy {
  datasource: string;
  cluster?: string;
  run?: string;
}

/** Opens the dialog. Undefined for a read-only caller. */
export const Actions = createContext<((action: Action) => void) | undefined>(undefined);

function formatOperation(operation: Operation): string {
  return operation.replace(/^./, (letter) => letter.toUpperCase());
}

export function ActionButton(action: Action & { children?: ComponentChildren }): JSX.Element | null {
  const open = useContext(Actions);
  return open ? (
    <button onClick={() => open(action)}>{action.children ?? formatOperation(action.operation)}</button>
  ) : null;
}

interface DialogState {
  isBusy?: boolean;
  plan?: PlanView;
  request?: RequestView;
  error?: string;
}

export function ActionDialog({ action, onClose }: { action: Action; onClose: () => void }): JSX.Element {
  const { operation, datasource, run } = action;
  // Files are ready for all of a table's clusters at once.
  const cluster = operation === 'trigger' ? undefined : action.cluster;
  const range =
    action.range ?? (['trigger', 'rebuild'].includes(operation) ? getBucket(getServerTime(), 'hour') : undefined);
  const dialog = useRef<HTMLDialogElement>(null);
  const [hours, setHours] = useState(range && { from: formatMinute(range.start), to: formatMinute(range.end) });
  const [force, setForce] = useState(false);
  const [state, setState] = useState<DialogState>({});
  const { isBusy, plan, request } = state;
  const planHash = action.planHash ?? plan?.rebuild?.planHash;
  const body = { datasource, cluster, run, planHash, ...hours, force: force || undefined };
  // The same request gets the same key, so neither a second click nor a retry after a lost response repeats it.
  const idempotencyKey = useMemo(createIdempotencyKey, [JSON.stringify(body)]);
  const needsPreview = (operation === 'rebuild' || operation === 'confirm') && !plan;

  const sendRequest = async (): Promise<DialogState> => {
    const query = new URLSearchParams({ ...hours, ...(cluster && { cluster }), ...(force && { force: 'true' }) });
    if (needsPreview) return { plan: await callApi(`plan/${datasource}?${query}`) };
    const path = operation === 'trigger' ? 'triggers' : operation;
    return { request: await callApi<RequestView>(path, { body, idempotencyKey }).finally(refreshAll) };
  };
  const submitForm = (event?: Event): void => {
    event?.preventDefault();
    if (isBusy || request) return;
    setState({ plan, isBusy: true });
    sendRequest().then(setState, (error: Error) => setState({ plan, error: error.message }));
  };
  useEffect(() => {
    dialog.current?.showModal();
    if (operation === 'confirm') submitForm();
  }, []);
  // A preview stands only for the values that it was made for.
  const renderField = (name: 'from' | 'to', label: string): JSX.Element => (
    <label>
      {label}
      <input
        required
        readOnly={isBusy}
        value={hours?.[name]}
        onInput={({ currentTarget: { value } }) => (setHours(hours && { ...hours, [name]: value }), setState({}))}
      />
    </label>
  );
  const isObsolete = operation === 'confirm' && plan && listConfirmedHolds(plan, planHash).length === 0;

  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby="action-title">
      {/* The second click of a double click must not press the button that has replaced the first one. */}
      <form
        onSubmit={submitForm}
        onClickCapture={(event) =>
          event.detail > 1 &&
          event.target instanceof HTMLButtonElement &&
          (event.preventDefault(), event.stopPropagation())
        }
      >
        <h2 id="action-title">
          {formatOperation(operation)} {run ? `run ${run}` : formatTableName({ datasource, cluster })}
        </h2>
        <p class="muted">{OPERATIONS[operation]}</p>
        {hours && !request && (
          <div class="fields">
            {renderField('from', 'From')}
            {renderField('to', 'To (excluded)')}
          </div>
        )}
        {operation === 'rebuild' && !request && (
          <label class="check">
            <input
              type="checkbox"
              checked={force}
              disabled={isBusy}
              onChange={() => (setForce(!force), setState({}))}
            />
            Discard the rows of files that are gone
          </label>
        )}
        <div aria-live="polite">
          {plan &&
            (operation === 'confirm' ? <ConfirmPreview {...{ plan, planHash }} /> : <RebuildPreview plan={plan} />)}
          {request && <Outcome id={request.id} cluster={cluster} />}
        </div>
        {state.error && <Alert>{state.error}</Alert>}
        <footer>
          <button type="button" onClick={() => dialog.current?.close()}>
            Close
          </button>
          {!request && !isObsolete && (
            <button class="primary" aria-busy={isBusy}>
              {needsPreview ? 'Preview the plan' : formatOperation(operation)}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}

function Outcome({ id, cluster }: { id: string; cluster?: string }): JSX.Element {
  const loaded = useApi<RequestView>(`requests/${id}${cluster ? `?cluster=${cluster}` : ''}`, 500);
  return (
    <Pending of={loaded}>
      {(request) => (
        <>
          <p>
            <Badge state={request.state} />{' '}
            {typeof request.rows === 'number' && `These hours hold ${formatCount(request.rows, 'row')}.`}
            {!hasAnswer(request) && 'It goes on if you close this.'}
          </p>
          <BlockReasons reasons={request.reasons.map((reason) => ({ ...reason, intervals: [] }))} />
        </>
      )}
    </Pending>
  );
}
