import { createInbox, type MsgImpl, type MsgHdrs, type Subscription } from '@nats-io/transport-node';
import { finishesWithin, pauseAfter, sleep, systemClock, Ticker } from '../../util/clock.js';
import { clamp, NANOS_PER_MILLI, toNanos } from '../../util/duration.js';
import type { ConsumerConfig, ConsumerState, FeedListener } from '../broker.js';
import type { JetStreamApi } from './api.js';
import { MAX_OPEN_PULLS } from '../limits.js';
import type { Connection } from './connection.js';
import { type Delivered, isStatus, NatsMessage } from './message.js';
import { PullSizer } from './pull-sizer.js';

/** A pull with borrowed bytes expires this soon, so that a consumer with no messages returns them. */
const BORROWED_EXPIRY = 250;
const MISSED_HEARTBEATS = 3;
/** A repair may get no answer during a leader election, so pulling waits for it no longer than this. */
const REPAIR_TIMEOUT = 500;

/**
 * One request for messages. Each pull has its own subscription, so every message and status belongs to a known pull,
 * and a late answer to an ended pull cannot be mistaken for an answer to a newer one.
 */
interface Pull {
  readonly subscription: Subscription;
  readonly startedAt: number;
  readonly expiry: number;
  readonly batch: number;
  readonly bytes: number;
  messagesLeft: number;
  /** The bytes that may still arrive. They count against the budget until the pull has ended. */
  bytesLeft: number;
  silentTicks: number;
}

/** Keeps asking one consumer for as many messages as the listener wants, through any kind of interruption. */
export class PullLoop {
  generation = 0;
  config: ConsumerConfig;
  /** A `#` field, hidden from util.inspect, because a subscription refers to the client and so to the credentials. */
  readonly #open = new Set<Pull>();
  private readonly connection: Connection;
  private readonly subject: string;
  private readonly draining = new Set<Promise<unknown>>();
  private readonly stopped = new AbortController();
  private readonly watchdog = new Ticker(
    systemClock,
    () => this.heartbeat,
    () => this.checkHeartbeats(),
  );
  private readonly sizer = new PullSizer();
  private withdrawLoan = (): void => {};
  private failuresInARow = 0;
  private pauses = 0;

  constructor(
    api: JetStreamApi,
    private readonly consumer: ConsumerState,
    private readonly listener: FeedListener,
    private readonly events: { arrived(message: Delivered): void; deleted(): void },
  ) {
    this.config = consumer.config;
    this.connection = api.connection;
    this.subject = api.translate(`$JS.API.CONSUMER.MSG.NEXT.${consumer.stream}.${consumer.name}`);
  }

  /** Opens pulls for what the listener wants, as soon as the byte budget has room. */
  pull(): void {
    this.withdrawLoan();
    const wanted = this.demand();
    if (wanted <= 0) return;
    const { smallPull } = this;
    const { least, most } = this.sizer.bytesFor(wanted, smallPull, this.config.max_bytes || Infinity);
    let isGranted = false;
    const withdraw = this.listener.bytes.borrow(least, most, (bytes) => {
      isGranted = true;
      const batch = Math.min(this.demand(), this.sizer.messagesIn(bytes));
      if (batch <= 0) return;
      this.request(batch, bytes, bytes > smallPull);
      this.pull();
    });
    if (!isGranted) this.withdrawLoan = withdraw;
  }

  /** Ends the open pulls. Messages already on their way still arrive. */
  cancelPulls(): void {
    this.withdrawLoan();
    for (const pull of this.#open) {
      if (!this.connection.live || pull.subscription.isClosed()) this.end(pull);
      else {
        const drained: Promise<unknown> = Promise.allSettled([pull.subscription.drain()]).then(() => {
          this.draining.delete(drained);
          this.returnBytes(pull);
        });
        this.draining.add(drained);
      }
    }
    this.#open.clear();
  }

  async stop(): Promise<void> {
    this.stopped.abort();
    this.watchdog.stop();
    this.cancelPulls();
    await Promise.all(this.draining);
  }

  /** Pauses with exponential backoff, repairs the consumer if needed, and then pulls again. */
  async recover(needsRepair: boolean, beforePulling?: () => void): Promise<void> {
    const { signal } = this.stopped;
    this.pauses++;
    this.cancelPulls();
    if (this.failuresInARow > 0) await sleep(systemClock, pauseAfter(this.failuresInARow), signal);
    if (needsRepair && !signal.aborted) await finishesWithin(systemClock, REPAIR_TIMEOUT, this.listener.repair());
    this.pauses--;
    beforePulling?.();
    this.pull();
  }

  private get expiry(): number {
    const { ack_wait: ackWait = 0, max_expires: limit } = this.config;
    return Math.min(clamp(ackWait / NANOS_PER_MILLI, 1000, 30_000), (limit || Infinity) / NANOS_PER_MILLI);
  }

  private get heartbeat(): number {
    return Math.min(this.expiry / 2.5, 2500);
  }

