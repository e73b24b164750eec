import { Agent as HttpAgent } from 'node:http';
import { Agent as HttpsAgent } from 'node:https';
import { rootCertificates } from 'node:tls';
import axios, { type AxiosInstance } from 'axios';
import pRetry from 'p-retry';
import { getErrorMessage, UnavailableError } from '../model/errors.ts';
import { keepLargeInteger, truncate } from '../model/util.ts';
import type { Config } from '../spec/config-schema.ts';

export type Service = 'broker' | 'overlord' | 'coordinator';

export interface Call {
  service: Service;
  path: string;
  /** By default GET, or POST with a body. */
  method?: 'DELETE';
  body?: unknown;
  /** Error statuses that the caller wants to see. */
  expect?: number[];
  /** For a call that must not be repeated blindly. */
  once?: boolean;
  /** Leaves the answer as text, of at most so many bytes. */
  maxTextBytes?: number;
  timeout?: number;
  /** Integers beyond 2^53 are parsed as decimal text. */
  exactIntegers?: boolean;
}

export interface Reply {
  status: number;
  body: unknown;
}

const MAX_REDIRECTS = 4;

/** Authentication, TLS, deadlines, leader redirects and quick retries. */
export class DruidHttp {
  private readonly axios: AxiosInstance;
  private readonly agents: [HttpAgent, HttpsAgent];
  private readonly config: Config['druid'];

  /** The Date header of the last response, and when that arrived on the monotonic clock. */
  private lastDate?: { time: number; receivedAt: number };

  constructor(config: Config['druid']) {
    this.config = config;
    const { username, password, token } = config.auth ?? {};
    const ca = config.ca ? [...rootCertificates, config.ca] : undefined;
    this.agents = [new HttpAgent({ keepAlive: true }), new HttpsAgent({ keepAlive: true, ca })];
    this.axios = axios.create({
      httpAgent: this.agents[0],
      httpsAgent: this.agents[1],
      auth: username ? { username, password: password ?? '' } : undefined,
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      // Followed below, because the library would drop the credentials on the way to the leader.
      maxRedirects: 0,
      validateStatus: () => true,
    });
  }

  send(call: Call): Promise<Reply> {
    return pRetry(() => this.sendOnce(call), {
      retries: call.once ? 0 : 2,
      minTimeout: 100,
      shouldRetry: ({ error }) => error instanceof UnavailableError && !error.refused && !(error instanceof Timeout),
    });
  }

  getServerTime(): number | undefined {
    return this.lastDate && this.lastDate.time + Math.floor(performance.now() - this.lastDate.receivedAt);
  }

  hasOwnAddress(service: Service): boolean {
    return this.config[service] !== undefined;
  }

  close(): void {
    for (const agent of this.agents) agent.destroy();
  }

  private async sendOnce({ service, path, body, expect = [], ...call }: Call): Promise<Reply> {
    let url = new URL((this.config[service] ?? this.config.url) + path);
    const method = call.method ?? (body === undefined ? 'GET' : 'POST');
    const { timeout = this.config.timeout, maxTextBytes } = call;
    const parsing = call.exactIntegers && { parseReviver: keepLargeInteger };
    const asText = maxTextBytes && { responseType: 'text' as const, maxContentLength: maxTextBytes };
    const signal = AbortSignal.timeout(timeout);
    const describe = (problem: string): string => `Druid ${problem} (${method} ${url.origin}${url.pathname})`;

    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      // Only the message leaves here: the library's error object holds the credentials.
      const response = await this.axios
        .request({ url: url.href, method, data: body, signal, ...parsing, ...asText })
        .catch((error: unknown) => {
          if (signal.aborted) throw new Timeout('druid', describe(`did not answer in ${timeout} ms`));
          throw new UnavailableError('druid', describe(`cannot be reached: ${getErrorMessage(error)}`));
        });
      // Druid 27's Router adds a Date header of its own to the one that it passes on.
      const time = Date.parse(/^.*?GMT/.exec(String(response.headers.date))?.[0] ?? '');
      if (time > 0) this.lastDate = { time, receivedAt: performance.now() };
      const reply: Reply = { status: response.status, body: response.data };
      const location: unknown = response.headers.location;
      if ((reply.status === 307 || reply.status === 308) && typeof location === 'string') {
        const next = new URL(location, url);
        if (url.protocol === 'https:' && next.protocol !== 'https:') {
          throw new UnavailableError('druid', describe('redirected from TLS to plain HTTP'), true);
        }
        url = next;
      } else if (reply.status < 300 || expect.includes(reply.status)) {
        return reply;
      } else {
        const refused = reply.status === 401 || reply.status === 403;
        const hint = HINTS[reply.status] ?? '';
        throw new UnavailableError(
          'druid',
          describe(`answered ${reply.status}: ${getErrorText(reply.body)}${hint}`),
          refused,
        );
      }
    }
    throw new UnavailableError('druid', describe('redirects in a circle'));
  }
}

class Timeout extends UnavailableError {}

const HINTS: Record<number, string> = {
  401: ' Check druid.auth.',
  404: " Check druid.url, and that the Router's management proxy is on.",
};

/** Druid's own words, from any of its error formats. */
export function getErrorText(body: unknown): string {
  if (typeof body === 'object' && body !== null) {
    const { errorMessage, error } = body as Record<string, unknown>;
    if (errorMessage || error) return getErrorText(errorMessage || error);
  }
  const text = typeof body === 'string' ? body : (JSON.stringify(body) ?? '');
  return truncate(/<title>(.*?)<\/title>/s.exec(text)?.[1] ?? text, 1000);
}
