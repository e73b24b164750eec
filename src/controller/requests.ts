import { z } from 'zod';
import type { Ledger } from '../ledger/ledger.ts';
import { ConflictError, InputError, NotFoundError, TooManyRequestsError } from '../model/errors.ts';
import { computeHash } from '../model/hash.ts';
import type { Interval } from '../model/interval.ts';
import type { Operation, OperationRequest, RequestRecord } from '../model/request.ts';
import { DAY, formatTime, getBucket, HOUR, MINUTE } from '../model/time.ts';
import type { Services } from '../runs/context.ts';
import { planErasure } from '../spec/erasure-plan.ts';
import type { Spec } from '../spec/spec.ts';
import { instant, parseInput } from '../spec/values.ts';
import { findSuggestion } from '../spec/yaml-file.ts';

export const MAX_RANGE_DAYS = 400;
export const MAX_OPEN_REQUESTS = 2000;
export const MAX_CONDITION_LENGTH = 1_000_000;

const hour = instant.refine((time) => time % HOUR === 0, 'must be on a whole UTC hour');
const table = z.strictObject({
  datasource: z.string('must be the name of a table').max(200),
  cluster: z
    .string()
    .max(200)
    .optional()
    .describe('For a table in several clusters. Without it, a trigger goes to all.'),
});
const ranged = table.extend({
  hour: hour.optional().describe('One hour, such as 2026-12-01T10:00:00Z.'),
  from: hour.optional().describe('The first hour of a range.'),
  to: hour.optional().describe('The hour after its last.'),
});

/** What each operation takes, from the command line and over HTTP alike. */
export const ARGUMENTS = {
  trigger: ranged.extend({
    expectFiles: z.int().min(0).optional().describe('Waits until the hours hold this many data files.'),
    startedAt: instant.optional().describe('Starts the SLA clock here, to cover the whole pipeline.'),
  }),
  rebuild: ranged.extend({
    force: z.boolean().optional().describe('Gives up the rows of files that are gone.'),
    planHash: z
      .string()
      .min(1)
      .max(64)
      .optional()
      .describe('From a preview. The request fails if that is out of date.'),
  }),
  verify: ranged,
  adopt: ranged.extend({
    force: z.boolean().optional().describe('Also accepts the hours that differ from their files.'),
  }),
  erase: table.extend({
    where: z
      .string("must be a condition such as user_id = 'u17'")
      .max(MAX_CONDITION_LENGTH)
      .describe('`=` or `IN` on stored dimensions, joined by `AND`.'),
    yes: z.boolean().optional().describe('Without it, the answer is a preview, and nothing changes.'),
  }),
  retry: ranged,
  cancel: ranged.extend({ run: z.string().max(200).optional().describe('Only this run.') }),
  pause: table,
  resume: table,
  confirm: table.extend({
    planHash: z
      .string('must be the planHash of the hold to accept, which GET /v1/status/TABLE and /v1/plan/TABLE show')
      .min(1)
      .max(64)
      .describe('From the hold. No other plan is accepted.'),
  }),
} satisfies Record<Operation, z.ZodType>;

type Arguments = z.output<typeof ARGUMENTS.trigger> & Pick<OperationRequest, 'force' | 'run' | 'planHash'>;

export function getSpec(specs: Spec[], datasource: string): Spec {
  const spec = specs.find((candidate) => candidate.datasource === datasource);
  if (spec) return spec;
  const meant = findSuggestion({ given: datasource, choices: specs.map((candidate) => candidate.datasource) });
  throw new NotFoundError(
    `No spec has the datasource ${JSON.stringify(datasource)}.${meant ? ` Did you mean ${meant}?` : ''}`,
  );
}

