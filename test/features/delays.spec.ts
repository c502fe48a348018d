import { type JetStreamContext, JetStreamPublisher, type JetStreamStreamOptions } from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { addEffect, startBoth, startSqlApp, txHandler } from '../sql/support';
import { refusal } from '../startup/refusal';
import { allSettled, handler, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { type Nats, startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { describeWith, itWith, itWithout } from '../support/server-features';
import { gate, range, until } from '../support/wait';

const JOBS = { name: 'JOBS', subjects: ['jobs.>'], allow_msg_schedules: true, allow_msg_ttl: true };
const count = async ({ jsm }: Nats, stream = 'JOBS') => (await jsm.streams.info(stream)).state.messages;
const refused = (reason: RegExp) => ({ name: 'PublishError', code: 'refused', message: expect.stringMatching(reason) });
const idle = () => {};

describeWith('schedules')('a delayed message', () => {
  itWith('reliableSourcing')(
    'reaches each kind of handler once, when it is due and under its id, and its carrier none',
    async () => {
      const nats = await startNats();
      const seen: Record<string, unknown[]> = { plain: [], all: [], keyed: [], allOrdered: [] };
      const started = { at: Infinity };
      const note = (name: string) => (n: number, ctx: JetStreamContext) =>
        seen[name]!.push([n, ctx.subject, ctx.id, ctx.headers.get('Tenant'), Date.now() - started.at >= 400]);
      const app = await startApp(nats, {
        streams: [JOBS],
        controllers: [
          handler('jobs.>', { durable: 'plain' }, note('plain')),
          handler('>', { durable: 'all', stream: 'JOBS', idempotency: true }, note('all')),
          handler('jobs.{key}', { durable: 'keyed', ordered: { key: 'key', partitions: 2 } }, note('keyed')),
          handler('>', { durable: 'allOrdered', stream: 'JOBS', ordered: { key: () => 'one' } }, note('allOrdered')),
        ],
      });
      const options = { delay: '400ms', ttl: '1h', headers: { Tenant: 'acme' } };

      started.at = Date.now();
      await app.publisher.publishMany(range(2).map((n) => ({ subject: 'jobs.a', data: n, id: `id-${n}`, ...options })));
      const again = await app.publisher.publish('jobs.a', 9, { id: 'id-0', ...options });

      expect(again).toMatchObject({ id: 'id-0', duplicate: true });
      await until(() => Object.values(seen).every((each) => each.length >= 2));
      await allSettled(nats);
      const both = range(2).map((n) => [n, 'jobs.a', `id-${n}`, 'acme', true]);
      expect(seen).toEqual({ plain: both, all: both, keyed: both, allOrdered: both });
      expect([await app.admin.listDeadLetters(), app.errors, await count(nats)]).toEqual([[], [], 2]);
    },
  );

  it('outlives its publisher and a restart of the server, on a work queue too', async () => {
    const nats = await startNats();
    const streams = [{ ...JOBS, retention: 'workqueue' } as const];
    const { app, publisher } = await startApp(nats, { streams });
    await publisher.publish('jobs.run', 1, { id: 'late', delay: '700ms' });
    await app.close();

    await nats.server.stop();
    const stoppedAt = Date.now();
    await nats.server.start();

    const seen: JetStreamContext[] = [];
    await startApp(nats, { streams, controllers: [handler('jobs.>', {}, (_, ctx) => seen.push(ctx))] });
    await until(() => seen.length > 0);
    expect(seen.map(({ id }) => id)).toEqual(['late']);
    expect(seen[0]!.timestamp.getTime()).toBeGreaterThan(stoppedAt);
  });

  it('is skipped by idempotency when its id has run, after the stream has forgotten that', async () => {
    const nats = await startNats();
    const seen: number[] = [];
    const { publisher } = await startApp(nats, {
      streams: [{ ...JOBS, duplicate_window: '100ms' }],
      controllers: [handler('jobs.run', { idempotency: true }, (n) => seen.push(n))],
    });

    await publisher.publish('jobs.run', 1, { id: 'once' });
    await until(async () => !(await publisher.publish('jobs.run', 2, { id: 'once', delay: 1 })).duplicate);

    await until(async () => (await nats.jsm.streams.getMessage('JOBS', { last_by_subj: 'jobs.run' }))!.seq > 1);
    await allSettled(nats);
    expect(seen).toEqual([1]);
  });

  it('is refused, with the fix, where the stream would not deliver it', async () => {
    const nats = await startNats();
    const stream = (name: string, config: object): JetStreamStreamOptions => ({
      name,
      subjects: [name],
      allow_msg_schedules: true,
      ...config,
    });
    const streams = [
      stream('plain', { allow_msg_schedules: false }),
      stream('interest', { retention: 'interest' }),
      stream('brief', { max_age: '1m' }),
      stream('queue', { retention: 'workqueue' }),
      stream('renamed', { subject_transform: { src: '>', dest: 'eu.>' } }),
    ];
    const { publisher } = await startApp(nats, { streams });
    await nats.jsm.streams.add({ name: 'theirs', subjects: ['theirs'], allow_msg_schedules: true });
    await nats.jsm.consumers.add('queue', { durable_name: 'greedy', ack_policy: 'explicit' });

    for (const [subject, options, reason] of [
      ['plain', { delay: '1h' }, /`delay` needs stream plain to have `allow_msg_schedules: true`/],
      ['plain', { ttl: '1h' }, /`ttl` needs .* `allow_msg_ttl: true`/],
      ['theirs', { delay: '1h' }, /the subject _NJS1\.delayed\.theirs\.\*/],
      ['interest', { delay: '1h' }, /interest retention/],
      ['brief', { delay: '1h' }, /`max_age` of 1m/],
      ['brief', { delay: '1s', ttl: '1s' }, /`allow_msg_ttl: true`/],
      ['queue', { delay: '1h' }, /consumer greedy .* narrower filter/],
      ['renamed', { delay: '1h' }, /`subject_transform`/],
    ] as const) {
      await expect(publisher.publish(subject, 1, options)).rejects.toMatchObject(refused(reason));
      expect(await count(nats, subject)).toBe(0);
    }
    const headers = { 'Nats-Expected-Last-Subject-Sequence': '0' };
    await expect(publisher.publish('theirs', 1, { delay: '1h', headers })).rejects.toMatchObject({ code: 'invalid' });
    await expect(publisher.publish('nowhere', 1, { delay: '1h' })).rejects.toMatchObject({ code: 'no-stream' });
    await nats.jsm.streams.update('theirs', { subjects: ['theirs', '_NJS1.delayed.theirs.*'] });
    await expect(publisher.publish('theirs', 1, { delay: '1h' })).resolves.toMatchObject({ stream: 'theirs' });
  });

  it('cannot be taken from a work queue early by a handler of all subjects', async () => {
    const controllers = [handler('>', { stream: 'JOBS' }, idle)];

    expect(await refusal(await startNats(), { streams: [{ ...JOBS, retention: 'workqueue' }], controllers })).toMatch(
      /TestController\.handle: .* would remove delayed messages from the work queue JOBS/,
    );
  });

  describeOnPostgres('in the outbox', () => {
    it('commits once in a staged handler of all subjects, and is refused before the commit where it cannot work', async () => {
      const { nats, db } = await startBoth();
      const seen: unknown[] = [];
      const run = txHandler('>', { stream: 'JOBS', transactional: 'staged' }, ({ payload, tx, ctx }) => {
        seen.push([ctx.id, ctx.subject, ctx.headers.get('Nats-TTL'), Date.now() - payload >= 300]);
        return addEffect(tx, 1);
      });
      const streams = [JOBS, { name: 'OUT', subjects: ['out.>'] }];
      const { pool, outbox } = await startSqlApp(nats, db, { streams, controllers: [run] });

      const tx = await pool.connect();
      try {
        await tx.query('begin');
        await outbox.publish(tx, 'jobs.run', Date.now(), { id: 'late', delay: 300, ttl: '1m' });
        await expect(outbox.publish(tx, 'out.a', 1, { delay: '1s' })).rejects.toMatchObject(refused(/`delay` needs/));
        await expect(outbox.publish(tx, 'out.a', 1, { ttl: '1s' })).rejects.toMatchObject(refused(/`ttl` needs/));
        await tx.query('commit');
      } finally {
        tx.release();
      }

      await until(async () => (await db.count('effects')) === 1);
      expect(seen).toEqual([['late', 'jobs.run', '60s', true]]);
      expect(await db.count('njs_outbox')).toBe(1);
    });
  });
});

describeWith('reliableSourcing')('the roll-ups that schedules imply', () => {
  it('take nothing from an ordered handler', async () => {
    const nats = await startNats();
    const [seen, { open, opened }] = [[] as number[], gate()];
    const run = handler('jobs.{key}', { ordered: { key: 'key', partitions: 1 } }, (n) => (seen.push(n), opened));
    const { publisher } = await startApp(nats, { streams: [JOBS], controllers: [run] });
    const [copy] = await nats.jsm.streams.names('_NJS1.partitions.>').next();
    onCleanup(open);

    for (const n of range(3)) {
      await publisher.publish('jobs.a', n, { headers: { 'Nats-Rollup': 'all' } });
      await until(async () => (await count(nats, copy)) === n + 1);
    }
    open();

    await until(() => seen.length === 3);
    expect([seen, await count(nats)]).toEqual([[0, 1, 2], 1]);
  });
});

describeWith('messageTtl')('a message with a TTL', () => {
  it('leaves the stream, and its neighbour stays', async () => {
    const nats = await startNats();
    const { publisher } = await startApp(nats, { streams: [{ ...JOBS, allow_msg_schedules: false }] });

    await publisher.publish('jobs.run', 1, { ttl: '1s' });
    await publisher.publish('jobs.run', 2, { delay: 0 });

    await until(async () => (await count(nats)) === 1);
    expect((await nats.jsm.streams.info('JOBS')).state.first_seq).toBe(2);
    await expect(publisher.publish('jobs.run', 3, { ttl: 500 })).rejects.toThrow('`ttl` must be between 1s and');
  });
});

describe('a server that would ignore the option', () => {
  itWithout('schedules')('has `delay` refused by name', async () => {
    const nats = await startNats();
    const { publisher } = await startApp(nats);

    await expect(publisher.publish('jobs.run', 1, { delay: '1s' })).rejects.toMatchObject(
      refused(/`delay` needs nats-server 2\.12/),
    );
    expect(await count(nats)).toBe(0);
  });

  itWithout('messageTtl')('has `ttl` refused by name', async () => {
    const nats = await startNats();
    const { publisher } = await startApp(nats);

    await expect(publisher.publish('jobs.run', 1, { ttl: '1s' })).rejects.toMatchObject(
      refused(/`ttl` needs nats-server 2\.11/),
    );
    expect(await count(nats)).toBe(0);
  });
});

describe('in the test harness', () => {
  it.each([
    ['a declared stream', [JOBS]],
    ["another service's stream", []],
  ])('advance brings a delayed message on %s', async (_, streams) => {
    const harness = await startHarness({
      streams,
      controllers: [handler('jobs.{key}', { ordered: { key: 'key' } }, idle)],
    });

    expect(await harness.publish('jobs.a', 1, { id: 'a', delay: '1h' })).toMatchObject([{ status: 'waiting' }]);
    await harness.get(JetStreamPublisher).publish('jobs.b', 2, { id: 'b', delay: '2h' });

    expect([await harness.advance('59m'), harness.published()]).toEqual([[], []]);
    expect(await harness.advance('1m')).toMatchObject([{ id: 'a', status: 'acked' }]);
    expect(await harness.advance('1h')).toMatchObject([{ id: 'b', status: 'acked' }]);
    expect(harness.published()).toMatchObject([
      { subject: 'jobs.a', id: 'a', data: 1 },
      { subject: 'jobs.b', id: 'b', data: 2 },
    ]);
  });

  it('advance expires a message that waits for its retry, counting from when it was due', async () => {
    const run = handler('jobs.run', { retry: { backoff: ['40s'] } }, () => Promise.reject(new Error('not yet')));
    const harness = await startHarness({ streams: [JOBS], controllers: [run] });

    await harness.publish('jobs.run', 1, { delay: '5m', ttl: '1m' });

    expect(await harness.advance('1h')).toMatchObject([{ attempt: 1 }, { attempt: 2 }]);
    expect(harness.deadLetters()).toEqual([]);
  });

  it('a declared stream refuses what it would in production', async () => {
    const harness = await startHarness({ streams: [{ name: 'JOBS', subjects: ['jobs.>'] }] });

    await expect(harness.publish('jobs.run', 1, { delay: '1s' })).rejects.toMatchObject(refused(/allow_msg_schedules/));
    await expect(harness.publish('jobs.run', 1, { ttl: '1s' })).rejects.toMatchObject(refused(/allow_msg_ttl/));
  });
});
