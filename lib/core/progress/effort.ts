import type { Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';
import type { Clock } from '../../util/clock.js';

/** The longest delay of the transport's own hand-backs. A longer one is the application's choice, like a backoff. */
const LONGEST_HAND_BACK = 10_000;
/** Setbacks further apart than this are separate incidents. */
export const SETBACK_LIFETIME = LONGEST_HAND_BACK + 5000;

/** The `source` of the worker that reads a staged handler's table. */
export const TABLE = 'table';

/** The work that a worker or a partition holds at one moment. */
export interface Holdings {
  /** The messages that are in a concurrency slot or wait for one. */
  readonly messages: readonly HeldMessage[];
  /**
   * True if it has work that should progress without a new delivery: a held message, an unconfirmed ack or a raised
   * barrier.
   */
  readonly hasWork: boolean;
  /** True if it has stopped pulling on purpose. */
  readonly isResting?: boolean | undefined;
}

const NOTHING: Holdings = { messages: [], hasWork: false };

/** A period in which work made no progress. */
export interface Trouble {
  readonly since: number;
  readonly until: number;
  readonly error?: string | undefined;
  /** True if acks or naks failed. Only the server then knows whether anything was settled. */
  readonly isOfAcks?: boolean;
}

/**
 * Tracks whether this process makes progress on one consumer. Progress is a settled message or a used attempt. A
 * setback is a hand-back, an error while work waits, or work that waits while no handler runs.
 */
export class Effort {
  /** Set by the worker or partition that currently reads the consumer. */
  holdings: (() => Holdings) | undefined;
  /** Whether a message arrived, and whether one was settled, since the tracker last cleared these flags. */
  hasReceived = false;
  hasSettled = false;
  private setbacks: { since: number; until: number } | undefined;
  private lastError: { message: string; at: number } | undefined;
  private failedAcks: (Trouble & { expiresAt: number }) | undefined;

  constructor(
    /** The same as `ProgressNote.source`. */
    readonly source: string,
    private readonly ackWait: number,
    private readonly clock: Clock,
    private readonly onActive: () => void,
    private readonly isSuspended: () => boolean = () => false,
  ) {}

  get held(): Holdings {
    return this.holdings?.() ?? NOTHING;
  }

  /** The current series of setbacks and of failed acks. */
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
    // Another ack or nak is being sent. If no failure follows soon, they are reaching the server again.
    if (failedAcks) failedAcks.expiresAt = Math.min(failedAcks.expiresAt, this.clock.now() + SETBACK_LIFETIME);
    if (outcome.kind !== 'retry') {
      this.setbacks = undefined;
      this.lastError = undefined;
      this.hasSettled = true;
    } else if (!outcome.error && outcome.delay <= LONGEST_HAND_BACK) this.setBack();
    // One message that uses attempts must not hide an error that blocks the other messages.
    else if (!this.lastError) this.setbacks = undefined;
  }

  failed(error: string): void {
    this.extendSetbacks();
    this.lastError = { message: error, at: this.clock.now() };
  }

  /**
   * Records a failed ack. The message is redelivered only after the ack wait, so the next failure can be that much
   * later.
   */
  ackFailed(error: string): void {
    const now = this.expire();
    const expiresAt = now + this.ackWait + SETBACK_LIFETIME;
    this.failedAcks = { since: this.failedAcks?.since ?? now, until: now, error, isOfAcks: true, expiresAt };
    this.onActive();
  }

  /** A suspended handler hands messages back and lets them wait on purpose, so only its errors are setbacks. */
  setBack(): void {
    if (!this.isSuspended()) this.extendSetbacks();
  }

  private extendSetbacks(): void {
    const now = this.expire();
    this.setbacks = { since: this.setbacks?.since ?? now, until: now };
    this.onActive();
  }

  /** Drops the setbacks and errors that have expired, and returns the current time. */
  private expire(): number {
    const now = this.clock.now();
    if (this.setbacks && now - this.setbacks.until > SETBACK_LIFETIME) this.setbacks = undefined;
    if (this.lastError && now - this.lastError.at > SETBACK_LIFETIME) this.lastError = undefined;
    if (this.failedAcks && now > this.failedAcks.expiresAt) this.failedAcks = undefined;
    return now;
  }
}
