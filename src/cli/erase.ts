import { text } from 'node:stream/consumers';
import { addToAll, selectClusters } from '../controller/clusters.ts';
import { getSpec, parseOperationRequest } from '../controller/requests.ts';
import type { Erasure } from '../model/erasure.ts';
import { InputError } from '../model/errors.ts';
import { describeIntervals, parseInterval } from '../model/interval.ts';
import { formatCount } from '../model/util.ts';
import { previewErasure, type ErasurePreview } from '../status/erasure-preview.ts';
import { EXIT } from './program.ts';
import { print, withSession } from './session.ts';
import { getCallerName, reportRequest, type RequestOptions } from './submit.ts';

export interface EraseOptions extends RequestOptions {
  where: string;
  yes?: boolean;
}

export async function eraseRows(datasource: string, options: EraseOptions): Promise<number> {
  const where = options.where === '-' ? await text(process.stdin) : options.where;
  return withSession(options, { tables: [datasource], readOnly: !options.yes }, async (session) => {
    const { runtimes, store } = session;
    // A derived table whose spec is rejected would be missed.
    if (store.errors.length > 0) throw new InputError(store.errors.join('\n'));
    const specs = store.allSpecs;
    const request = parseOperationRequest('erase', { datasource, cluster: options.cluster, where }, specs, Date.now());
    const erasure = request.erasure as Erasure;
    const chosen = selectClusters(runtimes, getSpec(specs, datasource), request);
    if (!options.yes || !options.json) {
      const preview = await previewErasure(chosen[0], specs, datasource, erasure);
      print(options, preview, () => renderPreview(preview, options.yes === true));
    }
    if (!options.yes) return EXIT.ok;
    store.only = [datasource, ...erasure.dependents.map((target) => target.datasource)];
    return reportRequest(session, chosen[0], await addToAll(chosen, request, getCallerName(), options.key), options);
  });
}

function renderPreview({ tables, limits }: ErasurePreview, isConfirmed: boolean): string {
  const lines = tables.flatMap(({ datasource, rows, chunks, rejects, unparsableRejects }) => [
    rows === null
      ? `${datasource}: is computed again where its inputs lose rows.`
      : `${datasource}: ${formatCount(rows, 'row')} in ${formatCount(chunks.length, 'chunk')}, and ${formatCount(rejects, 'reject')}.`,
    ...chunks.map(
      (chunk) => `  ${describeIntervals([parseInterval(chunk.interval)])}  ${formatCount(chunk.rows, 'row')}`,
    ),
    ...unparsableRejects.map(({ file, content }) => `  An unparsable reject of ${file} contains the value: ${content}`),
  ]);
  return [
    ...lines,
    ...(isConfirmed ? [''] : ['', ...limits, '', 'Nothing was changed. To erase them for good, add --yes.']),
  ].join('\n');
}
