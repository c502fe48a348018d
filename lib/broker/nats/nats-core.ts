import { createInbox, type Msg, type MsgImpl, type NatsConnection, type Subscription } from '@nats-io/transport-node';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { finishesWithin, systemClock } from '../../util/clock.js';
import { BrokerError } from '../broker.js';
import type { Address, CoreListener, CoreMessage, CoreMessaging, CoreRequest } from '../core.js';
import { type MessageHeaders, parseHeaders } from '../headers.js';
import type { Connection } from './connection.js';
import { toBrokerError } from './failures.js';
import { headerBlockOf } from './message.js';

/** Bounds the wait for the server to confirm a change of subscriptions. */
const CONFIRM_TIMEOUT = 2000;

/** Core NATS on the application's connection. All replies come to one subscription. */
export class NatsCore implements CoreMessaging {
  private readonly inbox: string;
  private readonly pendingRequests = new Map<string, { subject: string; listener: CoreListener }>();
  /** A `#` field, hidden from util.inspect, because a subscription refers to the client and so to the credentials. */
  #replies: Subscription | undefined;

  constructor(private readonly connection: Connection) {
    this.inbox = createInbox(connection.inboxPrefix);
    connection.watch((up) => {
      if (!up) this.fail(connection.notConnectedError);
    });
    connection.onDenied = (error, subject) => this.fail(error, subject);
  }

  serve({ subject, queue }: Address, listener: CoreListener): () => Promise<void> {
    let subscription: Subscription | undefined;
    // The client keeps a subscription through a reconnect, but not when its connection is replaced.
    const subscribe = (): void => {
      if (subscription && !subscription.isClosed()) return;
      subscription = this.connection.live?.subscribe(subject, {
        queue,
        callback: (error, msg) => (error ? listener.failed(toBrokerError(error)) : listener.receive(toMessage(msg))),
      });
    };
    subscribe();
    const unwatch = this.connection.watch(subscribe);
    return async () => {
      unwatch();
      if (!subscription || subscription.isClosed()) return;
      if (this.connection.live) await finishesWithin(systemClock, CONFIRM_TIMEOUT, subscription.drain());
      subscription.unsubscribe();
    };
  }

  async flush(): Promise<void> {
    // The flush fails only if the connection is lost. That is reported elsewhere, and the reconnect subscribes again.
    await finishesWithin(systemClock, CONFIRM_TIMEOUT, Promise.allSettled([this.connection.live?.flush()]));
    await nextTurn();
  }

  async spareSubscriptions(wanted: number): Promise<number> {
    try {
      return await this.connection.subscriptionLimit.spare(await this.connection.whenLive(CONFIRM_TIMEOUT), wanted);
    } catch (error) {
      throw toBrokerError(error);
    }
  }

  reply(subject: string, data: Uint8Array, headers?: MessageHeaders): void {
    try {
      this.live().publish(subject, data, headers && { headers });
    } catch (error) {
      throw toBrokerError(error);
    }
  }

  whenConnected(timeout: number): Promise<unknown> | undefined {
    return this.connection.live ? undefined : this.connection.whenLive(timeout);
  }

  ask({ id, subject, data, headers }: CoreRequest, listener: CoreListener): () => void {
    const reply = `${this.inbox}.${id}`;
    try {
      const nats = this.live();
      if (!this.#replies || this.#replies.isClosed()) {
        this.#replies = nats.subscribe(`${this.inbox}.*`, {
          callback: (error, msg) => (error ? this.fail(toBrokerError(error)) : this.onReply(msg)),
        });
      }
      nats.publish(subject, data, { reply, headers });
    } catch (error) {
      throw toBrokerError(error);
    }
    this.pendingRequests.set(reply, { subject, listener });
    return () => void this.pendingRequests.delete(reply);
  }

  private live(): NatsConnection {
    const nats = this.connection.live;
    if (!nats) throw this.connection.notConnectedError;
    return nats;
  }

  private onReply(msg: Msg): void {
    const request = this.pendingRequests.get(msg.subject);
    if (!request) return;
    if (!isNoResponders(msg as MsgImpl)) return request.listener.receive(toMessage(msg));
    this.pendingRequests.delete(msg.subject);
    request.listener.failed(new BrokerError('no-responders', `nothing answers on ${request.subject}`));
  }

  private fail(error: BrokerError, subject?: string): void {
    // The loop runs over a copy, because a listener may send a new request immediately.
    for (const [reply, request] of [...this.pendingRequests]) {
      if (subject !== undefined && subject !== request.subject) continue;
      if (this.pendingRequests.delete(reply)) request.listener.failed(error);
    }
  }
}

function toMessage(msg: Msg): CoreMessage {
  const block = headerBlockOf(msg as MsgImpl);
  return {
    subject: msg.subject,
    reply: msg.reply ?? '',
    data: msg.data,
    headers: block ? parseHeaders(block) : undefined,
  };
}

function isNoResponders(msg: MsgImpl): boolean {
  return msg.data.length === 0 && headerBlockOf(msg).startsWith('NATS/1.0 503');
}
