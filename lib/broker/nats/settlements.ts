import type { NatsConnection } from '@nats-io/transport-node';
import { pauseAfter, systemClock } from '../../util/clock.js';
import { IdleWaiters } from '../../util/idle-waiters.js';
import type { Connection } from './connection.js';
import { toBrokerError } from './failures.js';
import type { NatsMessage } from './message.js';
import { publishAll } from './publish-all.js';

const ACK = Buffer.from('+ACK');
const TERMINATE = Buffer.from('+TERM');
const text = new TextDecoder();
const MAX_TRIES = 12;
const MAX_CONFIRM_WAIT = 5000;

interface PendingAck {
  readonly sequence: number;
  readonly subject: Uint8Array;
  readonly body: Uint8Array;
  readonly done: ((confirmed: boolean) => void) | undefined;
}

interface Batch {
  readonly words: readonly PendingAck[];
  tries: number;
  /** Rises with each send, so that the failure of an overtaken send is ignored. */
  sends: number;
  cancelResend?: () => void;
}

/**
 * Sends one consumer's settlements and sees that they arrive.
 *
 * The acks of one turn of the event loop go out in one write, and only the first and the last ask for confirmation.
 * The server takes a connection's messages in order, so those two vouch for the rest, unless the consumer is replicated.
 */
export class Settlements {
  /** For a replicated consumer. One leader may confirm the first ack and the next the last, with the rest lost. */
  confirmsEach = false;
  private queued: PendingAck[] = [];
  private readonly batches = new Set<Batch>();
  private naksInFlight = 0;
  private readonly idle = new IdleWaiters(() => this.unconfirmed === 0);

  constructor(
    private readonly connection: Connection,
    /** Short enough for a second try to land within the ack wait. */
    private readonly firstConfirmWait: number,
    private readonly failed: (error: Error) => void,
  ) {}

  get unconfirmed(): number {
    let count = this.queued.length + this.naksInFlight;
    for (const batch of this.batches) count += batch.words.length;
    return count;
  }

  isUnconfirmed(sequence: number): boolean {
    const lists = [this.queued, ...Array.from(this.batches, ({ words }) => words)];
    return lists.some((words) => words.some((word) => word.sequence === sequence));
  }

  confirmed(): Promise<void> {
    return this.idle.wait();
  }

  extend(subject: Uint8Array): void {
    this.connection.live?.publish(text.decode(subject), '+WPI');
  }

  /** Queues the word for the next `flush`. */
  finish({ ackSubject: subject, sequence }: NatsMessage, how: 'ack' | 'terminate', done?: PendingAck['done']): void {
    this.queued.push({ sequence, subject, body: how === 'ack' ? ACK : TERMINATE, done });
  }

  /** Never sent twice: by then the message may be running elsewhere, and a stale nak would start it a second time. */
  retry(subject: Uint8Array, nak: string): void {
    const lost = (reason: string): void =>
      this.failed(
        new Error(`A nak was not confirmed (${reason}); the message returns after its ack wait at the latest.`),
      );
    if (!this.connection.live) return lost('not connected');
    this.naksInFlight++;
    void this.connection
      .request(text.decode(subject), nak, MAX_CONFIRM_WAIT)
      .catch((error: unknown) => lost(toBrokerError(error).message))
      .finally(() => {
        this.naksInFlight--;
        this.idle.check();
      });
  }

  flush(): void {
    if (this.queued.length === 0) return;
    const batch: Batch = { words: this.queued, tries: 0, sends: 0 };
    this.queued = [];
    this.batches.add(batch);
    this.send(batch);
  }

  resend(): void {
    for (const batch of this.batches) this.send(batch);
  }

  /** Forgets all that is unconfirmed. */
  discard(): void {
    for (const word of this.queued.splice(0)) word.done?.(false);
    for (const batch of this.batches) this.end(batch, false);
    this.idle.check();
  }

  private send(batch: Batch): void {
    batch.cancelResend?.();
    const nats = this.connection.live;
    if (!nats) return;
    const send = ++batch.sends;
    this.write(nats, batch).then(
      () => {
        this.end(batch, true);
        this.idle.check();
      },
      (error: unknown) => {
        if (this.batches.has(batch) && send === batch.sends) this.sendFailed(batch, error);
      },
    );
  }

  private write(nats: NatsConnection, { words, tries }: Batch): Promise<unknown> {
    const timeout = Math.min(this.firstConfirmWait * 2 ** tries, MAX_CONFIRM_WAIT);
    const ask = ({ subject, body }: PendingAck): Promise<unknown> =>
      this.connection.request(text.decode(subject), body, timeout);
    if (words.length === 1) return ask(words[0]!);
    // A leader answers only the last of a message's acks that it has under way.
    if (this.confirmsEach) return Promise.all(Array.from(new Map(words.map(bySequence)).values(), ask));
    const first = ask(words[0]!);
    publishAll(nats, words.slice(1, -1));
    return Promise.all([first, ask(words.at(-1)!)]);
  }

  private sendFailed(batch: Batch, error: unknown): void {
    const givesUp = ++batch.tries >= MAX_TRIES;
    const next = givesUp ? 'giving up, so they may be delivered again' : 'sending them again';
    this.failed(new Error(`${batch.words.length} ack(s) not confirmed (${toBrokerError(error).message}); ${next}.`));
    if (givesUp) this.end(batch, false);
    else batch.cancelResend = systemClock.after(pauseAfter(batch.tries), () => this.send(batch));
    this.idle.check();
  }

  private end(batch: Batch, confirmed: boolean): void {
    batch.cancelResend?.();
    if (this.batches.delete(batch)) for (const word of batch.words) word.done?.(confirmed);
  }
}

function bySequence(word: PendingAck): [number, PendingAck] {
  return [word.sequence, word];
}
