// Follows docs/migrating.md, step by step, from the real transports that it names.
import { Controller, Module, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  type ClientProxy,
  ClientProxyFactory,
  Ctx,
  EventPattern,
  type MicroserviceOptions,
  Payload,
  Transport,
} from '@nestjs/microservices';
import { RetentionPolicy } from 'nats';
import { Codecs, type JetStreamHandlerOptions } from 'nest-jetstream';
import { lastValueFrom, timeout } from 'rxjs';
import { replier, startWithClient } from '../nest/patterns-app';
import { allSettled, type AppOptions } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { type Nats, startNats } from '../support/nats-server';
import { sorted, until } from '../support/wait';

const { NatsJetStreamClientProxy, NatsJetStreamServer } = jest.requireActual('../../bench/peers');

const ORDERS = { name: 'ORDERS', subjects: ['orders.>'] };

let nats: Nats;
let byOld: number[];
let byNew: number[];

beforeEach(async () => {
  nats = await startNats();
  [byOld, byNew] = [[], []];
});

function listener(run: (order: { n: number }, ctx: any) => unknown, extras: JetStreamHandlerOptions = {}) {
  @Controller()
  class OrdersController {
    @EventPattern('orders.*.placed', extras)
    placed(@Payload() order: { n: number }, @Ctx() ctx: unknown) {
      return run(order, ctx);
    }
  }
  return OrdersController;
}

/** Returns the function that stops it. */
async function startOld(transport: MicroserviceOptions, controllers: Type[]) {
  @Module({ controllers })
  class OldModule {}
  const app = await NestFactory.createMicroservice(OldModule, { ...transport, logger: false, abortOnError: false });
  await app.listen();
  let closed: Promise<unknown> | undefined;
  const stop = () => (closed ??= app.close());
  onCleanup(stop);
  return stop;
}

const startNew = (options: AppOptions) =>
  startWithClient(nats, { service: 'billing', eventPatterns: true, streams: [], ...options });

async function emit(client: Pick<ClientProxy, 'emit'>, ...numbers: number[]) {
  for (const n of numbers) await lastValueFrom(client.emit(`orders.${n}.placed`, { n }), { defaultValue: undefined });
}

const ask = (client: Pick<ClientProxy, 'send'>, pattern: string) =>
  lastValueFrom(client.send(pattern, { sku: 'tea' }).pipe(timeout(5000)));

const stored = async () => (await nats.jsm.streams.info('ORDERS')).state.messages;

describe("migrating from Nest's NATS transport", () => {
  async function startBefore(...more: Type[]) {
    const stop = await startOld(
      { transport: Transport.NATS, options: { servers: nats.url, queue: 'billing-workers' } },
      [listener(({ n }) => byOld.push(n)), ...more, replier('ready', () => true)],
    );
    const client = ClientProxyFactory.create({ transport: Transport.NATS, options: { servers: nats.url } });
    onCleanup(() => client.close());
    // Nest's `listen` does not wait for the server to have its subscriptions.
    await until(() => ask(client, 'ready').catch(() => false));
    return { stop, client };
  }

  const startAfter = (...more: Type[]) =>
    startNew({
      streams: [ORDERS],
      codec: Codecs.nestEnvelope,
      requests: { queue: 'billing-workers' },
      controllers: [listener(({ n }) => byNew.push(n)), ...more],
    });

  it('handles each event once when publishers pause until the stream is there and the old service is gone', async () => {
    const old = await startBefore();
    await emit(old.client, 1, 2);
    await until(() => byOld.length === 2);

    await nats.jsm.streams.add(ORDERS);
    await old.stop();
    await emit(old.client, 3, 4);
    await ask(old.client, 'ready').catch(() => {}); // The server has taken what was sent before this.
    const { client } = await startAfter();
    await emit(old.client, 5);
    await emit(client, 6);

    await until(async () => (await stored()) === 4, 5000);
    await allSettled(nats, 'ORDERS');
    expect({ byOld, byNew: sorted(byNew) }).toEqual({ byOld: [1, 2], byNew: [3, 4, 5, 6] });
  });

  it('loses nothing without a pause, and repeats only what came between making the stream and stopping', async () => {
    const old = await startBefore();
    await emit(old.client, 1);
    await until(() => byOld.length === 1);

    await nats.jsm.streams.add(ORDERS);
    await emit(old.client, 2);
    await until(() => byOld.length === 2);
    await old.stop();
    await emit(old.client, 3);
    await startAfter();

    await until(async () => (await stored()) === 2, 5000);
    await allSettled(nats, 'ORDERS');
    expect({ byOld, byNew: sorted(byNew) }).toEqual({ byOld: [1, 2], byNew: [2, 3] });
  });

  it('emits events that a service still on the old transport reads whole', async () => {
    const seen: unknown[] = [];
    await startBefore(listener((order) => seen.push(order)));
    const { client } = await startAfter();

    await lastValueFrom(client.emit('orders.1.placed', { n: 1, data: 'gift' }));

    await until(() => seen.length > 0, 5000);
    expect(seen).toEqual([{ n: 1, data: 'gift' }]);
  });

  it('shares requests with the old instances, running each once, and then answers alone', async () => {
    let asked = 0;
    const old = await startBefore(replier('stock.level', () => byOld.push(asked) && 'old'));
    await startAfter(replier('stock.level', () => byNew.push(asked) && 'new'));

    await until(async () => {
      asked++;
      await ask(old.client, 'stock.level');
      return byOld.length > 0 && byNew.length > 0;
    });
    await old.stop();
    expect(byOld.length + byNew.length).toBe(asked);

    // Nest's transport closes without draining, and loses requests until the server has noticed.
    const reply = () => lastValueFrom(old.client.send('stock.level', {}).pipe(timeout(500))).catch(() => undefined);
    expect(await until(reply)).toBe('new');
  });
});

