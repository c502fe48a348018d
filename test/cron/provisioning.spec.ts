import { join } from 'node:path';
import type { JetStreamModuleOptions } from 'nest-jetstream';
import { startLeaf } from '../network/domains-support';
import { NO_SERVER } from '../provisioning/billing';
import { MIB, topologyOf } from '../provisioning/support';
import { handler, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { freePort, NatsServer, startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { CONSUMER, cron, EVERY_SECOND, healthOf, STREAM } from './support';

const MODULE = join(__dirname, '../../build/workers/cron-worker.js');

function command(nats: { url: string }, line: string, module: Partial<JetStreamModuleOptions>, env = {}) {
  const CRON = JSON.stringify({ expression: EVERY_SECOND, module });
  return cliFor(nats, { CRON, ...env }).run([...line.split(' '), '--module', MODULE]);
}

it('the manifest has the stream, as replicated as the declared ones, and the AsyncAPI document has nothing', async () => {
  const streams = [{ name: 'ORDERS', subjects: ['orders.>'], num_replicas: 3, placement: { cluster: 'eu', tags: [] } }];
  const module = { streams, internalStreams: { maxBytes: MIB } };

  const [manifest, document] = await Promise.all(
    ['manifest', 'asyncapi'].map((line) => command(NO_SERVER, line, module)),
  );

  const { streams: listed, consumers, expected } = JSON.parse(manifest!.stdout);
  for (const name of [STREAM, 'njs1-dead-shop']) {
    const { config } = listed.find((each: { name: string }) => each.name === name);
    expect(config).toMatchObject({ num_replicas: 3, placement: { cluster: 'eu' }, max_bytes: MIB });
  }
  expect(consumers).toContainEqual(expect.objectContaining({ name: CONSUMER, stream: STREAM }));
  expect(expected.streams).toEqual([]);
  expect(JSON.parse(document!.stdout).operations).toEqual({});
});

it.each(['verify', 'apply'] as const)(
  "with `provision: '%s'`, the printed permissions are enough",
  async (provision) => {
    const users = ['worker', 'operator'].map(async (role) => {
      const { stdout } = await command(NO_SERVER, `manifest --format permissions --role ${role}`, { provision });
      return `{ user: ${role}, password: ${role}\n${stdout} }`;
    });
    const all = ['{ user: admin, password: admin }', ...(await Promise.all(users))].join('\n');
    const limits = `jetstream { max_bytes_required: true, max_ack_pending: 50, max_file: ${256 * MIB} }`;
    const nats = await startNats(`accounts { APP { ${limits}, users: [${all}] } }`, { user: 'admin', pass: 'admin' });
    const asAdmin = (line: string) =>
      command(nats, line, { provision }, { NATS_USER: 'admin', NATS_PASSWORD: 'admin' });
    const job = cron(
      EVERY_SECOND,
      { retry: { attempts: 1 } },
      () => job.due.length === 1 && Promise.reject(new Error('once')),
    );
    const connection = { user: 'worker', pass: 'worker' };
    const start = () => startApp(nats, { controllers: job.controllers, streams: [], provision, connection });
    if (provision === 'verify') {
      await expect(start()).rejects.toThrow(`Stream ${STREAM} (cron schedules and ticks) is missing`);
      expect(await asAdmin('plan')).toMatchObject({ code: 7, stdout: expect.stringContaining(`Consumer ${CONSUMER}`) });
      expect(await asAdmin('apply')).toMatchObject({
        code: 0,
        stdout: expect.stringContaining(`Created stream ${STREAM}`),
      });
      expect((await nats.jsm.streams.info(STREAM)).state.messages).toBe(0);
    }
    const before = await topologyOf(nats);
    const operator = cliFor(nats, { NATS_USER: 'operator', NATS_PASSWORD: 'operator' });

    const worker = await start();
    await until(async () => (await worker.admin.status()).deadLetters === 1);
    await operator.json('dlq redrive --all -y');

    await until(() => job.due.lastIndexOf(job.due[0]!) > 0);
    expect((await operator.json('status')).consumers).toMatchObject([{ cron: { name: 'report' } }]);
    expect([(await healthOf(worker.app)).problems, worker.errors]).toEqual([[], []]);
    if (provision === 'verify') expect(await topologyOf(nats)).toEqual(before);
  },
);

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
