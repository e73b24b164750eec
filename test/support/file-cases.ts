import { gzipSync } from 'node:zlib';
import { expect } from 'vitest';
import { formatTime, HOUR } from '../../src/model/time.ts';
import { H, LiveTable } from './live-table.ts';

/**
 * Loads each case as the only file of an hour. A case gives the file, in which T is a time in that hour, and either
 * the rows that it must give or what its hold must say.
 */
export async function expectCases(spec, cases: Record<string, [string | Buffer, unknown[][] | RegExp]>, config = {}) {
  const table = new LiveTable(spec, config);
  // A day apart, so that no case shares a task with another.
  const getHour = (index) => H - index * 24 * HOUR;
  for (const [index, [name, [body]]] of Object.entries(cases).entries()) {
    const timed = Buffer.from(body)
      .toString('latin1')
      .replace(/\bT\b/g, formatTime(getHour(index)));
    await table.put(
      getHour(index),
      name,
      name.includes('gz') ? gzipSync(Buffer.from(timed, 'latin1')) : Buffer.from(timed, 'latin1'),
    );
  }
  const { holds } = await table.run();
  const stored = await table.query(`SELECT TIMESTAMP_TO_MILLIS(__time), ${Object.keys(spec.dimensions)} FROM TABLE`);
  for (const [index, [name, [, expected]]] of Object.entries(cases).entries()) {
    const rows = stored.map(Object.values).flatMap(([time, ...values]) => (time === getHour(index) ? [values] : []));
    const hold = holds.find(({ message }) => message.includes(`/${name}`))?.message;
    expect
      .soft({ name, rows, hold })
      .toEqual(
        expected instanceof RegExp
          ? { name, rows: [], hold: expect.stringMatching(expected) }
          : { name, rows: expected, hold: undefined },
      );
  }
  expect(await table.listStagedKeys()).toEqual([]);
  return table;
}
