import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { fetchJson } from '../../deploy/local/clients.ts';
import { end, supervised } from '../../deploy/local/cluster.ts';
import { findFreePort, ROOT, createTempDirectory, waitUntil } from './process.ts';

export const RULES = join(ROOT, 'deploy/prometheus/rules.yaml');

/** A real Prometheus with the shipped rules. It has scraped the address when this returns. */
export async function startPrometheus(address: string) {
  const [folder, host] = [createTempDirectory(), `127.0.0.1:${await findFreePort()}`];
  const config = {
    global: { scrape_interval: '1s', evaluation_interval: '1s' },
    rule_files: ['rules.yaml'],
    scrape_configs: [{ job_name: 'sluice', static_configs: [{ targets: [new URL(address).host] }] }],
  };
  // rules.test.yaml covers how long each alert is pending.
  writeFileSync(join(folder, 'rules.yaml'), readFileSync(RULES, 'utf8').replace(/^ +for: .*\n/gm, ''));
  writeFileSync(join(folder, 'config.yaml'), JSON.stringify(config));
  const args = ['--config.file=config.yaml', '--storage.tsdb.path=data', `--web.listen-address=${host}`];
  const prometheus = supervised('prometheus', args, join(folder, 'log'), {}, folder);
  onTestFinished(() => end(prometheus));
  const query = async (query: string) =>
    (await fetchJson(`http://${host}/api/v1/query?${new URLSearchParams({ query })}`)).data.result;
  await waitUntil(async () => (await query('datasource:sluice_deliveries:count').catch(() => [])).length > 0);
  const listAlerts = async () => (await fetchJson(`http://${host}/api/v1/alerts`)).data.alerts;
  return { query, listAlerts };
}
