import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { gate, sorted, until } from '../support/wait';
import { corrupt, named, stored } from './support';

const consumer = 'run';
const [ATTEMPTS, KEYS, CONTROL] = ['KV_njs1-attempts-shop', 'KV_njs1-idempotency-shop', 'KV_njs1-control-shop'];
const control = (kind: string) => `$KV.njs1-control-shop.${kind}.*`;
const byNumber = { key: (job: any) => String(job.n) };

async function start(options: JetStreamHandlerOptions, run: Parameters<typeof handler>[2] = () => {}) {
  const nats = await startNats();
  const done: number[] = [];
  const controller = handler('jobs.>', { durable: consumer, ...options }, async (job, ctx) => {
    await run(job, ctx);
    done.push(job.n);
  });
  const startWorker = () => startApp(nats, { controllers: [controller] });
  const handle = async (...numbers: number[]) => {
    await publishAll(
      nats,
      'jobs.a',
      numbers.map((n) => ({ n })),
    );
    await allSettled(nats);
  };
  return { nats, done, handle, startWorker, ...(await startWorker()) };
}

describe.each(['hello', 'null', '{}'])('with the content %j', (bytes) => {
  it('an attempt record is named and removed, and its message runs', async () => {
    let isBroken = true;
    const app = await start({ retry: { attempts: 5, backoff: ['500ms'] } }, () => {
      if (isBroken) throw new Error('not yet');
    });
    await publishAll(app.nats, 'jobs.a', [{ n: 1 }]);
    const sequence = await corrupt(app.nats, ATTEMPTS, '>', bytes);
    isBroken = false;

    await named(app, ATTEMPTS, sequence);
    await allSettled(app.nats);
    expect(app.done).toEqual([1]);
    await until(async () => (await app.nats.jsm.streams.info(ATTEMPTS)).state.messages === 0);
  });

  it('an idempotency record makes a dead letter of its message, which runs once the record is removed', async () => {
    const app = await start({ idempotency: byNumber });
    await app.handle(1);
    const sequence = await corrupt(app.nats, KEYS, '>', bytes);

    await app.handle(1, 2);
    const [letter] = await deadLetters(app, 1);
    expect(app.done).toEqual([1, 2]);
    expect(letter!.error.message).toBe(await named(app, KEYS, sequence));
    expect(letter!.error.message).toContain(`nats stream rmm ${KEYS} ${sequence}`);

    await app.nats.jsm.streams.deleteMessage(KEYS, sequence);
    await app.admin.redrive({ consumer });
    await until(() => app.done.length === 3);
  });

  it("a consumer record is named, and restored by the handler's own instance", async () => {
    const app = await start({});
    const operator = await startApp(app.nats);
    const sequence = await corrupt(app.nats, CONTROL, control('consumer'), bytes);

    expect((await operator.admin.status()).consumers).toEqual([]);
    await named(operator, CONTROL, sequence);
    expect((await app.admin.status()).consumers).toMatchObject([{ consumer }]);
    expect((await operator.admin.status()).consumers).toMatchObject([{ consumer }]);
  });

  it('a rate limit record is named and replaced', async () => {
    const app = await start({ rateLimit: { max: 100, per: '100ms' } });
    await app.handle(1);
    const sequence = await corrupt(app.nats, CONTROL, control('rate'), bytes);

    await app.handle(2, 3);
    await named(app, CONTROL, sequence);
    expect(sorted(app.done)).toEqual([1, 2, 3]);
  });

  it('an epoch record is named, and finished work stays finished after a restart', async () => {
    const app = await start({ idempotency: byNumber });
    await app.handle(1);
    await app.app.close();
    const { subject } = await stored(app.nats, CONTROL, control('consumer'));
    const { seq } = await app.nats.js.publish(subject.replace('.consumer.', '.epoch.'), bytes);

    const next = await app.startWorker();
    await app.handle(1, 2);
    await named(next, CONTROL, seq);
    expect(app.done).toEqual([1, 2]);
  });
});

it('a corrupt epoch record is restored by a worker that knew the epoch', async () => {
  const app = await start({ idempotency: byNumber });
  await app.app.close();
  const subject = (await stored(app.nats, CONTROL, control('consumer'))).subject.replace('.consumer.', '.epoch.');
  await app.nats.js.publish(subject, JSON.stringify({ v: 1, epoch: 3 }));
  const worker = await app.startWorker();
  await app.handle(1);

  const { seq } = await app.nats.js.publish(subject, 'null');
  await until(async () => {
    await app.handle(1);
    return (await stored(app.nats, CONTROL, subject)).seq > seq;
  });

  await named(worker, CONTROL, seq);
  expect((await stored(app.nats, CONTROL, subject)).json()).toEqual({ v: 1, epoch: 3 });
  expect(app.done).toEqual([1]);
});

it('a handler keeps its idempotency claim when the record turns corrupt while it runs', async () => {
  const finish = gate();
  let signal: AbortSignal | undefined;
  const app = await start({ idempotency: true, ackWait: '1s' }, (_, ctx) => {
    signal = ctx.signal;
    return finish.opened;
  });
  await publishAll(app.nats, 'jobs.a', [{ n: 1 }]);
  const sequence = await corrupt(app.nats, KEYS, '>', 'null');

  expect((await stored(app.nats, KEYS, '>', sequence)).json()).toMatchObject({ state: 'running' });
  expect(signal!.aborted).toBe(false);
  finish.open();
  await allSettled(app.nats);
  expect(app.done).toEqual([1]);
});

it('a user who may not restore a corrupt record still reads the status', async () => {
  const deny = 'permissions: { publish: { deny: ["$KV.>"] } }';
  const nats = await startNats(
    `authorization { users: [{ user: app, password: x }, { user: reader, password: x, ${deny} }] }\nno_auth_user: app`,
  );
  await startApp(nats, { controllers: [handler('jobs.>', { durable: consumer }, () => {})] });
  const reader = await startApp(nats, { connection: { user: 'reader', pass: 'x' } });
  await reader.admin.status();
  const sequence = await corrupt(nats, CONTROL, control('consumer'), 'null');

  expect((await reader.admin.status()).consumers).toMatchObject([{ consumer }]);
  expect(await named(reader, CONTROL, sequence)).toContain('could not restore it');
});
