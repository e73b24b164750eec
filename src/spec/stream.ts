import { isAllTime, type Interval } from '../model/interval.ts';
import { alignInterval } from '../model/time.ts';
import type { Spec } from './spec.ts';
import type { Finding } from './yaml-file.ts';

/** Druid's default for the locks of batch tasks. Those of a stream have a higher one. */
export const BATCH_LOCK_PRIORITY = 50;

export function checkStream({ stream, definition, sources, context }: Spec): Finding[] {
  if (!stream) return [];
  const messages = [
    definition.type !== 'partitioned' && 'is not for a snapshot or a derived table',
    sources.some(({ template }) => template.unit !== 'hour' && template.unit !== 'day') &&
      'needs a source.path with days or hours, which tells whether an hour has its files',
    sources.some(({ source: { ready } }) => !(ready.marker ?? ready.manifest ?? ready.trigger)) &&
      "needs source.ready with a marker, a manifest or trigger: true. A quiet period could pass with half of an hour's files",
    Number(context?.priority) > BATCH_LOCK_PRIORITY &&
      `needs a context.priority of at most ${BATCH_LOCK_PRIORITY}, or Sluice's tasks could make the stream's fail`,
  ];
  return messages.flatMap((message) => (message ? { path: ['stream'], message } : [])).slice(0, 1);
}

/** When the chunks of `interval` are old enough to take files. Without `stream`, they always are. */
export function getReplaceTime({ stream, freshLayout }: Spec, interval: Interval): number {
  return stream && !isAllTime(interval)
    ? alignInterval(interval, freshLayout.chunk).end + stream.replaceAfter
    : -Infinity;
}

/** Files that land before their chunk may be replaced do not spend the SLA meanwhile. */
export function getSlaStart(spec: Spec, sourcePartition: Interval, landedAt: number): number {
  return Math.max(landedAt, getReplaceTime(spec, sourcePartition));
}
