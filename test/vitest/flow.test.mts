import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import request from 'supertest';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { BillingModule, OrdersController, OrdersModule } from './services.mjs';

const quiet = { log() {}, warn() {}, error() {} };
const builder = (module: typeof OrdersModule) => Test.createTestingModule({ imports: [module] }).setLogger(quiet);

afterEach(() => void vi.useRealTimers());

describe.each([
  ['Express', () => true as const],
  ['Fastify', () => new FastifyAdapter()],
])('a flow through two services on %s', (_, http) => {
  it.each(['real', 'fake'])('is retried and completes, with %s timers', async (timers) => {
    if (timers === 'fake') vi.useFakeTimers();
    const orders = await JetStreamTestHarness.create(builder(OrdersModule), { http: http() });
    const billing = await JetStreamTestHarness.create(builder(BillingModule), { shareBrokerWith: orders });
    billing.failNextPublish();

    await request(orders.app.getHttpServer()).post('/orders').send({ cents: 5 }).expect(201);

    expect(await orders.settle()).toMatchObject([{ service: 'billing', status: 'retrying' }]);
    await orders.advance('1h');
    expect(orders.get(OrdersController).paid).toEqual([{ cents: 5 }]);
    await Promise.all([orders.close(), billing.close()]);
  });
});
