import { headersFrom, markReceived } from '../broker/headers.js';
import { TIMER } from '../broker/timing-headers.js';
import { messageId } from '../core/delivery/held-message.js';
import type { Contract, ContextOf, MessageContract, ParamsOf, PayloadOf } from '../features/contracts/contract.js';
import { type ContextSource, JetStreamContext } from '../nest/context.js';
import { ContractContext } from '../nest/contract-context.js';

/** The fields of a context from `createJetStreamContext`. Each has a plausible default. */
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
    | 'timer'
    | 'key'
    | 'version'
    | 'fencingToken'
  > & {
    headers: Readonly<Record<string, string | readonly string[]>>;
  }
>;

/**
 * Creates the context of a handler with a contract. `payload` is the schema's output, and is not checked.
 *
 * @example
 * await controller.charge(order, createJetStreamContext({ contract: OrderPlaced, params: { orderId: '42' }, payload: order }));
 */
export function createJetStreamContext<Message extends MessageContract>(
  fields: Omit<JetStreamContextFields, 'subject' | 'params'> & {
    contract: Message;
    params: ParamsOf<Message['template']>;
    payload: PayloadOf<Message>;
  },
): ContextOf<Message>;
/**
 * Creates a context for a unit test that calls a handler's method directly.
 *
 * @example
 * await controller.charge(order, createJetStreamContext({ params: { orderId: '42' }, attempt: 3 }));
 */
export function createJetStreamContext(fields?: JetStreamContextFields): JetStreamContext;
export function createJetStreamContext(
  fields: JetStreamContextFields & { contract?: MessageContract; payload?: unknown } = {},
): JetStreamContext {
  const contract = fields.contract as Contract | undefined;
  if (!contract) return new JetStreamContext(sourceOf(fields));
  const subject = contract.subject(fields.params).toString();
  return new ContractContext(sourceOf({ ...fields, subject }), { contract, payload: fields.payload });
}

function sourceOf(fields: JetStreamContextFields): ContextSource {
  const { subject = 'test', params = {}, stream = 'TEST', consumer = 'test', sequence = 1, attempt = 1 } = fields;
  const headers = headersFrom(Object.entries(fields.headers ?? {}).map(([name, value]) => [name, [value].flat()]));
  if (fields.timer !== undefined) headers.set(TIMER, encodeURIComponent(fields.timer));
  const storedAt = `${(fields.timestamp ?? new Date()).getTime()}000000`;
  return {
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
  };
}
