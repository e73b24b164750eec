import { groupByPartition } from '../../src/sources/listing.ts';
import { scanKeys } from '../../src/sources/scan.ts';

export async function listPartitions(store, spec, range) {
  return groupByPartition(store, spec, await scanKeys(store, spec.template, range), range, []);
}
