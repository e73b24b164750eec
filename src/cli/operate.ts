import { addToAll, selectClusters } from '../controller/clusters.ts';
import { getSpec, parseOperationRequest } from '../controller/requests.ts';
import type { Operation } from '../model/request.ts';
import { runDryPlan } from '../status/dry-run.ts';
import { EXIT } from './program.ts';
import { renderPlan } from './render-plan.ts';
import { print, withSession } from './session.ts';
import { getCallerName, reportRequest, type RequestOptions } from './submit.ts';

/** The options that are not arguments of the request. */
const CLI_OPTIONS = ['config', 'json', 'wait', 'key', 'plan'];

export function operate(
  operation: Operation,
  datasource: string,
  options: RequestOptions & { plan?: boolean },
): Promise<number> {
  const given = Object.entries(options).filter(([name]) => !CLI_OPTIONS.includes(name));
  return withSession(options, { tables: [datasource], readOnly: options.plan }, async (session) => {
    const { runtimes, specs } = session;
    const ask = parseOperationRequest(operation, { datasource, ...Object.fromEntries(given) }, specs, Date.now());
    const spec = getSpec(specs, datasource);
    const chosen = selectClusters(runtimes, spec, ask);
    const [runtime] = chosen;
    if (options.plan) {
      print(options, await runDryPlan(runtime, spec, session.store.allSpecs, ask), (plan) => renderPlan(plan, true));
      return EXIT.ok;
    }
    return reportRequest(session, runtime, await addToAll(chosen, ask, getCallerName(), options.key), options);
  });
}
