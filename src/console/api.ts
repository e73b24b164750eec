import { useCallback, useEffect, useState } from 'preact/hooks';

const TOKEN = 'sluice.token';
const REFRESH_MS = 2000;
/** After this long without a response, a page counts as stale. */
const STALE_AFTER_MS = 8000;
const MAX_CLOCK_SKEW_MS = 5000;
const CHANGED = 'sluice:changed';

export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** The token lives as long as the tab, and is never a cookie, which other sites' requests would carry. */
export function setToken(token: string | undefined): void {
  if (token === undefined) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
  refreshAll();
}

export function refreshAll(): void {
  dispatchEvent(new Event(CHANGED));
}

let clockSkewMs = 0;

/** Ages are measured by Sluice's clock, since the browser's may be wrong. */
export function getServerTime(): number {
  return Date.now() + clockSkewMs;
}

/** `randomUUID` is not available over plain HTTP. */
export function createIdempotencyKey(): string {
  return `console-${crypto.getRandomValues(new Uint32Array(4)).join('-')}`;
}

function buildHeaders(idempotencyKey?: string): Headers {
  const headers = new Headers({ 'Content-Type': 'application/json' });
  if (idempotencyKey) headers.set('Idempotency-Key', idempotencyKey);
  const token = sessionStorage.getItem(TOKEN);
  if (token === null) return headers;
  if (/\p{Cc}/u.test(token)) throw new ApiError(401, 'A token cannot contain a control character.');
  // A header holds bytes, not characters.
  const bytes = Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte));
  headers.set('Authorization', `Bearer ${bytes.join('')}`);
  return headers;
}

/** A GET, or with a body a POST. */
export async function callApi<T>(
  path: string,
  { body, idempotencyKey, signal }: { body?: object; idempotencyKey?: string; signal?: AbortSignal } = {},
): Promise<T> {
  const request = {
    method: body ? 'POST' : 'GET',
    body: JSON.stringify(body),
    headers: buildHeaders(idempotencyKey),
    signal,
  };
  const response = await fetch(`v1/${path}`, request).catch(() => undefined);
  if (!response) throw new ApiError(0, 'Sluice does not answer.');
  const skewMs = Date.parse(response.headers.get('Date') ?? '') - Date.now();
  clockSkewMs = Math.abs(skewMs) > MAX_CLOCK_SKEW_MS ? skewMs : 0;
  // Only an overlong token makes the headers too large.
  if (response.status === 431) throw new ApiError(401, 'The token is too long.');
  const answer: unknown = await response.json().catch(() => undefined);
  if (response.ok && answer !== undefined) return answer as T;
  const { error = `The server answered ${response.status} without JSON.` } = Object(answer) as { error?: string };
  throw new ApiError(response.status, error);
}

export interface Loaded<T> {
  /** The last good answer. It stays while later calls fail. */
  data?: T;
  /** When that arrived, by the browser's clock. */
  receivedAt?: number;
  error?: ApiError;
}

/** Keeps asking for a path while the page is in view. */
export function useApi<T>(path: string, everyMs = REFRESH_MS): Loaded<T> {
  const [state, setState] = useState<Loaded<T> & { path?: string }>({});
  const [round, setRound] = useState(0);
  const reload = useCallback(() => setRound((count) => count + 1), []);
  useEffect(() => {
    const cleanup = new AbortController();
    let timer: number | undefined;
    const storeResult = (next: Loaded<T>): void => {
      if (cleanup.signal.aborted) return;
      const isRefused = next.error?.status === 401;
      setState((old) => ({ ...(old.path === path && !isRefused && old), path, error: undefined, ...next }));
      if (!document.hidden && !isRefused) timer = window.setTimeout(reload, everyMs);
    };
    callApi<T>(path, { signal: AbortSignal.any([cleanup.signal, AbortSignal.timeout(2 * STALE_AFTER_MS)]) }).then(
      (data) => storeResult({ data, receivedAt: Date.now() }),
      (error: ApiError) => storeResult({ error }),
    );
    addEventListener(CHANGED, reload, { signal: cleanup.signal });
    document.addEventListener('visibilitychange', reload, { signal: cleanup.signal });
    return () => {
      cleanup.abort();
      clearTimeout(timer);
    };
  }, [path, round]);
  return state.path === path ? state : {};
}

/** The age of `data` if it is no longer current. A frozen server causes no error, so this needs a timer. */
export function useStaleAge({ receivedAt, error }: Loaded<unknown>): number | undefined {
  const getStaleAge = (): number | undefined => {
    const ageMs = Date.now() - (receivedAt ?? NaN);
    return ageMs > STALE_AFTER_MS || (error && ageMs >= 0) ? ageMs : undefined;
  };
  const [, setAge] = useState<number>();
  useEffect(() => {
    const timer = setInterval(() => setAge(getStaleAge()), 1000);
    return () => clearInterval(timer);
  }, [receivedAt, error]);
  return getStaleAge();
}
