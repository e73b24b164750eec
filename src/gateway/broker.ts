import { z } from 'zod';
import { getErrorText, type DruidHttp } from '../druid/http.ts';
import { InputError, getErrorMessage, UnavailableError } from '../model/errors.ts';
import { formatCount, formatBytes } from '../model/util.ts';
import type { Answer } from './answer.ts';
import type { QueryContext } from './druid-protocol.ts';

const MAX_ANSWER_BYTES = 50e6;
const explained = z.tuple([z.object({ PLAN: z.string() })]);

export interface Statement {
  sql: string;
  shielded: boolean;
  hasRightJoin: boolean;
  hasLimit: boolean;
  maxRows: number;
  timeout: number;
  context?: QueryContext | null;
  needsTypes?: boolean;
}

/** Druid's words about a running query can quote any tenant's values, so they are only for the log. */
export class QueryFailure extends Error {}

function buildQueryContext({
  shielded,
  hasRightJoin,
  hasLimit,
  maxRows,
  timeout,
  context,
}: Statement): Record<string, unknown> {
  return {
    timeout,
    sqlTimeZone: context?.sqlTimeZone ?? undefined,
    useApproximateCountDistinct: context?.useApproximateCountDistinct ?? undefined,
    sqlOuterLimit: Math.min(maxRows + 1, context?.sqlOuterLimit ?? Infinity),
    // That limit would otherwise turn an exact ranking into an approximate one.
    useApproximateTopN: false,
    // Nor would it ever cut a result that is returned, so sorting each segment's groups for it is wasted.
    ...(!hasLimit && { applyLimitPushDown: false }),
    // Without it, a join copies all the tenant's rows to the Broker, which takes only 100,000.
    // But a right or full join would then give its unmatched rows once for each segment, or for each filter.
    enableJoinLeftTableScanDirect: !hasRightJoin,
    enableJoinFilterPushDown: !hasRightJoin,
    useNativeQueryExplain: true,
    sqlStringifyArrays: true,
    ...(shielded && { vectorize: 'false' }),
  };
}

const SQL = { service: 'broker', path: '/druid/v2/sql', once: true } as const;

export async function explain(http: DruidHttp, statement: Statement): Promise<unknown> {
  return JSON.parse(await requestPlan(http, statement));
}

/** Planning reads no rows, so what Druid says against a statement is safe to pass on. */
export async function requestPlan(http: DruidHttp, statement: Statement): Promise<string> {
  const body = { query: `EXPLAIN PLAN FOR ${statement.sql}`, context: buildQueryContext(statement) };
  const reply = await http.send({ ...SQL, body, timeout: statement.timeout, expect: [400, 500, 501] });
  if (reply.status === 200) return explained.parse(reply.body)[0].PLAN;
  // Positions are those in the bound statement, and the planner's own errors print its state.
  const reason =
    reply.status === 500
      ? 'write it in another way'
      : getErrorText(reply.body).replace(/\s*\(line \[\d+\], column \[\d+\]\)/g, '');
  throw new InputError(`Druid cannot plan the query: ${reason}`);
}

export async function execute(http: DruidHttp, statement: Statement): Promise<Omit<Answer, 'asOf'>> {
  const { sql: query, timeout, maxRows, needsTypes } = statement;
  const headers = { header: true, typesHeader: needsTypes, sqlTypesHeader: needsTypes };
  const body = { query, context: buildQueryContext(statement), resultFormat: 'arrayLines', ...headers };
  const reply = await http.send({ ...SQL, body, timeout, maxTextBytes: MAX_ANSWER_BYTES }).catch((error: unknown) => {
    if (error instanceof UnavailableError && error.message.includes('maxContentLength'))
      throw new InputError(
        `The answer is larger than ${formatBytes(MAX_ANSWER_BYTES)}. Ask for fewer rows or columns.`,
      );
    throw new QueryFailure(getErrorMessage(error));
  });
  // Only a whole answer ends in an empty line.
  const text = String(reply.body);
  if (!text.endsWith('\n\n')) throw new QueryFailure('The answer was cut short.');
  const rows = text.trimEnd().split('\n');
  const [columns = [], types, sqlTypes] = rows
    .splice(0, needsTypes ? 3 : 1)
    .map((line) => JSON.parse(line) as string[]);
  if (rows.length > maxRows)
    throw new InputError(`The answer has more than ${formatCount(maxRows, 'row')}. Add a filter or a LIMIT.`);
  return { columns, types, sqlTypes, rows };
}
