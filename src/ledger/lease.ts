import type { Clock } from '../model/clock.ts';
import { LostLeadershipError } from '../model/errors.ts';
import { SECOND } from '../model/time.ts';
import type { Ledger } from './ledger.ts';
import type { LeaseRow } from './schema.ts';

export const RENEW_INTERVAL_MS = SECOND;
/** A follower takes over when it has seen no new beat for this long. */
export const TAKEOVER_MS = 10 * SECOND;
/** A leader stops acting well before anyone could take over. */
const VALIDITY_MS = 7 * SECOND;

/** Includes `holder`, because a standby that lost a takeover issues the same `epoch` and `beats` again. */
type LeaseVersion = Pick<LeaseRow, 'holder' | 'epoch' | 'beats'>;

export async function readLease(ledger: Ledger): Promise<LeaseRow> {
  const row = await ledger.db
    .selectFrom('leader')
    .select(['id', 'holder', 'epoch', 'beats', 'beat_at_ms'])
    .executeTakeFirstOrThrow();
  return { ...row, beat_at_ms: Number(row.beat_at_ms) };
}

/** Picks one leader among the controllers of a ledger. Each judges by its own stopwatch, so clocks need not agree. */
export class Lease {
  private held?: LeaseVersion & { renewedAt: number };
  private watched?: { epoch: number; beats: number; since: number };
  private readonly ledger: Ledger;
  private readonly clock: Clock;
  private readonly holder: string;
  /** The caller has proof that no other controller runs, and need not wait for its lease to lapse. */
  private readonly isExclusive: boolean;

  constructor(ledger: Ledger, clock: Clock, holder: string, alone = false) {
    this.ledger = ledger;
    this.clock = clock;
    this.holder = holder;
    this.isExclusive = alone;
  }

  /** The fencing token, while this controller may act. */
  get epoch(): number | undefined {
    const { held } = this;
    if (!held || !this.ledger.checkEpoch(held.epoch)) return undefined;
    return this.isExclusive || this.clock.elapsed() - held.renewedAt < VALIDITY_MS ? held.epoch : undefined;
  }

  /** To be called just before each effect on Druid. */
  assertHeld(epoch: number): void {
    if (this.epoch !== epoch) throw new LostLeadershipError();
  }

  /** Renews the lease, or takes it if it is free or has lapsed. To be called about every BEAT_MS. */
  async renew(): Promise<void> {
    const now = this.clock.elapsed();
    if (this.held && (await this.claim(this.held, this.held.epoch, now))) return;
    this.held = undefined;
    const row = await readLease(this.ledger);
    if (this.watched?.epoch !== row.epoch || this.watched.beats !== row.beats) {
      this.watched = { epoch: row.epoch, beats: row.beats, since: this.clock.elapsed() };
    }
    if (this.isExclusive || row.holder === null || now - this.watched.since >= TAKEOVER_MS)
      await this.claim(row, row.epoch + 1, now);
  }

  async release(): Promise<void> {
    const { held } = this;
    this.held = undefined;
    if (!held) return;
    await this.ledger.db
      .updateTable('leader')
      .set({ holder: null })
      .where('epoch', '=', held.epoch)
      .where('holder', '=', this.holder)
      .execute();
  }

  private async claim(seen: LeaseVersion, epoch: number, now: number): Promise<boolean> {
    // A new epoch makes the controller discard what it read from the previous server.
    while (!this.ledger.checkEpoch(epoch)) epoch++;
    const beats = (seen.beats + 1) % 2 ** 30;
    const { numUpdatedRows } = await this.ledger.db
      .updateTable('leader')
      .set({ holder: this.holder, epoch, beats, beat_at_ms: this.clock.now() })
      .where('epoch', '=', seen.epoch)
      .where('beats', '=', seen.beats)
      .where('holder', seen.holder === null ? 'is' : '=', seen.holder)
      .executeTakeFirst();
    if (numUpdatedRows === 1n) this.held = { holder: this.holder, epoch, beats, renewedAt: now };
    return numUpdatedRows === 1n;
  }
}
