import { expect, test } from 'vitest';
import { runErasureAndStream } from './erasure-and-stream.ts';
import { runSimulation } from './simulation.ts';

test.each(Array.from({ length: 40 }, (_, index) => index + 1))('seed %i violates no invariant', async (seed) => {
  expect((await runSimulation(seed)).violation).toBeUndefined();
});

test.each(Array.from({ length: 20 }, (_, index) => index + 1))(
  'so does seed %i with a stream and erasures',
  async (seed) => {
    expect((await runErasureAndStream(seed)).violation).toBeUndefined();
  },
);

test('a seed replays exactly, whichever seeds ran before it', async () => {
  const { traceHash } = await runSimulation(7);
  expect((await runSimulation(8)).traceHash).not.toBe(traceHash);
  expect((await runSimulation(7)).traceHash).toBe(traceHash);
});
