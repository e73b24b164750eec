// The operators' routes that give out tickets and API keys.
import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { Logger } from 'pino';
import { z } from 'zod';
import type { Access } from '../http/access.ts';
import { buildRouteSchema } from '../http/base.ts';
import { ForbiddenError } from '../model/errors.ts';
import { parseInput } from '../spec/values.ts';
import type { Caller } from '../status/views.ts';
import { keyRequest, keyView, type ApiKeys } from './api-keys.ts';
import { ticketRequest, type Tickets } from './tickets.ts';

const PROXY_HEADERS = ['forwarded', 'x-forwarded-for', 'x-real-ip', 'via'];
const ticketView = z.object({ ticket: z.string(), expiresAt: z.string() });

interface Issuers {
  tickets: Tickets;
  keys: ApiKeys;
  log: Logger;
  hasTokens: boolean;
}

export function addCredentialRoutes(
  api: FastifyInstance,
  access: Access,
  { tickets, keys, log, hasTokens }: Issuers,
): void {
  const requireOperator = (request: FastifyRequest): Caller => {
    if (!hasTokens && PROXY_HEADERS.some((header) => header in request.headers))
      throw new ForbiddenError('Behind a proxy, tickets and API keys need http.tokens.');
    return access.requireOperator(request);
  };
  api.post(
    '/v1/tickets',
    buildRouteSchema("A ticket for one tenant's queries.", ticketView, { body: ticketRequest }),
    (request) => {
      const { name, tables } = requireOperator(request);
      const { ttl, ...scope } = parseInput(ticketRequest, request.body);
      log.info({ by: name, ip: request.ip, tenant: scope.tenant }, 'ticket asked for');
      return tickets.issue({ ...scope, tables }, ttl);
    },
  );

  const issuedView = keyView.extend({ key: z.string().describe('Shown only here.') });
  api.post(
    '/v1/keys',
    buildRouteSchema("An API key for one tenant's queries.", issuedView, { body: keyRequest }),
    async (request) => {
      const issued = await keys.issueKey(requireOperator(request), parseInput(keyRequest, request.body));
      log.info({ by: issued.by, ip: request.ip, tenant: issued.tenant, keyId: issued.id }, 'API key issued');
      return issued;
    },
  );
  api.get(
    '/v1/keys',
    buildRouteSchema('The API keys, without their secrets.', z.object({ keys: z.array(keyView) })),
    async (request) => ({
      keys: await keys.listKeys(requireOperator(request)),
    }),
  );
  api.delete<{ Params: { id: string } }>(
    '/v1/keys/:id',
    buildRouteSchema('Revoke an API key.', keyView),
    async (request) => {
      const operator = requireOperator(request);
      const revoked = await keys.revokeKey(operator, request.params.id);
      log.info({ by: operator.name, ip: request.ip, keyId: revoked.id }, 'API key revoked');
      return revoked;
    },
  );
}
