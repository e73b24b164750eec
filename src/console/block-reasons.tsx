import type { ComponentChildren, JSX } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import type { BlockReasonView } from '../status/views.ts';
import { formatAgo, formatHours } from './format.ts';
import { Badge } from './parts.tsx';

interface Props {
  reasons: BlockReasonView[];
  /** Buttons beside each hold. */
  renderActions?: (hold: BlockReasonView) => ComponentChildren;
}

export function BlockReasons({ reasons, renderActions }: Props): JSX.Element {
  return (
    <>
      {reasons.map((reason) => (
        <div class="item">
          {reason.code && (
            <p class="line">
              <Badge state="held" /> <code>{reason.code}</code>
              <span class="muted grow">{formatHours(reason.intervals)}</span>
              {renderActions?.(reason)}
            </p>
          )}
          <p>
            {reason.message} {reason.since && `The files landed ${formatAgo(reason.since)}.`}{' '}
            {!reason.code && <span class="muted">{formatHours(reason.intervals)}</span>}
          </p>
          {reason.fix && (
            <p class="fix">
              <strong>Fix</strong> {reason.fix}
            </p>
          )}
        </div>
      ))}
    </>
  );
}

/** The reasons of one kind. All but the first are collapsed, so that they bury no other kind. */
export function ReasonGroup({
  reasons,
  count,
  isLinked,
  renderActions,
}: Props & { count: number; isLinked: boolean }): JSX.Element {
  const group = useRef<HTMLDivElement>(null);
  useEffect(() => void (isLinked && group.current?.scrollIntoView({ block: 'nearest' })), [isLinked]);
  const [first, ...others] = reasons;
  return (
    <div class={isLinked ? 'stack linked' : 'stack'} ref={group}>
      <BlockReasons reasons={reasons.slice(0, 1)} renderActions={renderActions} />
      {others.length > 0 && (
        <details>
          <summary>
            {count - 1} more {first?.code ? `held as ${first.code}` : 'waiting'}
            {count > reasons.length && `, of which ${others.length} are listed`}
          </summary>
          <div class="stack">
            <BlockReasons reasons={others} renderActions={renderActions} />
          </div>
        </details>
      )}
    </div>
  );
}
