import { Controller } from '@nestjs/common';
import { MessagePattern, Payload } from '@nestjs/microservices';
import {
  JetStreamClientProxy,
  JetStreamHealthIndicator,
  JetStreamModule,
  JetStreamPublisher,
  jetStreamToken,
} from 'nest-jetstream';
import { firstValueFrom } from 'rxjs';
import { startHarness } from '../harness/start';
import { createHttpApp } from '../nest/hybrid-app';
import { type App, type AppOptions, deadLetters, handler, publishAll, startApp } from '../support/app';
import { freePort, NatsServer, startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { until } from '../support/wait';
import { spawnWorker, startWorker } from '../support/worker';
import { CONSUMER, startMetrics } from '../telemetry/support';

const connect = 'background';
const streams = [{ name: 'JOBS', subjects: ['jobs.>'] }];
const NO_CONNECTION = /NATS is not connected yet\. Could not connect to NATS at nats:\/\/127\.0\.0\.1:\d+/;

const stoppedServer = async (config?: string, jetStream?: boolean) =>
  new NatsServer(await freePort(), config, jetStream);
const start = (nats: { url: string }, options: AppOptions = {}) => startApp(nats, { connect, ...options });
const healthOf = async ({ app }: Pick<App, 'app'>) => (await app.get(JetStreamHealthIndicator).check()).jetstream;
const isUp = (app: Pick<App, 'app'>) => until(async () => (await healthOf(app)).status === 'up');
const isDownWith = (app: Pick<App, 'app'>, reason: RegExp) =>
  until(async () => (await healthOf(app)).problems.some((problem) => reason.test(problem)));

function collector(subject = 'jobs.run', options = {}) {
  const seen: unknown[] = [];
  return { seen, controllers: [handler(subject, { durable: 'run', ...options }, (n) => void seen.push(n))] };
}

function doubler(pattern = 'math.double') {
  @Controller()
  class Doubler {
    @MessagePattern(pattern)
    double(@Payload() n: number) {
      return 2 * n;
    }
  }
  return Doubler;
}

const double = ({ app }: App, n: number, pattern = 'math.double') =>
  firstValueFrom(app.get(JetStreamClientProxy).send(pattern, n));

describe('an application that starts in the background while NATS is down', () => {
  it('says why it is down, reports that once, and starts its handlers and gauges when NATS is up', async () => {
    const meter = startMetrics();
    const server = await stoppedServer();
    const { seen, controllers } = collector();
    const app = await start(server, { controllers });
    const events: string[] = [];
    app.server.status.subscribe((status) => events.push(status));
    app.server.on('reconnect', () => events.push('reconnect'));

    await isDownWith(app, NO_CONNECTION);
    expect((await healthOf(app)).problems).toHaveLength(1);
    expect(() => app.server.unwrap()).toThrow("once `status` is 'connected'");
    await meter.collect();
    const published = [1, 2, 3].map((n) => app.publisher.publish('jobs.run', n));
    await server.start();

    expect((await Promise.all(published)).map(({ sequence }) => sequence)).toEqual([1, 2, 3]);
    await until(() => seen.length === 3);
    await isUp(app);
    await meter.reaches('nest_jetstream.consumer.lag', { [CONSUMER]: 'run' }, 0);
    expect(events).toEqual(['disconnected', 'connected']);
    expect(app.errors).toMatchObject([{ source: 'connection', message: expect.stringMatching(NO_CONNECTION) }]);
    expect(app.logs).toContain('The start-up in the background has finished.');
  });

  it('fails a publish, a request and an admin call in time and with the reason, and serves them later', async () => {
    const server = await stoppedServer();
    const app = await start(server, { publishTimeout: 300, requests: { timeout: 300 }, controllers: [doubler()] });
    await app.app.get(JetStreamClientProxy).connect();
    const message = expect.stringMatching(NO_CONNECTION);

    await Promise.all([
      expect(app.publisher.publish('jobs.run', 1)).rejects.toMatchObject({ code: 'timeout', message }),
      expect(double(app, 1)).rejects.toMatchObject({ code: 'disconnected', message }),
      expect(app.admin.listDeadLetters()).rejects.toMatchObject({ failure: 'unavailable', message }),
    ]);
    await server.start();
    await isUp(app);

    expect(await app.publisher.publish('jobs.run', 2)).toMatchObject({ sequence: 1 });
    expect(await double(app, 2)).toBe(4);
    expect(await app.admin.listDeadLetters()).toEqual([]);
    expect(app.errors).toHaveLength(1);
  });

  it('publishes with `consume: false`, and creates no consumer', async () => {
    const server = await stoppedServer();
    const app = await start(server, { consume: false, controllers: collector().controllers });
    await isDownWith(app, NO_CONNECTION);

    const { jsm } = await (await server.start()).connect();
    await app.publisher.publish('jobs.run', 1);

    await isUp(app);
    expect((await jsm.streams.info('JOBS')).state).toMatchObject({ messages: 1, consumer_count: 0 });
  });

  it('does not hold back a connection that waits', async () => {
    const [home, away] = [await startNats(), await stoppedServer()];
    const [here, there] = [collector(), collector('jobs.run', { connection: 'eu' })];
    const connection = { servers: away.url };
    const eu = JetStreamModule.forRoot({ name: 'eu', service: 'shop', connect, connection, streams, onError() {} });
    const app = await startApp(home, { imports: [eu], controllers: [...here.controllers, ...there.controllers] });

    await app.publisher.publish('jobs.run', 1);
    await until(() => here.seen.length === 1);
    const health = app.app.get<JetStreamHealthIndicator>(jetStreamToken(JetStreamHealthIndicator, 'eu'));
    expect([(await healthOf(app)).status, (await health.check()).jetstream.status]).toEqual(['up', 'down']);

    await away.start();
    await app.app.get<JetStreamPublisher>(jetStreamToken(JetStreamPublisher, 'eu')).publish('jobs.run', 2);
    await until(() => there.seen.length === 1);
  });

  it.each([
    ['a bad subject', [handler('jobs..run', {}, () => {})], /jobs\.\.run/],
    [
      'a request pattern that a declared stream holds',
      [doubler('jobs.ask')],
      /overlaps the subjects of the stream JOBS/,
    ],
  ])('still fails to start with %s', async (_, controllers, reason) => {
    await expect(start(await stoppedServer(), { controllers })).rejects.toThrow(reason);
  });

  it('still fails to start with a handler that cannot read its declared stream', async () => {
    const { controllers } = collector('jobs.run', { broadcast: true, durable: undefined });
    const options: AppOptions = { controllers, streams: [{ ...streams[0]!, retention: 'workqueue' }] };

    await expect(start(await stoppedServer(), options)).rejects.toThrow('`broadcast` cannot read stream JOBS');
  });

  it('still fails to start with no transport', async () => {
    const { app } = await createHttpApp(await stoppedServer(), { connect, controllers: collector().controllers });
    await expect(app.init()).rejects.toThrow('no transport is attached');
  });
});

describe('a start in the background that the server refuses', () => {
  it('runs the handlers whose streams exist, and the others and their redrives once theirs do', async () => {
    const nats = await startNats();
    const seen: string[] = [];
    let isBroken = true;
    const run = (job: string) => (isBroken && job === 'bad' ? Promise.reject(new Error('broken')) : seen.push(job));
    const controllers = ['jobs', 'late'].map((name) =>
      handler(`${name}.run`, { durable: name, idempotency: true, retry: { attempts: 1 } }, run),
    );
    const app = await start(nats, { controllers });

    await app.publisher.publish('jobs.run', 'first');
    await until(() => seen.length === 1);
    await isDownWith(app, /no stream holds the subject late\.run/);
    await nats.jsm.streams.add({ name: 'LATE', subjects: ['late.>'] });
    for (const name of ['jobs', 'late']) await app.publisher.publish(`${name}.run`, 'bad');
    await deadLetters(app, 2);
    isBroken = false;
    for (const consumer of ['jobs', 'late']) await app.admin.redrive({ consumer });

    await until(() => seen.length === 3);
    expect(seen).toEqual(['first', 'bad', 'bad']);
  });

  it('has gauges for a handler that starts after metrics were first collected', async () => {
    const meter = startMetrics();
    const nats = await startNats();
    const controllers = ['jobs', 'late'].map((name) => handler(`${name}.run`, { durable: name }, () => {}));
    await start(nats, { controllers });
    await meter.reaches('nest_jetstream.consumer.lag', { [CONSUMER]: 'jobs' }, 0);

    await nats.jsm.streams.add({ name: 'LATE', subjects: ['late.>'] });

    await meter.reaches('nest_jetstream.consumer.lag', { [CONSUMER]: 'late' }, 0);
  });

  it('publishes and serves requests while a stream is missing, and retries at a pace', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { seen, controllers } = collector('late.run');
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
    const app = await start(proxy, { controllers: [...controllers, doubler()] });
    const tries = () => proxy.sent.filter(({ subject, body }) => subject.endsWith('.NAMES') && body.includes('late'));

    await until(() => tries().length >= 4);
    expect(tries()[3]!.at - tries()[0]!.at).toBeGreaterThan(700);
    await isDownWith(app, /^Not all handlers have started yet\. .*no stream holds the subject late\.run/);
    await app.publisher.publish('jobs.run', 1);
    expect(await double(app, 2)).toBe(4);

    await nats.jsm.streams.add({ name: 'LATE', subjects: ['late.>'] });
    await nats.js.publish('late.run', '1');
    await until(() => seen.length === 1);
    await isUp(app);
    expect(app.errors).toMatchObject([{ source: 'consumer' }]);
  });

  it('serves requests while JetStream is off, and says that it is', async () => {
    const app = await start(await (await stoppedServer('', false)).start(), { controllers: [doubler()] });

    await isDownWith(app, /^The declared streams are not set up yet\. .*JetStream seems to be off/);
    await until(async () => (await healthOf(app)).problems.length === 1);
    expect(await double(app, 2)).toBe(4);
  });

  it('names wrong credentials without printing them, and connects once they are right', async () => {
    const users = (password: string) => `authorization { user: shop, password: ${password} }`;
    const server = await (await stoppedServer(users('other'))).start();
    const app = await start({ url: server.url.replace('//', '//shop:s3cret@') });

    await isDownWith(app, /Authorization Violation/);
    expect(JSON.stringify([await healthOf(app), app.errors, app.logs])).not.toContain('s3cret');
    await server.stop();
    await new NatsServer(server.port, users('s3cret')).start();
    await isUp(app);
  });

  it('serves the permitted request patterns once each, and reports the denied one once', async () => {
    const permissions = JSON.stringify({ subscribe: { deny: ['math.secret'] } });
    const config = `authorization { users: [{ user: shop, password: shop, permissions: ${permissions} }] }`;
    const connection = { user: 'shop', pass: 'shop' };
    const proxy = await startProxy((await startNats(config, connection)).server);
    const app = await start(proxy, { connection, controllers: [doubler(), doubler('math.secret')] });
    const subscriptions = (to: string) => proxy.sent.filter(({ verb, subject }) => verb === 'SUB' && subject === to);

    await until(() => subscriptions('math.secret').length >= 3);

    await isDownWith(app, /^Not all requests are served yet\. .*permission to subscribe to math\.secret/);
    expect(await double(app, 2)).toBe(4);
    expect(subscriptions('math.double')).toHaveLength(1);
    expect(app.errors.map(({ source }) => source).sort()).toEqual(['connection', 'request']);
  });

  it('keeps one broadcast consumer and logs a warning once over many tries, and deletes it at shutdown', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add(streams[0]!);
    await nats.jsm.consumers.add('JOBS', { durable_name: 'wide', ack_policy: 'explicit', filter_subject: 'jobs.>' });
    const proxy = await startProxy(nats.server);
    const controllers = [
      handler('jobs.news', { broadcast: true }, () => {}),
      handler('jobs.some', { durable: 'wide', bind: true }, () => {}),
      handler('jobs.run', { durable: 'absent', bind: true }, () => {}),
    ];
    const app = await start(proxy, { controllers });
    const consumers = async () => (await nats.jsm.streams.info('JOBS')).state.consumer_count;

    await until(() => proxy.sent.filter(({ subject }) => subject.includes('CONSUMER.CREATE')).length >= 3);
    expect(await consumers()).toBe(2);
    expect(app.logs.filter((line) => line.includes('its consumer delivers'))).toHaveLength(1);
    await app.app.close();

    expect(await consumers()).toBe(1);
    expect(app.errors).toMatchObject([{ source: 'consumer', message: expect.stringContaining('absent') }]);
  });
});

