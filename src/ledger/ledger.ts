import type { CompiledQuery, Kysely, SelectQueryBuilder } from 'kysely';
import type { ChunkRecord, ChunkTag } from '../model/chunk.ts';
import type { Delivery } from '../model/delivery.ts';
import { LostLeadershipError } from '../model/errors.ts';
import type { SourceFile } from '../model/file.ts';
import { hasOverlap, union, type Interval } from '../model/interval.ts';
import type { RequestRecord } from '../model/request.ts';
import { DAY, FAR_FUTURE, type Granularity } from '../model/time.ts';
import { deduplicateById, splitIntoBatches } from '../model/util.ts';
import type { Changes } from './changes.ts';
import { connect } from './database.ts';
import { migrate } from './migrations.ts';
import {
  getFileTag,
  KINDS,
  parseChunkTag,
  TIMED_TAG,
  type ApiKeyRecord,
  type Database,
  type Kind,
  type RecordRow,
  type Records,
} from './schema.ts';
import { buildUpserts, toRow } from './upserts.ts';
import { WriteMonitor } from './write-monitor.ts';

export type Query = SelectQueryBuilder<Database, Kind, { doc: string }>;

export const ROWS_PER_STATEMENT = 500;
/** Intervals that are further apart get a query each, so that the history between them is not read. */
const MAX_SCANNED_GAP_MS = 7 * DAY;

/** Sluice's record of files, chunks and runs. The same queries serve SQLite and PostgreSQL. */
export class Ledger {
  readonly db: Kysely<Database>;
  readonly compiled: Map<string, CompiledQuery>;
  readonly writes: WriteMonitor;
  private readonly epochValidity: Map<number, boolean>;

  constructor(
    db: Kysely<Database>,
    compiled = new Map<string, CompiledQuery>(),
    epochValidity = new Map<number, boolean>(),
  ) {
    this.db = db;
    this.compiled = compiled;
    this.writes = new WriteMonitor(db);
    this.epochValidity = epochValidity;
  }

  /** On PostgreSQL, each further cluster has a ledger in a schema of its own. */
  static async open(location: string, schema?: string): Promise<Ledger> {
    const epochValidity = new Map<number, boolean>();
    const connected = await connect(location, () =>
      epochValidity.forEach((_, epoch) => epochValidity.set(epoch, false)),
    );
    const db = schema ? connected.withSchema(schema) : connected;
    try {
      await migrate(db, schema);
    } catch (error) {
      await db.destroy();
      throw error;
    }
    return new Ledger(db, undefined, epochValidity);
  }

  /**
   * False if the server has changed since the first call with `epoch`. A promoted standby may lack commits that the
   * leader has cached, and may issue the same epoch to another controller.
   */
  checkEpoch(epoch: number): boolean {
    return this.epochValidity.getOrInsert(epoch, true);
  }

  async get<K extends Kind>(kind: K, id: string): Promise<Records[K] | undefined> {
    return (await this.select(kind, 'get', [id], (query) => query.where('id', '=', id)))[0];
  }

  async getAll<K extends Kind>(kind: K, ids: string[]): Promise<Records[K][]> {
    const found: Records[K][][] = [];
    for (const some of splitIntoBatches(ids, ROWS_PER_STATEMENT)) {
      found.push(await this.select(kind, `in ${some.length}`, some, (query) => query.where('id', 'in', some)));
    }
    return found.flat();
  }

  async filterExistingIds(kind: Kind, ids: string[]): Promise<Set<string>> {
    const found = new Set<string>();
    for (const some of splitIntoBatches(ids, ROWS_PER_STATEMENT)) {
      for (const { id } of await this.db.selectFrom(kind).select('id').where('id', 'in', some).execute()) found.add(id);
    }
    return found;
  }

