import type { Changes } from '../ledger/changes.ts';
import type { Rule } from '../model/load-rules.ts';
import type { TableRecord } from '../model/table.ts';
import type { Context, Services } from '../runs/context.ts';
import type { Spec } from '../spec/spec.ts';
import { refreshFiles, refreshPartitions } from './discovery.ts';
import { createTable } from './spec-sync.ts';
import { createStrategy } from './strategy.ts';

/** What a context needs from whoever leads. */
export interface Leadership extends Pick<
  Context,
  | 'since'
  | 'assertLeader'
  | 'hadOutageSince'
  | 'requestMetadataRefresh'
  | 'getLoadRules'
  | 'getFeatures'
  | 'inputLedger'
  | 'inspector'
  | 'listingTimes'
  | 'pendingQueries'
> {
  epoch: number;
  onCommit(changes: Changes): void;
}

export async function openContext(services: Services, spec: Spec, leadership: Leadership): Promise<Context> {
  const { ledger, clock } = services;
  const stored = await ledger.get('tables', spec.datasource);
  const table: TableRecord = stored ?? createTable(spec, clock.now());
  let committed = JSON.stringify(stored);
  const ctx: Context = {
    ...services,
    spec,
    strategy: createStrategy(spec),
    table,
    since: leadership.since,
    inputLedger: leadership.inputLedger,
    inspector: leadership.inspector,
    listingTimes: leadership.listingTimes,
    pendingQueries: leadership.pendingQueries,
    assertLeader: () => leadership.assertLeader(),
    hadOutageSince: (time) => leadership.hadOutageSince(time),
    requestMetadataRefresh: () => leadership.requestMetadataRefresh(),
    getLoadRules: (): Promise<Rule[]> => leadership.getLoadRules(),
    getFeatures: () => leadership.getFeatures(),
    async commit(changes: Changes): Promise<void> {
      const current = JSON.stringify(table);
      if (current !== committed) changes.put('tables', table);
      if (changes.isEmpty) return;
      await ledger.commit(changes, leadership.epoch);
      committed = current;
      leadership.onCommit(changes);
    },
    refreshPartitions: (ranges) => refreshPartitions(ctx, ranges),
    refreshFiles: (files) => refreshFiles(ctx, files),
  };
  return ctx;
}
