import { type DeliveryInterceptor, JetStreamAdmin, type JetStreamHandlerOptions, RetryAfter } from 'nest-jetstream';
import { gate, range, sorted } from '../support/wait';
import { ORDERED, startBreaker } from './support';

const MODES: [string, JetStreamHandlerOptions][] = [
  ['a plain handler', {}],
  ['one attempt', { retry: { attempts: 1 } }],
  ['two attempts with no delay', { retry: { attempts: 2, backoff: [0] } }],
  ['one slot', { concurrency: 1, retry: { attempts: 1 } }],
  ['ordered', { ...ORDERED, retry: { attempts: 1 } }],
  ['ordered with one slot', { ...ORDERED, concurrency: 1, retry: { attempts: 2 } }],
  ['many groups', { group: { key: 'key', partitions: 4 }, retry: { attempts: 1 } }],
  [
    'one limited group',
    { group: { key: () => 'a', concurrency: 4, rateLimit: { max: 20, per: '1s' } }, retry: { attempts: 1 } },
  ],
  ['rateLimit', { rateLimit: { max: 20, per: '1s' }, retry: { attempts: 1 } }],
  ['batch', { batch: { size: 50, wait: '10ms' }, retry: { attempts: 1 } }],
  ['idempotency', { idempotency: true, retry: { attempts: 1 } }],
  ['broadcast', { broadcast: true, durable: undefined, retry: { attempts: 1 } }],
];

