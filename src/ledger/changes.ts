import type { Kind, Records } from './schema.ts';

/** Writes that are committed together or not at all. The last put or remove for an id overrides earlier ones. */
export class Changes {
  readonly byKind = new Map<Kind, Map<string, Records[Kind] | undefined>>();

  put<K extends Kind>(kind: K, ...records: Records[K][]): this {
    return this.putAll(kind, records);
  }

  putAll<K extends Kind>(kind: K, records: Iterable<Records[K]>): this {
    for (const record of records) this.getRecords(kind).set(record.id, record);
    return this;
  }

  remove(kind: Kind, records: Iterable<{ id: string }>): this {
    for (const { id } of records) this.getRecords(kind).set(id, undefined);
    return this;
  }

  merge(other: Changes): this {
    for (const [kind, records] of other.byKind)
      for (const [id, record] of records) this.getRecords(kind).set(id, record);
    return this;
  }

  /** The stored records as they will be after these changes, with the new ones. */
  applyTo<K extends Kind>(kind: K, stored: Records[K][]): Records[K][] {
    const changed = (this.byKind.get(kind) ?? new Map()) as Map<string, Records[K] | undefined>;
    return [
      ...stored.filter(({ id }) => !changed.has(id)),
      ...[...changed.values()].filter((record) => record !== undefined),
    ];
  }

  get isEmpty(): boolean {
    return this.byKind.size === 0;
  }

  private getRecords(kind: Kind): Map<string, Records[Kind] | undefined> {
    const records = this.byKind.get(kind) ?? new Map<string, Records[Kind] | undefined>();
    this.byKind.set(kind, records);
    return records;
  }
}
