import { createContext, type ComponentChildren, type JSX } from 'preact';
import { useContext, useLayoutEffect, useRef } from 'preact/hooks';
import { formatAge } from '../model/time.ts';
import { useStaleAge, type Loaded } from './api.ts';

/** Each tone has a sign of its own, so that nothing rests on colour. */
const TONES: [tone: string, sign: string, states: string][] = [
  ['good', '✓', 'queryable done met success complete loaded'],
  ['busy', '◐', 'working running loading pending queued dropping restoring incomplete outdated'],
  ['warn', '!', 'held paused at-risk'],
  ['unsure', '?', 'unknown'],
  ['bad', '✕', 'failing failed missed refused overdue'],
];

export function Badge({ state }: { state: string }): JSX.Element {
  const [tone, sign] = TONES.find(([, , states]) => states.split(' ').includes(state)) ?? ['quiet', '○'];
  return (
    <span class={`badge ${tone}`}>
      <span aria-hidden="true">{sign}</span> {state.replace('-', ' ')}
    </span>
  );
}

export const IsStale = createContext(false);

/** For a state that holds only as long as it is checked. */
export function LiveBadge({ state }: { state: string }): JSX.Element {
  return <Badge state={useContext(IsStale) ? 'unknown' : state} />;
}

interface Children {
  children?: ComponentChildren;
}

/** It takes the focus when a page opens, so that a keyboard starts there. */
export function Heading({ title, children }: Children & { title: string }): JSX.Element {
  const heading = useRef<HTMLHeadingElement>(null);
  // A deferred effect could take the focus from a field in which typing has begun.
  useLayoutEffect(() => {
    document.title = `${title} · Sluice`;
    heading.current?.focus();
  }, [title]);
  return (
    <div class="heading">
      <h1 ref={heading} tabIndex={-1}>
        {title}
      </h1>
      {children}
    </div>
  );
}

export function Card({ title, aside, children }: Children & { title: string; aside?: ComponentChildren }): JSX.Element {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function Figures({
  items,
}: {
  items: [label: string, value: ComponentChildren, note?: ComponentChildren][];
}): JSX.Element {
  return (
    <dl class="figures">
      {items.map(([label, value, note]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>
            {value} {note && <small>{note}</small>}
          </dd>
        </div>
      ))}
    </dl>
  );
}

export function Rows({
  columns,
  rows,
  empty,
}: {
  columns: string[];
  rows: ComponentChildren[][];
  empty: string;
}): JSX.Element {
  if (rows.length === 0) return <p class="muted">{empty}</p>;
  return (
    <div class="scroll">
      <table class="rows">
        <thead>
          <tr>
            {columns.map((column) => (
              <th scope="col">{column}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((cells) => (
            <tr>
              {cells.map((cell, index) => (
                <td data-label={columns[index]}>{cell}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export function Alert({ children, isWarning }: Children & { isWarning?: boolean }): JSX.Element {
  return (
    <p class={isWarning ? 'alert warn' : 'alert'} role="alert">
      {children}
    </p>
  );
}

export function Code({ label, text }: { label: string; text: string }): JSX.Element {
  return (
    <details>
      <summary>{label}</summary>
      <pre tabIndex={0}>{text}</pre>
    </details>
  );
}

/** Shows what was last loaded, and says so when that is no longer current. */
export function Pending<T>({ of, children }: { of: Loaded<T>; children: (data: T) => ComponentChildren }): JSX.Element {
  const staleAgeMs = useStaleAge(of);
  if (!of.data) return of.error ? <Alert>{of.error.message}</Alert> : <p class="muted">Loading…</p>;
  const isStale = staleAgeMs !== undefined;
  return (
    <IsStale.Provider value={isStale}>
      {isStale && (
        <p class="alert stale-notice" role="alert">
          This page is stale: it was last updated {formatAge(staleAgeMs)} ago.{' '}
          {of.error?.message ?? 'Sluice does not answer.'}
        </p>
      )}
      <div class={isStale ? 'stack stale' : 'stack'}>{children(of.data)}</div>
    </IsStale.Provider>
  );
}
