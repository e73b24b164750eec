import { isAllTime, type Interval } from './interval.ts';
import { formatTime } from './time.ts';

/** What clears each hold. TABLE, RANGE and HASH are filled in. */
const FIXES = {
  not_ready: 'Write the marker or manifest, or run: sluice trigger TABLE RANGE',
  ambiguous_change:
    'Set source.writes in the spec: append keeps the rows of the files that are gone, overwrite removes them.',
  sources_gone:
    'Put the files back (for a derived table, rebuild its input), or keep the rows as they are (sluice adopt TABLE RANGE), or give up the rows of the missing files (sluice rebuild TABLE RANGE --force).',
  unexplained_segments:
    'Replace them with the rows of the files (sluice rebuild TABLE RANGE), or accept them as the rows of the files (sluice adopt TABLE RANGE).',
  segments_missing:
    'Load them again from their files, which only hours from source.startAt on have (sluice rebuild TABLE RANGE), or accept the loss (sluice adopt TABLE RANGE).',
  adopted_chunk:
    'Replace its rows with those of the files (sluice rebuild TABLE RANGE), or keep them as they are, without the change (sluice adopt TABLE RANGE).',
  files_differ:
    'Replace its rows with those of the files (sluice rebuild TABLE RANGE), or keep them all the same (sluice adopt TABLE RANGE --force).',
  start_in_chunk: 'Move source.startAt to the start or the end of that interval, then run: sluice adopt TABLE RANGE',
  missing_column:
    "Set renamedFrom in the input's spec, or run the command for the input that this hold names. If nulls are right there: sluice confirm TABLE --plan-hash HASH",
  rename_conflict: 'Remove renamedFrom. To fill the new column from the files instead, rebuild the earlier hours.',
  unreadable_file: 'Upload a repaired file under the same key, or change the spec. Either clears this by itself.',
  needs_staging:
    'Set staging: s3://bucket/prefix/ in the config, and restart Sluice. It then transcodes the file, and loads the copy.',
  staging_refused:
    'Correct staging in the config, or let Sluice list, read, write and delete below it. This then clears by itself.',
  scan_limit:
    'Upload the rows as smaller files or records. Or raise that limit, restart Sluice, and run: sluice retry TABLE RANGE',
  file_refused: 'Restore the object from its archive, or let Sluice read it. Either clears this by itself.',
  schema_drift:
    'Upload a repaired file under the same key. If the field has another name there, list both names in the spec, as in from: [amount, price]. If records may lack it, declare the column optional: true.',
  column_type:
    'Declare the column with a type that fits, such as json for a struct or strings for a list, or upload a file that has another type.',
  type_changed: 'Upload a repaired file under the same key. If the new type is meant: sluice retry TABLE RANGE',
  bad_rows:
    'Upload a repaired file under the same key, change the spec, or raise badRows.max to its number of bad rows.',
  sum_overflow: 'Give that metric type: double, or upload a repaired file under the same key.',
  time_zone: 'Set source.zone (for the path) or time.zone (rows). If the times are right: sluice retry TABLE RANGE',
  statement_refused: "Correct the spec or Druid's set-up, then run: sluice retry TABLE RANGE",
  attempts_exhausted: 'Remove the cause, then run: sluice retry TABLE RANGE',
  no_engine:
    'Set engine: auto in the spec, or remove what needs MSQ. Or load the druid-multi-stage-query extension, and give it two slots.',
  null_handling: 'Set druid.generic.useDefaultValueForNull=false on every Druid service.',
  paused: 'sluice resume TABLE',
  cancelled: 'sluice retry TABLE RANGE',
  not_loaded: "Check the Historicals' free space and the table's load rules. This clears when the Broker serves it.",
  mixed_columns: 'Give the chunk one set of columns: sluice rebuild TABLE RANGE',
  totals_mismatch: 'Look into the cause, then run: sluice retry TABLE RANGE',
  snapshot_shrank: 'Upload the whole snapshot. If it is meant to be so small: sluice confirm TABLE --plan-hash HASH',
  hour_overdue: "Deliver the hour's files, or keep the stream's rows as they are: sluice adopt TABLE RANGE",
  hour_shrank: 'Deliver the missing files. If there are meant to be so few rows: sluice confirm TABLE --plan-hash HASH',
  stream_mismatch: "Make the supervisor's segmentGranularity fit the spec's chunk, or make chunk as large.",
  spec_change:
    'Read what it does (sluice plan TABLE), then undo the edit or run: sluice confirm TABLE --plan-hash HASH',
  snapshot_in_future: 'Move the files to the directory of their real date, or delete them.',
  source_moved: 'Undo the edit of source.path, or run: sluice confirm TABLE --plan-hash HASH',
  other_ledger:
    'Stop one of the two controllers. If this one is to write the table: sluice confirm TABLE --plan-hash HASH',
  table_format: 'Point source.path at plain files, such as an export of that table.',
} as const;

export type HoldCode = keyof typeof FIXES;
export const HOLD_CODES = Object.keys(FIXES) as HoldCode[];

/** Work that needs an operator. */
export interface Hold {
  code: HoldCode;
  message: string;
  /** Identifies what `confirm` would accept. Set on the holds that it clears. */
  planHash?: string;
}

/** Why some work is not running. With a `hold` code it needs an operator; without, it ends by itself. */
export interface BlockReason {
  hold?: HoldCode;
  message: string;
  planHash?: string;
  intervals: Interval[];
  deliveries: string[];
  /** When time alone ends the wait. */
  until?: number;
  /** When the files landed that wait to become ready. */
  since?: number;
}

export function toBlockReason(hold: Hold, intervals: Interval[], deliveries: string[] = []): BlockReason {
  return { hold: hold.code, message: hold.message, planHash: hold.planHash, intervals, deliveries };
}

/** Holds that come from a task's failure, not from the data. */
export function isFailure(code: HoldCode): boolean {
  return code === 'statement_refused' || code === 'attempts_exhausted' || code === 'cancelled';
}

/** Holds that came from a refusal of S3 or Druid to authorize a call. */
export function isAccessDenial(hold: Hold | undefined): boolean {
  if (!hold) return false;
  return (
    hold.code === 'file_refused' ||
    hold.code === 'staging_refused' ||
    (isFailure(hold.code) && /403 Forbidden|Status Code: 403|Access ?Denied/.test(hold.message))
  );
}

/** Holds under which no task of the table starts. */
export function stopsTable(code: HoldCode | undefined): boolean {
  return code === 'paused' || code === 'no_engine' || code === 'null_handling' || code === 'other_ledger';
}

/** Holds that say Druid's segments are not the ones that the ledger knows. */
export function isDiscrepancy(hold: Pick<Hold, 'code'> | undefined): boolean {
  return hold?.code === 'unexplained_segments' || hold?.code === 'segments_missing';
}

export function formatFix(code: HoldCode, datasource: string, range: Interval, planHash?: string): string {
  return formatCommand(FIXES[code], datasource, range, planHash);
}

/** Fills in TABLE, RANGE and HASH. */
export function formatCommand(template: string, datasource: string, range: Interval, planHash = ''): string {
  const flags =
    range.end > range.start && !isAllTime(range)
      ? ` --from ${formatTime(range.start)} --to ${formatTime(range.end)}`
      : '';
  const values: Record<string, string> = {
    TABLE: datasource,
    ' RANGE': flags,
    ' --plan-hash HASH': planHash && ` --plan-hash ${planHash}`,
  };
  return template.replace(/TABLE| RANGE| --plan-hash HASH/g, (placeholder) => values[placeholder] ?? '');
}
