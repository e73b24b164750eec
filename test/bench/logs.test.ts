import { expect, test } from 'vitest';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { Random } from '../simulation/random.ts';
import { H, toJsonLines, LiveTable } from '../support/live-table.ts';
import { startOwnCluster } from '../support/own-cluster.ts';
import { flags, measureMs, printTable } from './figures.ts';

const LINES = Number(flags.events ?? 100_000);
const KEYS = Array.from({ length: 140 }, (_, n) => `key${n}`);
const isNumber = (key: string) => KEYS.indexOf(key) % 4 === 0;

startOwnCluster();

test('logs at 140 columns, against the same rows as JSON', { timeout: HOUR }, async () => {
  const random = new Random(1);
  const rows = Array.from({ length: LINES }, () => {
    const pairs = KEYS.filter(() => random.nextBoolean(0.15)).map((key) => [
      key,
      isNumber(key) ? random.nextInteger(1000) : `v${random.nextInteger(100)}`,
    ]);
    const time = formatTime(H + random.nextInteger(HOUR));
    return {
      time,
      line: `${time} INFO [main] ${pairs.map((pair) => pair.join('=')).join(' ')}`,
      ...Object.fromEntries(pairs),
    };
  });
  const dimensions = {
    line: 'string',
    ...Object.fromEntries(KEYS.map((key) => [key, { type: isNumber(key) ? 'long' : 'string', optional: true }])),
  };
  const load = async (format, some) => {
    const table = new LiveTable({ source: { format }, time: { column: 'time' }, dimensions });
    for (const part of [0, 1]) {
      const half = some.filter((_, index) => index % 2 === part);
      await table.put(
        H,
        `${part}`,
        format === 'json' ? toJsonLines(half) : half.map(({ line }) => `${line}\n`).join(''),
      );
    }
    const ms = await measureMs(() => table.run());
    const total = some.reduce((sum, { key136 = 0 }) => sum + key136, 0);
    expect(await table.query('SELECT COUNT(*) AS n, SUM(key136) AS total FROM TABLE')).toEqual([
      { n: some.length, total },
    ]);
    return ms / 1000;
  };
  for (const format of ['json', 'logs']) await load(format, rows.slice(0, LINES / 10));
  const [json, logs] = [await load('json', rows), await load('logs', rows)];
  printTable(`${LINES} lines with about 21 of 140 keys, until queryable`, [
    ['Format', 'Seconds', 'Times JSON'],
    ['json', json, 1],
    ['logs', logs, logs / json],
  ]);
});
