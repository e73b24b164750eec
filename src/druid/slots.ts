// Counts task slots for each of Druid's task runners: workers, Kubernetes, and both (k8sAndWorker).
import { z } from 'zod';
import { isOwnTask } from '../model/run.ts';
import { sum } from '../model/util.ts';
import type { Slots } from './druid.ts';
import type { DruidHttp } from './http.ts';
import { readProperties } from './properties.ts';
import * as wire from './wire.ts';

/** How many tasks Sluice runs at once where Druid sets no limit and `druid.slots` is unset. */
export const DEFAULT_KUBERNETES_SLOTS = 16;
/** The Kubernetes runner's default capacity is 2^31 - 1. With workers added, it overflows to a negative number. */
const UNLIMITED_CAPACITY = 2 ** 30;
const STRATEGY = 'druid.indexer.runner.k8sAndWorker.runnerStrategy';
const TASK_TYPES = ['query_controller', 'query_worker', 'index_parallel', 'single_phase_sub_task'];

export async function readSlots(http: DruidHttp, configuredTotal?: number): Promise<Slots> {
  // A runner without workers answers the first with 500. A user without READ on CONFIG gets 403 for the second.
  const [workersReply, capacityReply] = await Promise.all([
    http.send({ service: 'overlord', path: `${wire.OVERLORD}/workers`, expect: [500] }),
    http.send({ service: 'overlord', path: `${wire.OVERLORD}/totalWorkerCapacity`, expect: [403] }),
  ]);
  const workers = workersReply.status === 200 ? wire.decode(wire.workers, workersReply, 'workers') : [];
  // Druid 27 marks a disabled worker only by an empty version.
  const enabled = workers.filter(
    ({ worker, blacklistedUntil }) => !worker.disabled && worker.version !== '' && !blacklistedUntil,
  );
  const workerPool = {
    total: configuredTotal ?? sum(enabled.map(({ worker }) => worker.capacity)),
    running: enabled.flatMap((worker) => worker.runningTasks),
  };
  if (capacityReply.status === 403 && workers.length > 0) return workerPool;

  const { currentClusterCapacity, maximumCapacityWithAutoScale } = wire.decode(
    wire.totalCapacity,
    capacityReply,
    'totalWorkerCapacity',
  );
  const isUnlimited = Math.abs(currentClusterCapacity) >= UNLIMITED_CAPACITY;
  const otherCapacity = currentClusterCapacity - sum(workers.map(({ worker }) => worker.capacity));
  if (workers.length > 0 && !isUnlimited && otherCapacity <= 0) return workerPool;

  const runners = workers.length > 0 ? await readRunners(http) : new Set(['k8s']);
  if (!runners.has('k8s')) return workerPool;
  const path = `${wire.OVERLORD}/tasks?state=running`;
  const tasks = wire.decode(wire.taskList, await http.send({ service: 'overlord', path }), path);
  const onWorkers = new Set(workers.flatMap((worker) => worker.runningTasks));
  // The default limit is on Sluice's tasks, so other tasks do not count against it.
  const countsOthers = !isUnlimited || configuredTotal !== undefined;
  const capacity = workers.length > 0 ? otherCapacity : Math.max(0, otherCapacity, maximumCapacityWithAutoScale);
  const kubernetesPool = {
    total: configuredTotal ?? (isUnlimited ? DEFAULT_KUBERNETES_SLOTS : capacity),
    running: tasks
      .filter(({ id, group }) => isOwnTask(group) || (countsOthers && !onWorkers.has(id)))
      .map(({ id }) => id),
  };
  const countFree = ({ total, running }: Slots): number => total - running.length;
  if (!runners.has('worker') || countFree(kubernetesPool) <= countFree(workerPool)) return kubernetesPool;
  return { ...workerPool, running: [...new Set([...workerPool.running, ...kubernetesPool.running.filter(isOwnTask)])] };
}

/** The runners to which k8sAndWorker sends Sluice's tasks. Both, if the Overlord's settings cannot be read. */
async function readRunners(http: DruidHttp): Promise<Set<string>> {
  const properties = await readProperties(http, 'overlord');
  if (!properties) return new Set(['k8s', 'worker']);
  // A worker that has just left is still in the total capacity.
  if (properties['druid.indexer.runner.type'] !== 'k8sAndWorker') return new Set(['worker']);
  const strategy = properties[`${STRATEGY}.type`] ?? 'k8s';
  if (strategy !== 'taskType') return new Set([strategy]);
  const overrides = z
    .record(z.string(), z.string())
    .parse(JSON.parse(properties[`${STRATEGY}.taskType.overrides`] ?? '{}'));
  return new Set(TASK_TYPES.map((type) => overrides[type] ?? properties[`${STRATEGY}.taskType.default`] ?? 'k8s'));
}