describe('a shutdown during a start in the background', () => {
  it('fails a waiting publish at once if NATS is down', async () => {
    const app = await start(await stoppedServer());
    const published = app.publisher.publish('jobs.run', 1).catch((error: unknown) => error);

    await app.app.close();

    expect(await published).toMatchObject({ code: 'closed', message: expect.stringMatching(NO_CONNECTION) });
    expect(app.errors.filter(({ source }) => source === 'shutdown')).toEqual([]);
  });

  it('finishes a waiting publish if NATS is up', async () => {
    const app = await start(await startNats());
    const published = app.publisher.publish('jobs.run', 1);

    await app.app.close();

    expect(await published).toMatchObject({ sequence: 1 });
  });

  it('leaves no broadcast consumer and starts no handler, after whichever request it comes', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.news', []);
    const proxy = await startProxy(nats.server);
    const controllers = [handler('jobs.news', { broadcast: true }, () => {})];

    for (let commands = 1, hasStarted = false; !hasStarted; commands++) {
      proxy.sent.length = 0;
      const app = await start(proxy, { controllers });
      await new Promise((resolve) => {
        proxy.drops = () => {
          hasStarted ||= proxy.pulls().some(({ reply }) => reply);
          if (proxy.sent.length >= commands || hasStarted) resolve(app.app.close());
          return false;
        };
      });
      proxy.drops = () => false;
      expect((await nats.jsm.streams.info('JOBS')).state.consumer_count).toBe(0);
      expect(app.errors).toEqual([]);
    }
  });

  it('ends a real worker, which stayed alive while it waited', async () => {
    const server = await stoppedServer();
    const config = { url: server.url, module: { connect }, exitsByItself: true } as const;
    const [stopped, patient] = [spawnWorker(config), await startWorker(config)];
    await Promise.all([stopped.until('ready'), stopped.until('error'), patient.until('error')]);

    const signalledAt = performance.now();
    stopped.signal('SIGTERM');
    expect(await stopped.exited).toEqual({ code: 0, signal: null });
    expect(performance.now() - signalledAt).toBeLessThan(2000);
    expect(stopped.seen('closed')).toHaveLength(1);

    await publishAll(await (await server.start()).connect(), 'jobs.run', [{ n: 1 }]);
    await patient.until('end');
  });
});

describe("the harness with `connect: 'background'`", () => {
  it('has started the handlers when it is ready', async () => {
    const { seen, controllers } = collector();
    const harness = await startHarness({ connect, streams, controllers });

    await harness.publish('jobs.run', 1);

    expect(seen).toEqual([1]);
  });

  it('fails to start with a mistake that the broker finds', async () => {
    const { controllers } = collector('other.run', { stream: 'JOBS' });
    await expect(startHarness({ connect, streams, controllers })).rejects.toThrow('and so never other.run');
  });
});
