import { getErrorMessage } from '../model/errors.ts';
import { SECOND } from '../model/time.ts';
import type { Services } from '../runs/context.ts';
import type { EventQueue } from '../s3/event-queue.ts';
import { parseChangedKeys } from '../s3/notifications.ts';
import type { Loop } from './runtime.ts';

/** Each call brings at most ten messages. */
const RECEIVERS = 4;
const PAUSE_AFTER_FAILURE_MS = 5 * SECOND;

/** Turns S3's notifications into listings. Nothing else is believed of them. */
export class EventListener {
  failing = false;
  private readonly queue: Pick<EventQueue, 'receive'>;
  private readonly loops: Loop[];
  private readonly services: Pick<Services, 'clock' | 'log'>;

  constructor(queue: Pick<EventQueue, 'receive'>, loops: Loop[], services: Pick<Services, 'clock' | 'log'>) {
    this.queue = queue;
    this.loops = loops;
    this.services = services;
  }

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all(Array.from({ length: RECEIVERS }, () => this.keepReceiving(signal)));
  }

  private async keepReceiving(signal: AbortSignal): Promise<void> {
    const { clock, log } = this.services;
    while (!signal.aborted) {
      // A follower would take messages away from the one controller that can use them.
      if (!this.loops.some(({ controller }) => controller.isLeader)) {
        this.failing = false;
        await clock.sleep(SECOND, signal);
        continue;
      }
      try {
        await this.queue.receive((body) => this.take(body), signal);
        this.failing = false;
      } catch (error) {
        if (!this.failing) log.warn({ service: 'sqs' }, getErrorMessage(error));
        this.failing = true;
        for (const { controller } of this.loops) controller.notifyEventOutage();
        await clock.sleep(PAUSE_AFTER_FAILURE_MS, signal);
      }
    }
  }

  private take(body: string): void {
    const changes = parseChangedKeys(body);
    if (!changes) this.services.log.warn('A message in the queue is not an S3 notification, and was deleted.');
    for (const loop of this.loops) {
      for (const change of changes ?? []) loop.controller.notifyObjectChange(change);
      loop.wake();
    }
  }
}
