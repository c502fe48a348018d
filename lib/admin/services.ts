import type { Peers } from './peers.js';
import type { Broker } from '../broker/broker.js';

/** A service that has started with a handler or a source. */
export interface ServiceSummary {
  /** The module's `service` option. */
  service: string;
  /** The consumers of its handlers, by name. It is `null` if this NATS user may not read them. */
  consumers: string[] | null;
}

/** @internal Returns the names of the account's services, in order. */
export function serviceNames(_broker: Broker): Promise<string[]> {
  throw new Error('TODO');
}

/** @internal */
export function listServices(_broker: Broker, _peers: Peers): Promise<ServiceSummary[]> {
  throw new Error('TODO');
}
