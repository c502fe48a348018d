import { headersFrom, markReceived } from '../broker/headers.js';
import { messageId } from '../core/delivery/held-message.js';
import { JetStreamContext } from '../nest/context.js';

/** The fields of a context from {@link createJetStreamContext}. Each has a plausible default. */
export type JetStreamContextFields = Partial<
  Pick<
    JetStreamContext,
    | 'subject'
    | 'params'
    | 'id'
    | 'stream'
    | 'consumer'
    | 'sequence'
    | 'attempt'
    | 'deliveryCount'
    | 'timestamp'
    | 'signal'
    | 'key'
    | 'version'
    | 'fencingToken'
  > & {
    headers: Readonly<Record<string, string | readonly string[]>>;
  }
>;

/**
 * Creates a context for a unit test that calls a handler's method directly.
 *
 * @example
 * await controller.charge(order, createJetStreamContext({ params: { orderId: '42' }, attempt: 3 }));
 */
export function createJetStreamContext(fields: JetStreamContextFields = {}): JetStreamContext {
  const { subject = 'test', params = {}, stream = 'TEST', consumer = 'test', sequence = 1, attempt = 1 } = fields;
  const headers = headersFrom(Object.entries(fields.headers ?? {}).map(([name, value]) => [name, [value].flat()]));
  const storedAt = `${(fields.timestamp ?? new Date()).getTime()}000000`;
  return new JetStreamContext({
    subject,
    params,
    stream,
    consumer,
    sequence,
    attempt,
    headers: markReceived(headers),
    storedAt,
    id: fields.id ?? messageId({ headers, stream, sequence, storedAt }),
    deliveryCount: fields.deliveryCount ?? attempt,
    ordering: { key: fields.key!, partition: 0, fencingToken: fields.fencingToken!, version: fields.version },
    signal: fields.signal ?? new AbortController().signal,
  });
}
