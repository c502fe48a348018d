import type { Server } from 'node:http';
import { PGlite } from '@electric-sql/pglite';
import { jest } from '@jest/globals';
import type { INestApplication, Type } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { JetStreamAdmin } from 'nest-jetstream';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import request from 'supertest';
import { CardCharged, ChargeCard, OrderPlaced, OverdueOrders, StockTimedOut } from './contracts/index.js';
import type { Order } from './orders/order.js';
import { OrdersModule } from './orders/orders.module.js';
import { PaymentGateway } from './payments/payment.gateway.js';
import { PaymentsModule } from './payments/payments.module.js';
import { Database } from './shared/database.js';
import { StockModule } from './stock/stock.module.js';

type Service = JetStreamTestHarness<INestApplication<Server>>;

const charge = jest.fn<PaymentGateway['charge']>();
const refund = jest.fn<PaymentGateway['refund']>();
// PGlite takes seconds to start, so the services and the tests share one. Each test has a new broker.
const pglite = new PGlite();
let orders: Service, payments: Service, stock: Service;

function start(module: Type, shareBrokerWith?: Service): Promise<Service> {
  const builder = Test.createTestingModule({ imports: [module] })
    .overrideProvider(Database)
    .useValue(new Database(pglite))
    .overrideProvider(PaymentGateway)
    .useValue({ charge, refund });
  const now = shareBrokerWith ? undefined : '2100-01-01T02:00:00Z';
  return JetStreamTestHarness.create(builder, { http: true, shareBrokerWith, now, stallTimeout: '30s' });
}

beforeAll(() => pglite.waitReady, 180_000);
afterAll(() => pglite.close());

beforeEach(async () => {
  charge.mockReset().mockResolvedValue('charged');
  refund.mockReset().mockResolvedValue('refunded');
  orders = await start(OrdersModule);
  payments = await start(PaymentsModule, orders);
  stock = await start(StockModule, orders);
  await pglite.exec('update shop_articles set free = 10');
});

afterEach(async () => {
  for (const service of [orders, payments, stock]) await service.close();
  await pglite.exec('drop schema nest_jetstream cascade; truncate shop_orders, shop_payments, shop_reservations');
});

const orderId = '42';
const http = (service: Service) => request(service.app.getHttpServer());
const post = (fields = {}) =>
  http(orders)
    .post('/orders')
    .send({ id: orderId, sku: 'mug', units: 2, ...fields });

async function checkOut(fields = {}): Promise<void> {
  await post(fields).expect(202);
  await orders.settle();
}

/** Holds a handler's messages back, and returns the function that lets them run. */
async function pause(service: Service, consumer: string): Promise<() => Promise<unknown>> {
  await service.get(JetStreamAdmin).pause(consumer);
  await service.settle();
  return () =>
    service
      .get(JetStreamAdmin)
      .resume(consumer)
      .then(() => service.settle());
}

async function outcome() {
  const { state, events } = (await http(orders).get(`/orders/${orderId}`).expect(200)).body as Order;
  const { mug } = (await http(stock).get('/stock')).body as { mug: number };
  const { timers } = await orders.get(JetStreamAdmin).listTimers();
  return {
    state,
    events: events.join(' '),
    freeMugs: mug,
    charges: charge.mock.calls.length,
    refunds: refund.mock.calls.length,
    timers: timers.length,
    deadLetters: [orders, payments, stock].flatMap((service) => service.deadLetters()).length,
  };
}

const SHIPPED = { state: 'shipped', freeMugs: 8, charges: 1, refunds: 0, timers: 0, deadLetters: 0 };
const CANCELLED = { ...SHIPPED, state: 'cancelled', freeMugs: 10 };

it('reserves, charges and ships, and leaves no timer', async () => {
  await checkOut();

  expect(await outcome()).toEqual({ ...SHIPPED, events: 'placed reserved charged shipped' });
  expect(charge).toHaveBeenCalledWith({ idempotencyKey: 'charge-42', orderId, cents: 1800 }, expect.any(AbortSignal));
});

it('charges nothing when the article is sold out', async () => {
  await checkOut({ units: 11 });

  expect(await outcome()).toEqual({ ...CANCELLED, events: 'placed sold-out', charges: 0 });
});

it('releases the stock when the card is declined', async () => {
  charge.mockResolvedValue('declined');

  await checkOut();

  expect(await outcome()).toEqual({ ...CANCELLED, events: 'placed reserved declined' });
});

