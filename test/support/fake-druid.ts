import type {
  Aggregation,
  CoordinatorPeriods,
  Druid,
  Features,
  Row,
  ServedSegment,
  Slots,
  Submission,
  Supervisor,
  Task,
  TaskReport,
  TaskStatus,
  TaskSummary,
} from '../../src/druid/druid.ts';
import type { Clock } from '../../src/model/clock.ts';
import {
  ALL_TIME,
  contains,
  covers,
  createIntervalIndex,
  getBoundingInterval,
  hasOverlap,
  includes,
  overlap,
  parseInterval,
  type Interval,
} from '../../src/model/interval.ts';
import { getSegmentGranularity, splitIntoChunks } from '../../src/model/layout.ts';
import type { Rule } from '../../src/model/load-rules.ts';
import type { StoredSchema } from '../../src/model/run.ts';
import { filterVisibleSegments, type Segment } from '../../src/model/segment.ts';
import { DAY, getBucket, type ChunkSize } from '../../src/model/time.ts';
import { groupBy, sum } from '../../src/model/util.ts';
import type { FakeS3 } from './fake-s3.ts';
import {
  meetsFilter,
  readDatasources,
  readFiles,
  TaskFailure,
  toDigestGroup,
  type StoredRow,
  type TaskPayload,
} from './fake-task.ts';

export { describeJob } from './fake-task.ts';

interface FakeSegment extends Segment {
  datasource: string;
  rows: StoredRow[];
  used: boolean;
  loaded?: boolean;
}

type NewSegment = Omit<FakeSegment, 'id' | 'bytes' | 'used'>;

/** Only a task of the type `load` has a whole payload. */
interface FakeTask extends Partial<TaskPayload> {
  id: string;
  type: string;
  state: TaskStatus['state'];
  createdAt: number;
  endedAt?: number;
  error?: string;
  waiting?: boolean;
  hangs?: boolean;
  /** Of a kill task that the real compiler built. */
  interval?: string;
  rows?: StoredRow[];
  /** The number of lines that it read. */
  read?: number;
}

type LoadTask = FakeTask & TaskPayload;

function isLoadTask(task: FakeTask): task is LoadTask {
  return task.type === 'load';
}

function toSegment({
  id,
  start,
  end,
  version,
  partition,
  bytes,
  tombstone,
  compacted,
  appended,
}: FakeSegment): Segment {
  return {
    id,
    start,
    end,
    version,
    partition,
    bytes,
    ...(tombstone && { tombstone }),
    ...(compacted && { compacted }),
    ...(appended && { appended }),
  };
}

function listValueNames({ rows }: FakeSegment): string[] {
  return [...new Set(rows.flatMap(({ values = {} }) => Object.keys(values)))];
}

function filterNewer(segment: Segment, candidates: Segment[]): Segment[] {
  return candidates.filter((other) => overlap(other, segment) && other.version > segment.version);
}

/** No segment overlaps one of another group, which keeps a long history quick. */
function splitIntoOverlapping<S extends Segment>(segments: S[]): S[][] {
  const groups: S[][] = [];
  let end = -Infinity;
  for (const segment of segments.toSorted((a, b) => a.start - b.start)) {
    if (segment.start >= end) groups.push([]);
    groups.at(-1)?.push(segment);
    end = Math.max(end, segment.end);
  }
  return groups;
}

function isOvershadowed(segment: Segment, candidates: Segment[]): boolean {
  const newer = filterNewer(segment, candidates);
  return newer.length > 0 && covers(newer, [segment]);
}

/** Druid in memory, down to each row. It makes progress only in `advanceTask` and `runCoordinator`. */
export class FakeDruid implements Druid {
  segments: FakeSegment[] = [];
  knownTasks = new Map<string, FakeTask>();
  /** What the Historicals have yet to load or drop, in order. */
  readonly queue: { segments: FakeSegment[]; loaded: boolean }[] = [];
  retention: Rule[] = [{ type: 'loadForever' }];
  supervisors: Supervisor[] = [];
  /** Those of a stream's tasks. */
  streamLocks: (Interval & { datasource: string })[] = [];
  msq = true;
  hasReports = true;
  hasSystemFields = false;
  /** True from Druid 30 on. */
  killsByVersion = true;
  capacity: number;
  /** Called when a task is about to publish. Returns a fault code, `after-publish`, `corrupt`, `hang` or `linger`. */
  injectFault: () => string | undefined = () => undefined;
  /** Called after each change of the used segments. `taskId` is set if a submitted task published them. */
  onChange: (datasource: string, taskId?: string) => void = () => undefined;
  private lastVersion = 0;
  private readonly s3: FakeS3;
  private readonly clock: Pick<Clock, 'now'>;

