import { jest } from '@jest/globals';
import { JetStreamAdmin, type JetStreamHandlerOptions } from 'nest-jetstream';
import type { Handling } from 'nest-jetstream/testing';
import { ManualClock } from '../../lib/testing/manual-clock';
import { handler } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { range } from '../support/wait';
import { startHarness } from './start';

const statuses = (handlings: Handling[]) => handlings.map(({ status }) => status);

/** A handler that fails on the jobs in `broken`. A job is its key's letter and a number, which is also its version. */
async function start(ordered: object = {}, options: JetStreamHandlerOptions = {}) {
  const [runs, broken, errors] = [[] as string[], new Set<string>(), [] as string[]];
  const retry = { attempts: 3, backoff: ['10s', '20s'] };
  const controller = handler(
    'jobs.{key}.run',
    { durable: 'run', retry, ordered: { key: 'key', ...ordered }, ...options },
    (job) => {
      runs.push(job);
      if (broken.has(job)) throw new Error(`${job} failed`);
    },
  );
  const harness = await startHarness({
    controllers: [controller],
    onError: ({ message }) => errors.push(message),
  });
  const send = async (...jobs: string[]) => {
    const handlings: Handling[] = [];
    for (const job of jobs)
      handlings.push(...(await harness.publish(`jobs.${job[0]}.run`, job, { version: Number(job.slice(1)) })));
    return handlings;
  };
  return { harness, runs, broken, errors, send };
}

describe.each(['real', 'fake'])('an ordered handler, with %s timers in the test runner', (timers) => {
  beforeEach(() => void (timers === 'fake' && jest.useFakeTimers()));
  afterEach(() => void jest.useRealTimers());

  it("holds a key's later messages through its retries, while other keys go on", async () => {
    const { harness, runs, broken, send } = await start();
    broken.add('a1');

    expect(statuses(await send('a1', 'a2', 'b1', 'a3'))).toEqual(['retrying', 'waiting', 'acked', 'waiting']);
    expect(await harness.advance(9999)).toEqual([]);
    expect(await harness.advance(1)).toMatchObject([{ status: 'retrying', attempt: 2, delay: 20_000 }]);
    broken.clear();

    expect(await harness.advance('20s')).toMatchObject([
      { status: 'acked', subject: 'jobs.a.run', sequence: 1, attempt: 3 },
      { status: 'acked', sequence: 2, attempt: 1 },
      { status: 'acked', sequence: 4, attempt: 1 },
    ]);
    expect(runs).toEqual(['a1', 'b1', 'a1', 'a1', 'a2', 'a3']);
  });

  it('parks a key in the dead letters, and resumes it after a redrive', async () => {
    const { harness, runs, broken, send } = await start();
    broken.add('a1');
    await send('a1', 'a2');
    await harness.advance('30s');

    expect(await send('a3')).toMatchObject([{ status: 'dead-lettered', reason: 'parked' }]);
    expect(harness.deadLetters()).toMatchObject([
      { key: 'a', sequence: 1, reason: 'exhausted', attempts: 3, error: { message: 'a1 failed' } },
      { key: 'a', sequence: 2, reason: 'parked' },
      { key: 'a', sequence: 3, reason: 'parked' },
    ]);
    broken.clear();
    expect(await harness.get(JetStreamAdmin).redrive({ consumer: 'run' })).toEqual({ redriven: 3, missing: [] });
    await harness.settle();

    expect(runs).toEqual(['a1', 'a1', 'a1', 'a1', 'a2', 'a3']);
    expect(harness.deadLetters()).toEqual([]);
    expect(statuses(await send('a4'))).toEqual(['acked']);
  });

  it('closes while keys wait for a retry and for a version, and runs nothing more', async () => {
    const { harness, runs, broken, errors, send } = await start({ versioned: true });
    broken.add('a1');
    await send('a1', 'a2', 'b2');

    await harness.close();

    expect(runs).toEqual(['a1']);
    expect(errors).toEqual([]);
  });
});

