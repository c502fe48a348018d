import { NonRetryableError } from 'nest-jetstream';
import { CONSUMER, cron, EVERY_SECOND } from '../cron/support';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { gate, range, sorted, until } from '../support/wait';
import {
  consumer,
  delayOnDisk,
  failing,
  HOUR,
  IN_AN_HOUR,
  KINDS,
  noRecordLeft,
  storedRecord,
  waiting,
} from './retries';

const ORDERED = { ordered: { key: 'key', partitions: 1 } };

async function startFailed(options = {}, payloads: unknown[] = [1], count = 1) {
  const nats = await startNats();
  const job = failing(options);
  const app = await startApp(nats, { controllers: job.controllers() });
  const operator = await startApp(nats);
  await publishAll(nats, 'jobs.a', payloads);
  return { nats, job, app, operator, admin: operator.admin, retries: await waiting(operator, count) };
}

describe.each(KINDS)('a retry of %s', (_, options) => {
  it('is listed, and runs once for several operators, after all workers were restarted', async () => {
    const { nats, job, app, operator, admin, retries } = await startFailed(options, ['x'.repeat(1_000_000)]);
    expect(retries).toMatchObject([
      { consumer, stream: 'JOBS', sequence: 1, subject: 'jobs.a', attempts: 1, error: { message: 'bank down' } },
    ]);
    expect(retries[0]!.nextTryAt!.getTime() - Date.now()).toBeGreaterThan(HOUR / 2);
    await app.app.close();
    const workers = [
      await startApp(nats, { controllers: job.controllers() }),
      await startApp(nats, { controllers: job.controllers() }),
    ];
    const release = gate();
    Object.assign(job, { isMended: true, blocker: release.opened });

    const answers = await Promise.all([operator, operator, ...workers].map(({ admin }) => admin.retryNow(consumer, 1)));
    await until(() => job.runs.length > 1);
    expect(await admin.retryNow(consumer, 1)).toBe(false);
    release.open();
    await noRecordLeft(nats);

    expect(answers.filter(Boolean)).toHaveLength(1);
    expect(job.runs).toEqual(['1/1', '1/2']);
    expect([await admin.retryNow(consumer, 1), await admin.listRetries()]).toEqual([
      false,
      { retries: [], next: null },
    ]);
    expect(workers.flatMap(({ errors }) => errors)).toEqual([]);
  });
});

