import type { JetStreamHandlerOptions } from 'nest-jetstream';
import type { JetStreamTestHarness } from 'nest-jetstream/testing';
import { handler } from '../support/app';
import { startHarness } from './start';

const ORDERS = { name: 'ORDERS', subjects: ['orders.>'] };

const startOwner = (shareBrokerWith?: JetStreamTestHarness, module: Parameters<typeof startHarness>[0] = {}) =>
  startHarness({ service: 'orders', streams: [ORDERS], ...module }, { shareBrokerWith });

function reader(options: JetStreamHandlerOptions) {
  const runs: unknown[] = [];
  const controllers = [handler('orders.{id}', options, (payload) => runs.push(payload))];
  const start = (shareBrokerWith?: JetStreamTestHarness) =>
    startHarness({ service: 'billing', controllers }, { shareBrokerWith });
  return { runs, start };
}

describe.each<[JetStreamHandlerOptions, string]>([
  [{}, 'OTHER_SERVICES'],
  [{ ordered: { key: 'id' } }, 'OTHER_SERVICES'],
  [{ durable: 'bound', bind: true }, 'OTHER_SERVICES'],
  [{ stream: 'ORDERS' }, 'ORDERS'],
  [{ stream: 'ORDERS', ordered: { key: 'id' } }, 'ORDERS'],
  [{ stream: 'COPY' }, 'COPY'],
])('a handler with %j, whose stream another service declares,', (options, earlyStream) => {
  it('gets each message once if it starts last', async () => {
    const { runs, start } = reader(options);
    const orders = await startOwner();
    await start(orders);

    expect(await orders.publish('orders.1', 1)).toMatchObject([
      { status: 'acked', stream: options.stream ?? 'ORDERS' },
    ]);
    expect(runs).toEqual([1]);
  });

  it('gets each message once if it starts first, also after a restart', async () => {
    const { runs, start } = reader(options);
    const billing = await start();
    await billing.publish('orders.1', 1);
    const orders = await startOwner(billing);

    expect(await orders.publish('orders.1', 2)).toMatchObject([{ status: 'acked', stream: earlyStream }]);
    await billing.close();
    await orders.publish('orders.1', 3);
    await start(orders);

    expect(runs).toEqual([1, 2, 3]);
    expect(orders.published().map(({ data }) => data)).toEqual([1, 2, 3]);
  });
});

describe('a stream that is declared late', () => {
  it('has what was published before, and deduplicates against it', async () => {
    const runs: unknown[] = [];
    const billing = await startHarness({ service: 'billing' });
    await billing.publish('orders.1', 1, { id: 'one' });

    const orders = await startOwner(billing, { controllers: [handler('orders.*', {}, (n) => runs.push(n))] });

    expect(runs).toEqual([1]);
    expect(await orders.publish('orders.1', 1, { id: 'one' })).toMatchObject([{ status: 'duplicate' }]);
  });

  it('has its declared settings instead of those of its stand-in', async () => {
    const billing = await reader({ stream: 'ORDERS' }).start();

    await startOwner(billing, { streams: [{ ...ORDERS, storage: 'memory' }] });

    await expect(billing.publish('orders.1', 1, { delay: '1m' })).rejects.toThrow('allow_msg_schedules');
  });

  it.each([{}, { ordered: { key: 'id' } }])('redelivers to early and late handlers with %j', async (options) => {
    const billing = await reader(options).start();
    await billing.publish('unrelated');
    const orders = await startOwner(billing, { controllers: [handler('orders.{id}', options, () => {})] });
    await orders.publish('orders.1', 1);

    const again = await orders.redeliver(orders.published('orders.1')[0]!);

    expect(again.map(({ service, subject }) => `${service} ${subject}`).sort()).toEqual([
      'billing orders.1',
      'orders orders.1',
    ]);
  });
});
