import { AsyncLocalStorage } from 'node:async_hooks';
import { headers } from '@nats-io/transport-node';
import { Injectable } from '@nestjs/common';
import {
  JetStreamClientProxy,
  JetStreamModule,
  JetStreamPublisher,
  jetStreamToken,
  type OutgoingMessage,
  type PublishInterceptor,
} from 'nest-jetstream';
import { defineMessage } from 'nest-jetstream/contracts';
import { firstValueFrom, switchMap } from 'rxjs';
import { failureOf, schemaThatAwaits } from '../contracts/support';
import { replier, replies, startWithClient } from '../nest/patterns-app';
import { startBoth, startSqlApp, stored, STREAMS, txHandler } from '../sql/support';
import { handler, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, sleep, until } from '../support/wait';

const ID = 'X-Correlation-Id';

function sendForeign({ js }: Pick<Nats, 'js'>, subject: string, fields: Record<string, string>) {
  const all = headers();
  for (const [name, value] of Object.entries(fields)) all.set(name, value);
  return js.publish(subject, '', { headers: all });
}

/** Waits for that many messages in OUT, and returns each one's headers by its subject, without the id. */
async function headersOut(nats: Pick<Nats, 'jsm'>, count: number) {
  await until(async () => (await nats.jsm.streams.info('OUT')).state.messages === count);
  const own = (all: Iterable<[string, string[]]>) => [...all].filter(([name]) => name !== 'Nats-Msg-Id');
  return Object.fromEntries(
    (await stored(nats)).map(({ subject, header }) => [subject, Object.fromEntries(own(header))]),
  );
}

const intercepting = (intercept: PublishInterceptor['intercept']) => ({ publishInterceptors: [{ intercept }] });

describeOnPostgres('every way of publishing', () => {
  it.each([{}, { transactional: 'staged' as const }, { ordered: { key: 'id' } }])(
    'gets the propagated headers and meets the interceptors, in a handler with %j',
    async (options) => {
      const { nats, db } = await startBoth();
      const Typed = defineMessage('out.typed', { schema: schemaThatAwaits(() => sleep(1)) });
      const app: Awaited<ReturnType<typeof startSqlApp>> = await startSqlApp(nats, db, {
        propagateHeaders: [ID, 'Absent'],
        ...intercepting((message, next) => {
          message.headers.set('Via', `${message.kind} ${message.headers.get(ID)}`);
          return next();
        }),
        controllers: [
          replier('rpc.ask', () => app.publisher.publish('out.replier')),
          txHandler('jobs.{id}', options, async ({ tx, outbox }) => {
            const client = app.app.get(JetStreamClientProxy);
            await app.publisher.publish('out.publish');
            await app.publisher.publish(Typed.subject(), 1);
            await app.publisher.publishMany([{ subject: 'out.many' }]);
            await firstValueFrom(client.emit('out.emit', 1));
            await replies(client, 'rpc.ask');
            await outbox.publish(tx, 'out.outbox');
          }),
        ],
      });

      await sendForeign(nats, 'jobs.1', { 'x-correlation-id': 'c1', Authorization: 'secret' });

      const published = { [ID]: ['c1'], Via: ['publish c1'] };
      expect(await headersOut(nats, 6)).toEqual({
        ...Object.fromEntries(['publish', 'typed', 'many', 'emit', 'replier'].map((way) => [`out.${way}`, published])),
        'out.outbox': { [ID]: ['c1'], Via: ['outbox c1'] },
      });
    },
  );
});

