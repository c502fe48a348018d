import { Codecs, JetStreamClientProxy, NonRetryableError, type PublishInterceptor } from 'nest-jetstream';
import { defineMessage } from 'nest-jetstream/contracts';
import { NatsRecord } from '@nestjs/microservices';
import { firstValueFrom } from 'rxjs';
import { z } from 'zod';
import { MAX_IN_FLIGHT } from '../../lib/features/publishing/sender';
import { allSettled, deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { describeWith, itWithout } from '../support/server-features';
import { range, until } from '../support/wait';
import {
  allFired,
  describeWithoutTimers,
  describeWithTimers,
  JOBS,
  later,
  recorder,
  refused,
  startReplyLoser,
  startTimers,
  waiting,
} from './support';

const now = { timer: 't', delay: 0 };

describeWith('schedules')('a message with `at`', () => {
  it('is delivered at that time, and at once if the time is past', async () => {
    const app = await startTimers(await startNats());
    const at = new Date(Date.now() + 400);

    await app.publisher.publish('jobs.a', 'soon', { at, id: 'soon' });
    await app.publisher.publish('jobs.a', 'past', { at: '2001-02-03T04:05:06Z' });
    await app.publisher.publish('jobs.a', 'ancient', { at: new Date('1500-01-01') });

    await until(() => app.runs.length === 3);
    const { ctx } = app.runs.find(({ payload }) => payload === 'soon')!;
    expect([ctx.id, ctx.timer]).toEqual(['soon', undefined]);
    expect(ctx.timestamp.getTime()).toBeGreaterThanOrEqual(at.getTime());
  });
});

describeWithTimers('a timer', () => {
  it.each(['limits', 'workqueue'] as const)(
    'is replaced, cancelled and set again under one id inside the duplicate window, with %s retention',
    async (retention) => {
      const nats = await startNats();
      const app = await startTimers(nats, { retention });
      const { publisher } = app;

      await publisher.publish('jobs.a', 1, { ...later, id: 'same' });
      const second = await publisher.publish('jobs.a', 2, { ...later, id: 'same' });
      expect(await waiting(app)).toMatchObject([{ id: second.id, sequence: second.sequence }]);
      expect([await publisher.cancel('jobs.a', 't'), await publisher.cancel('jobs.a', 't')]).toEqual([true, false]);
      expect(await waiting(app)).toEqual([]);
      await publisher.publish('jobs.a', 3, { ...later, id: 'same' });
      const last = await publisher.publish('jobs.a', 4, { ...now, id: 'same' });

      await allFired(nats, app);
      expect(app.runs).toMatchObject([{ payload: 4, ctx: { id: last.id, timer: 't', subject: 'jobs.a' } }]);
      expect(last).toEqual({ id: expect.stringMatching(/^same:/), stream: 'JOBS', sequence: 5, duplicate: false });
      expect([await publisher.cancel('jobs.a', 't'), app.errors]).toEqual([false, []]);
    },
  );

  it('runs an idempotent handler at each firing, with the same id and time, and with any codec', async () => {
    const nats = await startNats();
    const { controller, runs } = recorder({ idempotency: true });
    const app = await startTimers(nats, {}, { controllers: [controller] });
    const ofPayload = { ...Codecs.json, identify: () => 'order-1' };

    for (const [index, codec] of [Codecs.json, Codecs.json, ofPayload, ofPayload].entries()) {
      await app.publisher.publish('jobs.a', index, { timer: 't', at: '2020-01-01', id: 'same', codec });
      await until(() => runs.length === index + 1);
    }

    expect(new Set(runs.map(({ ctx }) => ctx.id)).size).toBe(4);
  });

  it('reaches each kind of handler once, and its bookkeeping reaches none', async () => {
    const nats = await startNats();
    const seen: Record<string, unknown[]> = { all: [], keyed: [], allOrdered: [], direct: [], grouped: [], batch: [] };
    const note = (name: string) => (n: number, ctx: any) => seen[name]!.push([n, ctx.timer]);
    const all = { stream: 'JOBS' };
    const app = await startApp(nats, {
      streams: [JOBS],
      controllers: [
        handler('>', { ...all, durable: 'all' }, note('all')),
        handler('jobs.{key}', { durable: 'keyed', ordered: { key: 'key', partitions: 2 } }, note('keyed')),
        handler('>', { ...all, durable: 'allOrdered', ordered: { key: () => '1', partitions: 1 } }, note('allOrdered')),
        handler('>', { ...all, durable: 'direct', ordered: { key: () => '1', copy: false } }, note('direct')),
        handler('>', { ...all, durable: 'grouped', group: { key: () => '1', partitions: 1 } }, note('grouped')),
        handler('>', { ...all, durable: 'batch', batch: { size: 2, wait: 10 } }, (numbers: number[], contexts: any) =>
          numbers.forEach((n, index) => note('batch')(n, contexts.messages[index])),
        ),
      ],
    });

    await app.publisher.publish('jobs.a', 1, later);
    await app.publisher.cancel('jobs.a', 't');
    await app.publisher.publish('jobs.a', 2, { timer: 't', at: '2020-01-01' });
    expect(await app.publisher.cancel('jobs.a', 't')).toBe(false);
    await app.publisher.publish('jobs.a', 3);

    await until(() => Object.values(seen).every((each) => each.length >= 2));
    const both = [
      [2, 't'],
      [3, undefined],
    ];
    for (const [name, runs] of Object.entries(seen)) expect([name, runs.sort()]).toEqual([name, both]);
    expect([await app.admin.listDeadLetters(), app.errors]).toEqual([[], []]);
  });

  it('has any name, and is apart from other names, other subjects and plain delays', async () => {
    const nats = await startNats();
    const app = await startTimers(nats);
    const names = ['a.b', ' a b ', '*', '>', 'påminnelse 🔔', 'a\r\nNats-Rollup: all', '100%', '\0', '界'.repeat(1024)];
    const long = `jobs.${'é'.repeat(1000)}`;

    await app.publisher.publish('jobs.a', 0, { id: 'a.b', delay: '1h' });
    await app.publisher.publish(long, 0, { ...later, timer: 'a.b' });
    await app.publisher.publishMany(names.map((timer) => ({ subject: 'jobs.a', timer, delay: '1h' })));
    expect((await waiting(app)).map(({ timer }) => timer)).toEqual([null, 'a.b', ...names]);
    for (const name of names) expect(await app.publisher.cancel('jobs.a', name)).toBe(true);
    expect(await waiting(app)).toMatchObject([{ subject: 'jobs.a', timer: null }, { subject: long }]);
    await app.publisher.publishMany(names.map((timer) => ({ subject: 'jobs.a', timer, delay: 0 })));

    await until(() => app.runs.length === names.length);
    expect(app.runs.map(({ ctx }) => ctx.timer).sort()).toEqual(names.sort());
  });

  it('follows the order of calls that are not awaited, behind a slow schema too', async () => {
    const app = await startTimers(await startNats());
    const { publisher } = app;
    const schema = z.number().refine(() => new Promise((resolve) => setTimeout(resolve, 20, true)));
    const subject = defineMessage('jobs.{id}', { schema }).subject({ id: 'a' });

    const [, , wasInTime, many] = await Promise.all([
      publisher.publish(subject, 1, later),
      publisher.publish('jobs.a', 2, later),
      publisher.cancel(subject, 't'),
      publisher.publishMany(range(30).map((data) => ({ subject, data, ...later }))),
    ]);

    expect(wasInTime).toBe(true);
    expect(await waiting(app)).toMatchObject([{ id: many.at(-1)!.id }]);
  });

  it('stays single when several instances set it at once, and only one of them cancels it', async () => {
    const nats = await startNats();
    const apps = await Promise.all(range(3).map(() => startTimers(nats)));

    await Promise.all(apps.flatMap(({ publisher }) => range(20).map((n) => publisher.publish('jobs.a', n, later))));
    expect(await waiting(apps[0]!)).toHaveLength(1);
    const answers = await Promise.all(apps.map(({ publisher }) => publisher.cancel('jobs.a', 't')));

    expect(answers.sort()).toEqual([false, false, true]);
  });

  it('holds up no other message while its changes wait for their reads', async () => {
    const proxy = await startProxy((await startNats()).server);
    const { publisher } = await startTimers(proxy, { max_msg_size: 1000 }, { connection: { reconnectTimeWait: 10 } });
    proxy.drops = ({ subject }) => subject === '$JS.API.STREAM.MSG.GET.JOBS';
    const answers = Promise.all(range(MAX_IN_FLIGHT).map((n) => publisher.cancel(`jobs.${n}`, 't')));

    await Promise.race([answers, publisher.publishMany([{ subject: 'jobs.a' }, { subject: 'jobs.a', delay: '1h' }])]);
    proxy.drops = () => false;
    proxy.cut();

    expect(await answers).not.toContain(true);
  });

  it('passes through interceptors, gets its TTL when it fires, and keeps its name through a redrive', async () => {
    const nats = await startNats();
    const seen: unknown[] = [];
    const intercepted: string[] = [];
    const tenant: PublishInterceptor = {
      intercept: ({ headers, id }, next) => (intercepted.push(id), headers.set('Tenant', 'acme'), next()),
    };
    const run = handler('jobs.>', { durable: 'runs' }, (_, { timer, id, headers }) => {
      if (seen.push([timer, id, headers.get('Tenant')]) === 1) throw new NonRetryableError(headers.get('Nats-TTL'));
    });
    const app = await startApp(nats, { streams: [JOBS], controllers: [run], publishInterceptors: [tenant] });

    await app.publisher.cancel('jobs.a', 't');
    const { id } = await app.publisher.publish('jobs.a', 1, { ...now, ttl: '1h' });
    expect(await deadLetters(app, 1)).toMatchObject([{ error: { message: '3600s' } }]);
    await app.admin.redrive({ consumer: 'runs' });

    await until(() => seen.length === 2);
    expect([seen, intercepted]).toEqual([range(2).map(() => ['t', id, 'acme']), [id]]);
  });

  it('is not passed on with its headers, and is not cancelled by them', async () => {
    const nats = await startNats();
    const seen: unknown[] = [];
    const first = handler('jobs.first', { durable: 'first' }, async (_, { headers }) => {
      await app.publisher.publish('jobs.first', 2, { ...later, headers });
      await app.publisher.publish('jobs.next', 'forwarded', { headers });
      await app.publisher.publish('jobs.next', 'propagated');
      await app.publisher.publish('jobs.next', 'copied', { headers: { 'Njs-Timer': headers.get('Njs-Timer') } });
      await firstValueFrom(app.app.get(JetStreamClientProxy).emit('jobs.next', new NatsRecord('emitted', headers)));
    });
    const next = handler('jobs.next', { durable: 'next' }, (_, ctx) => seen.push(ctx.headers.keys().sort()));
    const app = await startApp(nats, { streams: [JOBS], controllers: [first, next], propagateHeaders: ['Tenant'] });

    await app.publisher.publish('jobs.first', 1, { ...now, headers: { Tenant: 'acme' } });

    await until(() => seen.length === 4);
    expect(seen).toEqual(range(4).map(() => ['Nats-Msg-Id', 'Tenant']));
    expect(await waiting(app)).toMatchObject([{ subject: 'jobs.first', timer: 't' }]);
  });

  it('is refused by name where its stream would not deliver it, and leaves the waiting one in place', async () => {
    const stream = (name: string, config: object) => ({ name, subjects: [name], allow_msg_schedules: true, ...config });
    const streams = [
      stream('plain', { allow_msg_schedules: false }),
      stream('interest', { retention: 'interest' }),
      stream('brief', { max_age: '10m', max_msg_size: 1000 }),
    ];
    const app = await startApp(await startNats(), { streams });
    const { publisher } = app;
    const { id } = await publisher.publish('brief', 1, { timer: 't', delay: '5m' });
    const at = new Date(Date.now() + 3_600_000);

    for (const [call, error] of [
      [() => publisher.publish('plain', 1, later), refused(/`timer` needs stream plain to have `allow_msg_schedules/)],
      [() => publisher.publish('plain', 1, { at }), refused(/`at` needs stream plain/)],
      [() => publisher.cancel('plain', 't'), refused(/^Cannot cancel the timer 't' of plain: `cancel` needs stream/)],
      [() => publisher.publish('interest', 1, later), refused(/`timer` cannot .* interest retention/)],
      [() => publisher.publish('brief', 1, { timer: 't', at }), refused(/`max_age` of 10m/)],
      [() => publisher.publish('brief', 1, { ...now, ttl: '1s' }), refused(/`allow_msg_ttl: true`/)],
      [() => publisher.publish('brief', 'x'.repeat(1000), now), { code: 'too-large' }],
      [() => publisher.cancel('nowhere', 't'), { code: 'no-stream' }],
    ] as const) {
      await expect(call()).rejects.toMatchObject(error);
    }
    expect(await waiting(app)).toMatchObject([{ id }]);
  });

  describe('whose reply is lost', () => {
    async function start() {
      const nats = await startNats();
      const other = await startTimers(nats);
      const proxy = await startReplyLoser(nats);
      const { publisher } = await startApp(proxy, { streams: [JOBS], connection: { reconnectTimeWait: 10 } });
      return { nats, other, proxy, publisher };
    }

    it.each([
      ['cancelled', [], []],
      ['replaced', ['replacement'], []],
      ['fired', [], [1]],
    ])('is not brought back by the retry once it was %s', async (what, left, fired) => {
      const { nats, other, proxy, publisher } = await start();
      proxy.loseFrom('Njs-Timer');

      const sent = publisher.publish('jobs.a', 1, what === 'fired' ? now : later);
      await until(async () => other.runs.length + (await waiting(other)).length > 0);
      if (what === 'cancelled') expect(await other.publisher.cancel('jobs.a', 't')).toBe(true);
      if (what === 'replaced') await other.publisher.publish('jobs.a', 2, { ...later, id: 'replacement' });
      if (what === 'fired') await until(() => other.runs.length > 0);
      proxy.recover();

      await expect(sent).resolves.toMatchObject({ sequence: 1, duplicate: false });
      expect((await waiting(other)).map(({ id }) => id.split(':')[0])).toEqual(left);
      await allSettled(nats);
      expect(other.payloads()).toEqual(fired);
    });

    it('is reported as cancelled, and the retry leaves a later setting alone', async () => {
      const { other, proxy, publisher } = await start();
      await other.publisher.publish('jobs.a', 1, later);
      proxy.loseFrom('Nats-Scheduler');

      const cancelled = publisher.cancel('jobs.a', 't');
      await until(async () => (await waiting(other)).length === 0);
      const { id } = await other.publisher.publish('jobs.a', 2, later);
      proxy.recover();

      expect(await cancelled).toBe(true);
      expect(await waiting(other)).toMatchObject([{ id }]);
    });
  });
});

describeWithoutTimers('a server without timers', () => {
  it('has `timer` and `cancel` refused by name, and none to list', async () => {
    const { publisher, admin } = await startApp(await startNats());

    await expect(publisher.publish('jobs.a', 1, later)).rejects.toMatchObject(
      refused(/`timer` needs nats-server 2\.14/),
    );
    await expect(publisher.cancel('jobs.a', 't')).rejects.toMatchObject(refused(/`cancel` needs nats-server 2\.14/));
    expect(await admin.listTimers()).toEqual({ timers: [], next: null });
  });

  itWithout('schedules')('has `at` refused by name, even in the past', async () => {
    const { publisher } = await startApp(await startNats());

    await expect(publisher.publish('jobs.a', 1, { at: '2020-01-01' })).rejects.toMatchObject(
      refused(/`at` needs nats-server 2\.12/),
    );
  });
});
