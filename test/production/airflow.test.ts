import { join } from 'node:path';
import { expect, test } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { formatTime, HOUR, MINUTE } from '../../src/model/time.ts';
import { installAirflowPackage, startAirflow } from '../support/airflow.ts';
import { formatEvents, H, LiveTable, stallDruid } from '../support/live-table.ts';
import { findFreePort, ROOT, waitUntil } from '../support/process.ts';

const TOKEN = 'token-for-airflow';

test('real Airflow drives loads to queryable, reattaches on a retry, and sees new files when cleared', async () => {
  const port = await findFreePort();
  const http = { port, tokens: [{ name: 'airflow', token: TOKEN }] };
  const table = new LiveTable({ source: { ready: { trigger: true } } }, { http });
  let serve = table.start('serve');
  const address = await serve.address();
  const requests = async () =>
    (await fetchJson(`${address}/v1/status/${table.name}`, undefined, { Authorization: `Bearer ${TOKEN}` })).tables[0]
      .recentRequests;

  const airflow = await startAirflow(
    [join(ROOT, 'deploy/airflow/example_dag.py'), join(import.meta.dirname, 'load_dag.py')],
    {
      PYTHONPATH: installAirflowPackage('newest'),
      AIRFLOW_CONN_SLUICE_DEFAULT: JSON.stringify({ conn_type: 'http', host: '127.0.0.1', port, password: TOKEN }),
      AIRFLOW_VAR_AD_EVENTS_TABLE: table.name,
      AIRFLOW_VAR_AD_EVENTS_UNIFY: 'echo unify $START',
      AIRFLOW_VAR_AD_EVENTS_CONSOLIDATE: 'echo consolidate $START',
    },
    { triggerer: true },
  );
  for (const dag of ['load', 'blocking']) await airflow.enable(dag);
  const ends = async (run, task = 'load', dag = 'load') =>
    (await airflow.reaches(dag, run, task, 'success', 'failed')).state;
  const answer = async (run, dag = 'load') =>
    (await airflow.api(`dags/${dag}/dagRuns/${run}/taskInstances/load/xcomEntries/answer`)).value;

  // It defers, and outlasts a restart of Sluice.
  await table.put(H, 'a.json', formatEvents(H, 'a', 'b'));
  const release = await stallDruid();
  await airflow.trigger('load', 'good', { conf: { table: table.name, hour: formatTime(H + 20 * MINUTE) } });
  await airflow.reaches('load', 'good', 'load', 'deferred');
  await waitUntil(() => airflow.log('load', 'good', 'sense').includes('waiting.'));
  await waitUntil(() => airflow.log('load', 'good', 'load').includes('trigger'));
  serve.child.kill('SIGKILL');
  await serve.ended;
  serve = table.start('serve');
  await release();
  expect([await ends('good'), await ends('good', 'sense')]).toEqual(['success', 'success']);
  expect(await table.queryIds()).toEqual(['a@0', 'b@0']);
  expect(await answer('good')).toMatchObject({ state: 'queryable', rows: 2, rowsRead: 2, by: 'airflow' });
  expect(airflow.log('load', 'good', 'load')).toContain('is queryable. Rows: 2.');
  expect(airflow.log('load', 'good', 'load')).not.toContain(TOKEN);

  // On SQLite the scheduler locks no rows: it can end a run after a clear, and the cleared task then never starts.
  await waitUntil(async () => (await airflow.api('dags/load/dagRuns/good')).state === 'success');
  await table.put(H, 'c.json', formatEvents(H, 'c'));
  await airflow.api('dags/load/clearTaskInstances', {
    dry_run: false,
    only_failed: false,
    dag_run_id: 'good',
    task_ids: ['load'],
  });
  await waitUntil(async () => (await requests()).length === 2);
  expect([await ends('good'), await table.queryIds()]).toEqual(['success', ['a@0', 'b@0', 'c@0']]);

  // Both tries meet the one trigger, and its cause.
  await table.put(H - HOUR, 'bad.json', `${formatEvents(H - HOUR, 'd')}{"ts":"yesterday","id":"e"}\n`);
  await airflow.trigger('load', 'bad', { conf: { table: table.name, hour: formatTime(H - HOUR) } });
  expect(await airflow.reaches('load', 'bad', 'load', 'success', 'failed')).toMatchObject({
    state: 'failed',
    try_number: 2,
  });
  expect(await requests()).toHaveLength(3);
  expect(await answer('bad')).toMatchObject({ state: 'held', reasons: [{ code: 'bad_rows' }] });
  expect(airflow.log('load', 'bad', 'load')).toMatch(/bad\.json has 1 bad row.*Fix: Upload a repaired file/);

  await table.put(H - HOUR, 'bad.json', formatEvents(H - HOUR, 'd', 'e'));
  await airflow.trigger('blocking', 'range', {
    conf: { table: table.name, hour: formatTime(H - HOUR), end: formatTime(H + HOUR) },
  });
  expect([await ends('range', 'load', 'blocking'), await ends('bad', 'sense')]).toEqual(['success', 'success']);
  expect(await answer('range', 'blocking')).toMatchObject({ state: 'queryable', rows: 5 });

  // The example runs on its own schedule, for the quarter of an hour that ended last.
  for (const hour of [H + HOUR, H + 2 * HOUR]) await table.put(hour, 'now.json', formatEvents(hour, 'now'));
  await airflow.enable('ad_events');
  const run = await waitUntil(async () => (await airflow.api('dags/ad_events/dagRuns')).dag_runs[0]);
  expect(await ends(run.dag_run_id, 'load', 'ad_events')).toBe('success');
  const { start_date: startedAt } = await airflow.api(`dags/ad_events/dagRuns/${encodeURIComponent(run.dag_run_id)}`);
  // The next scheduled run may already have sent its own trigger.
  const request = (await requests()).find((candidate) => Date.parse(candidate.startedAt) === Date.parse(startedAt));
  expect(request).toMatchObject({ state: 'queryable', from: `${run.data_interval_start.slice(0, 13)}:00:00Z` });
});
