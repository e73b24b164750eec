import { createInterface } from 'node:readline/promises';
import { selectClusters } from '../controller/clusters.ts';
import { getSpec } from '../controller/requests.ts';
import { InputError } from '../model/errors.ts';
import { unique } from '../model/util.ts';
import { runDryPlan, type PlanView } from '../status/dry-run.ts';
import { operate } from './operate.ts';
import { EXIT } from './program.ts';
import { renderPendingPlan } from './render-plan.ts';
import { print, stripControlCharacters, withSession } from './session.ts';
import type { RequestOptions } from './submit.ts';

export interface ConfirmOptions extends RequestOptions {
  planHash?: string;
  yes?: boolean;
}

/** Every request carries the hash of a plan that was given or shown, so a later edit is never accepted with it. */
export async function confirmPlans(datasource: string, { yes, ...options }: ConfirmOptions): Promise<number> {
  if (options.planHash !== undefined) return operate('confirm', datasource, options);
  if (options.key !== undefined)
    throw new InputError('--key requires --plan-hash, since a key identifies one request.');

  const plan = await readPlan(datasource, options);
  if (plan.warning) console.error(stripControlCharacters(plan.warning));
  const planHashes = unique(plan.holds.flatMap(({ planHash }) => planHash ?? []));
  if (planHashes.length === 0) {
    print(options, { datasource, holds: [] }, () => `No plan of ${datasource} is waiting for confirmation.`);
    return plan.warning ? EXIT.trouble : EXIT.ok;
  }

  let exitCode: number = EXIT.ok;
  for (const planHash of planHashes) {
    console.error(stripControlCharacters(renderPendingPlan(plan, planHash)));
    if (!yes && !(process.stdin.isTTY && process.stderr.isTTY)) {
      const command = formatCommand(plan, planHash, options);
      console.error(`Nothing was confirmed, because there is no terminal to ask on. To accept it, run:\n  ${command}`);
      exitCode = EXIT.badInput;
    } else if (yes || (await askYesNo(`Confirm plan ${planHash}?`))) {
      const confirmed = { ...options, planHash };
      exitCode = Math.max(exitCode, await operate('confirm', datasource, confirmed));
    } else {
      console.error(`Plan ${planHash} was not confirmed.`);
      exitCode = EXIT.trouble;
    }
  }
  return exitCode;
}

/** A dry run, because the holds in the ledger are out of date while no controller runs. */
function readPlan(datasource: string, options: RequestOptions): Promise<PlanView> {
  return withSession(options, { tables: [datasource], readOnly: true }, ({ runtimes, specs }) => {
    const spec = getSpec(specs, datasource);
    const [runtime] = selectClusters(runtimes, spec, { operation: 'confirm', datasource, cluster: options.cluster });
    return runDryPlan(runtime, spec, []);
  });
}

function formatCommand({ datasource, cluster }: PlanView, planHash: string, { config }: RequestOptions): string {
  return [
    ...['sluice', 'confirm', datasource],
    ...(cluster ? ['--cluster', cluster] : []),
    ...['--plan-hash', planHash],
    ...(config ? ['--config', config] : []),
  ]
    .map((word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`))
    .join(' ');
}

async function askYesNo(question: string): Promise<boolean> {
  using terminal = createInterface({ input: process.stdin, output: process.stderr });
  // Ctrl+C and Ctrl+D reject the promise.
  const answer = await terminal.question(`${question} [y/N] `).catch(() => '');
  return /^y(es)?$/i.test(answer.trim());
}
