import { formatTime, getBucket, DAY, HOUR, MINUTE } from '../../src/model/time.ts';
import { NOON, toJsonLines } from '../support/controller-harness.ts';
import type { SimulationContext } from './context.ts';
import type { OperatorHistory } from './operator-history.ts';
import { Producer, type WriteStep } from './producer.ts';
import { LAYOUTS, MANIFEST, MARKER, TAKEOVER_START, type PartitionedSettings } from './settings.ts';

export interface SourceRow {
  id: string;
  /** NaN in a bad row. */
  time: number;
  /** The key under which it has a value. */
  field?: 'a' | 'b';
}

/** One source's directory for one hour. */
export interface Partition {
  sourceName: string;
  hour: number;
  files: Map<string, SourceFile>;
  lastWritePhase: number;
  /** Rows that another writer has put into Druid, and that the next file will have too. */
  streamedRows: SourceRow[];
}

export interface SourceFile {
  partition: Partition;
  /** The key below the partition's prefix. */
  name: string;
  rows: SourceRow[];
  writtenAt: number;
  createdPhase: number;
  writtenPhase: number;
  /** No other file or version has had the same bytes. */
  isOriginal: boolean;
  isMoveTarget?: boolean;
}

export interface RowHistory extends SourceRow {
  /** The last file that had it. */
  file: SourceFile;
  partitions: Set<Partition>;
  /** A file that had it was rewritten, moved, or deleted while young. */
  isChanged?: boolean;
  isMoved?: boolean;
  isTruncated?: boolean;
  /** Its file left the manifest, and is still in S3. */
  isDelisted?: boolean;
  expiredPhase?: number;
}

/** With `latest`, an id is `key:version`. */
export function getRecordKey({ id }: { id: string }): string {
  return id.split(':')[0] ?? id;
}

/** Writes a partitioned table's files as real jobs do, and records what happened to each row. */
export class PartitionedProducer extends Producer {
  readonly rows = new Map<string, RowHistory>();
  readonly goneFiles: (SourceFile & { isExpired: boolean })[] = [];
  private readonly partitions = new Map<string, Partition>();
  /** After a path edit, a changed copy is indistinguishable from a new file, so files are only added. */
  pathEditPhase = -1;
  private lastOldFileChangePhase = -1;
  private readonly history: OperatorHistory<PartitionedSettings>;

  constructor(context: SimulationContext, history: OperatorHistory<PartitionedSettings>) {
    super(context);
    this.history = history;
  }

  listFiles(): SourceFile[] {
    return [...this.partitions.values()].flatMap(({ files }) => [...files.values()]);
  }

  getKey({ partition, name }: Pick<SourceFile, 'partition' | 'name'>, prefix = this.history.settings.prefix): string {
    return `${prefix}/${partition.sourceName}/${LAYOUTS[this.history.settings.layout][1](formatTime(partition.hour))}${name}`;
  }

  override pickHour(): number {
    const { random, harness } = this.context;
    // With `{loadTime}`, the rows of a partition that is over a day old would be too late for it.
    const { timeColumn, isTakeover } = this.history.settings;
    return timeColumn !== '{loadTime}' && random.nextBoolean(0.6)
      ? NOON - random.nextInteger(isTakeover ? 3 : 5) * 4 * HOUR
      : getBucket(harness.time, 'hour').start - random.nextInteger(3) * HOUR;
  }

  get canCopyFiles(): boolean {
    return this.lastOldFileChangePhase < this.context.phase;
  }

  /** Copies the current files, and their markers or manifests, to another location. */
  copyFiles({ bucket, prefix }: PartitionedSettings): void {
    const { harness, phase } = this.context;
    this.pathEditPhase = phase;
    for (const partition of this.partitions.values()) {
      if (partition.files.size === 0) continue;
      for (const file of partition.files.values())
        harness.s3.getBucket(bucket).put(this.getKey(file, prefix), toJsonLines(file.rows));
      const signal = this.createSignal(partition);
      if (signal) harness.s3.getBucket(bucket).put(this.getKey({ partition, name: signal.name }, prefix), signal.body);
    }
  }

