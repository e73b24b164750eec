import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { Logger } from 'pino';
import type { Registry } from 'prom-client';
import { z } from 'zod';
import type { Runtime } from '../controller/runtime.ts';
import type { Access } from '../http/access.ts';
import {
  addOpenApi,
  buildRouteSchema,
  createErrorHandler,
  createServer,
  getBearerToken,
  limitRate,
  listen,
} from '../http/base.ts';
import { ForbiddenError, InputError } from '../model/errors.ts';
import type { Config, ReportsConfig } from '../spec/config-schema.ts';
import type { Spec } from '../spec/spec.ts';
import { parseInput } from '../spec/values.ts';
import { asCsv, asJson } from './answer.ts';
import { ApiKeys, isApiKey } from './api-keys.ts';
import { addCredentialRoutes } from './credential-routes.ts';
import { formatDruidError, formatResult, sqlRequest } from './druid-protocol.ts';
import { Gateway } from './gateway.ts';
import { parameterList, parseExactJson } from './parameters.ts';
import { narrowScope, requestedGroups, Tickets, type Scope } from './tickets.ts';

const MAX_BODY_BYTES = 131_072;
const SQL_PATH = '/druid/v2/sql';

/** A ticket is never sent by a browser of its own accord, so any page that has one may use it. */
const ANY_ORIGIN = {
  'Access-Control-Allow-Origin': '*',
  'Access-Control-Allow-Headers': 'Authorization, Content-Type',
  'Access-Control-Expose-Headers': 'X-As-Of, Retry-After',
  'Access-Control-Max-Age': '7200',
};

const queryRequest = z.strictObject({
  query: z.string(),
  parameters: parameterList,
  groups: requestedGroups,
  format: z.enum(['json', 'csv']).optional().describe('By default, as the Accept header says.'),
});
const asOf = z.string().nullable().describe('All that was delivered for earlier times is included.');
const answerView = z.object({ columns: z.array(z.string()), rows: z.array(z.array(z.unknown())), asOf });
const tablesView = z.object({
  tables: z.array(
    z.object({ name: z.string(), columns: z.array(z.object({ name: z.string(), type: z.string() })), asOf }),
  ),
});

interface Surroundings {
  config: Config;
  log: Logger;
  runtimes: Runtime[];
  store: { specs: Spec[] };
}

export class GatewayRoutes {
  private readonly tickets: Tickets;
  private readonly keys: ApiKeys;
  private readonly gateway: Gateway;
  private ownServer?: FastifyInstance;
  private readonly reports: ReportsConfig;
  private readonly around: Surroundings;

  constructor(reports: ReportsConfig, around: Surroundings, registry: Registry) {
    this.reports = reports;
    this.around = around;
    const runtime = around.runtimes.find(({ cluster }) => cluster === reports.cluster);
    if (!runtime) throw new InputError(`reports.cluster names ${reports.cluster}, which is not open.`);
    this.tickets = new Tickets(reports, runtime.clock);
    this.keys = new ApiKeys(runtime);
    this.gateway = new Gateway(reports, runtime, around.store, registry);
  }

  addOperatorRoutes(api: FastifyInstance, access: Access): void {
    const { config, log } = this.around;
    // Without tokens the API trusts whoever reaches it, but a tenant must never pass for an operator.
    const hasTokens = config.http.tokens.length > 0;
    api.addHook('preParsing', async (request) => {
      if (!hasTokens && (isApiKey(readCredential(request)) || (await this.getScope(request).catch(() => undefined))))
        throw new ForbiddenError('A ticket or an API key is good for queries only.');
    });
    addCredentialRoutes(api, access, { tickets: this.tickets, keys: this.keys, log, hasTokens });
  }

  /** Takes queries on a port of its own if it has one, and otherwise on the API's server. */
  async open(apiServer: FastifyInstance): Promise<void> {
    const { host, port } = this.reports;
    if (port === undefined) return void (await apiServer.register((routes) => this.addQueryRoutes(routes)));
    const { log } = this.around;
    this.ownServer = createServer(log);
    await addOpenApi(this.ownServer, "Sluice's SQL gateway", true);
    this.ownServer.get('/healthz', { schema: { summary: 'The process is alive.', security: [] } }, () => ({
      status: 'ok',
    }));
    await this.ownServer.register((routes) => this.addQueryRoutes(routes));
    log.info({ reports: await listen(this.ownServer, { host, port }, 'reports.port') }, 'taking queries');
  }

