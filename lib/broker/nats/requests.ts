import {
  createInbox,
  type Msg,
  type MsgHdrs,
  type MsgImpl,
  type NatsConnection,
  type NatsConnectionImpl,
} from '@nats-io/transport-node';
import { Bag } from '../../util/bag.js';
import { systemClock, Ticker } from '../../util/clock.js';
import { BrokerError } from '../broker.js';
import type { AckBatch } from './ack-batch.js';
import { toBrokerError } from './failures.js';
import { numberAt } from './message.js';
import { publishRequest } from './publish-request.js';

/** How often timeouts are checked, in milliseconds, which sets their precision. */
const SWEEP_INTERVAL = 25;
const SEPARATOR = '_'.charCodeAt(0);

interface Pending {
  readonly subject: string;
  /** Tells this request from earlier ones with the same ticket. The reply subject contains both numbers. */
  readonly serial: number;
  ticket: number;
  repliesLeft: number;
  readonly deadline: number;
  readonly resolve: (reply: Msg) => void;
  readonly reject: (error: BrokerError) => void;
  isOverdue: boolean;
}

/**
 * Sends one client's requests: acks, publishes and reads. It replaces the client's own `request`, which spends most of
 * its time creating a timer and an error with a stack trace, and waits for its whole timeout after a disconnect.
 */
export class Requests {
  private readonly inbox: string;
  /** Where the ticket starts in the bytes of a reply's subject. */
  private readonly ticketAt: number;
  private readonly pending = new Bag<Pending>();
  private readonly sweeper = new Ticker(
    systemClock,
    () => SWEEP_INTERVAL,
    () => this.sweep(),
  );
  private sent = 0;
  private subscriptionError: BrokerError | undefined;

  constructor(
    private readonly nats: NatsConnection,
    inboxPrefix: string | undefined,
  ) {
    this.inbox = createInbox(inboxPrefix);
    this.ticketAt = Buffer.byteLength(this.inbox) + 1;
    nats.subscribe(`${this.inbox}.*`, {
      callback: (error, reply) => {
        if (!error) return this.onReply(reply as MsgImpl);
        this.subscriptionError = toBrokerError(error);
        this.fail(this.subscriptionError);
      },
    });
  }

  send(subject: string, body: Uint8Array | string, timeout: number, headers?: MsgHdrs): Promise<Msg> {
    return this.expect(subject, 1, timeout, (reply) => publishRequest(this.nats, subject, reply, body, headers));
  }

  /**
   * Sends the acks with one reply subject, and resolves once all that ask for a reply have one. The replies are
   * only counted, which is safe because the server never answers an ack twice.
   */
  sendAcks(acks: AckBatch, asking: 'each' | 'ends', timeout: number): Promise<unknown> {
    const { length } = acks.sequences;
    return this.expect(acks.firstSubject, asking === 'each' ? length : Math.min(length, 2), timeout, (reply) => {
      const [first, ...rest] = acks.askingFor(reply, asking);
      (this.nats as NatsConnectionImpl).protocol.sendCommand(first!, ...rest);
    });
  }

  /** Fails the pending requests to that subject, or all of them if no subject is given. */
  fail(error: BrokerError, subject?: string): void {
    for (const { reject } of this.take((request) => subject === undefined || subject === request.subject))
      reject(error);
  }

  private expect(subject: string, repliesLeft: number, timeout: number, write: (reply: string) => void): Promise<Msg> {
    return new Promise((resolve, reject) => {
      if (this.subscriptionError) throw this.subscriptionError;
      const deadline = systemClock.now() + timeout;
      const serial = ++this.sent;
      const request = { subject, serial, ticket: 0, repliesLeft, deadline, resolve, reject, isOverdue: false };
      request.ticket = this.pending.add(request);
      try {
        write(`${this.inbox}.${request.ticket}_${serial}`);
      } catch (error) {
        this.pending.remove(request.ticket);
        throw error;
      }
      this.sweeper.start();
    });
  }

  // The subject is read as bytes, because a replicated consumer sends a reply for every message.
  private onReply(reply: MsgImpl): void {
    const { subject, hdr: headerSize } = reply._msg;
    const request = this.pending.get(numberAt(subject, this.ticketAt));
    if (request?.serial !== numberAt(subject, subject.indexOf(SEPARATOR, this.ticketAt) + 1)) return;
    const isUnanswered = headerSize > 0 && reply.data.length === 0 && reply.headers?.code === 503;
    if (!isUnanswered && --request.repliesLeft > 0) return;
    this.pending.remove(request.ticket);
    if (isUnanswered) request.reject(new BrokerError('no-responders', `nothing answers on ${request.subject}`));
    else request.resolve(reply);
  }

  /** Removes and returns the chosen requests, oldest first, so that they are retried in that order. */
  private take(isChosen: (request: Pending) => boolean): Pending[] {
    const chosen = this.pending.toArray().filter(isChosen);
    for (const { ticket } of chosen) this.pending.remove(ticket);
    return chosen.sort((a, b) => a.serial - b.serial);
  }

  // A request fails only on the second sweep after its deadline, so that replies which arrived while the event loop was
  // blocked are read first.
  private sweep(): boolean {
    for (const { reject } of this.take(({ isOverdue }) => isOverdue)) {
      reject(new BrokerError('unavailable', 'the server did not answer in time'));
    }
    const now = systemClock.now();
    for (const request of this.pending.toArray()) request.isOverdue = now >= request.deadline;
    return this.pending.size > 0;
  }
}
