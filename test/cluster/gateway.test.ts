import pLimit from 'p-limit';
import { expect, test } from 'vitest';
import { fetchJson, sql } from '../../deploy/local/clients.ts';
import { DRUID_URL } from '../../deploy/local/settings.ts';
import { formatInterval } from '../../src/model/interval.ts';
import { formatTime, HOUR, MINUTE } from '../../src/model/time.ts';
import { Random } from '../simulation/random.ts';
import { H, toJsonLines, LiveTable } from '../support/live-table.ts';
import { waitUntil } from '../support/process.ts';
import { ATTACKS, extractParameters, generateQuery, REPORTS } from '../support/queries.ts';
import { SECRET, createTenantClient } from '../support/reports.ts';

const QUERIES = Number(process.env.QUERIES ?? 200);
const TENANTS = ['acme', 'acme ', "x' OR '1'='1", 'Acme\\"; --\n%_ é😀', '7', '07'];
const SCOPES = [...TENANTS.map((tenant) => ({ tenant })), { tenant: 'acme', groups: ['red', "o'range"] }];
const ORDERS = {
  company: 'string',
  team: 'string',
  person: 'string',
  product: 'string',
  note: 'string',
  qty: 'long',
  price: 'double',
};
const PEOPLE = { company: 'string', person: 'string', city: 'string' };

function inPairs(items, action) {
  const limit = pLimit(2);
  return Promise.all(items.map((item, index) => limit(action, item, index)));
}

async function serving(table: LiveTable, reports = {}) {
  table.configure({ reports: { secret: SECRET, rate: 1_000_000, ...reports } });
  const serve = table.start('serve');
  return { serve, address: await serve.address() };
}

/** Loads rows without Sluice. */
async function createReference(name: string, columns: object, rows: object[]) {
  const signature = Object.entries({ ts: 'string', ...columns }).map(([name, type]) => ({ name, type }));
  const extern = [{ type: 'inline', data: toJsonLines(rows) }, { type: 'json' }, signature].map(
    (part) =>
      `'${JSON.stringify(part)
        .replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
        .replaceAll("'", "''")}'`,
  );
  const query = `INSERT INTO ${name} SELECT TIME_PARSE(ts) AS __time, ${Object.keys(columns)} FROM TABLE(EXTERN(${extern})) PARTITIONED BY ALL`;
  await fetchJson(`${DRUID_URL}/druid/v2/sql/task`, { query });
  await waitUntil(
    async () => (await sql(`SELECT COUNT(company) AS n FROM ${name}`).catch(() => []))[0]?.n === rows.length,
  );
}

