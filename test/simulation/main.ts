import { inspect, parseArgs } from 'node:util';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { runErasureAndStream } from './erasure-and-stream.ts';
import { runSimulation, type SimulationResult } from './simulation.ts';

const MAX_MESSAGE_LENGTH = 300;

const SCENARIOS = { tables: runSimulation, 'erasure-and-stream': runErasureAndStream };

type SeedResult = Omit<SimulationResult, 'traceHash'> & { seed: number };
interface Batch {
  scenario: keyof typeof SCENARIOS;
  seeds: number[];
}

async function runSeeds(
  { scenario, seeds }: Batch,
  onResult: (result: SeedResult) => void,
  isVerbose = false,
): Promise<void> {
  for (const seed of seeds) {
    const result = await SCENARIOS[scenario](seed, isVerbose).catch((error: unknown): SimulationResult => {
      return { violation: { kind: 'error', message: inspect(error) }, eventCounts: {}, traceHash: '' };
    });
    onResult({ seed, ...result });
  }
}

function runWorker(batch: Batch, onResult: (result: SeedResult) => void): Promise<void> {
  return new Promise((resolve, reject) => {
    new Worker(import.meta.filename, { workerData: batch })
      .on('message', onResult)
      .on('error', reject)
      .on('exit', () => resolve());
  });
}

async function runCommand(): Promise<void> {
  const { values } = parseArgs({
    options: {
      scenario: { type: 'string', default: 'tables' },
      seeds: { type: 'string', default: '10000' },
      from: { type: 'string', default: '1' },
      jobs: { type: 'string', default: '1' },
      /** Prints the history of one seed. */
      replay: { type: 'string' },
      /** Exits at the first violation. */
      bail: { type: 'boolean' },
    },
  });
  const [firstSeed, seedCount, jobCount] = values.replay
    ? [Number(values.replay), 1, 1]
    : [Number(values.from), Number(values.seeds), Number(values.jobs)];
  if (![firstSeed, seedCount, jobCount].every((value) => Number.isInteger(value) && value > 0))
    throw new Error('--from, --seeds, --jobs and --replay must be positive integers.');
  const scenario = values.scenario as Batch['scenario'];
  if (!(scenario in SCENARIOS)) throw new Error(`--scenario must be ${Object.keys(SCENARIOS).join(' or ')}.`);
  const seeds = Array.from({ length: seedCount }, (_, index) => firstSeed + index);
  const eventCounts: Record<string, number> = {};
  const violationCounts: Record<string, number> = { doubled: 0, lost: 0 };
  let finishedCount = 0;

  const onResult = ({ seed, violation, eventCounts: counts }: SeedResult): void => {
    for (const [event, count] of Object.entries(counts)) eventCounts[event] = (eventCounts[event] ?? 0) + count;
    if (++finishedCount % 1000 === 0) console.log(`${finishedCount} seeds after ${Math.round(process.uptime())} s`);
    if (!violation) return;
    console.log(
      `seed ${seed}: ${violation.kind}: ${violation.message.slice(0, values.replay ? undefined : MAX_MESSAGE_LENGTH)}`,
    );
    violationCounts[violation.kind] = (violationCounts[violation.kind] ?? 0) + 1;
    process.exitCode = 1;
    if (values.bail) process.exit();
  };
  const shares = Map.groupBy(seeds, (seed) => seed % jobCount).values();
  await (jobCount === 1
    ? runSeeds({ scenario, seeds }, onResult, values.replay !== undefined)
    : Promise.all(shares.map((share) => runWorker({ scenario, seeds: share }, onResult))));
  console.log(`${finishedCount} seeds in ${Math.round(process.uptime())} s.`);
  console.log(`Events: ${JSON.stringify(eventCounts, Object.keys(eventCounts).sort())}`);
  console.log(`Seeds with a violation: ${JSON.stringify(violationCounts)}`);
}

await (isMainThread ? runCommand() : runSeeds(workerData as Batch, (result) => parentPort?.postMessage(result)));
