import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { ScanPool } from '../../src/scan/pool.ts';
import { configSchema } from '../../src/spec/config-schema.ts';
import { ControllerHarness, createSpec, NOON } from '../support/controller-harness.ts';

/** A pool whose S3 has only `body`. Without one, S3 never answers. */
async function createPool(body, config) {
  const server = createServer((request, response) => {
    const [start, end] = request.headers.range.match(/\d+/g).map(Number);
    if (body) response.writeHead(206, { etag: '"e"' }).end(body.subarray(start, end + 1));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const s3 = { endpoint: `http://127.0.0.1:${server.address().port}`, forcePathStyle: true };
  const pool = new ScanPool(configSchema.parse({ druid: { url: 'http://127.0.0.1:1' }, s3, ...config }));
  onTestFinished(() => {
    pool[Symbol.dispose]();
    server.close().closeAllConnections();
  });
  const object = { key: 'a.json', etag: 'e', size: body?.length ?? 1 };
  return (options?) => pool.scanFile({ bucket: 'b', object, plan: createSpec().readPlan }, options);
}

test('a record that exhausts the heap holds its file, and a larger limit reads it', async () => {
  const body = Buffer.from(`{"ts":1,"id":1,"x":[${'[{}],'.repeat(3e6)}0]}\n`);
  const scanWith = async (heapMb) => (await createPool(body, { scans: { heapMb } }))();
  expect((await scanWith(128)).hold).toMatchObject({
    code: 'scan_limit',
    message: expect.stringContaining('scans.heapMb'),
  });
  expect((await scanWith(1024)).kind).toBe('readable');
});

test('a scan ends at tasks.timeout with a hold, and at once when it is aborted', async () => {
  const scan = await createPool(undefined, { tasks: { timeout: '1s' } });
  expect((await scan()).hold.message).toContain('exceeded tasks.timeout (1s)');
  await expect(scan({ signal: AbortSignal.timeout(50) })).rejects.toThrow('aborted');
});

test('a file that is being scanned delays its own delivery alone, and an S3 error repeats its scan', async () => {
  const harness = await ControllerHarness.create();
  const { scanner } = harness.services;
  const firstScan = Promise.withResolvers();
  const { scanFile } = scanner;
  scanner.scanFile = () => ((scanner.scanFile = scanFile), firstScan.promise);
  const largeIds = Array.from({ length: 3000 }, (_, index) => `large${index}`);
  harness.put(NOON, 'large.json', ...largeIds);
  harness.put(NOON - 3_600_000, 'small.json', 'small');
  for (let pass = 0; pass < 20; pass++) {
    await harness.runPass();
    harness.druid.runToCompletion();
  }
  expect([harness.listServedIds(), harness.controller.activity]).toEqual([['small'], 'busy']);
  expect((await harness.getStatus()).waits).toMatchObject([{ message: expect.stringContaining('large.json') }]);

  firstScan.reject(new Error('S3 is down'));
  await harness.runUntilIdle();
  expect(harness.listServedIds()).toHaveLength(largeIds.length + 1);
});
