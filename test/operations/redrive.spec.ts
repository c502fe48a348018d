import { type JetStreamContext, NonRetryableError } from 'nest-jetstream';
import { addEffect, MODES, startBoth, startSqlApp, txHandler } from '../sql/support';
import { allSettled, type App, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { startProxy } from '../support/proxy';
import { gate, range, sleep, sorted, until } from '../support/wait';
import { startWorker } from '../support/worker';

const consumer = 'run';

const allRedriven = ({ admin }: Pick<App, 'admin'>) =>
  until(async () => (await admin.status()).consumers.every(({ redriving }) => redriving === 0));

/** A handler that gives up on everything until it is fixed. */
function broken(options = {}, run: (payload: any, ctx: JetStreamContext) => unknown = () => {}, subject = 'jobs.>') {
  const state = { isMended: false, runs: [] as number[] };
  const controller = handler(subject, { durable: consumer, ...options }, async (payload, ctx) => {
    if (!state.isMended) throw new NonRetryableError('broken');
    await run(payload, ctx);
    state.runs.push(payload);
  });
  return Object.assign(state, { controllers: [controller] });
}

describe('a redrive', () => {
  it('reaches only the consumer that failed, as the original, with fresh attempts, and can fail again', async () => {
    const nats = await startNats();
    const [seen, others] = [[] as object[], [] as unknown[]];
    let failures = 4;
    const failing = handler('jobs.{id}', { durable: consumer, retry: { attempts: 2, backoff: [10] } }, (data, ctx) => {
      const { subject, params, id, stream, sequence, timestamp, attempt } = ctx;
      seen.push({
        data,
        subject,
        params,
        id,
        stream,
        sequence,
        timestamp,
        attempt,
        ...Object.fromEntries(ctx.headers),
      });
      if (failures-- > 0) throw new Error(`failure ${4 - failures}`);
    });
    const app = await startApp(nats, { controllers: [failing] });
    await startApp(nats, { service: 'other', controllers: [handler('jobs.*', {}, (data) => others.push(data))] });
    await app.publisher.publish('jobs.7', { n: 1 }, { headers: { Tenant: 'a' } });
    const [first] = await deadLetters(app, 1);

    expect(await app.admin.redrive({ consumer })).toEqual({ redriven: 1, missing: [] });
    const [second] = await deadLetters(app, 1);
    expect(second).toMatchObject({ sequence: 1, stream: 'JOBS', attempts: 2, error: { message: 'failure 4' } });
    expect(second!.id).not.toBe(first!.id);
    expect(await app.admin.redrive({ ids: [second!.id, first!.id] })).toEqual({ redriven: 1, missing: [first!.id] });
    await allRedriven(app);

    expect(seen).toEqual([1, 2, 1, 2, 1].map((attempt) => ({ ...seen[0], attempt })));
    expect([others, await app.admin.listDeadLetters(), app.errors]).toEqual([[{ n: 1 }], [], []]);
    await until(async () => (await nats.jsm.streams.info('KV_njs1-attempts-shop')).state.messages === 0);
  });

  it('runs each letter once when two operators redrive at once, within the concurrency', async () => {
    const nats = await startNats();
    let [running, most] = [0, 0];
    const job = broken({ concurrency: 3 }, async () => {
      most = Math.max(most, ++running);
      await sleep(1);
      running--;
    });
    const app = await startApp(nats, { controllers: job.controllers });
    const operators = [await startApp(nats), await startApp(nats)];
    await publishAll(nats, 'jobs.a', range(150));
    await deadLetters(app, 150);
    job.isMended = true;

    const redrives = Promise.all(operators.map(({ admin }) => admin.redrive({ consumer })));
    await publishAll(nats, 'jobs.a', range(300).slice(150));
    const [a, b] = await redrives;
    await allRedriven(app);
    await allSettled(nats);

    expect(a!.redriven + b!.redriven).toBe(150);
    expect(sorted(job.runs)).toEqual(range(300));
    expect(most).toBe(3);
  });

  it("keeps to the handler's `maxAckPending`", async () => {
    const nats = await startNats();
    let [running, most] = [0, 0];
    const job = broken({ maxAckPending: 1 }, async () => {
      most = Math.max(most, ++running);
      await sleep(5);
      running--;
    });
    const app = await startApp(nats, { controllers: job.controllers });
    await publishAll(nats, 'jobs.a', range(10));
    await deadLetters(app, 10);
    job.isMended = true;

    await app.admin.redrive({ consumer });
    await allRedriven(app);

    expect([job.runs, most]).toEqual([range(10), 1]);
  });

  it('is not doubled by an operator who read the letter before another redrove it', async () => {
    const nats = await startNats();
    const job = broken();
    const app = await startApp(nats, { controllers: job.controllers });
    await publishAll(nats, 'jobs.a', [1, 2]);
    const letters = await deadLetters(app, 2);
    job.isMended = true;
    // It has looked both up by the time that it is held at the first.
    const slow = await startApp(nats);
    const broker = slow.app.get(Symbol.for('nest-jetstream.broker'));
    const [publish, held, release] = [broker.publish.bind(broker), gate(), gate()];
    broker.publish = (...args: unknown[]) => (held.open(), release.opened.then(() => publish(...args)));
    const late = slow.admin.redrive({ ids: letters.map(({ id }) => id) });
    await held.opened;

    await app.admin.redrive({ consumer });
    await allRedriven(app);
    release.open();

    expect((await late).redriven).toBe(0);
    await allRedriven(app);
    expect(sorted(job.runs)).toEqual([1, 2]);
  });

  it('is finished by the worker when the operator is cut off half way', async () => {
    const nats = await startNats();
    const job = broken();
    const app = await startApp(nats, { controllers: job.controllers });
    await publishAll(nats, 'jobs.a', [1]);
    await deadLetters(app, 1);
    job.isMended = true;
    const proxy = await startProxy(nats.server);
    proxy.drops = ({ subject }) => subject.includes('MSG.DELETE');
    const operator = await startApp(proxy);

    const cutOff = operator.admin.redrive({ consumer }).catch((error) => error);
    await until(() => job.runs.length === 1);

    expect(await app.admin.listDeadLetters()).toEqual([]);
    await operator.app.close();
    expect(await cutOff).toBeInstanceOf(Error);
  });

  it('waits for a worker, and outlives one that is killed while it runs', async () => {
    const nats = await startNats();
    const app = await startApp(nats, { controllers: broken({ ackWait: '500ms' }, undefined, 'jobs.run').controllers });
    await publishAll(nats, 'jobs.run', [{ n: 1, millis: 400 }]);
    await deadLetters(app, 1);
    await app.app.close();
    const operator = await startApp(nats);
    await operator.admin.redrive({ consumer });
    expect(await operator.admin.status()).toMatchObject({ deadLetters: 0, consumers: [{ redriving: 1 }] });

    const config = { url: nats.url, handler: { durable: consumer, ackWait: '500ms' } };
    const killed = await startWorker(config);
    await killed.until('start');
    killed.signal('SIGKILL');
    const next = await startWorker(config);
    await allRedriven(operator);

    expect(next.seen('end')).toMatchObject([{ n: 1 }]);
  });

  it('carries a message too large for one letter, and leaves none of its parts', async () => {
    const nats = await startNats('max_payload: 4096');
    const job = broken();
    const app = await startApp(nats, { controllers: job.controllers });
    await publishAll(nats, 'jobs.a', ['x'.repeat(4090)]);
    await deadLetters(app, 1);
    job.isMended = true;

    await app.admin.redrive({ consumer });

    const left = async (stream: string) => (await nats.jsm.streams.info(stream)).state.messages;
    await until(async () => (await left('njs1-redrive-shop')) + (await left('njs1-dead-shop')) === 0);
    expect(job.runs).toEqual(['x'.repeat(4090)]);
  });

  it('works for a bound consumer on a work queue, and is refused once that is deleted', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' });
    await nats.jsm.consumers.add('JOBS', { durable_name: consumer, ack_policy: 'explicit', max_deliver: 3 });
    const job = broken({ bind: true, idempotency: true });
    const app = await startApp(nats, { controllers: job.controllers });
    await publishAll(nats, 'jobs.a', [1, 2]);
    const [first] = await deadLetters(app, 2);
    job.isMended = true;

    await app.admin.redrive({ ids: [first!.id] });
    await until(() => job.runs.length === 1);
    await nats.jsm.consumers.delete('JOBS', consumer);

    await expect(app.admin.redrive({ consumer })).rejects.toThrow('has been deleted');
    await expect(app.admin.redrive({ consumer: 'rnu' })).rejects.toThrow("no consumer 'rnu'. Its consumers are: run.");
    expect(await app.admin.listDeadLetters()).toHaveLength(1);
  });

  it("runs a letter that its key skipped in the key's owner, never beside another of that key", async () => {
    const nats = await startNats();
    const running = new Set<string>();
    let overlaps = 0;
    const ordered = { key: 'key', onExhausted: 'skip' };
    const exclusive = async (_: unknown, { key }: JetStreamContext) => {
      if (running.has(key!)) overlaps++;
      running.add(key!);
      await sleep(15);
      running.delete(key!);
    };
    const job = broken({ ordered }, exclusive, 'jobs.{key}');
    const [app] = await Promise.all(range(2).map(() => startApp(nats, { controllers: job.controllers })));
    const send = (numbers: number[]) =>
      app!.publisher.publishMany(numbers.map((n) => ({ subject: `jobs.k${n % 6}`, data: n })));
    await send(range(12));
    await deadLetters(app!, 12);
    job.isMended = true;

    await send(range(312).slice(12));
    await app!.admin.redrive({ consumer });
    await allRedriven(app!);
    await until(() => job.runs.length >= 312);

    expect([sorted(job.runs), overlaps]).toEqual([range(312), 0]);
  });
});

describeOnPostgres.each(MODES)('a redrive with transactional: %s', (transactional) => {
  it('commits once, after a retry', async () => {
    const { nats, db } = await startBoth();
    let runs = 0;
    const controller = txHandler('jobs.a', { transactional, durable: consumer, retry: { backoff: [10] } }, ({ tx }) => {
      if (++runs === 3) return addEffect(tx, runs);
      throw runs === 1 ? new NonRetryableError('broken') : new Error('once');
    });
    const app = await startSqlApp(nats, db, { controllers: [controller] });
    await publishAll(nats, 'jobs.a', [1]);
    await deadLetters(app, 1);

    await app.admin.redrive({ consumer });
    await allRedriven(app);

    expect([await db.effects(), await db.count('njs_inbox'), app.errors]).toEqual([[3], 1, []]);
  });
});
