import type { BrokerError } from './broker-error.js';
import type { MessageHeaders } from './headers.js';

/** A core NATS message, which no stream stores. */
export interface CoreMessage {
  readonly subject: string;
  /** The subject on which the sender waits for a reply. Empty if it does not wait. */
  readonly reply: string;
  readonly data: Uint8Array;
  readonly headers: MessageHeaders | undefined;
}

/** A subject, and the queue group whose subscribers share its messages. */
export interface Address {
  readonly subject: string;
  readonly queue: string;
}

/** Receives a subscription's messages. */
export interface CoreListener {
  receive(message: CoreMessage): void;
  failed(error: BrokerError): void;
}

/** An outgoing request. Its `id` must be unique, and valid as a subject token. */
export interface CoreRequest extends Omit<CoreMessage, 'reply'> {
  readonly id: string;
}

/** Core NATS: at most once, and only while connected. Failures are `BrokerError`s. */
export interface CoreMessaging {
  /**
   * Subscribes on this and every later connection. The returned function unsubscribes, and resolves once no more
   * messages will arrive.
   */
  serve(address: Address, listener: CoreListener): () => Promise<void>;
  /** Resolves once the server has accepted or refused all subscriptions so far, or cannot be reached. */
  flush(): Promise<void>;
  /**
   * Returns how many more subscriptions, up to `wanted`, this connection may open under the `max_subscriptions` of its
   * server, account or user.
   */
  spareSubscriptions(wanted: number): Promise<number>;
  reply(subject: string, data: Uint8Array, headers?: MessageHeaders): void;
  /** Returns `undefined` while connected. Otherwise returns a promise of the connection, which rejects on timeout. */
  whenConnected(timeout: number): Promise<unknown> | undefined;
  /** Sends a request, and passes on its replies until it fails or the returned function is called. */
  ask(request: CoreRequest, listener: CoreListener): () => void;
}
