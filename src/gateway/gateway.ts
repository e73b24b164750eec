import { Counter, Histogram, type Registry } from 'prom-client';
import type { Runtime } from '../controller/runtime.ts';
import { InputError, UnavailableError } from '../model/errors.ts';
import { formatDuration, formatTime } from '../model/time.ts';
import { getMin } from '../model/util.ts';
import type { ReportsConfig } from '../spec/config-schema.ts';
import type { Spec } from '../spec/spec.ts';
import type { Answer } from './answer.ts';
import { execute, explain, QueryFailure, requestPlan, type Statement } from './broker.ts';
import { Catalog, type TypedColumn, type View } from './catalog.ts';
import { buildMetadataCte } from './information-schema.ts';
import { bindParameters, type Parameter } from './parameters.ts';
import { PlanCache } from './plan-cache.ts';
import { findPlanFault, findUnshieldedList, isPlainlyEmpty } from './plan-check.ts';
import { bindViews, checkStatement, prependCtes, type Checked } from './statement.ts';
import { TenantLimits } from './tenant-limits.ts';
import type { Scope } from './tickets.ts';

const BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30];
const RENAME_RETRY_MS = 200;

type Phase = 'queued' | 'planning' | 'execution';

export interface QueryRequest extends Pick<Statement, 'context' | 'needsTypes'> {
  query: string;
  parameters?: Parameter[] | null;
}

/** One request on its way. */
interface Execution {
  request: QueryRequest;
  deadline: number;
  /** Ends a phase. */
  lap: (phase: Phase) => void;
}

class TimeoutError extends Error {
  readonly statusCode = 504;
}

/** Answers a tenant's SQL from that tenant's rows. */
export class Gateway {
  private readonly catalog: Catalog;
  private readonly limits: TenantLimits;
  private readonly plans: PlanCache;
  private readonly seconds: Histogram;
  private readonly outcomes: Counter;
  private readonly config: ReportsConfig;
  private readonly runtime: Runtime;

  constructor(config: ReportsConfig, runtime: Runtime, store: { specs: Spec[] }, registry: Registry) {
    this.config = config;
    this.runtime = runtime;
    this.catalog = new Catalog(runtime, store);
    this.limits = new TenantLimits(config, runtime.clock);
    this.plans = new PlanCache(runtime.clock);
    this.seconds = new Histogram({
      name: 'sluice_query_seconds',
      help: "The latency of tenants' queries, split into queued, planning and execution.",
      labelNames: ['phase'],
      buckets: BUCKETS,
      registers: [registry],
    });
    this.outcomes = new Counter({
      name: 'sluice_queries_total',
      help: "Tenants' queries that were answered, refused or failed.",
      labelNames: ['outcome'],
      registers: [registry],
    });
    for (const phase of ['queued', 'planning', 'execution']) this.seconds.zero({ phase });
    for (const outcome of ['answered', 'refused', 'failed']) this.outcomes.inc({ outcome }, 0);
  }

  async tables(scope: Scope): Promise<{ name: string; columns: TypedColumn[]; asOf: string | null }[]> {
    const views = await this.listViews(scope).catch((error: unknown) => this.hide(error));
    return views.map((view) => ({
      name: view.name,
      columns: view.columns.map(({ name, type }) => ({ name, type })),
      asOf: asOf([view]),
    }));
  }

  async query(scope: Scope, request: QueryRequest): Promise<Answer> {
    const { clock } = this.runtime;
    const spent: Partial<Record<Phase, number>> = {};
    let last = clock.elapsed();
    const timeout = Math.min(this.config.timeout, request.context?.timeout || Infinity);
    const deadline = last + timeout;
    const lap = (phase: Phase): void => {
      const now = clock.elapsed();
      spent[phase] = (spent[phase] ?? 0) + now - last;
      last = now;
    };
    try {
      const answer = await this.limits.inTurn(scope.tenant, () => this.answer(scope, { request, deadline, lap }));
      this.outcomes.inc({ outcome: 'answered' });
      return answer;
    } catch (error) {
      const isLate = clock.elapsed() >= deadline;
      this.outcomes.inc({ outcome: error instanceof InputError && !isLate ? 'refused' : 'failed' });
      if (isLate) throw new TimeoutError(`The query took longer than ${formatDuration(timeout)}.`);
      return this.hide(error);
    } finally {
      for (const [phase, ms] of Object.entries(spent)) this.seconds.observe({ phase }, ms / 1000);
    }
  }

  private async listViews(scope: Scope): Promise<View[]> {
    const views = await Promise.all(this.catalog.specsFor(scope).map((spec) => this.catalog.buildView(spec, scope)));
    return views.filter((view) => typeof view !== 'string');
  }

