import type { Delivery } from './delivery.js';

type Printable = Omit<Delivery, 'headers' | 'data' | 'payload' | 'signal' | 'abort' | 'extend'>;

/**
 * Returns the fields that a logged delivery or context shows. Headers and payload are left out, as they can hold
 * credentials.
 */
export function printedFields(delivery: Printable): Record<string, unknown> {
  const { subject, params, id, stream, consumer, sequence, attempt, deliveryCount, storedAt, ordering } = delivery;
  const timestamp = new Date(Number(storedAt.slice(0, -6)));
  const place = Object.entries(ordering ?? {}).filter(([, value]) => value !== undefined);
  const fields = { subject, params: { ...params }, id, stream, consumer, sequence, attempt, deliveryCount, timestamp };
  return { ...fields, ...Object.fromEntries(place) };
}
