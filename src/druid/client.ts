import { z } from 'zod';
import { UnavailableError } from '../model/errors.ts';
import {
  formatDruidInterval,
  getBoundingInterval,
  hasOverlap,
  parseInterval,
  type Interval,
} from '../model/interval.ts';
import type { Rule } from '../model/load-rules.ts';
import type { StoredSchema } from '../model/run.ts';
import type { Segment } from '../model/segment.ts';
import type { Config } from '../spec/config-schema.ts';
import type {
  Aggregation,
  CoordinatorPeriods,
  Druid,
  Features,
  Row,
  ServedSegment,
  Slots,
  Submission,
  Supervisor,
  Task,
  TaskReport,
  TaskStatus,
  TaskSummary,
} from './druid.ts';
import { buildNativeFilter } from './filters.ts';
import { DruidHttp, getErrorText, type Call } from './http.ts';
import { parseCoordinatorPeriods, readProperties } from './properties.ts';
import { parseReport } from './report.ts';
import { readSlots } from './slots.ts';
import { isAtLeast } from './version.ts';
import { listSupervisors } from './supervisors.ts';
import * as wire from './wire.ts';

const { COORDINATOR, OVERLORD, decode } = wire;
const NO_CACHE = { useCache: false, useResultLevelCache: false };

export class DruidClient implements Druid {
  readonly http: DruidHttp;
  private mayWriteState = true;
  private readonly config: Config['druid'];

  constructor(config: Config['druid']) {
    this.config = config;
    this.http = new DruidHttp(config);
  }

  getTime(): number | undefined {
    return this.http.getServerTime();
  }

  getSlots(): Promise<Slots> {
    return readSlots(this.http, this.config.slots);
  }

  async getFeatures(): Promise<Features> {
    const { status } = await this.http.send({
      service: 'broker',
      path: '/druid/v2/sql/task/enabled',
      expect: [404, 405],
    });
    const body = {
      queryType: 'scan',
      dataSource: { type: 'inline', columnNames: ['text'], columnTypes: ['STRING'], rows: [['x']] },
      intervals: ['1970/9000'],
      virtualColumns: [{ type: 'expression', name: 'number', expression: 'parse_long("text")', outputType: 'LONG' }],
      columns: ['number'],
    };
    const [row] = await this.get(wire.scanResult, { service: 'broker', path: '/druid/v2', body });
    const { version } = await this.get(z.object({ version: z.string() }), { service: 'broker', path: '/status' });
    return {
      msq: status === 200,
      sqlNulls: row?.number !== 0,
      msqNestedColumns: isAtLeast(version, 32, '2025.01'),
      systemFields: isAtLeast(version, 29, '2024.02'),
    };
  }

  getLoadRules(datasource: string): Promise<Rule[]> {
    return this.get(wire.rules, { service: 'coordinator', path: `${COORDINATOR}/rules/${escaped(datasource)}?full` });
  }

  async submitTask({ engine, payload }: Task): Promise<Submission> {
    const { status, body } = await this.http.send({
      ...(engine === 'msq'
        ? { service: 'broker', path: '/druid/v2/sql/task' }
        : { service: 'overlord', path: `${OVERLORD}/task` }),
      body: payload,
      expect: [400, 403, 413, 500, 501, ...(engine === 'msq' ? [404, 405] : [])],
      once: true,
    });
    if (status < 300) return { result: 'accepted' };
    if (status === 404 || status === 405) return { result: 'no-msq' };
    const message = `${status === 403 ? '403 Forbidden: ' : ''}${getErrorText(body)}`;
    if (/Task ?\[.*\] already exists/.test(message)) return { result: 'accepted' };
    return { result: status === 500 ? 'unclear' : 'refused', fault: { code: 'StatementRefused', message } };
  }

  async getTaskStatus(taskId: string): Promise<TaskStatus | undefined> {
    const path = `${OVERLORD}/task/${escaped(taskId)}/status`;
    const reply = await this.http.send({ service: 'overlord', path, expect: [404] });
    if (reply.status !== 404) return decode(wire.taskStatus, reply, path);
    // A proxy's own 404 must not pass for "this task never ran".
    if (
      JSON.stringify(reply.body).includes(`[${taskId}]`) ||
      z.object({ task: z.literal(taskId) }).safeParse(reply.body).success
    ) {
      return undefined;
    }
    throw new UnavailableError('druid', `Something other than an Overlord answered 404 (GET ${path})`);
  }