  private async answer(scope: Scope, execution: Execution): Promise<Answer> {
    const { request, deadline, lap } = execution;
    lap('queued');
    const specs = this.catalog.specsFor(scope);
    const tables = specs.map(({ datasource }) => datasource);
    const select = this.limits.metered(scope.tenant, () =>
      checkStatement(bindParameters(request.query, request.parameters ?? []), tables),
    );
    if (select.readsMetadata) {
      const views = await this.listViews(scope);
      const sql = prependCtes(
        select.text,
        select.tables.map((table) => buildMetadataCte(table, views)),
      );
      return { ...(await this.runUnchecked(this.createStatement(sql, select, execution), lap)), asOf: null };
    }
    for (;;) {
      const views: View[] = [];
      for (const spec of specs.filter(({ datasource }) => select.tables.includes(datasource))) {
        const view = await this.catalog.buildView(spec, scope);
        if (typeof view === 'string') throw new InputError(view);
        views.push(view);
      }
      const answer = this.runSelect(select, views, execution);
      await answer.catch(() => undefined);
      if ((await Promise.all(views.map(async ({ isCurrent }) => isCurrent?.() ?? true))).every(Boolean)) return answer;
      if (this.runtime.clock.elapsed() >= deadline) throw new TimeoutError();
      await this.runtime.clock.sleep(RENAME_RETRY_MS);
    }
  }

  private createStatement(
    sql: string,
    { shielded, hasRightJoin, hasLimit }: Checked,
    { request, deadline }: Execution,
  ): Statement {
    const timeout = Math.ceil(deadline - this.runtime.clock.elapsed());
    if (timeout <= 0) throw new TimeoutError();
    const { context, needsTypes } = request;
    return { sql, shielded, hasRightJoin, hasLimit, maxRows: this.config.maxRows, timeout, context, needsTypes };
  }

  private async runSelect(select: Checked, views: View[], execution: Execution): Promise<Answer> {
    const { request, lap } = execution;
    const unlimited = views.map((view) => ({ ...view, limits: [] }));
    for (const part of select.parts)
      await this.refuseIfEmpty(this.createStatement(bindViews(part, unlimited, select), select, execution));
    const statement = this.createStatement(bindViews(select.text, views, select), select, execution);
    const entry = select.shape
      ? this.plans.getEntry([bindViews(select.shape, views, select), views[0]?.hidden, request.context])
      : undefined;
    const result = entry?.hasPassed
      ? this.runUnchecked(statement, lap)
      : this.checkedRun(statement, views, lap, entry?.recordPass);
    return { ...(await result), asOf: asOf(views) };
  }

  /** For a statement that reads no table, or whose plan has passed. */
  private async runUnchecked(statement: Statement, lap: Execution['lap']): ReturnType<typeof execute> {
    const {
      clock,
      druid: { http },
    } = this.runtime;
    const endsAt = clock.elapsed() + statement.timeout - 1;
    lap('planning');
    try {
      return await execute(http, statement);
    } catch (error) {
      // Only what the planner says may be passed on.
      if (error instanceof QueryFailure && clock.elapsed() < endsAt) await requestPlan(http, statement);
      throw error;
    } finally {
      lap('execution');
    }
  }

  /** Druid 27 can plan a statement with such a part for ever, until the Broker has no memory left. */
  private async refuseIfEmpty(subquery: Statement): Promise<void> {
    // One that refers to the query around it has no plan of its own.
    const plan = await explain(this.runtime.druid.http, subquery).catch((error: unknown) => {
      if (!(error instanceof InputError)) throw error;
    });
    if (isPlainlyEmpty(plan))
      throw new InputError('A part of the query can never have rows, whatever the data. Leave that part out.');
  }

  /** Druid plans and runs at the same time, but nothing of the run is looked at until its plan has passed. */
  private async checkedRun(
    statement: Statement,
    views: View[],
    lap: Execution['lap'],
    recordPass?: () => void,
  ): ReturnType<typeof execute> {
    const { druid, log } = this.runtime;
    const running = execute(druid.http, statement);
    const ended = running.catch(() => undefined);
    try {
      const plan = await explain(druid.http, statement);
      const list = statement.shielded ? findUnshieldedList(plan, views) : undefined;
      if (list !== undefined)
        throw new InputError(
          `A query that uses MV_, ARRAY_ or UNNEST cannot also pass ${list} to a scalar function. Pass it MV_TO_STRING(${list}, ',') instead.`,
        );
      const fault = findPlanFault(plan, views);
      // A plan that reads nothing says nothing about the same statement with other literals.
      if (!fault && !isPlainlyEmpty(plan)) recordPass?.();
      if (!fault) return running;
      log.warn({ tables: views.map(({ name }) => name) }, `A tenant's query was refused by its plan: ${fault}`);
      throw new InputError("The query cannot be shown to keep to this ticket's rows. Write it in a simpler way.");
    } finally {
      lap('planning');
      // The tenant's turn lasts as long as Druid works for it.
      await ended;
      lap('execution');
    }
  }

  /** Addresses and Druid's own words go to the log alone. */
  private hide(error: unknown): never {
    if (!(error instanceof QueryFailure || error instanceof UnavailableError)) throw error;
    this.runtime.log.warn(`A tenant's query failed: ${error.message}`);
    throw error instanceof QueryFailure
      ? new InputError(
          'The query failed while it ran. It may divide by zero, give a function a value that it cannot take, or have too large a subquery.',
        )
      : new UnavailableError('druid', 'The database does not answer.');
  }
}

function asOf(views: View[]): string | null {
  const time = getMin(views.map((view) => view.asOf ?? -Infinity));
  return Number.isFinite(time) ? formatTime(time) : null;
}
