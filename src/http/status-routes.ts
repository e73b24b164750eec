import type { FastifyInstance, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { findRecord, listSpecClusters } from '../controller/clusters.ts';
import { ARGUMENTS, getSpec, parseOperationRequest } from '../controller/requests.ts';
import { NotFoundError, TooManyRequestsError } from '../model/errors.ts';
import { getBucket } from '../model/time.ts';
import type { Spec } from '../spec/spec.ts';
import { flag, integer, parseInput } from '../spec/values.ts';
import { planView, runDryPlan } from '../status/dry-run.ts';
import { readHours, readRun } from '../status/history.ts';
import { runDetailView } from '../status/run-views.ts';
import { statusView, type Status } from '../status/status-views.ts';
import { getDisplayedCluster, indexSpecErrors, readClusters, RECENT } from '../status/status.ts';
import { readTimeline, timelineView } from '../status/timeline.ts';
import { callerView, hoursView } from '../status/views.ts';
import { filterVisibleSpecs, maySee, type Access } from './access.ts';
import { buildRouteSchema } from './base.ts';
import type { Application } from './server.ts';

/** Each lists all history, and holds a copy of its table's ledger. */
const MAX_PLANS = 2;

const historyQuery = z.object({
  recent: integer(1, 500).default(RECENT).describe('How many runs, deliveries and requests.'),
});
const hoursQuery = ARGUMENTS.adopt.omit({ datasource: true });
const timelineQuery = hoursQuery.pick({ hour: true, cluster: true }).required({ hour: true });
const rebuildQuery = hoursQuery.extend({ force: flag.optional() });

type OfTable = { Params: { datasource: string }; Querystring: Record<string, unknown> };

export function addStatusRoutes(api: FastifyInstance, { loops, specs, clock }: Application, access: Access): void {
  const clusters = loops.map(({ runtime }) => runtime);
  const getRequestedSpec = (request: FastifyRequest<OfTable>): Spec => {
    const [caller, { datasource }] = [access.getCaller(request), request.params];
    const visible = filterVisibleSpecs(caller, specs.specs);
    const specError = maySee(caller, datasource) && indexSpecErrors(specs).get(datasource);
    if (specError && !visible.some((spec) => spec.datasource === datasource))
      throw new NotFoundError(`${datasource} is not being loaded, because its spec is rejected: ${specError}`);
    return getSpec(visible, datasource);
  };
  const readVisibleStatus = (request: FastifyRequest, some: Spec[], recent?: number): Promise<Status> => {
    const caller = access.getCaller(request);
    const files = specs.files.filter(({ spec }) => (spec ? maySee(caller, spec.datasource) : !caller.tables));
    return readClusters(
      clusters,
      { files, withRejected: recent === undefined },
      filterVisibleSpecs(caller, some),
      recent,
    );
  };

  api.get('/v1/me', buildRouteSchema('Who is asking, and what they may do.', callerView), (request) =>
    access.getCaller(request),
  );
  api.get('/v1/status', buildRouteSchema('All tables.', statusView), (request) =>
    readVisibleStatus(request, specs.specs),
  );
  api.get<OfTable>(
    '/v1/status/:datasource',
    buildRouteSchema('One table, with its chunks and recent history.', statusView, { querystring: historyQuery }),
    (request) =>
      readVisibleStatus(request, [getRequestedSpec(request)], parseInput(historyQuery, request.query).recent),
  );
  api.get<OfTable>(
    '/v1/hours/:datasource',
    buildRouteSchema('Whether some hours are queryable. It starts nothing.', hoursView, { querystring: hoursQuery }),
    (request) => {
      const spec = getRequestedSpec(request);
      const { range, cluster } = parseOperationRequest(
        'trigger',
        { ...request.query, datasource: spec.datasource },
        [spec],
        clock.now(),
      );
      return range && readHours(listSpecClusters(clusters, spec, cluster)[0].ledger, spec, range);
    },
  );
  api.get<OfTable>(
    '/v1/timeline/:datasource',
    buildRouteSchema("One hour's deliveries, files and runs, and where their time went.", timelineView, {
      querystring: timelineQuery,
    }),
    async (request) => {
      const spec = getRequestedSpec(request);
      const { hour, cluster: named } = parseInput(timelineQuery, request.query);
      const [{ ledger, cluster }] = listSpecClusters(clusters, spec, named);
      const timeline = await readTimeline(ledger, spec, getBucket(hour, 'hour'), clock.now());
      return { ...timeline, cluster: getDisplayedCluster(spec, cluster) };
    },
  );

  api.get<{ Params: { id: string } }>(
    '/v1/runs/:id',
    buildRouteSchema('One run, with its files and statements.', runDetailView),
    async (request) => {
      const { id } = request.params;
      const services = await findRecord(clusters, specs.specs, 'runs', id);
      const run = await services?.ledger.get('runs', id);
      if (!services || !run || !maySee(access.getCaller(request), run.datasource))
        throw new NotFoundError('No run has this id.');
      const spec = specs.specs.find(({ datasource }) => datasource === run.datasource);
      return { ...(await readRun(services, run, spec)), cluster: getDisplayedCluster(spec, services.cluster) };
    },
  );

  let planning = 0;
  api.get<OfTable>(
    '/v1/plan/:datasource',
    buildRouteSchema('What would run, and why; with hours, after a rebuild of them.', planView, {
      querystring: rebuildQuery,
    }),
    (request) => {
      const spec = getRequestedSpec(request);
      const { force, cluster, ...hours } = request.query;
      const options = parseInput(rebuildQuery, { force, cluster });
      const given = { ...hours, ...options, datasource: spec.datasource };
      const [services] = listSpecClusters(clusters, spec, options.cluster);
      const rebuild =
        Object.keys(hours).length > 0 ? parseOperationRequest('rebuild', given, [spec], clock.now()) : undefined;
      if (planning >= MAX_PLANS) throw new TooManyRequestsError(`${MAX_PLANS} plans are being made already.`);
      planning++;
      return runDryPlan(services, spec, filterVisibleSpecs(access.getCaller(request), specs.specs), rebuild).finally(
        () => planning--,
      );
    },
  );
}
