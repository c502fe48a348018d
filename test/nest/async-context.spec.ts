import { AsyncLocalStorage } from 'node:async_hooks';
import { Controller, UseGuards } from '@nestjs/common';
import { MessagePattern } from '@nestjs/microservices';
import { type Codec, JetStreamClientProxy, JetStreamHandler, type JetStreamHandlerOptions } from 'nest-jetstream';
import { firstValueFrom } from 'rxjs';
import { handler, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { decline } from './one-message';

const COUNT = 40;

/** Notes what each caller finds in a store, and then leaves a value there. */
function polluter() {
  const storage = new AsyncLocalStorage<string>();
  onCleanup(() => storage.disable());
  const found: (string | undefined)[] = [];
  const pollute = () => {
    found.push(storage.getStore());
    storage.enterWith('of another message');
    return true;
  };
  return { storage, found, pollute };
}

const CLEAN = range(COUNT).map(() => undefined);

describe('each message starts in a clean async context', () => {
  it.each<[string, JetStreamHandlerOptions]>([
    ['a plain handler', {}],
    ['an ordered handler', { ordered: { key: 'key', partitions: 1 } }],
    ['a batch handler', { batch: { size: 1, wait: 1 } }],
    ['a handler with idempotency and a rate limit', { idempotency: true, rateLimit: { max: 1000, per: '1s' } }],
  ])("after a guard's enterWith in %s", async (_, options) => {
    const nats = await startNats();
    const { storage, found, pollute } = polluter();
    const inHandler: unknown[] = [];
    @Controller()
    class Jobs {
      @JetStreamHandler('jobs.{key}', { concurrency: 2, ...options })
      @UseGuards({ canActivate: pollute })
      run() {
        inHandler.push(storage.getStore());
      }
    }
    await startApp(nats, { controllers: [Jobs] });

    await publishAll(nats, 'jobs.run', range(COUNT));
    await until(() => inHandler.length === COUNT);

    expect(found).toEqual(CLEAN);
    expect(inHandler).not.toContain(undefined);
  });

  const decoding = (pollute: () => unknown): Codec => ({ encode: () => new Uint8Array(), decode: pollute });

  it.each<[string, (pollute: () => unknown) => JetStreamHandlerOptions]>([
    ['a codec', (pollute) => ({ codec: decoding(pollute) })],
    ['a delivery interceptor', (pollute) => ({ interceptors: [{ intercept: (_, next) => (pollute(), next()) }] })],
    ['an ordering key', (pollute) => ({ ordered: { key: (n: number) => (pollute(), `${n}`) } })],
    ['an idempotency key', (pollute) => ({ idempotency: { key: (n: number) => (pollute(), `${n}`) } })],
  ])('after the enterWith of %s', async (_, optionsWith) => {
    const nats = await startNats();
    const { found, pollute } = polluter();
    let runs = 0;
    const controller = handler('jobs.run', { concurrency: 2, ...optionsWith(pollute) }, () => runs++);
    await startApp(nats, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', range(COUNT));
    await until(() => runs === COUNT);

    expect(found).toEqual(CLEAN);
  });

  it("after a listener's enterWith, and one at start-up", async () => {
    const nats = await startNats();
    const { storage, found, pollute } = polluter();
    const inHandler: unknown[] = [];
    const controller = handler('jobs.run', { concurrency: 1, retry: { attempts: 1 } }, () => {
      inHandler.push(storage.getStore());
      decline();
    });
    const { server } = await storage.run('of start-up', () => startApp(nats, { controllers: [controller] }));
    server.on('deadLetter', pollute);

    await publishAll(nats, 'jobs.run', range(COUNT));
    await until(() => found.length === COUNT);

    expect([found, inHandler]).toEqual([CLEAN, CLEAN]);
  });

  it("and a batch in that of none of its messages' interceptors", async () => {
    const nats = await startNats();
    const { storage } = polluter();
    const found: unknown[] = [];
    const options: JetStreamHandlerOptions = {
      batch: { size: 2, wait: '1m' },
      interceptors: [{ intercept: ({ id }, next) => storage.run(id, next) }],
    };
    await startApp(nats, { controllers: [handler('jobs.run', options, () => found.push(storage.getStore()))] });

    await publishAll(nats, 'jobs.run', [1, 2]);
    await until(() => found.length > 0);

    expect(found).toEqual([undefined]);
  });

  it('and so does each request', async () => {
    const { found, pollute } = polluter();
    @Controller()
    class Stock {
      @MessagePattern('stock.level')
      @UseGuards({ canActivate: pollute })
      level() {
        return 1;
      }
    }
    const { app } = await startApp(await startNats(), { controllers: [Stock], requests: { concurrency: 2 } });

    await Promise.all(range(COUNT).map((n) => firstValueFrom(app.get(JetStreamClientProxy).send('stock.level', n))));

    expect(found).toEqual(CLEAN);
  });
});
