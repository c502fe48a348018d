import type { HeldMessage } from '../delivery/held-message.js';
import type { Work } from './work.js';

/** A handler at work. */
export interface Started {
  readonly runners: readonly Runner[];
  /** How its redriven letters are run, within the same concurrency. */
  readonly redriveWork?: () => Work;
}

/** This process's share of one handler's work, from its start to its shutdown. */
export interface Runner {
  readonly consumerName: string;
  /** The messages that it has in hand. */
  readonly unsettled: readonly HeldMessage[];
  /** How many of its settlements wait for the server's confirmation. */
  readonly unconfirmed: number;
  /** Extensions sent during an outage were dropped, so the ack waits may be nearly over. */
  reconnected(): void;
  forgetFinished(): void;
  /** Starts nothing more, and resolves when all that it had is settled or handed back. */
  drain(): Promise<void>;
  close(): void;
}
