import { setTimeout } from 'node:timers/promises';

export interface Clock {
  now(): number;
  /** Milliseconds that never run backwards, for leases. */
  elapsed(): number;
  /** Resolves early, without an error, when the signal aborts. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  sleep: (ms, signal) => setTimeout(ms, undefined, { signal }).catch(() => undefined),
};

/** Rejects if `promise` has not settled after `timeoutMs`. The call behind it is not cancelled. */
export async function withTimeout<T>(promise: Promise<T>, timeoutMs: number): Promise<T> {
  const settled = new AbortController();
  const timeout = setTimeout(timeoutMs, undefined, { signal: settled.signal }).then(() => {
    throw new Error(`There was no response within ${timeoutMs} ms.`);
  });
  return Promise.race([promise, timeout]).finally(() => settled.abort());
}
