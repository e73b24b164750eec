import type { Ledger } from '../../ledger/ledger.ts';
import type { RequestRecord } from '../../model/request.ts';
import type { ChunkResult } from '../../model/verification.ts';

/** Oldest chunk first. */
export async function listChunkResults(
  ledger: Ledger,
  { id, datasource, createdAt }: RequestRecord,
): Promise<ChunkResult[]> {
  const batches = await ledger.listBetween('results', datasource, { start: createdAt, end: createdAt + 1 });
  return batches
    .flatMap(({ requestId, results }) => (requestId === id ? results : []))
    .sort((a, b) => a.start - b.start);
}
