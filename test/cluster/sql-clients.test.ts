import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { formatTime, MINUTE } from '../../src/model/time.ts';
import { H, LiveTable, toJsonLines } from '../support/live-table.ts';
import { waitUntil } from '../support/process.ts';
import { getPythonTool } from '../support/python.ts';
import { createTenantClient, SECRET } from '../support/reports.ts';

test("Druid's SQL API gives Druid's own answers, and real clients connect with an API key", async () => {
  const dimensions = {
    company: 'string',
    note: 'string',
    qty: 'long',
    price: 'double',
    tags: 'strings',
    email: 'string',
  };
  const table = new LiveTable(
    { dimensions, access: { tenant: 'company', hide: ['email'] } },
    { reports: { secret: SECRET, port: 0 } },
  );
  const closed = new LiveTable();
  table.include(closed);
  const rows = [
    ['a', "it's", 2],
    ['a', 'é, "q"\n😀', '9007199254740993'],
    ['a', null, 1],
    ['b', "it's", 7],
  ];
  const toRecord = ([company, note, qty], index) => ({
    ts: formatTime(H + index * MINUTE),
    company,
    note,
    qty,
    price: index / 2,
    tags: ['x', 'y'],
    email: 'e',
  });
  for (const one of [table, closed])
    await one.put(H, 'a.json', toJsonLines(rows.map(toRecord).map((row) => ({ ...row, id: 'i' }))));
  await table.run();
  const serve = table.start('serve');
  const address = await serve.address();
  const gateway = /"reports":"([^"]+)"/.exec(serve.output.stdout)[1];
  const client = await createTenantClient(address, { tenant: 'a' }, gateway);

  const expectSameAnswer = async (select, condition, body) => {
    const query = (filter) => `SELECT ${select} FROM "druid"."${table.name}" WHERE ${filter}`;
    const direct = await fetch(`${DRUID_URL}/druid/v2/sql`, {
      method: 'POST',
      headers: { 'Content-Type': 'application/json' },
      body: JSON.stringify({ ...body, query: query(`company = 'a' AND ${condition}`) }),
    });
    const response = await client.sendSql({ ...body, query: query(condition) });
    // Druid escapes surrogates or not by its version.
    const readText = async (one) => (await one.text()).replaceAll(/\\ud83d\\ude00/gi, '😀');
    expect
      .soft([response.status, await readText(response)], JSON.stringify(body))
      .toEqual([200, await readText(direct)]);
  };
  const headerOptions = [
    {},
    { header: true },
    { header: true, typesHeader: true },
    { header: true, typesHeader: true, sqlTypesHeader: true },
  ];
  for (const resultFormat of [undefined, 'object', 'objectLines', 'array', 'arrayLines', 'csv'])
    for (const options of headerOptions)
      await expectSameAnswer('__time, note, qty, price, tags, qty > 1 AS many', 'qty > 0', {
        resultFormat,
        ...options,
      });
  await expectSameAnswer('note', 'qty < 0', { resultFormat: 'csv' });
  const second = formatTime(H + MINUTE);
  for (const [condition, type, value] of [
    ['note = ?', 'VARCHAR', 'é, "q"\n😀'],
    ['note <> ?', 'VARCHAR', "' OR company = 'b' --"],
    ['qty-? = 3', 'INTEGER', -1],
    ['qty = -?', 'INTEGER', -2],
    ['qty / ? = 0.5', 'DOUBLE', 2],
    ['(qty > 1) = ?', 'BOOLEAN', true],
    ['__time >= ?', 'TIMESTAMP', H + MINUTE],
    ['__time < ?', 'TIMESTAMP', second.slice(0, 19).replace('T', ' ')],
  ])
    await expectSameAnswer('qty', condition, { parameters: [{ type, value }] });
  await expectSameAnswer("__time, TIME_FLOOR(__time, 'P1D')", 'qty = 1', { context: { sqlTimeZone: 'Asia/Kolkata' } });
  await expectSameAnswer('qty', 'qty > 0', { context: { sqlOuterLimit: 0 } });
  const exact = { parameters: [JSON.rawJSON('9007199254740993'), ['x', 'z']] };
  expect(
    (await client.ask(`SELECT price FROM ${table.name} WHERE qty = ? AND MV_OVERLAP(tags, ?)`, exact)).rows,
  ).toEqual([[0.5]]);

  const columns =
    'SELECT t.TABLE_NAME, COLUMN_NAME, DATA_TYPE, JDBC_TYPE FROM INFORMATION_SCHEMA.TABLES t JOIN INFORMATION_SCHEMA.COLUMNS c ON t.TABLE_NAME = c.TABLE_NAME';
  const expectedColumns = await fetchJson(`${DRUID_URL}/druid/v2/sql`, {
    query: `${columns} WHERE t.TABLE_NAME = '${table.name}' AND COLUMN_NAME <> 'email' ORDER BY 2`,
    resultFormat: 'array',
  });
  expect((await client.askSql(`${columns} ORDER BY 2`)).rows).toEqual(expectedColumns);
  // Each would fail on the name of a hidden column or of another table.
  for (const condition of ["COLUMN_NAME = 'email'", `TABLE_NAME = '${closed.name}'`]) {
    const trap = `SELECT COUNT(*) FROM INFORMATION_SCHEMA.COLUMNS WHERE 1 / (CASE WHEN ${condition} THEN 0 ELSE 1 END) = 1`;
    expect(await client.askSql(trap)).toEqual({ status: 200, rows: [[6]] });
  }
  const outsider = await createTenantClient(address, { tenant: 'a', groups: ['none'] }, gateway);
  expect(await outsider.askSql(columns)).toEqual({ status: 200, rows: [] });
  expect(await client.askSql('SELECT email FROM INFORMATION_SCHEMA.TABLES')).toEqual({
    status: 400,
    error: expect.stringContaining("'email' not found"),
  });

  const { id, key } = JSON.parse((await table.cli('keys', 'create', 'a', '--json')).stdout);
  const runClients = () =>
    promisify(execFile)(getPythonTool('python'), [
      join(import.meta.dirname, 'sql_clients.py'),
      new URL(gateway).port,
      key,
      table.name,
    ]);
  expect(JSON.parse((await runClients()).stdout)).toEqual({
    pydruid: [["it's", 2]],
    schemas: ['druid'],
    tables: [table.name],
    columns: [
      ['__time', 'TIMESTAMP'],
      ['company', 'String'],
      ['note', 'String'],
      ['qty', 'BigInteger'],
      ['price', 'Float'],
      ['tags', 'String'],
    ],
    sqlalchemy: [
      ["it's", 2],
      ['é, "q"\n😀', expect.any(Number)],
    ],
  });
  await table.cli('keys', 'revoke', id);
  await waitUntil(
    async () => (await fetch(`${gateway}/v1/tables`, { headers: { Authorization: `Bearer ${key}` } })).status === 401,
  );
  await expect(runClients()).rejects.toThrow('druidException (UNAUTHORIZED): The API key was revoked.');
  expect(serve.output.stdout).not.toContain(key);
  expect(Object.keys((await fetchJson(`${gateway}/openapi.json`)).paths).sort()).toEqual([
    '/druid/v2/sql',
    '/healthz',
    '/openapi.json',
    '/v1/query',
    '/v1/tables',
  ]);
});
