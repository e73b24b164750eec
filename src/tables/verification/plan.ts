import type { ChunkRecord } from '../../model/chunk.ts';
import type { SourceFile } from '../../model/file.ts';
import { describeIntervals, isAllTime, union } from '../../model/interval.ts';
import type { Layout } from '../../model/layout.ts';
import type { VerifiedChunk, VerifyWork } from '../../model/run.ts';
import { mergeStatements, type Statement } from '../../model/statement.ts';
import { deduplicateById, sum } from '../../model/util.ts';
import type { ChunkResult } from '../../model/verification.ts';
import { ChunkTargets } from '../../plan/chunk-targets.ts';
import { buildInputs } from '../../plan/inputs.ts';
import type { Context } from '../../runs/context.ts';
import type { ChunkInputs } from '../../runs/table-strategy.ts';
import { getVerifiedTime } from '../../runs/verified-time.ts';
import { inspectFiles } from '../inspections.ts';
import { findCaveat } from './caveats.ts';
import { listDigestColumns } from './columns.ts';
import { clipToWritable, findInputs } from './inputs.ts';

export type VerificationPlan =
  /** Sluice is changing the chunks, so they are expected to differ for now. */
  { kind: 'wait' } | { kind: 'scanning' } | { kind: 'ready'; work?: VerifyWork; unchecked: ChunkResult[] };

type Candidate = { chunk: ChunkRecord } & ChunkInputs;

/** Decides how to check some chunks of one layout. With `isOverdue`, it does not wait for those that are changing. */
export async function planVerification(
  ctx: Context,
  chunks: ChunkRecord[],
  isOverdue: boolean,
): Promise<VerificationPlan> {
  const { spec, table } = ctx;
  const targets = new ChunkTargets({
    spec,
    table,
    chunks,
    rules: await ctx.getLoadRules(),
    verifiedTime: getVerifiedTime(ctx),
  });
  const live = chunks.filter((chunk) => !chunk.isDropped && !targets.isExpired(chunk));
  const findCandidates = async (): Promise<Candidate[]> => {
    const candidates: Candidate[] = [];
    for (const chunk of live)
      candidates.push({ chunk: clipToWritable(spec, chunk), ...(await findInputs(ctx, chunk)) });
    return candidates;
  };
  const mustWait = (candidates: Candidate[]): boolean => !isOverdue && candidates.some((one) => 'isTransient' in one);
  const known = await findCandidates();
  if (mustWait(known)) return { kind: 'wait' };
  // The ledger may be a day behind S3 for old hours.
  await ctx.refreshPartitions(
    union([
      ...live.filter((chunk) => !isAllTime(chunk)),
      ...listFiles(known).map(({ sourcePartition }) => sourcePartition),
    ]),
  );
  const candidates = await findCandidates();
  if (mustWait(candidates)) return { kind: 'wait' };

  const inspected = await inspectFiles(ctx, listFiles(candidates));
  if (!inspected) return { kind: 'scanning' };
  const unchecked: ChunkResult[] = [];
  const checked = candidates.filter((candidate) => {
    const unreadable = listFiles([candidate]).find(({ id }) => !inspected.get(id)?.inspection);
    const reason =
      'reason' in candidate
        ? candidate.reason
        : unreadable && (inspected.get(unreadable.id)?.hold?.message ?? `${unreadable.key} has just changed.`);
    if (reason) unchecked.push({ start: candidate.chunk.start, end: candidate.chunk.end, result: 'unchecked', reason });
    return !reason;
  });
  const files = listFiles(checked).flatMap(({ id }) => inspected.get(id) ?? []);
  const verified: VerifiedChunk[] = [];
  for (const candidate of checked) {
    const { start, end } = candidate.chunk;
    verified.push({ start, end, caveat: await findCaveat(ctx, candidate.chunk, listFiles([candidate])) });
  }
  const statement = mergeStatements(
    checked.flatMap((candidate) => ('statement' in candidate ? candidate.statement : [])),
  );
  return {
    kind: 'ready',
    unchecked,
    work: checked[0] && (await buildVerifyWork(ctx, checked[0].chunk.layout, verified, files, statement)),
  };
}

function listFiles(candidates: Candidate[]): SourceFile[] {
  return deduplicateById(candidates.flatMap((candidate) => ('files' in candidate ? candidate.files : [])));
}

export async function buildVerifyWork(
  ctx: Context,
  layout: Layout,
  chunks: VerifiedChunk[],
  files: SourceFile[],
  statement?: Statement,
): Promise<VerifyWork> {
  const { spec, clock, config } = ctx;
  const lockedIntervals = union(chunks);
  return {
    kind: 'verify',
    datasource: spec.datasource,
    priorityClass: 'maintenance',
    reason: `to compare ${describeIntervals(lockedIntervals)} with its inputs`,
    lockedIntervals,
    layout,
    chunks,
    inputs: buildInputs(spec, files, { ...config.tasks, maxBytes: Infinity }),
    statement,
    columns: await listDigestColumns(ctx, layout, lockedIntervals),
    completedTaskIds: [],
    deliveries: [],
    bytes: sum(files.map(({ size }) => size)),
    since: clock.now(),
  };
}