  async getTaskReport(taskId: string): Promise<TaskReport | undefined> {
    const path = `${OVERLORD}/task/${escaped(taskId)}/reports`;
    const { status, body } = await this.http.send({
      service: 'overlord',
      path,
      exactIntegers: true,
      expect: [404, 500],
    });
    return status === 200 ? parseReport(body) : undefined;
  }

  listTasks(datasource: string, maxEnded?: number): Promise<TaskSummary[]> {
    const path = `${OVERLORD}/tasks?datasource=${escaped(datasource)}${maxEnded ? `&max=${maxEnded}` : ''}`;
    return this.get(wire.taskList, { service: 'overlord', path });
  }

  async shutDownTask(taskId: string): Promise<void> {
    await this.http.send({
      service: 'overlord',
      path: `${OVERLORD}/task/${escaped(taskId)}/shutdown`,
      body: {},
      expect: [404],
    });
  }

  async listLockedIntervals(datasource: string, priority = 0): Promise<Interval[]> {
    const call = { service: 'overlord', path: `${OVERLORD}/lockedIntervals` } as const;
    const body = [{ datasource, priority, context: {} }];
    const current = await this.http.send({ ...call, path: `${call.path}/v2`, body, expect: [404, 405] });
    // Each release has only one of the two forms, apart from a few that have both.
    const reply = current.status < 300 ? current : await this.http.send({ ...call, body: { [datasource]: priority } });
    return decode(z.record(z.string(), z.array(z.string())), reply, call.path)[datasource]?.map(parseInterval) ?? [];
  }

  listSupervisors(datasource: string): Promise<Supervisor[]> {
    return listSupervisors(this.http, datasource);
  }

  async listUsedSegments(dataSource: string, intervals: Interval[]): Promise<Segment[]> {
    const path = `${COORDINATOR}/metadata/datasources/${escaped(dataSource)}/segments?full`;
    const body = intervals.map(formatDruidInterval);
    const reply = await this.http.send({ service: 'coordinator', path, body, expect: [500, 503] });
    if (reply.status < 300) return decode(wire.segments, reply, path);
    // From Druid 37 on, a Coordinator that is also a standby Overlord refuses the call. The leading Overlord takes it.
    const action = { type: 'segmentListUsed', dataSource, intervals: body, visibility: 'INCLUDING_OVERSHADOWED' };
    return this.listSegments(action).catch((error: unknown) => {
      if (!(error instanceof UnavailableError)) throw error;
      const refusal = `Druid answered ${reply.status}: ${getErrorText(reply.body)} (POST ${path})`;
      const hint = error.refused ? ' Asking the Overlord instead needs WRITE on STATE.' : '';
      throw new UnavailableError('druid', `${refusal}.${hint} ${error.message}`);
    });
  }

  listUnusedSegments(dataSource: string, interval: Interval, versions?: string[]): Promise<Segment[]> {
    return this.listSegments({
      type: 'segmentListUnused',
      dataSource,
      interval: formatDruidInterval(interval),
      versions,
    });
  }

  markUnused(datasource: string, segmentIds: string[]): Promise<void> {
    return this.mark('markUnused', datasource, segmentIds);
  }

  markUsed(datasource: string, segmentIds: string[]): Promise<void> {
    return this.mark('markUsed', datasource, segmentIds);
  }

  async refreshMetadata(datasource: string): Promise<void> {
    const path = `${COORDINATOR}/datasources/${escaped(datasource)}/loadstatus?forceMetadataRefresh=true`;
    await this.http.send({ service: 'coordinator', path, once: true });
  }

  async getCoordinatorPeriods(): Promise<CoordinatorPeriods> {
    return parseCoordinatorPeriods(await readProperties(this.http, 'coordinator'));
  }

