import { fileURLToPath } from 'node:url';

import staticFiles from '@fastify/static';
import type { FastifyInstance } from 'fastify';
import type { Logger } from 'pino';
import type { SpecStore } from '../controller/spec-store.ts';
import type { Metrics, Observed } from '../metrics/metrics.ts';
import type { Clock } from '../model/clock.ts';
import type { Config } from '../spec/config-schema.ts';
import { Access } from './access.ts';
import { addOpenApi, createServer, limitRate } from './base.ts';
import { addOperationRoutes } from './operation-routes.ts';
import { addStatusRoutes } from './status-routes.ts';

const CONSOLE_FOLDER = fileURLToPath(new URL('../../dist/console', import.meta.url));

export interface Application {
  config: Config;
  log: Logger;
  clock: Clock;
  specs: SpecStore;
  /** One for each cluster. `wake` makes its next pass start now. */
  loops: (Observed & { wake(): void })[];
  metrics: Metrics;
  /** Ends long polls. */
  stopping: AbortSignal;
  /** Adds routes behind the tokens. */
  extend?(api: FastifyInstance, access: Access): void;
}

export async function buildServer(app: Application): Promise<FastifyInstance> {
  const { tokens, rate } = app.config.http;
  const server = createServer(app.log);
  await addOpenApi(server, 'Sluice', tokens.length > 0);
  await server.register(staticFiles, { root: CONSOLE_FOLDER, wildcard: false });
  addOpenRoutes(server, app);

  const access = new Access(tokens);
  await server.register(async (api) => {
    await limitRate(api, rate, (request) => {
      const caller = access.identify(request);
      return caller instanceof Error ? undefined : caller.name;
    });
    // After the limit, so that refusals count, and before a body is read.
    api.addHook('preParsing', (request, _reply, _body, next) => {
      access.getCaller(request);
      next();
    });
    app.extend?.(api, access);
    addOperationRoutes(api, app, access);
    addStatusRoutes(api, app, access);
  });
  return server;
}

function addOpenRoutes(server: FastifyInstance, app: Application): void {
  const open = (summary: string): { schema: { summary: string; security: [] } } => ({
    schema: { summary, security: [] },
  });
  server.get('/healthz', open('The process is alive.'), () => ({ status: 'ok' }));
  server.get('/readyz', open('The ledger accepts writes, so requests can be taken.'), async (_, reply) => {
    const checks = await Promise.all(app.loops.map(({ runtime }) => runtime.ledger.writes.checkWrites()));
    // This route needs no token, so the database's message is left to /v1/status.
    const ledgerProblem = checks.some(({ failure }) => failure) ? 'the ledger cannot be written' : undefined;
    const problem = app.stopping.aborted ? 'stopping' : ledgerProblem;
    return reply
      .code(problem ? 503 : 200)
      .send({ status: problem ?? 'ready', leader: app.loops.some(({ controller }) => controller.isLeader) });
  });
  server.get('/metrics', open('Prometheus metrics.'), async (_, reply) =>
    reply.type(app.metrics.contentType).send(await app.metrics.render(app.loops)),
  );
}
