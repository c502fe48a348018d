import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { jetstream } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { Controller } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { type CronTick, JetStreamCron } from 'nest-jetstream';
import { JetStreamSqlModule, pgDatabase, Tx } from 'nest-jetstream/sql';
import type { PoolClient } from 'pg';
import { temporaryFolder } from '../../fixtures/cleanup.cjs';
import { NatsServer } from '../../fixtures/nats-server.cjs';
import { fill, LIMITS } from '../storage/support';
import { startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { stateOnDisk } from '../support/consumer-files';
import { cliFor } from '../support/cli';
import { freePort, startNats } from '../support/nats-server';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { startProxy, startTcpProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { gate, range, until } from '../support/wait';
import { CONSUMER as CONSUMER_ATTRIBUTE, startMetrics } from '../telemetry/support';
import {
  backdate,
  CONSUMER,
  cron,
  DAY,
  EVERY_SECOND,
  expectEverySecondOnce,
  farFromNow,
  healthOf,
  leaveMissed,
  SCHEDULE,
  start,
  statusOf,
  STREAM,
  TICKS,
} from './support';

it('three instances that start at once run each tick once, and the stream keeps only the last', async () => {
  const nats = await startNats();
  const job = cron(EVERY_SECOND, { missed: 'all' });

  const apps = await Promise.all(range(3).map(() => start(nats, job)));
  await until(() => job.due.length >= 2);
  await Promise.all(apps.map(({ app }) => app.close()));

  expectEverySecondOnce(job.due);
  expect(apps.flatMap(({ errors }) => errors)).toEqual([]);
  expect((await nats.jsm.streams.info(STREAM)).state.messages).toBe(2);
});

it('four instances race through 30 missed ticks in order, and never run two at once', async () => {
  const nats = await startNats();
  const expression = farFromNow();
  await leaveMissed(nats, expression, 30, 'all');
  const allStarted = gate();
  let [running, most] = [0, 0];
  const job = cron(expression, { missed: 'all' }, async () => {
    most = Math.max(most, ++running);
    await allStarted.opened;
    await nats.nc.flush();
    running--;
  });

  const apps = await Promise.all(range(4).map(() => start(nats, job)));
  allStarted.open();
  await until(async () => {
    const { cron, lag, unsettled } = await statusOf(apps[0]!.app);
    return job.due.length >= 30 && cron!.overdueSince === null && lag + unsettled === 0;
  });

  expect(job.due.map(Date.parse)).toEqual(range(30).map((n) => Date.parse(job.due[0]!) + n * DAY));
  expect([most, apps.flatMap(({ errors }) => errors)]).toEqual([1, []]);
});

it('a publish that arrives after later ticks, and after the duplicate window, is not stored', async () => {
  const nats = await startNats();
  const expression = farFromNow();
  await leaveMissed(nats, expression, 3, 'all');
  const { config } = await nats.jsm.streams.info(STREAM);
  await nats.jsm.streams.update(STREAM, { ...config, duplicate_window: 100e6 });
  const held: (() => void)[] = [];
  let isHolding = true;
  const proxy = await startTcpProxy(nats.server, () => ({
    up: (chunk, pass) =>
      isHolding && (held.length > 0 || chunk.includes(`PUB ${TICKS} `))
        ? void held.push(() => pass(chunk))
        : pass(chunk),
  }));
  const job = cron(expression, { missed: 'all', ackWait: '1s' });
  const late = await start({ url: `nats://127.0.0.1:${proxy.port}` }, job);
  await until(() => held.length > 0);
  await start(nats, job);
  await until(() => new Set(job.due).size === 3);
  const { last_seq: before } = (await nats.jsm.streams.info(STREAM)).state;
  const probe = () => nats.js.publish('_NJS1.cron.shop.probe', '', { msgID: `report:${[...job.due].sort()[0]}` });
  // The probe is stored once the server has forgotten the first tick's id, and is then forgotten in the same way.
  await until(async () => !(await probe()).duplicate);
  await nats.js.publish('_NJS1.cron.shop.probe', '', { msgID: 'later' });
  await until(async () => !(await nats.js.publish('_NJS1.cron.shop.probe', '', { msgID: 'later' })).duplicate);

  isHolding = false;
  for (const pass of held) pass();
  await late.server.unwrap().flush();
  await statusOf(late.app);

  expect((await nats.jsm.streams.getMessage(STREAM, { last_by_subj: TICKS }))!.seq).toBe(before);
});

it('shows the schedule in status and in the CLI, and warns of the ticks that it skipped', async () => {
  const nats = await startNats();
  const expression = farFromNow();
  await leaveMissed(nats, expression, 3);
  expect(await cliFor(nats).run('status')).toMatchObject({ code: 7, stdout: expect.stringContaining('is overdue') });
  const job = cron(expression);

  const { app, logs } = await start(nats, job);
  await until(() => job.due.length > 0);

  const [last, next] = [0, DAY].map((after) => new Date(Date.parse(job.due[0]!) + after));
  const shown = [last!, next!].map((at) => at.toISOString().replace('.000', '')).join('  ');
  expect((await statusOf(app)).cron).toEqual({
    name: 'report',
    expression,
    timeZone: 'UTC',
    missed: 'latest',
    lastTickAt: last,
    nextTickAt: next,
    overdueSince: null,
  });
  const { code, stdout } = await cliFor(nats).run('status');
  expect([code, stdout.replace(/ {2,}/g, '  ')]).toEqual([
    0,
    expect.stringContaining(`report  ${expression}  UTC  ${shown}`),
  ]);
  expect(logs).toContainEqual(
    expect.stringMatching(`Reports.run skips the ticks that it missed from .* until ${job.due[0]}`),
  );
});

it('health is down and the gauge rises while a tick cannot be published, and the tick then runs', async () => {
  const nats = await startNats();
  const expression = farFromNow();
  await leaveMissed(nats, expression, 1);
  const { config } = await nats.jsm.streams.info(STREAM);
  await nats.jsm.streams.update(STREAM, { ...config, max_msg_size: 10 });
  const metrics = startMetrics();
  const overdue = async () =>
    (await metrics.collect()).value('nest_jetstream.cron.overdue', { [CONSUMER_ATTRIBUTE]: CONSUMER });
  const job = cron(expression);

  const { app, errors } = await start(nats, job);

  expect(await healthOf(app)).toMatchObject({
    status: 'down',
    problems: [
      expect.stringMatching(/tick of report that was due at .* is overdue, and cannot be published: .*exceeds/),
    ],
  });
  expect(errors[0]).toMatchObject({ source: 'cron', consumer: CONSUMER });
  await until(async () => (await overdue()) > 10 * 3600);
  await nats.jsm.streams.update(STREAM, config);
  await until(async () => job.due.length === 1 && (await overdue()) === 0);
  expect(await healthOf(app)).toEqual({ status: 'up', problems: [], warnings: [] });
});

itWith('consumerPause')('publishes nothing during a pause, and the latest tick after it', async () => {
  const nats = await startNats();
  const expression = farFromNow();
  const job = cron(expression);
  await leaveMissed(nats, expression, 3);
  await cliFor(nats).json(`pause ${CONSUMER}`);
  const { app, admin } = await start(nats, job);
  expect(await statusOf(app)).toMatchObject({ lag: 0, problems: [], cron: { lastTickAt: null } });

  await admin.resume(CONSUMER);

  await until(() => job.due.length > 0);
  expect(Date.now() - Date.parse(job.due[0]!)).toBeLessThan(DAY);
});

it('a start that recreates the consumer does not run the last tick again, and is not held back by it', async () => {
  const nats = await startNats();
  const job = cron(EVERY_SECOND);
  const { app } = await start(nats, job);
  await until(() => job.due.length > 0);
  await app.close();
  const count = job.due.length;
  await nats.jsm.consumers.delete(STREAM, CONSUMER);

  await start(nats, job);

  await until(() => job.due.length > count);
  expect(job.due).toEqual([...new Set(job.due)]);
});

it('goes on after a crash in which the server lost the ack of a tick that has been replaced', async () => {
  const folder = temporaryFolder('nats');
  const server = new NatsServer(await freePort(), { folder });
  onCleanup(() => server.remove());
  const startServer = async () => {
    await server.start();
    const nc = await connect({ servers: server.url, reconnect: false });
    onCleanup(() => nc.close());
    return jetstream(nc);
  };
  const tick = JSON.stringify({ name: 'report', dueAt: '2020-01-01T00:00:00.000Z' });
  const consumerFile = join(folder, 'jetstream/$G/streams', STREAM, 'obs', CONSUMER, 'o.dat');
  const expression = farFromNow();
  let js = await startServer();
  await leaveMissed({ url: server.url, js }, expression, 1);
  let { seq } = await js.publish(TICKS, tick);
  await (await js.consumers.get(STREAM, CONSUMER)).next();
  await until(() => stateOnDisk(server, STREAM, CONSUMER)?.unsettled === 1);
  await server.stop();
  const beforeAck = readFileSync(consumerFile);
  js = await startServer();
  for (const _ of range(2)) ({ seq } = await js.publish(TICKS, tick, { expect: { lastSubjectSequence: seq } }));
  await server.stop();
  writeFileSync(consumerFile, beforeAck);
  await server.start();
  // A newer server forgets the replaced tick by itself, but only after the ack wait.
  const job = cron(expression, { ackWait: '1h' });

  await start(server, job);

  await until(() => job.due.length === 2);
  expect(Date.now() - Date.parse(job.due[1]!)).toBeLessThan(DAY);
});

it('reports and replaces a corrupt schedule, and status survives one that it cannot read', async () => {
  const nats = await startNats();
  const expression = farFromNow();
  await leaveMissed(nats, expression, 0);
  await backdate(nats, 'from a later version', 0);
  const { admin } = await startApp(nats);
  expect((await admin.status()).consumers).toMatchObject([
    { problems: [expect.stringContaining('cannot be read here')] },
  ]);
  await nats.js.publish(SCHEDULE, 'not JSON');

  const { app, errors } = await start(nats, cron(expression));

  expect((await statusOf(app)).cron).toMatchObject({ expression, overdueSince: null });
  expect(errors).toMatchObject([{ source: 'cron', message: expect.stringContaining('was corrupt') }]);
});

it('ticks on a server that the application has filled', async () => {
  const nats = await startNats(LIMITS.server(8));
  const job = cron(EVERY_SECOND);
  await startApp(nats, { controllers: job.controllers });

  await fill(nats);
  const fullAt = Date.now();

  await until(() => Date.parse(job.due.at(-1)!) > fullAt);
});

it('a service with no cron handler, or with `consume: false`, has no stream and makes no request for it', async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const { app, admin } = await startApp(proxy, { controllers: cron(EVERY_SECOND).controllers, consume: false });

  await Promise.all([admin.status(), healthOf(app)]);

  expect(proxy.sent.filter(({ subject, body }) => /cron/.test(subject + body))).toEqual([]);
});

describeOnPostgres('on PostgreSQL', () => {
  it("a tick is `transactional` by a default of 'staged', and a failed attempt commits nothing", async () => {
    const [nats, db] = [await startNats(), await startDatabase()];
    const expression = farFromNow();
    await leaveMissed(nats, expression, 1);
    let attempts = 0;
    @Controller()
    class Reports {
      @JetStreamCron(expression, { name: 'report', retry: { backoff: [0] } })
      async run(@Payload() { dueAt }: CronTick, @Tx() tx: PoolClient) {
        await tx.query('insert into effects (name, n) values ($1, $2)', [dueAt, ++attempts]);
        if (attempts === 1) throw new Error('once');
      }
    }
    const imports = [JetStreamSqlModule.forRoot({ database: pgDatabase(db.pool()), schema: db.schema })];

    await startApp(nats, { controllers: [Reports], imports, defaults: { transactional: 'staged' } });

    await until(async () => (await db.effects()).length > 0);
    expect(await db.effects()).toEqual([2]);
    expect((await nats.jsm.consumers.info(STREAM, CONSUMER)).delivered.consumer_seq).toBe(2);
  });
});
