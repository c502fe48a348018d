import { randomUUID } from 'node:crypto';
import type { JetStreamManager } from '@nats-io/jetstream';
import { toNanos } from '../../util/duration.js';
import { BrokerError, type SequenceRange } from '../broker.js';

/** The batch is small because each message can have 64 KB of headers, and the server drops a connection at 64 MB. */
const BATCH = 500;
/** The shortest expiry that the client allows. */
const PULL_EXPIRY = 1000;
/** The server deletes the consumer after this long without use, because a worker may lack the permission to. */
const CONSUMER_LIFETIME = 3000;

/**
 * Lists sequences through a temporary consumer that delivers no payloads. A read for each message would be too slow.
 */
export async function listSequences(
  api: JetStreamManager,
  stream: string,
  { filter, after, upTo }: SequenceRange,
): Promise<number[]> {
  const info = await api.consumers.add(stream, {
    name: `njs1-check-${randomUUID()}`,
    filter_subject: filter,
    deliver_policy: 'by_start_sequence',
    opt_start_seq: after + 1,
    ack_policy: 'none',
    headers_only: true,
    mem_storage: true,
    num_replicas: 1,
    inactive_threshold: toNanos(CONSUMER_LIFETIME),
  });
  const consumer = api.jetstream().consumers.getConsumerFromInfo(info);
  const sequences: number[] = [];
  for (let pending = info.num_pending; pending > 0;) {
    const before = sequences.length;
    const batch = Math.min(BATCH, info.config.max_batch || BATCH, pending, upTo - (sequences.at(-1) ?? after));
    for await (const { info: delivery } of await consumer.fetch({ max_messages: batch, expires: PULL_EXPIRY })) {
      if (delivery.deliverySequence !== sequences.length + 1) throw interrupted(stream);
      if (delivery.streamSequence <= upTo) sequences.push(delivery.streamSequence);
      if (delivery.streamSequence >= upTo) return sequences;
      pending = delivery.pending;
    }
    if (sequences.length === before) throw interrupted(stream);
  }
  return sequences;
}

function interrupted(stream: string): BrokerError {
  return new BrokerError('unavailable', `the listing of the messages of ${stream} was interrupted`);
}
