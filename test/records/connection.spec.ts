import { NatsBroker } from '../../lib/broker/nats/nats-broker';
import { startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { range, until } from '../support/wait';

describe('permission probes', () => {
  async function connect() {
    const config = `authorization { users: [{ user: app, password: x, permissions: { publish: { deny: ["denied"] } } }] }`;
    const credentials = { user: 'app', pass: 'x' };
    const broker = new NatsBroker({ servers: (await startNats(config, credentials)).url, ...credentials });
    const failures: Error[] = [];
    await broker.connect({ connected() {}, disconnected() {}, failed: (error) => failures.push(error) });
    onCleanup(() => broker.close());
    return { broker, failures };
  }

  it('of one subject agree, at once or overlapping', async () => {
    const { broker, failures } = await connect();
    const answers: Promise<boolean[]>[] = [];
    for (const _ of range(50)) {
      answers.push(
        Promise.all(['denied', 'denied', 'allowed', 'allowed'].map((subject) => broker.mayPublish(subject))),
      );
      await new Promise(setImmediate);
    }

    expect(await Promise.all(answers)).toEqual(range(50).map(() => [false, false, true, true]));
    expect(failures).toEqual([]);
  });

  it('do not hide the refusal of a real publish on their subject', async () => {
    const { broker } = await connect();

    const publishing = broker.publish('denied', Buffer.from('1')).catch((error: unknown) => error);

    expect(await broker.mayPublish('denied')).toBe(false);
    expect(await publishing).toMatchObject({ failure: 'denied' });
  });
});

it('a connection that keeps closing at once is replaced after longer and longer pauses', async () => {
  const proxy = await startProxy((await startNats()).server);
  const { server } = await startApp(proxy, { connection: { reconnect: false } });
  const connectedAt: number[] = [];
  server.on('reconnect', () => connectedAt.push(performance.now()) < 5 && proxy.cut());

  proxy.cut();
  await until(() => connectedAt.length === 5);

  expect(connectedAt[4]! - connectedAt[3]!).toBeGreaterThan(400);
});
