import type { NodeConnectionOptions } from '@nats-io/transport-node';
import { serverList } from '../broker/nats/client-options.js';

const DEFAULT_PORT = 4222;

/**
 * Captures an address's host and port. An `@` after `/`, `?` or `#` does not match, because either side of it could be
 * the secret.
 */
const ADDRESS = /^(?:\w+:\/\/)?(?:[^/?#]*@)?([\w.-]+|\[[\da-f:.]+\])(?::(\d+))?(?:[/?#][^@]*)?$/i;

/** Returns the document's servers. Only hosts and ports are copied from the options, so no credential is. */
export function toServers(
  { servers, port = DEFAULT_PORT }: NodeConnectionOptions,
  warn: (message: string) => void,
): Record<string, Record<string, unknown>> {
  const hosts = serverList({ servers: servers ?? `127.0.0.1:${port}` }).flatMap((address, index) => {
    const [, host, ownPort = DEFAULT_PORT] = ADDRESS.exec(address) ?? [];
    if (host) return [`${host}:${ownPort}`];
    warn(`Address ${index + 1} of \`connection.servers\` is left out. Write it as nats://host:port.`);
    return [];
  });
  return Object.fromEntries(
    hosts.map((host, index) => [index === 0 ? 'nats' : `nats-${index + 1}`, { host, protocol: 'nats' }]),
  );
}