describe('propagateHeaders', () => {
  it('keeps concurrent messages apart, and gives nothing to a message or a caller that has none', async () => {
    const nats = await startNats();
    const { open, opened } = gate();
    let started = 0;
    const { publisher }: { publisher: JetStreamPublisher } = await startApp(nats, {
      streams: STREAMS,
      propagateHeaders: [ID],
      controllers: [
        handler('jobs.{n}', { concurrency: 4 }, async (_, ctx) => {
          if (++started === 4) open();
          await opened;
          await publisher.publish(`out.${ctx.params.n}`);
        }),
      ],
    });

    await Promise.all(range(20).map((n) => sendForeign(nats, `jobs.${n}`, n % 2 ? { [ID]: `c${n}` } : { Other: '' })));
    await opened;
    await publisher.publish('out.20');

    const expected = range(21).map((n) => [`out.${n}`, n % 2 ? { [ID]: [`c${n}`] } : {}]);
    expect(await headersOut(nats, 21)).toEqual(Object.fromEntries(expected));
  });

  it("lets a publish's own header win, in any letter case, and reaches another connection", async () => {
    const nats = await startNats();
    const eu = JetStreamModule.forRoot({ name: 'eu', service: 'eu', connection: { servers: nats.url } });
    const app: Awaited<ReturnType<typeof startApp>> = await startApp(nats, {
      streams: STREAMS,
      imports: [eu],
      propagateHeaders: [ID],
      controllers: [
        handler('jobs.a', {}, async () => {
          await app.publisher.publish('out.own', 1, { headers: { 'x-correlation-id': 'own' } });
          await app.app.get(jetStreamToken(JetStreamPublisher, 'eu')).publish('out.eu');
        }),
      ],
    });

    await sendForeign(nats, 'jobs.a', { [ID]: 'c1' });

    expect(await headersOut(nats, 2)).toEqual({
      'out.own': { 'x-correlation-id': ['own'] },
      'out.eu': { [ID]: ['c1'] },
    });
  });

  it("reaches what an Observable sends after a request's reply", async () => {
    const nats = await startNats();
    const askAndEmit = () => client.send('rpc.ask', 1).pipe(switchMap(() => client.emit('out.after', 1)));
    const { client }: { client: JetStreamClientProxy } = await startWithClient(nats, {
      streams: STREAMS,
      propagateHeaders: [ID],
      controllers: [replier('rpc.ask', () => 1), handler('jobs.a', {}, askAndEmit)],
    });
    await replies(client, 'rpc.ask');

    await sendForeign(nats, 'jobs.a', { [ID]: 'c1' });

    expect(await headersOut(nats, 1)).toEqual({ 'out.after': { [ID]: ['c1'] } });
  });

  it("gives a batch none of its messages' headers", async () => {
    const nats = await startNats();
    const { publisher }: { publisher: JetStreamPublisher } = await startApp(nats, {
      streams: STREAMS,
      propagateHeaders: [ID],
      controllers: [handler('jobs.a', { batch: { size: 2, wait: '10s' } }, () => publisher.publish('out.batch'))],
    });

    for (const id of ['c1', 'c2']) await sendForeign(nats, 'jobs.a', { [ID]: id });

    expect(await headersOut(nats, 1)).toEqual({ 'out.batch': {} });
  });

  it.each(['Nats-Msg-Id', 'njs-version', 'X-*', 'X-Id:', ''])('refuses %p at start', async (name) => {
    await expect(startApp(await startNats(), { propagateHeaders: [name] })).rejects.toThrow('`propagateHeaders[0]`');
  });
});

