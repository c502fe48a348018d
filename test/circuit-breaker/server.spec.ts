import { type JetStreamHandlerOptions, JetStreamHealthIndicator, RetryAfter } from 'nest-jetstream';
import { addEffect, MODES, startBoth, startSqlApp, txHandler } from '../sql/support';
import { idle, refusal } from '../startup/refusal';
import { type App, deadLetters, handler, publishAll, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { itWith } from '../support/server-features';
import { gate, range, sleep, sorted, until } from '../support/wait';
import { CONSUMER, startMetrics } from '../telemetry/support';
import { eventsOf, ORDERED, poison, Provider } from './support';

const QUICK = { durable: 'run', circuitBreaker: { probeAfter: '20ms' }, retry: { attempts: 1 } };

async function start(nats: Nats, options: JetStreamHandlerOptions) {
  const provider = new Provider();
  const app = await startApp(nats, { controllers: [handler('jobs.{key}', { ...QUICK, ...options }, provider.call)] });
  return { ...app, provider, events: eventsOf(app.server) };
}

const send = ({ js }: Nats, numbers: number[]) => Promise.all(numbers.map((n) => js.publish(`jobs.${n}`, String(n))));
const healthOf = async ({ app }: Pick<App, 'app'>, stallAfter: string) =>
  (await app.get(JetStreamHealthIndicator).check('jetstream', { stallAfter })).jetstream;

describe('a circuit breaker on a server', () => {
  it.each([{}, ORDERED])('spares prefetched messages, and is no stall: %j', async (mode) => {
    const nats = await startNats();
    const app = await start(nats, { ...mode, circuitBreaker: { probeAfter: '600ms' } });
    const { provider } = app;
    // A fast run widens the prefetch.
    await send(nats, range(200));
    await until(() => provider.done.length === 200);

    provider.isDown = true;
    await send(nats, range(500).slice(200));
    await until(() => app.events.length > 0);
    const failedCalls = provider.calls.length - 200;
    await until(() => provider.calls.length >= 200 + failedCalls + 2);
    const checks = await Promise.all([healthOf(app, '200ms'), sleep(300).then(() => healthOf(app, '200ms'))]);

    expect(failedCalls).toBeLessThan(100);
    expect(checks.flatMap(({ problems }) => problems)).toEqual([]);
    provider.isDown = false;
    await until(() => new Set(provider.done).size === 500);
    expect([await app.admin.listDeadLetters(), app.events]).toEqual([[], ['opened', 'closed']]);
  });

  it.each([{}, ORDERED])('gets past more poison messages than it holds, and gives them up: %j', async (mode) => {
    const nats = await startNats();
    const app = await start(nats, { ...mode, concurrency: 2, prefetch: 2 });

    await send(nats, poison(20));
    await until(() => new Set(app.provider.calls).size === 20);
    await send(nats, [1]);

    expect(await deadLetters(app, 20)).toHaveLength(20);
    expect([app.provider.done, app.events]).toEqual([[1], ['opened', 'closed']]);
  });

  it('probes while a call from before the outage still hangs', async () => {
    const nats = await startNats();
    const [provider, hanging] = [new Provider(), gate()];
    const run = (n: number) => (n === 0 ? hanging.opened : provider.call(n));
    const events = eventsOf((await startApp(nats, { controllers: [handler('jobs.{key}', QUICK, run)] })).server);
    provider.isDown = true;
    await send(nats, range(10));
    await until(() => events.length > 0);

    provider.isDown = false;
    await until(() => provider.done.length === 9);
    hanging.open();

    expect(events).toEqual(['opened', 'closed']);
  });

  it('is per worker, so one that is well takes all the messages', async () => {
    const nats = await startNats();
    const options = { circuitBreaker: { probeAfter: '1h' }, retry: { attempts: 2, backoff: [0] }, concurrency: 1 };
    const broken = await start(nats, { ...options, circuitBreaker: { failures: 1, probeAfter: '200ms' } });
    broken.provider.isDown = true;
    await send(nats, range(50));
    await until(() => broken.events.length > 0);

    const well = await start(nats, options);
    await until(() => well.provider.done.length === 50);

    expect([broken.events, well.events]).toEqual([['opened'], []]);
    await until(async () => (await well.admin.status()).consumers[0]!.circuitBreaker!.openWorkers === 1);
    expect((await healthOf(well, '30s')).warnings).toEqual([]);
  });

  it('has one log line for each change, a status and a gauge', async () => {
    const [nats, { collect }] = [await startNats(), startMetrics()];
    const { provider, admin, logs, server } = await start(nats, {});
    const opened: unknown[] = [];
    server.on('circuitOpened', (event) => opened.push(event));
    const state = async () => [
      (await collect()).value('nest_jetstream.circuit_breaker.open', { [CONSUMER]: 'run' }),
      (await admin.status()).consumers[0]!.circuitBreaker,
    ];
    provider.isDown = true;
    await send(nats, range(5));
    await until(() => provider.calls.length >= 10 && opened.length > 0);

    const lastError = 'the provider is down';
    expect(await state()).toEqual([1, { state: 'open', openWorkers: 1, openedAt: expect.anything(), lastError }]);
    provider.isDown = false;
    await until(() => provider.done.length === 5);

    expect(await state()).toEqual([0, { state: 'closed', openWorkers: 0, openedAt: null, lastError: null }]);
    expect(opened).toEqual([{ consumer: 'run', error: new Error(lastError) }]);
    expect(logs.filter((line) => line.includes('circuit breaker'))).toEqual([
      expect.stringMatching(/^TestController.handle: its circuit breaker opened, because 5 .* every 20ms.*is down$/),
      expect.stringMatching(/^TestController.handle: its circuit breaker closed after \d+s\.$/),
    ]);
    expect(logs).toContainEqual(expect.stringContaining('is retried in 100ms without using an attempt'));
  });

  itWith('consumerPause')("neither sets nor lifts an operator's pause", async () => {
    const nats = await startNats();
    const [provider, probe] = [new Provider(), gate()];
    let isProbing = false;
    const run = (n: number) => (provider.isDown ? provider.call(n) : ((isProbing = true), probe.opened));
    const { admin, server } = await startApp(nats, { controllers: [handler('jobs.{key}', QUICK, run)] });
    const events = eventsOf(server);
    const status = async () => (await admin.status()).consumers[0]!;
    provider.isDown = true;
    await send(nats, range(5));
    await until(() => events.length > 0);
    expect(await status()).toMatchObject({ paused: false });

    provider.isDown = false;
    await until(() => isProbing);
    await admin.pause('run');
    probe.open();
    await until(() => events.length === 2);

    expect(await status()).toMatchObject({ paused: true, circuitBreaker: { state: 'closed' } });
  });

  it('hands partitions over while it is open', async () => {
    const [nats, running] = [await startNats(), gate()];
    const options = { ...QUICK, ...ORDERED, concurrency: 20, prefetch: 200, circuitBreaker: { probeAfter: '1h' } };
    let calls = 0;
    const fail = async () => {
      calls++;
      await running.opened;
      throw new RetryAfter(0);
    };
    const broken = await startApp(nats, { controllers: [handler('jobs.{key}', options, fail)] });
    const events = eventsOf(broken.server);
    await send(nats, range(20));
    await until(() => calls === 20);
    // These get their slots once the breaker is open, and then wait for a probe.
    await send(nats, range(40).slice(20));
    await until(async () => (await broken.admin.status()).consumers[0]!.unsettled === 40);
    running.open();
    await until(() => events.length > 0);

    const well = await start(nats, options);
    await until(() => well.provider.done.some((n) => n >= 20));
    await broken.app.close();

    await until(() => new Set(well.provider.done).size === 40);
    expect(broken.errors).toEqual([]);
  });

  it('is refused where it cannot work, and with bad options', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.1', []);
    await nats.jsm.consumers.add('JOBS', { durable_name: 'bound', ack_policy: 'explicit', max_deliver: 5 });
    const refused = (options: object) =>
      refusal(nats, { controllers: [handler('jobs.{key}', { circuitBreaker: true, ...options }, idle)] });

    expect(await refused({ bind: true, durable: 'bound' })).toMatch(/handle: `circuitBreaker` .*`max_deliver`/);
    expect(await refused({ maxAckPending: 5 })).toMatch(/`maxAckPending` is 5.* above `circuitBreaker.failures`/);
    expect(await refused({ circuitBreaker: 'true' })).toMatch(/`circuitBreaker` must be true, false or an object/);
    expect(await refused({ circuitBreaker: { failures: 0, probeAfter: 'soon', threshold: 1 } })).toMatch(
      /circuitBreaker.failures[^]*circuitBreaker.probeAfter[^]*circuitBreaker.threshold/,
    );
  });
});

describeOnPostgres('a circuit breaker on a transactional handler', () => {
  it.each(MODES)('commits each message once after an outage: %s', async (transactional) => {
    const { nats, db } = await startBoth();
    const provider = new Provider();
    // With more `failures`, the first message would fail alone for as long as the others wait for the database.
    const options = { ...QUICK, circuitBreaker: { failures: 1, probeAfter: '20ms' }, transactional };
    const controller = txHandler('jobs.{key}', options, async ({ payload, tx }) => {
      await addEffect(tx, payload);
      provider.call(payload);
    });
    const app = await startSqlApp(nats, db, { controllers: [controller] });
    const events = eventsOf(app.server);
    provider.isDown = true;

    await send(nats, range(200));
    await until(() => events.length > 0);
    const failedCalls = provider.calls.length;
    await until(() => provider.calls.length >= failedCalls + 15);
    expect(await healthOf(app, '30s')).toMatchObject({ status: 'up' });
    provider.isDown = false;
    await until(async () => (await db.count('effects')) === 200);

    expect(sorted(provider.done)).toEqual(range(200));
    expect([await app.admin.listDeadLetters(), events]).toEqual([[], ['opened', 'closed']]);
  });
});
