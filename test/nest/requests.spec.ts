import { headers } from '@nats-io/transport-node';
import { Inject, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  type ClientProxy,
  ClientProxyFactory,
  ClientsModule,
  NatsRecordBuilder,
  RpcException,
  Transport,
} from '@nestjs/microservices';
import { headers as oldHeaders } from 'nats';
import { JetStreamClientProxy, JetStreamServer } from 'nest-jetstream';
import { concat, firstValueFrom, interval, of, take, throwError } from 'rxjs';
import { startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { freePort, NatsServer, startNats } from '../support/nats-server';
import { gate, range, until } from '../support/wait';
import { createHttpApp } from './hybrid-app';
import { replier, replies, startWithClient } from './patterns-app';

const LOOKALIKES = [
  { data: 1 },
  { id: 'a', data: 1 },
  { pattern: 'striped', data: 1, id: 'a' },
  { id: 'a', response: 1, err: 'x', isDisposed: true },
];

const controllers = [
  replier('rpc.echo', (payload) => payload),
  replier({ role: 'math', cmd: 'sum' }, ([a, b]: [number, number]) => Promise.resolve(a + b)),
  replier('rpc.who.*', (_, ctx) => [ctx.getSubject(), ctx.getHeaders()?.get('tenant')]),
  replier('rpc.record', () => new NatsRecordBuilder(7).setHeaders({ unit: 'kg' }).build()),
  replier('rpc.nothing', () => {}),
  replier('rpc.count', () => concat(of(0, null), interval(1).pipe(take(2)))),
  replier('rpc.partly', () =>
    concat(
      of(1),
      throwError(() => new RpcException({ code: 7 })),
    ),
  ),
  replier('rpc.refuse', () => Promise.reject(new RpcException('No such sku'))),
  replier('rpc.crash', () => Promise.reject(new Error('secret'))),
];

const nestTransport = ({ url }: { url: string }) => ({ transport: Transport.NATS as const, options: { servers: url } });

function nestClient(nats: { url: string }) {
  const client = ClientProxyFactory.create(nestTransport(nats));
  onCleanup(() => client.close());
  return client;
}

async function startNestServer(nats: { url: string }) {
  @Module({ controllers })
  class NestModule {}
  const app = await NestFactory.createMicroservice(NestModule, { ...nestTransport(nats), logger: false });
  onCleanup(() => app.close());
  await app.listen();
  await app.unwrap<{ flush(): Promise<void> }>().flush();
}

describe('the wire', () => {
  it.each([
    ["Nest's", 'our'],
    ['our', "Nest's"],
    ['our', 'our'],
  ])('carries values, streams, headers and errors from %s client to %s server', async (from, to) => {
    const nats = await startNats();
    if (to !== 'our') await startNestServer(nats);
    const ours = await startWithClient(nats, to === 'our' ? { controllers } : {});
    const client = from === 'our' ? ours.client : nestClient(nats);
    const tenant = oldHeaders();
    tenant.set('tenant', 'acme');
    const partial: unknown[] = [];

    for (const payload of [0, false, 'é', ...LOOKALIKES]) {
      expect(await replies(client, 'rpc.echo', payload)).toEqual([payload]);
    }
    expect(await replies(client, { cmd: 'sum', role: 'math' }, [1, 2])).toEqual([3]);
    const record = new NatsRecordBuilder(1).setHeaders(tenant).build();
    expect(await replies(client, 'rpc.who.me', record)).toEqual([['rpc.who.me', 'acme']]);
    expect(await replies(client, 'rpc.nothing')).toEqual([]);
    expect(await replies(client, 'rpc.count')).toEqual([0, null, 0, 1]);
    const partly = (client as ClientProxy).send('rpc.partly', 1);
    await expect(partly.forEach((value) => partial.push(value))).rejects.toEqual({ code: 7 });
    expect(partial).toEqual([1]);
    await expect(replies(client, 'rpc.refuse')).rejects.toEqual({ status: 'error', message: 'No such sku' });
    await expect(replies(client, 'rpc.crash')).rejects.toEqual({ status: 'error', message: 'Internal server error' });
  });

  it("answers a plain request plainly, even if it has the keys of Nest's envelope", async () => {
    const nats = await startNats();
    await startApp(nats, { controllers });
    const errorOf = async (subject: string, body: string) => {
      const { headers } = await nats.nc.request(subject, body);
      return [headers?.get('Nats-Service-Error-Code'), headers?.get('Nats-Service-Error')];
    };

    for (const payload of LOOKALIKES) {
      expect((await nats.nc.request('rpc.echo', JSON.stringify(payload))).json()).toEqual(payload);
    }
    expect((await nats.nc.request('rpc.count')).string()).toBe('1');
    expect((await nats.nc.request('rpc.nothing')).string()).toBe('');
    const record = await nats.nc.request('rpc.record');
    expect([record.json(), record.headers?.get('unit')]).toEqual([7, 'kg']);
    expect(await errorOf('rpc.refuse', '1')).toEqual(['500', 'No such sku']);
    expect(await errorOf('rpc.echo', '{')).toEqual(['400', expect.stringContaining('not JSON')]);
  });

  it("passes on a plain reply unchanged, even if it has the keys of Nest's envelope", async () => {
    const nats = await startNats();
    const failure = headers();
    failure.set('Nats-Service-Error', 'out of stock');
    nats.nc.subscribe('go.echo', { callback: (_, m) => void m.respond(JSON.stringify(m.json<any>().data)) });
    nats.nc.subscribe('go.fail', { callback: (_, m) => void m.respond('', { headers: failure }) });
    nats.nc.subscribe('go.text', { callback: (_, m) => void m.respond('<html>') });
    await nats.nc.flush();
    const { client } = await startWithClient(nats);

    for (const payload of LOOKALIKES) expect(await replies(client, 'go.echo', payload)).toEqual([payload]);
    await expect(replies(client, 'go.fail')).rejects.toMatchObject({ code: 'service-error' });
    await expect(replies(client, 'go.text')).rejects.toMatchObject({ code: 'bad-reply' });
  });
});

describe("a request on a stream's subject", () => {
  it('is refused at start, unless the stream sends no acks', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'AUDIT', subjects: ['rpc.>'], no_ack: true });

    await expect(startApp(nats, { controllers: [replier('*.count', () => 1)] })).rejects.toThrow(
      /RpcController.reply: the pattern \*.count overlaps the subjects of the stream JOBS,/,
    );
    const { client } = await startWithClient(nats, { controllers });
    expect(await replies(client, 'rpc.echo', 1)).toEqual([1]);
  });

  it("returns the real reply or a timeout, and never the stream's ack", async () => {
    const nats = await startNats();
    const stored = () => until(async () => (await nats.jsm.streams.info('LATE')).state.messages > 0);
    const { client } = await startWithClient(nats, {
      requests: { timeout: '500ms' },
      controllers: [replier('late.real', () => stored().then(() => 'real'))],
    });
    await nats.jsm.streams.add({ name: 'LATE', subjects: ['late.>'] });

    expect(await replies(client, 'late.real')).toEqual(['real']);
    await expect(replies(client, 'late.nobody')).rejects.toThrow(/no reply came within 500ms. The stream LATE/);
  });
});

