import type { Message } from './messages.js';
import type { ConsumerState } from './states.js';

/** One consumer's part of the connection's byte budget. */
export interface PullBytes {
  /** The bytes that the consumer may always hold or request. Only these may stay requested for a long time. */
  readonly own: number;
  /** The bytes that were requested and have not arrived. The feed keeps this up to date. */
  requested: number;
  /**
   * Calls back, at once or later, with between `least` and `most` bytes. The callback must add what it uses to
   * `requested`. The returned function withdraws the request.
   */
  borrow(least: number, most: number, granted: (bytes: number) => void): () => void;
  /** Tells the budget that fewer bytes are in use. */
  freed(): void;
}

/** Receives a feed's messages, and tells the feed how many to pull. */
export interface FeedListener {
  readonly bytes: PullBytes;
  /** Returns the messages that were received and are not settled. */
  unsettled(): Message[];
  /** Returns how many more messages to pull, given how many were requested and have not arrived. */
  demand(requested: number): number;
  receive(message: Message): void;
  /** Called when messages stop because of a fault, rather than because there are none. The feed keeps trying. */
  interrupted(error: Error): void;
  resumed(): void;
  /** Makes sure that the consumer exists, as it may have been deleted. Never rejects. */
  repair(): Promise<void>;
  settlementFailed(error: Error): void;
}

/** Pulls one consumer's messages, and sends their settlements. */
export interface Feed {
  /** Tells the feed that `demand` may have risen. */
  wake(): void;
  /** Cancels the open pulls, so that `demand` is called again. */
  cancelPulls(): void;
  /** Applies the consumer's current limits and replicas. */
  reconfigure(consumer: ConsumerState): void;
  /** Restarts the message's ack wait. */
  extend(message: Message): void;
  /** Sends the ack or the terminate, and resends it until the server confirms it. `done` is told whether it did. */
  finish(message: Message, how: 'ack' | 'terminate', done?: (confirmed: boolean) => void): void;
  /** Asks for a redelivery after a delay. The nak is sent once: if it is lost, the ack wait causes the redelivery. */
  retry(message: Message, delay: number): void;
  /**
   * Stops settling and extending the messages that were delivered so far and stored before that time, in nanoseconds.
   * They may come from a deleted stream, so settling one could settle a new message with the same sequence.
   */
  disown(storedBefore: number): void;
  /** Resolves once no more messages will arrive. */
  stopPulling(): Promise<void>;
  /** How many settlements wait for the server's confirmation. */
  readonly unconfirmed: number;
  /** Returns true if the message's ack or terminate is waiting for confirmation. */
  isUnconfirmed(message: Message): boolean;
  /** Resolves once no settlement is waiting for confirmation. */
  confirmed(): Promise<void>;
  close(): void;
}
