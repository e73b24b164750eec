import type { TaskFault } from '../model/run.ts';

/** What a fault calls for. The first three arise before anything can have been published. */
export type FaultClass =
  | 'no-rows'
  | 'bad-data'
  | 'refused'
  | 'retry'
  | 'fewer-slots'
  | 'larger-segments'
  | 'larger-frames'
  | 'other-join'
  | 'native'
  /** Try once more, then natively. */
  | 'unknown';

const CODES: Record<Exclude<FaultClass, 'unknown'>, string> = {
  'no-rows': 'InsertCannotBeEmpty',
  'bad-data':
    'CannotParseExternalData TooManyWarnings InvalidField InvalidNullByte InsertTimeNull InsertTimeOutOfBounds',
  refused: 'StatementRefused ColumnNameRestricted QueryNotSupported',
  retry:
    'Canceled InsertLockPreempted WorkerFailed WorkerRpcFailed TooManyAttemptsForJob TooManyAttemptsForWorker InsertCannotAllocateSegment Timeout Forgotten',
  'fewer-slots': 'TaskStartTimeout TooManyWorkers',
  'larger-segments': 'TooManyPartitions TooManySegmentsInTimeChunk',
  'larger-frames': 'RowTooLarge',
  'other-join': 'BroadcastTablesTooLarge',
  native:
    'NoMsq NotEnoughMemory NotEnoughTemporaryStorage TooManyColumns TooManyClusteredByColumns ColumnTypeNotSupported TooManyInputFiles TooManyBuckets DurableStorageConfiguration',
};

/** Druid has no code for these: a file that is damaged past its header, or a value of a form that the task cannot take. */
const BAD_DATA =
  /Max parse exceptions|ParseException|Could not transform value|cannot cast \[|multi-value|ZipException|ZLIB|ZstdIOException|Zstd.*(corrupt|trunc)|Truncated source|BZip2|bad block header|Unexpected end of stream|ParquetDecoding|not a Parquet|could not decompress|can not read class org\.apache\.parquet|AvroRuntimeException|Invalid sync|Malformed ORC|Value cannot fit|overflow/i;

/** Druid's own trouble, which is no reason to change engines. */
const INTERRUPTED =
  /shutdown request|worker.*(disappeared|vanished)|(disappeared|not found) on.*worker|InterruptedException|revoked|Killed|Canceled as|Unable to execute HTTP request|Status Code: 50\d/i;

export function classifyFault({ code, message }: TaskFault): FaultClass {
  const byCode = Object.entries(CODES).find(([, codes]) => codes.split(' ').includes(code));
  if (byCode) return byCode[0] as FaultClass;
  if (INTERRUPTED.test(message)) return 'retry';
  return BAD_DATA.test(message) && !message.includes('StackOverflow') ? 'bad-data' : 'unknown';
}

/** A reader that crashes, hangs or runs out of memory on one file gives these. */
const FILE_DEPENDENT_CODES = new Set([
  'WorkerFailed',
  'WorkerRpcFailed',
  'TooManyAttemptsForJob',
  'TooManyAttemptsForWorker',
  'Timeout',
  'NotEnoughMemory',
  'RowTooLarge',
]);

export function mayBeCausedByFile(fault: TaskFault): boolean {
  return FILE_DEPENDENT_CODES.has(fault.code) || classifyFault(fault) === 'unknown';
}

export function cannotHavePublished(fault: TaskFault): boolean {
  return ['no-rows', 'bad-data', 'refused'].includes(classifyFault(fault));
}

/** Sluice fails a task on a bad row by giving it a null time, so Druid's text for that names the wrong cause. */
export function describeFault({ code, message }: TaskFault): string {
  if (code === 'InvalidNullByte') return 'A value has a NUL character, which only native tasks can store (see engine).';
  const isRowCheck =
    code === 'InsertTimeNull' || /Timestamp\[null\]|Could not transform value for __time/.test(message);
  return isRowCheck
    ? 'A row has a bad value, is outside the hours that the task writes, or overflows a long sum.'
    : `${code}: ${message}`;
}