describe('serving requests', () => {
  it('runs each once among the instances, in the narrowest pattern', async () => {
    const nats = await startNats();
    const ran: string[] = [];
    const instance = (name: string) => ({
      controllers: [
        replier('rpc.>', () => ran.push('wide')),
        replier('rpc.*', () => ran.push('other group'), { queue: 'other' }),
        replier('rpc.one', () => ran.push(name)),
      ],
    });
    await startApp(nats, instance('a'));
    const { client } = await startWithClient(nats, instance('b'));

    await Promise.all(range(60).map(() => replies(client, 'rpc.one')));

    expect(ran).toHaveLength(60);
    expect(new Set(ran)).toEqual(new Set(['a', 'b']));
  });

  it("leaves them to Nest's own NATS transport where that is attached", async () => {
    const nats = await startNats();
    let runs = 0;
    const { app } = await createHttpApp(nats, { controllers: [replier('rpc.run', () => ++runs)] });
    app.connectMicroservice({ strategy: app.get(JetStreamServer) });
    const theirs = app.connectMicroservice(nestTransport(nats));
    await app.startAllMicroservices();
    await app.init();
    await theirs.unwrap<{ flush(): Promise<void> }>().flush();

    await replies(app.get(JetStreamClientProxy), 'rpc.run');
    await theirs.unwrap<{ flush(): Promise<void> }>().flush();

    expect(runs).toBe(1);
  });

  it('answers those running and waiting at shutdown, before destroy hooks, and takes no more', async () => {
    const nats = await startNats();
    const [events, finish] = [[] as string[], gate()];
    @Injectable()
    class Pool {
      onModuleDestroy() {
        events.push('destroyed');
      }
    }
    const slow = replier('rpc.slow', async (n: number) => {
      events.push(`started ${n}`);
      await finish.opened;
      return n;
    });
    const { app } = await createHttpApp(nats, { controllers: [slow], providers: [Pool], requests: { concurrency: 1 } });
    app.connectMicroservice({ strategy: app.get(JetStreamServer) });
    await app.startAllMicroservices();
    await app.init();
    const answers = Promise.all([1, 2].map((n) => nats.nc.request('rpc.slow', String(n), { timeout: 10_000 })));
    await nats.nc.flush();

    const closed = app.close();
    await until(() =>
      nats.nc.request('rpc.slow', '{').then(
        () => false,
        () => true,
      ),
    );
    finish.open();
    await closed;

    expect((await answers).map((answer) => answer.string())).toEqual(['1', '2']);
    expect(events).toEqual(['started 1', 'started 2', 'destroyed']);
  });

  it('goes on after its connection was replaced, and fails the request that was under way', async () => {
    const nats = await startNats();
    const [started, finish] = [gate(), gate()];
    const slow = replier('rpc.slow', () => (started.open(), finish.opened));
    const { client, server } = await startWithClient(nats, { controllers: [slow, ...controllers] });
    const lost = replies(client, 'rpc.slow').catch((error: unknown) => error);
    await started.opened;

    await server.unwrap<{ close(): Promise<void> }>().close();

    expect(await lost).toMatchObject({ name: 'RequestError', code: 'disconnected' });
    expect(await replies(client, 'rpc.echo', 1)).toEqual([1]);
    finish.open();
  });

  it('needs no JetStream', async () => {
    const server = await new NatsServer(await freePort(), '', false).start();
    const { client } = await startWithClient(server, { controllers, streams: [] });

    expect(await replies(client, 'rpc.echo', 1)).toEqual([1]);
  });

  it('names a missing permission, at start or in the request', async () => {
    const permissions = '{ subscribe: { deny: "rpc.secret" }, publish: { deny: "rpc.secret" } }';
    const user = { user: 'shop', pass: 'x' };
    const nats = await startNats(
      `authorization { users: [{ user: shop, password: x, permissions: ${permissions} }] }`,
      user,
    );

    await expect(startApp(nats, { connection: user, controllers: [replier('rpc.secret', () => 1)] })).rejects.toThrow(
      /RpcController.reply: .*permission to subscribe to rpc.secret/,
    );
    const { client } = await startWithClient(nats, { connection: user });
    await expect(replies(client, 'rpc.secret')).rejects.toMatchObject({ code: 'denied' });
  });
});

