import { ApiKeys, keyRequest, REVOCATION_DELAY_MS, type KeyView } from '../gateway/api-keys.ts';
import { InputError } from '../model/errors.ts';
import { formatDuration } from '../model/time.ts';
import { parseInput } from '../spec/values.ts';
import { EXIT, type Options } from './program.ts';
import { formatColumns } from './render.ts';
import { print, withSession } from './session.ts';
import { getCallerName } from './submit.ts';

export interface KeyOptions extends Options {
  group?: string[];
  name?: string;
}

function withKeys<T>(
  options: Options,
  call: (keys: ApiKeys, operator: { name: string }) => Promise<T>,
  render: (result: T) => string,
): Promise<number> {
  return withSession({ ...options, cluster: undefined }, {}, async ({ config, runtimes }) => {
    const runtime = runtimes.find(({ cluster }) => cluster === config.reports?.cluster);
    if (!runtime) throw new InputError('API keys are for the SQL gateway, and the config has no reports.');
    print(options, await call(new ApiKeys(runtime), { name: getCallerName() }), render);
    return EXIT.ok;
  });
}

export function createKey(tenant: string, options: KeyOptions): Promise<number> {
  const request = parseInput(keyRequest, { tenant, groups: options.group, name: options.name });
  return withKeys(
    options,
    (keys, operator) => keys.issueKey(operator, request),
    ({ key }) => key,
  );
}

export function listKeys(options: Options): Promise<number> {
  const toRow = ({ id, tenant, groups, name = '', createdAt, by, revokedAt = '' }: KeyView): string[] => [
    id,
    tenant,
    groups?.join(', ') ?? 'all',
    name,
    createdAt,
    by,
    revokedAt,
  ];
  const header = ['ID', 'TENANT', 'GROUPS', 'NAME', 'CREATED', 'BY', 'REVOKED'];
  return withKeys(
    options,
    async (keys, operator) => ({ keys: await keys.listKeys(operator) }),
    ({ keys }) => formatColumns([header, ...keys.map(toRow)]).join('\n'),
  );
}

export function revokeKey(idOrKey: string, options: Options): Promise<number> {
  return withKeys(
    options,
    (keys, operator) => keys.revokeKey(operator, idOrKey),
    ({ id, tenant }) =>
      `Revoked the key ${id} of ${tenant}. All replicas refuse it within ${formatDuration(REVOCATION_DELAY_MS)}.`,
  );
}
