import { createHash, timingSafeEqual } from 'node:crypto';
import type { FastifyRequest } from 'fastify';
import { ForbiddenError } from '../model/errors.ts';
import { isLoopback, type Config } from '../spec/config-schema.ts';
import type { Spec } from '../spec/spec.ts';
import type { Caller } from '../status/views.ts';
import { getBearerToken, UnauthorizedError } from './base.ts';

function hashToken(text: string): Buffer {
  return createHash('sha256').update(text).digest();
}

/** Who is asking, and what they may do. */
export class Access {
  private readonly known: { digest: Buffer; caller: Caller }[];

  constructor(tokens: Config['http']['tokens']) {
    // Node reads a header as Latin-1, and clients send either that or UTF-8.
    this.known = tokens.flatMap(({ token, ...caller }) =>
      [token, Buffer.from(token).toString('latin1')].map((text) => ({ digest: hashToken(text), caller })),
    );
  }

  /** The caller, or why there is none. */
  identify(request: FastifyRequest): Caller | Error {
    if (this.known.length === 0) return checkRequestOrigin(request) ?? { name: 'api', role: 'operator' };
    const given = hashToken(getBearerToken(request));
    // Every token is compared, so the time taken says nothing about any of them.
    const [match] = this.known.filter(({ digest }) => timingSafeEqual(digest, given));
    return match?.caller ?? new UnauthorizedError('Send one of http.tokens as a bearer token.');
  }

  getCaller(request: FastifyRequest): Caller {
    const caller = this.identify(request);
    if (caller instanceof Error) throw caller;
    return caller;
  }

  requireOperator(request: FastifyRequest): Caller {
    const caller = this.getCaller(request);
    if (caller.role !== 'operator') throw new ForbiddenError(`The token of ${caller.name} is read-only.`);
    return caller;
  }
}

export function maySee({ tables }: Caller, datasource: string): boolean {
  return tables?.includes(datasource) ?? true;
}

/** To a token for some tables, the others do not exist. */
export function filterVisibleSpecs(caller: Caller, specs: Spec[]): Spec[] {
  return specs.filter(({ datasource }) => maySee(caller, datasource));
}

/** Without tokens, any page that a browser on this machine shows could otherwise call the API. */
function checkRequestOrigin({ hostname, host, headers }: FastifyRequest): Error | undefined {
  // Another site can point a name of its own at 127.0.0.1, and its pages would then count as this server's.
  if (!isLoopback(hostname))
    return new ForbiddenError('Without http.tokens, the API answers only to a loopback host name.');
  const foreignOrigin = headers.origin !== undefined && headers.origin.replace(/^https?:\/\//, '') !== host;
  const foreignSite = /^(cross|same)-site$/.test(String(headers['sec-fetch-site']));
  return foreignOrigin || foreignSite
    ? new ForbiddenError("Without http.tokens, the API does not answer another site's page.")
    : undefined;
}
