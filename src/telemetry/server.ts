import { type RequestListener, type Server, type ServerResponse, createServer } from 'node:http';
import type { Registry } from 'prom-client';

function answer(response: ServerResponse, status: number, body: string, type = 'text/plain'): void {
  response.writeHead(status, { 'content-type': type, 'cache-control': 'no-store' }).end(body);
}

const notFound: RequestListener = (_request, response) => answer(response, 404, 'not found\n');

/**
 * Serves `/metrics`, `/healthz` and `/readyz`, and hands other requests to `otherwise`. Health says
 * only that the process answers: a restart would cure neither an outage nor being a follower.
 */
export function createTelemetryServer(
  registry: Registry,
  otherwise: RequestListener = notFound,
): Server {
  return createServer((request, response) => {
    const path = request.url?.replace(/\/?(\?.*)?$/, '');
    if (path === '/healthz' || path === '/readyz') {
      answer(response, 200, 'ok\n');
    } else if (path === '/metrics') {
      registry.metrics().then(
        (text) => answer(response, 200, text, registry.contentType),
        (error: unknown) => answer(response, 500, `${String(error)}\n`),
      );
    } else {
      otherwise(request, response);
    }
  });
}