  async close(): Promise<void> {
    await this.ownServer?.close();
  }

  private async addQueryRoutes(routes: FastifyInstance): Promise<void> {
    routes.addHook('onRequest', async (_, reply) => void reply.headers(ANY_ORIGIN));
    for (const path of ['/v1/query', '/v1/tables', SQL_PATH, `${SQL_PATH}/`])
      routes.options(path, { schema: { hide: true } }, (_, reply) => reply.code(204).send());
    await routes.register(async (scoped) => {
      await limitRate(scoped, this.reports.rate, (request) =>
        this.getScope(request).then(
          ({ tenant }) => tenant,
          () => undefined,
        ),
      );
      scoped.addHook('preParsing', async (request) => void (await this.getScope(request)));
      scoped.addContentTypeParser('application/json', { parseAs: 'string' }, (_: FastifyRequest, body: string) =>
        Promise.try(parseExactJson, body),
      );

      scoped.get('/v1/tables', buildRouteSchema('What a ticket may see.', tablesView), async (request) => ({
        tables: await this.gateway.tables(await this.getScope(request)),
      }));
      const options = {
        ...buildRouteSchema("One SELECT over a ticket's rows.", answerView, { body: queryRequest }),
        bodyLimit: MAX_BODY_BYTES,
      };
      scoped.post('/v1/query', options, async (request, reply) => {
        const { groups, format, ...query } = parseInput(queryRequest, request.body);
        const answer = await this.gateway.query(narrowScope(await this.getScope(request), groups ?? []), query);
        if (answer.asOf) reply.header('X-As-Of', answer.asOf);
        const wantsCsv = format ? format === 'csv' : request.headers.accept?.startsWith('text/csv');
        return wantsCsv
          ? reply.type('text/csv; charset=utf-8').send(asCsv(answer))
          : reply.type('application/json').send(asJson(answer));
      });
      this.addSqlRoutes(scoped);
    });
  }

  private addSqlRoutes(routes: FastifyInstance): void {
    const { schema } = buildRouteSchema("Druid's SQL API, over a ticket's rows.", z.unknown(), { body: sqlRequest });
    const options = {
      bodyLimit: MAX_BODY_BYTES,
      errorHandler: createErrorHandler(this.around.log, formatDruidError, 'Basic realm="Sluice"'),
    };
    const security: Record<string, string[]>[] = [{ token: [] }, { basic: [] }];
    for (const path of [SQL_PATH, `${SQL_PATH}/`]) {
      const documentation = { ...schema, security, hide: path !== SQL_PATH };
      routes.post(path, { ...options, schema: documentation }, async (request, reply) => {
        const given = parseInput(sqlRequest, request.body);
        const needsTypes = Boolean(given.typesHeader || given.sqlTypesHeader);
        const scope = narrowScope(await this.getScope(request), given.groups ?? []);
        const answer = await this.gateway.query(scope, { ...given, needsTypes });
        if (answer.asOf) reply.header('X-As-Of', answer.asOf);
        if (given.header) reply.header('X-Druid-SQL-Header-Included', 'yes');
        const { contentType, body } = formatResult(answer, given);
        return reply.type(contentType).send(body);
      });
    }
  }

  private readonly scopes = new WeakMap<FastifyRequest, Promise<Scope>>();

  private getScope(request: FastifyRequest): Promise<Scope> {
    return this.scopes.getOrInsertComputed(request, () => {
      const credential = readCredential(request);
      return isApiKey(credential) ? this.keys.verifyKey(credential) : this.tickets.verify(credential);
    });
  }
}

/** A bearer token, or the password of Basic authentication with any user name. */
function readCredential(request: FastifyRequest): string {
  const encoded = /^Basic (.+)$/i.exec(request.headers.authorization ?? '')?.[1];
  return encoded
    ? Buffer.from(encoded, 'base64')
        .toString()
        .replace(/^[^]*:/, '')
    : getBearerToken(request);
}
