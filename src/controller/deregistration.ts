import { Changes } from '../ledger/changes.ts';
import type { RequestRecord } from '../model/request.ts';
import { isWriting } from '../model/run.ts';
import { unique } from '../model/util.ts';
import type { Services } from '../runs/context.ts';
import { deleteCopies, getTableDirectory } from '../scan/staging.ts';
import { mayNameTable, type SpecFile } from './spec-store.ts';

/** The tables that have a pending `deregister` request. */
export async function listPendingDeregistrations({ ledger }: Pick<Services, 'ledger'>): Promise<string[]> {
  return unique((await ledger.listOpen('requests')).filter(isDeregistration).map(({ datasource }) => datasource));
}

function isDeregistration({ operation }: RequestRecord): boolean {
  return operation === 'deregister';
}

/** Why the spec files forbid deregistering `datasource`, if they do. */
export function checkSpecRemoved(files: SpecFile[], datasource: string): string | undefined {
  const file = files.find((candidate) => mayNameTable(candidate, datasource));
  if (!file) return undefined;
  return file.datasources.length > 0
    ? `${file.path} still names the table ${datasource}. Remove that spec first.`
    : `${file.path} is rejected, and may be the spec of ${datasource}. Correct or remove it first.`;
}

/**
 * Deletes a table's records, or fails its `deregister` requests with the reason. The caller holds the lease at `epoch`,
 * and no worker of the table may be running. Druid is not called, and in S3 only staged copies are deleted.
 */
export async function deregisterTable(
  { ledger, clock, log, store, config }: Pick<Services, 'ledger' | 'clock' | 'log' | 'store' | 'config'>,
  datasource: string,
  files: SpecFile[],
  epoch: number,
): Promise<void> {
  const requests = await ledger.listOpen('requests', datasource);
  const { own = [], others = [] } = Object.groupBy(requests, (request) =>
    isDeregistration(request) ? 'own' : 'others',
  );
  const changes = new Changes();
  const closeRequests = (some: RequestRecord[], state: 'done' | 'failed', message: string): Changes =>
    changes.putAll(
      'requests',
      some.map((request) => ({ ...request, state, closedAt: clock.now(), reasons: [{ message }] })),
    );

  const run = (await ledger.listOpen('runs', datasource)).find(isWriting);
  const refusal =
    checkSpecRemoved(files, datasource) ??
    (run &&
      `Run ${run.id} of ${datasource} is unfinished, and its task may be running. Restore the spec, pause the table, and remove the spec once the run has ended.`);
  if (refusal) return ledger.commit(closeRequests(own, 'failed', refusal), epoch);

  // Staged copies and temporary datasources are found through the ledger alone.
  const table = await ledger.get('tables', datasource);
  const staging = table && getTableDirectory(config.staging, table);
  if (staging) await deleteCopies(store, staging);
  const tempDatasources = [
    ...(table?.tempDatasources ?? []),
    ...(await ledger.listOpen('runs', datasource)).flatMap(({ tempDatasource }) => tempDatasource?.name ?? []),
  ];
  const leftover =
    tempDatasources.length > 0 ? ` Delete these temporary datasources in Druid: ${tempDatasources.join(', ')}.` : '';
  const message = `Removed ${datasource} from the ledger. Its rows in Druid and its files in S3 are unchanged.${leftover}`;
  // Closed instead of deleted, so that whoever waits for them gets an answer.
  closeRequests(others, 'failed', `${datasource} was deregistered.`);
  await ledger.deleteTable(datasource, closeRequests(own, 'done', message), epoch);
  log.info({ datasource, operation: 'deregister', by: own[0]?.by }, message);
}
