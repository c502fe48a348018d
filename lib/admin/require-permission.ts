import { grantsFor } from '../broker/address.js';
import { type Broker, BrokerError } from '../broker/broker.js';

/**
 * Fails as denied unless the NATS user may make that request of a stream. A search of all services expects refusals, and
 * the connection would report each refused request to `onError`.
 */
export async function requirePermission(broker: Broker, request: 'INFO' | 'MSG.GET', stream: string): Promise<void> {
  const subject = `$JS.API.STREAM.${request}.${stream}`;
  if (await broker.mayPublish(subject)) return;
  const [grant] = grantsFor(subject, broker.address);
  throw new BrokerError('denied', `the NATS user lacks the permission to publish to ${grant}`);
}
