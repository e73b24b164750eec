import { filterSpecsByCluster } from '../controller/clusters.ts';
import { getErrorMessage, UnavailableError } from '../model/errors.ts';
import { runDryPlan, type PlanView } from '../status/dry-run.ts';
import { readClusters, RECENT } from '../status/status.ts';
import { EXIT, type Options } from './program.ts';
import { renderPlan } from './render-plan.ts';
import { renderStatus } from './render.ts';
import { print, withSession } from './session.ts';

export function status(tables: string[], options: Options): Promise<number> {
  return withSession(options, { tables, readOnly: true }, async ({ runtimes, store, specs }) => {
    const files = { files: store.files, withRejected: tables.length === 0 };
    const result = await readClusters(runtimes, files, specs, tables.length > 0 ? RECENT : 0);
    const notice =
      result.leader === null && result.tables.length > 0 ? 'No controller leads, so nothing is being loaded.\n' : '';
    print(options, result, () => notice + renderStatus(result));
    return EXIT.ok;
  });
}

export function plan(tables: string[], options: Options & { sql: boolean }): Promise<number> {
  return withSession(options, { tables, readOnly: true }, async ({ runtimes, store, specs }) => {
    const plans: PlanView[] = [];
    const errors = tables.length > 0 ? [] : store.errors;
    const badSpecs = errors.length > 0;
    for (const [runtime, spec] of runtimes.flatMap((one) =>
      filterSpecsByCluster(one.cluster, specs).map((own) => [one, own] as const),
    )) {
      try {
        plans.push(await runDryPlan(runtime, spec, store.allSpecs));
      } catch (error) {
        if (!(error instanceof UnavailableError)) throw error;
        errors.push(`${spec.datasource}: ${getErrorMessage(error)}`);
      }
    }
    print(options, { tables: plans, errors }, () => plans.map((one) => renderPlan(one, options.sql)).join('\n\n'));
    for (const error of errors) console.error(error);
    return badSpecs ? EXIT.badInput : errors.length > 0 ? EXIT.trouble : EXIT.ok;
  });
}
