import type { Random } from './random.ts';
import type { PartitionedSettings, RowGranularity, TableSettings, TierSettings, ValueColumn } from './settings.ts';

export type Scenario = ReturnType<typeof createScenario>;

/** Each seed has its own tables and fault rates, so that common faults do not mask rare ones in every seed. */
export function createScenario(random: Random) {
  const drawRate = (maximum: number, share = 0.55): number =>
    random.nextBoolean(share) ? random.nextFraction() * maximum : 0;
  const ledgerFault = random.nextBoolean(0.3) ? random.pickItem(['restore', 'loss', 'second']) : undefined;
  return {
    tables: createTables(random, ledgerFault !== undefined),
    // Days pass between phases, so that files can expire and chunks age.
    phaseCount: random.pickItem([1, 1, 1, 1, 1, 2, 2, 2, 2, 3]),
    hasExpiry: random.nextBoolean(0.45),
    hasBadRows: random.nextBoolean(0.3),
    ledgerFault,
    slots: random.pickItem([1, 2, 4, 4, 8]),
    rates: {
      coordinatorRun: random.pickItem([0.15, 0.6, 0.6]),
      crash: drawRate(0.004),
      freeze: drawRate(0.003),
      slowCall: drawRate(0.01, 0.35),
      lostCall: drawRate(0.02),
      taskFault: drawRate(0.4),
      outage: drawRate(0.05),
      taskHistoryLoss: drawRate(0.05),
      compaction: drawRate(0.2),
      omittedKey: drawRate(0.3),
      corruptListing: drawRate(0.1, 0.25),
      clockStep: drawRate(0.12, 0.2),
      request: drawRate(0.2),
      holdFix: drawRate(0.3),
      specEdit: drawRate(0.25),
      columnEdit: drawRate(0.2, 0.8),
      pathEdit: drawRate(0.15, 0.2),
      foreignWrite: drawRate(0.12, 0.15),
      markUnused: drawRate(0.12, 0.15),
      // Only the ledger that loaded a file can tell that it was moved or delisted.
      move: ledgerFault ? 0 : drawRate(0.5),
      delisting: ledgerFault ? 0 : drawRate(0.5, 0.8),
      truncation: drawRate(0.2),
    },
  };
}

function createTables(random: Random, hasLedgerFault: boolean): TableSettings[] {
  const events = createPartitionedTable(random, 'events');
  // Only the ledger that loaded a file knows its `{loadTime}`.
  if (hasLedgerFault && events.timeColumn === '{loadTime}') events.timeColumn = 'ts';
  const snapshot: TableSettings = {
    type: 'snapshot',
    datasource: 'names',
    readiness: random.pickItem(['marker', 'manifest']),
    // No operator resolves the holds that a ledger fault raises in the history table.
    keepsHistory: !hasLedgerFault && random.nextBoolean(0.5),
  };
  const roll = random.nextFraction();
  if (roll < 0.68) return [events];
  if (roll < 0.84) return [snapshot];
  const inputs = [events, ...random.pickItem([[], [snapshot], [createPartitionedTable(random, 'records')]])];
  const report: TableSettings = {
    type: 'derived',
    datasource: 'report',
    inputs: inputs.map(({ datasource }) => datasource),
    optionalInput: random.nextBoolean(0.4) ? 'records' : undefined,
    eventTimeInput: snapshot.keepsHistory ? snapshot.datasource : undefined,
    valueSource: events.valueColumn?.name,
  };
  const summary: TableSettings = { type: 'derived', datasource: 'summary', inputs: ['report'] };
  return [...inputs, report, ...(random.nextBoolean(0.4) ? [summary] : [])];
}

function createPartitionedTable(random: Random, datasource: string): PartitionedSettings {
  const isLatest = random.nextBoolean(datasource === 'records' ? 0.7 : 0.12);
  const hasTimeField = isLatest || datasource === 'records' || random.nextBoolean(0.75);
  const compacts = random.nextBoolean(0.6);
  const valueColumn: ValueColumn = {
    name: 'value0',
    fields: [...random.pickItem([['a'], ['a', 'b']] as const)],
    earlierNames: [],
    isRenameDeclared: false,
  };
  const settings: PartitionedSettings = {
    type: 'partitioned',
    layout: 'hour',
    datasource,
    bucket: 'b',
    prefix: datasource,
    sourceNames: random.nextBoolean(0.15) ? ['x', 'y'] : ['x'],
    readiness: random.pickItem(['quiet', 'quiet', 'marker', 'marker', 'manifest']),
    writes: random.pickItem([undefined, 'append', 'overwrite']),
    hasCapture: random.nextBoolean(0.15),
    isLatest,
    timeColumn: hasTimeField ? 'ts' : random.pickItem(['{hour}', '{hour}', '{loadTime}']),
    zone: 'UTC',
    lateness: random.pickItem(['0s', '2h']),
    maxBadRows: random.pickItem([0, 0, 5]),
    granularity: 'minute',
    compacts,
    tiers: compacts ? createTiers(random, 'minute') : [],
    dropAfterDays: random.nextBoolean(0.2) ? random.pickItem([1, 2, 5, 400]) : undefined,
    valueColumn: datasource === 'events' && random.nextBoolean(0.35) ? valueColumn : undefined,
    isTakeover: hasTimeField && !isLatest && random.nextBoolean(0.15),
  };
  // The oracle has the times of `{hour}`, of `{loadTime}` and of a takeover only for hourly directories.
  const mayVary = settings.timeColumn === 'ts' && !settings.isTakeover && random.nextBoolean(0.5);
  const layout = mayVary
    ? random.pickItem(['dayFirst', 'minute', 'epoch', 'day', 'day', 'undated', 'undated'] as const)
    : 'hour';
  return { ...settings, layout, hasCapture: settings.hasCapture && layout !== 'undated' };
}

/** Tiers that nest, and of which each changes something. */
export function createTiers(random: Random, freshGranularity: RowGranularity): TierSettings[] {
  const dropsDimension = random.nextBoolean(0.3);
  const hourTier: TierSettings = { afterDays: 1, granularity: 'hour', dropsDimension };
  const dayTier: TierSettings = { afterDays: random.pickItem([2, 3, 30]), granularity: 'day', dropsDimension };
  if (freshGranularity === 'day') return [];
  const isHourTierValid = freshGranularity === 'minute' || dropsDimension;
  return isHourTierValid ? [...random.pickItem([[hourTier, dayTier], [hourTier], [dayTier]])] : [dayTier];
}
