import type { Broker } from '../../broker/broker.js';

/** Returns true if the NATS user may ask for these streams' states. A refused request would be reported to `onError`. */
export async function mayInspect(broker: Broker, ...streams: string[]): Promise<boolean> {
  const allowed = await Promise.all(streams.map((stream) => broker.mayPublish(`$JS.API.STREAM.INFO.${stream}`)));
  return allowed.every(Boolean);
}
