// Druid 27 has the zone rules of 2023, and those of Almaty, Casablanca, Edmonton and Vancouver have changed since.
import { describe, expect, test } from 'vitest';
import { getBucket, DAY, formatTime, HOUR } from '../../src/model/time.ts';
import { ENGINES, listHoldCodes, toJsonLines, LiveTable } from '../support/live-table.ts';

const START_AT = '2026-01-01T00:00:00Z';

/** Intl formats the expected values, and shares no code with the compiler. */
function formatLocalTime(time, timeZone) {
  return new Intl.DateTimeFormat('sv', { timeZone, dateStyle: 'short', timeStyle: 'medium' }).format(time);
}

function listHours(from, hourCount) {
  return Array.from({ length: hourCount }, (_, index) => Date.parse(from) + index * HOUR);
}

async function readTimes(table) {
  const rows = await table.query('SELECT id, TIMESTAMP_TO_MILLIS(__time) AS t FROM TABLE');
  return Object.fromEntries(rows.map(({ id, t }) => [id, formatTime(t)]));
}

describe.each(ENGINES)('on %s', (engine) => {
  test.each([
    ['Asia/Almaty', '2026-12-01T02:30Z'],
    ['America/Vancouver', '2026-12-01T02:30Z'],
    ['Africa/Casablanca', '2026-12-01T02:30Z'],
    ['Australia/Lord_Howe', '2026-10-03T13:10Z'],
    ['Europe/Berlin', '2026-03-28T22:30Z'],
  ])('local times in %s from %s are stored at their instants', async (zone, from) => {
    const table = new LiveTable({
      engine,
      time: { column: 'ts', zone },
      source: { startAt: START_AT, lateness: '6h' },
    });
    const times = listHours(from, 6);
    const rows = times.flatMap((time) => [
      { id: `local ${time}`, ts: formatLocalTime(time, zone), time },
      { id: `explicit ${time}`, ts: formatTime(time), time },
    ]);
    await table.put(getBucket(times.at(-1), 'hour').start, 'a.json', toJsonLines(rows));
    expect((await table.run()).holds).toEqual([]);
    expect(await readTimes(table)).toEqual(Object.fromEntries(rows.map(({ id, time }) => [id, formatTime(time)])));
  });

  test('a repeated local time is the earlier instant, and a skipped one is a bad row', async () => {
    const table = new LiveTable({
      engine,
      time: { column: 'ts', zone: 'Europe/Berlin' },
      source: { startAt: START_AT },
    });
    await table.put(
      Date.parse('2026-10-25T00:00Z'),
      'a.json',
      toJsonLines([{ id: 'repeated', ts: '2026-10-25 02:30' }]),
    );
    await table.put(
      Date.parse('2026-03-29T01:00Z'),
      'b.json',
      toJsonLines([{ id: 'skipped', ts: '2026-03-29 02:30' }]),
    );
    expect((await table.run()).holds).toMatchObject([
      { message: expect.stringMatching(/b.json.*ts is not a time.*daylight saving/s) },
    ]);
    expect(await readTimes(table)).toEqual({ repeated: '2026-10-25T00:30:00Z' });
  });

  test('the rows of a snapshot may lie in any year', async () => {
    const zone = 'America/Vancouver';
    const table = new LiveTable({
      engine,
      time: { column: 'ts', zone },
      source: { startAt: START_AT, snapshot: true },
    });
    const times = ['1995-07-01', '2021-12-31', '2024-01-15', '2024-07-15', '2026-12-01', '2045-01-01'].map(Date.parse);
    const rows = times.map((time) => ({ id: `${time}`, ts: formatLocalTime(time, zone) }));
    // The blank line selects the line reader, whose statements are the longest.
    await table.put(Date.parse('2026-12-01T10:00Z'), 'a.json', `\n${toJsonLines(rows)}`);
    expect((await table.run()).holds).toEqual([]);
    expect(await readTimes(table)).toEqual(Object.fromEntries(times.map((time) => [time, formatTime(time)])));
  });

  test.each([
    ['America/Vancouver', 'day', '2026-11-09T05:00Z'],
    ['Asia/Almaty', 'day', '2026-11-09T16:00Z'],
    ['Atlantic/Azores', 'day', '2026-10-24T22:00Z'],
    ['America/Havana', 'month', '2026-11-01T02:00Z'],
  ])('days in %s, in %s chunks, have one timestamp and stay exact after a correction', async (zone, chunk, from) => {
    const table = new LiveTable({ engine, metrics: { n: 'count' }, source: { startAt: START_AT } });
    const rowCounts = new Map();
    const put = (hour, name, rowCount) => {
      rowCounts.set(`${hour}/${name}`, rowCount);
      return table.put(hour, name, toJsonLines(Array(rowCount).fill({ ts: formatTime(hour + 1000), id: 'a' })));
    };
    const expectExactDays = async () => {
      const expected = new Map();
      for (const [key, rowCount] of rowCounts) {
        const toDate = (time) => formatLocalTime(time, zone).slice(0, 10);
        let start = parseInt(key);
        while (toDate(start - HOUR) === toDate(start)) start -= HOUR;
        expected.set(start, (expected.get(start) ?? 0) + rowCount);
      }
      const rows = await table.query('SELECT TIMESTAMP_TO_MILLIS(__time) AS t, SUM(n) AS n FROM TABLE GROUP BY 1');
      expect(new Map(rows.map(({ t, n }) => [t, n]))).toEqual(expected);
    };
    const hours = listHours(from, 6);
    for (const hour of [...hours, hours[5] + DAY]) await put(hour, 'a.json', 1);
    await table.run();
    table.edit({ tiers: [{ after: '20d', granularity: 'day', chunk, zone }] });
    expect(listHoldCodes(await table.confirm())).toEqual([]);
    await expectExactDays();

    await put(hours[2], 'a.json', 3);
    await put(hours[0], 'late.json', 5);
    expect(listHoldCodes(await table.run())).toEqual([]);
    await expectExactDays();
  });
});
