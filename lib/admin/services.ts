import { type Broker, failedWith } from '../broker/broker.js';
import { controlBucket } from '../core/topology/names.js';
import { mapBounded } from '../util/map-bounded.js';
import type { Peers } from './peers.js';

const SERVICES_AT_ONCE = 8;

/** A service that has started with a handler or a source. */
export interface ServiceSummary {
  /** The module's `service` option. */
  service: string;
  /** The consumers of its handlers, by name. It is `null` if this NATS user may not read them. */
  consumers: string[] | null;
}

/** @internal Returns the names of the account's services, in order. */
export async function serviceNames(broker: Broker): Promise<string[]> {
  const prefix = `KV_${controlBucket('')}`;
  const buckets = (await broker.streamsFor('$KV.>')).filter((name) => name.startsWith(prefix));
  return buckets.map((name) => name.slice(prefix.length)).sort();
}

/** @internal */
export async function listServices(broker: Broker, peers: Peers): Promise<ServiceSummary[]> {
  const summarize = async (service: string): Promise<ServiceSummary> => {
    try {
      const records = await (await peers.of(service)).control.allConsumers();
      return { service, consumers: [...new Set(records.map(({ consumer }) => consumer))].sort() };
    } catch (error) {
      if (failedWith(error, 'denied')) return { service, consumers: null };
      throw error;
    }
  };
  return mapBounded(await serviceNames(broker), summarize, SERVICES_AT_ONCE);
}
