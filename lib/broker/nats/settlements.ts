import { pauseAfter, systemClock } from '../../util/clock.js';
import { IdleWaiters } from '../../util/idle-waiters.js';
import { AckBatch, type QueuedAck } from './ack-batch.js';
import type { AckRoute } from './ack-route.js';
import type { Connection } from './connection.js';
import { toBrokerError } from './failures.js';
import type { Delivered } from './message.js';

const text = new TextDecoder();
/** One turn can finish thousands of messages, which must not all stay in memory until it ends. */
const MAX_BATCH = 256;
const MAX_TRIES = 12;
const MAX_CONFIRM_WAIT = 5000;

interface Batch {
  readonly acks: AckBatch;
  tries: number;
  /** Counts the sends, so that the failure of an earlier send is ignored after a newer one has started. */
  sends: number;
  cancelResend?: () => void;
}

/**
 * Sends one consumer's settlements, and makes sure that they arrive.
 *
 * The acks of one turn of the event loop go out in batches, of which only the first and the last ask for confirmation.
 * The server processes a connection's messages in order, so those two confirm the rest, unless the consumer is
 * replicated.
 */
export class Settlements {
  /**
   * True for a replicated consumer, where two leaders may confirm the first and the last ack while the rest are lost.
   */
  confirmsEach = false;
  private queued: QueuedAck[] = [];
  private readonly batches = new Set<Batch>();
  private naksInFlight = 0;
  private readonly idle = new IdleWaiters(() => this.unconfirmed === 0);

  constructor(
    private readonly connection: Connection,
    private readonly route: AckRoute,
    /** The first timeout for a confirmation. It is short enough for a second try to arrive within the ack wait. */
    private readonly firstConfirmWait: number,
    private readonly failed: (error: Error) => void,
  ) {}

  get unconfirmed(): number {
    let count = this.queued.length + this.naksInFlight;
    for (const batch of this.batches) count += batch.acks.sequences.length;
    return count;
  }

  isUnconfirmed(sequence: number): boolean {
    if (this.queued.some(({ message }) => message.sequence === sequence)) return true;
    return [...this.batches].some(({ acks }) => acks.sequences.includes(sequence));
  }

  confirmed(): Promise<void> {
    return this.idle.wait();
  }

  extend(subject: Uint8Array): void {
    if (this.route.testing) return void this.route.testing.then(() => this.extend(subject));
    this.connection.live?.publish(text.decode(this.route.subjectFor(subject)), '+WPI');
  }

  /** Queues the ack or the terminate for the next `flush`. */
  finish(message: Delivered, how: QueuedAck['how'], done?: QueuedAck['done']): void {
    if (this.queued.push({ message, how, done }) >= MAX_BATCH) this.flush();
  }

  /** Sends a nak, only once. Later the message may be running elsewhere, and a stale nak would start it again. */
  retry(subject: Uint8Array, nak: string): void {
    const lost = (reason: string): void =>
      this.failed(
        new Error(`A nak was not confirmed (${reason}); the message returns after its ack wait at the latest.`),
      );
    if (!this.connection.live) return lost('not connected');
    this.naksInFlight++;
    void this.sendNak(subject, nak)
      .catch((error: unknown) => lost(toBrokerError(error).message))
      .finally(() => {
        this.naksInFlight--;
        this.idle.check();
      });
  }

  flush(): void {
    if (this.queued.length === 0) return;
    if (this.route.testing) return void this.route.testing.then(() => this.flush());
    // A replicated consumer's leader answers only the last of a message's acks that are in progress.
    const batch: Batch = { acks: new AckBatch(this.queued, this.confirmsEach, this.route), tries: 0, sends: 0 };
    this.queued = [];
    this.batches.add(batch);
    this.send(batch);
  }

  resend(): void {
    for (const batch of this.batches) this.send(batch);
  }

  /** Drops every unconfirmed ack. */
  discard(): void {
    for (const ack of this.queued.splice(0)) ack.done?.(false);
    for (const batch of this.batches) this.end(batch, false);
    this.idle.check();
  }

  private async sendNak(subject: Uint8Array, nak: string): Promise<void> {
    if (this.route.testing) await this.route.testing;
    if (!this.connection.live) throw this.connection.notConnectedError;
    await this.connection.request(text.decode(this.route.subjectFor(subject)), nak, MAX_CONFIRM_WAIT);
  }

  private send(batch: Batch): void {
    batch.cancelResend?.();
    if (!this.connection.live) return;
    const send = ++batch.sends;
    this.write(batch).then(
      () => {
        this.end(batch, true);
        this.idle.check();
      },
      (error: unknown) => {
        if (this.batches.has(batch) && send === batch.sends) this.sendFailed(batch, error);
      },
    );
  }

  private write({ acks, tries }: Batch): Promise<unknown> {
    const timeout = Math.min(this.firstConfirmWait * 2 ** tries, MAX_CONFIRM_WAIT);
    return this.connection.sendAcks(acks, this.confirmsEach ? 'each' : 'ends', timeout);
  }

  private sendFailed(batch: Batch, error: unknown): void {
    const givesUp = ++batch.tries >= MAX_TRIES;
    const next = givesUp ? 'giving up, so they may be delivered again' : 'sending them again';
    const count = batch.acks.sequences.length;
    this.failed(
      new Error(`${count} ack(s) not confirmed (${toBrokerError(error).message}); ${next}.${this.route.advice}`),
    );
    if (givesUp) this.end(batch, false);
    else batch.cancelResend = systemClock.after(pauseAfter(batch.tries), () => this.send(batch));
    this.idle.check();
  }

  private end(batch: Batch, confirmed: boolean): void {
    batch.cancelResend?.();
    if (this.batches.delete(batch)) batch.acks.end(confirmed);
  }
}