  /** Returns a row for another writer, such as a stream. A later file has it too if its hour has had none yet. */
  createStreamedRow(hour: number): SourceRow {
    const row = { id: `stream${this.context.createSerial()}`, time: hour };
    const isUnused = ![...this.partitions.values()].some((other) => other.hour === hour && other.lastWritePhase >= 0);
    const { sourceNames, timeColumn, isLatest, layout } = this.history.settings;
    if (isUnused && layout !== 'day' && sourceNames.length === 1 && timeColumn === 'ts' && !isLatest)
      this.getPartition(sourceNames[0], hour).streamedRows.push(row);
    return row;
  }

  /** What the earlier job left: two days of history, and perhaps all or part of a file from `startAt` on. */
  writeEarlierRows(): void {
    const { random, harness } = this.context;
    const { datasource, sourceNames } = this.history.settings;
    const rows = [-40, -2, -1].map((hours) => ({
      id: `earlier${hours}-${datasource}`,
      time: TAKEOVER_START + hours * HOUR + MINUTE,
    }));
    if (random.nextBoolean(0.5)) {
      const partition = this.getPartition(sourceNames[0], TAKEOVER_START);
      const fileRows = [1, 2].map((minutes) => ({
        id: `r${this.context.createSerial()}`,
        time: TAKEOVER_START + minutes * MINUTE,
      }));
      this.writeFile(partition, this.createName(), fileRows, true);
      this.writeSignal(partition);
      rows.push(...fileRows.slice(random.nextInteger(2)));
      this.history.hasForeignRows = true;
    }
    for (const row of rows) harness.druid.appendRow(datasource, { ...row, stored: row.time }, 'day');
    harness.druid.runToCompletion();
    harness.druid.knownTasks.clear();
  }

  /** Uploads each file that has bad rows again, without them. */
  repairFiles(): void {
    for (const { partition, name, rows } of this.listFiles().filter((file) => file.rows.some(isBadRow))) {
      this.writeFile(
        partition,
        name,
        rows.filter((row) => !isBadRow(row)),
      );
      this.writeSignal(partition);
    }
  }

  protected override planWrite(): WriteStep[] {
    const { random, phase, scenario } = this.context;
    const { sourceNames, writes, readiness } = this.history.settings;
    const partition = this.getPartition(random.pickItem(sourceNames), this.pickHour());
    const files = [...partition.files.values()];
    const youngFiles = files.filter(({ createdPhase }) => createdPhase === phase);
    const oldFiles = files.filter(({ writtenPhase }) => writtenPhase < phase);
    const signal = (): void => this.writeSignal(partition);
    const sampleRows = (from: SourceFile[]): SourceRow[] =>
      from.flatMap(({ rows }) => rows).filter((row) => !isBadRow(row) && random.nextBoolean(0.5));
    const planFile = (name: string, keptRows: SourceRow[] = []): WriteStep => {
      return () => this.writeFile(partition, name, [...keptRows, ...this.createRows(partition)], keptRows.length === 0);
    };
    const planAddition = (): WriteStep[] => [
      ...Array.from({ length: 1 + random.nextInteger(3) }, () => planFile(this.createName())),
      signal,
    ];

    const file = random.pickItem(files);
    // A move is detected by its ETag, so both files must keep theirs until they have been listed.
    const hasMoveTarget = youngFiles.some(({ isMoveTarget }) => isMoveTarget);
    if (!file || hasMoveTarget || this.pathEditPhase === phase) return planAddition();
    // A few hours later is the same daily directory.
    const canMove = file.writtenPhase === phase && file.isOriginal && this.history.settings.layout !== 'day';
    if (canMove && this.context.drawEvent('move')) return this.planMove(file);
    if (this.context.drawEvent('truncation')) return [() => this.truncateFile(file), signal];
    // With `writes` unset, no one value would be true of both an expiry and a delisting.
    const canDelist = readiness === 'manifest' && (writes === 'overwrite' || (!writes && !scenario.hasExpiry));
    if (canDelist && this.isServed(file) && this.context.drawEvent('delisting')) {
      const name = this.createName();
      return [() => this.delistFile(file, name), planFile(name, sampleRows([file])), signal];
    }

    const roll = random.nextFraction();
    const [youngFile] = youngFiles;
    if (roll < 0.35) return planAddition();
    if (roll < 0.55) return [planFile(file.name, sampleRows([file])), signal];
    if (roll < 0.6) return [planFile(file.name), () => this.writeFile(partition, file.name, file.rows), signal];
    if (roll < 0.65 && youngFile && files.length > 1) return [() => this.deleteFile(youngFile), signal];
    if (roll < 0.8 && (youngFiles.length === files.length || writes === 'overwrite')) {
      const deletions = files.map((old) => () => this.deleteFile(old));
      return [...deletions, planFile(this.createName(), sampleRows(files)), planFile(this.createName()), signal];
    }
    const expiring = scenario.hasExpiry ? oldFiles.slice(0, 1 + random.nextInteger(3)) : [];
    // With `overwrite`, a deletion beside a new file is a rewrite, and waits for its marker.
    const needsSignal = expiring.length > 0 && (writes === 'overwrite' || readiness === 'manifest');
    return [...expiring.map((old) => () => this.deleteFile(old)), ...(needsSignal ? [signal] : [])];
  }

