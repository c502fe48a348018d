import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { range, sorted } from '../support/wait';
import { fc } from '../unit/property';
import { ORDERED, poison, startBreaker } from './support';

const MODES: [string, JetStreamHandlerOptions][] = [
  ['a plain handler', {}],
  ['one slot', { concurrency: 1, prefetch: 0 }],
  ['ordered', ORDERED],
  ['ordered with one slot', { ...ORDERED, concurrency: 1, prefetch: 2 }],
  ['groups', { group: { key: 'key', partitions: 4 } }],
  ['one group with one slot', { group: { key: () => 'a', concurrency: 1 } }],
  ['batch', { batch: { size: 10, wait: '10ms' } }],
];

describe('poison messages behind a circuit breaker', () => {
  it('do not count if they are non-retryable or undecodable', async () => {
    const { harness, send, events } = await startBreaker({}, () => Promise.reject(new NonRetryableError()));

    await send(range(10));
    for (const n of range(10)) await harness.publish(`jobs.${n}`, Buffer.from('{'));

    expect([harness.deadLetters().length, events]).toEqual([20, []]);
  });

  it('do not open it while other messages succeed, and end after one extra call', async () => {
    const { harness, provider, send, events, dead } = await startBreaker({ retry: { attempts: 3, backoff: ['1s'] } });

    for (const n of range(30)) {
      await send(n < 10 ? [-1 - n, n] : [n]);
      await harness.advance('1s');
    }

    expect([dead().length, events]).toEqual([10, []]);
    expect(dead()[0]).toMatchObject({ reason: 'exhausted', attempts: 3 });
    expect(provider.calls.filter((n) => n === -1)).toHaveLength(4);
  });

  it('end after ten times probeAfter, if one is alone', async () => {
    const { harness, send, events, dead } = await startBreaker({ retry: { attempts: 1 } });

    await send([-1]);
    await harness.advance('99s');
    expect(dead()).toEqual([]);
    await harness.advance('1s');

    expect([dead().length, events]).toEqual([1, []]);
  });

  it.each(MODES)('cannot hold it open, though they are more than the worker holds: %s', async (_, options) => {
    const { harness, provider, send, events, dead } = await startBreaker({ ...options, retry: { attempts: 2 } });

    await send(poison(40));
    await send(range(20));
    await harness.advance('10m');

    expect([sorted(provider.done), dead().length, events.at(-1)]).toEqual([range(20), 40, 'closed']);
  });

  it.each(MODES)('let a healthy message that arrives much later close it: %s', async (_, options) => {
    const { harness, provider, send, events, dead } = await startBreaker({ ...options, retry: { attempts: 2 } });
    await send(poison(12));
    await harness.advance('10m');
    expect([dead(), events]).toEqual([[], ['opened']]);

    await send([1]);
    await harness.advance('21s');
    expect([provider.done, events]).toEqual([[1], ['opened', 'closed']]);
    await harness.advance('3m');

    expect([dead().length, events]).toEqual([12, ['opened', 'closed']]);
  });

  it.each(MODES)('do not hide a message that failed only because of an outage: %s', async (_, options) => {
    const { harness, provider, send } = await startBreaker(options);
    provider.isDown = true;
    await send([...poison(4), 1, ...poison(4, 4)]);
    await harness.advance('5m');

    provider.isDown = false;
    await harness.advance('4m');

    expect(provider.done).toEqual([1]);
  });

  it.each([{ concurrency: 2, rateLimit: { max: 10, per: '1s' } }, {}])(
    'of one group with the limits %j delay the other groups once, by at most three probes',
    async (limits) => {
      const { harness, provider, send, events, dead } = await startBreaker({
        group: { key: 'key', partitions: 1, ...limits },
        retry: { attempts: 2 },
      });
      await send(poison(100), () => 0);

      for (const n of range(90)) {
        await send([n], () => 1);
        await harness.advance('1s');
        if (n >= 35) expect(provider.done).toContain(n);
      }

      expect([events, dead().length, provider.done.length]).toEqual([['opened', 'closed'], 100, 90]);
    },
  );

  it('of a group no longer hide an outage once that group has succeeded', async () => {
    const { harness, provider, send, events } = await startBreaker({ group: { key: 'key', concurrency: 1 } });
    await send(poison(10), () => 0);
    await send([1], () => 1);
    await harness.advance('1m');
    await send([2], () => 0);
    provider.isDown = true;

    await send([3, 4, 5, 6, 7], () => 0);

    expect(events).toEqual(['opened', 'closed', 'opened']);
  });

  it('let it find a healthy key behind long queues of poisoned keys', async () => {
    const options = { ordered: { key: 'key', partitions: 1 }, concurrency: 2, prefetch: 4 };
    const { harness, provider, send } = await startBreaker(options);

    await send(poison(300), (n) => n % 6);
    await send([1]);
    await harness.advance('1m');

    expect(provider.done).toEqual([1]);
  });

  it('keep it open while they fill the ack window, and the health check says so', async () => {
    const { harness, send, dead, health } = await startBreaker({ maxAckPending: 6 });

    await send([...poison(8), 1]);
    await harness.advance('3m');

    expect(dead()).toEqual([]);
    expect((await health()).warnings).toContainEqual(expect.stringMatching(/ack window of run is full/));
  });

  it('are found out by healthy messages that were in flight with them', async () => {
    const { harness, send, events, dead } = await startBreaker({}, async (n, _, provider) => {
      if (n >= 0) await new Promise(setImmediate);
      provider.call(n);
    });

    await send([...poison(10), ...range(10)]);
    await harness.advance('3m');

    expect([dead().length, events]).toEqual([10, ['opened', 'closed']]);
  });

  it('end although new ones keep opening it', async () => {
    const options = { concurrency: 1, circuitBreaker: { failures: 2 }, retry: { attempts: 1 } };
    const { harness, send, events, dead } = await startBreaker(options);

    for (const n of range(10)) {
      await send([...poison(3, 3 * n), n]);
      await harness.advance('20s');
    }

    expect(events.length).toBeGreaterThan(10);
    expect(dead().length).toBeGreaterThan(10);
  });

  it('are the only dead letters, whatever the mix and whenever one outage comes', async () => {
    const step = fc.record({ isPoison: fc.boolean(), pause: fc.constantFrom(0, 0, 0, 300, 7000, 45_000) });
    const scenario = fc.record({
      steps: fc.array(step, { minLength: 1, maxLength: 20 }),
      outage: fc.tuple(fc.nat(20), fc.nat(20)),
      mode: fc.constantFrom(...MODES.map(([, options]) => options)),
      attempts: fc.integer({ min: 1, max: 3 }),
      failures: fc.integer({ min: 1, max: 6 }),
    });

    await fc.assert(
      fc.asyncProperty(scenario, async ({ steps, outage: [from, length], mode, attempts, failures }) => {
        const options = { ...mode, retry: { attempts }, circuitBreaker: { failures } };
        const { harness, provider, send, dead, events } = await startBreaker(options);
        const numbers = steps.map(({ isPoison }, n) => (isPoison ? -1 - n : n));
        for (const [index, { pause }] of steps.entries()) {
          provider.isDown = index >= from && index <= from + length;
          await send([numbers[index]!]);
          await harness.advance(pause);
        }
        provider.isDown = false;
        // The second message comes after every poison message has had its first call.
        for (const n of [100, 101]) {
          await send([n]);
          await harness.advance('5m');
        }

        expect(sorted(provider.done)).toEqual([...numbers.filter((n) => n >= 0), 100, 101]);
        expect(dead()).toHaveLength(numbers.filter((n) => n < 0).length);
        expect(events.at(-1)).not.toBe('opened');
        await harness.close();
      }),
      { numRuns: 30 },
    );
  });
});