describe('JetStreamClientProxy', () => {
  const options = { headers: { tenant: 'acme', trace: 'default' } };

  it.each([
    ['register', ClientsModule.register([{ name: 'BUS', customClass: JetStreamClientProxy, options }])],
    [
      'registerAsync',
      ClientsModule.registerAsync([
        { name: 'BUS', useFactory: () => ({ customClass: JetStreamClientProxy, options }) },
      ]),
    ],
  ])('emits the plain payload and headers through ClientsModule.%s, from a constructor on', async (_, clients) => {
    const nats = await startNats();
    @Injectable()
    class Early {
      readonly stored: Promise<unknown>;
      constructor(@Inject('BUS') readonly client: ClientProxy) {
        const record = new NatsRecordBuilder({ n: 1 }).setHeaders({ trace: 'own', 'Nats-Msg-Id': 'one' }).build();
        this.stored = firstValueFrom(client.emit('jobs.run', record));
      }
    }
    const { app } = await startApp(nats, { imports: [clients], providers: [Early], controllers });
    const { stored, client } = app.get(Early);

    expect(await stored).toEqual({ id: 'one', stream: 'JOBS', sequence: 1, duplicate: false });
    const message = (await nats.jsm.streams.getMessage('JOBS', { seq: 1 }))!;
    expect([message.json(), message.header.get('tenant'), message.header.values('trace')]).toEqual([
      { n: 1 },
      'acme',
      ['own'],
    ]);
    expect(await replies(client, 'rpc.who.me')).toEqual([['rpc.who.me', 'acme']]);
  });

  it('says why a message went nowhere, also when nobody subscribed', async () => {
    const { client, errors } = await startWithClient(await startNats());

    await expect(replies(client, 'rpc.nobody')).rejects.toMatchObject({ code: 'no-responders' });
    await expect(replies(client, 'rpc nobody')).rejects.toMatchObject({ code: 'invalid' });
    await expect(replies(client, 'rpc.big', 'x'.repeat(2 ** 20))).rejects.toMatchObject({ code: 'invalid' });
    await expect(firstValueFrom(client.emit('nowhere', 1))).rejects.toMatchObject({ code: 'no-stream' });
    expect(errors).toEqual([]);
    client.emit('nowhere', 1);
    expect(await until(() => errors[0])).toMatchObject({ source: 'client', error: { code: 'no-stream' } });
  });
});
