import { createInbox, type NatsConnection, PermissionViolationError } from '@nats-io/transport-node';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { finishesWithin, systemClock } from '../../util/clock.js';
import { BrokerError } from '../broker.js';

const ANSWER_TIMEOUT = 5000;

/** Measures a connection's `max_subscriptions`, which the server reveals only by refusing a subscription. */
export class SubscriptionLimit {
  private probe: { readonly subject: string; refusals: number } | undefined;
  private lastProbe: Promise<unknown> = Promise.resolve();

  constructor(private readonly inboxPrefix: string | undefined) {}

  /** Returns how many of the wanted subscriptions the server accepts. */
  spare(nats: NatsConnection, wanted: number): Promise<number> {
    // Probes take turns, because a refusal does not say which subscription it refers to.
    const spare = this.lastProbe.then(() => this.measure(nats, wanted));
    this.lastProbe = Promise.allSettled([spare]);
    return spare;
  }

  /** Returns the server's error as it should be reported, or `undefined` if a probe caused it. */
  explain(error: Error): Error | undefined {
    if (error instanceof PermissionViolationError && error.subject === this.probe?.subject) return undefined;
    if (!/maximum subscriptions exceeded/i.test(error.message)) return error;
    if (!this.probe) {
      return new BrokerError(
        'refused',
        'The server refused a subscription, because the connection has reached `max_subscriptions`. Some handlers ' +
          'or requests will get no messages. Raise that limit for the server, the account or the user.',
      );
    }
    this.probe.refusals++;
    return undefined;
  }

  private async measure(nats: NatsConnection, wanted: number): Promise<number> {
    // Earlier subscriptions get their own refusals first, so that those are reported.
    await refusalsArrived(nats);
    const probe = (this.probe = { subject: createInbox(this.inboxPrefix), refusals: 0 });
    try {
      // Opening and closing them in one write leaves no moment at which they could crowd out a real subscription.
      const opened = Array.from({ length: wanted }, () => nats.subscribe(probe.subject, { callback: () => {} }));
      for (const subscription of opened) subscription.unsubscribe();
      await refusalsArrived(nats);
      return Math.max(0, wanted - probe.refusals);
    } finally {
      this.probe = undefined;
    }
  }
}

async function refusalsArrived(nats: NatsConnection): Promise<void> {
  if (!(await finishesWithin(systemClock, ANSWER_TIMEOUT, nats.flush()))) {
    throw new BrokerError('unavailable', 'the server did not answer in time');
  }
  // The client passes a refusal on a few promise ticks after it has read it.
  await nextTurn();
}
