import { inspect } from 'node:util';
import { BaseRpcContext } from '@nestjs/microservices';
import { markReceived, type MessageHeaders } from '../broker/headers.js';
import type { Delivery } from '../core/delivery/delivery.js';
import { printedFields } from '../core/delivery/printed-fields.js';
import { timerOf } from '../features/scheduling/timing.js';
import { OPEN_TRANSACTION } from '../features/sql/open-transaction.js';

/** @internal */
export type ContextSource = Omit<Delivery, 'data' | 'payload' | 'abort' | 'extend'>;

/**
 * The metadata of the message that a handler is processing, such as its subject, headers and attempt. Get it with
 * `@Ctx()`.
 *
 * @example
 * @JetStreamHandler('orders.{orderId}.placed')
 * async charge(@Payload() order: Order, @Ctx() ctx: JetStreamContext) {
 *   await this.gateway.charge(ctx.params.orderId, order.total, { signal: ctx.signal });
 * }
 */
export class JetStreamContext<Params = Readonly<Record<string, string>>> extends BaseRpcContext<[subject: string]> {
  // These fields are properties rather than getters, because a logger such as pino copies only an object's own
  // properties.
  /** The subject that the message was published on. */
  readonly subject: string;
  /** The stream that holds the message. */
  readonly stream: string;
  /** The name of the handler's consumer. */
  readonly consumer: string;
  /** The message's sequence in its stream. */
  readonly sequence: number;
  /** The number of this attempt: 1, plus the number of times that the handler has failed on this message. */
  readonly attempt: number;
  // This is a `#private` field, so that logging a context does not print the connection and its credentials.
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
  get params(): Params {
    return this.#delivery.params as Params;
  }

  /** The message's headers; empty when it has none. */
  get headers(): MessageHeaders {
    return markReceived(this.#delivery.headers);
  }

  /**
   * The `Nats-Msg-Id` header. Without that header, it is built from the message's stream, sequence and stored time. It
   * is the same on every delivery.
   */
  get id(): string {
    return this.#delivery.id;
  }

  /** How often the server has delivered the message. Unlike `attempt`, it also counts hand-backs and crashes. */
  get deliveryCount(): number {
    return this.#delivery.deliveryCount;
  }

  /** When the stream stored the message. */
  get timestamp(): Date {
    return new Date(Number(this.#delivery.storedAt.slice(0, -6)));
  }

  /** The name of the timer that fired, if the message was published with `timer`. */
  get timer(): string | undefined {
    return timerOf(this.#delivery.headers);
  }

  /** In an `ordered` handler, the message's key. Several subject parameters are joined with `.`. */
  get key(): string | undefined {
    return this.#delivery.ordering?.key;
  }

  /** In a handler with `ordered.versioned`, the message's version. */
  get version(): number | undefined {
    return this.#delivery.ordering?.version;
  }

  /** In an `ordered` handler, a number that grows with each new owner of the key, and never decreases. */
  get fencingToken(): number | undefined {
    return this.#delivery.ordering?.fencingToken;
  }

  /** @internal The transaction that `@Tx()` injects. */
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

  /** Returns the message's fields for logging. The headers are left out, because they can contain credentials. */
  toJSON(): Record<string, unknown> {
    return printedFields(this.#delivery);
  }

  /** @internal */
  [inspect.custom](): Record<string, unknown> {
    return this.toJSON();
  }
}
