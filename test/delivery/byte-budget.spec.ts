import type { DeliveryInterceptor } from 'nest-jetstream';
import { allSettled, handler, publishAll, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { gate, range, sorted, until } from '../support/wait';

const MB = 1024 * 1024;
const LARGE = 900_000;

const jobs = (count: number, size: number) => range(count).map((n) => ({ n, filler: 'x'.repeat(size) }));

async function unsettledCount({ jsm }: Nats) {
  const consumers = await jsm.consumers.list('JOBS').next();
  return consumers.reduce((sum, { num_ack_pending: count }) => sum + count, 0);
}

describe('maxBufferedBytes', () => {
  it('bounds what twenty handlers hold together, and each message still runs once as a first delivery', async () => {
    const nats = await startNats('max_pending: 16MB');
    await publishAll(nats, 'jobs.run', jobs(8, LARGE));
    const runs: number[][] = range(20).map(() => []);
    let [running, most] = [0, 0];
    const release = gate();
    const controllers = runs.map((own, index) =>
      handler('jobs.run', { durable: `run${index}` }, async ({ n }, { deliveryCount }) => {
        own.push(deliveryCount === 1 ? n : -1);
        most = Math.max(most, ++running);
        await release.opened;
        running--;
      }),
    );
    const { errors } = await startApp(nats, { controllers, maxBufferedBytes: 8 * MB });

    await until(() => running >= 5);
    expect((await unsettledCount(nats)) * LARGE).toBeLessThanOrEqual(9 * MB);
    release.open();
    await allSettled(nats);

    expect(most * LARGE).toBeLessThanOrEqual(9 * MB);
    expect(runs.map(sorted)).toEqual(runs.map(() => range(8)));
    expect(errors.filter(({ source }) => source === 'connection')).toEqual([]);
  });

  it.each([100, LARGE])('leaves room for messages of %d bytes while another handler is stuck', async (size) => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.slow', jobs(16, LARGE));
    const release = gate();
    const [stuck, finished] = [[] as number[], [] as number[]];
    const controllers = [
      handler('jobs.slow', { durable: 'slow' }, ({ n }) => stuck.push(n) && release.opened),
      handler('jobs.fast', { durable: 'fast' }, ({ n }) => void finished.push(n)),
    ];
    await startApp(nats, { controllers, maxBufferedBytes: 8 * MB });
    await until(() => stuck.length >= 6);

    await publishAll(nats, 'jobs.fast', jobs(10, size));

    await until(() => finished.length === 10);
    expect(stuck.length * LARGE).toBeLessThanOrEqual(8 * MB);
    release.open();
    await allSettled(nats);
    expect(sorted(stuck)).toEqual(range(16));
  });

  it('lends most of the budget to one handler while the others are idle', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.busy', jobs(100, 100_000));
    const release = gate();
    let running = 0;
    const controllers = [
      ...range(30).map((n) => handler(`jobs.idle${n}`, { durable: `idle${n}` }, () => {})),
      handler('jobs.busy', { durable: 'busy', concurrency: 100 }, () => ++running && release.opened),
    ];
    await startApp(nats, { controllers, maxBufferedBytes: 8 * MB });

    // An equal share would be two messages.
    await until(() => running >= 25);
    expect(running * 100_000).toBeLessThanOrEqual(8 * MB);
    release.open();
  });

  it('delivers messages that are larger than the whole budget, one at a time', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', [...jobs(3, 10), ...jobs(6, LARGE).slice(3)]);
    const seen: number[] = [];
    const unsettled: number[] = [];
    const controller = handler('jobs.run', {}, async ({ n }) => {
      seen.push(n);
      if (n >= 4) unsettled.push(await unsettledCount(nats));
    });

    const { errors } = await startApp(nats, { controllers: [controller], maxBufferedBytes: 65_536 });
    await allSettled(nats);

    expect([sorted(seen), errors]).toEqual([range(6), []]);
    // The ack of the previous message may still be on its way.
    expect(Math.max(...unsettled)).toBeLessThanOrEqual(2);
  });

  it('names the handlers that fill the budget when one gets no room, and goes on when they finish', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.slow', jobs(1, LARGE));
    const [started, release] = [gate(), gate()];
    let isDone = false;
    const controllers = [
      handler('jobs.slow', { durable: 'slow' }, () => (started.open(), release.opened)),
      handler('jobs.other', { durable: 'other' }, () => void (isDone = true)),
    ];
    const { errors } = await startApp(nats, { controllers, maxBufferedBytes: 65_536 });
    await started.opened;
    await publishAll(nats, 'jobs.other', jobs(1, LARGE));

    expect(await until(() => errors[0])).toMatchObject({
      consumer: 'other',
      message: expect.stringContaining('the messages of slow fill `maxBufferedBytes` (65536)'),
    });
    expect(isDone).toBe(false);
    release.open();
    await until(() => isDone);
  });

  it("lets a handler take a message that fits its own share while another's message fills the budget", async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.slow', jobs(1, LARGE));
    const [started, release] = [gate(), gate()];
    const seen: number[] = [];
    const controllers = [
      handler('jobs.slow', { durable: 'slow' }, () => (started.open(), release.opened)),
      handler('jobs.other', { durable: 'other' }, ({ n }) => void seen.push(n)),
    ];
    const { errors } = await startApp(nats, { controllers, maxBufferedBytes: 800_000 });
    await started.opened;

    await publishAll(nats, 'jobs.other', jobs(5, 50_000));

    await until(() => seen.length === 5);
    expect(errors).toEqual([]);
    release.open();
  });

  it('warns once if it keeps a slow handler below its concurrency', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', jobs(12, LARGE));
    const release = gate();
    const controller = handler('jobs.run', { durable: 'run' }, async ({ n }) => {
      // The first message is slow, and the others keep the handler asking for more.
      if (n === 0) await release.opened;
      else await new Promise((resolve) => setTimeout(resolve, 400));
    });
    const { logs } = await startApp(nats, { controllers: [controller], maxBufferedBytes: 3 * MB });
    const warnings = () => logs.filter((line) => line.includes('`maxBufferedBytes`'));

    await until(() => warnings().length > 0);
    release.open();
    await allSettled(nats);

    expect(warnings()).toEqual([expect.stringMatching(/Consumer run holds only \d of the 32 messages/)]);
  });

  it("does not let a small message that is held for long keep the socket's buffer in memory", async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', jobs(20, 100));
    const payloads: unknown[] = [];
    const interceptor: DeliveryInterceptor = {
      async intercept(delivery, next) {
        await until(() => delivery.data.buffer.byteLength === delivery.data.length, 5000);
        return next();
      },
    };
    const controller = handler('jobs.run', { interceptors: [interceptor] }, (job) => void payloads.push(job));

    const { errors } = await startApp(nats, { controllers: [controller] });
    await allSettled(nats);

    expect(payloads).toEqual(expect.arrayContaining(jobs(20, 100)));
    expect(errors).toEqual([]);
  });

  it('gets its bytes back from pulls that a lost connection ended', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', jobs(30, 300_000));
    const seen = new Set<number>();
    let restarts = Promise.resolve();
    const restart = async () => {
      await nats.server.stop('SIGTERM');
      await nats.server.start();
    };
    const controller = handler('jobs.run', { ackWait: '1s' }, async ({ n }) => {
      if (n % 10 === 5 && !seen.has(n)) restarts = restarts.then(restart);
      seen.add(n);
      await restarts;
    });

    await startApp(nats, { controllers: [controller], maxBufferedBytes: MB });

    await until(() => seen.size === 30, 40_000);
    await restarts;
  });

  it.each([0, 1000, '32MB', 1.5 * MB + 0.5])('refuses %p at start', async (maxBufferedBytes) => {
    await expect(startApp(await startNats(), { maxBufferedBytes: maxBufferedBytes as number })).rejects.toThrow(
      /maxBufferedBytes.*a number of bytes from 65536/,
    );
  });
});
