import { startServer } from './http-server.ts';
import { request } from 'node:http';

/** Forwards to a port on loopback, and records who called. `intercept` returns true if it handles a request itself. */
export async function startHttpProxy(port: number) {
  const proxy = {
    userAgents: new Set<string>(),
    intercept: undefined,
    url: await startServer((incoming, outgoing) => {
      const { method, url: path, headers } = incoming;
      proxy.userAgents.add(headers['user-agent']);
      if (proxy.intercept?.(incoming, outgoing)) return;
      const forwarded = request({ host: '127.0.0.1', port, method, path, headers }, (response) =>
        response.pipe(outgoing.writeHead(response.statusCode, response.headers)),
      );
      incoming.pipe(forwarded.on('error', () => outgoing.destroy()));
    }),
  };
  return proxy;
}
