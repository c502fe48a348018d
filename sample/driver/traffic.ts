import { setTimeout as sleep } from 'node:timers/promises';
import type { Sku } from '../orders/catalogue.js';
import type { Shop } from './shop.js';

/** About three hours of orders. The traffic then ends, which bounds all that it stores. */
const MAX_ORDERS = 50_000;
/** The first orders are placed at once, so that every kind of failure shows within seconds. */
const OPENING_RUSH = 70;

/** Places orders from the number `first` on, at a rate that rises and falls. An order's number decides its fate. */
export async function placeOrders(shop: Shop, first: number): Promise<void> {
  shop.provider.otherwise = (nth, orderId) => answerCharge(Number(orderId), nth);
  for (let order = first; order < first + MAX_ORDERS; order++) {
    // The first is a reply for an order that does not exist, which parks its key. The second is invalid.
    if (order % 100 === 13) await shop.publish(`orders.unknown-${order}.charged`, {});
    if (order % 59 === 0) await shop.publish(`payments.invalid-${order}.charge`, { cents: 'plenty' });
    await shop.checkOut(String(order), skuOf(order), 1 + (order % 3));

    const perSecond = 5 + 4 * Math.sin(Date.now() / 8000);
    if (order >= first + OPENING_RUSH) await sleep((Math.random() * 2000) / perSecond);
  }
}

function skuOf(order: number): Sku {
  if (order % 31 === 0) return 'rug';
  return order % 10 === 0 ? 'ticket' : 'mug';
}

function answerCharge(order: number, nth: number): number | Promise<number> {
  if (order % 23 === 0) return 402;
  // The waits are long enough to find order 42 while it is retrying, and to run its retry early.
  if (order % 200 === 42 && nth <= 4) return 429;
  // Five attempts and the circuit breaker's repeat fail, so the seventh call is a redrive.
  if (order % 67 === 0 && nth <= 6) return 500;
  if (order % 7 === 0 && nth <= 2) return 503;
  // A ticket has expired by then, and is refunded.
  if (order % 20 === 0) return sleep(3000, 204);
  return sleep(20 + Math.random() * 200, 204);
}
