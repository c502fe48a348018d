import { clamp, NANOS_PER_MILLI, toNanos } from '../../util/duration.js';
import type { ConsumerState, Feed, FeedListener, Message } from '../broker.js';
import { AckRoute } from './ack-route.js';
import type { JetStreamApi } from './api.js';
import type { Connection } from './connection.js';
import { LingeringMessages } from './lingering.js';
import type { Delivered } from './message.js';
import { PullLoop } from './pull-loop.js';
import { Settlements } from './settlements.js';

/** Combines a consumer's pull loop and its settlements, and runs both at most once per turn of the event loop. */
export class NatsFeed implements Feed {
  private readonly connection: Connection;
  private readonly pulls: PullLoop;
  private readonly settlements: Settlements;
  private readonly lingering: LingeringMessages;
  private readonly unwatch: () => void;
  private disownedBefore = 0;
  private isAwake = false;

  constructor(api: JetStreamApi, consumer: ConsumerState, listener: FeedListener) {
    const connection = (this.connection = api.connection);
    const route = new AckRoute(api.ackForms);
    const confirmWait = clamp((consumer.config.ack_wait ?? 0) / NANOS_PER_MILLI / 4, 100, 2000);
    this.settlements = new Settlements(connection, route, confirmWait, (error) => listener.settlementFailed(error));
    this.lingering = new LingeringMessages(listener, (message) => this.lingers(message));
    this.pulls = new PullLoop(api, consumer, listener, {
      arrived: ({ ackSubject }) => {
        route.delivered(ackSubject);
        this.lingering.arrived();
      },
      deleted: () => this.disown(Infinity),
    });
    this.reconfigure(consumer);
    this.unwatch = connection.watch((up) => {
      // The server drops the open pulls when the connection is lost. After a reconnect, the repair first checks that
      // the pending acks still refer to the same messages. The acks are then sent before any pull, so that messages
      // finished during the outage are not redelivered.
      if (up) void this.pulls.recover(true, () => this.settlements.resend());
      else this.pulls.cancelPulls();
    });
    this.wake();
  }

  get unconfirmed(): number {
    return this.settlements.unconfirmed;
  }

  wake(): void {
    if (this.isAwake) return;
    this.isAwake = true;
    this.connection.atEndOfTurn(() => {
      this.isAwake = false;
      this.settlements.flush();
      this.pulls.pull();
    });
  }

  cancelPulls(): void {
    this.pulls.cancelPulls();
    this.wake();
  }

  reconfigure({ config, isReplicated = false }: ConsumerState): void {
    this.pulls.config = config;
    this.settlements.confirmsEach = isReplicated;
  }

  extend(message: Message): void {
    if (this.owns(message)) this.settlements.extend(message.ackSubject);
  }

  finish(message: Message, how: 'ack' | 'terminate', done?: (confirmed: boolean) => void): void {
    if (this.owns(message)) this.settlements.finish(message, how, done);
    else done?.(false);
    this.wake();
  }

  retry(message: Message, delay: number): void {
    if (this.owns(message)) this.settlements.retry(message.ackSubject, this.nakBody(message, delay));
    this.wake();
  }

  disown(storedBefore: number): void {
    this.pulls.generation++;
    this.disownedBefore = storedBefore;
    this.settlements.discard();
  }

  stopPulling(): Promise<void> {
    return this.pulls.stop();
  }

  isUnconfirmed({ sequence }: Message): boolean {
    return this.settlements.isUnconfirmed(sequence);
  }

  confirmed(): Promise<void> {
    return this.settlements.confirmed();
  }

  close(): void {
    this.unwatch();
    this.lingering.close();
    void this.pulls.stop();
    this.disown(Infinity);
  }

  private lingers(message: Delivered): void {
    message.detach();
    // Until a message is first extended, a replicated consumer's followers count its ack wait from the time at which it
    // was stored. A new leader would immediately redeliver every running message that had waited long in the stream.
    if (this.settlements.confirmsEach) this.extend(message);
  }

  // The server adds the growth of the consumer's `backoff` to a nak's delay, so it is subtracted here.
  private nakBody({ deliveryCount }: Message, delay: number): string {
    if (delay === 0) return '-NAK';
    const steps = this.pulls.config.backoff ?? [];
    const growth = steps.length > 0 ? steps[Math.min(deliveryCount, steps.length) - 1]! - steps[0]! : 0;
    return `-NAK {"delay":${toNanos(delay) - growth}}`;
  }

  private owns(message: Message): message is Delivered {
    return (message as Delivered).generation === this.pulls.generation || message.time >= this.disownedBefore;
  }
}
