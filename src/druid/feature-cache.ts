import type { Clock } from '../model/clock.ts';
import { SECOND } from '../model/time.ts';
import type { Druid, Features } from './druid.ts';

const MAX_AGE_MS = 30 * SECOND;

const cache = new WeakMap<Druid, { at: number; features: Features }>();

/** All tables of a cluster share one answer. */
export async function getRecentFeatures({ druid, clock }: { druid: Druid; clock: Clock }): Promise<Features> {
  const known = cache.get(druid);
  if (known && clock.elapsed() < known.at + MAX_AGE_MS) return known.features;
  const features = await druid.getFeatures();
  cache.set(druid, { features, at: clock.elapsed() });
  return features;
}