  /** The files of these directories, and the versions of these keys, where `source.path` has no time. */
  async listFilesByTag(datasource: string, directoriesAndKeys: string[]): Promise<SourceFile[]> {
    const found: SourceFile[][] = [];
    for (const tags of splitIntoBatches(directoriesAndKeys.map(getFileTag), ROWS_PER_STATEMENT)) {
      const query = this.db
        .selectFrom('files')
        .select('doc')
        .where('datasource', '=', datasource)
        .where('tag', 'in', tags);
      found.push((await query.execute()).map(({ doc }) => JSON.parse(doc) as SourceFile));
    }
    return found.flat();
  }

  /** The records that have work left, oldest first, of one table or of all. */
  listOpen<K extends Kind>(kind: K, datasource?: string): Promise<Records[K][]> {
    if (datasource === undefined) return this.select(kind, 'all open', [1], (query) => query.where('is_open', '=', 1));
    return this.select(kind, 'open', [1, datasource], (query) =>
      query.where('is_open', '=', 1).where('datasource', '=', datasource),
    );
  }

  async countOpen(kind: Kind, datasource: string): Promise<number> {
    const query = this.db
      .selectFrom(kind)
      .select((eb) => eb.fn.countAll().as('n'))
      .where('is_open', '=', 1)
      .where('datasource', '=', datasource);
    return Number((await query.executeTakeFirst())?.n);
  }

  /** Files and partitions whose source partition's start, or other records whose creation, lies in the range. */
  listBetween<K extends Kind>(kind: K, datasource: string, { start, end }: Interval): Promise<Records[K][]> {
    return this.select(kind, 'between', [datasource, start, end], (query) =>
      query.where('datasource', '=', datasource).where('at_ms', '>=', start).where('at_ms', '<', end),
    );
  }

  async listLatest<K extends Kind>(
    kind: K,
    datasource: string,
    limit: number,
    before = FAR_FUTURE,
  ): Promise<Records[K][]> {
    return this.select(kind, 'latest', [datasource, before, limit], (query) =>
      query
        .where('datasource', '=', datasource)
        .where('at_ms', '<', before)
        .clearOrderBy()
        .orderBy('at_ms', 'desc')
        .orderBy('id', 'desc')
        .limit(limit),
    );
  }

  /** The newest deliveries to which the SLA applies, however many of a backfill came after them. */
  listTimedDeliveries(datasource: string, limit: number): Promise<Delivery[]> {
    return this.select('deliveries', 'timed', [datasource, TIMED_TAG, limit], (query) =>
      query
        .where('datasource', '=', datasource)
        .where('tag', '=', TIMED_TAG)
        .clearOrderBy()
        .orderBy('at_ms', 'desc')
        .limit(limit),
    );
  }

  async listChunks(datasource: string, intervals: Interval[]): Promise<ChunkRecord[]> {
    return (await this.listSpanning('chunks', datasource, intervals)).filter((chunk) => hasOverlap([chunk], intervals));
  }

  /** At least the files that are known to touch the intervals, or whose source partition is in them. */
  listFilesNear(datasource: string, intervals: Interval[]): Promise<SourceFile[]> {
    return this.listSpanning('files', datasource, intervals);
  }

  /**
   * Chunks with rows that end by `endBy` and whose tag matches. Those with other tags are not even scanned.
   * Of a tag with more than `limit`, only that many of the newest, and the oldest.
   */
  async listChunksByTag(
    datasource: string,
    matches: (tag: ChunkTag) => boolean,
    endBy: number,
    limit = Number.MAX_SAFE_INTEGER,
  ): Promise<ChunkRecord[]> {
    const selectTagged = (tag: string, order: 'asc' | 'desc', count: number): Promise<ChunkRecord[]> =>
      this.select('chunks', `tagged ${order}`, [datasource, tag, endBy, count], (query) =>
        query
          .where('datasource', '=', datasource)
          .where('tag', '=', tag)
          .where('end_ms', '<=', endBy)
          .clearOrderBy()
          .orderBy('end_ms', order)
          .limit(count),
      );
    const found: ChunkRecord[][] = [];
    for (const { tag, firstEnd } of await this.listChunkTags(datasource)) {
      if (firstEnd > endBy || !matches(parseChunkTag(tag))) continue;
      const newest = (await selectTagged(tag, 'desc', limit)).reverse();
      if (newest[0] && newest[0].end > firstEnd) found.push(await selectTagged(tag, 'asc', 1));
      found.push(newest);
    }
    return found.flat();
  }

