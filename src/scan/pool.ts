import PQueue from 'p-queue';
import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { constants, getPriority, setPriority } from 'node:os';
import { extname, join } from 'node:path';
import { UnavailableError } from '../model/errors.ts';
import { formatDuration, MINUTE } from '../model/time.ts';
import type { Config } from '../spec/config-schema.ts';
import { estimateTextBytes } from './optional-work.ts';
import type { ScanRequest, ScanResult } from './scan.ts';

export interface ScanOptions {
  signal?: AbortSignal;
  /** Higher goes first. */
  priority?: number;
}

export interface ScanLoad {
  processCount: number;
  /** Of the text that is being read, or waits for a process. */
  pendingBytes: number;
}

/** Reads whole files, off the event loop. */
export interface Scanner {
  /** Without it, no optional work is done. */
  readonly load?: ScanLoad;
  scanFile(request: ScanRequest, options?: ScanOptions): Promise<ScanResult>;
}

export interface ScanMessage {
  s3: Config['s3'];
  request: ScanRequest;
}

export type ScanReply = { result: ScanResult } | { outage: string; refused: boolean };

const ENTRY_POINT = join(import.meta.dirname, `process${extname(import.meta.filename)}`);
const IDLE_TIMEOUT_MS = MINUTE;
const INITIAL_HEAP_MB = 256;

/** Processes instead of threads, since a file that exhausts memory must end only its own scan. */
export class ScanPool implements Scanner, Disposable {
  readonly load: ScanLoad;
  private readonly queue: PQueue;
  private readonly idleChildren = new Map<ChildProcess, NodeJS.Timeout>();
  private readonly closed = new AbortController();
  private readonly config: Pick<Config, 's3' | 'scans' | 'tasks'>;

  constructor(config: Pick<Config, 's3' | 'scans' | 'tasks'>) {
    this.config = config;
    this.load = { processCount: config.scans.processes, pendingBytes: 0 };
    this.queue = new PQueue({ concurrency: config.scans.processes });
  }

  scanFile(request: ScanRequest, { signal, priority }: ScanOptions = {}): Promise<ScanResult> {
    const aborted = AbortSignal.any([this.closed.signal, ...(signal ? [signal] : [])]);
    const bytes = estimateTextBytes(request.object);
    this.load.pendingBytes += bytes;
    return this.queue
      .add(() => this.runInChild(request, aborted), { priority })
      .finally(() => (this.load.pendingBytes -= bytes));
  }

  [Symbol.dispose](): void {
    this.closed.abort();
    for (const child of this.idleChildren.keys()) child.kill('SIGKILL');
  }

  private async runInChild(request: ScanRequest, aborted: AbortSignal): Promise<ScanResult> {
    aborted.throwIfAborted();
    const { s3, scans, tasks } = this.config;
    const child = this.takeChild();
    const finished = new AbortController();
    const timeout = AbortSignal.timeout(tasks.timeout);
    const signal = AbortSignal.any([aborted, timeout, finished.signal]);
    const holdFile = (cause: string): ScanResult => ({
      kind: 'held',
      hold: { code: 'scan_limit', message: `Reading ${request.object.key} ${cause}.` },
    });
    child.send({ s3, request } satisfies ScanMessage);
    let outcome: unknown[];
    try {
      outcome = await Promise.race([once(child, 'message', { signal }), once(child, 'exit', { signal })]);
    } catch (error) {
      child.kill('SIGKILL');
      if (timeout.aborted) return holdFile(`exceeded tasks.timeout (${formatDuration(tasks.timeout)})`);
      throw error;
    } finally {
      finished.abort();
    }
    if (child.signalCode === 'SIGABRT') return holdFile(`needs more than scans.heapMb (${scans.heapMb} MB)`);
    if (child.signalCode !== null || child.exitCode !== null)
      return holdFile(
        `ended its process with ${child.signalCode ?? child.exitCode}, perhaps at the host's memory limit`,
      );

    this.idleChildren.set(child, setTimeout(() => this.removeChild(child).kill('SIGKILL'), IDLE_TIMEOUT_MS).unref());
    const reply = outcome[0] as ScanReply;
    if ('result' in reply) return reply.result;
    throw new UnavailableError('s3', reply.outage, reply.refused);
  }

  private takeChild(): ChildProcess {
    const [idle] = this.idleChildren.keys();
    if (idle) return this.removeChild(idle);
    const { heapMb } = this.config.scans;
    // A scan allocates little but buffers, so a heap that starts small never grows, and is collected again and again.
    const execArgv = [
      `--max-old-space-size=${heapMb}`,
      `--initial-heap-size=${Math.min(INITIAL_HEAP_MB, heapMb >> 1)}`,
    ];
    const child = fork(ENTRY_POINT, { execArgv, stdio: ['ignore', 'ignore', 'ignore', 'ipc'] });
    child.on('exit', () => this.removeChild(child)).on('error', () => this.removeChild(child));
    // Where cores are scarce, the API and the reconcile loop go first.
    if (child.pid !== undefined)
      setPriority(child.pid, Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL));
    return child;
  }

  private removeChild(child: ChildProcess): ChildProcess {
    clearTimeout(this.idleChildren.get(child));
    this.idleChildren.delete(child);
    return child;
  }
}
