import { inspect } from 'node:util';
import { BaseRpcContext } from '@nestjs/microservices';
import { markReceived, type MessageHeaders } from '../broker/headers.js';
import type { Delivery } from '../core/delivery/delivery.js';
import { printedFields } from '../core/delivery/printed-fields.js';
import { OPEN_TRANSACTION } from '../features/sql/open-transaction.js';

type ContextSource = Omit<Delivery, 'data' | 'payload' | 'abort' | 'extend'>;

/**
 * What a handler knows of its message besides the payload. Get it with `@Ctx()`.
 *
 * @example
 * @JetStreamHandler('orders.{orderId}.placed')
 * async charge(@Payload() order: Order, @Ctx() ctx: JetStreamContext) {
 *   await this.gateway.charge(ctx.params.orderId, order.total, { signal: ctx.signal });
 * }
 */
export class JetStreamContext extends BaseRpcContext<[subject: string]> {
  // These are properties and not getters, as a logger such as pino copies an object's own properties.
  /** The subject that the message was published on. */
  readonly subject: string;
  /** The stream that holds the message. */
  readonly stream: string;
  /** The name of the handler's consumer. */
  readonly consumer: string;
  /** The message's sequence in its stream. */
  readonly sequence: number;
  /** How often the handler has failed on this message, plus one. */
  readonly attempt: number;
  // Private to the language, so that logging a context does not print the connection and its credentials.
  readonly #delivery: ContextSource;

  /** @internal */
  constructor(delivery: ContextSource) {
    const { subject } = delivery;
    super([subject]);
    this.subject = subject;
    this.stream = delivery.stream;
    this.consumer = delivery.consumer;
    this.sequence = delivery.sequence;
    this.attempt = delivery.attempt;
    this.#delivery = delivery;
  }

  /** The tokens of the subject that the handler named with `{name}`. */
  get params(): Readonly<Record<string, string>> {
    return this.#delivery.params;
  }

  /** The message's headers; empty when it has none. */
  get headers(): MessageHeaders {
    return markReceived(this.#delivery.headers);
  }

  /** `Nats-Msg-Id`, or else the message's stream, sequence and stored time. The same on every delivery. */
  get id(): string {
    return this.#delivery.id;
  }

  /** The server's count, which hand-backs and crashes raise too. */
  get deliveryCount(): number {
    return this.#delivery.deliveryCount;
  }

  /** When the stream stored the message. */
  get timestamp(): Date {
    return new Date(Number(this.#delivery.storedAt.slice(0, -6)));
  }

  /** In an `ordered` handler, the message's key. Several subject parameters are joined with `.`. */
  get key(): string | undefined {
    return this.#delivery.ordering?.key;
  }

  /** In a handler with `ordered.versioned`, the message's version. */
  get version(): number | undefined {
    return this.#delivery.ordering?.version;
  }

  /** In an `ordered` handler, a number that is higher with each new owner of the key, and never goes down. */
  get fencingToken(): number | undefined {
    return this.#delivery.ordering?.fencingToken;
  }

  /** @internal What `@Tx()` gives. */
  get transaction(): unknown {
    return OPEN_TRANSACTION.get(this.#delivery);
  }

  /** Aborts at the handler's `timeout`, at `shutdownTimeout`, and when a lease is lost. */
  get signal(): AbortSignal {
    return this.#delivery.signal;
  }

  /** The same as `subject`, as on Nest's `NatsContext`. */
  getSubject(): string {
    return this.subject;
  }

  /** The same as `headers`, as on Nest's `NatsContext`. */
  getHeaders(): MessageHeaders {
    return this.headers;
  }

  /** Returns the message's fields for a log, without its headers, which can hold credentials. */
  toJSON(): Record<string, unknown> {
    return printedFields(this.#delivery);
  }

  /** @internal */
  [inspect.custom](): Record<string, unknown> {
    return this.toJSON();
  }
}