describe('an ordered handler', () => {
  it("with onExhausted 'skip' gives up on one message and goes on", async () => {
    const { harness, broken, send } = await start({ onExhausted: 'skip' });
    broken.add('a1');
    await send('a1', 'a2');

    expect(statuses(await harness.advance('30s'))).toEqual(['retrying', 'dead-lettered', 'acked']);
    expect(harness.deadLetters()).toMatchObject([{ sequence: 1, reason: 'exhausted' }]);
  });

  it('keeps the order of more waiting messages than a key may hold', async () => {
    const { harness, runs, broken, send } = await start();
    const jobs = range(40).map((n) => `a${n + 1}`);
    broken.add('a1');

    expect(statuses(await send(...jobs)).slice(1)).toEqual(range(39).map(() => 'waiting'));
    expect(harness.deadLetters()).toEqual([]);
    broken.clear();
    await harness.advance('10s');

    expect(runs).toEqual(['a1', ...jobs]);
  });

  it('runs a redelivered message again, unless it has versions or `idempotency`', async () => {
    const results: string[] = [];
    for (const { ordered, ...options } of [{}, { ordered: { versioned: true } }, { idempotency: true }]) {
      const { harness, send } = await start(ordered, options);
      const [first] = await send('a1');
      results.push(...statuses(await harness.redeliver(first!)));
    }

    expect(results).toEqual(['acked', 'duplicate', 'duplicate']);
  });

  it('repeats a message whose ack was lost before it runs the next of its key', async () => {
    const { harness, runs, send } = await start();
    harness.loseNextAck('jobs.a.run');

    await send('a1', 'a2');
    await harness.advance('30s');

    expect(runs).toEqual(['a1', 'a1', 'a2']);
  });

  it('with versions runs nothing twice when an ack is lost', async () => {
    const { harness, runs, send } = await start({ versioned: true });
    harness.loseNextAck('jobs.a.run');

    await send('a1', 'a2');
    await harness.advance('30s');

    expect(runs).toEqual(['a1', 'a2']);
  });

  it('passes a month in few steps of the clock, with a parked key and a waiting one', async () => {
    const { harness, runs, broken, errors, send } = await start({}, { retry: { attempts: 2, backoff: ['20d'] } });
    broken.add('a1').add('b1');
    await send('a1', 'a2');
    await harness.advance('15d');
    await send('b1', 'b2');
    broken.delete('b1');
    const step = jest.spyOn(ManualClock.prototype, 'step');
    onCleanup(() => step.mockRestore());

    await harness.advance('30d');

    expect(step.mock.calls.length).toBeLessThan(100);
    expect(runs).toEqual(['a1', 'b1', 'a1', 'b1', 'b2']);
    expect(harness.deadLetters()).toMatchObject([{ key: 'a' }, { key: 'a' }]);
    expect(errors).toEqual([]);
  });
});

describe('an ordered handler with versions', () => {
  it('holds a version until those before it have run, and skips a repeat', async () => {
    const { runs, send } = await start({ versioned: true });

    expect(statuses(await send('a1', 'a3', 'a2', 'a2'))).toEqual(['acked', 'waiting', 'acked', 'duplicate']);
    expect(runs).toEqual(['a1', 'a2', 'a3']);
  });

  it.each([
    ['park', ['a1'], [{ key: 'a', reason: 'gap' }]],
    ['skip', ['a1', 'a3'], []],
  ])("reports a gap at its timeout, and does as onGap '%s' says", async (onGap, expected, letters) => {
    const { harness, runs, errors, send } = await start({ versioned: { gapTimeout: '1m', onGap } });
    await send('a1', 'a3');

    await harness.advance(59_999);
    expect([runs, errors]).toEqual([['a1'], []]);
    await harness.advance(1);

    expect(errors).toEqual([expect.stringContaining("Version 2 of the key 'a' did not arrive")]);
    expect(runs).toEqual(expected);
    expect(harness.deadLetters()).toMatchObject(letters);
  });

  it('gives up on a message with no version', async () => {
    const { harness } = await start({ versioned: true });

    expect(await harness.publish('jobs.a.run', 'a1')).toMatchObject([{ status: 'dead-lettered', reason: 'invalid' }]);
  });
});

describe.each(['real', 'fake'])('an ordered handler without a copy, with %s timers in the test runner', (timers) => {
  beforeEach(() => void (timers === 'fake' && jest.useFakeTimers()));
  afterEach(() => void jest.useRealTimers());

  it('holds one key through its retries, parks it, and resumes it after a redrive', async () => {
    const { harness, runs, broken, send } = await start({ copy: false });
    broken.add('a1');

    expect(statuses(await send('a1', 'a2', 'b1'))).toEqual(['retrying', 'waiting', 'acked']);
    await harness.advance('30s');
    expect(harness.deadLetters()).toMatchObject([{ key: 'a', reason: 'exhausted' }, { reason: 'parked' }]);
    broken.clear();
    await harness.get(JetStreamAdmin).redrive({ consumer: 'run' });
    await harness.settle();

    expect(runs).toEqual(['a1', 'b1', 'a1', 'a1', 'a1', 'a2']);
  });

  it('has a message redelivered, and one repeated whose ack was lost', async () => {
    const { harness, runs, send } = await start({ copy: false });
    const [first] = await send('b1');
    await harness.redeliver(first!);
    harness.loseNextAck('jobs.a.run');

    await send('a1', 'a2');
    await harness.advance('30s');

    expect(runs).toEqual(['b1', 'b1', 'a1', 'a1', 'a2']);
  });

  it('is reset', async () => {
    const { harness, runs, errors, send } = await start({ copy: false, versioned: true });
    await send('a1', 'a2');

    await harness.get(JetStreamAdmin).reset('run', { sequence: 1, reprocess: true });
    await harness.settle();

    expect([runs, errors]).toEqual([['a1', 'a2', 'a1', 'a2'], []]);
  });
});