  async listServedSegments(dataSource: string, intervals: Interval[]): Promise<ServedSegment[]> {
    if (this.mayWriteState) {
      const body = {
        queryType: 'timeseries',
        dataSource,
        intervals: intervals.map(formatDruidInterval),
        granularity: 'all',
      };
      const reply = await this.http.send({ service: 'broker', path: '/druid/v2/candidates', body, expect: [403] });
      if (reply.status !== 403) return decode(wire.candidates, reply, 'candidates');
      this.mayWriteState = false;
    }
    // The older form, which needs only READ on the table.
    const path = `/druid/v2/datasources/${escaped(dataSource)}/candidates?intervals=${formatDruidInterval(getBoundingInterval(intervals))}`;
    return (await this.get(wire.candidates, { service: 'broker', path })).filter((entry) =>
      hasOverlap([entry], intervals),
    );
  }

  async getSqlColumns(datasource: string): Promise<Map<string, string>> {
    const body = {
      query:
        "SELECT COLUMN_NAME, DATA_TYPE FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_SCHEMA = 'druid' AND TABLE_NAME = ?",
      parameters: [{ type: 'VARCHAR', value: datasource }],
    };
    const rows = await this.get(z.array(wire.row), { service: 'broker', path: '/druid/v2/sql', body });
    const nativeNames: Record<string, string> = { VARCHAR: 'STRING', BIGINT: 'LONG' };
    return new Map(
      rows.map(({ COLUMN_NAME: name, DATA_TYPE: type }) => [String(name), nativeNames[String(type)] ?? String(type)]),
    );
  }

  listStoredSchemas(dataSource: string, intervals: Interval[]): Promise<StoredSchema[]> {
    const query = { queryType: 'segmentMetadata', analysisTypes: ['aggregators', 'rollup'] };
    return this.query(wire.segmentMetadata, dataSource, intervals, query);
  }

  runAggregation({
    datasource,
    intervals,
    dimensions,
    filter,
    aggregators,
    virtualColumns,
    exactIntegers,
    timeoutMs,
  }: Aggregation): Promise<Row[]> {
    const query = {
      queryType: dimensions ? 'groupBy' : 'timeseries',
      granularity: 'all',
      filter: filter && buildNativeFilter(filter),
      virtualColumns: virtualColumns?.map((column) => ({ type: 'expression', ...column })),
      dimensions: dimensions?.map((dimension) => {
        const outputType = virtualColumns?.find(({ name }) => name === dimension)?.outputType;
        return outputType ? { type: 'default', dimension, outputType } : dimension;
      }),
      aggregations: aggregators,
      context: timeoutMs === undefined ? NO_CACHE : { ...NO_CACHE, timeout: timeoutMs, priority: -1 },
    };
    const schema = dimensions ? wire.groupByResult : wire.timeseriesResult;
    return this.query(schema, datasource, intervals, query, { exactIntegers, timeout: timeoutMs });
  }

  close(): void {
    this.http.close();
  }

  /** Uses the Overlord's API for tasks, which has what its public API lacks. */
  private async listSegments(action: { dataSource: string } & Record<string, unknown>): Promise<Segment[]> {
    const body = { task: { type: 'noop', dataSource: action.dataSource }, action };
    const call = { service: 'overlord', path: `${OVERLORD}/action`, body } as const;
    return (await this.get(z.object({ result: wire.segments }), call)).result;
  }

  private query<T>(
    schema: z.ZodType<T>,
    dataSource: string,
    intervals: Interval[],
    query: object,
    options?: Partial<Call>,
  ): Promise<T> {
    const body = { context: NO_CACHE, ...query, dataSource, intervals: intervals.map(formatDruidInterval) };
    return this.get(schema, { service: 'broker', path: '/druid/v2', body, ...options });
  }

  private async mark(action: 'markUsed' | 'markUnused', datasource: string, segmentIds: string[]): Promise<void> {
    if (segmentIds.length === 0) return;
    const base = `${COORDINATOR}/datasources/${escaped(datasource)}`;
    const { status } = await this.http.send({
      service: 'coordinator',
      path: `${base}/${action}`,
      body: { segmentIds },
    });
    // Druid 27 answers 204, and does nothing, for a datasource of which no segment is loaded.
    for (const id of status === 204 ? segmentIds : []) {
      const how = action === 'markUsed' ? { body: {} } : { method: 'DELETE' as const };
      await this.http.send({ service: 'coordinator', path: `${base}/segments/${escaped(id)}`, ...how });
    }
  }

  private async get<T>(schema: z.ZodType<T>, call: Call): Promise<T> {
    return decode(schema, await this.http.send(call), call.path);
  }
}

const escaped = encodeURIComponent;
