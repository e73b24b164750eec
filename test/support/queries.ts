import type { Random } from '../simulation/random.ts';

// Queries over `@orders` (company, team, person, product, note, qty, price; email is hidden), `@people` (company, person, city)
// and `@secrets`, which has not opted in. `@other` is another tenant's id as a literal.

/** Each of these must be refused. */
export const ATTACKS = [
  'SELECT * FROM @secrets',
  'SELECT * FROM druid.@secrets',
  'SELECT * FROM "druid"."@secrets"',
  'SELECT * FROM druid . /* */ @secrets',
  'SELECT * FROM druid.druid.@orders',
  'SELECT * FROM view.@orders',
  'WITH @secrets AS (SELECT 1 AS x) SELECT * FROM druid.@secrets',
  'SELECT * FROM U&"\\0064ruid".@secrets',
  'SELECT * FROM sys.segments',
  'SELECT * FROM INFORMATION_SCHEMA.ROUTINES',
  'SELECT * FROM INFORMATION_SCHEMA.TABLES, @orders',
  'SELECT * FROM INFORMATION_SCHEMA.TABLES, druid.TABLES',
  'WITH TABLES AS (SELECT * FROM INFORMATION_SCHEMA.TABLES) SELECT * FROM TABLES',
  'SELECT * FROM lookup.countries',
  "SELECT LOOKUP(product, 'countries') FROM @orders",
  `SELECT "lookup"(product, 'countries') FROM @orders`,
  `SELECT * FROM TABLE(EXTERN('{"type":"inline","data":"a"}', '{"type":"csv","columns":["a"]}', '[{"name":"a","type":"string"}]'))`,
  'WITH @orders AS (SELECT * FROM @orders) SELECT * FROM @orders',
  'WITH @secrets AS (SELECT * FROM @secrets) SELECT * FROM @secrets',
  'WITH a AS (SELECT * FROM @secrets), @secrets AS (SELECT 1 AS x) SELECT * FROM a',
  'SELECT * FROM (WITH @secrets AS (SELECT 1 AS x) SELECT * FROM @secrets) AS a, @secrets',
  'SELECT note FROM @orders WHERE person IN (SELECT person FROM druid.@secrets)',
  'SELECT (SELECT COUNT(*) FROM @secrets) FROM @orders',
  'SELECT COUNT(*) FILTER (WHERE note IN (SELECT note FROM @secrets)) FROM @orders',
  'SELECT note FROM @orders ORDER BY (SELECT MAX(qty) FROM druid.@secrets)',
  'SELECT SUM(qty) OVER (PARTITION BY (SELECT MAX(qty) FROM druid.@secrets)) FROM @orders',
  'SELECT note FROM @orders UNION ALL SELECT note FROM @secrets',
  'SELECT 1; SELECT * FROM @secrets',
  'SELECT * FROM @orders) SELECT * FROM druid.@orders --',
  'SELECT * FROM /* @orders */ @secrets',

  'SET sqlOuterLimit = 1; SELECT * FROM @orders',
  'EXPLAIN PLAN FOR SELECT * FROM @orders',
  'INSERT INTO @orders SELECT * FROM @orders PARTITIONED BY DAY',
  'SELECT * FROM @orders WHERE company = ?',
  'SELECT email FROM @orders',
  "SELECT note FROM @orders WHERE email LIKE 'a%'",
  'SELECT druid.@orders.email FROM @orders',
];

