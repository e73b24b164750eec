import { getMax } from '../model/util.ts';
import type { Changes } from './changes.ts';
import { Ledger, type Query } from './ledger.ts';
import { OpenRecords, type OrderedKind } from './open-records.ts';
import { KEYS, ORDER_TIMES, type Kind, type Records } from './schema.ts';

const MAX_QUERIES_PER_KIND = 12;
const MAX_CLOSED_RECORDS = 40;

/**
 * The ledger as one table's worker sees it. Nobody else writes that table's records while its lease holds, so an
 * answer stands until the worker itself changes records of that kind.
 */
export class CachedLedger extends Ledger {
  private readonly answers = new Map<Kind, Map<string, unknown[]>>();
  private readonly openRecords = new Map<Kind, OpenRecords<OrderedKind>>();
  /** No record of the table spans more. */
  private readonly maxSpans = new Map<Kind, number>();
  private tags?: Awaited<ReturnType<Ledger['listChunkTags']>>;
  private readonly shared: Ledger;
  private readonly datasource: string;

  constructor(shared: Ledger, datasource: string) {
    super(shared.db, shared.compiled);
    this.datasource = datasource;
    this.shared = shared;
  }

  override async commit(changes: Changes, epoch: number): Promise<void> {
    const outdated = [...this.openRecords].filter(([kind]) => changes.byKind.has(kind));
    for (const [kind, records] of changes.byKind) {
      this.answers.delete(kind);
      this.openRecords.delete(kind);
      const spans = this.maxSpans.has(kind) ? [...records.values()].map((record) => getSpan(kind, record)) : [];
      if (spans.length > 0) this.maxSpans.set(kind, getMax([this.maxSpans.get(kind) ?? 0, ...spans]));
    }
    if (changes.byKind.has('chunks')) this.tags = undefined;
    await this.shared.commit(changes, epoch);
    for (const [kind, open] of outdated) {
      open.applyChanges(changes.byKind.get(kind) as Map<string, Records[OrderedKind] | undefined>);
      this.openRecords.set(kind, open);
    }
  }

  override async getAll<K extends Kind>(kind: K, ids: string[]): Promise<Records[K][]> {
    return (this.openRecords.get(kind)?.getAll(ids) as Records[K][] | undefined) ?? super.getAll(kind, ids);
  }

  override async listOpen<K extends Kind>(kind: K, datasource?: string): Promise<Records[K][]> {
    if (!(kind in ORDER_TIMES) || datasource !== this.datasource) return super.listOpen(kind, datasource);
    const open =
      this.openRecords.get(kind) ??
      new OpenRecords(kind as OrderedKind, await this.shared.listOpen(kind as OrderedKind, datasource));
    this.openRecords.set(kind, open);
    return open.sorted.slice() as Records[K][];
  }

  protected override async getMaxSpan(kind: Kind, datasource: string): Promise<number> {
    if (datasource !== this.datasource) return Infinity;
    if (!this.maxSpans.has(kind)) {
      const query = this.db
        .selectFrom(kind)
        .select((eb) => eb.fn.max(eb('end_ms', '-', eb.ref('start_ms'))).as('span'))
        .where('datasource', '=', datasource);
      this.maxSpans.set(kind, Number((await query.executeTakeFirst())?.span ?? 0));
    }
    return this.maxSpans.get(kind) ?? Infinity;
  }

  override async listChunkTags(datasource: string): ReturnType<Ledger['listChunkTags']> {
    return (this.tags ??= await this.shared.listChunkTags(datasource));
  }

  override prune(datasource: string, before: number): Promise<void> {
    this.answers.clear();
    return super.prune(datasource, before);
  }

  protected override async select<K extends Kind>(
    kind: K,
    name: string,
    parameters: unknown[],
    build: (query: Query) => Query,
  ): Promise<Records[K][]> {
    // Anyone may add a request, and the table's record is changed in place.
    if (kind === 'requests' || kind === 'tables') return super.select(kind, name, parameters, build);
    const answers = this.answers.get(kind) ?? new Map<string, unknown[]>();
    const key = `${name} ${parameters.join()}`;
    const known = answers.get(key) as Records[K][] | undefined;
    if (known) return [...known];
    const records = await super.select(kind, name, parameters, build);
    if (answers.size >= MAX_QUERIES_PER_KIND) answers.clear();
    if (name === 'open' || (!name.startsWith('tagged') && records.length <= MAX_CLOSED_RECORDS))
      this.answers.set(kind, answers.set(key, records));
    return [...records];
  }
}

function getSpan<K extends Kind>(kind: K, record: Records[K] | undefined): number {
  const { start_ms: start = 0, end_ms: end = 0 } = record ? KEYS[kind](record) : {};
  return end - start;
}
