import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { allSettled, handler, publishAll, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { gate, range, sleep, until } from '../support/wait';

/** Has the subject's messages delivered twice to a client that never acks them, as two crashes would. */
async function loseTwice(nats: Nats, name: string, payloads: unknown[]) {
  await publishAll(nats, `jobs.${name}`, payloads);
  await nats.jsm.consumers.add('JOBS', {
    durable_name: name,
    ack_policy: 'explicit',
    filter_subject: `jobs.${name}`,
  });
  const consumer = await nats.js.consumers.get('JOBS', name);
  for (const _ of range(2)) {
    const messages = [];
    for await (const message of await consumer.fetch({ max_messages: payloads.length })) messages.push(message);
    for (const message of messages) message.nak();
    await nats.nc.flush();
  }
}

const named = (name: string, run: Parameters<typeof handler>[2], options: JetStreamHandlerOptions = {}) =>
  handler(`jobs.${name}`, { durable: name, ...options }, run);

describe('a message that two workers were lost with', () => {
  it('has nothing of its handler running beside it', async () => {
    const nats = await startNats();
    await loseTwice(nats, 'a', ['suspect', 'suspect']);
    await publishAll(nats, 'jobs.a', range(100));
    const running: unknown[] = [];
    const company: number[] = [];
    await startApp(nats, {
      controllers: [
        named('a', async (job) => {
          running.push(job);
          if (running.includes('suspect')) company.push(running.length - 1);
          await sleep(20);
          running.splice(running.indexOf(job), 1);
        }),
      ],
    });
    await allSettled(nats);

    expect(company).toEqual([0, 0]);
  });

  it("waits for another handler's suspect, and its handler's other messages do not", async () => {
    const nats = await startNats();
    await loseTwice(nats, 'a', ['suspect']);
    await loseTwice(nats, 'b', ['suspect']);
    const finish = gate();
    const [suspects, healthy]: [string[], number[]] = [[], []];
    const run: Parameters<typeof named>[1] = (job, ctx) =>
      job === 'suspect' ? (suspects.push(ctx.consumer), finish.opened) : healthy.push(job);
    await startApp(nats, { controllers: ['a', 'b'].map((name) => named(name, run, { concurrency: 1 })) });
    await until(() => suspects.length > 0);

    await publishAll(nats, suspects[0] === 'a' ? 'jobs.b' : 'jobs.a', range(10));
    await until(() => healthy.length === 10);

    expect(suspects).toHaveLength(1);
    finish.open();
    await allSettled(nats);
    expect(suspects).toHaveLength(2);
  });

  it('is cleared by a run that ends, even in an error', async () => {
    const nats = await startNats();
    await loseTwice(nats, 'a', ['suspect']);
    const attempts: number[] = [];
    const run: Parameters<typeof named>[1] = (_, ctx) =>
      attempts.push(ctx.attempt) < 3 && Promise.reject(new Error('no'));
    const app = await startApp(nats, { controllers: [named('a', run, { retry: { backoff: [10] } })] });
    await allSettled(nats);

    expect([attempts, await app.admin.listDeadLetters()]).toEqual([[1, 2, 3], []]);
  });
});

describe('messages that were handed back again and again', () => {
  it('are not isolated, and run side by side', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', range(2));
    const together = gate();
    let started = 0;
    const handsBack = {
      intercept: async (delivery: { deliveryCount: number }, next: () => Promise<never>) =>
        delivery.deliveryCount < 4 ? ({ kind: 'retry', delay: 0 } as const) : next(),
    };
    await startApp(nats, {
      controllers: [named('a', () => (started++, together.opened), { interceptors: [handsBack] })],
    });

    await until(() => started === 2);
    together.open();
    await allSettled(nats);
  });
});

it('a message is not given up for a recorded crash that its deliveries do not confirm', async () => {
  const nats = await startNats();
  const attempts: number[] = [];
  const failOnce: Parameters<typeof named>[1] = (_, { attempt }) => {
    if (attempts.push(attempt) === 1) throw new Error('failed');
  };
  const app = await startApp(nats, { controllers: [named('a', failOnce, { retry: { backoff: ['1h'] } })] });
  const naks = nats.nc.subscribe('$JS.EVENT.ADVISORY.CONSUMER.MSG_NAKED.JOBS.a');
  await nats.nc.flush();
  await app.publisher.publish('jobs.a', 1);
  await naks[Symbol.asyncIterator]().next();
  const record = (await nats.jsm.streams.getMessage('KV_njs1-attempts-shop', { last_by_subj: '$KV.>' }))!;
  await nats.js.publish(record.subject, JSON.stringify({ ...record.json<object>(), crashes: 1 }));

  // The transport's own `retryNow` would take the message for running.
  await nats.nc.request('$JS.ACK.JOBS.a.1.1.1.0.0', '-NAK');

  await allSettled(nats);
  expect(attempts).toEqual([1, 2]);
});
