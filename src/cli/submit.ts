import { setMaxListeners } from 'node:events';
import { RequestWaiter } from '../controller/request-waiter.ts';
import { Loop, type Runtime } from '../controller/runtime.ts';
import { isSqliteClaimed } from '../ledger/sqlite-lock.ts';
import { hasAnswer, type RequestRecord } from '../model/request.ts';
import { MINUTE, SECOND } from '../model/time.ts';
import { isPostgres } from '../spec/load.ts';
import { readLeader } from '../status/status.ts';
import { readRequestView } from '../status/views.ts';
import { runLoopUntil } from './drive.ts';
import { EXIT, type Options } from './program.ts';
import { Progress } from './progress.ts';
import { renderRequest } from './render.ts';
import { print, type Session } from './session.ts';

const IDLE_TIMEOUT_MS = 10 * MINUTE;

/** The options of every command that adds a request. */
export interface RequestOptions extends Options {
  wait: boolean;
  key?: string;
}

export function getCallerName(): string {
  return `cli:${process.env.USER ?? process.env.USERNAME ?? 'unknown'}`;
}

export function isSuccessful({ state }: Pick<RequestRecord, 'state'>): boolean {
  return state === 'queryable' || state === 'empty' || state === 'done';
}

/** Prints the request, by default once it has an answer. Returns the exit code. */
export async function reportRequest(
  session: Session,
  runtime: Runtime,
  added: RequestRecord,
  options: RequestOptions,
): Promise<number> {
  const [request = added] = options.wait ? await waitForAnswers(session, runtime, [added]) : [];
  print(options, await readRequestView(runtime.ledger, request), renderRequest);
  if (!options.wait) return EXIT.ok;
  const error = hasAnswer(request) ? undefined : (await runtime.ledger.get('tables', request.datasource))?.error;
  if (error) console.error(`${error}\nThe request stays in the ledger for the next controller.`);
  return isSuccessful(request) ? EXIT.ok : EXIT.trouble;
}

/** A running controller applies the requests. While there is none, this process is the controller. */
export async function waitForAnswers(
  session: Session,
  runtime: Runtime,
  added: RequestRecord[],
  progress = new Progress(session),
): Promise<RequestRecord[]> {
  const { store, signal } = session;
  const answers = new RequestWaiter(runtime);
  let requests = added;
  const pollAnswers = async (waitMs = 0): Promise<boolean> => {
    requests = await Promise.all(
      requests.map(async (request) =>
        hasAnswer(request) ? request : ((await answers.waitForResult(request.id, waitMs, signal)) ?? request),
      ),
    );
    return requests.every(hasAnswer);
  };
  // Each waiting request adds a listener.
  setMaxListeners(0, signal);
  const { ledger: location } = runtime.config;
  const isClaimed = (): boolean => !isPostgres(location) && isSqliteClaimed(location);
  while (!signal.aborted && !(await pollAnswers())) {
    const hasLeader = isPostgres(location) ? await readLeader(runtime.ledger, runtime.clock.now()) : isClaimed();
    const loop = hasLeader ? undefined : Loop.create(runtime, store);
    const isDone = async (): Promise<boolean> => (await pollAnswers()) || isClaimed();
    if (loop && !(await runLoopUntil(session, loop, progress, IDLE_TIMEOUT_MS, isDone))) break;
    await progress.draw();
    await pollAnswers(SECOND);
  }
  progress.clear();
  return requests;
}