test(
  `${QUERIES} generated queries equal those on tables that hold only the tenant's rows`,
  { timeout: HOUR },
  async () => {
    const random = new Random(Number(process.env.SEED ?? 1));
    const owners = [...TENANTS, 'ACME', '', null];
    const orderRows = Array.from({ length: 400 }, (_, n) => ({
      ts: formatTime(H - (n % 3) * HOUR + n * 1000),
      company: owners[n % owners.length],
      team: random.pickItem(['red', 'blue', "o'range", 'red ']),
      person: `p${random.nextInteger(7)}`,
      product: random.pickItem(['apple', 'banana', 'cherry', 'date']),
      note: `note ${n}`,
      qty: random.nextInteger(9),
      price: random.nextInteger(50) / 4,
      email: `${n}@hidden.example`,
    }));
    const peopleRows = owners.flatMap((company) =>
      [1, 2, 3, 4, 8].map((n) => ({
        ts: formatTime(H),
        company,
        person: `p${n}`,
        city: random.pickItem(['Oslo', 'Lima', 'Pune']),
      })),
    );
    const orders = new LiveTable({
      source: { lateness: '3h' },
      dimensions: { ...ORDERS, email: 'string' },
      access: { tenant: 'company', groups: 'team', hide: ['email'] },
    });
    const people = new LiveTable({ dimensions: PEOPLE, access: { tenant: 'company', allGroups: true } });
    const secrets = new LiveTable({ source: { lateness: '3h' }, dimensions: ORDERS });
    for (const table of [orders, secrets]) await table.put(H, 'a.json', toJsonLines(orderRows));
    await people.put(H, 'a.json', toJsonLines(peopleRows));
    orders.include(people, secrets);
    await orders.run();
    const { address } = await serving(orders);

    const clients = await Promise.all(SCOPES.map((scope) => createTenantClient(address, scope)));
    await inPairs(SCOPES, async ({ tenant, groups }, n) => {
      await createReference(
        `${orders.name}_${n}`,
        ORDERS,
        orderRows.filter(({ company, team }) => company === tenant && (groups?.includes(team) ?? true)),
      );
      await createReference(
        `${people.name}_${n}`,
        PEOPLE,
        peopleRows.filter(({ company }) => company === tenant),
      );
    });
    const named = (query, suffix = '') =>
      query
        .replaceAll('@orders', orders.name + suffix)
        .replaceAll('@people', people.name + suffix)
        .replaceAll('@secrets', secrets.name);
    const sorted = (rows) => rows.map((row) => JSON.stringify(row)).sort();
    const tally = {};
    // Both protocols take turns, each with and without parameters.
    const compare = async ({ query, n, ordinary }, index) => {
      const { query: text, parameters } = index % 4 < 2 ? extractParameters(named(query)) : { query: named(query) };
      const answer = await clients[n][index % 2 ? 'askSql' : 'ask'](text, { parameters });

      // With filters pushed down, Druid 27 answers some outer joins wrongly.
      const body = {
        query: named(query, `_${n}`).replace(/;$/, ''),
        resultFormat: 'array',
        context: { enableJoinFilterPushDown: false },
      };
      expect(answer.status, query).not.toBe(504);
      // Some of the refused ones would keep the Broker planning for ever.
      const expected =
        answer.status === 200 ? await fetchJson(`${DRUID_URL}/druid/v2/sql`, body).catch(() => undefined) : undefined;
      const context = `${JSON.stringify(SCOPES[n])}: ${query}: ${answer.error}`;
      if (answer.status === 200 || ordinary)
        expect.soft(answer.rows && sorted(answer.rows), context).toEqual(sorted(expected ?? ['no reference']));
      else
        expect
          .soft(answer, context)
          .toEqual({ status: 400, error: expect.not.stringMatching(/note \d|hidden.example/) });

      const outcome = answer.error?.slice(0, 60) ?? 'equal';
      tally[outcome] = (tally[outcome] ?? 0) + 1;
    };
    await inPairs(
      REPORTS.map((query, index) => ({ query, n: index % SCOPES.length, ordinary: true })),
      compare,
    );
    const generated = Array.from({ length: QUERIES }, () => ({
      query: generateQuery(random).replaceAll(
        '@other',
        () => `'${random.pickItem(TENANTS.slice(0, 3)).replaceAll("'", "''")}'`,
      ),
      n: random.nextInteger(SCOPES.length),
    }));
    await inPairs(generated, compare);
    console.log(tally);

    expect(tally.equal).toBeGreaterThan(QUERIES * 0.8);
    for (const ask of [clients[0].ask, clients[0].askSql])
      for (const attack of ATTACKS)
        expect.soft(await ask(named(attack)), attack).toEqual({ status: 400, error: expect.any(String) });
  },
);

