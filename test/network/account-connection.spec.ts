import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { removeFolder, temporaryFolder } from '../../fixtures/cleanup.cjs';
import { ServerProcess } from '../../fixtures/server-process.cjs';
import { NatsBroker } from '../../lib/broker/nats/nats-broker';
import { idle } from '../startup/refusal';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { freePort, NatsServer, startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { range, sleep, until } from '../support/wait';
import { allowing, APP_USER } from './domains-support';

const accountWith = (limits: string) =>
  `accounts { SHOP { jetstream: enabled, limits { ${limits} }, users: [{ user: u, password: p }] } }\nno_auth_user: u`;

/** A connection that records what it tells its listener. */
function brokerFor({ url }: { url: string }, options = {}) {
  const broker = new NatsBroker({ servers: url, ...options });
  onCleanup(() => broker.close());
  const events: string[] = [];
  const connect = () =>
    broker.connect({
      connected: () => events.push('connected'),
      disconnected: () => events.push('disconnected'),
      failed: ({ message }) => events.push(message),
    });
  return { broker, events, connect };
}

describe("an account's max_payload", () => {
  it('is known from the start, though the server announces it late', async () => {
    const nats = await startNats(accountWith('max_payload: 8192'));
    // The proxy holds back what follows the first PONG, as a network may.
    const proxy = await startTcpProxy(nats.server, () => {
      let queue: Promise<unknown> | undefined;
      return {
        down(chunk, pass) {
          if (queue) return void (queue = queue.then(() => pass(chunk)));
          const end = chunk.indexOf('PONG\r\n') + 6;
          if (end < 6) return pass(chunk);
          pass(chunk.subarray(0, end));
          queue = sleep(100).then(() => pass(chunk.subarray(end)));
        },
      };
    });
    const { publisher, errors } = await startApp({ url: `nats://127.0.0.1:${proxy.port}` }, { streams: [] });

    await expect(publisher.publish('jobs.run', 'x'.repeat(9000))).rejects.toThrow('max_payload is 8192');
    expect(errors).toEqual([]);
  });

  it('decides how a large dead letter is stored', async () => {
    const nats = await startNats(accountWith('max_payload: 8192'));
    const fails = () => Promise.reject(new Error('broken'));
    const app = await startApp(nats, { controllers: [handler('jobs.run', { retry: { attempts: 1 } }, fails)] });

    await app.publisher.publish('jobs.run', 'x'.repeat(8000));

    await deadLetters(app, 1);
    expect(app.errors).toEqual([]);
  });

  it('is followed after a reload lowers it', async () => {
    const [folder, port] = [temporaryFolder('nats'), await freePort()];
    const file = join(folder, 'server.conf');
    writeFileSync(
      file,
      `listen: "127.0.0.1:${port}"\njetstream { store_dir: "${folder}" }\n${accountWith('max_payload: 65536')}`,
    );
    const server = new ServerProcess(process.env.NATS_SERVER_BIN!, ['--config', file], {
      readyText: 'Server is ready',
      killSignal: 'SIGKILL',
    });
    onCleanup(() => server.stop('SIGKILL').then(() => removeFolder(folder)));
    await server.ready;
    const { publisher } = await startApp({ url: `nats://127.0.0.1:${port}` });
    const refusal = () => publisher.publish('jobs.run', 'x'.repeat(9000)).then(() => '', String);
    expect(await refusal()).toBe('');

    writeFileSync(file, readFileSync(file, 'utf8').replace('65536', '8192'));
    server.child.kill('SIGHUP');

    await until(async () => (await refusal()).includes('max_payload is 8192'));
  });
});

describe('max_subscriptions', () => {
  it.each([
    ['server', 'max_subscriptions: 10'],
    ['account', accountWith('max_subscriptions: 10')],
  ])('of the %s is measured without a trace', async (_, config) => {
    const { broker, events, connect } = brokerFor(await startNats(config));
    await connect();
    const { core } = broker;

    const measuring = Promise.all([5, 9, 2000, 0].map((wanted) => core.spareSubscriptions(wanted)));
    expect(await measuring).toEqual([5, 9, 9, 0]);
    broker.listen('signal', idle);

    expect(await core.spareSubscriptions(20)).toBe(8);
    expect(events).toEqual(['connected']);
  });

  it('is named when it is reached later', async () => {
    const nats = await startNats('max_subscriptions: 6');
    const { errors, server } = await startApp(nats, { controllers: [handler('jobs.>', {}, idle)] });

    for (const index of range(6)) server.unwrap().subscribe(`other.${index}`);

    await until(() => errors.some(({ message }) => message.includes('has reached `max_subscriptions`')));
  });
});

it('a connection that is opened again after a failure reports each event once', async () => {
  const server = await new NatsServer(await freePort(), 'authorization { token: right }').start();
  let token = 'wrong';
  const { events, connect } = brokerFor(server, { authenticator: () => ({ auth_token: token }) });
  await expect(connect()).rejects.toThrow('Could not connect');
  token = 'right';

  await connect();
  await server.stop();

  await until(() => events.includes('disconnected'));
  expect(events).toEqual(['connected', 'disconnected']);
});

describe('a handler that is rolled back to an earlier subject', () => {
  const others = ['STREAM.>', 'CONSUMER.LIST.*', 'CONSUMER.INFO.>', 'CONSUMER.MSG.>'].map((end) => `$JS.API.${end}`);

  it.each([
    [['$JS.API.CONSUMER.CREATE.JOBS.>']],
    [['$JS.API.CONSUMER.CREATE.JOBS.work.jobs.*', '$JS.API.CONSUMER.DURABLE.CREATE.JOBS.work']],
  ])('starts with the grants %j', async (grants) => {
    const nats = await startNats(allowing([...others, ...grants, '$JS.ACK.>', '$KV.>', '_NJS1.>']));
    const deploy = (subject: string) =>
      startApp(nats, { connection: APP_USER, controllers: [handler(subject, { durable: 'work' }, idle)] });
    for (const subject of ['jobs.old', 'jobs.new']) await (await deploy(subject)).app.close();

    const { errors } = await deploy('jobs.old');
    await publishAll(nats, 'jobs.old', [1]);

    await allSettled(nats);
    expect((await nats.jsm.consumers.info('JOBS', 'work')).config.filter_subjects).toEqual(['jobs.new', 'jobs.old']);
    expect(errors).toEqual([]);
  });
});
