import type { FastifyInstance, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { addBulkRequests, BULK_OPERATIONS } from '../controller/bulk-requests.ts';
import { addToAll, findRecord, selectClusters } from '../controller/clusters.ts';
import { RequestWaiter } from '../controller/request-waiter.ts';
import { ARGUMENTS, getSpec, MAX_CONDITION_LENGTH, parseOperationRequest } from '../controller/requests.ts';
import { InputError, NotFoundError, TooManyRequestsError } from '../model/errors.ts';
import { OPERATIONS, type Operation } from '../model/request.ts';
import { MINUTE } from '../model/time.ts';
import { sum } from '../model/util.ts';
import { duration, parseInput } from '../spec/values.ts';
import { erasurePreview, previewErasure } from '../status/erasure-preview.ts';
import { bulkView, requestView, readRequestView, type BulkView, type RequestView } from '../status/views.ts';
import { filterVisibleSpecs, maySee, type Access } from './access.ts';
import { buildRouteSchema } from './base.ts';
import type { Application } from './server.ts';

const MAX_WAIT_MS = 5 * MINUTE;
const MAX_WAITING = 5000;
const MAX_KEY_LENGTH = 500;

const querystring = z.object({
  wait: z.string().optional().describe('Waits up to this long for an answer, such as 30s. At most 5m.'),
});
const headers = z.object({ 'Idempotency-Key': z.string().optional().describe('The same key gives the same request.') });

type Waiting = { Querystring: { wait?: unknown; cluster?: unknown } };

const bulkBody = z.strictObject({ cluster: z.string().max(200).optional().describe('Only this cluster.') });

function readIdempotencyKey(request: FastifyRequest): string | undefined {
  const key = request.headers['idempotency-key']?.toString();
  if (key !== undefined && (key === '' || key.length > MAX_KEY_LENGTH))
    throw new InputError(`Idempotency-Key must have 1 to ${MAX_KEY_LENGTH} characters.`);
  return key;
}

export function addOperationRoutes(api: FastifyInstance, app: Application, access: Access): void {
  const { specs } = app;
  const clusters = app.loops.map(({ runtime }) => ({ ...runtime, answers: new RequestWaiter(runtime) }));
  const parseWait = ({ query: { wait } }: FastifyRequest<Waiting>): number => {
    if (wait === undefined) return 0;
    const parsed = duration.safeParse(typeof wait === 'string' ? wait.replace(/^\d+$/, '$&s') : wait);
    if (!parsed.success || parsed.data > MAX_WAIT_MS)
      throw new InputError('wait must be a duration such as 30s, up to 5m.');
    if (sum(clusters.map(({ answers }) => answers.waiting)) >= MAX_WAITING)
      throw new TooManyRequestsError(`${MAX_WAITING} calls are waiting already.`);
    return parsed.data;
  };
  const answer = async (
    { answers, ledger }: (typeof clusters)[number],
    id: string,
    waitMs: number,
    request: FastifyRequest,
  ): Promise<RequestView> => {
    const left = new AbortController();
    const stop = (): void => left.abort();
    request.socket.once('close', stop);
    app.stopping.addEventListener('abort', stop);
    const found = await answers.waitForResult(id, waitMs, left.signal).finally(() => {
      request.socket.off('close', stop);
      app.stopping.removeEventListener('abort', stop);
    });
    if (!found || !maySee(access.getCaller(request), found.datasource))
      throw new NotFoundError('No request has this id.');
    return readRequestView(ledger, found);
  };

  for (const operation of Object.keys(ARGUMENTS) as Operation[]) {
    const input = { body: ARGUMENTS[operation], headers, querystring };
    const path = operation === 'trigger' ? '/v1/triggers' : `/v1/${operation}`;
    api.post<Waiting>(
      path,
      {
        ...buildRouteSchema(
          OPERATIONS[operation],
          requestView,
          input,
          202,
          operation === 'erase' ? erasurePreview : undefined,
        ),
        bodyLimit: operation === 'erase' ? 2 * MAX_CONDITION_LENGTH : undefined,
      },
      async (request, reply) => {
        const caller = access.requireOperator(request);
        const waitMs = parseWait(request);
        const key = readIdempotencyKey(request);
        const visible = filterVisibleSpecs(caller, specs.specs);
        // An erasure also reaches the derived tables that the token does not have.
        if (operation === 'erase') getSpec(visible, parseInput(ARGUMENTS.erase, request.body).datasource);
        const ask = parseOperationRequest(
          operation,
          request.body,
          operation === 'erase' ? specs.specs : visible,
          app.clock.now(),
        );
        const chosen = selectClusters(clusters, getSpec(specs.specs, ask.datasource), ask);
        if (ask.erasure && !(request.body as { yes?: boolean }).yes)
          return previewErasure(chosen[0], visible, ask.datasource, ask.erasure);
        const { id } = await addToAll(chosen, ask, caller.name, key);
        app.log.info({ operation, datasource: ask.datasource, request: id, by: caller.name, ip: request.ip }, 'asked');
        for (const loop of app.loops) loop.wake();
        return reply
          .code(202)
          .header(
            'Location',
            `/v1/${operation === 'trigger' ? 'triggers' : 'requests'}/${id}${ask.cluster ? `?cluster=${ask.cluster}` : ''}`,
          )
          .send(await answer(chosen[0], id, waitMs, request));
      },
    );
  }

  for (const operation of BULK_OPERATIONS) {
    const summary = `${OPERATIONS[operation]} It applies to every table that the token has.`;
    const schema = buildRouteSchema(summary, bulkView, { body: bulkBody, headers, querystring }, 202);
    api.post<Waiting>(`/v1/${operation}-all`, schema, async (request, reply): Promise<BulkView> => {
      const { name: by, tables } = access.requireOperator(request);
      const [waitMs, key] = [parseWait(request), readIdempotencyKey(request)];
      const { cluster: named } = parseInput(bulkBody, request.body ?? {});
      const chosen = clusters.filter(({ cluster }) => (named ?? cluster) === cluster);
      if (chosen.length === 0) throw new InputError(`The config has no cluster ${named}.`);
      const added = await Promise.all(
        chosen.map(async (services) =>
          (await addBulkRequests(services, specs, { operation, by, key, tables })).map(({ id }) => ({
            ...services,
            id,
          })),
        ),
      );
      app.log.info({ operation, cluster: named, requestCount: added.flat().length, by, ip: request.ip }, 'asked');
      for (const loop of app.loops) loop.wake();
      // Each wait adds a listener to the socket.
      request.socket.setMaxListeners(0);
      const requests = added.flat().map(async ({ id, ...runtime }) => ({
        ...(await answer(runtime, id, waitMs, request)),
        cluster: runtime.cluster,
      }));
      reply.code(202);
      return { requests: await Promise.all(requests) };
    });
  }

  for (const path of ['triggers', 'requests']) {
    const summary = `Where ${path === 'triggers' ? 'a trigger' : 'any request'} stands.`;
    api.get<Waiting & { Params: { id: string } }>(
      `/v1/${path}/:id`,
      buildRouteSchema(summary, requestView, {
        querystring: querystring.extend({ cluster: ARGUMENTS.pause.shape.cluster }),
      }),
      async (request) => {
        const {
          params: { id },
          query,
        } = request;
        const waitMs = parseWait(request);
        const found = await findRecord(clusters, specs.specs, 'requests', id, query.cluster);
        if (!found) throw new NotFoundError('No request has this id.');
        return answer(found, id, waitMs, request);
      },
    );
  }
}
