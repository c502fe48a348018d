import type { Outcome } from '../../delivery/delivery.js';
import type { HeldMessage } from '../../delivery/held-message.js';
import type { Clock } from '../../util/clock.js';

/** The longest delay of the transport's own hand-backs. A longer one is the application's choice, like a backoff. */
const LONGEST_HAND_BACK = 10_000;
/** Setbacks further apart than this are separate incidents. */
export const SETBACK_LIFETIME = LONGEST_HAND_BACK + 5000;

/** The source of a staged handler's second worker. */
export const TABLE = 'table';

/** What a worker or a partition has in hand at one moment. */
export interface Holdings {
  /** The messages that are in a concurrency slot or wait for one. */
  readonly messages: readonly HeldMessage[];
  /** It has work that should move without a new delivery: such a message, an unconfirmed ack, a raised barrier. */
  readonly hasWork: boolean;
  /** It asks for no messages on purpose. */
  readonly isResting?: boolean | undefined;
}

const NOTHING: Holdings = { messages: [], hasWork: false };

/**
 * Follows whether this process's work on one consumer comes to anything. A result is a settled message or a spent
 * attempt. A setback is a hand-back, an error while work waits, or work that waits while no handler runs.
 */
export class Effort {
  /** Set by whoever works on the consumer just now. */
  holdings: (() => Holdings) | undefined;
  /** Whether a message came, and whether one was settled, since the tracker last cleared these. */
  hasReceived = false;
  hasSettled = false;
  private setbacks: { since: number; until: number; error: string | undefined; areAcks: boolean } | undefined;

  constructor(
    /** As in `ProgressNote`. */
    readonly source: string,
    private readonly clock: Clock,
    private readonly onActive: () => void,
  ) {}

  get held(): Holdings {
    return this.holdings?.() ?? NOTHING;
  }

  /** The present run of setbacks, if there is one. */
  get stuck(): Readonly<{ since: number; until: number; error: string | undefined }> | undefined {
    if (this.setbacks && this.clock.now() - this.setbacks.until > SETBACK_LIFETIME) this.setbacks = undefined;
    return this.setbacks;
  }

  received(): void {
    this.hasReceived = true;
    this.onActive();
  }

  ended(outcome: Outcome): void {
    if (outcome.kind !== 'retry') {
      // While acks fail, only the server knows whether anything is settled.
      if (this.setbacks?.areAcks && this.stuck) return;
      this.setbacks = undefined;
      this.hasSettled = true;
    } else if (!outcome.error && outcome.delay <= LONGEST_HAND_BACK) this.setBack();
    // One message that spends attempts must not hide an error that holds up the others.
    else if (!this.setbacks?.error) this.setbacks = undefined;
  }

  /** Whether a table has rows is not known while it cannot be reached, so its errors always count. */
  failed(error: string, isOfAck: boolean): void {
    if (!isOfAck && this.source !== TABLE && !this.held.hasWork) return;
    this.setBack();
    this.setbacks!.error = error;
    this.setbacks!.areAcks ||= isOfAck;
  }

  setBack(): void {
    const now = this.clock.now();
    if (this.stuck) this.setbacks!.until = now;
    else this.setbacks = { since: now, until: now, error: undefined, areAcks: false };
    this.onActive();
  }
}
