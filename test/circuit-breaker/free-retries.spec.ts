import { ConflictException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { type DeliveryInterceptor, NonRetryableError, RetryAfter } from 'nest-jetstream';
import { range } from '../support/wait';
import { ORDERED, startBreaker } from './support';

const NO_BREAKER = { circuitBreaker: false, retry: { attempts: 1 } };
const OPEN = { code: 'CIRCUIT_OPEN', message: 'The circuit is open', retryAfter: 7 };
const IN_USE = { code: 'IDEMPOTENCY_KEY_IN_USE', message: 'The key is in use' };
const throwing = (thrown: unknown) => () => Promise.reject(thrown);

describe('a retry that uses no attempt', () => {
  it.each<[string, unknown, number]>([
    ['RetryAfter', new RetryAfter('1m', { spendAttempt: false }), 60_000],
    ['RetryAfter with no delay', new RetryAfter(0, { spendAttempt: false }), 100],
    ['CIRCUIT_OPEN', Object.assign(new Error(), OPEN), 7000],
    ['CIRCUIT_OPEN in an RpcException', new RpcException(OPEN), 7000],
    ['CIRCUIT_OPEN as a plain object', OPEN, 7000],
    ['CIRCUIT_OPEN with seconds as text', { ...OPEN, retryAfter: '2' }, 2000],
    ['CIRCUIT_OPEN with a negative delay', new RpcException({ ...OPEN, retryAfter: -1 }), 1000],
    ['IDEMPOTENCY_KEY_IN_USE in an RpcException', new RpcException(IN_USE), 1000],
    ['IDEMPOTENCY_KEY_IN_USE in two exceptions', new RpcException(new ConflictException(IN_USE)), 1000],
  ])('is paced, and never ends in a dead letter: %s', async (_, thrown, delay) => {
    const { harness } = await startBreaker(NO_BREAKER, throwing(thrown));

    const outcomes = [...(await harness.publish('jobs.1', 1)), ...(await harness.advance(10 * delay))];

    expect(outcomes).toMatchObject(range(11).map(() => ({ status: 'retrying', attempt: 1, delay })));
  });

  it.each<[string, unknown]>([
    ['RetryAfter', new RetryAfter('1m')],
    ['another code', new RpcException({ ...OPEN, code: 'idempotency_key_in_use' })],
    ['an error that only has one as its cause', new Error('failed', { cause: OPEN })],
    ['an error whose cause is an exception with one', new Error('failed', { cause: new RpcException(OPEN) })],
  ])('is not what this asks for: %s', async (_, thrown) => {
    const { harness } = await startBreaker(NO_BREAKER, throwing(thrown));

    expect(await harness.publish('jobs.1', 1)).toMatchObject([{ status: 'dead-lettered', reason: 'exhausted' }]);
  });

  it('needs a boolean', () => {
    expect(() => new RetryAfter('1s', { spendAttempt: 'false' as never })).toThrow(/must be true or false/);
  });

  it.each([{}, ORDERED])('leaves the attempts to real failures: %j', async (mode) => {
    const attempts: number[] = [];
    const options = { ...mode, circuitBreaker: false, retry: { attempts: 2, backoff: ['1s'] } };
    const { harness } = await startBreaker(options, async (_, { attempt }) => {
      throw attempts.push(attempt) % 4 === 0 ? new Error('real') : new RetryAfter('1s', { spendAttempt: false });
    });

    await harness.publish('jobs.1', 1);
    await harness.advance('1m');

    expect(attempts).toEqual([1, 1, 1, 1, 2, 2, 2, 2]);
    expect(harness.deadLetters()).toMatchObject([{ reason: 'exhausted', error: { message: 'real' } }]);
  });

  it('is not taken for a crash, after which messages would run one at a time', async () => {
    const steps: string[] = [];
    const { harness, send } = await startBreaker(NO_BREAKER, async () => {
      steps.push('start');
      await new Promise(setImmediate);
      steps.push('end');
      throw new RetryAfter('1s', { spendAttempt: false });
    });

    await send([0, 1]);
    await harness.advance('5s');

    expect(steps).toEqual(range(6).flatMap(() => ['start', 'start', 'end', 'end']));
  });

  it('can be chosen by an interceptor', async () => {
    const later: DeliveryInterceptor = {
      intercept: async () => ({ kind: 'retry', delay: 0, error: new Error('busy'), spendAttempt: false }),
    };
    const { harness } = await startBreaker({ ...NO_BREAKER, interceptors: [later] });

    await harness.publish('jobs.1', 1);

    expect(await harness.advance(100)).toMatchObject([{ status: 'retrying', attempt: 1, delay: 100 }]);
  });

  it('applies to a whole batch, without splitting it', async () => {
    let calls = 0;
    const { harness, send } = await startBreaker({ ...NO_BREAKER, batch: { size: 8, wait: '1s' } }, () => {
      calls++;
      throw new RpcException(OPEN);
    });

    await send(range(8));

    expect([calls, harness.deadLetters()]).toEqual([1, []]);
  });

  it('leaves a non-retryable error with such a code to the one message of a batch that causes it', async () => {
    const { send, dead } = await startBreaker({ ...NO_BREAKER, batch: { size: 4, wait: '1s' } }, (all: number[]) => {
      if (all.includes(2)) throw Object.assign(new NonRetryableError(), IN_USE);
    });

    await send(range(4));

    expect(dead()).toMatchObject([{ subject: 'jobs.2', reason: 'non-retryable' }]);
  });

  it('causes a warning if it goes on, even while other messages succeed, until the message ends', async () => {
    let isInUse = true;
    const { harness, send, health } = await startBreaker(NO_BREAKER, (n) => {
      if (n === 0 && isInUse) throw new RpcException(IN_USE);
    });
    await send([0]);
    await harness.advance('29s');
    expect((await health()).warnings).toEqual([]);

    await harness.advance('1s');
    await send([1]);

    expect(await health()).toEqual({
      status: 'up',
      problems: [],
      warnings: [
        'Consumer run has retried jobs.0 (sequence 1) for over 30s without using an attempt. The last error: The key is in use',
      ],
    });
    isInUse = false;
    await harness.advance('1s');
    expect((await health()).warnings).toEqual([]);
  });

  it.each([
    [OPEN, ['opened']],
    [IN_USE, []],
  ])('counts for a circuit breaker only if the provider may be down: %j', async (body, expected) => {
    const { send, events } = await startBreaker({}, throwing(new RpcException(body)));

    await send(range(10));

    expect(events).toEqual(expected);
  });
});