describe('an outage behind a circuit breaker', () => {
  it.each(MODES)('costs few calls and no dead letter, and work resumes: %s', async (_, options) => {
    const { harness, provider, send, events, health } = await startBreaker(options);
    provider.isDown = true;

    await send(range(150));
    await harness.advance('5m');

    // One call for each slot, and one probe every ten seconds.
    expect(provider.calls.length).toBeLessThanOrEqual(40 + 30);
    expect(provider.calls.length).toBeGreaterThan(25);
    expect(await health()).toEqual({
      status: 'up',
      problems: [],
      warnings: expect.arrayContaining([expect.stringMatching(/circuit breaker .* open for 5m.*provider is down/)]),
    });
    provider.isDown = false;
    await harness.advance('1m');

    expect(sorted(provider.done)).toEqual(range(150));
    expect([harness.deadLetters(), events]).toEqual([[], ['opened', 'closed']]);
    expect(await health()).toEqual({ status: 'up', problems: [], warnings: [] });
  });

  it('leaves the backlog on the server, and calls nothing before probeAfter', async () => {
    const { harness, provider, send } = await startBreaker({ circuitBreaker: { failures: 3, probeAfter: '1m' } });
    provider.isDown = true;

    for (const n of range(50)) await send([n]);
    await harness.advance('59s');

    expect(provider.calls).toEqual([0, 1, 2]);
    expect((await harness.get(JetStreamAdmin).status()).consumers).toMatchObject([{ lag: 47, unsettled: 3 }]);
    await harness.advance('1s');
    expect(provider.calls).toEqual([0, 1, 2, 3]);
  });

  it('keeps the order of each key, and parks none', async () => {
    const { harness, provider, send } = await startBreaker({ ...ORDERED, retry: { attempts: 1 } });
    provider.isDown = true;

    await send(range(200), (n) => n % 8);
    await harness.advance('5m');
    provider.isDown = false;
    await harness.advance('30s');

    for (const key of range(8))
      expect(provider.done.filter((n) => n % 8 === key)).toEqual(range(25).map((n) => n * 8 + key));
  });

  it.each([{}, ORDERED])('spares messages that arrive a minute apart, fewer than `failures` too: %j', async (mode) => {
    const { harness, provider, send, events, health } = await startBreaker({ ...mode, retry: { attempts: 1 } });
    provider.isDown = true;

    for (const n of range(3)) {
      await send([n]);
      await harness.advance('1m');
    }
    await harness.advance('15m');

    expect((await health()).warnings).toEqual([
      expect.stringMatching(/has retried jobs.0 .* without using an attempt/),
    ]);
    provider.isDown = false;
    await harness.advance('10s');
    expect([sorted(provider.done), harness.deadLetters(), events]).toEqual([range(3), [], []]);
  });

  it('gives up only the first message, if messages arrive more than ten times probeAfter apart', async () => {
    const { harness, provider, send, dead } = await startBreaker({});
    provider.isDown = true;

    for (const n of range(3)) {
      await send([n]);
      await harness.advance('3m');
    }
    provider.isDown = false;
    await harness.advance('10s');

    expect([sorted(provider.done), dead().map(({ subject }) => subject)]).toEqual([[1, 2], ['jobs.0']]);
  });

  it('spares a lone message with `failures: 1`', async () => {
    const { harness, provider, send } = await startBreaker({ circuitBreaker: { failures: 1 }, retry: { attempts: 1 } });
    provider.isDown = true;

    await send([7]);
    await harness.advance('15m');
    provider.isDown = false;
    await harness.advance('11s');

    expect([provider.done, harness.deadLetters()]).toEqual([[7], []]);
  });

  it('spares a message that is on its last attempt when the outage begins', async () => {
    const { harness, provider, send } = await startBreaker({ retry: { attempts: 2, backoff: ['1s'] } });
    provider.isDown = true;
    await send([0]);
    provider.isDown = false;
    await send([1]);

    provider.isDown = true;
    expect(await harness.advance('1s')).toMatchObject([{ status: 'retrying', attempt: 2 }]);
    await send([2, 3, 4, 5, 6]);
    await harness.advance('10m');
    provider.isDown = false;
    await harness.advance('30s');

    expect([sorted(provider.done), harness.deadLetters()]).toEqual([range(7), []]);
  });

  it('survives a provider that comes back for one call', async () => {
    let upFor = 0;
    const { harness, provider, send, events } = await startBreaker(
      { concurrency: 1, retry: { attempts: 1 } },
      (n, _, provider) => (upFor-- > 0 ? provider.done.push(n) : provider.call(n)),
    );
    provider.isDown = true;
    await send(range(6));
    await harness.advance('1m');

    upFor = 1;
    await harness.advance('1m');
    provider.isDown = false;
    await harness.advance('30s');

    expect([sorted(provider.done), harness.deadLetters()]).toEqual([range(6), []]);
    expect(events).toEqual(['opened', 'closed']);
  });

  it('is no stall while waiting keys are handed back', async () => {
    const options = { ordered: { key: 'key', partitions: 1 }, retry: { backoff: ['6s'] } };
    const { harness, provider, send, health } = await startBreaker(options);
    provider.isDown = true;

    for (const n of range(5)) {
      await send([n]);
      await harness.advance('1s');
    }
    await harness.advance('5s');

    expect(await health('2s')).toMatchObject({ status: 'up', problems: [] });
  });

  it('stays open when a slow call from before the outage succeeds', async () => {
    const slow = gate();
    const { provider, send, events } = await startBreaker({}, async (n, _, provider) => {
      if (n === 0) return slow.opened.then(() => provider.done.push(0));
      if (n === 5) setImmediate(slow.open);
      throw new Error('down');
    });

    await send(range(6));

    expect([provider.done, events]).toEqual([[0], ['opened']]);
  });

  it('counts calls that time out', async () => {
    const { harness, provider, events } = await startBreaker(
      { timeout: '5s', retry: { attempts: 1 } },
      async (n, { signal }, provider) => {
        if (provider.isDown) await new Promise((_, reject) => signal.addEventListener('abort', reject));
        provider.call(n);
      },
    );
    provider.isDown = true;

    void Promise.all(range(6).map((n) => harness.publish(`jobs.${n}`, n)));
    await harness.advance('1m');
    provider.isDown = false;
    await harness.advance('1m');

    expect([sorted(provider.done), harness.deadLetters(), events]).toEqual([range(6), [], ['opened', 'closed']]);
  });

  it('does not take a duplicate for a recovery, and probes at once with the next message', async () => {
    const { harness, provider, send, events } = await startBreaker({ idempotency: { key: (n) => String(n) } });
    await send([100]);
    provider.isDown = true;
    await send(range(5));

    await send([100, 5]);
    const outcomes = await harness.advance('10s');

    expect(outcomes).toContainEqual(expect.objectContaining({ subject: 'jobs.100', status: 'duplicate' }));
    expect([provider.calls.at(-1), events]).toEqual([5, ['opened']]);
  });

  it('keeps the delay of a RetryAfter', async () => {
    const { harness } = await startBreaker({ circuitBreaker: { failures: 1 }, retry: { attempts: 1 } }, () => {
      throw new RetryAfter('3m');
    });

    expect(await harness.publish('jobs.1', 1)).toMatchObject([{ status: 'retrying', delay: 180_000 }]);
  });

  it('shows interceptors the final outcome, and spends no attempt if they rebuild it', async () => {
    const seen = new Set<string>();
    const rebuild: DeliveryInterceptor = {
      async intercept(_, next) {
        const outcome = await next();
        seen.add(outcome.kind);
        return outcome.kind === 'retry' ? { kind: 'retry', delay: 2000, error: outcome.error } : outcome;
      },
    };
    const attempts = new Set<number>();
    const { harness, send } = await startBreaker({ interceptors: [rebuild], retry: { attempts: 1 } }, (_, ctx) => {
      attempts.add(ctx.attempt);
      throw new Error('down');
    });

    await send(range(6));
    await harness.advance('1m');

    expect([[...seen], [...attempts]]).toEqual([['retry'], [1]]);
  });

  it.each([{}, { ordered: { ...ORDERED.ordered, onExhausted: 'skip' as const } }])(
    'covers redriven dead letters: %j',
    async (mode) => {
      let isValid = false;
      const refuse: DeliveryInterceptor = {
        intercept: async (_, next) => (isValid ? next() : { kind: 'terminate', reason: 'invalid', error: new Error() }),
      };
      const options = { ...mode, interceptors: [refuse], concurrency: 4, retry: { attempts: 1 } };
      const { harness, provider, send, events } = await startBreaker(options);
      await send(range(30));
      [isValid, provider.isDown] = [true, true];

      await harness.get(JetStreamAdmin).redrive({ consumer: 'run' });
      await harness.advance('5m');
      expect(provider.calls.length).toBeLessThanOrEqual(8 + 30);
      provider.isDown = false;
      await harness.advance('30s');

      expect([sorted(provider.done), harness.deadLetters(), events]).toEqual([range(30), [], ['opened', 'closed']]);
    },
  );

  it('comes from `defaults`, and `false` switches it off', async () => {
    const defaults = { circuitBreaker: true, retry: { attempts: 1 } };
    const statusWith = async (circuitBreaker: false | undefined) => {
      const { harness } = await startBreaker({ circuitBreaker }, undefined, { defaults });
      const [{ status }] = (await harness.publish('jobs.1', -1)) as [any];
      return [status, (await harness.get(JetStreamAdmin).status()).consumers[0]!.circuitBreaker?.state];
    };

    expect(await statusWith(undefined)).toEqual(['retrying', 'closed']);
    expect(await statusWith(false)).toEqual(['dead-lettered', undefined]);
  });
});
