import { type Broker, failedWith } from '../broker/broker.js';
import type { ConsumerRecord } from '../core/storage/control-store.js';
import { controlBucket } from '../core/topology/names.js';
import type { Assembly } from '../create-engine.js';
import { mapBounded } from '../util/map-bounded.js';
import type { Peers } from './peers.js';
import { requirePermission } from './require-permission.js';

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

/** @internal Returns the latest record of each of the service's handlers, by name. */
export async function consumerRecords({ context, control }: Assembly): Promise<ConsumerRecord[]> {
  await requirePermission(context.broker, 'MSG.GET', control.stream.name);
  const latest = new Map((await control.allConsumers()).map((record) => [record.consumer, record]));
  return [...latest.keys()].sort().map((consumer) => latest.get(consumer)!);
}

/** @internal */
export async function listServices(broker: Broker, peers: Peers): Promise<ServiceSummary[]> {
  const summarize = async (service: string): Promise<ServiceSummary> => {
    try {
      const records = await consumerRecords(await peers.of(service));
      return { service, consumers: records.map(({ consumer }) => consumer) };
    } catch (error) {
      if (failedWith(error, 'denied')) return { service, consumers: null };
      throw error;
    }
  };
  return mapBounded(await serviceNames(broker), summarize, SERVICES_AT_ONCE);
}
