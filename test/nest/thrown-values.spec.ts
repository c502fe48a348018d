import { Catch, UseFilters, UseInterceptors } from '@nestjs/common';
import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { throwError } from 'rxjs';
import { deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { decorated, deliverOne, TWO_QUICK_ATTEMPTS } from './one-message';
import { expectAllStored, throwAt, THROWN } from './thrown-values';

describe('any thrown value spends an attempt, and is stored with what it said', () => {
  it.each<[string, JetStreamHandlerOptions]>([
    ['in a plain handler', {}],
    ['in an ordered handler', { ordered: { key: (n: number) => `key ${n}` } }],
    ['in a batch handler', { batch: { size: 1, wait: 1 } }],
    ['with idempotency', { idempotency: true }],
    ['behind a delivery interceptor', { interceptors: [{ intercept: (_, next) => next() }] }],
  ])('%s', async (_, options) => {
    const nats = await startNats();
    const runs: number[] = [];
    const controller = handler('jobs.run', options, (payload: number | number[]) => {
      runs.push(Number(payload));
      throwAt(Number(payload));
    });
    const app = await startApp(nats, { controllers: [controller], defaults: TWO_QUICK_ATTEMPTS });

    await publishAll(nats, 'jobs.run', [...THROWN.keys()]);

    expectAllStored(await deadLetters(app, THROWN.length), runs);
    expect(app.errors).toEqual([]);
  });

  it("behind Nest's interceptors and filters", async () => {
    @Catch(SyntaxError, RangeError)
    class Rethrow {
      catch(error: unknown) {
        return throwError(() => error);
      }
    }
    const nats = await startNats();
    const runs: number[] = [];
    const below = [UseFilters(new Rethrow()), UseInterceptors({ intercept: (_, next) => next.handle() })];
    const { controllers } = decorated({ below }, async (n) => {
      runs.push(n as number);
      throwAt(n as number);
    });
    const app = await startApp(nats, { controllers, defaults: TWO_QUICK_ATTEMPTS });

    await publishAll(nats, 'jobs.run', [...THROWN.keys()]);

    expectAllStored(await deadLetters(app, THROWN.length), runs);
  });
});

it('keeps a NonRetryableError one when its message has no string form', async () => {
  const thrown = Object.assign(new NonRetryableError(), { message: Object.create(null) });

  expect(await deliverOne(decorated({}, () => Promise.reject(thrown)))).toMatchObject({
    attempts: [1],
    letters: [{ reason: 'non-retryable' }],
  });
});
