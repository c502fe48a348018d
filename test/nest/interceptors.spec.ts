import { type NestInterceptor, UseInterceptors } from '@nestjs/common';
import { NonRetryableError } from 'nest-jetstream';
import { catchError, finalize, map, type Observable, of, retry, tap, throwError, timeout } from 'rxjs';
import { allSettled, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { gate, until } from '../support/wait';
import { ACKED, decline, DECLINED, DECLINED_TWICE, decorated, deliverOne, TWO_QUICK_ATTEMPTS } from './one-message';

function piping(change: (result: Observable<unknown>) => Observable<unknown>) {
  const interceptor: NestInterceptor = { intercept: (_, next) => change(next.handle()) };
  return { above: [UseInterceptors(interceptor)] };
}

describe('a Nest interceptor', () => {
  it("sees the method's result", async () => {
    const results: unknown[] = [];
    const watching = piping(tap((value) => results.push(value)));

    expect(await deliverOne(decorated(watching, async () => 'done'))).toEqual(ACKED);
    expect(results).toEqual(['done']);
  });

  it('can answer in place of the method', async () => {
    expect(await deliverOne(decorated(piping(() => of('cached'))))).toEqual({ ...ACKED, attempts: [] });
  });

  it('can call the method again within one attempt', async () => {
    let calls = 0;
    const failsOnce = () => ++calls === 1 && decline();

    expect(await deliverOne(decorated(piping(retry(1)), failsOnce))).toEqual({ ...ACKED, attempts: [1, 1] });
  });

  it.each([
    ['passes on', piping((result) => result)],
    ['swallows', piping(catchError(() => of('fine')))],
    ['replaces', piping(catchError(() => throwError(() => new Error('something went wrong'))))],
  ])("leaves the method's error retried and in the dead letter when it %s it", async (_, decorators) => {
    expect(await deliverOne(decorated(decorators, decline))).toMatchObject(DECLINED_TWICE);
  });

  it('can turn an error into a NonRetryableError', async () => {
    const mapping = piping(catchError(() => throwError(() => new NonRetryableError('hopeless'))));

    expect(await deliverOne(decorated(mapping, decline))).toMatchObject({
      attempts: [1],
      letters: [{ reason: 'non-retryable', error: { message: 'hopeless' } }],
    });
  });

  it('is retried when it fails before the method', async () => {
    expect(await deliverOne(decorated(piping(decline)))).toMatchObject({ ...DECLINED_TWICE, attempts: [] });
  });

  it('is reported, and the message acked, when it fails after the method succeeded', async () => {
    expect(await deliverOne(decorated(piping(map(decline))))).toMatchObject({
      ...ACKED,
      errors: [{ source: 'hook', message: 'card declined', subject: 'jobs.run', sequence: 1 }],
    });
  });
});

describe('an rxjs timeout()', () => {
  /** Returns the application once the timeout has fired and the message has been extended after that. */
  async function timedOutWhile(run: () => Promise<unknown>) {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    let extensionsAtTimeout = Infinity;
    const noteTimeout = finalize(() => (extensionsAtTimeout = proxy.acks('+WPI').length));
    const { controllers, attempts } = decorated(
      piping((result) => result.pipe(timeout(10), noteTimeout)),
      run,
    );
    const app = await startApp(proxy, { controllers, defaults: { ...TWO_QUICK_ATTEMPTS, ackWait: '450ms' } });
    await publishAll(nats, 'jobs.run', [1]);
    const settlements = () => [...proxy.acks('+ACK'), ...proxy.acks('-NAK'), ...proxy.acks('+TERM')];
    await until(() => proxy.acks('+WPI').length > extensionsAtTimeout || settlements().length > 0);
    return { nats, app, attempts, settlements };
  }

  it('does not settle a message whose method still runs, and a late success is acked', async () => {
    const release = gate();
    const { nats, app, attempts, settlements } = await timedOutWhile(() => release.opened);
    const early = settlements();

    release.open();
    await allSettled(nats);

    expect(early).toEqual([]);
    expect(attempts).toEqual([1]);
    expect(await app.admin.listDeadLetters()).toEqual([]);
    expect(app.errors).toMatchObject([{ source: 'hook', error: { name: 'TimeoutError' } }]);
  });

  it("leaves a late failure to be retried with the method's own error", async () => {
    const release = gate();
    const { nats, app, attempts, settlements } = await timedOutWhile(() => release.opened.then(decline));
    const early = settlements();

    release.open();
    await allSettled(nats);

    expect(early).toEqual([]);
    expect(attempts).toEqual([1, 2]);
    expect(await app.admin.listDeadLetters()).toMatchObject([{ error: DECLINED }]);
  });

  it('keeps the method from starting once the message was given up during a slow pipe', async () => {
    const release = gate();
    const pipes = [{ transform: () => release.opened }];
    const { attempts, letters } = await deliverOne(decorated({ ...piping(timeout(10)), pipes }));

    release.open();
    await new Promise(setImmediate);

    expect(letters).toMatchObject([{ reason: 'exhausted', error: { name: 'TimeoutError' } }]);
    expect(attempts).toEqual([]);
  });
});