  /** The size of a pull that may wait long. All open pulls of this size fit in the consumer's own bytes. */
  private get smallPull(): number {
    return Math.max(1, Math.floor(this.listener.bytes.own / MAX_OPEN_PULLS));
  }

  private demand(): number {
    const isStopped = !this.connection.live || this.pauses > 0 || this.stopped.signal.aborted;
    if (isStopped || this.#open.size >= this.connection.maxOpenPulls) return 0;
    let requested = 0;
    for (const pull of this.#open) requested += pull.messagesLeft;
    return Math.min(this.listener.demand(requested), this.config.max_batch || Infinity);
  }

  private request(batch: number, bytes: number, isShort: boolean): void {
    const nats = this.connection.live!;
    const inbox = createInbox(this.connection.inboxPrefix);
    const pull: Pull = {
      subscription: nats.subscribe(inbox, {
        callback: (error, msg) => this.onAnswer(pull, error, msg as MsgImpl),
      }),
      startedAt: systemClock.now(),
      expiry: isShort ? Math.min(BORROWED_EXPIRY, this.expiry) : this.expiry,
      batch,
      bytes,
      messagesLeft: batch,
      bytesLeft: bytes,
      silentTicks: 0,
    };
    this.listener.bytes.requested += bytes;
    this.#open.add(pull);
    this.watchdog.start();
    const heartbeat = isShort ? undefined : toNanos(this.heartbeat);
    const request = { batch, max_bytes: bytes, expires: toNanos(pull.expiry), idle_heartbeat: heartbeat };
    nats.publish(this.subject, JSON.stringify(request), { reply: inbox });
  }

  private onAnswer(pull: Pull, error: Error | null, msg: MsgImpl): void {
    if (error) return this.interrupt(error.message, false);
    pull.silentTicks = 0;
    if (isStatus(msg)) {
      if (msg.headers && this.#open.has(pull)) this.onStatus(pull, msg.headers);
      return;
    }
    const message = new NatsMessage(msg, this.consumer.stream, this.generation);
    const covered = Math.min(message.size, pull.bytesLeft);
    pull.bytesLeft -= covered;
    this.listener.bytes.requested -= covered;
    const complete = --pull.messagesLeft === 0 || pull.bytesLeft === 0;
    this.sizer.received(message.size);
    this.markHealthy();
    this.events.arrived(message);
    this.listener.receive(message);
    if (!complete) return;
    this.sizer.filled();
    this.replace(pull);
  }

  private onStatus(pull: Pull, status: MsgHdrs): void {
    const { code, description } = status;
    if (code === 100) return this.markHealthy();
    const unfilled = Number(status.get('Nats-Pending-Messages') || pull.messagesLeft);
    const expired = code === 408 && systemClock.now() - pull.startedAt >= pull.expiry / 2;
    const unused = Number(status.get('Nats-Pending-Bytes') || pull.bytesLeft);
    const { own } = this.listener.bytes;
    const limits = { own, maxPayload: this.connection.maxPayload, maxPull: this.config.max_bytes || Infinity };
    const outOfBytes = /exceeds maxbytes/i.test(description) && this.sizer.overflowed(pull.bytes, unused, limits);
    if (expired) this.sizer.expired();
    if (expired || outOfBytes || /batch completed/i.test(description)) {
      this.markHealthy();
      // A replicated consumer sends a message only once it has a quorum, so the status can overtake messages.
      pull.messagesLeft -= unfilled;
      if (pull.messagesLeft <= 0) this.replace(pull);
      return;
    }
    if (/deleted/i.test(description)) this.events.deleted();
    const reason = code === 503 ? 'the consumer is missing or has no leader' : `${code} ${description}`;
    this.interrupt(reason, !/leadership change/i.test(description));
  }

  private replace(pull: Pull): void {
    this.end(pull);
    this.pull();
  }

  private end(pull: Pull): void {
    this.#open.delete(pull);
    pull.subscription.unsubscribe();
    this.returnBytes(pull);
  }

  private returnBytes(pull: Pull): void {
    this.listener.bytes.requested -= pull.bytesLeft;
    pull.bytesLeft = 0;
    this.listener.bytes.freed();
  }

  // Counts ticks instead of time, so that a blocked event loop is not mistaken for a silent server.
  private checkHeartbeats(): boolean {
    for (const pull of this.#open) {
      if (++pull.silentTicks > MISSED_HEARTBEATS) this.interrupt('the server stopped sending heartbeats', true);
    }
    return this.#open.size > 0;
  }

  private markHealthy(): void {
    if (this.failuresInARow === 0 || this.pauses > 0) return;
    this.failuresInARow = 0;
    this.listener.resumed();
  }

  private interrupt(reason: string, needsRepair: boolean): void {
    if (this.pauses > 0 || this.stopped.signal.aborted) return;
    this.failuresInARow++;
    this.listener.interrupted(new Error(`Consumer ${this.consumer.name} was interrupted: ${reason}.`));
    void this.recover(needsRepair);
  }
}