  /** Hops through the index, one step for each tag. */
  async listChunkTags(datasource: string, after = ''): Promise<{ tag: string; firstEnd: number }[]> {
    const query = this.prepare<{ tag: string; end_ms: number }>('next tag', [datasource, after, 1], () =>
      this.db
        .selectFrom('chunks')
        .select(['tag', 'end_ms'])
        .where('datasource', '=', datasource)
        .where('tag', '>', after)
        .orderBy('tag')
        .orderBy('end_ms')
        .limit(1),
    );
    const [row] = (await this.db.executeQuery(query)).rows;
    return row
      ? [{ tag: row.tag, firstEnd: Number(row.end_ms) }, ...(await this.listChunkTags(datasource, row.tag))]
      : [];
  }

  /** How many chunks hold rows of each granularity. It reads an index only. */
  async countChunksByGranularity(datasource: string): Promise<Map<Granularity, number>> {
    const rows = await this.db
      .selectFrom('chunks')
      .select((eb) => ['tag', eb.fn.countAll().as('n')])
      .where('datasource', '=', datasource)
      .groupBy('tag')
      .execute();
    const counts = new Map<Granularity, number>();
    for (const { tag, n } of rows.filter((row) => row.tag !== '')) {
      const { granularity } = parseChunkTag(tag).layout;
      counts.set(granularity, (counts.get(granularity) ?? 0) + Number(n));
    }
    return counts;
  }

  commit(changes: Changes, epoch: number): Promise<void> {
    return this.runFenced(epoch, (tx) => this.applyChanges(tx, changes));
  }

  /** Deletes a table's records, except its open requests, and commits `changes` in the same transaction. */
  deleteTable(datasource: string, changes: Changes, epoch: number): Promise<void> {
    return this.runFenced(epoch, async (tx) => {
      for (const kind of KINDS) {
        const query = tx.deleteFrom(kind).where('datasource', '=', datasource);
        await (kind === 'requests' ? query.where('is_open', '=', 0) : query).execute();
      }
      await this.applyChanges(tx, changes);
    });
  }

  /** Writes only while `epoch` is the lease's. The lease's row stays locked until the end, so no takeover slips in. */
  private async runFenced(epoch: number, write: (tx: Kysely<Database>) => Promise<void>): Promise<void> {
    const transaction = this.db.transaction().execute(async (tx) => {
      if (!this.checkEpoch(epoch)) throw new LostLeadershipError();
      const fence = this.prepare('fence', [epoch, epoch], () =>
        tx.updateTable('leader').set({ epoch }).where('epoch', '=', epoch),
      );
      if ((await tx.executeQuery(fence)).numAffectedRows !== 1n) throw new LostLeadershipError();
      await write(tx);
    });
    await this.writes.track(transaction);
  }

  private async applyChanges(tx: Kysely<Database>, changes: Changes): Promise<void> {
    for (const [kind, records] of changes.byKind) {
      const removed = [...records].flatMap(([id, record]) => (record ? [] : id));
      for (const ids of splitIntoBatches(removed, ROWS_PER_STATEMENT))
        await tx.deleteFrom(kind).where('id', 'in', ids).execute();
      await this.upsert(
        tx,
        kind,
        [...records.values()].flatMap((record) => (record ? toRow(kind, record) : [])),
      );
    }
  }