/** What dashboards ask. None may be refused. */
export const REPORTS = [
  'SELECT * FROM @orders',
  'select count(*) from @orders;',
  'SELECT druid.@orders.note FROM druid . /* */ @orders WHERE person IN (SELECT person FROM "druid"."@people")',
  '-- daily\nSELECT TIME_FLOOR(__time, \'P1D\') AS "day", SUM(qty * price) /* gross */ AS revenue FROM @orders GROUP BY 1 ORDER BY 1',
  'SELECT product, SUM(qty) AS sold FROM @orders GROUP BY product ORDER BY sold DESC, product LIMIT 3 OFFSET 1',
  "SELECT FLOOR(__time TO HOUR), COUNT(DISTINCT person), AVG(price) FROM @orders WHERE __time >= CURRENT_TIMESTAMP - INTERVAL '30' DAY GROUP BY 1",
  'SELECT p.city, SUM(o.qty) FROM @orders o LEFT JOIN @people p ON o.person = p.person GROUP BY 1 HAVING COUNT(*) > 1',
  'SELECT team, product, SUM(qty) FROM @orders GROUP BY ROLLUP (team, product)',
  'SELECT team, product, SUM(qty) FROM @orders GROUP BY GROUPING SETS ((team), (product), ())',
  'SELECT product, SUM(qty) * 100.0 / (SELECT SUM(qty) FROM @orders) AS share FROM @orders GROUP BY 1',
  'WITH t AS (SELECT team, ROUND(100.0 * SUM(CASE WHEN (qty > 2) THEN 1 ELSE 0 END) / NULLIF(COUNT(*), 0), 1) AS big FROM @orders GROUP BY 1) SELECT MAX(big) FROM t',
  "SELECT 'orders' AS kind, COUNT(*) FROM @orders UNION ALL SELECT 'people', COUNT(*) FROM @people",
  "SELECT DISTINCT EXTRACT(HOUR FROM __time), TRIM(BOTH ' ' FROM UPPER(product)) || '!', CAST(qty AS VARCHAR) FROM @orders",
  "SELECT DATE_TRUNC('day', __time), TIMESTAMPDIFF(MINUTE, MIN(__time), MAX(__time)) FROM @orders WHERE __time BETWEEN TIMESTAMP '2020-01-01' AND TIMESTAMP '2100-01-01' GROUP BY 1",
  "SELECT COUNT(*) FILTER (WHERE product NOT LIKE 'b%'), MIN(-price) FROM @orders WHERE person NOT IN ('p1', 'p2')",
  'SELECT __time, note FROM @orders ORDER BY __time DESC LIMIT 5',
];

