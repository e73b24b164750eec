import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { putObject } from '../../deploy/local/clients.ts';
import { generateDelivery } from '../../deploy/local/events.ts';
import { SpecStore } from '../../src/controller/spec-store.ts';
import { formatEvents, H, LiveTable, stallDruid } from '../support/live-table.ts';
import { ROOT, waitUntil } from '../support/process.ts';
import { RULES, startPrometheus } from '../support/prometheus.ts';

const DEMO = 'http://127.0.0.1:8480';
const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');

test('each alert passes its rule test, and has its entry in the runbook', () => {
  execFileSync('promtool', ['test', 'rules', join(ROOT, 'deploy/prometheus/rules.test.yaml')]);
  const alerts = parse(readFileSync(RULES, 'utf8')).groups.flatMap(({ rules }) => rules.filter((rule) => rule.alert));
  expect(alerts.length).toBeGreaterThan(0);
  for (const { alert, annotations } of alerts) {
    expect(read('docs/runbook.md')).toContain(`## ${alert}\n`);
    expect(read('deploy/prometheus/rules.test.yaml')).toContain(annotations.runbook_url);
    expect(annotations.runbook_url).toBe(`docs/runbook.md#${alert.toLowerCase()}`);
  }
});

test('every panel has data from the demo, whose metrics pass promtool and include all that the rules read', async () => {
  const { query } = await startPrometheus(DEMO);
  const [{ template }] = new SpecStore([join(ROOT, 'specs')]).reload().find('ad_events').sources;
  const folder = `${template.fill(template.pattern, H)}${Date.now()}/`;
  for (const { name, bytes } of await generateDelivery(H, 1000)) await putObject(folder + name, bytes);
  await putObject(`${folder}_SUCCESS`, '');
  await waitUntil(async () => (await query('datasource:sluice_sla_burn:ratio30d')).length > 0);

  const { panels } = JSON.parse(read('deploy/grafana/sluice.json'));
  expect(panels.length).toBeGreaterThan(0);
  for (const { title, targets } of panels) {
    for (const { expr } of targets) {
      const series = await query(expr.replaceAll('$table', 'ad_events').replaceAll('$__range', '24h'));
      const finite = series.map(({ value }) => Number.isFinite(Number(value[1])));
      expect([...new Set(finite)], `${title}: ${expr}`).toEqual([true]);
    }
  }
  const metrics = await (await fetch(`${DEMO}/metrics`)).text();
  execFileSync('promtool', ['check', 'metrics'], { input: metrics });
  const used = new Set(readFileSync(RULES, 'utf8').match(/(?<![:\w])sluice_\w+/g));
  expect([...used].filter((name) => !metrics.includes(`# TYPE ${name} `))).toEqual([
    // No delivery of the demo misses its SLA.
    'sluice_last_sla_miss_hour_timestamp_seconds',
  ]);
});

test('while Druid is stalled, the at-risk alert fires before the deadline, and ends with the load', async () => {
  const table = new LiveTable({ sla: { within: '30s' } });
  const { query } = await startPrometheus(await table.start('serve').address());
  const firing = async () => (await query('ALERTS{alertstate="firing"}')).map(({ metric }) => metric.alertname);
  const release = await stallDruid();
  expect(await firing()).toEqual([]);
  await table.put(H, 'a.json', formatEvents(H, 'a'));

  await waitUntil(async () => (await firing()).includes('SluiceSlaAtRisk'));
  const [{ value }] = await query('sluice_oldest_pending_seconds');
  console.log(`The alert fired ${value[1]} s into an SLA of 30 s.`);
  expect([Number(value[1]) < 30, await query('sluice_sla_missed_total > 0'), await table.queryIds()]).toEqual([
    true,
    [],
    [],
  ]);

  await release();
  await waitUntil(async () => !(await firing()).includes('SluiceSlaAtRisk'));
  expect(await table.queryIds()).toEqual(['a@0']);
});
