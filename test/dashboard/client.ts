import { type IncomingHttpHeaders, request } from 'node:http';

export const FROM_PAGE = { 'x-jetstream-dashboard': '1' };

type Headers = Record<string, string>;
type Query = Record<string, string | number | boolean | undefined> | string;

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  text: string;
  /** The body, or its last line of progress. */
  json: any;
}

/** Unlike `fetch`, it sends `Host` and `Sec-Fetch-Site` as they are given. */
export function send(method: string, url: string, headers: Headers = {}, body?: string) {
  return new Promise<Answer>((resolve, reject) => {
    const outgoing = request(url, { method, headers, agent: false }, (response) => {
      let text = '';
      response.setEncoding('utf8').on('data', (chunk) => (text += chunk));
      response.on('error', reject).on('end', () => {
        const isJson = text !== '' && response.headers['content-type']?.includes('json');
        const json = isJson ? JSON.parse(text.trimEnd().split('\n').at(-1)!) : undefined;
        resolve({ status: response.statusCode!, headers: response.headers, text, json });
      });
    });
    outgoing.on('error', reject).end(body);
  });
}

/** Calls the routes of the dashboard at `base` as its page does. An object's `service` is `shop` by default. */
export function clientOf(base: string, defaults: Headers = {}) {
  const urlOf = (route: string, query: Query = {}) => {
    if (typeof query === 'string') return `${base}/api/${route}?${query}`;
    const all = { ...(!['session', 'trace'].includes(route) && { service: 'shop' }), ...query };
    const given = Object.entries(all).filter(([, value]) => value !== undefined);
    return `${base}/api/${route}?${new URLSearchParams(given.map(([name, value]): [string, string] => [name, `${value}`]))}`;
  };
  const call = (method: string) => (route: string, query?: Query, headers?: Headers) =>
    send(method, urlOf(route, query), { ...FROM_PAGE, ...defaults, ...headers });
  return { base, urlOf, get: call('GET'), post: call('POST') };
}

export const refusal = (status: number, code: string, message = /./) => ({
  status,
  json: { error: { code, message: expect.stringMatching(message) } },
});

export const READS = ['session', 'status', 'groups', 'letters', 'letter', 'retries', 'timers', 'trace'];
export const CHANGES = ['pause', 'resume', 'retry', 'reset', 'redrive', 'discard'];
