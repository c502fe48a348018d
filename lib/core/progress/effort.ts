import type { Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';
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

/** A time in which work came to nothing. */
export interface Trouble {
  readonly since: number;
  readonly until: number;
  readonly error?: string | undefined;
  /** Acks or naks failed, so only the server knows whether anything was settled. */
  readonly isOfAcks?: boolean;
}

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
  private setbacks: { since: number; until: number } | undefined;
  private lastError: { message: string; at: number } | undefined;
  private failedAcks: (Trouble & { expiresAt: number }) | undefined;

  constructor(
    /** As in `ProgressNote`. */
    readonly source: string,
    private readonly ackWait: number,
    private readonly clock: Clock,
    private readonly onActive: () => void,
  ) {}

  get held(): Holdings {
    return this.holdings?.() ?? NOTHING;
  }

  /** The present runs of setbacks and of failed acks. */
  get troubles(): Trouble[] {
    this.expire();
    const { setbacks, lastError, failedAcks } = this;
    return [setbacks && { ...setbacks, error: lastError?.message }, failedAcks].filter((run) => run !== undefined);
  }

  received(): void {
    this.hasReceived = true;
    this.onActive();
  }

  ended(outcome: Outcome): void {
    const { failedAcks } = this;
    // Another word goes to the server, and if no failure follows, they arrive again.
    if (failedAcks) failedAcks.expiresAt = Math.min(failedAcks.expiresAt, this.clock.now() + SETBACK_LIFETIME);
    if (outcome.kind !== 'retry') {
      this.setbacks = this.lastError = undefined;
      this.hasSettled = true;
    } else if (!outcome.error && outcome.delay <= LONGEST_HAND_BACK) this.setBack();
    // One message that spends attempts must not hide an error that holds up the others.
    else if (!this.lastError) this.setbacks = undefined;
  }

  failed(error: string): void {
    this.setBack();
    this.lastError = { message: error, at: this.clock.now() };
  }

  /** The message comes back only after the ack wait, so the next failure of the same run can be that far off. */
  ackFailed(error: string): void {
    const now = this.expire();
    const expiresAt = now + this.ackWait + SETBACK_LIFETIME;
    this.failedAcks = { since: this.failedAcks?.since ?? now, until: now, error, isOfAcks: true, expiresAt };
    this.onActive();
  }

  setBack(): void {
    const now = this.expire();
    this.setbacks = { since: this.setbacks?.since ?? now, until: now };
    this.onActive();
  }

  /** Returns the time. */
  private expire(): number {
    const now = this.clock.now();
    if (this.setbacks && now - this.setbacks.until > SETBACK_LIFETIME) this.setbacks = undefined;
    if (this.lastError && now - this.lastError.at > SETBACK_LIFETIME) this.lastError = undefined;
    if (this.failedAcks && now > this.failedAcks.expiresAt) this.failedAcks = undefined;
    return now;
  }
}
