import type { Scenario } from './scenario.ts';
import type { PartitionedSettings } from './settings.ts';

/** Replacing `code` in `file` removes a safeguard. `seed` is one that then reports a violation. */
export interface Mutation {
  safeguard: string;
  /** Below src/. */
  file: string;
  code: string;
  replacement: string;
  seed: number;
  /** Narrows the search for another seed to those whose scenario often needs the safeguard. */
  isPromising?: (scenario: Scenario) => boolean;
}

type TableFilter = (table: PartitionedSettings) => boolean;

function hasInput({ tables: [table] }: Scenario, matches: TableFilter): boolean {
  return table?.type === 'partitioned' && matches(table);
}

/** The scenario has one table, which is partitioned. */
function hasTable(scenario: Scenario, matches: TableFilter = () => true): boolean {
  return scenario.tables.length === 1 && hasInput(scenario, matches);
}

/** The controller is rarely interrupted, so it sees most intermediate states. */
function isQuiet({ rates }: Scenario): boolean {
  return rates.crash + rates.freeze + rates.outage + rates.lostCall + rates.corruptListing === 0;
}

export const MUTATIONS: Mutation[] = [
  {
    safeguard: 'comparing segments after a task failed',
    file: 'runs/faults.ts',
    code: "['no-rows', 'bad-data', 'refused'].includes(classifyFault(fault))",
    replacement: 'true',
    seed: 97,
    isPromising: (scenario) => hasTable(scenario) && scenario.rates.taskFault > 0.3,
  },
  {
    safeguard: "waiting for the Broker's timeline",
    file: 'runs/availability.ts',
    code: '!servesAll(served, expected)',
    replacement: 'false',
    seed: 50,
  },
  {
    safeguard: 'checking the totals of a reindex',
    file: 'runs/types/reindex.ts',
    code: 'wrong.length > 0',
    replacement: 'false',
    seed: 18042,
    isPromising: (scenario) =>
      hasTable(scenario, (table) => table.tiers.length > 1) &&
      scenario.phaseCount > 1 &&
      scenario.rates.taskFault > 0.35,
  },
  {
    safeguard: 'storing the reason for a loss before the write',
    file: 'runs/effects.ts',
    code: '{ ...run, ...verdict.clearance }',
    replacement: '{ ...run, ...verdict.clearance, lossReason: undefined }',
    seed: 2,
  },
  {
    safeguard: 'storing the true reason for a loss',
    file: 'tables/types/snapshot.ts',
    code: "lossReason: 'snapshot_replaced'",
    replacement: "lossReason: 'lifecycle_policy'",
    seed: 9,
  },
  {
    safeguard: 'holding a derived hour whose input was coarsened',
    file: 'tables/types/derived-checks.ts',
    code: 'hasLostDetail(input, period, one)',
    replacement: 'false',
    seed: 69,
  },
  {
    safeguard: 'holding a snapshot with a future date',
    file: 'tables/types/snapshot-checks.ts',
    code: 'sourcePartition.start > modifiedAt + DAY',
    replacement: 'false',
    seed: 9,
  },
  {
    safeguard: 'holding a snapshot that shrank',
    file: 'tables/types/snapshot-checks.ts',
    code: 'rowCount >= (previousRowCount ?? 0) * (1 - maxShrink)',
    replacement: 'true',
    seed: 52,
  },
  {
    safeguard: 'counting the rows of a snapshot that the ledger did not load',
    file: 'tables/types/snapshot.ts',
    code: 'isUncounted && (await',
    replacement: 'false && (await',
    seed: 506,
    isPromising: (scenario) =>
      scenario.tables[0]?.type === 'snapshot' && scenario.ledgerFault === 'loss' && scenario.phaseCount > 1,
  },
  {
    safeguard: 'holding the copies under a new prefix',
    file: 'sources/path-edit.ts',
    code: 'if (!files.some(isAwaitingReadiness)) return undefined;',
    replacement: 'return undefined;',
    seed: 66,
  },
  {
    safeguard: 'repairing a tie between two ledgers',
    file: 'runs/resolve-attempt.ts',
    code: 'await listConcurrentTasks(ctx, attempt)',
    replacement: '[]',
    seed: 13857,
    isPromising: (scenario) =>
      hasTable(scenario) && scenario.ledgerFault === 'second' && scenario.rates.slowCall > 0.007 && scenario.slots > 2,
  },
  {
    safeguard: 'holding the files of an hour that was adopted from a stream',
    file: 'plan/data-loss.ts',
    code: 'chunk.origin?.intervalsWithoutFiles ?? []',
    replacement: '[]',
    seed: 120,
  },
  {
    safeguard: "ageing data only by a time that Druid's clock confirms",
    file: 'runs/verified-time.ts',
    code: 'Math.min(clock.now(), (druid.getTime() ?? 0) + MAX_CLOCK_SKEW_MS)',
    replacement: 'clock.now()',
    seed: 22,
  },
  {
    safeguard: "judging a file's age by a clock that S3 agrees with",
    file: 'tables/record-files.ts',
    code: 'estimateStoreTime(ctx, getMax(objects.map(({ modifiedAt }) => modifiedAt)))',
    replacement: 'now',
    seed: 1031,
    isPromising: (scenario) => hasTable(scenario) && scenario.rates.clockStep > 0.1,
  },
  {
    safeguard: 'resetting timers when the clock steps back',
    file: 'controller/controller.ts',
    code: 'now < this.lastPassAt - SECOND',
    replacement: 'false',
    seed: 22,
  },
  {
    safeguard: 'loading skipped files when retention is lengthened',
    file: 'tables/spec-sync.ts',
    code: ' || keepsLonger)',
    replacement: ')',
    seed: 18014,
    isPromising: (scenario) =>
      hasTable(scenario, (table) => table.dropAfterDays === 1) &&
      scenario.phaseCount > 1 &&
      scenario.rates.specEdit > 0.2,
  },
  {
    safeguard: 'storing rejects once',
    file: 'runs/types/rejects.ts',
    code: 'countStoredRows(reason) < (table.erasures ? 1 : rows)',
    replacement: 'true',
    seed: 530,
    isPromising: (scenario) =>
      hasTable(scenario, (table) => table.maxBadRows > 0 && table.timeColumn === 'ts') &&
      scenario.hasBadRows &&
      scenario.phaseCount > 1 &&
      scenario.ledgerFault === 'loss',
  },
  {
    safeguard: "keeping a file's {loadTime}",
    file: 'plan/inputs.ts',
    code: 'isTimedByLoad(spec) ? (file.loadTime',
    replacement: 'false ? (file.loadTime',
    seed: 459,
    isPromising: (scenario) =>
      hasTable(scenario, (table) => table.timeColumn === '{loadTime}') &&
      scenario.phaseCount > 1 &&
      (scenario.rates.clockStep > 0.08 || scenario.rates.request > 0.17),
  },
  {
    safeguard: 'detecting moves',
    file: 'sources/moves.ts',
    code: 'deleted.length === 0',
    replacement: 'true',
    seed: 2145,
    isPromising: (scenario) => hasTable(scenario) && scenario.rates.move > 0.45,
  },
  {
    safeguard: 'retiring a deleted file that has a copy',
    file: 'sources/moves.ts',
    code: 'findReleased(file).length > 0',
    replacement: 'false',
    seed: 303145,
    isPromising: (scenario) =>
      hasTable(scenario) && scenario.rates.move > 0.45 && isQuiet(scenario) && !scenario.rates.foreignWrite,
  },
  {
    safeguard: 'treating zero bytes as a correction',
    file: 'sources/listing.ts',
    code: 'size === 0 ? EMPTY',
    replacement: "size === 0 ? 'ignored'",
    seed: 262,
    isPromising: (scenario) => hasTable(scenario) && scenario.phaseCount > 1 && scenario.rates.truncation > 0.18,
  },
  {
    safeguard: 'following a rewritten manifest',
    file: 'sources/delisting.ts',
    code: 'listing.files.filter(isDelisted)',
    replacement: '[]',
    seed: 9,
    isPromising: (scenario) => scenario.tables[0]?.type === 'snapshot' && scenario.tables[0].readiness === 'manifest',
  },
  {
    safeguard: 'rejecting an HTML page as a listing',
    file: 's3/list-response.ts',
    code: 'IsTruncated === undefined',
    replacement: 'false',
    seed: 53059,
    isPromising: (scenario) =>
      hasTable(scenario) && scenario.rates.corruptListing > 0.09 && scenario.rates.request > 0.17,
  },
  {
    safeguard: 'rejecting a truncated listing without a token',
    file: 's3/list-response.ts',
    code: 'if (!IsTruncated)',
    replacement: 'if (!NextContinuationToken)',
    seed: 52554,
    isPromising: (scenario) =>
      hasTable(scenario) && scenario.rates.corruptListing > 0.09 && scenario.rates.request > 0.17,
  },
  {
    safeguard: 'confirming a deletion',
    file: 'sources/omitted-objects.ts',
    code: 'missingKeys.length === 0',
    replacement: 'true',
    seed: 617,
    isPromising: (scenario) => hasTable(scenario) && scenario.rates.omittedKey > 0.27,
  },
  {
    safeguard: 'probing files again after an edit of source.zone',
    file: 'tables/spec-sync.ts',
    code: 'previous.source !== now.source ||',
    replacement: '',
    seed: 195,
    isPromising: (scenario) =>
      hasTable(scenario, (table) => table.timeColumn === '{hour}') &&
      !scenario.ledgerFault &&
      scenario.rates.specEdit > 0.2,
  },
  {
    safeguard: 'confirming an edit of granularity',
    file: 'plan/edit-checks.ts',
    code: '!isFresh ||',
    replacement: 'true ||',
    seed: 411,
    isPromising: (scenario) =>
      hasTable(scenario, (table) => table.timeColumn === 'ts') && scenario.rates.specEdit > 0.2,
  },
  {
    safeguard: 'confirming an edit of tiers or retention',
    file: 'tables/spec-sync.ts',
    code: 'table.lifecyclePolicy = isHarmless',
    replacement: 'table.lifecyclePolicy = true',
    seed: 416,
    isPromising: (scenario) => hasTable(scenario) && scenario.phaseCount > 1 && scenario.rates.specEdit > 0.2,
  },
  {
    safeguard: 'checking the lifecycle policy before each write',
    file: 'runs/data-loss-check.ts',
    code: 'return isAllowed ?',
    replacement: 'return true ?',
    seed: 57756,
    isPromising: (scenario) =>
      hasTable(scenario, (table) => table.dropAfterDays === 1 || table.dropAfterDays === 2) &&
      scenario.phaseCount > 1 &&
      scenario.rates.specEdit > 0.23,
  },
  {
    safeguard: 'binding confirm to its planHash',
    file: 'tables/confirm.ts',
    code: 'planHash === request.planHash',
    replacement: 'true',
    seed: 1656,
    isPromising: (scenario) =>
      hasTable(scenario) && scenario.phaseCount > 1 && scenario.rates.specEdit > 0.23 && scenario.rates.holdFix > 0.25,
  },
  {
    safeguard: 'holding a rebuild whose files are gone',
    file: 'plan/rebuild-checks.ts',
    code: 'if (deleted[0])',
    replacement: 'if (false)',
    seed: 280,
    isPromising: (scenario) => hasTable(scenario) && scenario.phaseCount > 2 && scenario.hasExpiry,
  },
  {
    safeguard: 'confirming an edit that turns stored values to null',
    file: 'plan/edit-checks.ts',
    code: 'if (nullCount === 0) return undefined;',
    replacement: 'return undefined;',
    seed: 598,
    isPromising: (scenario) => hasTable(scenario, (table) => !!table.valueColumn) && scenario.rates.specEdit > 0.2,
  },
  {
    safeguard: 'confirming an edit that removes a column',
    file: 'plan/edit-checks.ts',
    code: '...removedColumns.map(',
    replacement: '...[].map(',
    seed: 6593,
    isPromising: (scenario) => hasTable(scenario, (table) => !!table.valueColumn) && scenario.rates.specEdit > 0.2,
  },
  {
    safeguard: 'holding a derived hour whose input lacks a column',
    file: 'tables/types/input-columns.ts',
    code: 'if (isPlanAccepted(ctx.table, planHash)) return undefined;',
    replacement: 'return undefined;',
    seed: 18096,
    isPromising: (scenario) =>
      scenario.tables.length > 1 && hasInput(scenario, (table) => !!table.valueColumn) && scenario.rates.specEdit > 0.2,
  },
  {
    safeguard: 'splitting a day that begins before startAt',
    file: 'plan/rebuilds.ts',
    code: 'chunk.start < getWritableInterval(view.spec).start',
    replacement: 'false',
    seed: 54,
    isPromising: (scenario) => hasTable(scenario, (table) => table.isTakeover),
  },
  {
    safeguard: 'comparing an hour with its files before it is adopted',
    file: 'tables/adoption/advance.ts',
    code: "findResult(unit)?.result === 'equal'",
    replacement: 'true',
    seed: 218,
    isPromising: (scenario) => hasTable(scenario, (table) => table.isTakeover),
  },
  {
    safeguard: 'the granularity of an append that may have published',
    file: 'runs/chunk-records.ts',
    code: "run.kind === 'append' ? mergeLayouts",
    replacement: 'false ? mergeLayouts',
    seed: 6013,
  },
];
