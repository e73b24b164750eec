import { createChunk, listRebuildDeliveries, type ChunkRecord, type PendingRebuild } from '../model/chunk.ts';
import { getHighestPriority, type PriorityClass } from '../model/delivery.ts';
import { fitsStagedPath } from '../model/file-schema.ts';
import type { SourceFile } from '../model/file.ts';
import type { BlockReason } from '../model/hold.ts';
import { union, type Interval } from '../model/interval.ts';
import { holdsLocks, listFileIds, type Proposal } from '../model/run.ts';
import { getBucket } from '../model/time.ts';
import { formatCount, getMin, sum, unique } from '../model/util.ts';
import { getSourceSpec, type Spec } from '../spec/spec.ts';
import { ChunkTargets, type ChunkTarget } from './chunk-targets.ts';
import { createFileIndex } from './file-index.ts';
import { getReadConfigHash } from './repeated-hour.ts';
import type { TableView } from './view.ts';

/** A few tasks take less time than the copies that would save them. */
export const MIN_COPIED_FILES = 4;

/** What a table should do next, and what stands in its way. */
export interface Plan {
  proposals: Proposal[];
  blockReasons: BlockReason[];
  /** Maintenance runs that must give way. */
  preempt: string[];
  maintenanceDueSince?: number;
  /** When time alone may change the plan. */
  replanAt?: number;
  /** The rest changes the ledger without a task, after which the table is planned again. */
  inspect: SourceFile[];
  /** Files whose copies would need fewer tasks. */
  transcode: SourceFile[];
  skip: { file: SourceFile; expired: Interval[]; beforeStart: Interval[] }[];
  /** Files whose rows are no longer to be loaded. */
  supersede: SourceFile[];
  invalidate: Map<string, { chunk: ChunkRecord; pendingRebuild: PendingRebuild }>;
}

type Defaulted = 'datasource' | 'priorityClass' | 'bytes' | 'since';
type WithDefaults<W> = W extends Proposal ? Omit<W, Defaulted> & Partial<Pick<W, Defaulted>> : never;

/** A plan being made, and the look-ups that its parts share. */
export class PlanBuilder {
  readonly plan: Plan = {
    proposals: [],
    blockReasons: [],
    preempt: [],
    inspect: [],
    transcode: [],
    skip: [],
    invalidate: new Map(),
    supersede: [],
  };
  readonly targets: ChunkTargets;
  /** Files that a run is reading. */
  readonly lockedFileIds: Set<string>;
  readonly filesToProbe = new Set<SourceFile>();
  /** Those that a chunk's pending rebuild names. */
  readonly rebuildDeliveries: Set<string>;
  private fileIndex?: (chunk: ChunkRecord) => SourceFile[];
  private readonly deliveries;
  readonly view: TableView;

  constructor(view: TableView) {
    this.view = view;
    this.targets = new ChunkTargets(view);
    this.lockedFileIds = new Set(view.runs.filter(holdsLocks).flatMap(listFileIds));
    this.deliveries = new Map(view.deliveries.map((delivery) => [delivery.id, delivery]));
    this.rebuildDeliveries = listRebuildDeliveries(view.chunks);
  }

  /** At least the view's files that may have rows in `chunk`. */
  listFilesNear(chunk: ChunkRecord): SourceFile[] {
    return (this.fileIndex ??= createFileIndex(this.view.spec, this.view.files))(chunk);
  }

  getPriorityClass(deliveries: string[]): PriorityClass {
    return getHighestPriority(deliveries.flatMap((id) => this.deliveries.get(id)?.priorityClass ?? []));
  }

  getFilePriority({ delivery = '' }: SourceFile): PriorityClass {
    return this.deliveries.get(delivery)?.priorityClass ?? getHighestPriority([]);
  }

  /** The open deliveries that the files belong to. */
  listOpenDeliveries(files: SourceFile[]): string[] {
    return [...new Set(files.map(({ delivery = '' }) => delivery))].filter((id) => this.deliveries.has(id));
  }

