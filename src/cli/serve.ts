import { setMaxListeners } from 'node:events';
import { setFlagsFromString } from 'node:v8';
import { EventListener } from '../controller/event-listener.ts';
import type { Loop } from '../controller/runtime.ts';
import { listen } from '../http/base.ts';
import { buildServer } from '../http/server.ts';
import { claimSqlite } from '../ledger/sqlite-lock.ts';
import { Metrics } from '../metrics/metrics.ts';
import { systemClock as clock } from '../model/clock.ts';
import { InputError } from '../model/errors.ts';
import { isPostgres } from '../spec/load.ts';
import { EXIT, type Options } from './program.ts';
import { createLedgerInUseError, createLoops, withSession, type Session } from './session.ts';

export function serve(options: Options): Promise<number> {
  if (options.cluster !== undefined) throw new InputError('serve takes no --cluster: it controls all of them.');
  // Left alone, V8 lets garbage grow to several times what is in use before it collects.
  setFlagsFromString('--heap-growing-percent=40');
  return withSession(options, { logTo: 1, codeWhenCutShort: EXIT.ok }, async (session) => {
    const { config, log, store, signal } = session;
    const metrics = new Metrics(store, config);
    using claims = new DisposableStack();
    for (const { ledger } of session.runtimes.map((runtime) => runtime.config))
      if (!isPostgres(ledger) && !claims.use(claimSqlite(ledger))) throw createLedgerInUseError(ledger);
    const loops = createLoops(session, metrics);
    // Before the first scrape, since only a leader exports the tables' series.
    await Promise.all(loops.map((loop) => loop.renewLease()));
    // Each long poll listens for the stop.
    setMaxListeners(0, signal);
    const gateway =
      config.reports &&
      new (await import('../gateway/routes.ts')).GatewayRoutes(config.reports, session, metrics.lasting);
    const extend = gateway?.addOperatorRoutes.bind(gateway);
    const server = await buildServer({ config, log, clock, specs: store, loops, metrics, stopping: signal, extend });
    try {
      await gateway?.open(server);
      log.info({ address: await listen(server, config.http, 'http.port'), tables: store.specs.length }, 'listening');
      await Promise.all([...loops.map((loop) => loop.run(signal)), followEvents(session, loops, metrics)]);
    } finally {
      await Promise.all([server.close(), gateway?.close()]);
    }
    log.info("stopped; Druid's tasks go on, and are found again at the next start");
    return EXIT.ok;
  });
}

async function followEvents({ config, log, signal }: Session, loops: Loop[], metrics: Metrics): Promise<void> {
  if (!config.events) return;
  const { EventQueue } = await import('../s3/event-queue.ts');
  using queue = new EventQueue(config.events);
  const listener = (metrics.events = new EventListener(queue, loops, { clock, log }));
  await listener.run(signal);
}
