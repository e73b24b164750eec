// On MiddleManagers each worker is a new JVM, so fewer can be as quick. Only a table's own tasks can show that.
import type { TaskSample } from '../model/table.ts';
import { getMin, groupBy } from '../model/util.ts';

/** Older ones are forgotten, which has the other counts tried again. */
const MAX_SAMPLES = 48;
/** The first task on a JVM is slow, so the usual count is measured several times. */
const MIN_SAMPLES = 3;
const MAX_SIZE_RATIO = 1.5;
const MAX_SLOWDOWN = 1.1;
/** A trial may take twice as long, and must be far from the SLA even then. */
const MAX_SLA_SHARE = 0.2;

export function addTaskSample(samples: TaskSample[] = [], sample: TaskSample): TaskSample[] {
  return [...samples, sample].slice(-MAX_SAMPLES);
}

/** The fewest workers that were nearly as quick as any number, or half of those for a trial. Undefined for no limit. */
export function chooseWorkerLimit(samples: TaskSample[] = [], bytes: number, slaMs: number): number | undefined {
  const similar = samples.filter((sample) => Math.max(sample.bytes / bytes, bytes / sample.bytes) <= MAX_SIZE_RATIO);
  const results = groupBy(similar, ({ workerCount }) => workerCount)
    .map((group) => ({
      workerCount: group[0].workerCount,
      sampleCount: group.length,
      ms: getMin(group.map((sample) => (sample.ms * bytes) / sample.bytes)),
    }))
    .sort((a, b) => a.workerCount - b.workerCount);
  const [fewest, most] = [results[0], results.at(-1)];
  const bestMs = getMin(results.map(({ ms }) => ms));
  const chosen = results.find(({ ms }) => ms <= bestMs * MAX_SLOWDOWN);
  if (!chosen || !most || most.sampleCount < MIN_SAMPLES) return undefined;
  if (chosen === fewest && chosen.workerCount > 1 && chosen.ms <= slaMs * MAX_SLA_SHARE)
    return Math.ceil(chosen.workerCount / 2);
  return chosen === most ? undefined : chosen.workerCount;
}