  /** Asks for the files that have not been matched with this spec to be looked at; true if there are none. */
  requireInspection(files: SourceFile[]): boolean {
    const { spec, scanningFileIds } = this.view;
    const unknown = files.filter(
      (file) => file.inspection?.fields !== getSourceSpec(spec, file.source?.name).hashes.readPlan,
    );
    const scanning = unknown.filter(({ id }) => scanningFileIds.has(id));
    for (const file of unknown) if (!scanningFileIds.has(file.id)) this.plan.inspect.push(file);
    if (scanning[0])
      this.plan.blockReasons.push({
        message: `Sluice is scanning or transcoding ${formatCount(scanning.length, 'file')}, such as ${scanning[0].key}.`,
        intervals: union(scanning.map(({ sourcePartition }) => sourcePartition)),
        deliveries: this.listOpenDeliveries(scanning),
      });
    return unknown.length === 0;
  }

  /** The files that need not wait for an inspection: their own, or that of a file which should share their task. */
  filterInspected(files: SourceFile[]): Set<SourceFile> {
    const groups = Map.groupBy(files, (file) => {
      if (this.getFilePriority(file) === 'backfill') return getBucket(file.sourcePartition.start, 'day').start;
      return file.prefersTranscoding ? file.sourcePartition.start : file.delivery;
    });
    return new Set([...groups.values()].filter((group) => this.requireInspection(group)).flat());
  }

  /** Asks for copies of small files, which have one schema and name their file in each row. True if it did. */
  requestCopies(files: SourceFile[], minCount = MIN_COPIED_FILES): boolean {
    const { spec, hasStaging } = this.view;
    const isSuitable = (file: SourceFile): boolean =>
      !file.prefersTranscoding &&
      !file.inspection?.stagedCopy &&
      fitsStagedPath(file) &&
      !['logs', 'orc'].includes(getSourceSpec(spec, file.source?.name).source.format);
    const suitable = hasStaging ? files.filter(isSuitable) : [];
    if (suitable.length < minCount) return false;
    for (const file of suitable) this.plan.transcode.push(file);
    return true;
  }

  /** Has a target's chunk rebuilt, for the sake of these files. */
  requestRebuild({ record, chunk, layout }: ChunkTarget, reason: string, files: SourceFile[]): void {
    const outdated = record ?? createChunk(this.view.spec.datasource, chunk, layout);
    const deliveries = unique([
      ...(this.plan.invalidate.get(outdated.id)?.pendingRebuild.deliveries ?? []),
      ...this.listOpenDeliveries(files),
    ]);
    this.plan.invalidate.set(outdated.id, { chunk: outdated, pendingRebuild: { reason, deliveries } });
  }

  proposeRun(proposal: WithDefaults<Proposal>): void {
    const { spec, now } = this.view;
    this.plan.proposals.push({
      datasource: spec.datasource,
      priorityClass: this.getPriorityClass(proposal.deliveries),
      bytes: sum(proposal.inputs.flatMap((input) => input.files.map((file) => file.size))),
      since: getMin([now, ...proposal.deliveries.map((id) => this.deliveries.get(id)?.readyAt ?? now)]),
      ...proposal,
    });
  }
}

/** Whether a file's hours were learnt under another time or filter definition, or its bad rows under another spec. */
export function hasReadConfigChanged(file: SourceFile, spec: Spec): boolean {
  const { rowTimes, rejects } = file;
  const { hashes } = getSourceSpec(spec, file.source?.name);
  if (rejects && rejects.specHash !== hashes.rows) return true;
  const expected = getReadConfigHash(spec, file);
  const { time, filter } = rowTimes?.readConfigHash ?? expected;
  return time !== expected.time || filter !== expected.filter;
}

export function needsProbe(file: SourceFile, spec: Spec): boolean {
  return !file.rowTimes || file.diagnosis?.needsProbe === true || hasReadConfigChanged(file, spec);
}
