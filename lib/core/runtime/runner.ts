import type { HeldMessage } from '../delivery/held-message.js';
import type { Work } from './work.js';

/** A handler that has started. */
export interface Started {
  readonly runners: readonly Runner[];
  /** Returns the work that runs the handler's redriven dead letters, within the same concurrency limit. */
  readonly redriveWork?: () => Work;
}

/** This process's share of one handler's work, from its start to its shutdown. */
export interface Runner {
  readonly consumerName: string;
  /** The messages that the runner holds. */
  readonly unsettled: readonly HeldMessage[];
  /** The number of settlements that wait for the server's confirmation. */
  readonly unconfirmed: number;
  /**
   * Is called after a reconnect. Ack extensions were dropped during the outage, so the ack waits may be nearly over.
   */
  reconnected(): void;
  forgetFinished(): void;
  /** Starts no more messages, and resolves when all held messages are settled or handed back. */
  drain(): Promise<void>;
  close(): void;
}
