import type { BrokerError } from './broker-error.js';
import type { MessageHeaders } from './headers.js';

/** A message that no stream is involved in. */
export interface CoreMessage {
  readonly subject: string;
  /** Where its sender waits for an answer. Empty if it does not. */
  readonly reply: string;
  readonly data: Uint8Array;
  readonly headers: MessageHeaders | undefined;
}

/** A subject and the group of subscribers that share its messages. */
export interface Address {
  readonly subject: string;
  readonly queue: string;
}

/** The side of a subscription that takes its messages. */
export interface CoreListener {
  receive(message: CoreMessage): void;
  failed(error: BrokerError): void;
}

/** A request on its way out. Its `id` must be unique, and fit for a subject's token. */
export interface Question extends Omit<CoreMessage, 'reply'> {
  readonly id: string;
}

/** Core NATS: at most once, and only while connected. Failures are `BrokerError`s. */
export interface CoreMessaging {
  /** Subscribes, on this connection and any later one. The returned function resolves once no more will arrive. */
  serve(address: Address, listener: CoreListener): () => Promise<void>;
  /** Resolves once the server has taken or refused all subscriptions so far, or cannot be reached. */
  flush(): Promise<void>;
  reply(subject: string, data: Uint8Array, headers?: MessageHeaders): void;
  /** Gives something to await while there is no connection, which fails after that long. */
  whenConnected(patience: number): Promise<unknown> | undefined;
  /** Sends a request, and passes on its replies until it fails or the returned function is called. */
  ask(question: Question, listener: CoreListener): () => void;
}