describe('migrating from @nestjs-plugins/nestjs-nats-jetstream-transport', () => {
  const OLD_CONSUMER = 'billing-orders__ALL_placed';
  const oldConsumer = () => nats.jsm.consumers.info('ORDERS', OLD_CONSUMER);

  async function startBefore({ retention = RetentionPolicy.Limits, neverAcks = 0, more = [] as Type[] } = {}) {
    const connectionOptions = { servers: nats.url, name: 'billing' };
    const strategy = new NatsJetStreamServer({
      connectionOptions,
      consumerOptions: { durable: 'billing', deliverGroup: 'billing', deliverTo: 'billing-inbox', manualAck: true },
      streamConfig: { ...ORDERS, retention },
    });
    const stop = await startOld({ strategy }, [
      listener(({ n }, ctx) => {
        if (n === neverAcks) return;
        byOld.push(n);
        ctx.message.ack();
      }),
      ...more,
    ]);
    const client = new NatsJetStreamClientProxy({ connectionOptions });
    await client.connect();
    onCleanup(() => client.close());
    return { stop, client };
  }

  /** Has the old service take 1 to 3 and stop, and its client publish 4 and 5 while no service runs. */
  async function runAndStopOld(options: Parameters<typeof startBefore>[0] = {}) {
    const { stop, client } = await startBefore(options);
    const unacked = options.neverAcks ? 1 : 0;
    await emit(client, 1, 2, 3);
    await until(async () => byOld.length === 3 - unacked && (await oldConsumer()).num_ack_pending === unacked);
    await stop();
    await emit(client, 4, 5);
    return client;
  }

  async function placeOfOld() {
    const { num_ack_pending: unacked, delivered, ack_floor: floor } = await oldConsumer();
    return (unacked === 0 ? delivered : floor).stream_seq + 1;
  }

  const startAfter = (extras?: JetStreamHandlerOptions) =>
    startNew({ controllers: [listener(({ n }) => byNew.push(n), extras)] });

  it.each([RetentionPolicy.Limits, RetentionPolicy.Interest])(
    'handles each event once on a stream with %s retention, starting where the old consumer stands',
    async (retention) => {
      const oldClient = await runAndStopOld({ retention });

      const { client } = await startAfter({ startAt: await placeOfOld() });
      await nats.jsm.consumers.delete('ORDERS', OLD_CONSUMER);
      await emit(oldClient, 6);
      await emit(client, 7);

      await allSettled(nats, 'ORDERS', 5000);
      expect({ byOld, byNew: sorted(byNew) }).toEqual({ byOld: [1, 2, 3], byNew: [4, 5, 6, 7] });
    },
  );

  it('handles each event once on a work queue, the unacked one too, once the old consumer is deleted', async () => {
    const oldClient = await runAndStopOld({ retention: RetentionPolicy.Workqueue, neverAcks: 2 });

    await nats.jsm.consumers.delete('ORDERS', OLD_CONSUMER);
    const { client } = await startAfter();
    await emit(oldClient, 6);
    await emit(client, 7);

    await allSettled(nats, 'ORDERS', 5000);
    expect({ byOld, byNew: sorted(byNew) }).toEqual({ byOld: [1, 3], byNew: [2, 4, 5, 6, 7] });
  });

  it('keeps an event that the old service left unacked, and repeats only those acked after it', async () => {
    await runAndStopOld({ neverAcks: 2 });

    await startAfter({ startAt: await placeOfOld() });
    await nats.jsm.consumers.delete('ORDERS', OLD_CONSUMER);

    await allSettled(nats, 'ORDERS', 5000);
    expect({ byOld, byNew: sorted(byNew) }).toEqual({ byOld: [1, 3], byNew: [2, 3, 4, 5] });
  });

  it("refuses to start on the old consumer's name, as it is a push consumer", async () => {
    await runAndStopOld();

    await expect(startAfter({ durable: OLD_CONSUMER })).rejects.toThrow('is a push consumer');
  });

  it('emits events that a service still on the old transport reads', async () => {
    await startBefore();
    const { client } = await startNew({});

    await emit(client, 1);

    await until(() => byOld.length > 0, 5000);
    expect(byOld).toEqual([1]);
  });

  it('answers the old client on the old subject, in its reply format, and the new client on a new one', async () => {
    const level = ({ sku }: { sku: string }) => `3 of ${sku}`;
    const old = await startBefore({ more: [replier('stock.level', level)] });
    await until(() => ask(old.client, 'stock.level').catch(() => false));

    await old.stop();
    const { client } = await startNew({
      controllers: [
        replier('stock.level', (query) => ({ response: level(query), isDisposed: true })),
        replier('stock.v2.level', level),
      ],
    });

    expect(await ask(old.client, 'stock.level')).toBe('3 of tea');
    expect(await ask(client, 'stock.v2.level')).toBe('3 of tea');
  });
});
