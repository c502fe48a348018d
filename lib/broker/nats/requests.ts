import { createInbox, type Msg, type MsgHdrs, type NatsConnection } from '@nats-io/transport-node';
import { Bag } from '../../util/bag.js';
import { systemClock, Ticker } from '../../util/clock.js';
import { BrokerError } from '../broker.js';
import { toBrokerError } from './failures.js';
import { publishRequest } from './publish-request.js';

/** How often timeouts are checked, in milliseconds, which sets their precision. */
const SWEEP_INTERVAL = 25;

interface Pending {
  readonly subject: string;
  /** Tells this request from earlier ones with the same ticket. The reply subject contains both numbers. */
  readonly serial: number;
  ticket: number;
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
    nats.subscribe(`${this.inbox}.*`, {
      callback: (error, reply) => {
        if (!error) return this.onReply(reply);
        this.subscriptionError = toBrokerError(error);
        this.fail(this.subscriptionError);
      },
    });
  }

  send(subject: string, body: Uint8Array | string, timeout: number, headers?: MsgHdrs): Promise<Msg> {
    return new Promise((resolve, reject) => {
      if (this.subscriptionError) throw this.subscriptionError;
      const deadline = systemClock.now() + timeout;
      const request = { subject, serial: ++this.sent, ticket: 0, deadline, resolve, reject, isOverdue: false };
      request.ticket = this.pending.add(request);
      try {
        publishRequest(this.nats, subject, `${this.inbox}.${request.ticket}_${request.serial}`, body, headers);
      } catch (error) {
        this.pending.remove(request.ticket);
        throw error;
      }
      this.sweeper.start();
    });
  }

  /** Fails the pending requests to that subject, or all of them if no subject is given. */
  fail(error: BrokerError, subject?: string): void {
    for (const { reject } of this.take((request) => subject === undefined || subject === request.subject))
      reject(error);
  }

  private onReply(reply: Msg): void {
    const [ticket, serial] = reply.subject.slice(this.inbox.length + 1).split('_');
    const request = this.pending.get(Number(ticket));
    if (request?.serial !== Number(serial)) return;
    this.pending.remove(request.ticket);
    if (reply.data.length > 0 || reply.headers?.code !== 503) request.resolve(reply);
    else request.reject(new BrokerError('no-responders', `nothing answers on ${request.subject}`));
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