  /** Returns the request that has this id afterwards, which is an earlier one if the id was taken. */
  async addRequest(request: RequestRecord): Promise<RequestRecord> {
    const insert = this.db
      .insertInto('requests')
      .values(toRow('requests', request))
      .onConflict((conflict) => conflict.doNothing());
    await this.writes.track(insert.execute());
    return (await this.get('requests', request.id)) ?? request;
  }

  /** Any replica may write these. */
  putApiKey(key: ApiKeyRecord): Promise<void> {
    return this.writes.track(this.upsert(this.db, 'api_keys', [toRow('api_keys', key)]));
  }

  /** Forgets finished work. Files and chunks stay, so what is loaded is never forgotten. */
  async prune(datasource: string, before: number): Promise<void> {
    const getCutoff = async (owner: 'runs' | 'requests'): Promise<number> =>
      Math.min(before, (await this.listOpen(owner, datasource))[0]?.createdAt ?? before);
    const cutoffs: Partial<Record<Kind, number>> = {
      payloads: await getCutoff('runs'),
      results: await getCutoff('requests'),
    };
    for (const kind of ['runs', 'payloads', 'deliveries', 'requests', 'results'] as const) {
      await this.db
        .deleteFrom(kind)
        .where('is_open', '=', 0)
        .where('datasource', '=', datasource)
        .where('at_ms', '<', cutoffs[kind] ?? before)
        .execute();
    }
  }

  close(): Promise<void> {
    return this.db.destroy();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** At least the records whose row times overlap `intervals`. */
  async listSpanning<K extends Kind>(kind: K, datasource: string, intervals: Interval[]): Promise<Records[K][]> {
    const ranges = union(intervals.map(({ start, end }) => ({ start, end: end + MAX_SCANNED_GAP_MS })));
    const found: Records[K][][] = [];
    for (const { start, end } of ranges)
      found.push(await this.listOverlapping(kind, datasource, { start, end: end - MAX_SCANNED_GAP_MS }));
    return found.length > 1 ? deduplicateById(found.flat()) : (found[0] ?? []);
  }

  private async listOverlapping<K extends Kind>(
    kind: K,
    datasource: string,
    { start, end }: Interval,
  ): Promise<Records[K][]> {
    // The index is by `end_ms`, so without this bound a query of old times would scan all later records.
    const maxEnd = Math.min(Number.MAX_SAFE_INTEGER, end + ((await this.getMaxSpan?.(kind, datasource)) ?? Infinity));
    return this.select(kind, 'spanning', [datasource, start, maxEnd, end], (query) =>
      query
        .where('datasource', '=', datasource)
        .where('end_ms', '>', start)
        .where('end_ms', '<', maxEnd)
        .where('start_ms', '<', end),
    );
  }

  /** An upper bound of `end_ms - start_ms`. */
  protected getMaxSpan?(kind: Kind, datasource: string): Promise<number>;

  protected async select<K extends Kind>(
    kind: K,
    name: string,
    parameters: unknown[],
    build: (query: Query) => Query,
  ): Promise<Records[K][]> {
    const selectAll = (): Query => this.db.selectFrom<Kind>(kind).select('doc').orderBy('at_ms').orderBy('id');
    const { rows } = await this.db.executeQuery<{ doc: string }>(
      this.prepare(`${kind} ${name}`, parameters, () => build(selectAll())),
    );
    return rows.map(({ doc }) => JSON.parse(doc) as Records[K]);
  }

  async upsert(tx: Kysely<Database>, kind: Kind, rows: RecordRow[]): Promise<void> {
    for (const query of buildUpserts(tx, kind, rows, this.compiled)) await tx.executeQuery(query);
  }

  /** Building a query costs several times more than running it, so each form is built once. */
  private prepare<T>(name: string, parameters: unknown[], build: () => { compile(): CompiledQuery }): CompiledQuery<T> {
    const known = this.compiled.get(name);
    if (known) return { ...known, parameters };
    const query = build().compile();
    if (parameters.length <= 100) this.compiled.set(name, query);
    return query;
  }
}
