import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { DAY } from '../../src/model/time.ts';
import { createProject, formatSpec } from '../support/cli-project.ts';
import { ControllerHarness, NOON } from '../support/controller-harness.ts';
import { ROOT, startSluice, waitUntil } from '../support/process.ts';

test('run stops after --idle-timeout without progress', async () => {
  const project = await createProject();
  project.writeSpec('t', formatSpec('t'));
  expect(await project.runCli('run', '--idle-timeout', '1s')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Stopped with work left'),
  });
  expect(await project.runCli('run', '--idle-timeout', 'soon')).toMatchObject({
    code: 2,
    stderr: '--idle-timeout must be a duration such as 10m.\n',
  });
});

/** A loaded table whose spec has gained `retention.drop` while no controller ran. */
async function createEditedProject() {
  const project = await createProject();
  const ledger = await project.openLedger();
  const harness = await ControllerHarness.create(undefined, {}, ledger);
  harness.put(NOON, 'a.json', 'a');
  await harness.runUntilIdle();
  await harness.lease.release();
  const setRetention = (drop) => project.writeSpec('t', formatSpec('t', { retention: { drop } }));
  setRetention('4000d');
  const getRetentionMs = async () => (await ledger.get('tables', 't')).lifecyclePolicy.dropAfterMs;
  return { ...project, ledger, setRetention, getRetentionMs };
}

test('without a terminal, confirm prints the plan and a command that accepts only that plan', async () => {
  const { runCli, ledger, setRetention, getRetentionMs } = await createEditedProject();
  const { code, stderr } = await runCli('confirm', 't');
  expect([code, await ledger.listLatest('requests', 't', 1)]).toEqual([2, []]);
  expect(stderr).toMatch(/spec_change.*data older than 4000d is dropped/s);
  const args = /^ {2}sluice (confirm t --plan-hash \w+)$/m.exec(stderr)[1].split(' ');

  setRetention('3000d');
  expect([(await runCli(...args)).code, await getRetentionMs()]).toEqual([1, undefined]);
  setRetention('4000d');
  expect([(await runCli(...args)).code, await getRetentionMs()]).toEqual([0, 4000 * DAY]);
});

test('confirm --yes shows the pending plan and accepts it', async () => {
  const { runCli, getRetentionMs } = await createEditedProject();
  const { code, stdout, stderr } = await runCli('confirm', 't', '--yes', '--json');
  expect([code, JSON.parse(stdout).state, await getRetentionMs()]).toEqual([0, 'done', 4000 * DAY]);
  expect(stderr).toContain('data older than 4000d is dropped');
  expect((await runCli('confirm', 't', '--yes')).stdout).toBe('No plan of t is waiting for confirmation.\n');
});

// util-linux's `script` provides the pseudo-terminal.
test.runIf(process.platform === 'linux').each([
  { answer: 'y\n', retention: '4000d', expected: [0, 4000 * DAY] },
  { answer: 'y\n', retention: '3000d', expected: [1, undefined] },
  { answer: '\n', retention: '4000d', expected: [1, undefined] },
  { answer: '\x04', retention: '4000d', expected: [1, undefined] },
])('on a terminal, confirm asks about the plan that it shows (%#)', async ({ answer, retention, expected }) => {
  const { cwd, setRetention, getRetentionMs } = await createEditedProject();
  const child = spawn('script', ['-qec', `'${process.execPath}' '${ROOT}dist/main.js' confirm t`, '/dev/null'], {
    cwd,
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  let output = '';
  child.stdout.on('data', (data) => (output += data));
  await waitUntil(() => output.includes('[y/N]'));
  setRetention(retention);
  child.stdin.write(answer);
  const [code] = await once(child, 'close');
  expect([code, await getRetentionMs()]).toEqual(expected);
});

test('no command runs a table that two specs name', async () => {
  const { writeSpec, runCli, calls } = await createProject();
  writeSpec('t', formatSpec('t'));
  writeSpec('copy', formatSpec('t').replace('s3://b/', 's3://other/'));
  for (const args of [['validate'], ['run'], ['serve'], ['rebuild', 't', '--hour', '2026-12-01T00:00Z']])
    expect(await runCli(...args)).toMatchObject({ code: 2, stderr: expect.stringContaining('t is also named by') });
  expect(calls).toEqual([]);
});

test('pause and resume --all reach every cluster or one, with and without a controller', async () => {
  const { writeSpec, runCli, openLedger, startServe } = await createProject({ clusters: ['standby'] });
  writeSpec('a', formatSpec('a'));
  writeSpec('b', formatSpec('b', { clusters: ['default', 'standby'] }));
  const ledgers = [await openLedger(), await openLedger('standby')];
  const readPaused = async (ledger) =>
    (await ledger.listOpen('tables')).flatMap(({ id, paused }) => (paused ? id : [])).sort();
  const runAndRead = async (...args) => [(await runCli(...args)).code, ...(await Promise.all(ledgers.map(readPaused)))];
  expect(await runAndRead('pause')).toEqual([2, [], []]);
  expect(await runAndRead('pause', 'a', '--all')).toEqual([2, [], []]);
  expect(await runAndRead('pause', '--all')).toEqual([0, ['a', 'b'], ['b']]);
  expect(await runAndRead('resume', '--all', '--cluster', 'standby')).toEqual([0, ['a', 'b'], []]);

  const { url } = await startServe();
  const reply = await fetch(`${url}/v1/resume-all?wait=1m`, { method: 'POST' });
  expect((await reply.json()).requests.map(({ datasource, cluster, state }) => [datasource, cluster, state])).toEqual([
    ['a', 'default', 'done'],
    ['b', 'default', 'done'],
    ['b', 'standby', 'done'],
  ]);
  // The controller still runs the last good version of this spec.
  writeSpec('a', `${formatSpec('a')}slaa: {}`);
  await runCli('pause', '--all', '--no-wait');
  await expect.poll(() => Promise.all(ledgers.map(readPaused)), { timeout: 60_000 }).toEqual([['a', 'b'], ['b']]);
});

test("--version prints the package's version", async () => {
  const { runCli } = await createProject();
  expect((await runCli('--version')).stdout).toBe(`${manifest.version}\n`);
});

test('serve takes a SQLite ledger over from a command that waits, and refuses a second serve', async () => {
  const { writeSpec, runCli, startServe, openLedger, cwd } = await createProject();
  writeSpec('t', formatSpec('t'));
  const ledger = await openLedger();
  const getHolder = async () => (await ledger.db.selectFrom('leader').select('holder').executeTakeFirst()).holder;
  const command = startSluice(['verify', 't'], { cwd });
  await waitUntil(async () => (await getHolder())?.endsWith(`:${command.child.pid}`));
  const serve = await startServe();
  expect(await getHolder()).toMatch(new RegExp(`:${serve.child.pid}$`));
  expect(await runCli('serve')).toMatchObject({ code: 1, stderr: expect.stringContaining('Another controller') });

  await runCli('cancel', 't');
  expect(await command.ended).toMatchObject({ code: 1, stdout: expect.stringContaining('It was cancelled.') });
});
