import { setTimeout as sleep } from 'node:timers/promises';
import type { JetStreamPublisher } from 'nest-jetstream';
import type { Provider } from './provider.js';

/** About three hours of orders. The traffic then ends, which bounds all that it stores. */
const MAX_ORDERS = 50_000;
/** The first orders are placed at once, so that every kind of failure shows within seconds. */
const OPENING_RUSH = 70;
const SKUS = ['kettle', 'lamp', 'mug', 'rug'];

/** An order's number decides its fate. A handler makes five attempts, so a sixth call is a redrive. */
export function scriptProviders(payments: Provider, mail: Provider): void {
  payments.scriptOthers((nth, orderId) => {
    const order = Number(orderId);
    if (order % 23 === 0) return 402;
    if (order % 17 === 0 && nth <= 5) return 503;
    if (order % 7 === 0 && nth <= 2) return 429;
    return sleep(20 + Math.random() * 200, 204);
  });
  // The second mail of order 13 fails five times, which parks the order.
  mail.scriptOthers((nth, orderId) => (Number(orderId) % 2000 === 13 && nth > 1 && nth <= 6 ? 503 : 204));
}

/** Places orders from the number `first` on, at a rate that rises and falls. */
export async function placeOrders(publisher: JetStreamPublisher, first: number, hasTimers: boolean): Promise<void> {
  for (let order = first; order < first + MAX_ORDERS; order++) {
    const cents = order % 59 === 0 ? 'plenty' : 500 + ((order * 731) % 9000);
    await publisher.publish(`orders.${order}.placed`, { cents, customer: `customer-${order % 97}@example.com` });
    for (const step of ['packed', 'shipped', 'delivered']) {
      await publisher.publish(`orders.${order}.parcel.${step}`, {});
    }
    if (hasTimers && order % 6 === 0) {
      await publisher.publish(`orders.${order}.invoice.due`, { cents }, { timer: 'reminder', delay: '15m' });
    }
    if (order % 3 === 0) {
      await publisher.publish(`stock.${SKUS[order % SKUS.length]}.moved.${order}`, { units: 1 + (order % 5) });
    }
    const perSecond = 5 + 4 * Math.sin(Date.now() / 8000);
    if (order >= first + OPENING_RUSH) await sleep((Math.random() * 2000) / perSecond);
  }
}
