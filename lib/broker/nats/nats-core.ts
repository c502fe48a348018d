import { createInbox, type Msg, type MsgImpl, type NatsConnection, type Subscription } from '@nats-io/transport-node';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { finishesWithin, systemClock } from '../../util/clock.js';
import { BrokerError } from '../broker.js';
import type { Address, CoreListener, CoreMessage, CoreMessaging, Question } from '../core.js';
import { type MessageHeaders, parseHeaders } from '../headers.js';
import type { Connection } from './connection.js';
import { toBrokerError } from './failures.js';
import { headerBlockOf } from './message.js';

/** Bounds the wait for the server to confirm a change of subscriptions. */
const CONFIRM_TIMEOUT = 2000;

/** Core NATS on the application's connection. All replies come to one subscription. */
export class NatsCore implements CoreMessaging {
  private readonly inbox: string;
  private readonly asked = new Map<string, { subject: string; listener: CoreListener }>();
  /** Hidden from util.inspect, as a subscription refers to the client and so to the credentials. */
  #replies: Subscription | undefined;

  constructor(private readonly connection: Connection) {
    this.inbox = createInbox(connection.inboxPrefix);
    connection.watch((up) => up || this.fail(connection.absence));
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
    // It fails only if the connection is lost, which is reported, and whose return subscribes again.
    await finishesWithin(systemClock, CONFIRM_TIMEOUT, Promise.allSettled([this.connection.live?.flush()]));
    await nextTurn();
  }

  reply(subject: string, data: Uint8Array, headers?: MessageHeaders): void {
    try {
      this.live().publish(subject, data, headers && { headers });
    } catch (error) {
      throw toBrokerError(error);
    }
  }

  whenConnected(patience: number): Promise<unknown> | undefined {
    return this.connection.live ? undefined : this.connection.whenLive(patience);
  }

  ask({ id, subject, data, headers }: Question, listener: CoreListener): () => void {
    const reply = `${this.inbox}.${id}`;
    try {
      const nats = this.live();
      if (!this.#replies || this.#replies.isClosed()) {
        this.#replies = nats.subscribe(`${this.inbox}.*`, {
          callback: (error, msg) => (error ? this.fail(toBrokerError(error)) : this.answered(msg)),
        });
      }
      nats.publish(subject, data, { reply, headers });
    } catch (error) {
      throw toBrokerError(error);
    }
    this.asked.set(reply, { subject, listener });
    return () => void this.asked.delete(reply);
  }

  private live(): NatsConnection {
    const nats = this.connection.live;
    if (!nats) throw this.connection.absence;
    return nats;
  }

  private answered(msg: Msg): void {
    const question = this.asked.get(msg.subject);
    if (!question) return;
    if (!isNoResponders(msg as MsgImpl)) return question.listener.receive(toMessage(msg));
    this.asked.delete(msg.subject);
    question.listener.failed(new BrokerError('no-responders', `nothing answers on ${question.subject}`));
  }

  private fail(error: BrokerError, subject?: string): void {
    // A copy, as a listener may ask again at once.
    for (const [reply, question] of [...this.asked]) {
      if (subject !== undefined && subject !== question.subject) continue;
      if (this.asked.delete(reply)) question.listener.failed(error);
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
