import { getBoundingInterval, parseInterval, type Interval } from '../model/interval.ts';
import { OPERATIONS, type Operation } from '../model/request.ts';
import type { BlockReasonView } from '../status/views.ts';

export interface Remedy {
  operation: Operation;
  range?: Interval;
  /** The plan to confirm, as the hold showed it. */
  planHash?: string;
}

/** The operations that a hold's fix names, each with only the arguments of its own command. */
export function listRemedies({ fix = '', intervals, planHash }: BlockReasonView): Remedy[] {
  return (Object.keys(OPERATIONS) as Operation[]).flatMap((operation): Remedy[] => {
    if (operation === 'confirm') return planHash ? [{ operation, planHash }] : [];
    const command = new RegExp(`sluice ${operation} \\S+(?: --cluster \\S+)?( --from )?`).exec(fix);
    return command
      ? [{ operation, range: command[1] ? getBoundingInterval(intervals.map(parseInterval)) : undefined }]
      : [];
  });
}
