import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { until } from '../support/wait';
import { startPublisher, storedCount, storedMessage } from './publishing-app';

describe('a publish', () => {
  it.each([
    ['its ack is lost', false],
    ['the server restarts before its ack arrives', true],
  ])('is sent again as it was, and stored once, when %s', async (_, restarts) => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { publisher } = await startApp(proxy, { connection: { reconnectTimeWait: 20 } });
    await publisher.publish('jobs.warm');
    const bytes = Buffer.from('original');

    proxy.deaf = true;
    const publishing = publisher.publish('jobs.run', bytes);
    await until(async () => (await storedCount(nats)) === 2);
    bytes.fill('x');
    if (restarts) await nats.server.stop();
    else proxy.cut();
    proxy.deaf = false;
    if (restarts) await nats.server.start();
    const result = await publishing;

    const tries = proxy.sent.filter(({ subject }) => subject === 'jobs.run').map(({ body }) => body);
    expect(tries.length).toBeGreaterThan(1);
    expect([...new Set(tries)]).toEqual([`NATS/1.0\r\nNats-Msg-Id: ${result.id}\r\n\r\noriginal`]);
    expect(result).toMatchObject({ sequence: 2, duplicate: false });
    expect(await storedCount(await nats.server.connect())).toBe(2);
  });

  it('keeps its place among those that are sent again after a lost connection', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { publisher } = await startApp(proxy, { connection: { reconnectTimeWait: 20 } });
    const ten = (subject: string) => Array.from({ length: 10 }, (_, data) => ({ subject, data }));
    await publisher.publishMany(ten('jobs.warm'));

    proxy.drops = ({ subject }) => subject === 'jobs.run';
    const publishing = publisher.publishMany(ten('jobs.run'));
    await until(() => proxy.sent.filter(proxy.drops).length === 10);
    proxy.cut();
    proxy.drops = () => false;

    expect((await publishing).map(({ sequence }) => sequence)).toEqual([11, 12, 13, 14, 15, 16, 17, 18, 19, 20]);
  });

  it('is not taken for stored when a cluster calls it a duplicate of a message that has no sequence yet', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { publisher } = await startApp(proxy);
    proxy.drops = ({ subject, reply }) => {
      if (subject !== 'jobs.run') return false;
      nats.nc.publish(reply!, JSON.stringify({ stream: 'JOBS', seq: 0, duplicate: true }));
      proxy.drops = () => false;
      return true;
    };

    expect(await publisher.publish('jobs.run', 1)).toMatchObject({ sequence: 1 });
  });

  it('that is made while the server is down is stored once it is back', async () => {
    const { nats, publisher, errors } = await startPublisher({ connection: { reconnectTimeWait: 20 } });
    await nats.server.stop();
    await until(() => errors.length > 0);

    const publishing = publisher.publish('jobs.run', 'patient');
    await nats.server.start();

    expect(await publishing).toMatchObject({ sequence: 1 });
    expect((await storedMessage(await nats.server.connect(), 1)).json()).toBe('patient');
  });
});
