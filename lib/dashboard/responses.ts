import type { ServerResponse } from 'node:http';
import { systemClock, Ticker } from '../util/clock.js';
import { page } from './built-page.js';
import type { Progress } from './protocol.js';

const PROGRESS_INTERVAL = 500;
const NOTHING_ALLOWED = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const PAGE_POLICY =
  `${NOTHING_ALLOWED}; script-src '${page.scriptHash}'; style-src '${page.styleHash}'; ` +
  "img-src data:; connect-src 'self'";

const HEADERS = {
  // `no-transform` stops a proxy from changing the hashed script, and a compressor from holding back progress.
  'Cache-Control': 'no-store, no-transform',
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Cross-Origin-Resource-Policy': 'same-origin',
  'Referrer-Policy': 'no-referrer',
  'X-Content-Type-Options': 'nosniff',
  'X-Frame-Options': 'DENY',
};

/** An application's middleware may have set these for all of its routes. */
const REMOVED_HEADERS = [
  'Access-Control-Allow-Origin',
  'Access-Control-Allow-Credentials',
  'Content-Security-Policy-Report-Only',
];

export function sendPage(response: ServerResponse): void {
  send(response, 200, 'text/html', page.html, PAGE_POLICY);
}

export function sendJson(response: ServerResponse, status: number, body: object): void {
  send(response, status, 'application/json', JSON.stringify(body));
}

export function sendText(response: ServerResponse, status: number, text: string): void {
  send(response, status, 'text/plain', `${text}\n`);
}

/** Sends the count as lines of JSON, and returns the function that sends the last line. */
export function sendProgress(response: ServerResponse, count: () => number): (last: Progress) => void {
  const line = (progress: Progress): string => `${JSON.stringify(progress)}\n`;
  const report = (): boolean => {
    if (!response.writableNeedDrain && !response.writableEnded) response.write(line({ count: count() }));
    return true;
  };
  response.setHeader('X-Accel-Buffering', 'no');
  writeHead(response, 200, 'application/x-ndjson', NOTHING_ALLOWED);
  report();
  const ticker = new Ticker(systemClock, () => PROGRESS_INTERVAL, report);
  ticker.start();
  response.once('close', () => ticker.stop());
  return (last) => {
    ticker.stop();
    if (!response.writableEnded) response.end(line(last));
  };
}

function send(response: ServerResponse, status: number, type: string, body: string, policy = NOTHING_ALLOWED): void {
  // An application's timeout middleware may have answered already.
  if (response.headersSent) return;
  response.setHeader('Content-Length', Buffer.byteLength(body));
  writeHead(response, status, type, policy);
  response.end(body);
}

function writeHead(response: ServerResponse, status: number, type: string, policy: string): void {
  for (const name of REMOVED_HEADERS) response.removeHeader(name);
  const headers = { ...HEADERS, 'Content-Type': `${type}; charset=utf-8`, 'Content-Security-Policy': policy };
  for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
  response.writeHead(status);
}