  constructor(s3: FakeS3, clock: Pick<Clock, 'now'>, capacity = 4) {
    this.s3 = s3;
    this.clock = clock;
    this.capacity = capacity;
  }

  get active(): FakeTask[] {
    return [...this.knownTasks.values()].filter((task) => task.state === 'running');
  }

  /** Moves one task a step: to a slot, through its input, or to its end. */
  advanceTask(task: FakeTask): void {
    try {
      if (!isLoadTask(task)) this.completeSimpleTask(task);
      else if (task.waiting)
        task.waiting = this.isOutranked(task) || this.active.filter((other) => !other.waiting).length >= this.capacity;
      else if (!task.rows) this.readInput(task);
      else if (!task.hangs) this.completeTask(task, task.rows);
    } catch (error) {
      if (!(error instanceof TaskFailure)) throw error;
      this.finishTask(task, error.code);
    }
  }

  runCoordinator(): void {
    const { segments, loaded } = this.queue.shift() ?? { segments: [] };
    for (const segment of segments) segment.loaded = loaded;
    if (this.queue.length > 0) return;
    const served = this.segments.filter((segment) => segment.used && segment.loaded);
    for (const group of Map.groupBy(served, ({ datasource }) => datasource).values())
      this.setUsed(
        splitIntoOverlapping(group).flatMap((some) => some.filter((one) => isOvershadowed(one, some))),
        false,
      );
  }

  runToCompletion(): void {
    for (let round = 0; round < 5; round++) for (const task of this.active) this.advanceTask(task);
    do this.runCoordinator();
    while (this.queue.length > 0);
  }

  /** The rows that a query would see: now on the Broker, or once all that is published has loaded. */
  listRows(datasource: string, flag: 'used' | 'loaded', intervals?: Interval[]): StoredRow[] {
    return this.listRowsBySegment(datasource, flag, intervals).flatMap(({ rows }) => rows);
  }

  listRowsBySegment(
    datasource: string,
    flag: 'used' | 'loaded',
    intervals?: Interval[],
  ): { segment: Segment; rows: StoredRow[] }[] {
    const segments = this.listSegments(datasource, intervals).filter((segment) => segment[flag]);
    const listOverlapping = createIntervalIndex(segments);
    return segments.map((segment) => {
      const newer = filterNewer(segment, listOverlapping(segment));
      return { segment, rows: segment.rows.filter((row) => !newer.some((other) => includes(other, row.stored))) };
    });
  }

  /** One of Druid's own compactions, which gives way to any other task. */
  compact(datasource: string, interval: Interval): void {
    const rows = this.listRows(datasource, 'used').filter((row) => includes(interval, row.stored));
    const hasLargerSegment = this.listSegments(datasource).some(
      (segment) => segment.used && overlap(segment, interval) && !contains(interval, segment),
    );
    const isLocked = this.active.some(
      (task) => task.dataSource === datasource && task.replace && hasOverlap(task.claims ?? [], [interval]),
    );
    if (rows.length === 0 || hasLargerSegment || isLocked) return;
    const version = this.recordForeignTask(datasource, 'compact');
    this.addSegments([{ ...interval, datasource, version, partition: 0, rows, compacted: true }]);
  }

  /** An append by another writer, such as a stream. It takes the size of the chunk that is there. */
  appendRow(datasource: string, row: StoredRow, size: ChunkSize = 'hour'): void {
    const used = this.listSegments(datasource).filter((segment) => segment.used);
    const existing = used.find((segment) => includes(segment, row.stored) && !isOvershadowed(segment, used));
    const { start, end } = existing ?? getBucket(row.stored, size);
    const version = this.recordForeignTask(datasource, 'index_kafka');
    const segment = this.allocateSegment(datasource, { start, end }, existing?.version ?? version, [row]);
    this.addSegments([{ ...segment, appended: true }]);
  }

