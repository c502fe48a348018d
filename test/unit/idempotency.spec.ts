import { type Delivery, IdempotencyInterceptor, type IdempotencyStore, NonRetryableError } from 'nest-jetstream';
import type { IdempotencyInterceptorOptions } from '../../lib/features/idempotency/interceptor';
import { ACK, deferred, fakeDelivery, useFakeTimers } from './fakes';

useFakeTimers();

const down = new Error('the store is down');

function setUp(options: Partial<IdempotencyInterceptorOptions> = {}) {
  const claim = {
    renew: jest.fn(async () => true),
    complete: jest.fn(async (_ttl: number) => {}),
    release: jest.fn(async () => {}),
  };
  const store = {
    claim: jest.fn<ReturnType<IdempotencyStore['claim']>, [string, number]>(async () => claim),
  };
  const [onError, next] = [jest.fn(), jest.fn(async () => ACK)];
  const interceptor = new IdempotencyInterceptor({ store, lease: '3s', onError, ...options });
  const run = (delivery: Delivery = fakeDelivery()) => interceptor.intercept(delivery, next);
  return { claim, store, onError, next, run };
}

describe('IdempotencyInterceptor', () => {
  it.each([
    [undefined, 86_400_000],
    ['1h', 3_600_000],
  ])('claims the key, runs the work, and records it for the ttl %p', async (ttl, millis) => {
    const { claim, store, run } = setUp({ ttl });

    expect(await run()).toBe(ACK);
    expect(store.claim.mock.calls).toEqual([[expect.any(String), 3000]]);
    expect(claim.complete.mock.calls).toEqual([[millis]]);
    expect(claim.release).not.toHaveBeenCalled();
  });

  it.each([
    ['acks a duplicate of finished work', 'completed', { kind: 'ack', duplicate: true }],
    ['hands back a duplicate of running work', 'running', { kind: 'retry', delay: 250 }],
  ] as const)('%s without running it', async (_, state, outcome) => {
    const { store, next, run } = setUp();
    store.claim.mockResolvedValue(state);

    expect(await run()).toEqual(outcome);
    expect(next).not.toHaveBeenCalled();
  });

  it('does not run the work, or spend an attempt, while the store is down', async () => {
    const { store, next, onError, run } = setUp();
    store.claim.mockRejectedValue(down);

    expect(await run()).toEqual({ kind: 'retry', delay: 250 });
    expect(next).not.toHaveBeenCalled();
    expect(onError).toHaveBeenCalledWith(down, expect.anything());
  });

  it('waits in place where a hand-back would spend a limited delivery', async () => {
    const { store, next, run } = setUp({ waitsInPlace: () => true });
    store.claim.mockResolvedValue('running');

    const outcome = run();
    await jest.advanceTimersByTimeAsync(60_000);
    store.claim.mockResolvedValue('completed');
    await jest.advanceTimersByTimeAsync(1000);

    expect(await outcome).toEqual({ kind: 'ack', duplicate: true });
    expect(next).not.toHaveBeenCalled();
  });

  it('frees the key when the work throws or is not acked', async () => {
    const { claim, next, run } = setUp();
    next.mockRejectedValueOnce(new Error('failed')).mockResolvedValueOnce({ kind: 'retry', delay: 1 });

    await expect(run()).rejects.toThrow('failed');
    await run();

    expect(claim.release).toHaveBeenCalledTimes(2);
    expect(claim.complete).not.toHaveBeenCalled();
  });

  it.each([
    ['until the store takes it', 2, 3],
    ['and acks even if the store never does', Infinity, 10],
  ])('tries again to record finished work %s', async (_, failures, calls) => {
    const { claim, run } = setUp();
    claim.complete.mockImplementation(async () => {
      if (claim.complete.mock.calls.length <= failures) throw down;
    });

    const outcome = run();
    await jest.runAllTimersAsync();

    expect(await outcome).toBe(ACK);
    expect(claim.complete).toHaveBeenCalledTimes(calls);
  });

  describe('the lease', () => {
    function running() {
      const [parts, delivery, work] = [setUp(), fakeDelivery(), deferred()];
      parts.next.mockReturnValue(work.promise);
      return { ...parts, delivery, work, outcome: parts.run(delivery) };
    }

    it('is renewed at every third while the work runs, through a failed renewal', async () => {
      const { claim, delivery, work } = running();
      claim.renew.mockRejectedValueOnce(down);

      await jest.advanceTimersByTimeAsync(3000);
      work.resolve(ACK);
      await jest.advanceTimersByTimeAsync(10_000);

      expect(claim.renew).toHaveBeenCalledTimes(3);
      expect(delivery.abort).not.toHaveBeenCalled();
      expect(jest.getTimerCount()).toBe(0);
    });

    it('aborts the work, once, when someone else has taken it', async () => {
      const { claim, delivery, onError } = running();
      claim.renew.mockResolvedValue(false);

      await jest.advanceTimersByTimeAsync(5000);

      expect(delivery.abort.mock.calls).toMatchObject([[{ message: expect.stringContaining('lease ran out') }]]);
      expect(onError).toHaveBeenCalledTimes(1);
    });

    it('never has two calls under way at once', async () => {
      const { claim, work, outcome } = running();
      const renewal = deferred<boolean>();
      claim.renew.mockReturnValue(renewal.promise);

      await jest.advanceTimersByTimeAsync(5000);
      work.resolve(ACK);
      await jest.advanceTimersByTimeAsync(5000);

      expect(claim.renew).toHaveBeenCalledTimes(1);
      expect(claim.complete).not.toHaveBeenCalled();
      renewal.resolve(true);
      await outcome;
      expect(claim.complete).toHaveBeenCalledTimes(1);
    });
  });

  describe('the key', () => {
    async function keyOf(fields: Partial<Delivery>, key?: () => string) {
      const { store, run } = setUp({ key });
      await run(fakeDelivery(fields));
      return store.claim.mock.calls[0]![0];
    }

    it('is the same for one id, and differs by id, consumer and stream', async () => {
      const variants = [{}, { id: 'job-2' }, { consumer: 'other' }, { stream: 'OTHER' }];

      expect(await keyOf({ sequence: 1 })).toBe(await keyOf({ sequence: 2 }));
      expect(new Set(await Promise.all(variants.map((fields) => keyOf(fields)))).size).toBe(4);
    });

    it("is short and safe for a store, whatever the user's string", async () => {
      const key = () => 'a..b *>🛒\n'.repeat(500);

      expect(await keyOf({ id: 'a' }, key)).toMatch(/^\w[\w.]{1,63}$/);
      expect(await keyOf({ id: 'a' }, key)).toBe(await keyOf({ id: 'b' }, key));
    });

    it.each([[undefined], [null], [''], [{}], [NaN]])('may not be %p', async (value) => {
      const { next, run } = setUp({ key: () => value as string });

      await expect(run()).rejects.toThrow(NonRetryableError);
      expect(next).not.toHaveBeenCalled();
    });
  });
});
