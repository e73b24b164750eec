import { render, type JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Caller } from '../status/views.ts';
import { ActionDialog, Actions, type Action } from './actions.tsx';
import { hasToken, setToken, useApi } from './api.ts';
import { HourPage } from './hour-page.tsx';
import { Overview } from './overview.tsx';
import { Alert, Heading, Pending } from './parts.tsx';
import { RunPage } from './run-page.tsx';
import { TablePage } from './table-page.tsx';

const THEME = 'sluice.theme';
const CALLER_REFRESH_MS = 15_000;

/** The paths are those of status/console-paths.ts. */
function Page(): JSX.Element {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const updateHash = (): void => setHash(location.hash);
    addEventListener('hashchange', updateHash);
    return () => removeEventListener('hashchange', updateHash);
  }, []);
  const [path = '', query] = hash.split('?');
  const [, page, name = '', ...rest] = path.split('/');
  const holdCode = new URLSearchParams(query).get('hold') ?? undefined;
  if (page === 'tables') return <TablePage key={path} name={name} cluster={rest[0]} holdCode={holdCode} />;
  if (page === 'hours') return <HourPage name={name} hour={rest[0] ?? ''} cluster={rest[1]} />;
  return page === 'runs' ? <RunPage id={name} /> : <Overview />;
}

function ThemeChoice(): JSX.Element {
  const [theme, setTheme] = useState(localStorage.getItem(THEME) ?? 'system');
  useEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(THEME, theme);
  }, [theme]);
  return (
    <select aria-label="Theme" value={theme} onChange={(event) => setTheme(event.currentTarget.value)}>
      <option value="system">System theme</option>
      <option value="light">Light</option>
      <option value="dark">Dark</option>
    </select>
  );
}

function SignIn(): JSX.Element {
  const [token, setGiven] = useState('');
  const submit = (event: Event): void => {
    event.preventDefault();
    setToken(token.trim());
  };
  return (
    <form class="card sign-in" onSubmit={submit}>
      <Heading title="Sign in" />
      <label>
        Token
        <input type="password" required value={token} onInput={(event) => setGiven(event.currentTarget.value)} />
      </label>
      {hasToken() && <Alert>That is not one of http.tokens.</Alert>}
      <button class="primary">Sign in</button>
    </form>
  );
}

function App(): JSX.Element {
  const me = useApi<Caller>('me', CALLER_REFRESH_MS);
  const [action, setAction] = useState<Action>();
  useEffect(() => addEventListener('hashchange', () => setAction(undefined)), []);
  return (
    <>
      <header class="top">
        <a class="brand" href="#/">
          Sluice
        </a>
        <span class="muted">Times are UTC</span>
        <ThemeChoice />
        {me.data && hasToken() && (
          <span>
            {me.data.name} ({me.data.role})
          </span>
        )}
        {hasToken() && me.error?.status !== 401 && <button onClick={() => setToken(undefined)}>Sign out</button>}
      </header>
      <main>
        {me.error?.status === 401 ? (
          <SignIn />
        ) : (
          <Pending of={me.data ? { data: me.data } : me}>
            {({ role }) => (
              <Actions.Provider value={role === 'operator' ? setAction : undefined}>
                <Page />
                {action && <ActionDialog action={action} onClose={() => setAction(undefined)} />}
              </Actions.Provider>
            )}
          </Pending>
        )}
      </main>
    </>
  );
}

render(<App />, document.body);