  /** A stream's lock revokes those of batch tasks. Returns the function that releases it. */
  lockForStream(datasource: string, interval: Interval): () => void {
    const lock = { ...interval, datasource };
    this.streamLocks.push(lock);
    for (const task of this.active)
      if (!task.waiting && this.isOutranked(task)) this.finishTask(task, 'InsertLockPreempted');
    return () => void (this.streamLocks = this.streamLocks.filter((other) => other !== lock));
  }

  getTime(): number {
    return this.clock.now();
  }

  async getSlots(): Promise<Slots> {
    return { total: this.capacity, running: this.active.filter((task) => !task.waiting).map((task) => task.id) };
  }

  async getFeatures(): Promise<Features> {
    return { msq: this.msq, sqlNulls: true, systemFields: this.hasSystemFields };
  }

  async getLoadRules(): Promise<Rule[]> {
    return this.retention;
  }

  async submitTask({ engine, payload }: Task): Promise<Submission> {
    if (engine === 'msq' && !this.msq) return { result: 'no-msq' };
    const { id, action, type = action === 'kill' ? 'kill' : 'load' } = payload as Partial<FakeTask> & { id: string };
    this.knownTasks.getOrInsert(id, {
      ...payload,
      id,
      type,
      state: 'running',
      waiting: true,
      createdAt: this.clock.now(),
    });
    return { result: 'accepted' };
  }

  async getTaskStatus(id: string): Promise<TaskStatus | undefined> {
    const task = this.knownTasks.get(id);
    return task && { state: task.state, waiting: task.state === 'running' && !!task.waiting, error: task.error };
  }

  async getTaskReport(id: string): Promise<TaskReport | undefined> {
    const task = this.knownTasks.get(id);
    if (!task?.rows || !this.hasReports) return undefined;
    return { progress: { rowsRead: task.read, workers: [] }, rows: task.dataSource ? undefined : task.rows };
  }

  async listTasks(datasource: string, maxEnded = Infinity): Promise<TaskSummary[]> {
    const all = [...this.knownTasks.values()].filter((task) => task.dataSource === datasource);
    const omitted = new Set(all.filter(({ state }) => state !== 'running').slice(0, -maxEnded));
    const tasks = all.filter((task) => !omitted.has(task));
    return tasks.map(({ id, type, state, createdAt, endedAt }) => ({ id, group: id, type, state, createdAt, endedAt }));
  }

  async shutDownTask(id: string): Promise<void> {
    const task = this.knownTasks.get(id);
    if (task?.state === 'running') this.finishTask(task, 'Canceled');
  }

  async listLockedIntervals(datasource: string, minPriority = 0): Promise<Interval[]> {
    const tasks = this.active.filter((task) => task.dataSource === datasource && !task.waiting && minPriority === 0);
    return [
      ...this.streamLocks.filter((lock) => lock.datasource === datasource),
      ...tasks.flatMap(({ claims = [] }) => claims),
    ];
  }

  async listSupervisors(): Promise<Supervisor[]> {
    return this.supervisors;
  }

  async listUsedSegments(datasource: string, intervals: Interval[]): Promise<Segment[]> {
    return this.listSegments(datasource, intervals)
      .filter((segment) => segment.used)
      .map(toSegment);
  }

  async listUnusedSegments(datasource: string, interval: Interval, versions?: string[]): Promise<Segment[]> {
    return this.filterKillable(datasource, interval, versions).map(toSegment);
  }

  async markUnused(datasource: string, ids: string[]): Promise<void> {
    this.setUsed(
      this.listSegments(datasource).filter(({ id }) => ids.includes(id)),
      false,
    );
  }

  async markUsed(datasource: string, ids: string[]): Promise<void> {
    this.setUsed(
      this.listSegments(datasource).filter(({ id }) => ids.includes(id)),
      true,
    );
  }

  async refreshMetadata(): Promise<void> {}

