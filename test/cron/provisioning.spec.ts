import { startLeaf } from '../network/domains-support';
import { handler, startApp } from '../support/app';
import { freePort, NatsServer, startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { cron, EVERY_SECOND, healthOf, STREAM } from './support';

it('a worker that may not publish ticks fails to start, and names the permission', async () => {
  const user = '{ user: app, password: app, permissions: { publish: { deny: "_NJS1.cron.>" } } }';
  const nats = await startNats(`authorization { users: [${user}] }\nno_auth_user: app`);

  await expect(startApp(nats, { controllers: cron('@daily').controllers })).rejects.toThrow('to _NJS1.cron.shop.>');
});

it('keeps its stream in memory beside memory streams, on a server with no file storage', async () => {
  const nats = await startNats('jetstream { max_file_store: 0, max_memory_store: 64MB }');
  const job = cron(EVERY_SECOND);
  const streams = [{ name: 'JOBS', subjects: ['jobs.>'], storage: 'memory' as const }];

  await startApp(nats, { streams, controllers: [...job.controllers, handler('jobs.run', {}, () => {})] });

  await until(() => job.due.length > 0);
  expect((await nats.jsm.streams.info(STREAM)).config.storage).toBe('memory');
});

it("ticks in another domain's JetStream", async () => {
  const { hub, leaf } = await startLeaf({ edge: true });
  const job = cron(EVERY_SECOND);

  const { errors } = await startApp(leaf, { controllers: job.controllers, streams: [], jetstream: { domain: 'hub' } });

  await until(() => job.due.length > 0);
  expect([(await hub.jsm.streams.info(STREAM)).state.messages, errors]).toEqual([2, []]);
});

it("with `connect: 'background'`, ticks once NATS is up, though another handler's stream is missing", async () => {
  const server = new NatsServer(await freePort());
  const job = cron(EVERY_SECOND);
  const handled: unknown[] = [];
  const controllers = [...job.controllers, handler('jobs.run', {}, (job) => handled.push(job))];
  const { app } = await startApp(server, { controllers, streams: [], connect: 'background' });

  await server.start();
  await until(() => job.due.length > 0);
  const { js, jsm } = await server.connect();
  await jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
  await js.publish('jobs.run', '1');

  await until(async () => handled.length > 0 && (await healthOf(app)).status === 'up');
  expect(job.due).toEqual([...new Set(job.due)]);
});
