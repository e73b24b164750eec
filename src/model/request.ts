import type { Erasure } from './erasure.ts';
import type { HoldCode } from './hold.ts';
import type { Interval } from './interval.ts';
import type { Verification } from './verification.ts';

export const REQUEST_STATES = ['pending', 'running', 'queryable', 'empty', 'held', 'failed', 'done'] as const;
export type RequestState = (typeof REQUEST_STATES)[number];

/** What each operation does. */
export const OPERATIONS = {
  trigger: 'Declare the files of some hours ready, and follow them until they are queryable.',
  rebuild: 'Replace the rows of some hours with those of their current files.',
  verify: 'Read the files again, and compare each chunk with what the Broker serves.',
  adopt: 'Accept the rows that another job has written, where they equal the files.',
  erase: 'Remove the rows that meet a condition for good, also from derived tables and deep storage.',
  retry: 'Clear the holds that came from failures or bad files.',
  cancel: 'Stop open runs, and hold their work.',
  pause: 'Stop new tasks from starting.',
  resume: 'Let tasks start again.',
  confirm: 'Accept the plan that a hold showed, such as an edit that coarsens or drops data.',
};
export type Operation = keyof typeof OPERATIONS;

/** What a person or a scheduler asks for. */
export interface OperationRequest {
  /** `deregister` is for a table without a spec, so no table's worker applies it. */
  operation: Operation | 'deregister';
  datasource: string;
  cluster?: string;
  range?: Interval;
  expectFiles?: number;
  startedAt?: number;
  force?: boolean;
  run?: string;
  /** Of `confirm`, the plan to accept. Of `rebuild`, the preview that must still be accurate. */
  planHash?: string;
  erasure?: Erasure;
}

/** Any process may add a request to the ledger; only the leader carries it out and changes it. */
export interface RequestRecord extends OperationRequest {
  id: string;
  /** Tells a repeat from another request under the same idempotency key. */
  digest: string;
  by: string;
  createdAt: number;
  state: RequestState;
  /** When the listing that it covers was taken in. */
  listedAt?: number;
  /** A held or failed trigger stays open, and goes on when its hold is cleared. */
  closedAt?: number;
  deliveries: string[];
  files?: number;
  /** Source rows that the table holds in the range, by a query on the Broker. */
  rows?: number | null;
  rowsRead?: number | null;
  verification?: Verification;
  reasons: { code?: HoldCode; message: string; fix?: string }[];
}

export function hasAnswer({ state }: { state: RequestState }): boolean {
  return state !== 'pending' && state !== 'running';
}