  async getCoordinatorPeriods(): Promise<CoordinatorPeriods> {
    return { pollMs: 1000, runMs: 1000 };
  }

  async listServedSegments(datasource: string, intervals: Interval[]): Promise<ServedSegment[]> {
    const served = this.filterServedSegments(datasource, intervals);
    return served.map(({ start, end, version, partition }) => ({ start, end, version, partition }));
  }

  async getSqlColumns(datasource: string): Promise<Map<string, string>> {
    const segments = this.segments.filter((segment) => segment.datasource === datasource);
    if (!segments.some((segment) => segment.loaded)) return new Map();
    const staged = datasource.startsWith('sluice_scratch')
      ? ['__key0', '__version', '__deleted', 'part', 'detail']
      : [];
    const stored = segments.filter(({ rows }) => rows.some(({ values }) => values)).flatMap(listValueNames);
    return new Map(['id', ...staged, ...stored].map((name) => [name, 'STRING']));
  }

  async listStoredSchemas(datasource: string, intervals: Interval[]): Promise<StoredSchema[]> {
    const served = new Set(this.filterServedSegments(datasource, intervals));
    return this.listSegments(datasource, intervals)
      .filter((segment) => served.has(segment))
      .map((segment) => ({
        rollup: false,
        columns: ['id', ...listValueNames(segment)].map((name) => ({ name, type: 'STRING', multiValue: false })),
      }));
  }

  /** Each aggregator counts rows. With `dimensions`, each row is a group. */
  async runAggregation({ datasource, intervals, dimensions, filter, aggregators }: Aggregation): Promise<Row[]> {
    const rows = this.listRows(datasource, 'loaded', intervals).filter(
      (row) => !row.corrupt && intervals.some((interval) => includes(interval, row.stored)) && meetsFilter(row, filter),
    );
    const names = aggregators.map((aggregator) => String(((aggregator.aggregator ?? aggregator) as Row).name));
    const [{ start = 0 } = {}] = intervals;
    const toGroup = (row: StoredRow): Row =>
      'row_count' in row ? row : { ...toDigestGroup(row), time_of_day: (row.stored - start) % DAY };
    return dimensions ? rows.map(toGroup) : [Object.fromEntries(names.map((name) => [name, rows.length]))];
  }

  private isOutranked({ dataSource, claims = [] }: FakeTask): boolean {
    return this.streamLocks.some((lock) => lock.datasource === dataSource && hasOverlap([lock], claims));
  }

  private listSegments(datasource: string, intervals = [ALL_TIME]): FakeSegment[] {
    const { start, end } = getBoundingInterval(intervals);
    return this.segments
      .filter((segment) => segment.start < end && segment.end > start)
      .filter((segment) => segment.datasource === datasource && hasOverlap([segment], intervals));
  }

  private filterKillable(datasource: string, interval: Interval, versions?: string[]): FakeSegment[] {
    const hasVersion = ({ version }: Segment): boolean => !this.killsByVersion || (versions?.includes(version) ?? true);
    return this.listSegments(datasource).filter(
      (segment) => !segment.used && contains(interval, segment) && hasVersion(segment),
    );
  }

  private filterServedSegments(datasource: string, intervals: Interval[]): Segment[] {
    return filterVisibleSegments(
      this.listSegments(datasource, intervals).filter((segment) => segment.loaded),
      intervals,
    );
  }

  private finishTask(task: FakeTask, faultCode?: string): void {
    task.state = faultCode ? 'failed' : 'success';
    task.error = faultCode && `${faultCode}: in the fake`;
    task.endedAt = this.clock.now();
  }

  /** A kill task, or one that does nothing. */
  private completeSimpleTask(task: FakeTask): void {
    if (task.type === 'kill') {
      const interval = task.claims?.[0] ?? parseInterval(task.interval ?? '');
      const killed = this.filterKillable(task.dataSource ?? '', interval, task.versions);
      this.segments = this.segments.filter((segment) => segment.loaded || !killed.includes(segment));
    }
    this.finishTask(task);
  }