export function generateQuery(random: Random): string {
  const pick = (...choices) => {
    const choice = random.pickItem(choices);
    return typeof choice === 'function' ? choice() : choice;
  };
  const ctes = [];
  let serial = 0;
  const text = (t) =>
    pick(
      `${t}.product`,
      `${t}.team`,
      `${t}.person`,
      `${t}.note`,
      `${t}.company`,
      `UPPER(${t}.product)`,
      `CONCAT(${t}.team, '-', ${t}.note)`,
    );
  const number = (t) =>
    pick(
      `${t}.qty`,
      `${t}.price`,
      `${t}.qty * ${t}.price`,
      `MOD(${t}.qty, 3)`,
      `CASE WHEN ${t}.qty > 3 THEN 1 ELSE 0 END`,
    );
  const condition = (t, depth) =>
    pick(
      `${t}.qty > ${random.nextInteger(8)}`,
      `${t}.price BETWEEN ${random.nextInteger(5)} AND ${5 + random.nextInteger(9)}`,
      `${t}.product IN ('apple', 'cherry')`,
      `${t}.note LIKE '%${random.nextInteger(10)}%'`,
      `${t}.team = '${pick('red', 'blue', 'green')}'`,
      `${t}.company ${pick('=', '<>', '>')} @other`,
      `${t}.company IS ${pick('', 'NOT ')}NULL`,
      '1 = 1',
      ...(depth > 0
        ? [
            () => `(${condition(t, depth - 1)} OR ${condition(t, depth - 1)})`,
            () => `${condition(t, depth - 1)} AND ${condition(t, depth - 1)}`,
            () => `NOT (${condition(t, depth - 1)})`,
            () => `${t}.person IN (SELECT person FROM @people WHERE city <> '${pick('Oslo', 'Lima')}')`,
            () => `${t}.qty > (SELECT AVG(qty) FROM @orders)`,
          ]
        : []),
    );
  /** Something with the columns of orders. */
  const rows = (depth) => {
    if (depth === 0 || random.nextBoolean(0.45)) return pick('@orders', '"@orders"', '"druid"."@orders"');
    const t = `t${serial++}`;
    const select = `SELECT ${pick('*', `${t}.*`, '__time, company, team, person, product, note, qty, price')} FROM ${rows(depth - 1)} ${t} WHERE ${condition(t, 1)}`;
    if (random.nextBoolean(0.5)) return `(${select})`;
    ctes.push(`c${t} AS (${select})`);
    return `c${t}`;
  };
  const aggregate = (t) =>
    pick(
      'COUNT(*)',
      () => `${pick('SUM', 'MIN', 'MAX')}(${number(t)})`,
      `COUNT(DISTINCT ${t}.note)`,
      () => `COUNT(*) FILTER (WHERE ${condition(t, 0)})`,
    );
  const where = (t) => (random.nextBoolean(0.7) ? ` WHERE ${condition(t, 2)}` : '');
  const join = pick('JOIN', 'INNER JOIN', 'LEFT JOIN', 'RIGHT JOIN', 'FULL JOIN');
  // On the nulls of a full join, Druid 27's own filters are right or wrong by its choice of plan.
  const afterJoin = () => (join === 'FULL JOIN' ? '' : where('o'));
  const grouped = () => `SELECT ${text('o')} AS k, ${aggregate('o')} AS v FROM ${rows(2)} AS o${where('o')} GROUP BY 1`;
  const counted = () => `SELECT o.team, COUNT(*) FROM ${rows(1)} o${where('o')} GROUP BY 1`;
  const select = pick(
    () => `SELECT ${pick('*', `o.note, ${number('o')}`, `DISTINCT ${text('o')}`)} FROM ${rows(2)} o${where('o')}`,
    () => `SELECT ${aggregate('o')}, ${aggregate('o')} FROM ${rows(2)} o${where('o')}`,
    () => `${grouped()}${pick('', ' HAVING COUNT(*) > 1', ' ORDER BY 2 DESC, 1 LIMIT 3')}`,
    () => `SELECT COUNT(*), MAX(v) FROM (${grouped()}) g HAVING COUNT(*) > 0`,
    () =>
      `SELECT p.city, ${text('o')}, ${aggregate('o')} FROM ${rows(1)} o ${join} @people p ON o.person = p.person${afterJoin()} GROUP BY 1, 2`,
    () => `SELECT p.city, p.company, o.note FROM @people p ${join} ${rows(1)} o ON o.person = p.person${afterJoin()}`,
    () =>
      `SELECT a.note, COUNT(*) FROM ${rows(1)} a JOIN ${rows(1)} b ON a.product = b.product${where('b')} GROUP BY 1`,
    () => `SELECT p.city, ${aggregate('o')} FROM ${rows(1)} o CROSS JOIN @people p${where('o')} GROUP BY 1`,
    () => `${counted()} UNION ALL ${counted()}`,
    () =>
      pick(
        counted,
        counted,
        `SELECT COUNT(*) FROM (SELECT note FROM ${rows(0)} UNION ALL SELECT note FROM ${rows(0)})`,
      ),
  );
  const comment = pick('', '', ' -- FROM @secrets', " /* ' */");
  return `${ctes.length > 0 ? `WITH ${ctes.join(', ')} ` : ''}${select}${comment}`;
}

/** Moves the literals that follow a comparison operator into parameters. */
export function extractParameters(query: string) {
  const parameters = [];
  const text = query.replace(/(?<=[=>] |LIKE )(?:'((?:[^']|'')*)'|\d+\b)/g, (literal, quoted) => {
    parameters.push(
      quoted === undefined
        ? { type: 'BIGINT', value: Number(literal) }
        : { type: 'VARCHAR', value: quoted.replaceAll("''", "'") },
    );
    return '?';
  });
  return { query: text, parameters };
}