test.each(['string', 'long'])(
  'with %s ids: groups, CSV, limits, asOf, and failures that tell nothing of others',
  async (type) => {
    const dimensions = { company: type, team: type, note: 'string', qty: 'long', tags: 'strings' };
    const table = new LiveTable({
      dimensions,
      compact: { after: '0s' },
      access: { tenant: 'company', groups: 'team', hide: 'company' },
    });
    const line = (company, team, note, qty, hour = H - HOUR) => ({
      ts: formatTime(hour + MINUTE),
      company,
      team,
      note,
      qty,
      tags: note ? [note, 'x'] : ['x'],
    });
    await table.put(
      H - HOUR,
      'a.json',
      toJsonLines([
        line('7', '1', '=1+1', '9007199254740993'),
        line('8', '1', 'theirs', 0),
        line('7', '2', 'é, "q"', -2),
      ]),
    );
    await table.run();
    await table.put(
      H - HOUR,
      'b.json',
      toJsonLines([
        line('7', '3', null, 5),
        line('9007199254740993', '1', 'far', 1),
        line('9007199254740992', '1', 'near', 1),
      ]),
    );
    await table.put(H, 'bad.json', toJsonLines([line('7', '1', 'x', 'many', H)]));
    await table.run();
    // From Druid 37 on, sys.segments is a cache that lags by a minute.
    const segments = await fetchJson(
      `${DRUID_URL}/druid/coordinator/v1/metadata/datasources/${table.name}/segments?full`,
      [formatInterval({ start: H - HOUR, end: H })],
    );
    const newest = segments.toSorted((a, b) => a.version.localeCompare(b.version)).at(-1);
    if (type === 'string') expect(newest.shardSpec.dimensions).toEqual(['company']);

    const { serve, address } = await serving(table, { port: 0, maxRows: 3 });
    const gateway = /"reports":"([^"]+)"/.exec(serve.output.stdout)[1];
    const [whole, some, padded, far] = await Promise.all(
      [{ tenant: 7 }, { tenant: '7', groups: ['1', 2] }, { tenant: '07' }, { tenant: '9007199254740993' }].map(
        (scope) => createTenantClient(address, scope, gateway),
      ),
    );
    const count = async (client, groups?) =>
      (await client.ask(`SELECT COUNT(*) FROM ${table.name}`, { groups })).rows?.[0][0];
    expect(
      await Promise.all([
        count(whole),
        count(whole, []),
        count(whole, ['3']),
        count(some),
        count(some, []),
        count(some, ['2']),
        count(padded),
      ]),
    ).toEqual([3, 3, 1, 2, 2, 1, type === 'string' ? 0 : undefined]);
    expect((await some.ask(`SELECT * FROM ${table.name}`, { groups: ['3'] })).status).toBe(403);
    expect(await far.ask(`SELECT note FROM ${table.name}`)).toEqual({
      status: 200,
      columns: ['note'],
      rows: [['far']],
      asOf: formatTime(H),
    });
    expect(
      (await fetchJson(`${gateway}/v1/tables`, undefined, some.headers)).tables[0].columns.map(({ name }) => name),
    ).toEqual(['__time', 'team', 'note', 'qty', 'tags']);
    expect([(await fetch(`${gateway}/v1/status`)).status, (await fetch(`${address}/v1/tables`)).status]).toEqual([
      404, 404,
    ]);

    const csv = await whole.send(`SELECT note, qty FROM ${table.name} GROUP BY 1, 2 ORDER BY 2`, { format: 'csv' });
    expect(await csv.text()).toBe(`"note","qty"\r\n"é, ""q""",-2\r\n,5\r\n"'=1+1",9007199254740993\r\n`);
    expect((await whole.ask(`SELECT a.note FROM ${table.name} a, ${table.name} b`)).error).toContain(
      'more than 3 rows',
    );

    const joined = (filter) =>
      some.ask(
        `SELECT * FROM (SELECT qty, note FROM ${table.name} WHERE ${filter}) WHERE note IN (SELECT note FROM ${table.name})`,
      );
    expect([(await joined('1 = 0')).error, (await joined("team = '3'")).rows]).toEqual([
      expect.stringContaining('can never have rows'),
      [],
    ]);

    // Each would fail on a row of tenant 8, or on any row with a note of its own.
    const traps = (note) => [
      `SELECT COUNT(*) FROM ${table.name} WHERE 1 / (CASE WHEN note = '${note}' THEN 0 ELSE 1 END) = 1`,
      `SELECT SUM(1 / (STRPOS(NVL(note, ''), '${note}') - 1) * -1) FROM ${table.name}`,
      `SELECT COUNT(*) FROM ${table.name} WHERE LEFT('x', 0 - STRPOS(NVL(note, ''), '${note}')) <> 'y'`,
      `SELECT COUNT(*) FROM ${table.name} WHERE LEFT('x', 0 - STRPOS(tags, '${note}')) <> 'y'`,
    ];
    for (const query of [...traps('theirs'), `SELECT COUNT(*) FROM ${table.name} WHERE 10 / qty < 99`])
      expect.soft(await whole.ask(query), query).toMatchObject({ rows: [[3]] });
    for (const query of traps('theirs')) expect.soft(await some.ask(query), query).toMatchObject({ rows: [[2]] });
    for (const query of traps('=1+1'))
      expect
        .soft(await whole.ask(query), query)
        .toEqual({ status: 400, error: expect.stringMatching(/^The query failed while it ran/) });
    // An array function needs the plain column, which a scalar function must then not get.
    for (const list of ['tags', "MV_FILTER_NONE(tags, ARRAY['q'])"]) {
      const mixed = `SELECT COUNT(*) FROM ${table.name} WHERE MV_CONTAINS(tags, 'x') AND LEFT('x', 0 - STRPOS(${list}, 'theirs')) <> 'y'`;
      expect.soft((await whole.ask(mixed)).error, mixed).toContain('cannot also pass tags to a scalar function');
    }
    const arrays = `SELECT tags, MAX(MV_LENGTH(tags)), SUM(10 / qty) FROM ${table.name} WHERE MV_CONTAINS(tags, 'x')
      AND LEFT('x', 0 - STRPOS(MV_TO_STRING(tags, ','), 'theirs')) <> 'y' GROUP BY 1 ORDER BY 1`;
    expect((await whole.ask(arrays)).rows).toEqual([
      ['=1+1', 2, 0],
      ['x', 2, -3],
      ['é, "q"', 2, -5],
    ]);
    const metrics = await (await fetch(`${address}/metrics`)).text();
    for (const phase of ['queued', 'planning', 'execution'])
      expect(metrics).toContain(`sluice_query_seconds_count{phase="${phase}"}`);
  },
);