describe('publishInterceptors', () => {
  it("run outermost first, as providers too, in the caller's async context", async () => {
    const tenant = new AsyncLocalStorage<string>();
    const log: unknown[] = [];
    @Injectable()
    class Inner implements PublishInterceptor {
      async intercept({ subject, payload, data, id }: OutgoingMessage, next: () => Promise<unknown>) {
        log.push([tenant.getStore(), subject, payload, Buffer.from(data).toString(), id]);
        log.push(await next());
      }
    }
    const outer: PublishInterceptor = { intercept: (_, next) => (log.push('outer'), next()) };
    const { publisher } = await startApp(await startNats(), {
      providers: [Inner],
      publishInterceptors: [outer, Inner],
    });
    const Slow = defineMessage('jobs.{n}', { schema: schemaThatAwaits((n) => sleep(20 - 10 * n)) });

    const results = await Promise.all(
      range(2).map((n) => tenant.run(`t${n}`, () => publisher.publish(Slow.subject({ n }), n, { id: `m${n}` }))),
    );

    expect(log).toEqual([
      ...range(2).flatMap((n) => ['outer', [`t${n}`, `jobs.${n}`, n, `${n}`, `m${n}`]]),
      ...results,
    ]);
    expect(results.map(({ sequence }) => sequence)).toEqual([1, 2]);
  });

  it('refuse a message by throwing', async () => {
    const nats = await startNats();
    const refusal = new Error('No tenant');
    const { publisher, client } = await startWithClient(
      nats,
      intercepting(({ payload }, next) => (payload === 'bad' ? Promise.reject(refusal) : next())),
    );

    await expect(publisher.publish('jobs.a', 'bad')).rejects.toBe(refusal);
    await expect(replies(client, 'rpc.a', 'bad')).rejects.toBe(refusal);
    const error = await failureOf(publisher.publishMany(['good', 'bad'].map((data) => ({ subject: 'jobs.a', data }))));

    expect(error).toMatchObject({ code: 'refused', results: [{ sequence: 1 }, { code: 'refused', cause: refusal }] });
    expect((await nats.jsm.streams.info('JOBS')).state.messages).toBe(1);
  });

  it.each<[string, PublishInterceptor['intercept'], string, RegExp]>([
    ['never calls next', async () => {}, 'jobs.a', /without calling next/],
    ['swallows the failure', (_, next) => next().catch(() => {}), 'other.a', /no stream/],
    ['does not await next', async (_, next) => void next(), 'other.a', /no stream/],
    ['changes the id', (message, next) => (message.headers.set('Nats-Msg-Id', 'x'), next()), 'jobs.a', /option `id`/],
    ['adds too much', (message, next) => (message.headers.set('X', 'x'.repeat(2e6)), next()), 'jobs.a', /max_payload/],
  ])('cannot make a message look sent when one %s', async (_, intercept, subject, problem) => {
    const { publisher } = await startApp(await startNats(), intercepting(intercept));

    await expect(publisher.publish(subject)).rejects.toThrow(problem);
  });

  it('cannot fail or repeat a message that was sent, and the error is reported', async () => {
    let calls = 0;
    const { publisher, client, errors } = await startWithClient(await startNats(), {
      controllers: [replier('rpc.a', () => ++calls)],
      ...intercepting((_, next) => next().then(next)),
    });

    expect(await publisher.publish('jobs.a')).toMatchObject({ sequence: 1, duplicate: false });
    expect(await replies(client, 'rpc.a')).toEqual([1]);

    await until(() => errors.length === 2);
    expect(errors).toMatchObject(Array(2).fill({ source: 'hook', message: expect.stringContaining('next() once') }));
    expect(calls).toBe(1);
  });

  it("count towards a request's timeout, after which it is not sent", async () => {
    const { open, opened } = gate();
    const seen: unknown[] = [];
    const { client } = await startWithClient(await startNats(), {
      requests: { timeout: '1s' },
      controllers: [replier('rpc.a', (n) => seen.push(n))],
      ...intercepting((_, next) => opened.then(next)),
    });

    const error = await failureOf(replies(client, 'rpc.a', 1));
    open();
    await replies(client, 'rpc.a', 2);

    expect(error).toMatchObject({ code: 'timeout', message: expect.stringContaining('an interceptor did not finish') });
    expect(seen).toEqual([2]);
  });

  it('are never skipped: a class that is no provider fails the start, and one that is not built yet a publish', async () => {
    const nats = await startNats();
    @Injectable()
    class Stamp {
      intercept(_: OutgoingMessage, next: () => Promise<unknown>) {
        return next();
      }
    }
    const early = {
      provide: 'early',
      inject: [JetStreamPublisher],
      useFactory: (publisher: JetStreamPublisher) => failureOf(publisher.publish('jobs.a')),
    };

    const { app } = await startApp(nats, { providers: [Stamp, early], publishInterceptors: [Stamp] });

    expect(app.get('early').message).toMatch(/not available before the application starts/);
    await expect(startApp(nats, { publishInterceptors: [Stamp] })).rejects.toThrow(
      /`publishInterceptors` names .*Stamp/,
    );
  });
});
