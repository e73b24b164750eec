import { parseArgs } from 'node:util';
import { startVitest } from 'vitest/node';

// npm run bench -- [NAME…] [FLAGS], as docs/performance.md shows.
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    events: { type: 'string' },
    rollup: { type: 'string' },
    format: { type: 'string' },
    only: { type: 'string' },
    copies: { type: 'string' },
    tables: { type: 'string' },
    files: { type: 'string' },
    hours: { type: 'string' },
    minutes: { type: 'string' },
    listing: { type: 'boolean' },
    staging: { type: 'boolean' },
  },
});
process.env.BENCH = JSON.stringify(values);
const vitest = await startVitest('test', positionals.length > 0 ? positionals : ['latency'], {
  project: 'bench',
  watch: false,
  disableConsoleIntercept: true,
});
await vitest.close();
