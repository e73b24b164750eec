import type { TableStrategy } from '../runs/table-strategy.ts';
import { listInputTables, type Spec } from '../spec/spec.ts';
import { createDerivedStrategy } from './types/derived.ts';
import { createPartitionedStrategy } from './types/partitioned.ts';
import { createHistoryStrategy } from './types/snapshot-history.ts';
import { createSnapshotStrategy } from './types/snapshot.ts';
import { createStreamedStrategy } from './types/streamed.ts';

export function createStrategy(spec: Spec): TableStrategy {
  const { definition } = spec;
  switch (definition.type) {
    case 'partitioned':
      return spec.stream ? createStreamedStrategy(spec, spec.stream.replaceAfter) : createPartitionedStrategy(spec);
    case 'snapshot':
      return createSnapshotStrategy(spec, definition.maxShrink);
    case 'snapshot-history':
      return createHistoryStrategy(spec, definition.maxShrink, definition.snapshotTable);
    case 'derived':
      return createDerivedStrategy(
        spec,
        listInputTables(spec).map((input) => ({ ...input, strategy: createStrategy(input.spec) })),
        definition.refresh,
      );
  }
}
