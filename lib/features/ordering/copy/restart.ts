import type { Broker, StreamState } from '../../../broker/broker.js';

/** The time that a new leader gets to reach the origin. It looks stalled until then, and must not be replaced. */
const NEW_LEADER_GRACE = 5000;

/**
 * Returns a function that makes a partition stream's leader step down, for when it has lost contact with its origin.
 * The leader takes up to 20 seconds to notice that, and 40 more if it then asks the origin during an election. A new
 * leader asks at once.
 */
export function copyRestarter(broker: Pick<Broker, 'signal'>): (copy: StreamState) => void {
  let lastStepDown = -Infinity;
  return ({ config, now }) => {
    if (config.num_replicas <= 1 || now - lastStepDown < NEW_LEADER_GRACE) return;
    lastStepDown = now;
    broker.signal(`$JS.API.STREAM.LEADER.STEPDOWN.${config.name}`);
  };
}
