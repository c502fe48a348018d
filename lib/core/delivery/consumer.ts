import type { Feed, FeedListener, Message } from '../../broker/broker.js';
import { Bag } from '../../util/bag.js';
import { toError } from '../../util/error-text.js';
import { IdleWaiters } from '../../util/idle-waiters.js';
import type { SubjectPattern } from '../../util/subject.js';
import type { ByteAccount } from '../budget/account.js';
import type { Codec } from './codec.js';
import type { Outcome } from './delivery.js';
import type { Dispatch } from './dispatch.js';
import { HeldMessage, type Origin } from './held-message.js';
import type { Ending } from './pipeline.js';
import type { RecentlyFinished } from './recently-finished.js';

const DELAY_AFTER_FAULT = 5000;

/** Decides how many messages a consumer takes. */
export interface Intake {
  demand(held: number, requested: number): number;
  /** Is called for every delivery, including repeats. `held` is the number of messages that were already held. */
  arrived(message: Message, held: number): void;
}

export interface ConsumerParts {
  readonly name: string;
  readonly pattern: SubjectPattern;
  readonly codec?: Codec | undefined;
  /** Returns true for a message that is acked without running the pipeline. */
  readonly skips?: (message: Message) => boolean;
  readonly intake: Intake;
  /** The consumer counts its held bytes here, and closes the account. */
  readonly bytes: ByteAccount;
  readonly finished: RecentlyFinished;
  /** Extends each message's ack wait from its receipt until it is settled. */
  readonly extension: { begin(held: HeldMessage): number; end(ticket: number): void };
  readonly dispatch: Dispatch;
  openFeed(listener: FeedListener): Feed;
  /** Receives the feed's events about the consumer itself, rather than about its messages. */
  readonly supervisor: Pick<FeedListener, 'interrupted' | 'resumed' | 'settlementFailed'> & {
    /** Returns the highest sequence that the consumer has delivered, or 0 if that is not known. Never rejects. */
    repair(): Promise<number>;
    /** Is called when a message arrives. */
    active(): void;
    /** Is called when the pipeline itself fails, and so returns no outcome. */
    faulted(error: Error, held: HeldMessage): void;
  };
  /** Tracks whether the messages make progress. */
  readonly effort?: { received(): void; ended(outcome: Outcome): void };
  /** Is called with each outcome as it is sent. It must not throw. */
  readonly settled?: ((held: HeldMessage, outcome: Outcome) => void) | undefined;
}

/** Takes one consumer's messages through the pipeline. It is the only place that settles a message. */
export class Consumer {
  readonly feed: Feed;
  private readonly origin: Origin;
  private readonly held = new Bag<HeldMessage>();
  private readonly finished: RecentlyFinished;
  /** No held message has a higher sequence. */
  private highestHeld = 0;
  private readonly empty = new IdleWaiters(() => this.held.size === 0);

  constructor(private readonly parts: ConsumerParts) {
    const { intake, supervisor, bytes } = parts;
    this.finished = parts.finished;
    this.feed = parts.openFeed({
      bytes,
      unsettled: () => this.unsettled.map(({ message }) => message),
      demand: (requested) => intake.demand(this.held.size, requested),
      receive: (message) => this.receive(message),
      interrupted: (error) => {
        this.finished.doubtAcks();
        supervisor.interrupted(error);
      },
      resumed: () => supervisor.resumed(),
      settlementFailed: (error) => {
        this.finished.doubtAcks();
        supervisor.settlementFailed(error);
      },
      repair: async () => {
        // Pulling may resume before the server has answered. Until then, assume that the server has lost its state.
        this.finished.serverHasDelivered(0);
        this.finished.serverHasDelivered(await supervisor.repair());
      },
    });
    this.origin = { consumer: parts.name, pattern: parts.pattern, codec: parts.codec, feed: this.feed };
  }

  get unsettled(): readonly HeldMessage[] {
    return this.held.toArray();
  }

  get heldCount(): number {
    return this.held.size;
  }

  /** Stops pulling, and resolves when all held messages are settled and confirmed. */
  async drain(): Promise<void> {
    await this.feed.stopPulling();
    await this.empty.wait();
    await this.feed.confirmed();
  }

  close(): void {
    this.feed.close();
    this.parts.bytes.close();
  }

  /** Replaces a held message with another delivery or another form of itself, and counts the change in its size. */
  replace(held: HeldMessage, message: Message): void {
    this.parts.bytes.held += message.size - held.message.size;
    held.message = message;
    this.parts.bytes.freed();
  }

  private receive(message: Message): void {
    this.parts.supervisor.active();
    this.parts.effort?.received();
    this.parts.intake.arrived(message, this.held.size);
    if (message.sequence > this.highestHeld) this.highestHeld = message.sequence;
    else if (this.isHeld(message)) return this.feed.wake();
    if (this.finished.isRepeat(message, this.feed)) return this.feed.finish(message, 'ack');
    if (this.parts.skips?.(message)) return this.feed.finish(message, 'ack');

    const held = new HeldMessage(message, this.origin);
    const ticket = this.held.add(held);
    const extension = this.parts.extension.begin(held);
    const { bytes } = this.parts;
    bytes.held += message.size;
    this.parts.dispatch(held, (ending) => {
      this.parts.extension.end(extension);
      this.held.remove(ticket);
      bytes.held -= held.message.size;
      this.settle(held, this.outcomeOf(ending, held));
      bytes.freed();
    });
  }

  private outcomeOf(ending: Ending, held: HeldMessage): Outcome {
    if (ending.kind !== 'fault') return ending;
    this.parts.supervisor.faulted(toError(ending.error), held);
    return { kind: 'retry', delay: DELAY_AFTER_FAULT };
  }

  /** Returns true if the message is already in progress, and keeps its newer delivery for the ack. */
  private isHeld(message: Message): boolean {
    this.highestHeld = message.sequence;
    let found = false;
    for (const held of this.held.toArray()) {
      this.highestHeld = Math.max(this.highestHeld, held.message.sequence);
      if (held.message.sequence !== message.sequence) continue;
      if (held.message.time === message.time) {
        this.replace(held, message);
        found = true;
      } else held.isSuperseded = true;
    }
    return found;
  }

  private settle(held: HeldMessage, outcome: Outcome): void {
    if (held.isSuperseded) {
      held.confirm(false);
      this.feed.wake();
    } else if (outcome.kind === 'retry') this.feed.retry(held.message, outcome.delay);
    else {
      this.finished.add(held.message);
      this.feed.finish(held.message, outcome.kind, held.onConfirmed);
    }
    this.parts.effort?.ended(outcome);
    this.parts.settled?.(held, outcome);
    this.empty.check();
  }
}
