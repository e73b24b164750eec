import { destination, pino, type Logger } from 'pino';
import { listClusterNames } from '../controller/clusters.ts';
import { getSpec } from '../controller/requests.ts';
import { Loop, openRuntime, type Observer, type Runtime } from '../controller/runtime.ts';
import { SpecStore } from '../controller/spec-store.ts';
import { InputError } from '../model/errors.ts';
import type { Config } from '../spec/config-schema.ts';
import { getSpecSettings } from '../spec/load.ts';
import type { Spec } from '../spec/spec.ts';
import { readConfig } from './config.ts';
import type { Options } from './program.ts';

export interface Session {
  config: Config;
  log: Logger;
  /** One for each cluster, or only that of --cluster. */
  runtimes: Runtime[];
  store: SpecStore;
  /** The specs of the tables named, or all. */
  specs: Spec[];
  /** Aborts at SIGTERM or SIGINT. */
  signal: AbortSignal;
}

interface Needs {
  tables?: string[];
  readOnly?: boolean;
  /** Where JSON lines go: 1 is standard output, 2 standard error. Without it, nothing is logged. */
  logTo?: 1 | 2;
  codeWhenCutShort?: number;
}

const STOP_GRACE_MS = 8000;

function createLogger(config: Config, logTo?: 1 | 2): Logger {
  const formatters = { level: (level: string) => ({ level }) };
  return pino(
    { level: logTo ? config.log : 'silent', base: undefined, timestamp: pino.stdTimeFunctions.isoTime, formatters },
    destination({ fd: logTo ?? 2, sync: true }),
  );
}

/** Opens what a command needs, and closes it whatever happens. */
export async function withSession<T>(
  options: Options,
  { tables = [], readOnly, logTo, codeWhenCutShort = 1 }: Needs,
  command: (session: Session) => Promise<T>,
): Promise<T> {
  const config = readConfig(options);
  const names = listClusterNames(config);
  if (options.cluster !== undefined && !names.includes(options.cluster))
    throw new InputError(`The config has no cluster ${options.cluster}, only ${names.join(' and ')}.`);
  const store = new SpecStore([config.specs], names, getSpecSettings(config)).reload();
  if (store.errors.length > 0 && (store.specs.length === 0 || tables.some((table) => !store.find(table))))
    throw new InputError(store.errors.join('\n'));
  const specs = tables.length > 0 ? tables.map((table) => getSpec(store.specs, table)) : store.specs;
  if (tables.length > 0) store.only = tables;

  const stop = new AbortController();
  const abort = (): void => {
    stop.abort();
    // A call that hangs is not waited for. The ledger survives that as it does a crash.
    setTimeout(() => process.exit(codeWhenCutShort), STOP_GRACE_MS).unref();
  };
  if (!readOnly) process.once('SIGTERM', abort).once('SIGINT', abort);
  const log = createLogger(config, logTo);
  await using resources = new AsyncDisposableStack();
  const opened: Runtime[] = [];
  // The first cluster's ledger is always migrated first: on PostgreSQL, it would take another's tables for its own.
  for (const name of names) opened.push(resources.use(await openRuntime(config, log, readOnly, name)));
  const runtimes = opened.filter(({ cluster }) => (options.cluster ?? cluster) === cluster);
  return await command({ config, log, runtimes, store, specs, signal: stop.signal });
}

export function createLoops({ runtimes, store }: Session, observer?: Observer): Loop[] {
  return runtimes.map((runtime) => {
    const loop = Loop.create(runtime, store, observer);
    if (!loop) throw createLedgerInUseError(runtime.config.ledger);
    return loop;
  });
}

export function createLedgerInUseError(ledger: string): Error {
  return new Error(`Another controller is using the ledger ${ledger}. Replicas need PostgreSQL.`);
}

export function print<T>({ json }: Options, value: T, render: (value: T) => string): void {
  console.log(json ? JSON.stringify(value, undefined, 2) : stripControlCharacters(render(value)));
}

/** Keys and rows from files must not drive the terminal. */
export function stripControlCharacters(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, '\uFFFD');
}
