import type { IncomingMessage } from 'node:http';
import { Refused } from './refusal.js';

/**
 * Refuses a request that a page of another origin has made. It reads only headers that a script cannot set, so it holds
 * even if the application's CORS settings allow every origin and header.
 *
 * @param forwardedHost The host that a trusted proxy has named. A script can set `X-Forwarded-Host`, so that header is not
 *   read here.
 */
export function refuseCrossSite({ headers }: IncomingMessage, forwardedHost: string | undefined): void {
  const { origin, host = headers[':authority'], 'sec-fetch-site': site } = headers;
  if (site !== undefined) {
    if (site === 'same-origin' || site === 'none') return;
    throw new Refused('cross-site', 'The request came from another site.');
  }
  // Browsers send `Sec-Fetch-Site` only over HTTPS and to localhost.
  if (origin === undefined || [host, forwardedHost].some((each) => isOriginOf(origin, each))) return;
  throw new Refused(
    'cross-site',
    "The request's Origin does not match its Host. Behind a proxy, use HTTPS, or pass the Host header on, or set " +
      'X-Forwarded-Host and make the application trust the proxy.',
  );
}

function isOriginOf(origin: string, host: unknown): boolean {
  if (typeof host !== 'string' || !URL.canParse(origin)) return false;
  const address = `${new URL(origin).protocol}//${host}`;
  return URL.canParse(address) && new URL(address).origin === origin;
}