  /** A copy into a later partition and a deletion, in either order. An emptied partition gets no new marker. */
  private planMove(file: SourceFile): WriteStep[] {
    const { random } = this.context;
    const origin = file.partition;
    const target = this.getPartition(origin.sourceName, origin.hour + (1 + random.nextInteger(4)) * HOUR);
    const copy = [
      (): void => {
        this.context.recordEvent('move');
        this.updateRows(file, { isChanged: true, isMoved: true });
        this.writeFile(target, this.createName(), file.rows).isMoveTarget = true;
      },
      () => this.writeSignal(target),
    ];
    const deletion = [() => this.deleteFile(file), ...(origin.files.size > 1 ? [() => this.writeSignal(origin)] : [])];
    return random.nextBoolean(0.5) ? [...copy, ...deletion] : [...deletion, ...copy];
  }

  private createRows({ hour, streamedRows }: Partition): SourceRow[] {
    const { random, scenario } = this.context;
    const { isLatest, timeColumn } = this.history.settings;
    const times = [hour + random.nextInteger(60) * MINUTE];
    if (random.nextBoolean(0.35)) times.push(hour - random.nextInteger(120) * MINUTE);
    if (random.nextBoolean(0.1)) times.push(hour - random.nextInteger((2 * DAY) / MINUTE) * MINUTE);
    if (scenario.hasBadRows && timeColumn === 'ts' && random.nextBoolean(0.08)) times.push(NaN);
    const rows = times.map((time) => {
      const serial = this.context.createSerial();
      if (!isLatest || Number.isNaN(time)) return { id: `r${serial}`, time };
      // A record's time must not change, so its key determines it.
      const hourIndex = Math.floor((time - NOON) / HOUR);
      const minute = random.pickItem([5, 35]);
      return { id: `k${hourIndex}m${minute}:${serial}`, time: NOON + hourIndex * HOUR + minute * MINUTE };
    });
    const field = this.history.settings.valueColumn && random.pickItem(['a', 'a', 'b']);
    return [...streamedRows.splice(0), ...rows.map((row) => ({ ...row, field }))];
  }

  private createName(): string {
    const capture = this.history.settings.hasCapture ? `part=${this.context.random.pickItem(['a', 'b'])}/` : '';
    return `${capture}p${this.context.createSerial()}.json`;
  }

