import { jetstreamManager, type JetStreamManager } from '@nats-io/jetstream';
import { connect, type NatsConnection } from '@nats-io/transport-node';
import type { Sku } from '../orders/catalogue.js';
import type { Order } from '../orders/order.js';
import { connection } from '../shared/options.js';
import { Provider } from './provider.js';
import { Service } from './service.js';

export const databaseName = process.env.DATABASE_URL ? 'PostgreSQL' : 'PGlite';

/** The running shop: its processes, its payment provider, and a plain connection to its NATS server. */
export class Shop {
  readonly provider = new Provider();
  /** Two instances, so that two requests can meet in the database. PGlite serves only one process. */
  readonly orders = Array.from({ length: process.env.DATABASE_URL ? 2 : 1 }, () => new Service('orders'));
  readonly payments = new Service('payments');
  readonly stock = new Service('stock');
  readonly services = [...this.orders, this.payments, this.stock];

  private constructor(
    readonly nats: NatsConnection,
    readonly server: JetStreamManager,
  ) {}

  static async connect(): Promise<Shop> {
    const nats = await connect(connection).catch((cause: Error) => {
      throw new Error(`No NATS server at ${connection.servers}: ${cause.message}`, { cause });
    });
    const { version } = nats.info!;
    if (version.localeCompare('2.14', 'en', { numeric: true }) < 0) {
      throw new Error(`The sample's timers need nats-server 2.14 or later, and this is ${version}.`);
    }
    const shop = new Shop(nats, await jetstreamManager(nats));
    await shop.provider.listen();
    return shop;
  }

  /** Starts the services that are not running. */
  async start(): Promise<void> {
    const stopped = this.services.filter((service) => !service.isRunning);
    await Promise.all(stopped.map((service) => service.start(this.provider.url)));
  }

  checkOut(id: string, sku: Sku, units: number, instance = this.orders[0]!): Promise<Order> {
    return instance.post<Order>('/orders', { id, sku, units });
  }

  /** Publishes as any other client could, with no contract to check the payload. */
  async publish(subject: string, payload: object): Promise<void> {
    await this.server.jetstream().publish(subject, JSON.stringify(payload));
  }

  printLogs(): void {
    for (const { name, log } of this.services) console.error(`\nThe log of ${name}:\n${log}`);
  }

  async close(): Promise<void> {
    await Promise.all(this.services.map((service) => service.stop()));
    this.provider.close();
    await this.nats.close();
  }
}
