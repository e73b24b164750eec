import { findPartitionPoint } from '../model/util.ts';
import { KEYS, ORDER_TIMES, type Records } from './schema.ts';

export type OrderedKind = keyof typeof ORDER_TIMES;

/** A table's open records of one kind, in the ledger's order. A backfill has thousands, and each commit changes a few. */
export class OpenRecords<K extends OrderedKind> {
  sorted: Records[K][];
  private readonly byId: Map<string, Records[K]>;
  private readonly kind: K;

  constructor(kind: K, records: Records[K][]) {
    this.kind = kind;
    // PostgreSQL's collation may order ids differently.
    this.sorted = records.sort((a, b) => this.compareRecords(a, b));
    this.byId = new Map(records.map((record) => [record.id, record]));
  }

  /** In the ledger's order. Undefined unless all are open. */
  getAll(ids: string[]): Records[K][] | undefined {
    const records = [...new Set(ids)].map((id) => this.byId.get(id));
    return records.every((record) => record !== undefined)
      ? records.sort((a, b) => this.compareRecords(a, b))
      : undefined;
  }

  applyChanges(changed: Map<string, Records[K] | undefined>): void {
    const getKeys = KEYS[this.kind];
    const [removed, added] = [[] as number[], [] as Records[K][]];
    for (const [id, written] of changed) {
      const old = this.byId.get(id);
      // As it would be read back, and safe from its writer.
      const next =
        written && getKeys(written).is_open ? (JSON.parse(JSON.stringify(written)) as Records[K]) : undefined;
      if (next) this.byId.set(id, next);
      else this.byId.delete(id);
      if (old && next && this.compareRecords(old, next) === 0) this.sorted[this.findIndex(old)] = next;
      else {
        if (old) removed.push(this.findIndex(old));
        if (next) added.push(next);
      }
    }
    this.replaceRecords(removed, added);
  }

  private replaceRecords(removedIndexes: number[], added: Records[K][]): void {
    if (removedIndexes.length + added.length === 0) return;
    const edits = [
      ...added.sort((a, b) => this.compareRecords(a, b)).map((record) => ({ index: this.findIndex(record), record })),
      ...removedIndexes.map((index) => ({ index, record: undefined })),
    ].sort((a, b) => a.index - b.index);
    const next: Records[K][] = [];
    let copiedCount = 0;
    for (const { index, record } of [...edits, { index: this.sorted.length, record: undefined }]) {
      while (copiedCount < index) next.push(this.sorted[copiedCount++] as Records[K]);
      if (record) next.push(record);
      else copiedCount++;
    }
    this.sorted = next;
  }

  private compareRecords(a: Records[K], b: Records[K]): number {
    const getTime = ORDER_TIMES[this.kind];
    return getTime(a) - getTime(b) || (a.id < b.id ? -1 : a.id > b.id ? 1 : 0);
  }

  /** Of the first record that is not before `record`. */
  private findIndex(record: Records[K]): number {
    return findPartitionPoint(this.sorted, (other) => this.compareRecords(other, record) < 0);
  }
}
