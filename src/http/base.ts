import rateLimit from '@fastify/rate-limit';
import swagger from '@fastify/swagger';
import Fastify, { type FastifyError, type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify';
import type { Logger } from 'pino';
import { z } from 'zod';
import {
  ConflictError,
  ForbiddenError,
  InputError,
  getErrorMessage,
  NotFoundError,
  TooManyRequestsError,
  UnavailableError,
} from '../model/errors.ts';

import { MINUTE } from '../model/time.ts';
import { VERSION } from '../model/version.ts';

const MAX_BODY_BYTES = 16_384;
/** For each address. They are counted apart, so that a stranger cannot use up the rate of a token. */
const REFUSALS_PER_MINUTE = 60;

const SAFETY_HEADERS = {
  'Content-Security-Policy': "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  'X-Content-Type-Options': 'nosniff',
  'Referrer-Policy': 'no-referrer',
};

export class UnauthorizedError extends InputError {}

/** A server that takes small JSON bodies, and answers each failure as `{error}`. */
export function createServer(log: Logger): FastifyInstance {
  const server = Fastify({ bodyLimit: MAX_BODY_BYTES, requestTimeout: 30_000, forceCloseConnections: 'idle' });
  // Routes check their input with the same code as the command line. Their schemas only describe it.
  server.setValidatorCompiler(() => () => true);
  server.setSerializerCompiler(() => (data) => JSON.stringify(data));
  // A page on another site can send plain text without asking first, but not JSON.
  server.removeContentTypeParser('text/plain');
  server.addHook('onRequest', (_, reply, next) => {
    reply.headers(SAFETY_HEADERS);
    next();
  });
  server.setNotFoundHandler((_, reply) => reply.code(404).send({ error: 'No such route. See /openapi.json.' }));
  server.setErrorHandler(createErrorHandler(log, (error) => ({ error })));
  return server;
}

export function createErrorHandler(
  log: Logger,
  formatError: (message: string, status: number) => object,
  challenge = 'Bearer',
): (error: FastifyError, request: FastifyRequest, reply: FastifyReply) => FastifyReply {
  return (error, request, reply) => {
    const status = getHttpStatus(error);
    if (status === 500) log.error({ route: request.routeOptions.url, stack: error.stack }, error.message);
    if (status === 401) reply.header('WWW-Authenticate', challenge);
    const message = status === 415 ? 'Send a JSON body with Content-Type: application/json.' : error.message;
    return reply.code(status).send(formatError(status === 500 ? 'Internal error. See the log.' : message, status));
  };
}

/** Serves /openapi.json, which describes the routes that are added afterwards. */
export async function addOpenApi(server: FastifyInstance, title: string, needsToken: boolean): Promise<void> {
  await server.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title, version: VERSION },
      components: {
        securitySchemes: { token: { type: 'http', scheme: 'bearer' }, basic: { type: 'http', scheme: 'basic' } },
      },
      security: needsToken ? [{ token: [] }] : [],
    },
  });
  server.get('/openapi.json', { schema: { summary: 'This description.', security: [] } }, () => server.swagger());
}

/** Limits the requests of each caller, and keeps the answers out of caches. A stranger has no name. */
export async function limitRate(
  routes: FastifyInstance,
  perMinute: number,
  nameOf: (request: FastifyRequest) => string | undefined | Promise<string | undefined>,
): Promise<void> {
  await routes.register(rateLimit, {
    timeWindow: MINUTE,
    async keyGenerator(request) {
      const name = await nameOf(request);
      return name === undefined ? `refused ${request.ip}` : `caller ${name}`;
    },
    max: (_, key) => (key.startsWith('refused') ? REFUSALS_PER_MINUTE : perMinute),
    errorResponseBuilder: (_, { max, after }) =>
      new TooManyRequestsError(`More than ${max} requests a minute. Try again in ${after}.`),
  });
  routes.addHook('onRequest', (_, reply, next) => {
    reply.header('Cache-Control', 'no-store');
    next();
  });
}

function getHttpStatus(error: Error & { statusCode?: number }): number {
  if (error instanceof UnauthorizedError) return 401;
  if (error instanceof ForbiddenError) return 403;
  if (error instanceof NotFoundError) return 404;
  if (error instanceof ConflictError) return 409;
  if (error instanceof TooManyRequestsError) return 429;
  if (error instanceof UnavailableError) return 502;
  return error instanceof InputError ? 400 : (error.statusCode ?? 500);
}

export function getBearerToken(request: FastifyRequest): string {
  return /^Bearer (.+)$/i.exec(request.headers.authorization ?? '')?.[1] ?? '';
}

function toJsonSchema(schema: z.ZodType): Record<string, unknown> {
  return { ...z.toJSONSchema(schema, { io: 'input' }), $schema: undefined };
}

/** A route's entry in /openapi.json. */
export function buildRouteSchema(
  summary: string,
  answer: z.ZodType,
  input: Partial<Record<'body' | 'querystring' | 'headers', z.ZodType>> = {},
  status = 200,
  preview?: z.ZodType,
): { schema: object } {
  const parts = Object.entries(input).map(([part, schema]): [string, unknown] => [part, toJsonSchema(schema)]);
  const response = {
    ...(preview && { 200: toJsonSchema(preview) }),
    [status]: toJsonSchema(answer),
    '4xx': toJsonSchema(z.object({ error: z.string() })),
  };
  return { schema: { summary, ...Object.fromEntries(parts), response } };
}

export function listen(
  server: FastifyInstance,
  { host, port }: { host: string; port: number },
  setting: string,
): Promise<string> {
  return server.listen({ host, port }).catch((error: unknown) => {
    throw new Error(`Cannot listen on ${host}:${port} (${setting}): ${getErrorMessage(error)}`);
  });
}
