import type { Run, RunKind } from '../model/run.ts';
import type { RunHandler } from './run-handler.ts';
import { appendHandler } from './types/append.ts';
import { dropHandler } from './types/drop.ts';
import { rejectsErasureHandler } from './types/erase-rejects.ts';
import { killHandler } from './types/kill.ts';
import { probeHandler } from './types/probe.ts';
import { purgeHandler } from './types/purge.ts';
import { rebuildHandler } from './types/rebuild.ts';
import { reindexHandler } from './types/reindex.ts';
import { rejectsHandler } from './types/rejects.ts';
import { verifyHandler } from './types/verify.ts';

const HANDLERS: Record<RunKind, RunHandler> = {
  append: appendHandler,
  rebuild: rebuildHandler,
  probe: probeHandler,
  rejects: rejectsHandler,
  compact: reindexHandler,
  tier: reindexHandler,
  rename: reindexHandler,
  split: reindexHandler,
  erase: reindexHandler,
  'erase-rejects': rejectsErasureHandler,
  purge: purgeHandler,
  drop: dropHandler,
  kill: killHandler,
  verify: verifyHandler,
};

export function getRunHandler({ kind }: Run): RunHandler {
  return HANDLERS[kind];
}