/** Checks an operation's arguments. Throws an InputError that names the cause. */
export function parseOperationRequest(
  operation: Operation,
  input: unknown,
  specs: Spec[],
  now: number,
): OperationRequest {
  if (operation === 'erase') {
    const { datasource, cluster, where } = parseInput(ARGUMENTS.erase, input);
    const spec = getSpec(specs, datasource);
    const neighbours = specs.filter(({ clusters }) => clusters.includes(cluster ?? spec.clusters[0] ?? ''));
    return { operation, datasource, cluster, erasure: planErasure(spec, where, neighbours) };
  }
  const {
    datasource,
    hour: single,
    from,
    to,
    ...rest
  } = parseInput(ARGUMENTS[operation] as z.ZodType<Arguments>, input);
  const { timeUnit, ...spec } = getSpec(specs, datasource);
  // `adopt` also takes the history before it.
  const startAt = operation === 'adopt' || operation === 'retry' ? 0 : spec.startAt;
  if (single !== undefined && (from ?? to) !== undefined) throw new InputError('Give hour, or from and to, not both.');
  if ((from === undefined) !== (to === undefined)) throw new InputError('from and to go together.');
  let range: Interval | undefined = single === undefined ? undefined : { start: single, end: single + HOUR };
  if (from !== undefined && to !== undefined) range = { start: from, end: to };

  // A table with one chunk is rebuilt whole, whatever the range.
  if (timeUnit === 'all' && operation === 'rebuild') range ??= getBucket(now, 'hour');
  if (!range && (operation === 'trigger' || operation === 'rebuild'))
    throw new InputError('Give hour, or from and to.');
  if (range && range.end <= range.start)
    throw new InputError('to must be later than from. It is the hour after the last one.');
  if (range && range.end <= startAt)
    throw new InputError(`These hours lie before the spec's startAt, ${formatTime(startAt)}.`);
  range &&= { start: Math.max(range.start, startAt), end: range.end };
  if (range && range.end - range.start > MAX_RANGE_DAYS * DAY && (operation === 'trigger' || operation === 'rebuild')) {
    throw new InputError(`A range is at most ${MAX_RANGE_DAYS} days.`);
  }
  if ((rest.startedAt ?? 0) > now + MINUTE) throw new InputError('startedAt lies in the future.');
  return { operation, datasource, range, ...rest };
}

/** Adds a request to the ledger, where the leader finds it. The same key gives the same request. */
export async function addRequest(
  { ledger, clock, newId }: Pick<Services, 'ledger' | 'clock' | 'newId'>,
  operationRequest: OperationRequest,
  by: string,
  key?: string,
): Promise<RequestRecord> {
  const id = key === undefined ? newId() : computeHash(['key', key], 24);
  // A scheduler's retry may carry a new start time, and is still the same request.
  const digest = computeHash({ ...operationRequest, startedAt: undefined });
  const request =
    (await ledger.get('requests', id)) ??
    (await enqueueRequest(ledger, {
      ...operationRequest,
      id,
      digest,
      by,
      createdAt: clock.now(),
      state: 'pending',
      deliveries: [],
      reasons: [],
    }));
  if (request.digest !== digest) throw new ConflictError('This idempotency key was used for a different request.');
  return request;
}

async function enqueueRequest(ledger: Ledger, request: RequestRecord): Promise<RequestRecord> {
  if (await isQueueFull(ledger, request))
    throw new TooManyRequestsError(`${request.datasource} already has ${MAX_OPEN_REQUESTS} unfinished requests.`);
  return ledger.addRequest(request);
}

/** Triggers do not count against other operations, which an operator needs most when triggers accumulate. */
async function isQueueFull(ledger: Ledger, { datasource, operation }: RequestRecord): Promise<boolean> {
  if ((await ledger.countOpen('requests', datasource)) < MAX_OPEN_REQUESTS) return false;
  if (operation === 'trigger') return true;
  const open = await ledger.listOpen('requests', datasource);
  return open.filter((request) => request.operation !== 'trigger').length >= MAX_OPEN_REQUESTS;
}
