import { BackoffInterceptor, NonRetryableError, RetryAfter } from 'nest-jetstream';
import type { BackoffOptions } from '../../lib/core/retries/backoff';
import { ACK, deferred, fakeDelivery, useFakeTimers } from './fakes';

useFakeTimers();
afterEach(() => jest.restoreAllMocks());

const error = new Error('failed');
const create = (options: Partial<BackoffOptions> = {}) => new BackoffInterceptor({ onError: () => {}, ...options });
const fail = (interceptor: BackoffInterceptor, attempt: number, thrown: unknown = error) =>
  interceptor.intercept(fakeDelivery({ attempt, deliveryCount: 99 }), () => Promise.reject(thrown));

describe('BackoffInterceptor', () => {
  it('passes on an outcome, and sets no timer without a timeout', async () => {
    const outcome = create().intercept(fakeDelivery(), async () => ACK);

    expect(jest.getTimerCount()).toBe(0);
    expect(await outcome).toBe(ACK);
  });

  it('retries by the attempt and not the delivery count, until no attempt is left', async () => {
    const interceptor = create({ attempts: 3, backoff: ['1s', '10s'] });

    expect(await Promise.all([1, 2, 3].map((attempt) => fail(interceptor, attempt)))).toEqual([
      { kind: 'retry', delay: 1000, error },
      { kind: 'retry', delay: 10_000, error },
      { kind: 'terminate', reason: 'exhausted', error },
    ]);
  });

  it('allows five attempts by default', async () => {
    expect([(await fail(create(), 4)).kind, (await fail(create(), 5)).kind]).toEqual(['retry', 'terminate']);
  });

  it('terminates at once for a NonRetryableError or a subclass of it', async () => {
    class NoSuchCustomer extends NonRetryableError {}

    for (const thrown of [new NonRetryableError('no'), new NoSuchCustomer('no')]) {
      expect(await fail(create(), 1, thrown)).toEqual({
        kind: 'terminate',
        reason: 'non-retryable',
        error: thrown,
      });
    }
  });

  it('takes the delay of a RetryAfter, up to 30 days, which spends an attempt all the same', async () => {
    expect(await fail(create(), 1, new RetryAfter('2m'))).toMatchObject({ kind: 'retry', delay: 120_000 });
    expect(await fail(create(), 1, new RetryAfter('365d'))).toMatchObject({ delay: 30 * 86_400_000 });
    expect(await fail(create(), 5, new RetryAfter('2m'))).toMatchObject({ reason: 'exhausted' });
  });

  it('makes an Error of anything that is thrown', async () => {
    expect(await fail(create(), 1, 'text')).toMatchObject({ kind: 'retry', error: { message: 'text' } });
  });

  it.each([
    ['throws', () => JSON.parse('{')],
    ['returns no duration', () => 'soon'],
  ])('reports a backoff function that %s, and uses the default delay', async (_, backoff) => {
    const onError = jest.fn();
    jest.spyOn(Math, 'random').mockReturnValue(0);

    expect(await fail(create({ backoff, onError }), 1)).toEqual({ kind: 'retry', delay: 1000, error });
    expect(onError).toHaveBeenCalledTimes(1);
  });

  it('aborts at the timeout but waits for the work, whose late success counts', async () => {
    const [delivery, work] = [fakeDelivery(), deferred()];
    const outcome = create({ timeout: '5s' }).intercept(delivery, () => work.promise);

    await jest.advanceTimersByTimeAsync(4999);
    expect(delivery.abort).not.toHaveBeenCalled();
    await jest.advanceTimersByTimeAsync(1);
    expect(delivery.abort).toHaveBeenCalledWith(expect.objectContaining({ name: 'TimeoutError' }));
    work.resolve(ACK);

    expect(await outcome).toBe(ACK);
  });

  it('cancels the timeout of work that ends in time', async () => {
    await fail(create({ timeout: '5s' }), 1);

    expect(jest.getTimerCount()).toBe(0);
  });

  it("terminates on the server's last delivery, though attempts are left", async () => {
    expect(await fail(create({ isLastDelivery: () => true }), 1)).toMatchObject({ reason: 'exhausted' });
  });

  it('hands back a failure that comes after the shutdown timeout', async () => {
    expect(await fail(create({ shutdownExpired: AbortSignal.abort() }), 5)).toEqual({
      kind: 'retry',
      delay: 0,
    });
  });
});
