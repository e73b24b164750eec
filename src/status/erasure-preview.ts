import { z } from 'zod';
import type { Erasure } from '../model/erasure.ts';
import { describeIntervals, formatInterval } from '../model/interval.ts';
import { sum, truncate } from '../model/util.ts';
import type { Services } from '../runs/context.ts';
import type { Spec } from '../spec/spec.ts';
import { findMatchingRejects } from '../tables/erasure/rejects.ts';
import {
  findMatchingChunks,
  GENERAL_LIMITS,
  listTableLimits,
  listUnservedIntervals,
} from '../tables/erasure/search.ts';

const MAX_SHOWN_REJECTS = 100;
const MAX_SHOWN_LENGTH = 500;

export const erasurePreview = z.object({
  tables: z.array(
    z.object({
      datasource: z.string(),
      rows: z.int().nullable().describe('Null for a derived table that lacks the columns, and is only computed again.'),
      chunks: z.array(z.object({ interval: z.string(), rows: z.int() })),
      rejects: z.int().describe('With the unparsable ones.'),
      unparsableRejects: z
        .array(z.object({ file: z.string(), content: z.string() }))
        .describe(`Up to ${MAX_SHOWN_REJECTS} rejects that go because their text contains the values.`),
    }),
  ),
  limits: z.array(z.string()).describe('What it cannot reach.'),
});
export type ErasurePreview = z.infer<typeof erasurePreview>;

/** Shows only the tables of `specs`. Writes nothing. */
export async function previewErasure(
  services: Pick<Services, 'druid' | 'ledger' | 'store'>,
  specs: Spec[],
  datasource: string,
  erasure: Erasure,
): Promise<ErasurePreview> {
  const preview: ErasurePreview = { tables: [], limits: [] };
  for (const target of [{ ...erasure, datasource }, ...erasure.dependents]) {
    const spec = specs.find((candidate) => candidate.datasource === target.datasource);
    if (!spec) continue;
    const [ctx, { condition }] = [{ ...services, spec }, target];
    const chunks = condition ? await findMatchingChunks(ctx, condition) : [];
    const rejects = condition && spec.sources.length > 0 ? await findMatchingRejects(ctx, condition) : [];
    preview.tables.push({
      datasource: spec.datasource,
      rows: condition ? sum(chunks.map(({ rowCount }) => rowCount)) : null,
      chunks: chunks.map((chunk) => ({ interval: formatInterval(chunk), rows: chunk.rowCount })),
      rejects: sum(rejects.map(({ rowCount }) => rowCount)),
      unparsableRejects: rejects
        .filter(({ isUnparsable }) => isUnparsable)
        .slice(0, MAX_SHOWN_REJECTS)
        .map(({ file, content }) => ({ file, content: truncate(content, MAX_SHOWN_LENGTH) })),
    });
    const unserved = await listUnservedIntervals(ctx);
    if (unserved.length > 0)
      preview.limits.push(
        `The Broker does not serve ${describeIntervals(unserved)} of ${spec.datasource}, so that cannot be searched.`,
      );
    preview.limits.push(...(await listTableLimits(ctx, condition)));
  }
  return { ...preview, limits: [...preview.limits, GENERAL_LIMITS] };
}
