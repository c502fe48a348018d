import { createInbox, type Msg, type MsgHdrs, type NatsConnection } from '@nats-io/transport-node';
import { Bag } from '../../util/bag.js';
import { systemClock, Ticker } from '../../util/clock.js';
import { BrokerError } from '../broker.js';
import { toBrokerError } from './failures.js';
import { publishRequest } from './publish-request.js';

/** Timeouts are kept to within this many milliseconds. */
const SWEEP_INTERVAL = 25;

interface Pending {
  readonly subject: string;
  /** Ends in its ticket, by which it is found, and a serial number, which tells it from earlier holders of the ticket. */
  reply: string;
  readonly deadline: number;
  readonly resolve: (reply: Msg) => void;
  readonly reject: (error: BrokerError) => void;
  isOverdue: boolean;
}

/**
 * Requests on one client, for acks, publishes and reads. The client's own `request` makes a timer and an error with a
 * stack trace for each, which is most of the cost, and waits out its timeout when the connection is lost.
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
  private refusal: BrokerError | undefined;

  constructor(
    private readonly nats: NatsConnection,
    inboxPrefix: string | undefined,
  ) {
    this.inbox = createInbox(inboxPrefix);
    nats.subscribe(`${this.inbox}.*`, {
      callback: (error, reply) => (error ? this.fail((this.refusal = toBrokerError(error))) : this.answered(reply)),
    });
  }

  send(subject: string, body: Uint8Array | string, timeout: number, headers?: MsgHdrs): Promise<Msg> {
    return new Promise((resolve, reject) => {
      if (this.refusal) throw this.refusal;
      const request = { subject, reply: '', deadline: systemClock.now() + timeout, resolve, reject, isOverdue: false };
      request.reply = `${this.inbox}.${this.pending.add(request)}_${++this.sent}`;
      try {
        publishRequest(this.nats, subject, request.reply, body, headers);
      } catch (error) {
        this.remove(request);
        throw error;
      }
      this.sweeper.start();
    });
  }

  /** Fails those that wait on the subject, or all. */
  fail(error: BrokerError, subject?: string): void {
    for (const request of this.pending.toArray()) {
      if (subject !== undefined && subject !== request.subject) continue;
      this.remove(request);
      request.reject(error);
    }
  }

  private answered(reply: Msg): void {
    const ticket = this.ticketIn(reply.subject);
    const request = this.pending.get(ticket);
    if (request?.reply !== reply.subject) return;
    this.pending.remove(ticket);
    if (reply.data.length > 0 || reply.headers?.code !== 503) request.resolve(reply);
    else request.reject(new BrokerError('no-responders', `nothing answers on ${request.subject}`));
  }

  private ticketIn(reply: string): number {
    return parseInt(reply.slice(this.inbox.length + 1), 10);
  }

  private remove({ reply }: Pending): void {
    this.pending.remove(this.ticketIn(reply));
  }

  // Failed only on the second sweep, so that after a blocked event loop the answers that came meanwhile are read first.
  private sweep(): boolean {
    const now = systemClock.now();
    for (const request of this.pending.toArray()) {
      if (request.isOverdue) {
        this.remove(request);
        request.reject(new BrokerError('unavailable', 'the server did not answer in time'));
      }
      request.isOverdue = now >= request.deadline;
    }
    return this.pending.size > 0;
  }
}
