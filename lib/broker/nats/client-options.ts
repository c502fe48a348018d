import type { NodeConnectionOptions } from '@nats-io/transport-node';
import { unescape } from 'node:querystring';

/** Returns the user's options, with defaults that suit a long-lived worker. */
export function clientOptions(options: NodeConnectionOptions): NodeConnectionOptions {
  const servers = serverList(options);
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  const hasCredentials = options.user ?? options.token ?? options.authenticator;
  return {
    maxReconnectAttempts: -1,
    reconnectTimeWait: 500,
    pingInterval: 10_000,
    timeout: 5000,
    noAsyncTraces: true,
    // The client ignores the URL's scheme, and would send credentials unencrypted to a server that offers no TLS.
    ...(servers.some((server) => /^tls:/i.test(server)) && { tls: {} }),
    ...(hasCredentials ? {} : credentialsInUrl(servers[0] ?? '')),
    ...Object.fromEntries(given),
    ...(servers.length > 0 && { servers: servers.map(withoutCredentials) }),
    // The transport does this waiting itself, so that closing the application can interrupt it.
    waitOnFirstConnect: false,
  };
}

/** Returns the servers' addresses without credentials, so that they are safe to log. */
export function describeServers(options: NodeConnectionOptions): string {
  return serverList(options).map(withoutCredentials).join(', ') || `127.0.0.1:${options.port ?? 4222}`;
}

// `NATS_URL` often contains a comma-separated list and credentials, and the client understands neither.
export function serverList({ servers = [] }: NodeConnectionOptions): string[] {
  const split = (list: string): string[] => list.split(list.includes('@') ? /,\s*(?=\w+:\/\/)/ : ',');
  return [servers]
    .flat()
    .flatMap(split)
    .map((server) => server.trim());
}

function withoutCredentials(server: string): string {
  return server.replace(/^(\w+:\/\/)?.*@/, '$1');
}

function credentialsInUrl(server: string): NodeConnectionOptions {
  const [, user, pass] = /^(?:\w+:\/\/)?([^:]*)(?::(.*))?@/.exec(server) ?? [];
  if (user === undefined) return {};
  return pass === undefined ? { token: unescape(user) } : { user: unescape(user), pass: unescape(pass) };
}
