import { expect, test } from 'vitest';
import { DruidClient } from '../../src/druid/client.ts';
import { DEFAULT_KUBERNETES_SLOTS } from '../../src/druid/slots.ts';
import { sendJson, startServer } from '../support/http-server.ts';

const MAX_INT = 2 ** 31 - 1;
const STRATEGY = 'druid.indexer.runner.k8sAndWorker.runnerStrategy';
const OWN_TASK = 'query-sluice_t_1';

/** An Overlord with a stream's task on a worker of 4 slots, if it has workers, and two tasks on Kubernetes. */
async function readSlots({ capacity, hasWorkers = true, strategy = {}, slots = undefined, worker = {} }) {
  const workerTasks = hasWorkers ? ['kafka'] : [];
  const replies = {
    '/druid/indexer/v1/workers': hasWorkers && [
      { worker: { capacity: 4, version: '0', ...worker }, runningTasks: workerTasks },
    ],
    '/druid/indexer/v1/totalWorkerCapacity': {
      // Druid adds the two capacities as 32-bit integers.
      currentClusterCapacity: (capacity + (hasWorkers ? 4 : 0)) | 0,
      maximumCapacityWithAutoScale: -1,
    },
    '/druid/indexer/v1/tasks?state=running': [...workerTasks, 'other', OWN_TASK].map((id) => ({
      id,
      createdTime: '2026-12-01T00:00:00Z',
      statusCode: 'RUNNING',
    })),
    '/proxy/overlord/status/properties': {
      'druid.service': 'druid/overlord',
      'druid.indexer.runner.type': 'k8sAndWorker',
      ...Object.fromEntries(Object.entries(strategy).map(([key, value]) => [`${STRATEGY}.${key}`, value])),
    },
  };
  const url = await startServer(({ url: path }, response) =>
    sendJson(response, replies[path] ? 200 : 500, replies[path] || { error: 'not supported' }),
  );
  return new DruidClient({ url, timeout: 5000, slots }).getSlots();
}

const KUBERNETES_TASKS = ['other', OWN_TASK];
const BY_TYPE = { type: 'taskType', 'taskType.default': 'k8s' };

test.each([
  [{ capacity: MAX_INT, hasWorkers: false }, DEFAULT_KUBERNETES_SLOTS, [OWN_TASK]],
  [{ capacity: MAX_INT, hasWorkers: false, slots: 50 }, 50, KUBERNETES_TASKS],
  [{ capacity: 30, hasWorkers: false }, 30, KUBERNETES_TASKS],
  [{ capacity: MAX_INT }, DEFAULT_KUBERNETES_SLOTS, [OWN_TASK]],
  [{ capacity: 30 }, 30, KUBERNETES_TASKS],
  [{ capacity: 0, worker: { version: '' } }, 0, []],
  [{ capacity: 0, worker: { disabled: true } }, 0, []],
  [{ capacity: 30, strategy: { type: 'worker' } }, 4, ['kafka']],
  [{ capacity: 30, strategy: { ...BY_TYPE, 'taskType.overrides': '{"index_kafka":"worker"}' } }, 30, KUBERNETES_TASKS],
  [
    { capacity: 30, strategy: { ...BY_TYPE, 'taskType.overrides': '{"query_worker":"worker"}' } },
    4,
    ['kafka', OWN_TASK],
  ],
])('Kubernetes task runner %j has %i slots', async (cluster, total, running) => {
  expect(await readSlots(cluster)).toEqual({ total, running });
});