  private writeFile(partition: Partition, name: string, rows: SourceRow[], hasOnlyNewRows = false): SourceFile {
    const { phase, harness } = this.context;
    const previous = partition.files.get(name);
    if (previous) this.recordChange(previous, { isChanged: true });
    const file: SourceFile = {
      partition,
      name,
      rows,
      writtenAt: harness.time,
      createdPhase: previous?.createdPhase ?? phase,
      writtenPhase: phase,
      isOriginal: hasOnlyNewRows && !previous,
    };
    partition.files.set(name, file);
    partition.lastWritePhase = phase;
    for (const row of rows) {
      const history = this.rows.getOrInsert(row.id, { ...row, file, partitions: new Set() });
      history.file = file;
      history.partitions.add(partition);
      if (history.expiredPhase !== undefined) Object.assign(history, { expiredPhase: undefined, isChanged: true });
    }
    this.putObject(this.history.settings.bucket, this.getKey(file), toJsonLines(rows));
    return file;
  }

  private deleteFile(file: SourceFile): void {
    const { phase } = this.context;
    const isExpired = file.writtenPhase < phase;
    this.recordChange(file, isExpired ? { expiredPhase: phase } : { isChanged: true });
    this.goneFiles.push({ ...file, isExpired });
    file.partition.files.delete(file.name);
    this.removeObject(this.history.settings.bucket, this.getKey(file));
  }

  private truncateFile(file: SourceFile): void {
    this.context.recordEvent('truncation');
    // The table may have a rewritten file's rows from an earlier key, whose deletion is what decides on them.
    this.recordChange(file, { isChanged: true, isTruncated: file.isOriginal });
    file.partition.files.delete(file.name);
    this.putObject(this.history.settings.bucket, this.getKey(file), '');
  }

  /** The manifest comes first, since a trigger would load an unlisted successor beside the file. */
  private delistFile(file: SourceFile, successorName: string): void {
    this.context.recordEvent('delisting');
    this.recordChange(file, { isDelisted: true });
    file.partition.files.delete(file.name);
    this.writeSignal(file.partition, [successorName]);
  }

  private recordChange(file: SourceFile, change: Partial<RowHistory>): void {
    const { phase } = this.context;
    if (file.createdPhase < phase || change.isDelisted || change.isTruncated) this.lastOldFileChangePhase = phase;
    this.updateRows(file, change);
  }

  private updateRows({ rows }: SourceFile, change: Partial<RowHistory>): void {
    for (const { id } of rows) Object.assign(this.rows.get(id) ?? {}, change);
  }

  /** Whether the table has this very file's rows, as opposed to those of an earlier version or an earlier job. */
  private isServed({ rows, isOriginal, partition }: SourceFile): boolean {
    if (this.history.settings.isTakeover && partition.hour === TAKEOVER_START) return false;
    const servedIds = this.context.harness.listServedIds(this.history.settings.datasource);
    return isOriginal && rows.some(({ id }) => servedIds.includes(id));
  }

  private writeSignal(partition: Partition, announcedNames: string[] = []): void {
    const signal = this.createSignal(partition, announcedNames);
    if (signal)
      this.putObject(this.history.settings.bucket, this.getKey({ partition, name: signal.name }), signal.body);
  }

  private createSignal(
    { files }: Partition,
    announcedNames: string[] = [],
  ): { name: string; body: string } | undefined {
    const { readiness } = this.history.settings;
    if (readiness === 'quiet') return undefined;
    // LastModified has whole seconds, so only the body tells two signals of one second apart.
    const serial = this.context.createSerial();
    if (readiness === 'marker') return { name: MARKER, body: `${serial}` };
    return { name: MANIFEST, body: JSON.stringify({ files: [...files.keys(), ...announcedNames], serial }) };
  }

  private getPartition(sourceName: string, hour: number): Partition {
    const empty: Partition = { sourceName, hour, files: new Map(), lastWritePhase: -1, streamedRows: [] };
    const directory = LAYOUTS[this.history.settings.layout][1](formatTime(hour));
    return this.partitions.getOrInsert(`${sourceName} ${directory}`, empty);
  }
}

export function isBadRow({ time }: SourceRow): boolean {
  return Number.isNaN(time);
}
