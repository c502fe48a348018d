import type { Broker, StreamState } from '../../../broker/broker.js';

/** A new leader looks stalled until it has reached the origin, and must not be deposed meanwhile. */
const NEW_LEADER_GRACE = 5000;

/**
 * Returns a function for a partition stream that has lost touch with its origin. Its leader takes up to 20 seconds to
 * notice that, and 40 more if it then asks during an election. A new leader asks at once.
 */
export function reviver(broker: Pick<Broker, 'signal'>): (copy: StreamState) => void {
  let lastStepDown = -Infinity;
  return ({ config, now }) => {
    if (config.num_replicas <= 1 || now - lastStepDown < NEW_LEADER_GRACE) return;
    lastStepDown = now;
    broker.signal(`$JS.API.STREAM.LEADER.STEPDOWN.${config.name}`);
  };
}