  private readInput(task: LoadTask): void {
    if (!task.input) return void (task.rows = readDatasources(task, (datasource) => this.listRows(datasource, 'used')));
    const results = [task.input, ...(task.otherInputs ?? [])].map((input) => readFiles(task, input, this.s3));
    task.rows = results.flatMap(({ rows }) => rows);
    task.read = sum(results.map(({ lineCount }) => lineCount));
  }

  private completeTask(task: LoadTask, rows: StoredRow[]): void {
    const fault = this.injectFault();
    if (fault === 'hang') return void (task.hangs = true);
    if (fault && !['after-publish', 'corrupt', 'linger'].includes(fault)) throw new TaskFailure(fault);
    if (task.dataSource) {
      const [first, ...others] = rows;
      if (!first && task.engine === 'msq') throw new TaskFailure('InsertCannotBeEmpty');
      const isCorrupt = first && fault === 'corrupt' && task.action === 'rewrite';
      this.publishRows(task, task.dataSource, isCorrupt ? [{ ...first, corrupt: true }, ...others] : rows);
    }
    if (fault === 'linger') return void (task.hangs = true);
    this.finishTask(task, fault === 'after-publish' ? 'WorkerRpcFailed' : undefined);
  }

  private publishRows({ id, action, layout, replace, claims }: LoadTask, datasource: string, rows: StoredRow[]): void {
    const size: ChunkSize =
      action === 'probe' || action === 'digest' ? 'hour' : action === 'rejects' ? 'day' : getSegmentGranularity(layout);
    const used = this.listSegments(datasource).filter((segment) => segment.used);
    const visible = splitIntoOverlapping(used).flatMap((some) => some.filter((one) => !isOvershadowed(one, some)));
    const version = this.createVersion();
    const span = getBoundingInterval(rows.map((row) => getBucket(row.stored, size)));
    const nearby = visible.filter((segment) => overlap(segment, span));
    const segments = groupBy(rows, (row) => getBucket(row.stored, size).start).map((group) => {
      const interval = getBucket(group[0].stored, size);
      const existing = replace ? [] : nearby.filter((segment) => overlap(segment, interval));
      if (existing.some(({ start, end }) => start !== interval.start || end !== interval.end))
        throw new TaskFailure('InsertCannotAllocateSegment');
      const segment = this.allocateSegment(datasource, interval, existing[0]?.version ?? version, group);
      return replace ? segment : { ...segment, appended: true as const };
    });
    const tombstones = (replace ? splitIntoChunks(claims, { ...layout, chunk: size, zone: 'UTC' }) : [])
      .filter((interval) => hasOverlap([interval], visible) && !hasOverlap([interval], segments))
      .map((interval): NewSegment => ({ ...interval, datasource, version, partition: 0, rows: [], tombstone: true }));
    this.addSegments([...segments, ...tombstones], id);
  }

  private allocateSegment(datasource: string, interval: Interval, version: string, rows: StoredRow[]): NewSegment {
    const siblings = this.listSegments(datasource, [interval]).filter((other) => other.version === version);
    const partition = Math.max(-1, ...siblings.map((sibling) => sibling.partition)) + 1;
    return { ...interval, datasource, version, partition, rows };
  }

  /** Returns the version that the task writes. */
  private recordForeignTask(dataSource: string, type: string): string {
    const [version, now] = [this.createVersion(), this.clock.now()];
    this.knownTasks.set(version, { id: version, type, dataSource, state: 'success', createdAt: now, endedAt: now });
    return version;
  }

  private addSegments(segments: NewSegment[], taskId?: string): void {
    const added = segments.map((segment) => ({
      ...segment,
      id: `${segment.datasource}_${segment.start}_${segment.version}_${segment.partition}`,
      bytes: 100 + segment.rows.length,
      used: true,
    }));
    this.segments.push(...added);
    this.setUsed(added, true, taskId);
  }

  private setUsed(segments: FakeSegment[], used: boolean, taskId?: string): void {
    const [first] = segments;
    if (!first) return;
    for (const segment of segments) segment.used = used;
    this.queue.push({ segments, loaded: used });
    this.onChange(first.datasource, taskId);
  }

  private createVersion(): string {
    this.lastVersion = Math.max(this.lastVersion + 1, this.clock.now());
    return new Date(this.lastVersion).toISOString();
  }
}