it('starts once when a checkout is posted twice at once', async () => {
  // Requests at the same time need a server that stays open.
  await orders.app.listen(0, '127.0.0.1');

  await Promise.all([checkOut(), checkOut()]);

  expect(orders.published(OrderPlaced)).toHaveLength(1);
  expect(await outcome()).toMatchObject(SHIPPED);
});

it('refuses an invalid checkout, and another checkout under a used id', async () => {
  await checkOut();

  await post({ id: 'a.b' }).expect(400, /at id/);
  await post({ id: '43', sku: 'sofa' }).expect(400, /at sku/);
  await post({ units: 3 }).expect(409);

  await orders.settle();
  expect(orders.published(OrderPlaced)).toHaveLength(1);
});

it('keeps an early reply until the order is ready for it', async () => {
  const resume = await pause(stock, 'reserve');
  await checkOut();
  await orders.publish(ChargeCard.subject({ orderId }), { cents: 1800 });
  expect(await outcome()).toMatchObject({ state: 'reserving', events: 'placed charged' });

  await resume();

  expect(await outcome()).toEqual({ ...SHIPPED, events: 'placed charged reserved shipped' });
});

it('keeps a reply for an unknown order as a dead letter', async () => {
  await orders.publish(CardCharged.subject({ orderId }), {});
  await orders.advance('10s');

  expect(orders.deadLetters()).toMatchObject([{ error: { message: 'There is no order 42' } }]);
});

it('ignores a timer that fired before it could be cancelled', async () => {
  const resumeCharge = await pause(payments, 'charge');
  await checkOut();
  const resumeSaga = await pause(orders, 'checkout');
  await resumeCharge();
  await orders.advance('15m');

  await resumeSaga();

  expect(await outcome()).toEqual({ ...SHIPPED, events: 'placed reserved charged payment-timed-out shipped' });
});

it("does not end the payment step with the stock step's timer", async () => {
  const resume = await pause(payments, 'charge');
  await checkOut();

  await orders.publish(StockTimedOut.subject({ orderId }), {});
  await resume();

  expect(await outcome()).toMatchObject(SHIPPED);
});

it('releases the stock at the timeout, and refunds a charge that succeeds later', async () => {
  const resume = await pause(payments, 'charge');
  await checkOut();
  await orders.advance('14m');
  expect(await outcome()).toMatchObject({ state: 'charging', freeMugs: 8, timers: 1 });
  await orders.advance('1m');
  expect(await outcome()).toMatchObject({ state: 'expired', freeMugs: 10 });

  await resume();

  expect(await outcome()).toMatchObject({ ...CANCELLED, state: 'refunded', refunds: 1 });
  expect(refund).toHaveBeenCalledWith({ idempotencyKey: 'refund-42', orderId, cents: 1800 }, expect.any(AbortSignal));
});

it('releases the stock once when a card is declined after the timeout', async () => {
  charge.mockResolvedValue('declined');
  const resume = await pause(payments, 'charge');
  await checkOut();
  await orders.advance('15m');

  await resume();

  expect(await outcome()).toEqual({ ...CANCELLED, events: 'placed reserved payment-timed-out declined' });
});

it('holds no stock when the release overtakes the reservation', async () => {
  const resume = await pause(stock, 'reserve');
  await checkOut();
  expect(await orders.advance('5m')).toContainEqual(expect.objectContaining({ consumer: 'release', status: 'acked' }));

  await resume();

  expect(await outcome()).toEqual({ ...CANCELLED, events: 'placed stock-timed-out', charges: 0 });
});

it('waits for a provider that is down, with no dead letter', async () => {
  charge.mockRejectedValue(new Error('The provider is down'));
  for (const id of ['42', '43', '44', '45', '46']) await checkOut({ id });
  await orders.advance('30s');

  charge.mockResolvedValue('charged');
  await orders.advance('10s');

  expect(orders.published('orders.*.shipped')).toHaveLength(5);
  expect(payments.deadLetters()).toEqual([]);
});

it('reports an unfinished order at night', async () => {
  await checkOut({ id: '41' });
  await pause(stock, 'ship');
  await checkOut();

  await orders.advance('1h');

  expect(orders.published(OverdueOrders)).toMatchObject([{ data: { orders: [{ orderId, state: 'shipping' }] } }]);
});
