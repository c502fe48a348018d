import { PGlite } from '@electric-sql/pglite';
import { Body, Controller, Post } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { JetStreamSqlModule, type JetStreamSqlOptions, Outbox, pgDatabase, pgliteDatabase } from 'nest-jetstream/sql';
import request from 'supertest';
import { MODES, txHandler } from '../sql/support';
import { onCleanup } from '../support/cleanup';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { gate, range, sorted } from '../support/wait';
import { startHarness, startHybrid } from './start';

interface Store {
  readonly options: JetStreamSqlOptions;
  transaction(work: (tx: object) => Promise<unknown>): Promise<unknown>;
}

const pglites = [new PGlite(), new PGlite()];
afterAll(() => Promise.all(pglites.map((each) => each.close())));

async function onPglite(index: number): Promise<Store> {
  const pglite = pglites[index]!;
  await pglite.exec('drop schema if exists nest_jetstream cascade');
  return { options: { database: pgliteDatabase(pglite) }, transaction: (work) => pglite.transaction(work) };
}

async function onPostgres(): Promise<Store> {
  const db = await startDatabase();
  const transaction: Store['transaction'] = async (work) => {
    const tx = await db.begin();
    await work(tx);
    await tx.query('commit');
  };
  return { options: { database: pgDatabase(db.pool()), schema: db.schema }, transaction };
}

const sql = ({ options }: Store) => [JetStreamSqlModule.forRoot(options)];

function flowTests(open: (index: number) => Promise<Store>) {
  describe.each(MODES)('with transactional: %s', (transactional) => {
    const step = (from: string, to: string) =>
      txHandler(from, { transactional }, ({ tx, outbox, payload }) => outbox.publish(tx, to, payload));

    async function start() {
      const [ordersStore, billingStore] = [await open(0), await open(1)];
      @Controller('orders')
      class Orders {
        constructor(private readonly outbox: Outbox) {}

        @Post()
        async place(@Body() { n }: { n: number }) {
          await ordersStore.transaction((tx) => this.outbox.publish(tx, 'orders.placed', n));
        }
      }
      const orders = await startHybrid(
        {
          service: 'orders',
          streams: [{ name: 'ORDERS', subjects: ['orders.>'] }],
          imports: sql(ordersStore),
          controllers: [Orders, step('payments.taken', 'orders.confirmed')],
        },
        { http: new FastifyAdapter(), stallTimeout: '20s' },
      );
      const startBilling = () =>
        startHarness(
          {
            service: 'billing',
            streams: [{ name: 'PAYMENTS', subjects: ['payments.>'] }],
            imports: sql(billingStore),
            controllers: [step('orders.placed', 'payments.taken')],
          },
          { shareBrokerWith: orders },
        );
      const place = (n: number) => request(orders.app.getHttpServer()).post('/orders').send({ n }).expect(201);
      const confirmed = () => orders.published<number>('orders.confirmed').map(({ data }) => data);
      return { orders, billing: await startBilling(), startBilling, place, confirmed };
    }

    it('goes from a route through both outboxes and back', async () => {
      const { billing, place, confirmed } = await start();

      await place(1);

      expect(await billing.settle()).toMatchObject([
        { service: 'billing', subject: 'orders.placed', status: 'acked' },
        { service: 'orders', subject: 'payments.taken', status: 'acked' },
      ]);
      expect(confirmed()).toEqual([1]);
    });

    it("waits for the clock when the other service's relay fails", async () => {
      const { orders, billing, place, confirmed } = await start();
      billing.failNextPublish();

      await place(1);
      await orders.settle();
      expect(confirmed()).toEqual([]);

      await orders.advance('1s');
      expect(confirmed()).toEqual([1]);
    });

    it('commits each order once through a restart and a second instance', async () => {
      const { orders, billing, startBilling, place, confirmed } = await start();
      await billing.close();
      await place(0);
      await orders.settle();
      expect(confirmed()).toEqual([]);

      await startBilling();
      await startBilling();
      for (const n of [1, 2, 3]) await place(n);
      await orders.settle();

      expect(sorted(confirmed())).toEqual(range(4));
      expect(await orders.redeliver(orders.published('orders.placed')[0]!)).toMatchObject([{ status: 'duplicate' }]);
    });
  });
}

describe('a flow through two services on PGlite', () => {
  flowTests(onPglite);

  it('names the service whose database does not answer', async () => {
    const store = await onPglite(0);
    const shop = await startHarness({});
    await startHarness({ service: 'billing', imports: sql(store) }, { shareBrokerWith: shop });
    const [opened, release] = [gate(), gate()];
    const transaction = store.transaction(() => (opened.open(), release.opened));
    onCleanup(() => (release.open(), transaction));
    await opened.opened;

    await expect(shop.settle()).rejects.toThrow('The database of billing did not answer within 2s');
  });
});

describeOnPostgres('a flow through two services on PostgreSQL', () => flowTests(onPostgres));
