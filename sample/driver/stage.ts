import { randomUUID } from 'node:crypto';
import { type ConsumerMessages, DeliverPolicy } from '@nats-io/jetstream';
import type { INestApplicationContext } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { JetStreamAdmin, JetStreamModule } from 'nest-jetstream';
import { FINAL_STATES, type Order } from '../orders/order.js';
import { connection } from '../shared/options.js';
import type { Shop } from './shop.js';
import { until } from './until.js';

/** Something that was seen, and whether it is what the shop promises. */
export type Finding = [seen: string, held: boolean];

const STREAMS = ['ORDERS', 'PAYMENTS', 'STOCK'];

/**
 * Watches what becomes of the orders. It asks the provider, the HTTP routes and a plain NATS client wherever it can, so
 * that the library is not the witness of its own guarantees.
 */
export class Stage {
  private readonly startedAt = new Date();
  private readonly messages: { orderId?: string; step?: string; storedAt: number }[] = [];
  private readonly readers: ConsumerMessages[] = [];
  private readonly apps = new Map<string, INestApplicationContext>();
  private readonly finished = new Map<string, Order>();
  private firstLevels: Record<string, number> = {};

  constructor(readonly shop: Shop) {}

  async open(): Promise<void> {
    this.firstLevels = await this.shop.stock.get('/stock');
    for (const stream of STREAMS) {
      const { state } = await this.shop.server.streams.info(stream);
      const from = { deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: state.last_seq + 1 };
      const consumer = await this.shop.server.jetstream().consumers.get(stream, from);
      const reader = await consumer.consume({
        callback: ({ subject, info }) => {
          const [, orderId, step] = subject.split('.');
          this.messages.push({ orderId, step, storedAt: info.timestampNanos });
        },
      });
      this.readers.push(reader);

      // A module with no handlers and a service's name can administer that service.
      const service = stream.toLowerCase();
      const module = JetStreamModule.forRoot({ service, connection });
      this.apps.set(service, await NestFactory.createApplicationContext(module, { logger: ['error', 'warn'] }));
    }
  }

  /** The id is unique, because the server and the database may remember the orders of an earlier run. */
  newOrderId(): string {
    return randomUUID();
  }

  admin(service: string): JetStreamAdmin {
    return this.apps.get(service)!.get(JetStreamAdmin);
  }

  /** Returns the order's commands and events, in the order in which the server stored them. */
  stepsOf(id: string): string[] {
    const own = this.messages.filter(({ orderId }) => orderId === id);
    return own.sort((a, b) => a.storedAt - b.storedAt).map(({ step }) => step!);
  }

  async untilStep(id: string, step: string): Promise<void> {
    await until(`"${step}" after ${this.stepsOf(id).join(', ') || 'the checkout'}`, () =>
      this.stepsOf(id).includes(step),
    );
  }

  /** Waits for the order's end, and compares its messages and its money with what is expected. */
  async outcomeOf(id: string, state: Order['state'], steps: string, ignoredStep?: string): Promise<Finding[]> {
    const order = await until(`order ${id} to finish`, async () => {
      const found = await this.shop.orders[0]!.get<Order>(`/orders/${id}`);
      return FINAL_STATES.includes(found.state) ? found : undefined;
    }).catch((cause: Error) => {
      throw new Error(`An order is stuck after ${this.stepsOf(id).join(', ')}: ${cause.message}`, { cause });
    });
    this.finished.set(id, order);
    if (order.state !== state) return [[`the order is ${order.state} after ${this.stepsOf(id).join(', ')}`, false]];
    for (const step of steps.split(', ')) await this.untilStep(id, step);
    await this.settled();

    const seen = this.stepsOf(id)
      .filter((step) => step !== ignoredStep)
      .join(', ');
    const { charges, refunds, cents } = this.shop.provider.accountOf(id);
    return [
      [seen, seen === steps],
      [
        `the order is ${state}; charges: ${charges}, refunds: ${refunds}, paid: ${cents} cents`,
        charges <= 1 && cents === (state === 'shipped' ? order.cents : 0),
      ],
    ];
  }

  /** Checks the shop as a whole, after all orders have finished. */
  async audit(): Promise<Finding[]> {
    await this.settled();
    const orders = [...this.finished.values()];
    const shipped = orders.filter(({ state }) => state === 'shipped');
    const paid = sum(orders.map(({ id }) => this.shop.provider.accountOf(id).cents));
    const due = sum(shipped.map(({ cents }) => cents));
    const findings: Finding[] = [
      [
        `${shipped.length} of ${orders.length} orders shipped, worth ${due} cents; the provider took ${paid}`,
        paid === due,
      ],
    ];
    for (const [sku, free] of Object.entries(await this.shop.stock.get<Record<string, number>>('/stock'))) {
      const gone = this.firstLevels[sku]! - free;
      const sent = sum(shipped.filter((order) => order.sku === sku).map(({ units }) => units));
      findings.push([`${sku}: ${sent} shipped, ${gone} gone from the stock`, gone === sent]);
    }
    const pages = await Promise.all(
      orders.map(({ id }) => this.admin('orders').listTimers({ subject: `orders.${id}.*` })),
    );
    const timers = pages.flatMap((page) => page.timers).length;
    const letters = (await this.deadLetters()).filter(({ subject }) =>
      this.finished.has(subject.split('.')[1]!),
    ).length;
    return [...findings, [`these orders left ${timers} timers and ${letters} dead letters`, timers + letters === 0]];
  }

  /** Returns the dead letters of this run. */
  async deadLetters() {
    const services = [...this.apps.keys()];
    const pages = await Promise.all(
      services.map((name) => this.admin(name).listDeadLetters({ since: this.startedAt })),
    );
    return pages.flat();
  }

  /** Waits until the server has nothing left to deliver or redeliver. */
  async settled(): Promise<void> {
    for (const stream of STREAMS) {
      await until(`every message of ${stream} to be settled`, async () => {
        const consumers = await this.shop.server.consumers.list(stream).next();
        // The others are readers such as this class's own, which an earlier run may have left.
        const handlers = consumers.filter(({ config }) => config.durable_name);
        return handlers.every((consumer) => consumer.num_pending + consumer.num_ack_pending === 0);
      });
    }
  }

  async close(): Promise<void> {
    for (const reader of this.readers) await reader.close();
    for (const app of this.apps.values()) await app.close();
  }
}

const sum = (numbers: number[]) => numbers.reduce((total, number) => total + number, 0);