describe('retryNow', () => {
  it("keeps a key's order", async () => {
    const { nats, job, admin } = await startFailed({ ...ORDERED, retry: { backoff: ['50s'] } }, [1, 2, 3]);
    job.isMended = true;

    expect([await admin.retryNow(consumer, 2), await admin.retryNow(consumer, 1)]).toEqual([false, true]);

    await until(() => job.runs.length === 4);
    expect(job.runs).toEqual(['1/1', '1/2', '2/1', '3/1']);
    await noRecordLeft(nats);
  });

  it('runs only the chosen message of a batch', async () => {
    const nats = await startNats();
    const batches: unknown[][] = [];
    let isMended = false;
    const controller = handler(
      'jobs.a',
      { durable: consumer, batch: { size: 2, wait: 20 }, ...IN_AN_HOUR },
      (batch) => {
        if (!isMended) throw new Error('bank down');
        batches.push(batch);
      },
    );
    await publishAll(nats, 'jobs.a', ['a', 'b']);
    const app = await startApp(nats, { controllers: [controller] });
    await waiting(app, 2);
    isMended = true;

    expect(await app.admin.retryNow(consumer, 2)).toBe(true);

    expect(await waiting(app, 1)).toMatchObject([{ sequence: 1 }]);
    expect(batches).toEqual([['b']]);
  });

  it('runs a cron tick', async () => {
    const nats = await startNats();
    const attempts: number[] = [];
    const job = cron(EVERY_SECOND, IN_AN_HOUR, (_, { attempt }) => {
      if (attempts.push(attempt) === 1) throw new Error('bank down');
    });
    const app = await startApp(nats, { controllers: job.controllers });
    const [retry] = await waiting(app);

    expect(await app.admin.retryNow(CONSUMER, retry!.sequence)).toBe(true);

    await until(() => attempts.length > 1);
    expect(attempts.slice(0, 2)).toEqual([1, 2]);
  });

  it.each([
    ['plain', {}],
    ['ordered', { ordered: { key: 'key', partitions: 1, onExhausted: 'skip' as const } }],
  ])('runs a redriven dead letter of a %s handler, by its sequence in the stream', async (_, options) => {
    const nats = await startNats();
    const attempts: number[] = [];
    const controller = handler('jobs.{key}', { durable: consumer, ...IN_AN_HOUR, ...options }, (fails, { attempt }) => {
      const run = fails ? attempts.push(attempt) : 0;
      if (run === 1 || run === 2) throw run === 1 ? new NonRetryableError('broken') : new Error('bank down');
    });
    const app = await startApp(nats, { controllers: [controller] });
    await publishAll(nats, 'jobs.a', [false, false, true]);
    await deadLetters(app, 1);
    await app.admin.redrive({ consumer });
    expect(await waiting(app)).toMatchObject([{ stream: 'JOBS', sequence: 3, subject: 'jobs.a', attempts: 1 }]);

    expect(await app.admin.retryNow(consumer, 3)).toBe(true);

    await noRecordLeft(nats);
    expect(attempts).toEqual([1, 1, 2]);
  });

  it.each(['workqueue', 'interest'] as const)(
    'works on a %s stream with no worker, after a restart of the server',
    async (retention) => {
      const nats = await startNats('max_payload: 1MB');
      const streams = [{ name: 'JOBS', subjects: ['jobs.>'], retention }];
      const job = failing();
      await (await startApp(nats, { streams, controllers: failing({ maxAckPending: 7 }).controllers() })).app.close();
      const first = await startApp(nats, { streams, controllers: failing({ maxAckPending: 9 }).controllers() });
      await publishAll(nats, 'jobs.a', [1]);
      await waiting(first);
      await first.app.close();
      await delayOnDisk(nats, true);
      await nats.server.stop();
      await nats.server.start();
      job.isMended = true;

      expect(await (await startApp(nats, { streams })).admin.retryNow(consumer, 1)).toBe(true);

      await startApp(nats, { streams, controllers: job.controllers() });
      await until(() => job.runs.length > 0);
      expect(job.runs).toEqual(['1/2']);
    },
  );

  it('does not start a message again that came back early, because its nak was lost', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    proxy.drops = ({ body }) => body.startsWith('-NAK {');
    const release = gate();
    const controller = handler('jobs.a', { durable: consumer, ackWait: '1s', ...IN_AN_HOUR }, (_, { attempt }) => {
      attempts.push(attempt);
      return attempt === 1 ? Promise.reject(new Error('bank down')) : release.opened;
    });
    const attempts: number[] = [];
    await startApp(proxy, { controllers: [controller], shutdownTimeout: 100 });
    const { admin } = await startApp(nats);
    await publishAll(nats, 'jobs.a', [1]);
    await until(() => attempts.length === 2);

    expect(await admin.retryNow(consumer, 1)).toBe(false);

    release.open();
    await noRecordLeft(nats);
  });

  it("sends no nak for a retry that is about to fall due by the server's clock, whatever the worker's said", async () => {
    const { nats } = await startFailed();
    const proxy = await startProxy(nats.server);
    const { admin } = await startApp(proxy);
    const { record, rewrite } = await storedRecord(nats);
    await rewrite({ retry: { ...record.retry, delay: 1900 } });

    await admin.retryNow(consumer, 1);

    expect(proxy.acks('-NAK')).toEqual([]);
  });

  it('takes a second request just after the first for a double click, though the message has failed again', async () => {
    const { nats, job, operator, admin } = await startFailed();
    await admin.retryNow(consumer, 1);
    await until(async () => (await waiting(operator))[0]!.attempts === 2);
    const { record, rewrite } = await storedRecord(nats);
    // The time of the first request is moved, so that the speed of the machine does not matter.
    await rewrite({ hurriedAt: Date.now() + 1500 });
    expect(await admin.retryNow(consumer, 1)).toBe(false);

    await rewrite({ hurriedAt: record.hurriedAt - 2000 });
    expect(await admin.retryNow(consumer, 1)).toBe(true);

    await until(() => job.runs.length === 3);
    expect(job.runs).toEqual(['1/1', '1/2', '1/3']);
  });

  itWith('consumerReset')('leaves a message alone that runs again after a reset', async () => {
    const { job, admin } = await startFailed();
    const release = gate();
    job.blocker = release.opened;
    await admin.reset(consumer, { sequence: 1 });
    await until(() => job.runs.length === 2);

    expect(await admin.retryNow(consumer, 1)).toBe(false);
    release.open();
  });

  it('says so if an ordered handler has no worker, and leaves no request behind', async () => {
    const { nats, job, app, admin } = await startFailed(ORDERED);
    await app.app.close();

    await expect(admin.retryNow(consumer, 1)).rejects.toMatchObject({
      code: 'unsupported',
      message: expect.stringMatching(/no worker answered.*Nothing was changed/),
    });

    job.isMended = true;
    await startApp(nats, { controllers: job.controllers() });
    expect(await admin.retryNow(consumer, 1)).toBe(true);
    await noRecordLeft(nats);
  });

  it('refuses a message whose last failure an earlier release recorded', async () => {
    const { nats, admin } = await startFailed();
    const { rewrite } = await storedRecord(nats);

    for (const changes of [{ retry: undefined }, { failures: 2 }]) {
      await rewrite(changes);
      await expect(admin.retryNow(consumer, 1)).rejects.toThrow(/failed in an earlier release/);
      expect((await admin.listRetries()).retries).toMatchObject([{ nextTryAt: null }]);
    }
  });

  it('refuses a broadcast and an unknown consumer', async () => {
    const controllers = [handler('jobs.a', { durable: consumer, broadcast: true }, () => {})];
    const { admin } = await startApp(await startNats(), { controllers });

    await expect(admin.retryNow(consumer, 1)).rejects.toMatchObject({ code: 'unsupported' });
    await expect(admin.retryNow('other', 1)).rejects.toMatchObject({ code: 'not-found' });
    expect(await admin.listRetries()).toEqual({ retries: [], next: null, unlisted: [consumer] });
  });
});

