import { UnavailableError } from '../model/errors.ts';
import type { StagedCopy } from '../model/file-schema.ts';
import { getDirectory } from '../model/file.ts';
import { addNotice, removeNotices } from '../model/table.ts';
import type { Context } from '../runs/context.ts';
import type { TableInspector } from '../scan/inspector.ts';
import { deleteCopies, getTableDirectory, parseFileId } from '../scan/staging.ts';
import { DEFAULT_SWEEP_MS } from '../spec/config-schema.ts';

const REFUSAL_NOTICE = 'Staged copies cannot be deleted.';

/** Deletes the staged copies that no scan, file or run needs. */
export class StagingCleanup {
  private listedAt = -Infinity;
  private refusedAt = -Infinity;
  private readonly inspector: TableInspector;

  constructor(inspector: TableInspector) {
    this.inspector = inspector;
  }

  /** A refusal is only reported, since it keeps no rows from loading. */
  async run(ctx: Context): Promise<void> {
    const now = ctx.clock.now();
    if (now < this.refusedAt + (ctx.config.discovery.sweep ?? DEFAULT_SWEEP_MS)) return;
    try {
      await this.deleteUnusedCopies(ctx);
      removeNotices(ctx.table, REFUSAL_NOTICE);
    } catch (error) {
      if (!(error instanceof UnavailableError && error.refused)) throw error;
      this.refusedAt = now;
      addNotice(ctx.table, now, `${REFUSAL_NOTICE} ${error.message}`);
    }
  }

  private async deleteUnusedCopies(ctx: Context): Promise<void> {
    const { store, ledger, config, table, clock } = ctx;
    const directory = getTableDirectory(config.staging, table);
    if (!directory) return;
    const { copyDirectories } = this.inspector;
    // A controller that was killed leaves copies that no record names.
    if (clock.now() >= this.listedAt + config.discovery.history) {
      for await (const page of store.list({ ...directory, shallow: true }))
        for (const prefix of page.directories) copyDirectories.set(prefix, parseFileId(prefix) ?? '');
      this.listedAt = clock.now();
    }
    const candidates = [...copyDirectories].filter(([, fileId]) => !this.inspector.isPending(fileId));
    if (candidates.length === 0) return;

    const files = await ledger.getAll(
      'files',
      candidates.map(([, fileId]) => fileId),
    );
    const runs = await ledger.listOpen('runs', table.datasource);
    const copies: (StagedCopy | undefined)[] = [
      ...files.map(({ deletion, hold, inspection }) => ((deletion ?? hold) ? undefined : inspection?.stagedCopy)),
      ...runs.flatMap(({ inputs }) => inputs).flatMap((input) => input.files.map(({ stagedCopy }) => stagedCopy)),
    ];
    const usedDirectories = new Set(copies.map((copy) => getDirectory(copy?.keys[0] ?? '')));
    for (const [prefix] of candidates.filter(([candidate]) => !usedDirectories.has(candidate))) {
      ctx.assertLeader();
      await deleteCopies(store, { ...directory, prefix });
      copyDirectories.delete(prefix);
    }
  }
}
