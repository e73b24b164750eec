import type { Druid } from '../druid/druid.ts';
import { formatFix } from '../model/hold.ts';
import { ALL_TIME } from '../model/interval.ts';
import { formatDuration } from '../model/time.ts';
import { findSegmentMismatch } from '../plan/stream-checks.ts';
import type { Spec } from '../spec/spec.ts';
import { ok, problem, warning, type Verdict } from './verdict.ts';

/** Compares the supervisors of a table that has `stream` with its spec. */
export async function checkSupervisors(druid: Druid, spec: Spec): Promise<Verdict> {
  const replaceAfter = spec.stream?.replaceAfter ?? 0;
  await druid.listLockedIntervals(spec.datasource);
  const supervisors = (await druid.listSupervisors(spec.datasource)).filter(({ type }) => type !== 'autocompact');
  const mismatch = findSegmentMismatch(spec, supervisors);
  if (mismatch) return problem(mismatch, formatFix('stream_mismatch', spec.datasource, ALL_TIME));
  const late = supervisors.find(({ acceptsLateMs = Infinity }) => acceptsLateMs > replaceAfter);
  if (!late)
    return ok(
      supervisors[0]
        ? `The supervisor ${supervisors[0].id} takes no row after stream.replaceAfter.`
        : 'No supervisor writes it now.',
    );
  const limit = late.acceptsLateMs === undefined ? 'however late' : `up to ${formatDuration(late.acceptsLateMs)} late`;
  return warning(
    `The supervisor ${late.id} takes rows ${limit}, and stream.replaceAfter is ${formatDuration(replaceAfter)}. Each later row has its hour replaced again.`,
    'Make lateMessageRejectionPeriod and taskDuration add up to no more than stream.replaceAfter.',
  );
}
