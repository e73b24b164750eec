import { formatInterval } from '../model/interval.ts';
import type { Context } from '../runs/context.ts';
import { DEFAULT_POLL_MS } from '../spec/config-schema.ts';
import { applyOperation } from './operations.ts';
import { applyTriggerBatch, batchTriggers, isTrigger } from './triggers.ts';

/** Runs one step of a pass. A failure is recorded, and stops no other step. Returns whether it succeeded. */
export type StepRunner = (step: string, action: (ctx: Context) => Promise<void>) => Promise<boolean>;

/** Applies a table's pending requests: operators' first, then triggers, which share listings. */
export class RequestQueue {
  /** The requests that are not tried again before `retryAt`. One timer for all keeps them in the same batches. */
  private readonly triedIds = new Set<string>();
  private retryAt = -Infinity;

  async applyPending({ ledger, spec, clock, config }: Context, runStep: StepRunner): Promise<void> {
    const now = clock.now();
    const requests = await ledger.listOpen('requests', spec.datasource);
    const running = requests.filter(isTrigger).filter(({ state }) => state === 'running');
    const pending = requests.filter(({ state }) => state === 'pending');
    // A trigger that waits for files is listed no more often than the current hours are.
    if (now >= this.retryAt || !pending.some(({ id }) => this.triedIds.has(id))) {
      this.triedIds.clear();
      this.retryAt = now + (config.discovery.poll ?? DEFAULT_POLL_MS);
    }
    const due = pending.filter(({ id }) => !this.triedIds.has(id));
    for (const request of due.filter((candidate) => !isTrigger(candidate))) {
      if (await runStep(`request ${request.id}`, (ctx) => applyOperation(ctx, request))) this.triedIds.add(request.id);
    }
    for (const batch of batchTriggers(due.filter(isTrigger))) {
      if (await runStep(`triggers ${formatInterval(batch.range)}`, (ctx) => applyTriggerBatch(ctx, batch, running)))
        for (const { id } of batch.triggers) this.triedIds.add(id);
    }
  }
}