describe('listRetries', () => {
  it('returns each retry on one page, of all handlers or of one', async () => {
    const nats = await startNats();
    const other = handler('jobs.*', { durable: 'other', ...IN_AN_HOUR }, () => Promise.reject(new Error()));
    const app = await startApp(nats, { controllers: [...failing().controllers(), other] });
    await publishAll(nats, 'jobs.a', range(25));
    await waiting(app, 50);

    const sequences: number[] = [];
    for (let after: string | undefined = '0'; after !== undefined;) {
      const page = await app.admin.listRetries({ consumer, limit: 10, after });
      sequences.push(...page.retries.map(({ sequence }) => sequence - 1));
      after = page.next ?? undefined;
    }

    expect(sorted(sequences)).toEqual(range(25));
    await expect(app.admin.listRetries({ limit: 1001, after: 'x' })).rejects.toThrow(
      /`after`[^]*`limit`|`limit`[^]*`after`/,
    );
  });

  it.each([KINDS[0]!, KINDS[2]!])('leaves out the record that a settled message of %s has left', async (_, options) => {
    const { nats, job, admin } = await startFailed(options);
    const { rewrite } = await storedRecord(nats);
    job.isMended = true;
    await admin.retryNow(consumer, 1);
    await noRecordLeft(nats);
    if (!options.ordered) await allSettled(nats);
    await rewrite();

    await until(async () => (await admin.listRetries()).retries.length === 0);
    expect(await admin.retryNow(consumer, 1)).toBe(false);
  });

  it('leaves out given-up and deleted messages, and corrupt records', async () => {
    const { nats, admin, operator } = await startFailed({}, [1, 2, 3, 4], 4);
    await (await storedRecord(nats)).rewrite({ verdict: 'exhausted' });
    const { subject } = await storedRecord(nats);
    const listed = await waiting(operator, 3);
    await nats.jsm.streams.deleteMessage('JOBS', listed[0]!.sequence);
    await nats.js.publish(subject, 'not JSON');

    expect((await admin.listRetries()).retries).toEqual(listed.slice(1));
    expect(operator.errors).toHaveLength(1);
  });
});
